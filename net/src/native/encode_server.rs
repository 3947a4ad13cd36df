//! Builds the FlatBuffer of a broker's message.

use bytes::Bytes;
use chiplog_core::request::PartitionDescription;
use chiplog_core::request::{
    BrokerDescription, ConfigEntry, Fetched, MetadataResponse, Outcome, Response, TopicOutcome,
    TransactionReply,
};
use chiplog_core::{Offset, PartitionId, Refusal, Timestamp};
use flatbuffers::{UnionWIPOffset, WIPOffset};

use super::fields::{
    Builder, Tables, put_brokers, put_each, put_status, put_text, wire_id, wire_partition,
};
use super::plain::Unpacker;
use super::transaction::wire_producer;
use super::wire::{self, ServerBody};
use super::{Hello, RecordFormat, ServerMessage, cluster, group_reply};

type Body = (ServerBody, WIPOffset<UnionWIPOffset>);

/// Adds to `batches` what must follow the FlatBuffer.
pub(super) fn build<'a>(b: &mut Builder, message: &'a ServerMessage, batches: &mut Vec<&'a Bytes>) {
    let (correlation, (body_type, body)) = match message {
        ServerMessage::Hello(hello) => (0, put_hello(b, hello)),
        ServerMessage::Reply { correlation, response, format } => {
            (*correlation, put_response(b, response, *format, batches))
        }
        ServerMessage::Push(pushes) => {
            let mut reads = Reads { batches, unpacker: None };
            let results = put_each(b, pushes, |b, push| {
                reads.put(b, push.partition, push.token, &push.result)
            });
            let table = wire::Push::create(b, &wire::PushArgs { results });
            (0, (ServerBody::Push, table.as_union_value()))
        }
        ServerMessage::Challenge(token) => {
            let args = wire::ChallengeArgs { token: Some(b.create_vector(token)) };
            (0, (ServerBody::Challenge, wire::Challenge::create(b, &args).as_union_value()))
        }
        ServerMessage::Goodbye(refusal) => {
            let (error, message) = put_status(b, Some(refusal));
            let table = wire::Goodbye::create(b, &wire::GoodbyeArgs { error, message });
            (0, (ServerBody::Goodbye, table.as_union_value()))
        }
    };
    let args = wire::ServerFrameArgs { correlation, body_type, body: Some(body) };
    let frame = wire::ServerFrame::create(b, &args);
    b.finish_minimal(frame);
}

fn put_hello(b: &mut Builder, hello: &Hello) -> Body {
    let Hello { version, broker, shard, shard_count, max_frame_bytes } = *hello;
    let args = wire::HelloArgs { version, broker: broker.0, shard, shard_count, max_frame_bytes };
    (ServerBody::Hello, wire::Hello::create(b, &args).as_union_value())
}

fn put_response<'a>(
    b: &mut Builder,
    response: &'a Response,
    format: RecordFormat,
    batches: &mut Vec<&'a Bytes>,
) -> Body {
    match response {
        Response::Refused(refusal) => {
            let (error, message) = put_status(b, Some(refusal));
            let table = wire::Refused::create(b, &wire::RefusedArgs { error, message });
            (ServerBody::Refused, table.as_union_value())
        }
        Response::Metadata(metadata) => put_metadata(b, metadata),
        Response::Produce(outcomes) => {
            let results = put_offsets(b, outcomes, |done| (done.base_offset, done.append_time));
            let table = wire::ProduceReply::create(b, &wire::ProduceReplyArgs { results });
            (ServerBody::ProduceReply, table.as_union_value())
        }
        Response::Fetch(outcomes) => {
            let plain = format == RecordFormat::Plain;
            let mut reads = Reads { batches, unpacker: plain.then(Unpacker::new) };
            let results =
                put_each(b, outcomes, |b, read| reads.put(b, read.partition, 0, &read.result));
            let table = wire::FetchReply::create(b, &wire::FetchReplyArgs { results, plain });
            (ServerBody::FetchReply, table.as_union_value())
        }
        Response::ListOffsets(outcomes) => {
            let results = put_offsets(b, outcomes, |found| (found.offset, found.timestamp));
            let table = wire::ListOffsetsReply::create(b, &wire::ListOffsetsReplyArgs { results });
            (ServerBody::ListOffsetsReply, table.as_union_value())
        }
        Response::Trim(outcomes) => {
            let results = put_offsets(b, outcomes, |start| (*start, None));
            let table = wire::TrimReply::create(b, &wire::TrimReplyArgs { results });
            (ServerBody::TrimReply, table.as_union_value())
        }
        Response::Config(entries) => {
            let configs = put_each(b, entries, put_config);
            let table = wire::ConfigReply::create(b, &wire::ConfigReplyArgs { configs });
            (ServerBody::ConfigReply, table.as_union_value())
        }
        Response::Cluster(cluster) => {
            (ServerBody::ClusterReply, cluster::put(b, cluster).as_union_value())
        }
        Response::ProducerId(id) => {
            let args = wire::ProducerReplyArgs { producer_id: id.0 };
            (ServerBody::ProducerReply, wire::ProducerReply::create(b, &args).as_union_value())
        }
        Response::Coordinator(broker) => {
            let args = wire::CoordinatorReplyArgs { broker: Some(put_broker(b, broker)) };
            (
                ServerBody::CoordinatorReply,
                wire::CoordinatorReply::create(b, &args).as_union_value(),
            )
        }
        Response::Groups(groups) => {
            let args =
                wire::GroupsReplyArgs { groups: put_each(b, groups, group_reply::put_summary) };
            (ServerBody::GroupsReply, wire::GroupsReply::create(b, &args).as_union_value())
        }
        Response::Group(reply) => group_reply::put(b, reply),
        Response::Transaction(TransactionReply::Producer(next)) => {
            let args = wire::TransactionReplyArgs { producer: Some(&wire_producer(*next)) };
            (
                ServerBody::TransactionReply,
                wire::TransactionReply::create(b, &args).as_union_value(),
            )
        }
        Response::Transaction(_) => unreachable!("only Kafka's protocol has the rest"),
        Response::Moves(all) => {
            (ServerBody::MovesReply, super::moves::put(b, all).as_union_value())
        }
        Response::Settings(all) => {
            (ServerBody::SettingsReply, super::broker::put_settings(b, all).as_union_value())
        }
        Response::Load(load) => {
            (ServerBody::LoadReply, super::broker::put_load(b, load).as_union_value())
        }
        Response::Placement(placement) => {
            (ServerBody::PlacementReply, super::moves::put_placement(b, placement).as_union_value())
        }
        Response::Quotas(all) => {
            (ServerBody::QuotasReply, super::quotas::put(b, all).as_union_value())
        }
        Response::Users(all) => {
            (ServerBody::UsersReply, super::access::put_users(b, all).as_union_value())
        }
        Response::Acls(all) => {
            let args = wire::AclsReplyArgs { acls: super::access::put_acls(b, all) };
            (ServerBody::AclsReply, wire::AclsReply::create(b, &args).as_union_value())
        }
        Response::Done => {
            (ServerBody::Done, wire::Done::create(b, &wire::DoneArgs {}).as_union_value())
        }
    }
}

fn put_offsets<T>(
    b: &mut Builder,
    outcomes: &[Outcome<T>],
    fields: impl Fn(&T) -> (Offset, Option<Timestamp>),
) -> Option<WIPOffset<Tables<'static, wire::OffsetResult<'static>>>> {
    put_each(b, outcomes, |b, outcome| {
        let (error, message) = put_status(b, outcome.result.as_ref().err());
        let (offset, timestamp) = outcome.result.as_ref().map_or((Offset(-1), None), &fields);
        let args = wire::OffsetResultArgs {
            partition: Some(&wire_partition(outcome.partition)),
            error,
            message,
            offset: offset.0,
            timestamp: timestamp.map(|time| time.0),
        };
        wire::OffsetResult::create(b, &args)
    })
}

/// Where the records of one message go: into tables if there is an unpacker, or else after them.
struct Reads<'list, 'a> {
    batches: &'list mut Vec<&'a Bytes>,
    unpacker: Option<Unpacker>,
}

impl<'a> Reads<'_, 'a> {
    fn put(
        &mut self,
        b: &mut Builder,
        partition: PartitionId,
        token: u32,
        result: &'a Result<Fetched, Refusal>,
    ) -> WIPOffset<wire::ReadResult<'static>> {
        let partition = Some(&wire_partition(partition));
        let fields = result.as_ref().map_err(Refusal::clone);
        let args =
            fields.and_then(|fetched| self.put_records(b, fetched)).unwrap_or_else(|refusal| {
                let (error, message) = put_status(b, Some(&refusal));
                wire::ReadResultArgs { error, message, ..Default::default() }
            });
        wire::ReadResult::create(b, &wire::ReadResultArgs { partition, token, ..args })
    }

    fn put_records(
        &mut self,
        b: &mut Builder,
        fetched: &'a Fetched,
    ) -> Result<wire::ReadResultArgs<'static>, Refusal> {
        let mut args = wire::ReadResultArgs {
            error: wire::ErrorCode::Success,
            start_offset: fetched.start_offset.0,
            high_watermark: fetched.high_watermark.0,
            stable_end: fetched.stable_end.0,
            ..Default::default()
        };
        if let Some(unpacker) = &mut self.unpacker {
            args.records = unpacker.put(b, &fetched.batches)?;
        } else {
            args.batch_bytes = fetched.batches.iter().map(|run| run.len() as u32).sum();
            self.batches.extend(&fetched.batches);
        }
        Ok(args)
    }
}

fn put_metadata(b: &mut Builder, metadata: &MetadataResponse) -> Body {
    let args = wire::MetadataReplyArgs {
        cluster: Some(&wire_id(metadata.cluster_id.0)),
        brokers: put_each(b, &metadata.brokers, put_broker),
        topics: put_each(b, &metadata.topics, put_topic),
    };
    (ServerBody::MetadataReply, wire::MetadataReply::create(b, &args).as_union_value())
}

fn put_broker(b: &mut Builder, broker: &BrokerDescription) -> WIPOffset<wire::Broker<'static>> {
    let args = wire::BrokerArgs {
        id: broker.id.0,
        host: put_text(b, &broker.address.host),
        port: broker.address.port,
        rack: broker.rack.as_deref().map(|rack| b.create_string(rack)),
        shard_count: broker.shard_count,
    };
    wire::Broker::create(b, &args)
}

fn put_topic(b: &mut Builder, outcome: &TopicOutcome) -> WIPOffset<wire::Topic<'static>> {
    let (error, message) = put_status(b, outcome.result.as_ref().err());
    let topic = outcome.result.as_ref().ok();
    let id = topic.map(|topic| wire_id(topic.id.0));
    let args = wire::TopicArgs {
        name: put_text(b, &outcome.name),
        error,
        message,
        id: id.as_ref(),
        max_batch_bytes: topic.map_or(0, |topic| topic.max_batch_bytes),
        partitions: topic.and_then(|topic| put_each(b, &topic.partitions, put_partition)),
    };
    wire::Topic::create(b, &args)
}

fn put_partition(
    b: &mut Builder,
    partition: &PartitionDescription,
) -> WIPOffset<wire::Partition<'static>> {
    let args = wire::PartitionArgs {
        slot: partition.slot.0,
        leader: partition.leader.map_or(-1, |leader| leader.0),
        leader_epoch: partition.leader_epoch.0,
        replicas: put_brokers(b, &partition.replicas),
        isr: put_brokers(b, &partition.isr),
        version: partition.version.0,
        damaged: put_brokers(b, &partition.damaged),
    };
    wire::Partition::create(b, &args)
}

fn put_config(b: &mut Builder, entry: &ConfigEntry) -> WIPOffset<wire::Config<'static>> {
    let (key, value) = (put_text(b, &entry.key), put_text(b, &entry.value));
    wire::Config::create(b, &wire::ConfigArgs { key, value, overridden: entry.overridden })
}
