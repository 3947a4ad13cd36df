//! Which replicas a shard has, and in which store.

use std::rc::Rc;

use chiplog_core::metadata::{Partition, View};
use chiplog_core::{ErrorCode, PartitionId, Refusal};
use chiplog_storage::{Disposal, Error, LogId, LogName, Store};
use rustc_hash::FxHashMap;

use super::metadata::LocalTopic;
use super::{Replica, Shard};
use crate::directories;
use crate::runtime::Env;

/// A log, with the place of its store.
pub(super) type Location = (usize, LogId);

pub(super) struct Partitions<E: Env> {
    replicas: FxHashMap<PartitionId, Result<Rc<Replica<E>>, Refusal>>,
    /// For each store, its replicas.
    by_log: Vec<FxHashMap<LogId, Rc<Replica<E>>>>,
    /// Every log in every store, whether or not the metadata knows it.
    logs: FxHashMap<PartitionId, Location>,
    /// Logs that are in a second store too, with its place. Nothing says which is the newer.
    doubles: FxHashMap<PartitionId, usize>,
    failed_stores: Vec<bool>,
}

impl<E: Env> Partitions<E> {
    pub(super) fn new(stores: &[chiplog_storage::Result<Store<E>>]) -> Self {
        let (mut logs, mut doubles) = (FxHashMap::default(), FxHashMap::default());
        for (place, store) in stores.iter().enumerate() {
            for (id, LogName { partition, .. }) in store.iter().flat_map(Store::logs) {
                let other = logs.insert(partition, (place, id));
                doubles.extend(other.map(|(other, _)| (partition, other)));
            }
        }
        Self {
            replicas: FxHashMap::default(),
            by_log: stores.iter().map(|_| FxHashMap::default()).collect(),
            logs,
            doubles,
            failed_stores: stores.iter().map(Result::is_err).collect(),
        }
    }
}

fn offline(error: &Error) -> Refusal {
    match error {
        Error::Closed => error.clone().into(),
        _ => Refusal::new(ErrorCode::StorageError, format!("the partition is offline: {error}")),
    }
}

impl<E: Env> Shard<E> {
    pub(crate) fn replica(&self, id: PartitionId) -> Result<Rc<Replica<E>>, Refusal> {
        if let Some(replica) = self.partitions.borrow().replicas.get(&id) {
            return replica.clone();
        }
        let (local, shard) = self.locate(id)?;
        let name = &local.topic.name;
        Err(if shard == self.index {
            let message = format!("this broker has no replica of {name}-{}", id.index);
            Refusal::new(ErrorCode::NotLeaderOrFollower, message)
        } else {
            Refusal::new(ErrorCode::WrongShard, format!("{name}-{} is on shard {shard}", id.index))
        })
    }

    /// Cheaper than [`Shard::replica`] where the reason for none does not matter.
    pub(crate) fn held_replica(&self, id: PartitionId) -> Option<Rc<Replica<E>>> {
        self.partitions.borrow().replicas.get(&id)?.as_ref().ok().cloned()
    }

    pub(super) fn replica_at(&self, (place, log): Location) -> Option<Rc<Replica<E>>> {
        self.partitions.borrow().by_log[place].get(&log).cloned()
    }

    pub(super) fn is_offline(&self, id: PartitionId) -> bool {
        self.partitions.borrow().replicas.get(&id).is_some_and(Result::is_err)
    }

    pub(super) fn replicas(&self) -> Vec<Rc<Replica<E>>> {
        self.partitions.borrow().replicas.values().flatten().cloned().collect()
    }

    /// For each log directory that works, the sizes of this shard's logs there.
    pub(crate) fn log_sizes(&self) -> Vec<Option<Vec<(PartitionId, u64)>>> {
        let partitions = self.partitions.borrow();
        let size = |replica: &Rc<Replica<E>>| {
            Some((replica.id, replica.store.size_bytes(replica.log).ok()?))
        };
        let stores = partitions.by_log.iter().zip(&partitions.failed_stores);
        stores
            .map(|(logs, has_failed)| {
                (!has_failed).then(|| logs.values().filter_map(size).collect())
            })
            .collect()
    }

    /// Opens the topic's new replicas on this shard, and tells the others what changed.
    pub(super) async fn open_replicas(self: &Rc<Self>, local: &Rc<LocalTopic>, at_start: bool) {
        let shard_count = self.node.router.shard_count();
        for (index, partition) in (0..).zip(&local.topic.partitions) {
            if partition.slot.shard(shard_count) != self.index
                || !partition.replicas.contains(&self.node.settings.node_id)
            {
                continue;
            }
            let id = PartitionId { topic: local.topic.id, index };
            let known = self.partitions.borrow().replicas.get(&id).cloned();
            let replica = known.unwrap_or_else(|| {
                let opened = self.open_replica(id, local, partition, at_start);
                opened.iter().for_each(|replica| replica.recall_damage(self));
                let opened = opened.map_err(|error| offline(&error));
                self.partitions.borrow_mut().replicas.insert(id, opened.clone());
                opened
            });
            match replica {
                Ok(replica) => replica.update(self, local.clone()),
                Err(_offline) => self.agenda.petition(id),
            }
            self.env.yield_if_needed().await;
        }
    }

    fn open_replica(
        &self,
        id: PartitionId,
        local: &Rc<LocalTopic>,
        partition: &Partition,
        at_start: bool,
    ) -> Result<Rc<Replica<E>>, Error> {
        let mut partitions = self.partitions.borrow_mut();
        let (place, log) = match partitions.logs.get(&id) {
            Some(location) => *location,
            None => {
                // It may be in a directory that could not be read, and must not come back empty.
                if at_start && let Some(Err(error)) = self.stores.iter().find(|s| s.is_err()) {
                    return Err(error.clone());
                }
                let load = |place: &usize| {
                    (partitions.failed_stores[*place], partitions.by_log[*place].len())
                };
                let place = (0..self.stores.len()).min_by_key(load).expect("there is a directory");
                let name = LogName {
                    partition: id,
                    topic: local.topic.name.clone(),
                    slot: partition.slot,
                };
                (place, self.stores[place].clone()?.create(name)?)
            }
        };
        let store = self.stores[place].clone()?;
        if let Some(other) = partitions.doubles.get(&id) {
            let fault = format!(
                "{}-{} is there and in {:?} too: take the one that was given up out of log.dirs",
                local.topic.name,
                id.index,
                self.stores[*other].clone()?.log_dir()
            );
            let error = directories::offline(store.log_dir(), &fault);
            tracing::error!("{error}");
            return Err(error);
        }
        let replica = Rc::new(Replica::new(id, store, log, local.clone(), self.agenda.clone()));
        partitions.logs.insert(id, (place, log));
        partitions.by_log[place].insert(log, replica.clone());
        Ok(replica)
    }

    /// Ends the replicas of topics that `view` lacks, and returns the logs of those topics.
    pub(super) fn end_replicas(&self, view: &View) -> Vec<(PartitionId, Location)> {
        let is_gone = |id: &PartitionId| view.topic(id.topic).is_none();
        let (replicas, logs) = {
            let mut partitions = self.partitions.borrow_mut();
            let replicas: Vec<_> = partitions.replicas.extract_if(|id, _| is_gone(id)).collect();
            let logs: Vec<_> = partitions.logs.extract_if(|id, _| is_gone(id)).collect();
            for (_, (place, log)) in &logs {
                partitions.by_log[*place].remove(log);
            }
            (replicas, logs)
        };
        for replica in replicas.into_iter().flat_map(|(_, replica)| replica) {
            replica
                .end(&Refusal::new(ErrorCode::NotLeaderOrFollower, "the topic has been deleted"));
        }
        logs
    }

    /// Only a recorded deletion destroys data.
    pub(super) async fn remove_logs(&self, logs: Vec<(PartitionId, Location)>, view: &View) {
        let mut disposals = FxHashMap::default();
        let removals = logs.into_iter().map(|(id, (place, log))| {
            let disposal = *disposals.entry(id.topic).or_insert_with(|| {
                if view.was_deleted(id.topic) { Disposal::Delete } else { Disposal::SetAside }
            });
            async move {
                let store = self.stores[place].as_ref().expect("it has a log");
                if let Err(error) = store.remove(log, disposal).await
                    && !self.is_leaving()
                {
                    tracing::warn!(
                        "a deleted partition stays on disk until the next start: {error}"
                    );
                }
            }
        });
        // Side by side, so that they share commits.
        futures::StreamExt::for_each_concurrent(futures::stream::iter(removals), 64, |it| it).await;
    }

    /// Passes on what a store has made durable, for as long as it works.
    pub(super) async fn follow_store(&self, place: usize) {
        let Ok(store) = &self.stores[place] else { return };
        let error = loop {
            match store.newly_durable().await {
                Ok(logs) => {
                    let partitions = self.partitions.borrow();
                    let replicas = logs.iter().filter_map(|log| partitions.by_log[place].get(log));
                    replicas.for_each(|replica| replica.advance());
                }
                Err(error) => break error,
            }
        };
        let refusal = offline(&error);
        let mut partitions = self.partitions.borrow_mut();
        for replica in std::mem::take(&mut partitions.by_log[place]).into_values() {
            partitions.replicas.insert(replica.id, Err(refusal.clone()));
            replica.end(&refusal);
            self.agenda.petition(replica.id);
        }
        partitions.failed_stores[place] = true;
        if !partitions.failed_stores.contains(&false) {
            self.node.readiness.set_unready(error.to_string());
        }
    }
}
