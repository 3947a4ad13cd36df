//! Works out partitions' next roles, and the records that bring them about.

use std::collections::BTreeMap;

use super::election::{Election, Received};
use super::{Controller, Decision, Wish};
use crate::metadata::{Broker, Cause, Duty, EpochStep, Partition, Record, Roles, Topic, View};
use crate::settings::TopicSettings;
use crate::{BrokerId, PartitionId, TopicId};

/// One partition's roles, while they are being changed.
pub(super) struct Draft<'a> {
    controller: &'a Controller,
    view: &'a View,
    pub(super) id: PartitionId,
    pub(super) partition: &'a Partition,
    pub(super) roles: Roles,
    step: EpochStep,
    /// The version rises even if the roles stay.
    must_change: bool,
    /// An operator has allowed an unclean election.
    is_forced: bool,
    /// Any other change of the partition withdraws an earlier one.
    successor: Option<BrokerId>,
    /// Why the new leader may lack committed records.
    risk: Option<&'static str>,
}

impl Draft<'_> {
    fn broker(&self, id: BrokerId) -> Option<&Broker> {
        self.view.brokers.get(&id).filter(|broker| broker.is_live())
    }

    fn is_healthy(&self, id: BrokerId) -> bool {
        let liveness = &self.controller.liveness;
        self.broker(id).is_some_and(|broker| liveness.is_healthy(broker, self.partition.slot))
    }

    fn is_stuck(&self, id: BrokerId) -> bool {
        let liveness = &self.controller.liveness;
        self.broker(id).is_some_and(|broker| liveness.is_stuck(broker, self.partition.slot))
    }

    fn is_serving(&self, id: BrokerId) -> bool {
        self.view.duty(id) == Duty::Serving
    }

    /// Takes replicas out of the ISR, all in one step. A leader among them is deposed.
    pub(super) fn withdraw(&mut self, leaves: impl Fn(&Self, BrokerId) -> bool) {
        let staying = self.roles.isr.iter().copied().filter(|id| !leaves(self, *id)).collect();
        let leader = self.roles.leader;
        self.roles.set_isr(staying);
        if self.roles.leader != leader {
            self.step = self.step.max(EpochStep::Next);
        }
    }

    /// With those whose brokers are not live, so that all of them stay members or none does.
    pub(super) fn withdraw_with_the_dead(&mut self, leaving: BrokerId) {
        self.withdraw(|draft, id| id == leaving || draft.broker(id).is_none());
    }

    pub(super) fn mark_crashed(&mut self, id: BrokerId) {
        if self.roles.eligible.contains(&id) && !self.roles.crashed.contains(&id) {
            self.roles.crashed.push(id);
        }
    }

    pub(super) fn mark_damaged(&mut self, id: BrokerId) {
        if !self.roles.damaged.contains(&id) {
            self.roles.damaged.push(id);
        }
    }

    pub(super) fn set_mending(&mut self, id: BrokerId, is_mending: bool) {
        if !is_mending {
            self.roles.mending.retain(|other| *other != id);
        } else if self.partition.replicas.contains(&id) && !self.roles.mending.contains(&id) {
            self.roles.mending.push(id);
        }
    }

    pub(super) fn consider(&mut self, leader: BrokerId, wish: &Wish) {
        self.must_change = true;
        match wish {
            Wish::Admit(sessions) => {
                let is_current = |id: BrokerId| {
                    self.broker(id).is_some_and(|broker| sessions.contains(&broker.session()))
                        && !self.roles.is_set_aside(id)
                };
                let replicas = self.partition.replicas.iter().copied();
                let isr = replicas.filter(|id| self.roles.isr.contains(id) || is_current(*id));
                self.roles.set_isr(isr.collect());
            }
            Wish::Drop(followers) => self.withdraw(|_, id| id != leader && followers.contains(&id)),
            Wish::StepDown => self.replace_cut_off(leader),
            Wish::HandOver(to) if self.roles.isr.contains(to) && self.is_healthy(*to) => {
                (self.roles.leader, self.step) = (Some(*to), EpochStep::Next);
            }
            Wish::GiveWay(to)
                if self.roles.is_member(*to)
                    && !self.roles.damaged.contains(to)
                    && self.is_healthy(*to) =>
            {
                // Its log is as long as it was, but it could supply no follower.
                let rest = self.roles.isr.iter().copied().filter(|id| *id != leader && id != to);
                let risk = (self.roles.crashed.contains(to))
                    .then_some("the replica that had more is damaged, and this one has crashed");
                self.roles.set_isr(rest.chain([*to]).collect());
                self.appoint(*to, risk);
            }
            Wish::HandOver(_) | Wish::GiveWay(_) => {}
        }
    }

    pub(super) fn elect(&mut self, unclean: bool) {
        let preferred = self.partition.replicas[0];
        self.is_forced = unclean;
        if !unclean
            && self.roles.leader != Some(preferred)
            && self.roles.isr.contains(&preferred)
            && !self.roles.mending.contains(&preferred)
            && self.is_serving(preferred)
        {
            // Even if it has been asked before: a leader tries once for each version.
            (self.successor, self.must_change) = (Some(preferred), true);
        }
    }

    /// Only if the others could go on without it.
    fn replace_cut_off(&mut self, leader: BrokerId) {
        let Roles { eligible, crashed, damaged, min_isr, .. } = &self.roles;
        let others =
            self.partition.replicas.iter().filter(|id| **id != leader && self.is_healthy(**id));
        let is_intact = |id: &&BrokerId| {
            eligible.contains(id) && !crashed.contains(id) && !damaged.contains(id)
        };
        if others.clone().count() >= usize::from(*min_isr)
            && let Some(&successor) = { others }.find(is_intact)
        {
            self.roles.set_isr(vec![successor]);
            (self.roles.leader, self.step) = (Some(successor), EpochStep::Next);
        }
    }

    /// Takes leadership, and places in the ISR, from mending replicas as far as writes can go on.
    fn set_aside_the_mending(&mut self) {
        let Roles { leader, isr, mending, .. } = &self.roles;
        let is_sound = |id: &&BrokerId| !mending.contains(id) && self.is_healthy(**id);
        if leader.is_some_and(|leader| mending.contains(&leader))
            && let Some(&successor) = isr.iter().find(is_sound)
        {
            (self.roles.leader, self.step) = (Some(successor), self.step.max(EpochStep::Next));
        }
        for id in self.roles.mending.clone() {
            if self.roles.leader != Some(id) && self.roles.is_set_aside(id) {
                self.withdraw(|_, other| other == id);
            }
        }
    }

    /// Restores what must always hold.
    fn settle(&mut self, settings: &TopicSettings) {
        self.roles.min_isr = settings.min_isr(self.partition.origin().len());
        self.withdraw(|draft, id| draft.broker(id).is_none());
        if let Some(leader) = self.roles.leader.filter(|leader| self.is_stuck(*leader))
            && self.roles.isr.iter().any(|id| self.is_healthy(*id))
        {
            self.withdraw(|_, id| id == leader);
        }
        self.set_aside_the_mending();
        if self.roles.leader.is_none()
            && let Some(elected) = self.election(settings).winner()
        {
            if !self.roles.isr.contains(&elected.leader) {
                self.roles.set_isr(vec![elected.leader]);
            }
            self.appoint(elected.leader, elected.risk);
        }
    }

    /// Whether the move could end now, as far as copies go.
    fn has_arrived(&self, settings: &TopicSettings) -> bool {
        let (Some(course), Roles { isr, mending, .. }) = (&self.partition.moving, &self.roles)
        else {
            return false;
        };
        let staying = || course.to.iter().filter(|id| isr.contains(id));
        self.roles.leader.is_some()
            && course.to.iter().all(|id| course.from.contains(id) || isr.contains(id))
            && staying().count() >= settings.min_isr(course.to.len()).into()
            && staying().any(|id| !mending.contains(id))
    }

    /// Who should lead in place of a leader that is moving away, or is drained.
    fn heir(&self, has_arrived: bool) -> Option<BrokerId> {
        let (leader, target) = (self.roles.leader?, self.partition.target());
        if !has_arrived && self.is_serving(leader) {
            return None;
        }
        let Roles { isr, mending, .. } = &self.roles;
        let mut fit = target.iter().copied().filter(|id| {
            *id != leader && isr.contains(id) && !mending.contains(id) && self.is_healthy(*id)
        });
        let has_new_first = (self.partition.moving.as_ref())
            .is_some_and(|it| it.cause != Cause::Assigned && it.to[0] != it.from[0]);
        if has_arrived && !target.contains(&leader) {
            fit.min_by_key(|id| !self.is_serving(*id))
        } else if !self.is_serving(leader) {
            fit.find(|id| self.is_serving(*id))
        } else {
            fit.find(|id| has_new_first && *id == target[0] && self.is_serving(*id))
        }
    }

    /// Drops the old replicas. The new epoch has the leader forget how far they were.
    fn finish_move(&mut self, settings: &TopicSettings) {
        let (target, roles) = (self.partition.target(), &mut self.roles);
        roles.min_isr = settings.min_isr(target.len());
        roles.set_isr(target.iter().copied().filter(|id| roles.isr.contains(id)).collect());
        if target.len() < self.partition.replicas.len() {
            self.step = self.step.max(EpochStep::Next);
        }
        self.must_change = true;
    }

    fn appoint(&mut self, leader: BrokerId, risk: Option<&'static str>) {
        if risk.is_some() {
            // The others may hold commits that this leader lacks. If leadership could pass between
            // them on trust, those would come back and be lost again, with no epoch to say so.
            self.roles.crashed.clone_from(&self.roles.eligible);
        }
        (self.roles.leader, self.risk) = (Some(leader), risk.or(self.risk));
        self.step = if self.risk.is_some() { EpochStep::Lossy } else { EpochStep::Next };
    }

    fn election(&self, settings: &TopicSettings) -> Election<'_> {
        let Partition { replicas, leader_epoch, .. } = self.partition;
        // One that a move is adding may have next to nothing, and would end the move by leading.
        let may_stand = |id: &BrokerId| {
            self.partition.origin().contains(id) || self.roles.is_member(*id) || self.is_forced
        };
        let standing = replicas.iter().copied().filter(may_stand);
        let mut live: Vec<_> = standing.filter(|id| self.broker(*id).is_some()).collect();
        live.sort_by_key(|id| {
            let is_mending = self.roles.mending.contains(id);
            (self.is_stuck(*id), !self.is_healthy(*id), is_mending, !self.is_serving(*id))
        });
        let ballot = self.controller.ballots.get(&self.id);
        let ballot = ballot.filter(|ballot| ballot.leader_epoch == *leader_epoch);
        let report = |id: &BrokerId| {
            let is_current = |r: &Received| self.broker(*id).is_some_and(|b| b.session() == r.from);
            ballot?.reports.get(id).copied().filter(is_current)
        };
        Election {
            replicas,
            roles: &self.roles,
            reports: live.iter().filter_map(report).collect(),
            live,
            allows_unclean: settings.unclean_elections || self.is_forced,
            // Any other lossy epoch has a leader.
            follows_recovery: self.partition.lossy_epoch == Some(*leader_epoch)
                && self.partition.roles.leader.is_none(),
            now: self.controller.liveness.clock(),
        }
    }
}

/// Gathers changes, so that those which are alike share a record.
pub(super) struct Review<'a> {
    controller: &'a Controller,
    view: &'a View,
    changes: BTreeMap<(TopicId, Roles, EpochStep), Vec<u32>>,
    finished_moves: BTreeMap<TopicId, Vec<u32>>,
    with_abandoned: BTreeMap<TopicId, Vec<u32>>,
    risks: BTreeMap<(&'a str, &'static str), Vec<u32>>,
    settings: BTreeMap<TopicId, TopicSettings>,
}

impl<'a> Review<'a> {
    pub(super) fn new(controller: &'a Controller, view: &'a View) -> Self {
        let (changes, finished_moves, with_abandoned, risks, settings) = Default::default();
        Self { controller, view, changes, finished_moves, with_abandoned, risks, settings }
    }

    pub(super) fn everything(&mut self, mut edit: impl FnMut(&mut Draft<'_>)) {
        self.view.topics().for_each(|topic| self.topic(topic, &mut edit));
    }

    pub(super) fn topic(&mut self, topic: &'a Topic, mut edit: impl FnMut(&mut Draft<'_>)) {
        for index in 0..topic.partitions.len() as u32 {
            self.partition(PartitionId { topic: topic.id, index }, &mut edit);
        }
    }

    /// At most once for each partition. One that does not exist is passed over.
    pub(super) fn partition(&mut self, id: PartitionId, edit: impl FnOnce(&mut Draft<'_>)) {
        let (controller, view) = (self.controller, self.view);
        let (Some(topic), Some(partition)) = (view.topic(id.topic), view.partition(id)) else {
            return;
        };
        let (roles, step) = (partition.roles.clone(), EpochStep::Same);
        let mut draft = Draft {
            controller,
            view,
            id,
            partition,
            roles,
            step,
            must_change: false,
            is_forced: false,
            successor: None,
            risk: None,
        };
        edit(&mut draft);
        let settings = self.settings.entry(id.topic);
        let settings = settings.or_insert_with(|| controller.settings.for_topic(&topic.configs));
        draft.settle(settings);
        let has_arrived = draft.has_arrived(settings);
        let heir = draft.heir(has_arrived);
        let leader_stays = draft.roles.leader.is_some_and(|it| partition.target().contains(&it));
        if has_arrived && leader_stays && heir.is_none() {
            draft.finish_move(settings);
            self.finished_moves.entry(id.topic).or_default().push(id.index);
        } else if draft.roles.leader.is_some()
            && partition.replicas.iter().any(|id| partition.is_abandoned(*id, &draft.roles))
        {
            draft.step = draft.step.max(EpochStep::Next);
            self.with_abandoned.entry(id.topic).or_default().push(id.index);
        }
        let asked = partition.roles.successor.filter(|_| partition.roles.must_hand_over);
        draft.must_change |= heir != asked;
        if let Some(risk) = draft.risk {
            self.risks.entry((&topic.name, risk)).or_default().push(id.index);
        }
        if draft.must_change || draft.step != EpochStep::Same || draft.roles != partition.roles {
            draft.roles.must_hand_over = heir.is_some();
            draft.roles.successor =
                heir.or(draft.successor.filter(|_| draft.step == EpochStep::Same));
            self.changes.entry((id.topic, draft.roles, draft.step)).or_default().push(id.index);
        }
    }

    pub(super) fn add_to(self, decision: &mut Decision) {
        let record =
            |((topic, roles, step), indexes)| Record::ChangeRoles { topic, indexes, roles, step };
        decision.records.extend(self.changes.into_iter().map(record));
        let finish = |(topic, indexes)| Record::FinishMoves { topic, indexes };
        decision.records.extend(self.finished_moves.into_iter().map(finish));
        let drop = |(topic, indexes)| Record::DropAbandoned { topic, indexes };
        decision.records.extend(self.with_abandoned.into_iter().map(drop));
        decision.warnings.extend(self.risks.into_iter().map(|((topic, risk), indexes)| {
            format!(
                "{} partition(s) of {topic}, from {topic}-{} on, got a leader that may lack \
                 acknowledged records: {risk}",
                indexes.len(),
                indexes[0]
            )
        }));
    }
}
