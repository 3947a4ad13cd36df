//! One partition's log as plain data: what a checkpoint stores, and what journal entries change.
//!
//! [`LogState::apply`] is the only way in, for live work and recovery alike. It does no I/O.

mod compaction;
mod index;
mod names;
mod policy;
mod rope;
mod segment;
mod soundness;

use std::collections::VecDeque;

use bytes::Bytes;
use chiplog_core::Offset;
use chiplog_core::batch::{BatchHeader, HEADER_BYTES};
use chiplog_core::replica::{EpochTable, ProducerTable, TransactionTable};
use serde::{Deserialize, Serialize};

pub use compaction::CompactionPolicy;
pub(crate) use compaction::{Compacted, Merge, Plan};
pub(crate) use index::{POINTS_PER_BLOCK, Point, SegmentIndex, Target};
pub(crate) use names::SegmentFile;
pub use names::{Disposal, LogName};
pub use policy::{Retention, Rolling};
pub(crate) use rope::Rope;
pub(crate) use segment::{Extent, Flush, Segment};
pub(crate) use soundness::MAX_STORED_NUMBER;

use crate::journal::{Change, Cut, Stamp};

/// Names a log within its store. Never reused.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct LogId(pub(crate) u64);

/// How far a log has come from another log directory. This is a stored format.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Arrival {
    /// It is its partition's log.
    Here,
    /// It is empty, whatever its directory holds.
    Copying,
    /// It is whole, but counts only once the original is known to be gone.
    Copied,
}

/// This is a stored format.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct LogState {
    pub(crate) name: LogName,
    /// Random, and recorded in the directory: it tells our files from an earlier replica's.
    pub(crate) mark: u64,
    /// Counts the changes applied.
    pub(crate) version: u64,
    pub(crate) start: Offset,
    pub(crate) high_watermark: Offset,
    pub(crate) end: Offset,
    /// Never empty. Appends go to the last.
    pub(crate) segments: VecDeque<Segment>,
    pub(crate) epochs: EpochTable,
    pub(crate) producers: ProducerTable,
    pub(crate) transactions: TransactionTable,
    pub(crate) compacted: Compacted,
    /// Damage has set it back to an earlier state, and nothing has been appended since.
    pub(crate) is_set_back: bool,
    /// The directory may hold files of segments that are gone.
    pub(crate) needs_sweep: bool,
    pub(crate) disposal: Option<Disposal>,
    pub(crate) arrival: Arrival,
}

impl LogState {
    pub(crate) fn new(name: LogName, mark: u64) -> Self {
        Self {
            name,
            mark,
            version: 0,
            start: Offset(0),
            high_watermark: Offset(0),
            end: Offset(0),
            segments: VecDeque::from([Segment::new(Offset(0))]),
            epochs: EpochTable::default(),
            producers: ProducerTable::default(),
            transactions: TransactionTable::default(),
            compacted: Compacted::default(),
            is_set_back: false,
            needs_sweep: false,
            disposal: None,
            arrival: Arrival::Here,
        }
    }

    pub(crate) fn active(&self) -> &Segment {
        self.segments.back().expect("a log has a segment")
    }

    fn active_mut(&mut self) -> &mut Segment {
        self.segments.back_mut().expect("a log has a segment")
    }

    /// The place in `segments` of the one that holds `offset`, or else of the first.
    pub(crate) fn place_of(&self, offset: Offset) -> usize {
        self.segments.partition_point(|segment| segment.base <= offset).saturating_sub(1)
    }

    pub(crate) fn segment(&self, base: Offset) -> Option<&Segment> {
        Some(&self.segments[self.place_of(base)]).filter(|segment| segment.base == base)
    }

    pub(crate) fn segment_mut(&mut self, base: Offset) -> Option<&mut Segment> {
        let place = self.place_of(base);
        Some(&mut self.segments[place]).filter(|segment| segment.base == base)
    }

    /// Just past the last batch of `segment`, which is one of this log's.
    pub(crate) fn end_of(&self, segment: &Segment) -> Point {
        let next = self.segments.get(self.place_of(segment.base) + 1);
        let offset = next.map_or(self.end, |next| next.base);
        Point { offset, position: segment.size, max_timestamp: segment.max_timestamp }
    }

    pub(crate) fn has_file(&self, file: SegmentFile) -> bool {
        self.segment(file.base).is_some_and(|segment| segment.revision == file.revision)
    }

    /// Bytes in memory that a flush could write.
    pub(crate) fn flushable_bytes(&self) -> u64 {
        let sealed = self.segments.iter().rev().skip(1);
        let sealed = sealed.take_while(|segment| !segment.unwritten.is_empty());
        sealed.map(|segment| segment.unwritten.len()).sum::<u64>()
            + crate::disk::block_start(self.active().unwritten.len())
    }

    pub(crate) fn commit(&mut self, high_watermark: Offset) {
        self.high_watermark = self.high_watermark.max(high_watermark.min(self.end));
        self.producers.commit(self.high_watermark);
        self.transactions.commit(self.high_watermark);
    }

    pub(crate) fn stable_end(&self) -> Offset {
        self.transactions.stable_end(self.high_watermark).max(self.start)
    }

    /// Takes the log to `version`, or says why `change` cannot be what leads there.
    pub(crate) fn apply(&mut self, version: u64, change: &Change) -> Result<(), &'static str> {
        let steps = version - self.version;
        if steps != 1 && !matches!(change, Change::Placed { .. } | Change::Copied(_)) {
            return Err("earlier changes to the partition are missing");
        }
        match change {
            Change::Create { .. } => {}
            Change::CreateCopy { .. } => self.arrival = Arrival::Copying,
            Change::Copied(whole) => {
                *self = Self { arrival: Arrival::Copied, needs_sweep: true, ..Self::clone(whole) };
            }
            Change::Arrived => self.arrival = Arrival::Here,
            Change::Append { stamp, batch } => {
                self.note_batch(batch, *stamp)?;
                self.active_mut().unwritten.push(batch.clone());
            }
            Change::Placed { stamp, headers, partial_block } => {
                // A checkpoint may have been taken in the middle of the run.
                let covered = (headers.len() / HEADER_BYTES).checked_sub(steps as usize);
                let covered = covered.ok_or("earlier appends to the partition are missing")?;
                for header in headers.chunks(HEADER_BYTES).skip(covered) {
                    self.note_batch(header, *stamp)?;
                }
                self.active_mut().keep_only(partial_block.clone());
            }
            Change::Roll => self.segments.push_back(Segment::new(self.end)),
            Change::Trim { start } => self.trim(*start),
            Change::Truncate(cut) => self.truncate(cut),
            Change::Restart { offset, producers } => {
                self.restart(*offset);
                self.producers.clone_from(producers);
            }
            Change::Remove(disposal) => {
                self.restart(self.end);
                self.disposal = Some(*disposal);
            }
            Change::Rewrite { segment, end, relies_on } => {
                self.replace(segment, *end)?;
                self.compacted.relies_on = self.compacted.relies_on.max(*relies_on);
                self.commit(*relies_on);
            }
            Change::Compacted(compacted) => {
                self.compacted.clone_from(compacted);
                self.commit(compacted.relies_on);
                self.transactions.forget_aborts_below(compacted.clean_everywhere);
            }
        }
        self.version = version;
        Ok(())
    }

    /// The header alone will do, unless it is a marker.
    fn note_batch(&mut self, batch: &[u8], stamp: Stamp) -> Result<(), &'static str> {
        let header = BatchHeader::parse(batch).map_err(|_| "a batch has no valid header")?;
        if header.base_offset != self.end {
            return Err("a batch does not begin where the log ends");
        }
        self.commit(stamp.high_watermark);
        self.active_mut().note_batch(&header, stamp.now);
        self.epochs.observe(header.leader_epoch, header.base_offset);
        self.producers.observe(&header, stamp.now);
        self.transactions.observe(&header, batch, stamp.now);
        self.end = header.end_offset();
        self.is_set_back = false;
        Ok(())
    }

    fn trim(&mut self, start: Offset) {
        self.start = start;
        self.commit(start);
        let whole_segments = self.place_of(start);
        self.segments.drain(..whole_segments);
        self.needs_sweep |= whole_segments > 0;
        self.epochs.trim(self.segments[0].base);
        // Not up to the start: compaction still meets what lies before that in its segment.
        self.transactions.forget_aborts_below(self.segments[0].base);
    }

    fn truncate(&mut self, cut: &Cut) {
        let end = cut.at.offset;
        self.segments.truncate(self.place_of(end) + 1);
        self.active_mut().cut(cut);
        self.end = end;
        self.start = self.start.min(end);
        self.high_watermark = self.high_watermark.min(end);
        self.epochs.truncate(end);
        self.producers.truncate(end);
        self.transactions.truncate(end);
        self.needs_sweep = true;
    }

    fn restart(&mut self, offset: Offset) {
        (self.start, self.high_watermark, self.end) = (offset, offset, offset);
        self.segments = VecDeque::from([Segment::new(offset)]);
        self.epochs = EpochTable::default();
        self.producers = ProducerTable::default();
        self.transactions = TransactionTable::default();
        self.compacted = Compacted::default();
        self.is_set_back = false;
        self.needs_sweep = true;
    }

    pub(crate) fn encode(&self) -> Bytes {
        postcard::to_stdvec(self).expect("encoding into memory cannot fail").into()
    }
}
