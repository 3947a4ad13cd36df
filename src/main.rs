//! The command line. Each subcommand has a file, with its `Args` and a `run`.

mod failure;
mod output;

use std::io::{self, IsTerminal};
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
enum Command {}

fn run(command: Command) -> Result<(), Failure> {
    match command {}
}

fn main() -> ExitCode {
    let cli = Cli::parse();
    start_logging();
    run(cli.command).map_or_else(Failure::report, |()| ExitCode::SUCCESS)
}

fn start_logging() {
    let filter = EnvFilter::try_from_env("CHIPLOG_LOG");
    tracing_subscriber::fmt()
        .with_env_filter(filter.unwrap_or_else(|_| EnvFilter::new("info,openraft=warn")))
        .with_writer(io::stderr)
        .with_ansi(io::stderr().is_terminal())
        .log_internal_errors(false)
        .init();
}
