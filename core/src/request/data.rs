//! Requests that a partition's own shard answers.

use std::sync::Arc;

use bytes::Bytes;

use super::Enlistment;
use crate::{LeaderEpoch, Offset, PartitionId, ProducerId, Refusal, Timestamp};

/// One partition's part of a reply.
#[derive(Clone, Debug, PartialEq)]
pub struct Outcome<T> {
    pub partition: PartitionId,
    pub result: Result<T, Refusal>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Acks {
    /// No reply is sent.
    None,
    /// Answered once the leader has synced.
    Leader,
    /// Answered once every in-sync replica has synced.
    #[default]
    All,
}

#[derive(Clone, Debug, PartialEq)]
pub struct ProduceRequest {
    pub acks: Acks,
    /// For those batches that are marked as transactional.
    pub transaction: Option<Arc<Enlistment>>,
    /// A partition may appear more than once; its batches are appended in this order.
    pub batches: Vec<ProduceBatch>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct ProduceBatch {
    pub partition: PartitionId,
    /// Exactly one batch, not yet validated.
    pub bytes: Bytes,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Produced {
    pub base_offset: Offset,
    /// The time that the broker gave the records, on a topic that uses `LogAppendTime`.
    pub append_time: Option<Timestamp>,
    /// The partition's start. The native protocol does not carry it.
    pub start_offset: Option<Offset>,
}

/// Reads what is committed now, without waiting for more.
#[derive(Clone, Debug, PartialEq)]
pub struct FetchRequest {
    /// For the whole reply. The first partition that has records returns a batch regardless.
    pub max_bytes: u32,
    pub partitions: Vec<FetchPartition>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FetchPartition {
    pub partition: PartitionId,
    pub offset: Offset,
    pub max_bytes: u32,
    pub epochs: ReaderEpochs,
    pub isolation: Isolation,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Isolation {
    /// Up to the high watermark, whatever becomes of its transaction.
    #[default]
    Uncommitted,
    /// Up to the stable end, and nothing of a transaction that was aborted.
    Committed,
}

/// What a reader knows, so that neither a stale broker nor a truncation can mislead it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ReaderEpochs {
    /// From its metadata. A broker in any other epoch refuses.
    pub leader: Option<LeaderEpoch>,
    /// Of the batch that holds the record before the wanted one.
    pub last_read: Option<LeaderEpoch>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Fetched {
    pub start_offset: Offset,
    pub high_watermark: Offset,
    /// Every transaction below this has ended.
    pub stable_end: Offset,
    /// A gap-free run that begins with the batch that holds the wanted offset. Each element is
    /// one or more whole batches.
    pub batches: Vec<Bytes>,
    /// For a client that leaves them out itself, as Kafka's do.
    pub aborted: Vec<Aborted>,
}

impl Fetched {
    pub fn size_bytes(&self) -> usize {
        self.batches.iter().map(Bytes::len).sum()
    }

    pub fn readable_end(&self, isolation: Isolation) -> Offset {
        match isolation {
            Isolation::Uncommitted => self.high_watermark,
            Isolation::Committed => self.stable_end,
        }
    }
}

/// The producer's batches from `first` up to its next marker.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Aborted {
    pub producer: ProducerId,
    pub first: Offset,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct OffsetLookup {
    pub partition: PartitionId,
    pub target: OffsetTarget,
    /// From the client's metadata. A broker in any other epoch refuses.
    pub leader_epoch: Option<LeaderEpoch>,
    pub isolation: Isolation,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OffsetTarget {
    Start,
    /// The high watermark, or for a reader of committed transactions the stable end.
    End,
    /// The first record whose timestamp is this or later.
    Time(Timestamp),
    /// The first record with the largest timestamp.
    LargestTime,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FoundOffset {
    /// The high watermark, if no record is as late as the wanted time.
    pub offset: Offset,
    /// Set when a look-up by time found a record.
    pub timestamp: Option<Timestamp>,
    /// Of the record there, or at the end the leader's. The native protocol does not carry it.
    pub leader_epoch: Option<LeaderEpoch>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TrimPartition {
    pub partition: PartitionId,
    /// Records below this go. `None` means the high watermark.
    pub before: Option<Offset>,
}
