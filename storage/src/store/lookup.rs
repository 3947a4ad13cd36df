//! Finds where in a segment to start reading. An index file that is missing or damaged is rebuilt.

use std::num::NonZeroUsize;
use std::rc::Rc;

use chiplog_core::Offset;
use lru::LruCache;
use rustc_hash::FxBuildHasher;

use super::Store;
use super::scan::{Place, Scan};
use crate::disk::{BLOCK, Disk, File};
use crate::frame::{Cursor, FrameReader, Salt};
use crate::log::{LogId, LogState, Point, SegmentIndex, Target};
use crate::{Error, Platform, Result};

/// The index of a full segment of 1 GiB takes 400 KiB.
const LOADED_INDEXES: NonZeroUsize = NonZeroUsize::new(16).unwrap();

/// By segment and number of blocks.
pub(super) struct LoadedIndexes(LruCache<(Place, u64), Rc<[Point]>, FxBuildHasher>);

impl LoadedIndexes {
    pub(super) fn new() -> Self {
        Self(LruCache::with_hasher(LOADED_INDEXES, FxBuildHasher))
    }
}

pub(crate) fn index_salt(log: &LogState, base: Offset) -> Salt {
    Salt(log.mark ^ base.0 as u64)
}

/// The points in the first `blocks` of an index file.
pub(crate) async fn read_index<D: Disk>(
    file: &File<D>,
    salt: Salt,
    blocks: u64,
    segment_bytes: u64,
) -> Result<Vec<Point>> {
    let mut reader = FrameReader::new(file, salt);
    let mut points: Vec<Point> = Vec::new();
    for position in (0..blocks).map(|block| block * BLOCK) {
        reader.cursor = Cursor::unchained(position);
        let block: Option<Vec<Point>> = reader.next_value().await?;
        points.extend(block.ok_or_else(|| reader.damage(position, "it fails its checksum"))?);
    }
    // A crash while it was being rewritten can leave blocks of two versions.
    if !points.is_sorted_by(|a, b| a.position < b.position) {
        return Err(reader.damage(0, "its blocks are out of order"));
    }
    if points.last().is_some_and(|point| point.position >= segment_bytes) {
        return Err(reader.damage(0, "it points past the end of its segment"));
    }
    Ok(points)
}

impl<P: Platform> Store<P> {
    /// A scan of the segment that holds `offset`, from at or before it.
    pub(super) async fn scan_from(&self, id: LogId, offset: Offset) -> Result<Scan<'_, P>> {
        let (file, generation, resume_at) = {
            let state = self.state.borrow();
            let log = state.log(id)?;
            if offset < log.state.segments[0].base {
                return Err(Error::Changed);
            }
            let segment = &log.state.segments[log.state.place_of(offset)];
            (segment.log_file(), log.generation, log.resume_at)
        };
        match resume_at {
            Some((segment, at)) if segment == file.base && at.offset == offset => {
                Ok(Scan::new(self, Place { id, file, generation }, at))
            }
            _ => self.scan_segment(id, file.base, Target::Offset(offset)).await,
        }
    }

    pub(super) async fn scan_segment(
        &self,
        id: LogId,
        base: Offset,
        target: Target,
    ) -> Result<Scan<'_, P>> {
        let place = {
            let state = self.state.borrow();
            let log = state.log(id)?;
            let file = log.state.segment(base).ok_or(Error::Changed)?.log_file();
            Place { id, file, generation: log.generation }
        };
        let (in_memory, blocks) = self.with_segment(place, |_, segment| {
            (target.nearest(&segment.index.unwritten), segment.index.written_blocks)
        })?;
        let nearest = match (in_memory, target) {
            (Some(point), _) => Some(point),
            (None, Target::Offset(offset)) if offset == base => None,
            (None, _) => target.nearest(&self.written_points(place, blocks).await?),
        };
        Ok(Scan::new(self, place, nearest.unwrap_or(Point::first(base))))
    }

    pub(super) async fn all_points(&self, place: Place) -> Result<Vec<Point>> {
        let index = self.with_segment(place, |_, segment| segment.index.clone())?;
        Ok([&self.written_points(place, index.written_blocks).await?[..], &index.unwritten]
            .concat())
    }

    /// The points in the first `blocks` of the index file.
    async fn written_points(&self, place: Place, blocks: u64) -> Result<Rc<[Point]>> {
        if blocks == 0 {
            return Ok(Rc::default());
        }
        if let Some(points) = self.indexes.borrow_mut().0.get(&(place, blocks)) {
            return Ok(points.clone());
        }
        let loaded = self.load_index(place, blocks).await;
        self.with_segment(place, |_, _| {})?;
        match loaded {
            Err(error) if error.is_damage() => {
                self.rebuild_index(place).await.and(Err(Error::Changed))
            }
            loaded => {
                let points: Rc<[Point]> = loaded?.into();
                self.indexes.borrow_mut().0.put((place, blocks), points.clone());
                Ok(points)
            }
        }
    }

    async fn load_index(&self, place: Place, blocks: u64) -> Result<Vec<Point>> {
        let file = self.open_to_read(place, place.file.index()).await?;
        let salt = self.with_segment(place, |log, _| index_salt(&log.state, place.file.base))?;
        let size = self.with_segment(place, |_, segment| segment.size)?;
        read_index(&file, salt, blocks, size).await
    }

    /// Reads the whole segment. The next checkpoint writes the file.
    async fn rebuild_index(&self, place: Place) -> Result<()> {
        let mut scan = Scan::new(self, place, Point::first(place.file.base));
        scan.expect_bytes(usize::MAX / 2);
        let mut index = SegmentIndex::default();
        // With damage in the segment too, the index covers what lies before that.
        while let Ok(Some(_)) = scan.peek().await {
            index.offer(scan.at);
            match scan.next().await {
                Err(Error::Damaged { .. }) => break,
                batch => batch?,
            };
        }
        let _locked = self.lock_files(place.id).await?;
        self.with_segment(place, |_, _| {})?;
        let mut state = self.state.borrow_mut();
        state.change_segment(place.id, place.file.base, |segment| {
            segment.index.unwritten.iter().for_each(|point| index.offer(*point));
            segment.index = index;
        });
        let log = state.log_mut(place.id)?;
        log.generation += 1;
        tracing::warn!("rebuilt the index of segment {} of {}", place.file.base, log.state.name);
        state.queue_for_checkpoint(place.id, self.journal.head(), self.platform.now());
        Ok(())
    }
}
