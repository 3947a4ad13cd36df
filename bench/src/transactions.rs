//! `chiplog bench transactions`: each producer writes a transaction, commits it, and at once begins
//! the next. No record is read.

use std::fmt;
use std::time::{Duration, Instant};

use chiplog_client::{Record, TransactionalProducer};
use futures::future::try_join_all;
use serde::{Deserialize, Serialize};

use crate::groups::{MAX_DURATION, histogram};
use crate::workload::TopicSpec;
use crate::{BenchError, Lags, Target, kafka};

const MAX_PRODUCERS: usize = 200;
const MAX_RECORDS: u32 = 500;
const RECORD_BYTES: usize = 1024;

type Result<T> = std::result::Result<T, BenchError>;

#[derive(Clone, Debug)]
pub struct Load {
    /// Made if it is missing, and kept. With none, it makes one and deletes it.
    pub topic: Option<String>,
    pub partitions: u32,
    pub replication_factor: Option<u16>,
    pub producers: usize,
    /// Of each transaction. Each goes to the next partition.
    pub records: u32,
    pub warmup: Duration,
    pub duration: Duration,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Report {
    pub(crate) transactions_per_s: f64,
    /// From when all its records are acknowledged.
    pub(crate) commit_us: Lags,
    /// From its first record, which also waits for the markers of the one before.
    pub(crate) transaction_us: Lags,
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Lags::tabulate(f, &[("a commit", self.commit_us), ("a transaction", self.transaction_us)])?;
        write!(f, "{:.0} transactions a second", self.transactions_per_s)
    }
}

enum Writer {
    Native(Box<TransactionalProducer>),
    Kafka(Box<kafka::Transactor>),
}

impl Writer {
    async fn start(target: &Target, id: String, (topic, partitions): (&str, u32)) -> Result<Self> {
        Ok(match target {
            Target::Native(client) => {
                let producer = client.clone().connect().await?.producer().linger(Duration::ZERO);
                Self::Native(producer.start_transactional(id).await?.into())
            }
            Target::Kafka(options) => {
                Self::Kafka(kafka::Transactor::start(options, id, topic, partitions).await?.into())
            }
        })
    }

    /// One record for each of `partitions`. Returns once all are acknowledged.
    async fn write(&mut self, topic: &str, partitions: &[u32], value: &[u8]) -> Result<()> {
        match self {
            Self::Native(producer) => {
                let mut deliveries = Vec::new();
                for partition in partitions {
                    let record = Record::new(value).partition(*partition);
                    deliveries.push(producer.send(topic, record).await?.into_future());
                }
                try_join_all(deliveries).await?;
            }
            Self::Kafka(transactor) => transactor.write(partitions, value).await?,
        }
        Ok(())
    }

    async fn commit(&mut self) -> Result<()> {
        match self {
            Self::Native(producer) => Ok(producer.commit().await?),
            Self::Kafka(transactor) => Ok(transactor.commit().await?),
        }
    }
}

async fn measure(target: &Target, load: &Load, topic: &str, partitions: u32) -> Result<Report> {
    let run = rand::random::<u32>();
    let start = |it| Writer::start(target, format!("bench-{run:08x}-{it}"), (topic, partitions));
    let writers = try_join_all((0..load.producers).map(start)).await?;
    let value: [u8; RECORD_BYTES] = rand::random();
    let times = std::cell::RefCell::new((histogram(), histogram()));
    let measured_from = Instant::now() + load.warmup;
    let transact = async |(number, mut writer): (u32, Writer)| {
        let mut turns = (0..partitions).cycle().skip((number * load.records) as usize);
        loop {
            let (began, some) = (Instant::now(), turns.by_ref().take(load.records as usize));
            writer.write(topic, &Vec::from_iter(some), &value).await?;
            let written = Instant::now();
            writer.commit().await?;
            let ended = Instant::now();
            if ended >= measured_from {
                let (commits, wholes) = &mut *times.borrow_mut();
                commits.saturating_record((ended - written).as_nanos() as u64);
                wholes.saturating_record((ended - began).as_nanos() as u64);
            }
            if ended >= measured_from + load.duration {
                return Ok::<_, BenchError>(());
            }
        }
    };
    try_join_all((0..).zip(writers).map(transact)).await?;
    let (commits, wholes) = times.into_inner();
    let lags = |times| Lags::of(times).expect("each producer's last transaction counts");
    Ok(Report {
        transactions_per_s: commits.len() as f64 / measured_from.elapsed().as_secs_f64(),
        commit_us: lags(&commits),
        transaction_us: lags(&wholes),
    })
}

pub async fn run(target: Target, load: Load) -> Result<Report> {
    if !(1..=MAX_PRODUCERS).contains(&load.producers)
        || !(1..=MAX_RECORDS).contains(&load.records)
        || load.warmup.max(load.duration) > MAX_DURATION
    {
        return Err(BenchError::InvalidWorkload(format!(
            "give 1 to {MAX_PRODUCERS} --producers, 1 to {MAX_RECORDS} --records, and times of at most an hour"
        )));
    }
    crate::groups::allow_many_files()?;
    let new_name = || format!("chiplog-bench-{:08x}", rand::random::<u32>());
    let (mut admin, topic) = (target.connect().await?, load.topic.clone().unwrap_or_else(new_name));
    let spec = TopicSpec::new(load.partitions, load.replication_factor, Vec::new());
    let partitions = admin.prepare_topic(&topic, &spec).await?.partitions;
    let report = tokio::select! {
        report = measure(&target, &load, &topic, partitions) => report,
        _ = tokio::signal::ctrl_c() => Err(BenchError::Interrupted),
    };
    let deleted = if load.topic.is_none() { admin.delete_topic(&topic).await } else { Ok(()) };
    report.and_then(|report| deleted.map(|()| report))
}
