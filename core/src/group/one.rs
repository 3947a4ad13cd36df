//! One group: its offsets, and its members under one of the two protocols. It may change to the
//! other only while it has no members.

use std::collections::BTreeSet;
use std::time::Duration;

use super::classic::Classic;
use super::consumer::Consumer;
use super::offsets::{Offsets, Usage};
use super::record::{Change, Record};
use super::{ENTRY_BYTES, Step, Ticket};
use crate::metadata::View;
use crate::request::{
    ClassicAction, GroupAction, GroupDescription, GroupReply, GroupSummary, MemberRef,
};
use crate::{ErrorCode, Refusal, Timestamp, quoted};

#[derive(Debug)]
pub(super) enum Membership {
    /// Also a group that has never had members, and only keeps offsets.
    Classic(Classic),
    Consumer(Consumer),
}

impl Default for Membership {
    fn default() -> Self {
        Self::Classic(Classic::default())
    }
}

#[derive(Debug, Default)]
pub(super) struct Group {
    pub(super) membership: Membership,
    pub(super) offsets: Offsets,
    /// As last counted.
    pub(super) member_bytes: usize,
    pub(super) wakes_at: Option<Duration>,
}

impl Group {
    /// Compaction keeps each key's last record, so a tombstone may come without what it ended.
    pub(super) fn apply(&mut self, record: Record, time: Timestamp) {
        match (record.change, &mut self.membership) {
            (Change::Offset(partition, stored), _) => self.offsets.apply(partition, stored),
            (Change::Classic(Some(stored)), membership) => {
                *membership = Membership::Classic(Classic::from(stored));
            }
            (Change::Classic(None), Membership::Classic(classic)) => *classic = Classic::default(),
            (Change::Classic(None), Membership::Consumer(_)) => {}
            (Change::Consumer(change), Membership::Consumer(consumer)) => {
                consumer.apply(change, time);
            }
            (Change::Consumer(change), Membership::Classic(_)) if change.is_tombstone() => {}
            (Change::Consumer(change), membership) => {
                let mut consumer = Consumer::default();
                consumer.apply(change, time);
                *membership = Membership::Consumer(consumer);
            }
        }
        if matches!(&self.membership, Membership::Consumer(consumer) if consumer.is_blank()) {
            self.membership = Membership::default();
        }
    }

    /// Nothing tells it from a group that does not exist.
    pub(super) fn is_blank(&self) -> bool {
        self.offsets.is_empty()
            && matches!(&self.membership, Membership::Classic(classic) if classic.is_blank())
    }

    pub(super) fn size_bytes(&self, id: &str) -> usize {
        ENTRY_BYTES + id.len() + self.member_bytes + self.offsets.size_bytes()
    }

    pub(super) fn usage(&self, view: &View) -> Usage {
        match &self.membership {
            Membership::Classic(classic) => classic.usage(),
            Membership::Consumer(consumer) => consumer.usage(view),
        }
    }

    fn has_members(&self) -> bool {
        match &self.membership {
            Membership::Classic(classic) => classic.has_members(),
            Membership::Consumer(consumer) => consumer.has_members(),
        }
    }

    /// `None` if the reply is left to the membership, which has kept the ticket.
    pub(super) fn handle(
        &mut self,
        ticket: Ticket,
        action: GroupAction,
        step: &mut Step<'_>,
    ) -> Result<Option<GroupReply>, Refusal> {
        let is_known = !self.is_blank();
        let check_known = |step: &Step<'_>| {
            let message = || format!("there is no group {}", quoted(&step.group));
            is_known
                .then_some(())
                .ok_or_else(|| Refusal::new(ErrorCode::GroupIdNotFound, message()))
        };
        Ok(Some(match action {
            GroupAction::Beat(beat) => {
                Consumer::check(&beat)?;
                GroupReply::Beat(self.as_consumer(&beat.member, step)?.beat(beat, step)?)
            }
            GroupAction::Classic(action) => {
                // An operator's tool removes members of either kind this way.
                if let (ClassicAction::Leave(members), Membership::Consumer(consumer)) =
                    (&action, &mut self.membership)
                {
                    return Ok(Some(GroupReply::Each(
                        members.iter().map(|it| consumer.dismiss(it, step)).collect(),
                    )));
                }
                Classic::check(&action, step)?;
                return self.as_classic(&action, step)?.handle(ticket, action, step);
            }
            GroupAction::Commit { member, offsets } => {
                // A consumer that chooses its own partitions may give ids all the same.
                let member = member.filter(|it| it.epoch >= 0 || self.has_members());
                member.as_ref().map_or(Ok(()), |_| check_known(step))?;
                match (&member, self.has_members(), &mut self.membership) {
                    (None, false, _) => {}
                    (None, true, _) => {
                        let message = "the group has members, and only they may commit";
                        return Err(Refusal::new(ErrorCode::UnknownMemberId, message));
                    }
                    (Some(member), _, Membership::Classic(it)) => it.admit_commit(member, step)?,
                    (Some(member), _, Membership::Consumer(it)) => it.check_current(member)?,
                }
                GroupReply::Each(self.offsets.commit(offsets, None, step))
            }
            GroupAction::Stage { member, offsets, producer, .. } => {
                member.map_or(Ok(()), |member| self.admit_staging(&member, step))?;
                GroupReply::Each(self.offsets.commit(offsets, Some(producer.id), step))
            }
            GroupAction::Offsets { member, partitions, must_be_stable } => {
                if let (Some(member), Membership::Consumer(consumer)) = (member, &self.membership) {
                    consumer.check_current(&member)?;
                }
                let found = self.offsets.fetch(partitions, step.view)?;
                let asked = found.iter().map(|(partition, _)| partition);
                let unstable = asked.filter(|it| must_be_stable && self.offsets.is_staged(it));
                match BTreeSet::from_iter(unstable.cloned()) {
                    unstable if unstable.is_empty() => GroupReply::Offsets(found),
                    unstable => GroupReply::Unstable(found, unstable),
                }
            }
            GroupAction::DeleteOffsets(partitions) => {
                check_known(step)?;
                GroupReply::Each(self.offsets.delete(partitions, &self.usage(step.view), step)?)
            }
            GroupAction::Describe => check_known(step).map(|()| self.describe(step))?,
            GroupAction::Delete if self.has_members() => {
                return Err(Refusal::new(ErrorCode::NonEmptyGroup, "the group has members"));
            }
            GroupAction::Delete => {
                check_known(step)?;
                self.offsets.clear(step);
                self.disband(step);
                GroupReply::Done
            }
        }))
    }

    /// A producer knows only `IllegalGeneration` for a member that has been overtaken.
    fn admit_staging(&mut self, member: &MemberRef, step: &mut Step<'_>) -> Result<(), Refusal> {
        let checked = match (self.has_members(), &mut self.membership) {
            (false, _) if member.epoch < 0 => Ok(()),
            (_, Membership::Classic(it)) => it.admit_commit(member, step),
            (_, Membership::Consumer(it)) => it.check_current(member),
        };
        checked.or_else(|why| match why.code {
            // It is of the new generation, whose members wait for what it stages.
            ErrorCode::RebalanceInProgress => Ok(()),
            ErrorCode::StaleMemberEpoch => {
                Err(Refusal { code: ErrorCode::IllegalGeneration, ..why })
            }
            _ => Err(why),
        })
    }

    fn as_consumer(
        &mut self,
        member: &MemberRef,
        step: &mut Step<'_>,
    ) -> Result<&mut Consumer, Refusal> {
        match (&self.membership, self.has_members(), member.epoch) {
            (Membership::Consumer(_), ..) => {}
            (_, true, _) => {
                let message =
                    "the group has members that use Kafka's classic protocol: stop them first";
                return Err(Refusal::new(ErrorCode::GroupIdNotFound, message));
            }
            (_, false, MemberRef::JOINING) => {
                step.check_room()?;
                self.disband(step);
                self.membership = Membership::Consumer(Consumer::default());
            }
            (_, false, _) => return Err(super::step::unknown_member(&member.id)),
        }
        let Membership::Consumer(consumer) = &mut self.membership else { unreachable!() };
        Ok(consumer)
    }

    fn as_classic(
        &mut self,
        action: &ClassicAction,
        step: &mut Step<'_>,
    ) -> Result<&mut Classic, Refusal> {
        match (&self.membership, self.has_members(), action) {
            (Membership::Classic(_), ..) => {}
            (_, true, ClassicAction::Join(_)) => {
                let message =
                    "the group has members that use group.protocol=consumer: stop them first";
                return Err(Refusal::new(ErrorCode::InconsistentGroupProtocol, message));
            }
            (_, false, ClassicAction::Join(join)) if join.member.id.is_empty() => {
                step.check_room()?;
                // Stored, or its offsets would seem to have been unused since their commits.
                let Usage::Idle { since } = self.usage(step.view) else {
                    unreachable!("it has no members")
                };
                self.disband(step);
                self.membership = Membership::Classic(Classic::emptied_at(since, step));
            }
            _ => return Err(Refusal::new(ErrorCode::UnknownMemberId, "there is no such member")),
        }
        let Membership::Classic(classic) = &mut self.membership else { unreachable!() };
        Ok(classic)
    }

    /// Leaves only its offsets. It must have no members.
    pub(super) fn disband(&mut self, step: &mut Step<'_>) {
        match std::mem::take(&mut self.membership) {
            Membership::Classic(classic) => classic.disband(step),
            Membership::Consumer(consumer) => consumer.disband(step),
        }
        step.members_changed = true;
    }

    pub(super) fn summary(&self, id: &str) -> GroupSummary {
        let (is_classic, state, protocol_type) = match &self.membership {
            Membership::Classic(classic) => (true, classic.state(), classic.protocol_type()),
            Membership::Consumer(consumer) => (false, consumer.state(), super::classic::CONSUMERS),
        };
        GroupSummary {
            id: id.into(),
            is_classic,
            state: state.into(),
            protocol_type: protocol_type.into(),
        }
    }

    fn describe(&self, step: &Step<'_>) -> GroupReply {
        let summary = self.summary(&step.group);
        let description: GroupDescription = match &self.membership {
            Membership::Classic(classic) => classic.describe(summary, step.view),
            Membership::Consumer(consumer) => consumer.describe(summary, step),
        };
        GroupReply::Described(description)
    }
}
