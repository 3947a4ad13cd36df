//! Tells a producer's retry from its next batch.
//!
//! The table is derived from batch headers alone, so recovery rebuilds it by the same calls. For
//! each batch above the high watermark it also keeps what that batch replaced, so that a
//! truncation puts the table back exactly.

use std::collections::{BTreeMap, VecDeque};

use serde::{Deserialize, Serialize};

use crate::batch::BatchHeader;
use crate::request::{ProducerDescription, ProducerRef};
use crate::{ErrorCode, Offset, ProducerId, Refusal, Timestamp};

/// How far back a retry is recognised, and so how many batches a producer may have in flight.
pub const REMEMBERED_BATCHES: usize = 5;
/// Past this many in one partition, the longest silent ones are forgotten early.
const MAX_PRODUCERS: usize = 100_000;
/// Of producers that a new replica is told about. They must fit in one journal entry.
const MAX_INHERITED: usize = 5_000;
/// Of batches that a truncation undoes exactly. The high watermark may stand still for days.
const MAX_UNDOS: usize = 16_384;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
struct Appended {
    base_sequence: i32,
    /// Zero marks an unused place.
    record_count: i32,
    base_offset: Offset,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Producer {
    epoch: i16,
    /// By the broker's clock: a producer that backfills old records must not expire early.
    last_heard: Timestamp,
    newest_first: [Appended; REMEMBERED_BATCHES],
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Undo {
    base_offset: Offset,
    id: ProducerId,
    before: Option<Producer>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Admission {
    Append,
    /// Already in the log. Its ack must still wait until that copy is committed.
    Duplicate {
        base_offset: Offset,
    },
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ProducerTable {
    producers: BTreeMap<ProducerId, Producer>,
    uncommitted: VecDeque<Undo>,
}

impl ProducerTable {
    /// Judges a client's batch against a log that ends at `log_end`.
    pub fn admit(&self, batch: &BatchHeader, log_end: Offset) -> Result<Admission, Refusal> {
        let Some(stamp) = batch.producer else { return Ok(Admission::Append) };
        let expected = match self.producers.get(&stamp.id) {
            // It may have expired, so any sequence will do, unless nothing was ever written.
            None if log_end > Offset(0) => return Ok(Admission::Append),
            Some(known) if stamp.epoch < known.epoch => {
                let message = format!(
                    "producer {} has moved on from epoch {} to {}",
                    stamp.id, stamp.epoch, known.epoch
                );
                return Err(Refusal::new(ErrorCode::InvalidProducerEpoch, message));
            }
            Some(known) if stamp.epoch == known.epoch => {
                let sent = (stamp.base_sequence, batch.record_count);
                let mut remembered = known.newest_first.iter();
                if let Some(same) = remembered.find(|b| (b.base_sequence, b.record_count) == sent) {
                    return Ok(Admission::Duplicate { base_offset: same.base_offset });
                }
                let newest = known.newest_first[0];
                newest.base_sequence.wrapping_add(newest.record_count) & i32::MAX
            }
            _ => 0,
        };
        if stamp.base_sequence != expected {
            let message = format!(
                "producer {} sent sequence {} where {expected} is next",
                stamp.id, stamp.base_sequence
            );
            return Err(Refusal::new(ErrorCode::OutOfOrderSequence, message));
        }
        Ok(Admission::Append)
    }

    pub fn observe(&mut self, batch: &BatchHeader, now: Timestamp) {
        let Some(stamp) = batch.sequenced() else { return };
        let same_epoch = self.producers.get(&stamp.id).filter(|known| known.epoch == stamp.epoch);
        let mut newest_first = same_epoch.map(|known| known.newest_first).unwrap_or_default();
        newest_first.rotate_right(1);
        newest_first[0] = Appended {
            base_sequence: stamp.base_sequence,
            // As it was sent, whatever compaction has left of it.
            record_count: batch.last_offset_delta + 1,
            base_offset: batch.base_offset,
        };
        let producer = Producer { epoch: stamp.epoch, last_heard: now, newest_first };
        let before = self.producers.insert(stamp.id, producer);
        self.uncommitted.push_back(Undo { base_offset: batch.base_offset, id: stamp.id, before });
        if self.uncommitted.len() > MAX_UNDOS {
            self.uncommitted.pop_front();
        }
        if self.producers.len() > MAX_PRODUCERS {
            // A tenth at once, so that the sort is rare.
            self.forget_longest_silent(MAX_PRODUCERS / 10);
        }
    }

    pub fn commit(&mut self, high_watermark: Offset) {
        while self.uncommitted.pop_front_if(|undo| undo.base_offset < high_watermark).is_some() {}
    }

    pub fn truncate(&mut self, end: Offset) {
        while let Some(undo) = self.uncommitted.pop_back_if(|undo| undo.base_offset >= end) {
            match undo.before {
                Some(before) => self.producers.insert(undo.id, before),
                None => self.producers.remove(&undo.id),
            };
        }
        // Only a cut past what can be undone leaves such batches. Their retries must be stored.
        self.forget_batches_from(end);
    }

    /// What a replica that starts at `offset` cannot learn from the batches that it will copy.
    pub fn below(&self, offset: Offset) -> Self {
        let mut table = Self { producers: self.producers.clone(), uncommitted: VecDeque::new() };
        table.forget_batches_from(offset);
        table.forget_longest_silent(table.count().saturating_sub(MAX_INHERITED));
        table
    }

    /// Where the remembered batches begin, in order, with those that a truncation would bring back.
    pub fn retriable_batches(&self) -> Vec<Offset> {
        let replaced = self.uncommitted.iter().filter_map(|undo| undo.before.as_ref());
        let batches = self.producers.values().chain(replaced).flat_map(|p| &p.newest_first);
        let mut offsets: Vec<_> =
            batches.filter(|batch| batch.record_count > 0).map(|batch| batch.base_offset).collect();
        offsets.sort_unstable();
        offsets
    }

    fn forget_batches_from(&mut self, end: Offset) {
        self.producers.retain(|_, producer| {
            let batches = &mut producer.newest_first;
            while batches[0].record_count > 0 && batches[0].base_offset >= end {
                batches[0] = Appended::default();
                batches.rotate_left(1);
            }
            batches[0].record_count > 0
        });
    }

    /// Returns how many it forgot.
    pub fn expire(&mut self, silent_since: Timestamp, stays: impl Fn(ProducerId) -> bool) -> usize {
        self.producers.extract_if(.., |id, it| it.last_heard < silent_since && !stays(*id)).count()
    }

    pub(super) fn describe(&self) -> impl Iterator<Item = ProducerDescription> {
        self.producers.iter().map(|(&id, &Producer { epoch, last_heard, newest_first })| {
            let Appended { base_sequence, record_count, .. } = newest_first[0];
            ProducerDescription {
                producer: ProducerRef { id, epoch },
                last_sequence: Some(base_sequence.wrapping_add(record_count - 1) & i32::MAX),
                last_heard,
                coordinator_epoch: None,
                open_since: None,
            }
        })
    }

    pub fn count(&self) -> usize {
        self.producers.len()
    }

    /// About how much it takes when encoded.
    pub fn size_bytes(&self) -> usize {
        self.count() * size_of::<(ProducerId, Producer)>()
    }

    pub fn knows(&self, id: ProducerId) -> bool {
        self.producers.contains_key(&id)
    }

    fn forget_longest_silent(&mut self, count: usize) {
        let mut by_age: Vec<_> = self.producers.iter().map(|(id, p)| (p.last_heard, *id)).collect();
        by_age.sort_unstable();
        for (_, id) in &by_age[..count] {
            self.producers.remove(id);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::batch::{BatchBuilder, Compression, ProducerStamp};

    /// Two records from producer 7.
    fn batch(epoch: i16, base_sequence: i32, base_offset: i64) -> BatchHeader {
        let mut builder = BatchBuilder::default();
        builder.push(Timestamp(0), None, None, &[]);
        builder.push(Timestamp(0), None, None, &[]);
        let stamp = ProducerStamp { id: ProducerId(7), epoch, base_sequence };
        let header = BatchHeader::parse(&builder.finish(Compression::None, Some(stamp))).unwrap();
        BatchHeader { base_offset: Offset(base_offset), ..header }
    }

    fn table_of(batches: i32) -> ProducerTable {
        let mut table = ProducerTable::default();
        for n in 0..batches {
            table.observe(&batch(1, 2 * n, 2 * i64::from(n)), Timestamp(100));
        }
        table
    }

    fn admit(table: &ProducerTable, epoch: i16, sequence: i32) -> Result<Admission, ErrorCode> {
        table.admit(&batch(epoch, sequence, 0), Offset(50)).map_err(|refusal| refusal.code)
    }

    #[test]
    fn i1_the_last_five_batches_are_duplicates_at_their_first_offsets() {
        let table = table_of(6);
        for n in 1..6 {
            let base_offset = Offset(2 * i64::from(n));
            assert_eq!(admit(&table, 1, 2 * n), Ok(Admission::Duplicate { base_offset }));
        }
        assert_eq!(admit(&table, 1, 0), Err(ErrorCode::OutOfOrderSequence));
        assert_eq!(admit(&table, 1, 12), Ok(Admission::Append));
        assert_eq!(admit(&table, 1, 13), Err(ErrorCode::OutOfOrderSequence));
        assert_eq!(admit(&table, 0, 12), Err(ErrorCode::InvalidProducerEpoch));
        assert_eq!(admit(&table, 2, 12), Err(ErrorCode::OutOfOrderSequence));
        assert_eq!(admit(&table, 2, 0), Ok(Admission::Append));
    }

    #[test]
    fn i1_the_sequence_wraps_to_zero() {
        let mut table = ProducerTable::default();
        table.observe(&batch(0, i32::MAX, 10), Timestamp(0));
        assert_eq!(admit(&table, 0, 1), Ok(Admission::Append));
    }

    #[test]
    fn i2_an_empty_partition_demands_sequence_zero() {
        let table = ProducerTable::default();
        assert!(table.admit(&batch(0, 2, 0), Offset(0)).is_err());
        assert_eq!(table.admit(&batch(0, 2, 0), Offset(1)), Ok(Admission::Append));
    }

    #[test]
    fn i3_truncation_restores_the_table_exactly() {
        let (mut table, mut expected) = (table_of(12), table_of(6));
        table.commit(Offset(8));
        expected.commit(Offset(8));
        table.truncate(Offset(12));
        assert_eq!(table, expected);
    }

    #[test]
    fn i3_a_batch_cut_below_the_high_watermark_is_no_duplicate() {
        let mut table = table_of(4);
        table.commit(Offset(8));
        table.truncate(Offset(4));
        assert_eq!(admit(&table, 1, 4), Ok(Admission::Append));
    }

    #[test]
    fn producers_expire_by_the_brokers_clock() {
        let mut table = table_of(1);
        table.expire(Timestamp(100), |_| false);
        table.expire(Timestamp(101), |_| true);
        assert_eq!(admit(&table, 1, 0), Ok(Admission::Duplicate { base_offset: Offset(0) }));
        table.expire(Timestamp(101), |_| false);
        assert_eq!(admit(&table, 1, 0), Ok(Admission::Append));
    }
}
