//! What `kafka-transactions.sh` asks: about transactions and producers, and for a forced abort.

use chiplog_core::PartitionId;
use chiplog_core::request::{
    ProducerDescription, TransactionAction, TransactionReply, TransactionSummary,
};
use chiplog_core::security::{Operation, Resource};
use chiplog_net::kafka::ResponseError;
use chiplog_net::kafka::messages::describe_producers_response::{
    PartitionResponse, ProducerState, TopicResponse,
};
use chiplog_net::kafka::messages::describe_transactions_response::{TopicData, TransactionState};
use chiplog_net::kafka::messages::write_txn_markers_request::WritableTxnMarker;
use chiplog_net::kafka::messages::write_txn_markers_response::{
    WritableTxnMarkerPartitionResult, WritableTxnMarkerResult, WritableTxnMarkerTopicResult,
};
use chiplog_net::kafka::messages::{
    DescribeProducersRequest, DescribeProducersResponse, DescribeTransactionsRequest,
    DescribeTransactionsResponse, ListTransactionsRequest, ListTransactionsResponse,
    TransactionalId, WriteTxnMarkersRequest, WriteTxnMarkersResponse, list_transactions_response,
};
use rustc_hash::FxHashSet;

use super::Connection;
use super::failure::{Failure, code, code_and_message, distinct, text};
use super::partitions::{Refused, partition_named};
use super::transactions::producer;
use crate::api;
use crate::runtime::Env;

/// No transaction here is ever in the last two.
const STATES: [&str; 8] = [
    "Empty",
    "Ongoing",
    "PrepareCommit",
    "PrepareAbort",
    "CompleteCommit",
    "CompleteAbort",
    "Dead",
    "PrepareEpochFence",
];

impl<E: Env> Connection<E> {
    pub(super) async fn list_transactions(
        &self,
        request: ListTransactionsRequest,
    ) -> ListTransactionsResponse {
        let all = api::list_transactions(&self.shard).await.map_err(Failure::from);
        let states: FxHashSet<_> = request.state_filters.iter().map(|it| it.as_str()).collect();
        let producers: FxHashSet<_> = request.producer_id_filters.iter().map(|id| id.0).collect();
        let (now, least_ms) = (self.shard.env.wall_clock(), request.duration_filter);
        let is_wanted = |it: &&TransactionSummary| {
            self.may(Operation::Describe, Resource::Transaction(&it.id))
                && (states.is_empty() || states.contains(it.state))
                && (producers.is_empty() || producers.contains(&it.producer.id.0))
                && (least_ms < 0 || it.began.is_some_and(|at| now.millis_since(at) > least_ms))
        };
        let listed = all.iter().flatten().filter(is_wanted).map(|it| {
            list_transactions_response::TransactionState::default()
                .with_transactional_id(text(&it.id).into())
                .with_producer_id(it.producer.id.0.into())
                .with_transaction_state(text(it.state))
        });
        let unknown = request.state_filters.iter().filter(|it| !STATES.contains(&it.as_str()));
        ListTransactionsResponse::default()
            .with_error_code(code(&all))
            .with_unknown_state_filters(unknown.cloned().collect())
            .with_transaction_states(listed.collect())
    }

    pub(super) async fn describe_transactions(
        &self,
        request: DescribeTransactionsRequest,
    ) -> DescribeTransactionsResponse {
        let mut states = Vec::new();
        for (id, allowed) in distinct(request.transactional_ids, |id: &TransactionalId| id) {
            let described = async {
                allowed?;
                self.ask_transaction(&id, TransactionAction::Describe, true).await
            };
            let state = match described.await {
                Ok(TransactionReply::Described(summary, partitions)) => {
                    self.state_of(&summary, &partitions)
                }
                refused => TransactionState::default().with_error_code(code(&refused)),
            };
            states.push(state.with_transactional_id(id));
        }
        DescribeTransactionsResponse::default().with_transaction_states(states)
    }

    fn state_of(
        &self,
        summary: &TransactionSummary,
        partitions: &[PartitionId],
    ) -> TransactionState {
        let view = self.view();
        let topics = partitions.chunk_by(|a, b| a.topic == b.topic).filter_map(|same| {
            let topic =
                TopicData::default().with_topic(text(&view.topic(same[0].topic)?.name).into());
            Some(topic.with_partitions(same.iter().map(|id| id.index as i32).collect()))
        });
        TransactionState::default()
            .with_transaction_state(text(summary.state))
            .with_transaction_timeout_ms(summary.timeout.as_millis() as i32)
            .with_transaction_start_time_ms(summary.began.map_or(-1, |time| time.0))
            .with_producer_id(summary.producer.id.0.into())
            .with_producer_epoch(summary.producer.epoch)
            .with_topics(topics.collect())
    }

    pub(super) async fn describe_producers(
        &self,
        request: DescribeProducersRequest,
    ) -> DescribeProducersResponse {
        let view = self.view();
        let parts = request
            .topics
            .iter()
            .flat_map(|topic| topic.partition_indexes.iter().map(move |index| (topic, *index)));
        let (ids, refused) = Refused::among(parts.map(|(topic, index)| {
            self.need(Operation::Read, Resource::Topic(&topic.name))?;
            partition_named(&view, &topic.name, index)
        }));
        let mut next = refused.merge(Ok(api::describe_producers(&self.shard, ids).await));
        let mut partition = |index| {
            let (found, mut part) =
                (next(), PartitionResponse::default().with_partition_index(index));
            (part.error_code, part.error_message) = code_and_message(&found);
            part.with_active_producers(found.iter().flatten().map(producer_state).collect())
        };
        let topics = request.topics.into_iter().map(|topic| {
            let parts = topic.partition_indexes.into_iter().map(&mut partition);
            TopicResponse::default().with_partitions(parts.collect()).with_name(topic.name)
        });
        DescribeProducersResponse::default().with_topics(topics.collect())
    }

    pub(super) async fn write_markers(
        &self,
        request: WriteTxnMarkersRequest,
    ) -> WriteTxnMarkersResponse {
        let mut results = Vec::new();
        for marker in request.markers {
            results.push(self.abort_by_force(marker).await);
        }
        WriteTxnMarkersResponse::default().with_markers(results)
    }

    async fn abort_by_force(&self, marker: WritableTxnMarker) -> WritableTxnMarkerResult {
        let view = self.view();
        let parts = marker
            .topics
            .iter()
            .flat_map(|topic| topic.partition_indexes.iter().map(move |index| (topic, *index)));
        let (ids, refused) = Refused::among(parts.map(|(topic, index)| {
            self.need(Operation::Alter, Resource::Cluster)?;
            if marker.transaction_result {
                return Err(Failure::new(
                    ResponseError::InvalidRequest,
                    "only a coordinator commits",
                ));
            }
            partition_named(&view, &topic.name, index)
        }));
        let producer = producer(marker.producer_id, marker.producer_epoch);
        let mut next = refused.merge(Ok(api::abort_by_force(&self.shard, producer, ids).await));
        let mut partition = |index| {
            WritableTxnMarkerPartitionResult::default()
                .with_partition_index(index)
                .with_error_code(code(&next()))
        };
        let topics = marker.topics.into_iter().map(|topic| {
            let parts = topic.partition_indexes.into_iter().map(&mut partition);
            WritableTxnMarkerTopicResult::default()
                .with_partitions(parts.collect())
                .with_name(topic.name)
        });
        WritableTxnMarkerResult::default()
            .with_producer_id(marker.producer_id)
            .with_topics(topics.collect())
    }
}

fn producer_state(it: &ProducerDescription) -> ProducerState {
    ProducerState::default()
        .with_producer_id(it.producer.id.0.into())
        .with_producer_epoch(it.producer.epoch.into())
        .with_last_sequence(it.last_sequence.unwrap_or(-1))
        .with_last_timestamp(it.last_heard.0)
        .with_coordinator_epoch(it.coordinator_epoch.map_or(-1, |epoch| epoch.0))
        .with_current_txn_start_offset(it.open_since.map_or(-1, |offset| offset.0))
}
