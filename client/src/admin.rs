//! Creating, describing, changing and deleting topics.

use chiplog_core::request::{ControlRequest, CreateTopic, Request, Response};
use chiplog_core::{BrokerId, ErrorCode};

use crate::client::Located;
use crate::contacts::Whom;
use crate::routing::{leader_of, shard_of};
use crate::{Client, Error, ErrorKind, Result};

/// A topic to create. What is not set comes from the broker's defaults.
#[derive(Clone, Debug)]
#[must_use]
pub struct NewTopic(CreateTopic);

impl NewTopic {
    /// A name has at most 249 of `[A-Za-z0-9._-]`.
    pub fn new(name: impl Into<String>) -> Self {
        Self(CreateTopic { name: name.into(), ..CreateTopic::default() })
    }

    /// The number of partitions.
    pub fn partitions(mut self, count: u32) -> Self {
        self.0.partitions = Some(count);
        self
    }

    /// The number of brokers that hold each partition.
    pub fn replication_factor(mut self, factor: u16) -> Self {
        self.0.replication_factor = Some(factor);
        self
    }

    /// Each partition's brokers, with the preferred leader first, in place of the two numbers.
    pub fn assignment(mut self, replicas: &[Vec<i32>]) -> Self {
        self.0.assignment = broker_ids(replicas);
        self
    }

    /// A topic setting, by Kafka's name.
    pub fn config(mut self, key: impl Into<String>, value: impl Into<String>) -> Self {
        self.0.configs.push((key.into(), value.into()));
        self
    }
}

/// A topic, as the cluster knows it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct TopicInfo {
    /// The topic's name.
    pub name: String,
    /// Tells the topic from an earlier one of the same name.
    pub id: String,
    /// The topic's `max.message.bytes`.
    pub max_batch_bytes: usize,
    /// In order of index.
    pub partitions: Vec<PartitionInfo>,
}

impl TopicInfo {
    /// The partition of this index, or a [`NotFound`](crate::ErrorKind::NotFound) error.
    pub fn partition(&self, index: u32) -> Result<&PartitionInfo> {
        let partition = self.partitions.get(index as usize);
        partition.ok_or_else(|| Error::no_partition(&self.name, index, self.partitions.len()))
    }
}

/// Where a partition is.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct PartitionInfo {
    /// From 0.
    pub index: u32,
    /// The leader's node id, if there is a leader.
    pub leader: Option<i32>,
    /// Rises with every change of leader.
    pub leader_epoch: i32,
    /// Rises with every change of the replicas, the leader or the in-sync replicas.
    pub version: u32,
    /// The leader's shard that holds the partition.
    pub shard: Option<u16>,
    /// The brokers that hold a copy, with the preferred leader first. During a move, both the old
    /// and the new ones.
    pub replicas: Vec<i32>,
    /// The replicas that are in sync.
    pub isr: Vec<i32>,
    /// The replicas that have lost data or have a damaged segment, until they are mended.
    pub damaged: Vec<i32>,
}

/// One setting of a topic.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct TopicConfig {
    /// Kafka's name for it.
    pub key: String,
    /// The value in force.
    pub value: String,
    /// Set on the topic itself, as against inherited from the broker.
    pub overridden: bool,
}

impl Client {
    /// Returns once the topic can be used.
    pub async fn create_topic(&self, topic: NewTopic) -> Result<()> {
        self.change(ControlRequest::CreateTopic(topic.0)).await
    }

    /// Every topic, in order of name.
    pub async fn list_topics(&self) -> Result<Vec<TopicInfo>> {
        let metadata = self.retry_read(|| self.metadata(None, false, Whom::Usual)).await?;
        let topics = metadata.topics.into_iter().map(|outcome| {
            let topic = outcome.result.map_err(Error::refused)?;
            Ok(topic_info(outcome.name, &Located { brokers: metadata.brokers.clone(), topic }))
        });
        topics.collect()
    }

    /// A topic's partitions, and where they are.
    pub async fn describe_topic(&self, topic: &str) -> Result<TopicInfo> {
        Ok(topic_info(topic.to_owned(), &self.retry_read(|| self.locate(topic, false)).await?))
    }

    /// All of a topic's settings, the inherited ones too.
    pub async fn topic_configs(&self, topic: &str) -> Result<Vec<TopicConfig>> {
        let ask = || self.call_any(Request::DescribeConfig { topic: topic.to_owned() });
        let Response::Config(entries) = self.retry_read(ask).await? else {
            return Err(Error::unexpected_reply());
        };
        let configs = entries.into_iter().map(|entry| TopicConfig {
            key: entry.key,
            value: entry.value,
            overridden: entry.overridden,
        });
        Ok(configs.collect())
    }

    /// Changes these settings, all or none. A value of `None` restores the broker's default.
    pub async fn alter_topic(&self, topic: &str, configs: &[(&str, Option<&str>)]) -> Result<()> {
        let owned = configs.iter().map(|&(key, value)| (key.to_owned(), value.map(str::to_owned)));
        self.change(ControlRequest::AlterTopic {
            topic: topic.to_owned(),
            configs: owned.collect(),
        })
        .await
    }

    /// Raises the number of partitions to `total`, which moves keys to other partitions.
    /// `assignment` is empty, or lists the brokers of each new partition.
    pub async fn grow_topic(&self, topic: &str, total: u32, assignment: &[Vec<i32>]) -> Result<()> {
        let (topic, assignment) = (topic.to_owned(), broker_ids(assignment));
        self.change(ControlRequest::GrowTopic { topic, partitions: total, assignment }).await
    }

    /// Deletes a topic and its records.
    pub async fn delete_topic(&self, topic: &str) -> Result<()> {
        self.change(ControlRequest::DeleteTopic { topic: topic.to_owned() }).await
    }

    pub(crate) async fn change(&self, request: ControlRequest) -> Result<()> {
        let attempt = || async {
            match self.call_once(Request::Control(request.clone())).await? {
                Err(error) if error.has_code(ErrorCode::NotController) => Err(error),
                // After any other fault the change may have been made, and a retry be refused.
                outcome => Ok(outcome),
            }
        };
        match self.retry(|error, _| error.is_retriable(), attempt).await? {
            Ok(Response::Done) => Ok(()),
            Ok(_) => Err(Error::unexpected_reply()),
            Err(error) if matches!(error.kind(), ErrorKind::Connection | ErrorKind::TimedOut) => {
                Err(error.with_note("the change may have been made, so look before trying again"))
            }
            Err(error) => Err(error),
        }
    }
}

fn broker_ids(replicas: &[Vec<i32>]) -> Vec<Vec<BrokerId>> {
    replicas.iter().map(|ids| ids.iter().copied().map(BrokerId).collect()).collect()
}

pub(crate) fn topic_info(name: String, Located { brokers, topic }: &Located) -> TopicInfo {
    let numbers = |ids: &[BrokerId]| ids.iter().map(|id| id.0).collect();
    let partitions = topic.partitions.iter().zip(0..).map(|(partition, index)| PartitionInfo {
        index,
        leader: partition.leader.map(|id| id.0),
        leader_epoch: partition.leader_epoch.0,
        version: partition.version.0,
        shard: leader_of(partition, brokers).map(|leader| shard_of(partition, leader)),
        replicas: numbers(&partition.replicas),
        isr: numbers(&partition.isr),
        damaged: numbers(&partition.damaged),
    });
    TopicInfo {
        name,
        id: topic.id.to_string(),
        max_batch_bytes: topic.max_batch_bytes as usize,
        partitions: partitions.collect(),
    }
}
