//! Committed records, for consumers: from the leader, or from a follower that is in sync.

use std::cell::RefCell;
use std::cmp::Ordering;
use std::rc::{Rc, Weak};

use bytes::Bytes;
use chiplog_core::batch::{BatchError, BatchHeader, Records};
use chiplog_core::replica::{Comparison, Tip};
use chiplog_core::request::{Fetched, ReaderEpochs};
use chiplog_core::{ErrorCode, LeaderEpoch, Offset, PartitionId, Refusal};
use chiplog_storage::{Gathered, ReadLimit, inflate};

use super::{Replica, Role};
use crate::runtime::Env;
use crate::shard::Shard;

/// Wants to know when a partition has more to read, or can no longer be read here.
pub(crate) trait Watcher {
    fn partition_changed(&self, id: PartitionId);
}

#[derive(Default)]
pub(super) struct Watchers(RefCell<Vec<Weak<dyn Watcher>>>);

impl Watchers {
    pub(super) fn tell(&self, id: PartitionId) {
        let tell = |watcher: Rc<dyn Watcher>| watcher.partition_changed(id);
        self.0.borrow_mut().retain(|watcher| watcher.upgrade().map(tell).is_some());
    }
}

impl<E: Env> Replica<E> {
    pub(crate) fn watch(&self, watcher: Weak<dyn Watcher>) {
        self.unwatch(&watcher);
        self.watchers.0.borrow_mut().push(watcher);
    }

    pub(crate) fn unwatch(&self, watcher: &Weak<dyn Watcher>) {
        let is_other =
            |other: &Weak<dyn Watcher>| other.strong_count() > 0 && !other.ptr_eq(watcher);
        self.watchers.0.borrow_mut().retain(is_other);
    }

    pub(crate) fn leader_epoch(&self) -> LeaderEpoch {
        self.epoch.get()
    }

    pub(crate) fn check_epoch(&self, clients: Option<LeaderEpoch>) -> Result<(), Refusal> {
        let (own, Some(clients)) = (self.epoch.get(), clients) else { return Ok(()) };
        let code = match clients.cmp(&own) {
            Ordering::Equal => return Ok(()),
            Ordering::Less => ErrorCode::FencedLeaderEpoch,
            Ordering::Greater => ErrorCode::UnknownLeaderEpoch,
        };
        Err(Refusal::new(code, format!("{} is in epoch {own} here, not {clients}", self.name())))
    }

    /// Refuses what would let the partition's end seem to go backwards.
    pub(crate) fn check_high_watermark_is_known(&self) -> Result<(), Refusal> {
        let log = self.bounds()?;
        if self.as_leader(|rules| rules.knows_the_high_watermark(log))? {
            return Ok(());
        }
        let message = format!("the new leader of {} is waiting for its followers", self.name());
        Err(Refusal::new(ErrorCode::OffsetNotAvailable, message))
    }

    /// Only the leader may tell a reader that its place is wrong.
    fn check_reader(&self, offset: Offset, epochs: ReaderEpochs) -> Result<ReadLimit, Refusal> {
        self.check_epoch(epochs.leader)?;
        self.check_epoch(epochs.last_read.filter(|last| *last > self.epoch.get()))?;
        let log = self.bounds()?;
        let tip = Tip { end: offset, last_epoch: epochs.last_read };
        let divergence = match epochs.last_read {
            None => None,
            Some(_) => match self
                .store
                .with_epochs(self.log, |own| own.compare(log.start..log.end, tip))?
            {
                Comparison::Diverges(divergence) => Some(divergence),
                Comparison::Prefix | Comparison::TooOld => None,
            },
        };
        match (&*self.role.borrow(), divergence) {
            (Role::Leader(_), None) => {}
            (Role::Leader(_), Some(divergence)) => {
                let message = format!(
                    "{} has lost records that were read before offset {offset}: it went on \
                     differently from offset {} or earlier",
                    self.name(),
                    divergence.end.min(offset + -1)
                );
                return Err(Refusal::new(ErrorCode::LogTruncated, message));
            }
            (Role::Follower(following), _) if following.in_isr && following.is_checked => {
                if divergence.is_some() || !(log.start..=log.end).contains(&offset) {
                    let message = format!("this follower of {} lacks offset {offset}", self.name());
                    return Err(Refusal::new(ErrorCode::OffsetNotAvailable, message));
                }
            }
            _ => return Err(self.not_leader()),
        }
        Ok(ReadLimit { end: log.high_watermark, max_bytes: 0, at_least_one: false })
    }

    /// Committed batches from `offset` on, and where the next read begins. `None` if they are not
    /// in memory.
    pub(crate) fn read_cached(
        &self,
        offset: Offset,
        epochs: ReaderEpochs,
        max_bytes: usize,
        at_least_one: bool,
    ) -> Result<Option<(Fetched, Offset)>, Refusal> {
        let limit = ReadLimit { max_bytes, at_least_one, ..self.check_reader(offset, epochs)? };
        let gathered = self.store.read_cached(self.log, offset, limit)?;
        gathered.map(|gathered| self.fetched(gathered)).transpose()
    }

    pub(crate) async fn read(
        &self,
        offset: Offset,
        epochs: ReaderEpochs,
        max_bytes: usize,
        at_least_one: bool,
    ) -> Result<(Fetched, Offset), Refusal> {
        let limit = ReadLimit { max_bytes, at_least_one, ..self.check_reader(offset, epochs)? };
        let leader = Some(self.epoch.get());
        let gathered = self.store.read(self.log, offset, limit).await;
        // In another epoch, those offsets may hold other records.
        self.check_reader(offset, ReaderEpochs { leader, ..epochs })?;
        self.fetched(gathered.map_err(|error| self.refuse_read(error))?)
    }

    /// Like [`Replica::read`], but passes over batches that compaction has left with no record from
    /// `offset` on. A reader that sees only records could never get past those.
    pub(crate) async fn read_records(
        &self,
        shard: &Shard<E>,
        mut offset: Offset,
        mut epochs: ReaderEpochs,
        max_bytes: usize,
        at_least_one: bool,
    ) -> Result<(Fetched, Offset), Refusal> {
        loop {
            let leader = Some(self.epoch.get());
            let (mut fetched, next) = self.read(offset, epochs, max_bytes, at_least_one).await?;
            let mut spent = 0;
            while let Some(batch) = fetched.batches.get(spent)
                && !has_record_from(shard, batch, offset).await?
            {
                spent += 1;
            }
            fetched.batches.drain(..spent);
            if spent == 0 || !fetched.batches.is_empty() {
                return Ok((fetched, next));
            }
            (offset, epochs) = (next, ReaderEpochs { leader, last_read: None });
        }
    }

    fn fetched(&self, gathered: Gathered) -> Result<(Fetched, Offset), Refusal> {
        let bounds = self.store.bounds(self.log)?;
        let (start_offset, high_watermark) = (bounds.start, bounds.high_watermark);
        Ok((Fetched { start_offset, high_watermark, batches: gathered.batches }, gathered.next))
    }
}

async fn has_record_from<E: Env>(
    shard: &Shard<E>,
    batch: &Bytes,
    offset: Offset,
) -> Result<bool, BatchError> {
    let header = BatchHeader::parse(batch)?;
    // Even if its records are all at the front.
    if header.base_offset + i64::from(header.record_count) > offset.max(header.base_offset) {
        return Ok(true);
    }
    let _one_at_a_time = shard.budgets.inflating.take(1).await;
    for record in Records::new(&inflate(&shard.env, batch.clone()).await?)? {
        if record?.offset >= offset {
            return Ok(true);
        }
        shard.env.yield_if_needed().await;
    }
    Ok(false)
}
