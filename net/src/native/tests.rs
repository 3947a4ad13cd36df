use bytes::{Buf, Bytes};
use chiplog_core::batch::{BatchBuilder, Compression, Header, Records};
use chiplog_core::metadata::Standing;
use chiplog_core::request::*;
use chiplog_core::*;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::fields::Builder;
use super::*;
use crate::{SendQueue, WireError};

const NOW: Timestamp = Timestamp(1_700_000_000_000);
const PARTITION: PartitionId = PartitionId { topic: TopicId(*b"0123456789abcdef"), index: 7 };

fn client_frame(message: &ClientMessage) -> Bytes {
    let mut queue = SendQueue::default();
    Encoder::default().client(message, &mut queue);
    queue.copy_to_bytes(queue.len())
}

fn server_frame(message: &ServerMessage) -> Bytes {
    let mut queue = SendQueue::default();
    Encoder::default().server(message, &mut queue);
    queue.copy_to_bytes(queue.len())
}

fn frame_around(flatbuffer: &[u8]) -> Bytes {
    let size = flatbuffer.len() as u32;
    [&(size + 4).to_le_bytes(), &size.to_le_bytes(), flatbuffer].concat().into()
}

fn batch_of(values: &[Option<Vec<u8>>], compression: Compression) -> Bytes {
    let mut builder = BatchBuilder::default();
    for value in values {
        let headers = [Header { key: "h".into(), value: value.clone().map(Bytes::from) }];
        builder.push(NOW, Some(b""), value.as_deref(), &headers);
    }
    builder.finish(compression, None).into()
}

fn request(request: Request, format: RecordFormat) -> ClientMessage {
    ClientMessage::Request { correlation: 9, request, format }
}

fn reply(response: Response, format: RecordFormat) -> ServerMessage {
    ServerMessage::Reply { correlation: 9, response, format }
}

fn fetched(batches: Vec<Bytes>) -> Fetched {
    Fetched { start_offset: Offset(0), high_watermark: Offset(40), batches }
}

fn fetch_reply(batches: Vec<Bytes>, format: RecordFormat) -> ServerMessage {
    let outcome = Outcome { partition: PARTITION, result: Ok(fetched(batches)) };
    reply(Response::Fetch(vec![outcome]), format)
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

fn client_messages(text: &str, number: u32, batch: &Bytes) -> Vec<ClientMessage> {
    let (partition, offset, topic) = (PARTITION, Offset(number.into()), || text.to_owned());
    let assignment = vec![vec![BrokerId(0), BrokerId(2)], vec![]];
    let batches = vec![ProduceBatch { partition, bytes: batch.clone() }; 2];
    let produce = |acks| Request::Produce(ProduceRequest { acks, batches: batches.clone() });
    let leader_epoch = Some(LeaderEpoch(number as i32));
    let epochs = ReaderEpochs { leader: leader_epoch, last_read: Some(LeaderEpoch(3)) };
    let partitions = vec![FetchPartition { partition, offset, max_bytes: number, epochs }];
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
            offsets: vec![(named.clone(), committed)],
        },
        GroupAction::Offsets { member: Some(member), partitions: Some(vec![named.clone()]) },
        GroupAction::Offsets { member: None, partitions: None },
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
            targets.map(|target| OffsetLookup { partition, target, leader_epoch }).into(),
        ),
        Request::Trim(
            [None, Some(offset)].map(|before| TrimPartition { partition, before }).into(),
        ),
        Request::DescribeConfig { topic: topic() },
        Request::DescribeCluster,
        Request::FindCoordinator { group: topic() },
        Request::ListGroups,
    ];
    let requests = requests.into_iter().chain(control.map(Request::Control)).chain(
        actions.map(|action| Request::Group(Box::new(GroupRequest { group: topic(), action }))),
    );
    let others = [
        request(produce(Acks::All), RecordFormat::Plain),
        request(fetch, RecordFormat::Plain),
        ClientMessage::Subscribe(vec![Subscription { partition, offset, epochs, token: number }]),
        ClientMessage::Unsubscribe(vec![partition; 3]),
        ClientMessage::Credit { bytes: number },
    ];
    requests.map(|each| request(each, RecordFormat::Batches)).chain(others).collect()
}

fn server_messages(text: &str, number: u32, batch: &Bytes) -> Vec<ServerMessage> {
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
        },
    };
    let of_groups = group_replies(text, number, &refusal).map(Response::Group);
    let responses = [
        Response::Cluster(cluster),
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

fn batches() -> impl Strategy<Value = Bytes> {
    let value = proptest::option::of(proptest::collection::vec(any::<u8>(), 0..600));
    proptest::collection::vec(value, 1..6).prop_map(|values| batch_of(&values, Compression::None))
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(3), ..Default::default() })]

    #[test]
    fn every_message_comes_back_as_sent(text in ".{0,20}", number: u32, batch in batches()) {
        for message in client_messages(&text, number, &batch) {
            prop_assert_eq!(ClientMessage::decode(client_frame(&message), NOW), Ok(message));
        }
        for message in server_messages(&text, number, &batch) {
            prop_assert_eq!(ServerMessage::decode(server_frame(&message)), Ok(message));
        }
    }

    #[test]
    fn a_damaged_frame_never_panics_and_a_cut_one_is_refused(
        edits in proptest::collection::vec(any::<(usize, u8)>(), 1..40),
    ) {
        let batch = batch_of(&[None, Some(vec![1])], Compression::None);
        let (asked, told) = (client_messages("t", 1, &batch), server_messages("t", 1, &batch));
        for frame in asked.iter().map(client_frame).chain(told.iter().map(server_frame)) {
            for edits in edits.chunks(2) {
                let mut damaged = frame.to_vec();
                edits.iter().for_each(|(place, byte)| damaged[place % frame.len()] = *byte);
                let _ = ClientMessage::decode(damaged.clone().into(), NOW);
                let _ = ServerMessage::decode(damaged.into());
                let cut = frame.slice(..edits[0].0 % frame.len());
                prop_assert!(ClientMessage::decode(cut.clone(), NOW).is_err());
                prop_assert!(ServerMessage::decode(cut).is_err());
            }
        }
    }
}

#[test]
fn the_preamble_names_a_shard_or_none_and_nothing_else_passes_for_one() {
    for shard in [None, Some(0), Some(300)] {
        let preamble = Preamble { version: 2, shard };
        assert_eq!(Preamble::parse(preamble.to_bytes()), Ok(preamble));
    }
    assert_eq!(Preamble::parse(*b"GET / HT"), Err(WireError::Magic));
}

#[test]
fn a_frames_size_is_judged_from_its_first_four_bytes() {
    assert_eq!(frame_size(&[96, 0, 0], 100), Ok(None));
    assert_eq!(frame_size(&[96, 0, 0, 0], 100), Ok(Some(100)));
    assert!(matches!(frame_size(&[97, 0, 0, 0], 100), Err(WireError::TooLarge { .. })));
    assert!(matches!(frame_size(&[4, 0, 0, 0], 100), Err(WireError::Malformed(_))));
}

#[test]
fn record_bytes_that_no_table_claims_are_refused() {
    let mut frame = client_frame(&ClientMessage::Credit { bytes: 1 }).to_vec();
    frame.push(0);
    frame[0] += 1;
    assert!(matches!(ClientMessage::decode(frame.into(), NOW), Err(WireError::Malformed(_))));
}

#[test]
fn the_most_partitions_pass_and_one_more_is_refused() {
    let decode = |count| {
        let batches = vec![ProduceBatch { partition: PARTITION, bytes: "x".into() }; count];
        let produce = Request::Produce(ProduceRequest { acks: Acks::All, batches });
        ClientMessage::decode(client_frame(&request(produce, RecordFormat::Batches)), NOW).err()
    };
    assert_eq!(decode(MAX_PARTITIONS_PER_REQUEST), None);
    assert!(matches!(decode(MAX_PARTITIONS_PER_REQUEST + 1), Some(WireError::TooMany { .. })));
}

fn produce_one_record_times(count: usize) -> Result<ClientMessage, WireError> {
    let b = &mut Builder::new();
    let value = Some(b.create_vector(&[7_u8; 10_000]));
    let record = wire::Record::create(b, &wire::RecordArgs { value, ..Default::default() });
    let records = Some(b.create_vector(&vec![record; count]));
    let partition = Some(&fields::wire_partition(PARTITION));
    let append = wire::Append::create(b, &wire::AppendArgs { partition, batch_bytes: 0, records });
    let appends = Some(b.create_vector(&[append]));
    let produce = wire::Produce::create(b, &wire::ProduceArgs { appends, acks: wire::Acks::All });
    let (body_type, body) = (wire::ClientBody::Produce, Some(produce.as_union_value()));
    let args = wire::ClientFrameArgs { correlation: 0, body_type, body };
    let frame = wire::ClientFrame::create(b, &args);
    b.finish_minimal(frame);
    ClientMessage::decode(frame_around(b.finished_data()), NOW)
}

#[test]
fn a_record_that_is_pointed_to_many_times_cannot_amplify() {
    assert!(matches!(produce_one_record_times(100), Err(WireError::FlatBuffer(_))));
}

#[test]
fn a_plain_record_with_no_time_gets_the_brokers() {
    let Ok(ClientMessage::Request { request: Request::Produce(produce), .. }) =
        produce_one_record_times(1)
    else {
        panic!("not a produce");
    };
    let record = Records::new(&produce.batches[0].bytes).unwrap().next().unwrap().unwrap();
    assert_eq!((record.timestamp, record.key), (NOW, None));
}

#[test]
fn a_request_from_a_newer_release_is_refused_by_number() {
    let b = &mut Builder::new();
    let body = Some(wire::Done::create(b, &wire::DoneArgs {}).as_union_value());
    let args = wire::ClientFrameArgs { correlation: 0, body_type: wire::ClientBody(200), body };
    let frame = wire::ClientFrame::create(b, &args);
    b.finish_minimal(frame);
    let decoded = ClientMessage::decode(frame_around(b.finished_data()), NOW);
    assert_eq!(decoded, Err(WireError::UnknownKind(200)));
}

#[test]
fn v5_an_error_has_offset_minus_one_and_an_unset_code_is_no_success() {
    let result = Err(Refusal::new(ErrorCode::DiskFull, "full"));
    let response = Response::Produce(vec![Outcome { partition: PARTITION, result }]);
    let frame = server_frame(&reply(response, RecordFormat::Batches));
    let root = flatbuffers::root::<wire::ServerFrame<'_>>(&frame[8..]).unwrap();
    assert_eq!(root.body_as_produce_reply().unwrap().results().get(0).offset(), -1);
    assert!(fields::status(wire::OffsetResultArgs::default().error, None).is_err());
    assert!(fields::status(wire::ReadResultArgs::default().error, None).is_err());
    assert!(fields::status(wire::TopicArgs::default().error, None).is_err());
}

#[test]
fn the_schema_names_every_error_code() {
    for code in ErrorCode::ALL {
        let name = wire::ErrorCode(*code as i16).variant_name();
        assert_eq!(name, Some(&*format!("{code:?}")), "add it to schema/native.fbs");
    }
}

#[test]
fn a_plain_reply_ends_at_a_whole_batch_or_says_that_none_fits() {
    let count_records = |sizes: &[usize]| {
        let batches = sizes.iter().map(|size| batch_of(&vec![None; *size], Compression::Lz4));
        let frame = server_frame(&fetch_reply(batches.collect(), RecordFormat::Plain));
        let root = flatbuffers::root::<wire::ServerFrame<'_>>(&frame[8..]).unwrap();
        let result = root.body_as_fetch_reply().unwrap().results().get(0);
        result.records().map(|records| records.len()).ok_or(result.error())
    };
    assert_eq!(count_records(&[3, 130_000, 2]), Ok(3));
    assert_eq!(count_records(&[130_000]), Err(wire::ErrorCode::MessageTooLarge));
}
