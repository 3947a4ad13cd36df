//! One run: make its topics, set its threads off together, watch them, and clear away.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::time::{Duration, SystemTime};

use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::sync::SetOnce;

use crate::backlog::{self, Backlog};
use crate::commits::Positions;
use crate::crew::Crew;
use crate::meter::Meters;
use crate::pacing::Timeline;
use crate::target::Admin;
use crate::topics::Topics;
use crate::watch::Watch;
use crate::{BenchError, Lags, Progress, Report, Target, Workload, payload};

type Result<T> = std::result::Result<T, BenchError>;

/// What all threads of a run share.
pub(crate) struct Run {
    pub(crate) id: u64,
    pub(crate) workload: Workload,
    pub(crate) topics: Topics,
    pub(crate) max_batch_bytes: usize,
    pub(crate) noise: Arc<[u8]>,
    pub(crate) meters: Meters,
    pub(crate) positions: Positions,
    /// Set if this run only writes and reads the backlog of another.
    pub(crate) backlog: Option<Backlog>,
    /// Set once every thread is ready.
    pub(crate) timeline: SetOnce<Timeline>,
    pub(crate) producers_left: AtomicUsize,
    pub(crate) all_produced: SetOnce<()>,
}

impl Run {
    pub(crate) fn new(id: u64, workload: Workload, topics: Topics, max_batch_bytes: usize) -> Self {
        Self {
            id,
            max_batch_bytes,
            noise: payload::noise(workload.record_bytes),
            meters: Meters::new(workload.threads),
            positions: Positions::new(workload.groups, topics.partitions()),
            backlog: None,
            timeline: SetOnce::new(),
            producers_left: AtomicUsize::new(workload.producers),
            all_produced: SetOnce::new(),
            topics,
            workload,
        }
    }

    /// The partitions that one consumer reads.
    pub(crate) fn share_of(&self, consumer: usize) -> impl Iterator<Item = u32> + use<> {
        let members = self.workload.consumers;
        ((consumer % members) as u32..self.topics.partitions()).step_by(members)
    }
}

/// Runs a workload, and calls `show` once a second. The first SIGINT ends it early, with a report.
pub async fn run(target: Target, workload: Workload, show: impl FnMut(Progress)) -> Result<Report> {
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut report = run_until(&mut interrupt, &target, workload, show).await?;
    report.warnings.extend(report.left_behind.take());
    Ok(report)
}

pub(crate) async fn run_until(
    interrupt: &mut Signal,
    target: &Target,
    workload: Workload,
    show: impl FnMut(Progress),
) -> Result<Report> {
    workload.check()?;
    let id = rand::random();
    let mut admin = unless(interrupt, target.connect()).await?;
    let mut made = Made::default();
    let report = async {
        let run = unless(interrupt, prepare(&mut admin, id, workload, &mut made)).await?;
        conduct(Arc::new(run), target, interrupt, show).await
    };
    let report = report.await;
    let deleted = unless(interrupt, made.delete(&mut admin)).await;
    let is_cut_short = matches!(deleted, Err(BenchError::Interrupted));
    match (report, deleted.err().and_then(|cause| made.left_behind(cause))) {
        (Ok(report), left_behind) => {
            let was_interrupted = report.was_interrupted || is_cut_short;
            Ok(Report { was_interrupted, left_behind, ..report })
        }
        (Err(error), None) => Err(error),
        (Err(error), Some(left)) => Err(BenchError::Unfinished(format!("{error}; {left}"))),
    }
}

async fn unless<T>(interrupt: &mut Signal, work: impl Future<Output = Result<T>>) -> Result<T> {
    tokio::select! {
        outcome = work => outcome,
        _ = interrupt.recv() => Err(BenchError::Interrupted),
    }
}

/// What the run has named itself, and so deletes.
#[derive(Default)]
struct Made {
    topics: Vec<String>,
    groups: Vec<String>,
}

impl Made {
    /// Topics first, since they take the space.
    async fn delete(&mut self, admin: &mut Admin) -> Result<()> {
        while let Some(topic) = self.topics.last() {
            admin.delete_topic(topic).await?;
            self.topics.pop();
        }
        while let Some(group) = self.groups.last() {
            admin.delete_group(group).await?;
            self.groups.pop();
        }
        Ok(())
    }

    fn left_behind(&self, cause: BenchError) -> Option<String> {
        let (first, topics, groups) =
            (self.topics.first().or(self.groups.first())?, self.topics.len(), self.groups.len());
        Some(format!(
            "{topics} topic(s) and {groups} group(s) like {first} may be left behind: {cause}"
        ))
    }
}

async fn prepare(admin: &mut Admin, id: u64, workload: Workload, made: &mut Made) -> Result<Run> {
    let (mut topics, mut max_batch_bytes) = (Topics::default(), usize::MAX);
    for name in workload.topic_names(id) {
        // First, since a creation that fails or is interrupted may still take effect.
        made.topics.extend(workload.topic.is_none().then(|| name.clone()));
        let found = admin.prepare_topic(&name, &workload.topic_spec()).await?;
        topics.push(&name, found.partitions);
        max_batch_bytes = max_batch_bytes.min(found.max_batch_bytes);
        workload.check_size(topics.partitions().into())?;
        // Now, since each producer is about to allocate a record of this size.
        if workload.record_bytes > max_batch_bytes {
            let (record_bytes, limit_bytes) = (workload.record_bytes, max_batch_bytes);
            return Err(BenchError::RecordTooLarge { record_bytes, limit_bytes });
        }
    }
    made.groups.extend((0..workload.groups).map(|group| Workload::group_name(id, group)));
    Ok(Run::new(id, workload, topics, max_batch_bytes))
}

async fn conduct(
    run: Arc<Run>,
    target: &Target,
    interrupt: &mut Signal,
    mut show: impl FnMut(Progress),
) -> Result<Report> {
    let mut watch = Watch::new(&run)?;
    let set_up = async {
        let backlog = backlog::write(&run, target, &mut show).await?;
        let crew = Crew::start(run.clone(), target).await?;
        await_start(run.workload.start_at).await?;
        Ok((backlog, crew))
    };
    let (backlog, mut crew) = unless(interrupt, set_up).await?;
    crew.begin();
    let timeline = run.timeline.wait().await;
    let mut is_draining = backlog.is_some();
    let mut drain = pin!(async { backlog.expect("it is draining").drain(timeline).await });
    let mut load = pin!(crew.finish());
    let mut tick = tokio::time::interval(Duration::from_secs(1));
    tick.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Skip);
    tick.reset();
    let (mut findings, mut drained, mut was_interrupted) = (None, None, false);
    while findings.is_none() || is_draining {
        tokio::select! {
            _ = tick.tick() => show(watch.collect()?),
            _ = interrupt.recv() => {
                if std::mem::replace(&mut was_interrupted, true) {
                    return Err(BenchError::Interrupted);
                }
                timeline.end_now();
                is_draining = false;
            }
            outcome = &mut load, if findings.is_none() => findings = Some(outcome?),
            outcome = &mut drain, if is_draining => {
                timeline.end_drain();
                (drained, is_draining) = (Some(outcome?), false);
            }
        }
    }
    watch.collect()?;
    let mut report = Report { was_interrupted, ..watch.report(findings.expect("it has ended")) };
    match drained {
        Some(it) => it.add_to(&mut report, Lags::of(&run.meters.take_lags_in_drain())),
        None if run.workload.backlog_bytes.is_none() => {}
        None => report.warnings.push("the backlog was not read to its end, nor checked".to_owned()),
    }
    Ok(report)
}

async fn await_start(start_at: Option<SystemTime>) -> Result<()> {
    match start_at.map(|at| at.duration_since(SystemTime::now())) {
        None => {}
        Some(Ok(left)) => tokio::time::sleep(left).await,
        Some(Err(late)) => {
            let late_s = late.duration().as_secs_f64();
            let message =
                format!("setting up ended {late_s:.1} s after --start-at: give a later time");
            return Err(BenchError::Unfinished(message));
        }
    }
    Ok(())
}
