//! A segment: a file that holds its first bytes, and memory that holds the rest.
//!
//! Only whole blocks of a growing segment count as written. The partial block at its end stays in
//! memory, and is durable in the journal or the manifest. So no write to a segment can tear a
//! block that holds the only copy of anything.

use bytes::Bytes;
use chiplog_core::batch::BatchHeader;
use chiplog_core::{Offset, Timestamp};
use serde::{Deserialize, Serialize};

use super::{POINTS_PER_BLOCK, Point, Rope, SegmentFile, SegmentIndex};
use crate::disk::block_start;
use crate::journal::Cut;

/// This is a stored format.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Segment {
    pub(crate) base: Offset,
    /// Tells its files from those that compaction made it of. Zero if it is as it was appended.
    pub(crate) revision: u64,
    pub(crate) size: u64,
    pub(crate) max_timestamp: Timestamp,
    pub(crate) first_append: Timestamp,
    pub(crate) last_append: Timestamp,
    /// The last bytes. Whatever the file holds from there on is not to be trusted.
    pub(crate) unwritten: Rope,
    /// The file holds all of the segment and nothing more, as other people's tools expect.
    pub(crate) exact: bool,
    pub(crate) index: SegmentIndex,
}

/// How much of a segment to write.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Extent {
    /// Whole blocks of records, up to a position.
    Records { up_to: u64 },
    /// Whole blocks of records and of the index.
    Blocks,
    /// The same, and a copy of the partial block, because the broker is stopping.
    Exact,
    /// Everything, because it will not grow again.
    Sealed,
}

/// Writes to make. [`Segment::flushed`] takes note of them once they have succeeded.
#[derive(Debug)]
pub(crate) struct Flush {
    pub(crate) file: SegmentFile,
    pub(crate) position: u64,
    pub(crate) bytes: Rope,
    pub(crate) file_length: Option<u64>,
    pub(crate) first_index_block: u64,
    pub(crate) points: Vec<Point>,
    released_bytes: u64,
}

impl Segment {
    pub(crate) fn new(base: Offset) -> Self {
        Self {
            base,
            revision: 0,
            size: 0,
            max_timestamp: Timestamp::NONE,
            first_append: Timestamp::NONE,
            last_append: Timestamp::NONE,
            unwritten: Rope::default(),
            exact: true,
            index: SegmentIndex::default(),
        }
    }

    pub(crate) fn written(&self) -> u64 {
        self.size - self.unwritten.len()
    }

    /// The part of `range` that is not read from the file.
    pub(crate) fn unwritten_in(&self, range: &std::ops::Range<u64>) -> Rope {
        let written = self.written();
        self.unwritten.slice(range.start.max(written) - written..range.end.max(written) - written)
    }

    /// What retention goes by. Records without timestamps age from when they arrived.
    pub(super) fn newest_time(&self) -> Timestamp {
        if self.max_timestamp == Timestamp::NONE { self.last_append } else { self.max_timestamp }
    }

    pub(crate) fn note_batch(&mut self, batch: &BatchHeader, now: Timestamp) {
        let (position, max_timestamp) = (self.size, self.max_timestamp);
        self.index.offer(Point { offset: batch.base_offset, position, max_timestamp });
        if self.size == 0 {
            self.first_append = now;
        }
        self.last_append = now;
        self.size += batch.size_bytes as u64;
        self.max_timestamp = max_timestamp.max(batch.max_timestamp);
        self.exact = false;
    }

    /// Declares that the file holds everything before `partial_block`.
    pub(super) fn keep_only(&mut self, partial_block: Bytes) {
        self.unwritten = partial_block.into();
    }

    pub(super) fn cut(&mut self, cut: &Cut) {
        let (written, size) = (self.written(), cut.at.position);
        if block_start(size) < written {
            self.keep_only(cut.partial_block.clone());
        } else {
            self.unwritten = self.unwritten.slice(0..size - written);
        }
        self.size = size;
        self.max_timestamp = cut.at.max_timestamp;
        self.index = SegmentIndex::of(cut.index.clone());
        self.exact = false;
    }

    /// `None` if there is nothing to do.
    pub(crate) fn plan_flush(&self, extent: Extent) -> Option<Flush> {
        let (written, points) = (self.written(), self.index.unwritten.len());
        let whole_index_blocks = points - points % POINTS_PER_BLOCK;
        let (released_to, points) = match extent {
            Extent::Records { up_to } => (block_start(up_to).max(written), 0),
            Extent::Blocks | Extent::Exact => (block_start(self.size), whole_index_blocks),
            Extent::Sealed => (self.size, points),
        };
        let to_the_byte = match extent {
            Extent::Exact => !self.exact,
            Extent::Sealed => !self.exact || written < self.size,
            _ => false,
        };
        let end = if to_the_byte { self.size } else { released_to };
        (to_the_byte || end > written || points > 0).then(|| Flush {
            file: self.log_file(),
            position: written,
            bytes: self.unwritten.slice(0..end - written),
            file_length: to_the_byte.then_some(self.size),
            first_index_block: self.index.written_blocks,
            points: self.index.unwritten[..points].to_vec(),
            released_bytes: released_to - written,
        })
    }

    pub(crate) fn flushed(&mut self, flush: &Flush) {
        self.unwritten.drop_front(flush.released_bytes);
        self.exact |= flush.file_length == Some(self.size);
        if !flush.points.is_empty() {
            self.index.written_blocks += flush.points.len().div_ceil(POINTS_PER_BLOCK) as u64;
            self.index.unwritten = self.index.unwritten.split_off(flush.points.len());
        }
    }
}
