//! What the controller is asked. These cross the network: add variants at the end, and change none.

use serde::{Deserialize, Serialize};

use crate::metadata::{Profile, Session, View};
use crate::request::ControlRequest;
use crate::{
    BrokerEpoch, BrokerId, LeaderEpoch, Offset, PartitionId, PartitionVersion, ProducerId, TopicId,
};

/// A shard learns the outcome of its commands from the metadata alone, and repeats them until it
/// does. So all but a client's may be lost, doubled or late.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Command {
    Client(ControlRequest),
    Register(Registration),
    /// The broker is stopping: others take over what it leads.
    Leave(Session),
    Propose(Session, Vec<Proposal>),
    Report(Session, Vec<LogReport>),
    /// The broker's replicas of these are offline until it restarts.
    GiveUp(Session, Vec<PartitionId>),
    /// Makes `__consumer_offsets`, unless it exists.
    ProvideOffsetsTopic,
    /// Succeeds if it is gone already.
    DeleteTopic(TopicId),
    /// Whether the broker's replica of each has a damaged segment.
    SetMending(Session, Vec<(PartitionId, bool)>),
    /// Makes `__transaction_state`, unless it exists.
    ProvideTransactionsTopic,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Answer {
    Done,
    ProducerId(ProducerId),
    Registered(Session),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Registration {
    pub profile: Profile,
    pub last_stop: LastStop,
    /// Any other registration of this id voids this one. Or a late one, of a process that has
    /// died since, would oust the process that is running.
    pub replaces: Option<BrokerEpoch>,
}

impl Registration {
    pub fn new(profile: Profile, last_stop: LastStop, view: &View) -> Self {
        Self {
            replaces: view.brokers.get(&profile.id).map(|known| known.epoch),
            profile,
            last_stop,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum LastStop {
    Clean,
    Unclean,
    /// The operator has given up whatever could not be recovered.
    LossAccepted,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Heartbeat {
    pub session: Session,
    pub health: Health,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Health {
    /// Those that have not run, or have waited for their disk, for `replica.lag.time.max.ms`.
    pub stuck_shards: Vec<u16>,
    pub has_failed_disk: bool,
    /// Of the fullest that works.
    pub disk_percent: u8,
}

/// A leader's wish. Granted or not, it raises the partition's version, so that no earlier copy of
/// it can be granted afterwards.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Proposal {
    pub partition: PartitionId,
    pub version: PartitionVersion,
    pub wish: Wish,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Wish {
    /// Each in the session that reported its progress.
    Admit(Vec<Session>),
    Drop(Vec<BrokerId>),
    HandOver(BrokerId),
    /// It is below the minimum and no follower reaches it, so the fault may be its own.
    StepDown,
    /// It cannot read uncommitted records that this member lacks, so nothing more would commit.
    GiveWay(BrokerId),
}

/// What a replica of a partition with no leader holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LogReport {
    pub partition: PartitionId,
    /// The epoch that has no leader. The log does not change while that lasts.
    pub leader_epoch: LeaderEpoch,
    pub last_epoch: Option<LeaderEpoch>,
    pub end: Offset,
    /// It counts a record as stored only once that is synced.
    pub syncs: bool,
}
