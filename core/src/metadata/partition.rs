use serde::{Deserialize, Serialize};

use super::view::RECOVERY_LEAP;
use crate::{BrokerId, LeaderEpoch, PartitionVersion, Slot};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Partition {
    pub slot: Slot,
    /// The preferred leader comes first. During a move, both the old and the new ones.
    pub replicas: Vec<BrokerId>,
    pub roles: Roles,
    pub leader_epoch: LeaderEpoch,
    pub version: PartitionVersion,
    /// The latest epoch whose leader may have lacked committed records.
    pub lossy_epoch: Option<LeaderEpoch>,
    pub moving: Option<Box<Move>>,
    /// The version at which a move added each of these replicas. A log from before is not that
    /// replica's: tombstones have been dropped without waiting for it.
    joined: Vec<(BrokerId, PartitionVersion)>,
    /// An operator has named its brokers.
    pub is_pinned: bool,
}

/// Replicas are added, and the old ones go only once the new ones are in sync.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Move {
    pub from: Vec<BrokerId>,
    /// The same as `from`, once the move is cancelled.
    pub to: Vec<BrokerId>,
    pub cause: Cause,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Cause {
    /// An operator has named the brokers. As in Kafka, a leader that is one of them stays.
    Assigned,
    /// An operator has asked for it, and left the choice of brokers to the controller.
    Planned,
    Automatic,
}

/// What each replica is trusted with.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Roles {
    pub leader: Option<BrokerId>,
    pub isr: Vec<BrokerId>,
    /// While the ISR is smaller, nothing commits. Brokers' defaults may differ, so the leader obeys
    /// this number and not its own settings.
    pub min_isr: u16,
    /// They left the ISR as it fell below its minimum, or since, so they missed no commit.
    pub eligible: Vec<BrokerId>,
    /// Members that have stopped uncleanly, or lost their disk's use, since they were in the ISR,
    /// and those that a lossy election passed over. They are elected only on a report of their log.
    pub crashed: Vec<BrokerId>,
    /// Replicas that are known to have lost data, until they are back in the ISR.
    pub damaged: Vec<BrokerId>,
    /// Replicas with a damaged segment, until they say that it is mended. Their logs are as long as
    /// ever, so they lose no trust in an election. Others are only preferred.
    pub mending: Vec<BrokerId>,
    /// The leader is asked to hand over to this one. It chooses the moment, so that nothing is lost.
    pub successor: Option<BrokerId>,
    /// It is to try again until it has. An operator's election is tried once.
    pub must_hand_over: bool,
}

/// What a change of roles does to the leader epoch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum EpochStep {
    Same,
    Next,
    /// The next, with a leader that may lack committed records.
    Lossy,
}

impl Partition {
    /// Led by its first replica, with all in sync.
    pub fn new(slot: Slot, replicas: Vec<BrokerId>) -> Self {
        let (leader, isr) = (replicas.first().copied(), replicas.clone());
        let roles = Roles { leader, isr, min_isr: 1, ..Roles::default() };
        let (leader_epoch, version, lossy_epoch, moving, joined, is_pinned) = Default::default();
        Self {
            slot,
            replicas,
            roles,
            leader_epoch,
            version,
            lossy_epoch,
            moving,
            joined,
            is_pinned,
        }
    }

    /// Its replicas before the move, if there is one.
    pub fn origin(&self) -> &[BrokerId] {
        self.moving.as_ref().map_or(&self.replicas, |it| &it.from)
    }

    /// Its replicas after the move, if there is one.
    pub fn target(&self) -> &[BrokerId] {
        self.moving.as_ref().map_or(&self.replicas, |it| &it.to)
    }

    /// Whether a move is adding that replica, and it has yet to catch up.
    pub fn is_arriving(&self, id: BrokerId) -> bool {
        !self.origin().contains(&id) && self.replicas.contains(&id) && !self.roles.isr.contains(&id)
    }

    pub fn is_moving_by_itself(&self) -> bool {
        self.moving.as_ref().is_some_and(|it| it.cause == Cause::Automatic)
    }

    pub fn is_under_replicated(&self) -> bool {
        self.roles.isr.len() < self.origin().len()
    }

    /// Whether writes would stop without that broker, or no sound copy be left in sync.
    pub fn depends_on(&self, id: BrokerId) -> bool {
        let Roles { isr, min_isr, mending, .. } = &self.roles;
        let others = || isr.iter().filter(|other| **other != id);
        isr.contains(&id)
            && (others().count() < usize::from(*min_isr) || others().all(|it| mending.contains(it)))
    }

    /// The version since which that broker has been a replica, if it is one.
    pub fn joined(&self, id: BrokerId) -> Option<PartitionVersion> {
        let added = self.joined.iter().find(|(other, _)| *other == id);
        self.replicas.contains(&id).then(|| added.map(|(_, at)| *at).unwrap_or_default())
    }

    /// Takes the place of any move that is under way.
    pub(crate) fn start_move(&mut self, to: Vec<BrokerId>, cause: Cause) {
        let from = self.origin().to_vec();
        self.version.0 += 1;
        self.is_pinned |= cause == Cause::Assigned && to != from;
        for id in &to {
            if !self.replicas.contains(id) {
                self.replicas.push(*id);
                self.joined.push((*id, self.version));
            }
        }
        self.moving = Some(Box::new(Move { from, to, cause }));
    }

    /// Whether an earlier course of its move added that replica, which nothing needs any more.
    pub(crate) fn is_abandoned(&self, id: BrokerId, roles: &Roles) -> bool {
        !self.origin().contains(&id) && !self.target().contains(&id) && !roles.is_member(id)
    }

    pub(crate) fn drop_abandoned(&mut self) {
        let kept = self.replicas.iter().copied().filter(|id| !self.is_abandoned(*id, &self.roles));
        self.set_replicas(kept.collect());
    }

    pub(crate) fn finish_move(&mut self) {
        self.set_replicas(self.target().to_vec());
        self.moving = None;
    }

    fn set_replicas(&mut self, replicas: Vec<BrokerId>) {
        self.joined.retain(|(id, _)| replicas.contains(id));
        self.roles.damaged.retain(|id| replicas.contains(id));
        self.roles.mending.retain(|id| replicas.contains(id));
        self.replicas = replicas;
    }

    /// Has every member count as crashed, in an epoch that no log can hold yet.
    pub(super) fn distrust(&mut self) {
        let mut roles = Roles { successor: None, must_hand_over: false, ..self.roles.clone() };
        roles.set_isr(Vec::new());
        roles.crashed.clone_from(&roles.eligible);
        self.leader_epoch.0 += i32::from(RECOVERY_LEAP);
        self.version.0 += u32::from(RECOVERY_LEAP);
        self.change(roles, EpochStep::Lossy);
    }

    pub(crate) fn change(&mut self, roles: Roles, step: EpochStep) {
        self.roles = roles;
        self.version.0 += 1;
        self.leader_epoch.0 += i32::from(step != EpochStep::Same);
        if step == EpochStep::Lossy {
            self.lossy_epoch = Some(self.leader_epoch);
        }
    }
}

impl Roles {
    pub fn is_below_minimum(&self) -> bool {
        self.isr.len() < self.min_isr.into()
    }

    /// The replicas that were sent every committed record.
    pub fn members(&self) -> impl Iterator<Item = BrokerId> {
        self.isr.iter().chain(&self.eligible).copied()
    }

    pub fn is_member(&self, id: BrokerId) -> bool {
        self.members().any(|member| member == id)
    }

    /// Whether `id` is mending, and the ISR can commit without it and has a replica that is not.
    pub fn is_set_aside(&self, id: BrokerId) -> bool {
        let others = || self.isr.iter().filter(|other| **other != id);
        self.mending.contains(&id)
            && others().count() >= self.min_isr.into()
            && others().any(|other| !self.mending.contains(other))
    }

    /// Keeps the other sets true to the new ISR.
    pub(crate) fn set_isr(&mut self, isr: Vec<BrokerId>) {
        let left = self.members().filter(|id| !isr.contains(id)).collect();
        self.eligible = if isr.len() < self.min_isr.into() { left } else { Vec::new() };
        self.crashed.retain(|id| self.eligible.contains(id));
        self.damaged.retain(|id| !isr.contains(id));
        self.leader = self.leader.filter(|leader| isr.contains(leader));
        self.isr = isr;
    }
}
