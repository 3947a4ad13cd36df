//! Groups whose partitions the coordinator assigns (KIP-848).
//!
//! A change of members, subscriptions or topics raises the group's epoch, and gives each member a
//! *target*. Members then get there one by one, through their heartbeats: first each gives up what
//! it loses, and then takes what nobody holds. No member ever waits for the whole group.
//!
//! All that is stored changes by [`Consumer::apply`] alone.

mod assign;
mod beat;
mod describe;
mod target;

use std::collections::BTreeMap;
use std::time::Duration;

use self::target::Subscribed;
use super::record::{Change, ConsumerChange, Current, Partitions, Profile};
use super::{ENTRY_BYTES, Step};
use crate::request::MemberRef;
use crate::{ErrorCode, PartitionId, Refusal, Timestamp};

#[derive(Clone, Copy, Debug, Default)]
struct Deadlines {
    session: Duration,
    revocation: Option<Duration>,
}

/// A member's three records are kept apart, since compaction leaves them in any order. It is a
/// member while it has a profile: that is written first and removed last.
#[derive(Debug, Default)]
pub(super) struct Consumer {
    /// With the hash of the topics that it was reached with.
    epoch: Option<(i32, i64)>,
    /// When that was.
    since: Timestamp,
    target_epoch: Option<i32>,
    profiles: BTreeMap<String, Profile>,
    targets: BTreeMap<String, Partitions>,
    currents: BTreeMap<String, Current>,

    by_instance: BTreeMap<String, String>,
    /// How many members have each partition. More than one only in the course of a replay.
    holders: BTreeMap<PartitionId, u32>,
    deadlines: BTreeMap<String, Deadlines>,
    subscribed: Subscribed,
}

fn set<T>(map: &mut BTreeMap<String, T>, id: String, value: Option<T>) -> Option<T> {
    match value {
        Some(value) => map.insert(id, value),
        None => map.remove(&id),
    }
}

impl Current {
    fn held(&self) -> impl Iterator<Item = &PartitionId> {
        self.assigned.iter().chain(&self.revoking)
    }
}

impl Consumer {
    pub(super) fn apply(&mut self, change: ConsumerChange, time: Timestamp) {
        match change {
            ConsumerChange::Epoch(epoch) => (self.epoch, self.since) = (epoch, time),
            ConsumerChange::TargetEpoch(epoch) => self.target_epoch = epoch,
            ConsumerChange::Target(id, target) => drop(set(&mut self.targets, id, target)),
            ConsumerChange::Profile(id, profile) => {
                let instance = profile.as_ref().and_then(|new| new.instance.clone());
                if let Some(old) =
                    set(&mut self.profiles, id.clone(), profile).and_then(|it| it.instance)
                    && self.by_instance.get(&old) == Some(&id)
                {
                    self.by_instance.remove(&old);
                }
                self.by_instance.extend(instance.map(|instance| (instance, id)));
                self.subscribed.forget_members();
            }
            ConsumerChange::Current(id, current) => {
                for partition in current.iter().flat_map(Current::held) {
                    *self.holders.entry(*partition).or_default() += 1;
                }
                for partition in set(&mut self.currents, id, current).iter().flat_map(Current::held)
                {
                    match self.holders.get_mut(partition) {
                        Some(count @ 2..) => *count -= 1,
                        _ => drop(self.holders.remove(partition)),
                    }
                }
            }
        }
    }

    fn write(&mut self, change: ConsumerChange, step: &mut Step<'_>) {
        step.write(Change::Consumer(change.clone()));
        self.apply(change, step.wall_clock);
    }

    pub(super) fn is_blank(&self) -> bool {
        self.epoch.is_none()
            && self.target_epoch.is_none()
            && self.profiles.is_empty()
            && self.targets.is_empty()
            && self.currents.is_empty()
    }

    pub(super) fn has_members(&self) -> bool {
        !self.profiles.is_empty()
    }

    pub(super) fn size_bytes(&self) -> usize {
        let profile = |(id, profile): (&String, &Profile)| {
            let names =
                [id, &profile.client_id].into_iter().chain(&profile.pattern).map(String::len);
            4 * ENTRY_BYTES
                + 4 * names.sum::<usize>()
                + profile.topics.iter().map(|name| name.len() + ENTRY_BYTES / 4).sum::<usize>()
        };
        self.profiles.iter().map(profile).sum::<usize>() + self.holders.len() * ENTRY_BYTES / 2
    }

    fn group_epoch(&self) -> i32 {
        self.epoch.map_or(0, |(epoch, _)| epoch)
    }

    fn member_epoch(&self, id: &str) -> i32 {
        self.currents.get(id).map_or(MemberRef::JOINING, |current| current.epoch)
    }

    fn check_identity(&self, claim: &MemberRef) -> Result<(), Refusal> {
        claim.check(&self.by_instance, self.profiles.contains_key(&claim.id))
    }

    /// For requests about offsets.
    pub(super) fn check_current(&self, claim: &MemberRef) -> Result<(), Refusal> {
        self.check_identity(&MemberRef { instance: None, ..claim.clone() })?;
        match self.member_epoch(&claim.id) {
            epoch if epoch == claim.epoch => Ok(()),
            epoch => {
                let message = format!("the member is in epoch {epoch}, not {}", claim.epoch);
                Err(Refusal::new(ErrorCode::StaleMemberEpoch, message))
            }
        }
    }

    /// The caller has raised the epoch, unless another member takes its place.
    fn remove(&mut self, id: &str, step: &mut Step<'_>) {
        self.write(ConsumerChange::Current(id.to_owned(), None), step);
        self.write(ConsumerChange::Target(id.to_owned(), None), step);
        self.write(ConsumerChange::Profile(id.to_owned(), None), step);
        self.deadlines.remove(id);
    }

    fn expel(&mut self, ids: &[String], step: &mut Step<'_>) {
        if !ids.is_empty() {
            self.raise_epoch(step);
            ids.iter().for_each(|id| self.remove(id, step));
        }
    }

    pub(super) fn dismiss(
        &mut self,
        claim: &MemberRef,
        step: &mut Step<'_>,
    ) -> Result<(), Refusal> {
        let claim = claim.resolved(&self.by_instance);
        self.check_identity(&claim)?;
        self.expel(&[claim.id], step);
        Ok(())
    }

    fn renew(&mut self, id: &str, step: &mut Step<'_>) {
        let is_revoking = self.currents.get(id).is_some_and(|it| !it.revoking.is_empty());
        let deadlines = self.deadlines.entry(id.to_owned()).or_default();
        deadlines.session = step.wake_in(step.settings.session_timeout);
        let begin = || step.wake_in(self.profiles[id].rebalance_timeout);
        deadlines.revocation = is_revoking.then(|| deadlines.revocation.unwrap_or_else(begin));
    }

    pub(super) fn resume(&mut self, step: &mut Step<'_>) {
        Vec::from_iter(self.profiles.keys().cloned()).iter().for_each(|id| self.renew(id, step));
    }

    pub(super) fn wake(&mut self, step: &mut Step<'_>) {
        let mut overdue = Vec::new();
        for (id, Deadlines { session, revocation }) in &self.deadlines {
            match revocation.map_or(*session, |by| by.min(*session)) {
                at if at <= step.now => overdue.push(id.clone()),
                at => step.wake_at(at),
            }
        }
        self.expel(&overdue, step);
    }

    pub(super) fn disband(mut self, step: &mut Step<'_>) {
        self.write(ConsumerChange::TargetEpoch(None), step);
        self.write(ConsumerChange::Epoch(None), step);
    }
}
