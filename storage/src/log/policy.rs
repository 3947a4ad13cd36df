//! When a segment ends, and when it goes.

use chiplog_core::{Offset, Timestamp};

use super::LogState;

#[derive(Clone, Copy, Debug)]
pub struct Rolling {
    pub max_bytes: u64,
    /// From the segment's first append, by the broker's clock.
    pub max_age_ms: i64,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Retention {
    pub max_age_ms: Option<i64>,
    /// Segments go only while at least this much would be left.
    pub max_bytes: Option<u64>,
}

impl LogState {
    pub(crate) fn must_roll(&self, batch_bytes: usize, rolling: Rolling, now: Timestamp) -> bool {
        let active = self.active();
        active.size > 0
            && (active.size + batch_bytes as u64 > rolling.max_bytes
                || now.millis_since(active.first_append) >= rolling.max_age_ms)
    }

    /// Where retention would have the log start, if that drops a segment. Only committed
    /// segments go, oldest first.
    pub(crate) fn retained_from(&self, retention: Retention, now: Timestamp) -> Option<Offset> {
        let mut total_bytes: u64 = self.segments.iter().map(|segment| segment.size).sum();
        let ends = self.segments.iter().skip(1).map(|next| next.base).chain([self.end]);
        let mut start = None;
        for (segment, end) in self.segments.iter().zip(ends) {
            let age_ms = now.millis_since(segment.newest_time());
            total_bytes -= segment.size;
            let expired = end <= self.start
                || retention.max_age_ms.is_some_and(|max| age_ms > max)
                || retention.max_bytes.is_some_and(|max| total_bytes >= max);
            if !expired || segment.size == 0 || end > self.high_watermark {
                break;
            }
            start = Some(end);
        }
        start
    }
}
