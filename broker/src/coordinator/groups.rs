//! The coordinator of consumer groups.

use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use chiplog_core::batch::{BatchHeader, Marker};
use chiplog_core::group::{Groups, OFFSETS_TOPIC, Record, Step};
use chiplog_core::request::{
    ClassicAction, Enlistment, GroupAction, GroupReply, GroupRequest, GroupSummary, Milestone,
    ProducerRef,
};
use chiplog_core::{ErrorCode, PartitionId, Refusal};

use super::journal::{self, LoadError};
use super::term::Term;
use super::{Chore, Machine, Stepped};
use crate::runtime::Env;
use crate::shard::Shard;
use crate::transactions;

impl Machine for Groups {
    const TOPIC: &str = OFFSETS_TOPIC;
    type Reply = GroupReply;

    fn take_batch(&mut self, batch: &Bytes) -> Result<(), LoadError> {
        if let Some(marker) = Marker::read(batch) {
            self.conclude(marker.producer.id, marker.verdict);
            return Ok(());
        }
        let staged_by = BatchHeader::parse(batch)?.transactor();
        journal::unpack(batch, Record::decode, |record, time| match staged_by {
            Some(producer) => self.replay_staged(record, producer.id),
            None => self.replay(record, time),
        })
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
        _: Milestone,
        chore: Chore,
    ) -> Stepped<GroupReply> {
        stepped(shard, None, |step| match chore {
            Chore::Resume => self.resume(step),
            Chore::Wake => self.wake(step),
            Chore::Sweep(id) => self.sweep(&id, step),
        })
    }
}

fn stepped<E: Env>(
    shard: &Shard<E>,
    staged_by: Option<ProducerRef>,
    act: impl FnOnce(&mut Step<'_>),
) -> Stepped<GroupReply> {
    let (topics, time) = (shard.topics.borrow(), shard.env.wall_clock());
    let view = (&*topics.latest, topics.shape_version);
    let mut step = Step::new(&shard.node.settings.groups, view, shard.env.now(), time);
    act(&mut step);
    let batches = journal::pack(step.records.iter().map(Record::encode), time, staged_by);
    Stepped { key: Some(step.group().to_owned()), batches, replies: step.replies }
}

impl<E: Env> Shard<E> {
    /// `id` is the group's partition, and `host` is where the request came from.
    pub(crate) async fn ask_group(
        self: &Rc<Self>,
        id: PartitionId,
        request: GroupRequest,
        host: &str,
    ) -> Result<GroupReply, Refusal> {
        let term = self.coordinators.groups.of(self, id)?;
        term.await_load(self).await;
        // It promises nothing that is stored, and a member must not be lost to a slow disk.
        let is_heartbeat =
            matches!(request.action, GroupAction::Classic(ClassicAction::Heartbeat(_)));
        if !is_heartbeat {
            term.await_room(self).await?;
        }
        if let GroupAction::Commit { .. } | GroupAction::Stage { .. } = request.action {
            term.check_can_commit()?;
        }
        if let GroupAction::Stage { transaction, producer, .. } = &request.action {
            Box::pin(self.enlist(&term, transaction, *producer)).await?;
        }
        let reply = term.ask(self, !is_heartbeat, |groups, ticket, _| {
            stepped(self, request.action.staged_by(), |step| {
                step.host = host.to_owned();
                step.chance = u128::from(self.env.random()) << 64 | u128::from(self.env.random());
                groups.handle(ticket, request, step);
            })
        });
        reply.await
    }

    /// The offsets must be staged before the next await, or a marker could come between.
    async fn enlist(
        self: &Rc<Self>,
        term: &Term<E, Groups>,
        transaction: &Enlistment,
        producer: ProducerRef,
    ) -> Result<(), Refusal> {
        let (replica, mut confirmed) = (&term.replica, None);
        if !replica.has_open_transaction(producer) {
            let (partitions, passing) = (vec![replica.id], ErrorCode::CoordinatorNotAvailable);
            confirmed = Some(
                transactions::confirm(self, transaction, producer, partitions, passing).await?,
            );
        }
        let judged =
            replica.store.with_transactions(replica.log, |it, _| it.admit(producer, confirmed));
        judged.unwrap_or_else(|_| Err(super::not_coordinator()))
    }

    /// Appends a marker to a partition of the offsets topic, and acts on it in the same step.
    pub(crate) fn mark_groups(
        self: &Rc<Self>,
        id: PartitionId,
        marker: Marker,
    ) -> Result<(), Refusal> {
        let term = self.coordinators.groups.of(self, id)?;
        term.check_can_commit()?;
        term.step(self, true, |groups, _| {
            groups.conclude(marker.producer.id, marker.verdict);
            Stepped { batches: vec![marker.to_batch(self.env.wall_clock())], ..Stepped::default() }
        })
    }

    pub(crate) async fn list_groups(self: &Rc<Self>) -> Result<Vec<GroupSummary>, Refusal> {
        self.coordinators.groups.list(self, Groups::list).await
    }
}
