//! Gives free memory back to the kernel when the process outgrows `memory.bytes`, or falls idle.
//!
//! The allocator keeps what was freed, which is what makes it fast. But memory that held a crowd of
//! small frames is of no use to a huge one, and both would stay resident.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::thread;
use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};

use crate::error::Error;

/// Memory is looked at again before it could have filled at this rate.
const FILL_BYTES_PER_MILLISECOND: usize = 2 << 20;
const LOOK_EVERY_MILLISECONDS: (usize, usize) = (10, 500);
/// So that a broker that truly needs more does not give back and fault in for ever.
const MIN_GROWTH_BYTES: usize = 8 << 20;
/// Giving back stalls whoever allocates, so it waits for so long with under a twentieth of a core.
const IDLE_TIME: Duration = Duration::from_secs(5);
const IDLE_CPU_TIME: Duration = Duration::from_millis(250);
/// For memory that is freed without any growth, as when a topic is deleted.
const IDLE_RELEASE_EVERY: Duration = Duration::from_secs(60);

/// Runs for as long as the process. It does nothing where `/proc` is not mounted.
pub(crate) fn keep_heap_within(limit_bytes: usize) -> Result<(), Error> {
    let watch = move || -> Option<()> {
        let (statistics, mut floor_bytes) = (File::open("/proc/self/statm").ok()?, usize::MAX);
        let (mut idleness, mut since_release) = (Idleness::default(), Duration::ZERO);
        loop {
            let mut resident = resident_bytes(&statistics)?;
            floor_bytes = floor_bytes.min(resident);
            let has_grown = resident > floor_bytes + MIN_GROWTH_BYTES;
            let is_due = has_grown || since_release >= IDLE_RELEASE_EVERY;
            if has_grown && resident > limit_bytes || is_due && idleness.time >= IDLE_TIME {
                release_free_memory();
                since_release = Duration::ZERO;
                resident = resident_bytes(&statistics)?;
                floor_bytes = resident;
            }
            let (least, most) = LOOK_EVERY_MILLISECONDS;
            // What an idle process had to spare has gone back, so it cannot be resident twice.
            let least = if idleness.time >= IDLE_TIME { most } else { least };
            let until_full = limit_bytes.saturating_sub(resident) / FILL_BYTES_PER_MILLISECOND;
            let pause = Duration::from_millis(until_full.clamp(least, most) as u64);
            thread::sleep(pause);
            since_release += pause;
            idleness.note(pause, clock_gettime(ClockId::ProcessCPUTime).try_into().ok()?);
        }
    };
    let spawned = thread::Builder::new().name("heap".to_owned()).spawn(watch);
    spawned.map(drop).map_err(|cause| Error::Thread { name: "heap", cause })
}

/// How long the process has gone without using [`IDLE_CPU_TIME`].
#[derive(Default)]
struct Idleness {
    time: Duration,
    cpu_time_before: Duration,
}

impl Idleness {
    fn note(&mut self, pause: Duration, cpu_time: Duration) {
        self.time += pause;
        if cpu_time - self.cpu_time_before > IDLE_CPU_TIME {
            *self = Self { time: Duration::ZERO, cpu_time_before: cpu_time };
        }
    }
}

fn resident_bytes(statistics: &File) -> Option<usize> {
    let mut line = [0; 128];
    let length = statistics.read_at(&mut line, 0).ok()?;
    let pages: usize = str::from_utf8(&line[..length]).ok()?.split(' ').nth(1)?.parse().ok()?;
    #[expect(unsafe_code)]
    // SAFETY: it takes no pointer, and changes nothing.
    let page_bytes = unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as usize;
    Some(pages * page_bytes)
}

/// Other C libraries give memory back by themselves.
fn release_free_memory() {
    #[cfg(target_env = "gnu")]
    #[expect(unsafe_code)]
    // SAFETY: it locks each arena, and touches only memory that is free.
    unsafe {
        libc::malloc_trim(0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_process_that_uses_under_a_twentieth_of_a_core_is_ever_idle() {
        let is_ever_idle = |cpu_ms_a_second: u64| {
            let mut idleness = Idleness::default();
            (1..60).any(|second| {
                idleness
                    .note(Duration::from_secs(1), Duration::from_millis(second * cpu_ms_a_second));
                idleness.time >= IDLE_TIME
            })
        };
        assert_eq!([0, 40, 60, 1000].map(is_ever_idle), [true, true, false, false]);
    }
}
