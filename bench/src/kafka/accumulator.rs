//! A producer's unacknowledged batches, and the rules for when each may be sent.
//!
//! A batch takes records until it is full or sent. A broker remembers a producer's last five
//! batches in each partition, so no more are ever outstanding. A partition's first batch goes
//! alone, since a broker takes any sequence from a producer that it does not know. After a failure
//! the partition waits for all its replies, and starts again from the oldest batch.

use std::collections::{BTreeMap, VecDeque};

use bytes::Bytes;
use chiplog_core::batch::{BatchBuilder, Compression, ProducerStamp};
use chiplog_core::{ProducerId, Timestamp};

pub(super) const MAX_IN_FLIGHT: usize = 5;
/// A request takes no further batch once it has this much.
const REQUEST_BYTES: usize = 8 << 20;

pub(super) struct Rules {
    /// `None` sends without idempotence.
    pub(super) producer: Option<ProducerId>,
    pub(super) compression: Compression,
    pub(super) linger_ns: u64,
    pub(super) batch_bytes: usize,
    /// What a new batch allocates at once.
    pub(super) reserved_bytes: usize,
    pub(super) buffer_bytes: usize,
}

/// A record's sequence in the run, and its due time.
pub(super) type Ticket = (u64, u64);

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Outcome {
    Acked,
    Retry,
    Refused,
}

struct Batch<Body> {
    body: Body,
    tickets: Vec<Ticket>,
    opened_ns: u64,
    charged_bytes: usize,
}

#[derive(Default)]
struct Partition {
    /// Sent at least once, oldest first.
    sealed: VecDeque<Batch<Bytes>>,
    unsent: VecDeque<Batch<BatchBuilder>>,
    in_flight: usize,
    /// Whether the latest reply was an ack, so that batches may overlap.
    is_flowing: bool,
    /// The replies still to come are to batches behind one that failed.
    is_failing: bool,
    epoch: i16,
    next_sequence: i32,
    leader: Option<i32>,
    /// Where the batches in flight went.
    sent_to: Option<i32>,
    is_listed: bool,
}

/// The partitions that have a batch for one leader. Once any is ready, all go.
struct Waiting {
    partitions: VecDeque<u32>,
    ready_ns: u64,
}

pub(super) struct Accumulator {
    rules: Rules,
    partitions: Vec<Partition>,
    waiting: BTreeMap<i32, Waiting>,
    buffered_bytes: usize,
}

impl Accumulator {
    pub(super) fn new(rules: Rules, partitions: u32) -> Self {
        let partitions = (0..partitions).map(|_| Partition::default()).collect();
        Self { rules, partitions, waiting: BTreeMap::new(), buffered_bytes: 0 }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.buffered_bytes == 0
    }

    pub(super) fn has_room(&self) -> bool {
        self.is_empty() || self.buffered_bytes < self.rules.buffer_bytes
    }

    /// Whether its next reply is to a batch behind one that failed, and so means nothing.
    pub(super) fn is_failing(&self, partition: u32) -> bool {
        self.partitions[partition as usize].is_failing
    }

    pub(super) fn route(&mut self, leaders: &[Option<i32>]) {
        self.waiting.clear();
        for (index, leader) in leaders.iter().enumerate() {
            (self.partitions[index].leader, self.partitions[index].is_listed) = (*leader, false);
            self.list(index as u32);
        }
    }

    pub(super) fn push(
        &mut self,
        partition: u32,
        (key, value): (Option<&[u8]>, &[u8]),
        ticket: Ticket,
        (now_ns, timestamp): (u64, Timestamp),
    ) {
        let unsent = &mut self.partitions[partition as usize].unsent;
        let size = BatchBuilder::record_size_bound(key, Some(value), &[]);
        let is_new =
            unsent.back().is_none_or(|it| it.body.size_bytes() + size > self.rules.batch_bytes);
        if is_new {
            let body = BatchBuilder::with_capacity(self.rules.reserved_bytes);
            unsent.push_back(Batch {
                body,
                tickets: Vec::new(),
                opened_ns: now_ns,
                charged_bytes: 0,
            });
        }
        let batch = unsent.back_mut().expect("there is one now");
        batch.body.push(timestamp, key, Some(value), &[]);
        batch.tickets.push(ticket);
        batch.charged_bytes += size;
        self.buffered_bytes += size;
        if is_new {
            self.list(partition);
        }
    }

    /// When this leader's next request has lingered long enough, if there is one.
    pub(super) fn ready_ns(&self, leader: i32) -> Option<u64> {
        self.waiting.get(&leader).filter(|it| !it.partitions.is_empty()).map(|it| it.ready_ns)
    }

    /// One request: a batch from each partition that has one for this leader.
    pub(super) fn drain(&mut self, leader: i32) -> Vec<(u32, Bytes)> {
        let Some(waiting) = self.waiting.get_mut(&leader) else { return Vec::new() };
        let (mut batches, mut size_bytes) = (Vec::with_capacity(waiting.partitions.len()), 0);
        while size_bytes < REQUEST_BYTES
            && let Some(index) = waiting.partitions.pop_front()
        {
            let partition = &mut self.partitions[index as usize];
            partition.is_listed = false;
            if partition.ready_ns(0).is_some() {
                let batch = partition.send(&self.rules);
                size_bytes += batch.len();
                batches.push((index, batch));
            }
        }
        if waiting.partitions.is_empty() {
            waiting.ready_ns = u64::MAX;
        }
        batches.iter().for_each(|(index, _)| self.list(*index));
        batches
    }

    /// Takes the reply to a partition's oldest batch in flight. Returns the records now acked.
    pub(super) fn settle(&mut self, index: u32, outcome: Outcome) -> Vec<Ticket> {
        let partition = &mut self.partitions[index as usize];
        partition.in_flight -= 1;
        let mut acked = Vec::new();
        match outcome {
            _ if partition.is_failing => {}
            Outcome::Acked => {
                let batch = partition.sealed.pop_front().expect("it was in flight");
                self.buffered_bytes -= batch.charged_bytes;
                (acked, partition.is_flowing) = (batch.tickets, true);
            }
            Outcome::Retry => (partition.is_failing, partition.is_flowing) = (true, false),
            Outcome::Refused => {
                partition.is_failing = true;
                self.buffered_bytes -= partition.abandon_sealed();
            }
        }
        partition.is_failing &= partition.in_flight > 0;
        self.list(index);
        acked
    }

    /// Gives up the batches that were opened before this time. Returns whether there were any.
    pub(super) fn expire(&mut self, before_ns: u64) -> bool {
        let buffered_before = self.buffered_bytes;
        for partition in &mut self.partitions {
            if partition.sealed.front().is_some_and(|batch| batch.opened_ns < before_ns) {
                partition.is_failing = partition.in_flight > 0;
                self.buffered_bytes -= partition.abandon_sealed();
            }
            while let Some(batch) = partition.unsent.pop_front_if(|it| it.opened_ns < before_ns) {
                self.buffered_bytes -= batch.charged_bytes;
            }
        }
        self.buffered_bytes < buffered_before
    }

    fn list(&mut self, index: u32) {
        let partition = &mut self.partitions[index as usize];
        let (Some(leader), Some(ready_ns)) =
            (partition.leader, partition.ready_ns(self.rules.linger_ns))
        else {
            return;
        };
        let new = || Waiting { partitions: VecDeque::new(), ready_ns };
        let waiting = self.waiting.entry(leader).or_insert_with(new);
        waiting.ready_ns = waiting.ready_ns.min(ready_ns);
        if !std::mem::replace(&mut partition.is_listed, true) {
            waiting.partitions.push_back(index);
        }
    }
}

impl Partition {
    /// `None` if it has no batch, or must wait for a reply.
    fn ready_ns(&self, linger_ns: u64) -> Option<u64> {
        let may_overlap = self.is_flowing && self.sent_to == self.leader;
        if self.in_flight >= if may_overlap { MAX_IN_FLIGHT } else { 1 } {
            return None;
        }
        if self.sealed.len() > self.in_flight || self.unsent.len() > 1 {
            return Some(0);
        }
        self.unsent.front().map(|batch| batch.opened_ns.saturating_add(linger_ns))
    }

    fn send(&mut self, rules: &Rules) -> Bytes {
        if self.sealed.len() == self.in_flight {
            let Batch { body, tickets, opened_ns, charged_bytes } =
                self.unsent.pop_front().expect("it is ready");
            let (epoch, base_sequence) = (self.epoch, self.next_sequence);
            let stamp = rules.producer.map(|id| ProducerStamp { id, epoch, base_sequence });
            self.next_sequence = stamp.map_or(0, |it| it.sequence_after(tickets.len() as i32));
            let body = body.finish(rules.compression, stamp).into();
            self.sealed.push_back(Batch { body, tickets, opened_ns, charged_bytes });
        }
        (self.sent_to, self.in_flight) = (self.leader, self.in_flight + 1);
        self.sealed[self.in_flight - 1].body.clone()
    }

    /// Any of them may be stored, so none can be sent anew. A new epoch closes the gap in the
    /// sequence. Returns the bytes that are freed.
    fn abandon_sealed(&mut self) -> usize {
        (self.epoch, self.next_sequence, self.is_flowing) = (self.epoch.wrapping_add(1), 0, false);
        self.sealed.drain(..).map(|batch| batch.charged_bytes).sum()
    }
}

#[cfg(test)]
mod tests {
    use chiplog_core::batch::BatchHeader;

    use super::*;

    /// Two partitions of leader 1, in which a batch holds one record of 100 bytes.
    fn filled(partitions_of_records: &[u32]) -> Accumulator {
        let rules = Rules {
            producer: Some(ProducerId(7)),
            compression: Compression::None,
            linger_ns: 50,
            batch_bytes: 200,
            reserved_bytes: 0,
            buffer_bytes: 1100,
        };
        let mut accumulator = Accumulator::new(rules, 2);
        accumulator.route(&[Some(1); 2]);
        for (sequence, partition) in (0..).zip(partitions_of_records) {
            accumulator.push(
                *partition,
                (None, &[0; 100]),
                (sequence, 0),
                (sequence, Timestamp(0)),
            );
        }
        accumulator
    }

    /// The partition, epoch and sequence of each batch in the next request.
    fn request(accumulator: &mut Accumulator, leader: i32) -> Vec<(u32, i16, i32)> {
        let describe = |(partition, batch): (u32, Bytes)| {
            let stamp = BatchHeader::parse(&batch).unwrap().producer.unwrap();
            (partition, stamp.epoch, stamp.base_sequence)
        };
        accumulator.drain(leader).into_iter().map(describe).collect()
    }

    /// Partition 0 has had its first batch acked, and has two more in flight and one unsent.
    fn flowing() -> Accumulator {
        let mut accumulator = filled(&[0; 4]);
        accumulator.drain(1);
        accumulator.settle(0, Outcome::Acked);
        accumulator.drain(1);
        accumulator.drain(1);
        accumulator
    }

    #[test]
    fn a_first_batch_goes_alone_and_then_five_overlap() {
        let mut accumulator = filled(&[0, 0, 0, 0, 0, 0, 0, 0, 1]);
        assert!(!accumulator.has_room());
        assert_eq!(request(&mut accumulator, 1), [(0, 0, 0), (1, 0, 0)]);
        assert_eq!(accumulator.ready_ns(1), None);
        assert_eq!(accumulator.settle(0, Outcome::Acked), [(0, 0)]);
        for sequence in 1..=5 {
            assert_eq!(request(&mut accumulator, 1), [(0, 0, sequence)]);
        }
        assert!(request(&mut accumulator, 1).is_empty() && accumulator.has_room());
    }

    #[test]
    fn a_batch_lingers_unless_it_is_full() {
        assert_eq!(filled(&[0, 1]).ready_ns(1), Some(50));
        assert_eq!(filled(&[0, 1, 1]).ready_ns(1), Some(0));
    }

    #[test]
    fn after_a_failure_the_same_batches_go_to_the_new_leader_in_order() {
        let mut accumulator = flowing();
        accumulator.route(&[Some(2); 2]);
        assert_eq!(request(&mut accumulator, 2), []);
        accumulator.settle(0, Outcome::Retry);
        assert_eq!(request(&mut accumulator, 2), []);
        assert_eq!(accumulator.settle(0, Outcome::Refused), []);
        for sequence in 1..=3 {
            assert_eq!(request(&mut accumulator, 2), [(0, 0, sequence)]);
            assert_eq!(accumulator.settle(0, Outcome::Acked), [(sequence as u64, 0)]);
        }
        assert!(accumulator.is_empty());
    }

    #[test]
    fn batches_that_are_refused_or_too_old_are_dropped_and_a_new_epoch_begins() {
        for first_reply in [Outcome::Refused, Outcome::Acked] {
            let mut accumulator = flowing();
            assert!(first_reply == Outcome::Refused || accumulator.expire(2));
            assert_eq!(accumulator.settle(0, first_reply), []);
            assert_eq!(accumulator.settle(0, Outcome::Acked), []);
            assert_eq!(request(&mut accumulator, 1), [(0, 1, 0)]);
            assert_eq!(accumulator.settle(0, Outcome::Acked), [(3, 0)]);
            assert!(accumulator.is_empty());
        }
    }
}
