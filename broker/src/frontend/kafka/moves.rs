//! AlterPartitionReassignments and ListPartitionReassignments.

use std::collections::BTreeSet;

use chiplog_core::BrokerId;
use chiplog_core::controller::check_replicas;
use chiplog_core::metadata::{Partition, View};
use chiplog_core::request::{ControlRequest, Destination, MoveOrder};
use chiplog_core::security::{Operation, Resource};
use chiplog_net::kafka::ResponseError;
use chiplog_net::kafka::messages::alter_partition_reassignments_request::ReassignablePartition;
use chiplog_net::kafka::messages::alter_partition_reassignments_response::{
    ReassignablePartitionResponse, ReassignableTopicResponse,
};
use chiplog_net::kafka::messages::list_partition_reassignments_response::{
    OngoingPartitionReassignment, OngoingTopicReassignment,
};
use chiplog_net::kafka::messages::{
    AlterPartitionReassignmentsRequest, AlterPartitionReassignmentsResponse,
    ListPartitionReassignmentsRequest, ListPartitionReassignmentsResponse,
};

use super::Connection;
use super::failure::{Failure, Repeats, code_and_message, text};
use super::partitions::partition_named;
use crate::runtime::Env;

fn destination(
    view: &View,
    topic: &str,
    wanted: &ReassignablePartition,
    may_change_factor: bool,
) -> Result<Destination, Failure> {
    let id = partition_named(view, topic, wanted.partition_index)?;
    let missing = || Failure::new(ResponseError::UnknownTopicOrPartition, "no such partition");
    let partition = view.partition(id).ok_or_else(missing)?;
    let brokers = Vec::from_iter(wanted.replicas.iter().flatten().map(|id| BrokerId(id.0)));
    check_replicas(view, &brokers, &partition.replicas)?;
    let (error, message) = match &wanted.replicas {
        None if partition.moving.is_none() => {
            (ResponseError::NoReassignmentInProgress, "the partition is not moving")
        }
        Some(_) if brokers.is_empty() => {
            (ResponseError::InvalidReplicaAssignment, "the assignment names no broker")
        }
        Some(_) if !may_change_factor && brokers.len() != partition.target().len() => {
            (ResponseError::InvalidReplicationFactor, "the replication factor would change")
        }
        _ => return Ok(Destination { topic: topic.to_owned(), index: id.index, brokers }),
    };
    Err(Failure::new(error, message))
}

fn ongoing(index: i32, partition: &Partition) -> OngoingPartitionReassignment {
    let all_but = |some: &[BrokerId]| {
        partition.replicas.iter().filter(|id| !some.contains(id)).map(|id| id.0.into()).collect()
    };
    OngoingPartitionReassignment::default()
        .with_partition_index(index)
        .with_replicas(all_but(&[]))
        .with_adding_replicas(all_but(partition.origin()))
        .with_removing_replicas(all_but(partition.target()))
}

impl<E: Env> Connection<E> {
    pub(super) async fn reassign(
        &self,
        request: AlterPartitionReassignmentsRequest,
    ) -> AlterPartitionReassignmentsResponse {
        if let allowed @ Err(_) = self.need(Operation::Alter, Resource::Cluster) {
            let mut reply = AlterPartitionReassignmentsResponse::default();
            (reply.error_code, reply.error_message) = code_and_message(&allowed);
            return reply;
        }
        let (view, may_change_factor) = (self.view(), request.allow_replication_factor_change);
        let parts = || {
            request
                .topics
                .iter()
                .flat_map(|it| it.partitions.iter().map(move |part| (&it.name, part)))
        };
        let repeats = Repeats::among(parts().map(|(name, part)| (name, part.partition_index)));
        let checked = Vec::from_iter(parts().map(|(name, part)| {
            repeats.check(&(name, part.partition_index))?;
            destination(&view, name, part, may_change_factor)
        }));
        let order = MoveOrder::Assign(checked.iter().flatten().cloned().collect());
        let started = self.change(ControlRequest::Move(order), false).await;

        let mut outcomes = checked.into_iter().map(|checked| checked.and_then(|_| started.clone()));
        let topics = request.topics.iter().map(|topic| {
            let parts = topic.partitions.iter().zip(outcomes.by_ref()).map(|(part, outcome)| {
                let mut reply = ReassignablePartitionResponse::default();
                (reply.error_code, reply.error_message) = code_and_message(&outcome);
                reply.with_partition_index(part.partition_index)
            });
            ReassignableTopicResponse::default()
                .with_name(topic.name.clone())
                .with_partitions(parts.collect())
        });
        AlterPartitionReassignmentsResponse::default()
            .with_allow_replication_factor_change(may_change_factor)
            .with_error_message(None)
            .with_responses(topics.collect())
    }

    pub(super) fn reassignments(
        &self,
        request: ListPartitionReassignmentsRequest,
    ) -> ListPartitionReassignmentsResponse {
        let (view, mut reply) = (self.view(), ListPartitionReassignmentsResponse::default());
        let allowed = self.need(Operation::Describe, Resource::Cluster);
        (reply.error_code, reply.error_message) = code_and_message(&allowed);
        let asked = request.topics.as_ref().map(|topics| {
            let parts = topics
                .iter()
                .flat_map(|it| it.partition_indexes.iter().map(|index| (it.name.as_str(), *index)));
            BTreeSet::from_iter(parts)
        });
        for topic in view.topics().filter(|_| allowed.is_ok()) {
            let is_asked =
                |index| asked.as_ref().is_none_or(|it| it.contains(&(&*topic.name, index)));
            let moving = (0..)
                .zip(&topic.partitions)
                .filter(|(index, it)| it.moving.is_some() && is_asked(*index));
            let partitions = Vec::from_iter(moving.map(|(index, it)| ongoing(index, it)));
            if !partitions.is_empty() {
                let named = OngoingTopicReassignment::default().with_name(text(&topic.name).into());
                reply.topics.push(named.with_partitions(partitions));
            }
        }
        reply
    }
}
