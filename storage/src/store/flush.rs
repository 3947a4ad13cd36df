//! Moves bytes from memory into segment files, and syncs them.

use futures::lock::OwnedMutexGuard;

use super::Store;
use super::lookup::index_salt;
use super::state::Log;
use crate::disk::{BLOCK, sync_dir};
use crate::frame::{Cursor, Frame, Salt};
use crate::log::{Extent, Flush, LogId, LogState, POINTS_PER_BLOCK};
use crate::{Error, Platform, Result};

/// A commit that queues behind a write of this size hardly notices.
pub(super) const SMALL_WRITE_BYTES: usize = 64 << 10;
pub(super) const LARGE_WRITE_BYTES: usize = 1 << 20;

/// The right to touch one log's files. While it is held, the log and its segments stay.
pub(super) struct LockedLog<'a, P: Platform> {
    pub(super) store: &'a Store<P>,
    pub(super) id: LogId,
    _guard: OwnedMutexGuard<()>,
}

impl<P: Platform> Store<P> {
    pub(super) async fn lock_files(&self, id: LogId) -> Result<LockedLog<'_, P>> {
        let lock = self.state.borrow().logs.get(&id).map(|log| log.files_lock.clone());
        let _guard = lock.ok_or(Error::Removed)?.lock_owned().await;
        let state = self.state.borrow();
        if let super::state::Phase::Stopped(why) = &state.phase {
            return Err(why.clone());
        }
        if !state.logs.contains_key(&id) {
            return Err(Error::Removed);
        }
        Ok(LockedLog { store: self, id, _guard })
    }

    /// Makes the names of these logs' directories durable, with one sync for all.
    pub(super) async fn sync_log_dir(&self, ids: &[LogId]) -> Result<()> {
        let unsynced: Vec<_> = {
            let state = self.state.borrow();
            let is_new = |id: &&LogId| state.logs.get(id).is_some_and(|log| log.directory.is_new);
            ids.iter().filter(is_new).collect()
        };
        if !unsynced.is_empty() {
            sync_dir(self.platform.disk(), &self.log_dir).await?;
        }
        let mut state = self.state.borrow_mut();
        for id in unsynced {
            if let Some(log) = state.logs.get_mut(id) {
                log.directory.is_new = false;
            }
        }
        Ok(())
    }
}

impl LogState {
    /// Seals every segment but the active one, which is written to the extent given.
    pub(super) fn plan_flushes(&self, active: Extent) -> Vec<Flush> {
        let last = self.segments.len() - 1;
        let extent = |place| if place == last { active } else { Extent::Sealed };
        let segments = self.segments.iter().enumerate();
        segments.filter_map(|(place, segment)| segment.plan_flush(extent(place))).collect()
    }
}

impl<P: Platform> LockedLog<'_, P> {
    pub(super) fn with_log<T>(&self, look: impl FnOnce(&mut Log) -> T) -> T {
        look(self.store.state.borrow_mut().logs.get_mut(&self.id).expect("its files are locked"))
    }

    /// After an error the same flush may be planned and tried again.
    pub(super) async fn write(&self, flush: &Flush, piece_bytes: usize) -> Result<()> {
        self.write_files(flush, piece_bytes).await?;
        let mut state = self.store.state.borrow_mut();
        state.change_segment(self.id, flush.file.base, |segment| segment.flushed(flush));
        self.store.progress.notify();
        Ok(())
    }

    /// For a segment that need not be in the log yet.
    pub(super) async fn write_files(&self, flush: &Flush, piece_bytes: usize) -> Result<()> {
        let file = self.open_to_write(flush.file, flush.position).await?;
        file.write_in_pieces(flush.position, flush.bytes.pieces(), piece_bytes).await?;
        if let Some(length) = flush.file_length {
            file.set_length(length).await?;
        }
        if flush.points.is_empty() { Ok(()) } else { self.write_index(flush).await }
    }

    async fn write_index(&self, flush: &Flush) -> Result<()> {
        let salt = self.with_log(|log| index_salt(&log.state, flush.file.base));
        let (start, blocks) = index_blocks(flush, salt);
        let file = self.open_to_write(flush.file.index(), start).await?;
        file.write_in_pieces(start, [&blocks[..]], SMALL_WRITE_BYTES).await
    }

    /// Makes all that was written durable, but for the directory's own name.
    pub(super) async fn sync(&self) -> Result<()> {
        while let Some(name) = self.with_log(|log| log.unsynced.first().copied()) {
            self.open(name).await?.sync().await?;
            self.with_log(|log| log.unsynced.remove(&name));
        }
        if self.with_log(|log| log.directory.has_new_names) {
            sync_dir(self.store.platform.disk(), &self.directory_path()).await?;
            self.with_log(|log| log.directory.has_new_names = false);
        }
        Ok(())
    }
}

/// What `flush` adds to the index file, and where.
pub(super) fn index_blocks(flush: &Flush, salt: Salt) -> (u64, Vec<u8>) {
    let (start, mut blocks) = (flush.first_index_block * BLOCK, Vec::new());
    for points in flush.points.chunks(POINTS_PER_BLOCK) {
        let at = Cursor::unchained(start + blocks.len() as u64);
        let (block, _) = Frame::holding(&points).seal(salt, at, 0);
        assert!(block.len() as u64 <= BLOCK);
        blocks.extend(block);
        blocks.resize(blocks.len().next_multiple_of(BLOCK as usize), 0);
    }
    (start, blocks)
}
