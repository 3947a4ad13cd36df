//! The brokers that a run is aimed at, and the one place that chooses between the protocols.

use std::sync::Arc;

use chiplog_client::{Client, ClientBuilder, ErrorKind, TopicPartition};

use crate::crew::Findings;
use crate::run::Run;
use crate::topics::Topics;
use crate::workload::TopicSpec;
use crate::{BenchError, KafkaOptions, kafka, native};

#[derive(Clone)]
pub enum Target {
    Native(ClientBuilder),
    Kafka(KafkaOptions),
}

pub(crate) enum Admin {
    Native(Client),
    Kafka(Box<kafka::Admin>),
}

pub(crate) struct Topic {
    pub(crate) partitions: u32,
    pub(crate) max_batch_bytes: usize,
}

impl Target {
    pub(crate) async fn connect(&self) -> Result<Admin, BenchError> {
        Ok(match self {
            Self::Native(client) => Admin::Native(client.clone().connect().await?),
            Self::Kafka(options) => Admin::Kafka(kafka::Admin::connect(options).await?.into()),
        })
    }

    /// One thread's share of the producers and consumers.
    pub(crate) async fn work(
        self,
        run: Arc<Run>,
        thread: usize,
        ready: impl FnOnce(),
    ) -> Result<Findings, BenchError> {
        match self {
            Self::Native(client) => native::work(run, client, thread, ready).await,
            Self::Kafka(options) => kafka::work(run, options, thread, ready).await,
        }
    }
}

impl Admin {
    /// Makes the topic if it is missing.
    pub(crate) async fn prepare_topic(
        &mut self,
        name: &str,
        spec: &TopicSpec,
    ) -> Result<Topic, BenchError> {
        let (partitions, max_batch_bytes) = match self {
            Self::Native(client) => {
                let topic = native::prepare_topic(client, name, spec).await?;
                (topic.partitions.len(), topic.max_batch_bytes)
            }
            Self::Kafka(admin) => {
                (admin.prepare_topic(name, spec).await?, admin.max_batch_bytes(name).await?)
            }
        };
        Ok(Topic { partitions: partitions as u32, max_batch_bytes })
    }

    /// For a group that has no members.
    pub(crate) async fn commit(
        &mut self,
        group: &str,
        topics: &Topics,
        offsets: &[(u32, i64)],
    ) -> Result<(), BenchError> {
        match self {
            Self::Native(client) => {
                let named = |(partition, offset): &(u32, i64)| {
                    let (topic, index) = topics.locate(*partition);
                    (TopicPartition::new(topic, index), *offset)
                };
                let offsets: Vec<_> = offsets.iter().map(named).collect();
                Ok(client.set_group_offsets(group, &offsets).await?)
            }
            Self::Kafka(admin) => Ok(admin.commit(group, topics, offsets).await?),
        }
    }

    /// It need not exist.
    pub(crate) async fn delete_group(&mut self, name: &str) -> Result<(), BenchError> {
        match self {
            Self::Native(client) => unless_missing(client.delete_group(name).await),
            Self::Kafka(admin) => Ok(admin.delete_group(name).await?),
        }
    }

    /// It need not exist.
    pub(crate) async fn delete_topic(&mut self, name: &str) -> Result<(), BenchError> {
        match self {
            Self::Native(client) => unless_missing(client.delete_topic(name).await),
            Self::Kafka(admin) => Ok(admin.delete_topic(name).await?),
        }
    }
}

fn unless_missing(deleted: Result<(), chiplog_client::Error>) -> Result<(), BenchError> {
    match deleted {
        Err(error) if error.kind() != ErrorKind::NotFound => Err(error.into()),
        _ => Ok(()),
    }
}
