//! Consumer groups and their offsets, for one partition of `__consumer_offsets`.
//!
//! Each call leaves records and replies in a [`Step`]. Its driver appends the records at once, and
//! sends the replies when the log is committed that far. If the append fails, the state is ahead of
//! the log: the driver drops it, and builds a new one with [`Groups::replay`].
//!
//! A step's records may be stored only in part, so each prefix of them leaves a valid state.

mod classic;
mod codec;
mod consumer;
#[cfg(any(test, feature = "fuzz"))]
pub(crate) mod fuzz;
mod offsets;
mod one;
mod record;
mod step;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

pub use codec::Unreadable;
pub use record::Record;
pub use step::{Step, Ticket};

use self::offsets::Usage;
use self::one::{Group, Membership};
use self::record::Change;
use crate::request::{GroupAction, GroupRequest, GroupSummary, Verdict};
use crate::{ErrorCode, ProducerId, Refusal, Timestamp};

pub const OFFSETS_TOPIC: &str = "__consumer_offsets";
/// For the name of a group, member, instance, client, rack or protocol.
pub const MAX_NAME_BYTES: usize = 1024;
/// Past this much in one partition, roughly counted, its groups may shrink and not grow.
const MAX_STATE_BYTES: usize = 128 << 20;
/// What a group, member or offset is taken to need besides its names and bytes.
const ENTRY_BYTES: usize = 256;

/// The same as Kafka's choice, so that its tools look in the right place.
pub fn partition_of(group: &str, partition_count: usize) -> u32 {
    let add = |hash: i32, unit: u16| hash.wrapping_mul(31).wrapping_add(unit.into());
    let hash = group.encode_utf16().fold(0, add).checked_abs().unwrap_or(0);
    (hash as usize % partition_count) as u32
}

#[derive(Debug, Default)]
pub struct Groups {
    groups: BTreeMap<String, Group>,
    /// A group may be woken when nothing is due, and never too late.
    alarms: BTreeSet<(Duration, String)>,
    /// The groups in which each open transaction may have offsets.
    staging: BTreeMap<ProducerId, BTreeSet<String>>,
    size_bytes: usize,
}

impl Groups {
    /// Takes the log's records in order, each with its timestamp. Then [`Groups::resume`].
    pub fn replay(&mut self, record: Record, time: Timestamp) {
        let id = record.group.clone();
        let group = self.groups.entry(id.clone()).or_default();
        group.apply(record, time);
        if group.is_blank() {
            self.groups.remove(&id);
        }
    }

    /// The same, for a record in a producer's transaction.
    pub fn replay_staged(&mut self, record: Record, producer: ProducerId) {
        if let Change::Offset(partition, Some(offset)) = record.change {
            self.staging.entry(producer).or_default().insert(record.group.clone());
            self.groups.entry(record.group).or_default().offsets.stage(partition, producer, offset);
        }
    }

    /// Takes a transaction's marker, live or in a replay.
    pub fn conclude(&mut self, producer: ProducerId, verdict: Verdict) {
        for id in self.staging.remove(&producer).unwrap_or_default() {
            let Some(mut group) = self.groups.remove(&id) else { continue };
            // A replay counts only at its end.
            self.size_bytes = self.size_bytes.saturating_sub(group.size_bytes(&id));
            group.offsets.conclude(producer, verdict);
            if !group.is_blank() {
                self.size_bytes += group.size_bytes(&id);
                self.groups.insert(id, group);
            }
        }
    }

    /// Gives every member a whole session to find this coordinator.
    pub fn resume(&mut self, step: &mut Step<'_>) {
        self.size_bytes = self.groups.iter().map(|(id, group)| group.size_bytes(id)).sum();
        for id in self.ids() {
            self.visit(&id, step, |group, step| {
                step.members_changed = true;
                match &mut group.membership {
                    Membership::Classic(classic) => classic.resume(step),
                    Membership::Consumer(consumer) => consumer.resume(step),
                }
            });
        }
    }

    /// The reply to `ticket` comes in this step or a later one.
    pub fn handle(&mut self, ticket: Ticket, request: GroupRequest, step: &mut Step<'_>) {
        let GroupRequest { group: id, action } = request;
        let has_members = matches!(action, GroupAction::Beat(_) | GroupAction::Classic(_));
        if id.len() > MAX_NAME_BYTES || (id.is_empty() && has_members) {
            let message = format!("a group's name has 1 to {MAX_NAME_BYTES} bytes");
            return step.reply(ticket, Err(Refusal::new(ErrorCode::InvalidGroupId, message)));
        }
        let stager = action.staged_by();
        self.visit(&id, step, |group, step| {
            if let Some(reply) = group.handle(ticket, action, step).transpose() {
                step.reply(ticket, reply);
            }
        });
        if let Some(producer) = stager.filter(|_| !step.records.is_empty()) {
            self.staging.entry(producer.id).or_default().insert(id);
        }
    }

    pub fn next_alarm(&self) -> Option<Duration> {
        self.alarms.first().map(|(at, _)| *at)
    }

    /// Acts on one group's time-outs, if any may be due.
    pub fn wake(&mut self, step: &mut Step<'_>) {
        if self.next_alarm().is_some_and(|at| at <= step.now)
            && let Some((_, id)) = self.alarms.pop_first()
        {
            self.visit(&id, step, |group, step| {
                group.wakes_at = None;
                match &mut group.membership {
                    Membership::Classic(classic) => classic.wake(step),
                    Membership::Consumer(consumer) => consumer.wake(step),
                }
            });
        }
    }

    /// Drops a group's expired offsets and those of deleted topics, and then itself if it is unused.
    pub fn sweep(&mut self, id: &str, step: &mut Step<'_>) {
        self.visit(id, step, |group, step| {
            let usage = group.usage(step.view);
            group.offsets.expire(&usage, step);
            if let Usage::Idle { since } = usage
                && group.offsets.is_empty()
                && step.wall_clock.millis_since(since)
                    >= step.settings.sweep_interval.as_millis() as i64
            {
                group.disband(step);
            }
        });
    }

    pub fn ids(&self) -> Vec<String> {
        self.groups.keys().cloned().collect()
    }

    pub fn list(&self) -> Vec<GroupSummary> {
        self.groups.iter().map(|(id, group)| group.summary(id)).collect()
    }

    /// A group that does not exist is visited as a blank one, and kept only if that changes.
    fn visit(
        &mut self,
        id: &str,
        step: &mut Step<'_>,
        act: impl FnOnce(&mut Group, &mut Step<'_>),
    ) {
        let known = self.groups.remove_entry(id);
        let size_before = known.as_ref().map_or(0, |(id, group)| group.size_bytes(id));
        let (id, mut group) = known.unwrap_or_else(|| (id.to_owned(), Group::default()));
        step.begin(&id, self.size_bytes < MAX_STATE_BYTES);
        act(&mut group, step);
        if step.members_changed {
            group.member_bytes = match &group.membership {
                Membership::Classic(classic) => classic.size_bytes(),
                Membership::Consumer(consumer) => consumer.size_bytes(),
            };
        }
        self.size_bytes -= size_before;
        let sooner = step.alarm.filter(|new| group.wakes_at.is_none_or(|old| *new < old));
        if (sooner.is_some() || group.is_blank())
            && let Some(old) = group.wakes_at
        {
            self.alarms.remove(&(old, id.clone()));
        }
        if !group.is_blank() {
            self.alarms.extend(sooner.map(|at| (at, id.clone())));
            group.wakes_at = sooner.or(group.wakes_at);
            self.size_bytes += group.size_bytes(&id);
            self.groups.insert(id, group);
        }
    }
}
