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
    pub(super) record_bytes: u32,
    pub(super) flags: &'static str,
    /// What the flags mean.
    words: &'static str,
    pub(super) is_transactional: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Kind {
    Steady,
    /// Steady, with a journal small enough to be gone round twice, and with Kafka's
    /// `num.replica.fetchers` tried at 1 and 4.
    Replication,
    /// Steady, and ten times as long.
    Long,
    /// Steady, and half-way through retention starts to delete.
    Retention,
    /// Ten times as long, with retention.
    Saturation,
    Transactions,
    Empty,
    IdleAndRestarts,
    /// The same, as far as the first restart.
    Scale,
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
    /// Of each Chiplog.
    pub(super) shards: usize,
    pub(super) kind: Kind,
    pub(super) load: Load,
}

pub(super) const fn full_speed(partitions: u32) -> Load {
    Load {
        partitions,
        rate: None,
        record_bytes: 1024,
        flags: "",
        words: "",
        is_transactional: false,
    }
}

pub(super) const fn paced(partitions: u32, rate: u32) -> Load {
    Load { rate: Some(rate), ..full_speed(partitions) }
}

impl Load {
    const fn with(self, flags: &'static str, words: &'static str) -> Self {
        Self { flags, words, ..self }
    }

    const fn of(self, record_bytes: u32) -> Self {
        Self { record_bytes, ..self }
    }

    pub(super) fn has_backlog(self) -> bool {
        self.flags.contains("--backlog")
    }
}

const fn row(name: &'static str, brokers: usize, kind: Kind, load: Load) -> Row {
    Row { name, brokers, shards: 1, kind, load }
}

const fn two_shards(name: &'static str, load: Load) -> Row {
    Row { shards: 2, ..row(name, 1, Kind::Steady, load) }
}

const fn failover(name: &'static str, signal: Signal, hits_controller: bool) -> Row {
    row(name, 3, Kind::Failover { signal, hits_controller }, paced(100, 5_000))
}

const TRANSACTIONS: Load =
    Load { is_transactional: true, ..full_speed(16).with("", "transactions") };
pub(super) const MANY_TRANSACTIONS: Load =
    TRANSACTIONS.with("--producers 32", "transactions of 32 producers");
const W1: Load = paced(16, 10_000);
const W4: Load =
    full_speed(1_000).of(100).with("--spread key --producers 100", "by key, 100 producers");

static ROWS: [Row; 38] = [
    row("W1-2k", 1, Kind::Steady, paced(16, 2_000)),
    row("W1-10k", 1, Kind::Steady, W1),
    row("W2-1k", 1, Kind::Steady, paced(1_000, 10_000)),
    row("W2-10k", 1, Kind::Steady, paced(10_000, 10_000)),
    row("W3", 1, Kind::Steady, full_speed(16)),
    row("W4", 1, Kind::Steady, W4),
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
    row("load-25k", 1, Kind::Steady, paced(16, 25_000)),
    row("load-50k", 1, Kind::Steady, paced(16, 50_000)),
    row("load-100k", 1, Kind::Steady, paced(16, 100_000)),
    row("hard-producers", 1, Kind::Steady, W1.with("--producers 1000", "1000 producers")),
    row("hard-keyed", 1, Kind::Steady, paced(100, 50_000).of(100).with("--spread key", "by key")),
    row("hard-long", 1, Kind::Long, W1.with("", "ten times as long")),
    row("hard-retention", 1, Kind::Retention, W1.of(10_240).with("", "retention sets in")),
    row("hard-backlog", 1, Kind::Steady, W1.with("--backlog 2GB", "a backlog of 2 GB")),
    row("fan-out", 1, Kind::Steady, paced(16, 2_000).with("--groups 10", "10 groups")),
    row("transactions-1", 1, Kind::Transactions, TRANSACTIONS),
    row("transactions-32", 1, Kind::Transactions, MANY_TRANSACTIONS),
    row("transactions-1-replicated", 3, Kind::Transactions, TRANSACTIONS),
    row("transactions-32-replicated", 3, Kind::Transactions, MANY_TRANSACTIONS),
    two_shards("shards-W1", paced(16, 2_000)),
    two_shards("shards-W3", full_speed(16)),
    two_shards("shards-W4", W4),
    row("scale-10k", 1, Kind::Scale, paced(10_000, 10_000)),
    row("scale-100k", 1, Kind::Scale, paced(100_000, 10_000)),
    row("saturation", 3, Kind::Saturation, full_speed(100)),
];

/// A name that is no row's stands for those that have it before a dash, or for F3 after one.
/// With no names it gives all rows, or if `is_short` the W rows.
pub(super) fn select(names: &[String], is_short: bool) -> Result<Vec<&'static Row>> {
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
        [] => !is_short || row.name.starts_with('W'),
        _ => names.iter().any(|name| means(name, row)),
    };
    Ok(ROWS.iter().filter(is_wanted).collect())
}

impl Row {
    /// Whether it measures a start, and so needs brokers of its own.
    pub(super) fn starts_cold(&self) -> bool {
        matches!(self.kind, Kind::Empty | Kind::IdleAndRestarts | Kind::Scale)
    }

    pub(super) fn is_chiplogs_alone(&self) -> bool {
        self.shards > 1 || self.kind == Kind::Scale
    }

    /// Whether it needs no hold on the brokers, and so can be run on any cluster.
    pub(super) fn is_only_load(&self) -> bool {
        matches!(self.kind, Kind::Steady | Kind::Replication | Kind::Long) && self.shards == 1
    }

    pub(super) fn has_retention(&self) -> bool {
        matches!(self.kind, Kind::Retention | Kind::Saturation)
    }

    pub(super) fn shares_kafka_with(&self, other: &Self) -> bool {
        !self.starts_cold() && self.kafka_group() == other.kafka_group()
    }

    fn kafka_group(&self) -> (bool, bool, bool, usize) {
        (self.kind == Kind::Transactions, self.has_retention(), self.starts_cold(), self.brokers)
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
            Kind::Long | Kind::Saturation => timing.duration * 10,
            Kind::Failover { .. } => {
                timing.duration.clamp(Duration::from_secs(3), Duration::from_secs(8))
            }
            // So that it goes round the journal twice, as the faster rows do.
            Kind::Steady if self.load == paced(16, 2_000) && !timing.is_quick => {
                timing.duration * 7 / 3
            }
            _ => timing.duration,
        }
    }

    /// The values that a turn writes, or at full speed may.
    pub(super) fn written_bytes(&self, timing: Timing) -> u64 {
        let seconds = (timing.warmup + self.duration(timing)).as_secs_f64();
        let bytes_per_s = |rate| f64::from(rate) * f64::from(self.load.record_bytes);
        (self.load.rate.map_or(FULL_SPEED_BYTES_PER_S, bytes_per_s) * seconds) as u64
    }

    pub(super) fn needed_bytes(&self, timing: Timing) -> u64 {
        let stored_bytes = match (self.kind, self.load.rate) {
            (Kind::Saturation, _) => 32 * GIB,
            (Kind::IdleAndRestarts, _) => 20 * GIB,
            (_, None) => self.written_bytes(timing),
            _ => self.written_bytes(timing) * 2 * self.brokers as u64,
        };
        BASE_BYTES + stored_bytes + if self.load.has_backlog() { 3 * GIB } else { 0 }
    }

    pub(super) fn describe(&self) -> String {
        let Load { partitions, rate, record_bytes, words, .. } = self.load;
        let counted = |count: usize, noun: &str| match count {
            1 => format!("1 {noun}"),
            _ => format!("{count} {noun}s"),
        };
        let mut parts = vec![counted(self.brokers, "broker")];
        parts.extend((self.shards > 1).then(|| counted(self.shards, "shard")));
        match self.kind {
            Kind::Empty => parts.push("empty".to_owned()),
            Kind::IdleAndRestarts | Kind::Scale => {
                parts.push(counted(partitions as usize, "written partition"));
            }
            _ => {
                parts.push(counted(partitions as usize, "partition"));
                parts.push(rate.map_or("full speed".to_owned(), |rate| format!("{rate}/s")));
                parts.extend((record_bytes != 1024).then(|| format!("{record_bytes} B")));
                parts.extend((!words.is_empty()).then(|| words.to_owned()));
            }
        }
        parts.join(", ")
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
        assert_eq!((names(&[], true).len(), names(&[], false).len()), (11, 38));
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
