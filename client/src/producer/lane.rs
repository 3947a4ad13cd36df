//! One partition's batches, and the rules that store each of them once and in order.
//!
//! - A batch keeps its sequence number through every retry, so the broker knows a repeat. It
//!   remembers five batches, so none is sent further than that from the oldest unsettled one.
//! - A broker that does not know the producer accepts any sequence. So the first batch goes alone,
//!   as does the first after any fault, and only an ack opens the window.
//! - A batch that fails for good may leave a gap. The next one finds that out by being refused
//!   as out of order while alone. The lane then starts a new epoch, and renumbers what is left.
//!   In a transaction only the coordinator gives epochs, so what is left fails too.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use chiplog_core::batch::{BatchBuilder, Compression, HEADER_BYTES, ProducerStamp};
use chiplog_core::replica::REMEMBERED_BATCHES;
use chiplog_core::request::{Produced, ProducerRef};
use chiplog_core::{ErrorCode, PartitionId, ProducerId, Timestamp};

use super::batch::{Batch, State};
use super::delivery::{BatchId, Delivery, Ledger};
use crate::{Error, Record};

/// What a batch costs in memory besides its records, so that tiny ones fill the buffer too.
const BATCH_OVERHEAD_BYTES: usize = 256;
/// After this long the broker may have forgotten the producer.
const TRUSTED_IDLE_TIME: Duration = Duration::from_secs(60);

/// How one sending of a batch ended.
#[derive(Clone)]
pub(super) enum Attempt {
    /// With acks=0, no more is known than that the socket took it.
    Stored(Option<Produced>),
    Failed {
        error: Error,
        may_be_stored: bool,
        may_retry: bool,
    },
}

pub(super) struct Lane {
    pub(super) partition: PartitionId,
    topic: Arc<str>,
    batches: VecDeque<Batch>,
    in_flight: usize,
    /// `None` with acks=0, which never retries what a broker may have seen.
    next_stamp: Option<ProducerStamp>,
    /// The time of the last ack, while the window is open.
    trusted_since: Option<Instant>,
    /// The batch in flight, if it went as the oldest and with the window shut.
    probe: Option<BatchId>,
    /// A batch that was given up may still arrive, and let in the old copies of those after it.
    gap_may_close: bool,
    epochs_ran_out: bool,
    is_transactional: bool,
    pub(super) last_error: Option<Error>,
}

impl Lane {
    pub(super) fn new(topic: Arc<str>, partition: PartitionId, id: Option<ProducerId>) -> Self {
        Self {
            partition,
            topic,
            batches: VecDeque::new(),
            in_flight: 0,
            next_stamp: id.map(|id| ProducerStamp { id, epoch: 0, base_sequence: 0 }),
            trusted_since: None,
            probe: None,
            gap_may_close: false,
            epochs_ran_out: false,
            is_transactional: false,
            last_error: None,
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.batches.is_empty()
    }

    /// Each transaction has an epoch of its own, and so begins at sequence 0.
    pub(super) fn join_transaction(&mut self, holder: ProducerRef) {
        self.is_transactional = true;
        if self.next_stamp.is_none_or(|stamp| stamp.producer() != holder) {
            let ProducerRef { id, epoch } = holder;
            self.next_stamp = Some(ProducerStamp { id, epoch, base_sequence: 0 });
        }
    }

    /// Also returns whether the record began a new batch.
    pub(super) fn append(
        &mut self,
        record: &Record<'_>,
        timestamp: Timestamp,
        batch_bytes: usize,
        ledger: &mut Ledger,
        now: Instant,
    ) -> (Delivery, bool) {
        let size = BatchBuilder::record_size_bound(record.key, record.value, record.headers);
        let open_bytes = self.batches.back().and_then(Batch::open_bytes);
        let is_new = open_bytes.is_none_or(|open_bytes| open_bytes + size > batch_bytes);
        if is_new {
            let mut promise = ledger.promise(self.partition.index);
            ledger.charge(&mut promise, BATCH_OVERHEAD_BYTES);
            // Where the last batch filled up, the next is likely to as well.
            let capacity_bytes =
                if open_bytes.is_some() { batch_bytes } else { HEADER_BYTES + size };
            if self.batches.capacity() == 0 {
                self.batches.reserve_exact(1);
            }
            self.batches.push_back(Batch::new(promise, capacity_bytes, now));
        }
        let batch = self.batches.back_mut().expect("there is an open batch");
        let builder = batch.builder().expect("the last batch is open");
        if self.is_transactional {
            builder.set_transactional();
        }
        builder.push(timestamp, record.key, record.value, record.headers);
        ledger.charge(&mut batch.promise, size);
        batch.record_count += 1;
        (batch.promise.delivery(batch.record_count - 1), is_new)
    }

    /// The place of the batch that may go next. `has_lingered` judges one that could still grow.
    pub(super) fn sendable(&self, has_lingered: impl Fn(&Batch) -> bool) -> Option<usize> {
        if self.epochs_ran_out || (self.trusted_since.is_none() && self.in_flight > 0) {
            return None;
        }
        let mut window = self.batches.iter().take(REMEMBERED_BATCHES);
        let place = window.position(|batch| batch.state == State::Waiting)?;
        let batch = &self.batches[place];
        let could_grow = place + 1 == self.batches.len() && batch.open_bytes().is_some();
        (!could_grow || has_lingered(batch)).then_some(place)
    }

    /// Takes the batch that [`Self::sendable`] named.
    pub(super) fn send(
        &mut self,
        place: usize,
        compression: Compression,
        now: Instant,
    ) -> (BatchId, Bytes) {
        let batch = &mut self.batches[place];
        if self.in_flight == 0 {
            self.trusted_since.take_if(|since| now > *since + TRUSTED_IDLE_TIME);
        }
        self.probe = self.trusted_since.is_none().then_some(batch.promise.id);
        let mut new_stamp = None;
        if let (None, Some(next)) = (batch.stamp, &mut self.next_stamp) {
            new_stamp = Some(*next);
            next.base_sequence = next.sequence_after(batch.record_count as i32);
        }
        let bytes = batch.seal(compression, new_stamp);
        batch.state = State::InFlight;
        self.in_flight += 1;
        (batch.promise.id, bytes)
    }

    /// Returns whether the lane should pause and look at fresh metadata before it sends again.
    pub(super) fn conclude(
        &mut self,
        id: BatchId,
        attempt: Attempt,
        ledger: &mut Ledger,
        now: Instant,
    ) -> bool {
        let Some(place) = self.batches.iter().position(|batch| batch.promise.id == id) else {
            return false;
        };
        let was_probe = self.probe.take() == Some(id);
        let batch = &mut self.batches[place];
        self.in_flight -= 1;
        batch.state = State::Waiting;
        let mut should_pause = false;
        match attempt {
            Attempt::Stored(produced) => {
                batch.state = State::Settled;
                ledger.succeed(&batch.promise, produced, now);
                if was_probe || self.trusted_since.is_some() {
                    (self.trusted_since, self.last_error) = (Some(now), None);
                    self.gap_may_close = false;
                }
            }
            Attempt::Failed { error, may_be_stored, may_retry } => {
                batch.may_be_stored |= may_be_stored;
                self.trusted_since = None;
                let is_first_of_epoch = batch.stamp.is_some_and(|stamp| stamp.base_sequence == 0);
                let is_out_of_order = error.has_code(ErrorCode::OutOfOrderSequence);
                if is_out_of_order && !(was_probe && (is_first_of_epoch || self.is_transactional)) {
                    if was_probe {
                        self.start_new_epoch(&error, ledger);
                    }
                } else if may_retry {
                    (self.last_error, should_pause) = (Some(error), true);
                } else {
                    self.give_up(place, error, ledger);
                }
            }
        }
        self.drop_settled();
        should_pause
    }

    /// The partition has moved, so what is in flight must end before more is sent.
    pub(super) fn shut_window(&mut self) {
        self.trusted_since = None;
    }

    pub(super) fn needs_new_id(&self) -> bool {
        self.epochs_ran_out
    }

    pub(super) fn offer_id(&mut self, id: ProducerId) {
        if self.epochs_ran_out && self.next_stamp.is_some_and(|stamp| stamp.id != id) {
            self.next_stamp = Some(ProducerStamp { id, epoch: 0, base_sequence: 0 });
            self.epochs_ran_out = false;
        }
    }

    /// Gives up the oldest batches while they are overdue and not in flight.
    pub(super) fn expire(&mut self, timeout: Duration, ledger: &mut Ledger, now: Instant) {
        let is_overdue =
            |batch: &Batch| batch.state == State::Waiting && now >= batch.begun + timeout;
        while self.batches.front().is_some_and(is_overdue) {
            let cause = self.last_error.clone().unwrap_or_else(|| {
                Error::new(crate::ErrorKind::TimedOut, "the broker is not keeping up")
            });
            self.give_up(0, cause.timed_out(format_args!("not delivered in {timeout:?}")), ledger);
            self.drop_settled();
        }
    }

    /// Fails everything, since the topic is gone or the transaction aborted.
    pub(super) fn abandon(&mut self, error: &Error, ledger: &mut Ledger) {
        for place in 0..self.batches.len() {
            let batch = &mut self.batches[place];
            batch.may_be_stored |= batch.state == State::InFlight;
            if batch.state != State::Settled {
                self.give_up(place, error.clone(), ledger);
            }
        }
        (self.batches, self.in_flight) = (VecDeque::new(), 0);
    }

    fn start_new_epoch(&mut self, refusal: &Error, ledger: &mut Ledger) {
        for place in 0..self.batches.len() {
            let batch = &mut self.batches[place];
            if batch.state == State::Waiting && batch.may_be_stored && self.gap_may_close {
                self.give_up(
                    place,
                    refusal.clone().within("an earlier batch was given up"),
                    ledger,
                );
            } else {
                (batch.stamp, batch.may_be_stored) = (None, false);
            }
        }
        self.gap_may_close = false;
        if let Some(next) = &mut self.next_stamp {
            self.epochs_ran_out = next.epoch == i16::MAX;
            (next.epoch, next.base_sequence) = (next.epoch.saturating_add(1), 0);
        }
    }

    fn give_up(&mut self, place: usize, error: Error, ledger: &mut Ledger) {
        let batch = &mut self.batches[place];
        batch.state = State::Settled;
        self.trusted_since = None;
        self.gap_may_close |= batch.may_be_stored;
        let error = error.in_partition(&self.topic, self.partition.index);
        ledger
            .fail(&batch.promise, if batch.may_be_stored { error.perhaps_stored() } else { error });
    }

    fn drop_settled(&mut self) {
        while self.batches.pop_front_if(|batch| batch.state == State::Settled).is_some() {}
        if self.batches.is_empty() {
            self.batches.shrink_to(REMEMBERED_BATCHES);
        }
    }

    #[cfg(test)]
    pub(super) fn skip_to_last_epoch(&mut self) {
        self.next_stamp.as_mut().unwrap().epoch = i16::MAX;
    }
}
