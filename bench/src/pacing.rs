//! The open loop: a record is due at a fixed time, whatever the broker does.

use std::io;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use rustix::time::{
    Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec, timerfd_create,
    timerfd_settime,
};
use tokio::net::unix::pipe;

use crate::{Rate, Workload};

/// How long after the end a producer may still send records that were due before it.
const CATCH_UP_NS: u64 = 5_000_000_000;

/// The clock of a run, in nanoseconds since it began.
#[derive(Debug)]
pub(crate) struct Timeline {
    began: Instant,
    pub(crate) warmup_ns: u64,
    end_ns: AtomicU64,
}

impl Timeline {
    pub(crate) fn begin(workload: &Workload) -> Self {
        let end_ns = AtomicU64::new((workload.warmup + workload.duration).as_nanos() as u64);
        Self { began: Instant::now(), warmup_ns: workload.warmup.as_nanos() as u64, end_ns }
    }

    pub(crate) fn now_ns(&self) -> u64 {
        self.ns_at(Instant::now())
    }

    pub(crate) fn ns_at(&self, time: Instant) -> u64 {
        time.saturating_duration_since(self.began).as_nanos() as u64
    }

    pub(crate) fn end_ns(&self) -> u64 {
        self.end_ns.load(Ordering::Relaxed)
    }

    pub(crate) fn end_now(&self) {
        self.end_ns.fetch_min(self.now_ns(), Ordering::Relaxed);
    }

    pub(crate) fn is_measured(&self, time_ns: u64) -> bool {
        (self.warmup_ns..self.end_ns()).contains(&time_ns)
    }
}

/// Tells one producer when each of its records is due.
pub(crate) struct Pacer {
    rate: Rate,
    producer: u64,
    producers: u64,
    /// A timerfd, since tokio's own timers are good to a millisecond only. Posing as a pipe is the
    /// safe way for a descriptor to join tokio's poller.
    timer: Option<pipe::Receiver>,
}

impl Pacer {
    pub(crate) fn new(rate: Rate, producer: usize, producers: usize) -> io::Result<Self> {
        let mut timer = None;
        if rate != Rate::Max {
            let flags = TimerfdFlags::NONBLOCK | TimerfdFlags::CLOEXEC;
            let descriptor = timerfd_create(TimerfdClockId::Monotonic, flags)?;
            timer = Some(pipe::Receiver::from_owned_fd_unchecked(descriptor)?);
        }
        Ok(Self { rate, producer: producer as u64, producers: producers as u64, timer })
    }

    /// Waits until this record is due and returns that time, or `None` once the run is over.
    pub(crate) async fn wait(&self, sequence: u64, timeline: &Timeline) -> io::Result<Option<u64>> {
        loop {
            let (now_ns, end_ns) = (timeline.now_ns(), timeline.end_ns());
            let due_ns = self.due_ns(sequence).unwrap_or(now_ns);
            if due_ns >= end_ns || now_ns >= end_ns + CATCH_UP_NS {
                return Ok(None);
            }
            match &self.timer {
                Some(timer) if now_ns < due_ns => sleep(timer, due_ns - now_ns).await?,
                _ => return Ok(Some(due_ns)),
            }
        }
    }

    fn due_ns(&self, sequence: u64) -> Option<u64> {
        let Rate::PerSecond(rate) = self.rate else { return None };
        let place = u128::from(sequence) * u128::from(self.producers) + u128::from(self.producer);
        Some((place * 1_000_000_000 / u128::from(rate.get())) as u64)
    }
}

/// May end early. The timer is never read, since setting it again clears it as well.
async fn sleep(timer: &pipe::Receiver, time_ns: u64) -> io::Result<()> {
    // A second at most, so that a slow producer notices a run that was cut short.
    let time = Duration::from_nanos(time_ns).min(Duration::from_secs(1));
    let it_value = Timespec::try_from(time).expect("a second fits");
    let once = Itimerspec { it_interval: Timespec::default(), it_value };
    timerfd_settime(timer, TimerfdTimerFlags::empty(), &once)?;
    timer.readable().await?;
    // Makes tokio forget the readiness, with no system call.
    let _ = timer.try_io(|| Err::<(), _>(io::ErrorKind::WouldBlock.into()));
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn producers_share_one_even_schedule_and_none_is_early() {
        let timeline =
            Timeline { began: Instant::now(), warmup_ns: 0, end_ns: AtomicU64::new(1_000_000) };
        let second_of_two = Pacer::new("10000".parse().unwrap(), 1, 2).unwrap();
        let mut due_us = Vec::new();
        while let Some(due_ns) = second_of_two.wait(due_us.len() as u64, &timeline).await.unwrap() {
            assert!(timeline.now_ns() >= due_ns);
            due_us.push(due_ns / 1000);
        }
        assert_eq!(due_us, [100, 300, 500, 700, 900]);
    }
}
