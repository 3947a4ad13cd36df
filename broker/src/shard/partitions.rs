//! Which replicas a shard has, and in which store.

use std::rc::Rc;

use chiplog_core::metadata::{Partition, View};
use chiplog_core::request::Copying;
use chiplog_core::{ErrorCode, PartitionId, PartitionVersion, Refusal};
use chiplog_storage::{Error, LogId, LogName, Store};
use rustc_hash::{FxHashMap, FxHashSet};

use super::metadata::LocalTopic;
use super::{Replica, Shard};
use crate::directories;
use crate::runtime::Env;

/// A log, with the place of its store.
pub(super) type Location = (usize, LogId);

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct LogSize {
    pub(crate) id: PartitionId,
    pub(crate) size_bytes: u64,
    /// It is on its way from another log directory.
    pub(crate) is_copy: bool,
}

pub(super) struct Partitions<E: Env> {
    replicas: FxHashMap<PartitionId, Result<Rc<Replica<E>>, Refusal>>,
    /// For each store, its replicas.
    by_log: Vec<FxHashMap<LogId, Rc<Replica<E>>>>,
    /// Every log in every store, whether or not the metadata knows it, the newest of each last.
    logs: FxHashMap<PartitionId, Vec<(PartitionVersion, Location)>>,
    /// Those with a log that is being removed, before which they get no other.
    pub(super) being_evicted: FxHashSet<PartitionId>,
    failed_stores: Vec<bool>,
}

impl<E: Env> Partitions<E> {
    pub(super) fn new(stores: &[chiplog_storage::Result<Store<E>>]) -> Self {
        let mut logs = FxHashMap::<_, Vec<_>>::default();
        for (place, store) in stores.iter().enumerate() {
            for (id, LogName { partition, joined, .. }) in store.iter().flat_map(Store::logs) {
                let own = logs.entry(partition).or_insert_with(|| Vec::with_capacity(1));
                own.push((joined, (place, id)));
            }
        }
        logs.values_mut().for_each(|own| own.sort());
        Self {
            replicas: FxHashMap::default(),
            by_log: stores.iter().map(|_| FxHashMap::default()).collect(),
            logs,
            being_evicted: FxHashSet::default(),
            failed_stores: stores.iter().map(Result::is_err).collect(),
        }
    }

    /// Takes out a partition's logs from before `joined`, or all of them, and its replica with those.
    fn take_outdated(&mut self, id: PartitionId, joined: Option<PartitionVersion>) -> Outdated<E> {
        let mut logs = Vec::new();
        if let Some(own) = self.logs.get_mut(&id) {
            logs.extend(
                own.extract_if(.., |(since, _)| joined.is_none_or(|joined| *since < joined)),
            );
            if own.is_empty() {
                self.logs.remove(&id);
            }
        }
        logs.iter().for_each(|(_, (place, log))| _ = self.by_log[*place].remove(log));
        let is_over = joined.is_none() || !logs.is_empty();
        let replica = is_over.then(|| self.replicas.remove(&id)?.ok()).flatten();
        // The next start finds those in a failed directory again.
        logs.retain(|(_, (place, _))| !self.failed_stores[*place]);
        (replica, logs)
    }

    pub(super) fn location(&self, id: PartitionId) -> Option<Location> {
        Some(self.logs.get(&id)?.last()?.1)
    }

    /// Its log stays, for the next replica to be opened on.
    pub(super) fn close_replica(&mut self, id: PartitionId, (place, log): Location) {
        if self.by_log[place].remove(&log).is_some() {
            self.replicas.remove(&id);
        }
    }

    /// Returns false if the log at `from` is being removed.
    pub(super) fn relocate(&mut self, id: PartitionId, from: Location, to: Location) -> bool {
        let mut own = self.logs.get_mut(&id).into_iter().flatten();
        own.find(|(_, at)| *at == from).map(|(_, at)| *at = to).is_some()
    }

    /// For a partition whose old log could not be removed.
    pub(super) fn put_offline(&mut self, id: PartitionId, error: &Error) {
        self.replicas.insert(id, Err(offline(error)));
    }
}

type Outdated<E> = (Option<Rc<Replica<E>>>, Vec<(PartitionVersion, Location)>);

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

    /// How far the moves of the partitions that it leads have come.
    pub(crate) fn copyings(&self) -> Vec<(PartitionId, Copying)> {
        self.replicas()
            .iter()
            .filter_map(|replica| Some((replica.id, replica.copying()?)))
            .collect()
    }

    /// For each log directory that works, the sizes of this shard's logs there.
    pub(crate) fn log_sizes(&self) -> Vec<Option<Vec<LogSize>>> {
        let partitions = self.partitions.borrow();
        let size = |replica: &Rc<Replica<E>>| {
            let size_bytes = replica.store.size_bytes(replica.log).ok()?;
            Some(LogSize { id: replica.id, size_bytes, is_copy: false })
        };
        let sizes = |(place, logs): (usize, &FxHashMap<_, _>)| {
            let all = logs.values().filter_map(size).chain(self.disk_moves.copies_in(place));
            (!partitions.failed_stores[place]).then(|| all.collect())
        };
        partitions.by_log.iter().enumerate().map(sizes).collect()
    }

    /// Opens the topic's new replicas on this shard, evicts those that have moved away, and tells the
    /// others what changed.
    pub(super) async fn open_replicas(self: &Rc<Self>, local: &Rc<LocalTopic>, at_start: bool) {
        let (shard_count, mut evictions) = (self.node.router.shard_count(), Vec::new());
        for (index, partition) in (0..).zip(&local.topic.partitions) {
            let id = PartitionId { topic: local.topic.id, index };
            if partition.slot.shard(shard_count) != self.index {
                continue;
            }
            let joined = partition.joined(self.node.settings.node_id);
            let (replica, logs) = self.partitions.borrow_mut().take_outdated(id, joined);
            let is_precious = replica.as_ref().is_some_and(|it| it.has_what_others_lack.get());
            if let Some(replica) = replica {
                replica.end(&Refusal::new(ErrorCode::NotLeaderOrFollower, "the replica has moved"));
            }
            evictions.extend(
                logs.into_iter().map(|log| self.begin_eviction(id, partition, log, is_precious)),
            );
            self.update_replica(id, local, at_start);
            self.env.yield_if_needed().await;
        }
        self.evict(evictions, at_start);
    }

    /// Opens it if need be. It does nothing if this broker is to have none.
    pub(super) fn update_replica(
        self: &Rc<Self>,
        id: PartitionId,
        local: &Rc<LocalTopic>,
        at_start: bool,
    ) {
        let partition = local.partition(id);
        let Some(joined) = partition.joined(self.node.settings.node_id) else { return };
        if self.partitions.borrow().being_evicted.contains(&id) {
            return;
        }
        let known = self.partitions.borrow().replicas.get(&id).cloned();
        if known.is_none() && self.disk_moves.current.get() == Some(id) {
            return;
        }
        let replica = known.unwrap_or_else(|| {
            let opened = self.open_replica(id, local, (partition, joined), at_start);
            opened.iter().for_each(|replica| replica.recall_damage(self));
            let opened = opened.map_err(|error| offline(&error));
            self.partitions.borrow_mut().replicas.insert(id, opened.clone());
            opened
        });
        match replica {
            Ok(replica) => replica.update(self, local.clone()),
            Err(_offline) => self.agenda.petition(id),
        }
    }

    fn open_replica(
        &self,
        id: PartitionId,
        local: &Rc<LocalTopic>,
        (partition, joined): (&Partition, PartitionVersion),
        at_start: bool,
    ) -> Result<Rc<Replica<E>>, Error> {
        let mut partitions = self.partitions.borrow_mut();
        let found = partitions.logs.get(&id).cloned().unwrap_or_default();
        let (place, log) = match found.last() {
            Some((_, location)) => *location,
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
                    joined,
                };
                (place, self.stores[place].clone()?.create(name)?)
            }
        };
        let store = self.stores[place].clone()?;
        store.check_open()?;
        // Nothing says which is the newer.
        if let [.., (_, (other, _)), _] = &found[..] {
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
        let replica = Rc::new(Replica::new(self, id, (store, log), local.clone()));
        partitions.logs.entry(id).or_insert_with(|| vec![(joined, (place, log))]);
        partitions.by_log[place].insert(log, replica.clone());
        Ok(replica)
    }

    /// Ends the replicas of topics that `view` lacks, and returns the logs of those topics.
    pub(super) fn end_replicas(&self, view: &View) -> Vec<(PartitionId, Location)> {
        let is_gone = |id: &PartitionId| view.topic(id.topic).is_none();
        let (replicas, logs) = {
            let mut partitions = self.partitions.borrow_mut();
            let replicas: Vec<_> = partitions.replicas.extract_if(|id, _| is_gone(id)).collect();
            let logs = partitions.logs.extract_if(|id, _| is_gone(id));
            let logs: Vec<_> =
                logs.flat_map(|(id, own)| own.into_iter().map(move |(_, at)| (id, at))).collect();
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
