//! A description of the cluster, to the wire and back.

use chiplog_core::metadata::{Address, Duty, Standing};
use chiplog_core::request::{BrokerStatus, ClusterDescription, PartitionCounts, Quorum};
use chiplog_core::{BrokerId, ClusterId, FeatureLevel};
use flatbuffers::WIPOffset;

use super::fields::{Builder, brokers, put_brokers, put_each, wire_id};
use super::wire;

pub(super) fn put(
    b: &mut Builder,
    cluster: &ClusterDescription,
) -> WIPOffset<wire::ClusterReply<'static>> {
    let args = wire::ClusterReplyArgs {
        cluster: Some(&wire_id(cluster.id.0)),
        feature_level: cluster.feature_level.0,
        controller: cluster.quorum.controller.map_or(-1, |id| id.0),
        voters: put_brokers(b, &cluster.quorum.voters),
        brokers: put_each(b, &cluster.brokers, put_broker),
        partition_count: cluster.partitions.total,
        under_replicated_count: cluster.partitions.under_replicated,
        below_minimum_count: cluster.partitions.below_minimum,
        offline_count: cluster.partitions.offline,
        moving_count: cluster.partitions.moving,
    };
    wire::ClusterReply::create(b, &args)
}

fn put_broker(b: &mut Builder, broker: &BrokerStatus) -> WIPOffset<wire::BrokerStatus<'static>> {
    let args = wire::BrokerStatusArgs {
        id: broker.id.0,
        host: broker.address.as_ref().map(|address| b.create_string(&address.host)),
        port: broker.address.as_ref().map_or(0, |address| address.port),
        rack: broker.rack.as_deref().map(|rack| b.create_string(rack)),
        shard_count: broker.shard_count,
        standing: match broker.standing {
            Standing::Live => wire::Standing::Live,
            Standing::Fenced => wire::Standing::Fenced,
            Standing::Stopped => wire::Standing::Stopped,
        },
        leader_count: broker.leader_count,
        replica_count: broker.replica_count,
        duty: wire_duty(broker.duty),
        dependent_count: broker.dependent_count,
    };
    wire::BrokerStatus::create(b, &args)
}

pub(super) fn read(reply: wire::ClusterReply<'_>) -> ClusterDescription {
    let controller = (reply.controller() >= 0).then(|| BrokerId(reply.controller()));
    ClusterDescription {
        id: ClusterId(reply.cluster().0),
        feature_level: FeatureLevel(reply.feature_level()),
        quorum: Quorum { controller, voters: brokers(reply.voters()) },
        brokers: reply.brokers().iter().map(read_broker).collect(),
        partitions: PartitionCounts {
            total: reply.partition_count(),
            under_replicated: reply.under_replicated_count(),
            below_minimum: reply.below_minimum_count(),
            offline: reply.offline_count(),
            moving: reply.moving_count(),
        },
    }
}

fn read_broker(table: wire::BrokerStatus<'_>) -> BrokerStatus {
    BrokerStatus {
        id: BrokerId(table.id()),
        address: table.host().map(|host| Address { host: host.to_owned(), port: table.port() }),
        rack: table.rack().map(str::to_owned),
        shard_count: table.shard_count(),
        standing: match table.standing() {
            wire::Standing::Live => Standing::Live,
            wire::Standing::Stopped => Standing::Stopped,
            _ => Standing::Fenced,
        },
        leader_count: table.leader_count(),
        replica_count: table.replica_count(),
        duty: duty(table.duty()).unwrap_or(Duty::Drained),
        dependent_count: table.dependent_count(),
    }
}

pub(super) fn wire_duty(duty: Duty) -> wire::Duty {
    match duty {
        Duty::Serving => wire::Duty::Serving,
        Duty::Drained => wire::Duty::Drained,
        Duty::Leaving => wire::Duty::Leaving,
    }
}

pub(super) fn duty(duty: wire::Duty) -> Option<Duty> {
    [Duty::Serving, Duty::Drained, Duty::Leaving].into_iter().find(|it| wire_duty(*it) == duty)
}
