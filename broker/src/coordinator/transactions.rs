//! The coordinator of transactions.

use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use chiplog_core::request::{
    Milestone, TransactionAction, TransactionReply, TransactionRequest, TransactionSummary,
};
use chiplog_core::transaction::{Decision, Record, Step, TRANSACTIONS_TOPIC, Transactions};
use chiplog_core::{ErrorCode, Offset, PartitionId, Refusal};
use chiplog_storage::Priority;

use super::journal::{self, LoadError};
use super::term::Term;
use super::{Chore, Machine, Stepped};
use crate::runtime::Env;
use crate::shard::Shard;
use crate::transactions::{pauses, send_marker};

impl Machine for Transactions {
    const TOPIC: &str = TRANSACTIONS_TOPIC;
    type Reply = TransactionReply;

    fn take_batch(&mut self, batch: &Bytes) -> Result<(), LoadError> {
        journal::unpack(batch, Record::decode, |record, _| self.replay(record))
    }

    fn keys(&self) -> Vec<String> {
        self.ids()
    }

    fn wakes_at(&self) -> Option<Duration> {
        self.next_alarm()
    }

    fn do_chore<E: Env>(
        &mut self,
        shard: &Shard<E>,
        at: Milestone,
        chore: Chore,
    ) -> Stepped<TransactionReply> {
        stepped(shard, at, |step| match chore {
            Chore::Resume => {
                self.resume(step);
                None
            }
            Chore::Wake => self.wake(step),
            Chore::Sweep(id) => {
                self.sweep(&id, step);
                Some(id)
            }
        })
    }

    fn follow_up<E: Env>(
        &mut self,
        term: &Rc<Term<E, Self>>,
        shard: &Rc<Shard<E>>,
        committed: Offset,
    ) {
        while let Some(decision) = self.take_decision(committed) {
            let term = term.clone();
            shard
                .spawn(Priority::Live, async move |shard| carry_out(&shard, &term, decision).await);
        }
    }
}

/// `act` returns the id that it was about.
fn stepped<E: Env>(
    shard: &Shard<E>,
    at: Milestone,
    act: impl FnOnce(&mut Step<'_>) -> Option<String>,
) -> Stepped<TransactionReply> {
    let time = shard.env.wall_clock();
    let mut step = Step::new(&shard.node.settings.transactions, at, shard.env.now(), time);
    let key = act(&mut step);
    let batches = journal::pack(step.record.iter().map(Record::encode), time, None);
    Stepped { key, batches, replies: step.replies }
}

/// Goes on for as long as the term. Its successor then does the same.
async fn carry_out<E: Env>(
    shard: &Rc<Shard<E>>,
    term: &Term<E, Transactions>,
    mut decision: Decision,
) {
    for pause in pauses().take_while(|_| term.is_current()) {
        decision.partitions = send_marker(shard, decision.marker, &decision.partitions).await;
        let complete = |transactions: &mut Transactions, at| {
            stepped(shard, at, |step| {
                transactions.complete(&decision, step);
                Some(decision.id.clone())
            })
        };
        if decision.partitions.is_empty() && term.step(shard, true, complete).is_ok() {
            return;
        }
        shard.env.sleep(pause).await;
    }
}

impl<E: Env> Shard<E> {
    /// `id` is the transactional id's partition.
    pub(crate) async fn ask_transaction(
        self: &Rc<Self>,
        id: PartitionId,
        request: TransactionRequest,
    ) -> Result<TransactionReply, Refusal> {
        let term = self.coordinators.transactions.of(self, id)?;
        let unused_id = match term.look(self, |it| it.needs_producer_id(&request)).await? {
            true => Box::pin(crate::api::new_producer_id(self)).await,
            false => None,
        };
        if !matches!(request.action, TransactionAction::Check { .. } | TransactionAction::Describe)
        {
            term.await_room(self).await?;
            term.check_can_commit()?;
        }
        if let TransactionAction::Add { partitions, .. } = &request.action {
            self.check_can_be_marked(partitions, id)?;
        }
        let reply = term.ask(self, true, |transactions, ticket, at| {
            stepped(self, at, |step| {
                let key = request.id.clone();
                transactions.handle(ticket, request, unused_id, step);
                Some(key)
            })
        });
        reply.await
    }

    /// So one that this coordinator or a successor later finds missing has been deleted.
    fn check_can_be_marked(
        &self,
        partitions: &[PartitionId],
        own: PartitionId,
    ) -> Result<(), Refusal> {
        let view = &self.topics.borrow().latest;
        if partitions.iter().any(|id| id.topic == own.topic) {
            let message = format!("no transaction can write to {TRANSACTIONS_TOPIC}");
            Err(Refusal::new(ErrorCode::InvalidTopic, message))
        } else if partitions.iter().any(|id| view.partition(*id).is_none()) {
            let message = "the transaction's coordinator knows no such partition";
            Err(Refusal::new(ErrorCode::UnknownTopicOrPartition, message))
        } else {
            Ok(())
        }
    }

    pub(crate) async fn list_transactions(
        self: &Rc<Self>,
    ) -> Result<Vec<TransactionSummary>, Refusal> {
        self.coordinators.transactions.list(self, Transactions::list).await
    }
}
