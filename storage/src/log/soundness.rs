//! What recovery demands of a stored state or change, besides its checksum.
//!
//! Only a bug writes one that fails here. It is then reported as damage, which an operator can get
//! past, and does not panic every start.

use chiplog_core::batch::{BatchHeader, HEADER_BYTES};

use super::{LogName, LogState, Segment};
use crate::disk::BLOCK;
use crate::journal::Change;

/// No position, size, version or id gets this far, so sums of them do not overflow.
pub(crate) const MAX_STORED_NUMBER: u64 = 1 << 60;

type Verdict = Result<(), &'static str>;

fn demand(holds: bool, or_else: &'static str) -> Verdict {
    if holds { Ok(()) } else { Err(or_else) }
}

impl LogName {
    fn check(&self) -> Verdict {
        demand(!self.topic.contains('/'), "a topic's name is a path")
    }
}

impl Segment {
    /// Only one that has stopped growing may end on disk within a block.
    fn check(&self, is_active: bool) -> Verdict {
        let is_sound = (self.unwritten.len()..=MAX_STORED_NUMBER).contains(&self.size)
            && (self.written().is_multiple_of(BLOCK) || !is_active && self.unwritten.is_empty());
        demand(is_sound, "a segment's size does not fit its last bytes")
    }
}

impl LogState {
    pub(crate) fn check(&self) -> Verdict {
        self.name.check()?;
        demand(self.version <= MAX_STORED_NUMBER, "a partition's version is out of range")?;
        let bases = self.segments.iter().map(|segment| segment.base);
        let in_order = !self.segments.is_empty() && bases.chain([self.end]).is_sorted();
        demand(in_order, "a partition's segments are missing or out of order")?;
        self.segments.iter().try_for_each(|segment| segment.check(false))?;
        self.active().check(true)
    }

    /// Whether applying `change`, which is newer than the log, would leave it sound.
    pub(crate) fn check_change(&self, version: u64, change: &Change) -> Verdict {
        demand(version <= MAX_STORED_NUMBER, "a partition's version is out of range")?;
        match change {
            Change::Append { batch, .. } => {
                let added = self.size_after([&batch[..]])? - self.active().size;
                demand(added == batch.len() as u64, "a batch is not of the size that it gives")
            }
            Change::Placed { headers, partial_block, .. } => {
                let new = (version - self.version) as usize;
                let covered = (headers.len() / HEADER_BYTES).checked_sub(new);
                let covered = covered.ok_or("earlier appends to the partition are missing")?;
                let size = self.size_after(headers.chunks(HEADER_BYTES).skip(covered))?;
                demand(partial_block.len() as u64 == size % BLOCK, "a run's last block is wrong")
            }
            Change::Truncate(cut) => {
                let segment = &self.segments[self.place_of(cut.at.offset)];
                let fits = segment.base <= cut.at.offset
                    && cut.at.position <= segment.size
                    && cut.partial_block.len() as u64 == cut.at.position % BLOCK;
                demand(fits, "a truncation does not fit the log")
            }
            Change::Rewrite { segment, .. } => segment.check(false),
            Change::Copied(whole) => whole.check(),
            _ => Ok(()),
        }
    }

    /// Of the active segment.
    fn size_after<'a>(
        &self,
        batches: impl IntoIterator<Item = &'a [u8]>,
    ) -> Result<u64, &'static str> {
        let (mut size, mut end) = (self.active().size, self.end);
        for batch in batches {
            let header = BatchHeader::parse(batch).map_err(|_| "a batch has no valid header")?;
            demand(header.base_offset == end, "a batch does not begin where the log ends")?;
            (size, end) = (size + header.size_bytes as u64, header.end_offset());
            let in_range = (0..i32::MAX).contains(&header.last_offset_delta);
            demand(in_range && size <= MAX_STORED_NUMBER, "a batch's extent is out of range")?;
        }
        Ok(size)
    }
}
