use bytes::{Buf, BufMut, Bytes};
use serde::{Deserialize, Serialize};

use super::{BatchError, Compression};
use crate::request::ProducerRef;
use crate::{LeaderEpoch, Offset, ProducerId, Timestamp};

pub const HEADER_BYTES: usize = 61;
const MAGIC: i8 = 2;
/// The length field counts from here.
const LENGTH_END: usize = 12;
/// The checksum covers the rest from here, and sits in the four bytes before.
const CHECKED_FROM: usize = 21;

pub(super) const CODEC_BITS: u16 = 0b111;
pub(super) const APPEND_TIME_BIT: u16 = 1 << 3;
pub(super) const TRANSACTION_BIT: u16 = 1 << 4;
pub(super) const MARKER_BIT: u16 = 1 << 5;
pub(super) const ATTRIBUTES_LOW_BYTE: usize = CHECKED_FROM + 1;

/// What makes a batch idempotent.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ProducerStamp {
    pub id: ProducerId,
    pub epoch: i16,
    pub base_sequence: i32,
}

impl ProducerStamp {
    pub fn producer(&self) -> ProducerRef {
        ProducerRef { id: self.id, epoch: self.epoch }
    }

    /// The sequence that follows a batch of `records`. It wraps from 2³¹ − 1 to 0.
    pub fn sequence_after(&self, records: i32) -> i32 {
        self.base_sequence.wrapping_add(records) & i32::MAX
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BatchHeader {
    pub base_offset: Offset,
    /// Of the whole batch, header included.
    pub size_bytes: usize,
    pub leader_epoch: LeaderEpoch,
    pub crc: u32,
    pub attributes: u16,
    pub last_offset_delta: i32,
    pub base_timestamp: Timestamp,
    pub max_timestamp: Timestamp,
    pub producer: Option<ProducerStamp>,
    pub record_count: i32,
}

impl BatchHeader {
    /// Reads the header at the front of `bytes`. The rest of the batch need not be there.
    pub fn parse(bytes: &[u8]) -> Result<Self, BatchError> {
        let mut fields = bytes.get(..HEADER_BYTES).ok_or(BatchError::Truncated)?;
        let base_offset = Offset(fields.get_i64());
        let length = fields.get_i32();
        let leader_epoch = LeaderEpoch(fields.get_i32());
        let magic = fields.get_i8();
        if magic != MAGIC {
            return Err(BatchError::Magic(magic));
        }
        if length < (HEADER_BYTES - LENGTH_END) as i32 {
            return Err(BatchError::Malformed("its length is less than a header"));
        }
        Ok(Self {
            base_offset,
            size_bytes: LENGTH_END + length as usize,
            leader_epoch,
            crc: fields.get_u32(),
            attributes: fields.get_u16(),
            last_offset_delta: fields.get_i32(),
            base_timestamp: Timestamp(fields.get_i64()),
            max_timestamp: Timestamp(fields.get_i64()),
            producer: Some(ProducerStamp {
                id: ProducerId(fields.get_i64()),
                epoch: fields.get_i16(),
                base_sequence: fields.get_i32(),
            })
            .filter(|stamp| stamp.id.0 >= 0),
            record_count: fields.get_i32(),
        })
    }

    /// Writes the header over the front of `batch`, with the checksum as it stands.
    pub fn write(&self, batch: &mut [u8]) {
        let none = ProducerStamp { id: ProducerId(-1), epoch: -1, base_sequence: -1 };
        let producer = self.producer.unwrap_or(none);
        let mut fields = &mut batch[..HEADER_BYTES];
        fields.put_i64(self.base_offset.0);
        fields.put_i32((self.size_bytes - LENGTH_END) as i32);
        fields.put_i32(self.leader_epoch.0);
        fields.put_i8(MAGIC);
        fields.put_u32(self.crc);
        fields.put_u16(self.attributes);
        fields.put_i32(self.last_offset_delta);
        fields.put_i64(self.base_timestamp.0);
        fields.put_i64(self.max_timestamp.0);
        fields.put_i64(producer.id.0);
        fields.put_i16(producer.epoch);
        fields.put_i32(producer.base_sequence);
        fields.put_i32(self.record_count);
    }

    /// Writes the header over the front of `batch`, with a fresh checksum.
    pub fn seal(&mut self, batch: &mut [u8]) {
        self.write(batch);
        self.crc = crc32c::crc32c(&batch[CHECKED_FROM..]);
        batch[CHECKED_FROM - 4..CHECKED_FROM].copy_from_slice(&self.crc.to_be_bytes());
    }

    /// Sets the two fields that the checksum leaves out.
    pub(super) fn place(&mut self, batch: &mut [u8], base_offset: Offset, epoch: LeaderEpoch) {
        (self.base_offset, self.leader_epoch) = (base_offset, epoch);
        batch[..8].copy_from_slice(&base_offset.0.to_be_bytes());
        batch[LENGTH_END..LENGTH_END + 4].copy_from_slice(&epoch.0.to_be_bytes());
    }

    /// Checks the batch at the front of `bytes`.
    pub fn check_crc(&self, bytes: &[u8]) -> Result<(), BatchError> {
        let checked = bytes.get(CHECKED_FROM..self.size_bytes).ok_or(BatchError::Truncated)?;
        if crc32c::crc32c(checked) == self.crc { Ok(()) } else { Err(BatchError::Checksum) }
    }

    pub fn end_offset(&self) -> Offset {
        self.base_offset + (i64::from(self.last_offset_delta) + 1)
    }

    /// Whether it only stands for offsets whose batches compaction has removed.
    pub fn is_gap(&self) -> bool {
        self.record_count == 0 && self.producer.is_none()
    }

    pub fn compression(&self) -> Result<Compression, BatchError> {
        Compression::from_code((self.attributes & CODEC_BITS) as u8)
    }

    /// Whether the broker set the time, in which case every record has `max_timestamp`.
    pub fn has_append_time(&self) -> bool {
        self.attributes & APPEND_TIME_BIT != 0
    }

    /// True of a marker too.
    pub fn is_transactional(&self) -> bool {
        self.attributes & TRANSACTION_BIT != 0
    }

    /// The producer, if the batch is a part of its transaction or ends it.
    pub fn transactor(&self) -> Option<ProducerRef> {
        self.producer.filter(|_| self.is_transactional()).map(|stamp| stamp.producer())
    }

    pub fn is_marker(&self) -> bool {
        self.attributes & MARKER_BIT != 0
    }

    /// What a broker writes for a producer has no sequence.
    pub fn sequenced(&self) -> Option<ProducerStamp> {
        self.producer.filter(|stamp| stamp.base_sequence >= 0)
    }

    /// Whether it claims anything that only a broker may write.
    pub(super) fn has_reserved_attributes(&self) -> bool {
        self.attributes & !(CODEC_BITS | TRANSACTION_BIT) != 0
    }
}

/// Takes apart batches that lie back to back. It checks no checksum, and ends after an error.
pub fn split(mut bytes: Bytes) -> impl Iterator<Item = Result<(BatchHeader, Bytes), BatchError>> {
    std::iter::from_fn(move || {
        if bytes.is_empty() {
            return None;
        }
        let batch = BatchHeader::parse(&bytes).and_then(|header| {
            if header.size_bytes > bytes.len() {
                return Err(BatchError::Truncated);
            }
            Ok((header, bytes.split_to(header.size_bytes)))
        });
        if batch.is_err() {
            bytes.clear();
        }
        Some(batch)
    })
}
