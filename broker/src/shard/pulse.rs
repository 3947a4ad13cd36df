//! Tells heartbeats which shards are stuck: those that do not run, or whose disk does nothing.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use chiplog_storage::Store;

use super::{Node, Shard};
use crate::runtime::Env;

const PULSE_EVERY: Duration = Duration::from_millis(500);
/// Whatever `replica.lag.time.max.ms` says. Sound disks stall for a good part of a second.
const MIN_PATIENCE: Duration = Duration::from_secs(2);

/// Heartbeats since the shard last showed progress. They are counted, not timed, so that a pause of
/// the whole machine makes no shard look stuck.
#[derive(Default)]
pub(super) struct Pulse(AtomicU64);

impl<E: Env> Shard<E> {
    pub(super) async fn keep_pulse(&self) {
        let mut before = Vec::new();
        loop {
            let waiting: Vec<_> = self.stores.iter().flatten().map(Store::waiting_at).collect();
            if !waiting.iter().zip(&before).any(|(now, before)| now.is_some() && now == before) {
                self.node.pulses[self.index].0.store(0, Ordering::Relaxed);
            }
            before = waiting;
            self.env.sleep(PULSE_EVERY).await;
        }
    }
}

impl<E: Env> Node<E> {
    /// Call once for each heartbeat.
    pub(crate) fn stuck_shards(&self) -> Vec<u16> {
        let patience = self.settings.replica_lag.max(MIN_PATIENCE);
        let allowed = patience.div_duration_f64(self.settings.heartbeat_interval) as u64;
        let is_stuck = |pulse: &Pulse| pulse.0.fetch_add(1, Ordering::Relaxed) > allowed;
        (0..)
            .zip(&self.pulses)
            .filter(|(_, pulse)| is_stuck(pulse))
            .map(|(shard, _)| shard)
            .collect()
    }
}
