//! A member of a group, as the application sees it.
//!
//! Each await here may be cancelled, so whatever is half done is kept in a field and done again.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use chiplog_core::request::{Beat, Committed};
use chiplog_core::{Offset, PartitionId, TopicId};
use tokio::sync::{mpsc, oneshot, watch};
use tokio::task::JoinHandle;

use super::commits::{self, Commit};
use super::coordinator::committed;
use super::heartbeat::{Membership, Standing};
use super::{Commits, TopicPartition};
use crate::{ConsumedRecord, Consumer, Error, ErrorKind, Position, Result, clock};

/// What [`GroupConsumer::next`] gives.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Event {
    /// The next record of one of its partitions.
    Record(ConsumedRecord),
    /// These are now its own. They are read from the next call on, so there is time to seek.
    Assigned(Vec<TopicPartition>),
    /// These go to another member at the next call. Until then their offsets can be committed.
    Revoking(Vec<TopicPartition>),
    /// The group has gone on without this member, and others may be reading these already. It joins
    /// again by itself.
    Lost(Vec<TopicPartition>),
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Start {
    Committed,
    Reset,
}

struct Held {
    topic_id: TopicId,
    /// What the group is believed to have.
    committed: Option<i64>,
}

/// Reads its share of a group's partitions. Each record goes to one member at a time, and at least
/// once if offsets are committed only after their records are dealt with.
///
/// Dropping it leaves the group, and commits nothing.
pub struct GroupConsumer {
    consumer: Consumer,
    membership: Arc<Membership>,
    standing: watch::Receiver<Standing>,
    must_review: bool,
    losses: u64,
    held: BTreeMap<TopicPartition, Held>,
    /// Those that are held and not read yet.
    unplaced: BTreeMap<TopicPartition, Start>,
    /// Those that the application has been warned of.
    revoking: Vec<TopicPartition>,
    commits: Commits,
    reset: Option<Position>,
    commit_at: Option<Instant>,
    automatic_commit: Option<oneshot::Receiver<Result<()>>>,
    committer: mpsc::UnboundedSender<Commit>,
    heartbeat: (oneshot::Sender<()>, JoinHandle<()>),
}

impl GroupConsumer {
    pub(super) fn new(
        consumer: Consumer,
        membership: Arc<Membership>,
        wishes: Beat,
        commits: Commits,
        reset: Option<Position>,
    ) -> Self {
        let ((stop, stopped), (committer, to_commit)) =
            (oneshot::channel(), mpsc::unbounded_channel());
        tokio::spawn(commits::send_all(membership.clone(), to_commit));
        Self {
            consumer,
            standing: membership.standing.subscribe(),
            heartbeat: (stop, tokio::spawn(membership.clone().keep(wishes, stopped))),
            membership,
            must_review: true,
            losses: 0,
            held: BTreeMap::new(),
            unplaced: BTreeMap::new(),
            revoking: Vec::new(),
            commit_at: next_commit(commits),
            commits,
            reset,
            automatic_commit: None,
            committer,
        }
    }

    /// Waits for a record, or for news of its partitions. It is safe to cancel, and the consumer can
    /// be used on after an error, as [`Consumer::next`] describes.
    pub async fn next(&mut self) -> Result<Event> {
        loop {
            if !self.revoking.is_empty() {
                self.release().await?;
            }
            if self.must_review || self.standing.has_changed().unwrap_or(true) {
                let event = self.review();
                self.must_review = event.is_some();
                if let Some(event) = event {
                    return event;
                }
            }
            if !self.unplaced.is_empty() {
                self.place().await?;
                continue;
            }
            if self.commit_at.is_some_and(|at| at <= clock::now()) {
                self.commit_in_background()?;
            }
            let record = match self.consumer.try_next().transpose() {
                Some(record) => record,
                None => tokio::select! {
                    biased;
                    _ = self.standing.changed() => {
                        self.must_review = true;
                        continue;
                    }
                    record = self.consumer.next() => record,
                    () = sleep_until(self.commit_at) => continue,
                },
            };
            match record {
                Ok(record) => return Ok(Event::Record(record)),
                Err(error) => self.recover(error)?,
            }
        }
    }

    /// Commits its position in each partition, and returns once the in-sync replicas have synced that.
    pub async fn commit(&mut self) -> Result<()> {
        self.commit_offsets(&self.positions(self.held.keys())).await
    }

    /// Commits these, each the offset of the next record to read. The partitions must be its own.
    pub async fn commit_offsets(&mut self, offsets: &[(TopicPartition, i64)]) -> Result<()> {
        let stopped = |_| Err(Error::new(ErrorKind::Closed, "the runtime is shutting down"));
        self.send_commit(offsets)?.await.unwrap_or_else(stopped)
    }

    /// Reads one of its partitions from `position`.
    pub async fn seek(&mut self, partition: &TopicPartition, position: Position) -> Result<()> {
        self.check_held(partition)?;
        self.consumer.assign(&partition.topic, partition.partition, position).await?;
        self.unplaced.remove(partition);
        Ok(())
    }

    /// Its partitions, in order.
    pub fn assignment(&self) -> impl Iterator<Item = &TopicPartition> {
        self.held.keys()
    }

    /// The offset from which one of its partitions' next record will come, once that is known.
    pub fn position(&self, partition: &TopicPartition) -> Option<i64> {
        self.consumer.position(&partition.topic, partition.partition)
    }

    /// Commits if that is automatic, counting every record that it has given, and leaves the group.
    pub async fn close(mut self) -> Result<()> {
        let committed = match self.commits {
            Commits::Automatic(_) => self.commit().await,
            Commits::Manual | Commits::External => Ok(()),
        };
        let (stop, task) = self.heartbeat;
        drop(stop);
        let _ = task.await;
        committed
    }

    /// Takes one step towards what the coordinator has said.
    fn review(&mut self) -> Option<Result<Event>> {
        self.standing.mark_unchanged();
        let (membership, mut event) = (self.membership.clone(), None);
        membership.standing.send_if_modified(|standing| {
            event = self.follow(standing);
            false
        });
        event
    }

    fn follow(&mut self, standing: &mut Standing) -> Option<Result<Event>> {
        if std::mem::replace(&mut self.losses, standing.losses) != standing.losses
            && !self.held.is_empty()
        {
            let lost = Vec::from_iter(self.held.keys().cloned());
            lost.iter().for_each(|partition| _ = self.forget(partition));
            return Some(Ok(Event::Lost(lost)));
        }
        if let Some(error) = standing.ended.clone().or_else(|| standing.trouble.take()) {
            return Some(Err(error));
        }
        let goes = |(partition, held): &(&TopicPartition, &Held)| {
            !standing.target.contains_key(&held.id(partition))
        };
        self.revoking =
            self.held.iter().filter(goes).map(|(partition, _)| partition.clone()).collect();
        if !self.revoking.is_empty() {
            return Some(Ok(Event::Revoking(self.revoking.clone())));
        }
        let start = if self.commits == Commits::External { Start::Reset } else { Start::Committed };
        let mut assigned = Vec::new();
        for (id, topic) in standing.target.iter().filter(|(id, _)| standing.held.insert(**id)) {
            let partition = TopicPartition::new(topic.clone(), id.index);
            self.held.insert(partition.clone(), Held { topic_id: id.topic, committed: None });
            self.unplaced.insert(partition.clone(), start);
            assigned.push(partition);
        }
        assigned.sort();
        (!assigned.is_empty()).then_some(Ok(Event::Assigned(assigned)))
    }

    /// The partitions go even if their commit fails.
    async fn release(&mut self) -> Result<()> {
        let committed = match self.commits {
            Commits::Automatic(_) => {
                self.commit_offsets(&self.positions(self.revoking.iter())).await
            }
            Commits::Manual | Commits::External => Ok(()),
        };
        let gone: Vec<_> =
            std::mem::take(&mut self.revoking).iter().filter_map(|it| self.forget(it)).collect();
        self.membership.standing.send_if_modified(|standing| {
            gone.iter().for_each(|id| _ = standing.held.remove(id));
            false
        });
        self.membership.beat_now.notify_one();
        committed
    }

    fn forget(&mut self, partition: &TopicPartition) -> Option<PartitionId> {
        self.consumer.unassign(&partition.topic, partition.partition);
        self.unplaced.remove(partition);
        Some(self.held.remove(partition)?.id(partition))
    }

    /// Begins to read one topic's new partitions.
    async fn place(&mut self) -> Result<()> {
        let Some(topic) = self.unplaced.keys().next().map(|it| it.topic.clone()) else {
            return Ok(());
        };
        let of_topic = || self.unplaced.iter().take_while(|(it, _)| it.topic == topic);
        let asked: Vec<_> = of_topic()
            .filter(|(_, start)| **start == Start::Committed)
            .map(|(it, _)| it.named())
            .collect();
        let mut known = BTreeMap::new();
        if !asked.is_empty() {
            known.extend(self.membership.coordinator.offsets(Some(asked)).await?);
        }
        let partitions = Vec::from_iter(of_topic().map(|(it, _)| it.clone()));
        let unknown = Vec::from_iter(
            partitions.iter().filter(|it| !known.contains_key(it)).map(|it| it.partition),
        );
        let client = &self.membership.coordinator.client;
        let to_reset = if self.reset.is_some() { &unknown[..] } else { &[] };
        let resolved =
            client.resolve(&topic, Some(to_reset), self.reset.unwrap_or(Position::Start)).await;
        match resolved {
            Ok((located, mut offsets)) => {
                offsets.extend(known.iter().map(|(it, offset)| (it.partition, Offset(*offset))));
                // This broker may not have heard yet that the topic has grown.
                if offsets
                    .iter()
                    .any(|(index, _)| *index as usize >= located.topic.partitions.len())
                {
                    tokio::time::sleep(Duration::from_millis(50)).await;
                    return Ok(());
                }
                self.consumer.assign_resolved(&topic, &located, &offsets);
            }
            // If the topic has been deleted, the next heartbeat takes it away.
            Err(error) if error.kind() == ErrorKind::NotFound => {
                self.membership.beat_now.notify_one();
                tokio::time::sleep(Duration::from_millis(50)).await;
                return Ok(());
            }
            Err(error) => return Err(error),
        }
        for partition in partitions {
            self.unplaced.remove(&partition);
            self.held
                .entry(partition.clone())
                .and_modify(|held| held.committed = known.get(&partition).copied());
        }
        match unknown.first().filter(|_| self.reset.is_none()) {
            Some(&index) => {
                let message = format!(
                    "it has no offset, and is not read until a seek ({} such in all)",
                    unknown.len()
                );
                Err(Error::new(ErrorKind::OffsetOutOfRange, message).in_partition(&topic, index))
            }
            None => Ok(()),
        }
    }

    /// Returns the error, unless the group or the reset policy deals with it.
    fn recover(&mut self, error: Error) -> Result<()> {
        match (error.kind(), error.partition()) {
            (ErrorKind::NotFound, _) => self.membership.beat_now.notify_one(),
            (ErrorKind::OffsetOutOfRange, Some(partition)) if self.reset.is_some() => {
                tracing::warn!("{error}; the reset policy applies");
                self.unplaced.extend(
                    self.held.contains_key(partition).then(|| (partition.clone(), Start::Reset)),
                );
            }
            _ => return Err(error),
        }
        Ok(())
    }

    /// One at a time. Returns the error of the last, if it had one.
    fn commit_in_background(&mut self) -> Result<()> {
        self.commit_at = next_commit(self.commits);
        match self.automatic_commit.as_mut().map(oneshot::Receiver::try_recv) {
            Some(Err(oneshot::error::TryRecvError::Empty)) => return Ok(()),
            Some(Ok(Err(error))) => {
                self.automatic_commit = None;
                self.held.values_mut().for_each(|held| held.committed = None);
                // Losing the membership has an event of its own.
                return if error.has_code(chiplog_core::ErrorCode::UnknownMemberId) {
                    Ok(())
                } else {
                    Err(error)
                };
            }
            _ => {}
        }
        let mut moved = self.positions(self.held.keys());
        moved.retain(|(partition, offset)| {
            self.held
                .get_mut(partition)
                .is_some_and(|held| held.committed.replace(*offset) != Some(*offset))
        });
        self.automatic_commit = Some(self.send_commit(&moved)?);
        Ok(())
    }

    fn positions<'a>(
        &self,
        partitions: impl Iterator<Item = &'a TopicPartition>,
    ) -> Vec<(TopicPartition, i64)> {
        let placed = partitions.filter(|partition| !self.unplaced.contains_key(partition));
        placed
            .filter_map(|partition| Some((partition.clone(), self.position(partition)?)))
            .collect()
    }

    fn check_held(&self, partition: &TopicPartition) -> Result<&Held> {
        let error = || Error::new(ErrorKind::InvalidInput, "it is not assigned to this member");
        self.held
            .get(partition)
            .ok_or_else(|| error().in_partition(&partition.topic, partition.partition))
    }

    fn send_commit(
        &self,
        offsets: &[(TopicPartition, i64)],
    ) -> Result<oneshot::Receiver<Result<()>>> {
        let with_id = |(partition, offset): &(TopicPartition, i64)| {
            let topic_id = Some(self.check_held(partition)?.topic_id);
            Ok((partition.clone(), Committed { topic_id, ..committed(*offset) }))
        };
        let (offsets, (done, outcome)) =
            (offsets.iter().map(with_id).collect::<Result<Vec<_>>>()?, oneshot::channel());
        match offsets.is_empty() {
            true => drop(done.send(Ok(()))),
            false => drop(self.committer.send(Commit { losses: self.losses, offsets, done })),
        }
        Ok(outcome)
    }
}

impl Held {
    fn id(&self, partition: &TopicPartition) -> PartitionId {
        PartitionId { topic: self.topic_id, index: partition.partition }
    }
}

fn next_commit(commits: Commits) -> Option<Instant> {
    let Commits::Automatic(every) = commits else { return None };
    Some(clock::now() + clock::bounded(every).max(Duration::from_millis(1)))
}

async fn sleep_until(time: Option<Instant>) {
    match time {
        Some(time) => tokio::time::sleep_until(time.into()).await,
        None => std::future::pending().await,
    }
}

impl fmt::Debug for GroupConsumer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("GroupConsumer")
            .field("group", &self.membership.coordinator.group)
            .finish_non_exhaustive()
    }
}
