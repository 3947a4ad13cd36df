//! Collects a run's meters once a second, and makes its report.

use std::io;
use std::time::Duration;

use crate::check;
use crate::crew::Findings;
use crate::meter::{Counts, HistogramLog, Histograms};
use crate::pacing::Timeline;
use crate::report::Interval;
use crate::run::Run;
use crate::{BenchError, Lags, Progress, Rate, Report, Workload};

/// Above this share of a core, a thread has had no time to spare.
pub(crate) const BUSY_THREAD: f64 = 0.9;
/// A longer run gets longer intervals.
const MAX_INTERVALS: u64 = 600;

/// The totals, as of the last collection.
pub(crate) struct Watch<'a> {
    run: &'a Run,
    log: Option<HistogramLog>,
    lags: Histograms,
    counts: Counts,
    at: Duration,
    over_time: Vec<Interval>,
    /// The interval that has begun: when, with how many acks, and its lags so far.
    open: (Duration, u64, Histograms),
}

impl<'a> Watch<'a> {
    pub(crate) fn new(run: &'a Run) -> Result<Self, BenchError> {
        let log = run.workload.histogram.as_deref().map(HistogramLog::create).transpose();
        let log = log.map_err(|cause| histogram_error(&run.workload, cause))?;
        let (lags, counts, at, over_time, open) = Default::default();
        Ok(Self { run, log, lags, counts, at, over_time, open })
    }

    fn timeline(&self) -> &'a Timeline {
        self.run.timeline.get().expect("the run has begun")
    }

    pub(crate) fn collect(&mut self) -> Result<Progress, BenchError> {
        let (now, counts) =
            (Duration::from_nanos(self.timeline().now_ns()), self.run.meters.counts());
        let lags = self.run.meters.collect();
        if let Some(log) = &mut self.log {
            let written = log.append(&lags, self.at, now);
            written.map_err(|cause| histogram_error(&self.run.workload, cause))?;
        }
        let seconds = (now - self.at).as_secs_f64();
        let progress = Progress::Load {
            second: now.as_secs(),
            is_warmup: self.at < self.run.workload.warmup,
            acked_per_s: (counts.acked - self.counts.acked) as f64 / seconds,
            consumed_per_s: (counts.consumed - self.counts.consumed) as f64 / seconds,
            commit_lag_us: Lags::of(&lags.commit).filter(|_| self.at >= self.run.workload.warmup),
        };
        self.lags.add(&lags);
        self.open.2.add(&lags);
        (self.at, self.counts) = (now, counts);
        self.close_interval_if_due();
        Ok(progress)
    }

    fn close_interval_if_due(&mut self) {
        let Workload { warmup, duration, .. } = self.run.workload;
        let (since, acked_before, lags) = &self.open;
        let end = Duration::from_nanos(self.timeline().end_ns());
        let is_due = self.at.as_secs() - since.as_secs() > duration.as_secs() / MAX_INTERVALS
            || (*since < end && end <= self.at);
        let is_warmup = since.as_secs_f64().round() < warmup.as_secs_f64();
        if !is_due && !is_warmup {
            return;
        }
        if !is_warmup {
            self.over_time.push(Interval {
                until_s: self.at.saturating_sub(warmup).as_secs_f64(),
                records_per_s: (self.counts.acked - acked_before) as f64
                    / (self.at - *since).as_secs_f64(),
                commit_lag_us: Lags::of(&lags.commit),
            });
        }
        self.open = (self.at, self.counts.acked, Histograms::default());
    }

    pub(crate) fn report(self, findings: Findings) -> Report {
        let (run, timeline, counts) = (self.run, self.timeline(), self.counts);
        let measured_s = timeline.end_ns().saturating_sub(timeline.warmup_ns) as f64 / 1e9;
        let records_per_s = counts.acked_while_measuring as f64 / measured_s.max(1e-9);
        let faults = check::judge(&findings.acked, &findings.checkers);
        let mut report = Report {
            run: format!("{:016x}", run.id),
            topic: run.workload.topic_stem(run.id),
            partitions: run.topics.partitions(),
            record_bytes: run.workload.record_bytes,
            measured_from_ms: timeline.measured_from_ms(),
            measured_s,
            sent: counts.sent,
            unsent: counts.unsent,
            acked: counts.acked,
            failed: counts.sent - counts.acked,
            consumed: counts.consumed,
            commits: counts.commits,
            lost: faults.lost,
            duplicated: faults.duplicated,
            reordered: faults.reordered,
            records_per_s,
            mb_per_s: records_per_s * run.workload.record_bytes as f64 / 1e6,
            ack_us: Lags::of(&self.lags.ack),
            commit_lag_us: Lags::of(&self.lags.commit),
            generator_cpu: findings.cpu_share,
            over_time: self.over_time,
            histograms: self.lags,
            ..Report::default()
        };
        report.warnings = warnings(run, findings, &report);
        report
    }
}

fn warnings(run: &Run, findings: Findings, report: &Report) -> Vec<String> {
    let (workload, mut warnings) = (&run.workload, Vec::new());
    if let Rate::PerSecond(rate) = workload.rate
        && !report.holds(rate.get())
    {
        let reached = report.records_per_s;
        warnings.push(format!("could not hold the rate: {reached:.0} of {rate} a second"));
    }
    if report.unsent > 0 {
        let unsent = report.unsent;
        warnings.push(format!("{unsent} records were due and never sent: lags are lower bounds"));
    }
    if findings.cpu_share > BUSY_THREAD {
        warnings.push(format!(
            "the generator was the bottleneck: a thread of it was {:.0}% busy; try more --threads \
             and --producers",
            findings.cpu_share * 100.0
        ));
    }
    let is_other =
        |wanted: u32| run.topics.all().iter().find(|(_, it)| it.len() != wanted as usize);
    if let Some((name, numbers)) = workload.partitions.and_then(is_other) {
        warnings.push(format!("{name} exists, and its {} partitions were used", numbers.len()));
    }
    if workload.consumers == 0 {
        warnings.push("with no consumer, nothing was checked".to_owned());
    }
    warnings.extend(findings.first_failure.map(|cause| format!("a delivery failed: {cause}")));
    warnings.extend(findings.failed_commit.map(|cause| format!("a commit failed: {cause}")));
    warnings
}

fn histogram_error(workload: &Workload, cause: io::Error) -> BenchError {
    BenchError::Histogram { path: workload.histogram.clone().unwrap_or_default(), cause }
}
