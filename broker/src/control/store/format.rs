//! What the metadata log stores, in postcard, and how that maps to openraft's types.
//!
//! Peers send each other the same types. This is a stored format, and so are [`Record`] and [`View`]:
//! add variants at the end, and give any other change a new version in `frame`.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use chiplog_core::metadata::{Record, View};
use openraft::type_config::alias::{EntryOf, LeaderIdOf, LogIdOf, SnapshotOf, VoteOf};
use openraft::{EntryPayload, SnapshotMeta, StoredMembership};
use serde::{Deserialize, Serialize};

use crate::control::raft::{Change, MemberId, Types};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) enum Item {
    /// Only ever the first item of a file.
    Snapshot(Snapshot),
    Vote(Vote),
    Entry(Entry),
    /// Drops the entries from this index on.
    Truncate(u64),
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(in crate::control) struct LogId {
    pub term: u64,
    leader: MemberId,
    pub index: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(in crate::control) struct Vote {
    pub term: u64,
    candidate: MemberId,
    elected: bool,
}

impl Vote {
    /// Whether its leader can have sent entries with these ids, one after the other. Raft takes that
    /// for granted, and would abort or store a log with a gap.
    pub(in crate::control) fn may_send(self, mut ids: impl Iterator<Item = LogId>) -> bool {
        let leadership = |id: LogId| (id.term, id.leader);
        let mut last: Option<LogId> = None;
        let mut follows = |id: LogId| {
            let in_order = |last: LogId| {
                last.index.checked_add(1) == Some(id.index) && leadership(last) <= leadership(id)
            };
            last.replace(id).is_none_or(in_order)
        };
        self.elected && ids.all(|id| follows(id) && leadership(id) <= (self.term, self.candidate))
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(in crate::control) struct Entry {
    pub id: LogId,
    pub payload: Payload,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(in crate::control) enum Payload {
    Blank,
    Records(Arc<[Record]>),
    Membership(Membership),
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(in crate::control) struct Membership {
    /// Two sets while the voters are changing.
    pub voters: Vec<BTreeSet<MemberId>>,
    nodes: BTreeSet<MemberId>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(in crate::control) struct Snapshot {
    /// `None` in the empty snapshot that a new log starts from.
    pub last: Option<LogId>,
    membership_id: Option<LogId>,
    pub membership: Membership,
    pub view: Arc<View>,
}

impl LogId {
    pub(in crate::control) fn of(id: LogIdOf<Types>) -> Self {
        Self { term: id.leader_id.term, leader: id.leader_id.node_id, index: id.index }
    }

    pub(in crate::control) fn to_raft(self) -> LogIdOf<Types> {
        openraft::LogId::new(
            LeaderIdOf::<Types> { term: self.term, node_id: self.leader },
            self.index,
        )
    }
}

impl Vote {
    pub(in crate::control) fn of(vote: &VoteOf<Types>) -> Self {
        Self {
            term: vote.leader_id.term,
            candidate: vote.leader_id.node_id,
            elected: vote.committed,
        }
    }

    pub(in crate::control) fn to_raft(self) -> VoteOf<Types> {
        openraft::Vote { committed: self.elected, ..openraft::Vote::new(self.term, self.candidate) }
    }
}

impl Entry {
    pub(in crate::control) fn of(entry: EntryOf<Types>) -> Self {
        let payload = match entry.payload {
            EntryPayload::Blank => Payload::Blank,
            EntryPayload::Normal(Change(records)) => Payload::Records(records),
            EntryPayload::Membership(membership) => {
                Payload::Membership(Membership::of(&membership))
            }
        };
        Self { id: LogId::of(entry.log_id), payload }
    }

    pub(in crate::control) fn to_raft(&self) -> EntryOf<Types> {
        let payload = match &self.payload {
            Payload::Blank => EntryPayload::Blank,
            Payload::Records(records) => EntryPayload::Normal(Change(records.clone())),
            Payload::Membership(membership) => EntryPayload::Membership(membership.to_raft()),
        };
        openraft::Entry { log_id: self.id.to_raft(), payload }
    }
}

impl Membership {
    fn of(membership: &openraft::Membership<MemberId, ()>) -> Self {
        let nodes = membership.nodes().map(|(id, ())| *id).collect();
        Self { voters: membership.get_joint_config().clone(), nodes }
    }

    fn to_raft(&self) -> openraft::Membership<MemberId, ()> {
        let nodes = self.nodes.iter().map(|id| (*id, ())).collect::<BTreeMap<_, _>>();
        // Only the membership from before the cluster formed has no voters, which `new` refuses.
        openraft::Membership::new(self.voters.clone(), nodes).unwrap_or_default()
    }
}

impl Snapshot {
    /// With the vote that goes with it.
    pub(super) fn of_sole_voter(own: MemberId, term: u64, index: u64, view: View) -> (Self, Vote) {
        let last = Some(LogId { term, leader: own, index });
        let membership = Membership { voters: vec![[own].into()], nodes: [own].into() };
        let snapshot = Self { last, membership_id: last, membership, view: view.into() };
        (snapshot, Vote { term, candidate: own, elected: true })
    }

    pub(in crate::control) fn of(snapshot: &SnapshotOf<Types, Arc<View>>) -> Self {
        let SnapshotMeta { last_log_id, last_membership } = &snapshot.meta;
        Self {
            last: last_log_id.map(LogId::of),
            membership_id: last_membership.log_id().map(LogId::of),
            membership: Membership::of(last_membership.membership()),
            view: snapshot.snapshot.clone(),
        }
    }

    pub(in crate::control) fn to_raft(&self) -> SnapshotOf<Types, Arc<View>> {
        let last_membership = StoredMembership::new(
            self.membership_id.map(LogId::to_raft),
            self.membership.to_raft(),
        );
        let meta = SnapshotMeta { last_log_id: self.last.map(LogId::to_raft), last_membership };
        openraft::Snapshot { meta, snapshot: self.view.clone() }
    }

    /// The index of the first entry that it does not cover.
    pub(in crate::control) fn end(&self) -> u64 {
        self.last.map_or(0, |last| last.index + 1)
    }
}
