//! A follower of one partition: it subscribes, cuts its log until that is a prefix of the leader's,
//! and from then on appends what it is sent.

use std::cell::RefMut;
use std::rc::{Rc, Weak};
use std::time::Duration;

use bytes::Bytes;
use chiplog_core::batch::{BatchError, BatchHeader};
use chiplog_core::controller::LogReport;
use chiplog_core::metadata::Partition;
use chiplog_core::replica::{Divergence, EpochTable, ProducerTable, Tip};
use chiplog_core::{BrokerId, Offset};
use chiplog_net::pipeline::{Report, Run, StreamId, Subscription, Traffic, Update};
use chiplog_storage::Priority;

use super::{Replica, Role};
use crate::replication::Inflow;
use crate::runtime::Env;
use crate::shard::Shard;

const RETRY_AFTER: Duration = Duration::from_secs(1);

/// Why a follower stops, to try again later.
#[derive(Debug, thiserror::Error)]
enum Setback {
    #[error(transparent)]
    Storage(#[from] chiplog_storage::Error),
    #[error("the leader sent a bad batch: {0}")]
    Batch(#[from] BatchError),
    #[error("the leader's message does not fit the log")]
    Misfit,
    #[error("the leader cannot read on: {}", chiplog_core::quoted(.0))]
    Leader(String),
    #[error(
        "the leader lacks committed records from offset {0} on, so this replica keeps them and \
         stays out of the ISR: copy its log directory before you wipe it"
    )]
    WouldLose(Offset),
    #[error("its disk has reached auto.move.max.disk.percent")]
    NoRoomToMove,
}

pub(super) struct Following<E: Env> {
    leader: BrokerId,
    pub(super) in_isr: bool,
    /// The leader of this epoch has found the log to be a prefix of its own.
    pub(super) is_checked: bool,
    stream: Option<(StreamId, Weak<Inflow<E>>)>,
    retry_at: Option<Duration>,

    durable_start: Offset,
    /// Where the leader's log starts, as far as this one may follow it yet.
    wanted_start: Offset,
    is_trimming: bool,
}

impl<E: Env> Following<E> {
    pub(super) fn unsubscribe(&mut self) {
        if let Some((stream, inflow)) = self.stream.take() {
            inflow.upgrade().into_iter().for_each(|inflow| inflow.cancel(stream));
        }
    }

    pub(super) fn report(&self) {
        if let Some((stream, inflow)) = &self.stream {
            inflow.upgrade().into_iter().for_each(|inflow| inflow.report(*stream));
        }
    }
}

impl<E: Env> Replica<E> {
    pub(super) fn follow(
        self: &Rc<Self>,
        shard: &Rc<Shard<E>>,
        partition: &Partition,
        leader: BrokerId,
    ) {
        let Ok(log) = self.bounds() else { return };
        self.role.replace(Role::Follower(Box::new(Following {
            leader,
            in_isr: partition.roles.isr.contains(&shard.node.settings.node_id),
            is_checked: false,
            stream: None,
            retry_at: None,

            durable_start: log.start,
            wanted_start: log.start,
            is_trimming: false,
        })));
        self.subscribe(shard, self.first_traffic(shard));
    }

    fn following(&self) -> Option<RefMut<'_, Following<E>>> {
        let following = RefMut::filter_map(self.role.borrow_mut(), |role| match role {
            Role::Follower(following) => Some(&mut **following),
            _ => None,
        });
        following.ok()
    }

    fn is_arriving(&self, shard: &Shard<E>) -> bool {
        self.topic.borrow().partition(self.id).is_arriving(shard.node.settings.node_id)
    }

    fn first_traffic(&self, shard: &Shard<E>) -> Traffic {
        if self.is_arriving(shard) { Traffic::Moving } else { Traffic::Live }
    }

    fn lacks_room_to_move(&self, shard: &Shard<E>) -> bool {
        let is_too_full = |percent| shard.settings().live.is_too_full_for_moves(percent);
        self.topic.borrow().partition(self.id).is_moving_by_itself()
            && self.is_arriving(shard)
            && self.store.disk_percent().is_some_and(is_too_full)
    }

    /// Voids the last stream, and starts another from the log's end.
    pub(crate) fn subscribe(self: &Rc<Self>, shard: &Rc<Shard<E>>, traffic: Traffic) {
        let Some(mut following) = self.following() else { return };
        following.unsubscribe();
        let slot = self.topic.borrow().partition(self.id).slot;
        following.stream = shard.inflows.add(shard, following.leader, slot, traffic, self.clone());
    }

    fn is_on(&self, stream: StreamId) -> bool {
        self.following().is_some_and(|f| f.stream.as_ref().is_some_and(|(id, _)| *id == stream))
    }

    fn tip(&self) -> Option<Tip> {
        let last_epoch = self.store.with_epochs(self.log, EpochTable::latest).ok()?;
        Some(Tip { end: self.bounds().ok()?.end, last_epoch })
    }

    pub(crate) fn subscription(&self, stream: StreamId) -> Option<Subscription> {
        let (tip, report) = (self.tip()?, self.report(stream)?);
        Some(Subscription { partition: self.id, leader_epoch: self.epoch.get(), tip, report })
    }

    pub(crate) fn report(&self, stream: StreamId) -> Option<Report> {
        let following = self.following()?;
        // Even where a topic does not wait for syncs, a replica joins only with what is on disk:
        // the others may be deleted on its word.
        let log = if following.in_isr { self.bounds() } else { self.store.bounds(self.log) };
        let (start, durable_end) = (following.durable_start, log.ok()?.durable_end);
        let compacted_to = self.store.compacted_to(self.log).ok()?;
        Some(Report { stream, start, durable_end, compacted_to })
    }

    /// For an election. `Some(None)` until all that it holds is on disk.
    pub(in crate::shard) fn log_report(&self) -> Option<Option<LogReport>> {
        let topic = self.topic.borrow();
        if topic.partition(self.id).roles.leader.is_some() {
            return None;
        }
        let Tip { end, last_epoch } = self.tip()?;
        let is_settled =
            !self.being_cut.get() && self.store.bounds(self.log).ok()?.durable_end == end;
        let (leader_epoch, syncs) = (self.epoch.get(), !topic.settings.ack_before_sync);
        Some(is_settled.then_some(LogReport {
            partition: self.id,
            leader_epoch,
            last_epoch,
            end,
            syncs,
        }))
    }

    /// Waits only for room in the store.
    pub(crate) async fn receive(
        self: &Rc<Self>,
        shard: &Rc<Shard<E>>,
        stream: StreamId,
        update: Update,
        batches: &[u8],
    ) {
        let outcome = match update {
            Update::Records(run) => self.copy(shard, stream, run, batches).await,
            Update::Diverged(divergence) => self.cut_back(shard, divergence),
            Update::Restart { offset, start, producers } => {
                self.restart(shard, offset, start, producers)
            }
            Update::MoveTo(Traffic::CatchUp) if self.is_arriving(shard) => {
                return self.subscribe(shard, Traffic::Moving);
            }
            Update::MoveTo(traffic) => return self.subscribe(shard, traffic),
            Update::Failed(cause) => Err(Setback::Leader(cause)),
        };
        outcome.unwrap_or_else(|setback| self.retry_later(shard, &setback));
    }

    async fn copy(
        self: &Rc<Self>,
        shard: &Rc<Shard<E>>,
        stream: StreamId,
        Run { from, start, high_watermark, compacted_everywhere, is_compacted, .. }: Run,
        mut batches: &[u8],
    ) -> Result<(), Setback> {
        if from != self.bounds()?.end {
            return Err(Setback::Misfit);
        }
        if is_compacted && from < high_watermark && self.store.is_set_back(self.log)? {
            return self.copy_again(shard);
        }
        self.compacted_everywhere.set(compacted_everywhere);
        self.leader_compacts.set(is_compacted);
        // First as well, since a full disk needs the trim before it can take a batch.
        self.learn(shard, start, high_watermark);
        if batches.is_empty() {
            return Ok(());
        } else if self.lacks_room_to_move(shard) {
            return Err(Setback::NoRoomToMove);
        }
        while !batches.is_empty() {
            let in_isr = self.following().is_some_and(|following| following.in_isr);
            match in_isr {
                true => self.store.room_first().await,
                false => self.store.room().await,
            }
            if !self.is_on(stream) {
                return Ok(());
            }
            let header = BatchHeader::parse(batches)?;
            header.check_crc(batches)?;
            let Tip { end, last_epoch } = self.tip().ok_or(Setback::Misfit)?;
            let epochs = last_epoch..=Some(self.epoch.get());
            if header.base_offset != end
                || header.end_offset() <= end
                || !epochs.contains(&Some(header.leader_epoch))
            {
                return Err(Setback::Misfit);
            }
            let batch;
            (batch, batches) = batches.split_at(header.size_bytes);
            self.store.append(self.log, Bytes::copy_from_slice(batch), self.rolling())?;
            self.meters.bytes_copied.add(batch.len());
        }
        if high_watermark > from {
            self.learn(shard, start, high_watermark);
        }
        if self.topic.borrow().settings.ack_before_sync {
            self.advance();
        }
        Ok(())
    }

    fn learn(self: &Rc<Self>, shard: &Rc<Shard<E>>, start: Offset, high_watermark: Offset) {
        let (Some(mut following), Ok(log)) = (self.following(), self.bounds()) else { return };
        following.is_checked = true;
        let high_watermark = high_watermark.min(log.end);
        if high_watermark > log.high_watermark {
            self.store.commit(self.log, high_watermark);
            self.watchers.tell(self.id);
        }
        following.wanted_start = start.min(high_watermark);
        if following.wanted_start > following.durable_start && !following.is_trimming {
            following.is_trimming = true;
            let replica = self.clone();
            shard.env.spawn(Priority::Live, async move { replica.follow_start().await });
        }
    }

    async fn follow_start(&self) {
        let epoch = self.epoch.get();
        let following = || self.following().filter(|_| self.epoch.get() == epoch);
        let wanted =
            |f: RefMut<'_, Following<E>>| Some(f.wanted_start).filter(|s| *s > f.durable_start);
        while let Some(start) = following().and_then(wanted)
            && let Ok(reached) = self.store.trim(self.log, start).await
            && let Some(mut following) = following()
        {
            following.durable_start = reached;
            following.report();
        }
        following().into_iter().for_each(|mut following| following.is_trimming = false);
    }

    fn cut_back(
        self: &Rc<Self>,
        shard: &Rc<Shard<E>>,
        divergence: Divergence,
    ) -> Result<(), Setback> {
        let log = self.bounds()?;
        let (end, committed_in) = self.store.with_epochs(self.log, |epochs| {
            (epochs.cut_for(log.end, divergence), epochs.epoch_at(log.high_watermark + -1))
        })?;
        let lossy_epoch = self.topic.borrow().partition(self.id).lossy_epoch;
        if !(Offset(0)..log.end).contains(&end) {
            return Err(Setback::Misfit);
        } else if end < log.high_watermark && lossy_epoch <= committed_in {
            self.has_what_others_lack.set(true);
            return Err(Setback::WouldLose(end));
        } else if end < log.high_watermark {
            let (name, lost) = (self.name(), log.high_watermark - end);
            tracing::warn!("{name}: dropping {lost} committed record(s) that its new leader lacks");
        }
        tracing::debug!("{} has diverged, and is cut from {} to {end}", self.name(), log.end);
        self.cut(shard, async move |replica| {
            replica.store.truncate(replica.log, end).await.map(drop)
        });
        Ok(())
    }

    fn restart(
        self: &Rc<Self>,
        shard: &Rc<Shard<E>>,
        offset: Offset,
        leaders_start: Offset,
        producers: Box<ProducerTable>,
    ) -> Result<(), Setback> {
        let log = self.bounds()?;
        if offset < Offset(0) || (log.end > leaders_start && log.start < log.end) {
            return Err(Setback::Misfit);
        }
        tracing::debug!(
            "{} is behind its leader's start, and begins afresh at {offset}",
            self.name()
        );
        self.cut(shard, async move |replica| {
            replica.store.restart(replica.log, offset, producers).await
        });
        Ok(())
    }

    /// The others have dropped tombstones on this replica's word that it had compacted past them,
    /// and it may now hold the records that those deleted.
    fn copy_again(self: &Rc<Self>, shard: &Rc<Shard<E>>) -> Result<(), Setback> {
        let start = self.bounds()?.start;
        let producers = Box::new(self.store.producers_below(self.log, start)?);
        tracing::info!("{} is compacted and has lost its end, so it is copied again", self.name());
        self.cut(shard, async move |replica| {
            replica.store.restart(replica.log, start, producers).await
        });
        Ok(())
    }

    /// Takes up whichever role the metadata gives it once `change` is durable.
    fn cut(
        self: &Rc<Self>,
        shard: &Rc<Shard<E>>,
        change: impl AsyncFnOnce(&Self) -> chiplog_storage::Result<()> + 'static,
    ) {
        self.resign(Role::Idle, &self.not_leader());
        self.being_cut.set(true);
        let replica = self.clone();
        shard.spawn(Priority::Live, async move |shard| {
            let outcome = change(&replica).await;
            replica.being_cut.set(false);
            let topic = replica.topic.borrow().clone();
            replica.update(&shard, topic);
            shard.roles_changed();
            outcome.unwrap_or_else(|error| replica.retry_later(&shard, &error.into()));
        });
    }

    fn retry_later(&self, shard: &Shard<E>, setback: &Setback) {
        let Some(mut following) = self.following() else { return };
        following.unsubscribe();
        following.retry_at = Some(shard.env.now() + RETRY_AFTER);
        self.put_on_agenda();
        // The store says once, for all of its partitions, that it is full or has stopped.
        let is_known = matches!(
            setback,
            Setback::Storage(
                chiplog_storage::Error::DiskFull { .. } | chiplog_storage::Error::Closed
            )
        );
        if !is_known && !self.has_warned.replace(true) {
            tracing::error!("{} cannot follow broker {}: {setback}", self.name(), following.leader);
        }
    }

    pub(super) fn review_as_follower(self: &Rc<Self>, shard: &Rc<Shard<E>>) {
        let Some(mut following) = self.following() else { return };
        if following
            .retry_at
            .take_if(|at| *at <= shard.env.now() && !self.lacks_room_to_move(shard))
            .is_some()
        {
            drop(following);
            self.subscribe(shard, self.first_traffic(shard));
        } else if following.retry_at.is_some() {
            self.put_on_agenda();
        }
    }
}
