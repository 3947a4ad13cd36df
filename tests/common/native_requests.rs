//! Every native request, with the permissions that it needs. They are about broker 1, topic `t`,
//! group `g` and transactional id `x`.

use std::time::Duration;

use chiplog_core::batch::{BatchBuilder, Compression};
use chiplog_core::metadata::{Duty, QuotaEntity, Whom};
use chiplog_core::request::*;
use chiplog_core::security::Operation::*;
use chiplog_core::security::{Operation, Resource, Scram};
use chiplog_core::{BrokerId, Offset, PartitionId, ProducerId, Timestamp};
use chiplog_net::native::{ClientMessage, RecordFormat, Subscription};

pub const CLUSTER: Resource = Resource::Cluster;
pub const T: Resource = Resource::Topic("t");
pub const G: Resource = Resource::Group("g");
pub const X: Resource = Resource::Transaction("x");

pub type Need = (Operation, Resource<'static>);

/// Its name in the schema, what it needs, and a sample.
pub type NativeRequest = (&'static str, Vec<Need>, ClientMessage);

fn row(name: &'static str, needs: &[Need], request: Request) -> NativeRequest {
    let format = RecordFormat::Batches;
    (name, needs.to_vec(), ClientMessage::Request { correlation: 1, request, format })
}

/// Those that only read come first, and the topic is deleted last.
pub fn all(partition: PartitionId) -> Vec<NativeRequest> {
    [reads(partition), of_groups(), of_the_cluster(partition), writes(partition)].concat()
}

fn reads(partition: PartitionId) -> Vec<NativeRequest> {
    let (offset, max_bytes, (epochs, isolation)) = (Offset(0), 1 << 20, Default::default());
    let metadata = MetadataRequest { topics: Some(vec!["t".into()]), auto_create: false };
    let partitions = vec![FetchPartition { partition, offset, max_bytes, epochs, isolation }];
    let target = OffsetTarget::Start;
    let lookup = OffsetLookup { partition, target, leader_epoch: None, isolation };
    let subscription = Subscription { partition, offset, epochs, isolation, token: 7 };
    vec![
        row("Metadata", &[(Describe, T)], Request::Metadata(metadata)),
        row("Fetch", &[(Read, T)], Request::Fetch(FetchRequest { max_bytes, partitions })),
        row("ListOffsets", &[(Describe, T)], Request::ListOffsets(vec![lookup])),
        row(
            "DescribeConfig",
            &[(DescribeConfigs, T)],
            Request::DescribeConfig { topic: "t".into() },
        ),
        ("Subscribe", vec![(Read, T)], ClientMessage::Subscribe(vec![subscription])),
    ]
}

fn of_groups() -> Vec<NativeRequest> {
    let group = |action| Request::Group(Box::new(GroupRequest { group: "g".into(), action }));
    let ask =
        |action| Request::Transaction(Box::new(TransactionRequest { id: "x".into(), action }));
    let named = || NamedPartition { topic: "t".into(), index: 0 };
    let committed =
        Committed { offset: Offset(1), leader_epoch: None, metadata: "m".into(), topic_id: None };
    let offsets = || vec![(named(), committed.clone())];
    let (producer, flow) = (ProducerRef { id: ProducerId(i64::MAX), epoch: 0 }, Flow::Implicit);
    let transaction = Enlistment { id: "x".into(), flow };
    let timeout = Duration::from_secs(60);
    let beat = Beat {
        member: MemberRef { id: "member".into(), instance: None, epoch: MemberRef::JOINING },
        rebalance_timeout: Some(timeout),
        topics: Some(vec!["t".into()]),
        ..Default::default()
    };
    let partitions = Some(vec![named()]);
    let fetch = GroupAction::Offsets { member: None, partitions, must_be_stable: false };
    let commit = GroupAction::Commit { member: None, offsets: offsets() };
    let stage = GroupAction::Stage { member: None, offsets: offsets(), transaction, producer };
    let end = TransactionAction::End { producer, verdict: Verdict::Abort, flow };
    let find = Request::FindTransactionCoordinator { id: "x".into() };
    vec![
        row("FindCoordinator", &[(Describe, G)], Request::FindCoordinator { group: "g".into() }),
        row("ListGroups", &[(Describe, G)], Request::ListGroups),
        row("DescribeGroup", &[(Describe, G)], group(GroupAction::Describe)),
        row("FetchOffsets", &[(Describe, G), (Describe, T)], group(fetch)),
        row("Commit", &[(Read, G), (Read, T)], group(commit)),
        row(
            "DeleteOffsets",
            &[(Delete, G), (Read, T)],
            group(GroupAction::DeleteOffsets(vec![named()])),
        ),
        row("DeleteGroup", &[(Delete, G)], group(GroupAction::Delete)),
        row("Beat", &[(Read, G), (Describe, T)], group(GroupAction::Beat(beat))),
        row("FindTransactionCoordinator", &[(Describe, X)], find),
        row("TakeOver", &[(Write, X)], ask(TransactionAction::Init { timeout, known: None })),
        row("Stage", &[(Write, X), (Read, G), (Read, T)], group(stage)),
        row("Conclude", &[(Write, X)], ask(end)),
    ]
}

fn of_the_cluster(partition: PartitionId) -> Vec<NativeRequest> {
    use ControlRequest::*;
    let look = |name, request| row(name, &[(Describe, CLUSTER)], request);
    let alter = |name, change| row(name, &[(Alter, CLUSTER)], Request::Control(change));
    let configure = |name, change| row(name, &[(AlterConfigs, CLUSTER)], Request::Control(change));
    let (broker, order) = (BrokerId(1), || MoveOrder::SetFactor { topic: "t".into(), factor: 1 });
    let entity = QuotaEntity { user: Some(Whom::Named("bo".into())), client: None };
    let changes = vec![("producer_byte_rate".into(), Some(5))];
    let settings = vec![("num.partitions".into(), Some("2".into()))];
    vec![
        look("DescribeCluster", Request::DescribeCluster),
        look("DescribeLoad", Request::DescribeLoad),
        look("ListMoves", Request::ListMoves),
        look("ListUsers", Request::ListUsers),
        look("ListAcls", Request::ListAcls),
        look("Place", Request::Place { partition, log_dir: None }),
        row(
            "Place",
            &[(Alter, CLUSTER)],
            Request::Place { partition, log_dir: Some("/none".into()) },
        ),
        row("DescribeSettings", &[(DescribeConfigs, CLUSTER)], Request::DescribeSettings),
        row("DescribeQuotas", &[(DescribeConfigs, CLUSTER)], Request::DescribeQuotas),
        row("MoveReplicas", &[(Alter, CLUSTER)], Request::PlanMoves(order())),
        alter("MoveReplicas", Move(order())),
        alter("ElectLeaders", ElectLeaders { partitions: vec![partition], unclean: false }),
        alter("SetDuty", SetDuty { broker, duty: Duty::Serving }),
        alter("SetVoter", SetVoter { broker, votes: true }),
        alter("User", AlterUser { name: "bo".into(), set: vec![], removed: vec![Scram::Sha256] }),
        alter("AlterAcls", AlterAcls { added: vec![], removed: vec![] }),
        configure("AlterSettings", AlterSettings { broker: None, settings }),
        configure("Quota", AlterQuota { entity, changes }),
    ]
}

fn writes(partition: PartitionId) -> Vec<NativeRequest> {
    let mut batch = BatchBuilder::default();
    batch.push(Timestamp(1_000), Some(b"k"), Some(b"v"), &[]);
    let batch = ProduceBatch { partition, bytes: batch.finish(Compression::None, None).into() };
    let produce = |transaction| {
        Request::Produce(ProduceRequest {
            acks: Acks::All,
            batches: vec![batch.clone()],
            transaction,
        })
    };
    let enlisted = Enlistment { id: "x".into(), flow: Flow::Implicit };
    let change = |name, need, change| row(name, &[need], Request::Control(change));
    let (topic, new) =
        (|| "t".to_owned(), CreateTopic { name: "new".into(), ..Default::default() });
    let configs = vec![("retention.bytes".into(), Some("1000000".into()))];
    let grow = ControlRequest::GrowTopic { topic: topic(), partitions: 2, assignment: vec![] };
    vec![
        row("Produce", &[(Write, T)], produce(None)),
        row("Produce", &[(Write, X), (Write, T)], produce(Some(enlisted.into()))),
        row("Trim", &[(Delete, T)], Request::Trim(vec![TrimPartition { partition, before: None }])),
        change("InitProducer", (IdempotentWrite, CLUSTER), ControlRequest::InitProducer),
        change("CreateTopic", (Create, Resource::Topic("new")), ControlRequest::CreateTopic(new)),
        change(
            "AlterTopic",
            (AlterConfigs, T),
            ControlRequest::AlterTopic { topic: topic(), configs },
        ),
        change("GrowTopic", (Alter, T), grow),
        change("DeleteTopic", (Delete, T), ControlRequest::DeleteTopic { topic: topic() }),
    ]
}
