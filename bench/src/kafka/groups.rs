//! Committing for a group that has no members, and deleting it.

use chiplog_net::kafka::ResponseError;
use chiplog_net::kafka::messages::offset_commit_request::{
    OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use chiplog_net::kafka::messages::*;

use super::admin::{only, retry};
use super::connection::{Connection, Versioned, address_of};
use super::{Admin, KafkaError, Result, text, topic_name};
use crate::topics::Topics;

impl Admin {
    /// One attempt, with offsets in the order of their partitions.
    pub(crate) async fn commit(
        &mut self,
        group: &str,
        topics: &Topics,
        offsets: &[(u32, i64)],
    ) -> Result<()> {
        let partition = |index, offset| {
            let partition = OffsetCommitRequestPartition::default().with_partition_index(index);
            partition.with_committed_offset(offset)
        };
        let topics = topics.group(offsets.iter().copied(), partition).map(|(name, partitions)| {
            let topic = OffsetCommitRequestTopic::default().with_name(topic_name(name));
            topic.with_partitions(partitions)
        });
        let request = OffsetCommitRequest::default().with_group_id(GroupId(text(group)));
        let request = request.with_topics(topics.collect());
        self.ask_coordinator(group, &request, |reply| {
            let mut results = reply.topics.iter().flat_map(|topic| &topic.partitions);
            results.try_for_each(|it| KafkaError::check(it.error_code, None, "cannot commit"))
        })
        .await
    }

    pub(crate) async fn delete_group(&mut self, group: &str) -> Result<()> {
        let request = DeleteGroupsRequest::default().with_groups_names(vec![GroupId(text(group))]);
        let judge = |reply: DeleteGroupsResponse| match only(reply.results)?.error_code {
            code if code == ResponseError::GroupIdNotFound.code() => Ok(()),
            code => KafkaError::check(code, None, "cannot delete a group"),
        };
        self.coordinator = None;
        retry!(self.timeout, self.ask_coordinator(group, &request, judge).await)
    }

    /// The connection is kept for as long as it works.
    async fn ask_coordinator<R: Versioned>(
        &mut self,
        group: &str,
        request: &R,
        judge: impl FnOnce(R::Response) -> Result<()>,
    ) -> Result<()> {
        let mut connection = match self.coordinator.take() {
            Some(connection) => connection,
            None => {
                let found =
                    self.call(&FindCoordinatorRequest::default().with_key(text(group))).await?;
                let context = "cannot find a group's coordinator";
                KafkaError::check(found.error_code, found.error_message.as_ref(), context)?;
                Connection::new(&address_of(&found.host, found.port), &self.security)
            }
        };
        judge(connection.call(request, self.timeout).await?)?;
        self.coordinator = Some(connection);
        Ok(())
    }
}
