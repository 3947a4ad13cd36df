//! Finds records that were lost, doubled or reordered.

use std::collections::BTreeMap;

use crate::payload::Stamp;

/// A set of one producer's sequence numbers, at a bit each.
#[derive(Clone, Debug, Default)]
pub(crate) struct Sequences(Vec<u64>);

impl Sequences {
    /// Returns whether it is new.
    pub(crate) fn insert(&mut self, sequence: u64) -> bool {
        let (word, bit) = ((sequence / 64) as usize, 1 << (sequence % 64));
        if word >= self.0.len() {
            self.0.resize(word + 1, 0);
        }
        let is_new = self.0[word] & bit == 0;
        self.0[word] |= bit;
        is_new
    }

    fn count_missing_from(&self, other: &Self) -> u64 {
        let others = other.0.iter().chain(std::iter::repeat(&0));
        self.0.iter().zip(others).map(|(own, other)| u64::from((own & !other).count_ones())).sum()
    }

    /// Returns how many were there already.
    fn absorb(&mut self, other: &Self) -> u64 {
        self.0.resize(self.0.len().max(other.0.len()), 0);
        let mut shared = 0;
        for (own, other) in self.0.iter_mut().zip(&other.0) {
            shared += u64::from((*own & other).count_ones());
            *own |= other;
        }
        shared
    }
}

/// What one consumer has seen of this run.
#[derive(Debug)]
pub(crate) struct Checker {
    run: u64,
    seen: Vec<Sequences>,
    /// For each partition that was read, one more than each producer's highest sequence in it.
    next_in_partition: Vec<Vec<u64>>,
    duplicated: u64,
    reordered: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Faults {
    pub(crate) lost: u64,
    pub(crate) duplicated: u64,
    pub(crate) reordered: u64,
}

impl Checker {
    pub(crate) fn new(run: u64, producers: usize) -> Self {
        let seen = vec![Sequences::default(); producers];
        Self { run, seen, next_in_partition: Vec::new(), duplicated: 0, reordered: 0 }
    }

    /// Returns the stamp of a record of this run, the first time that it is seen.
    pub(crate) fn observe(&mut self, partition: u32, value: &[u8]) -> Option<Stamp> {
        let stamp = Stamp::read(value).filter(|stamp| stamp.run == self.run)?;
        let (partition, producer) = (partition as usize, stamp.producer as usize);
        if !self.seen.get_mut(producer)?.insert(stamp.sequence) {
            self.duplicated += 1;
            return None;
        }
        if partition >= self.next_in_partition.len() {
            self.next_in_partition.resize(partition + 1, Vec::new());
        }
        let next = &mut self.next_in_partition[partition];
        next.resize(self.seen.len(), 0);
        self.reordered += u64::from(stamp.sequence < next[producer]);
        next[producer] = next[producer].max(stamp.sequence + 1);
        Some(stamp)
    }
}

/// `acked` holds each producer's number and what it was promised, which each group must have read.
/// With no consumer, none is lost.
pub(crate) fn judge(acked: &[(usize, Sequences)], checkers: &[(usize, Checker)]) -> Faults {
    let (mut faults, mut groups) = (Faults::default(), BTreeMap::<_, Vec<_>>::new());
    for (group, checker) in checkers {
        faults.duplicated += checker.duplicated;
        faults.reordered += checker.reordered;
        groups.entry(group).or_default().push(checker);
    }
    for members in groups.values() {
        for (producer, acked) in acked {
            let mut seen = Sequences::default();
            for checker in members {
                faults.duplicated += seen.absorb(&checker.seen[*producer]);
            }
            faults.lost += acked.count_missing_from(&seen);
        }
    }
    faults
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each consumer reads these partitions and sequences of run 1, where 0 to 3 were acked.
    fn faults(consumers: &[&[(u32, u64)]]) -> (u64, u64, u64) {
        faults_in(&[0, 0], consumers)
    }

    fn faults_in(groups: &[usize], consumers: &[&[(u32, u64)]]) -> (u64, u64, u64) {
        let value = |run: u64, sequence: u64| {
            [&run.to_le_bytes()[..], &[0; 4], &sequence.to_le_bytes(), &[0; 8]].concat()
        };
        let check = |records: &&[(u32, u64)]| {
            let mut checker = Checker::new(1, 1);
            for &(partition, sequence) in *records {
                checker.observe(partition, &value(1, sequence));
                assert_eq!(checker.observe(partition, &value(2, sequence)), None);
                assert_eq!(checker.observe(partition, b"not ours"), None);
            }
            checker
        };
        let checkers: Vec<_> = groups.iter().copied().zip(consumers.iter().map(check)).collect();
        let faults = judge(&[(0, Sequences(vec![0b1111]))], &checkers);
        (faults.lost, faults.duplicated, faults.reordered)
    }

    #[test]
    fn partitions_may_overtake_each_other_and_an_unacked_record_may_arrive() {
        assert_eq!(faults(&[&[(1, 1), (1, 3), (0, 0), (0, 2), (0, 70)]]), (0, 0, 0));
    }

    #[test]
    fn each_group_must_read_everything_once() {
        let all: &[_] = &[(0, 0), (0, 1), (0, 2), (0, 3)];
        assert_eq!(faults_in(&[0, 1], &[all, all]), (0, 0, 0));
        assert_eq!(faults_in(&[0, 1], &[all, &all[1..]]), (1, 0, 0));
    }

    #[test]
    fn each_kind_of_fault_is_counted() {
        assert_eq!(faults(&[&[(0, 0), (0, 1), (0, 3)]]), (1, 0, 0));
        assert_eq!(faults(&[&[(0, 0), (0, 1), (0, 1), (0, 2), (0, 3)]]), (0, 1, 0));
        assert_eq!(faults(&[&[(0, 0), (0, 1)], &[(1, 1), (1, 2), (1, 3)]]), (0, 1, 0));
        assert_eq!(faults(&[&[(0, 0), (0, 2), (0, 1), (0, 3)]]), (0, 0, 1));
    }
}
