//! One partition's transactions: which are open, which were aborted, and who may write.
//!
//! The table follows from the log alone: from the headers of batches, and from whole markers.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::ProducerTable;
use crate::batch::{BatchHeader, Marker};
use crate::request::{Aborted, Milestone, ProducerDescription, ProducerRef, Verdict};
use crate::{ErrorCode, Offset, ProducerId, Refusal, Timestamp};

/// The index of aborts is in memory, and in each checkpoint of its log.
const MAX_ABORTS: usize = 250_000;
/// Past this many, the oldest are forgotten early.
const MAX_LAST_MARKERS: usize = 100_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Open {
    first: Offset,
    epoch: i16,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct LastMarker {
    offset: Offset,
    epoch: i16,
    decided: Milestone,
    time: Timestamp,
}

/// What a marker that is not committed has replaced.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Undo {
    marker: Offset,
    id: ProducerId,
    ended: Option<Open>,
    before: Option<LastMarker>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Abort {
    id: ProducerId,
    began: Open,
    marker: Offset,
    /// No transaction that is aborted later began below this, so a search can end here.
    later_from: Offset,
}

/// This is a stored format.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct TransactionTable {
    open: BTreeMap<ProducerId, Open>,
    /// Where each transaction begins that is open, or whose marker is not committed.
    unstable: BTreeSet<Offset>,
    last_markers: BTreeMap<ProducerId, LastMarker>,
    uncommitted: VecDeque<Undo>,
    /// In the order of their markers.
    aborts: VecDeque<Abort>,
    has_seen_marker: bool,
}

fn moved_on(producer: ProducerRef, epoch: i16) -> Refusal {
    let ProducerRef { id, epoch: stale } = producer;
    let message = format!("producer {id} has moved on from epoch {stale} to {epoch}");
    Refusal::new(ErrorCode::InvalidProducerEpoch, message)
}

fn wrong_state(producer: ProducerRef, what: &str) -> Refusal {
    Refusal::new(ErrorCode::InvalidTransactionState, format!("producer {} {what}", producer.id))
}

impl TransactionTable {
    /// If not, a write in a transaction needs the word of its coordinator.
    pub fn is_open_for(&self, producer: ProducerRef) -> bool {
        self.open.get(&producer.id).is_some_and(|open| open.epoch == producer.epoch)
    }

    pub fn has_open(&self, id: ProducerId) -> bool {
        self.open.contains_key(&id)
    }

    /// Judges a write that is in no transaction.
    pub fn admit_plain(&self, producer: ProducerRef) -> Result<(), Refusal> {
        self.check_epoch(producer)?;
        match self.has_open(producer.id) {
            true => Err(wrong_state(producer, "wrote outside its open transaction")),
            false => Ok(()),
        }
    }

    /// Judges one that is. The coordinator may have `confirmed` that the partition is in it.
    pub fn admit(
        &self,
        producer: ProducerRef,
        confirmed: Option<Milestone>,
    ) -> Result<(), Refusal> {
        self.check_epoch(producer)?;
        let last_decided = self.last_markers.get(&producer.id).map(|last| last.decided);
        if self.is_open_for(producer) {
            Ok(())
        } else if self.has_open(producer.id) {
            Err(wrong_state(producer, "has an earlier transaction that is still open"))
        } else if confirmed.is_none() || last_decided > confirmed {
            Err(wrong_state(producer, "wrote after the end of its transaction"))
        } else if self.aborts.len() >= MAX_ABORTS {
            let message = format!(
                "the partition holds its limit of {MAX_ABORTS} aborted transactions: lower its \
                 retention, or trim it"
            );
            Err(Refusal::new(ErrorCode::PolicyViolation, message))
        } else {
            Ok(())
        }
    }

    fn check_epoch(&self, producer: ProducerRef) -> Result<(), Refusal> {
        let open = self.open.get(&producer.id).map(|open| open.epoch);
        let newest = open.max(self.last_markers.get(&producer.id).map(|last| last.epoch));
        newest.filter(|it| *it > producer.epoch).map_or(Ok(()), |it| Err(moved_on(producer, it)))
    }

    /// Whether to append it. A repeat or a straggler would end the producer's next transaction.
    pub fn wants(&self, marker: &Marker) -> Result<bool, Refusal> {
        match self.last_markers.get(&marker.producer.id).map(|last| last.decided) {
            Some(last) if marker.decided.epoch < last.epoch => {
                let message = "another coordinator has taken over the transaction";
                Err(Refusal::new(ErrorCode::TransactionCoordinatorFenced, message))
            }
            Some(last) if marker.decided <= last => Ok(false),
            _ => Ok(self.check_epoch(marker.producer).is_ok()),
        }
    }

    /// For an operator, once a lossy election has made a coordinator forget the transaction.
    pub fn forced_abort(&self, producer: ProducerRef) -> Result<Marker, Refusal> {
        self.check_epoch(producer)?;
        let decided = self.last_markers.get(&producer.id).map(|last| last.decided);
        let marker =
            Marker { producer, verdict: Verdict::Abort, decided: decided.unwrap_or_default() };
        let is_open = self.has_open(producer.id);
        is_open.then_some(marker).ok_or_else(|| wrong_state(producer, "has no open transaction"))
    }

    /// `batch` may be the header alone, unless it is a marker.
    pub fn observe(&mut self, header: &BatchHeader, batch: &[u8], now: Timestamp) {
        let Some(ProducerRef { id, epoch }) = header.transactor() else { return };
        let first = header.base_offset;
        if let Some(marker) = Marker::read(batch) {
            self.end(marker, first, now);
        } else if !header.is_marker() && !self.has_open(id) {
            self.open.insert(id, Open { first, epoch });
            self.unstable.insert(first);
        }
    }

    fn end(&mut self, marker: Marker, offset: Offset, time: Timestamp) {
        let Marker { producer: ProducerRef { id, epoch }, verdict, decided } = marker;
        let ended = self.open.remove(&id);
        if let Some(began) = ended.filter(|_| verdict == Verdict::Abort) {
            let other = self.unstable.iter().copied().find(|first| *first != began.first);
            let later_from = other.unwrap_or(offset);
            self.aborts.push_back(Abort { id, began, marker: offset, later_from });
        }
        let before = self.last_markers.insert(id, LastMarker { offset, epoch, decided, time });
        self.uncommitted.push_back(Undo { marker: offset, id, ended, before });
        self.has_seen_marker = true;
        if self.last_markers.len() > MAX_LAST_MARKERS {
            // A tenth at once, so that the search is rare.
            let mut offsets: Vec<_> = self.last_markers.values().map(|last| last.offset).collect();
            let kept_from = *offsets.select_nth_unstable(MAX_LAST_MARKERS / 10).1;
            self.last_markers.retain(|_, last| last.offset >= kept_from);
        }
    }

    pub fn commit(&mut self, high_watermark: Offset) {
        while let Some(undo) = self.uncommitted.pop_front_if(|undo| undo.marker < high_watermark) {
            undo.ended.inspect(|ended| _ = self.unstable.remove(&ended.first));
        }
    }

    /// A cut below the high watermark reopens a transaction whose marker goes, unless it committed.
    pub fn truncate(&mut self, end: Offset) {
        while let Some(abort) = self.aborts.pop_back_if(|abort| abort.marker >= end) {
            self.open.extend((abort.began.first < end).then_some((abort.id, abort.began)));
        }
        while let Some(Undo { id, ended, before, .. }) =
            self.uncommitted.pop_back_if(|undo| undo.marker >= end)
        {
            self.open.extend(ended.filter(|ended| ended.first < end).map(|ended| (id, ended)));
            self.last_markers.extend(before.map(|before| (id, before)));
        }
        self.open.retain(|_, open| open.first < end);
        self.last_markers.retain(|_, last| last.offset < end);
        let ending = self.uncommitted.iter().filter_map(|undo| undo.ended.as_ref());
        self.unstable = self.open.values().chain(ending).map(|open| open.first).collect();
    }

    /// Once their records are gone: trimmed, or compacted on every replica.
    pub fn forget_aborts_below(&mut self, offset: Offset) {
        while self.aborts.pop_front_if(|abort| abort.marker < offset).is_some() {}
    }

    pub fn has_abort_below(&self, offset: Offset) -> bool {
        self.aborts.front().is_some_and(|abort| abort.marker < offset)
    }

    pub fn expire(&mut self, silent_since: Timestamp) {
        self.last_markers
            .retain(|id, last| last.time >= silent_since || self.open.contains_key(id));
    }

    /// The last stable offset: the outcome of every transaction below it is committed.
    pub fn stable_end(&self, high_watermark: Offset) -> Offset {
        self.unstable.first().map_or(high_watermark, |first| high_watermark.min(*first))
    }

    /// If not, no batch below the stable end is a marker, or aborted.
    pub fn has_seen_marker(&self) -> bool {
        self.has_seen_marker
    }

    /// Those with a record or their marker in `offsets`, or on both sides.
    pub fn aborted_in(&self, offsets: Range<Offset>) -> impl Iterator<Item = Aborted> {
        let from = self.aborts.partition_point(|abort| abort.marker < offsets.start);
        let mut later_from = Offset(i64::MIN);
        let may_overlap = move |abort: &&Abort| {
            std::mem::replace(&mut later_from, abort.later_from) < offsets.end
        };
        let candidates = self.aborts.range(from..).take_while(may_overlap);
        let overlapping = candidates.filter(move |abort| abort.began.first < offsets.end);
        overlapping.map(|abort| Aborted { producer: abort.id, first: abort.began.first })
    }

    /// For a marker, whether the index still has its transaction.
    pub fn is_aborted(&self, batch: &BatchHeader) -> bool {
        let Some(producer) = batch.transactor() else { return false };
        self.aborted_in(batch.base_offset..batch.end_offset()).any(|it| it.producer == producer.id)
    }

    pub fn describe(&self, producers: &ProducerTable) -> Vec<ProducerDescription> {
        let mut all: BTreeMap<_, _> = producers.describe().map(|it| (it.producer.id, it)).collect();
        let unsequenced = |id, epoch| ProducerDescription {
            producer: ProducerRef { id, epoch },
            last_sequence: None,
            last_heard: Timestamp::NONE,
            coordinator_epoch: None,
            open_since: None,
        };
        for (id, last) in &self.last_markers {
            let known = all.entry(*id).or_insert(unsequenced(*id, last.epoch));
            if known.producer.epoch < last.epoch {
                *known = unsequenced(*id, last.epoch);
            }
            known.last_heard = known.last_heard.max(last.time);
            known.coordinator_epoch = Some(last.decided.epoch);
        }
        for (id, open) in &self.open {
            let known = all.entry(*id).or_insert(unsequenced(*id, open.epoch));
            (known.producer.epoch, known.open_since) = (open.epoch, Some(open.first));
        }
        all.into_values().collect()
    }
}

#[cfg(test)]
mod tests {
    use rand::rngs::StdRng;
    use rand::{Rng, SeedableRng};

    use super::*;
    use crate::LeaderEpoch;
    use crate::batch::{BatchBuilder, ValidBatch};

    /// A write by that producer, or its marker.
    type Event = (i64, Option<Verdict>);
    /// A transaction's producer, first offset, and marker.
    type Span = (i64, i64, Option<(i64, Verdict)>);

    fn producer(id: i64, epoch: i16) -> ProducerRef {
        ProducerRef { id: ProducerId(id), epoch }
    }

    fn at(epoch: i32, offset: i64) -> Milestone {
        Milestone { epoch: LeaderEpoch(epoch), offset: Offset(offset) }
    }

    /// Each event takes one offset, and a marker was decided at that offset too.
    fn table_of(log: &[Event]) -> TransactionTable {
        let mut table = TransactionTable::default();
        for (offset, (id, verdict)) in (0..).zip(log) {
            let (producer, now) = (producer(*id, 1), Timestamp(0));
            let mut builder = BatchBuilder::default();
            builder.push(now, None, None, &[]);
            let batch = match *verdict {
                Some(verdict) => Marker { producer, verdict, decided: at(1, offset) }.to_batch(now),
                None => ValidBatch::in_transaction(builder, producer),
            };
            let batch = batch.place(Offset(offset), LeaderEpoch(0), None);
            table.observe(&BatchHeader::parse(&batch).unwrap(), &batch, now);
        }
        table
    }

    fn spans(log: &[Event]) -> Vec<Span> {
        let mut spans: Vec<(_, _, Option<_>)> = Vec::new();
        for (offset, (id, verdict)) in (0..).zip(log) {
            match (spans.iter_mut().find(|span| span.0 == *id && span.2.is_none()), verdict) {
                (Some(span), Some(verdict)) => span.2 = Some((offset, *verdict)),
                (None, None) => spans.push((*id, offset, None)),
                _ => {}
            }
        }
        spans
    }

    #[test]
    fn x3_the_stable_end_and_the_aborts_of_any_range_agree_with_the_log_after_any_cut() {
        for seed in 0..300 {
            let mut rng = StdRng::seed_from_u64(seed);
            let verdicts = [None, None, Some(Verdict::Abort), Some(Verdict::Commit)];
            let event = |_| (rng.random_range(0..4), verdicts[rng.random_range(0..4)]);
            let mut log: Vec<_> = (0..30).map(event).collect();
            let (mut table, committed) = (table_of(&log), rng.random_range(0..=30));
            table.commit(Offset(committed));
            log.truncate(rng.random_range(committed..=30) as usize);
            table.truncate(Offset(log.len() as i64));

            let mut replayed = table_of(&log);
            replayed.commit(Offset(committed));
            replayed.has_seen_marker = table.has_seen_marker;
            assert_eq!(table, replayed, "I3, seed {seed}");
            let spans = spans(&log);
            let unstable = spans.iter().filter(|it| it.2.is_none_or(|(at, _)| at >= committed));
            let stable_end = unstable.map(|span| span.1).fold(committed, i64::min);
            assert_eq!(table.stable_end(Offset(committed)), Offset(stable_end), "seed {seed}");
            for (from, to) in (0..30).flat_map(|from| (from + 1..31).map(move |to| (from, to))) {
                let overlaps = |span: &&(_, i64, _)| matches!(span.2, Some((at, Verdict::Abort)) if at >= from && span.1 < to);
                let found = table.aborted_in(Offset(from)..Offset(to));
                assert_eq!(
                    BTreeSet::from_iter(found.map(|it| (it.producer.0, it.first.0))),
                    spans.iter().filter(overlaps).map(|span| (span.0, span.1)).collect(),
                    "seed {seed}"
                );
            }
        }
    }

    #[test]
    fn x1_a_write_needs_a_confirmation_that_no_marker_has_overtaken() {
        let table = table_of(&[(7, None), (7, Some(Verdict::Abort)), (8, None)]);
        let admit = |who, confirmed| table.admit(who, confirmed).map_err(|why| why.code);
        assert_eq!(admit(producer(7, 1), None), Err(ErrorCode::InvalidTransactionState));
        assert_eq!(admit(producer(7, 1), Some(at(1, 0))), Err(ErrorCode::InvalidTransactionState));
        assert_eq!(admit(producer(7, 1), Some(at(0, 9))), Err(ErrorCode::InvalidTransactionState));
        assert_eq!(admit(producer(7, 0), Some(at(1, 1))), Err(ErrorCode::InvalidProducerEpoch));
        assert_eq!(admit(producer(7, 1), Some(at(1, 1))), Ok(()));
        assert_eq!(admit(producer(8, 1), None), Ok(()));
        assert_eq!(admit(producer(8, 2), Some(at(1, 9))), Err(ErrorCode::InvalidTransactionState));
        assert!(table.admit_plain(producer(8, 1)).is_err());
        assert!(table.admit_plain(producer(7, 1)).is_ok());
    }

    #[test]
    fn x1_a_late_marker_does_not_end_the_next_transaction_even_in_the_same_epoch() {
        let table = table_of(&[(7, None), (7, Some(Verdict::Abort)), (7, None)]);
        let wants = |decided| {
            let marker = Marker { producer: producer(7, 1), verdict: Verdict::Abort, decided };
            table.wants(&marker).map_err(|why| why.code)
        };
        assert_eq!([at(1, 0), at(1, 1)].map(wants), [Ok(false), Ok(false)]);
        assert_eq!(wants(at(0, 9)), Err(ErrorCode::TransactionCoordinatorFenced));
        assert_eq!([at(1, 2), at(2, 0)].map(wants), [Ok(true), Ok(true)]);
    }
}
