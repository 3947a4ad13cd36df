//! `chiplog bench compare`: the same workloads against Chiplog, in both protocols, and Kafka.
//!
//! Chiplog is started afresh for each turn. Kafka needs a minute to warm up, so one cluster serves
//! all rows of its size, and idles during Chiplog's turns. A turn that fails is a result, and the
//! run goes on. Dropping the run ends every process that it started, and deletes their data.

mod cluster;
mod launch;
mod ledger;
mod load;
mod machine;
mod process;
mod rows;
mod scenarios;
mod table;
mod turn;

use std::path::PathBuf;
use std::time::Duration;

use tokio::signal::unix::{SignalKind, signal};

use self::cluster::Cluster;
use self::launch::Kafka;
use self::ledger::Ledger;
use self::rows::Row;
pub use self::turn::Turn;
use self::turn::{Column, Timing};
use crate::BenchError;

const MAX_TURNS: u32 = 100;
const MAX_TIME: Duration = Duration::from_secs(3600);

type Result<T> = std::result::Result<T, BenchError>;

pub struct Options {
    /// Names of rows, or of groups of them. With none, all that the kind of run has.
    pub workloads: Vec<String>,
    /// Kafka's jars, or a distribution of it.
    pub kafka: Option<PathBuf>,
    /// The `chiplog` binary, which is both broker and generator.
    pub chiplog: PathBuf,
    pub dir: PathBuf,
    pub is_quick: bool,
    /// Forgets the saved turns.
    pub is_fresh: bool,
    /// Unless set, these three depend on `is_quick`.
    pub turns: Option<u32>,
    pub warmup: Option<Duration>,
    pub duration: Option<Duration>,
    pub kafka_warmup: Duration,
}

pub struct Comparison {
    pub turns: Vec<Turn>,
    pub markdown: String,
}

impl Comparison {
    /// Why the run counts as failed, if it does. A broker that is slow is a result, not a fault.
    pub fn fault(&self) -> Option<String> {
        let count = self.turns.iter().filter(|turn| turn.has_fault()).count();
        (count > 0).then(|| format!("records were lost, doubled or reordered in {count} turns"))
    }
}

/// Calls `note` with a line for each step. SIGINT, SIGTERM and SIGHUP end it with an error.
pub async fn run(options: Options, note: impl Fn(String)) -> Result<Comparison> {
    let mut interrupt = signal(SignalKind::interrupt())?;
    let (mut terminate, mut hangup) =
        (signal(SignalKind::terminate())?, signal(SignalKind::hangup())?);
    tokio::select! {
        biased;
        _ = interrupt.recv() => {}
        _ = terminate.recv() => {}
        _ = hangup.recv() => {}
        comparison = compare(&options, &note) => return comparison,
    }
    Err(BenchError::Interrupted)
}

async fn compare(options: &Options, note: &dyn Fn(String)) -> Result<Comparison> {
    let (turns, timing) = plan(options)?;
    let rows = rows::select(&options.workloads, options.is_quick)?;
    let kafka = options.kafka.as_deref().map(Kafka::find).transpose()?;
    let ledger = Ledger::open(options, timing, kafka.as_ref())?;
    let mut schedule = Vec::new();
    for row in &rows {
        let columns = Column::of(row, kafka.is_some());
        schedule
            .extend((1..=turns).flat_map(|turn| columns.iter().map(move |it| (*row, turn, *it))));
    }
    let mut left = schedule.clone();
    left.retain(|(row, turn, column)| ledger.find(row, *turn, *column).is_none());
    if left.len() < schedule.len() {
        let saved = schedule.len() - left.len();
        note(format!("{saved} of {} turns are saved; --fresh runs them again", schedule.len()));
    }
    left.sort_by_key(|(row, ..)| row.place_in_run());
    let needed_bytes = left.iter().map(|(row, ..)| row.needed_bytes(timing)).max();
    machine::check_free_space(&options.dir, needed_bytes.unwrap_or(0))?;

    let mut stage = Stage { options, timing, note, warm_kafka: None, kafka, ledger };
    for (place, (row, turn, column)) in left.iter().enumerate() {
        let mut later = left[place + 1..].iter();
        let next_of_kafka = later.find(|(.., column)| column.is_kafka());
        let keeps_kafka = next_of_kafka.is_some_and(|(next, ..)| next.shares_kafka_with(row));
        let turn = stage.take_turn(row, *turn, *column, keeps_kafka).await?;
        note(format!("[{}/{}] {}", place + 1, left.len(), table::summary(&turn)));
    }
    let saved =
        schedule.iter().filter_map(|(row, turn, column)| stage.ledger.find(row, *turn, *column));
    let all: Vec<_> = saved.cloned().collect();
    let heading = table::heading(turns, timing, stage.kafka.as_ref().map(|it| &*it.version));
    Ok(Comparison { markdown: format!("{heading}\n\n{}", table::render(&rows, &all)), turns: all })
}

fn plan(options: &Options) -> Result<(u32, Timing)> {
    let (turns, warmup_s, duration_s) = if options.is_quick { (1, 2, 10) } else { (3, 5, 30) };
    let turns = options.turns.unwrap_or(turns);
    let warmup = options.warmup.unwrap_or(Duration::from_secs(warmup_s));
    let duration = options.duration.unwrap_or(Duration::from_secs(duration_s));
    let problem = if !(1..=MAX_TURNS).contains(&turns) {
        format!("--turns is {turns}, and must be from 1 to {MAX_TURNS}")
    } else if duration.as_millis() == 0 {
        "--duration must be at least 1ms".to_owned()
    } else if warmup.max(duration).max(options.kafka_warmup) > MAX_TIME {
        "--warmup, --duration and --kafka-warmup must each be at most an hour".to_owned()
    } else {
        return Ok((turns, Timing { warmup, duration, is_quick: options.is_quick }));
    };
    Err(BenchError::InvalidWorkload(problem))
}

/// What lasts from one turn to the next.
struct Stage<'a> {
    options: &'a Options,
    timing: Timing,
    note: &'a dyn Fn(String),
    /// Before the ledger, which deletes the data when it is dropped.
    warm_kafka: Option<Cluster>,
    kafka: Option<Kafka>,
    ledger: Ledger,
}

impl Stage<'_> {
    async fn take_turn(
        &mut self,
        row: &Row,
        number: u32,
        column: Column,
        keeps_kafka: bool,
    ) -> Result<Turn> {
        let mut cluster = if column.is_kafka() {
            match self.kafka_for(row).await {
                Err(BenchError::Unfinished(why)) => {
                    let turn = Turn { failure: Some(why), ..Turn::new(row, number, column) };
                    return self.ledger.save(turn.clone()).map(|()| turn);
                }
                started => started?,
            }
        } else {
            let dir = self.ledger.data_dir().join("chiplog");
            Cluster::of_chiplog(&self.options.chiplog, dir, row, self.timing)?
        };
        let turn = turn::take(&mut cluster, row, number, column, self.timing).await?;
        self.ledger.save(turn.clone())?;
        if column.is_kafka() && keeps_kafka && turn.failure.is_none() {
            match cluster.tidy().await {
                Ok(()) => self.warm_kafka = Some(cluster),
                Err(error) => (self.note)(format!("Kafka will be started afresh: {error}")),
            }
        }
        Ok(turn)
    }

    async fn kafka_for(&mut self, row: &Row) -> Result<Cluster> {
        if let Some(warm) = self.warm_kafka.take() {
            return Ok(warm);
        }
        let kafka = self.kafka.as_ref().expect("only then has it a column");
        let dir = self.ledger.data_dir().join("kafka");
        let mut cluster = Cluster::of_kafka(&self.options.chiplog, kafka, dir, row).await?;
        if !row.starts_cold() {
            let time = self.options.kafka_warmup;
            (self.note)(format!(
                "starting a Kafka cluster of {}, and warming it up for {time:?}",
                row.brokers
            ));
            cluster.start().await?;
            scenarios::warm_up(&mut cluster, time).await?;
        }
        Ok(cluster)
    }
}

fn failure(message: impl std::fmt::Display) -> BenchError {
    BenchError::Unfinished(message.to_string())
}
