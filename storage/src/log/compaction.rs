//! How far a log has been compacted, and what the next pass should do.

use std::ops::Range;

use chiplog_core::settings::Compaction;
use chiplog_core::{Offset, Timestamp};
use serde::{Deserialize, Serialize};

use super::{LogState, Segment, SegmentFile};

/// Past this many, neighbours are joined, which can only make a tombstone stay longer.
const MAX_REMEMBERED_PASSES: usize = 16;
/// Retention goes by a segment's newest record, so a merged one spans only this part of it.
const MERGES_PER_RETENTION: i64 = 8;

#[derive(Clone, Copy, Debug)]
pub struct CompactionPolicy {
    pub settings: Compaction,
    /// Segments are merged up to this size.
    pub segment_bytes: u64,
    pub retention_ms: Option<i64>,
    pub key_memory_bytes: usize,
    /// Every replica has compacted up to here, so none holds a record that a tombstone below it
    /// has deleted. No other tombstone may go.
    pub compacted_everywhere: Offset,
    /// The same, however lately they have come that far.
    pub just_compacted_everywhere: Offset,
}

/// This is a stored format.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Compacted {
    /// No key has two records below this.
    pub(crate) up_to: Offset,
    /// Records may have been removed in favour of any below this. It is the end of a batch.
    pub(crate) relies_on: Offset,
    /// No replica has an aborted record below this.
    pub(crate) clean_everywhere: Offset,
    /// The last pass ran out of memory for keys.
    pub(crate) is_unfinished: bool,
    /// Of those below `up_to`.
    first_tombstone: Option<Offset>,
    /// When `up_to` had reached each of these offsets, oldest first. Tombstones age from then.
    passes: Vec<(Offset, Timestamp)>,
}

/// One pass.
#[derive(Clone, Debug)]
pub(crate) struct Plan {
    /// Where to learn keys, as far as they fit. It is empty if only tombstones or aborts are due.
    pub(crate) dirty: Range<Offset>,
    /// Nothing before this segment can change.
    pub(crate) from: Offset,
    /// And markers whose records are gone.
    pub(crate) drop_tombstones_below: Offset,
    /// The pass begins with the log, and what earlier ones removed is gone from every replica.
    pub(crate) may_drop_markers: bool,
}

impl Compacted {
    fn expired_passes(&self, settings: Compaction, now: Timestamp) -> &[(Offset, Timestamp)] {
        let has_expired = |(_, at): &&_| now.millis_since(*at) >= settings.tombstone_retention_ms;
        &self.passes[..self.passes.iter().take_while(has_expired).count()]
    }

    /// With everything from `offset` on to be compacted again, at once. `None` if it never was.
    pub(crate) fn reopened(&self, offset: Offset) -> Option<Self> {
        (offset < self.up_to).then(|| Self {
            up_to: offset,
            relies_on: self.relies_on,
            clean_everywhere: self.clean_everywhere.min(offset),
            is_unfinished: true,
            first_tombstone: self.first_tombstone.filter(|first| *first < offset),
            passes: self.passes.iter().map(|(end, at)| (offset.min(*end), *at)).collect(),
        })
    }

    /// After a pass that learned the keys up to `up_to`, and cleaned the segments up to `end`.
    pub(crate) fn after(
        &self,
        plan: &Plan,
        (up_to, end): (Offset, Offset),
        first_tombstone: Option<Offset>,
        settings: Compaction,
        now: Timestamp,
    ) -> Self {
        let outdated = self.expired_passes(settings, now).len().saturating_sub(1);
        let mut passes = self.passes[outdated..].to_vec();
        let mut is_unfinished = self.is_unfinished;
        if !plan.dirty.is_empty() {
            passes.push((up_to, now));
            is_unfinished = up_to < plan.dirty.end;
        }
        if passes.len() > MAX_REMEMBERED_PASSES {
            let joined_ms = |place: &usize| passes[place + 1].1.millis_since(passes[place - 1].1);
            let closest = (1..passes.len() - 1).min_by_key(joined_ms);
            passes.remove(closest.expect("there are more than two"));
        }
        let (relies_on, clean_everywhere) = (self.relies_on.max(end), plan.drop_tombstones_below);
        Self { up_to, relies_on, clean_everywhere, is_unfinished, first_tombstone, passes }
    }
}

impl LogState {
    /// From the one that holds `offset` on, each with its end.
    fn sealed_from(&self, offset: Offset) -> impl Iterator<Item = (&Segment, Offset)> {
        let segments = self.segments.range(self.place_of(offset)..);
        segments.clone().zip(segments.skip(1).map(|next| next.base))
    }

    /// The first boundary between segments at or after `offset`, which is not in the active one.
    pub(crate) fn boundary_from(&self, offset: Offset) -> Offset {
        self.segments[self.segments.partition_point(|segment| segment.base < offset)].base
    }

    /// Whether the active segment must be closed for `max.compaction.lag.ms` to hold.
    pub(crate) fn is_overdue(&self, settings: Compaction, now: Timestamp) -> bool {
        let active = self.active();
        active.size > 0 && now.millis_since(active.first_append) >= settings.max_lag_ms
    }

    /// `None` if no pass is due. Only records below `stable_end` may take the place of others.
    pub(crate) fn plan_compaction(
        &self,
        policy: &CompactionPolicy,
        stable_end: Offset,
        now: Timestamp,
    ) -> Option<Plan> {
        let (settings, done, first) = (policy.settings, &self.compacted, self.segments[0].base);
        let mut dirty = done.up_to.max(first)..done.up_to.max(first);
        let (mut clean_bytes, mut dirty_bytes, mut is_urgent) = (0, 0, done.is_unfinished);
        for (segment, end) in self.sealed_from(first) {
            let is_young = settings.min_lag_ms > 0
                && now.millis_since(segment.newest_time()) < settings.min_lag_ms;
            if end <= dirty.start {
                clean_bytes += segment.size;
            } else if end > stable_end || is_young {
                break;
            } else {
                (dirty.end, dirty_bytes) = (end, dirty_bytes + segment.size);
                is_urgent |= now.millis_since(segment.first_append) >= settings.max_lag_ms;
            }
        }
        let expired = done.expired_passes(settings, now).last().map_or(first, |(end, _)| *end);
        // The last record stays, so that whoever reads to the end finds one there.
        let drop_tombstones_below = expired.min(policy.compacted_everywhere).min(stable_end + -1);

        let needed_bytes = settings.min_dirty_ratio * (clean_bytes + dirty_bytes) as f64;
        if !dirty.is_empty() && (is_urgent || dirty_bytes as f64 >= needed_bytes) {
            let may_drop_markers = policy.just_compacted_everywhere >= done.up_to;
            return Some(Plan { dirty, from: first, drop_tombstones_below, may_drop_markers });
        }
        let is_due = done.first_tombstone.is_some_and(|at| at < drop_tombstones_below)
            || self.transactions.has_abort_below(drop_tombstones_below);
        let from = self.segments[self.place_of(done.first_tombstone.unwrap_or(dirty.start))].base;
        let dirty = dirty.start..dirty.start;
        is_due.then_some(Plan { dirty, from, drop_tombstones_below, may_drop_markers: false })
    }

    /// The segments within `offsets` that become one, from the first on. `None` if there are none.
    pub(crate) fn next_merge(
        &self,
        offsets: Range<Offset>,
        policy: &CompactionPolicy,
    ) -> Option<Merge> {
        let mut segments = self.sealed_from(offsets.start).take_while(|(_, at)| *at <= offsets.end);
        let (first, end) = segments.next()?;
        let (mut size, max_ms) =
            (first.size, policy.retention_ms.map(|ms| ms / MERGES_PER_RETENTION));
        let mut merge = Merge {
            offsets: first.base..end,
            is_of_several: false,
            appended: (first.first_append, first.last_append),
        };
        for (segment, end) in segments {
            size += segment.size;
            let span_ms = segment.last_append.millis_since(first.first_append);
            if size > policy.segment_bytes || max_ms.is_some_and(|max| span_ms > max) {
                break;
            }
            (merge.offsets.end, merge.is_of_several) = (end, true);
            merge.appended.1 = segment.last_append;
        }
        Some(merge)
    }

    /// Of the segments in `offsets`. `None` if the first has been dropped.
    pub(crate) fn files_of(&self, offsets: Range<Offset>) -> Option<Vec<SegmentFile>> {
        self.segment(offsets.start)?;
        let segments =
            self.segments.range(self.place_of(offsets.start)..self.place_of(offsets.end));
        Some(segments.map(Segment::log_file).collect())
    }

    /// Puts `segment` in the place of those from its base to `end`.
    pub(super) fn replace(&mut self, segment: &Segment, end: Offset) -> Result<(), &'static str> {
        if segment.base >= end || self.segment(segment.base).and(self.segment(end)).is_none() {
            return Err("a compacted segment does not fit the log");
        }
        let (first, next) = (self.place_of(segment.base), self.place_of(end));
        self.segments.drain(first + 1..next);
        self.segments[first] = segment.clone();
        self.needs_sweep = true;
        Ok(())
    }
}

/// Neighbouring segments that are cleaned into one.
#[derive(Debug)]
pub(crate) struct Merge {
    pub(crate) offsets: Range<Offset>,
    pub(crate) is_of_several: bool,
    /// The times of the first append to them, and of the last.
    pub(crate) appended: (Timestamp, Timestamp),
}
