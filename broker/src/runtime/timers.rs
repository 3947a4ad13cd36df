//! A shard's deadlines, and the standing tick that serves them.
//!
//! With a short preempt timer, glommio can park with a task still runnable. The tick bounds how
//! long that lasts: a few milliseconds while tasks are running, and longer once all are idle.

#![expect(clippy::disallowed_methods, reason = "this is the shard's clock")]

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::future::poll_fn;
use std::pin::pin;
use std::task::{Poll, Waker};
use std::time::{Duration, Instant};

use chiplog_storage::Signal;
use futures::future::select;

use super::backstop::Backstops;

const BUSY_TICK: Duration = Duration::from_millis(4);
const IDLE_TICK: Duration = Duration::from_millis(250);

/// A deadline, and a number to tell equal ones apart.
type Key = (Duration, u64);

pub(super) struct Timers {
    started: Instant,
    deadlines: RefCell<BTreeMap<Key, Waker>>,
    last_number: Cell<u64>,
    task_ran: Cell<bool>,
    idle: Cell<bool>,
    next_tick: Cell<Duration>,
    tick_now: Cell<bool>,
    hurry: Signal,
}

struct Cancel<'a>(&'a Timers, Key);

impl Drop for Cancel<'_> {
    fn drop(&mut self) {
        self.0.deadlines.borrow_mut().remove(&self.1);
    }
}

impl Timers {
    pub(super) fn new() -> Self {
        let (deadlines, last_number, task_ran, idle, next_tick, tick_now, hurry) =
            Default::default();
        let started = Instant::now();
        Self { started, deadlines, last_number, task_ran, idle, next_tick, tick_now, hurry }
    }

    pub(super) fn now(&self) -> Duration {
        self.started.elapsed()
    }

    pub(super) fn note_task_ran(&self) {
        self.task_ran.set(true);
        if self.idle.replace(false) {
            self.bring_tick_forward();
        }
    }

    fn bring_tick_forward(&self) {
        self.tick_now.set(true);
        self.hurry.notify();
    }

    pub(super) async fn sleep(&self, duration: Duration) {
        let deadline = self.now().saturating_add(duration);
        let key = (deadline, self.last_number.replace(self.last_number.get() + 1));
        let _cancel = Cancel(self, key);
        if deadline < self.next_tick.get() {
            self.bring_tick_forward();
        }
        let mut is_set = false;
        poll_fn(|context| {
            let mut deadlines = self.deadlines.borrow_mut();
            if std::mem::replace(&mut is_set, true) && !deadlines.contains_key(&key) {
                return Poll::Ready(());
            }
            deadlines.insert(key, context.waker().clone());
            Poll::Pending
        })
        .await;
    }

    pub(super) async fn tick_for_ever(&self) {
        let mut backstops = Backstops::default();
        loop {
            let now = self.now();
            let mut busy = self.task_ran.take();
            let earliest = {
                let mut deadlines = self.deadlines.borrow_mut();
                while let Some(due) = deadlines.first_entry().filter(|first| first.key().0 <= now) {
                    due.remove().wake();
                    busy = true;
                }
                deadlines.first_key_value().map_or(Duration::MAX, |((deadline, _), _)| *deadline)
            };
            self.idle.set(!busy);
            self.next_tick.set(earliest.min(now + if busy { BUSY_TICK } else { IDLE_TICK }));
            backstops.keep_behind(now, self.next_tick.get());
            let tick = glommio::timer::sleep(self.next_tick.get() - now);
            select(pin!(tick), pin!(self.hurry.until_true(|| self.tick_now.take()))).await;
        }
    }

    #[cfg(test)]
    pub(super) fn deadline_count(&self) -> usize {
        self.deadlines.borrow().len()
    }
}
