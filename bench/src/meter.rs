//! Counts and lags: each thread fills a meter, and the run collects them once a second.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::mem;
use std::path::Path;
use std::sync::{Mutex, MutexGuard};
use std::time::{Duration, SystemTime};

use hdrhistogram::Histogram;
use hdrhistogram::serialization::V2DeflateSerializer;
use hdrhistogram::serialization::interval_log::{IntervalLogWriterBuilder, Tag};
use serde::{Deserialize, Serialize};

use crate::pacing::Timeline;

const MAX_LAG_NS: u64 = 3_600_000_000_000;

pub(crate) fn new_histogram() -> Histogram<u64> {
    Histogram::new_with_max(MAX_LAG_NS, 3).expect("the bounds are valid")
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Counts {
    pub(crate) sent: u64,
    pub(crate) unsent: u64,
    pub(crate) acked: u64,
    pub(crate) consumed: u64,
    pub(crate) commits: u64,
    /// Acked between the warm-up and the end.
    pub(crate) acked_while_measuring: u64,
}

/// The lags, in nanoseconds, of records that were due after the warm-up.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Histograms {
    #[serde(with = "crate::histogram_text")]
    pub(crate) ack: Histogram<u64>,
    #[serde(with = "crate::histogram_text", rename = "commit_lag")]
    pub(crate) commit: Histogram<u64>,
}

impl Default for Histograms {
    fn default() -> Self {
        Self { ack: new_histogram(), commit: new_histogram() }
    }
}

impl Histograms {
    pub(crate) fn add(&mut self, other: &Self) {
        self.ack += &other.ack;
        self.commit += &other.commit;
    }
}

#[derive(Default)]
pub(crate) struct Meter {
    pub(crate) counts: Counts,
    uncollected: Histograms,
    /// The commit lags of records that were due while a backlog was read, however late they came.
    in_drain: Option<Histogram<u64>>,
}

impl Meter {
    pub(crate) fn ack(&mut self, due_ns: u64, acked_ns: u64, timeline: &Timeline) {
        self.counts.acked += 1;
        self.counts.acked_while_measuring += u64::from(timeline.is_measured(acked_ns));
        if timeline.is_measured(due_ns) {
            self.uncollected.ack.saturating_record(acked_ns.saturating_sub(due_ns));
        }
    }

    /// Records that were never sent are at least this late. Leaving them out would hide a stall.
    pub(crate) fn give_up(&mut self, due_ns: u64, count: u64, readings: u64, timeline: &Timeline) {
        self.counts.unsent += count;
        if timeline.is_measured(due_ns) {
            let lag_ns = timeline.now_ns().saturating_sub(due_ns);
            self.uncollected.ack.saturating_record_n(lag_ns, count);
            if readings > 0 {
                self.note_commit_lag(due_ns, count.saturating_mul(readings), timeline);
            }
        }
    }

    pub(crate) fn consume(&mut self, due_ns: u64, timeline: &Timeline) {
        self.counts.consumed += 1;
        if timeline.is_measured(due_ns) {
            self.note_commit_lag(due_ns, 1, timeline);
        }
    }

    fn note_commit_lag(&mut self, due_ns: u64, count: u64, timeline: &Timeline) {
        let lag_ns = timeline.now_ns().saturating_sub(due_ns);
        self.uncollected.commit.saturating_record_n(lag_ns, count);
        if timeline.is_in_drain(due_ns) {
            self.in_drain.get_or_insert_with(new_histogram).saturating_record_n(lag_ns, count);
        }
    }
}

/// One for each thread, so that their locks are all but uncontended.
pub(crate) struct Meters(Vec<Mutex<Meter>>);

impl Meters {
    pub(crate) fn new(threads: usize) -> Self {
        Self((0..threads).map(|_| Mutex::default()).collect())
    }

    pub(crate) fn of(&self, thread: usize) -> MutexGuard<'_, Meter> {
        self.0[thread].lock().expect("no thread has panicked")
    }

    pub(crate) fn counts(&self) -> Counts {
        let all = (0..self.0.len()).map(|thread| self.of(thread).counts);
        all.fold(Counts::default(), |sum, each| Counts {
            sent: sum.sent + each.sent,
            unsent: sum.unsent + each.unsent,
            acked: sum.acked + each.acked,
            consumed: sum.consumed + each.consumed,
            commits: sum.commits + each.commits,
            acked_while_measuring: sum.acked_while_measuring + each.acked_while_measuring,
        })
    }

    pub(crate) fn take_lags_in_drain(&self) -> Histogram<u64> {
        let each = (0..self.0.len()).filter_map(|thread| self.of(thread).in_drain.take());
        each.fold(new_histogram(), |sum, lags| sum + lags)
    }

    /// The lags since the last call.
    pub(crate) fn collect(&self) -> Histograms {
        let mut sum = Histograms::default();
        for thread in 0..self.0.len() {
            // Made and added up outside the lock, which would otherwise add to the lags.
            let mut lags = Histograms::default();
            mem::swap(&mut lags, &mut self.of(thread).uncollected);
            sum.add(&lags);
        }
        sum
    }
}

/// A file in HdrHistogram's interval log format.
pub(crate) struct HistogramLog(BufWriter<File>);

impl HistogramLog {
    pub(crate) fn create(path: &Path) -> io::Result<Self> {
        let mut file = BufWriter::new(File::create(path)?);
        IntervalLogWriterBuilder::new()
            .add_comment("Chiplog's ack and commit lag, in nanoseconds")
            .with_start_time(SystemTime::now())
            .begin_log_with(&mut file, &mut V2DeflateSerializer::new())?;
        Ok(Self(file))
    }

    pub(crate) fn append(
        &mut self,
        lags: &Histograms,
        from: Duration,
        to: Duration,
    ) -> io::Result<()> {
        let mut serializer = V2DeflateSerializer::new();
        let mut intervals = Vec::new();
        let mut writer = IntervalLogWriterBuilder::new()
            .with_max_value_divisor(1e6)
            .begin_log_with(&mut intervals, &mut serializer)?;
        for (tag, histogram) in [("ack", &lags.ack), ("commit_lag", &lags.commit)] {
            if !histogram.is_empty() {
                let written = writer.write_histogram(histogram, from, to - from, Tag::new(tag));
                written.map_err(io::Error::other)?;
            }
        }
        // The crate's writer borrows its file for good, so each call has a new one, with a heading.
        for line in intervals.split_inclusive(|byte| *byte == b'\n').filter(|line| line[0] != b'#')
        {
            self.0.write_all(line)?;
        }
        self.0.flush()
    }
}
