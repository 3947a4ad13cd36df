//! One turn: one row against one broker, with the state of the machine beside it.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::cluster::Cluster;
use super::machine::{self, Ticks};
use super::rows::{Kind, Row};
use super::{Result, scenarios};
use crate::Report;

/// Above this, the host is busy and a turn's lags mean little.
const BUSY_STEAL_PERCENT: f64 = 3.0;

#[derive(Clone, Copy, Debug)]
pub(super) struct Timing {
    pub(super) warmup: Duration,
    pub(super) duration: Duration,
    pub(super) is_quick: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Column {
    ChiplogNative,
    ChiplogKafka,
    Kafka,
    KafkaFourFetchers,
}

impl Column {
    pub(super) fn of(row: &Row, has_kafka: bool) -> Vec<Self> {
        let columns = [
            (Self::ChiplogNative, true),
            // A start and a footprint do not depend on the protocol.
            (Self::ChiplogKafka, !row.starts_cold()),
            (Self::Kafka, has_kafka),
            (Self::KafkaFourFetchers, has_kafka && row.kind == Kind::Replication),
        ];
        columns.into_iter().filter_map(|(column, applies)| applies.then_some(column)).collect()
    }

    pub(super) fn is_kafka(self) -> bool {
        matches!(self, Self::Kafka | Self::KafkaFourFetchers)
    }

    pub(super) fn title(self) -> &'static str {
        match self {
            Self::ChiplogNative => "Chiplog",
            Self::ChiplogKafka => "Chiplog, Kafka's protocol",
            Self::Kafka => "Kafka",
            Self::KafkaFourFetchers => "Kafka, 4 fetchers",
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Turn {
    pub(super) workload: String,
    pub(super) broker: Column,
    pub(super) turn: u32,
    /// Each name ends in its unit.
    pub(super) figures: BTreeMap<String, f64>,
    pub(super) fell_behind: bool,
    /// Why it did not finish.
    pub(super) failure: Option<String>,
    pub(super) report: Option<Report>,
}

impl Turn {
    pub(super) fn new(row: &Row, turn: u32, broker: Column) -> Self {
        let (figures, fell_behind, failure, report) = Default::default();
        Self { workload: row.name.to_owned(), broker, turn, figures, fell_behind, failure, report }
    }

    /// For a run whose figures do not count.
    pub(super) fn keep_if_faulty(&mut self, report: Report) {
        if report.fault().is_some() {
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

    pub(super) fn has_fault(&self) -> bool {
        self.report.as_ref().is_some_and(|it| it.lost + it.duplicated + it.reordered > 0)
    }
}

/// What goes wrong with the brokers is part of the result. An error is the machine's.
pub(super) async fn take(
    cluster: &mut Cluster,
    row: &Row,
    number: u32,
    column: Column,
    timing: Timing,
) -> Result<Turn> {
    // What earlier turns left in the page cache must not be written during this one.
    rustix::fs::syncfs(std::fs::File::open(&cluster.dir)?).map_err(std::io::Error::from)?;
    let mut turn = Turn::new(row, number, column);
    turn.figures = machine::probe(&cluster.chiplog, &cluster.dir, row.load.rate.is_none()).await?;
    cluster.speaks_kafka = column != Column::ChiplogNative;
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
