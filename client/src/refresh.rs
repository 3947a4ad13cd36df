//! When to try again, and when to ask for metadata. No I/O and no clock.

use std::time::{Duration, Instant};

const MIN_RETRY_PAUSE: Duration = Duration::from_millis(2);
pub(crate) const MAX_RETRY_PAUSE: Duration = Duration::from_millis(100);
/// A broker that owes a reply for this long may have stopped, and been replaced as leader.
pub(crate) const DOUBT_TIME: Duration = Duration::from_millis(200);
/// The least pause for each partition described, so that large topics cause no storm.
const PAUSE_PER_PARTITION: Duration = Duration::from_micros(2);

/// A share of the time that a fault has lasted, so that waiting adds little to any outage.
pub(crate) fn retry_pause(lasted: Duration) -> Duration {
    (lasted / 3).clamp(MIN_RETRY_PAUSE, MAX_RETRY_PAUSE)
}

/// Why fresh metadata is wanted, from least to most pressing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Need {
    Routine,
    /// Nothing has failed, but what is known may be out of date.
    Doubt,
    Fault,
}

/// Paces requests for metadata, one at a time.
pub(crate) struct Refresh {
    max_age: Duration,
    last_finished: Instant,
    least_pause: Duration,
    /// When the current run of refreshes for faults began.
    faulty_since: Option<Instant>,
    is_running: bool,
}

impl Refresh {
    pub(crate) fn new(max_age: Duration, now: Instant) -> Self {
        Self {
            max_age: max_age.max(MAX_RETRY_PAUSE),
            last_finished: now,
            least_pause: Duration::ZERO,
            faulty_since: None,
            is_running: false,
        }
    }

    pub(crate) fn due(&self, need: Need) -> Option<Instant> {
        let pause = match need {
            Need::Routine => self.max_age,
            Need::Doubt => DOUBT_TIME.max(self.least_pause * 3).min(self.max_age),
            Need::Fault => {
                let lasted = self.faulty_since.map(|since| self.last_finished - since);
                retry_pause(lasted.unwrap_or_default())
            }
        };
        (!self.is_running).then(|| self.last_finished + pause.max(self.least_pause))
    }

    /// Returns whether the caller is to ask now.
    pub(crate) fn start_if_due(&mut self, need: Need, now: Instant) -> bool {
        let Some(due) = self.due(need).filter(|due| *due <= now) else { return false };
        let same_run = self.faulty_since.filter(|_| now <= due + MAX_RETRY_PAUSE);
        self.faulty_since = (need == Need::Fault).then(|| same_run.unwrap_or(now));
        self.is_running = true;
        true
    }

    pub(crate) fn finish(&mut self, partition_count: usize, now: Instant) {
        (self.is_running, self.last_finished) = (false, now);
        self.least_pause = PAUSE_PER_PARTITION * partition_count.try_into().unwrap_or(u32::MAX);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::clock;

    /// The pauses of an outage of two seconds that begins at `start`.
    fn pauses(refresh: &mut Refresh, partition_count: usize, start: Instant) -> Vec<Duration> {
        let (mut now, mut pauses) = (start, Vec::new());
        while now < start + Duration::from_secs(2) {
            assert!(refresh.start_if_due(Need::Fault, now));
            refresh.finish(partition_count, now);
            let due = refresh.due(Need::Fault).unwrap();
            pauses.push(due - now);
            now = due;
        }
        pauses
    }

    #[test]
    fn each_outage_is_retried_at_once_and_then_less_often_and_less_still_for_a_huge_topic() {
        let began = clock::now();
        let mut refresh = Refresh::new(Duration::from_secs(30), began);
        for start in [1, 5].map(|seconds| began + Duration::from_secs(seconds)) {
            let pauses = pauses(&mut refresh, 1000, start);
            assert!(pauses.is_sorted() && pauses.len() < 40, "{pauses:?}");
            assert_eq!((pauses[0], pauses[pauses.len() - 1]), (MIN_RETRY_PAUSE, MAX_RETRY_PAUSE));
        }
        assert_eq!(pauses(&mut refresh, 100_000, began + Duration::from_secs(9)).len(), 10);
    }
}
