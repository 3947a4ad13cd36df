//! What control connections carry. Add variants at the end, and change none.
//!
//! The caller sends a [`Hello`] and gets a [`Greeting`]. Then it sends numbered [`Request`]s, and
//! each is answered under its number, in any order, with a [`Reply`] or a refusal.

use chiplog_core::controller::{Answer, Command, Heartbeat};
use chiplog_core::metadata::{Address, Lineage, Profile, Session};
use chiplog_core::{BrokerId, ClusterId, Refusal};
use serde::{Deserialize, Serialize};

use crate::control::raft::MemberId;
use crate::control::store::format::{Entry, LogId, Snapshot, Vote};

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(super) struct Hello {
    pub from: Greeting,
    /// `None` from a node that is asking who is there. It cannot speak Raft on this connection.
    pub target: Option<MemberId>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(in crate::control) struct Greeting {
    /// `None` until the node has seen its cluster form.
    pub cluster: Option<ClusterId>,
    /// `None` until it has any metadata.
    pub lineage: Option<Lineage>,
    pub member: MemberId,
    pub incarnation: u64,
}

impl Hello {
    /// Both ends check this.
    pub(super) fn check(&self, answerer: &Greeting) -> Result<(), String> {
        let (caller, node) = (self.from.member.node, answerer.member.node);
        match (self.from.cluster.zip(answerer.cluster), self.target) {
            (Some((callers, other)), _) if callers != other => Err(format!(
                "node {caller} belongs to cluster {callers}, and node {node} to cluster {other}: \
                 correct the list of voters or log.dirs"
            )),
            _ if self.from.lineage.zip(answerer.lineage).is_some_and(|(a, b)| a != b) => {
                Err(format!(
                    "the cluster has been recovered without one of nodes {caller} and {node}, which \
                 stays out until `chiplog cluster recover --rejoin`"
                ))
            }
            (_, Some(target)) if target != answerer.member => {
                Err(format!("node {caller} expected {target}, and found {}", answerer.member))
            }
            _ => Ok(()),
        }
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub(in crate::control) enum Request {
    Raft(RaftRequest),
    Status,
    /// This and the rest are for the controller.
    Join(Joining),
    Command(Command),
    Heartbeat(Heartbeat),
    /// Asks whether the session has been replaced, and is no sign of life.
    CheckSession(Session),
}

#[derive(Debug, Serialize, Deserialize)]
pub(in crate::control) enum RaftRequest {
    Append { vote: Vote, previous: Option<LogId>, entries: Vec<Entry>, committed: Option<LogId> },
    Vote { vote: Vote, last: Option<LogId>, is_trial: bool, is_transfer: bool },
    Snapshot { vote: Vote, snapshot: Snapshot },
    Transfer { from: Vote, to: MemberId, last: Option<LogId> },
}

impl Request {
    /// Whether it could take long to encode.
    pub(super) fn may_be_large(&self) -> bool {
        match self {
            Self::Raft(RaftRequest::Append { entries, .. }) => !entries.is_empty(),
            Self::Raft(RaftRequest::Snapshot { .. }) | Self::Command(_) => true,
            _ => false,
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(in crate::control) struct Joining {
    pub member: MemberId,
    pub profile: Profile,
}

#[derive(Debug, Serialize, Deserialize)]
pub(in crate::control) enum Reply {
    Raft(RaftReply),
    Status(Status),
    /// With the version of the controller's view.
    Decided(Result<Answer, Refusal>, u64),
}

#[derive(Debug, Serialize, Deserialize)]
pub(in crate::control) enum RaftReply {
    Done,
    AppendedUpTo(Option<LogId>),
    Conflict,
    /// The answerer's own: to an append only if it is the higher, and to a snapshot always.
    CurrentVote(Vote),
    Ballot {
        vote: Vote,
        granted: bool,
        last: Option<LogId>,
    },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(in crate::control) struct Status {
    pub member: MemberId,
    /// Its log is empty, and its directories belong to no cluster.
    pub is_blank: bool,
    /// The ids in its list of voters.
    pub listed: Vec<Option<BrokerId>>,
    pub leader: Option<(Leadership, Address)>,
}

/// Ordered as Raft orders its leaders, so the greater of two is the later.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(in crate::control) struct Leadership {
    pub term: u64,
    pub leader: MemberId,
}
