//! Gives free memory back to the kernel when the process outgrows `memory.bytes`.
//!
//! The allocator keeps what was freed, which is what makes it fast. But memory that held a crowd of
//! small frames is of no use to a huge one, and both would stay resident.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::thread;
use std::time::Duration;

use crate::error::Error;

/// Memory is looked at again before it could have filled at this rate.
const FILL_BYTES_PER_MILLISECOND: usize = 2 << 20;
const LOOK_EVERY_MILLISECONDS: (usize, usize) = (10, 500);
/// So that a broker that truly needs more does not give back and fault in for ever.
const MIN_GROWTH_BYTES: usize = 8 << 20;

/// Runs for as long as the process. It does nothing where `/proc` is not mounted.
pub(crate) fn keep_heap_within(limit_bytes: usize) -> Result<(), Error> {
    let watch = move || -> Option<()> {
        let (statistics, mut floor_bytes) = (File::open("/proc/self/statm").ok()?, usize::MAX);
        loop {
            let mut resident = resident_bytes(&statistics)?;
            floor_bytes = floor_bytes.min(resident);
            if resident > limit_bytes.max(floor_bytes + MIN_GROWTH_BYTES) {
                release_free_memory();
                resident = resident_bytes(&statistics)?;
                floor_bytes = resident;
            }
            let (least, most) = LOOK_EVERY_MILLISECONDS;
            let until_full = limit_bytes.saturating_sub(resident) / FILL_BYTES_PER_MILLISECOND;
            thread::sleep(Duration::from_millis(until_full.clamp(least, most) as u64));
        }
    };
    let spawned = thread::Builder::new().name("heap".to_owned()).spawn(watch);
    spawned.map(drop).map_err(|cause| Error::Thread { name: "heap", cause })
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
