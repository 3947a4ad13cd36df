//! A cleaned or mended segment while it is being written. Its files have a name of their own, and count for
//! nothing until the journal says so. They are written without the log's lock, which appends need.

use std::ops::Range;
use std::rc::Rc;

use bytes::Bytes;
use chiplog_core::batch::{BatchHeader, MAX_BATCH_OFFSETS, empty_batch};
use chiplog_core::{LeaderEpoch, Offset};

use crate::disk::{Disk, File};
use crate::error::Context;
use crate::frame::Salt;
use crate::journal::Change;
use crate::log::{Extent, LogId, Merge, Segment};
use crate::store::flush::{SMALL_WRITE_BYTES, index_blocks};
use crate::store::lookup::index_salt;
use crate::{Error, Platform, Result, Store};

const BUFFERED_BYTES: u64 = if cfg!(test) { 8 << 10 } else { 512 << 10 };

pub(in crate::store) struct Draft<'a, P: Platform> {
    store: &'a Store<P>,
    id: LogId,
    merge: &'a Merge,
    segment: Segment,
    records: Rc<File<P::Disk>>,
    index: Rc<File<P::Disk>>,
    salt: Salt,
    /// Removed batches that one empty batch will stand for.
    gap: Option<(Range<Offset>, LeaderEpoch)>,
}

impl<'a, P: Platform> Draft<'a, P> {
    pub(in crate::store) async fn create(
        store: &'a Store<P>,
        id: LogId,
        merge: &'a Merge,
    ) -> Result<Self> {
        let locked = store.lock_files(id).await?;
        store.state.borrow().log(id)?;
        let mut segment = Segment::new(merge.offsets.start);
        let salt = locked.with_log(|log| {
            // Every segment in force has a lower one, since putting it there raised the version.
            segment.revision = log.state.version;
            log.extra_files.draft = Some(segment.revision);
            index_salt(&log.state, segment.base)
        });
        let records = store.stop_if_final(locked.open_to_write(segment.log_file(), 0).await)?;
        let index = store.stop_if_final(locked.open_to_write(segment.index_file(), 0).await)?;
        Ok(Self { store, id, merge, segment, records, index, salt, gap: None })
    }

    /// Covers the offsets of a batch that has gone. Followers learn where epochs begin from
    /// batches, so a gap stays within one.
    pub(super) async fn skip(&mut self, batch: &BatchHeader) -> Result<()> {
        let end = batch.end_offset();
        match &mut self.gap {
            Some((gap, epoch))
                if *epoch == batch.leader_epoch && end - gap.start <= MAX_BATCH_OFFSETS =>
            {
                gap.end = end;
            }
            _ => {
                self.close_gap();
                self.gap = Some((batch.base_offset..end, batch.leader_epoch));
            }
        }
        self.write_if_full().await
    }

    pub(in crate::store) async fn push(&mut self, batch: &[u8]) -> Result<()> {
        self.close_gap();
        // A copy, or a small batch would keep a whole read alive.
        self.buffer(Bytes::copy_from_slice(batch));
        self.write_if_full().await
    }

    /// Returns the segment once its files and their names are durable.
    pub(in crate::store) async fn finish(mut self) -> Result<Segment> {
        self.close_gap();
        self.write(Extent::Sealed).await?;
        let synced = async {
            self.records.sync().await?;
            self.index.sync().await?;
            self.store.lock_files(self.id).await?.sync().await?;
            self.store.sync_log_dir(&[self.id]).await
        };
        self.store.stop_if_final(synced.await)?;
        (self.segment.first_append, self.segment.last_append) = self.merge.appended;
        Ok(self.segment)
    }

    fn close_gap(&mut self) {
        if let Some((offsets, epoch)) = self.gap.take() {
            self.buffer(empty_batch(offsets, epoch, None));
        }
    }

    fn buffer(&mut self, batch: Bytes) {
        let header = BatchHeader::parse(&batch).expect("it has been checked, or was made here");
        self.segment.note_batch(&header, self.merge.appended.1);
        self.segment.unwritten.push(batch);
    }

    async fn write_if_full(&mut self) -> Result<()> {
        match self.segment.unwritten.len() {
            ..BUFFERED_BYTES => Ok(()),
            _ => self.write(Extent::Blocks).await,
        }
    }

    async fn write(&mut self, extent: Extent) -> Result<()> {
        let Some(flush) = self.segment.plan_flush(extent) else { return Ok(()) };
        self.check_space(flush.bytes.len()).await?;
        let written = async {
            let pieces = flush.bytes.pieces();
            self.records.write_in_pieces(flush.position, pieces, SMALL_WRITE_BYTES).await?;
            if let Some(length) = flush.file_length {
                self.records.set_length(length).await?;
            }
            let (start, blocks) = index_blocks(&flush, self.salt);
            self.index.write_in_pieces(start, [&blocks[..]], SMALL_WRITE_BYTES).await
        };
        self.store.stop_if_final(written.await)?;
        self.segment.flushed(&flush);
        Ok(())
    }

    /// It may take half of the reserve, since it may be all that can make room.
    async fn check_space(&self, bytes: u64) -> Result<()> {
        let (store, path) = (self.store, &self.store.log_dir);
        let capacity = store.platform.disk().capacity(path).await;
        let free = capacity.doing("measure the free space of", path)?.free_bytes;
        let mut state = store.state.borrow_mut();
        state.space.is_stale = true;
        match free < store.options.reserve_bytes / 2 + state.flushable_bytes + bytes {
            true => Err(Error::DiskFull { path: path.clone() }),
            false => Ok(()),
        }
    }
}

impl<P: Platform> Store<P> {
    /// For the outcome of a write. A failed read leaves the store running, and this does not.
    pub(in crate::store) fn stop_if_final<T>(&self, outcome: Result<T>) -> Result<T> {
        outcome.inspect_err(|error| {
            if matches!(error, Error::Io { .. }) && !error.is_passing() {
                self.fail(error.clone());
            }
        })
    }

    /// The store counts on the segments that have bytes in memory being the last ones.
    pub(in crate::store) async fn write_out_sealed(&self, id: LogId) -> Result<()> {
        let locked = self.lock_files(id).await?;
        let flushes = self.state.borrow().log(id)?.state.plan_flushes(Extent::Records { up_to: 0 });
        for flush in flushes {
            self.stop_if_final(locked.write(&flush, SMALL_WRITE_BYTES).await)?;
        }
        Ok(())
    }

    /// Puts a finished draft in the place of the segments from its base to `end`, and returns the
    /// log's new generation. The log's files must be locked.
    pub(in crate::store) fn stage_rewrite(
        &self,
        id: LogId,
        segment: Segment,
        end: Offset,
        relies_on: Offset,
    ) -> Result<u64> {
        let mut state = self.state.borrow_mut();
        let old_files = state.log(id)?.state.files_of(segment.base..end).ok_or(Error::Changed)?;
        self.stage(&mut state, id, Change::Rewrite { segment: Box::new(segment), end, relies_on });
        let log = state.log_mut(id)?;
        log.extra_files.note_rewrite(old_files, log.state.version);
        log.uncache_below(end);
        log.resume_at = None;
        log.generation += 1;
        Ok(log.generation)
    }

    /// Has the files of a draft that came to nothing removed.
    pub(in crate::store) async fn discard_draft(&self, id: LogId) {
        let Ok(locked) = self.lock_files(id).await else { return };
        if locked.with_log(|log| log.extra_files.draft.take()).is_some() {
            locked.with_log(|log| log.state.needs_sweep = true);
            self.state.borrow_mut().queue_for_chores(id);
            self.chore_added.notify();
        }
    }
}
