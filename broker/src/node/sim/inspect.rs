//! What the simulator's checks may see of a replica, at this instant.

use std::rc::Rc;

use chiplog_core::{BrokerId, LeaderEpoch, Offset, PartitionId, PartitionVersion};

use super::SimBroker;
use crate::runtime::sim::Host;
use crate::shard::Replica;

impl SimBroker {
    fn held(&self, id: PartitionId) -> Option<Rc<Replica<Host>>> {
        self.shards.iter().find_map(|shard| shard.held_replica(id))
    }

    pub fn has_offline_directory(&self) -> bool {
        self.shards.iter().any(|shard| shard.log_sizes().contains(&None))
    }

    /// Tells its replica from an earlier one on this broker.
    pub fn joined(&self, id: PartitionId) -> Option<PartitionVersion> {
        let replica = self.held(id)?;
        let mut logs = replica.store.logs().into_iter();
        logs.find(|(log, _)| *log == replica.log).map(|(_, name)| name.joined)
    }

    /// The latest that it has heard of.
    pub fn leader_epoch(&self, id: PartitionId) -> Option<LeaderEpoch> {
        Some(self.held(id)?.leader_epoch())
    }

    /// Of the record at `offset`.
    pub fn epoch_at(&self, id: PartitionId, offset: Offset) -> Option<LeaderEpoch> {
        let replica = self.held(id)?;
        replica.store.with_epochs(replica.log, |epochs| epochs.epoch_at(offset)).ok()?
    }

    /// Whether it leads, and commits nothing that `follower` lacks.
    pub fn waits_for(&self, id: PartitionId, follower: BrokerId) -> bool {
        self.held(id).is_some_and(|it| it.as_leader(|rules| rules.depends_on(follower)) == Ok(true))
    }
}
