//! The workloads.

use std::time::Duration;

use rustix::process::Signal;

use super::Result;
use super::turn::Timing;
use crate::BenchError;

const GIB: u64 = 1 << 30;
/// For journals, and for the probe of the disk.
const BASE_BYTES: u64 = 3 * GIB;
/// What the brokers together are assumed to write at most.
const FULL_SPEED_BYTES_PER_S: f64 = 1.1e9;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Load {
    pub(super) partitions: u32,
    /// Records a second, or `None` for full speed.
    pub(super) rate: Option<u32>,
    pub(super) flags: &'static str,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Kind {
    Steady,
    /// Steady, with a journal small enough to be gone round twice, and with Kafka's
    /// `num.replica.fetchers` tried at 1 and 4.
    Replication,
    /// Ten times as long, with retention.
    Saturation,
    Empty,
    IdleAndRestarts,
    Failover {
        signal: Signal,
        hits_controller: bool,
    },
}

#[derive(Debug, PartialEq)]
pub(super) struct Row {
    pub(super) name: &'static str,
    /// The replication factor too.
    pub(super) brokers: usize,
    pub(super) kind: Kind,
    pub(super) load: Load,
}

pub(super) const fn paced(partitions: u32, rate: u32) -> Load {
    Load { partitions, rate: Some(rate), flags: "" }
}

pub(super) const fn full_speed(partitions: u32) -> Load {
    Load { partitions, rate: None, flags: "" }
}

const fn row(name: &'static str, brokers: usize, kind: Kind, load: Load) -> Row {
    Row { name, brokers, kind, load }
}

const fn failover(name: &'static str, signal: Signal, hits_controller: bool) -> Row {
    row(name, 3, Kind::Failover { signal, hits_controller }, paced(100, 5_000))
}

const SMALL_KEYED: &str = "--record-bytes 100 --spread key --producers 100";

static ROWS: [Row; 20] = [
    row("W1-2k", 1, Kind::Steady, paced(16, 2_000)),
    row("W1-10k", 1, Kind::Steady, paced(16, 10_000)),
    row("W2-1k", 1, Kind::Steady, paced(1_000, 10_000)),
    row("W2-10k", 1, Kind::Steady, paced(10_000, 10_000)),
    row("W3", 1, Kind::Steady, full_speed(16)),
    row("W4", 1, Kind::Steady, Load { flags: SMALL_KEYED, ..full_speed(1_000) }),
    row("W5-1", 3, Kind::Steady, paced(1, 200)),
    row("W5-100", 3, Kind::Steady, paced(100, 5_000)),
    row("W6", 3, Kind::Steady, full_speed(100)),
    row("W7-10", 2, Kind::Replication, paced(10, 5_000)),
    row("W7-1k", 2, Kind::Replication, paced(1_000, 5_000)),
    row("F1", 1, Kind::Empty, paced(1, 0)),
    row("F2-F3", 1, Kind::IdleAndRestarts, paced(10_000, 10_000)),
    failover("F4-kill", Signal::KILL, false),
    failover("F4-term", Signal::TERM, false),
    failover("F4-stop", Signal::STOP, false),
    failover("F4-kill-controller", Signal::KILL, true),
    failover("F4-term-controller", Signal::TERM, true),
    failover("F4-stop-controller", Signal::STOP, true),
    row("saturation", 3, Kind::Saturation, full_speed(100)),
];

/// A name that is no row's stands for those that have it before a dash, or for F3 after one.
pub(super) fn select(names: &[String], is_quick: bool) -> Result<Vec<&'static Row>> {
    let means = |name: &str, row: &Row| {
        let is = |it: &str| it.eq_ignore_ascii_case(name);
        is(row.name)
            || row.name.split('-').next().is_some_and(is)
            || (row.name == "F2-F3" && is("F3"))
    };
    if let Some(unknown) = names.iter().find(|name| !ROWS.iter().any(|row| means(name, row))) {
        let known = ROWS.each_ref().map(|row| row.name).join(", ");
        let message = format!("there is no workload {unknown:?}; there are {known}");
        return Err(BenchError::InvalidWorkload(message));
    }
    let is_wanted = |row: &&Row| match names {
        [] => !is_quick || row.name.starts_with('W'),
        _ => names.iter().any(|name| means(name, row)),
    };
    Ok(ROWS.iter().filter(is_wanted).collect())
}

impl Row {
    /// Whether it measures a start, and so needs brokers of its own.
    pub(super) fn starts_cold(&self) -> bool {
        matches!(self.kind, Kind::Empty | Kind::IdleAndRestarts)
    }

    pub(super) fn shares_kafka_with(&self, other: &Self) -> bool {
        !self.starts_cold() && self.kafka_group() == other.kafka_group()
    }

    fn kafka_group(&self) -> (bool, bool, usize) {
        (self.kind == Kind::Saturation, self.starts_cold(), self.brokers)
    }

    /// Rows that share a Kafka cluster run together. Kafka is slow to delete 10,000 partitions, so
    /// that row comes last, where its cluster is thrown away. Rows at full speed come late too,
    /// since a disk may stall for a while after much was deleted.
    pub(super) fn place_in_run(&self) -> impl Ord + use<> {
        let is_failover = matches!(self.kind, Kind::Failover { .. });
        (self.kafka_group(), is_failover, self.load.partitions >= 10_000, self.load.rate.is_none())
    }

    pub(super) fn duration(&self, timing: Timing) -> Duration {
        match self.kind {
            Kind::Saturation => timing.duration * 10,
            Kind::Failover { .. } => {
                timing.duration.clamp(Duration::from_secs(3), Duration::from_secs(8))
            }
            // So that it goes round the journal twice, as the faster rows do.
            Kind::Steady if self.load.rate == Some(2_000) && !timing.is_quick => {
                timing.duration * 7 / 3
            }
            _ => timing.duration,
        }
    }

    pub(super) fn needed_bytes(&self, timing: Timing) -> u64 {
        let seconds = (timing.warmup + self.duration(timing)).as_secs_f64();
        let written_bytes = match (self.kind, self.load.rate) {
            (Kind::Saturation, _) => 32 * GIB,
            (Kind::IdleAndRestarts, _) => 20 * GIB,
            (_, None) => (FULL_SPEED_BYTES_PER_S * seconds) as u64,
            (_, Some(rate)) => (f64::from(rate) * 1200.0 * seconds) as u64 * self.brokers as u64,
        };
        BASE_BYTES + written_bytes
    }

    pub(super) fn describe(&self) -> String {
        let Load { partitions, rate, flags } = self.load;
        let plural = |count: usize| if count == 1 { "" } else { "s" };
        let brokers = format!("{} broker{}", self.brokers, plural(self.brokers));
        let rate = rate.map_or("full speed".to_owned(), |rate| format!("{rate}/s"));
        let load =
            format!("{brokers}, {partitions} partition{}, {rate}", plural(partitions as usize));
        match self.kind {
            Kind::Empty => format!("{brokers}, empty"),
            Kind::IdleAndRestarts => format!("{brokers}, {partitions} written partitions"),
            _ if flags == SMALL_KEYED => format!("{load}, 100 B by key, 100 producers"),
            _ => load,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn names(wanted: &[&str], is_quick: bool) -> Vec<&'static str> {
        let wanted: Vec<_> = wanted.iter().map(|name| name.to_string()).collect();
        select(&wanted, is_quick).unwrap().iter().map(|row| row.name).collect()
    }

    #[test]
    fn a_name_is_a_row_or_a_group_and_a_quick_run_has_only_the_w_rows() {
        let chosen = names(&["F4-kill", "w5", "W5-1", "F3"], true);
        assert_eq!(chosen, ["W5-1", "W5-100", "F2-F3", "F4-kill"]);
        assert_eq!((names(&[], true).len(), names(&[], false).len()), (11, 20));
        assert!(select(&["10k".to_owned()], false).is_err());
    }

    #[test]
    fn a_quick_run_warms_up_one_kafka_cluster_of_each_size() {
        let mut rows = select(&[], true).unwrap();
        rows.sort_by_key(|row| row.place_in_run());
        let groups = rows.chunk_by(|row, next| next.shares_kafka_with(row));
        let last_rows: Vec<_> = groups.map(|group| group.last().unwrap().name).collect();
        assert_eq!(last_rows, ["W2-10k", "W7-1k", "W6"]);
    }
}
