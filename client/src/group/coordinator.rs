//! Finds a group's coordinator, and follows it when it moves.

use std::sync::Arc;

use chiplog_core::request::{
    Committed, GroupAction, GroupReply, GroupRequest, MemberRef, NamedPartition, Request, Response,
};
use chiplog_core::{LeaderEpoch, Offset};

use super::TopicPartition;
use crate::coordinator::Whereabouts;
use crate::{Client, Error, Result};

#[derive(Clone)]
pub(super) struct Coordinator {
    pub(super) client: Client,
    pub(super) group: Arc<str>,
    whereabouts: Whereabouts,
}

impl Coordinator {
    pub(super) fn new(client: &Client, group: &str) -> Self {
        let whereabouts = Whereabouts::new(Request::FindCoordinator { group: group.to_owned() });
        Self { client: client.clone(), group: group.into(), whereabouts }
    }

    pub(super) async fn attempt(&self, action: GroupAction) -> Result<GroupReply> {
        let request = GroupRequest { group: self.group.to_string(), action };
        let reply = match self.whereabouts.call(&self.client, Request::Group(request.into())).await
        {
            Ok(Response::Group(reply)) => Ok(reply),
            Ok(_) => Err(Error::unexpected_reply()),
            Err(error) => Err(error),
        };
        reply.map_err(|error| error.within(format_args!("group {:?}", self.group)))
    }

    /// For an action that is safe to repeat.
    pub(super) async fn ask(&self, action: GroupAction) -> Result<GroupReply> {
        self.client.retry(|error, _| error.is_retriable(), || self.attempt(action.clone())).await
    }

    /// `None` asks for all that have an offset, as they stand. Others wait for open transactions.
    pub(super) async fn offsets(
        &self,
        partitions: Option<Vec<NamedPartition>>,
    ) -> Result<Vec<(TopicPartition, Committed)>> {
        let GroupReply::Offsets(found) = self
            .ask(GroupAction::Offsets {
                member: None,
                must_be_stable: partitions.is_some(),
                partitions,
            })
            .await?
        else {
            return Err(Error::unexpected_reply());
        };
        let known = found.into_iter().filter_map(|(partition, committed)| {
            // Kafka's clients may commit -1, which they take for none.
            let committed = committed.filter(|it| it.offset.0 >= 0)?;
            Some((TopicPartition::new(partition.topic, partition.index as u32), committed))
        });
        Ok(known.collect())
    }
}

/// Marks a commit whose epoch is that of the record before its offset. Kafka's clients may commit a
/// later epoch, which would pass for a sign of lost records.
const HAS_LAST_READ: &str = "epoch=last-read";

pub(super) fn committed(offset: i64, last_read: Option<LeaderEpoch>) -> Committed {
    let metadata = last_read.map(|_| HAS_LAST_READ.to_owned()).unwrap_or_default();
    Committed { offset: Offset(offset), leader_epoch: last_read, metadata, topic_id: None }
}

pub(super) fn last_read(committed: &Committed) -> Option<LeaderEpoch> {
    committed.leader_epoch.filter(|_| committed.metadata == HAS_LAST_READ)
}

pub(super) fn commit(
    member: Option<MemberRef>,
    offsets: &[(TopicPartition, Committed)],
) -> GroupAction {
    let offsets = offsets.iter().map(|(partition, at)| (partition.named(), at.clone()));
    GroupAction::Commit { member, offsets: offsets.collect() }
}

/// The errors in a reply about these partitions.
pub(super) fn failures<'a>(
    reply: GroupReply,
    partitions: impl Iterator<Item = &'a TopicPartition>,
) -> Vec<Error> {
    let GroupReply::Each(results) = reply else { return vec![Error::unexpected_reply()] };
    let failed = results.into_iter().zip(partitions).filter_map(|(result, partition)| {
        Some(Error::refused(result.err()?).in_partition(&partition.topic, partition.partition))
    });
    failed.collect()
}
