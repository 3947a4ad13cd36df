//! A group's committed offsets. They change only by applying a record, live and in a replay alike.
//!
//! An offset in a transaction is *staged* until its marker. Of all that come to count, the last in
//! the log wins, since that is the one that compaction keeps.

use std::collections::{BTreeMap, BTreeSet};

use super::record::{Change, StoredOffset};
use super::step::invalid;
use super::{ENTRY_BYTES, Step};
use crate::metadata::{Topic, View};
use crate::request::{Committed, NamedPartition, Verdict};
use crate::{ErrorCode, ProducerId, Refusal, Timestamp, quoted};

/// Of the records of one commit. Each repeats the names of its group and its topic.
const MAX_COMMIT_BYTES: usize = 32 << 20;

/// Which offsets the members may still want.
pub(super) enum Usage {
    /// There are no members.
    Idle {
        since: Timestamp,
    },
    Topics(BTreeSet<String>),
    /// It cannot be told, or is about to change.
    Any,
}

#[derive(Debug, Default)]
pub(super) struct Offsets {
    stored: BTreeMap<NamedPartition, StoredOffset>,
    /// In the order of the log, and all later than what is stored.
    staged: BTreeMap<NamedPartition, Vec<(ProducerId, StoredOffset)>>,
    size_bytes: usize,
}

fn size_of(partition: &NamedPartition, committed: &Committed) -> usize {
    ENTRY_BYTES + partition.topic.len() + committed.metadata.len()
}

fn topic_of<'a>(view: &'a View, partition: &NamedPartition) -> Result<&'a Topic, Refusal> {
    let NamedPartition { topic, index } = partition;
    let has_it = |topic: &&Topic| (*index as usize) < topic.partitions.len();
    view.topic_named(topic).map(AsRef::as_ref).filter(has_it).ok_or_else(|| {
        let message = format!("there is no partition {index} of {}", quoted(topic));
        Refusal::new(ErrorCode::UnknownTopicOrPartition, message)
    })
}

fn has_topic(stored: &StoredOffset, view: &View) -> bool {
    stored.committed.topic_id.is_some_and(|id| view.topic(id).is_some())
}

/// A topic that is merely absent may be newer than this broker's metadata.
fn lost_its_topic(committed: &Committed, view: &View) -> bool {
    committed.topic_id.is_some_and(|id| view.topic(id).is_none() && view.was_deleted(id))
}

impl Offsets {
    pub(super) fn is_empty(&self) -> bool {
        self.stored.is_empty() && self.staged.is_empty()
    }

    pub(super) fn size_bytes(&self) -> usize {
        self.size_bytes
    }

    pub(super) fn is_staged(&self, partition: &NamedPartition) -> bool {
        self.staged.contains_key(partition)
    }

    pub(super) fn stage(&mut self, partition: NamedPartition, by: ProducerId, new: StoredOffset) {
        self.unstage(&partition, |_, producer| producer == by);
        self.size_bytes += size_of(&partition, &new.committed);
        self.staged.entry(partition).or_default().push((by, new));
    }

    /// Takes out those whose place and producer `goes` holds for, and returns the last.
    fn unstage(
        &mut self,
        partition: &NamedPartition,
        goes: impl Fn(usize, ProducerId) -> bool,
    ) -> Option<StoredOffset> {
        let (staged, mut places) = (self.staged.get_mut(partition)?, 0..);
        let gone = staged.extract_if(.., |(by, _)| places.next().is_some_and(|at| goes(at, *by)));
        let last =
            gone.inspect(|(_, it)| self.size_bytes -= size_of(partition, &it.committed)).last();
        if staged.is_empty() {
            self.staged.remove(partition);
        }
        last.map(|(_, offset)| offset)
    }

    pub(super) fn conclude(&mut self, producer: ProducerId, verdict: Verdict) {
        let own = self.staged.iter().filter_map(|(partition, staged)| {
            Some((partition.clone(), staged.iter().position(|(by, _)| *by == producer)?))
        });
        for (partition, own) in own.collect::<Vec<_>>() {
            if verdict == Verdict::Commit {
                let winner = self.unstage(&partition, |place, _| place <= own);
                self.store(partition, winner);
            } else {
                self.unstage(&partition, |place, _| place == own);
            }
        }
    }

    pub(super) fn apply(&mut self, partition: NamedPartition, stored: Option<StoredOffset>) {
        self.unstage(&partition, |_, _| true);
        self.store(partition, stored);
    }

    fn store(&mut self, partition: NamedPartition, stored: Option<StoredOffset>) {
        if let Some(old) = self.stored.remove(&partition) {
            self.size_bytes -= size_of(&partition, &old.committed);
        }
        if let Some(new) = stored {
            self.size_bytes += size_of(&partition, &new.committed);
            self.stored.insert(partition, new);
        }
    }

    fn remove(&mut self, partition: NamedPartition, step: &mut Step<'_>) {
        step.write(Change::Offset(partition.clone(), None));
        self.apply(partition, None);
    }

    pub(super) fn commit(
        &mut self,
        offsets: Vec<(NamedPartition, Committed)>,
        staged_by: Option<ProducerId>,
        step: &mut Step<'_>,
    ) -> Vec<Result<(), Refusal>> {
        let too_much = |message| Refusal::new(ErrorCode::InvalidCommitOffsetSize, message);
        let record_bytes = |(partition, committed): &(NamedPartition, Committed)| {
            64 + step.group.len() + partition.topic.len() + committed.metadata.len()
        };
        let fits = offsets.iter().map(record_bytes).sum::<usize>() <= MAX_COMMIT_BYTES;
        let commit_one = |(partition, mut committed): (NamedPartition, Committed)| {
            if lost_its_topic(&committed, step.view) {
                return Err(Refusal::new(ErrorCode::UnknownTopicId, "the topic has been deleted"));
            }
            let (topic, limit) =
                (topic_of(step.view, &partition)?, step.settings.max_metadata_bytes);
            if *committed.topic_id.get_or_insert(topic.id) != topic.id {
                let message = format!("topic {} has another id here", topic.name);
                return Err(Refusal::new(ErrorCode::UnknownTopicOrPartition, message));
            }
            if committed.metadata.len() > limit {
                let message = format!("offset.metadata.max.bytes is {limit}");
                return Err(Refusal::new(ErrorCode::OffsetMetadataTooLarge, message));
            }
            if !fits {
                return Err(too_much(format!("a commit may take {} MiB", MAX_COMMIT_BYTES >> 20)));
            }
            let is_larger = |old: &StoredOffset| {
                committed.metadata.len() > old.committed.metadata.len().max(64)
            };
            if self.stored.get(&partition).is_none_or(is_larger) {
                step.check_room().map_err(|refusal| too_much(refusal.message))?;
            }
            committed.leader_epoch.take_if(|epoch| epoch.0 < 0);
            let new = StoredOffset { committed, time: step.wall_clock };
            step.write(Change::Offset(partition.clone(), Some(new.clone())));
            match staged_by {
                Some(producer) => self.stage(partition, producer, new),
                None => self.apply(partition, Some(new)),
            }
            Ok(())
        };
        offsets.into_iter().map(commit_one).collect()
    }

    pub(super) fn fetch(
        &self,
        partitions: Option<Vec<NamedPartition>>,
        view: &View,
    ) -> Result<Vec<(NamedPartition, Option<Committed>)>, Refusal> {
        let committed =
            |stored: &StoredOffset| has_topic(stored, view).then(|| stored.committed.clone());
        let Some(partitions) = partitions else {
            let all = self
                .stored
                .iter()
                .map(|(partition, stored)| (partition.clone(), committed(stored)));
            return Ok(all.filter(|(_, committed)| committed.is_some()).collect());
        };
        // A short request could otherwise ask for long metadata a great many times.
        let metadata = partitions.iter().filter_map(|it| self.stored.get(it));
        if metadata.map(|it| it.committed.metadata.len()).sum::<usize>() > self.size_bytes {
            return Err(invalid("a partition is named many times"));
        }
        let mut found = partitions.iter().filter_map(|it| self.stored.get(it));
        if found.any(|it| !has_topic(it, view) && !lost_its_topic(&it.committed, view)) {
            let message = "the coordinator has not heard of a topic that the group has read";
            return Err(Refusal::new(ErrorCode::CoordinatorLoadInProgress, message));
        }
        let with_offset = |partition| {
            let found = self.stored.get(&partition).and_then(committed);
            (partition, found)
        };
        Ok(partitions.into_iter().map(with_offset).collect())
    }

    pub(super) fn delete(
        &mut self,
        partitions: Vec<NamedPartition>,
        usage: &Usage,
        step: &mut Step<'_>,
    ) -> Result<Vec<Result<(), Refusal>>, Refusal> {
        let in_use = match usage {
            Usage::Idle { .. } => &BTreeSet::new(),
            Usage::Topics(topics) => topics,
            Usage::Any => {
                return Err(Refusal::new(ErrorCode::NonEmptyGroup, "the group has members"));
            }
        };
        let delete_one = |partition: NamedPartition| {
            topic_of(step.view, &partition)?;
            if in_use.contains(&partition.topic) {
                let message = format!("the group's members read {}", partition.topic);
                return Err(Refusal::new(ErrorCode::GroupSubscribedToTopic, message));
            }
            if self.stored.contains_key(&partition) || self.is_staged(&partition) {
                self.remove(partition, step);
            }
            Ok(())
        };
        Ok(partitions.into_iter().map(delete_one).collect())
    }

    pub(super) fn expire(&mut self, usage: &Usage, step: &mut Step<'_>) {
        let (view, now, retention_ms) = (step.view, step.wall_clock, step.settings.retention_ms);
        let has_expired = |(partition, stored): &(&NamedPartition, &StoredOffset)| {
            let unused_since = match usage {
                Usage::Idle { since } => Some(stored.time.max(*since)),
                Usage::Topics(topics) => {
                    (!topics.contains(&partition.topic)).then_some(stored.time)
                }
                Usage::Any => None,
            };
            lost_its_topic(&stored.committed, view)
                || unused_since.is_some_and(|it| now.millis_since(it) >= retention_ms)
        };
        let expired = self.stored.iter().filter(has_expired).map(|(partition, _)| partition);
        for partition in Vec::from_iter(expired.filter(|it| !self.is_staged(it)).cloned()) {
            self.remove(partition, step);
        }
    }

    pub(super) fn clear(&mut self, step: &mut Step<'_>) {
        for partition in BTreeSet::from_iter(self.stored.keys().chain(self.staged.keys()).cloned())
        {
            self.remove(partition, step);
        }
    }
}
