//! `chiplog bench compare`

use std::path::PathBuf;
use std::time::Duration;

use chiplog_bench::compare::{self, Options, RunningCluster};

use crate::client_options::block_on;
use crate::failure::Failure;
use crate::{output, values};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// W1 to W7, F1 to F4, load, hard, fan-out, shards, scale, saturation, or one row such as W1-2k
    /// [default: all; with --quick or --target, W1 to W7]
    #[arg(value_name = "WORKLOAD")]
    workloads: Vec<String>,
    /// Kafka's jars, or a distribution with libs/ [default: only Chiplog runs]
    #[arg(long, value_name = "DIR")]
    kafka: Option<PathBuf>,
    /// A cluster that already runs, in place of those that would be started. PROTOCOL is native or
    /// kafka. Give it once for each; ratios are against the last
    #[arg(long, value_name = "NAME=PROTOCOL://LIST", conflicts_with_all = ["kafka", "kafka_warmup"])]
    target: Vec<RunningCluster>,
    /// Also run Chiplog natively with TLS, between brokers too
    #[arg(long, conflicts_with = "target")]
    tls: bool,
    /// One turn of 10 s for each row
    #[arg(long)]
    quick: bool,
    /// For the results, the saved turns and the brokers' data, on the disk to measure
    #[arg(long, value_name = "DIR", default_value = "chiplog-compare")]
    dir: PathBuf,
    /// Forget the saved turns
    #[arg(long)]
    fresh: bool,
    /// How often each broker runs each row [default: 3, or 1 with --quick]
    #[arg(long, value_name = "N")]
    turns: Option<u32>,
    /// Of each turn [default: 5s, or 2s with --quick]
    #[arg(long, value_name = "TIME", value_parser = values::duration)]
    warmup: Option<Duration>,
    /// Of each turn [default: 30s, or 10s with --quick]
    #[arg(long, value_name = "TIME", value_parser = values::duration)]
    duration: Option<Duration>,
    /// How long each Kafka cluster is loaded before its first turn
    #[arg(long, value_name = "TIME", default_value = "60s", value_parser = values::duration)]
    kafka_warmup: Duration,
    /// Print a JSON object for each turn, one a line
    #[arg(long)]
    json: bool,
}

pub(crate) fn run(args: Args) -> Result<(), Failure> {
    let options = Options {
        workloads: args.workloads,
        kafka: args.kafka,
        with_tls: args.tls,
        targets: args.target,
        chiplog: std::env::current_exe()?,
        dir: args.dir,
        is_quick: args.quick,
        is_fresh: args.fresh,
        turns: args.turns,
        warmup: args.warmup,
        duration: args.duration,
        kafka_warmup: args.kafka_warmup,
    };
    block_on(async {
        let comparison = compare::run(options, output::note).await.map_err(super::failure)?;
        let printed = output::line(if args.json {
            let lines = comparison.turns.iter().map(serde_json::to_string);
            lines.collect::<Result<Vec<_>, _>>()?.join("\n")
        } else {
            comparison.markdown.clone()
        });
        comparison.fault().map_or_else(|| Ok(printed?), |fault| Err(Failure::new(fault)))
    })
}
