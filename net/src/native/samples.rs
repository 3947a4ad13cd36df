//! Messages of every kind, for the tests and the fuzzer.

use bytes::{Buf, Bytes};
use chiplog_core::batch::{BatchBuilder, Compression, Header};
use chiplog_core::metadata::{Cause, Duty, Move, QuotaEntity, Standing, Whom};
use chiplog_core::request::*;
use chiplog_core::security::{Acl, Credential, Operation, ResourceKind, Scram, Secret};
use chiplog_core::*;

use super::*;
use crate::SendQueue;

pub(crate) const NOW: Timestamp = Timestamp(1_700_000_000_000);
pub(crate) const PARTITION: PartitionId =
    PartitionId { topic: TopicId(*b"0123456789abcdef"), index: 7 };

pub(crate) fn client_frame(message: &ClientMessage) -> Bytes {
    let mut queue = SendQueue::default();
    Encoder::default().client(message, &mut queue);
    queue.copy_to_bytes(queue.len())
}

pub(crate) fn server_frame(message: &ServerMessage) -> Bytes {
    let mut queue = SendQueue::default();
    Encoder::default().server(message, &mut queue);
    queue.copy_to_bytes(queue.len())
}

pub(crate) fn frame_around(message: &[u8], batches: &[u8]) -> Bytes {
    let lengths = [4 + message.len() + batches.len(), message.len()];
    [lengths.map(|it| (it as u32).to_le_bytes()).as_flattened(), message, batches].concat().into()
}

pub(crate) fn batch_of(values: &[Option<Vec<u8>>], compression: Compression) -> Bytes {
    let mut builder = BatchBuilder::default();
    for value in values {
        let headers = [Header { key: "h".into(), value: value.clone().map(Bytes::from) }];
        builder.push(NOW, Some(b""), value.as_deref(), &headers);
    }
    builder.finish(compression, None).into()
}

pub(crate) fn request(request: Request, format: RecordFormat) -> ClientMessage {
    ClientMessage::Request { correlation: 9, request, format }
}

pub(crate) fn reply(response: Response, format: RecordFormat) -> ServerMessage {
    ServerMessage::Reply { correlation: 9, response, format }
}

fn fetched(batches: Vec<Bytes>) -> Fetched {
    Fetched {
        start_offset: Offset(0),
        high_watermark: Offset(40),
        stable_end: Offset(30),
        batches,
        aborted: Vec::new(),
    }
}

pub(crate) fn fetch_reply(batches: Vec<Bytes>, format: RecordFormat) -> ServerMessage {
    let outcome = Outcome { partition: PARTITION, result: Ok(fetched(batches)) };
    reply(Response::Fetch(vec![outcome]), format)
}

fn acl(text: &str, allows: bool) -> Acl {
    let (resource, operation) = (ResourceKind::Group, Operation::Read);
    let [name, principal, host] = [text, "User:a", "*"].map(str::to_owned);
    Acl { resource, name, is_prefix: !allows, principal, host, operation, allows }
}

fn quota_entity(text: &str) -> QuotaEntity {
    QuotaEntity { user: Some(Whom::Default), client: Some(Whom::Named(text.into())) }
}

fn member(text: &str, number: u32) -> MemberRef {
    MemberRef { id: text.into(), instance: Some(text.into()), epoch: number as i32 }
}

fn group_offset(text: &str, number: u32) -> (NamedPartition, Committed) {
    let (leader_epoch, topic_id) = (Some(LeaderEpoch(3)), Some(PARTITION.topic));
    let committed =
        Committed { offset: Offset(number.into()), leader_epoch, metadata: text.into(), topic_id };
    (NamedPartition { topic: text.into(), index: number as i32 }, committed)
}

fn group_replies(text: &str, number: u32, refusal: &Refusal) -> [GroupReply; 5] {
    let shares = vec![TopicShare { id: PARTITION.topic, name: text.into(), indexes: vec![number] }];
    let (named, committed) = group_offset(text, number);
    let described = MemberDescription {
        member: member(text, number),
        client_id: "c".into(),
        host: "h".into(),
        rack: Some("r".into()),
        topics: vec![text.into()],
        pattern: Some("p".into()),
        assigned: shares.clone(),
        ..Default::default()
    };
    let summary = GroupSummary {
        id: text.into(),
        is_classic: true,
        state: "s".into(),
        protocol_type: "t".into(),
    };
    let interval = std::time::Duration::from_secs(5);
    [
        GroupReply::Beat(BeatReply {
            member: text.into(),
            epoch: 4,
            interval,
            session: interval * 9,
            assigned: Some(shares),
        }),
        GroupReply::Each(vec![Ok(()), Err(refusal.clone())]),
        GroupReply::Offsets(vec![(named.clone(), None), (named, Some(committed))]),
        GroupReply::Described(GroupDescription {
            summary,
            assignor: "a".into(),
            epoch: 2,
            assignment_epoch: 1,
            members: vec![described],
        }),
        GroupReply::Done,
    ]
}

pub(crate) fn client_messages(text: &str, number: u32, batch: &Bytes) -> Vec<ClientMessage> {
    let (partition, offset, topic) = (PARTITION, Offset(number.into()), || text.to_owned());
    let assignment = vec![vec![BrokerId(0), BrokerId(2)], vec![]];
    let batches = vec![ProduceBatch { partition, bytes: batch.clone() }; 2];
    let transaction = Enlistment { id: topic(), flow: Flow::Implicit };
    let produce = |acks| {
        let transaction = (acks == Acks::Leader).then(|| transaction.clone().into());
        Request::Produce(ProduceRequest { acks, transaction, batches: batches.clone() })
    };
    let isolation = [Isolation::Uncommitted, Isolation::Committed][number as usize % 2];
    let producer = ProducerRef { id: ProducerId(number.into()), epoch: 3 };
    let ask = |action| Request::Transaction(Box::new(TransactionRequest { id: topic(), action }));
    let (timeout, flow) = (std::time::Duration::from_secs(9), Flow::Implicit);
    let leader_epoch = Some(LeaderEpoch(number as i32));
    let epochs = ReaderEpochs { leader: leader_epoch, last_read: Some(LeaderEpoch(3)) };
    let partitions =
        vec![FetchPartition { partition, offset, max_bytes: number, epochs, isolation }];
    let fetch = Request::Fetch(FetchRequest { max_bytes: number, partitions });
    let targets = [
        OffsetTarget::Start,
        OffsetTarget::End,
        OffsetTarget::Time(NOW),
        OffsetTarget::LargestTime,
    ];
    let control = [
        ControlRequest::CreateTopic(CreateTopic { name: topic(), ..Default::default() }),
        ControlRequest::CreateTopic(CreateTopic {
            name: topic(),
            partitions: Some(number),
            replication_factor: Some(0),
            assignment: assignment.clone(),
            configs: vec![(topic(), String::new())],
        }),
        ControlRequest::AlterTopic {
            topic: topic(),
            configs: vec![(topic(), None), (topic(), Some(topic()))],
        },
        ControlRequest::GrowTopic { topic: topic(), partitions: number, assignment },
        ControlRequest::DeleteTopic { topic: topic() },
        ControlRequest::InitProducer,
        ControlRequest::ElectLeaders { partitions: vec![partition], unclean: true },
        ControlRequest::Move(MoveOrder::Assign(vec![Destination {
            topic: topic(),
            index: number,
            brokers: vec![BrokerId(2)],
        }])),
        ControlRequest::Move(MoveOrder::SetFactor { topic: topic(), factor: 3 }),
        ControlRequest::SetDuty { broker: BrokerId(2), duty: Duty::Leaving },
        ControlRequest::AlterAcls { added: vec![acl(text, true)], removed: vec![acl(text, false)] },
        ControlRequest::AlterUser {
            name: topic(),
            set: vec![Credential {
                hash: Scram::Sha512,
                iterations: number,
                salt: Secret(vec![1]),
                stored_key: Secret(vec![2]),
                server_key: Secret(vec![3]),
            }],
            removed: vec![Scram::Sha256],
        },
        ControlRequest::SetVoter { broker: BrokerId(3), votes: true },
        ControlRequest::AlterQuota {
            entity: quota_entity(text),
            changes: vec![(topic(), Some(number.into())), (topic(), None)],
        },
        ControlRequest::AlterSettings {
            broker: Some(BrokerId(0)),
            settings: vec![(topic(), None)],
        },
    ];
    let (member, (named, committed)) = (member(text, number), group_offset(text, number));
    let beat = Beat {
        member: member.clone(),
        client_id: topic(),
        rack: Some(topic()),
        rebalance_timeout: Some(std::time::Duration::from_secs(9)),
        topics: Some(vec![topic()]),
        pattern: Some(topic()),
        assignor: Some(topic()),
        owned: Some([partition].into()),
    };
    let actions = [
        GroupAction::Beat(beat),
        GroupAction::Beat(Beat::default()),
        GroupAction::Commit {
            member: Some(member.clone()),
            offsets: vec![(named.clone(), committed.clone())],
        },
        GroupAction::Stage {
            member: Some(member.clone()),
            offsets: vec![(named.clone(), committed)],
            transaction: transaction.clone(),
            producer,
        },
        GroupAction::Offsets {
            member: Some(member),
            partitions: Some(vec![named.clone()]),
            must_be_stable: true,
        },
        GroupAction::Offsets { member: None, partitions: None, must_be_stable: false },
        GroupAction::DeleteOffsets(vec![named]),
        GroupAction::Describe,
        GroupAction::Delete,
    ];
    let requests = [
        Request::Metadata(MetadataRequest { topics: None, auto_create: false }),
        Request::Metadata(MetadataRequest { topics: Some(vec![]), auto_create: false }),
        Request::Metadata(MetadataRequest { topics: Some(vec![topic()]), auto_create: true }),
        produce(Acks::None),
        produce(Acks::Leader),
        produce(Acks::All),
        fetch.clone(),
        Request::ListOffsets(
            targets
                .map(|target| OffsetLookup { partition, target, leader_epoch, isolation })
                .into(),
        ),
        Request::Trim(
            [None, Some(offset)].map(|before| TrimPartition { partition, before }).into(),
        ),
        Request::DescribeConfig { topic: topic() },
        Request::DescribeCluster,
        Request::FindCoordinator { group: topic() },
        Request::ListGroups,
        Request::ListMoves,
        Request::PlanMoves(MoveOrder::Rebalance { moves_pinned: true }),
        Request::DescribeSettings,
        Request::DescribeLoad,
        Request::Place { partition, log_dir: Some(topic()) },
        Request::Place { partition, log_dir: None },
        Request::DescribeQuotas,
        Request::ListUsers,
        Request::ListAcls,
        Request::FindTransactionCoordinator { id: topic() },
        ask(TransactionAction::Init { timeout, known: None }),
        ask(TransactionAction::Init { timeout, known: Some(producer) }),
        ask(TransactionAction::End { producer, verdict: Verdict::Abort, flow }),
        ask(TransactionAction::End { producer, verdict: Verdict::Commit, flow }),
    ];
    let requests = requests.into_iter().chain(control.map(Request::Control)).chain(
        actions.map(|action| Request::Group(Box::new(GroupRequest { group: topic(), action }))),
    );
    let others = [
        request(produce(Acks::All), RecordFormat::Plain),
        request(fetch, RecordFormat::Plain),
        ClientMessage::Subscribe(vec![Subscription {
            partition,
            offset,
            epochs,
            isolation,
            token: number,
        }]),
        ClientMessage::Unsubscribe(vec![partition; 3]),
        ClientMessage::Credit { bytes: number },
        ClientMessage::Introduce { client_id: topic() },
        ClientMessage::Login { mechanism: topic(), token: Secret(batch.to_vec()) },
    ];
    requests.map(|each| request(each, RecordFormat::Batches)).chain(others).collect()
}

pub(crate) fn server_messages(text: &str, number: u32, batch: &Bytes) -> Vec<ServerMessage> {
    fn both<T>(value: T, refusal: &Refusal) -> Vec<Outcome<T>> {
        let results = [Ok(value), Err(refusal.clone())];
        results.map(|result| Outcome { partition: PARTITION, result }).into()
    }
    let refusal = Refusal::new(ErrorCode::ALL[number as usize % ErrorCode::ALL.len()], text);
    let (offset, broker) = (Offset(number.into()), BrokerId(0));
    let partition = |leader| PartitionDescription {
        slot: Slot(number),
        replicas: vec![broker, BrokerId(3)],
        isr: vec![broker],
        damaged: vec![BrokerId(3)],
        leader,
        leader_epoch: LeaderEpoch(4),
        version: PartitionVersion(9),
    };
    let partitions = vec![partition(None), partition(Some(broker))];
    let topic = TopicDescription { id: PARTITION.topic, max_batch_bytes: number, partitions };
    let topics = [Ok(topic), Err(refusal.clone())];
    let metadata = MetadataResponse {
        cluster_id: ClusterId(*b"fedcba9876543210"),
        brokers: vec![BrokerDescription {
            id: broker,
            address: "[::1]:9192".parse().unwrap(),
            rack: Some(text.into()),
            shard_count: 3,
        }],
        topics: topics.map(|result| TopicOutcome { name: text.into(), result }).into(),
    };
    let status = |standing| BrokerStatus {
        id: broker,
        address: (standing == Standing::Live).then(|| metadata.brokers[0].address.clone()),
        rack: Some(text.into()),
        shard_count: 3,
        standing,
        leader_count: 1,
        replica_count: number,
        duty: Duty::Drained,
        dependent_count: 5,
    };
    let cluster = ClusterDescription {
        id: metadata.cluster_id,
        feature_level: FeatureLevel(7),
        quorum: Quorum { controller: (number % 2 == 1).then_some(broker), voters: vec![broker] },
        brokers: [Standing::Live, Standing::Fenced, Standing::Stopped].map(status).into(),
        partitions: PartitionCounts {
            total: number,
            under_replicated: 3,
            below_minimum: 2,
            offline: 1,
            moving: 4,
        },
    };
    let of_groups = group_replies(text, number, &refusal).map(Response::Group);
    let responses = [
        Response::Cluster(cluster),
        Response::Moves(vec![MoveDescription {
            topic: text.into(),
            index: number,
            course: Move { from: vec![broker], to: vec![BrokerId(3)], cause: Cause::Planned },
            leader: Some(broker),
            copying: Some(Copying { copied_bytes: 0, size_bytes: 9 }),
        }]),
        Response::Settings(vec![SettingEntry {
            key: "k".into(),
            value: Some(text.into()),
            source: SettingSource::Cluster,
            needs_restart: true,
        }]),
        Response::Load(load(text).into()),
        Response::Refused(refusal.clone()),
        Response::Metadata(metadata),
        Response::Produce(both(
            Produced { base_offset: offset, append_time: None, start_offset: None },
            &refusal,
        )),
        Response::Fetch(both(fetched(vec![batch.clone()]), &refusal)),
        Response::ListOffsets(both(
            FoundOffset { offset, timestamp: Some(NOW), leader_epoch: None },
            &refusal,
        )),
        Response::Trim(both(offset, &refusal)),
        Response::Config(vec![ConfigEntry {
            key: "k".into(),
            value: text.into(),
            overridden: true,
        }]),
        Response::ProducerId(ProducerId(number.into())),
        Response::Done,
        Response::Users(vec![(text.into(), vec![(Scram::Sha256, number)])]),
        Response::Acls(vec![acl(text, true)]),
        Response::Placement(Placement {
            log_dir: text.into(),
            moving: Some(("next".into(), Copying { copied_bytes: 1, size_bytes: 2 })),
        }),
        Response::Quotas(vec![(quota_entity(text), [None, Some(number.into())])]),
        Response::Transaction(TransactionReply::Producer(ProducerRef {
            id: ProducerId(5),
            epoch: 3,
        })),
    ];
    let pushes = [Ok(fetched(vec![])), Ok(fetched(vec![batch.clone()])), Err(refusal.clone())];
    let pushes = pushes.map(|result| Pushed { partition: PARTITION, token: number, result });
    let hello =
        Hello { version: VERSION, broker, shard: 1, shard_count: 2, max_frame_bytes: number };
    let others = [
        fetch_reply(vec![batch.clone()], RecordFormat::Plain),
        ServerMessage::Hello(hello),
        ServerMessage::Push(pushes.into()),
        ServerMessage::Goodbye(refusal),
    ];
    let responses = responses.into_iter().chain(of_groups);
    responses.map(|each| reply(each, RecordFormat::Batches)).chain(others).collect()
}

fn load(text: &str) -> Load {
    let shard = ShardLoad {
        cpu_us: 1,
        leader_count: 2,
        replica_count: 3,
        records_in: 4,
        bytes_in: 5,
        bytes_copied: 6,
        bytes_out: 7,
    };
    Load {
        shards: vec![shard],
        commit_lag: Timings { counts: std::array::from_fn(|bucket| bucket as u64), sum_us: 8 },
        sync_time: Timings::default(),
        refusals: vec![(ErrorCode::DiskFull, 9)],
        isr_shrinks: 10,
        isr_expands: 11,
        windows: vec![Window { follower: BrokerId(2), pipeline_count: 12, least_credit_bytes: 13 }],
        log_dirs: vec![LogDirUse {
            path: text.into(),
            is_online: true,
            used_bytes: 14,
            free_bytes: 15,
        }],
    }
}
