//! Drives a run over Kafka's protocol, against Chiplog or Kafka.
//!
//! Each producer and consumer is one task, with a connection to each leader. `accumulator` and
//! `session` hold their rules, and have no socket. A thread's tasks share a `router`.

mod accumulator;
mod admin;
mod connection;
mod consumer;
mod groups;
mod producer;
mod router;
mod sasl;
mod session;
mod transactor;

use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

pub(crate) use admin::Admin;
use chiplog_net::kafka::ResponseError;
use chiplog_net::kafka::messages::TopicName;
use chiplog_net::kafka::protocol::StrBytes;
use chiplog_net::security::ClientSecurity;
pub(crate) use transactor::Transactor;

use self::consumer::Consumer;
use self::producer::Producer;
use self::router::Router;
use crate::crew::Findings;
use crate::run::Run;
use crate::worker::{self, Tasks};
use crate::{BenchError, Target};

/// Between a failure and the next try. Short, since it adds to the lag of a failover.
const RETRY_PAUSE: Duration = Duration::from_millis(10);
/// A reply that is this late suggests a broker that hangs, so the leaders are looked up again.
const SUSPICIOUS_SILENCE: Duration = Duration::from_millis(500);
/// How often late replies are looked for.
const TICK: Duration = Duration::from_millis(100);

#[derive(Clone, Debug)]
pub struct KafkaOptions {
    /// `HOST:PORT`, with commas between.
    pub bootstrap: String,
    pub request_timeout: Duration,
    pub metadata_max_age: Duration,
    pub rack: String,
    pub security: ClientSecurity,
}

impl KafkaOptions {
    pub fn new(bootstrap: &str) -> Self {
        Self {
            bootstrap: bootstrap.to_owned(),
            request_timeout: Duration::from_secs(30),
            metadata_max_age: Duration::from_secs(300),
            rack: String::new(),
            security: ClientSecurity::default(),
        }
    }
}

#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct KafkaError {
    message: String,
    is_retriable: bool,
}

type Result<T> = std::result::Result<T, KafkaError>;

impl KafkaError {
    fn passing(message: impl Display) -> Self {
        Self { message: message.to_string(), is_retriable: true }
    }

    fn lasting(message: impl Display) -> Self {
        Self { message: message.to_string(), is_retriable: false }
    }

    /// The error that a reply's code stands for, if any.
    fn check(code: i16, detail: Option<&StrBytes>, context: impl Display) -> Result<()> {
        let Some(error) = ResponseError::try_from_code(code) else { return Ok(()) };
        let message = match detail.filter(|detail| !detail.is_empty()) {
            Some(detail) => format!("{context}: {detail}"),
            None => format!("{context}: {error}"),
        };
        let is_retriable = error.is_retriable() || error == ResponseError::ConcurrentTransactions;
        Err(Self { message, is_retriable })
    }
}

fn text(text: &str) -> StrBytes {
    StrBytes::from_string(text.to_owned())
}

fn topic_name(name: &str) -> TopicName {
    TopicName(text(name))
}

fn millis(time: Duration) -> i32 {
    time.as_millis().try_into().unwrap_or(i32::MAX)
}

/// One thread's share of the producers and consumers.
pub(crate) async fn work(
    run: Arc<Run>,
    options: KafkaOptions,
    thread: usize,
    ready: impl FnOnce(),
) -> std::result::Result<Findings, BenchError> {
    let (mut admin, target) = (Admin::connect(&options).await?, Target::Kafka(options.clone()));
    let router = Router::start(&options, &run.topics).await?;
    let mut tasks = Tasks::new();
    for index in run.workload.producers_on(thread) {
        let id = admin.new_producer_id().await?;
        let producer = Producer::start(run.clone(), thread, &options, router.clone(), id).await;
        tasks.spawn(producer.produce(index));
    }
    let mut ends = None;
    for index in run.workload.consumers_on(thread) {
        let ends = match &ends {
            Some(ends) => ends,
            None => ends.insert(admin.end_offsets(&run.topics).await?),
        };
        let mut consumer =
            Consumer::new(run.clone(), thread, index, &options, router.clone(), ends.clone());
        consumer.open_sessions().await?;
        let consume = consumer.consume();
        worker::spawn_consumer(&mut tasks, (run.clone(), &target), (thread, index), consume)
            .await?;
    }
    ready();
    worker::gather(&run, tasks).await
}
