//! The file systems that the log directories are on, each examined once.

use std::collections::BTreeMap;
use std::fs::{File, TryLockError};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::Duration;

use chiplog_core::settings::BrokerSettings;
use rustix::fs::{statfs, statvfs};

use super::{Finding, Status, probe};
use crate::directories::{Survey, nearest_existing};

/// With less than this to spare, a measurement would be too short, or would fill the disk.
const MIN_PROBE_BYTES: u64 = 32 << 20;
const SLOW_FLOOR: Duration = Duration::from_millis(5);

pub(super) fn examine(
    settings: &BrokerSettings,
    directories: &[Survey],
    shards: usize,
    report: &mut dyn FnMut(Finding),
) {
    let mut by_device = BTreeMap::<_, Vec<_>>::new();
    for directory in directories {
        let device = nearest_existing(&directory.path).metadata().map(|found| found.dev()).ok();
        by_device.entry(device).or_default().push(directory);
    }
    for sharing in by_device.values() {
        let path = &sharing[0].path;
        let mut report = |finding: Finding| {
            report(Finding { detail: format!("{path:?}: {}", finding.detail), ..finding });
        };
        if let Err(error) = examine_device(settings, sharing, shards, &mut report) {
            report(Status::Fault.of("file system", explain(&error)));
        }
    }
}

fn examine_device(
    settings: &BrokerSettings,
    directories: &[&Survey],
    shards: usize,
    report: &mut dyn FnMut(Finding),
) -> io::Result<()> {
    let place = nearest_existing(&directories[0].path);
    let name = match statfs(place)?.f_type {
        libc::TMPFS_MAGIC => {
            let detail = "is on tmpfs, where no record survives a reboot: put log.dirs on a disk";
            report(Status::Fault.of("file system", detail));
            return Ok(());
        }
        libc::EXT4_SUPER_MAGIC => "ext4".to_owned(),
        libc::XFS_SUPER_MAGIC => "XFS".to_owned(),
        libc::OVERLAYFS_SUPER_MAGIC => "overlayfs".to_owned(),
        other => format!("file system type {other:#x}"),
    };
    for directory in directories {
        probe::nameless_file(nearest_existing(&directory.path))?;
    }
    report(if ["ext4", "XFS"].contains(&name.as_str()) {
        Status::Ok.of("file system", format!("{name}, with O_DIRECT"))
    } else {
        Status::Warning.of("file system", format!("{name} is untested: use ext4 or XFS"))
    });

    let space = statvfs(place)?;
    let free = space.f_bavail.saturating_mul(space.f_frsize);
    let new = directories.iter().filter(|directory| !directory.has_logs).count();
    report(check_space(
        free,
        (new * shards) as u64 * settings.journal_bytes,
        settings.disk_reserve_bytes,
    ));

    let probe_bytes = free.saturating_sub(settings.disk_reserve_bytes) / 4;
    if directories.iter().any(|directory| is_in_use(&directory.path)) {
        report(Status::Warning.of("disk speed", "not measured while a broker is running here"));
    } else if probe_bytes < MIN_PROBE_BYTES {
        report(Status::Warning.of("disk speed", "not measured, for lack of free space"));
    } else {
        report(describe_floor(&probe::floor(place)?));
        let megabytes = probe::disk_limit(place, probe_bytes)? / 1e6;
        let detail = format!("{megabytes:.0} MB/s of synced 1 MiB writes, four in flight");
        let figures = vec![("megabytes_per_second", megabytes)];
        report(Finding { figures, ..Status::Ok.of("disk limit", detail) });
    }
    Ok(())
}

fn check_space(free: u64, new_journals: u64, reserve: u64) -> Finding {
    let mib = |bytes: u64| bytes >> 20;
    let has = format!("{} MiB free", mib(free));
    if free >= new_journals.saturating_add(reserve) {
        return Status::Ok.of("free space", has);
    }
    let detail = format!(
        "{has}, but new journals take {} MiB and appends stop at {} MiB: free some space, or lower \
         journal.bytes or log.dir.reserve.bytes",
        mib(new_journals),
        mib(reserve)
    );
    Status::Fault.of("free space", detail)
}

fn is_in_use(path: &Path) -> bool {
    File::open(path)
        .is_ok_and(|directory| matches!(directory.try_lock(), Err(TryLockError::WouldBlock)))
}

fn describe_floor(floor: &probe::Floor) -> Finding {
    let [p50, p99, max] = [floor.p50, floor.p99, floor.max].map(|time| time.as_secs_f64() * 1e3);
    let detail = format!(
        "p50 {p50:.2} ms, p99 {p99:.2} ms, max {max:.2} ms for a synced 4 KiB write and a loopback \
         round trip"
    );
    let finding = if floor.p50 < SLOW_FLOOR {
        Status::Ok.of("lag floor", detail)
    } else {
        Status::Warning
            .of("lag floor", format!("{detail}: every ack waits for this, so use an SSD"))
    };
    Finding { figures: vec![("p50_ms", p50), ("p99_ms", p99), ("max_ms", max)], ..finding }
}

fn explain(error: &io::Error) -> String {
    match error.kind() {
        io::ErrorKind::InvalidInput => {
            "direct I/O (O_DIRECT) does not work: use ext4 or XFS".to_owned()
        }
        io::ErrorKind::Unsupported => {
            "cannot be tested, for lack of O_TMPFILE: use ext4 or XFS".to_owned()
        }
        io::ErrorKind::PermissionDenied | io::ErrorKind::ReadOnlyFilesystem => {
            format!("{error}: let this user write there, or change log.dirs")
        }
        _ => format!("a test of it failed: {error}"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn free_space_must_cover_new_journals_and_the_reserve() {
        assert_eq!(check_space(300, 200, 100).status, Status::Ok);
        assert_eq!(check_space(299, 200, 100).status, Status::Fault);
        assert_eq!(check_space(300, 200, u64::MAX).status, Status::Fault);
    }
}
