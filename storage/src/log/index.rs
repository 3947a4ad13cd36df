//! A segment's sparse index. One list of points serves look-ups by offset and by time.

use chiplog_core::batch::BatchHeader;
use chiplog_core::{Offset, Timestamp};
use serde::{Deserialize, Serialize};

/// A look-up reads about this much of the segment beyond its point.
const INTERVAL_BYTES: u64 = if cfg!(test) { 512 } else { 64 << 10 };
/// Few enough that they always fit one block.
pub(crate) const POINTS_PER_BLOCK: usize = if cfg!(test) { 8 } else { 128 };

/// The start of a batch. All three fields rise from point to point.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Point {
    pub(crate) offset: Offset,
    pub(crate) position: u64,
    /// The largest in the segment before this point, since timestamps themselves may fall.
    pub(crate) max_timestamp: Timestamp,
}

impl Point {
    pub(crate) fn first(base: Offset) -> Self {
        Self { offset: base, position: 0, max_timestamp: Timestamp::NONE }
    }

    pub(crate) fn after(self, batch: &BatchHeader) -> Self {
        Self {
            offset: batch.end_offset(),
            position: self.position + batch.size_bytes as u64,
            max_timestamp: self.max_timestamp.max(batch.max_timestamp),
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Target {
    Offset(Offset),
    Time(Timestamp),
}

impl Target {
    /// The last of `points` from which reading on cannot miss the target.
    pub(crate) fn nearest(self, points: &[Point]) -> Option<Point> {
        let before = points.partition_point(|point| match self {
            Self::Offset(offset) => point.offset <= offset,
            Self::Time(time) => point.max_timestamp < time,
        });
        points[..before].last().copied()
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct SegmentIndex {
    /// How many blocks of the `.index` file count.
    pub(crate) written_blocks: u64,
    /// The points after those.
    pub(crate) unwritten: Vec<Point>,
    last_position: u64,
}

impl SegmentIndex {
    pub(crate) fn of(points: Vec<Point>) -> Self {
        let last_position = points.last().map_or(0, |point| point.position);
        Self { written_blocks: 0, unwritten: points, last_position }
    }

    /// Keeps `point` if it is far enough from the last.
    pub(crate) fn offer(&mut self, point: Point) {
        if point.position >= self.last_position.saturating_add(INTERVAL_BYTES) {
            self.last_position = point.position;
            self.unwritten.push(point);
        }
    }
}
