//! The log of the simulation on this thread, each line with its simulated time and machine.

use std::cell::RefCell;
use std::sync::Once;
use std::{fmt, io};

use chiplog_broker::runtime::sim::Host;
use chiplog_storage::Platform;
use tracing_subscriber::fmt::format::Writer;
use tracing_subscriber::fmt::time::FormatTime;

thread_local! {
    static HOSTS: RefCell<Vec<Host>> = RefCell::default();
    static KEPT: RefCell<Option<Vec<u8>>> = RefCell::default();
}

struct Stamp;

impl FormatTime for Stamp {
    fn format_time(&self, out: &mut Writer<'_>) -> fmt::Result {
        HOSTS.with_borrow(|hosts| {
            let now = hosts.first().map(Host::now).unwrap_or_default().as_secs_f64();
            let running = hosts.iter().find(|host| host.is_running_now());
            write!(out, "{now:10.6} {:10}", running.map_or("test", Host::name))
        })
    }
}

struct Sink;

impl io::Write for Sink {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        KEPT.with_borrow_mut(|kept| match kept {
            Some(kept) => kept.extend(line),
            // The test harness shows it if the test fails.
            None => eprint!("{}", String::from_utf8_lossy(line)),
        });
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub fn follow(hosts: Vec<Host>) {
    // One for the process: with one for each thread, `tracing` can drop events.
    static SUBSCRIBER: Once = Once::new();
    SUBSCRIBER.call_once(|| {
        let log = tracing_subscriber::fmt().with_writer(|| Sink).with_timer(Stamp);
        log.with_ansi(false).with_target(false).with_max_level(tracing::Level::DEBUG).init();
    });
    HOSTS.set(hosts);
}

/// Also returns all that was logged meanwhile, in place of printing it.
pub fn keep<T>(work: impl FnOnce() -> T) -> (T, String) {
    KEPT.set(Some(Vec::new()));
    let outcome = work();
    (outcome, String::from_utf8(KEPT.take().unwrap()).unwrap())
}
