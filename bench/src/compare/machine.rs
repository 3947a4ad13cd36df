//! What the machine has to give: space, ports, CPU time, and the limits of its disk.

use std::collections::BTreeMap;
use std::net::TcpListener;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use serde_json::Value;

use super::process::{Process, wait_for};
use super::{Result, failure};

/// Below the ephemeral range, so that no connection takes the port of a broker that is restarting.
const PORTS: std::ops::Range<u16> = 23_000..32_000;
const PROBE_TIME: Duration = Duration::from_secs(60);

pub(super) fn check_free_space(dir: &Path, needed_bytes: u64) -> Result<()> {
    let space = rustix::fs::statvfs(dir).map_err(std::io::Error::from)?;
    let free_bytes = space.f_bavail.saturating_mul(space.f_frsize);
    if free_bytes >= needed_bytes {
        return Ok(());
    }
    let (free, needed) = (free_bytes >> 30, needed_bytes.div_ceil(1 << 30));
    Err(failure(format_args!(
        "{} has {free} GiB free, and these workloads need {needed}: choose another --dir",
        dir.display()
    )))
}

pub(super) fn unused_addresses(count: usize) -> Result<Vec<String>> {
    let first = rand::random_range(PORTS);
    let addresses =
        (first..PORTS.end).chain(PORTS.start..first).map(|port| format!("127.0.0.1:{port}"));
    let unused: Vec<_> = addresses.filter(|it| TcpListener::bind(it).is_ok()).take(count).collect();
    if unused.len() == count {
        Ok(unused)
    } else {
        Err(failure("too few ports are free on 127.0.0.1"))
    }
}

/// The CPU time of the whole machine so far.
pub(super) struct Ticks {
    stolen: u64,
    total: u64,
}

impl Ticks {
    pub(super) fn now() -> Result<Self> {
        Ok(Self::parse(&std::fs::read_to_string("/proc/stat")?))
    }

    fn parse(stat: &str) -> Self {
        let fields = stat.split_whitespace().skip(1).take(8);
        let ticks: Vec<u64> = fields.map(|field| field.parse().unwrap_or(0)).collect();
        Self { stolen: ticks.get(7).copied().unwrap_or(0), total: ticks.iter().sum() }
    }

    pub(super) fn steal_percent_since(&self, earlier: &Self) -> f64 {
        let total = self.total.saturating_sub(earlier.total).max(1);
        100.0 * self.stolen.saturating_sub(earlier.stolen) as f64 / total as f64
    }
}

/// Has `chiplog doctor` measure the floor of lag in `dir`, and the disk's limit if that is wanted.
pub(super) async fn probe(
    chiplog: &Path,
    dir: &Path,
    wants_limit: bool,
) -> Result<BTreeMap<String, f64>> {
    let mut command = Command::new(chiplog);
    command.args(["doctor", "--json", "--override=cores=1", "--override=log.dirs=probe"]);
    let mut doctor = Process::spawn(command.current_dir(dir), dir, "doctor")?;
    // The limit comes last, and its writes would disturb a turn that measures lag.
    let last = if wants_limit { "disk_mb_per_s" } else { "floor_max_ms" };
    wait_for("the disk is measured", PROBE_TIME, || {
        let running = doctor.check_running();
        let limits = limits_in(&doctor.output()?);
        if limits.contains_key(last) { Ok(Some(limits)) } else { running.map(|()| None) }
    })
    .await
}

fn limits_in(findings: &str) -> BTreeMap<String, f64> {
    let names = [
        ("lag floor", "p50_ms", "floor_p50_ms"),
        ("lag floor", "p99_ms", "floor_p99_ms"),
        ("lag floor", "max_ms", "floor_max_ms"),
        ("disk limit", "megabytes_per_second", "disk_mb_per_s"),
    ];
    let mut limits = BTreeMap::new();
    for finding in findings.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok()) {
        for (_, field, name) in names.iter().filter(|(check, ..)| finding["check"] == *check) {
            limits.extend(finding[field].as_f64().map(|value| (name.to_string(), value)));
        }
    }
    limits
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn steal_is_a_share_of_all_ticks_but_those_of_guests() {
        let earlier = Ticks::parse("cpu  10 0 10 70 0 0 0 10 5 0\ncpu0 1");
        let later = Ticks::parse("cpu  60 0 30 95 0 0 0 15 50 0\ncpu0 2");
        assert_eq!(later.steal_percent_since(&earlier), 5.0);
    }
}
