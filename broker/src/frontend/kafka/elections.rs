//! ElectLeaders: asks the controller, and then watches the metadata for the outcome.

use std::collections::BTreeMap;
use std::time::Duration;

use chiplog_core::PartitionId;
use chiplog_core::metadata::{Partition, View};
use chiplog_core::request::ControlRequest;
use chiplog_core::security::{Operation, Resource};
use chiplog_net::kafka::ResponseError;
use chiplog_net::kafka::messages::elect_leaders_response::{
    PartitionResult, ReplicaElectionResult,
};
use chiplog_net::kafka::messages::{ElectLeadersRequest, ElectLeadersResponse};

use super::Connection;
use super::failure::{Failure, code, code_and_message, millis, text};
use super::partitions::partition_named;
use crate::runtime::{Env, within};

/// A leader gives up a hand-over sooner than this.
const LONGEST_WAIT: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, PartialEq, Eq)]
enum Election {
    Preferred,
    Unclean,
}

impl Election {
    fn is_needed(self, partition: &Partition) -> bool {
        match self {
            Self::Preferred => partition.roles.leader != Some(partition.replicas[0]),
            Self::Unclean => partition.roles.leader.is_none(),
        }
    }

    fn is_needed_in(self, view: &View, id: PartitionId) -> bool {
        view.partition(id).is_some_and(|partition| self.is_needed(partition))
    }

    fn check(self, view: &View, topic: &str, index: i32) -> Result<PartitionId, Failure> {
        let id = partition_named(view, topic, index)?;
        match view.partition(id) {
            Some(partition) if self.is_needed(partition) => Ok(id),
            Some(_) => Err(Failure::new(ResponseError::ElectionNotNeeded, "it has such a leader")),
            None => Err(Failure::new(ResponseError::UnknownTopicOrPartition, "no such partition")),
        }
    }

    fn failure(self) -> Failure {
        match self {
            Self::Preferred => Failure::new(
                ResponseError::PreferredLeaderNotAvailable,
                "the preferred replica is not in sync, or a follower is too far behind",
            ),
            Self::Unclean => {
                Failure::new(ResponseError::EligibleLeadersNotAvailable, "no replica is live")
            }
        }
    }
}

impl<E: Env> Connection<E> {
    pub(super) async fn elect_leaders(
        &self,
        request: ElectLeadersRequest,
        version: i16,
    ) -> ElectLeadersResponse {
        let allowed = self.need(Operation::Alter, Resource::Cluster);
        let election = match request.election_type {
            0 => Election::Preferred,
            1 => Election::Unclean,
            _ => {
                return ElectLeadersResponse::default()
                    .with_error_code(ResponseError::InvalidRequest.code());
            }
        };
        let (view, mut asked) = (self.view(), BTreeMap::<&str, Vec<i32>>::new());
        for topic in request.topic_partitions.iter().flatten() {
            asked.entry(&topic.topic).or_default().extend(&topic.partitions);
        }
        // Asked about all, it answers only for those that need it.
        for topic in view.topics().filter(|_| request.topic_partitions.is_none() && allowed.is_ok())
        {
            let needy = (0..).zip(&topic.partitions).filter(|(_, it)| election.is_needed(it));
            asked.insert(&topic.name, needy.map(|(index, _)| index).collect());
        }
        let each = asked.iter().flat_map(|(name, indexes)| indexes.iter().map(move |i| (name, *i)));
        let ids = each.filter_map(|(name, index)| election.check(&view, name, index).ok());
        let outcome = self.hold(election, ids.collect(), millis(request.timeout_ms)).await;

        let after = self.view();
        let partition = |name, index| {
            let result =
                allowed.clone().and_then(|()| election.check(&view, name, index)).and_then(|id| {
                    outcome.clone()?;
                    if election.is_needed_in(&after, id) { Err(election.failure()) } else { Ok(()) }
                });
            let mut part = PartitionResult::default().with_partition_id(index);
            (part.error_code, part.error_message) = code_and_message(&result);
            part
        };
        let topics = asked.into_iter().map(|(name, indexes)| {
            let parts = indexes.into_iter().map(|index| partition(name, index));
            ReplicaElectionResult::default()
                .with_topic(text(name).into())
                .with_partition_result(parts.collect())
        });
        let reply = ElectLeadersResponse::default().with_replica_election_results(topics.collect());
        // Version 0 has no code of its own.
        reply.with_error_code(if version > 0 { code(&allowed) } else { 0 })
    }

    /// Returns once no hand-over is pending.
    async fn hold(
        &self,
        election: Election,
        ids: Vec<PartitionId>,
        patience: Duration,
    ) -> Result<(), Failure> {
        let (partitions, unclean) = (ids.clone(), election == Election::Unclean);
        self.change(ControlRequest::ElectLeaders { partitions, unclean }, false).await?;
        let is_pending = |id: &PartitionId| {
            self.view().partition(*id).is_some_and(|partition| partition.roles.successor.is_some())
        };
        let settled = self.shard.await_metadata(|| !ids.iter().any(is_pending));
        within(&self.shard.env, patience.min(LONGEST_WAIT), settled).await;
        Ok(())
    }
}
