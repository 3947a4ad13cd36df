//! Holds a transaction's first writes to a partition, until its coordinator has confirmed them.
//!
//! A write that came after its transaction's marker would otherwise open one that nothing ends.
//! Only that producer's writes to that partition wait, and one call serves all the partitions of a
//! request. A full gate refuses: to wait would hold up every write that another shard forwards.

use std::cell::RefCell;
use std::collections::{BTreeMap, VecDeque};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use chiplog_core::request::{Enlistment, Flow, Milestone, ProducerRef};
use chiplog_core::{ErrorCode, PartitionId, ProducerId, Refusal};
use chiplog_net::pipeline::{Call, Called, MAX_ITEMS_PER_FRAME};
use chiplog_storage::{Permit, Priority, Slots};
use futures::FutureExt;

use super::{call, pauses};
use crate::api::Subject;
use crate::runtime::{Env, within};
use crate::shard::{Shard, Write};

const MAX_HELD_BYTES: usize = 16 << 20;
/// What a held write costs besides its batch.
const OVERHEAD_BYTES: usize = 512;
/// Past this many, a refused write may be overtaken.
const MAX_REFUSED: usize = 4096;
/// Longer than a failover, so that a client seldom has to send its batches again.
const PATIENCE: Duration = Duration::from_secs(5);

/// What a write says that it is a part of.
type Claim = (Arc<Enlistment>, ProducerRef);

struct Held {
    claim: Claim,
    write: Write,
    _room: Permit,
}

pub(crate) struct Gate {
    /// In order of arrival. The first of each is being confirmed.
    held: RefCell<BTreeMap<(PartitionId, ProducerId), VecDeque<Held>>>,
    unasked: RefCell<BTreeMap<Claim, Vec<PartitionId>>>,
    /// The epoch and sequence of the first write that was refused for now, until one is let in.
    refused: RefCell<BTreeMap<(PartitionId, ProducerId), (i16, i32)>>,
    room: Slots,
}

impl Default for Gate {
    fn default() -> Self {
        Self {
            held: RefCell::default(),
            unasked: RefCell::default(),
            refused: RefCell::default(),
            room: Slots::new(MAX_HELD_BYTES),
        }
    }
}

impl Gate {
    pub(crate) fn pass<E: Env>(
        &self,
        shard: &Rc<Shard<E>>,
        id: PartitionId,
        claim: Claim,
        write: Write,
    ) {
        let key = (id, claim.1.id);
        let needs_word = shard.held_replica(id).is_some_and(|replica| {
            replica.leads_in(replica.leader_epoch()) && !replica.has_open_transaction(claim.1)
        });
        if !needs_word && !self.held.borrow().contains_key(&key) {
            return self.let_in(shard, id, &claim, write, None);
        }
        let size_bytes = OVERHEAD_BYTES + write.batch.header().size_bytes;
        let Some(_room) = self.room.take(size_bytes).now_or_never() else {
            let message = "too many writes are waiting for their transactions' coordinators";
            return self.refuse(id, write, Refusal::new(ErrorCode::NotEnoughReplicas, message));
        };
        if !self.held.borrow().contains_key(&key) {
            self.ask_soon(shard, id, claim.clone());
        }
        self.held.borrow_mut().entry(key).or_default().push_back(Held { claim, write, _room });
    }

    /// The task runs once the caller yields, by when the rest of its request has joined.
    fn ask_soon<E: Env>(&self, shard: &Rc<Shard<E>>, id: PartitionId, claim: Claim) {
        let mut unasked = self.unasked.borrow_mut();
        let partitions = unasked.entry(claim.clone()).or_default();
        partitions.push(id);
        if partitions.len() == 1 {
            shard.spawn(Priority::Live, async move |shard| shard.gate.ask(&shard, claim).await);
        }
    }

    async fn ask<E: Env>(&self, shard: &Rc<Shard<E>>, claim: Claim) {
        let partitions = self.unasked.borrow_mut().remove(&claim).unwrap_or_default();
        for some in partitions.chunks(MAX_ITEMS_PER_FRAME) {
            let word =
                confirm(shard, &claim.0, claim.1, some.to_vec(), ErrorCode::NotEnoughReplicas)
                    .await;
            for id in some {
                self.release(shard, *id, &claim, &word);
                shard.env.yield_if_needed().await;
            }
        }
    }

    fn release<E: Env>(
        &self,
        shard: &Rc<Shard<E>>,
        id: PartitionId,
        claim: &Claim,
        word: &Result<Milestone, Refusal>,
    ) {
        let key = (id, claim.1.id);
        let mut queue = self.held.borrow_mut().remove(&key).unwrap_or_default();
        while let Some(Held { write, .. }) = queue.pop_front_if(|held| held.claim == *claim) {
            match word {
                Ok(confirmed) => self.let_in(shard, id, claim, write, Some(*confirmed)),
                Err(refusal) => self.refuse(id, write, refusal.clone()),
            }
        }
        if let Some(next) = queue.front() {
            self.ask_soon(shard, id, next.claim.clone());
            self.held.borrow_mut().insert(key, queue);
        }
    }

    fn refuse(&self, id: PartitionId, write: Write, refusal: Refusal) {
        if let Some(stamp) = write.batch.header().producer.filter(|_| refusal.code.is_retriable()) {
            let mut refused = self.refused.borrow_mut();
            let new = (stamp.epoch, stamp.base_sequence);
            let first = refused.entry((id, stamp.id)).or_insert(new);
            *first = if first.0 == new.0 { new.min(*first) } else { new.max(*first) };
            if refused.len() > MAX_REFUSED {
                refused.pop_first();
            }
        }
        write.answer.give(Err(refusal));
    }

    /// A partition takes any sequence from a producer that it does not know, so a later batch could
    /// overtake the first.
    fn let_in<E: Env>(
        &self,
        shard: &Shard<E>,
        id: PartitionId,
        (transaction, producer): &Claim,
        write: Write,
        confirmed: Option<Milestone>,
    ) {
        let replica = match shard.replica(id) {
            Ok(replica) => replica,
            Err(refusal) => return write.answer.give(Err(refusal)),
        };
        let refused = self.refused.borrow().get(&(id, producer.id)).copied();
        let first = match transaction.flow {
            Flow::Implicit => Some(0),
            Flow::Explicit => refused.filter(|it| it.0 == producer.epoch).map(|it| it.1),
        };
        let sequence = write.batch.header().producer.map(|stamp| stamp.base_sequence);
        if let Some(first) = first.filter(|_| confirmed.is_some() && sequence > first)
            && !replica.store.knows_producer(replica.log, producer.id).unwrap_or(true)
        {
            let message = format!("sequence {first} is next");
            return write.answer.give(Err(Refusal::new(ErrorCode::OutOfOrderSequence, message)));
        }
        self.refused.borrow_mut().remove(&(id, producer.id));
        replica.append(shard, write, confirmed);
    }
}

/// Asks the coordinator whether the partitions are in the producer's transaction. A fault that may
/// pass gets the code `passing`, since the writer would take its own code to be about this broker.
pub(crate) async fn confirm<E: Env>(
    shard: &Rc<Shard<E>>,
    transaction: &Enlistment,
    producer: ProducerRef,
    partitions: Vec<PartitionId>,
    passing: ErrorCode,
) -> Result<Milestone, Refusal> {
    let question = Call::Confirm { transaction: transaction.clone(), producer, partitions };
    let mut why = Refusal::new(passing, "its coordinator does not answer");
    let insist = async {
        for pause in pauses() {
            let home = Subject::Transaction(&transaction.id).home(&shard.topics.borrow().latest);
            if let Some(home) = home {
                match call(shard, home, question.clone()).await {
                    Ok(Called::Confirmed(at)) => return Some(at),
                    Ok(Called::Unmarked(_)) => break,
                    Err(refusal) => why = refusal,
                }
            }
            if !why.code.is_retriable() {
                break;
            }
            shard.env.sleep(pause).await;
        }
        None
    };
    let confirmed = within(&shard.env, PATIENCE, insist).await.flatten();
    confirmed.ok_or_else(|| {
        let code = match why.code {
            code if code.is_retriable() => passing,
            // On this code a client aborts, and learns from that whether it can go on.
            ErrorCode::ProducerFenced => ErrorCode::InvalidProducerEpoch,
            code => code,
        };
        Refusal::new(code, format!("the transaction was not confirmed: {why}"))
    })
}
