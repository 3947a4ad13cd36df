//! Committed records, for consumers: from the leader, or from a follower that is in sync.

use std::cell::RefCell;
use std::cmp::Ordering;
use std::rc::{Rc, Weak};

use bytes::Bytes;
use chiplog_core::batch::{BatchError, BatchHeader, Records, empty_batch};
use chiplog_core::metadata::Protocol;
use chiplog_core::replica::{Comparison, Tip, TransactionTable};
use chiplog_core::request::{Fetched, Isolation, ReaderEpochs};
use chiplog_core::{ErrorCode, LeaderEpoch, Offset, PartitionId, Refusal};
use chiplog_storage::{Gathered, ReadLimit, inflate};

use super::{Replica, Role};
use crate::runtime::Env;
use crate::shard::Shard;

/// How a reader sees the log.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Sight {
    pub(crate) epochs: ReaderEpochs,
    pub(crate) isolation: Isolation,
    /// Kafka's clients pass over markers and aborted batches themselves. Others get gaps.
    pub(crate) protocol: Protocol,
}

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
    fn check_reader(&self, offset: Offset, sight: Sight) -> Result<ReadLimit, Refusal> {
        let epochs = sight.epochs;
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
        let end = match sight.isolation {
            Isolation::Uncommitted => log.high_watermark,
            Isolation::Committed => self.stable_end()?,
        };
        Ok(ReadLimit { end, max_bytes: 0, at_least_one: false })
    }

    pub(crate) fn stable_end(&self) -> Result<Offset, Refusal> {
        Ok(self.store.with_transactions(self.log, |_, stable_end| stable_end)?)
    }

    /// Committed batches from `offset` on, and where the next read begins. `None` if they are not
    /// in memory.
    pub(crate) fn read_cached(
        &self,
        offset: Offset,
        sight: Sight,
        max_bytes: usize,
        at_least_one: bool,
    ) -> Result<Option<(Fetched, Offset)>, Refusal> {
        let limit = ReadLimit { max_bytes, at_least_one, ..self.check_reader(offset, sight)? };
        let gathered = self.store.read_cached(self.log, offset, limit)?;
        gathered.map(|gathered| self.fetched(offset, sight, gathered)).transpose()
    }

    pub(crate) async fn read(
        &self,
        offset: Offset,
        sight: Sight,
        max_bytes: usize,
        at_least_one: bool,
    ) -> Result<(Fetched, Offset), Refusal> {
        let limit = ReadLimit { max_bytes, at_least_one, ..self.check_reader(offset, sight)? };
        let leader = Some(self.epoch.get());
        let gathered = self.store.read(self.log, offset, limit).await;
        // In another epoch, those offsets may hold other records.
        self.check_reader(
            offset,
            Sight { epochs: ReaderEpochs { leader, ..sight.epochs }, ..sight },
        )?;
        self.fetched(offset, sight, gathered.map_err(|error| self.refuse_read(error))?)
    }

    /// Like [`Replica::read`], but passes over batches that compaction has left with no record from
    /// `offset` on. A reader that sees only records could never get past those.
    pub(crate) async fn read_records(
        &self,
        shard: &Shard<E>,
        mut offset: Offset,
        mut sight: Sight,
        max_bytes: usize,
        at_least_one: bool,
    ) -> Result<(Fetched, Offset), Refusal> {
        loop {
            let leader = Some(self.epoch.get());
            let (mut fetched, next) = self.read(offset, sight, max_bytes, at_least_one).await?;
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
            (offset, sight.epochs) = (next, ReaderEpochs { leader, last_read: None });
        }
    }

    fn fetched(
        &self,
        from: Offset,
        sight: Sight,
        gathered: Gathered,
    ) -> Result<(Fetched, Offset), Refusal> {
        let (Gathered { batches, next, .. }, log) = (gathered, self.store.bounds(self.log)?);
        let (start_offset, high_watermark) = (log.start, log.high_watermark);
        // A trim during the read may have taken its transactions out of the index of aborts.
        if sight.isolation == Isolation::Committed && from < start_offset {
            let (offset, start, end) = (from, start_offset, high_watermark);
            return Err(chiplog_storage::Error::OutOfRange { offset, start, end }.into());
        }
        let fetched = self.store.with_transactions(self.log, |table, stable_end| {
            let mut fetched =
                Fetched { start_offset, high_watermark, stable_end, batches, aborted: Vec::new() };
            match (sight.protocol, sight.isolation) {
                _ if !table.has_seen_marker() || fetched.batches.is_empty() => {}
                (Protocol::Kafka, Isolation::Uncommitted) => {}
                (Protocol::Kafka, Isolation::Committed) => {
                    fetched.aborted = table.aborted_in(from..next).collect()
                }
                _ => fetched.batches.iter_mut().for_each(|it| conceal(it, table, sight.isolation)),
            }
            fetched
        });
        Ok((fetched?, next))
    }
}

fn conceal(batch: &mut Bytes, table: &TransactionTable, isolation: Isolation) {
    if let Ok(header) = BatchHeader::parse(batch)
        && (header.is_marker() || isolation == Isolation::Committed && table.is_aborted(&header))
    {
        *batch = empty_batch(header.base_offset..header.end_offset(), header.leader_epoch, None);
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
