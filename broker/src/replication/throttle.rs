//! Holds moves to a rate, for the whole broker: one large partition may use all of it.
//!
//! A pipeline that is over the rate stops reading, which holds its credit back. Its keepalives go on.

use std::sync::{Mutex, MutexGuard};
use std::time::Duration;

use chiplog_core::Timestamp;

use crate::runtime::Env;

/// So that a new rate counts at once.
const LONGEST_PAUSE: Duration = Duration::from_millis(200);

#[derive(Default)]
pub(crate) struct Throttles {
    pub(super) sending: Throttle,
    pub(super) receiving: Throttle,
}

#[derive(Default)]
pub(super) struct Throttle(Mutex<Account>);

/// In bytes since the start. Shards share no other clock than the wall's.
#[derive(Default)]
struct Account {
    taken: u64,
    allowed: u64,
    at: Timestamp,
}

impl Throttle {
    fn account(&self, now: Timestamp, bytes_per_second: u64) -> MutexGuard<'_, Account> {
        let mut account = self.0.lock().expect("nothing panics while it holds the account");
        let earned =
            bytes_per_second.saturating_mul(now.millis_since(account.at).max(0) as u64) / 1000;
        // At a low rate, a short time earns nothing yet.
        if earned > 0 || now < account.at {
            (account.allowed, account.at) =
                (account.allowed.saturating_add(earned).min(account.taken), now);
        }
        account
    }

    /// Waits until these bytes, and all that were taken before them, are within the rate.
    pub(super) async fn pass(
        &self,
        env: &impl Env,
        bytes: usize,
        bytes_per_second: impl Fn() -> u64,
    ) {
        let own_end = {
            let mut account = self.account(env.wall_clock(), bytes_per_second());
            account.taken += bytes as u64;
            account.taken
        };
        loop {
            let rate = bytes_per_second();
            let lacking = own_end.saturating_sub(self.account(env.wall_clock(), rate).allowed);
            if lacking == 0 || bytes == 0 {
                return;
            }
            env.sleep(Duration::from_millis((1000 * lacking).div_ceil(rate)).min(LONGEST_PAUSE))
                .await;
        }
    }
}
