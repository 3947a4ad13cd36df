//! Finds out whether io_uring works before glommio tries it, whose own message misleads.

use std::fs;

use rustix::io::Errno;
use rustix::io_uring::{io_uring_params, io_uring_setup};
use rustix::process::Resource;

use crate::error::Error;

/// What glommio needs.
const MIN_KERNEL: (u32, u32) = (5, 8);
const MIN_MEMLOCK_BYTES: u64 = 512 * 1024;

/// Also raises the soft limit on locked memory.
pub fn check_io_uring() -> Result<(), Error> {
    let memlock_bytes = super::raise_limit(Resource::Memlock);
    let release = rustix::system::uname().release().to_string_lossy().into_owned();
    let disabled = fs::read_to_string("/proc/sys/kernel/io_uring_disabled").unwrap_or_default();
    match diagnose(&release, memlock_bytes, disabled.trim(), try_ring()) {
        Some(cause) => Err(Error::Host(format!("io_uring is not available: {cause}"))),
        None => Ok(()),
    }
}

#[expect(unsafe_code, reason = "rustix has no safe way to set up a ring")]
fn try_ring() -> Result<(), Errno> {
    // SAFETY: default parameters name no descriptor and no memory, and the ring is closed unused.
    unsafe { io_uring_setup(2, &mut io_uring_params::default()) }.map(drop)
}

fn diagnose(
    release: &str,
    memlock_bytes: u64,
    disabled: &str,
    ring: Result<(), Errno>,
) -> Option<String> {
    let mut numbers = release.split(|c: char| !c.is_ascii_digit()).map_while(|n| n.parse().ok());
    let version = numbers.next().zip(numbers.next());
    Some(match ring {
        _ if version.is_some_and(|version| version < MIN_KERNEL) => {
            format!("Linux {release} is too old: use {}.{} or later", MIN_KERNEL.0, MIN_KERNEL.1)
        }
        Err(Errno::PERM) if !["", "0"].contains(&disabled) => {
            format!("kernel.io_uring_disabled is {disabled}: run sysctl kernel.io_uring_disabled=0")
        }
        Err(Errno::PERM | Errno::ACCESS | Errno::NOSYS) => "a seccomp profile (such as Docker's \
            default) or another policy forbids it, or the kernel was built without it: allow \
            io_uring_setup, io_uring_enter and io_uring_register"
            .to_owned(),
        _ if memlock_bytes < MIN_MEMLOCK_BYTES || ring == Err(Errno::NOMEM) => format!(
            "the memlock limit of {} KiB is too low (at least 512 KiB must be free): raise it with \
             ulimit -l or LimitMEMLOCK",
            memlock_bytes / 1024
        ),
        Err(other) => other.to_string(),
        Ok(()) => return None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_cause_is_named() {
        assert_eq!(diagnose("5.10.0-28-amd64", 8 << 20, "1", Ok(())), None);
        for (release, memlock, disabled, ring, cause) in [
            ("5.4.0", 8 << 20, "", Ok(()), "5.8 or later"),
            ("6.8", 8 << 20, "2", Err(Errno::PERM), "io_uring_disabled=0"),
            ("6.8", 8 << 20, "0", Err(Errno::PERM), "seccomp"),
            ("6.8", 64 << 10, "0", Ok(()), "memlock limit of 64 KiB"),
        ] {
            assert!(diagnose(release, memlock, disabled, ring).unwrap().contains(cause), "{cause}");
        }
    }
}
