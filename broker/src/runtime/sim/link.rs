//! The path from one host to another, which all their connections share.

use std::cell::Cell;
use std::time::Duration;

use chiplog_storage::Platform;

use super::Sim;

const MAX_JITTER_US: u64 = 300;

#[derive(Default)]
pub(super) struct Link {
    pub(super) is_cut: Cell<bool>,
    pub(super) delay: Cell<Duration>,
    pub(super) bytes_per_second: Cell<Option<u64>>,
    pub(super) bytes_sent: Cell<u64>,
    busy_until: Cell<Duration>,
}

impl Link {
    pub(super) fn latency(&self, sim: &Sim) -> Duration {
        self.delay.get() + Duration::from_micros(1 + sim.below(MAX_JITTER_US))
    }

    /// Returns when the last of the bytes is due at the far end.
    pub(super) fn send(&self, sim: &Sim, bytes: usize) -> Duration {
        self.bytes_sent.set(self.bytes_sent.get() + bytes as u64);
        self.busy_until.set(match self.bytes_per_second.get() {
            Some(rate) => {
                let sending = Duration::from_nanos(bytes as u64 * 1_000_000_000 / rate);
                self.busy_until.get().max(sim.now()) + sending
            }
            None => sim.now(),
        });
        self.busy_until.get() + self.latency(sim)
    }
}
