//! One turn: one row against one broker, with the state of the machine beside it.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::cluster::Cluster;
use super::column::Column;
use super::machine::{self, Ticks};
use super::rows::Row;
use super::{Result, scenarios};
use crate::{Lags, Report};

/// Above this, the host is busy and a turn's lags mean little.
const BUSY_STEAL_PERCENT: f64 = 3.0;
/// Below this share of its rate, a broker cannot keep up.
const KEPT_UP: f64 = 0.95;

#[derive(Clone, Copy, Debug)]
pub(super) struct Timing {
    pub(super) warmup: Duration,
    pub(super) duration: Duration,
    pub(super) is_quick: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Turn {
    pub(super) workload: String,
    /// The key of its column.
    pub(super) broker: String,
    pub(super) turn: u32,
    /// Each name ends in its unit.
    pub(super) figures: BTreeMap<String, f64>,
    pub(super) fell_behind: bool,
    /// Why it did not finish.
    pub(super) failure: Option<String>,
    pub(super) report: Option<Report>,
}

impl Turn {
    pub(super) fn new(row: &Row, turn: u32, column: Column) -> Self {
        let (workload, broker) = (row.name.to_owned(), column.key().to_owned());
        let (figures, fell_behind, failure, report) = Default::default();
        Self { workload, broker, turn, figures, fell_behind, failure, report }
    }

    pub(super) fn is_of(&self, row: &Row, column: Column) -> bool {
        self.workload == row.name && self.broker == column.key()
    }

    pub(super) fn is_of_own_kafka(&self) -> bool {
        [Column::Kafka, Column::KafkaFourFetchers].iter().any(|it| it.key() == self.broker)
    }

    /// Takes its figures from the run of a steady load.
    pub(super) fn set_report(&mut self, row: &Row, report: Report) {
        if let Some(rate) = row.load.rate {
            self.fell_behind =
                report.unsent > 0 || report.records_per_s < f64::from(rate) * KEPT_UP;
            let lags = report.backlog.map_or(report.commit_lag_us, |drain| drain.commit_lag_us);
            if let Some(Lags { p50, p99, p999, max }) = lags {
                let named = [("p50_ms", p50), ("p99_ms", p99), ("p999_ms", p999), ("max_ms", max)];
                named.into_iter().for_each(|(name, lag_us)| self.set(name, lag_us as f64 / 1e3));
            }
        } else {
            self.set("mb_per_s", report.mb_per_s);
            self.set("records_per_s", report.records_per_s);
        }
        report.backlog.iter().for_each(|drain| self.set("backlog_mb_per_s", drain.mb_per_s));
        self.report = Some(report);
    }

    /// For a run whose figures do not count.
    pub(super) fn keep_if_faulty(&mut self, report: Report) {
        if report.fault().is_some() && !self.has_fault() {
            self.report = Some(report);
        }
    }

    pub(super) fn set(&mut self, figure: &str, value: f64) {
        self.figures.insert(figure.to_owned(), value);
    }

    pub(super) fn get(&self, figure: &str) -> Option<f64> {
        self.figures.get(figure).copied()
    }

    pub(super) fn is_busy(&self) -> bool {
        self.get("steal_percent") > Some(BUSY_STEAL_PERCENT)
    }

    pub(super) fn reports(&self, holds: fn(&Report) -> bool) -> bool {
        self.report.as_ref().is_some_and(holds)
    }

    pub(super) fn has_fault(&self) -> bool {
        self.reports(|it| it.lost + it.duplicated + it.reordered > 0)
    }
}

/// What goes wrong with the brokers is part of the result. An error is the machine's.
pub(super) async fn take(
    cluster: &mut Cluster,
    row: &Row,
    number: u32,
    column: Column<'_>,
    timing: Timing,
) -> Result<Turn> {
    // What earlier turns left in the page cache must not be written during this one.
    rustix::fs::syncfs(std::fs::File::open(&cluster.dir)?).map_err(std::io::Error::from)?;
    let mut turn = Turn::new(row, number, column);
    turn.figures = machine::probe(&cluster.chiplog, &cluster.dir, row.load.rate.is_none()).await?;
    cluster.speaks_kafka = !matches!(column, Column::ChiplogNative | Column::ChiplogTls);
    let before = Ticks::now()?;
    let played = async {
        cluster
            .set_replica_fetchers(if column == Column::KafkaFourFetchers { 4 } else { 1 })
            .await?;
        scenarios::play(cluster, row, timing, &mut turn).await
    };
    turn.failure = played.await.err().map(|error| error.to_string());
    turn.set("steal_percent", Ticks::now()?.steal_percent_since(&before));
    Ok(turn)
}
