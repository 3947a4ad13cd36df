//! `chiplog bench`

mod compare;
mod groups;
mod merge;
mod transactions;

use std::fmt::Display;
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use chiplog_bench::{BenchError, Rate, Report, Spread, Target, Workload};
use chiplog_client::{Acks, Compression, ErrorKind};

use crate::client_options::{ClientOptions, ClientSettings, block_on};
use crate::failure::Failure;
use crate::{output, values};

#[derive(clap::Args)]
// `compare` starts its own brokers, so the client options are not handed down to it.
#[command(args_conflicts_with_subcommands = true, mut_args(|arg| arg.global(false)))]
pub(crate) struct Args {
    #[command(subcommand)]
    command: Option<Command>,
    /// With kafka, --bootstrap names Kafka listeners, by default 127.0.0.1:9092
    #[arg(long, default_value = "native")]
    protocol: Protocol,
    /// Made if it is missing, and kept [default: a new one, deleted afterwards]
    #[arg(long, value_name = "NAME")]
    topic: Option<String>,
    /// How many topics share the load. Above 1, each name ends in a number
    #[arg(long, value_name = "N", default_value_t = 1)]
    topics: usize,
    /// Of each new topic [default: 16]
    #[arg(long, value_name = "N")]
    partitions: Option<u32>,
    /// Of a new topic [default: the broker's]
    #[arg(long, value_name = "N")]
    replication_factor: Option<u16>,
    /// A setting of a new topic
    #[arg(long, value_name = "KEY=VALUE", value_parser = values::key_value)]
    config: Vec<(String, String)>,
    /// [default: all]
    #[arg(long, value_name = "0|1|all", value_parser = values::acks, allow_negative_numbers = true)]
    acks: Option<Acks>,
    /// The size of each value, at least 28
    #[arg(long, value_name = "N", default_value_t = 1024)]
    record_bytes: usize,
    /// Records a second, of all producers together. find searches for the highest that holds --p99
    #[arg(long, value_name = "N|max|find", default_value = "10000", value_parser = pace)]
    rate: Pace,
    /// The commit lag that --rate find must hold
    #[arg(long, value_name = "TIME", value_parser = values::duration)]
    p99: Option<Duration>,
    /// What decides a record's partition [default: record, or batch at --rate max]
    #[arg(long, value_name = "record|batch|key")]
    spread: Option<Spread>,
    /// [default: 0ms, or 1ms at --rate max]
    #[arg(long, value_name = "TIME", value_parser = values::duration)]
    linger: Option<Duration>,
    /// [default: 131072]
    #[arg(long, value_name = "N")]
    batch_bytes: Option<usize>,
    /// none, gzip, snappy, lz4 or zstd [default: none]
    #[arg(long, value_name = "CODEC")]
    compression: Option<Compression>,
    /// Each has its own connections and producer id
    #[arg(long, value_name = "N", default_value_t = 1)]
    producers: usize,
    /// Of each group. They share the partitions out
    #[arg(long, value_name = "N", default_value_t = 1)]
    consumers: usize,
    /// Each reads every record, and commits as it goes [default: one reading, with no commits]
    #[arg(long, value_name = "N")]
    groups: Option<usize>,
    /// Write this much first, and read it while the load goes on
    #[arg(long, value_name = "SIZE", value_parser = values::size)]
    backlog: Option<u64>,
    /// Consumers get up to half [default: 1, or 2 for several producers at --rate max]
    #[arg(long, value_name = "N")]
    threads: Option<usize>,
    /// Set up, and then wait until this time, such as 2026-01-31T12:00:00Z
    #[arg(long, value_name = "TIME", value_parser = values::timestamp)]
    start_at: Option<i64>,
    /// How long to send before measuring [default: 5s, or 2s for each trial of --rate find]
    #[arg(long, value_name = "TIME", value_parser = values::duration)]
    warmup: Option<Duration>,
    /// How long to measure [default: 30s, or 10s for each trial of --rate find]
    #[arg(long, value_name = "TIME", value_parser = values::duration)]
    duration: Option<Duration>,
    /// Write each second's lags in HdrHistogram's log format
    #[arg(long, value_name = "FILE")]
    histogram: Option<PathBuf>,
    #[command(flatten)]
    client: ClientOptions,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Start Chiplog and Kafka, run the same workloads on each, and print them side by side
    Compare(compare::Args),
    /// Measure how long consumer groups take to rebalance, and how fast they commit
    Groups(groups::Args),
    /// Measure transactions a second, and the time of a commit
    Transactions(transactions::Args),
    /// Add up the reports of several load machines
    Merge(merge::Args),
}

#[derive(Clone, Copy, PartialEq)]
enum Pace {
    Given(Rate),
    Find,
}

fn pace(text: &str) -> Result<Pace, &'static str> {
    if text.eq_ignore_ascii_case("find") { Ok(Pace::Find) } else { text.parse().map(Pace::Given) }
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Protocol {
    Native,
    Kafka,
}

impl Protocol {
    fn target(self, settings: &ClientSettings) -> Target {
        match self {
            Self::Native => Target::Native(settings.client()),
            Self::Kafka => Target::Kafka(settings.kafka()),
        }
    }
}

pub(crate) fn run(args: Args) -> Result<(), Failure> {
    match args.command {
        Some(Command::Compare(args)) => return compare::run(args),
        Some(Command::Groups(args)) => return groups::run(args),
        Some(Command::Transactions(args)) => return transactions::run(args),
        Some(Command::Merge(args)) => return merge::run(args),
        None => {}
    }
    let (settings, json, p99) = (args.client.settings()?, args.client.json, args.p99);
    if (args.rate == Pace::Find) != p99.is_some() {
        return Err(Failure::usage(
            "--rate find and --p99 go together, as in --rate find --p99 5ms",
        ));
    }
    let target = args.protocol.target(&settings);
    let workload = workload(args, &settings);
    block_on(async {
        let Some(p99) = p99 else {
            let report = chiplog_bench::run(target, workload, output::note).await;
            return report.map_err(failure).and_then(|report| print(&report, &report, json));
        };
        let found = chiplog_bench::find_rate(target, workload, p99, output::note).await;
        let found = found.map_err(failure)?;
        print(&found, &found.report, json)?;
        found
            .found_rate
            .map(drop)
            .ok_or(Failure::new(format_args!("no rate held a p99 of {p99:?}")))
    })
}

fn text_of(result: &(impl Display + serde::Serialize), json: bool) -> serde_json::Result<String> {
    if json { serde_json::to_string(result) } else { Ok(result.to_string()) }
}

/// Prints `result`, and fails if its `report` has a fault.
fn print(
    result: &(impl Display + serde::Serialize),
    report: &Report,
    json: bool,
) -> Result<(), Failure> {
    report.warnings.iter().for_each(|warning| output::note(format_args!("warning: {warning}")));
    let printed = output::line(text_of(result, json)?);
    // A closed pipe must not hide a lost record.
    report.fault().map_or_else(|| Ok(printed?), |fault| Err(Failure::new(fault)))
}

fn workload(args: Args, settings: &ClientSettings) -> Workload {
    let (rate, warmup_s, duration_s) = match args.rate {
        Pace::Given(rate) => (rate, 5, 30),
        // Each trial sets its own rate.
        Pace::Find => (Rate::Max, 2, 10),
    };
    let is_full_speed = args.rate == Pace::Given(Rate::Max);
    let since_1970 = |millis: i64| SystemTime::UNIX_EPOCH + Duration::from_millis(millis as u64);
    Workload {
        topic: args.topic,
        topics: args.topics,
        partitions: args.partitions,
        replication_factor: args.replication_factor,
        configs: args.config,
        acks: args.acks.or(settings.acks).unwrap_or_default(),
        compression: args.compression.or(settings.compression).unwrap_or_default(),
        record_bytes: args.record_bytes,
        rate,
        spread: args.spread,
        linger: args.linger.or(settings.linger),
        batch_bytes: args.batch_bytes.or(settings.batch_bytes).unwrap_or(128 << 10),
        buffer_bytes: settings.buffer_bytes,
        credit_bytes: settings.credit_bytes,
        delivery_timeout: settings.delivery_timeout,
        producers: args.producers,
        consumers: args.consumers,
        groups: args.groups.unwrap_or(0),
        backlog_bytes: args.backlog,
        threads: args.threads.unwrap_or(if is_full_speed { args.producers.min(2) } else { 1 }),
        start_at: args.start_at.map(since_1970),
        warmup: args.warmup.unwrap_or(Duration::from_secs(warmup_s)),
        duration: args.duration.unwrap_or(Duration::from_secs(duration_s)),
        histogram: args.histogram,
    }
}

/// A workload that cannot be run is a mistake in the command line.
fn failure(error: BenchError) -> Failure {
    match &error {
        BenchError::InvalidWorkload(_) => Failure::usage(error),
        BenchError::Client(it) if it.kind() == ErrorKind::InvalidInput => Failure::usage(error),
        _ => Failure::new(error),
    }
}
