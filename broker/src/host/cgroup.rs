//! The limits of this process's control group and of those above it, in cgroup v2 or v1.

use std::fs;
use std::path::{Path, PathBuf};

const ROOT: &str = "/sys/fs/cgroup";

#[derive(Debug, PartialEq)]
pub(super) struct Limits {
    /// Whole CPUs, rounded down, since a shard that is throttled stalls its clients.
    pub cpus: Option<u64>,
    pub memory_bytes: Option<u64>,
}

pub(super) fn limits() -> Limits {
    limits_under(Path::new(ROOT), &fs::read_to_string("/proc/self/cgroup").unwrap_or_default())
}

fn limits_under(root: &Path, membership: &str) -> Limits {
    let groups = groups(root, membership);
    let cpus = groups.iter().filter_map(|group| {
        let quota = numbers(group, &["cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us"]);
        let [quota, period] = quota[..] else { return None };
        quota.checked_div(period)
    });
    let memory = groups.iter().flat_map(|g| numbers(g, &["memory.max", "memory.limit_in_bytes"]));
    Limits { cpus: cpus.min(), memory_bytes: memory.min() }
}

/// Each line of `membership` is `ID:CONTROLLERS:PATH`, with no controllers in v2.
fn groups(root: &Path, membership: &str) -> Vec<PathBuf> {
    let lines = membership.lines().filter_map(|line| line.split_once(':')?.1.split_once(":/"));
    lines
        .flat_map(|(controllers, path)| {
            Path::new(path).ancestors().map(move |group| root.join(controllers).join(group))
        })
        .collect()
}

/// "No limit" is written as `max` or `-1`, and yields no number.
fn numbers(group: &Path, files: &[&str]) -> Vec<u64> {
    let texts: Vec<_> =
        files.iter().flat_map(|file| fs::read_to_string(group.join(file))).collect();
    texts.iter().flat_map(|text| text.split_whitespace()).flat_map(str::parse).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn limits_of(membership: &str, files: &[(&str, &str)]) -> (Option<u64>, Option<u64>) {
        let root = tempfile::tempdir().unwrap();
        for (name, text) in files {
            let path = root.path().join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        }
        let limits = limits_under(root.path(), membership);
        (limits.cpus, limits.memory_bytes)
    }

    #[test]
    fn the_tightest_limit_on_the_way_to_the_root_counts() {
        let files = [
            ("a/b/cpu.max", "max 100000\n"),
            ("a/cpu.max", "250000 100000\n"),
            ("a/b/memory.max", "9000\n"),
            ("a/memory.max", "max\n"),
            ("memory.max", "7000\n"),
        ];
        assert_eq!(limits_of("0::/a/b\n", &files), (Some(2), Some(7000)));
        assert_eq!(limits_of("0::/\n", &[]), (None, None));
    }

    #[test]
    fn version_one_is_read_too() {
        let files = [
            ("cpu,cpuacct/cpu.cfs_quota_us", "300000\n"),
            ("cpu,cpuacct/cpu.cfs_period_us", "100000\n"),
            ("memory/x/memory.limit_in_bytes", "5000\n"),
        ];
        assert_eq!(limits_of("2:cpu,cpuacct:/x\n1:memory:/x\n", &files), (Some(3), Some(5000)));
    }
}
