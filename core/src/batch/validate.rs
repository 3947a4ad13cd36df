//! The checks that a client's batch passes before it is given offsets.
//!
//! Everything in the header is held against the records themselves, because every later reader
//! trusts the header alone. The work comes in steps of bounded size.

use bytes::Bytes;

use super::compression::Inflater;
use super::header::{APPEND_TIME_BIT, TRANSACTION_BIT};
use super::record::RawRecord;
use super::{BatchBuilder, BatchError, BatchHeader, Compression, HEADER_BYTES, ProducerStamp};
use crate::request::ProducerRef;
use crate::{LeaderEpoch, Offset, Timestamp};

const RECORDS_PER_STEP: usize = 4096;

/// What the topic allows.
#[derive(Clone, Copy, Debug)]
pub struct Rules {
    pub max_batch_bytes: usize,
    pub max_inflated_bytes: usize,
    /// Of one record in a compressed batch.
    pub max_inflated_record_bytes: usize,
    pub needs_keys: bool,
    pub earliest: Timestamp,
    pub latest: Timestamp,
}

pub enum Step {
    /// Yield if need be, then step again.
    Unfinished,
    Valid(ValidBatch),
}

pub struct Validation {
    bytes: Bytes,
    header: BatchHeader,
    rules: Rules,
    inflater: Option<Inflater>,
    inflated: bool,
    checked_bytes: usize,
    checked_records: i32,
    max_timestamp: Timestamp,
}

impl Validation {
    /// Checks the header and the checksum.
    pub fn begin(bytes: Bytes, rules: Rules) -> Result<Self, BatchError> {
        if bytes.len() > rules.max_batch_bytes {
            return Err(BatchError::TooLarge { size: bytes.len(), limit: rules.max_batch_bytes });
        }
        let header = BatchHeader::parse(&bytes)?;
        header.check_crc(&bytes)?;
        check_header(&header, bytes.len()).map_err(BatchError::Malformed)?;
        let inflater = match header.compression()? {
            Compression::None => None,
            codec => {
                Some(Inflater::new(codec, bytes.slice(HEADER_BYTES..), rules.max_inflated_bytes)?)
            }
        };
        Ok(Self {
            bytes,
            header,
            rules,
            inflated: inflater.is_none(),
            inflater,
            checked_bytes: 0,
            checked_records: 0,
            max_timestamp: Timestamp::NONE,
        })
    }

    pub fn is_compressed(&self) -> bool {
        self.inflater.is_some()
    }

    /// How much decompression has cost so far.
    pub fn inflated_bytes(&self) -> usize {
        self.inflater.as_ref().map_or(0, |inflater| inflater.output.len())
    }

    pub fn step(&mut self) -> Result<Step, BatchError> {
        let is_compressed = self.is_compressed();
        let body = match &mut self.inflater {
            Some(inflater) if !self.inflated => {
                self.inflated = inflater.step()?;
                return Ok(Step::Unfinished);
            }
            Some(inflater) => &inflater.output[..],
            None => &self.bytes[HEADER_BYTES..],
        };
        let mut rest = &body[self.checked_bytes..];
        for _ in 0..RECORDS_PER_STEP {
            if rest.is_empty() {
                return self.conclude().map(Step::Valid);
            }
            let before = rest.len();
            let record = RawRecord::take(&mut rest, |_, _| {})?;
            let (size, limit) = (before - rest.len(), self.rules.max_inflated_record_bytes);
            if is_compressed && size > limit {
                return Err(BatchError::RecordTooLarge { size, limit });
            }
            if self.rules.needs_keys && record.key.is_none() {
                return Err(BatchError::NoKey);
            }
            if record.offset_delta != self.checked_records {
                return Err(BatchError::Malformed("its records are not numbered from 0 upwards"));
            }
            let found = record.timestamp(&self.header);
            let Rules { earliest, latest, .. } = self.rules;
            if found != Timestamp::NONE && !(earliest..=latest).contains(&found) {
                return Err(BatchError::Timestamp { found, earliest, latest });
            }
            self.max_timestamp = self.max_timestamp.max(found);
            self.checked_records += 1;
        }
        self.checked_bytes = body.len() - rest.len();
        Ok(Step::Unfinished)
    }

    fn conclude(&self) -> Result<ValidBatch, BatchError> {
        if self.checked_records != self.header.record_count {
            return Err(BatchError::Malformed("it holds more or fewer records than it says"));
        }
        // Some clients leave the largest timestamp unset, for the broker to fill in.
        if ![self.max_timestamp, Timestamp::NONE].contains(&self.header.max_timestamp) {
            return Err(BatchError::Malformed("its largest timestamp is not that of its records"));
        }
        // The copy frees the socket's buffer, which a cached batch would otherwise pin.
        let mut batch = ValidBatch { header: self.header, bytes: self.bytes.to_vec() };
        if self.header.max_timestamp != self.max_timestamp {
            batch.header.max_timestamp = self.max_timestamp;
            batch.header.seal(&mut batch.bytes);
        }
        Ok(batch)
    }
}

fn check_header(header: &BatchHeader, size_bytes: usize) -> Result<(), &'static str> {
    if header.size_bytes != size_bytes {
        Err("more bytes follow it, and only one batch is allowed")
    } else if header.record_count < 1 || header.last_offset_delta != header.record_count - 1 {
        Err("its count of records does not match its offsets")
    } else if header.has_reserved_attributes() {
        Err("it is marked as written by a broker")
    } else if header.is_transactional() && header.producer.is_none() {
        Err("it is in a transaction, and has no producer id")
    } else if header.producer.is_some_and(|stamp| stamp.epoch < 0 || stamp.base_sequence < 0) {
        Err("it has a producer id and a negative epoch or sequence")
    } else {
        Ok(())
    }
}

/// A batch that has passed every check, and lacks only its place in a log.
#[derive(Debug)]
pub struct ValidBatch {
    header: BatchHeader,
    bytes: Vec<u8>,
}

impl From<BatchBuilder> for ValidBatch {
    /// The builder must hold a record.
    fn from(builder: BatchBuilder) -> Self {
        let bytes = builder.finish(Compression::None, None);
        Self { header: BatchHeader::parse(&bytes).expect("a finished batch has a header"), bytes }
    }
}

impl ValidBatch {
    /// The broker's own records, written in a producer's transaction.
    pub fn in_transaction(builder: BatchBuilder, producer: ProducerRef) -> Self {
        let mut batch = Self::from(builder);
        let ProducerRef { id, epoch } = producer;
        batch.header.producer = Some(ProducerStamp { id, epoch, base_sequence: -1 });
        batch.with_attribute(TRANSACTION_BIT)
    }

    pub(super) fn with_attribute(mut self, bit: u16) -> Self {
        self.header.attributes |= bit;
        self.header.seal(&mut self.bytes);
        self
    }

    pub fn header(&self) -> &BatchHeader {
        &self.header
    }

    pub fn place(
        mut self,
        base_offset: Offset,
        epoch: LeaderEpoch,
        append_time: Option<Timestamp>,
    ) -> Bytes {
        self.header.place(&mut self.bytes, base_offset, epoch);
        if let Some(time) = append_time {
            self.header.attributes |= APPEND_TIME_BIT;
            self.header.max_timestamp = time;
            self.header.seal(&mut self.bytes);
        }
        self.bytes.into()
    }
}
