//! Whoever leads a partition of `__consumer_offsets` coordinates the groups that hash to it, on that
//! partition's shard, and the same goes for `__transaction_state` and transactions.
//!
//! `core` has the rules of each, which `groups` and `transactions` fit to [`Machine`]. `term` runs
//! either for one leader epoch.

mod groups;
mod journal;
mod term;
mod transactions;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use chiplog_core::batch::ValidBatch;
use chiplog_core::group::{Groups, Ticket};
use chiplog_core::request::Milestone;
use chiplog_core::transaction::Transactions;
use chiplog_core::{ErrorCode, Offset, PartitionId, Refusal};
use chiplog_storage::Priority;

use self::journal::LoadError;
use self::term::Term;
use crate::runtime::Env;
use crate::shard::{Replica, Shard};

/// The state of one partition's coordinator. It is kept by *key*: a group, or a transactional id.
trait Machine: Default + 'static {
    const TOPIC: &str;
    type Reply: 'static;

    /// Takes the log's batches in order.
    fn take_batch(&mut self, batch: &Bytes) -> Result<(), LoadError>;

    fn keys(&self) -> Vec<String>;

    fn wakes_at(&self) -> Option<Duration>;

    /// `at` is the log's end.
    fn do_chore<E: Env>(
        &mut self,
        shard: &Shard<E>,
        at: Milestone,
        chore: Chore,
    ) -> Stepped<Self::Reply>;

    /// Starts whatever had to wait for the log to be committed this far.
    fn follow_up<E: Env>(&mut self, _: &Rc<Term<E, Self>>, _: &Rc<Shard<E>>, _committed: Offset) {}
}

enum Chore {
    Resume,
    Wake,
    Sweep(String),
}

/// What one step of a machine leaves to be done.
struct Stepped<R> {
    /// `None` if it may be about any.
    key: Option<String>,
    batches: Vec<ValidBatch>,
    replies: Vec<(Ticket, Result<R, Refusal>)>,
}

impl<R> Default for Stepped<R> {
    fn default() -> Self {
        Self { key: None, batches: Vec::new(), replies: Vec::new() }
    }
}

/// A shard's terms in one topic, by partition.
struct Terms<E: Env, M: Machine>(RefCell<BTreeMap<PartitionId, Rc<Term<E, M>>>>);

pub(crate) struct Coordinators<E: Env> {
    groups: Terms<E, Groups>,
    transactions: Terms<E, Transactions>,
}

impl<E: Env> Default for Coordinators<E> {
    fn default() -> Self {
        Self { groups: Terms(RefCell::default()), transactions: Terms(RefCell::default()) }
    }
}

fn not_coordinator() -> Refusal {
    Refusal::new(ErrorCode::NotCoordinator, "another broker is the coordinator")
}

impl<E: Env> Shard<E> {
    /// Begins to load each partition as soon as this shard leads it.
    pub(crate) async fn coordinate(self: &Rc<Self>) {
        let mut seen = 0;
        loop {
            seen = self.await_roles_after(seen).await;
            self.coordinators.groups.note_metadata(self);
            self.coordinators.transactions.note_metadata(self);
        }
    }
}

impl<E: Env, M: Machine> Terms<E, M> {
    fn note_metadata(&self, shard: &Rc<Shard<E>>) {
        self.0.borrow_mut().retain(|_, term| term.is_current());
        self.all(shard).iter().for_each(|term| term.note_metadata());
    }

    fn all(&self, shard: &Rc<Shard<E>>) -> Vec<Rc<Term<E, M>>> {
        let Some(topic) = shard.topics.borrow().latest.topic_named(M::TOPIC).cloned() else {
            return Vec::new();
        };
        let ids =
            (0..topic.partitions.len() as u32).map(|index| PartitionId { topic: topic.id, index });
        ids.filter_map(|id| self.term(shard, shard.held_replica(id)?)).collect()
    }

    fn of(&self, shard: &Rc<Shard<E>>, id: PartitionId) -> Result<Rc<Term<E, M>>, Refusal> {
        shard
            .held_replica(id)
            .and_then(|replica| self.term(shard, replica))
            .ok_or_else(not_coordinator)
    }

    fn term(&self, shard: &Rc<Shard<E>>, replica: Rc<Replica<E>>) -> Option<Rc<Term<E, M>>> {
        let mut terms = self.0.borrow_mut();
        if let Some(term) = terms.get(&replica.id).filter(|term| term.is_current()) {
            return Some(term.clone());
        }
        let term = replica.leads_in(replica.leader_epoch()).then(|| Term::new(replica.clone()))?;
        terms.insert(replica.id, term.clone());
        let running = term.clone();
        shard.spawn(Priority::Live, async move |shard| running.run(&shard).await);
        Some(term)
    }

    async fn list<T>(
        &self,
        shard: &Rc<Shard<E>>,
        list: fn(&M) -> Vec<T>,
    ) -> Result<Vec<T>, Refusal> {
        let mut all = Vec::new();
        for term in self.all(shard) {
            match term.look(shard, list).await {
                Err(refusal) if refusal.code == ErrorCode::NotCoordinator => {}
                some => all.extend(some?),
            }
        }
        Ok(all)
    }
}
