//! Listing, describing, resetting and deleting groups.

use chiplog_core::request::{
    GroupAction, GroupReply, GroupSummary, MemberDescription, Request, Response,
};
use tokio::task::JoinSet;

use super::TopicPartition;
use super::coordinator::{Coordinator, commit, committed, failures};
use crate::contacts::Whom;
use crate::{Client, Error, ErrorKind, Result};

/// A group, in short.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct GroupListing {
    /// The group's name.
    pub name: String,
    /// Kafka's word for it, such as `Stable` or `Empty`.
    pub state: String,
    /// Its members use Kafka's classic protocol, or it has never had any.
    pub is_classic: bool,
}

/// A group and its members.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct GroupInfo {
    /// Its name and state.
    pub listing: GroupListing,
    /// Empty for a classic group that is not stable.
    pub assignor: String,
    /// Rises with each rebalance.
    pub epoch: i32,
    /// In order of id.
    pub members: Vec<MemberInfo>,
}

/// One member of a group.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct MemberInfo {
    /// Lasts as long as its process.
    pub id: String,
    /// Set if it is a static member.
    pub instance_id: Option<String>,
    /// As it gave it.
    pub client_id: String,
    /// The address that it connected from.
    pub host: String,
    /// What it reads now, in order.
    pub partitions: Vec<TopicPartition>,
}

fn listing(group: GroupSummary) -> GroupListing {
    GroupListing { name: group.id, state: group.state, is_classic: group.is_classic }
}

fn member_info(it: MemberDescription) -> MemberInfo {
    let shares = it.assigned.iter().flat_map(|share| {
        share.indexes.iter().map(|index| TopicPartition::new(&*share.name, *index))
    });
    let (mut partitions, host) =
        (Vec::from_iter(shares), it.host.trim_start_matches('/').to_owned());
    partitions.sort();
    MemberInfo {
        id: it.member.id,
        instance_id: it.member.instance,
        client_id: it.client_id,
        host,
        partitions,
    }
}

impl Client {
    /// Every group that a live broker coordinates, in order of name.
    pub async fn list_groups(&self) -> Result<Vec<GroupListing>> {
        let attempt = || async {
            let mut calls = JoinSet::new();
            for broker in self.metadata(Some(Vec::new()), false, Whom::Usual).await?.brokers {
                let client = self.clone();
                calls.spawn(async move { client.call(&broker.address, Request::ListGroups).await });
            }
            let mut all = Vec::new();
            for response in calls.join_all().await {
                let Response::Groups(groups) = response? else {
                    return Err(Error::unexpected_reply());
                };
                all.extend(groups.into_iter().map(listing));
            }
            Ok(all)
        };
        let mut all = self.retry_read(attempt).await?;
        all.sort_by(|a, b| a.name.cmp(&b.name));
        all.dedup_by(|a, b| a.name == b.name);
        Ok(all)
    }

    /// A group's state and members.
    pub async fn describe_group(&self, group: &str) -> Result<GroupInfo> {
        let GroupReply::Described(found) =
            Coordinator::new(self, group).ask(GroupAction::Describe).await?
        else {
            return Err(Error::unexpected_reply());
        };
        let members = found.members.into_iter().map(member_info).collect();
        Ok(GroupInfo {
            listing: listing(found.summary),
            assignor: found.assignor,
            epoch: found.epoch,
            members,
        })
    }

    /// A group's committed offsets, in order. A group that does not exist has none.
    pub async fn group_offsets(&self, group: &str) -> Result<Vec<(TopicPartition, i64)>> {
        let offsets = Coordinator::new(self, group).offsets(None).await?;
        Ok(offsets.into_iter().map(|(partition, at)| (partition, at.offset.0)).collect())
    }

    /// Commits for a group that has no members, and makes it if need be. After an error, some of the
    /// offsets may have been stored.
    pub async fn set_group_offsets(
        &self,
        group: &str,
        offsets: &[(TopicPartition, i64)],
    ) -> Result<()> {
        if offsets.iter().any(|(_, offset)| *offset < 0) {
            return Err(Error::new(ErrorKind::InvalidInput, "an offset cannot be negative"));
        }
        let offsets = Vec::from_iter(
            offsets.iter().map(|(partition, at)| (partition.clone(), committed(*at, None))),
        );
        let coordinator = Coordinator::new(self, group);
        // The coordinator may be the last to hear of a new topic.
        self.retry_read(|| async {
            let reply = coordinator.attempt(commit(None, &offsets)).await?;
            failures(reply, offsets.iter().map(|(it, _)| it)).into_iter().next().map_or(Ok(()), Err)
        })
        .await
    }

    /// Drops a group's offsets in these partitions, whose topics its members must not be reading.
    pub async fn delete_group_offsets(
        &self,
        group: &str,
        partitions: &[TopicPartition],
    ) -> Result<()> {
        let action =
            GroupAction::DeleteOffsets(partitions.iter().map(TopicPartition::named).collect());
        let reply = Coordinator::new(self, group).ask(action).await?;
        failures(reply, partitions.iter()).into_iter().next().map_or(Ok(()), Err)
    }

    /// Deletes a group that has no members, and its offsets.
    pub async fn delete_group(&self, group: &str) -> Result<()> {
        let coordinator = Coordinator::new(self, group);
        coordinator.ask(GroupAction::Describe).await?;
        match coordinator.ask(GroupAction::Delete).await {
            // An attempt whose reply was lost has done it.
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
            outcome => outcome.map(drop),
        }
    }
}
