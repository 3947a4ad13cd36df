//! Checks whether a broker with given settings would run well on this machine. Leaves nothing behind.

mod disk;
mod probe;

use std::fmt::Display;
use std::path::Path;

use chiplog_core::settings::BrokerSettings;

use crate::directories::survey_all;
use crate::host::{self, Plan};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    Ok,
    /// A broker would start, but not as well as it could.
    Warning,
    /// A broker would not start, or would not keep its promises.
    Fault,
}

#[derive(Clone, Debug)]
pub struct Finding {
    pub check: &'static str,
    pub status: Status,
    /// One line. Unless all is well, it names the fix.
    pub detail: String,
    /// What was measured. Each name ends in its unit.
    pub figures: Vec<(&'static str, f64)>,
}

impl Status {
    fn of(self, check: &'static str, detail: impl Display) -> Finding {
        Finding { check, status: self, detail: detail.to_string(), figures: Vec::new() }
    }
}

/// Reports each finding as it is made, since measuring a disk takes a few seconds.
pub fn examine(file: Option<&Path>, overrides: &[String], report: &mut dyn FnMut(Finding)) {
    let kernel = rustix::system::uname().release().to_string_lossy().into_owned();
    report(match host::check_io_uring() {
        Ok(()) => Status::Ok.of("kernel", format!("Linux {kernel}, with io_uring")),
        Err(error) => Status::Fault.of("kernel", error),
    });
    let settings = match host::read_settings(file, overrides) {
        Ok((settings, notices)) => {
            report(Status::Ok.of("settings", format!("valid, for node {}", settings.node_id)));
            notices.iter().for_each(|notice| report(Status::Warning.of("settings", notice)));
            settings
        }
        Err(error) => return report(Status::Fault.of("settings", error)),
    };
    if let Err(error) = crate::security::Doors::new(&settings) {
        report(Status::Fault.of("certificates", error));
    }
    let plan = host::plan(&settings);
    report(plan.as_ref().map_or_else(|error| Status::Fault.of("shards", error), describe_plan));
    report(check_open_files(&settings, host::raise_open_file_limit()));
    match survey_all(&settings) {
        Ok(found) => {
            disk::examine(&settings, &found, plan.map_or(1, |plan| plan.cpus.len()), report)
        }
        Err(error) => report(Status::Fault.of("log directory", error)),
    }
}

fn describe_plan(plan: &Plan) -> Finding {
    let place = match plan.cpus.iter().copied().collect::<Option<Vec<_>>>() {
        Some(cpus) => format!("pinned to CPUs {cpus:?}"),
        None => "unpinned".to_owned(),
    };
    let (shards, mib) = (plan.cpus.len(), plan.shard_memory_bytes >> 20);
    Status::Ok.of("shards", format!("{shards}, {place}, with {mib} MiB of memory each"))
}

fn check_open_files(settings: &BrokerSettings, limit: u64) -> Finding {
    match host::connection_shortfall(settings, limit) {
        Some(shortfall) => Status::Warning.of("open files", shortfall),
        None => Status::Ok.of("open files", format!("the limit is {limit}")),
    }
}
