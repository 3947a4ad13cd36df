//! How a thread's producers and consumers end, in either protocol.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use rustix::time::{ClockId, clock_gettime};
use tokio::task::JoinSet;

use crate::commits::Committer;
use crate::crew::Findings;
use crate::pacing::{Pacer, Timeline};
use crate::run::Run;
use crate::{BenchError, Target};

/// How long the end of a run waits for acks, and then for each further record.
pub(crate) const STRAGGLER_TIME: Duration = Duration::from_secs(30);
pub(crate) const POLL_TIME: Duration = Duration::from_millis(20);

pub(crate) type Tasks = JoinSet<Result<Findings, BenchError>>;

/// Adds a consumer to a thread's tasks, with its commits if it is in a group.
pub(crate) async fn spawn_consumer(
    tasks: &mut Tasks,
    (run, target): (Arc<Run>, &Target),
    (thread, index): (usize, usize),
    consume: impl Future<Output = Result<Findings, BenchError>> + Send + 'static,
) -> Result<(), BenchError> {
    if run.workload.groups == 0 {
        tasks.spawn(consume);
    } else {
        let committer = Committer::new(target.connect().await?, &run, thread, index);
        tasks.spawn(async move { committer.accompany(&run, consume).await });
    }
    Ok(())
}

/// Waits for a thread's tasks, and adds up what they found.
pub(crate) async fn gather(run: &Run, mut tasks: Tasks) -> Result<Findings, BenchError> {
    let timeline = run.timeline.wait().await;
    let cpu_before_s = thread_cpu_s();
    // Taken at the end of the load, since the idle wait for stragglers would water it down.
    let load_cpu = async {
        timeline.outlast(Duration::ZERO).await;
        Ok((thread_cpu_s(), timeline.now_ns() as f64 / 1e9))
    };
    let findings = async {
        let mut findings = Findings::default();
        while let Some(found) = tasks.join_next().await {
            findings.add(found.expect("no task panics")?);
        }
        Ok::<_, BenchError>(findings)
    };
    let (findings, (cpu_at_end_s, load_s)) = tokio::try_join!(findings, load_cpu)?;
    let cpu_share = (cpu_at_end_s - cpu_before_s) / load_s;
    Ok(Findings { cpu_share, cpu_after_load_s: thread_cpu_s() - cpu_at_end_s, ..findings })
}

fn thread_cpu_s() -> f64 {
    let time = clock_gettime(ClockId::ThreadCPUTime);
    time.tv_sec as f64 + time.tv_nsec as f64 / 1e9
}

/// Charges the records that a producer never sent. The last to end tells the consumers.
pub(crate) fn end_producer(
    run: &Run,
    thread: usize,
    pacer: &Pacer,
    first_unsent: u64,
    timeline: &Timeline,
) {
    let readings = (run.workload.readings() * run.workload.consumers.min(1)) as u64;
    for (due_ns, count) in pacer.unsent(first_unsent, timeline) {
        run.meters.of(thread).give_up(due_ns, count, readings, timeline);
    }
    if run.producers_left.fetch_sub(1, Ordering::AcqRel) == 1 {
        let _ = run.all_produced.set(());
    }
}

/// Tells a consumer how long to read on, once the producers have ended.
pub(crate) struct Stragglers {
    consumed: u64,
    last_progress: Instant,
}

impl Stragglers {
    /// A backlog's consumers wait here for their turn.
    pub(crate) async fn begin(run: &Run) -> Self {
        if let Some(backlog) = &run.backlog {
            backlog.may_drain.wait().await;
        }
        Self { consumed: 0, last_progress: Instant::now() }
    }

    pub(crate) fn are_awaited(&mut self, run: &Run, is_at_end: impl FnOnce() -> bool) -> bool {
        let counts = run.meters.counts();
        if counts.consumed > self.consumed {
            (self.consumed, self.last_progress) = (counts.consumed, Instant::now());
        }
        let has_all =
            counts.consumed >= counts.acked * run.workload.readings() as u64 && is_at_end();
        !has_all && self.last_progress.elapsed() < STRAGGLER_TIME
    }
}
