//! Runs tasks in an order that the caller picks, on a clock that moves only when all of them wait.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::future::poll_fn;
use std::pin::pin;
use std::rc::Rc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard};
use std::task::{Context, Poll, Wake, Waker};
use std::time::Duration;

use futures::future::LocalBoxFuture;

const MAIN: TaskId = 0;
const PATIENCE: Duration = Duration::from_secs(3600);

type TaskId = u64;
pub(super) type MachineId = u64;
/// A deadline, and a number to tell equal ones apart.
type Timer = (Duration, u64);

#[derive(Clone, Default)]
struct Runnable(Arc<Mutex<Vec<Arc<TaskWaker>>>>);

impl Runnable {
    fn lock(&self) -> MutexGuard<'_, Vec<Arc<TaskWaker>>> {
        self.0.lock().expect("there is one thread")
    }
}

struct TaskWaker {
    task: TaskId,
    is_queued: AtomicBool,
    runnable: Runnable,
}

impl Wake for TaskWaker {
    fn wake(self: Arc<Self>) {
        if !self.is_queued.swap(true, Relaxed) {
            self.runnable.lock().push(self.clone());
        }
    }
}

struct Task {
    machine: MachineId,
    future: RefCell<LocalBoxFuture<'static, ()>>,
}

struct CancelOnDrop<'a>(&'a Executor, Timer);

impl Drop for CancelOnDrop<'_> {
    fn drop(&mut self) {
        self.0.timers.borrow_mut().remove(&self.1);
    }
}

#[derive(Default)]
pub(super) struct Executor {
    now: Cell<Duration>,
    last_id: Cell<u64>,
    tasks: RefCell<BTreeMap<TaskId, Rc<Task>>>,
    timers: RefCell<BTreeMap<Timer, Waker>>,
    runnable: Runnable,
    /// Whose task is being polled.
    pub(super) running: Cell<Option<MachineId>>,
    /// For each paused machine, the tasks that would have run.
    paused: RefCell<BTreeMap<MachineId, Vec<Waker>>>,
}

impl Executor {
    pub(super) fn now(&self) -> Duration {
        self.now.get()
    }

    pub(super) fn new_id(&self) -> u64 {
        self.last_id.set(self.last_id.get() + 1);
        self.last_id.get()
    }

    fn enqueue(&self, task: TaskId) {
        let runnable = self.runnable.clone();
        Arc::new(TaskWaker { task, is_queued: false.into(), runnable }).wake();
    }

    pub(super) fn spawn(&self, machine: MachineId, future: LocalBoxFuture<'static, ()>) {
        let id = self.new_id();
        self.tasks.borrow_mut().insert(id, Rc::new(Task { machine, future: future.into() }));
        self.enqueue(id);
    }

    pub(super) async fn sleep(&self, duration: Duration) {
        let timer = (self.now().saturating_add(duration), self.new_id());
        let _cancel = CancelOnDrop(self, timer);
        poll_fn(|context| {
            if self.now() >= timer.0 {
                return Poll::Ready(());
            }
            self.timers.borrow_mut().insert(timer, context.waker().clone());
            Poll::Pending
        })
        .await;
    }

    pub(super) fn pause(&self, machine: MachineId) {
        self.paused.borrow_mut().entry(machine).or_default();
    }

    pub(super) fn resume(&self, machine: MachineId) {
        self.paused.borrow_mut().remove(&machine).into_iter().flatten().for_each(Waker::wake);
    }

    pub(super) fn drop_tasks(&self, is_doomed: impl Fn(MachineId) -> bool) {
        // Taken out first, and again, because a task's destructors may spawn others.
        loop {
            let mut tasks = self.tasks.borrow_mut();
            let (doomed, spared): (BTreeMap<_, _>, _) =
                std::mem::take(&mut *tasks).into_iter().partition(|(_, t)| is_doomed(t.machine));
            *tasks = spared;
            drop(tasks);
            if doomed.is_empty() {
                return self.paused.borrow_mut().retain(|machine, _| !is_doomed(*machine));
            }
        }
    }

    pub(super) fn run<T>(
        &self,
        main: impl Future<Output = T>,
        pick: impl Fn(usize) -> usize,
        halted: impl Fn() -> bool,
    ) -> Option<T> {
        let mut main = pin!(main);
        self.enqueue(MAIN);
        let give_up_at = self.now() + PATIENCE;
        while !halted() {
            let Some(next) = self.take_runnable(&pick) else {
                self.fire_next_timer(give_up_at);
                continue;
            };
            let (task, waker) = (next.task, Waker::from(next));
            if task != MAIN {
                self.poll(task, waker);
            } else if let Poll::Ready(output) = main.as_mut().poll(&mut Context::from_waker(&waker))
            {
                return Some(output);
            }
        }
        None
    }

    fn take_runnable(&self, pick: impl Fn(usize) -> usize) -> Option<Arc<TaskWaker>> {
        let mut runnable = self.runnable.lock();
        let next = match runnable.len() {
            0 | 1 => runnable.pop()?,
            count => runnable.swap_remove(pick(count)),
        };
        next.is_queued.store(false, Relaxed);
        Some(next)
    }

    fn fire_next_timer(&self, give_up_at: Duration) {
        let due = self.timers.borrow_mut().pop_first().filter(|((at, _), _)| *at < give_up_at);
        let ((at, _), waker) = due.expect("the simulation is stuck");
        self.now.set(at.max(self.now()));
        waker.wake();
    }

    fn poll(&self, id: TaskId, waker: Waker) {
        let Some(task) = self.tasks.borrow().get(&id).cloned() else { return };
        if let Some(held) = self.paused.borrow_mut().get_mut(&task.machine) {
            return held.push(waker);
        }
        self.running.set(Some(task.machine));
        if task.future.borrow_mut().as_mut().poll(&mut Context::from_waker(&waker)).is_ready() {
            self.tasks.borrow_mut().remove(&id);
        }
        self.running.take();
    }
}
