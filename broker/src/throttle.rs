//! Holds traffic to a rate, for the whole broker: one shard may use all of it.
//!
//! Bytes are taken first and waited for afterwards, so whoever waits holds no memory.

use std::sync::{Mutex, MutexGuard};
use std::time::Duration;

use chiplog_core::Timestamp;

use crate::runtime::Env;

/// So that a new rate counts at once.
pub(crate) const LONGEST_PAUSE: Duration = Duration::from_millis(200);

/// For moves. A pipeline that is over its rate stops reading, which holds its credit back.
#[derive(Default)]
pub(crate) struct Throttles {
    pub(crate) sending: Throttle,
    pub(crate) receiving: Throttle,
    pub(crate) between_disks: Throttle,
}

#[derive(Default)]
pub(crate) struct Throttle {
    account: Mutex<Account>,
    /// How much unused time it saves up.
    burst_seconds: u64,
    /// Any more is forgiven.
    max_debt_seconds: Option<u64>,
}

/// In bytes since the start. Shards share no other clock than the wall's.
#[derive(Default)]
struct Account {
    taken: u64,
    allowed: u64,
    at: Timestamp,
}

/// A place in the order in which bytes were taken.
#[derive(Clone, Copy, Default)]
pub(crate) struct Ticket(u64);

impl Throttle {
    pub(crate) fn within(burst_seconds: u64, max_debt_seconds: u64) -> Self {
        Self { account: Mutex::default(), burst_seconds, max_debt_seconds: Some(max_debt_seconds) }
    }

    fn account(&self, now: Timestamp, bytes_per_second: u64) -> MutexGuard<'_, Account> {
        let mut account = self.account.lock().expect("nothing panics while it holds the account");
        let earned =
            bytes_per_second.saturating_mul(now.millis_since(account.at).max(0) as u64) / 1000;
        // At a low rate, a short time earns nothing yet.
        if earned > 0 || now < account.at {
            let most =
                account.taken.saturating_add(bytes_per_second.saturating_mul(self.burst_seconds));
            (account.allowed, account.at) = (account.allowed.saturating_add(earned).min(most), now);
        }
        account
    }

    pub(crate) fn take(&self, now: Timestamp, bytes: usize, bytes_per_second: u64) -> Ticket {
        let mut account = self.account(now, bytes_per_second);
        account.taken += bytes as u64;
        if let Some(seconds) = self.max_debt_seconds {
            let least = account.taken.saturating_sub(bytes_per_second.saturating_mul(seconds));
            account.allowed = account.allowed.max(least);
        }
        Ticket(account.taken)
    }

    /// Until the ticket's bytes, and all that were taken before them, are within the rate.
    pub(crate) fn delay(&self, now: Timestamp, ticket: Ticket, bytes_per_second: u64) -> Duration {
        let lacking = ticket.0.saturating_sub(self.account(now, bytes_per_second).allowed);
        Duration::from_millis((1000 * lacking).div_ceil(bytes_per_second))
    }

    /// Takes the bytes, and waits for them.
    pub(crate) async fn pass(
        &self,
        env: &impl Env,
        bytes: usize,
        bytes_per_second: impl Fn() -> u64,
    ) {
        if bytes == 0 {
            return;
        }
        let ticket = self.take(env.wall_clock(), bytes, bytes_per_second());
        loop {
            match self.delay(env.wall_clock(), ticket, bytes_per_second()) {
                Duration::ZERO => return,
                delay => env.sleep(delay.min(LONGEST_PAUSE)).await,
            }
        }
    }
}
