//! Reads a client's frame, which may be hostile.

use bytes::Bytes;
use chiplog_core::request::{
    Acks, ControlRequest, CreateTopic, FetchPartition, FetchRequest, Isolation,
    MAX_PARTITIONS_PER_REQUEST, MetadataRequest, OffsetLookup, OffsetTarget, ProduceBatch,
    ProduceRequest, ReaderEpochs, Request, TrimPartition,
};
use chiplog_core::security::Secret;
use chiplog_core::{BrokerId, LeaderEpoch, Offset, Timestamp};
use flatbuffers::{Follow, Vector};

use super::fields::{Tables, brokers, partition};
use super::frame::{self, Limits, Payload};
use super::{
    ClientMessage, RecordFormat, Subscription, cluster, group_request, moves, plain, transaction,
    wire,
};
use crate::WireError;

/// Small enough that one decode cannot hold up a shard for long.
const LIMITS: Limits = Limits { flatbuffer_bytes: 16 << 20, tables: 500_000 };
pub(super) const MAX_TOPICS: usize = 10_000;
pub(super) const MAX_CONFIGS: usize = 1_000;
const MAX_REPLICAS: usize = 1_000;
const MAX_STRING_BYTES: usize = 32_767;

type Result<T> = std::result::Result<T, WireError>;

impl ClientMessage {
    /// `frame` includes its prefix. `now` stamps plain records that have no timestamp.
    pub fn decode(frame: Bytes, now: Timestamp) -> Result<Self> {
        let (root, mut payload) = frame::open::<wire::ClientFrame<'_>>(&frame, LIMITS)?;
        let message = if let Some(subscribe) = root.body_as_subscribe() {
            Self::Subscribe(each_partition(subscribe.subscriptions(), |table| {
                let (offset, token) = (Offset(table.offset()), table.token());
                let epochs = epochs(table.leader_epoch(), table.last_read_epoch());
                Ok(Subscription {
                    partition: partition(table.partition()),
                    offset,
                    epochs,
                    isolation: isolation(table.committed_only()),
                    token,
                })
            })?)
        } else if let Some(unsubscribe) = root.body_as_unsubscribe() {
            Self::Unsubscribe(each_partition(unsubscribe.partitions(), |id| Ok(partition(id)))?)
        } else if let Some(credit) = root.body_as_credit() {
            Self::Credit { bytes: credit.bytes() }
        } else if let Some(table) = root.body_as_introduce() {
            Self::Introduce { client_id: text(table.client_id())? }
        } else if let Some(table) = root.body_as_login() {
            let token = Secret(table.token().bytes().to_vec());
            Self::Login { mechanism: text(table.mechanism())?, token }
        } else {
            let (request, format) = match (root.body_as_produce(), root.body_as_fetch()) {
                (Some(table), _) => produce(table, &mut payload, now)?,
                (_, Some(table)) => (fetch(table)?, RecordFormat::plain_if(table.plain())),
                _ => (request_without_records(root)?, RecordFormat::Batches),
            };
            Self::Request { correlation: root.correlation(), request, format }
        };
        payload.finish()?;
        Ok(message)
    }
}

fn produce(
    table: wire::Produce<'_>,
    payload: &mut Payload,
    now: Timestamp,
) -> Result<(Request, RecordFormat)> {
    let acks = match table.acks() {
        wire::Acks::NoReply => Acks::None,
        wire::Acks::Leader => Acks::Leader,
        wire::Acks::All => Acks::All,
        _ => return Err(WireError::Malformed("its acks is not -1, 0 or 1")),
    };
    let mut format = RecordFormat::Batches;
    let batches = each_partition(table.appends(), |append| {
        let bytes = match (append.records(), append.batch_bytes()) {
            (None, size_bytes) => payload.take(size_bytes)?,
            (Some(records), 0) => {
                format = RecordFormat::Plain;
                plain::pack(records, now).into()
            }
            _ => return Err(WireError::Malformed("an append has both a batch and plain records")),
        };
        Ok(ProduceBatch { partition: partition(append.partition()), bytes })
    })?;
    let transaction = table.transaction().map(transaction::enlistment).transpose()?.map(Into::into);
    Ok((Request::Produce(ProduceRequest { acks, transaction, batches }), format))
}

fn fetch(table: wire::Fetch<'_>) -> Result<Request> {
    let partitions = each_partition(table.reads(), |read| {
        let (offset, max_bytes) = (Offset(read.offset()), read.max_bytes());
        let epochs = epochs(read.leader_epoch(), read.last_read_epoch());
        Ok(FetchPartition {
            partition: partition(read.partition()),
            offset,
            max_bytes,
            epochs,
            isolation: isolation(read.committed_only()),
        })
    })?;
    Ok(Request::Fetch(FetchRequest { max_bytes: table.max_bytes(), partitions }))
}

fn request_without_records(root: wire::ClientFrame<'_>) -> Result<Request> {
    Ok(if let Some(table) = root.body_as_metadata() {
        let topics = table.topics().map(|names| each(names, "topics", MAX_TOPICS, text));
        let auto_create = table.auto_create();
        Request::Metadata(MetadataRequest { topics: topics.transpose()?, auto_create })
    } else if let Some(table) = root.body_as_list_offsets() {
        Request::ListOffsets(each_partition(table.lookups(), lookup)?)
    } else if let Some(table) = root.body_as_trim() {
        Request::Trim(each_partition(table.cuts(), |cut| {
            let before = cut.before().map(Offset);
            Ok(TrimPartition { partition: partition(cut.partition()), before })
        })?)
    } else if let Some(table) = root.body_as_describe_config() {
        Request::DescribeConfig { topic: text(table.topic())? }
    } else if root.body_as_describe_cluster().is_some() {
        Request::DescribeCluster
    } else if let Some(table) = root.body_as_find_coordinator() {
        Request::FindCoordinator { group: text(table.group())? }
    } else if root.body_as_list_groups().is_some() {
        Request::ListGroups
    } else if let Some(table) = root.body_as_group() {
        Request::Group(group_request::read(table)?.into())
    } else if let Some(table) = root.body_as_find_transaction_coordinator() {
        Request::FindTransactionCoordinator { id: text(table.id())? }
    } else if let Some(table) = root.body_as_transaction() {
        Request::Transaction(transaction::read(table)?.into())
    } else if root.body_as_list_moves().is_some() {
        Request::ListMoves
    } else if let Some(table) = root.body_as_move_replicas().filter(|it| it.dry_run()) {
        Request::PlanMoves(moves::read_order(table)?)
    } else if root.body_as_describe_settings().is_some() {
        Request::DescribeSettings
    } else if root.body_as_describe_load().is_some() {
        Request::DescribeLoad
    } else if let Some(table) = root.body_as_place() {
        let log_dir = table.log_dir().map(text).transpose()?;
        Request::Place { partition: partition(table.partition()), log_dir }
    } else if root.body_as_describe_quotas().is_some() {
        Request::DescribeQuotas
    } else if root.body_as_list_users().is_some() {
        Request::ListUsers
    } else if root.body_as_list_acls().is_some() {
        Request::ListAcls
    } else {
        Request::Control(control(root)?)
    })
}

fn lookup(table: wire::Lookup<'_>) -> Result<OffsetLookup> {
    let target = match table.target() {
        wire::Target::Start => OffsetTarget::Start,
        wire::Target::End => OffsetTarget::End,
        wire::Target::Time => OffsetTarget::Time(Timestamp(table.timestamp())),
        wire::Target::LargestTime => OffsetTarget::LargestTime,
        _ => return Err(WireError::Malformed("a look-up's target is of no known kind")),
    };
    let leader_epoch = table.leader_epoch().map(LeaderEpoch);
    Ok(OffsetLookup {
        partition: partition(table.partition()),
        target,
        leader_epoch,
        isolation: isolation(table.committed_only()),
    })
}

fn isolation(committed_only: bool) -> Isolation {
    if committed_only { Isolation::Committed } else { Isolation::Uncommitted }
}

fn epochs(leader: Option<i32>, last_read: Option<i32>) -> ReaderEpochs {
    ReaderEpochs { leader: leader.map(LeaderEpoch), last_read: last_read.map(LeaderEpoch) }
}

fn control(root: wire::ClientFrame<'_>) -> Result<ControlRequest> {
    Ok(if let Some(table) = root.body_as_create_topic() {
        // On a new topic, a setting with no value already has its default.
        let configs = configs(table.configs())?.into_iter();
        ControlRequest::CreateTopic(CreateTopic {
            name: text(table.topic())?,
            partitions: table.partitions(),
            replication_factor: table.replication_factor(),
            assignment: assignment(table.assignment())?,
            configs: configs.filter_map(|(key, value)| Some((key, value?))).collect(),
        })
    } else if let Some(table) = root.body_as_alter_topic() {
        let topic = text(table.topic())?;
        ControlRequest::AlterTopic { topic, configs: configs(table.configs())? }
    } else if let Some(table) = root.body_as_grow_topic() {
        ControlRequest::GrowTopic {
            topic: text(table.topic())?,
            partitions: table.partitions(),
            assignment: assignment(table.assignment())?,
        }
    } else if let Some(table) = root.body_as_delete_topic() {
        ControlRequest::DeleteTopic { topic: text(table.topic())? }
    } else if let Some(table) = root.body_as_elect_leaders() {
        let partitions = each_partition(table.partitions(), |id| Ok(partition(id)))?;
        ControlRequest::ElectLeaders { partitions, unclean: table.unclean() }
    } else if let Some(table) = root.body_as_move_replicas() {
        ControlRequest::Move(moves::read_order(table)?)
    } else if let Some(table) = root.body_as_set_duty() {
        let duty = cluster::duty(table.duty())
            .ok_or(WireError::Malformed("its duty is of no known kind"))?;
        ControlRequest::SetDuty { broker: BrokerId(table.broker()), duty }
    } else if let Some(table) = root.body_as_alter_settings() {
        let broker = table.broker().map(BrokerId);
        ControlRequest::AlterSettings { broker, settings: configs(table.settings())? }
    } else if let Some(table) = root.body_as_set_voter() {
        ControlRequest::SetVoter { broker: BrokerId(table.broker()), votes: table.votes() }
    } else if let Some(table) = root.body_as_quota() {
        super::quotas::read_change(table)?
    } else if let Some(table) = root.body_as_user() {
        super::access::read_user(table)?
    } else if let Some(table) = root.body_as_alter_acls() {
        super::access::read_acl_changes(table)?
    } else if root.body_as_init_producer().is_some() {
        ControlRequest::InitProducer
    } else {
        return Err(WireError::UnknownKind(root.body_type().0));
    })
}

fn configs(tables: Option<Tables<'_, wire::Config<'_>>>) -> Result<Vec<(String, Option<String>)>> {
    let Some(tables) = tables else { return Ok(Vec::new()) };
    each(tables, "settings", MAX_CONFIGS, |config| {
        Ok((text(config.key())?, config.value().map(text).transpose()?))
    })
}

fn assignment(tables: Option<Tables<'_, wire::Replicas<'_>>>) -> Result<Vec<Vec<BrokerId>>> {
    let Some(tables) = tables else { return Ok(Vec::new()) };
    each_partition(tables, |table| replicas(table.brokers()))
}

pub(super) fn replicas(ids: Option<Vector<'_, i32>>) -> Result<Vec<BrokerId>> {
    check_count(ids.map_or(0, |ids| ids.len()), "replicas of one partition", MAX_REPLICAS)?;
    Ok(brokers(ids))
}

pub(super) fn text(text: &str) -> Result<String> {
    match text.len() {
        ..=MAX_STRING_BYTES => Ok(text.to_owned()),
        size => Err(WireError::TooLarge { what: "string", size, limit: MAX_STRING_BYTES }),
    }
}

pub(super) fn each_partition<'a, Wire: Follow<'a> + 'a, T>(
    items: Vector<'a, Wire>,
    read: impl FnMut(Wire::Inner) -> Result<T>,
) -> Result<Vec<T>> {
    each(items, "partitions", MAX_PARTITIONS_PER_REQUEST, read)
}

pub(super) fn each<'a, Wire: Follow<'a> + 'a, T>(
    items: Vector<'a, Wire>,
    what: &'static str,
    limit: usize,
    mut read: impl FnMut(Wire::Inner) -> Result<T>,
) -> Result<Vec<T>> {
    check_count(items.len(), what, limit)?;
    let mut values = Vec::with_capacity(items.len());
    for item in items {
        values.push(read(item)?);
    }
    Ok(values)
}

fn check_count(count: usize, what: &'static str, limit: usize) -> Result<()> {
    if count > limit { Err(WireError::TooMany { what, count, limit }) } else { Ok(()) }
}
