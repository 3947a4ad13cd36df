use std::io::{self, Write};
use std::path::PathBuf;

use chiplog_broker::doctor::{self, Finding, Status};
use serde_json::json;

use crate::failure::Failure;
use crate::output::printable;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The broker's settings file
    file: Option<PathBuf>,
    /// Set a value over the file's and the environment's
    #[arg(long = "override", value_name = "KEY=VALUE")]
    overrides: Vec<String>,
    /// Print a JSON object for each finding, one a line
    #[arg(long)]
    json: bool,
}

pub(crate) fn run(args: Args) -> Result<(), Failure> {
    let (mut faults, mut printed) = (Vec::new(), Ok(()));
    doctor::examine(args.file.as_deref(), &args.overrides, &mut |finding| {
        if finding.status == Status::Fault {
            faults.push(finding.check);
        }
        if printed.is_ok() {
            printed = print(&finding, args.json);
        }
    });
    if !faults.is_empty() {
        return Err(Failure::new(format_args!("found faults in: {}", faults.join(", "))));
    }
    Ok(printed?)
}

fn print(finding: &Finding, as_json: bool) -> io::Result<()> {
    let Finding { check, detail, figures, .. } = finding;
    let status = match finding.status {
        Status::Ok => "ok",
        Status::Warning => "warning",
        Status::Fault => "fault",
    };
    if !as_json {
        return writeln!(io::stdout(), "{status:<8} {check:<14} {}", printable(detail));
    }
    let mut object = json!({ "check": check, "status": status, "detail": detail });
    for (name, value) in figures {
        object[name] = json!(value);
    }
    writeln!(io::stdout(), "{object}")
}
