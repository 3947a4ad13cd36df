//! The first half of a rebalance: who is in the next generation.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::{Classic, MAX_BYTES, Member, Phase, SLACK_BYTES, inconsistent, rebalancing, too_large};
use crate::Refusal;
use crate::group::record::ClassicProfile;
use crate::group::step::fenced_instance;
use crate::group::{Step, Ticket};
use crate::request::{GroupReply, Join, Joined};

impl Classic {
    pub(super) fn join(
        &mut self,
        ticket: Ticket,
        mut join: Join,
        step: &mut Step<'_>,
    ) -> Result<Option<GroupReply>, Refusal> {
        let mut named = BTreeSet::new();
        join.protocols.retain(|(name, _)| named.insert(name.clone()));
        let (claim, instance) = (&join.member, join.member.instance.as_ref());
        // The member whose place it takes: itself, or an earlier process of the same instance.
        let (id, former) = if claim.id.is_empty() {
            let former = instance.and_then(|instance| self.by_instance.get(instance)).cloned();
            (step.new_member_id(instance.unwrap_or(&join.client_id)), former)
        } else if self.invited.contains_key(&claim.id) && instance.is_none() {
            (claim.id.clone(), None)
        } else {
            self.check_identity(claim)?;
            (claim.id.clone(), Some(claim.id.clone()))
        };
        self.check_protocols(&join, former.as_deref())?;
        step.members_changed = true;
        if former.is_none() && self.invited.remove(&id).is_none() {
            step.check_room_for_member(self.members.len() + self.invited.len())?;
            if join.takes_invitation && instance.is_none() {
                self.invited.insert(id.clone(), step.wake_in(join.session_timeout));
                return Ok(Some(GroupReply::Invited(id)));
            }
        }

        let (can_skip_assignment, was_leader) =
            (join.can_skip_assignment, former.is_some() && former == self.leader);
        let is_changed = self.seat(&id, former.as_deref(), join, step)?;
        let is_successor = former.as_ref().is_some_and(|former| *former != id);
        match self.phase {
            Phase::Stable if is_successor && self.vote() == self.protocol => {
                self.store(step);
                let mut joined = self.joined(&id);
                match (was_leader, can_skip_assignment) {
                    (true, true) => joined.skip_assignment = true,
                    // Or it would make an assignment that nobody is waiting for.
                    (true, false) => {
                        (joined.leader, joined.members) = (former.unwrap_or_default(), Vec::new())
                    }
                    (false, _) => {}
                }
                return Ok(Some(GroupReply::Joined(joined)));
            }
            // It has only missed the answer. A stable group's leader joins to ask for a rebalance.
            Phase::Syncing | Phase::Stable
                if !(is_changed || is_successor || (was_leader && self.phase == Phase::Stable)) =>
            {
                return Ok(Some(GroupReply::Joined(self.joined(&id))));
            }
            Phase::Joining { gathers_until: Some(limit), .. } if former.is_none() => {
                let until = limit.min(step.now + step.settings.initial_rebalance_delay);
                self.phase = Phase::Joining { until, gathers_until: Some(limit) };
            }
            _ => self.begin_rebalance(step),
        }
        self.members.get_mut(&id).expect("it was just seated").joining = Some(ticket);
        self.end_joining_if_due(step);
        Ok(None)
    }

    /// One protocol at least must be common to all.
    fn check_protocols(&self, join: &Join, former: Option<&str>) -> Result<(), Refusal> {
        let former = former.map(|id| &self.members[id]);
        let others = self.members.len() - former.iter().count();
        let is_common = |name: &String| {
            let own = former.is_some_and(|it| it.protocols.iter().any(|(its, _)| its == name));
            self.supporters.get(name).map_or(0, |count| count - usize::from(own)) == others
        };
        if !self.members.is_empty() && join.protocol_type != self.protocol_type {
            return Err(inconsistent("the group's members have another protocol type"));
        }
        if !join.protocols.iter().any(|(name, _)| is_common(name)) {
            return Err(inconsistent("the member shares no protocol with all the others"));
        }
        Ok(())
    }

    /// Returns whether its protocols are new to the group.
    fn seat(
        &mut self,
        id: &str,
        former: Option<&str>,
        join: Join,
        step: &mut Step<'_>,
    ) -> Result<bool, Refusal> {
        let Join { member, client_id, session_timeout, rebalance_timeout, protocols, .. } = join;
        let profile = ClassicProfile {
            instance: member.instance,
            client_id,
            host: step.host.clone(),
            rebalance_timeout,
            session_timeout,
            ..ClassicProfile::default()
        };
        let mut member = Member { profile, protocols, ..Member::default() };
        let freed_bytes = former.map_or(0, |id| self.members[id].joined_bytes(id));
        if self.joined_bytes - freed_bytes + member.joined_bytes(id) > MAX_BYTES {
            return Err(too_large("subscriptions"));
        }
        if member.joined_bytes(id) > freed_bytes + SLACK_BYTES {
            step.check_room()?;
        }
        let mut is_changed = true;
        if let Some((former, mut old)) = former.and_then(|id| Some((id, self.take(id)?))) {
            match &old.profile.instance {
                Some(instance) if former != id => {
                    old.fail_requests(&fenced_instance(instance), step)
                }
                _ => old.fail_requests(&rebalancing(), step),
            }
            is_changed = old.protocols != member.protocols;
            (member.profile.instance, member.profile.assignment) =
                (old.profile.instance, old.profile.assignment);
            member.must_sync_by = old.must_sync_by.inspect(|by| step.wake_at(*by));
            self.leader.iter_mut().filter(|it| *it == former).for_each(|it| id.clone_into(it));
        }
        member.renew(step);
        self.protocol_type = join.protocol_type;
        self.insert(id.to_owned(), member);
        Ok(is_changed)
    }

    fn rebalance_timeout(&self) -> Duration {
        let each = self.members.values().map(|member| member.profile.rebalance_timeout);
        each.max().unwrap_or_default()
    }

    pub(super) fn begin_rebalance(&mut self, step: &mut Step<'_>) {
        let (timeout, delay) = (|| self.rebalance_timeout(), step.settings.initial_rebalance_delay);
        self.phase = match self.phase {
            Phase::Joining { .. } => return,
            Phase::Empty if !delay.is_zero() => Phase::Joining {
                until: step.wake_in(delay),
                gathers_until: Some(step.now + timeout().max(delay)),
            },
            _ => Phase::Joining { until: step.wake_in(timeout()), gathers_until: None },
        };
        for member in self.members.values_mut() {
            member.must_sync_by = None;
            if let Some(ticket) = member.syncing.take() {
                member.renew(step);
                step.reply(ticket, Err(rebalancing()));
            }
        }
    }

    pub(super) fn end_joining_if_due(&mut self, step: &mut Step<'_>) {
        let Phase::Joining { until, gathers_until } = self.phase else { return };
        let all_joined =
            || self.invited.is_empty() && self.members.values().all(|it| it.joining.is_some());
        if step.now < until && (gathers_until.is_some() || !all_joined()) {
            return;
        }
        // A static member keeps its place until its session ends.
        let is_late = |it: &Member| it.joining.is_none() && it.profile.instance.is_none();
        let late = self.members.iter().filter(|(_, member)| is_late(member));
        late.map(|(id, _)| id.clone())
            .collect::<Vec<_>>()
            .iter()
            .for_each(|id| self.remove(id, step));

        let has_joined =
            |id: &&String| self.members.get(*id).is_some_and(|it| it.joining.is_some());
        self.leader = self.leader.iter().chain(self.members.keys()).find(has_joined).cloned();
        if self.leader.is_none() && !self.members.is_empty() {
            let again = self.rebalance_timeout().max(Duration::from_secs(1));
            self.phase = Phase::Joining { until: step.wake_in(again), gathers_until: None };
            return;
        }
        (self.generation, self.protocol) =
            (self.generation.checked_add(1).unwrap_or(1), self.vote());
        if self.members.is_empty() {
            self.phase = Phase::Empty;
            return self.store(step);
        }
        self.phase = Phase::Syncing;
        let sync_by = step.wake_in(self.rebalance_timeout());
        let mut answered = Vec::new();
        for (id, member) in &mut self.members {
            if let Some(ticket) = member.joining.take() {
                member.renew(step);
                member.must_sync_by = Some(sync_by);
                answered.push((ticket, id.clone()));
            }
        }
        for (ticket, id) in answered {
            step.reply(ticket, Ok(GroupReply::Joined(self.joined(&id))));
        }
    }

    /// Of the protocols that all have, the one that most put first.
    fn vote(&self) -> Option<String> {
        let mut votes = BTreeMap::<&String, usize>::new();
        for member in self.members.values() {
            let mut names = member.protocols.iter().map(|(name, _)| name);
            let choice = names.find(|name| self.supporters[*name] == self.members.len());
            *votes.entry(choice.expect("each join was checked")).or_default() += 1;
        }
        votes.into_iter().min_by_key(|(_, count)| Reverse(*count)).map(|(name, _)| name.clone())
    }

    fn joined(&self, id: &str) -> Joined {
        let describe = |(id, member): (&String, &Member)| {
            (
                id.clone(),
                member.profile.instance.clone(),
                member.subscription(self.protocol.as_deref()),
            )
        };
        let is_leader = self.leader.as_deref() == Some(id);
        Joined {
            member: id.to_owned(),
            generation: self.generation,
            protocol_type: self.protocol_type.clone(),
            protocol: self.protocol.clone().unwrap_or_default(),
            leader: self.leader.clone().unwrap_or_default(),
            skip_assignment: false,
            members: if is_leader {
                self.members.iter().map(describe).collect()
            } else {
                Vec::new()
            },
        }
    }
}
