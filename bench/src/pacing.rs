//! The open loop: a record is due at a fixed time, whatever the broker does.

use std::io;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant, SystemTime};

use rustix::time::{
    Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec, timerfd_create,
    timerfd_settime,
};
use tokio::net::unix::pipe;
use tokio::sync::Notify;

use crate::run::Run;
use crate::{Rate, Workload};

/// How long after the end a producer may still send records that were due before it.
const CATCH_UP_NS: u64 = 5_000_000_000;
/// Unsent records are timed in this many groups, so that the cost does not grow with the rate.
const UNSENT_GROUPS: u64 = 1000;
/// Keeps the sum over all producers within a `u64`, whatever the rate.
const MAX_DUE_RECORDS: u128 = 1 << 52;

/// The clock of a run, in nanoseconds since it began.
#[derive(Debug)]
pub(crate) struct Timeline {
    began: Instant,
    pub(crate) warmup_ns: u64,
    end_ns: AtomicU64,
    cut_short: Notify,
    /// When the backlog had been read: 0 if there is none, and never while it lasts.
    drained_ns: AtomicU64,
}

impl Timeline {
    pub(crate) fn begin(workload: &Workload) -> Self {
        let timeline = Self::lasting(workload.warmup, workload.duration);
        Self { drained_ns: workload.backlog_bytes.map_or(0, |_| u64::MAX).into(), ..timeline }
    }

    fn lasting(warmup: Duration, duration: Duration) -> Self {
        let [warmup_ns, end_ns] = [warmup, warmup + duration].map(|time| time.as_nanos() as u64);
        let (cut_short, drained_ns) = Default::default();
        Self { began: Instant::now(), warmup_ns, end_ns: end_ns.into(), cut_short, drained_ns }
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
        self.cut_short.notify_waiters();
    }

    pub(crate) fn end_drain(&self) {
        self.drained_ns.store(self.now_ns(), Ordering::Relaxed);
    }

    pub(crate) fn is_in_drain(&self, time_ns: u64) -> bool {
        time_ns < self.drained_ns.load(Ordering::Relaxed)
    }

    /// Since 1970.
    pub(crate) fn measured_from_ms(&self) -> u64 {
        let began = SystemTime::UNIX_EPOCH
            .elapsed()
            .unwrap_or_default()
            .saturating_sub(self.began.elapsed());
        began.as_millis() as u64 + self.warmup_ns / 1_000_000
    }

    pub(crate) async fn warm_up(&self) {
        self.wait_until(|| self.warmup_ns.min(self.end_ns())).await;
    }

    /// Waits until `extra` after the end, which may be brought forward meanwhile.
    pub(crate) async fn outlast(&self, extra: Duration) {
        self.wait_until(|| self.end_ns() + extra.as_nanos() as u64).await;
    }

    async fn wait_until(&self, until_ns: impl Fn() -> u64) {
        loop {
            let cut_short = self.cut_short.notified();
            let Some(left_ns) = until_ns().checked_sub(self.now_ns()) else { return };
            let _ = tokio::time::timeout(Duration::from_nanos(left_ns), cut_short).await;
        }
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
    /// It ends after this many, however much time is left.
    records: u64,
    /// A timerfd, since tokio's own timers are good to a millisecond only. Posing as a pipe is the
    /// safe way for a descriptor to join tokio's poller.
    timer: Option<pipe::Receiver>,
}

impl Pacer {
    pub(crate) fn of(run: &Run, producer: usize) -> io::Result<Self> {
        let records = run.backlog.as_ref().map_or(u64::MAX, |backlog| backlog.records);
        Ok(Self { records, ..Self::new(run.workload.rate, producer, run.workload.producers)? })
    }

    fn new(rate: Rate, producer: usize, producers: usize) -> io::Result<Self> {
        let mut timer = None;
        if rate != Rate::Max {
            let flags = TimerfdFlags::NONBLOCK | TimerfdFlags::CLOEXEC;
            let descriptor = timerfd_create(TimerfdClockId::Monotonic, flags)?;
            timer = Some(pipe::Receiver::from_owned_fd_unchecked(descriptor)?);
        }
        let (producer, producers) = (producer as u64, producers as u64);
        Ok(Self { rate, producer, producers, records: u64::MAX, timer })
    }

    /// Waits until this record is due and returns that time, or `None` once the run is over.
    pub(crate) async fn wait(&self, sequence: u64, timeline: &Timeline) -> io::Result<Option<u64>> {
        loop {
            let now_ns = timeline.now_ns();
            let due_ns = self.due_ns(sequence).unwrap_or(now_ns);
            if self.has_ended(sequence, due_ns, now_ns, timeline) {
                return Ok(None);
            }
            match &self.timer {
                Some(timer) if now_ns < due_ns => sleep(timer, due_ns - now_ns).await?,
                _ => return Ok(Some(due_ns)),
            }
        }
    }

    /// When this record was due, if [`Self::wait`] would say so at once.
    pub(crate) fn overdue(&self, sequence: u64, timeline: &Timeline) -> Option<u64> {
        let now_ns = timeline.now_ns();
        let due_ns = self.due_ns(sequence).unwrap_or(now_ns);
        (due_ns <= now_ns && !self.has_ended(sequence, due_ns, now_ns, timeline)).then_some(due_ns)
    }

    fn has_ended(&self, sequence: u64, due_ns: u64, now_ns: u64, timeline: &Timeline) -> bool {
        let end_ns = timeline.end_ns();
        sequence >= self.records || due_ns >= end_ns || now_ns >= end_ns + CATCH_UP_NS
    }

    /// The records from `first` on that were due before the end, as groups with a due time and a
    /// count. The time is that of a group's last record, so that no lag is overstated.
    pub(crate) fn unsent(&self, first: u64, timeline: &Timeline) -> Vec<(u64, u64)> {
        let end = self.count_due_before(timeline.end_ns());
        let warm = self.count_due_before(timeline.warmup_ns).max(first).min(end);
        let step = (end - warm).div_ceil(UNSENT_GROUPS).max(1) as usize;
        // The warm-up's are one group. The oldest after it is alone, since it has the longest lag.
        let group_ends = [warm].into_iter().chain((warm + 1..end).step_by(step)).chain([end]);
        let (mut groups, mut next) = (Vec::new(), first);
        for group_end in group_ends {
            if group_end > next {
                groups.extend(self.due_ns(group_end - 1).map(|due_ns| (due_ns, group_end - next)));
                next = group_end;
            }
        }
        groups
    }

    fn count_due_before(&self, time_ns: u64) -> u64 {
        let Rate::PerSecond(rate) = self.rate else { return 0 };
        let places = (u128::from(time_ns) * u128::from(rate.get())).div_ceil(1_000_000_000);
        let own = places.saturating_sub(self.producer.into()).div_ceil(self.producers.into());
        own.min(MAX_DUE_RECORDS) as u64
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
        let timeline = Timeline::lasting(Duration::ZERO, Duration::from_millis(1));
        let second_of_two = Pacer::new("10000".parse().unwrap(), 1, 2).unwrap();
        let mut due_us = Vec::new();
        while let Some(due_ns) = second_of_two.wait(due_us.len() as u64, &timeline).await.unwrap() {
            assert!(timeline.now_ns() >= due_ns);
            due_us.push(due_ns / 1000);
        }
        assert_eq!(due_us, [100, 300, 500, 700, 900]);
    }

    #[tokio::test]
    async fn whoever_waits_for_the_end_wakes_when_it_is_brought_forward() {
        let timeline = Timeline::lasting(Duration::ZERO, Workload::MAX_TIME);
        tokio::join!(biased; timeline.outlast(Duration::ZERO), async { timeline.end_now() });
        assert!(timeline.end_ns() <= timeline.now_ns());
    }

    #[tokio::test]
    async fn unsent_records_are_counted_exactly_and_in_few_groups_at_any_rate() {
        let timeline = Timeline::lasting(Duration::from_micros(600), Duration::from_micros(400));
        let unsent = |rate: &str, first| {
            Pacer::new(rate.parse().unwrap(), 1, 2).unwrap().unsent(first, &timeline)
        };
        assert_eq!(unsent("10000", 1), [(500_000, 2), (700_000, 1), (900_000, 1)]);
        assert_eq!([unsent("10000", 5), unsent("10000", 9), unsent("max", 0)].concat(), []);
        let absurd = unsent("1000000000000000000", 7);
        assert!(absurd.len() as u64 <= UNSENT_GROUPS + 2);
        assert_eq!(absurd.iter().map(|(_, count)| count).sum::<u64>(), 500_000_000_000_000 - 7);
        assert_eq!(absurd[1], (600_000, 1));
    }
}
