//! Keeps glommio's wakers on their own thread.
//!
//! Cloning or dropping one of them elsewhere can free its task twice, and 32,768 clones panic. So
//! every task is polled with a waker of ours, which holds a single clone of the real one and only
//! ever wakes it by reference.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::{Arc, Mutex, MutexGuard};
use std::task::{Context, Wake, Waker};

struct Proxy(Mutex<Option<Waker>>);

impl Proxy {
    fn real(&self) -> MutexGuard<'_, Option<Waker>> {
        self.0.lock().expect("a panic aborts the process")
    }
}

impl Wake for Proxy {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        if let Some(real) = &*self.real() {
            real.wake_by_ref();
        }
    }
}

/// Drops the real waker on the task's own thread, wherever the proxy's last clone may be.
struct EmptyOnDrop(Arc<Proxy>);

impl Drop for EmptyOnDrop {
    fn drop(&mut self) {
        let real = self.0.real().take();
        drop(real);
    }
}

/// `task` must be the whole of a glommio task, whose waker then never changes.
pub(super) async fn guarded<T>(task: impl Future<Output = T>, on_poll: impl Fn()) -> T {
    let real = poll_fn(|context| context.waker().clone().into()).await;
    let proxy = EmptyOnDrop(Arc::new(Proxy(Mutex::new(Some(real)))));
    let (waker, mut task) = (Waker::from(proxy.0.clone()), pin!(task));
    poll_fn(|_| {
        on_poll();
        task.as_mut().poll(&mut Context::from_waker(&waker))
    })
    .await
}
