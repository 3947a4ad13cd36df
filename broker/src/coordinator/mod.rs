//! Whoever leads a partition of `__consumer_offsets` coordinates the groups that hash to it, on that
//! partition's shard. `core::group` has the rules, and `term` runs them for one leader epoch.

mod journal;
mod term;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;

use chiplog_core::group::OFFSETS_TOPIC;
use chiplog_core::request::{GroupReply, GroupRequest, GroupSummary};
use chiplog_core::{ErrorCode, PartitionId, Refusal};
use chiplog_storage::Priority;

use self::term::Term;
use crate::runtime::Env;
use crate::shard::{Replica, Shard};

/// A shard's, by partition.
pub(crate) struct Coordinators<E: Env>(RefCell<BTreeMap<PartitionId, Rc<Term<E>>>>);

impl<E: Env> Default for Coordinators<E> {
    fn default() -> Self {
        Self(RefCell::default())
    }
}

fn not_coordinator() -> Refusal {
    Refusal::new(ErrorCode::NotCoordinator, "another broker coordinates the group")
}

impl<E: Env> Shard<E> {
    /// Begins to load each partition as soon as this shard leads it.
    pub(crate) async fn coordinate(self: &Rc<Self>) {
        let mut seen = 0;
        loop {
            seen = self.await_roles_after(seen).await;
            self.coordinators.0.borrow_mut().retain(|_, term| term.is_current());
            self.terms().iter().for_each(|term| term.note_metadata());
        }
    }

    fn terms(self: &Rc<Self>) -> Vec<Rc<Term<E>>> {
        let Some(topic) = self.topics.borrow().latest.topic_named(OFFSETS_TOPIC).cloned() else {
            return Vec::new();
        };
        let ids =
            (0..topic.partitions.len() as u32).map(|index| PartitionId { topic: topic.id, index });
        ids.filter_map(|id| self.term(self.held_replica(id)?)).collect()
    }

    fn term(self: &Rc<Self>, replica: Rc<Replica<E>>) -> Option<Rc<Term<E>>> {
        let mut terms = self.coordinators.0.borrow_mut();
        if let Some(term) = terms.get(&replica.id).filter(|term| term.is_current()) {
            return Some(term.clone());
        }
        let term = replica.leads_in(replica.leader_epoch()).then(|| Term::new(replica.clone()))?;
        terms.insert(replica.id, term.clone());
        let running = term.clone();
        self.spawn(Priority::Live, async move |shard| running.run(&shard).await);
        Some(term)
    }

    /// `id` is the group's partition, and `host` is where the request came from.
    pub(crate) async fn ask_group(
        self: &Rc<Self>,
        id: PartitionId,
        request: GroupRequest,
        host: &str,
    ) -> Result<GroupReply, Refusal> {
        let term = self.held_replica(id).and_then(|replica| self.term(replica));
        term.ok_or_else(not_coordinator)?.ask(self, request, host).await
    }

    pub(crate) async fn list_groups(self: &Rc<Self>) -> Result<Vec<GroupSummary>, Refusal> {
        let mut all = Vec::new();
        for term in self.terms() {
            match term.list(self).await {
                Err(refusal) if refusal.code == ErrorCode::NotCoordinator => {}
                some => all.extend(some?),
            }
        }
        Ok(all)
    }
}
