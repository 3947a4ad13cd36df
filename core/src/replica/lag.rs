use std::collections::VecDeque;
use std::time::Duration;

use crate::Offset;

/// An age is overstated by at most this fraction of the lag that is allowed.
const STEPS: u32 = 16;

/// Roughly when each uncommitted record was appended. A follower's lag is the age of the first
/// record that it lacks, so one that is always a little behind a busy leader stays in sync.
#[derive(Debug)]
pub(super) struct AppendTimes {
    epoch_began: Duration,
    samples: VecDeque<(Offset, Duration)>,
}

impl AppendTimes {
    pub(super) fn new(now: Duration) -> Self {
        Self { epoch_began: now, samples: VecDeque::new() }
    }

    pub(super) fn note(&mut self, offset: Offset, now: Duration, max_lag: Duration) {
        if self.samples.back().is_none_or(|(_, time)| now - *time > max_lag / STEPS) {
            self.samples.push_back((offset, now));
            while self.samples.pop_front_if(|(_, time)| now - *time > 2 * max_lag).is_some() {}
        }
    }

    pub(super) fn forget_below(&mut self, high_watermark: Offset) {
        while self.samples.get(1).is_some_and(|(next, _)| *next <= high_watermark) {
            self.samples.pop_front();
        }
    }

    /// With `None`, or an offset that is no longer sampled, the age of the epoch.
    pub(super) fn age(&self, offset: Option<Offset>, now: Duration) -> Duration {
        let sample = self.samples.iter().rev().find(|(first, _)| Some(*first) <= offset);
        now - sample.map_or(self.epoch_began, |(_, time)| *time)
    }
}
