//! A shard's platform on a real machine.

#![expect(clippy::disallowed_methods, reason = "this module is the guard around glommio's tasks")]

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use chiplog_core::Timestamp;
use chiplog_storage::disk::UringDisk;
use chiplog_storage::{Platform, Priority};
use glommio::{Latency, Shares, TaskQueueHandle};

use super::timers::Timers;
use super::waker::guarded;
use crate::security::PeerSecurity;

/// Against 1,000 for live work.
const BACKGROUND_SHARES: usize = 250;

#[derive(Clone)]
pub struct Native {
    pub(super) timers: Rc<Timers>,
    /// For the connections that it opens.
    pub(crate) peers: Rc<RefCell<Arc<PeerSecurity>>>,
    live: TaskQueueHandle,
    background: TaskQueueHandle,
}

impl Native {
    /// Once for each executor, on its thread.
    pub(super) fn new() -> Self {
        let executor = glommio::executor();
        let shares = Shares::Static(BACKGROUND_SHARES);
        let native = Self {
            timers: Rc::new(Timers::new()),
            peers: Rc::default(),
            live: executor.current_task_queue(),
            background: executor.create_task_queue(shares, Latency::NotImportant, "background"),
        };
        let timers = native.timers.clone();
        spawn_into(native.live, guarded(async move { timers.tick_for_ever().await }, || {}));
        native
    }
}

fn spawn_into(queue: TaskQueueHandle, task: impl Future<Output = ()> + 'static) {
    // Always detached: glommio leaks a task that is cancelled while it waits.
    glommio::spawn_local_into(task, queue).expect("the queue is never removed").detach();
}

impl Platform for Native {
    type Disk = UringDisk;

    fn disk(&self) -> &UringDisk {
        &UringDisk
    }

    fn now(&self) -> Duration {
        self.timers.now()
    }

    fn wall_clock(&self) -> Timestamp {
        crate::host::wall_clock()
    }

    fn random(&self) -> u64 {
        rand::random()
    }

    fn spawn(&self, priority: Priority, task: impl Future<Output = ()> + 'static) {
        let queue = match priority {
            Priority::Live => self.live,
            Priority::Background => self.background,
        };
        let timers = self.timers.clone();
        // Boxed, because each wrapper would otherwise hold its own copy of a large future.
        spawn_into(queue, guarded(Box::pin(task), move || timers.note_task_ran()));
    }

    async fn sleep(&self, duration: Duration) {
        self.timers.sleep(duration).await;
    }

    async fn yield_if_needed(&self) {
        glommio::yield_if_needed().await;
    }
}
