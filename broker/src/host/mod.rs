//! What the broker needs from the machine, and a plain message when it cannot have it.

mod cgroup;
mod connections;
mod heap;
mod io_uring;
mod plan;
mod settings;
mod socket;

use std::thread;
use std::time::{Duration, SystemTime};

use chiplog_core::Timestamp;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

pub(crate) use self::connections::{connection_limit, connection_shortfall};
pub(crate) use self::heap::keep_heap_within;
pub use self::io_uring::check_io_uring;
pub use self::plan::{Plan, plan};
pub use self::settings::load_settings;
pub(crate) use self::settings::read_settings;
pub use self::socket::bind;

const RETRY_PAUSE: Duration = Duration::from_millis(10);
const RETRIES: usize = 300;

/// Raises the soft limit as far as it goes, and returns it.
pub fn raise_open_file_limit() -> u64 {
    raise_limit(Resource::Nofile)
}

fn raise_limit(resource: Resource) -> u64 {
    let Rlimit { current, maximum } = getrlimit(resource);
    let raised = setrlimit(resource, Rlimit { current: maximum, maximum }).is_ok();
    if raised { maximum } else { current }.unwrap_or(u64::MAX)
}

/// Retries for three seconds, because io_uring lets go of a dead process's locks and ports late.
pub(crate) fn outwait_dead_process<T, E>(
    mut attempt: impl FnMut() -> Result<T, E>,
    is_held: impl Fn(&E) -> bool,
) -> Result<T, E> {
    for _ in 0..RETRIES {
        match attempt() {
            Err(error) if is_held(&error) => thread::sleep(RETRY_PAUSE),
            outcome => return outcome,
        }
    }
    attempt()
}

#[expect(clippy::disallowed_methods, reason = "ids and salts must differ between machines")]
pub(crate) fn random<const N: usize>() -> [u8; N] {
    rand::random()
}

pub(crate) fn wall_clock() -> Timestamp {
    Timestamp(SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as i64)
}

pub(crate) fn thread_cpu_time() -> Duration {
    let time = rustix::time::clock_gettime(rustix::time::ClockId::ThreadCPUTime);
    time.try_into().unwrap_or_default()
}
