//! `chiplog bench`

mod compare;
mod groups;

use std::path::PathBuf;
use std::time::Duration;

use chiplog_bench::{BenchError, Rate, Spread, Target, Workload};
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
    /// Of a new topic [default: 16]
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
    /// Records a second, of all producers together
    #[arg(long, value_name = "N|max", default_value = "10000")]
    rate: Rate,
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
    /// They share the partitions out
    #[arg(long, value_name = "N", default_value_t = 1)]
    consumers: usize,
    /// Consumers get up to half [default: 1, or 2 for several producers at --rate max]
    #[arg(long, value_name = "N")]
    threads: Option<usize>,
    /// How long to send before measuring
    #[arg(long, value_name = "TIME", default_value = "5s", value_parser = values::duration)]
    warmup: Duration,
    /// How long to measure
    #[arg(long, value_name = "TIME", default_value = "30s", value_parser = values::duration)]
    duration: Duration,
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
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Protocol {
    Native,
    Kafka,
}

pub(crate) fn run(args: Args) -> Result<(), Failure> {
    match args.command {
        Some(Command::Compare(args)) => return compare::run(args),
        Some(Command::Groups(args)) => return groups::run(args),
        None => {}
    }
    let (settings, json) = (args.client.settings()?, args.client.json);
    let target = match args.protocol {
        Protocol::Native => Target::Native(settings.client()),
        Protocol::Kafka => Target::Kafka(settings.kafka()),
    };
    block_on(async {
        let run = chiplog_bench::run(target, workload(args, &settings), output::note);
        let report = run.await.map_err(|error| match &error {
            BenchError::Client(it) if it.kind() == ErrorKind::InvalidInput => Failure::usage(error),
            _ => failure(error),
        })?;
        report.warnings.iter().for_each(|warning| output::note(format_args!("warning: {warning}")));
        let printed =
            output::line(if json { serde_json::to_string(&report)? } else { report.to_string() });
        // A closed pipe must not hide a lost record.
        report.fault().map_or_else(|| Ok(printed?), |fault| Err(Failure::new(fault)))
    })
}

fn workload(args: Args, settings: &ClientSettings) -> Workload {
    Workload {
        topic: args.topic,
        partitions: args.partitions,
        replication_factor: args.replication_factor,
        configs: args.config,
        acks: args.acks.or(settings.acks).unwrap_or_default(),
        compression: args.compression.or(settings.compression).unwrap_or_default(),
        record_bytes: args.record_bytes,
        rate: args.rate,
        spread: args.spread,
        linger: args.linger.or(settings.linger),
        batch_bytes: args.batch_bytes.or(settings.batch_bytes).unwrap_or(128 << 10),
        buffer_bytes: settings.buffer_bytes,
        credit_bytes: settings.credit_bytes,
        delivery_timeout: settings.delivery_timeout,
        producers: args.producers,
        consumers: args.consumers,
        threads: args.threads.unwrap_or(if args.rate == Rate::Max {
            args.producers.min(2)
        } else {
            1
        }),
        warmup: args.warmup,
        duration: args.duration,
        histogram: args.histogram,
    }
}

/// A workload that cannot be run is a mistake in the command line.
fn failure(error: BenchError) -> Failure {
    match error {
        BenchError::InvalidWorkload(_) => Failure::usage(error),
        _ => Failure::new(error),
    }
}
