//! A member's heartbeat, by which it joins, moves towards its target, and leaves.

use std::time::Duration;

use super::assign::Assignor;
use super::describe::shares;
use super::{Consumer, target};
use crate::controller::check_topic_name;
use crate::group::Step;
use crate::group::record::{ConsumerChange, Current, Partitions, Profile};
use crate::group::step::{check_names, invalid};
use crate::request::{Beat, BeatReply, MemberRef};
use crate::{ErrorCode, Refusal, quoted};

const MAX_TOPICS: usize = 10_000;
/// For a member that waits for another, so that a partition is not left unread for a whole interval.
const WAITING_INTERVAL: Duration = Duration::from_millis(250);

impl Consumer {
    /// What is wrong whatever the state of the group.
    pub(in crate::group) fn check(beat: &Beat) -> Result<(), Refusal> {
        let Beat { member, client_id, rack, .. } = beat;
        check_names([&member.id, client_id].into_iter().chain(&member.instance).chain(rack))?;
        let is_joining = member.epoch == MemberRef::JOINING;
        let faults = [
            (member.id.is_empty() && !is_joining, "a member must give its id"),
            (member.instance.as_deref() == Some(""), "an instance id cannot be empty"),
            (rack.as_deref() == Some(""), "a rack cannot be empty"),
            (member.epoch < MemberRef::AWAY, "there is no such epoch"),
            (
                member.epoch == MemberRef::AWAY && member.instance.is_none(),
                "only a static member can be away",
            ),
            (
                is_joining && beat.rebalance_timeout.is_none(),
                "a new member must give its rebalance time-out",
            ),
            (
                is_joining && beat.topics.is_none() && beat.pattern.is_none(),
                "a new member must subscribe",
            ),
            (
                is_joining && beat.owned.as_ref().is_none_or(|it| !it.is_empty()),
                "a new member must own nothing",
            ),
        ];
        if let Some((_, fault)) = faults.into_iter().find(|(holds, _)| *holds) {
            return Err(invalid(fault));
        }
        if beat.topics.as_ref().is_some_and(|topics| topics.len() > MAX_TOPICS) {
            return Err(invalid(format!("a member may name {MAX_TOPICS} topics: use a pattern")));
        }
        beat.topics.iter().flatten().try_for_each(|name| check_topic_name(name))?;
        beat.assignor.as_deref().map(Assignor::named).transpose()?;
        beat.pattern.as_deref().map(target::compile).transpose().map(drop)
    }

    pub(in crate::group) fn beat(
        &mut self,
        mut beat: Beat,
        step: &mut Step<'_>,
    ) -> Result<BeatReply, Refusal> {
        if beat.member.id.is_empty() {
            beat.member.id = step.new_member_id(&beat.client_id);
        }
        let (id, epoch) = (beat.member.id.clone(), beat.member.epoch);
        let is_whole = beat.rebalance_timeout.is_some()
            && (beat.topics.is_some() || beat.pattern.is_some())
            && beat.owned.is_some();
        match epoch {
            MemberRef::JOINING => self.admit(&beat.member, step)?,
            MemberRef::LEAVING | MemberRef::AWAY => {
                self.leave(&beat.member, step)?;
                return Ok(BeatReply {
                    member: id,
                    epoch,
                    interval: Duration::ZERO,
                    session: step.settings.session_timeout,
                    assigned: None,
                });
            }
            _ => self.check_epoch(&beat)?,
        }
        let known = self.profiles.get(&id);
        if known
            .zip(beat.topics.as_ref())
            .is_some_and(|(old, new)| new.iter().any(|it| !old.topics.contains(it)))
        {
            step.check_room()?;
        }
        let owned = beat.owned.take();
        self.update_profile(beat, step);
        self.update_targets(step);

        let before = self.currents.get(&id).cloned().unwrap_or_default();
        let after = self.reconcile(&id, &before, owned.as_ref());
        // One that missed the last reply has not seen what came with it.
        let has_news = is_whole || epoch != after.epoch || before.assigned != after.assigned;
        let interval = step.settings.heartbeat_interval;
        let reply = BeatReply {
            member: id.clone(),
            epoch: after.epoch,
            interval: if after.is_waiting { interval.min(WAITING_INTERVAL) } else { interval },
            session: step.settings.session_timeout,
            assigned: has_news.then(|| shares(&after.assigned, step.view)),
        };
        if after != before {
            self.deadlines.entry(id.clone()).or_default().revocation = None;
            self.write(ConsumerChange::Current(id.clone(), Some(after)), step);
        }
        self.renew(&id, step);
        Ok(reply)
    }

    /// A static member's new process takes over all that the last one had.
    fn admit(&mut self, claim: &MemberRef, step: &mut Step<'_>) -> Result<(), Refusal> {
        let known = self.profiles.get(&claim.id);
        if known.is_some_and(|profile| profile.instance != claim.instance) {
            return Err(invalid("a member cannot change its instance id"));
        }
        let former = claim.instance.as_ref().and_then(|instance| self.by_instance.get(instance));
        let Some(former) = former.filter(|former| **former != claim.id).cloned() else {
            return known
                .map_or_else(|| step.check_room_for_member(self.profiles.len()), |_| Ok(()));
        };
        if self.member_epoch(&former) > MemberRef::JOINING {
            let instance = quoted(claim.instance.as_deref().unwrap_or_default());
            let message = format!(
                "another member has the instance id {instance}, and has not left or timed out"
            );
            return Err(Refusal::new(ErrorCode::UnreleasedInstanceId, message));
        }
        let (profile, target) =
            (self.profiles.get(&former).cloned(), self.targets.get(&former).cloned());
        let current = self.currents.get(&former).cloned();
        // If only a part of this is stored, the others must not go by targets that lack a member.
        let target_epoch = self.target_epoch;
        self.write(ConsumerChange::TargetEpoch(Some(0)), step);
        self.remove(&former, step);
        self.write(ConsumerChange::Profile(claim.id.clone(), profile), step);
        self.write(ConsumerChange::Target(claim.id.clone(), target), step);
        self.write(ConsumerChange::Current(claim.id.clone(), current), step);
        self.write(ConsumerChange::TargetEpoch(target_epoch), step);
        Ok(())
    }

    fn leave(&mut self, claim: &MemberRef, step: &mut Step<'_>) -> Result<(), Refusal> {
        self.check_identity(claim)?;
        if claim.epoch == MemberRef::LEAVING {
            self.expel(std::slice::from_ref(&claim.id), step);
            return Ok(());
        }
        let assigned =
            self.currents.get(&claim.id).map(|it| it.assigned.clone()).unwrap_or_default();
        let away = Current { epoch: MemberRef::AWAY, assigned, ..Current::default() };
        self.write(ConsumerChange::Current(claim.id.clone(), Some(away)), step);
        self.renew(&claim.id, step);
        Ok(())
    }

    /// A member that missed one reply is let on, if it holds nothing that it should not.
    fn check_epoch(&self, beat: &Beat) -> Result<(), Refusal> {
        self.check_identity(&beat.member)?;
        let (claimed, epoch) = (beat.member.epoch, self.member_epoch(&beat.member.id));
        let missed_a_reply = |current: &Current| {
            claimed == current.previous_epoch
                && beat.owned.as_ref().is_some_and(|owned| owned.is_subset(&current.assigned))
        };
        if claimed == epoch || self.currents.get(&beat.member.id).is_some_and(missed_a_reply) {
            return Ok(());
        }
        let message = format!("the member is in epoch {epoch}, not {claimed}: it must join again");
        Err(Refusal::new(ErrorCode::FencedMemberEpoch, message))
    }

    fn update_profile(&mut self, beat: Beat, step: &mut Step<'_>) {
        let known = self.profiles.get(&beat.member.id);
        // One that joins again says all that it wants.
        let old =
            known.filter(|_| beat.member.epoch != MemberRef::JOINING).cloned().unwrap_or_default();
        let new = Profile {
            instance: beat.member.instance.or(old.instance),
            rack: beat.rack.or(old.rack),
            client_id: beat.client_id,
            host: step.host.clone(),
            topics: beat.topics.map_or(old.topics, FromIterator::from_iter),
            pattern: beat.pattern.or(old.pattern).filter(|pattern| !pattern.is_empty()),
            rebalance_timeout: beat.rebalance_timeout.unwrap_or(old.rebalance_timeout),
            assignor: beat.assignor.or(old.assignor),
        };
        if known == Some(&new) {
            return;
        }
        if known.is_none_or(|old| {
            (&old.topics, &old.pattern, &old.assignor) != (&new.topics, &new.pattern, &new.assignor)
        }) {
            self.raise_epoch(step);
        }
        self.write(ConsumerChange::Profile(beat.member.id, Some(new)), step);
    }

    /// The member's next step towards its target. `owned` is what it says that it still has.
    fn reconcile(&self, id: &str, current: &Current, owned: Option<&Partitions>) -> Current {
        let still_has =
            |any: &Partitions| !any.is_empty() && owned.is_none_or(|it| !it.is_disjoint(any));
        let epoch = self.group_epoch();
        let is_there = current.epoch == epoch && !current.is_waiting && current.revoking.is_empty();
        if is_there || still_has(&current.revoking) {
            return current.clone();
        }
        let no_target = Partitions::new();
        let target = self.targets.get(id).unwrap_or(&no_target);
        let (mut assigned, revoking) = (&current.assigned & target, &current.assigned - target);
        if still_has(&revoking) {
            return Current { assigned, revoking, is_waiting: false, ..current.clone() };
        }
        let is_free = |partition: &&_| {
            !self.holders.contains_key(*partition) || current.revoking.contains(*partition)
        };
        assigned.extend(target.iter().filter(is_free));
        Current {
            epoch,
            previous_epoch: if epoch == current.epoch {
                current.previous_epoch
            } else {
                current.epoch
            },
            is_waiting: assigned.len() < target.len(),
            assigned,
            revoking: Partitions::new(),
        }
    }
}
