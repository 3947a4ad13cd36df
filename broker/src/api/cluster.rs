//! The health of the cluster, as this broker's view has it.

use std::collections::BTreeMap;

use chiplog_core::metadata::Broker;
use chiplog_core::request::{BrokerStatus, ClusterDescription, PartitionCounts, Response};

use super::Caller;

use crate::runtime::Env;
use crate::shard::Shard;

/// So many partitions are counted between two chances for other work to run.
const PARTITIONS_PER_TURN: usize = 4096;

pub(super) async fn describe<E: Env>(shard: &Shard<E>, caller: &Caller) -> Response {
    let view = shard.topics.borrow().view.clone();
    let unloaded = |broker: &Broker| BrokerStatus {
        id: broker.profile.id,
        address: caller.address_of(broker).cloned(),
        rack: broker.profile.rack.clone(),
        shard_count: broker.profile.shard_count,
        standing: broker.standing,
        leader_count: 0,
        replica_count: 0,
        duty: view.duty(broker.profile.id),
        dependent_count: 0,
    };
    let mut brokers: BTreeMap<_, _> =
        view.brokers.iter().map(|(id, it)| (*id, unloaded(it))).collect();
    let mut counts = PartitionCounts::default();
    for some in view.topics().flat_map(|topic| topic.partitions.chunks(PARTITIONS_PER_TURN)) {
        for partition in some {
            let roles = &partition.roles;
            counts.total += 1;
            counts.under_replicated += u32::from(partition.is_under_replicated());
            counts.moving += u32::from(partition.moving.is_some());
            counts.below_minimum += u32::from(roles.is_below_minimum());
            counts.offline += u32::from(roles.leader.is_none());
            for &id in &partition.replicas {
                brokers.entry(id).and_modify(|broker| {
                    broker.replica_count += 1;
                    broker.dependent_count += u32::from(partition.depends_on(id));
                    broker.leader_count += u32::from(roles.leader == Some(id));
                });
            }
        }
        shard.env.yield_if_needed().await;
    }
    Response::Cluster(ClusterDescription {
        id: view.cluster_id.expect("a node serves only once its cluster has formed"),
        feature_level: view.feature_level,
        quorum: shard.node.quorum.borrow().clone(),
        brokers: brokers.into_values().collect(),
        partitions: counts,
    })
}
