//! The records of `__consumer_offsets`, in the format of Kafka 4, so that its tools read them.
//!
//! This is a stored format. A key begins with its kind and a value with its version. `None` is a
//! tombstone.

use std::collections::BTreeSet;
use std::time::Duration;

use bytes::Bytes;

use super::codec::{Reader, Unreadable, Writer};
use crate::request::{Committed, NamedPartition};
use crate::{LeaderEpoch, Offset, PartitionId, Timestamp, TopicId};

const OFFSET: i16 = 1;
const CLASSIC: i16 = 2;
const EPOCH: i16 = 3;
const PROFILE: i16 = 5;
const TARGET_EPOCH: i16 = 6;
const TARGET: i16 = 7;
const CURRENT: i16 = 8;

pub(super) type Partitions = BTreeSet<PartitionId>;

#[derive(Clone, Debug, PartialEq)]
pub struct Record {
    pub(super) group: String,
    pub(super) change: Change,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Change {
    Offset(NamedPartition, Option<StoredOffset>),
    Classic(Option<StoredClassic>),
    Consumer(ConsumerChange),
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct StoredOffset {
    pub(super) committed: Committed,
    pub(super) time: Timestamp,
}

/// A classic group that is stable or empty.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct StoredClassic {
    pub(super) protocol_type: String,
    pub(super) generation: i32,
    pub(super) protocol: Option<String>,
    pub(super) leader: Option<String>,
    pub(super) since: Timestamp,
    /// Each with its id and its subscription.
    pub(super) members: Vec<(String, ClassicProfile, Bytes)>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct ClassicProfile {
    pub(super) instance: Option<String>,
    pub(super) client_id: String,
    pub(super) host: String,
    pub(super) rebalance_timeout: Duration,
    pub(super) session_timeout: Duration,
    pub(super) assignment: Bytes,
}

/// A string is a member's id.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum ConsumerChange {
    /// With a hash of the subscribed topics' ids and sizes.
    Epoch(Option<(i32, i64)>),
    Profile(String, Option<Profile>),
    TargetEpoch(Option<i32>),
    Target(String, Option<Partitions>),
    Current(String, Option<Current>),
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Profile {
    pub(super) instance: Option<String>,
    pub(super) rack: Option<String>,
    pub(super) client_id: String,
    pub(super) host: String,
    pub(super) topics: BTreeSet<String>,
    pub(super) pattern: Option<String>,
    pub(super) rebalance_timeout: Duration,
    pub(super) assignor: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Current {
    pub(super) epoch: i32,
    pub(super) previous_epoch: i32,
    /// Another member still has a part of its target.
    pub(super) is_waiting: bool,
    pub(super) assigned: Partitions,
    pub(super) revoking: Partitions,
}

impl ConsumerChange {
    pub(super) fn is_tombstone(&self) -> bool {
        matches!(
            self,
            Self::Epoch(None)
                | Self::Profile(_, None)
                | Self::TargetEpoch(None)
                | Self::Target(_, None)
                | Self::Current(_, None)
        )
    }
}

fn version_of(kind: i16) -> i16 {
    if matches!(kind, OFFSET | CLASSIC) { 4 } else { 0 }
}

impl Record {
    /// The key and the value.
    pub fn encode(&self) -> (Vec<u8>, Option<Vec<u8>>) {
        fn value<T>(
            kind: i16,
            content: &Option<T>,
            write: fn(&mut Writer, &T),
        ) -> (i16, Option<Vec<u8>>) {
            let encode = |content| {
                let mut writer = Writer::default();
                write(writer.i16(version_of(kind)), content);
                writer.0
            };
            (kind, content.as_ref().map(encode))
        }
        let mut rest = Writer::default();
        let (kind, value) = match &self.change {
            Change::Offset(partition, stored) => {
                rest.plain_text(&partition.topic).i32(partition.index);
                value(OFFSET, stored, write_offset)
            }
            Change::Classic(stored) => value(CLASSIC, stored, write_classic),
            Change::Consumer(ConsumerChange::Epoch(epoch)) => {
                value(EPOCH, epoch, |w, (epoch, hash)| {
                    w.i32(*epoch).tag_0(&hash.to_be_bytes());
                })
            }
            Change::Consumer(ConsumerChange::TargetEpoch(epoch)) => {
                value(TARGET_EPOCH, epoch, |w, epoch| {
                    w.i32(*epoch).no_tags();
                })
            }
            Change::Consumer(ConsumerChange::Profile(member, profile)) => {
                rest.plain_text(member);
                value(PROFILE, profile, write_profile)
            }
            Change::Consumer(ConsumerChange::Target(member, target)) => {
                rest.plain_text(member);
                value(TARGET, target, |w, target| {
                    write_partitions(w, target).no_tags();
                })
            }
            Change::Consumer(ConsumerChange::Current(member, current)) => {
                rest.plain_text(member);
                value(CURRENT, current, write_current)
            }
        };
        let mut key = Writer::default();
        key.i16(kind).plain_text(&self.group).raw(&rest.0);
        (key.0, value)
    }

    pub fn decode(key: &[u8], value: Option<&[u8]>) -> Result<Self, Unreadable> {
        fn read<T>(
            kind: i16,
            value: Option<&[u8]>,
            read: fn(&mut Reader<'_>) -> Result<T, Unreadable>,
        ) -> Result<Option<T>, Unreadable> {
            let Some(mut reader) = value.map(Reader) else { return Ok(None) };
            match reader.i16()? {
                version if version == version_of(kind) => read(&mut reader).map(Some),
                version => Err(Unreadable::Version(version)),
            }
        }
        let mut key = Reader(key);
        let (kind, group) = (key.i16()?, key.plain_text()?);
        let change = match kind {
            OFFSET => {
                let partition = NamedPartition { topic: key.plain_text()?, index: key.i32()? };
                Change::Offset(partition, read(kind, value, read_offset)?)
            }
            CLASSIC => Change::Classic(read(kind, value, read_classic)?),
            _ => Change::Consumer(match kind {
                EPOCH => {
                    ConsumerChange::Epoch(read(kind, value, |r| Ok((r.i32()?, r.tags()?.i64()?)))?)
                }
                TARGET_EPOCH => ConsumerChange::TargetEpoch(read(kind, value, |r| r.i32())?),
                PROFILE => {
                    ConsumerChange::Profile(key.plain_text()?, read(kind, value, read_profile)?)
                }
                TARGET => {
                    ConsumerChange::Target(key.plain_text()?, read(kind, value, read_partitions)?)
                }
                CURRENT => {
                    ConsumerChange::Current(key.plain_text()?, read(kind, value, read_current)?)
                }
                _ => return Err(Unreadable::Kind(kind)),
            }),
        };
        Ok(Self { group, change })
    }
}

fn millis(duration: Duration) -> i32 {
    duration.as_millis().try_into().unwrap_or(i32::MAX)
}

fn read_duration(r: &mut Reader<'_>) -> Result<Duration, Unreadable> {
    Ok(Duration::from_millis(r.i32()?.max(0) as u64))
}

fn write_offset(w: &mut Writer, StoredOffset { committed, time }: &StoredOffset) {
    w.i64(committed.offset.0).i32(committed.leader_epoch.map_or(-1, |epoch| epoch.0));
    w.bytes(&committed.metadata).i64(time.0).tag_0(&committed.topic_id.unwrap_or_default().0);
}

fn read_offset(r: &mut Reader<'_>) -> Result<StoredOffset, Unreadable> {
    let (offset, epoch, metadata, time) =
        (Offset(r.i64()?), r.i32()?, r.text()?, Timestamp(r.i64()?));
    let (leader_epoch, topic_id) =
        ((epoch >= 0).then_some(LeaderEpoch(epoch)), Some(TopicId(r.tags()?.raw()?)));
    Ok(StoredOffset { committed: Committed { offset, leader_epoch, metadata, topic_id }, time })
}

fn write_classic(w: &mut Writer, group: &StoredClassic) {
    w.bytes(&group.protocol_type).i32(group.generation);
    w.optional(&group.protocol).optional(&group.leader).i64(group.since.0);
    w.each(&group.members, |w, (id, member, subscription)| {
        w.bytes(id).optional(&member.instance).bytes(&member.client_id).bytes(&member.host);
        w.i32(millis(member.rebalance_timeout)).i32(millis(member.session_timeout));
        w.bytes(subscription).bytes(&member.assignment).no_tags()
    });
    w.no_tags();
}

fn read_classic(r: &mut Reader<'_>) -> Result<StoredClassic, Unreadable> {
    let member = |r: &mut Reader<'_>| {
        let (id, instance, client_id, host) = (r.text()?, r.optional()?, r.text()?, r.text()?);
        let (rebalance_timeout, session_timeout) = (read_duration(r)?, read_duration(r)?);
        let (subscription, assignment, _) = (r.bytes()?, r.bytes()?, r.tags()?);
        let profile = ClassicProfile {
            instance,
            client_id,
            host,
            rebalance_timeout,
            session_timeout,
            assignment,
        };
        Ok((id, profile, subscription))
    };
    Ok(StoredClassic {
        protocol_type: r.text()?,
        generation: r.i32()?,
        protocol: r.optional()?,
        leader: r.optional()?,
        since: Timestamp(r.i64()?),
        members: r.each(member)?,
    })
}

fn write_profile(w: &mut Writer, member: &Profile) {
    w.optional(&member.instance)
        .optional(&member.rack)
        .bytes(&member.client_id)
        .bytes(&member.host);
    w.each(&member.topics, |w, topic| w.bytes(topic)).optional(&member.pattern);
    w.i32(millis(member.rebalance_timeout)).optional(&member.assignor).no_tags();
}

fn read_profile(r: &mut Reader<'_>) -> Result<Profile, Unreadable> {
    Ok(Profile {
        instance: r.optional()?,
        rack: r.optional()?,
        client_id: r.text()?,
        host: r.text()?,
        topics: r.each(Reader::text)?,
        pattern: r.optional()?,
        rebalance_timeout: read_duration(r)?,
        assignor: r.optional()?,
    })
}

const STABLE: u8 = 0;
const REVOKING: u8 = 1;
const WAITING: u8 = 2;

fn write_current(w: &mut Writer, current: &Current) {
    let state = match (current.revoking.is_empty(), current.is_waiting) {
        (false, _) => REVOKING,
        (true, true) => WAITING,
        (true, false) => STABLE,
    };
    w.i32(current.epoch).i32(current.previous_epoch).raw(&[state]);
    write_partitions(write_partitions(w, &current.assigned), &current.revoking).no_tags();
}

fn read_current(r: &mut Reader<'_>) -> Result<Current, Unreadable> {
    Ok(Current {
        epoch: r.i32()?,
        previous_epoch: r.i32()?,
        is_waiting: r.raw()? == [WAITING],
        assigned: read_partitions(r)?,
        revoking: read_partitions(r)?,
    })
}

fn write_partitions<'w>(w: &'w mut Writer, partitions: &Partitions) -> &'w mut Writer {
    let all = Vec::from_iter(partitions);
    w.each(Vec::from_iter(all.chunk_by(|a, b| a.topic == b.topic)), |w, of_topic| {
        w.raw(&of_topic[0].topic.0).each(of_topic, |w, id| w.i32(id.index as i32)).no_tags()
    })
}

fn read_partitions(r: &mut Reader<'_>) -> Result<Partitions, Unreadable> {
    let topics: Vec<Vec<_>> = r.each(|r| {
        let topic = TopicId(r.raw()?);
        let ids = r.each(|r| Ok(PartitionId { topic, index: r.i32()? as u32 }))?;
        r.tags().map(|_| ids)
    })?;
    Ok(topics.into_iter().flatten().collect())
}
