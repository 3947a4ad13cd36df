//! The one place that reads the clock. The state machines are told the time.
#![expect(clippy::disallowed_methods, reason = "the client's I/O runs on the real clock")]

use std::time::{Duration, Instant, SystemTime};

use chiplog_core::Timestamp;

pub(crate) fn now() -> Instant {
    Instant::now()
}

pub(crate) fn wall_time() -> Timestamp {
    let since_1970 = SystemTime::now().duration_since(SystemTime::UNIX_EPOCH);
    Timestamp(since_1970.unwrap_or_default().as_millis() as i64)
}

/// Holds a caller's duration to a year, since adding `Duration::MAX` to a time panics.
pub(crate) fn bounded(duration: Duration) -> Duration {
    duration.min(Duration::from_secs(365 * 24 * 3600))
}
