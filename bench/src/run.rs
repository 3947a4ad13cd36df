//! One run: start the threads, set them off together, watch, and add up.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::time::Duration;
use std::{io, thread};

use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::{SetOnce, mpsc};

use crate::check::{self, Checker, Sequences};
use crate::meter::{Counts, HistogramLog, Histograms, Meters};
use crate::pacing::Timeline;
use crate::target::Topic;
use crate::{BenchError, Lags, Progress, Rate, Report, Target, Workload, payload};

/// Above this share of a core, a thread has had no time to spare.
const BUSY_THREAD: f64 = 0.9;
const HELD_RATE: f64 = 0.98;

/// What all threads of a run share.
pub(crate) struct Run {
    pub(crate) id: u64,
    pub(crate) workload: Workload,
    pub(crate) topic: String,
    pub(crate) partitions: u32,
    pub(crate) max_batch_bytes: usize,
    pub(crate) noise: Arc<[u8]>,
    pub(crate) meters: Meters,
    /// Set once every thread is ready.
    pub(crate) timeline: SetOnce<Timeline>,
    pub(crate) producers_left: AtomicUsize,
    pub(crate) all_produced: SetOnce<()>,
}

/// What threads found.
#[derive(Default)]
pub(crate) struct Findings {
    pub(crate) acked: Vec<(usize, Sequences)>,
    pub(crate) checkers: Vec<Checker>,
    pub(crate) first_failure: Option<String>,
    pub(crate) cpu_share: f64,
}

enum Signal {
    Ready,
    Done(Result<Findings, BenchError>),
}

/// Runs a workload, and calls `show` once a second. The first SIGINT ends it early, with a report.
pub async fn run(
    target: Target,
    workload: Workload,
    show: impl FnMut(Progress),
) -> Result<Report, BenchError> {
    workload.check()?;
    let log = workload.histogram.as_deref().map(HistogramLog::create).transpose();
    let log = log.map_err(|cause| histogram_error(&workload, cause))?;
    let mut admin = target.connect().await?;
    let id: u64 = rand::random();
    let topic = workload.topic.clone().unwrap_or_else(|| format!("chiplog-bench-{id:016x}"));
    let found = admin.prepare_topic(&topic, &workload.topic_spec()).await?;
    let is_own_topic = workload.topic.is_none();
    let mut report = run_on(found, id, workload, &target, log, show).await;
    if is_own_topic
        && let Err(error) = admin.delete_topic(&topic).await
        && let Ok(report) = &mut report
    {
        report.warnings.push(format!("the topic {topic} is left behind: {error}"));
    }
    report
}

async fn run_on(
    topic: Topic,
    id: u64,
    workload: Workload,
    target: &Target,
    log: Option<HistogramLog>,
    show: impl FnMut(Progress),
) -> Result<Report, BenchError> {
    // Now, since each producer is about to allocate a record of this size.
    let (record_bytes, limit_bytes) = (workload.record_bytes, topic.max_batch_bytes);
    if record_bytes > limit_bytes {
        return Err(BenchError::RecordTooLarge { record_bytes, limit_bytes });
    }
    let run = Arc::new(Run {
        id,
        topic: topic.name,
        partitions: topic.partitions,
        max_batch_bytes: limit_bytes,
        noise: payload::noise(record_bytes),
        meters: Meters::new(workload.threads),
        timeline: SetOnce::new(),
        producers_left: AtomicUsize::new(workload.producers),
        all_produced: SetOnce::new(),
        workload,
    });
    let report = conduct(&run, target, log, show).await;
    if let Some(timeline) = run.timeline.get() {
        timeline.end_now();
    }
    report
}

async fn conduct(
    run: &Arc<Run>,
    target: &Target,
    log: Option<HistogramLog>,
    mut show: impl FnMut(Progress),
) -> Result<Report, BenchError> {
    let mut signals = start_threads(run, target)?;
    for _ in 0..run.workload.threads {
        if let Some(Signal::Done(Err(error))) = signals.recv().await {
            return Err(error);
        }
    }
    let mut interrupt = signal(SignalKind::interrupt())?;
    run.timeline.set(Timeline::begin(&run.workload)).expect("a run begins once");
    let timeline = run.timeline.wait().await;
    let (lags, counts, at) = Default::default();
    let mut watch = Watch { run, timeline, log, lags, counts, at };
    let mut tick = tokio::time::interval(Duration::from_secs(1));
    tick.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Skip);
    tick.reset();
    let (mut findings, mut was_interrupted) = (Findings::default(), false);
    loop {
        tokio::select! {
            _ = tick.tick() => show(watch.collect()?),
            _ = interrupt.recv() => {
                if std::mem::replace(&mut was_interrupted, true) {
                    return Err(BenchError::Interrupted);
                }
                timeline.end_now();
            }
            signal = signals.recv() => match signal {
                Some(Signal::Done(found)) => findings.add(found?),
                _ => break,
            },
        }
    }
    assert_eq!(findings.acked.len(), run.workload.producers, "a thread has panicked");
    watch.collect()?;
    Ok(watch.report(findings))
}

fn start_threads(run: &Arc<Run>, target: &Target) -> io::Result<mpsc::UnboundedReceiver<Signal>> {
    let (sender, signals) = mpsc::unbounded_channel();
    for index in 0..run.workload.threads {
        let (run, target, sender) = (run.clone(), target.clone(), sender.clone());
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        thread::Builder::new().name(format!("bench-{index}")).spawn(move || {
            let ready = || drop(sender.send(Signal::Ready));
            let found = runtime.block_on(target.work(run, index, ready));
            let _ = sender.send(Signal::Done(found));
        })?;
    }
    Ok(signals)
}

impl Findings {
    pub(crate) fn add(&mut self, other: Self) {
        self.acked.extend(other.acked);
        self.checkers.extend(other.checkers);
        self.first_failure = self.first_failure.take().or(other.first_failure);
        self.cpu_share = self.cpu_share.max(other.cpu_share);
    }
}

/// The totals, as of the last collection.
struct Watch<'a> {
    run: &'a Run,
    timeline: &'a Timeline,
    log: Option<HistogramLog>,
    lags: Histograms,
    counts: Counts,
    at: Duration,
}

impl Watch<'_> {
    fn collect(&mut self) -> Result<Progress, BenchError> {
        let (now, counts) =
            (Duration::from_nanos(self.timeline.now_ns()), self.run.meters.counts());
        let lags = self.run.meters.collect();
        if let Some(log) = &mut self.log {
            let written = log.append(&lags, self.at, now);
            written.map_err(|cause| histogram_error(&self.run.workload, cause))?;
        }
        let seconds = (now - self.at).as_secs_f64();
        let progress = Progress {
            second: now.as_secs(),
            is_warmup: self.at < self.run.workload.warmup,
            acked_per_s: (counts.acked - self.counts.acked) as f64 / seconds,
            consumed_per_s: (counts.consumed - self.counts.consumed) as f64 / seconds,
            commit_lag_us: Lags::of(&lags.commit).filter(|_| self.at >= self.run.workload.warmup),
        };
        self.lags.add(&lags);
        (self.at, self.counts) = (now, counts);
        Ok(progress)
    }

    fn report(self, findings: Findings) -> Report {
        let (workload, counts) = (&self.run.workload, self.counts);
        let measured_s =
            self.timeline.end_ns().saturating_sub(self.timeline.warmup_ns) as f64 / 1e9;
        let records_per_s = counts.acked_while_measuring as f64 / measured_s.max(1e-9);
        let faults = check::judge(&findings.acked, &findings.checkers);
        Report {
            topic: self.run.topic.clone(),
            partitions: self.run.partitions,
            record_bytes: workload.record_bytes,
            measured_s,
            sent: counts.sent,
            unsent: counts.unsent,
            acked: counts.acked,
            failed: counts.sent - counts.acked,
            consumed: counts.consumed,
            lost: faults.lost,
            duplicated: faults.duplicated,
            reordered: faults.reordered,
            records_per_s,
            mb_per_s: records_per_s * workload.record_bytes as f64 / 1e6,
            ack_us: Lags::of(&self.lags.ack),
            commit_lag_us: Lags::of(&self.lags.commit),
            generator_cpu: findings.cpu_share,
            warnings: warnings(self.run, &findings, records_per_s, counts.unsent),
        }
    }
}

fn warnings(run: &Run, findings: &Findings, records_per_s: f64, unsent: u64) -> Vec<String> {
    let mut warnings = Vec::new();
    if let Rate::PerSecond(rate) = run.workload.rate
        && records_per_s < rate.get() as f64 * HELD_RATE
    {
        warnings.push(format!("could not hold the rate: {records_per_s:.0} of {rate} a second"));
    }
    if unsent > 0 {
        warnings.push(format!("{unsent} records were due and never sent: lags are lower bounds"));
    }
    if findings.cpu_share > BUSY_THREAD {
        warnings.push(format!(
            "the generator was the bottleneck: a thread of it was {:.0}% busy; try more --threads \
             and --producers",
            findings.cpu_share * 100.0
        ));
    }
    if run.workload.partitions.is_some_and(|wanted| wanted != run.partitions) {
        warnings.push(format!("the topic exists, and its {} partitions were used", run.partitions));
    }
    if run.workload.consumers == 0 {
        warnings.push("with no consumer, nothing was checked".to_owned());
    }
    warnings
        .extend(findings.first_failure.iter().map(|cause| format!("a delivery failed: {cause}")));
    warnings
}

fn histogram_error(workload: &Workload, cause: io::Error) -> BenchError {
    BenchError::Histogram { path: workload.histogram.clone().unwrap_or_default(), cause }
}
