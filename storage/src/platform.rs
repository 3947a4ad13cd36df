use std::time::Duration;

use chiplog_core::Timestamp;

use crate::disk::Disk;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Priority {
    /// A client is waiting.
    Live,
    /// Gets a small share of the core while live work wants it.
    Background,
}

/// A shard's only way to time, tasks, chance and disk, so that the simulator can stand in for all.
pub trait Platform: Clone + 'static {
    type Disk: Disk;

    fn disk(&self) -> &Self::Disk;

    /// Monotonic, from an arbitrary start.
    fn now(&self) -> Duration;

    fn wall_clock(&self) -> Timestamp;

    fn random(&self) -> u64;

    /// The task runs on this shard to its end, and not before the caller next awaits. Its waker
    /// may be used from any thread.
    fn spawn(&self, priority: Priority, task: impl Future<Output = ()> + 'static);

    async fn sleep(&self, duration: Duration);

    /// An await that is ready at once lets nothing else run, so every long loop calls this.
    async fn yield_if_needed(&self);
}
