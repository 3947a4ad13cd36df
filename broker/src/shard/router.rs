//! Messages between shards: one for each request and destination, never one for each partition.
//!
//! The queues have no bound of their own. A sender reserves room first, from its shard's budget for
//! forwarded bytes or its connection's few places for other requests.

use std::rc::Rc;

use chiplog_storage::Priority;
use futures::channel::{mpsc, oneshot};
use futures::future::LocalBoxFuture;
use futures::{FutureExt, StreamExt};

use super::Shard;
use crate::runtime::Env;

type Job<E> = Box<dyn FnOnce(Rc<Shard<E>>) -> LocalBoxFuture<'static, ()> + Send>;

struct Address<E: Env> {
    in_order: mpsc::UnboundedSender<Job<E>>,
    side_by_side: mpsc::UnboundedSender<Job<E>>,
}

pub(crate) struct Router<E: Env>(Vec<Address<E>>);

pub(crate) struct Mailbox<E: Env> {
    in_order: mpsc::UnboundedReceiver<Job<E>>,
    side_by_side: mpsc::UnboundedReceiver<Job<E>>,
}

impl<E: Env> Router<E> {
    pub(crate) fn new(shard_count: usize) -> (Self, Vec<Mailbox<E>>) {
        let connect = |_| {
            let (ordered, unordered) = (mpsc::unbounded(), mpsc::unbounded());
            (
                Address { in_order: ordered.0, side_by_side: unordered.0 },
                Mailbox { in_order: ordered.1, side_by_side: unordered.1 },
            )
        };
        let (addresses, mailboxes) = (0..shard_count).map(connect).unzip();
        (Self(addresses), mailboxes)
    }

    pub(crate) fn shard_count(&self) -> usize {
        self.0.len()
    }

    /// Runs `job` on a shard, after every earlier job that was sent this way has finished.
    pub(crate) fn send_in_order(
        &self,
        shard: usize,
        job: impl AsyncFnOnce(Rc<Shard<E>>) + Send + 'static,
    ) {
        let _ = self.0[shard].in_order.unbounded_send(Box::new(|shard| job(shard).boxed_local()));
    }

    /// Starts `job` on a shard, whether or not its output is awaited.
    pub(crate) fn call<T: Send + 'static>(
        &self,
        shard: usize,
        job: impl AsyncFnOnce(Rc<Shard<E>>) -> T + Send + 'static,
    ) -> oneshot::Receiver<T> {
        let (reply, output) = oneshot::channel();
        let job: Job<E> =
            Box::new(|shard| job(shard).map(|done| drop(reply.send(done))).boxed_local());
        let _ = self.0[shard].side_by_side.unbounded_send(job);
        output
    }

    /// Runs `job` on every shard, and waits for all.
    pub(crate) async fn call_all<T: Send + 'static>(
        &self,
        job: impl AsyncFnOnce(Rc<Shard<E>>) -> T + Clone + Send + 'static,
    ) -> Vec<T> {
        let calls: Vec<_> = (0..self.0.len()).map(|shard| self.call(shard, job.clone())).collect();
        let outputs = futures::future::try_join_all(calls).await;
        outputs.expect("a shard runs for as long as the process")
    }
}

impl<E: Env> Mailbox<E> {
    pub(super) fn serve(self, shard: &Rc<Shard<E>>) {
        let Self { mut in_order, mut side_by_side } = self;
        shard.spawn(Priority::Live, async move |shard| {
            while let Some(job) = in_order.next().await {
                job(shard.clone()).await;
                shard.env.yield_if_needed().await;
            }
        });
        shard.spawn(Priority::Live, async move |shard| {
            while let Some(job) = side_by_side.next().await {
                shard.env.spawn(Priority::Live, job(shard.clone()));
                shard.env.yield_if_needed().await;
            }
        });
    }
}
