//! One shard's partitions in one log directory.
//!
//! A change is applied in memory at once and *staged*. Then:
//!
//! 1. `commit` makes it durable, in one journal write with everything else that is staged. A large
//!    run of appends goes to its segment first, by `bypass`, and the journal only points to it.
//! 2. `flush` later writes the bytes to their segment.
//! 3. `checkpoint` syncs the segments and saves the log in the manifest, which frees the journal.
//!
//! When the journal or the memory for unwritten bytes is full, [`Store::room`] waits. When the
//! disk is full, appends are refused and all else goes on. Any other failure to write is final:
//! the store acknowledges nothing more, and the next start recovers from what is on the device.

mod bypass;
mod cache;
mod checkpoint;
mod chores;
mod commit;
mod compact;
mod cut;
mod directory;
mod flush;
mod lookup;
mod open;
mod read;
mod repair;
mod scan;
mod space;
mod state;
mod time;
mod transfer;

use std::cell::{Cell, RefCell};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use bytes::Bytes;
use chiplog_core::batch::BatchHeader;
use chiplog_core::replica::{Admission, Bounds, EpochTable, ProducerTable, TransactionTable};
use chiplog_core::request::{Milestone, ProducerDescription, Timings};
use chiplog_core::{ErrorCode, Offset, ProducerId, Refusal, Timestamp};

pub use compact::Compacting;
pub use read::{Gathered, ReadLimit};
pub use repair::Supply;
pub use transfer::Transfer;
pub(crate) use {lookup::index_salt, lookup::read_index, scan::read_segment};

use self::directory::OpenFiles;
use self::lookup::LoadedIndexes;
use self::read::ReadsAhead;
use self::state::{Phase, State};
use crate::journal::{Change, Journal, Stamp};
use crate::log::{Arrival, LogId, LogName, LogState, Rolling};
use crate::{Error, Platform, Result, Signal, Slots};

#[derive(Clone, Copy, Debug)]
pub struct Options {
    /// Appends to one partition that add up to this much in one group bypass the journal.
    pub bypass_bytes: usize,
    /// For bytes that have not reached their segment.
    pub unwritten_bytes: u64,
    /// For the newest batches, which live readers want.
    pub cache_bytes: usize,
    /// For batches that were read ahead.
    pub read_ahead_bytes: usize,
    pub open_files: usize,
    /// The most of the journal to use. Recovery holds that much in memory.
    pub replay_bytes: u64,
    /// Pairs of producer and partition to remember.
    pub producers: usize,
    /// Appends are refused when they would leave less than this free on the disk.
    pub reserve_bytes: u64,
}

impl Options {
    /// `replay_bytes` may exceed `memory_bytes`, since nothing else needs memory during recovery.
    pub fn with_memory(
        memory_bytes: usize,
        replay_bytes: u64,
        open_files: usize,
        reserve_bytes: u64,
    ) -> Self {
        Self {
            replay_bytes,
            producers: memory_bytes / 128,
            bypass_bytes: 64 << 10,
            unwritten_bytes: memory_bytes as u64 * 5 / 8,
            cache_bytes: memory_bytes / 4,
            read_ahead_bytes: memory_bytes / 8,
            open_files,
            reserve_bytes,
        }
    }
}

/// A handle: clones share the store.
pub struct Store<P: Platform>(Rc<Shared<P>>);

/// What the handles share. It is public only as their `Deref` target, and shows nothing.
pub struct Shared<P: Platform> {
    platform: P,
    log_dir: PathBuf,
    options: Options,
    was_clean: bool,
    journal: Journal<P::Disk>,
    state: RefCell<State>,
    open_files: RefCell<OpenFiles<P::Disk>>,
    indexes: RefCell<LoadedIndexes>,
    reads_ahead: RefCell<ReadsAhead>,
    sync_times: RefCell<Timings>,
    bypasses: Slots,
    disk_reads: Slots,
    compactions: Slots,
    surveys: Slots,
    mends: Slots,
    deletions: Slots,
    inflations: Slots,
    /// Those that may touch a file.
    running_tasks: Cell<usize>,
    /// Callers of [`Store::room_first`] that are waiting.
    first_in_line: Cell<usize>,
    /// Wakes `commit`.
    staged: Signal,
    /// Wakes `checkpoint`.
    checkpoint_due: Signal,
    /// Wakes `chores`.
    chore_added: Signal,
    /// Wakes [`Store::newly_suspect`].
    damage_met: Signal,
    /// Something became durable, room was made, or the phase changed.
    progress: Signal,
}

impl<P: Platform> Clone for Store<P> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<P: Platform> std::ops::Deref for Store<P> {
    type Target = Shared<P>;

    fn deref(&self) -> &Shared<P> {
        &self.0
    }
}

impl<P: Platform> Store<P> {
    /// Whether the last run closed this store in good order.
    pub fn was_clean(&self) -> bool {
        self.was_clean
    }

    pub fn log_dir(&self) -> &Path {
        &self.log_dir
    }

    /// Of its journal's writes.
    pub fn sync_times(&self) -> Timings {
        self.sync_times.borrow().clone()
    }

    pub fn logs(&self) -> Vec<(LogId, LogName)> {
        self.logs_that_are(Arrival::Here)
    }

    pub fn logs_that_are(&self, arrival: Arrival) -> Vec<(LogId, LogName)> {
        let state = self.state.borrow();
        let live = state.logs.iter().filter(|(_, log)| log.state.disposal.is_none());
        let wanted = live.filter(|(_, log)| log.state.arrival == arrival);
        wanted.map(|(id, log)| (*id, log.state.name.clone())).collect()
    }

    /// Why it takes no changes, if it does not.
    pub fn check_open(&self) -> Result<()> {
        self.state.borrow().check_open()
    }

    /// Costs no file: the directory is made when there is a whole block to write.
    pub fn create(&self, name: LogName) -> Result<LogId> {
        let mut state = self.state.borrow_mut();
        state.check_open()?;
        let mark = self.platform.random();
        let id = state.insert(LogState::new(name.clone(), mark));
        self.stage(&mut state, id, Change::Create { name, mark });
        Ok(id)
    }

    pub fn bounds(&self, id: LogId) -> Result<Bounds> {
        let state = self.state.borrow();
        let log = state.log(id)?;
        let LogState { start, high_watermark, end, .. } = log.state;
        Ok(Bounds { start, high_watermark, durable_end: log.durable_end, end })
    }

    pub fn size_bytes(&self, id: LogId) -> Result<u64> {
        Ok(self.state.borrow().log(id)?.state.segments.iter().map(|segment| segment.size).sum())
    }

    pub fn with_epochs<T>(&self, id: LogId, look: impl FnOnce(&EpochTable) -> T) -> Result<T> {
        Ok(look(&self.state.borrow().log(id)?.state.epochs))
    }

    /// `look` also gets the stable end.
    pub fn with_transactions<T>(
        &self,
        id: LogId,
        look: impl FnOnce(&TransactionTable, Offset) -> T,
    ) -> Result<T> {
        let state = self.state.borrow();
        let log = &state.log(id)?.state;
        Ok(look(&log.transactions, log.stable_end()))
    }

    pub fn describe_producers(&self, id: LogId) -> Result<Vec<ProducerDescription>> {
        let state = self.state.borrow();
        let log = &state.log(id)?.state;
        Ok(log.transactions.describe(&log.producers))
    }

    pub fn knows_producer(&self, id: LogId, producer: ProducerId) -> Result<bool> {
        Ok(self.state.borrow().log(id)?.state.producers.knows(producer))
    }

    pub fn producers_below(&self, id: LogId, offset: Offset) -> Result<ProducerTable> {
        Ok(self.state.borrow().log(id)?.state.producers.below(offset))
    }

    /// While writers wait for the disk: a number that stays the same until it does something.
    pub fn waiting_at(&self) -> Option<u64> {
        let state = self.state.borrow();
        let is_waiting = state.staged_bytes > 0 || !self.has_room(&state);
        (is_waiting && !state.is_stopped()).then(|| self.journal.head().position)
    }

    /// Judges a client's batch by its producer's sequence and transaction. A transaction's first
    /// batch here must have been `confirmed` by its coordinator.
    pub fn admit(
        &self,
        id: LogId,
        batch: &BatchHeader,
        confirmed: Option<Milestone>,
    ) -> std::result::Result<Admission, Refusal> {
        let state = self.state.borrow();
        let log = &state.log(id)?.state;
        let is_new = batch.producer.is_some_and(|stamp| !log.producers.knows(stamp.id));
        if is_new && state.producer_count >= self.options.producers {
            let message = format!(
                "this shard remembers its limit of {} producers of partitions: raise memory.bytes, or lower producer.id.expiration.ms",
                self.options.producers
            );
            return Err(Refusal::new(ErrorCode::PolicyViolation, message));
        }
        let admission = log.producers.admit(batch, log.end);
        if let Some(stamp) = batch.producer
            && !matches!(admission, Ok(Admission::Duplicate { .. }))
        {
            match batch.is_transactional() {
                true => log.transactions.admit(stamp.producer(), confirmed)?,
                false => log.transactions.admit_plain(stamp.producer())?,
            }
        }
        admission
    }

    /// Appends a batch that begins at the log's end. It is readable at once, and durable once
    /// [`Store::newly_durable`] has said so. After an error, nothing was appended.
    ///
    /// Call [`Store::room`] first. It is refused while the log is being truncated or removed.
    pub fn append(&self, id: LogId, batch: Bytes, rolling: Rolling) -> Result<()> {
        let mut state = self.state.borrow_mut();
        state.check_open()?;
        let log = state.log(id)?;
        if log.cutting {
            return Err(Error::Changed);
        }
        let now = self.platform.wall_clock();
        let stamp = Stamp { now, high_watermark: log.state.high_watermark };
        let (base, must_roll) = (log.state.end, log.state.must_roll(batch.len(), rolling, now));
        if !state.space.take(batch.len() as u64) {
            return Err(Error::DiskFull { path: self.log_dir.clone() });
        }
        if must_roll {
            self.stage(&mut state, id, Change::Roll);
        }
        self.stage(&mut state, id, Change::Append { stamp, batch: batch.clone() });
        state.cache_batch(id, base, batch, self.options.cache_bytes);
        Ok(())
    }

    /// Waits until some logs' durable ends have moved, and returns those logs. For one caller.
    pub async fn newly_durable(&self) -> Result<Vec<LogId>> {
        let ready = || {
            let mut state = self.state.borrow_mut();
            match &state.phase {
                _ if !state.newly_durable.is_empty() => Some(Ok(state.take_newly_durable())),
                Phase::Stopped(why) => Some(Err(why.clone())),
                _ => None,
            }
        };
        self.progress.until(ready).await
    }

    /// Raises the high watermark. It is saved with the next append or checkpoint.
    pub fn commit(&self, id: LogId, high_watermark: Offset) {
        if let Ok(log) = self.state.borrow_mut().log_mut(id) {
            log.state.commit(high_watermark);
        }
    }

    /// Whether new producers will soon be refused, unless old ones expire.
    pub fn is_short_of_producer_room(&self) -> bool {
        self.state.borrow().producer_count > self.options.producers / 4 * 3
    }

    pub fn expire_producers(&self, id: LogId, silent_since: Timestamp) {
        let mut state = self.state.borrow_mut();
        if let Ok(log) = state.log_mut(id) {
            let LogState { producers, transactions, .. } = &mut log.state;
            transactions.expire(silent_since);
            state.producer_count -= producers.expire(silent_since, |id| transactions.has_open(id));
        }
    }

    /// Applies `change`, and queues it for the journal.
    fn stage(&self, state: &mut State, id: LogId, change: Change) {
        state.stage(id, change, self.journal.head(), self.platform.now());
        self.staged.notify();
    }

    /// Waits for `ready`, unless the store stops first.
    async fn wait_for(&self, mut ready: impl FnMut(&State) -> bool) -> Result<()> {
        let outcome = || {
            let state = self.state.borrow();
            match &state.phase {
                _ if ready(&state) => Some(Ok(())),
                Phase::Stopped(why) => Some(Err(why.clone())),
                _ => None,
            }
        };
        self.progress.until(outcome).await
    }

    /// Waits until every change made to the log so far is durable.
    pub async fn settle(&self, id: LogId) -> Result<()> {
        let version = self.state.borrow().logs.get(&id).map_or(0, |log| log.state.version);
        self.wait_for(|state| state.logs.get(&id).is_none_or(|log| log.durable_version >= version))
            .await
    }

    fn enter(&self, phase: Phase) {
        let mut state = self.state.borrow_mut();
        if state.is_stopped() {
            return;
        }
        state.phase = phase;
        for signal in [&self.staged, &self.checkpoint_due, &self.chore_added, &self.progress] {
            signal.notify();
        }
        self.damage_met.notify();
    }

    fn fail(&self, error: Error) {
        if !self.state.borrow().is_stopped() {
            tracing::error!("{error}; its partitions are offline until the broker is restarted");
        }
        self.enter(Phase::Stopped(error));
    }
}
