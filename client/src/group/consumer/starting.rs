//! Gives a position to each partition that a member holds and does not read yet.

use std::time::Duration;

use super::{GroupConsumer, Held};
use crate::group::placing::{self, Begin, Found, Wish};
use crate::group::{Commits, TopicPartition};
use crate::{Error, ErrorKind, Result, clock};

const PLACE_AGAIN_AFTER: Duration = Duration::from_millis(100);

impl GroupConsumer {
    pub(super) fn unplace(&mut self, partition: &TopicPartition, reads_commit: bool) {
        if let Some(&Held { topic_id, .. }) = self.held.get(partition) {
            self.last_token += 1;
            self.unplaced
                .insert(partition.clone(), Wish { topic_id, reads_commit, token: self.last_token });
        }
    }

    pub(super) fn begin_placing(&mut self) {
        let wishes =
            self.unplaced.iter().map(|(partition, wish)| (partition.clone(), *wish)).collect();
        let look_up = placing::look_up(self.membership.coordinator.clone(), wishes, self.reset);
        let has_failed = self.unplaceable_since.is_some();
        self.placing.spawn(async move {
            if has_failed {
                tokio::time::sleep(PLACE_AGAIN_AFTER).await;
            }
            look_up.await
        });
    }

    /// Begins to read those that were found and are still wanted.
    pub(super) fn place(&mut self, (all, trouble): (Vec<Found>, Option<Error>)) -> Result<()> {
        let mut outcome = Ok(());
        for Found { topic, located, begins } in all {
            let mut starts = Vec::new();
            for (partition, wish, begin) in begins {
                let Some(held) = self
                    .held
                    .get_mut(&partition)
                    .filter(|_| self.unplaced.get(&partition) == Some(&wish))
                else {
                    continue;
                };
                self.unplaced.remove(&partition);
                let begin = match (begin, held.began.filter(|_| wish.reads_commit)) {
                    (Begin::Reset(_) | Begin::Nowhere, Some(began)) => Begin::Reset(began),
                    (begin, _) => begin,
                };
                match begin {
                    Begin::Committed(offset, last_read) => {
                        held.committed = Some(offset.0);
                        starts.push((partition.partition, offset, last_read));
                    }
                    Begin::Reset(offset) => {
                        held.began = Some(offset);
                        starts.push((partition.partition, offset, None));
                    }
                    Begin::Nowhere => {
                        let error = Error::new(
                            ErrorKind::OffsetOutOfRange,
                            "it has no offset: seek each partition that has no position",
                        );
                        outcome = Err(error.in_partition(&topic, partition.partition));
                    }
                }
            }
            if !starts.is_empty() {
                self.consumer.assign_resolved(&topic, &located, &starts);
            }
        }
        let Some(trouble) = trouble.filter(|_| !self.unplaced.is_empty()) else {
            self.unplaceable_since = None;
            return outcome;
        };
        // If the topic has been deleted, the next heartbeat takes it away.
        self.membership.beat_now.notify_one();
        let (now, patience) =
            (clock::now(), self.membership.coordinator.client.settings().request_timeout);
        if now >= *self.unplaceable_since.get_or_insert(now) + patience {
            self.unplaceable_since = Some(now);
            return outcome
                .and(Err(trouble.timed_out(format_args!("unable to begin for {patience:?}"))));
        }
        outcome
    }

    /// Returns the error, unless the group or the reset policy deals with it.
    pub(super) fn recover(&mut self, error: Error) -> Result<()> {
        match (error.kind(), error.partition()) {
            // Either the group takes the topic away, or it is found again.
            (ErrorKind::NotFound, _) => {
                let is_unread = |it: &&TopicPartition| {
                    self.position(it).is_none() && !self.unplaced.contains_key(it)
                };
                for partition in Vec::from_iter(self.held.keys().filter(is_unread).cloned()) {
                    self.unplace(&partition, self.commits != Commits::External);
                }
            }
            (ErrorKind::OffsetOutOfRange, Some(partition)) if self.reset.is_some() => {
                tracing::warn!("{error}; the reset policy applies");
                self.unplace(partition, false);
            }
            _ => return Err(error),
        }
        Ok(())
    }
}
