//! Kafka's classic groups. All members join, one of them is made leader and assigns, and all sync
//! to learn the outcome. The coordinator passes their bytes on, whatever they mean.
//!
//! The group is stored whole each time that it comes to rest. A new coordinator starts from there.

mod describe;
mod join;
mod sync;

use std::collections::BTreeMap;
use std::time::Duration;

use bytes::Bytes;

use super::record::{Change, ClassicProfile, StoredClassic};
use super::step::{check_names, invalid, unknown_member};
use super::{ENTRY_BYTES, Step, Ticket};
use crate::request::{ClassicAction, GroupReply, MemberRef};
use crate::{ErrorCode, Refusal, Timestamp};

/// The protocol type whose bytes name topics and partitions.
pub(super) const CONSUMERS: &str = "consumer";
/// Of the members' subscriptions, and again of their assignments. One record holds both.
const MAX_BYTES: usize = 16 << 20;
/// A full coordinator still lets either grow by this much at a time, or no rebalance would end.
const SLACK_BYTES: usize = 4096;
const MAX_PROTOCOLS: usize = 100;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Phase {
    #[default]
    Empty,
    /// Waits for every member to join, or for `until`. A new group also waits for more members:
    /// each moves `until` on, up to `gathers_until`.
    Joining {
        until: Duration,
        gathers_until: Option<Duration>,
    },
    /// Waits for the leader's assignment.
    Syncing,
    Stable,
}

#[derive(Debug, Default)]
struct Member {
    profile: ClassicProfile,
    protocols: Vec<(String, Bytes)>,
    /// It does not expire while one of its requests waits.
    expires: Duration,
    /// Set from a generation's beginning until the member asks for its assignment.
    must_sync_by: Option<Duration>,
    joining: Option<Ticket>,
    syncing: Option<Ticket>,
}

impl Member {
    fn renew(&mut self, step: &mut Step<'_>) {
        self.expires = step.wake_in(self.profile.session_timeout);
    }

    fn deadline(&self) -> Option<Duration> {
        let deadline = self.must_sync_by.map_or(self.expires, |by| by.min(self.expires));
        self.joining.or(self.syncing).is_none().then_some(deadline)
    }

    fn subscription(&self, protocol: Option<&str>) -> Bytes {
        let found = self.protocols.iter().find(|(name, _)| Some(name.as_str()) == protocol);
        found.map(|(_, bytes)| bytes.clone()).unwrap_or_default()
    }

    fn fail_requests(&mut self, refusal: &Refusal, step: &mut Step<'_>) {
        for ticket in [self.joining.take(), self.syncing.take()].into_iter().flatten() {
            step.reply(ticket, Err(refusal.clone()));
        }
    }

    fn joined_bytes(&self, id: &str) -> usize {
        let ClassicProfile { instance, client_id, .. } = &self.profile;
        let protocols = self.protocols.iter().map(|(name, bytes)| name.len() + bytes.len());
        let names = id.len() + client_id.len() + instance.as_ref().map_or(0, String::len);
        ENTRY_BYTES + names + protocols.sum::<usize>()
    }
}

#[derive(Debug, Default)]
pub(super) struct Classic {
    phase: Phase,
    protocol_type: String,
    generation: i32,
    protocol: Option<String>,
    leader: Option<String>,
    /// When it was last stored, if it has been.
    since: Option<Timestamp>,
    members: BTreeMap<String, Member>,
    /// Ids that were handed out and have not joined yet, each with its deadline.
    invited: BTreeMap<String, Duration>,

    // These follow from `members`, through `insert` and `take`.
    by_instance: BTreeMap<String, String>,
    supporters: BTreeMap<String, usize>,
    joined_bytes: usize,
}

impl From<StoredClassic> for Classic {
    fn from(stored: StoredClassic) -> Self {
        let StoredClassic { protocol_type, generation, protocol, leader, since, members } = stored;
        let phase = if members.is_empty() { Phase::Empty } else { Phase::Stable };
        let since = Some(since);
        let mut group =
            Self { phase, protocol_type, generation, protocol, leader, since, ..Self::default() };
        for (id, profile, subscription) in members {
            let protocols = Vec::from_iter(group.protocol.clone().map(|name| (name, subscription)));
            group.insert(id, Member { profile, protocols, ..Member::default() });
        }
        group
    }
}

impl Classic {
    pub(super) fn emptied_at(since: Timestamp, step: &mut Step<'_>) -> Self {
        let group = Self { since: Some(since), ..Self::default() };
        step.write(Change::Classic(Some(group.stored(since))));
        group
    }

    pub(super) fn is_blank(&self) -> bool {
        self.since.is_none() && self.phase == Phase::Empty && self.invited.is_empty()
    }

    pub(super) fn has_members(&self) -> bool {
        self.phase != Phase::Empty
    }

    pub(super) fn size_bytes(&self) -> usize {
        let assigned = self.members.values().map(|member| member.profile.assignment.len());
        self.joined_bytes + assigned.sum::<usize>() + self.invited.len() * 2 * ENTRY_BYTES
    }

    /// What is wrong whatever the state of the group.
    pub(super) fn check(action: &ClassicAction, step: &Step<'_>) -> Result<(), Refusal> {
        let ClassicAction::Join(join) = action else { return Ok(()) };
        let allowed = &step.settings.classic_session_timeouts;
        if !allowed.contains(&join.session_timeout) {
            let message = format!("a session's time-out must be within {allowed:?}");
            return Err(Refusal::new(ErrorCode::InvalidSessionTimeout, message));
        }
        if join.protocol_type.is_empty() || join.protocols.is_empty() {
            return Err(inconsistent("a member must name a protocol and its type"));
        }
        if join.protocols.len() > MAX_PROTOCOLS {
            return Err(invalid(format!("a member may name {MAX_PROTOCOLS} protocols")));
        }
        let names = [&join.client_id, &join.protocol_type].into_iter().chain(&join.member.instance);
        check_names(names.chain(join.protocols.iter().map(|(name, _)| name)))
    }

    /// `None` if it has kept the ticket.
    pub(super) fn handle(
        &mut self,
        ticket: Ticket,
        action: ClassicAction,
        step: &mut Step<'_>,
    ) -> Result<Option<GroupReply>, Refusal> {
        match action {
            ClassicAction::Join(join) => self.join(ticket, join, step),
            ClassicAction::Sync(sync) => self.sync(ticket, sync, step),
            ClassicAction::Heartbeat(member) => {
                self.current_member(&member)?.renew(step);
                match self.phase {
                    Phase::Joining { .. } => Err(rebalancing()),
                    _ => Ok(Some(GroupReply::Done)),
                }
            }
            ClassicAction::Leave(members) => {
                let count = self.members.len();
                let results = members.iter().map(|member| self.leave(member, step)).collect();
                self.go_on_without(count - self.members.len(), step);
                Ok(Some(GroupReply::Each(results)))
            }
        }
    }

    pub(super) fn admit_commit(
        &mut self,
        member: &MemberRef,
        step: &mut Step<'_>,
    ) -> Result<(), Refusal> {
        self.current_member(member)?.renew(step);
        // It has the new generation, and does not know yet which partitions go with that.
        if self.phase == Phase::Syncing { Err(rebalancing()) } else { Ok(()) }
    }

    fn check_identity(&self, claim: &MemberRef) -> Result<(), Refusal> {
        claim.check(&self.by_instance, self.members.contains_key(&claim.id))
    }

    fn current_member(&mut self, claim: &MemberRef) -> Result<&mut Member, Refusal> {
        self.check_identity(claim)?;
        if claim.epoch != self.generation {
            let message =
                format!("the group is in generation {}, not {}", self.generation, claim.epoch);
            return Err(Refusal::new(ErrorCode::IllegalGeneration, message));
        }
        Ok(self.members.get_mut(&claim.id).expect("it was just found"))
    }

    fn leave(&mut self, claim: &MemberRef, step: &mut Step<'_>) -> Result<(), Refusal> {
        let claim = claim.resolved(&self.by_instance);
        if self.invited.remove(&claim.id).is_none() {
            self.check_identity(&claim)?;
            self.remove(&claim.id, step);
        }
        Ok(())
    }

    fn insert(&mut self, id: String, member: Member) {
        for (name, _) in &member.protocols {
            *self.supporters.entry(name.clone()).or_default() += 1;
        }
        self.by_instance
            .extend(member.profile.instance.clone().map(|instance| (instance, id.clone())));
        self.joined_bytes += member.joined_bytes(&id);
        self.members.insert(id, member);
    }

    fn take(&mut self, id: &str) -> Option<Member> {
        let member = self.members.remove(id)?;
        for (name, _) in &member.protocols {
            let count = self.supporters.get_mut(name).expect("it was counted");
            *count -= 1;
            if *count == 0 {
                self.supporters.remove(name);
            }
        }
        member.profile.instance.iter().for_each(|instance| drop(self.by_instance.remove(instance)));
        self.joined_bytes -= member.joined_bytes(id);
        Some(member)
    }

    fn remove(&mut self, id: &str, step: &mut Step<'_>) {
        self.take(id).into_iter().for_each(|mut it| it.fail_requests(&unknown_member(id), step));
    }

    fn go_on_without(&mut self, removed_count: usize, step: &mut Step<'_>) {
        step.members_changed = true;
        if removed_count > 0 {
            self.begin_rebalance(step);
        }
        self.end_joining_if_due(step);
    }

    pub(super) fn resume(&mut self, step: &mut Step<'_>) {
        self.members.values_mut().for_each(|member| member.renew(step));
    }

    pub(super) fn wake(&mut self, step: &mut Step<'_>) {
        let now = step.now;
        self.invited.retain(|_, deadline| *deadline > now);
        let overdue =
            self.members.iter().filter(|(_, it)| it.deadline().is_some_and(|at| at <= now));
        let overdue: Vec<_> = overdue.map(|(id, _)| id.clone()).collect();
        overdue.iter().for_each(|id| self.remove(id, step));
        self.go_on_without(overdue.len(), step);

        let deadlines = self.members.values().filter_map(Member::deadline);
        deadlines.chain(self.invited.values().copied()).for_each(|at| step.wake_at(at));
        if let Phase::Joining { until, .. } = self.phase {
            step.wake_at(until);
        }
    }

    fn stored(&self, since: Timestamp) -> StoredClassic {
        let member = |(id, member): (&String, &Member)| {
            (id.clone(), member.profile.clone(), member.subscription(self.protocol.as_deref()))
        };
        StoredClassic {
            protocol_type: self.protocol_type.clone(),
            generation: self.generation,
            protocol: self.protocol.clone(),
            leader: self.leader.clone(),
            since,
            members: self.members.iter().map(member).collect(),
        }
    }

    fn store(&mut self, step: &mut Step<'_>) {
        self.since = Some(step.wall_clock);
        step.write(Change::Classic(Some(self.stored(step.wall_clock))));
    }

    pub(super) fn disband(self, step: &mut Step<'_>) {
        if self.since.is_some() {
            step.write(Change::Classic(None));
        }
    }
}

fn rebalancing() -> Refusal {
    Refusal::new(ErrorCode::RebalanceInProgress, "the group is rebalancing: join it again")
}

fn inconsistent(message: &str) -> Refusal {
    Refusal::new(ErrorCode::InconsistentGroupProtocol, message)
}

fn too_large(what: &str) -> Refusal {
    let message = format!("a group's {what} may take {} MiB together", MAX_BYTES >> 20);
    Refusal::new(ErrorCode::GroupMaxSizeReached, message)
}
