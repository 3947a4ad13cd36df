//! Waiting, for tasks that share a thread.

use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::rc::Rc;
use std::task::{Poll, Waker};

/// A condition variable: whoever changes what a waiter looks at calls [`Signal::notify`].
#[derive(Default)]
pub struct Signal {
    waiting: RefCell<Vec<Waker>>,
    notifications: Cell<u64>,
}

impl Signal {
    pub fn notify(&self) {
        self.notifications.update(|count| count + 1);
        self.waiting.borrow_mut().drain(..).for_each(Waker::wake);
    }

    /// Waits until `ready` has a value. No other task runs between that call and the return.
    /// The future must stay with the task that first polls it.
    pub async fn until<T>(&self, mut ready: impl FnMut() -> Option<T>) -> T {
        let mut waiting_since = None;
        poll_fn(|context| {
            if let Some(value) = ready() {
                return Poll::Ready(value);
            }
            let mut waiting = self.waiting.borrow_mut();
            // Its task may be woken for other reasons a great many times, or wait here anew.
            let is_listed = waiting_since.replace(self.notifications.get())
                == Some(self.notifications.get())
                || waiting.iter().rev().take(8).any(|waker| waker.will_wake(context.waker()));
            if !is_listed {
                waiting.push(context.waker().clone());
            }
            Poll::Pending
        })
        .await
    }

    pub async fn until_true(&self, mut ready: impl FnMut() -> bool) {
        self.until(|| ready().then_some(())).await;
    }
}

/// A budget of bytes or of calls in flight. Takers are served in order, so a large one is not
/// starved by small ones.
#[derive(Clone)]
pub struct Slots(Rc<SlotsInner>);

struct SlotsInner {
    total: usize,
    taken: Cell<usize>,
    queue: futures::lock::Mutex<()>,
    freed: Signal,
}

/// Gives its slots back when dropped.
pub struct Permit {
    slots: Slots,
    count: usize,
}

impl Slots {
    pub fn new(total: usize) -> Self {
        let (taken, queue, freed) = Default::default();
        Self(Rc::new(SlotsInner { total, taken, queue, freed }))
    }

    /// Asking for more than there are waits for all of them.
    pub async fn take(&self, count: usize) -> Permit {
        let SlotsInner { total, taken, queue, freed } = &*self.0;
        let count = count.min(*total);
        let _first_in_line = queue.lock().await;
        freed.until_true(|| taken.get() + count <= *total).await;
        taken.set(taken.get() + count);
        Permit { slots: self.clone(), count }
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        let slots = &self.slots.0;
        slots.taken.set(slots.taken.get() - self.count);
        slots.freed.notify();
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;
    use std::task::{Context, Wake};

    use futures::FutureExt;

    use super::*;

    struct Task;

    impl Wake for Task {
        fn wake(self: Arc<Self>) {}
    }

    #[test]
    fn many_tasks_that_are_polled_in_turns_are_each_listed_once() {
        let signal = Signal::default();
        let task = |_| (Waker::from(Arc::new(Task)), Box::pin(signal.until_true(|| false)));
        let mut tasks: Vec<_> = (0..20).map(task).collect();
        for round in 0..10 {
            if round == 5 {
                signal.notify();
            }
            for (waker, waiting) in &mut tasks {
                assert!(waiting.poll_unpin(&mut Context::from_waker(waker)).is_pending());
            }
            assert_eq!(signal.waiting.borrow().len(), 20);
        }
    }
}
