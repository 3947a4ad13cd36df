//! Requests that a group's coordinator answers.

use std::collections::BTreeSet;
use std::time::Duration;

use bytes::Bytes;

use super::{Enlistment, ProducerRef};
use crate::{LeaderEpoch, Offset, PartitionId, Refusal, TopicId};

#[derive(Clone, Debug, PartialEq)]
pub struct GroupRequest {
    pub group: String,
    pub action: GroupAction,
}

#[derive(Clone, Debug, PartialEq)]
pub enum GroupAction {
    /// Joins, stays in or leaves a group whose partitions the coordinator assigns (KIP-848).
    Beat(Beat),
    /// Only Kafka's protocol carries these.
    Classic(ClassicAction),
    /// Without a member, it is taken only while the group has none.
    Commit {
        member: Option<MemberRef>,
        offsets: Vec<(NamedPartition, Committed)>,
    },
    /// A commit that takes effect if the producer's transaction does. A member is checked if given.
    Stage {
        member: Option<MemberRef>,
        offsets: Vec<(NamedPartition, Committed)>,
        transaction: Enlistment,
        producer: ProducerRef,
    },
    /// `None` asks for every partition that has an offset.
    Offsets {
        member: Option<MemberRef>,
        partitions: Option<Vec<NamedPartition>>,
        /// Asks to be told if a transaction may yet change one.
        must_be_stable: bool,
    },
    DeleteOffsets(Vec<NamedPartition>),
    Describe,
    Delete,
}

impl GroupAction {
    /// The producer in whose transaction its records are written.
    pub fn staged_by(&self) -> Option<ProducerRef> {
        if let Self::Stage { producer, .. } = self { Some(*producer) } else { None }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum GroupReply {
    Beat(BeatReply),
    /// The member must join again under this id.
    Invited(String),
    Joined(Joined),
    Synced(Synced),
    /// For each partition or member of the request, in its order.
    Each(Vec<Result<(), Refusal>>),
    Offsets(Vec<(NamedPartition, Option<Committed>)>),
    /// The same, where these must be stable and are not.
    Unstable(Vec<(NamedPartition, Option<Committed>)>, BTreeSet<NamedPartition>),
    Described(GroupDescription),
    Done,
}

/// Offsets are kept by their topic's name, as in Kafka.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct NamedPartition {
    pub topic: String,
    pub index: i32,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Committed {
    /// Of the next record to read.
    pub offset: Offset,
    pub leader_epoch: Option<LeaderEpoch>,
    pub metadata: String,
    /// If a commit gives it, the offset cannot land on a later topic of the same name.
    pub topic_id: Option<TopicId>,
}

/// Who a request claims to be.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct MemberRef {
    pub id: String,
    /// Outlives a process, whose successor takes its place without a rebalance.
    pub instance: Option<String>,
    /// In a classic group, the generation.
    pub epoch: i32,
}

impl MemberRef {
    pub const JOINING: i32 = 0;
    pub const LEAVING: i32 = -1;
    /// A static member's partitions then wait for it, until its session ends.
    pub const AWAY: i32 = -2;
}

/// What is `None` has not changed since the member's last beat.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Beat {
    pub member: MemberRef,
    pub client_id: String,
    pub rack: Option<String>,
    /// How long it may take to give up a partition.
    pub rebalance_timeout: Option<Duration>,
    pub topics: Option<Vec<String>>,
    /// A regular expression for whole names. An empty one ends that subscription.
    pub pattern: Option<String>,
    pub assignor: Option<String>,
    /// All that it was given and has not let go of.
    pub owned: Option<BTreeSet<PartitionId>>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct BeatReply {
    pub member: String,
    pub epoch: i32,
    pub interval: Duration,
    /// How long it stays a member without another beat.
    pub session: Duration,
    /// `None` if the member is known to have it.
    pub assigned: Option<Vec<TopicShare>>,
}

/// Some of a topic's partitions.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TopicShare {
    pub id: TopicId,
    pub name: String,
    pub indexes: Vec<u32>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum ClassicAction {
    Join(Join),
    Sync(SyncRequest),
    Heartbeat(MemberRef),
    Leave(Vec<MemberRef>),
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Join {
    /// With an empty id the first time.
    pub member: MemberRef,
    pub client_id: String,
    pub session_timeout: Duration,
    pub rebalance_timeout: Duration,
    pub protocol_type: String,
    /// Each with bytes that only members read, the preferred one first.
    pub protocols: Vec<(String, Bytes)>,
    /// The client understands [`GroupReply::Invited`], so a join that it retries adds no ghost.
    pub takes_invitation: bool,
    /// The client understands [`Joined::skip_assignment`].
    pub can_skip_assignment: bool,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Joined {
    pub member: String,
    pub generation: i32,
    pub protocol_type: String,
    pub protocol: String,
    pub leader: String,
    pub skip_assignment: bool,
    /// For the leader: each member's id, instance and subscription.
    pub members: Vec<(String, Option<String>, Bytes)>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct SyncRequest {
    pub member: MemberRef,
    pub protocol_type: Option<String>,
    pub protocol: Option<String>,
    /// From the leader, by member.
    pub assignments: Vec<(String, Bytes)>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Synced {
    pub protocol_type: String,
    pub protocol: String,
    pub assignment: Bytes,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct GroupSummary {
    pub id: String,
    /// Its members assign the partitions, and not the coordinator.
    pub is_classic: bool,
    /// Kafka's name for it.
    pub state: String,
    pub protocol_type: String,
}

#[derive(Clone, Debug, PartialEq)]
pub struct GroupDescription {
    pub summary: GroupSummary,
    /// In a classic group, the protocol and the generation.
    pub assignor: String,
    pub epoch: i32,
    pub assignment_epoch: i32,
    pub members: Vec<MemberDescription>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct MemberDescription {
    pub member: MemberRef,
    pub client_id: String,
    pub host: String,
    pub rack: Option<String>,
    pub topics: Vec<String>,
    pub pattern: Option<String>,
    pub assigned: Vec<TopicShare>,
    pub target: Vec<TopicShare>,
    /// A classic member's own bytes. The native protocol does not carry them.
    pub subscription: Bytes,
    pub assignment: Bytes,
}
