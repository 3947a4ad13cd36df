//! A replica with a damaged segment: it steps aside, tells the controller, and fetches the damaged
//! range from whichever replica has it. It goes on replicating meanwhile, and never cuts its log
//! for damage, since the rest of that log may be what mends another replica.

use std::cell::Cell;
use std::rc::Rc;
use std::time::Duration;

use chiplog_core::{BrokerId, ErrorCode, LeaderEpoch, Offset, Refusal};
use chiplog_net::pipeline::{Supplied, Wanted};
use chiplog_storage::{Error, Priority, Supply};

use super::{Replica, Role};
use crate::replication::ask_for_batches;
use crate::runtime::{Env, within};
use crate::shard::Shard;

const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(15);
/// For a planned hand-over, and again for the controller's mark. A mend goes on without either.
const STEP_PATIENCE: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Health {
    #[default]
    Sound,
    /// The metadata said at the start that it is damaged, and it has yet to find out where.
    Unchecked,
    Damaged,
    /// Every other replica has been asked in vain.
    BeyondRepair,
}

/// What one attempt has learned of the other replicas.
#[derive(Default)]
struct Inquiry {
    /// It is asked first.
    last_supplier: Cell<Option<BrokerId>>,
    /// One that did not answer may have what is lacking.
    is_incomplete: Cell<bool>,
}

impl<E: Env> Replica<E> {
    /// For a replica that has just been opened.
    pub(in crate::shard) fn recall_damage(self: &Rc<Self>, shard: &Rc<Shard<E>>) {
        let (own, topic) = (shard.node.settings.node_id, self.topic.borrow().clone());
        let roles = &topic.partition(self.id).roles;
        if roles.mending.contains(&own) {
            self.health.set(Health::Unchecked);
        }
        // A log that was salvaged may name files that have gone.
        if roles.mending.contains(&own) || roles.damaged.contains(&own) {
            self.store.suspect_everything(self.log);
        }
        if self.health.get() == Health::Unchecked || self.store.is_suspect(self.log) {
            self.begin_mending(shard);
        }
    }

    pub(in crate::shard) fn begin_mending(self: &Rc<Self>, shard: &Rc<Shard<E>>) {
        if !self.is_mending.replace(true) {
            let replica = self.clone();
            shard.spawn(Priority::Background, async move |shard| {
                replica.keep_mending(&shard).await;
                replica.is_mending.set(false);
            });
        }
    }

    /// Whether it is damaged, if the metadata says otherwise.
    pub(in crate::shard) fn damage_news(&self, own: BrokerId) -> Option<bool> {
        let is_damaged = match self.health.get() {
            Health::Unchecked => return None,
            Health::Sound => false,
            Health::Damaged | Health::BeyondRepair => true,
        };
        let is_marked = self.topic.borrow().partition(self.id).roles.mending.contains(&own);
        (is_damaged != is_marked).then_some(is_damaged)
    }

    /// A reader is told to try again for as long as another replica may have the records.
    pub(super) fn refuse_read(&self, error: Error) -> Refusal {
        let has_peers = self.topic.borrow().partition(self.id).replicas.len() > 1;
        match error {
            Error::Damaged { .. } if has_peers && self.health.get() != Health::BeyondRepair => {
                let message = format!("{} is being mended on this broker: {error}", self.name());
                Refusal::new(ErrorCode::NotLeaderOrFollower, message)
            }
            other => other.into(),
        }
    }

    async fn keep_mending(self: &Rc<Self>, shard: &Rc<Shard<E>>) {
        let (mut pause, mut has_warned) = (FIRST_PAUSE, false);
        while !matches!(*self.role.borrow(), Role::Ended) {
            let (began, topic) = (shard.env.now(), self.topic.borrow().clone());
            match self.try_to_mend(shard).await {
                Ok(true) if !self.store.is_suspect(self.log) => return self.note_sound(),
                Ok(true) | Err(Error::Changed) => pause = FIRST_PAUSE,
                Ok(false) | Err(Error::Damaged { .. }) => {}
                Err(Error::Removed | Error::Closed) => return,
                Err(error) if !std::mem::replace(&mut has_warned, true) => {
                    tracing::warn!(partition = %self.name(), %error, "cannot mend a replica for now");
                }
                Err(_) => {}
            }
            // A peer that is back, or the operator's consent, shows in the metadata.
            let has_changed = shard.await_metadata(|| !Rc::ptr_eq(&topic, &self.topic.borrow()));
            let rest = pause.max(2 * (shard.env.now() - began));
            within(&shard.env, rest - FIRST_PAUSE, has_changed).await;
            shard.env.sleep(FIRST_PAUSE).await;
            pause = LONGEST_PAUSE.min(2 * pause);
        }
    }

    /// Returns whether nothing was lacking.
    async fn try_to_mend(self: &Rc<Self>, shard: &Rc<Shard<E>>) -> chiplog_storage::Result<bool> {
        let lost = self.store.survey(self.log).await?;
        if lost.iter().any(|offsets| !offsets.is_empty())
            && matches!(self.health.get(), Health::Sound | Health::Unchecked)
        {
            self.step_aside(shard).await;
        }
        let inquiry = Rc::new(Inquiry::default());
        let (replica, own, asked) = (self.clone(), shard.clone(), inquiry.clone());
        let supply = async move |offset, epoch| replica.gather(&own, &asked, offset, epoch).await;
        let lacking = self.store.mend(self.log, supply).await?;
        let Some(&last) = lacking.last() else { return Ok(true) };

        let has_asked_all = !inquiry.is_incomplete.get();
        let health = if has_asked_all { Health::BeyondRepair } else { Health::Damaged };
        if self.health.replace(health) != health && has_asked_all {
            let topic = self.topic.borrow().topic.name.clone();
            tracing::error!(
                partition = %self.name(),
                offset = lacking[0].0,
                fix = %format_args!(
                    "mend those bytes from a copy of the file, or give them up: chiplog topic alter {topic} --config unsafe.skip.damaged.records=true"
                ),
                "no replica has the damaged records"
            );
        }
        self.agenda.petition(self.id);
        self.yield_if_uncommitted(shard, last, has_asked_all);
        Ok(false)
    }

    /// A planned hand-over comes first, since the controller's would lose writes at `acks=1`.
    async fn step_aside(&self, shard: &Shard<E>) {
        let (own, epoch) = (shard.node.settings.node_id, self.epoch.get());
        let roles = self.topic.borrow().partition(self.id).roles.clone();
        let successor = roles.isr.iter().find(|id| **id != own && !roles.mending.contains(id));
        if let Some(to) = successor.filter(|_| self.leads_in(epoch)) {
            self.hand_over(shard, *to);
            within(&shard.env, STEP_PATIENCE, shard.await_metadata(|| !self.leads_in(epoch))).await;
        }
        self.health.set(Health::Damaged);
        self.agenda.petition(self.id);
        let is_heard = shard.await_metadata(|| self.damage_news(own).is_none());
        within(&shard.env, STEP_PATIENCE, is_heard).await;
    }

    fn note_sound(&self) {
        if self.health.replace(Health::Sound) != Health::Sound {
            tracing::info!(partition = %self.name(), "the replica is sound again");
            self.agenda.petition(self.id);
        }
    }

    /// Asks each live replica in turn.
    async fn gather(
        &self,
        shard: &Shard<E>,
        inquiry: &Inquiry,
        offset: Offset,
        epoch: LeaderEpoch,
    ) -> Supply {
        let (topic, view) = (self.topic.borrow().clone(), shard.topics.borrow().latest.clone());
        let partition = topic.partition(self.id);
        let mut peers = partition.replicas.clone();
        peers.retain(|id| *id != shard.node.settings.node_id);
        peers.sort_by_key(|id| Some(*id) != inquiry.last_supplier.get());
        let (mut until, mut may_give_up) = (Offset(i64::MAX), topic.settings.skips_damage);
        for id in peers {
            let Some(peer) = view.brokers.get(&id).filter(|peer| peer.is_live()) else {
                inquiry.is_incomplete.set(true);
                continue;
            };
            let wanted = Wanted { partition: self.id, offset, epoch };
            match ask_for_batches(shard, peer, partition.slot, wanted).await {
                (Supplied::Batches, batches) => {
                    inquiry.last_supplier.set(Some(id));
                    return Supply::Batches(batches);
                }
                (Supplied::LacksUntil(sound), _) => until = until.min(sound),
                (Supplied::Lacks, _) => {}
                (Supplied::Unknown, _) => {
                    inquiry.is_incomplete.set(true);
                    may_give_up = false;
                }
            }
        }
        if may_give_up { Supply::Lost { until } } else { Supply::Unavailable }
    }

    /// No follower can get past a record that only the leader had, so nothing more would commit.
    /// A member that lacks it has all that is committed, and can lead instead.
    fn yield_if_uncommitted(&self, shard: &Shard<E>, lacking: Offset, has_asked_all: bool) {
        let roles = self.topic.borrow().partition(self.id).roles.clone();
        let is_trusted = |id| {
            roles.is_member(id)
                && !roles.damaged.contains(&id)
                && (has_asked_all || !roles.crashed.contains(&id))
                && shard.live_epoch(id).is_some()
        };
        if self.bounds().is_ok_and(|log| lacking >= log.high_watermark) {
            self.give_way(lacking, is_trusted);
        }
    }
}
