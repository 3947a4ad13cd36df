//! Reads a broker's frame.

use bytes::Bytes;
use chiplog_core::metadata::Address;
use chiplog_core::request::PartitionDescription;
use chiplog_core::request::{
    BrokerDescription, ConfigEntry, Fetched, FoundOffset, MetadataResponse, Outcome, Produced,
    Response, TopicDescription, TopicOutcome, TransactionReply,
};
use chiplog_core::{
    BrokerId, ClusterId, LeaderEpoch, Offset, PartitionVersion, ProducerId, Slot, Timestamp,
    TopicId,
};

use super::fields::{Tables, brokers, partition, refusal, status};
use super::frame::{self, Limits, Payload};
use super::{
    Hello, Pushed, RecordFormat, ServerMessage, cluster, group_reply, plain, transaction, wire,
};
use crate::WireError;

/// Wider than a client's, since one reply may describe every partition of a cluster.
const LIMITS: Limits = Limits { flatbuffer_bytes: 256 << 20, tables: 4_000_000 };

type Result<T> = std::result::Result<T, WireError>;

impl ServerMessage {
    /// `frame` includes its prefix.
    pub fn decode(frame: Bytes) -> Result<Self> {
        let (root, mut payload) = frame::open::<wire::ServerFrame<'_>>(&frame, LIMITS)?;
        let message = if let Some(push) = root.body_as_push() {
            Self::Push(reads(push.results(), &mut payload)?)
        } else if let Some(hello) = root.body_as_hello() {
            Self::Hello(Hello {
                version: hello.version(),
                broker: BrokerId(hello.broker()),
                shard: hello.shard(),
                shard_count: shard_count(hello.shard_count())?,
                max_frame_bytes: hello.max_frame_bytes(),
            })
        } else if let Some(challenge) = root.body_as_challenge() {
            Self::Challenge(challenge.token().bytes().to_vec())
        } else if let Some(goodbye) = root.body_as_goodbye() {
            Self::Goodbye(refusal(goodbye.error(), goodbye.message()))
        } else {
            let plain = root.body_as_fetch_reply().is_some_and(|reply| reply.plain());
            Self::Reply {
                correlation: root.correlation(),
                response: response(root, &mut payload)?,
                format: RecordFormat::plain_if(plain),
            }
        };
        payload.finish()?;
        Ok(message)
    }
}

fn response(root: wire::ServerFrame<'_>, payload: &mut Payload) -> Result<Response> {
    Ok(if let Some(reply) = root.body_as_produce_reply() {
        let produced =
            |base_offset, append_time| Produced { base_offset, append_time, start_offset: None };
        Response::Produce(offsets(reply.results(), produced)?)
    } else if let Some(reply) = root.body_as_fetch_reply() {
        let outcome = |Pushed { partition, result, .. }| Outcome { partition, result };
        Response::Fetch(reads(reply.results(), payload)?.into_iter().map(outcome).collect())
    } else if let Some(reply) = root.body_as_list_offsets_reply() {
        let found = |offset, timestamp| FoundOffset { offset, timestamp, leader_epoch: None };
        Response::ListOffsets(offsets(reply.results(), found)?)
    } else if let Some(reply) = root.body_as_trim_reply() {
        Response::Trim(offsets(reply.results(), |start, _| start)?)
    } else if let Some(reply) = root.body_as_metadata_reply() {
        Response::Metadata(MetadataResponse {
            cluster_id: ClusterId(reply.cluster().0),
            brokers: reply.brokers().iter().map(broker).collect::<Result<_>>()?,
            topics: reply.topics().iter().map(topic).collect(),
        })
    } else if let Some(reply) = root.body_as_config_reply() {
        Response::Config(reply.configs().iter().map(config).collect())
    } else if let Some(reply) = root.body_as_cluster_reply() {
        Response::Cluster(cluster::read(reply))
    } else if let Some(reply) = root.body_as_producer_reply() {
        Response::ProducerId(ProducerId(reply.producer_id()))
    } else if let Some(refused) = root.body_as_refused() {
        Response::Refused(refusal(refused.error(), refused.message()))
    } else if root.body_as_done().is_some() {
        Response::Done
    } else if let Some(reply) = root.body_as_coordinator_reply() {
        Response::Coordinator(broker(reply.broker())?)
    } else if let Some(reply) = root.body_as_groups_reply() {
        Response::Groups(reply.groups().iter().map(group_reply::read_summary).collect())
    } else if let Some(reply) = root.body_as_transaction_reply() {
        Response::Transaction(TransactionReply::Producer(transaction::producer(reply.producer())))
    } else if let Some(reply) = root.body_as_moves_reply() {
        Response::Moves(super::moves::read(reply))
    } else if let Some(reply) = root.body_as_settings_reply() {
        Response::Settings(super::broker::read_settings(reply))
    } else if let Some(reply) = root.body_as_load_reply() {
        Response::Load(super::broker::read_load(reply).into())
    } else if let Some(reply) = root.body_as_placement_reply() {
        Response::Placement(super::moves::read_placement(reply))
    } else if let Some(reply) = root.body_as_users_reply() {
        Response::Users(super::access::read_users(reply))
    } else if let Some(reply) = root.body_as_acls_reply() {
        // A later release may have more kinds.
        Response::Acls(reply.acls().iter().flat_map(super::access::read_acl).collect())
    } else if let Some(reply) = root.body_as_quotas_reply() {
        Response::Quotas(super::quotas::read(reply))
    } else {
        Response::Group(group_reply::read(root)?)
    })
}

fn offsets<T>(
    tables: Tables<'_, wire::OffsetResult<'_>>,
    make: impl Fn(Offset, Option<Timestamp>) -> T,
) -> Result<Vec<Outcome<T>>> {
    let mut outcomes = Vec::with_capacity(tables.len());
    for table in tables {
        let status = status(table.error(), table.message());
        if status.is_ok() && table.offset() < 0 {
            return Err(WireError::Malformed("it reports success and no offset"));
        }
        let result =
            status.map(|()| make(Offset(table.offset()), table.timestamp().map(Timestamp)));
        outcomes.push(Outcome { partition: partition(table.partition()), result });
    }
    Ok(outcomes)
}

fn reads(tables: Tables<'_, wire::ReadResult<'_>>, payload: &mut Payload) -> Result<Vec<Pushed>> {
    let mut reads = Vec::with_capacity(tables.len());
    for table in tables {
        let run = payload.take(table.batch_bytes())?;
        let result = status(table.error(), table.message()).map(|()| Fetched {
            start_offset: Offset(table.start_offset()),
            high_watermark: Offset(table.high_watermark()),
            stable_end: Offset(table.stable_end()),
            aborted: Vec::new(),
            batches: match table.records() {
                Some(records) => plain::pack_at_their_offsets(records),
                None if run.is_empty() => Vec::new(),
                None => vec![run],
            },
        });
        reads.push(Pushed {
            partition: partition(table.partition()),
            token: table.token(),
            result,
        });
    }
    Ok(reads)
}

/// Clients divide by it.
fn shard_count(count: u16) -> Result<u16> {
    if count == 0 { Err(WireError::Malformed("a broker has no shards")) } else { Ok(count) }
}

fn broker(table: wire::Broker<'_>) -> Result<BrokerDescription> {
    Ok(BrokerDescription {
        id: BrokerId(table.id()),
        address: Address { host: table.host().to_owned(), port: table.port() },
        rack: table.rack().map(str::to_owned),
        shard_count: shard_count(table.shard_count())?,
    })
}

fn topic(table: wire::Topic<'_>) -> TopicOutcome {
    let partition = |table: wire::Partition<'_>| PartitionDescription {
        slot: Slot(table.slot()),
        replicas: brokers(table.replicas()),
        isr: brokers(table.isr()),
        damaged: brokers(table.damaged()),
        leader: (table.leader() >= 0).then(|| BrokerId(table.leader())),
        leader_epoch: LeaderEpoch(table.leader_epoch()),
        version: PartitionVersion(table.version()),
    };
    let result = status(table.error(), table.message()).map(|()| TopicDescription {
        id: table.id().map(|id| TopicId(id.0)).unwrap_or_default(),
        max_batch_bytes: table.max_batch_bytes(),
        partitions: table.partitions().iter().flatten().map(partition).collect(),
    });
    TopicOutcome { name: table.name().to_owned(), result }
}

fn config(table: wire::Config<'_>) -> ConfigEntry {
    ConfigEntry {
        key: table.key().to_owned(),
        value: table.value().unwrap_or_default().to_owned(),
        overridden: table.overridden(),
    }
}
