use std::num::NonZeroU64;
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use chiplog_client::{Acks, Compression};

use crate::BenchError;
use crate::payload::STAMP_BYTES;

const MAX_RECORD_BYTES: usize = 64 << 20;
const MAX_CLIENTS: usize = 1_000;
const MAX_THREADS: usize = 256;
const MAX_RUN_TIME: Duration = Duration::from_secs(7 * 24 * 3600);

/// The partitions of a topic that the run makes, unless it is told otherwise.
const DEFAULT_PARTITIONS: u32 = 16;

#[derive(Clone, Debug)]
pub struct Workload {
    /// `None` makes a topic for this run, and deletes it afterwards.
    pub topic: Option<String>,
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
    pub consumers: usize,
    pub threads: usize,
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
    pub fn check(&self) -> Result<(), BenchError> {
        let ranges = [
            ("--record-bytes", self.record_bytes, STAMP_BYTES, MAX_RECORD_BYTES),
            ("--producers", self.producers, 1, MAX_CLIENTS),
            ("--consumers", self.consumers, 0, MAX_CLIENTS),
            ("--threads", self.threads, 1, MAX_THREADS),
        ];
        for (flag, value, least, most) in ranges {
            if !(least..=most).contains(&value) {
                let message = format!("{flag} is {value}, and must be from {least} to {most}");
                return Err(BenchError::InvalidWorkload(message));
            }
        }
        if self.duration.is_zero() || self.warmup.saturating_add(self.duration) > MAX_RUN_TIME {
            let message = "--duration must be above zero, and with --warmup at most 7 days";
            return Err(BenchError::InvalidWorkload(message.to_owned()));
        }
        Ok(())
    }

    pub(crate) fn topic_spec(&self) -> TopicSpec {
        let partitions = self.partitions.unwrap_or(DEFAULT_PARTITIONS);
        TopicSpec::new(partitions, self.replication_factor, self.configs.clone())
    }

    /// Consumers keep to the first threads, since among busy producers they seldom get a turn.
    fn consumer_threads(&self) -> usize {
        self.consumers.min(self.threads / 2)
    }

    pub(crate) fn thread_of_consumer(&self, index: usize) -> usize {
        index % self.consumer_threads().max(1)
    }

    pub(crate) fn thread_of_producer(&self, index: usize) -> usize {
        self.consumer_threads() + index % (self.threads - self.consumer_threads())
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

impl FromStr for Rate {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        if text.eq_ignore_ascii_case("max") {
            return Ok(Self::Max);
        }
        text.parse().map(Self::PerSecond).map_err(|_| "give records a second, above 0, or max")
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
