//! Which connection serves a partition. No I/O and no clock.

use std::time::{Duration, Instant};

use chiplog_core::metadata::Address;
use chiplog_core::request::{
    BrokerDescription, PartitionDescription, TopicDescription, TopicOutcome,
};
use chiplog_core::{BrokerId, ErrorCode, LeaderEpoch, TopicId};
use rustc_hash::FxHashMap;

/// A broker may lag behind on a new topic, so one that is missing for less is not yet deleted.
const MISSING_TOPIC_GRACE: Duration = Duration::from_secs(2);

/// One shard of one broker.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Route {
    pub(crate) broker: BrokerId,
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
    pub(crate) fn get(&self, id: RouteId) -> &Route {
        &self.routes[id.0]
    }

    fn to(&mut self, broker: &BrokerDescription, partition: &PartitionDescription) -> RouteId {
        let (address, shard) = (broker.address.clone(), shard_of(partition, broker));
        *self.ids.entry(Route { broker: broker.id, address, shard }).or_insert_with_key(|route| {
            self.routes.push(route.clone());
            RouteId(self.routes.len() - 1)
        })
    }
}

/// Where a partition is, as of the newest leader epoch seen.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Placement {
    pub(crate) epoch: LeaderEpoch,
    pub(crate) leader: Option<RouteId>,
    /// An in-sync follower in the client's rack, unless the leader is there.
    pub(crate) nearby: Option<RouteId>,
    pub(crate) is_replicated: bool,
}

impl Placement {
    /// Each broker answers from its own view, so what comes later may be older, and is ignored.
    pub(crate) fn update(
        &mut self,
        partition: &PartitionDescription,
        brokers: &[BrokerDescription],
        rack: Option<&str>,
        routes: &mut Routes,
    ) {
        if partition.leader_epoch < self.epoch {
            return;
        }
        let leader = leader_of(partition, brokers);
        let nearby = rack.filter(|rack| leader.is_some_and(|it| it.rack.as_deref() != Some(rack)));
        // In the order of the replicas, which differs between partitions and so spreads the load.
        let nearby = nearby.and_then(|rack| {
            let in_sync = partition.replicas.iter().filter(|id| partition.isr.contains(id));
            let mut live = in_sync.filter_map(|id| brokers.iter().find(|broker| broker.id == *id));
            live.find(|broker| broker.rack.as_deref() == Some(rack))
        });
        *self = Self {
            epoch: partition.leader_epoch,
            leader: leader.map(|broker| routes.to(broker, partition)),
            nearby: nearby.map(|broker| routes.to(broker, partition)),
            is_replicated: partition.replicas.len() > 1,
        };
    }
}

pub(crate) fn leader_of<'a>(
    partition: &PartitionDescription,
    brokers: &'a [BrokerDescription],
) -> Option<&'a BrokerDescription> {
    brokers.iter().find(|broker| Some(broker.id) == partition.leader)
}

pub(crate) fn shard_of(partition: &PartitionDescription, broker: &BrokerDescription) -> u16 {
    partition.slot.shard(broker.shard_count.into()) as u16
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
        found: &'a TopicOutcome,
        brokers: &[BrokerDescription],
        now: Instant,
    ) -> Sighting<'a> {
        match &found.result {
            Ok(topic) if topic.id == self.id => {
                self.missing_since = None;
                Sighting::Present(topic)
            }
            Ok(_) if brokers.len() == 1 => Sighting::Deleted,
            Err(refusal) if refusal.code != ErrorCode::UnknownTopicOrPartition => Sighting::Unsure,
            // A broker that is behind shows no topic, or an earlier one of the same name.
            _ if now < *self.missing_since.get_or_insert(now) + MISSING_TOPIC_GRACE => {
                Sighting::Unsure
            }
            _ => Sighting::Deleted,
        }
    }
}
