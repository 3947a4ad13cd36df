//! The fuzz target for batches, and for the coordinators' records that they carry.

use bytes::Bytes;
use chiplog_fuzz_harness::{Target, within_memory};

use super::*;
use crate::request::{Milestone, Verdict};
use crate::{LeaderEpoch, Offset, ProducerId, group, transaction};

/// An input is a batch, whose length and checksum are put right, unless it has one of these prefixes.
pub const BATCHES: Target = Target { name: "batches", samples, check };
const OF_GROUPS: &[u8] = b"G";
const OF_TRANSACTIONS: &[u8] = b"T";
const OF_MARKERS: &[u8] = b"M";

pub(super) const RULES: Rules = Rules {
    max_batch_bytes: 1 << 20,
    max_inflated_bytes: 1 << 20,
    max_inflated_record_bytes: usize::MAX,
    needs_keys: false,
    earliest: Timestamp(0),
    latest: Timestamp(1 << 50),
};
/// LZ4 with its largest blocks, and the output while it grows.
const MAX_VALIDATION_BYTES: usize = 12 << 20;

pub(super) fn validate_by(rules: Rules, bytes: Vec<u8>) -> Result<ValidBatch, BatchError> {
    let mut validation = Validation::begin(bytes.into(), rules)?;
    loop {
        if let Step::Valid(batch) = validation.step()? {
            return Ok(batch);
        }
    }
}

pub(super) fn resealed(mut bytes: Vec<u8>, change: impl FnOnce(&mut BatchHeader)) -> Vec<u8> {
    let mut header = BatchHeader::parse(&bytes).unwrap();
    header.size_bytes = bytes.len();
    change(&mut header);
    header.seal(&mut bytes);
    bytes
}

fn samples() -> Vec<Vec<u8>> {
    let stamp = ProducerStamp { id: ProducerId(7), epoch: 1, base_sequence: 2 };
    let mut samples = Vec::new();
    for codec in Compression::ALL {
        for producer in [None, Some(stamp)] {
            let mut builder = BatchBuilder::default();
            let headers = [None, Some("v".into())].map(|value| Header { key: "é".into(), value });
            builder.push(Timestamp(5), Some(b"key"), Some(&[b'v'; 200]), &headers);
            if producer.is_some() {
                builder.push(Timestamp(9), None, Some(b""), &[]);
                builder.push(Timestamp::NONE, Some(b"k"), None, &[]);
            }
            let batch = Bytes::from(builder.finish(codec, producer));
            // Compaction frames snappy as Java does, and zstd as a stream.
            samples.extend([batch.to_vec(), repacked(&batch).to_vec()]);
        }
    }
    samples.extend(group::fuzz::samples().iter().map(|sample| [OF_GROUPS, sample].concat()));
    samples.extend(transaction::fuzz::samples().iter().map(|it| [OF_TRANSACTIONS, it].concat()));
    for verdict in [Verdict::Abort, Verdict::Commit] {
        let marker = Marker { producer: stamp.producer(), verdict, decided: Milestone::default() };
        samples.push([OF_MARKERS, &placed(marker)].concat());
    }
    samples
}

fn placed(marker: Marker) -> Bytes {
    marker.to_batch(Timestamp(5)).place(Offset(70), LeaderEpoch(3), None)
}

/// What is taken for a marker can be written again, and no client may send it.
fn check_marker(input: &[u8]) -> bool {
    let Some(marker) = Marker::read(input) else { return false };
    assert_eq!(Marker::read(&placed(marker)), Some(marker));
    assert!(validate_by(RULES, resealed(input.to_vec(), |_| {})).is_err());
    true
}

fn check(input: &[u8]) -> bool {
    match input.split_at_checked(1) {
        Some((OF_GROUPS, records)) => return group::fuzz::check(records),
        Some((OF_TRANSACTIONS, records)) => return transaction::fuzz::check(records),
        Some((OF_MARKERS, batch)) => return check_marker(batch),
        _ => {}
    }
    let whole = split(Bytes::copy_from_slice(input)).flatten().map(|(_, batch)| batch);
    assert!(input.starts_with(&Vec::from_iter(whole).concat()));
    if BatchHeader::parse(input).is_err() {
        assert!(validate_by(RULES, input.to_vec()).is_err());
        return false;
    }
    let sealed = resealed(input.to_vec(), |_| {});
    let validate = |bytes| within_memory(MAX_VALIDATION_BYTES, || validate_by(RULES, bytes));
    let valid = match validate(sealed.clone()) {
        Ok(valid) => valid,
        Err(refusal) => {
            assert!(validate(input.to_vec()).is_err());
            // A client reads what nothing has validated. A bomb would only slow the search.
            if !matches!(refusal, BatchError::InflatesTooFar(_)) {
                Records::new(&sealed.into()).into_iter().flatten().for_each(drop);
            }
            return false;
        }
    };
    // Other people's consumers fail on a stream that has no end, or bytes after it.
    for size in [sealed.len() - 1, sealed.len() + 1] {
        let mut resized = sealed.clone();
        resized.resize(size, 0);
        assert!(validate(resealed(resized, |_| {})).is_err(), "its end is not checked");
    }
    check_readable(valid.place(Offset(70), LeaderEpoch(3), None));
    true
}

/// Each way to read a batch finds what its header promises.
fn check_readable(batch: Bytes) {
    let read = |batch: &Bytes| {
        BatchHeader::parse(batch).unwrap().check_crc(batch).unwrap();
        Vec::from_iter(Records::new(batch).unwrap().map(Result::unwrap))
    };
    let (header, records) = (BatchHeader::parse(&batch).unwrap(), read(&batch));
    assert!(records.iter().map(|it| it.offset.0).eq(header.base_offset.0..header.end_offset().0));
    assert_eq!(records.iter().map(|it| it.timestamp).max(), Some(header.max_timestamp));

    let mut inflation = Inflation::begin(batch.clone()).unwrap();
    let plain = std::iter::repeat_with(|| inflation.step().unwrap()).flatten().next().unwrap();
    assert_eq!(read(&plain), records);
    assert_eq!(read(&repacked(&batch)), records);
}

/// As compaction leaves a batch of which it keeps every record.
fn repacked(batch: &Bytes) -> Bytes {
    let mut remainder = Remainder::of(&BatchHeader::parse(batch).unwrap());
    let mut records = Records::new(batch).unwrap();
    while let Some((record, encoded)) = records.next_encoded().map(Result::unwrap) {
        remainder.keep(&record, encoded);
    }
    let mut packing = remainder.pack().unwrap();
    while !packing.step() {}
    packing.finish()
}

#[test]
fn damaged_batches_are_refused_or_can_be_read() {
    BATCHES.run_seeded(5000);
}
