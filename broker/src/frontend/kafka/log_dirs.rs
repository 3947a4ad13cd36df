//! DescribeLogDirs and AlterReplicaLogDirs.

use chiplog_core::request::{Request, Response};
use chiplog_core::security::{Operation, Resource};
use chiplog_net::kafka::ResponseError;
use chiplog_net::kafka::messages::alter_replica_log_dirs_response::{
    AlterReplicaLogDirPartitionResult, AlterReplicaLogDirTopicResult,
};
use chiplog_net::kafka::messages::describe_log_dirs_response::{
    DescribeLogDirsPartition, DescribeLogDirsResult, DescribeLogDirsTopic,
};
use chiplog_net::kafka::messages::{
    AlterReplicaLogDirsRequest, AlterReplicaLogDirsResponse, DescribeLogDirsRequest,
    DescribeLogDirsResponse,
};
use rustc_hash::FxHashSet;

use super::Connection;
use super::failure::{Failure, code, text};
use super::partitions::{partition_named, refusal_in};
use crate::api::{self, LogDir};
use crate::runtime::Env;
use crate::shard::LogSize;

impl<E: Env> Connection<E> {
    pub(super) async fn move_to_log_dirs(
        &self,
        request: AlterReplicaLogDirsRequest,
    ) -> AlterReplicaLogDirsResponse {
        let mut reply = AlterReplicaLogDirsResponse::default();
        for dir in request.dirs {
            for topic in dir.topics {
                let mut result = AlterReplicaLogDirTopicResult::default();
                for index in topic.partitions {
                    let outcome = self.place(&topic.name, index, &dir.path).await;
                    let part =
                        AlterReplicaLogDirPartitionResult::default().with_partition_index(index);
                    result.partitions.push(part.with_error_code(code(&outcome)));
                }
                reply.results.push(result.with_topic_name(topic.name));
            }
        }
        reply
    }

    async fn place(&self, topic: &str, index: i32, log_dir: &str) -> Result<(), Failure> {
        self.need(Operation::Alter, Resource::Cluster)?;
        let partition = partition_named(&self.view(), topic, index)?;
        match self.ask(Request::Place { partition, log_dir: Some(log_dir.to_owned()) }).await {
            Response::Placement(_) => Ok(()),
            // Kafka's tool asks again on this code, until a move has brought the replica here.
            refused => Err(match refusal_in(refused) {
                why if why.is_misdirected() => Failure::new(ResponseError::ReplicaNotAvailable, ""),
                why => why,
            }),
        }
    }

    pub(super) async fn log_dirs(
        &self,
        request: DescribeLogDirsRequest,
    ) -> DescribeLogDirsResponse {
        if let Err(why) = self.need(Operation::Describe, Resource::Cluster) {
            return DescribeLogDirsResponse::default().with_error_code(why.code);
        }
        let (dirs, view) = (api::log_dirs(&self.shard).await, self.view());
        let asked: Option<FxHashSet<_>> = request.topics.map(|topics| {
            let parts = topics
                .iter()
                .flat_map(|t| t.partitions.iter().map(move |index| (&t.topic, *index)));
            parts.filter_map(|(name, index)| partition_named(&view, name, index).ok()).collect()
        });
        let partition = |LogSize { id, size_bytes, is_copy }: &LogSize| {
            let part = DescribeLogDirsPartition::default().with_partition_index(id.index as i32);
            part.with_partition_size(*size_bytes as i64).with_is_future_key(*is_copy)
        };
        let topic = |sizes: &[LogSize]| {
            let name = text(&view.topic(sizes[0].id.topic)?.name);
            let topic = DescribeLogDirsTopic::default().with_name(name.into());
            Some(topic.with_partitions(sizes.iter().map(partition).collect()))
        };
        let describe = |LogDir { path, contents }| {
            let path = std::path::absolute(&path).unwrap_or(path);
            let result =
                DescribeLogDirsResult::default().with_log_dir(text(&path.to_string_lossy()));
            let Some((capacity, mut sizes)) = contents else {
                return result.with_error_code(ResponseError::KafkaStorageError.code());
            };
            sizes.retain(|log| asked.as_ref().is_none_or(|asked| asked.contains(&log.id)));
            let topics = sizes.chunk_by(|a, b| a.id.topic == b.id.topic).filter_map(topic);
            (result.with_topics(topics.collect()))
                .with_total_bytes(capacity.total_bytes as i64)
                .with_usable_bytes(capacity.free_bytes as i64)
        };
        DescribeLogDirsResponse::default().with_results(dirs.into_iter().map(describe).collect())
    }
}
