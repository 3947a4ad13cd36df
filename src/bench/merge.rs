//! `chiplog bench merge`

use std::path::{Path, PathBuf};

use chiplog_bench::Report;

use crate::failure::Failure;
use crate::text_file::{in_file, read_text};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// What `chiplog bench --json` printed on each machine, up to 1,000 files
    #[arg(value_name = "FILE", required = true, num_args = 1..=1000)]
    files: Vec<PathBuf>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub(crate) fn run(args: Args) -> Result<(), Failure> {
    let reports = args.files.iter().map(|path| Ok((path.display().to_string(), read(path)?)));
    let reports = reports.collect::<Result<Vec<_>, Failure>>()?;
    let report = chiplog_bench::merge(&reports).map_err(super::failure)?;
    super::print(&report, &report, args.json)
}

fn read(path: &Path) -> Result<Report, Failure> {
    serde_json::from_str(&read_text(path)?).map_err(|error| {
        in_file(path, format_args!("this is not one report of `chiplog bench --json`: {error}"))
    })
}
