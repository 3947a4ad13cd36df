//! Tells heartbeats how the disks are, and which shards are stuck: those that do not run, or whose
//! disk does nothing.

use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU64, Ordering};
use std::time::Duration;

use chiplog_core::controller::Health;
use chiplog_storage::Store;

use super::{Node, Shard};
use crate::runtime::Env;

const PULSE_EVERY: Duration = Duration::from_millis(500);
/// Whatever `replica.lag.time.max.ms` says. Sound disks stall for a good part of a second.
const MIN_PATIENCE: Duration = Duration::from_secs(2);

#[derive(Default)]
pub(super) struct Pulse {
    /// Heartbeats since the shard last showed progress. They are counted, not timed, so that a pause
    /// of the whole machine makes no shard look stuck.
    silent_beats: AtomicU64,
    has_failed_disk: AtomicBool,
    disk_percent: AtomicU8,
}

impl<E: Env> Shard<E> {
    pub(super) async fn keep_pulse(&self) {
        let (mut before, pulse) = (Vec::new(), &self.node.pulses[self.index]);
        loop {
            let waiting: Vec<_> = self.stores.iter().flatten().map(Store::waiting_at).collect();
            if !waiting.iter().zip(&before).any(|(now, before)| now.is_some() && now == before) {
                pulse.silent_beats.store(0, Ordering::Relaxed);
            }
            before = waiting;
            let disks = || self.stores.iter().map(|store| store.as_ref().ok()?.disk_percent());
            pulse.has_failed_disk.store(disks().any(|it| it.is_none()), Ordering::Relaxed);
            pulse.disk_percent.store(disks().flatten().max().unwrap_or(0), Ordering::Relaxed);
            self.env.sleep(PULSE_EVERY).await;
        }
    }
}

impl<E: Env> Node<E> {
    /// Call once for each heartbeat.
    pub(crate) fn health(&self) -> Health {
        let patience = self.settings.replica_lag.max(MIN_PATIENCE);
        let allowed = patience.div_duration_f64(self.settings.heartbeat_interval) as u64;
        let is_stuck = |pulse: &Pulse| pulse.silent_beats.fetch_add(1, Ordering::Relaxed) > allowed;
        let stuck = (0..).zip(&self.pulses).filter(|(_, pulse)| is_stuck(pulse));
        let percents = self.pulses.iter().map(|pulse| pulse.disk_percent.load(Ordering::Relaxed));
        Health {
            stuck_shards: stuck.map(|(shard, _)| shard).collect(),
            has_failed_disk: self
                .pulses
                .iter()
                .any(|it| it.has_failed_disk.load(Ordering::Relaxed)),
            disk_percent: percents.max().unwrap_or(0),
        }
    }
}
