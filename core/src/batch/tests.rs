use bytes::Bytes;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::fuzz::{RULES, resealed, validate_by};
use super::*;
use crate::{LeaderEpoch, Offset, ProducerId};

fn validate(bytes: Vec<u8>) -> Result<ValidBatch, BatchError> {
    validate_by(RULES, bytes)
}

fn batch_of(timestamps: &[i64], codec: Compression) -> Vec<u8> {
    let mut builder = BatchBuilder::default();
    for time in timestamps {
        builder.push(Timestamp(*time), Some(b"key"), Some(b"value"), &[]);
    }
    builder.finish(codec, None)
}

#[test]
fn a_topic_may_demand_keys_and_limit_the_records_of_compressed_batches() {
    let refusal = |key, codec, rules| {
        let mut builder = BatchBuilder::default();
        builder.push(Timestamp(1), key, Some(&[0; 100]), &[]);
        validate_by(rules, builder.finish(codec, None)).err()
    };
    let keyed = Rules { needs_keys: true, ..RULES };
    assert_eq!(refusal(None, Compression::Lz4, keyed), Some(BatchError::NoKey));
    assert_eq!(refusal(Some(b""), Compression::Lz4, keyed), None);
    let small = Rules { max_inflated_record_bytes: 100, ..RULES };
    let too_large = BatchError::RecordTooLarge { size: 109, limit: 100 };
    assert_eq!(refusal(None, Compression::Lz4, small), Some(too_large));
    assert_eq!(refusal(None, Compression::None, small), None);
}

fn field() -> impl Strategy<Value = Option<Bytes>> {
    prop::option::of(prop::collection::vec(any::<u8>(), 0..200).prop_map(Bytes::from))
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn records_come_back_as_built_under_every_codec(
        contents in prop::collection::vec(
            (-1..1i64 << 50, field(), field(), prop::collection::vec(("[aé]{0,2}", field()), 0..4)),
            1..20,
        ),
        codec in prop::sample::select(Compression::ALL.to_vec()),
    ) {
        let mut builder = BatchBuilder::default();
        let mut expected = Vec::new();
        for (index, (time, key, value, headers)) in contents.into_iter().enumerate() {
            let headers: Vec<_> = headers.into_iter().map(|(key, value)| Header { key, value }).collect();
            let bound = builder.size_bytes() + BatchBuilder::record_size_bound(key.as_deref(), value.as_deref(), &headers);
            builder.push(Timestamp(time), key.as_deref(), value.as_deref(), &headers);
            prop_assert!(builder.size_bytes() <= bound);
            expected.push(Record { offset: Offset(70 + index as i64), timestamp: Timestamp(time), key, value, headers });
        }
        let placed = validate(builder.finish(codec, None)).unwrap().place(Offset(70), LeaderEpoch(3), None);
        let mut inflation = Inflation::begin(placed.clone()).unwrap();
        let plain = std::iter::repeat_with(|| inflation.step().unwrap()).flatten().next().unwrap();
        prop_assert_eq!(BatchHeader::parse(&plain).unwrap().compression(), Ok(Compression::None));
        prop_assert_eq!(Records::new(&plain).unwrap().collect::<Result<Vec<_>, _>>().unwrap(), expected.clone());
        BatchHeader::parse(&placed).unwrap().check_crc(&placed).unwrap();
        prop_assert_eq!(Records::new(&placed).unwrap().collect::<Result<Vec<_>, _>>().unwrap(), expected);
    }
}

#[test]
fn v6_a_batch_that_lies_about_its_contents_is_refused() {
    let lies: [fn(&mut BatchHeader); 8] = [
        |h| h.record_count = 2,
        |h| (h.record_count, h.last_offset_delta) = (2, 1),
        |h| (h.record_count, h.last_offset_delta) = (4, 3),
        |h| (h.record_count, h.last_offset_delta) = (0, -1),
        |h| h.attributes |= 1 << 5,
        |h| h.attributes |= 1 << 3,
        |h| h.max_timestamp = Timestamp(8),
        |h| h.producer = Some(ProducerStamp { id: ProducerId(1), epoch: 0, base_sequence: -1 }),
    ];
    for codec in Compression::ALL {
        for lie in lies {
            let refused = validate(resealed(batch_of(&[5, 9, 7], codec), lie));
            assert!(matches!(refused, Err(BatchError::Malformed(_))), "{codec}: {refused:?}");
        }
    }
    let two = [batch_of(&[1], Compression::None), batch_of(&[1], Compression::None)].concat();
    assert!(matches!(validate(two), Err(BatchError::Malformed(_))));
}

#[test]
fn an_unset_largest_timestamp_is_filled_in() {
    let bytes =
        resealed(batch_of(&[5, 9, 7], Compression::None), |h| h.max_timestamp = Timestamp::NONE);
    let placed = validate(bytes).unwrap().place(Offset(0), LeaderEpoch(0), None);
    let header = BatchHeader::parse(&placed).unwrap();
    assert_eq!((header.max_timestamp, header.check_crc(&placed)), (Timestamp(9), Ok(())));
}

#[test]
fn append_time_replaces_every_timestamp() {
    let batch = validate(batch_of(&[5, 9], Compression::Lz4)).unwrap();
    let placed = batch.place(Offset(0), LeaderEpoch(0), Some(Timestamp(77)));
    BatchHeader::parse(&placed).unwrap().check_crc(&placed).unwrap();
    let times: Vec<_> = Records::new(&placed).unwrap().map(|r| r.unwrap().timestamp.0).collect();
    assert_eq!(times, [77, 77]);
}

#[test]
fn a_decompression_bomb_stops_at_the_limit() {
    for codec in &Compression::ALL[1..] {
        let mut builder = BatchBuilder::default();
        builder.push(Timestamp(0), None, Some(&vec![0; 8 << 20]), &[]);
        let mut validation = Validation::begin(builder.finish(*codec, None).into(), RULES).unwrap();
        let error = std::iter::repeat_with(|| validation.step()).find_map(Result::err);
        assert_eq!(error, Some(BatchError::InflatesTooFar(1 << 20)));
        assert!(validation.inflated_bytes() < 2 << 20);
    }
}

#[test]
fn a_snappy_block_that_overstates_its_length_costs_no_memory() {
    let bytes = [&batch_of(&[1], Compression::None)[..HEADER_BYTES], &[0xff, 0xff, 0x3f]].concat();
    let bytes = resealed(bytes, |h| h.attributes = Compression::Snappy as u16);
    let mut validation = Validation::begin(bytes.into(), RULES).unwrap();
    assert!(matches!(validation.step(), Err(BatchError::Decompression(_))));
    assert_eq!(validation.inflated_bytes(), 0);
}

#[test]
fn snappy_in_javas_framing_is_read() {
    let plain = batch_of(&[1, 2], Compression::None);
    let mut bytes = [&plain[..HEADER_BYTES], b"\x82SNAPPY\0\0\0\0\x01\0\0\0\x01"].concat();
    for piece in plain[HEADER_BYTES..].chunks(10) {
        let block = snap::raw::Encoder::new().compress_vec(piece).unwrap();
        bytes.extend((block.len() as u32).to_be_bytes());
        bytes.extend(block);
    }
    let batch = validate(resealed(bytes, |h| h.attributes = Compression::Snappy as u16)).unwrap();
    assert_eq!(batch.header().record_count, 2);
}

#[test]
fn lz4_is_taken_only_as_one_whole_frame_of_independent_blocks() {
    use std::io::Write;

    use lz4_flex::frame::{BlockMode, FrameEncoder, FrameInfo};

    let plain = batch_of(&[1, 2], Compression::None);
    let (header, records) = plain.split_at(HEADER_BYTES);
    let frame_with = |info| {
        let mut encoder = FrameEncoder::with_frame_info(info, Vec::new());
        encoder.write_all(records).unwrap();
        encoder.finish().unwrap()
    };
    let refusal = |parts: &[&[u8]]| {
        let batch = [header, &parts.concat()].concat();
        validate(resealed(batch, |h| h.attributes = Compression::Lz4 as u16)).err()
    };
    let frame = frame_with(FrameInfo::new());
    let (blocks, end_mark) = frame.split_at(frame.len() - 4);
    let with_options = (FrameInfo::new().block_checksums(true).content_checksum(true))
        .content_size(Some(records.len() as u64));
    assert_eq!(refusal(&[&frame]), None);
    assert_eq!(refusal(&[&frame_with(with_options)]), None);

    let linked = frame_with(FrameInfo::new().block_mode(BlockMode::Linked));
    let unreadable: [&[&[u8]]; 7] = [
        &[blocks],
        &[blocks, &end_mark[1..]],
        &[&frame, &[0]],
        &[&frame, &frame],
        &[blocks, &[0, 0, 0, 0x80], &frame[7..]],
        &[blocks, &[1, 0, 0, 0, 0], &frame[7..]],
        &[&linked],
    ];
    for parts in unreadable {
        assert!(matches!(refusal(parts), Some(BatchError::Decompression(_))), "{parts:?}");
    }
}
