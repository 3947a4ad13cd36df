//! Runs tasks in an order that the caller picks, on a clock that moves only when all of them wait.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::future::poll_fn;
use std::pin::pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Wake, Waker};
use std::time::Duration;

use futures::future::LocalBoxFuture;

const MAIN: u64 = 0;
const PATIENCE: Duration = Duration::from_secs(3600);

type Runnable = Arc<Mutex<Vec<u64>>>;

struct TaskWaker {
    task: u64,
    runnable: Runnable,
}

impl Wake for TaskWaker {
    fn wake(self: Arc<Self>) {
        let mut runnable = self.runnable.lock().expect("there is one thread");
        if !runnable.contains(&self.task) {
            runnable.push(self.task);
        }
    }
}

#[derive(Default)]
pub(super) struct Executor {
    now: Cell<Duration>,
    last_id: Cell<u64>,
    tasks: RefCell<BTreeMap<u64, (LocalBoxFuture<'static, ()>, Waker)>>,
    timers: RefCell<BTreeMap<(Duration, u64), Waker>>,
    runnable: Runnable,
}

impl Executor {
    pub(super) fn now(&self) -> Duration {
        self.now.get()
    }

    fn new_id(&self) -> u64 {
        self.last_id.set(self.last_id.get() + 1);
        self.last_id.get()
    }

    fn woken(&self, task: u64) -> Waker {
        let waker = Waker::from(Arc::new(TaskWaker { task, runnable: self.runnable.clone() }));
        waker.wake_by_ref();
        waker
    }

    pub(super) fn spawn(&self, task: LocalBoxFuture<'static, ()>) {
        let id = self.new_id();
        self.tasks.borrow_mut().insert(id, (task, self.woken(id)));
    }

    pub(super) async fn sleep(&self, duration: Duration) {
        let timer = (self.now() + duration, self.new_id());
        poll_fn(|context| {
            if self.now() >= timer.0 {
                return Poll::Ready(());
            }
            self.timers.borrow_mut().insert(timer, context.waker().clone());
            Poll::Pending
        })
        .await;
    }

    pub(super) fn drop_tasks(&self) {
        // Taken out first, because a task's destructors may use the executor.
        drop(self.tasks.take());
        self.timers.borrow_mut().clear();
    }

    pub(super) fn run<T>(
        &self,
        main: impl Future<Output = T>,
        pick: impl Fn(usize) -> usize,
        halted: impl Fn() -> bool,
    ) -> Option<T> {
        let (mut main, main_waker) = (pin!(main), self.woken(MAIN));
        let give_up_at = self.now() + PATIENCE;
        while !halted() {
            let next = {
                let mut runnable = self.runnable.lock().expect("there is one thread");
                let count = runnable.len();
                (count > 0).then(|| runnable.swap_remove(pick(count)))
            };
            match next {
                Some(MAIN) => {
                    let polled = main.as_mut().poll(&mut Context::from_waker(&main_waker));
                    if let Poll::Ready(output) = polled {
                        return Some(output);
                    }
                }
                Some(task) => self.poll(task),
                None => {
                    let timer = self.timers.borrow_mut().pop_first();
                    let due = timer.filter(|((at, _), _)| *at < give_up_at);
                    let ((at, _), waker) = due.expect("the simulation is stuck");
                    self.now.set(at.max(self.now()));
                    waker.wake();
                }
            }
        }
        None
    }

    fn poll(&self, id: u64) {
        let Some((mut task, waker)) = self.tasks.borrow_mut().remove(&id) else { return };
        if task.as_mut().poll(&mut Context::from_waker(&waker)).is_pending() {
            self.tasks.borrow_mut().insert(id, (task, waker));
        }
    }
}
