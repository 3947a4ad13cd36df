//! Builds the FlatBuffer of a client's message.

use std::slice;

use bytes::Bytes;
use chiplog_core::BrokerId;
use chiplog_core::request::{
    Acks, ControlRequest, FetchRequest, Isolation, OffsetLookup, OffsetTarget, ProduceRequest,
    Request, TrimPartition,
};
use flatbuffers::{UnionWIPOffset, WIPOffset};

use super::fields::{
    Builder, Tables, put_brokers, put_each, put_optional, put_text, wire_partition,
};
use super::plain::Unpacker;
use super::wire::{self, ClientBody};
use super::{
    ClientMessage, RecordFormat, Subscription, cluster, group_request, moves, transaction,
};

type Body = (ClientBody, WIPOffset<UnionWIPOffset>);

/// Adds to `batches` what must follow the FlatBuffer.
pub(super) fn build<'a>(b: &mut Builder, message: &'a ClientMessage, batches: &mut Vec<&'a Bytes>) {
    let (correlation, (body_type, body)) = match message {
        ClientMessage::Request { correlation, request, format } => {
            (*correlation, put_request(b, request, *format, batches))
        }
        ClientMessage::Subscribe(subscriptions) => (0, put_subscribe(b, subscriptions)),
        ClientMessage::Unsubscribe(partitions) => {
            let partitions = partitions.iter().copied().map(wire_partition);
            let partitions = Some(b.create_vector_from_iter(partitions));
            let table = wire::Unsubscribe::create(b, &wire::UnsubscribeArgs { partitions });
            (0, (ClientBody::Unsubscribe, table.as_union_value()))
        }
        ClientMessage::Credit { bytes } => {
            let table = wire::Credit::create(b, &wire::CreditArgs { bytes: *bytes });
            (0, (ClientBody::Credit, table.as_union_value()))
        }
        ClientMessage::Login { mechanism, token } => {
            let (mechanism, token) = (put_text(b, mechanism), Some(b.create_vector(&token.0)));
            (
                0,
                (
                    ClientBody::Login,
                    wire::Login::create(b, &wire::LoginArgs { mechanism, token }).as_union_value(),
                ),
            )
        }
        ClientMessage::Introduce { client_id } => {
            let args = wire::IntroduceArgs { client_id: put_text(b, client_id) };
            (0, (ClientBody::Introduce, wire::Introduce::create(b, &args).as_union_value()))
        }
    };
    let args = wire::ClientFrameArgs { correlation, body_type, body: Some(body) };
    let frame = wire::ClientFrame::create(b, &args);
    b.finish_minimal(frame);
}

fn put_request<'a>(
    b: &mut Builder,
    request: &'a Request,
    format: RecordFormat,
    batches: &mut Vec<&'a Bytes>,
) -> Body {
    match request {
        Request::Metadata(request) => {
            let names = request.topics.as_ref();
            let topics =
                names.and_then(|names| put_each(b, names, |b, name| b.create_string(name)));
            let args = wire::MetadataArgs { topics, auto_create: request.auto_create };
            (ClientBody::Metadata, wire::Metadata::create(b, &args).as_union_value())
        }
        Request::Produce(request) => put_produce(b, request, format, batches),
        Request::Fetch(request) => put_fetch(b, request, format),
        Request::ListOffsets(lookups) => put_list_offsets(b, lookups),
        Request::Trim(cuts) => put_trim(b, cuts),
        Request::DescribeConfig { topic } => {
            let args = wire::DescribeConfigArgs { topic: put_text(b, topic) };
            (ClientBody::DescribeConfig, wire::DescribeConfig::create(b, &args).as_union_value())
        }
        Request::DescribeCluster => {
            let table = wire::DescribeCluster::create(b, &wire::DescribeClusterArgs {});
            (ClientBody::DescribeCluster, table.as_union_value())
        }
        Request::FindCoordinator { group } => {
            let args = wire::FindCoordinatorArgs { group: put_text(b, group) };
            (ClientBody::FindCoordinator, wire::FindCoordinator::create(b, &args).as_union_value())
        }
        Request::ListGroups => (
            ClientBody::ListGroups,
            wire::ListGroups::create(b, &wire::ListGroupsArgs {}).as_union_value(),
        ),
        Request::Group(request) => {
            (ClientBody::Group, group_request::put(b, request).as_union_value())
        }
        Request::FindTransactionCoordinator { id } => {
            let args = wire::FindTransactionCoordinatorArgs { id: put_text(b, id) };
            let table = wire::FindTransactionCoordinator::create(b, &args);
            (ClientBody::FindTransactionCoordinator, table.as_union_value())
        }
        Request::Transaction(request) => {
            (ClientBody::Transaction, transaction::put(b, request).as_union_value())
        }
        Request::ListMoves => (
            ClientBody::ListMoves,
            wire::ListMoves::create(b, &wire::ListMovesArgs {}).as_union_value(),
        ),
        Request::PlanMoves(order) => {
            (ClientBody::MoveReplicas, moves::put_order(b, order, true).as_union_value())
        }
        Request::DescribeSettings => (
            ClientBody::DescribeSettings,
            wire::DescribeSettings::create(b, &wire::DescribeSettingsArgs {}).as_union_value(),
        ),
        Request::DescribeLoad => (
            ClientBody::DescribeLoad,
            wire::DescribeLoad::create(b, &wire::DescribeLoadArgs {}).as_union_value(),
        ),
        Request::Place { partition, log_dir } => {
            let partition = Some(&wire_partition(*partition));
            let args = wire::PlaceArgs { partition, log_dir: put_optional(b, log_dir) };
            (ClientBody::Place, wire::Place::create(b, &args).as_union_value())
        }
        Request::DescribeQuotas => (
            ClientBody::DescribeQuotas,
            wire::DescribeQuotas::create(b, &wire::DescribeQuotasArgs {}).as_union_value(),
        ),
        Request::ListUsers => (
            ClientBody::ListUsers,
            wire::ListUsers::create(b, &wire::ListUsersArgs {}).as_union_value(),
        ),
        Request::ListAcls => (
            ClientBody::ListAcls,
            wire::ListAcls::create(b, &wire::ListAclsArgs {}).as_union_value(),
        ),
        Request::Control(request) => put_control(b, request),
    }
}

fn put_produce<'a>(
    b: &mut Builder,
    request: &'a ProduceRequest,
    format: RecordFormat,
    batches: &mut Vec<&'a Bytes>,
) -> Body {
    let appends = put_each(b, &request.batches, |b, batch| {
        // What does not unpack goes as it is, for the broker to judge.
        let records = match format {
            RecordFormat::Plain => {
                Unpacker::new().put(b, slice::from_ref(&batch.bytes)).unwrap_or(None)
            }
            RecordFormat::Batches => None,
        };
        let mut batch_bytes = 0;
        if records.is_none() {
            batch_bytes = batch.bytes.len() as u32;
            batches.push(&batch.bytes);
        }
        let partition = Some(&wire_partition(batch.partition));
        wire::Append::create(b, &wire::AppendArgs { partition, batch_bytes, records })
    });
    let acks = match request.acks {
        Acks::None => wire::Acks::NoReply,
        Acks::Leader => wire::Acks::Leader,
        Acks::All => wire::Acks::All,
    };
    let transaction = request.transaction.as_ref().and_then(|it| put_text(b, &it.id));
    let table = wire::Produce::create(b, &wire::ProduceArgs { appends, acks, transaction });
    (ClientBody::Produce, table.as_union_value())
}

fn put_fetch(b: &mut Builder, request: &FetchRequest, format: RecordFormat) -> Body {
    let reads = put_each(b, &request.partitions, |b, read| {
        let partition = Some(&wire_partition(read.partition));
        let args = wire::ReadArgs {
            partition,
            offset: read.offset.0,
            max_bytes: read.max_bytes,
            leader_epoch: read.epochs.leader.map(|epoch| epoch.0),
            last_read_epoch: read.epochs.last_read.map(|epoch| epoch.0),
            committed_only: read.isolation == Isolation::Committed,
        };
        wire::Read::create(b, &args)
    });
    let plain = format == RecordFormat::Plain;
    let args = wire::FetchArgs { reads, max_bytes: request.max_bytes, plain };
    (ClientBody::Fetch, wire::Fetch::create(b, &args).as_union_value())
}

fn put_list_offsets(b: &mut Builder, lookups: &[OffsetLookup]) -> Body {
    let lookups = put_each(b, lookups, |b, lookup| {
        let (target, timestamp) = match lookup.target {
            OffsetTarget::Start => (wire::Target::Start, 0),
            OffsetTarget::End => (wire::Target::End, 0),
            OffsetTarget::Time(time) => (wire::Target::Time, time.0),
            OffsetTarget::LargestTime => (wire::Target::LargestTime, 0),
        };
        let partition = Some(&wire_partition(lookup.partition));
        let leader_epoch = lookup.leader_epoch.map(|epoch| epoch.0);
        wire::Lookup::create(
            b,
            &wire::LookupArgs {
                partition,
                target,
                timestamp,
                leader_epoch,
                committed_only: lookup.isolation == Isolation::Committed,
            },
        )
    });
    let table = wire::ListOffsets::create(b, &wire::ListOffsetsArgs { lookups });
    (ClientBody::ListOffsets, table.as_union_value())
}

fn put_trim(b: &mut Builder, cuts: &[TrimPartition]) -> Body {
    let cuts = put_each(b, cuts, |b, cut| {
        let partition = Some(&wire_partition(cut.partition));
        let before = cut.before.map(|offset| offset.0);
        wire::Cut::create(b, &wire::CutArgs { partition, before })
    });
    (ClientBody::Trim, wire::Trim::create(b, &wire::TrimArgs { cuts }).as_union_value())
}

fn put_control(b: &mut Builder, request: &ControlRequest) -> Body {
    match request {
        ControlRequest::CreateTopic(topic) => {
            let args = wire::CreateTopicArgs {
                topic: put_text(b, &topic.name),
                partitions: topic.partitions,
                replication_factor: topic.replication_factor,
                assignment: put_assignment(b, &topic.assignment),
                configs: put_each(b, &topic.configs, |b, (k, v)| put_config(b, k, Some(v))),
            };
            (ClientBody::CreateTopic, wire::CreateTopic::create(b, &args).as_union_value())
        }
        ControlRequest::AlterTopic { topic, configs } => {
            let args = wire::AlterTopicArgs {
                topic: put_text(b, topic),
                configs: put_each(b, configs, |b, (k, v)| put_config(b, k, v.as_deref())),
            };
            (ClientBody::AlterTopic, wire::AlterTopic::create(b, &args).as_union_value())
        }
        ControlRequest::GrowTopic { topic, partitions, assignment } => {
            let args = wire::GrowTopicArgs {
                topic: put_text(b, topic),
                partitions: *partitions,
                assignment: put_assignment(b, assignment),
            };
            (ClientBody::GrowTopic, wire::GrowTopic::create(b, &args).as_union_value())
        }
        ControlRequest::DeleteTopic { topic } => {
            let args = wire::DeleteTopicArgs { topic: put_text(b, topic) };
            (ClientBody::DeleteTopic, wire::DeleteTopic::create(b, &args).as_union_value())
        }
        ControlRequest::ElectLeaders { partitions, unclean } => {
            let partitions = partitions.iter().copied().map(wire_partition);
            let partitions = Some(b.create_vector_from_iter(partitions));
            let args = wire::ElectLeadersArgs { partitions, unclean: *unclean };
            (ClientBody::ElectLeaders, wire::ElectLeaders::create(b, &args).as_union_value())
        }
        ControlRequest::Move(order) => {
            (ClientBody::MoveReplicas, moves::put_order(b, order, false).as_union_value())
        }
        ControlRequest::SetDuty { broker, duty } => {
            let args = wire::SetDutyArgs { broker: broker.0, duty: cluster::wire_duty(*duty) };
            (ClientBody::SetDuty, wire::SetDuty::create(b, &args).as_union_value())
        }
        ControlRequest::AlterSettings { broker, settings } => {
            let settings = put_each(b, settings, |b, (k, v)| put_config(b, k, v.as_deref()));
            let args = wire::AlterSettingsArgs { broker: broker.map(|id| id.0), settings };
            (ClientBody::AlterSettings, wire::AlterSettings::create(b, &args).as_union_value())
        }
        ControlRequest::SetVoter { broker, votes } => {
            let args = wire::SetVoterArgs { broker: broker.0, votes: *votes };
            (ClientBody::SetVoter, wire::SetVoter::create(b, &args).as_union_value())
        }
        ControlRequest::AlterQuota { entity, changes } => {
            let rates = changes.iter().map(|(key, rate)| (&**key, *rate));
            (ClientBody::Quota, super::quotas::put_quota(b, entity, rates).as_union_value())
        }
        ControlRequest::AlterUser { name, set, removed } => {
            (ClientBody::User, super::access::put_user(b, name, set, removed).as_union_value())
        }
        ControlRequest::AlterAcls { added, removed } => {
            let [added, removed] = [added, removed].map(|acls| super::access::put_acls(b, acls));
            let table = wire::AlterAcls::create(b, &wire::AlterAclsArgs { added, removed });
            (ClientBody::AlterAcls, table.as_union_value())
        }
        ControlRequest::InitProducer => {
            let table = wire::InitProducer::create(b, &wire::InitProducerArgs {});
            (ClientBody::InitProducer, table.as_union_value())
        }
    }
}

fn put_assignment(
    b: &mut Builder,
    assignment: &[Vec<BrokerId>],
) -> Option<WIPOffset<Tables<'static, wire::Replicas<'static>>>> {
    put_each(b, assignment, |b, replicas| {
        let brokers = put_brokers(b, replicas);
        wire::Replicas::create(b, &wire::ReplicasArgs { brokers })
    })
}

fn put_config(b: &mut Builder, key: &str, value: Option<&str>) -> WIPOffset<wire::Config<'static>> {
    let (key, value) = (put_text(b, key), value.map(|value| b.create_string(value)));
    wire::Config::create(b, &wire::ConfigArgs { key, value, overridden: false })
}

fn put_subscribe(b: &mut Builder, subscriptions: &[Subscription]) -> Body {
    let subscriptions = put_each(b, subscriptions, |b, subscription| {
        let args = wire::SubscriptionArgs {
            partition: Some(&wire_partition(subscription.partition)),
            offset: subscription.offset.0,
            token: subscription.token,
            leader_epoch: subscription.epochs.leader.map(|epoch| epoch.0),
            last_read_epoch: subscription.epochs.last_read.map(|epoch| epoch.0),
            committed_only: subscription.isolation == Isolation::Committed,
        };
        wire::Subscription::create(b, &args)
    });
    let table = wire::Subscribe::create(b, &wire::SubscribeArgs { subscriptions });
    (ClientBody::Subscribe, table.as_union_value())
}
