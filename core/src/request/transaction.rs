//! Requests that a transaction's coordinator answers, and what partitions know of transactions.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{LeaderEpoch, Offset, PartitionId, ProducerId, Timestamp};

/// Who a request claims to be. A higher epoch fences every lower one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ProducerRef {
    pub id: ProducerId,
    pub epoch: i16,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Verdict {
    Abort,
    Commit,
}

/// Kafka's two versions of the protocol.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Flow {
    /// The client adds each partition before it writes there, and keeps its epoch.
    Explicit,
    /// A write adds its partition, and each transaction has an epoch of its own (KIP-890).
    Implicit,
}

/// The transaction that a write is for.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Enlistment {
    pub id: String,
    pub flow: Flow,
}

/// A point in a coordinator's log. It orders what the coordinator has said about a producer, so a
/// partition can tell a late message from a new one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Milestone {
    pub epoch: LeaderEpoch,
    pub offset: Offset,
}

#[derive(Clone, Debug, PartialEq)]
pub struct TransactionRequest {
    /// The transactional id.
    pub id: String,
    pub action: TransactionAction,
}

#[derive(Clone, Debug, PartialEq)]
pub enum TransactionAction {
    /// Aborts what is open, and gives a new epoch. With `known`, only to the id's present holder.
    Init {
        timeout: Duration,
        known: Option<ProducerRef>,
    },
    /// Begins a transaction, if none is open.
    Add {
        producer: ProducerRef,
        partitions: Vec<PartitionId>,
    },
    /// Whether all of them have been added to the open transaction.
    Check {
        producer: ProducerRef,
        partitions: Vec<PartitionId>,
    },
    End {
        producer: ProducerRef,
        verdict: Verdict,
        flow: Flow,
    },
    Describe,
}

#[derive(Clone, Debug, PartialEq)]
pub enum TransactionReply {
    /// What the next transaction is to be written as.
    Producer(ProducerRef),
    /// The partitions were in the open transaction at this point.
    Confirmed(Milestone),
    Described(TransactionSummary, Vec<PartitionId>),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TransactionSummary {
    pub id: String,
    pub producer: ProducerRef,
    /// Kafka's name for it.
    pub state: &'static str,
    pub timeout: Duration,
    /// Of a transaction that is not over.
    pub began: Option<Timestamp>,
}

/// One producer, as a partition knows it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ProducerDescription {
    pub producer: ProducerRef,
    pub last_sequence: Option<i32>,
    pub last_heard: Timestamp,
    /// Of its last marker.
    pub coordinator_epoch: Option<LeaderEpoch>,
    pub open_since: Option<Offset>,
}
