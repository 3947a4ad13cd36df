//! A thread with a glommio executor, which runs what other threads send it.

use std::sync::mpsc::RecvTimeoutError;
use std::time::Duration;

use chiplog_storage::{Platform, Priority};
use futures::StreamExt;
use futures::channel::{mpsc, oneshot};
use futures::executor::block_on;
use glommio::{LocalExecutorBuilder, Placement, PoolPlacement};
use rustix::process::{Resource, getrlimit};

use super::Native;
use super::backstop::unpark;
use super::waker::guarded;
use crate::{Error, host};

/// Without this, a busy shard ignores its sockets for about 90 ms at a time.
const PREEMPT_AFTER: Duration = Duration::from_millis(1);
const UNPARK_EVERY: Duration = Duration::from_millis(20);
/// The pool of registered I/O buffers. Beyond it they come from the heap.
const MIN_POOL_BYTES: u64 = 64 << 10;
const MAX_POOL_BYTES: u64 = 2 << 20;
/// So that freeing one large file does not hold up every other change of a directory.
const BLOCKING_THREADS: usize = 2;

type Job = Box<dyn FnOnce(&Native) + Send>;

/// The thread runs until the process ends.
pub struct ShardThread {
    jobs: mpsc::UnboundedSender<Job>,
}

impl ShardThread {
    /// Returns once the executor runs, pinned to `cpu` if there is one. The process will have
    /// `siblings` such threads in all.
    pub fn start(name: String, cpu: Option<usize>, siblings: usize) -> Result<Self, Error> {
        // glommio would panic, and blame something else.
        host::check_io_uring()?;
        let (jobs, mut queue) = mpsc::unbounded::<Job>();
        let (report, running) = std::sync::mpsc::channel();
        let (tick_ran, ticking) = std::sync::mpsc::channel();
        let serve = || async move {
            let native = Native::new();
            // It runs after the tick's first turn.
            native.spawn(Priority::Live, async move { tick_ran.send(()).unwrap_or_default() });
            while let Some(job) = queue.next().await {
                job(&native);
            }
            // Dropping an executor cancels its tasks, which glommio does not do cleanly.
            std::future::pending::<()>().await;
        };
        let builder = LocalExecutorBuilder::new(cpu.map_or(Placement::Unbound, Placement::Fixed))
            .preempt_timer(PREEMPT_AFTER)
            .io_memory(pool_bytes(getrlimit(Resource::Memlock).current, siblings))
            .blocking_thread_pool_placement(PoolPlacement::Unbound(BLOCKING_THREADS));
        let run = move || match builder.make() {
            Ok(executor) => {
                let _ = report.send(Ok(()));
                executor.run(guarded(serve(), || {}));
            }
            Err(error) => drop(report.send(Err(error.to_string()))),
        };
        let spawned = std::thread::Builder::new().name(name).spawn(run);
        let thread = spawned.map_err(|cause| Error::Thread { name: "shard", cause })?;
        let started = running.recv().unwrap_or_else(|_| Err("its thread ended".to_owned()));
        started.map_err(|cause| Error::Host(format!("cannot start a shard: {cause}")))?;
        while ticking.recv_timeout(UNPARK_EVERY) == Err(RecvTimeoutError::Timeout) {
            unpark(&thread);
        }
        Ok(Self { jobs })
    }

    /// Starts `job` on the shard at once. Call the result to wait for its output.
    pub fn begin<T: Send + 'static>(
        &self,
        job: impl AsyncFnOnce(Native) -> T + Send + 'static,
    ) -> impl FnOnce() -> T + 'static {
        let (reply, output) = oneshot::channel();
        let job: Job = Box::new(move |native| {
            let work = job(native.clone());
            native.spawn(Priority::Live, async move { drop(reply.send(work.await)) });
        });
        self.jobs.unbounded_send(job).expect("the thread never ends");
        move || block_on(output).expect("a panic aborts the process")
    }

    pub fn run<T: Send + 'static>(&self, job: impl AsyncFnOnce(Native) -> T + Send + 'static) -> T {
        self.begin(job)()
    }
}

/// Each of a shard's three rings locks the pool once. A quarter of the limit is left for the rings
/// themselves, or the first shards' pools could keep the last shard from starting.
pub(super) fn pool_bytes(locked_limit_bytes: Option<u64>, shard_count: usize) -> usize {
    let share = locked_limit_bytes.map_or(u64::MAX, |limit| limit / 4 / shard_count as u64);
    1 << share.clamp(MIN_POOL_BYTES, MAX_POOL_BYTES).ilog2()
}

/// A panic is a bug. Left alone it would end one executor or one of its helper threads, and the
/// process would live on without it.
pub fn abort_on_panic() {
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        report(panic);
        std::process::abort();
    }));
}
