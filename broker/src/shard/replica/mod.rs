//! One partition on one shard. The metadata gives it a role for each leader epoch: `lead` has the
//! leader's part, `follow` the follower's, and `read` what both do for consumers. `mend` is for a
//! replica of any role whose files are damaged.
//!
//! A role ends in one step, with no await: its waiting producers are failed and its streams cut
//! off, before the next role can touch the log.

mod compact;
mod follow;
mod lead;
mod mend;
mod read;

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use chiplog_core::metadata::Partition;
use chiplog_core::replica::Bounds;
use chiplog_core::{ErrorCode, LeaderEpoch, Offset, PartitionId, Refusal};
use chiplog_storage::{LogId, Rolling, Store};

pub(crate) use lead::Write;
pub(crate) use read::{Sight, Watcher};

use self::compact::Ageing;
use self::follow::Following;
use self::lead::Leading;
use self::mend::Health;
use self::read::Watchers;
use super::Shard;
use super::metadata::LocalTopic;
use super::meters::Meters;
use super::upkeep::Agenda;
use crate::runtime::Env;

enum Role<E: Env> {
    /// There is no leader, or the log is still being cut for the last one.
    Idle,
    Leader(Box<Leading<E>>),
    Follower(Box<Following<E>>),
    /// Deleted, or offline.
    Ended,
}

pub(crate) struct Replica<E: Env> {
    pub(crate) id: PartitionId,
    pub(crate) store: Store<E>,
    pub(crate) log: LogId,
    pub(super) topic: RefCell<Rc<LocalTopic>>,
    epoch: Cell<LeaderEpoch>,
    role: RefCell<Role<E>>,
    /// No role begins meanwhile.
    being_cut: Cell<bool>,
    /// Nor does one begin while it waits to make way for a replica on another disk.
    is_retiring: Cell<bool>,
    /// That it cannot follow, in this epoch.
    has_warned: Cell<bool>,
    /// It has found committed records missing from its leader.
    pub(super) has_what_others_lack: Cell<bool>,
    compacted_everywhere: Cell<Offset>,
    /// As the leader of this epoch last said.
    leader_compacts: Cell<bool>,
    ageing: RefCell<Ageing>,
    health: Cell<Health>,
    /// A task looks after its suspect segments.
    is_mending: Cell<bool>,
    watchers: Watchers,
    agenda: Rc<Agenda>,
    meters: Rc<Meters<E>>,
    pub(super) on_agenda: Cell<bool>,
}

impl<E: Env> Replica<E> {
    pub(super) fn new(
        shard: &Shard<E>,
        id: PartitionId,
        (store, log): (Store<E>, LogId),
        topic: Rc<LocalTopic>,
    ) -> Self {
        let (topic, role) = (RefCell::new(topic), RefCell::new(Role::Idle));
        let (epoch, being_cut, has_warned, watchers, on_agenda) = Default::default();
        Self {
            id,
            store,
            log,
            topic,
            epoch,
            role,
            being_cut,
            is_retiring: Cell::default(),
            has_warned,
            has_what_others_lack: Cell::default(),
            compacted_everywhere: Cell::default(),
            leader_compacts: Cell::default(),
            ageing: RefCell::default(),
            health: Cell::default(),
            is_mending: Cell::default(),
            watchers,
            agenda: shard.agenda.clone(),
            meters: shard.meters.clone(),
            on_agenda,
        }
    }

    /// Acts on the latest metadata.
    pub(super) fn update(self: &Rc<Self>, shard: &Rc<Shard<E>>, topic: Rc<LocalTopic>) {
        let before = self.topic.replace(topic.clone());
        let partition = topic.partition(self.id);
        if self.epoch.replace(partition.leader_epoch) != partition.leader_epoch {
            self.resign(Role::Idle, &self.not_leader());
            self.has_warned.set(false);
        }
        if partition.roles.leader == Some(shard.node.settings.node_id) {
            let (was, is) = (&before.partition(self.id).roles.isr, &partition.roles.isr);
            let stays = |id: &&_| partition.replicas.contains(id);
            self.meters
                .isr_shrinks
                .add(was.iter().filter(stays).filter(|id| !is.contains(id)).count());
            self.meters.isr_expands.add(is.iter().filter(|id| !was.contains(id)).count());
        }
        if self.damage_news(shard.node.settings.node_id).is_some() {
            self.agenda.petition(self.id);
        }
        let is_idle = matches!(*self.role.borrow(), Role::Idle);
        if is_idle {
            return self.take_role(shard, partition);
        }
        if before.partition(self.id).version == partition.version
            && before.settings == topic.settings
        {
            return;
        }
        match &mut *self.role.borrow_mut() {
            Role::Leader(leading) => {
                leading.rules.update(partition, topic.settings.replica_lag);
                self.agenda.followers_trimmed.notify();
            }
            Role::Follower(following) => {
                following.in_isr = partition.roles.isr.contains(&shard.node.settings.node_id);
                self.watchers.tell(self.id);
            }
            Role::Idle | Role::Ended => {}
        }
        if before.settings.compaction != topic.settings.compaction {
            self.announce_marks();
        }
        self.advance();
        self.review(shard);
    }

    fn take_role(self: &Rc<Self>, shard: &Rc<Shard<E>>, partition: &Partition) {
        // A process that another has replaced must not act on what the metadata says of its id.
        if self.being_cut.get() || self.is_retiring.get() || !shard.is_registered() {
            return;
        }
        match partition.roles.leader {
            Some(leader) if leader == shard.node.settings.node_id => self.lead(shard, partition),
            Some(leader) => self.follow(shard, partition, leader),
            None => self.agenda.petition(self.id),
        }
    }

    /// `refusal` must be one that leaves open whether a write was stored.
    pub(super) fn end(&self, refusal: &Refusal) {
        self.resign(Role::Ended, refusal);
    }

    fn resign(&self, next: Role<E>, refusal: &Refusal) {
        match self.role.replace(next) {
            Role::Leader(leading) => leading.resign(refusal),
            Role::Follower(mut following) => following.unsubscribe(),
            Role::Idle | Role::Ended => {}
        }
        // After a lossy election, those offsets may come to hold other records.
        self.compacted_everywhere.take();
        self.leader_compacts.take();
        self.watchers.tell(self.id);
        self.agenda.followers_trimmed.notify();
    }

    /// Acts on whatever has become durable.
    pub(super) fn advance(&self) {
        let Ok(log) = self.bounds() else { return };
        match &mut *self.role.borrow_mut() {
            Role::Leader(leading) => self.commit(leading, log),
            Role::Follower(following) => following.report(),
            Role::Idle | Role::Ended => {}
        }
    }

    /// Does what the passing of time calls for, and stays on the agenda if more may come of it.
    pub(super) fn review(self: &Rc<Self>, shard: &Rc<Shard<E>>) {
        self.review_as_leader(shard);
        self.review_as_follower(shard);
    }

    fn put_on_agenda(&self) {
        if !self.on_agenda.replace(true) {
            self.agenda.review_soon(self.id);
        }
    }

    /// On a topic that does not wait for syncs, all that is appended counts as durable.
    pub(crate) fn bounds(&self) -> chiplog_storage::Result<Bounds> {
        let log = self.store.bounds(self.log)?;
        let ack_before_sync = self.topic.borrow().settings.ack_before_sync;
        Ok(Bounds { durable_end: if ack_before_sync { log.end } else { log.durable_end }, ..log })
    }

    fn rolling(&self) -> Rolling {
        let settings = &self.topic.borrow().settings;
        Rolling { max_bytes: settings.segment_bytes.into(), max_age_ms: settings.segment_ms }
    }

    pub(crate) fn name(&self) -> String {
        format!("{}-{}", self.topic.borrow().topic.name, self.id.index)
    }

    fn not_leader(&self) -> Refusal {
        let message = format!("this broker does not lead {}", self.name());
        Refusal::new(ErrorCode::NotLeaderOrFollower, message)
    }
}
