//! The command line. Each subcommand has a file, with its `Args` and a `run`.

mod acl;
mod bench;
mod client_options;
mod cluster;
mod consume;
mod dev;
mod doctor;
mod failure;
mod group;
mod lines;
mod log;
mod manual;
mod output;
mod produce;
mod serve;
mod text_file;
mod topic;
mod user;
mod values;

use std::io::{self, IsTerminal};
use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Parser, Subcommand};
use tracing_subscriber::EnvFilter;

use crate::failure::Failure;

#[derive(Parser)]
#[command(version, about, max_term_width = 100)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run a broker
    Serve(serve::Args),
    /// Run a local cluster of real brokers, until Ctrl-C
    Dev(dev::Args),
    /// How `dev` starts each of its brokers
    #[command(hide = true)]
    DevBroker(dev::BrokerArgs),
    /// Show the cluster's health, and change it while it runs
    Cluster(cluster::Args),
    /// Create, list, describe, alter, trim and delete topics
    Topic(topic::Args),
    /// Send each line of standard input as a record
    Produce(produce::Args),
    /// Print a topic's records, one value a line
    Consume(consume::Args),
    /// List, describe, reset and delete consumer groups
    Group(group::Args),
    /// List, create and delete users, and change their passwords
    User(user::Args),
    /// List, add and remove access rules
    Acl(acl::Args),
    /// Read or check a stopped broker's files
    Log(log::Args),
    /// Check the machine and the settings, and measure the disk
    Doctor(doctor::Args),
    /// Measure commit lag and throughput, and check every record
    Bench(Box<bench::Args>),
    /// Print the completions for a shell
    Completions { shell: clap_complete::Shell },
    /// Write the manual pages into a directory
    #[command(hide = true)]
    Manual { directory: PathBuf },
}

fn run(command: Command) -> Result<(), Failure> {
    match command {
        Command::Serve(args) => serve::run(args),
        Command::Dev(args) => dev::run(args),
        Command::DevBroker(args) => dev::become_broker(args),
        Command::Cluster(args) => cluster::run(args),
        Command::Topic(args) => topic::run(args),
        Command::Produce(args) => produce::run(args),
        Command::Consume(args) => consume::run(args),
        Command::Group(args) => group::run(args),
        Command::User(args) => user::run(args),
        Command::Acl(args) => acl::run(args),
        Command::Log(args) => log::run(args),
        Command::Doctor(args) => doctor::run(args),
        Command::Bench(args) => bench::run(*args),
        Command::Completions { shell } => manual::print_completions(shell),
        Command::Manual { directory } => manual::write_pages(&directory),
    }
}

fn main() -> ExitCode {
    let cli = Cli::parse();
    start_logging();
    run(cli.command).map_or_else(Failure::report, |()| ExitCode::SUCCESS)
}

fn start_logging() {
    let filter = EnvFilter::try_from_env("CHIPLOG_LOG");
    // openraft logs each heartbeat that a dead node misses. The broker reports what matters.
    let filter = filter.unwrap_or_else(|_| EnvFilter::new("info,openraft=off"));
    // Each start makes glommio's probe for polled I/O fail on purpose, which it logs as an error.
    let no_probe_error = "glommio::reactor=off".parse().expect("the directive is valid");
    // It also warns when it cannot lock its buffers, though it works as well without. The limit is
    // for all of a user's processes, and a dead one's share is given back late.
    let no_lock_warning = "glommio::sys::uring=error".parse().expect("the directive is valid");
    tracing_subscriber::fmt()
        .with_env_filter(filter.add_directive(no_probe_error).add_directive(no_lock_warning))
        .with_writer(io::stderr)
        .with_ansi(io::stderr().is_terminal())
        .log_internal_errors(false)
        .init();
}
