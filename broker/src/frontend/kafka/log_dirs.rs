//! DescribeLogDirs.

use chiplog_core::PartitionId;
use chiplog_core::request::Permission;
use chiplog_net::kafka::ResponseError;
use chiplog_net::kafka::messages::describe_log_dirs_response::{
    DescribeLogDirsPartition, DescribeLogDirsResult, DescribeLogDirsTopic,
};
use chiplog_net::kafka::messages::{DescribeLogDirsRequest, DescribeLogDirsResponse};
use rustc_hash::FxHashSet;

use super::Connection;
use super::failure::{Failure, text};
use super::partitions::partition_named;
use crate::api::{self, LogDir};
use crate::runtime::Env;

impl<E: Env> Connection<E> {
    pub(super) async fn log_dirs(
        &self,
        request: DescribeLogDirsRequest,
    ) -> DescribeLogDirsResponse {
        if let Err(refusal) = self.caller.authorize(Permission::Describe) {
            return DescribeLogDirsResponse::default().with_error_code(Failure::from(refusal).code);
        }
        let (dirs, view) = (api::log_dirs(&self.shard).await, self.view());
        let asked: Option<FxHashSet<_>> = request.topics.map(|topics| {
            let parts = topics
                .iter()
                .flat_map(|t| t.partitions.iter().map(move |index| (&t.topic, *index)));
            parts.filter_map(|(name, index)| partition_named(&view, name, index).ok()).collect()
        });
        let partition = |(id, size_bytes): &(PartitionId, u64)| {
            let part = DescribeLogDirsPartition::default().with_partition_index(id.index as i32);
            part.with_partition_size(*size_bytes as i64)
        };
        let topic = |sizes: &[(PartitionId, u64)]| {
            let name = text(&view.topic(sizes[0].0.topic)?.name);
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
            sizes.retain(|(id, _)| asked.as_ref().is_none_or(|asked| asked.contains(id)));
            let topics = sizes.chunk_by(|a, b| a.0.topic == b.0.topic).filter_map(topic);
            (result.with_topics(topics.collect()))
                .with_total_bytes(capacity.total_bytes as i64)
                .with_usable_bytes(capacity.free_bytes as i64)
        };
        DescribeLogDirsResponse::default().with_results(dirs.into_iter().map(describe).collect())
    }
}
