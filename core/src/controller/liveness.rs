//! Which brokers are alive. A new controller gives every broker a fresh session.

use std::collections::BTreeMap;
use std::time::Duration;

use super::{Health, Heartbeat};
use crate::metadata::{Broker, Session, Standing, View};
use crate::{BrokerId, Slot};

/// A longer gap between two calls means that the controller itself was not running.
const MAX_STEP: Duration = Duration::from_millis(300);

#[derive(Debug)]
struct Signs {
    session: Session,
    last_heard: Duration,
    /// Its process is known to have ended.
    gone: bool,
    health: Health,
}

#[derive(Debug)]
pub(super) struct Liveness {
    timeout: Duration,
    /// How long this controller has been running.
    clock: Duration,
    last_call: Duration,
    signs: BTreeMap<BrokerId, Signs>,
}

impl Liveness {
    pub(super) fn new(timeout: Duration, now: Duration) -> Self {
        Self { timeout, clock: Duration::ZERO, last_call: now, signs: BTreeMap::new() }
    }

    pub(super) fn advance(&mut self, now: Duration) {
        self.clock += now.saturating_sub(self.last_call).min(MAX_STEP);
        self.last_call = self.last_call.max(now);
    }

    pub(super) fn clock(&self) -> Duration {
        self.clock
    }

    /// Returns whether other shards are stuck than before.
    pub(super) fn hear(&mut self, heartbeat: Heartbeat) -> bool {
        let Heartbeat { session, health } = heartbeat;
        let before = self.signs.get(&session.broker).map_or(&[][..], |s| &s.health.stuck_shards);
        let differs = before != health.stuck_shards;
        let signs = Signs { session, last_heard: self.clock, gone: false, health };
        self.signs.insert(session.broker, signs);
        differs
    }

    pub(super) fn note_gone(&mut self, session: Session) {
        let signs =
            Signs { session, last_heard: self.clock, gone: true, health: Health::default() };
        self.signs.insert(session.broker, signs);
    }

    fn signs_of(&self, broker: &Broker) -> Option<&Signs> {
        self.signs.get(&broker.profile.id).filter(|signs| signs.session == broker.session())
    }

    /// The standing that `broker` ought to have.
    pub(super) fn verdict(&self, broker: &Broker) -> Standing {
        match self.signs_of(broker) {
            _ if broker.standing == Standing::Stopped => Standing::Stopped,
            Some(signs) if !signs.gone && self.clock - signs.last_heard < self.timeout => {
                Standing::Live
            }
            None if self.clock < self.timeout => broker.standing,
            _ => Standing::Fenced,
        }
    }

    /// Whether each broker that the metadata calls live has been heard from, or given up. Brokers
    /// that died together must be fenced together, or the first would lose their membership.
    pub(super) fn is_settled(&self, view: &View) -> bool {
        self.clock >= self.timeout
            || view.live_brokers().all(|broker| self.signs_of(broker).is_some())
    }

    pub(super) fn health(&self, broker: &Broker) -> Option<&Health> {
        self.signs_of(broker).map(|signs| &signs.health)
    }

    pub(super) fn is_stuck(&self, broker: &Broker, slot: Slot) -> bool {
        let shard = slot.shard(broker.profile.shard_count.into()) as u16;
        self.health(broker).is_some_and(|health| health.stuck_shards.contains(&shard))
    }

    /// Fit to take over from a leader that is still alive.
    pub(super) fn is_healthy(&self, broker: &Broker, slot: Slot) -> bool {
        let is_fresh = |s: &Signs| !s.gone && self.clock - s.last_heard < self.timeout / 2;
        self.signs_of(broker).is_some_and(is_fresh) && !self.is_stuck(broker, slot)
    }
}
