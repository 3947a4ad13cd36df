//! One broker's settings and load.

use std::time::Duration;

use chiplog_core::BrokerId;
use chiplog_core::request::{self, ControlRequest, Request, Response};

use crate::{Client, Error, ErrorKind, Result};

/// One of a broker's settings.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Setting {
    /// Its name.
    pub key: String,
    /// The value in force. `None` if the broker works it out, or does without.
    pub value: Option<String>,
    /// Where that comes from.
    pub source: SettingSource,
    /// It can be changed only in the broker's file.
    pub needs_restart: bool,
}

/// Where a setting's value comes from. A later one counts over an earlier one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum SettingSource {
    /// Nothing has set it.
    Default,
    /// The broker's file, environment or command line.
    File,
    /// It was changed at run time, for every broker.
    Cluster,
    /// It was changed at run time, for this one.
    Broker,
}

impl std::fmt::Display for SettingSource {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.pad(match self {
            Self::Default => "default",
            Self::File => "file",
            Self::Cluster => "cluster",
            Self::Broker => "broker",
        })
    }
}

/// What one broker has done since it started.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct BrokerLoad {
    /// In order of index.
    pub shards: Vec<ShardLoad>,
    /// From the leader's append to the commit, of each batch at `acks=all`.
    pub commit_lag: Timings,
    /// Of each write to a journal.
    pub sync_time: Timings,
    /// Refused batches, by the name of their error.
    pub refusals: Vec<(String, u64)>,
    /// Replicas that left the ISR of a partition that it led.
    pub isr_shrinks: u64,
    /// Replicas that joined one.
    pub isr_expands: u64,
    /// In order of follower.
    pub pipelines: Vec<Pipelines>,
    /// In the order of `log.dirs`.
    pub log_dirs: Vec<LogDirInfo>,
}

/// One core's share of a [`BrokerLoad`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ShardLoad {
    /// Of its thread.
    pub cpu_time: Duration,
    /// How many partitions it leads now.
    pub leaders: usize,
    /// How many it holds now.
    pub replicas: usize,
    /// Appended as a leader.
    pub records_in: u64,
    /// Of those records' batches.
    pub bytes_in: u64,
    /// Appended as a follower.
    pub bytes_copied: u64,
    /// Written to clients' connections.
    pub bytes_out: u64,
}

/// A histogram of times.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Timings {
    /// The longest time in each, and how many fell in it and in no earlier one. The last reaches
    /// to [`Duration::MAX`].
    pub buckets: Vec<(Duration, u64)>,
    /// Of all times.
    pub sum: Duration,
}

/// Those from a leader to one follower.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Pipelines {
    /// The follower's node id.
    pub follower: i32,
    /// How many are open.
    pub count: usize,
    /// What the fullest may still send before it waits for the follower.
    pub least_credit_bytes: u64,
}

/// One of `log.dirs`.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct LogDirInfo {
    /// As the setting has it.
    pub path: String,
    /// If not, both sizes are 0.
    pub is_online: bool,
    /// Of its whole file system.
    pub used_bytes: u64,
    /// Of that too.
    pub free_bytes: u64,
}

impl Client {
    /// All the settings of that broker, or of any one.
    pub async fn broker_settings(&self, broker: Option<i32>) -> Result<Vec<Setting>> {
        let response = match broker {
            Some(id) => self.ask_broker(id, Request::DescribeSettings).await?,
            None => self.retry_read(|| self.call_any(Request::DescribeSettings)).await?,
        };
        let Response::Settings(entries) = response else { return Err(Error::unexpected_reply()) };
        let setting = |request::SettingEntry { key, value, source, needs_restart }| {
            let source = match source {
                request::SettingSource::Default => SettingSource::Default,
                request::SettingSource::File => SettingSource::File,
                request::SettingSource::Cluster => SettingSource::Cluster,
                request::SettingSource::Broker => SettingSource::Broker,
            };
            Setting { key, value, source, needs_restart }
        };
        Ok(entries.into_iter().map(setting).collect())
    }

    /// Changes these settings, all or none, for that broker or for the whole cluster. A value of
    /// `None` takes an earlier change back.
    pub async fn alter_settings(
        &self,
        broker: Option<i32>,
        settings: &[(&str, Option<&str>)],
    ) -> Result<()> {
        let owned = settings.iter().map(|&(key, value)| (key.to_owned(), value.map(str::to_owned)));
        self.change(ControlRequest::AlterSettings {
            broker: broker.map(BrokerId),
            settings: owned.collect(),
        })
        .await
    }

    /// Fails at once if that broker cannot be reached.
    pub async fn broker_load(&self, broker: i32) -> Result<BrokerLoad> {
        let Response::Load(load) = self.ask_broker(broker, Request::DescribeLoad).await? else {
            return Err(Error::unexpected_reply());
        };
        let pipelines = |it: &request::Window| Pipelines {
            follower: it.follower.0,
            count: it.pipeline_count as usize,
            least_credit_bytes: it.least_credit_bytes,
        };
        let log_dir = |request::LogDirUse { path, is_online, used_bytes, free_bytes }| LogDirInfo {
            path,
            is_online,
            used_bytes,
            free_bytes,
        };
        Ok(BrokerLoad {
            shards: load.shards.iter().map(shard_load).collect(),
            commit_lag: timings(&load.commit_lag),
            sync_time: timings(&load.sync_time),
            refusals: load
                .refusals
                .iter()
                .map(|(code, count)| (format!("{code:?}"), *count))
                .collect(),
            isr_shrinks: load.isr_shrinks,
            isr_expands: load.isr_expands,
            pipelines: load.windows.iter().map(pipelines).collect(),
            log_dirs: load.log_dirs.into_iter().map(log_dir).collect(),
        })
    }

    pub(crate) async fn ask_broker(&self, id: i32, request: Request) -> Result<Response> {
        let response = self.retry_read(|| self.call_any(Request::DescribeCluster)).await?;
        let Response::Cluster(cluster) = response else { return Err(Error::unexpected_reply()) };
        match cluster.brokers.into_iter().find(|it| it.id.0 == id).and_then(|it| it.address) {
            Some(address) => self.call(&address, request).await,
            None => Err(Error::new(
                ErrorKind::NotFound,
                format!("there is no broker {id} on this listener"),
            )),
        }
    }
}

fn shard_load(shard: &request::ShardLoad) -> ShardLoad {
    let request::ShardLoad { records_in, bytes_in, bytes_copied, bytes_out, .. } = *shard;
    let (leaders, replicas) = (shard.leader_count as usize, shard.replica_count as usize);
    let cpu_time = Duration::from_micros(shard.cpu_us);
    ShardLoad { cpu_time, leaders, replicas, records_in, bytes_in, bytes_copied, bytes_out }
}

fn timings(timings: &request::Timings) -> Timings {
    let bounds = request::Timings::bounds_us().map(Duration::from_micros).chain([Duration::MAX]);
    Timings {
        buckets: bounds.zip(timings.counts).collect(),
        sum: Duration::from_micros(timings.sum_us),
    }
}
