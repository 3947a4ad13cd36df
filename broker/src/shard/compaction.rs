//! Compacts the shard's partitions, one pass at a time and in turns. Each replica compacts its own
//! log, whatever its role.

use std::time::Duration;

use chiplog_core::PartitionId;
use chiplog_storage::{Compacting, Error};
use rustc_hash::FxHashMap;

use super::Shard;
use crate::runtime::Env;

const MIN_BACKOFF: Duration = Duration::from_millis(10);
/// A pass that fails has read much for nothing, and the next would most likely fail too.
const RETRY_AFTER: Duration = Duration::from_secs(5 * 60);

impl<E: Env> Shard<E> {
    pub(super) async fn keep_compacting(&self) {
        let backoff = self.node.settings.cleaner_backoff.max(MIN_BACKOFF);
        let (mut partitions, mut seen_version) = (Vec::new(), 0);
        let (mut resting, mut is_behind) = (FxHashMap::default(), false);
        loop {
            if partitions.is_empty() {
                self.await_version(seen_version + 1).await;
            }
            if !std::mem::take(&mut is_behind) {
                self.env.sleep(backoff).await;
            }
            if seen_version != self.applied_version.get() {
                seen_version = self.applied_version.get();
                partitions = self.compacted_partitions();
            }
            resting.retain(|_, until| self.env.now() < *until);
            for id in &partitions {
                self.env.yield_if_needed().await;
                let Ok(replica) = self.replica(*id) else { continue };
                if resting.contains_key(id) || replica.store.is_suspect(replica.log) {
                    continue;
                }
                match replica.compact(self.node.limits.key_bytes, self.env.now()).await {
                    Ok(outcome) => is_behind |= outcome == Compacting::Unfinished,
                    Err(Error::Changed | Error::Removed | Error::Closed) => {}
                    // It goes on once that is mended.
                    Err(Error::Damaged { .. }) if replica.store.is_suspect(replica.log) => {}
                    Err(error) => {
                        tracing::warn!("cannot compact {} for now: {error}", replica.name());
                        resting.insert(*id, self.env.now() + RETRY_AFTER);
                    }
                }
            }
        }
    }

    fn compacted_partitions(&self) -> Vec<PartitionId> {
        let mut replicas = self.replicas();
        replicas.retain(|replica| replica.is_compacted());
        replicas.iter().map(|replica| replica.id).collect()
    }
}
