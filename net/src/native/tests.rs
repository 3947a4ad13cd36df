use bytes::Bytes;
use chiplog_core::batch::{Compression, Records};
use chiplog_core::request::*;
use chiplog_core::*;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::fields::Builder;
use super::samples::*;
use super::*;
use crate::WireError;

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
}

#[test]
fn a_frame_that_is_cut_anywhere_is_refused() {
    let batch = batch_of(&[None, Some(vec![1])], Compression::None);
    let (asked, told) = (client_messages("t", 1, &batch), server_messages("t", 1, &batch));
    for frame in asked.iter().map(client_frame).chain(told.iter().map(server_frame)) {
        for cut in (0..frame.len()).map(|size| frame.slice(..size)) {
            assert!(ClientMessage::decode(cut.clone(), NOW).is_err());
            assert!(ServerMessage::decode(cut).is_err());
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
        let produce =
            Request::Produce(ProduceRequest { acks: Acks::All, batches, transaction: None });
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
    let produce = wire::Produce::create(
        b,
        &wire::ProduceArgs { appends, acks: wire::Acks::All, transaction: None },
    );
    let (body_type, body) = (wire::ClientBody::Produce, Some(produce.as_union_value()));
    let args = wire::ClientFrameArgs { correlation: 0, body_type, body };
    let frame = wire::ClientFrame::create(b, &args);
    b.finish_minimal(frame);
    ClientMessage::decode(frame_around(b.finished_data(), &[]), NOW)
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
    let decoded = ClientMessage::decode(frame_around(b.finished_data(), &[]), NOW);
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
