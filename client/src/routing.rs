//! Which connection serves a partition, and when to ask again. No I/O and no clock.

use std::time::{Duration, Instant};

use chiplog_core::metadata::Address;
use chiplog_core::request::PartitionDescription;
use chiplog_core::request::{BrokerDescription, TopicDescription};
use chiplog_core::{ErrorCode, Refusal, TopicId};
use rustc_hash::FxHashMap;

/// The least time between two tries of the same thing.
pub(crate) const RETRY_PAUSE: Duration = Duration::from_millis(100);
/// A broker may lag behind on a new topic, so one that is missing for less is not yet deleted.
const MISSING_TOPIC_GRACE: Duration = Duration::from_secs(2);

/// One shard of one broker.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Route {
    pub(crate) address: Address,
    pub(crate) shard: u16,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct RouteId(usize);

/// Numbers every route seen so far, so that a partition needs to hold only the number.
#[derive(Default)]
pub(crate) struct Routes {
    routes: Vec<Route>,
    ids: FxHashMap<Route, RouteId>,
}

impl Routes {
    pub(crate) fn leading(
        &mut self,
        partition: &PartitionDescription,
        brokers: &[BrokerDescription],
    ) -> Option<RouteId> {
        let (address, shard) = leader_of(partition, brokers)?;
        let entry = self.ids.entry(Route { address: address.clone(), shard });
        Some(*entry.or_insert_with_key(|route| {
            self.routes.push(route.clone());
            RouteId(self.routes.len() - 1)
        }))
    }

    pub(crate) fn get(&self, id: RouteId) -> &Route {
        &self.routes[id.0]
    }
}

pub(crate) fn leader_of<'a>(
    partition: &PartitionDescription,
    brokers: &'a [BrokerDescription],
) -> Option<(&'a Address, u16)> {
    let leader = brokers.iter().find(|broker| Some(broker.id) == partition.leader)?;
    Some((&leader.address, partition.slot.shard(leader.shard_count.into()) as u16))
}

/// Paces requests for metadata: one at a time, soon after a fault, and otherwise by age.
pub(crate) struct Refresh {
    max_age: Duration,
    last_started: Instant,
    is_running: bool,
}

impl Refresh {
    pub(crate) fn new(max_age: Duration, now: Instant) -> Self {
        Self { max_age: max_age.max(RETRY_PAUSE), last_started: now, is_running: false }
    }

    pub(crate) fn due(&self, is_urgent: bool) -> Option<Instant> {
        let pause = if is_urgent { RETRY_PAUSE } else { self.max_age };
        (!self.is_running).then(|| self.last_started + pause)
    }

    /// Returns whether the caller is to ask now.
    pub(crate) fn start_if_due(&mut self, is_urgent: bool, now: Instant) -> bool {
        let is_due = self.due(is_urgent).is_some_and(|due| due <= now);
        if is_due {
            (self.is_running, self.last_started) = (true, now);
        }
        is_due
    }

    pub(crate) fn finish(&mut self) {
        self.is_running = false;
    }
}

/// Tells from fresh metadata whether a topic is still the one that it was.
pub(crate) struct TopicIdentity {
    pub(crate) id: TopicId,
    missing_since: Option<Instant>,
}

pub(crate) enum Sighting<'a> {
    Present(&'a TopicDescription),
    Unsure,
    Deleted,
}

impl TopicIdentity {
    pub(crate) fn new(id: TopicId) -> Self {
        Self { id, missing_since: None }
    }

    pub(crate) fn judge<'a>(
        &mut self,
        found: Result<&'a TopicDescription, &Refusal>,
        now: Instant,
    ) -> Sighting<'a> {
        match found {
            Ok(topic) if topic.id == self.id => {
                self.missing_since = None;
                Sighting::Present(topic)
            }
            Ok(_) => Sighting::Deleted,
            Err(refusal) if refusal.code == ErrorCode::UnknownTopicOrPartition => {
                let is_sure = now >= *self.missing_since.get_or_insert(now) + MISSING_TOPIC_GRACE;
                if is_sure { Sighting::Deleted } else { Sighting::Unsure }
            }
            Err(_) => Sighting::Unsure,
        }
    }
}
