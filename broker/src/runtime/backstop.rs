//! Ways to end a park that should not have begun.
//!
//! glommio parks with tasks still runnable if the thread loses its core just after a poll. Usually
//! the standing tick ends that park. But if the tick is one of those tasks, its timer has fired,
//! and the shard would sleep until some other event. So there are always more timers behind it, at
//! growing distances, since the thread may have been away for any time. They fire only if the tick
//! does not run to put them off.

#![allow(unsafe_code)]

use std::os::unix::thread::JoinHandleExt;
use std::task::{Context, Waker};
use std::thread::JoinHandle;
use std::time::Duration;

use futures::FutureExt;
use glommio::timer::Timer;

const NEAREST: Duration = Duration::from_millis(8);
const GROWTH: u32 = 4;
/// The last is more than a day away.
const COUNT: usize = 13;

#[derive(Default)]
pub(super) struct Backstops([Option<(Duration, Timer)>; COUNT]);

impl Backstops {
    pub(super) fn keep_behind(&mut self, now: Duration, next_tick: Duration) {
        let mut distance = NEAREST;
        for backstop in &mut self.0 {
            let in_place = next_tick + distance / 2..=next_tick + distance;
            if !backstop.as_ref().is_some_and(|(at, _)| in_place.contains(at)) {
                let mut timer = Timer::new(next_tick + distance - now);
                // The first poll arms it.
                let _ = timer.poll_unpin(&mut Context::from_waker(Waker::noop()));
                *backstop = Some((next_tick + distance, timer));
            }
            distance *= GROWTH;
        }
    }
}

/// For an executor that has not run a task yet, and so has no timer and no waker. A signal that has
/// a handler interrupts its wait. Nothing else here uses SIGURG, which by default is ignored.
pub(super) fn unpark(executor: &JoinHandle<()>) {
    extern "C" fn do_nothing(_: libc::c_int) {}
    // SAFETY: the handler touches nothing, and a thread's id stays valid while its handle is held.
    unsafe {
        libc::signal(libc::SIGURG, do_nothing as *const () as libc::sighandler_t);
        libc::pthread_kill(executor.as_pthread_t(), libc::SIGURG);
    }
}
