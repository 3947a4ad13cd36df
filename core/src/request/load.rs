//! What one broker has done since it started.

use std::time::Duration;

use crate::{BrokerId, ErrorCode};

const BOUNDS: usize = 18;
const FIRST_BOUND_US: u64 = 125;

/// Counts of times, in buckets that each reach twice as far as the one before.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Timings {
    /// The last has no bound.
    pub counts: [u64; BOUNDS + 1],
    pub sum_us: u64,
}

impl Timings {
    /// The longest time in each bucket but the last.
    pub fn bounds_us() -> impl ExactSizeIterator<Item = u64> {
        (0..BOUNDS).map(|bucket| FIRST_BOUND_US << bucket)
    }

    pub fn record(&mut self, time: Duration) {
        let time_us = time.as_micros() as u64;
        let bucket = time_us.div_ceil(FIRST_BOUND_US).next_power_of_two().ilog2() as usize;
        self.counts[bucket.min(BOUNDS)] += 1;
        self.sum_us += time_us;
    }

    pub fn add(&mut self, other: &Self) {
        self.counts.iter_mut().zip(other.counts).for_each(|(own, count)| *own += count);
        self.sum_us += other.sum_us;
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Load {
    pub shards: Vec<ShardLoad>,
    /// From the leader's append to the commit, of each batch at `acks=all`.
    pub commit_lag: Timings,
    /// Of each write to a journal.
    pub sync_time: Timings,
    /// Batches, in order of code.
    pub refusals: Vec<(ErrorCode, u64)>,
    /// Of the partitions that it led, by replica.
    pub isr_shrinks: u64,
    pub isr_expands: u64,
    /// In order of follower.
    pub windows: Vec<Window>,
    pub log_dirs: Vec<LogDirUse>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ShardLoad {
    pub cpu_us: u64,
    pub leader_count: u32,
    pub replica_count: u32,
    /// Appended as a leader.
    pub records_in: u64,
    pub bytes_in: u64,
    /// Appended as a follower.
    pub bytes_copied: u64,
    /// Written to clients' connections.
    pub bytes_out: u64,
}

/// The pipelines to one follower.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Window {
    pub follower: BrokerId,
    pub pipeline_count: u32,
    /// What the fullest may still send before it waits for the follower.
    pub least_credit_bytes: u64,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LogDirUse {
    pub path: String,
    pub is_online: bool,
    /// Of its whole file system.
    pub used_bytes: u64,
    pub free_bytes: u64,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_falls_in_the_first_bucket_that_reaches_it() {
        let bucket_of = |time_us| {
            let mut timings = Timings::default();
            timings.record(Duration::from_micros(time_us));
            timings.counts.iter().position(|count| *count == 1).unwrap()
        };
        for (bucket, bound_us) in Timings::bounds_us().enumerate() {
            assert_eq!([bound_us, bound_us + 1].map(bucket_of), [bucket, bucket + 1]);
        }
        assert_eq!([0, 1 << 50].map(bucket_of), [0, BOUNDS]);
    }
}
