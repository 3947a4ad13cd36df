//! Batches with some or all of their records taken out. They keep their offsets and sequences, so
//! the batches of a compacted log still cover every offset.

use std::ops::Range;

use bytes::Bytes;

use super::compression::Deflater;
use super::{BatchError, BatchHeader, HEADER_BYTES, ProducerStamp, Record};
use crate::{LeaderEpoch, Offset, Timestamp};

/// The most offsets that one batch can cover.
pub const MAX_BATCH_OFFSETS: i64 = i32::MAX as i64;

/// A batch that covers `offsets` and holds no record.
pub fn empty_batch(
    offsets: Range<Offset>,
    leader_epoch: LeaderEpoch,
    producer: Option<ProducerStamp>,
) -> Bytes {
    let count = offsets.end - offsets.start;
    assert!((1..=MAX_BATCH_OFFSETS).contains(&count), "no batch can cover {offsets:?}");
    let mut header = BatchHeader {
        base_offset: offsets.start,
        size_bytes: HEADER_BYTES,
        leader_epoch,
        crc: 0,
        attributes: 0,
        last_offset_delta: (count - 1) as i32,
        base_timestamp: Timestamp::NONE,
        max_timestamp: Timestamp::NONE,
        producer,
        record_count: 0,
    };
    let mut bytes = vec![0; HEADER_BYTES];
    header.seal(&mut bytes);
    bytes.into()
}

/// The records of one batch that stay, each byte for byte.
pub struct Remainder {
    header: BatchHeader,
    records: Vec<u8>,
}

impl Remainder {
    /// `header` is that of the batch as it is stored.
    pub fn of(header: &BatchHeader) -> Self {
        let header = BatchHeader { record_count: 0, max_timestamp: Timestamp::NONE, ..*header };
        Self { header, records: Vec::new() }
    }

    /// Takes what [`super::Records::next_encoded`] gave.
    pub fn keep(&mut self, record: &Record, encoded: &[u8]) {
        self.header.record_count += 1;
        self.header.max_timestamp = self.header.max_timestamp.max(record.timestamp);
        self.records.extend_from_slice(encoded);
    }

    pub fn record_count(&self) -> i32 {
        self.header.record_count
    }

    pub fn pack(self) -> Result<Packing, BatchError> {
        let (codec, head) = (self.header.compression()?, vec![0; HEADER_BYTES]);
        Ok(Packing {
            header: self.header,
            deflater: Deflater::new(codec, self.records.into(), head),
        })
    }
}

/// Makes a batch of a [`Remainder`], with the codec that it had, in steps of bounded size.
pub struct Packing {
    header: BatchHeader,
    deflater: Deflater,
}

impl Packing {
    /// Returns whether it is time to finish.
    pub fn step(&mut self) -> bool {
        self.deflater.step()
    }

    pub fn finish(mut self) -> Bytes {
        let mut bytes = self.deflater.finish();
        self.header.size_bytes = bytes.len();
        self.header.seal(&mut bytes);
        bytes.into()
    }
}
