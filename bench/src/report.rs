//! What a run tells: a line each second, and a table or JSON at the end.

use std::fmt;

use hdrhistogram::Histogram;
use serde::{Deserialize, Serialize};

use crate::backlog::Drain;
use crate::meter::Histograms;

const HELD_RATE: f64 = 0.98;

/// In microseconds.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Lags {
    pub p50: u64,
    pub p99: u64,
    pub p999: u64,
    pub max: u64,
}

impl Lags {
    /// `None` without a sample.
    pub(crate) fn of(lags_ns: &Histogram<u64>) -> Option<Self> {
        let at = |quantile| (lags_ns.value_at_quantile(quantile) + 500) / 1000;
        (!lags_ns.is_empty()).then(|| Self {
            p50: at(0.5),
            p99: at(0.99),
            p999: at(0.999),
            max: at(1.0),
        })
    }

    pub(crate) fn tabulate(f: &mut fmt::Formatter<'_>, rows: &[(&str, Self)]) -> fmt::Result {
        writeln!(f, "{:<16}{:>10}{:>10}{:>10}", "milliseconds", "p50", "p99", "max")?;
        rows.iter().try_for_each(|(name, lags)| {
            let [p50, p99, max] = [lags.p50, lags.p99, lags.max].map(|us| us as f64 / 1e3);
            writeln!(f, "{name:<16}{p50:>10.1}{p99:>10.1}{max:>10.1}")
        })
    }
}

/// The latest second.
#[derive(Clone, Copy, Debug)]
pub enum Progress {
    Backlog {
        percent: u64,
    },
    Load {
        second: u64,
        is_warmup: bool,
        acked_per_s: f64,
        consumed_per_s: f64,
        commit_lag_us: Option<Lags>,
    },
}

impl fmt::Display for Progress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Backlog { percent } => write!(f, "writing the backlog: {percent}%"),
            Self::Load { second, is_warmup, acked_per_s: acked, consumed_per_s, commit_lag_us } => {
                write!(f, "{second:>4} s {acked:>9.0} acked/s {consumed_per_s:>9.0} consumed/s")?;
                match commit_lag_us.map(|lags| (ms(lags.p50), ms(lags.p99))) {
                    Some((p50, p99)) => write!(f, "   commit lag p50 {p50:.3} ms, p99 {p99:.3} ms"),
                    None if is_warmup => write!(f, "   warming up"),
                    None => Ok(()),
                }
            }
        }
    }
}

/// A part of a run, from the end of the one before.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Interval {
    /// Since the warm-up.
    pub(crate) until_s: f64,
    pub(crate) records_per_s: f64,
    pub(crate) commit_lag_us: Option<Lags>,
}

/// The counts cover the whole run. Rates and lags leave out the warm-up.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Report {
    /// Random. A merged report has several, with `+` between.
    pub run: String,
    pub topic: String,
    /// Of all topics.
    pub partitions: u32,
    pub record_bytes: usize,
    /// Since 1970.
    pub measured_from_ms: u64,
    pub measured_s: f64,
    pub sent: u64,
    /// Due, and never sent. The lags include how late each was by the end.
    pub unsent: u64,
    pub acked: u64,
    /// Sent, and refused or never acknowledged.
    pub failed: u64,
    /// By all groups together.
    pub consumed: u64,
    pub commits: u64,
    pub lost: u64,
    pub duplicated: u64,
    pub reordered: u64,
    pub records_per_s: f64,
    pub mb_per_s: f64,
    pub ack_us: Option<Lags>,
    pub commit_lag_us: Option<Lags>,
    /// The share of one core that the busiest thread of the generator took under load.
    pub generator_cpu: f64,
    pub backlog: Option<Drain>,
    pub warnings: Vec<String>,
    pub(crate) over_time: Vec<Interval>,
    pub(crate) histograms: Histograms,
    #[serde(skip)]
    pub(crate) was_interrupted: bool,
    /// A warning of what could not be deleted.
    #[serde(skip)]
    pub(crate) left_behind: Option<String>,
}

impl Report {
    pub(crate) fn holds(&self, rate: u64) -> bool {
        self.records_per_s >= rate as f64 * HELD_RATE
    }

    /// Why the run counts as failed, if it does.
    pub fn fault(&self) -> Option<String> {
        let Self { lost, duplicated, reordered, failed, .. } = self;
        (lost | duplicated | reordered | failed > 0).then(|| {
            format!(
                "{lost} records were lost, {duplicated} duplicated, {reordered} reordered and \
                 {failed} never acknowledged"
            )
        })
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { sent, unsent, acked, consumed, lost, duplicated, reordered, .. } = self;
        writeln!(
            f,
            "records     {sent} sent, {unsent} unsent, {acked} acked, {consumed} consumed"
        )?;
        writeln!(f, "faults      {lost} lost, {duplicated} duplicated, {reordered} reordered")?;
        writeln!(f, "throughput  {:.0} records/s, {:.1} MB/s", self.records_per_s, self.mb_per_s)?;
        if self.commits > 0 {
            writeln!(f, "commits     {}", self.commits)?;
        }
        if let Some(Drain { mb, drained_s, mb_per_s, .. }) = self.backlog {
            writeln!(f, "backlog     {mb:.0} MB read in {drained_s:.2} s, {mb_per_s:.1} MB/s")?;
        }
        write!(f, "\nlag in ms  {:>10} {:>10} {:>10} {:>10}", "p50", "p99", "p99.9", "max")?;
        let draining = self.backlog.map(|drain| (" draining", drain.commit_lag_us));
        let rows = [("ack", self.ack_us), ("commit", self.commit_lag_us)];
        for (name, lags) in rows.into_iter().chain(draining) {
            write!(f, "\n{name:<10}")?;
            let lags_us = lags.map(|lags| [lags.p50, lags.p99, lags.p999, lags.max]);
            for column in 0..4 {
                match lags_us {
                    Some(lags_us) => write!(f, " {:>10.3}", ms(lags_us[column]))?,
                    None => write!(f, " {:>10}", "-")?,
                }
            }
        }
        Ok(())
    }
}

fn ms(time_us: u64) -> f64 {
    time_us as f64 / 1000.0
}
