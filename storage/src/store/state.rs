//! What a store keeps in memory, and the queues that hand work to its tasks.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use chiplog_core::Offset;
use futures::lock::Mutex;
use rustc_hash::FxHashMap;

use super::cache::{CacheOrder, CachedBatch};
use super::compact::ExtraFiles;
use super::directory::Directory;
use super::repair::Suspects;
use super::space::Space;
use crate::frame::Cursor;
use crate::journal::{Change, Entry};
use crate::log::{Extent, LogId, LogState, Point, Segment, SegmentFile};
use crate::{Error, Result};

#[derive(Default)]
pub(super) enum Phase {
    #[default]
    Open,
    /// Takes no more changes, and commits those that it has.
    Draining,
    /// Writes the last checkpoints, with this much of each active segment.
    Closing(Extent),
    Stopped(Error),
}

/// A change on its way to the journal.
pub(super) struct Staged {
    pub(super) entry: Entry,
    /// The log's end after it, and where that is.
    pub(super) end: Offset,
    pub(super) segment: Offset,
    pub(super) position: u64,
}

pub(super) struct Log {
    pub(super) state: LogState,
    pub(super) durable_end: Offset,
    pub(super) durable_version: u64,
    pub(super) staged: VecDeque<Staged>,
    /// Held to write, open or remove the log's files, and to drop or shorten a segment.
    pub(super) files_lock: Arc<Mutex<()>>,
    pub(super) directory: Directory,
    pub(super) unsynced: BTreeSet<SegmentFile>,
    /// Rises when positions in the log change their meaning, which voids reads in flight.
    pub(super) generation: u64,
    /// Counts the truncations, after which a file may hold other bytes under the same name.
    pub(super) cuts: u64,
    /// The version that last dropped a segment. Its file stays until this is durable.
    pub(super) dropped_at_version: u64,
    pub(super) cache: VecDeque<CachedBatch>,
    /// Where the last read from disk stopped, and in which segment.
    pub(super) resume_at: Option<(Offset, Point)>,
    pub(super) extra_files: ExtraFiles,
    pub(super) suspects: Suspects,
    pub(super) bypassing: bool,
    pub(super) cutting: bool,
    pub(super) queued: Queued,
}

/// Which of the store's queues hold a log. It is in each at most once.
#[derive(Default)]
pub(super) struct Queued {
    pub(super) for_commit: bool,
    pub(super) for_checkpoint: bool,
    pub(super) for_chores: bool,
    pub(super) as_durable: bool,
}

/// A log that has changed since its last checkpoint.
#[derive(Clone, Copy)]
pub(super) struct Changed {
    pub(super) id: LogId,
    /// None of those changes is in the journal before this.
    pub(super) from: Cursor,
    pub(super) since: Duration,
}

#[derive(Default)]
pub(super) struct State {
    pub(super) phase: Phase,
    pub(super) logs: FxHashMap<LogId, Box<Log>>,
    pub(super) next_log: LogId,
    pub(super) to_commit: VecDeque<LogId>,
    /// Oldest first.
    pub(super) to_checkpoint: VecDeque<Changed>,
    pub(super) chores: VecDeque<LogId>,
    pub(super) newly_durable: Vec<LogId>,
    pub(super) newly_suspect: BTreeSet<LogId>,
    pub(super) cache_order: CacheOrder,
    pub(super) space: Space,
    /// Of changes that are not yet durable.
    pub(super) staged_bytes: u64,
    pub(super) flushable_bytes: u64,
    pub(super) producer_count: usize,
    /// No empty frame has followed the last group yet.
    pub(super) last_group_unconfirmed: bool,
    pub(super) confirm_last_group: bool,
}

impl State {
    pub(super) fn is_stopped(&self) -> bool {
        matches!(self.phase, Phase::Stopped(_))
    }

    pub(super) fn check_open(&self) -> Result<()> {
        match &self.phase {
            Phase::Open => Ok(()),
            Phase::Draining | Phase::Closing(_) => Err(Error::Closed),
            Phase::Stopped(why) => Err(why.clone()),
        }
    }

    pub(super) fn log(&self, id: LogId) -> Result<&Log> {
        let log = self.logs.get(&id).filter(|log| log.state.disposal.is_none());
        log.map(|log| &**log).ok_or(Error::Removed)
    }

    pub(super) fn log_mut(&mut self, id: LogId) -> Result<&mut Log> {
        let log = self.logs.get_mut(&id).filter(|log| log.state.disposal.is_none());
        log.map(|log| &mut **log).ok_or(Error::Removed)
    }

    pub(super) fn insert(&mut self, state: LogState) -> LogId {
        let id = self.next_log;
        self.next_log = LogId(id.0 + 1);
        self.restore(id, state);
        id
    }

    pub(super) fn restore(&mut self, id: LogId, state: LogState) {
        self.flushable_bytes += state.flushable_bytes();
        self.producer_count += state.producers.count();
        let log = Log {
            durable_end: state.end,
            durable_version: state.version,
            state,
            staged: VecDeque::new(),
            files_lock: Arc::default(),
            directory: Directory::default(),
            unsynced: BTreeSet::new(),
            generation: 0,
            cuts: 0,
            dropped_at_version: 0,
            cache: VecDeque::new(),
            resume_at: None,
            extra_files: ExtraFiles::default(),
            suspects: Suspects::new(),
            bypassing: false,
            cutting: false,
            queued: Queued::default(),
        };
        self.logs.insert(id, Box::new(log));
    }

    pub(super) fn stage(&mut self, id: LogId, change: Change, head: Cursor, now: Duration) {
        let log = self.logs.get_mut(&id).expect("a log is looked up before it is changed");
        let version = change.version_after(log.state.version);
        self.flushable_bytes -= log.state.flushable_bytes();
        self.producer_count -= log.state.producers.count();
        log.state.apply(version, &change).expect("a live change follows from the log's state");
        self.producer_count += log.state.producers.count();
        self.flushable_bytes += log.state.flushable_bytes();
        if !matches!(change, Change::Create { .. } | Change::Append { .. } | Change::Roll) {
            log.dropped_at_version = version;
        }
        self.staged_bytes += change.size_bytes() as u64;
        log.staged.push_back(Staged {
            entry: Entry { log: id, version, change },
            end: log.state.end,
            segment: log.state.active().base,
            position: log.state.active().size,
        });
        if !std::mem::replace(&mut log.queued.for_commit, true) {
            self.to_commit.push_back(id);
        }
        if !std::mem::replace(&mut log.queued.for_checkpoint, true) {
            self.to_checkpoint.push_back(Changed { id, from: head, since: now });
        }
    }

    pub(super) fn change_segment(
        &mut self,
        id: LogId,
        base: Offset,
        change: impl FnOnce(&mut Segment),
    ) {
        let log = &mut self.logs.get_mut(&id).expect("its files are locked").state;
        self.flushable_bytes -= log.flushable_bytes();
        change(log.segment_mut(base).expect("its files are locked"));
        self.flushable_bytes += log.flushable_bytes();
    }

    pub(super) fn queue_for_commit(&mut self, id: LogId) {
        if self.enqueue(id, |queued| &mut queued.for_commit) {
            self.to_commit.push_back(id);
        }
    }

    pub(super) fn queue_for_checkpoint(&mut self, id: LogId, from: Cursor, since: Duration) {
        if self.enqueue(id, |queued| &mut queued.for_checkpoint) {
            self.to_checkpoint.push_back(Changed { id, from, since });
        }
    }

    pub(super) fn queue_for_chores(&mut self, id: LogId) {
        if self.enqueue(id, |queued| &mut queued.for_chores) {
            self.chores.push_back(id);
        }
    }

    pub(super) fn queue_as_durable(&mut self, id: LogId) {
        if self.enqueue(id, |queued| &mut queued.as_durable) {
            self.newly_durable.push(id);
        }
    }

    pub(super) fn take_newly_durable(&mut self) -> Vec<LogId> {
        let ids = std::mem::take(&mut self.newly_durable);
        for id in &ids {
            self.dequeued(*id, |queued| &mut queued.as_durable);
        }
        ids
    }

    pub(super) fn dequeued(&mut self, id: LogId, flag: impl FnOnce(&mut Queued) -> &mut bool) {
        if let Some(log) = self.logs.get_mut(&id) {
            *flag(&mut log.queued) = false;
        }
    }

    /// Sets the flag, and returns whether it was clear.
    fn enqueue(&mut self, id: LogId, flag: impl FnOnce(&mut Queued) -> &mut bool) -> bool {
        self.logs.get_mut(&id).is_some_and(|log| !std::mem::replace(flag(&mut log.queued), true))
    }
}
