//! The batch that ends a transaction in one partition.
//!
//! It is Kafka's control batch. Its value goes on with the offset of the coordinator's decision,
//! which Kafka's clients and tools pass over.

use bytes::Buf;
use serde::{Deserialize, Serialize};

use super::header::{ATTRIBUTES_LOW_BYTE, MARKER_BIT};
use super::record::RawRecord;
use super::{BatchBuilder, BatchHeader, HEADER_BYTES, ValidBatch};
use crate::request::{Milestone, ProducerRef, Verdict};
use crate::{LeaderEpoch, Offset, Timestamp};

const VERSION: [u8; 2] = [0, 0];
const ABORT_KEY: &[u8] = &[0, 0, 0, 0];
const COMMIT_KEY: &[u8] = &[0, 0, 0, 1];

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Marker {
    pub producer: ProducerRef,
    pub verdict: Verdict,
    pub decided: Milestone,
}

/// Cheaper than parsing the header.
pub fn is_marker(batch: &[u8]) -> bool {
    batch.get(ATTRIBUTES_LOW_BYTE).is_some_and(|bits| u16::from(*bits) & MARKER_BIT != 0)
}

impl Marker {
    pub fn to_batch(self, now: Timestamp) -> ValidBatch {
        let Milestone { epoch, offset } = self.decided;
        let value = [&VERSION[..], &epoch.0.to_be_bytes(), &offset.0.to_be_bytes()].concat();
        let key = if self.verdict == Verdict::Commit { COMMIT_KEY } else { ABORT_KEY };
        let mut builder = BatchBuilder::default();
        builder.push(now, Some(key), Some(&value), &[]);
        ValidBatch::in_transaction(builder, self.producer).with_attribute(MARKER_BIT)
    }

    /// `None` for any other batch.
    pub fn read(batch: &[u8]) -> Option<Self> {
        let header = BatchHeader::parse(batch).ok().filter(BatchHeader::is_marker)?;
        let record = RawRecord::take(&mut &batch[HEADER_BYTES..], |_, _| {}).ok()?;
        let verdict = match record.key? {
            ABORT_KEY => Verdict::Abort,
            COMMIT_KEY => Verdict::Commit,
            _ => return None,
        };
        let mut value = record.value?.strip_prefix(&VERSION)?;
        let (epoch, offset) = (value.try_get_i32().ok()?, value.try_get_i64().ok()?);
        let decided = Milestone { epoch: LeaderEpoch(epoch), offset: Offset(offset) };
        Some(Self { producer: header.producer?.producer(), verdict, decided })
    }
}
