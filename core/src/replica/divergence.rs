//! Where two logs part. Two that have a record of the same epoch at the same offset are equal up
//! to there, since an epoch has one writer.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::EpochTable;
use crate::{LeaderEpoch, Offset};

/// The end of a follower's log, or of what a consumer has read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tip {
    pub end: Offset,
    /// Of the record before `end`, if there is one.
    pub last_epoch: Option<LeaderEpoch>,
}

/// The leader's latest epoch that the other may share, and where that ends in the leader's log.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Divergence {
    pub epoch: Option<LeaderEpoch>,
    pub end: Offset,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Comparison {
    Prefix,
    /// The leader has dropped what it would need to tell.
    TooOld,
    Diverges(Divergence),
}

impl EpochTable {
    /// The leader's side. `log` is the range that this table belongs to.
    pub fn compare(&self, log: Range<Offset>, other: Tip) -> Comparison {
        let Some(theirs) = other.last_epoch else {
            return match other.end <= log.end {
                true => Comparison::Prefix,
                false => Comparison::Diverges(Divergence { epoch: None, end: log.end }),
            };
        };
        if (log.start..=log.end).contains(&other.end)
            && self.epoch_at(other.end + -1) == Some(theirs)
        {
            Comparison::Prefix
        } else if other.end <= log.start {
            Comparison::TooOld
        } else {
            let (epoch, end) = self.end_of(theirs, log.end);
            Comparison::Diverges(Divergence { epoch: Some(epoch), end })
        }
    }

    /// The follower's side: where to cut before it asks again. One round may not be enough.
    pub fn cut_for(&self, log_end: Offset, leaders: Divergence) -> Offset {
        let Some(epoch) = leaders.epoch else { return leaders.end.min(log_end) };
        match self.end_of(epoch, log_end) {
            (shared, end) if shared == epoch => end.min(leaders.end),
            (_, end) => end,
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    /// The epoch of each record.
    type Log = Vec<i32>;

    fn table(log: &[i32]) -> EpochTable {
        let mut table = EpochTable::default();
        (0..).zip(log).for_each(|(at, epoch)| table.observe(LeaderEpoch(*epoch), Offset(at)));
        table
    }

    fn end(log: &[i32]) -> Offset {
        Offset(log.len() as i64)
    }

    /// `None` if the follower is told to start afresh.
    fn reconcile(leader: &[i32], start: i64, mut follower: Log) -> Option<Log> {
        let mut leaders = table(leader);
        leaders.trim(Offset(start));
        loop {
            let own = table(&follower);
            let tip = Tip { end: end(&follower), last_epoch: own.latest() };
            match leaders.compare(Offset(start)..end(leader), tip) {
                Comparison::Prefix => return Some(follower),
                Comparison::TooOld => return None,
                Comparison::Diverges(divergence) => {
                    let cut = own.cut_for(tip.end, divergence);
                    assert!(cut < tip.end, "a round must make progress");
                    follower.truncate(cut.0 as usize);
                }
            }
        }
    }

    fn common(a: &[i32], b: &[i32]) -> usize {
        a.iter().zip(b).take_while(|(a, b)| a == b).count()
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            cases: 2000, rng_seed: RngSeed::Fixed(4), failure_persistence: None, ..Default::default()
        })]

        /// In each epoch one of three replicas leads and writes, and the others copy some of it.
        #[test]
        fn r4_reconciling_yields_exactly_the_common_prefix(
            epochs in prop::collection::vec((0..3usize, 0..4usize, 0..30usize, 0..30usize), 1..12),
            start in 0..12i64,
        ) {
            let mut logs: [Log; 3] = Default::default();
            for (epoch, (leader, writes, first, second)) in (0..).zip(epochs) {
                logs[leader].extend(vec![epoch; writes]);
                for (follower, reach) in [((leader + 1) % 3, first), ((leader + 2) % 3, second)] {
                    if reach <= logs[leader].len() && reach > common(&logs[leader], &logs[follower]) {
                        logs[follower] = logs[leader][..reach].to_vec();
                    }
                }
            }
            let [leader, follower, _] = logs;
            let shared = common(&leader, &follower);
            prop_assert_eq!(reconcile(&leader, 0, follower.clone()), Some(leader[..shared].to_vec()));

            let start = start.min(leader.len() as i64);
            match reconcile(&leader, start, follower) {
                Some(kept) => prop_assert_eq!(kept, &leader[..shared]),
                None => prop_assert!(shared as i64 <= start),
            }
        }
    }
}
