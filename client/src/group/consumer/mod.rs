//! A member of a group, as the application sees it.
//!
//! Each await here may be cancelled, so whatever is under way is kept in a field.

mod committing;
mod starting;

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::time::Instant;

use chiplog_core::request::{Beat, Enlistment, ProducerRef};
use chiplog_core::{Offset, PartitionId, TopicId};
use tokio::sync::{mpsc, oneshot, watch};
use tokio::task::{JoinHandle, JoinSet};

use self::committing::{next_commit, outcome_of, unless_lost};
use super::commits::{self, Commit};
use super::heartbeat::{Membership, Standing};
use super::placing::{Found, Wish};
use super::{Commits, TopicPartition, sleep_until};
use crate::{ConsumedRecord, Consumer, Error, Position, Result, clock};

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

struct Held {
    topic_id: TopicId,
    /// What the group is believed to have.
    committed: Option<i64>,
    /// Where it was placed, if not by the group's offset. A rewind must not apply the policy anew.
    began: Option<Offset>,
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
    unplaced: BTreeMap<TopicPartition, Wish>,
    last_token: u64,
    /// One look-up at most.
    placing: JoinSet<(Vec<Found>, Option<Error>)>,
    unplaceable_since: Option<Instant>,
    /// Those that the application has been warned of.
    revoking: Vec<TopicPartition>,
    parting_commit: Option<oneshot::Receiver<Result<()>>>,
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
            last_token: 0,
            placing: JoinSet::new(),
            unplaceable_since: None,
            revoking: Vec::new(),
            parting_commit: None,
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
            if let Some(Ok(found)) = self.placing.try_join_next() {
                self.place(found)?;
            }
            if !self.unplaced.is_empty() && self.placing.is_empty() {
                self.begin_placing();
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
                    Some(Ok(found)) = self.placing.join_next() => {
                        self.place(found)?;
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
        outcome_of(&mut self.send_commit(offsets)?).await
    }

    /// Reads one of its partitions from `position`.
    pub async fn seek(&mut self, partition: &TopicPartition, position: Position) -> Result<()> {
        self.check_held(partition)?;
        self.consumer.assign(&partition.topic, partition.partition, position).await?;
        self.unplaced.remove(partition);
        let began = self.position(partition).map(Offset);
        self.held.entry(partition.clone()).and_modify(|held| held.began = began);
        Ok(())
    }

    /// Goes back to the group's offset in each of its partitions, as after an aborted transaction.
    /// Where the group has none, it goes back to where it began.
    pub fn rewind(&mut self) {
        for partition in Vec::from_iter(self.held.keys().cloned()) {
            self.consumer.unassign(&partition.topic, partition.partition);
            self.unplace(&partition, true);
        }
    }

    /// What sends its positions to a transaction. `None` if it has none.
    pub(crate) fn stage(
        &self,
        transaction: &Enlistment,
        producer: ProducerRef,
    ) -> Result<Option<impl Future<Output = Result<()>> + use<>>> {
        let offsets = self.with_ids(&self.positions(self.held.keys()))?;
        let (membership, losses) = (self.membership.clone(), self.losses);
        let transaction = Some((transaction.clone(), producer));
        let has_any = !offsets.is_empty();
        Ok(has_any.then_some(async move {
            commits::send(&membership, losses, &offsets, transaction).await
        }))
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

        let mut assigned = Vec::new();
        for (id, topic) in standing.target.iter().filter(|(id, _)| standing.held.insert(**id)) {
            let partition = TopicPartition::new(topic.clone(), id.index);
            self.held.insert(
                partition.clone(),
                Held { topic_id: id.topic, committed: None, began: None },
            );
            self.unplace(&partition, self.commits != Commits::External);
            assigned.push(partition);
        }
        assigned.sort();
        (!assigned.is_empty()).then_some(Ok(Event::Assigned(assigned)))
    }

    /// The partitions go even if their commit fails.
    async fn release(&mut self) -> Result<()> {
        if matches!(self.commits, Commits::Automatic(_)) && self.parting_commit.is_none() {
            self.parting_commit = Some(self.send_commit(&self.positions(self.revoking.iter()))?);
        }
        let committed = match &mut self.parting_commit {
            Some(commit) => outcome_of(commit).await.or_else(unless_lost),
            None => Ok(()),
        };
        self.parting_commit = None;
        if self.standing.borrow().losses != self.losses {
            self.revoking.clear();
            return Ok(());
        }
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
}

impl Held {
    fn id(&self, partition: &TopicPartition) -> PartitionId {
        PartitionId { topic: self.topic_id, index: partition.partition }
    }
}

impl fmt::Debug for GroupConsumer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("GroupConsumer")
            .field("group", &self.membership.coordinator.group)
            .finish_non_exhaustive()
    }
}
