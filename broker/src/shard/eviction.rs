//! Removes the logs of deleted topics, and of replicas that have moved away. Only what the metadata
//! records as gone is destroyed. A log that it merely does not know is set aside.

use std::rc::Rc;

use chiplog_core::metadata::{Partition, View};
use chiplog_core::replica::EpochTable;
use chiplog_core::{LeaderEpoch, PartitionId, PartitionVersion};
use chiplog_storage::{Disposal, Error, Priority, Store};
use futures::{StreamExt, stream};
use rustc_hash::FxHashMap;

use super::Shard;
use super::partitions::Location;
use crate::runtime::Env;

/// Side by side, so that they share commits.
const REMOVALS_AT_ONCE: usize = 64;

pub(super) type Eviction = (PartitionId, Location, Disposal);

impl<E: Env> Shard<E> {
    fn store_at(&self, (place, _): Location) -> &Store<E> {
        self.stores[place].as_ref().expect("it has a log")
    }

    /// Returns those that stay on disk until the next start.
    async fn remove_logs(&self, logs: impl Iterator<Item = Eviction>) -> Vec<(PartitionId, Error)> {
        let remove = |(id, location, disposal): Eviction| async move {
            let error = self.store_at(location).remove(location.1, disposal).await.err()?;
            if !self.is_leaving() {
                tracing::warn!("a removed replica stays on disk until the next start: {error}");
            }
            Some((id, error))
        };
        let outcomes = stream::iter(logs.map(remove)).buffer_unordered(REMOVALS_AT_ONCE);
        outcomes.filter_map(std::future::ready).collect().await
    }

    /// Returns once their directories' names are free for new topics.
    pub(super) async fn remove_logs_of_deleted_topics(
        &self,
        logs: Vec<(PartitionId, Location)>,
        view: &View,
    ) {
        let mut disposals = FxHashMap::default();
        let logs = logs.into_iter().map(|(id, location)| {
            let disposal = *disposals.entry(id.topic).or_insert_with(|| {
                if view.was_deleted(id.topic) { Disposal::Delete } else { Disposal::SetAside }
            });
            (id, location, disposal)
        });
        self.remove_logs(logs).await;
        let is_free = || {
            let partitions = self.partitions.borrow();
            let mut busy =
                partitions.being_evicted.iter().copied().chain(self.disk_moves.current.get());
            busy.all(|id| view.topic(id.topic).is_some())
        };
        self.evicted.until_true(is_free).await;
    }

    /// A removal takes a new epoch. Without one, the metadata is from before this log. A log that
    /// may have records which the others have lost is kept too.
    pub(super) fn begin_eviction(
        &self,
        id: PartitionId,
        partition: &Partition,
        (joined, location): (PartitionVersion, Location),
        is_precious: bool,
    ) -> Eviction {
        self.partitions.borrow_mut().being_evicted.insert(id);
        let last_epoch = self.store_at(location).with_epochs(location.1, EpochTable::latest);
        let is_spare = |last: Option<LeaderEpoch>| {
            let has_missed_a_loss = last.is_some() && partition.lossy_epoch > last;
            last.unwrap_or_default() < partition.leader_epoch && !has_missed_a_loss
        };
        let may_delete =
            partition.version > joined && last_epoch.is_ok_and(is_spare) && !is_precious;
        (id, location, if may_delete { Disposal::Delete } else { Disposal::SetAside })
    }

    /// Afterwards it opens a new replica of each that this broker has been given again.
    pub(super) fn evict(self: &Rc<Self>, evictions: Vec<Eviction>, at_start: bool) {
        if evictions.is_empty() {
            return;
        }
        self.spawn(Priority::Live, async move |shard| {
            let failures = shard.remove_logs(evictions.iter().copied()).await;
            shard.await_adoption().await;
            failures
                .iter()
                .for_each(|(id, error)| shard.partitions.borrow_mut().put_offline(*id, error));
            for (id, ..) in evictions {
                shard.partitions.borrow_mut().being_evicted.remove(&id);
                let local = shard.topics.borrow().get(id.topic).cloned();
                local.iter().for_each(|local| shard.update_replica(id, local, at_start));
            }
            shard.evicted.notify();
            shard.roles_changed();
        });
    }
}
