//! How a sender hears of its records: one shared cell for each batch, not one for each record.

use std::collections::VecDeque;
use std::pin::Pin;
use std::sync::Arc;
use std::time::Instant;

use chiplog_core::request::Produced;
use tokio::sync::SetOnce;

use crate::{Error, ErrorKind, Result};

/// Proof that a record was acknowledged.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Receipt {
    /// The partition that the record went to.
    pub partition: u32,
    /// The record's offset. With [`Acks::None`](crate::Acks::None) it is not known.
    pub offset: Option<i64>,
    /// The time that the broker gave the record, on a topic that uses `LogAppendTime`.
    pub append_time: Option<i64>,
    /// When the producer had the acknowledgement.
    pub acked_at: Instant,
}

/// The outcome of one record: await it, or drop it and let [`flush`](crate::Producer::flush)
/// report any failure. The record is sent either way.
#[derive(Clone, Debug)]
pub struct Delivery {
    first_in_batch: Arc<SetOnce<Result<Receipt>>>,
    place_in_batch: u32,
}

impl Delivery {
    /// The outcome, if there is one yet.
    pub fn result(&self) -> Option<Result<Receipt>> {
        self.first_in_batch.get().map(|first| self.own(first))
    }

    fn own(&self, first: &Result<Receipt>) -> Result<Receipt> {
        let first = first.clone()?;
        let offset = first.offset.map(|offset| offset.saturating_add(self.place_in_batch.into()));
        Ok(Receipt { offset, ..first })
    }
}

impl IntoFuture for Delivery {
    type Output = Result<Receipt>;
    type IntoFuture = Pin<Box<dyn Future<Output = Self::Output> + Send>>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(async move { self.own(self.first_in_batch.wait().await) })
    }
}

/// Batches are numbered in the order that they were begun.
pub(super) type BatchId = u64;

/// The producer's end of a batch's deliveries.
pub(super) struct Promise {
    pub(super) id: BatchId,
    pub(super) partition: u32,
    charged_bytes: usize,
    cell: Arc<SetOnce<Result<Receipt>>>,
}

impl Promise {
    pub(super) fn delivery(&self, place_in_batch: u32) -> Delivery {
        Delivery { first_in_batch: self.cell.clone(), place_in_batch }
    }
}

impl Drop for Promise {
    fn drop(&mut self) {
        if !self.cell.initialized() {
            let message = "the producer was dropped before the acknowledgement";
            let _ = self.cell.set(Err(Error::new(ErrorKind::Closed, message).perhaps_stored()));
        }
    }
}

/// Accounts for every batch from its first record to its outcome.
#[derive(Default)]
pub(super) struct Ledger {
    pub(super) buffered_bytes: usize,
    /// Every batch below this has its outcome.
    pub(super) settled_below: BatchId,
    is_settled: VecDeque<bool>,
    pub(super) first_failure: Option<Error>,
}

impl Ledger {
    pub(super) fn next_id(&self) -> BatchId {
        self.settled_below + self.is_settled.len() as BatchId
    }

    pub(super) fn promise(&mut self, partition: u32) -> Promise {
        let id = self.next_id();
        self.is_settled.push_back(false);
        Promise { id, partition, charged_bytes: 0, cell: Arc::default() }
    }

    pub(super) fn charge(&mut self, promise: &mut Promise, bytes: usize) {
        promise.charged_bytes += bytes;
        self.buffered_bytes += bytes;
    }

    pub(super) fn succeed(&mut self, promise: &Promise, produced: Option<Produced>, now: Instant) {
        let receipt = Receipt {
            partition: promise.partition,
            offset: produced.map(|produced| produced.base_offset.0),
            append_time: produced.and_then(|produced| produced.append_time).map(|time| time.0),
            acked_at: now,
        };
        self.settle(promise, Ok(receipt));
    }

    pub(super) fn fail(&mut self, promise: &Promise, error: Error) {
        self.first_failure.get_or_insert_with(|| error.clone());
        self.settle(promise, Err(error));
    }

    fn settle(&mut self, promise: &Promise, outcome: Result<Receipt>) {
        assert!(promise.cell.set(outcome).is_ok(), "a batch has one outcome");
        self.buffered_bytes -= promise.charged_bytes;
        self.is_settled[(promise.id - self.settled_below) as usize] = true;
        while self.is_settled.pop_front_if(|is_settled| *is_settled).is_some() {
            self.settled_below += 1;
        }
    }
}
