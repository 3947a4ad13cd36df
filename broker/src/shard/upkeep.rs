//! What replicas need of time and of the controller. Each gets on a list when it has such a need,
//! so one that is idle costs nothing.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

use chiplog_core::PartitionId;
use chiplog_core::controller::Command;
use chiplog_storage::Signal;
use futures::channel::oneshot;
use rustc_hash::FxHashSet;

use super::Shard;
use crate::control::ControlCall;
use crate::runtime::{Env, within};

const REVIEW_EVERY: Duration = Duration::from_millis(50);
/// A shard that has overslept by this much first reads what its followers have sent meanwhile.
const OVERSLEPT: Duration = Duration::from_millis(200);
const REPEAT_AFTER: Duration = Duration::from_millis(250);
const METADATA_PATIENCE: Duration = Duration::from_secs(1);
const MAX_PETITIONS_PER_CALL: usize = 20_000;
/// A stop goes on after this long, even if some followers have not caught up.
pub(crate) const DRAIN_PATIENCE: Duration = Duration::from_secs(1);
const DRAIN_CHECK_EVERY: Duration = Duration::from_millis(2);

#[derive(Default)]
pub(super) struct Agenda {
    reviews: RefCell<Vec<PartitionId>>,
    review_added: Signal,
    petitions: RefCell<FxHashSet<PartitionId>>,
    petition_added: Signal,
    /// Or a role has ended.
    pub(super) followers_trimmed: Signal,
}

impl Agenda {
    pub(super) fn review_soon(&self, id: PartitionId) {
        self.reviews.borrow_mut().push(id);
        self.review_added.notify();
    }

    /// The replica has something to tell the controller.
    pub(super) fn petition(&self, id: PartitionId) {
        self.petitions.borrow_mut().insert(id);
        self.petition_added.notify();
    }
}

impl<E: Env> Shard<E> {
    pub(super) async fn review_replicas(self: &Rc<Self>) {
        let agenda = &self.agenda;
        let mut has_overslept = false;
        loop {
            agenda.review_added.until_true(|| !agenda.reviews.borrow().is_empty()).await;
            let due = self.env.now() + REVIEW_EVERY;
            self.env.sleep(REVIEW_EVERY).await;
            has_overslept = !has_overslept && self.env.now() > due + OVERSLEPT;
            if has_overslept {
                continue;
            }
            for id in agenda.reviews.take() {
                if let Ok(replica) = self.replica(id) {
                    replica.on_agenda.set(false);
                    replica.review(self);
                }
                self.env.yield_if_needed().await;
            }
        }
    }

    /// Sends petitions in batches, and repeats each until the metadata shows that it was heard.
    pub(super) async fn petition_controller(&self) {
        let agenda = &self.agenda;
        let mut open = FxHashSet::default();
        loop {
            let more = agenda.petition_added.until_true(|| !agenda.petitions.borrow().is_empty());
            match open.is_empty() {
                true => more.await,
                false => drop(within(&self.env, REPEAT_AFTER, more).await),
            }
            open.extend(agenda.petitions.take());
            let ids = Vec::from_iter(std::mem::take(&mut open));
            for some in ids.chunks(MAX_PETITIONS_PER_CALL) {
                for command in self.commands_for(some, &mut open).await {
                    let (reply, decided) = oneshot::channel();
                    let _ = self.node.control.unbounded_send(ControlCall { command, reply });
                    if let Ok((Ok(_), version)) = decided.await {
                        within(&self.env, METADATA_PATIENCE, self.await_version(version)).await;
                    }
                }
            }
        }
    }

    /// Adds to `open` those that still have something to say.
    async fn commands_for(
        &self,
        ids: &[PartitionId],
        open: &mut FxHashSet<PartitionId>,
    ) -> Vec<Command> {
        let (mut proposals, mut reports, mut offline) = (Vec::new(), Vec::new(), Vec::new());
        let mut mending = Vec::new();
        for &id in ids {
            self.env.yield_if_needed().await;
            if let Ok(replica) = self.replica(id) {
                let news = replica.damage_news(self.node.settings.node_id);
                mending.extend(news.map(|is_mending| (id, is_mending)));
                match (replica.proposal(), replica.log_report()) {
                    (Some(proposal), _) => proposals.push(proposal),
                    (_, Some(report)) => reports.extend(report),
                    (None, None) if news.is_none() => continue,
                    (None, None) => {}
                }
            } else if self.is_trusted_though_offline(id) {
                offline.push(id);
            } else {
                continue;
            }
            open.insert(id);
        }
        let session = self.node.session();
        let commands = [
            (!proposals.is_empty()).then_some(Command::Propose(session, proposals)),
            (!reports.is_empty()).then_some(Command::Report(session, reports)),
            (!offline.is_empty()).then_some(Command::GiveUp(session, offline)),
            (!mending.is_empty()).then_some(Command::SetMending(session, mending)),
        ];
        commands.into_iter().flatten().collect()
    }

    fn is_trusted_though_offline(&self, id: PartitionId) -> bool {
        let (own, topics) = (self.node.settings.node_id, self.topics.borrow());
        let is_trusted = topics.latest.partition(id).is_some_and(|partition| {
            let roles = &partition.roles;
            partition.replicas.len() > 1 && roles.is_member(own) && !roles.crashed.contains(&own)
        });
        is_trusted && self.is_offline(id) && !self.is_leaving()
    }

    pub(super) async fn return_leadership(&self, every: Duration) {
        loop {
            self.env.sleep(every).await;
            for replica in self.replicas() {
                replica.hand_over_to_preferred(self);
                self.env.yield_if_needed().await;
            }
        }
    }

    /// Stops writes to replicated partitions, and lets their followers catch up, so that a
    /// hand-over loses nothing that was acknowledged at `acks=1` either.
    pub(crate) async fn drain(&self) {
        self.leaving.set(true);
        let drain_all = async {
            for replica in self.replicas() {
                let is_pending = |log| replica.as_leader(|rules| !rules.is_drained(log));
                while replica.bounds().is_ok_and(|log| is_pending(log) == Ok(true)) {
                    self.env.sleep(DRAIN_CHECK_EVERY).await;
                }
                self.env.yield_if_needed().await;
            }
        };
        within(&self.env, DRAIN_PATIENCE, drain_all).await;
    }
}
