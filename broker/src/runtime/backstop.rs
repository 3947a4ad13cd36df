//! Timers that do nothing but end a park.
//!
//! glommio parks with tasks still runnable if the thread loses its core just after a poll. Usually
//! the standing tick ends that park. But if the tick is one of those tasks, its timer has fired,
//! and the shard would sleep until some other event. So there are always more timers behind it, at
//! growing distances, since the thread may have been away for any time. They fire only if the tick
//! does not run to put them off.

use std::task::{Context, Waker};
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
