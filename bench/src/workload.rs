use std::num::NonZeroU64;
use std::path::PathBuf;
use std::str::FromStr;
use std::time::{Duration, SystemTime};

use chiplog_client::{Acks, Compression};

use crate::BenchError;
use crate::payload::STAMP_BYTES;

const MAX_RECORD_BYTES: usize = 64 << 20;
const MAX_CLIENTS: usize = 1_000;
const MAX_THREADS: usize = 256;
const MAX_TOPICS: usize = 10_000;
/// Of partitions, times the groups that read them.
const MAX_SUBSCRIPTIONS: u64 = 1_000_000;
/// Checking takes two bits of memory for each record.
const MAX_BACKLOG_RECORDS: u64 = 4_000_000_000;

/// The partitions of a topic that the run makes, unless it is told otherwise.
const DEFAULT_PARTITIONS: u32 = 16;

#[derive(Clone, Debug)]
pub struct Workload {
    /// `None` makes a topic for this run, and deletes it afterwards.
    pub topic: Option<String>,
    /// Above 1, each name gets a number at its end.
    pub topics: usize,
    /// Of each topic.
    pub partitions: Option<u32>,
    pub replication_factor: Option<u16>,
    pub configs: Vec<(String, String)>,
    pub acks: Acks,
    pub compression: Compression,
    pub record_bytes: usize,
    pub rate: Rate,
    /// Unless set, these two depend on the rate.
    pub spread: Option<Spread>,
    pub linger: Option<Duration>,
    pub batch_bytes: usize,
    /// Of each producer. Unless set, it depends on their number.
    pub buffer_bytes: Option<usize>,
    /// Of each consumer. Unless set, it depends on the number of producers.
    pub credit_bytes: Option<usize>,
    pub delivery_timeout: Option<Duration>,
    pub producers: usize,
    /// Of each group.
    pub consumers: usize,
    /// Each reads everything, and commits. With none, it is read once and nothing is committed.
    pub groups: usize,
    pub backlog_bytes: Option<u64>,
    pub threads: usize,
    pub start_at: Option<SystemTime>,
    pub warmup: Duration,
    pub duration: Duration,
    pub histogram: Option<PathBuf>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rate {
    /// Of all producers together.
    PerSecond(NonZeroU64),
    Max,
}

/// When a producer moves on to another partition.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Spread {
    Record,
    Batch,
    Key,
}

/// What a topic is made with, if it is missing.
pub(crate) struct TopicSpec {
    pub(crate) partitions: u32,
    pub(crate) replication_factor: Option<u16>,
    pub(crate) configs: Vec<(String, String)>,
}

impl TopicSpec {
    pub(crate) fn new(
        partitions: u32,
        replication_factor: Option<u16>,
        mut configs: Vec<(String, String)>,
    ) -> Self {
        const MIN_ISR: &str = "min.insync.replicas";
        if replication_factor > Some(1) && configs.iter().all(|(key, _)| key != MIN_ISR) {
            configs.push((MIN_ISR.to_owned(), "2".to_owned()));
        }
        Self { partitions, replication_factor, configs }
    }
}

impl Workload {
    pub(crate) const MAX_TIME: Duration = Duration::from_secs(7 * 24 * 3600);

    pub fn check(&self) -> Result<(), BenchError> {
        let ranges = [
            ("--record-bytes", self.record_bytes, STAMP_BYTES, MAX_RECORD_BYTES),
            ("--topics", self.topics, 1, MAX_TOPICS),
            ("--producers", self.producers, 1, MAX_CLIENTS),
            ("--groups", self.groups, 0, MAX_CLIENTS),
            ("--consumers", self.consumers, self.groups.min(1), MAX_CLIENTS),
            ("--groups times --consumers", self.all_consumers(), 0, MAX_CLIENTS),
            ("--threads", self.threads, 1, MAX_THREADS),
        ];
        for (flag, value, least, most) in ranges {
            let message = || format!("{flag} is {value}, and must be from {least} to {most}");
            require((least..=most).contains(&value), &message())?;
        }
        let whole_time = self.warmup.saturating_add(self.duration);
        require(
            !self.duration.is_zero() && whole_time <= Self::MAX_TIME,
            "--duration must be above zero, and with --warmup at most 7 days",
        )?;
        let is_ahead = |at: SystemTime| {
            at.duration_since(SystemTime::now()).is_ok_and(|left| left <= Self::MAX_TIME)
        };
        require(self.start_at.is_none_or(is_ahead), "--start-at must be within the next 7 days")?;
        let records =
            self.backlog_bytes.map_or(1, |bytes| bytes.div_ceil(self.record_bytes as u64));
        require(
            (1..=MAX_BACKLOG_RECORDS).contains(&records),
            &format!("--backlog must make from 1 to {MAX_BACKLOG_RECORDS} records"),
        )?;
        self.check_size(self.topics as u64 * u64::from(self.topic_spec().partitions))
    }

    pub(crate) fn check_size(&self, partitions: u64) -> Result<(), BenchError> {
        require(
            partitions * self.readings() as u64 <= MAX_SUBSCRIPTIONS,
            &format!("all partitions, times --groups, must be at most {MAX_SUBSCRIPTIONS}"),
        )
    }

    /// The topic's name, or what the names of several begin with.
    pub(crate) fn topic_stem(&self, run: u64) -> String {
        self.topic.clone().unwrap_or_else(|| format!("chiplog-bench-{run:016x}"))
    }

    pub(crate) fn topic_names(&self, run: u64) -> Vec<String> {
        let stem = self.topic_stem(run);
        match self.topics {
            1 => vec![stem],
            count => (0..count).map(|number| format!("{stem}-{number}")).collect(),
        }
    }

    pub(crate) fn group_name(run: u64, group: usize) -> String {
        format!("chiplog-bench-{run:016x}-{group}")
    }

    /// How often each record is read, if there are consumers.
    pub(crate) fn readings(&self) -> usize {
        self.groups.max(1)
    }

    fn all_consumers(&self) -> usize {
        self.consumers.saturating_mul(self.readings())
    }

    pub(crate) fn group_of(&self, consumer: usize) -> usize {
        consumer / self.consumers
    }

    pub(crate) fn topic_spec(&self) -> TopicSpec {
        let partitions = self.partitions.unwrap_or(DEFAULT_PARTITIONS);
        TopicSpec::new(partitions, self.replication_factor, self.configs.clone())
    }

    /// Consumers keep to the first threads, since among busy producers they seldom get a turn.
    fn consumer_threads(&self) -> usize {
        self.all_consumers().min(self.threads / 2)
    }

    pub(crate) fn consumers_on(&self, thread: usize) -> impl Iterator<Item = usize> + use<> {
        let threads = self.consumer_threads().max(1);
        (0..self.all_consumers()).filter(move |index| index % threads == thread)
    }

    pub(crate) fn producers_on(&self, thread: usize) -> impl Iterator<Item = usize> + use<> {
        let (first, threads) = (self.consumer_threads(), self.threads - self.consumer_threads());
        (0..self.producers).filter(move |index| first + index % threads == thread)
    }

    pub(crate) fn spread(&self) -> Spread {
        self.spread.unwrap_or(if self.rate == Rate::Max { Spread::Batch } else { Spread::Record })
    }

    pub(crate) fn linger(&self) -> Duration {
        self.linger.unwrap_or(Duration::from_millis((self.rate == Rate::Max).into()))
    }

    /// By default a burst from each producer, so that credit is not what holds a consumer up.
    pub(crate) fn credit_bytes(&self) -> usize {
        self.credit_bytes.unwrap_or(self.producers.min(64) * (4 << 20))
    }

    pub(crate) fn buffer_bytes(&self) -> usize {
        self.buffer_bytes.unwrap_or(((256 << 20) / self.producers).min(32 << 20))
    }
}

fn require(holds: bool, otherwise: &str) -> Result<(), BenchError> {
    holds.then_some(()).ok_or_else(|| BenchError::InvalidWorkload(otherwise.to_owned()))
}

impl FromStr for Rate {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        if text.eq_ignore_ascii_case("max") {
            return Ok(Self::Max);
        }
        text.parse().map(Self::PerSecond).map_err(|_| "give records a second, above 0, max or find")
    }
}

impl FromStr for Spread {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match &*text.to_ascii_lowercase() {
            "record" => Ok(Self::Record),
            "batch" => Ok(Self::Batch),
            "key" => Ok(Self::Key),
            _ => Err("give record, batch or key"),
        }
    }
}
