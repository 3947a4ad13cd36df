//! Drops old segments and silent producers.

use std::time::Duration;

use chiplog_core::Timestamp;
use chiplog_storage::Retention;

use super::Shard;
use crate::runtime::{Env, within};

/// Still far longer than a producer goes on retrying.
const EARLY_PRODUCER_EXPIRATION: Duration = Duration::from_secs(15 * 60);
const MIN_PAUSE: Duration = Duration::from_millis(500);

impl<E: Env> Shard<E> {
    pub(super) async fn enforce_retention(&self) {
        let settings = &self.node.settings;
        let pause = MIN_PAUSE.min(settings.retention_check_interval);
        let mut seen_version = 0;
        loop {
            // An operator who shortens a topic's retention often needs the room at once.
            let changed = self.await_version(seen_version + 1);
            within(&self.env, settings.retention_check_interval - pause, changed).await;
            seen_version = self.applied_version.get();

            let now = self.env.wall_clock();
            for replica in self.replicas() {
                let topic = replica.topic.borrow().clone();
                let retention = Retention {
                    max_age_ms: topic.settings.retention_ms,
                    max_bytes: topic.settings.retention_bytes,
                };
                // Followers take their start from the leader.
                if replica.leads_in(replica.leader_epoch()) {
                    let before = replica.bounds().ok().map(|log| log.start);
                    // It fails only if the log is gone, or its store has failed and has said so.
                    let _ = replica.store.enforce(replica.log, retention).await;
                    if replica.bounds().ok().map(|log| log.start) != before {
                        replica.announce_marks();
                    }
                }
                let expiration = match replica.store.is_short_of_producer_room() {
                    true => settings.producer_expiration.min(EARLY_PRODUCER_EXPIRATION),
                    false => settings.producer_expiration,
                };
                let silent_since = Timestamp(now.0.saturating_sub(expiration.as_millis() as i64));
                replica.store.expire_producers(replica.log, silent_since);
                self.env.yield_if_needed().await;
            }
            // However many topics are being made, this takes a bounded share of the core.
            self.env.sleep(pause).await;
        }
    }
}
