//! Notices a broker that has stopped without closing its connections.
//!
//! A broker with nothing to push is just as silent. So while one is silent the consumer asks the
//! brokers in turn who is live, which costs the same however many partitions there are.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use chiplog_core::BrokerId;
use chiplog_core::request::BrokerDescription;

pub(super) const ROLL_CALL_EVERY: Duration = Duration::from_millis(400);

pub(super) struct RollCall {
    /// Brokers that another could replace, and whether each has spoken since the last round.
    watched: BTreeMap<BrokerId, bool>,
    next_round: Instant,
    is_running: bool,
}

impl RollCall {
    pub(super) fn new(now: Instant) -> Self {
        Self { watched: BTreeMap::new(), next_round: now + ROLL_CALL_EVERY, is_running: false }
    }

    pub(super) fn watch(&mut self, broker: BrokerId) {
        self.watched.entry(broker).or_insert(false);
    }

    pub(super) fn watch_none(&mut self) {
        self.watched.clear();
    }

    pub(super) fn hear(&mut self, broker: BrokerId) {
        self.watched.entry(broker).and_modify(|has_spoken| *has_spoken = true);
    }

    pub(super) fn due(&self) -> Option<Instant> {
        (!self.is_running && !self.watched.is_empty()).then_some(self.next_round)
    }

    /// Returns whether the caller is to ask now.
    pub(super) fn start_if_due(&mut self, now: Instant) -> bool {
        if self.due().is_none_or(|due| now < due) {
            return false;
        }
        self.next_round = now + ROLL_CALL_EVERY;
        self.is_running = self.watched.values().any(|has_spoken| !has_spoken);
        self.watched.values_mut().for_each(|has_spoken| *has_spoken = false);
        self.is_running
    }

    /// Returns whether a watched broker is missing. `None` means that nobody answered.
    pub(super) fn finish(&mut self, live: Option<&[BrokerDescription]>) -> bool {
        self.is_running = false;
        live.is_some_and(|live| self.watched.keys().any(|id| live.iter().all(|it| it.id != *id)))
    }
}
