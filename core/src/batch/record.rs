use bytes::Bytes;

use super::compression::Inflater;
use super::{BatchError, BatchHeader, Compression, HEADER_BYTES, MAX_INFLATED_BYTES, varint};
use crate::{Offset, Timestamp};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Header {
    pub key: String,
    pub value: Option<Bytes>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Record {
    pub offset: Offset,
    pub timestamp: Timestamp,
    pub key: Option<Bytes>,
    pub value: Option<Bytes>,
    pub headers: Vec<Header>,
}

/// The records of one batch. Keys and values share its buffer. It ends after an error.
pub struct Records {
    header: BatchHeader,
    body: Bytes,
    read_bytes: usize,
}

impl Records {
    /// Decompresses `batch` if need be. It does not check the checksum.
    pub fn new(batch: &Bytes) -> Result<Self, BatchError> {
        let header = BatchHeader::parse(batch)?;
        if batch.len() < header.size_bytes {
            return Err(BatchError::Truncated);
        }
        let stored = batch.slice(HEADER_BYTES..header.size_bytes);
        let body = match header.compression()? {
            Compression::None => stored,
            codec => Inflater::new(codec, stored, MAX_INFLATED_BYTES)?.finish()?.into(),
        };
        Ok(Self { header, body, read_bytes: 0 })
    }

    /// The next record, and the bytes that it takes in the uncompressed batch.
    pub fn next_encoded(&mut self) -> Option<Result<(Record, &[u8]), BatchError>> {
        let start = self.read_bytes;
        Some(self.next()?.map(|record| (record, &self.body[start..self.read_bytes])))
    }

    fn read(&mut self) -> Result<Record, BatchError> {
        let mut rest = &self.body[self.read_bytes..];
        let share = |field: Option<&[u8]>| field.map(|field| self.body.slice_ref(field));
        let mut headers = Vec::new();
        let raw = RawRecord::take(&mut rest, |key, value| {
            headers.push(Header { key: key.to_owned(), value: share(value) });
        })?;
        let record = Record {
            offset: self.header.base_offset + i64::from(raw.offset_delta),
            timestamp: if self.header.has_append_time() {
                self.header.max_timestamp
            } else {
                raw.timestamp(&self.header)
            },
            key: share(raw.key),
            value: share(raw.value),
            headers,
        };
        self.read_bytes = self.body.len() - rest.len();
        Ok(record)
    }
}

impl Iterator for Records {
    type Item = Result<Record, BatchError>;

    fn next(&mut self) -> Option<Self::Item> {
        (self.read_bytes < self.body.len())
            .then(|| self.read().inspect_err(|_| self.read_bytes = self.body.len()))
    }
}

/// The most headers in one record. An empty one takes two bytes stored and some sixty decoded.
const MAX_HEADERS: i32 = 65_536;

/// A record as it lies in its batch.
pub(super) struct RawRecord<'a> {
    timestamp_delta: i64,
    pub(super) offset_delta: i32,
    pub(super) key: Option<&'a [u8]>,
    pub(super) value: Option<&'a [u8]>,
}

impl<'a> RawRecord<'a> {
    pub(super) fn take(
        input: &mut &'a [u8],
        mut on_header: impl FnMut(&'a str, Option<&'a [u8]>),
    ) -> Result<Self, BatchError> {
        let malformed = BatchError::Malformed;
        let body = take_field(input)?.and_then(<[u8]>::split_first);
        let (_attributes, mut rest) = body.ok_or(malformed("a record is empty"))?;
        let record = Self {
            timestamp_delta: varint::take_long(&mut rest)?,
            offset_delta: varint::take_int(&mut rest)?,
            key: take_field(&mut rest)?,
            value: take_field(&mut rest)?,
        };
        let header_count = varint::take_int(&mut rest)?;
        if !(0..=MAX_HEADERS).contains(&header_count) {
            return Err(malformed("a record's count of headers is not between 0 and 65,536"));
        }
        for _ in 0..header_count {
            let key = take_field(&mut rest)?.and_then(|key| str::from_utf8(key).ok());
            on_header(key.ok_or(malformed("a header's key is not text"))?, take_field(&mut rest)?);
        }
        if rest.is_empty() { Ok(record) } else { Err(malformed("a record has spare bytes")) }
    }

    pub(super) fn timestamp(&self, batch: &BatchHeader) -> Timestamp {
        Timestamp(batch.base_timestamp.0.wrapping_add(self.timestamp_delta))
    }
}

fn take_field<'a>(input: &mut &'a [u8]) -> Result<Option<&'a [u8]>, BatchError> {
    match varint::take_int(input)? {
        -1 => Ok(None),
        length => usize::try_from(length)
            .ok()
            .and_then(|length| input.split_off(..length))
            .map(Some)
            .ok_or(BatchError::Malformed("a length reaches outside its record")),
    }
}
