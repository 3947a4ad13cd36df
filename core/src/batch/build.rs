use super::header::TRANSACTION_BIT;
use super::{BatchHeader, Compression, HEADER_BYTES, Header, ProducerStamp, varint};
use crate::{LeaderEpoch, Offset, Timestamp};

/// Encodes records straight into the buffer that becomes the batch.
#[derive(Debug)]
pub struct BatchBuilder {
    bytes: Vec<u8>,
    record_count: i32,
    base_timestamp: Timestamp,
    max_timestamp: Timestamp,
    attributes: u16,
}

impl Default for BatchBuilder {
    fn default() -> Self {
        Self::with_capacity(0)
    }
}

impl BatchBuilder {
    pub fn with_capacity(size_bytes: usize) -> Self {
        let mut bytes = Vec::with_capacity(size_bytes.max(HEADER_BYTES));
        bytes.resize(HEADER_BYTES, 0);
        let none = Timestamp::NONE;
        Self { bytes, record_count: 0, base_timestamp: none, max_timestamp: none, attributes: 0 }
    }

    /// Marks the batch as a part of its producer's transaction.
    pub fn set_transactional(&mut self) {
        self.attributes |= TRANSACTION_BIT;
    }

    /// No less than what [`Self::push`] would add for such a record.
    pub fn record_size_bound(
        key: Option<&[u8]>,
        value: Option<&[u8]>,
        headers: &[Header],
    ) -> usize {
        const LENGTH_ATTRIBUTES_AND_DELTAS: usize = 5 + 1 + 10 + 5;
        LENGTH_ATTRIBUTES_AND_DELTAS + content_size(key, value, headers)
    }

    pub fn push(
        &mut self,
        timestamp: Timestamp,
        key: Option<&[u8]>,
        value: Option<&[u8]>,
        headers: &[Header],
    ) {
        if self.record_count == 0 {
            (self.base_timestamp, self.max_timestamp) = (timestamp, timestamp);
        }
        self.max_timestamp = self.max_timestamp.max(timestamp);
        let timestamp_delta = timestamp.0.wrapping_sub(self.base_timestamp.0);
        let offset_delta = i64::from(self.record_count);
        let deltas_size = varint::size(timestamp_delta) + varint::size(offset_delta);
        let size = 1 + deltas_size + content_size(key, value, headers);

        let out = &mut self.bytes;
        out.reserve(varint::size(size as i64) + size);
        varint::put(out, size as i64);
        out.push(0);
        varint::put(out, timestamp_delta);
        varint::put(out, offset_delta);
        put_field(out, key);
        put_field(out, value);
        varint::put(out, headers.len() as i64);
        for header in headers {
            put_field(out, Some(header.key.as_bytes()));
            put_field(out, header.value.as_deref());
        }
        self.record_count += 1;
    }

    pub fn record_count(&self) -> usize {
        self.record_count as usize
    }

    /// Before compression.
    pub fn size_bytes(&self) -> usize {
        self.bytes.len()
    }

    pub fn finish(self, compression: Compression, producer: Option<ProducerStamp>) -> Vec<u8> {
        let mut bytes = compression.compress_after(HEADER_BYTES, self.bytes);
        let mut header = BatchHeader {
            base_offset: Offset(0),
            size_bytes: bytes.len(),
            leader_epoch: LeaderEpoch(-1),
            crc: 0,
            attributes: self.attributes | compression as u16,
            last_offset_delta: self.record_count - 1,
            base_timestamp: self.base_timestamp,
            max_timestamp: self.max_timestamp,
            producer,
            record_count: self.record_count,
        };
        header.seal(&mut bytes);
        bytes
    }
}

/// Gives a batch from [`BatchBuilder::finish`] another producer or sequence.
pub fn set_producer(batch: &mut [u8], producer: ProducerStamp) {
    let header = BatchHeader::parse(batch).expect("a finished batch has a header");
    BatchHeader { producer: Some(producer), ..header }.seal(batch);
}

fn content_size(key: Option<&[u8]>, value: Option<&[u8]>, headers: &[Header]) -> usize {
    let header_size =
        |h: &Header| field_size(Some(h.key.as_bytes())) + field_size(h.value.as_deref());
    field_size(key)
        + field_size(value)
        + varint::size(headers.len() as i64)
        + headers.iter().map(header_size).sum::<usize>()
}

fn field_size(field: Option<&[u8]>) -> usize {
    field.map_or(1, |bytes| varint::size(bytes.len() as i64) + bytes.len())
}

fn put_field(out: &mut Vec<u8>, field: Option<&[u8]>) {
    varint::put(out, field.map_or(-1, |bytes| bytes.len() as i64));
    out.extend_from_slice(field.unwrap_or_default());
}
