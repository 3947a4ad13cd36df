//! Decides when a client that is slow to finish a frame, or to read a reply, loses its connection.
//!
//! Only time spent waiting on its socket counts against a client, never time in which it waits for
//! the broker. Bytes that it moves pay that time back.

use std::fmt;
use std::time::Duration;

use super::FREE_BYTES;
use super::pool::{Hold, Pool};
use crate::runtime::{Env, Socket};
use crate::shard::Shard;

const MIN_BYTES_PER_SECOND: u64 = 512 << 10;
/// A client that is this far behind is closed if it is one of many that keep others waiting.
const OVERDUE_AFTER: Duration = Duration::from_millis(200);
/// What a fast client can save up, so that a round trip or a lost packet does not put it behind.
const MAX_AHEAD: Duration = Duration::from_millis(500);
const REPORTS_PER_SECOND: usize = 10;

#[derive(Default)]
pub(super) struct Pace {
    behind: Duration,
    ahead: Duration,
    silent: Duration,
}

impl Pace {
    /// How long to wait on the socket before looking again.
    pub(super) fn recheck_after(pool: &Pool, held_bytes: usize) -> Duration {
        Duration::from_millis(match held_bytes {
            ..=FREE_BYTES => 2500,
            _ if pool.is_calm() => 500,
            _ => 100,
        })
    }

    pub(super) fn note(&mut self, waited: Duration, moved_bytes: usize) {
        let earned = Duration::from_micros(moved_bytes as u64 * 1_000_000 / MIN_BYTES_PER_SECOND);
        let (debt, credit) = (self.behind + waited, self.ahead + earned);
        self.behind = debt.saturating_sub(credit);
        self.ahead = credit.saturating_sub(debt).min(MAX_AHEAD);
        self.silent = if moved_bytes == 0 { self.silent + waited } else { Duration::ZERO };
    }

    /// For how long not a byte has moved.
    pub(super) fn silent(&self) -> Duration {
        self.silent
    }

    /// `grace` is how far behind a lone slow client may be while its memory is wanted.
    pub(super) fn is_in_the_way(&self, hold: &mut Hold, grace: Duration) -> bool {
        let is_overdue = self.behind >= OVERDUE_AFTER && hold.bytes() > FREE_BYTES;
        hold.mark_overdue(is_overdue);
        is_overdue && hold.is_wanted() && (self.behind >= grace || hold.is_among_many_overdue())
    }
}

/// Keeps thousands of clients from flooding the log.
#[derive(Default)]
pub(super) struct Reports {
    second: u64,
    count: usize,
    unreported: usize,
}

/// Logs what one client has done, unless too many such lines have just been logged.
pub(crate) fn report<E: Env>(shard: &Shard<E>, line: fmt::Arguments<'_>) {
    let (reports, second) = (&mut shard.scratch.borrow_mut().reports, shard.env.now().as_secs());
    if std::mem::replace(&mut reports.second, second) != second {
        reports.count = 0;
    }
    reports.count += 1;
    if reports.count > REPORTS_PER_SECOND {
        reports.unreported += 1;
        return;
    }
    match std::mem::take(&mut reports.unreported) {
        0 => tracing::warn!("{line}"),
        count => tracing::warn!("{line} ({count} more such lines were left out)"),
    }
}

pub(super) fn report_closing<E: Env>(
    shard: &Shard<E>,
    socket: &E::Socket,
    fault: &str,
    held_bytes: usize,
) {
    let peer = socket.peer_name();
    report(
        shard,
        format_args!("closing the connection from {peer}: it holds {held_bytes} bytes and {fault}"),
    );
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_distant_client_stays_ahead_and_one_that_stops_falls_behind_whatever_it_has_sent() {
        let (mut pace, round_trip) = (Pace::default(), Duration::from_millis(250));
        for _ in 0..20 {
            pace.note(Duration::ZERO, 256 << 10);
            pace.note(round_trip, 0);
            assert_eq!(pace.behind, Duration::ZERO);
        }
        pace.note(Duration::ZERO, 50 << 20);
        pace.note(3 * round_trip, 1);
        assert!(pace.behind >= OVERDUE_AFTER);
    }
}
