//! Holds a connection to its client's quotas. A request or a read is never refused for them: the
//! next one waits.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use chiplog_core::Timestamp;
use chiplog_core::metadata::{Direction, QuotaEntity, Quotas};

use crate::runtime::Env;
use crate::shard::Shard;
use crate::throttle::{LONGEST_PAUSE, Throttle, Ticket};

const BURST_SECONDS: u64 = 1;
/// A connection that is not read is not seen to close. By now its client has given it up.
const LONGEST_WAIT: Duration = Duration::from_secs(60);

type Sharers = (QuotaEntity, Direction);

/// Those of all of a broker's clients, each with its latest rate.
#[derive(Default)]
pub(crate) struct Allowances(Mutex<BTreeMap<Sharers, (Arc<Throttle>, u64)>>);

impl Allowances {
    fn of(&self, sharers: Sharers, rate: u64, now: Timestamp) -> Arc<Throttle> {
        let mut all = self.0.lock().expect("nothing panics while it holds the allowances");
        if all.len().is_power_of_two() && !all.contains_key(&sharers) {
            // A debt outlives its connections, or reconnecting would cancel it.
            all.retain(|_, (throttle, rate)| {
                let delay = throttle.delay(now, throttle.take(now, 0, *rate), *rate);
                Arc::strong_count(throttle) > 1 || !delay.is_zero()
            });
        }
        let entry = all.entry(sharers);
        let entry = entry.or_insert_with(|| {
            (Throttle::within(BURST_SECONDS, LONGEST_WAIT.as_secs()).into(), rate)
        });
        entry.1 = rate;
        entry.0.clone()
    }
}

struct Limit {
    throttle: Arc<Throttle>,
    bytes_per_second: u64,
    last: Ticket,
}

/// One connection's.
#[derive(Default)]
pub(crate) struct Quota(RefCell<State>);

#[derive(Default)]
struct State {
    user: String,
    client_id: String,
    /// What `limits` were looked up in.
    quotas: Option<Arc<Quotas>>,
    limits: [Option<Limit>; 2],
}

impl Quota {
    pub(crate) fn of_user(user: &str) -> Self {
        Self(State { user: user.to_owned(), ..State::default() }.into())
    }

    pub(super) fn set_client_id(&self, client_id: &str) {
        let mut state = self.0.borrow_mut();
        if state.client_id != client_id {
            (state.client_id, state.quotas) = (client_id.to_owned(), None);
        }
    }

    fn with_limit<E: Env, T>(
        &self,
        shard: &Shard<E>,
        direction: Direction,
        act: impl FnOnce(&mut Limit, Timestamp) -> T,
    ) -> Option<T> {
        let quotas = &shard.topics.borrow().latest.quotas;
        if quotas.is_empty() {
            return None;
        }
        let (state, now) = (&mut *self.0.borrow_mut(), shard.env.wall_clock());
        if state.quotas.as_ref().is_none_or(|known| !Arc::ptr_eq(known, quotas)) {
            state.quotas = Some(quotas.clone());
            for (direction, limit) in Direction::BOTH.into_iter().zip(&mut state.limits) {
                let found = quotas.find(&state.user, &state.client_id, direction);
                *limit = found.map(|(sharers, bytes_per_second)| {
                    let throttle =
                        shard.node.allowances.of((sharers, direction), bytes_per_second, now);
                    let same = limit.take().filter(|old| Arc::ptr_eq(&old.throttle, &throttle));
                    // A new connection joins the end of the line.
                    let last = same
                        .map_or_else(|| throttle.take(now, 0, bytes_per_second), |old| old.last);
                    Limit { throttle, bytes_per_second, last }
                });
            }
        }
        state.limits[direction as usize].as_mut().map(|limit| act(limit, now))
    }

    /// Returns how long the connection will have to wait for them.
    pub(super) fn charge<E: Env>(
        &self,
        shard: &Shard<E>,
        direction: Direction,
        bytes: usize,
    ) -> Duration {
        self.with_limit(shard, direction, |limit, now| {
            limit.last = limit.throttle.take(now, bytes, limit.bytes_per_second);
        });
        self.delay(shard, direction).min(LONGEST_WAIT)
    }

    fn delay<E: Env>(&self, shard: &Shard<E>, direction: Direction) -> Duration {
        let delay = |it: &mut Limit, now| it.throttle.delay(now, it.last, it.bytes_per_second);
        self.with_limit(shard, direction, delay).unwrap_or_default()
    }

    /// Until what the connection was charged is within the quota.
    pub(super) async fn wait<E: Env>(&self, shard: &Shard<E>, direction: Direction) {
        let mut waited = Duration::ZERO;
        while let pause = self.delay(shard, direction).min(LONGEST_PAUSE)
            && !pause.is_zero()
            && waited < LONGEST_WAIT
        {
            Box::pin(shard.env.sleep(pause)).await;
            waited += pause;
        }
    }

    /// No more than a second's worth, so that a reader gets a steady flow.
    pub(super) fn read_bytes<E: Env>(&self, shard: &Shard<E>, wanted_bytes: usize) -> usize {
        let rate = self.with_limit(shard, Direction::Consume, |limit, _| limit.bytes_per_second);
        rate.map_or(wanted_bytes, |rate| wanted_bytes.min(rate as usize))
    }
}
