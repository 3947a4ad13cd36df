//! Waiting, for tasks that share a thread.

use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::rc::Rc;
use std::task::{Poll, Waker};

/// A condition variable: whoever changes what a waiter looks at calls [`Signal::notify`].
#[derive(Default)]
pub struct Signal {
    waiting: RefCell<Vec<Waker>>,
}

impl Signal {
    pub fn notify(&self) {
        self.waiting.borrow_mut().drain(..).for_each(Waker::wake);
    }

    /// Waits until `ready` has a value. No other task runs between that call and the return.
    pub async fn until<T>(&self, mut ready: impl FnMut() -> Option<T>) -> T {
        poll_fn(|context| {
            if let Some(value) = ready() {
                return Poll::Ready(value);
            }
            let mut waiting = self.waiting.borrow_mut();
            if !waiting.iter().rev().take(8).any(|waker| waker.will_wake(context.waker())) {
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

    pub fn has_waiters(&self) -> bool {
        self.0.queue.try_lock().is_none()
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
