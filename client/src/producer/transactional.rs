//! A producer whose records, and a group's offsets, count together or not at all.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use chiplog_core::request::{
    Enlistment, Flow, ProducerRef, Request, Response, TransactionAction, TransactionReply,
    TransactionRequest, Verdict,
};

use super::{Delivery, Producer};
use crate::coordinator::Whereabouts;
use crate::{Client, Error, ErrorKind, GroupConsumer, Record, Result};

/// Writes in transactions, from [`ProducerBuilder::start_transactional`](crate::ProducerBuilder::start_transactional).
///
/// A transaction begins with the first thing sent. After any error, call [`Self::abort`]. If that
/// fails with [`ErrorKind::Fenced`], another producer has the id, and this one must stop. Dropping
/// it leaves its transaction to time out, or to be aborted by the next producer with that id.
pub struct TransactionalProducer {
    producer: Producer,
    coordinator: Coordinator,
    holder: ProducerRef,
    is_open: bool,
    /// A commit has been asked for, and its outcome is not known.
    is_committing: bool,
    /// Why the transaction can only be aborted.
    doom: Option<Error>,
}

pub(super) struct Coordinator {
    client: Client,
    pub(super) transaction: Arc<Enlistment>,
    whereabouts: Whereabouts,
}

impl Coordinator {
    pub(super) fn new(client: Client, id: String) -> Self {
        let whereabouts = Whereabouts::new(Request::FindTransactionCoordinator { id: id.clone() });
        Self { client, transaction: Arc::new(Enlistment { id, flow: Flow::Implicit }), whereabouts }
    }

    pub(super) async fn take_over(&self, timeout: Duration) -> Result<ProducerRef> {
        self.ask(TransactionAction::Init { timeout, known: None }).await
    }

    async fn ask(&self, action: TransactionAction) -> Result<ProducerRef> {
        let id = &self.transaction.id;
        let request = Request::Transaction(Box::new(TransactionRequest { id: id.clone(), action }));
        let attempt = || self.whereabouts.call(&self.client, request.clone());
        match self.client.retry(|error, _| error.is_retriable(), attempt).await {
            Ok(Response::Transaction(TransactionReply::Producer(next))) => Ok(next),
            Ok(_) => Err(Error::unexpected_reply()),
            Err(error) => Err(error.within(format_args!("transactional id {id:?}"))),
        }
    }
}

fn misuse(message: &str) -> Error {
    Error::new(ErrorKind::InvalidInput, message)
}

impl TransactionalProducer {
    pub(super) fn new(producer: Producer, coordinator: Coordinator, holder: ProducerRef) -> Self {
        Self { producer, coordinator, holder, is_open: false, is_committing: false, doom: None }
    }

    /// As [`Producer::send`]. A [`Delivery`] that succeeds says nothing of the transaction.
    pub async fn send(&mut self, topic: &str, record: Record<'_>) -> Result<Delivery> {
        self.open()?;
        self.producer.send(topic, record).await.inspect_err(|error| self.doom = Some(error.clone()))
    }

    /// Makes the consumer's position in each of its partitions a part of the transaction.
    ///
    /// The consumer should have [`Commits::Manual`](crate::Commits::Manual). End the transaction
    /// when it gives [`Event::Revoking`](crate::Event::Revoking), and abort it when it gives
    /// [`Event::Lost`](crate::Event::Lost). After an abort, call [`GroupConsumer::rewind`].
    pub async fn send_offsets(&mut self, consumer: &mut GroupConsumer) -> Result<()> {
        let Some(staging) = consumer.stage(&self.coordinator.transaction, self.holder)? else {
            return Ok(());
        };
        self.open()?;
        self.doom = Some(misuse("sending the offsets was cancelled: abort the transaction"));
        let staged = staging.await;
        self.doom = staged.clone().err();
        staged
    }

    /// Flushes, and returns once the verdict is synced on the coordinator's in-sync replicas.
    /// Consumers see the records a moment later.
    ///
    /// After an error of the kind [`ErrorKind::TimedOut`] or [`ErrorKind::Connection`], or if it is
    /// cancelled, it may have succeeded. Calling it again tells.
    pub async fn commit(&mut self) -> Result<()> {
        self.doom.clone().map_or(Ok(()), Err)?;
        self.producer.flush().await.inspect_err(|error| self.doom = Some(error.clone()))?;
        self.is_committing = self.is_open;
        self.end(Verdict::Commit).await
    }

    /// Drops what is still buffered, and hides the rest from consumers of
    /// [`Isolation::Committed`](crate::Isolation::Committed).
    ///
    /// If a commit's outcome is not known, it finds that out first. It fails with
    /// [`ErrorKind::Committed`] if that has succeeded, and the producer can then go on.
    pub async fn abort(&mut self) -> Result<()> {
        if self.is_committing {
            match self.end(Verdict::Commit).await {
                Ok(()) => return Err(Error::new(ErrorKind::Committed, "the commit has succeeded")),
                Err(error) if error.is_retriable() => return Err(error),
                Err(_) => self.is_committing = false,
            }
        }
        let aborted = Error::new(ErrorKind::Closed, "the transaction was aborted");
        self.producer.shared.machine().abandon(&aborted);
        self.doom = Some(misuse("the abort has not succeeded: call it again"));
        self.end(Verdict::Abort).await
    }

    fn open(&mut self) -> Result<()> {
        self.doom.clone().map_or(Ok(()), Err)?;
        if self.is_committing {
            return Err(misuse("the outcome of the last commit is not known: call it again"));
        }
        self.is_open = true;
        Ok(())
    }

    async fn end(&mut self, verdict: Verdict) -> Result<()> {
        if self.is_open {
            let action =
                TransactionAction::End { producer: self.holder, verdict, flow: Flow::Implicit };
            self.holder = self.coordinator.ask(action).await?;
            self.producer.shared.machine().write_as(self.holder);
        }
        (self.is_open, self.is_committing, self.doom) = (false, false, None);
        Ok(())
    }
}

impl fmt::Debug for TransactionalProducer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let id = &self.coordinator.transaction.id;
        f.debug_struct("TransactionalProducer").field("id", id).finish_non_exhaustive()
    }
}
