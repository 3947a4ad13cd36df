//! `--backlog`: records that are written before the load, and read while it goes on.
//!
//! They are a run of their own, with its own threads and checks, whose consumers are held back.

use std::sync::Arc;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use tokio::sync::SetOnce;

use crate::check::{self, Faults};
use crate::crew::Crew;
use crate::pacing::Timeline;
use crate::run::Run;
use crate::watch::BUSY_THREAD;
use crate::worker::STRAGGLER_TIME;
use crate::{BenchError, Lags, Progress, Rate, Report, Spread, Target, Workload};

pub(crate) struct Backlog {
    pub(crate) records: u64,
    pub(crate) may_drain: SetOnce<()>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Drain {
    /// Of values that were read.
    pub mb: f64,
    pub drained_s: f64,
    pub mb_per_s: f64,
    /// The load's, meanwhile.
    pub commit_lag_us: Option<Lags>,
}

/// A backlog that waits to be read.
pub(crate) struct Written(Crew);

pub(crate) struct Drained {
    drain: Drain,
    faults: Faults,
    failed: u64,
    warnings: Vec<String>,
}

pub(crate) async fn write(
    load: &Run,
    target: &Target,
    mut show: impl FnMut(Progress),
) -> Result<Option<Written>, BenchError> {
    let Some(bytes) = load.workload.backlog_bytes else { return Ok(None) };
    let records = bytes.div_ceil(load.workload.record_bytes as u64);
    let workload = Workload {
        rate: Rate::Max,
        spread: Some(if load.workload.spread() == Spread::Key {
            Spread::Key
        } else {
            Spread::Batch
        }),
        linger: None,
        producers: 1,
        consumers: load.workload.consumers.max(1),
        groups: 0,
        threads: 1,
        warmup: Duration::ZERO,
        duration: Workload::MAX_TIME,
        ..load.workload.clone()
    };
    let run = Arc::new(Run {
        backlog: Some(Backlog { records, may_drain: SetOnce::new() }),
        ..Run::new(rand::random(), workload, load.topics.clone(), load.max_batch_bytes)
    });
    let mut crew = Crew::start(run.clone(), target).await?;
    crew.begin();
    let (mut last_acked, mut last_progress) = (0, Instant::now());
    loop {
        tokio::select! {
            _ = run.all_produced.wait() => break,
            // Its consumers wait, so only a failure can end it now.
            outcome = crew.finish() => return outcome.map(|_| None),
            () = tokio::time::sleep(Duration::from_secs(1)) => {
            }
        }
        let acked = run.meters.counts().acked;
        if std::mem::replace(&mut last_acked, acked) < acked {
            last_progress = Instant::now();
        } else if last_progress.elapsed() > STRAGGLER_TIME {
            let message = format!("none of the backlog was acknowledged for {STRAGGLER_TIME:?}");
            return Err(BenchError::Unfinished(message));
        }
        show(Progress::Backlog { percent: acked * 100 / records });
    }
    run.timeline.wait().await.end_now();
    Ok(Some(Written(crew)))
}

impl Written {
    /// It begins once the load has warmed up.
    pub(crate) async fn drain(mut self, load: &Timeline) -> Result<Drained, BenchError> {
        load.warm_up().await;
        let (run, began_ns) = (self.0.run.clone(), load.now_ns());
        let _ = run.backlog.as_ref().expect("it is one").may_drain.set(());
        let findings = self.0.finish().await?;
        let (counts, drained_s) = (run.meters.counts(), (load.now_ns() - began_ns) as f64 / 1e9);
        let mb = counts.consumed as f64 * run.workload.record_bytes as f64 / 1e6;
        let bottleneck = (findings.cpu_after_load_s > BUSY_THREAD * drained_s)
            .then(|| "the generator's one thread was the bottleneck of the backlog".to_owned());
        let failure =
            findings.first_failure.map(|cause| format!("a backlog's delivery failed: {cause}"));
        Ok(Drained {
            drain: Drain { mb, drained_s, mb_per_s: mb / drained_s, commit_lag_us: None },
            warnings: bottleneck.into_iter().chain(failure).collect(),
            faults: check::judge(&findings.acked, &findings.checkers),
            failed: counts.sent - counts.acked,
        })
    }
}

impl Drained {
    pub(crate) fn add_to(self, report: &mut Report, commit_lag_us: Option<Lags>) {
        report.lost += self.faults.lost;
        report.duplicated += self.faults.duplicated;
        report.reordered += self.faults.reordered;
        report.failed += self.failed;
        report.backlog = Some(Drain { commit_lag_us, ..self.drain });
        report.warnings.extend(self.warnings);
        if self.drain.drained_s > report.measured_s {
            let warning = "the load ended before the backlog was read: give a longer --duration";
            report.warnings.push(warning.to_owned());
        }
    }
}
