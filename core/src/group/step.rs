//! What one call on the groups may depend on, and what it leaves to be done.

use std::collections::BTreeMap;
use std::time::Duration;

use super::record::{Change, Record};
use super::{MAX_NAME_BYTES, MAX_STATE_BYTES};
use crate::metadata::View;
use crate::request::{GroupReply, MemberRef};
use crate::settings::GroupSettings;
use crate::{ErrorCode, Refusal, Timestamp, quoted};

/// Names a request until it is answered.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ticket(pub u64);

pub struct Step<'a> {
    pub(super) settings: &'a GroupSettings,
    pub(super) view: &'a View,
    /// Changes whenever a topic comes, goes or grows.
    pub(super) topics_version: u64,
    pub(super) now: Duration,
    /// The timestamp of the records.
    pub wall_clock: Timestamp,
    /// Random, and used if the request needs a member's id.
    pub chance: u128,
    /// Where the request came from.
    pub host: String,
    pub records: Vec<Record>,
    pub replies: Vec<(Ticket, Result<GroupReply, Refusal>)>,

    // Of the group that is being visited.
    pub(super) group: String,
    pub(super) alarm: Option<Duration>,
    pub(super) members_changed: bool,
    has_room: bool,
}

impl<'a> Step<'a> {
    pub fn new(
        settings: &'a GroupSettings,
        (view, topics_version): (&'a View, u64),
        now: Duration,
        wall_clock: Timestamp,
    ) -> Self {
        let (chance, host, records, replies) = Default::default();
        let (group, alarm, members_changed, has_room) = Default::default();
        Self {
            settings,
            view,
            topics_version,
            now,
            wall_clock,
            chance,
            host,
            records,
            replies,
            group,
            alarm,
            members_changed,
            has_room,
        }
    }

    /// The one that was visited last.
    pub fn group(&self) -> &str {
        &self.group
    }

    pub(super) fn begin(&mut self, group: &str, has_room: bool) {
        group.clone_into(&mut self.group);
        (self.alarm, self.members_changed, self.has_room) = (None, false, has_room);
    }

    pub(super) fn write(&mut self, change: Change) {
        self.members_changed |= !matches!(change, Change::Offset(..));
        self.records.push(Record { group: self.group.clone(), change });
    }

    pub(super) fn reply(&mut self, ticket: Ticket, reply: Result<GroupReply, Refusal>) {
        self.replies.push((ticket, reply));
    }

    /// Returns that time, by which the group will have been woken.
    pub(super) fn wake_in(&mut self, wait: Duration) -> Duration {
        self.wake_at(self.now + wait);
        self.now + wait
    }

    pub(super) fn wake_at(&mut self, at: Duration) {
        self.alarm = Some(self.alarm.map_or(at, |earlier| earlier.min(at)));
    }

    pub(super) fn check_room(&self) -> Result<(), Refusal> {
        self.has_room.then_some(()).ok_or_else(|| {
            let limit = MAX_STATE_BYTES >> 20;
            let message =
                format!("this coordinator holds its limit of {limit} MiB: delete unused groups");
            Refusal::new(ErrorCode::GroupMaxSizeReached, message)
        })
    }

    pub(super) fn check_room_for_member(&self, member_count: usize) -> Result<(), Refusal> {
        if member_count >= self.settings.max_members {
            let message =
                format!("the group has its limit of {member_count} members: raise group.max.size");
            return Err(Refusal::new(ErrorCode::GroupMaxSizeReached, message));
        }
        self.check_room()
    }

    pub(super) fn new_member_id(&self, prefix: &str) -> String {
        format!("{}-{:032x}", &prefix[..prefix.floor_char_boundary(255)], self.chance)
    }
}

/// `by_instance` has the id of each static member.
impl MemberRef {
    pub(super) fn check(
        &self,
        by_instance: &BTreeMap<String, String>,
        is_member: bool,
    ) -> Result<(), Refusal> {
        match self.instance.as_ref().map(|instance| (instance, by_instance.get(instance))) {
            Some((instance, Some(id))) if *id != self.id => Err(fenced_instance(instance)),
            None | Some((_, Some(_))) if is_member => Ok(()),
            _ => Err(unknown_member(&self.id)),
        }
    }

    /// An operator names a static member by its instance alone.
    pub(super) fn resolved(&self, by_instance: &BTreeMap<String, String>) -> Self {
        let known = self.instance.as_ref().and_then(|instance| by_instance.get(instance));
        Self {
            id: known.filter(|_| self.id.is_empty()).unwrap_or(&self.id).clone(),
            ..self.clone()
        }
    }
}

pub(super) fn check_names<'a>(names: impl IntoIterator<Item = &'a String>) -> Result<(), Refusal> {
    match names.into_iter().find(|name| name.len() > MAX_NAME_BYTES) {
        Some(name) => {
            Err(invalid(format!("{} is longer than {MAX_NAME_BYTES} bytes", quoted(name))))
        }
        None => Ok(()),
    }
}

pub(super) fn invalid(message: impl Into<String>) -> Refusal {
    Refusal::new(ErrorCode::InvalidRequest, message)
}

pub(super) fn unknown_member(id: &str) -> Refusal {
    Refusal::new(ErrorCode::UnknownMemberId, format!("the group has no member {}", quoted(id)))
}

pub(super) fn fenced_instance(instance: &str) -> Refusal {
    let message = format!("another process has taken the instance id {}", quoted(instance));
    Refusal::new(ErrorCode::FencedInstanceId, message)
}
