//! Turns a member's positions into commits.

use std::time::{Duration, Instant};

use chiplog_core::ErrorCode;
use chiplog_core::request::Committed;
use tokio::sync::oneshot;

use super::{GroupConsumer, Held};
use crate::group::commits::Commit;
use crate::group::coordinator::committed;
use crate::group::{Commits, TopicPartition};
use crate::{Error, ErrorKind, Result, clock};

impl GroupConsumer {
    /// One at a time. Returns the error of the last, if it had one.
    pub(super) fn commit_in_background(&mut self) -> Result<()> {
        self.commit_at = next_commit(self.commits);
        match self.automatic_commit.as_mut().map(oneshot::Receiver::try_recv) {
            Some(Err(oneshot::error::TryRecvError::Empty)) => return Ok(()),
            Some(Ok(Err(error))) => {
                self.automatic_commit = None;
                self.held.values_mut().for_each(|held| held.committed = None);
                return unless_lost(error);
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

    pub(super) fn positions<'a>(
        &self,
        partitions: impl Iterator<Item = &'a TopicPartition>,
    ) -> Vec<(TopicPartition, i64)> {
        let placed = partitions.filter(|partition| !self.unplaced.contains_key(partition));
        placed
            .filter_map(|partition| Some((partition.clone(), self.position(partition)?)))
            .collect()
    }

    pub(super) fn check_held(&self, partition: &TopicPartition) -> Result<&Held> {
        let error = || Error::new(ErrorKind::InvalidInput, "it is not assigned to this member");
        self.held
            .get(partition)
            .ok_or_else(|| error().in_partition(&partition.topic, partition.partition))
    }

    pub(super) fn with_ids(
        &self,
        offsets: &[(TopicPartition, i64)],
    ) -> Result<Vec<(TopicPartition, Committed)>> {
        let with_id = |(partition, offset): &(TopicPartition, i64)| {
            let topic_id = Some(self.check_held(partition)?.topic_id);
            let last_read = self
                .consumer
                .last_read(&partition.topic, partition.partition)
                .filter(|_| self.position(partition) == Some(*offset));
            Ok((partition.clone(), Committed { topic_id, ..committed(*offset, last_read) }))
        };
        offsets.iter().map(with_id).collect()
    }

    pub(super) fn send_commit(
        &self,
        offsets: &[(TopicPartition, i64)],
    ) -> Result<oneshot::Receiver<Result<()>>> {
        let (offsets, (done, outcome)) = (self.with_ids(offsets)?, oneshot::channel());
        match offsets.is_empty() {
            true => drop(done.send(Ok(()))),
            false => drop(self.committer.send(Commit { losses: self.losses, offsets, done })),
        }
        Ok(outcome)
    }
}

pub(super) async fn outcome_of(commit: &mut oneshot::Receiver<Result<()>>) -> Result<()> {
    commit
        .await
        .unwrap_or_else(|_| Err(Error::new(ErrorKind::Closed, "the runtime is shutting down")))
}

/// Losing the membership has an event of its own.
pub(super) fn unless_lost(error: Error) -> Result<()> {
    if error.has_code(ErrorCode::UnknownMemberId) { Ok(()) } else { Err(error) }
}

pub(super) fn next_commit(commits: Commits) -> Option<Instant> {
    let Commits::Automatic(every) = commits else { return None };
    Some(clock::now() + clock::bounded(every).max(Duration::from_millis(1)))
}
