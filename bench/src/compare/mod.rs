//! `chiplog bench compare`: the same workloads against Chiplog, in both protocols, and Kafka.
//!
//! Chiplog is started afresh for each turn. Kafka needs a minute to warm up, so one cluster serves
//! all rows of its size, and idles during Chiplog's turns. A turn that fails is a result, and the
//! run goes on. Dropping the run ends every process that it started, and deletes their data.

mod chart;
mod cluster;
mod column;
mod launch;
mod ledger;
mod load;
mod machine;
mod plots;
mod process;
mod results;
mod rows;
mod running;
mod scenarios;
mod table;
mod tls;
mod turn;

use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fs, io};

use tokio::signal::unix::{SignalKind, signal};

use self::cluster::Cluster;
use self::column::Column;
use self::launch::Kafka;
use self::ledger::Ledger;
use self::results::Results;
use self::rows::Row;
pub use self::running::RunningCluster;
use self::running::Scratch;
use self::turn::Timing;
pub use self::turn::Turn;
use crate::BenchError;

const MAX_TURNS: u32 = 100;
const MAX_TIME: Duration = Duration::from_secs(3600);

type Result<T> = std::result::Result<T, BenchError>;

pub struct Options {
    /// Names of rows, or of groups of them. With none, all that the kind of run has.
    pub workloads: Vec<String>,
    /// Kafka's jars, or a distribution of it.
    pub kafka: Option<PathBuf>,
    /// Adds a column for Chiplog with TLS on every listener.
    pub with_tls: bool,
    /// With any, no broker is started.
    pub targets: Vec<RunningCluster>,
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
        let count = |holds: fn(&Turn) -> bool| self.turns.iter().filter(|it| holds(it)).count();
        // A consumer that finds its records gone ends the generator, which then has no report.
        let is_unchecked = |turn: &Turn| turn.failure.is_some() && !turn.is_of_own_kafka();
        match (count(Turn::has_fault), count(is_unchecked)) {
            (0, 0) => None,
            (0, count) => Some(format!("{count} turns did not finish, so records may be lost")),
            (count, _) => Some(format!("records were lost, doubled or reordered in {count} turns")),
        }
    }
}

/// Calls `note` with a line for each step. SIGINT, SIGTERM and SIGHUP end it with an error.
pub async fn run(options: Options, note: impl Fn(String)) -> Result<Comparison> {
    let mut interrupt = signal(SignalKind::interrupt())?;
    let (mut terminate, mut hangup) =
        (signal(SignalKind::terminate())?, signal(SignalKind::hangup())?);
    let scratch = Scratch::default();
    tokio::select! {
        biased;
        _ = interrupt.recv() => {}
        _ = terminate.recv() => {}
        _ = hangup.recv() => {}
        comparison = compare(&options, &scratch, &note) => return comparison,
    }
    scratch.delete().await.into_iter().for_each(note);
    Err(BenchError::Interrupted)
}

async fn compare(
    options: &Options,
    scratch: &Scratch,
    note: &dyn Fn(String),
) -> Result<Comparison> {
    let (turns, timing) = plan(options)?;
    let starts_brokers = options.targets.is_empty();
    let rows = rows::select(&options.workloads, options.is_quick || !starts_brokers)?;
    running::check(&options.targets, &rows).await?;
    let kafka = options.kafka.as_deref().map(Kafka::find).transpose()?;
    let ledger = Ledger::open(options, timing, kafka.as_ref())?;
    let columns = Column::shown(&options.targets, kafka.is_some(), options.with_tls);
    let mut schedule = Vec::new();
    for row in &rows {
        for turn in 1..=turns {
            let variants = columns.iter().flat_map(|column| column.variants_for(row));
            schedule.extend(variants.map(|column| (*row, turn, column)));
        }
    }
    let mut left = schedule.clone();
    let is_settled = |turn: &Turn| turn.failure.is_none() || turn.has_fault();
    left.retain(|(row, turn, column)| !ledger.find(row, *turn, *column).is_some_and(is_settled));
    if left.len() < schedule.len() {
        let saved = schedule.len() - left.len();
        note(format!("{saved} of {} turns are saved; --fresh runs them again", schedule.len()));
    }
    left.sort_by_key(|(row, ..)| row.place_in_run());
    let needed_bytes = left.iter().map(|(row, ..)| row.needed_bytes(timing)).max();
    machine::check_free_space(&options.dir, needed_bytes.filter(|_| starts_brokers).unwrap_or(0))?;

    let mut stage = Stage { options, timing, scratch, note, warm_kafka: None, kafka, ledger };
    for (place, (row, turn, column)) in left.iter().enumerate() {
        let mut later = left[place + 1..].iter();
        let next_of_kafka = later.find(|(.., column)| column.is_kafka());
        let keeps_kafka = next_of_kafka.is_some_and(|(next, ..)| next.shares_kafka_with(row));
        let turn = stage.take_turn(row, *turn, *column, keeps_kafka).await?;
        note(format!("[{}/{}] {}", place + 1, left.len(), table::summary(&turn, *column)));
        if !starts_brokers && place + 1 < left.len() {
            running::outwait_deletion(row).await;
        }
    }
    let saved =
        schedule.iter().filter_map(|(row, turn, column)| stage.ledger.find(row, *turn, *column));
    let all: Vec<_> = saved.cloned().collect();
    let results = Results { rows: &rows, columns: &columns, turns: &all };
    let kafka_version = stage.kafka.as_ref().map(|it| &*it.version);
    let heading = table::heading(turns, timing, &columns, kafka_version);
    let markdown = format!("{heading}\n\n{}", table::render(&results));
    let dir = options.dir.display();
    write_out(&options.dir, &results, &markdown)
        .map_err(|error| failure(format_args!("cannot write the results into {dir}: {error}")))?;
    if !starts_brokers {
        // Nothing tells us when such a cluster has changed, so only an unfinished run resumes.
        stage.ledger.clear()?;
    }
    note(format!("results.md, results.json and plots/ are in {dir}"));
    Ok(Comparison { markdown, turns: all })
}

fn write_out(dir: &Path, results: &Results, markdown: &str) -> io::Result<()> {
    fs::write(dir.join("results.md"), format!("{markdown}\n"))?;
    fs::write(dir.join("results.json"), serde_json::to_vec(results.turns)?)?;
    fs::create_dir_all(dir.join("plots"))?;
    for old in fs::read_dir(dir.join("plots"))? {
        let old = old?;
        if old.file_name().to_str().is_some_and(plots::is_name_of_one) {
            fs::remove_file(old.path())?;
        }
    }
    plots::draw(results)
        .iter()
        .try_for_each(|(name, svg)| fs::write(dir.join("plots").join(name), svg))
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
    scratch: &'a Scratch,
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
        column: Column<'_>,
        keeps_kafka: bool,
    ) -> Result<Turn> {
        if let Column::Running(cluster) = column {
            let mut turn = Turn::new(row, number, column);
            let place = (&*self.options.chiplog, self.ledger.data_dir());
            let played = running::play(cluster, place, self.scratch, row, self.timing, &mut turn);
            turn.failure = played.await.err().map(|error| error.to_string());
            self.scratch.delete().await.into_iter().for_each(self.note);
            return self.ledger.save(turn.clone(), column).map(|()| turn);
        }
        let mut cluster = if column.is_kafka() {
            match self.kafka_for(row).await {
                Err(BenchError::Unfinished(why)) => {
                    let turn = Turn { failure: Some(why), ..Turn::new(row, number, column) };
                    return self.ledger.save(turn.clone(), column).map(|()| turn);
                }
                started => started?,
            }
        } else {
            let dir = self.ledger.data_dir().join("chiplog");
            Cluster::of_chiplog(
                &self.options.chiplog,
                dir,
                row,
                self.timing,
                column == Column::ChiplogTls,
            )?
        };
        let turn = turn::take(&mut cluster, row, number, column, self.timing).await?;
        self.ledger.save(turn.clone(), column)?;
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
            scenarios::warm_up(&mut cluster, row, time).await?;
        }
        Ok(cluster)
    }
}

fn failure(message: impl std::fmt::Display) -> BenchError {
    BenchError::Unfinished(message.to_string())
}
