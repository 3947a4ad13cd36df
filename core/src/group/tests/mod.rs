mod assigned;
mod classic;
mod offsets;
mod staged;

use std::collections::BTreeMap;
use std::time::Duration;

use super::*;
use crate::metadata::{self, Partition, Topic, View};
use crate::request::*;
use crate::settings::BrokerSettings;
use crate::{BrokerId, Offset, Slot, TopicId};

type Reply = Result<GroupReply, ErrorCode>;
type Stored = (Vec<u8>, Option<Vec<u8>>, Timestamp);

/// A coordinator of the group `g`, with its log, its clock, and a topic `t` of three partitions.
struct Rig {
    settings: BrokerSettings,
    view: View,
    topics_version: u64,
    now: Duration,
    groups: Groups,
    log: Vec<Stored>,
    last_ticket: u64,
    replies: BTreeMap<Ticket, Reply>,
}

impl Rig {
    fn new() -> Self {
        let settings = BrokerSettings::from_pairs(&[("group.max.size", "8")]).unwrap();
        let (view, topics_version, now, groups, log, last_ticket, replies) = Default::default();
        let mut rig =
            Self { settings, view, topics_version, now, groups, log, last_ticket, replies };
        rig.create("t", 3);
        rig
    }

    fn change(&mut self, record: metadata::Record) {
        self.view.apply(record);
        self.topics_version += 1;
    }

    fn create(&mut self, name: &str, count: usize) {
        let id = TopicId(u128::from(self.topics_version + 1).to_be_bytes());
        let partitions = vec![Partition::new(Slot(0), vec![BrokerId(1)]); count];
        self.change(metadata::Record::CreateTopic(Topic {
            id,
            name: name.into(),
            configs: [].into(),
            partitions,
        }));
    }

    fn delete(&mut self, name: &str) {
        self.change(metadata::Record::DeleteTopic(self.view.topic_named(name).unwrap().id));
    }

    fn step(&mut self, act: impl FnOnce(&mut Groups, &mut Step<'_>)) {
        let time = Timestamp(1_700_000_000_000 + self.now.as_millis() as i64);
        let mut step =
            Step::new(&self.settings.groups, (&self.view, self.topics_version), self.now, time);
        step.chance = self.last_ticket.into();
        act(&mut self.groups, &mut step);
        for record in step.records {
            let (key, value) = record.encode();
            assert_eq!(Record::decode(&key, value.as_deref()), Ok(record));
            self.log.push((key, value, time));
        }
        for (ticket, reply) in step.replies {
            assert!(self.replies.insert(ticket, reply.map_err(|why| why.code)).is_none());
        }
    }

    fn begin(&mut self, action: GroupAction) -> Ticket {
        self.last_ticket += 1;
        let ticket = Ticket(self.last_ticket);
        self.step(|groups, step| {
            groups.handle(ticket, GroupRequest { group: "g".into(), action }, step)
        });
        ticket
    }

    fn reply(&self, ticket: Ticket) -> Option<Reply> {
        self.replies.get(&ticket).cloned()
    }

    fn call(&mut self, action: GroupAction) -> Reply {
        let ticket = self.begin(action);
        self.reply(ticket).expect("it is answered at once")
    }

    fn pass(&mut self, time: Duration) {
        let end = self.now + time;
        while let Some(alarm) = self.groups.next_alarm().filter(|alarm| *alarm <= end) {
            self.now = self.now.max(alarm);
            self.step(Groups::wake);
        }
        self.now = end;
    }

    fn pass_s(&mut self, seconds: u64) {
        self.pass(Duration::from_secs(seconds));
    }

    fn sweep(&mut self) {
        self.step(|groups, step| groups.sweep("g", step));
    }

    /// Keeps each key's last record, unless that is a tombstone.
    fn compact(&mut self) {
        let last: BTreeMap<_, _> =
            self.log.iter().enumerate().map(|(place, it)| (it.0.clone(), place)).collect();
        let log = std::mem::take(&mut self.log).into_iter().enumerate();
        self.log = log
            .filter(|(place, it)| last[&it.0] == *place && it.1.is_some())
            .map(|(_, it)| it)
            .collect();
    }

    fn fail_over(&mut self) {
        self.groups = Groups::default();
        for (key, value, time) in &self.log {
            self.groups.replay(Record::decode(key, value.as_deref()).unwrap(), *time);
        }
        self.step(Groups::resume);
    }

    /// The group must be at rest, since a classic rebalance is not stored.
    fn assert_replays_alike(&mut self) {
        let state = |rig: &mut Self| {
            (rig.call(GroupAction::Describe), rig.offsets(), rig.groups.size_bytes)
        };
        let live = state(self);
        self.fail_over();
        assert_eq!(state(self), live);
        self.compact();
        self.fail_over();
        assert_eq!(state(self), live);
    }

    fn describe(&mut self) -> GroupDescription {
        let Ok(GroupReply::Described(group)) = self.call(GroupAction::Describe) else { panic!() };
        group
    }

    fn state(&mut self) -> String {
        self.describe().summary.state
    }

    fn commit(
        &mut self,
        member: Option<&MemberRef>,
        topic: &str,
        offset: i64,
    ) -> Result<(), ErrorCode> {
        let offsets =
            vec![(first_of(topic), Committed { offset: Offset(offset), ..Committed::default() })];
        only(self.call(GroupAction::Commit { member: member.cloned(), offsets }))
    }

    /// Each as `topic=offset`.
    fn offsets(&mut self) -> Vec<String> {
        let Ok(GroupReply::Offsets(all)) = self.call(GroupAction::Offsets {
            member: None,
            partitions: None,
            must_be_stable: false,
        }) else {
            panic!()
        };
        all.into_iter().map(|(it, at)| format!("{}={}", it.topic, at.unwrap().offset)).collect()
    }
}

fn first_of(topic: &str) -> NamedPartition {
    NamedPartition { topic: topic.into(), index: 0 }
}

fn only(reply: Reply) -> Result<(), ErrorCode> {
    let GroupReply::Each(mut results) = reply? else { panic!() };
    results.remove(0).map_err(|why| why.code)
}

#[test]
fn a_group_hashes_as_a_java_string_does() {
    // "polygenelubricants" has the one hash with no opposite.
    let partitions =
        ["", "a", "test-group", "😀", "polygenelubricants"].map(|name| partition_of(name, 50));
    assert_eq!(partitions, [0, 47, 12, 49, 0]);
}

#[test]
fn a_record_of_an_unknown_kind_or_version_is_refused_by_number() {
    assert_eq!(Record::decode(&[0, 99, 0, 0], None), Err(Unreadable::Kind(99)));
    assert_eq!(Record::decode(&[0, 2, 0, 0], Some(&[0, 5])), Err(Unreadable::Version(5)));
    assert_eq!(Record::decode(&[0, 2, 0, 0], Some(&[0, 4, 9])), Err(Unreadable::Malformed));
}
