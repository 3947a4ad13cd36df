//! Finds a group's coordinator, and follows it when it moves.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use chiplog_core::metadata::Address;
use chiplog_core::request::{
    Committed, GroupAction, GroupReply, GroupRequest, MemberRef, NamedPartition, Request, Response,
};
use chiplog_core::{LeaderEpoch, Offset};

use super::TopicPartition;
use crate::connection::no_reply;
use crate::{Client, Error, Result};

/// A coordinator that works answers within `offsets.commit.timeout.ms`, which is 5 s by default.
const ATTEMPT_TIME: Duration = Duration::from_secs(6);

#[derive(Clone)]
pub(super) struct Coordinator {
    pub(super) client: Client,
    pub(super) group: Arc<str>,
    address: Arc<Mutex<Option<Address>>>,
}

impl Coordinator {
    pub(super) fn new(client: &Client, group: &str) -> Self {
        Self { client: client.clone(), group: group.into(), address: Arc::default() }
    }

    fn known(&self) -> std::sync::MutexGuard<'_, Option<Address>> {
        self.address.lock().expect("nothing panics while it holds the address")
    }

    async fn find(&self) -> Result<Address> {
        if let Some(address) = self.known().clone() {
            return Ok(address);
        }
        let request = Request::FindCoordinator { group: self.group.to_string() };
        let Response::Coordinator(broker) = self.client.call_any(request).await? else {
            return Err(Error::unexpected_reply());
        };
        Ok(self.known().insert(broker.address).clone())
    }

    pub(super) async fn attempt(&self, action: GroupAction) -> Result<GroupReply> {
        let reply = async {
            let address = self.find().await?;
            let request =
                Request::Group(Box::new(GroupRequest { group: self.group.to_string(), action }));
            let response =
                tokio::time::timeout(ATTEMPT_TIME, self.client.call(&address, request)).await;
            match response.map_err(|_| no_reply(&address, ATTEMPT_TIME))?? {
                Response::Group(reply) => Ok(reply),
                _ => Err(Error::unexpected_reply()),
            }
        };
        reply.await.map_err(|error| {
            self.known().take_if(|_| error.is_retriable());
            error.within(format_args!("group {:?}", self.group))
        })
    }

    /// For an action that is safe to repeat.
    pub(super) async fn ask(&self, action: GroupAction) -> Result<GroupReply> {
        self.client.retry(|error, _| error.is_retriable(), || self.attempt(action.clone())).await
    }

    /// `None` asks for all that have an offset.
    pub(super) async fn offsets(
        &self,
        partitions: Option<Vec<NamedPartition>>,
    ) -> Result<Vec<(TopicPartition, Committed)>> {
        let GroupReply::Offsets(found) =
            self.ask(GroupAction::Offsets { member: None, partitions }).await?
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
