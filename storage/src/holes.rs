//! Finds where sound batches begin again after damage.
//!
//! A record's value may look like a batch, and a batch's checksum leaves out its offset. So a
//! sound-looking batch counts only if something else says that it belongs there: the index, the
//! damaged batches' own headers, or an unbroken run of batches from it to a point of the index.

use std::ops::Range;

use bytes::Bytes;
use chiplog_core::Offset;
use chiplog_core::batch::{BatchHeader, HEADER_BYTES};
use chiplog_core::replica::EpochTable;

use crate::Result;
use crate::log::Point;

/// More than any topic allows, so that a damaged length cannot ask for a whole segment's memory.
pub(crate) const MAX_BATCH_BYTES: usize = 80 << 20;
const WINDOW_BYTES: usize = 256 << 10;

/// The part of a segment from one damaged batch to the next sound one, or to the segment's end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Hole {
    pub(crate) from: Point,
    pub(crate) to: Point,
}

impl Hole {
    pub(crate) fn covers(&self, position: u64) -> bool {
        (self.from.position..self.to.position).contains(&position)
    }

    /// What it takes from a log that begins at `start`. That may be nothing.
    pub(crate) fn lost_from(&self, start: Offset) -> Range<Offset> {
        self.from.offset.max(start)..self.to.offset.max(start)
    }
}

pub(crate) trait SegmentBytes {
    /// All of `range`, with zeros for what cannot be read.
    async fn bytes(&self, range: Range<u64>) -> Result<Bytes>;

    /// If the last read went past the end of the file: where the bytes that are in memory begin.
    fn resumes_at(&self) -> Option<u64>;
}

/// The batch's own checksum leaves out its offset and epoch, so those are held against what the
/// log knows about this place.
pub(crate) fn check_batch(
    header: &BatchHeader,
    batch: &[u8],
    expected: Offset,
    epochs: &EpochTable,
) -> std::result::Result<(), String> {
    header.check_crc(batch).map_err(|error| error.to_string())?;
    if header.base_offset != expected {
        return Err(format!("the batch has offset {} in place of {expected}", header.base_offset));
    }
    if epochs.epoch_at(expected) != Some(header.leader_epoch) {
        return Err(format!("the batch has the wrong leader epoch, {}", header.leader_epoch));
    }
    Ok(())
}

/// Reads a segment at any position, and takes nothing in it on trust.
pub(crate) struct Prober<'a, S> {
    source: &'a S,
    epochs: &'a EpochTable,
    /// The index.
    points: &'a [Point],
    end: Point,
    window: (u64, Bytes),
}

impl<'a, S: SegmentBytes> Prober<'a, S> {
    pub(crate) fn new(
        source: &'a S,
        epochs: &'a EpochTable,
        points: &'a [Point],
        end: Point,
    ) -> Self {
        Self { source, epochs, points, end, window: (0, Bytes::new()) }
    }

    /// The batch that belongs at `at`, or why what is there is not it.
    pub(crate) async fn batch_at(
        &mut self,
        at: Point,
    ) -> Result<std::result::Result<(BatchHeader, Bytes), String>> {
        let header = match BatchHeader::parse(&self.read(at.position, HEADER_BYTES).await?) {
            Ok(header) => header,
            Err(why) => return Ok(Err(why.to_string())),
        };
        if header.size_bytes > MAX_BATCH_BYTES
            || at.position + header.size_bytes as u64 > self.end.position
        {
            return Ok(Err("the batch runs past the end of the segment".to_owned()));
        }
        let batch = self.read(at.position, header.size_bytes).await?.slice(..header.size_bytes);
        Ok(check_batch(&header, &batch, at.offset, self.epochs).and_then(|()| {
            match header.end_offset() <= self.end.offset {
                true => Ok((header, batch)),
                false => Err("the batch has offsets beyond its segment".to_owned()),
            }
        }))
    }

    /// `from` is the start of a damaged batch.
    pub(crate) async fn hole_from(&mut self, from: Point) -> Result<Hole> {
        let mut to = from;
        loop {
            let later = self.points.partition_point(|point| point.position <= to.position);
            let anchor = self.points.get(later).filter(|point| point.position < self.end.position);
            let anchor = anchor.copied().unwrap_or(self.end);
            let found = match self.claimed_successor(to, anchor).await? {
                Some(found) => found,
                None => self.search(to, anchor).await?,
            };
            // The lost timestamps are no larger.
            to = Point { max_timestamp: anchor.max_timestamp, ..found };
            if to.position == self.end.position || self.batch_at(to).await?.is_ok() {
                return Ok(Hole { from, to });
            }
        }
    }

    /// The first sound batch to which the headers of damaged ones lead, from `damaged` on.
    async fn claimed_successor(&mut self, damaged: Point, anchor: Point) -> Result<Option<Point>> {
        let mut at = damaged;
        while let Ok(header) = BatchHeader::parse(&self.read(at.position, HEADER_BYTES).await?)
            && (at == damaged || header.base_offset == at.offset)
        {
            let next = at.after(&BatchHeader { base_offset: at.offset, ..header });
            if next.position >= anchor.position || next.offset <= at.offset {
                break;
            } else if self.batch_at(next).await?.is_ok() {
                return Ok(Some(next));
            }
            at = next;
        }
        Ok(None)
    }

    /// The first batch after `damaged` from which sound ones lead to `anchor`, or else `anchor`.
    async fn search(&mut self, damaged: Point, anchor: Point) -> Result<Point> {
        let offsets = damaged.offset..anchor.offset;
        let mut position = damaged.position + 1;
        while position + HEADER_BYTES as u64 <= anchor.position {
            let bytes = self.read(position, HEADER_BYTES).await?;
            let bytes = &bytes[..bytes.len().min((anchor.position - position) as usize)];
            let candidate = bytes.windows(HEADER_BYTES).zip(position..).find_map(|(bytes, at)| {
                let offset = BatchHeader::parse(bytes).ok()?.base_offset;
                offsets.contains(&offset).then_some(Point { offset, position: at, ..anchor })
            });
            let Some(candidate) = candidate else {
                position += (bytes.len() - HEADER_BYTES + 1) as u64;
                // A missing file would otherwise be a gigabyte of zeros to search.
                position = position.max(self.source.resumes_at().unwrap_or(0));
                continue;
            };
            let mut at = candidate;
            while at.position < anchor.position
                && let Ok((header, _)) = self.batch_at(at).await?
            {
                at = at.after(&header);
            }
            if (at.position, at.offset) == (anchor.position, anchor.offset) {
                return Ok(candidate);
            }
            position = at.position.max(candidate.position + 1);
        }
        Ok(anchor)
    }

    /// At least `wanted` bytes, unless the segment ends first.
    async fn read(&mut self, position: u64, wanted: usize) -> Result<Bytes> {
        let up_to = |length: usize| self.end.position.min(position + length as u64).max(position);
        let (start, bytes) = &self.window;
        if position < *start || up_to(wanted) > start + bytes.len() as u64 {
            let range = position..up_to(wanted.max(WINDOW_BYTES));
            self.window = (position, self.source.bytes(range).await?);
        }
        Ok(self.window.1.slice((position - self.window.0) as usize..))
    }
}
