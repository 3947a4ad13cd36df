//! Copies a log into another log directory while it is in use.
//!
//! Each batch is checked on its way. The copy has two more steps, each durable before the next: it
//! is whole, and then the original is gone. Nothing is appended to either in between, so after a
//! crash the original counts if it is there, and the copy if it is not.

use std::collections::BTreeMap;
use std::io;

use bytes::Bytes;

use super::Store;
use super::flush::SMALL_WRITE_BYTES;
use super::scan::{Place, Scan};
use crate::journal::Change;
use crate::log::{Extent, LogId, LogState, Point, Segment, SegmentFile};
use crate::{Error, Platform, Result};

const STEP_BYTES: usize = if cfg!(test) { 8 << 10 } else { 1 << 20 };

pub struct Transfer<P: Platform> {
    source: Store<P>,
    original: LogId,
    target: Store<P>,
    copy: LogId,
    /// Of the original, when `segments` were begun.
    cuts: u64,
    segments: BTreeMap<SegmentFile, SegmentCopy>,
}

struct SegmentCopy {
    segment: Segment,
    next: Point,
    is_sealed: bool,
}

impl<P: Platform> Transfer<P> {
    /// However it ends, the copy must be confirmed or removed.
    pub fn begin(source: Store<P>, original: LogId, target: Store<P>) -> Result<Self> {
        let name = source.state.borrow().log(original)?.state.name.clone();
        // Its own, or replaying the removal of an earlier log there would take its directory.
        let mark = target.platform.random();
        let copy = {
            let mut state = target.state.borrow_mut();
            state.check_open()?;
            let copy = state.insert(LogState::new(name.clone(), mark));
            target.stage(&mut state, copy, Change::CreateCopy { name, mark });
            copy
        };
        Ok(Self { source, original, target, copy, cuts: 0, segments: BTreeMap::new() })
    }

    pub fn copy(&self) -> LogId {
        self.copy
    }

    pub fn copied_bytes(&self) -> u64 {
        self.segments.values().map(|copy| copy.segment.size).sum()
    }

    /// Copies some more, and returns how much that was. `None` if it has all that there is.
    pub async fn step(&mut self) -> Result<Option<usize>> {
        let Some((place, is_sealed)) = self.next_place()? else { return Ok(None) };
        let SegmentFile { base, revision, .. } = place.file;
        let copy = self.segments.entry(place.file).or_insert_with(|| SegmentCopy {
            segment: Segment { revision, ..Segment::new(base) },
            next: Point::first(base),
            is_sealed: false,
        });
        let (mut scan, before) = (Scan::new(&self.source, place, copy.next), copy.segment.size);
        scan.expect_bytes(STEP_BYTES);
        let read = async {
            while copy.segment.size - before < STEP_BYTES as u64 {
                let Some((header, batch)) = scan.take().await? else { return Ok(is_sealed) };
                copy.segment.note_batch(&header, Default::default());
                copy.segment.unwritten.push(batch);
                copy.next = scan.at;
            }
            Ok(false)
        };
        copy.is_sealed = match read.await {
            Err(Error::Changed) => false,
            is_sealed => is_sealed?,
        };

        let extent = if copy.is_sealed { Extent::Sealed } else { Extent::Blocks };
        if let Some(flush) = copy.segment.plan_flush(extent) {
            if !self.target.state.borrow_mut().space.take(flush.bytes.len()) {
                return Err(Error::DiskFull { path: self.target.log_dir.clone() });
            }
            // A directory that no journal entry explains would never be removed.
            self.target.settle(self.copy).await?;
            let locked = self.target.lock_files(self.copy).await?;
            self.target.stop_if_final(locked.write_files(&flush, SMALL_WRITE_BYTES).await)?;
            copy.segment.flushed(&flush);
        }
        Ok(Some((copy.segment.size - before) as usize))
    }

    /// The first segment that is not all copied, and whether it has stopped growing.
    fn next_place(&mut self) -> Result<Option<(Place, bool)>> {
        let state = self.source.state.borrow();
        let log = state.log(self.original)?;
        let was_cut = std::mem::replace(&mut self.cuts, log.cuts) != log.cuts;
        self.segments.retain(|file, _| !was_cut && log.state.has_file(*file));
        let mut places = log.state.segments.iter().filter_map(|segment| {
            let (file, is_sealed) = (segment.log_file(), segment.base != log.state.active().base);
            let copied = self.segments.get(&file).map(|copy| (copy.segment.size, copy.is_sealed));
            let place = Place { id: self.original, file, generation: log.generation };
            (copied != Some((segment.size, is_sealed))).then_some((place, is_sealed))
        });
        Ok(places.next())
    }

    /// Before the last step too, so that little is left for it.
    pub async fn sync(&self) -> Result<()> {
        let synced = async {
            self.target.lock_files(self.copy).await?.sync().await?;
            self.target.sync_log_dir(&[self.copy]).await
        };
        self.target.stop_if_final(synced.await)
    }

    /// Call once nothing more is appended. Returns once the copy is whole on disk.
    pub async fn finish(&mut self) -> Result<()> {
        while self.step().await?.is_some() {}
        let mut whole = self.source.state.borrow().log(self.original)?.state.clone();
        whole.mark = self.target.state.borrow().log(self.copy)?.state.mark;
        for segment in &mut whole.segments {
            let copy = self.segments[&segment.log_file()].segment.clone();
            let (first_append, last_append) = (segment.first_append, segment.last_append);
            // In one piece, or it would keep a whole read alive.
            let unwritten = Bytes::from(copy.unwritten).into();
            *segment = Segment { first_append, last_append, unwritten, ..copy };
        }
        let change = Change::Copied(Box::new(whole));
        if change.size_bytes() as u64 > self.target.usable_journal_bytes() / 16 {
            let cause = io::Error::other("its state is too large: raise journal.bytes").into();
            let (action, path) = ("move a partition to", self.target.log_dir.clone());
            return Err(Error::Io { action, path, cause });
        }
        self.sync().await?;
        self.target.room().await;
        self.target.stage_if_open(self.copy, change)?;
        self.target.settle(self.copy).await
    }
}

impl<P: Platform> Store<P> {
    /// Makes a whole copy its partition's log. Call once the original is gone for good.
    pub fn confirm_copy(&self, id: LogId) -> Result<()> {
        self.stage_if_open(id, Change::Arrived)
    }

    fn stage_if_open(&self, id: LogId, change: Change) -> Result<()> {
        let mut state = self.state.borrow_mut();
        state.check_open()?;
        state.log(id)?;
        self.stage(&mut state, id, change);
        Ok(())
    }
}
