//! Who leads a partition that has no leader. `docs/replication.md` gives the four steps.

use std::collections::BTreeMap;
use std::time::Duration;

use super::LogReport;
use crate::metadata::{Roles, Session};
use crate::{BrokerId, LeaderEpoch};

/// How long the members that are here wait for those that are not.
const PATIENCE: Duration = Duration::from_secs(10);
/// The same after a recovery, when an operator brings the others back by hand.
const RECOVERY_PATIENCE: Duration = Duration::from_secs(600);

/// The reports for one epoch that has no leader.
#[derive(Debug, Default)]
pub(super) struct Ballot {
    pub(super) leader_epoch: LeaderEpoch,
    pub(super) reports: BTreeMap<BrokerId, Received>,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Received {
    pub(super) from: Session,
    pub(super) at: Duration,
    pub(super) log: LogReport,
}

pub(super) struct Election<'a> {
    pub(super) replicas: &'a [BrokerId],
    pub(super) roles: &'a Roles,
    /// The replicas whose brokers are live, the best first.
    pub(super) live: Vec<BrokerId>,
    /// From those alone.
    pub(super) reports: Vec<Received>,
    pub(super) allows_unclean: bool,
    /// It has had no leader since the cluster was recovered, so its roles may be out of date.
    pub(super) follows_recovery: bool,
    pub(super) now: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Elected {
    pub(super) leader: BrokerId,
    /// Why it may lack committed records.
    pub(super) risk: Option<&'static str>,
}

impl Election<'_> {
    pub(super) fn winner(&self) -> Option<Elected> {
        // Step 1.
        if let Some(leader) = self.intact_member() {
            let risk = (!self.is_sound(leader)).then_some("its only replica has lost data");
            return Some(Elected { leader, risk });
        }
        if self.follows_recovery {
            return self.winner_after_recovery();
        }
        let rank = |r: &&Received| (self.is_sound(r.from.broker), r.log.last_epoch, r.log.end);
        // Of equals the last is taken, which is the most preferred.
        let leader = self.reports.iter().rev().max_by_key(rank)?.from.broker;
        let sound = || self.reports.iter().filter(|report| self.is_sound(report.from.broker));
        let syncs = self.reports.iter().all(|report| report.log.syncs);

        let risk = if syncs && sound().count() >= self.roles.min_isr.into() {
            // Step 2. The next three are step 3, and the last is step 4.
            None
        } else if self.roles.members().all(|id| self.has_reported(id)) && sound().count() > 0 {
            Some("every replica that had all committed records has crashed or lost data")
        } else if syncs && self.has_waited(sound()) {
            Some("it has crashed, and too few others that had all committed records came back")
        } else if self.roles.members().all(|id| self.has_reported(id))
            && (self.reports.len() == self.replicas.len() || self.has_waited(self.reports.iter()))
        {
            Some("every replica that had all committed records has lost data")
        } else if self.allows_unclean
            && (self.reports.len() == self.live.len() || self.has_waited(self.reports.iter()))
        {
            Some("unclean.leader.election.enable is set, or an operator asked for it")
        } else {
            return None;
        };
        Some(Elected { leader, risk })
    }

    fn winner_after_recovery(&self) -> Option<Elected> {
        let is_whole = |r: &Received| !self.roles.damaged.contains(&r.from.broker);
        let best =
            self.reports.iter().rev().max_by_key(|r| (is_whole(r), r.log.last_epoch, r.log.end))?;
        let has_waited =
            |r: &Received| self.is_sound(r.from.broker) && self.now - r.at >= RECOVERY_PATIENCE;
        let is_due = self.reports.len() == self.replicas.len()
            || self.reports.iter().any(has_waited)
            || self.allows_unclean && self.reports.len() == self.live.len();
        is_due.then_some(Elected {
            leader: best.from.broker,
            risk: Some("the cluster has been recovered"),
        })
    }

    fn intact_member(&self) -> Option<BrokerId> {
        let Roles { isr, crashed, .. } = self.roles;
        // A lone replica has no rival to be compared with.
        let is_intact = |id: &BrokerId| {
            self.replicas.len() == 1 || (self.is_sound(*id) && !crashed.contains(id))
        };
        self.live.iter().copied().filter(is_intact).min_by_key(|id| !isr.contains(id))
    }

    fn is_sound(&self, id: BrokerId) -> bool {
        self.roles.is_member(id) && !self.roles.damaged.contains(&id)
    }

    fn has_reported(&self, id: BrokerId) -> bool {
        self.reports.iter().any(|report| report.from.broker == id)
    }

    fn has_waited<'a>(&self, mut reports: impl Iterator<Item = &'a Received>) -> bool {
        reports.any(|report| self.now - report.at >= PATIENCE)
    }
}
