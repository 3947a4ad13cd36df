//! A transactional producer's requests to its coordinator.

use chiplog_core::request::{
    Flow, ProducerRef, Request, Response, TransactionAction, TransactionReply, TransactionRequest,
    Verdict,
};
use chiplog_core::security::{Operation, Resource};
use chiplog_core::{PartitionId, ProducerId};
use chiplog_net::kafka::ResponseError;
use chiplog_net::kafka::messages::add_partitions_to_txn_response::{
    AddPartitionsToTxnPartitionResult, AddPartitionsToTxnTopicResult,
};
use chiplog_net::kafka::messages::{
    self, AddOffsetsToTxnRequest, AddOffsetsToTxnResponse, AddPartitionsToTxnRequest,
    AddPartitionsToTxnResponse, EndTxnRequest, EndTxnResponse, InitProducerIdRequest,
    InitProducerIdResponse,
};

use super::Connection;
use super::failure::{Failure, code, millis};
use super::partitions::{partition_named, refusal_in};
use crate::api::Subject;
use crate::runtime::Env;

const FIRST_INIT_WITH_FENCED: i16 = 4;
const FIRST_WITH_FENCED: i16 = 2;
const FIRST_END_WITH_NEW_EPOCH: i16 = 5;

pub(super) fn producer(id: messages::ProducerId, epoch: i16) -> ProducerRef {
    ProducerRef { id: ProducerId(id.0), epoch }
}

impl<E: Env> Connection<E> {
    /// Older versions have one code for every stale epoch.
    pub(super) async fn ask_transaction(
        &self,
        id: &str,
        action: TransactionAction,
        knows_fenced: bool,
    ) -> Result<TransactionReply, Failure> {
        let request = TransactionRequest { id: id.to_owned(), action };
        match self.ask(Request::Transaction(Box::new(request))).await {
            Response::Transaction(reply) => Ok(reply),
            refused => Err(match refusal_in(refused) {
                why if knows_fenced || !why.is(ResponseError::ProducerFenced) => why,
                _ => Failure::new(ResponseError::InvalidProducerEpoch, "the producer is fenced"),
            }),
        }
    }

    pub(super) async fn init_transactions(
        &self,
        id: &str,
        request: &InitProducerIdRequest,
        version: i16,
    ) -> InitProducerIdResponse {
        let known =
            Some(producer(request.producer_id, request.producer_epoch)).filter(|it| it.id.0 >= 0);
        let action =
            TransactionAction::Init { timeout: millis(request.transaction_timeout_ms), known };
        let reply = InitProducerIdResponse::default();
        match self.ask_transaction(id, action, version >= FIRST_INIT_WITH_FENCED).await {
            Ok(TransactionReply::Producer(it)) => {
                reply.with_producer_id(it.id.0.into()).with_producer_epoch(it.epoch)
            }
            refused => reply.with_error_code(code(&refused)).with_producer_epoch(-1),
        }
    }

    async fn add(
        &self,
        id: &str,
        producer: ProducerRef,
        partitions: Vec<PartitionId>,
        version: i16,
    ) -> i16 {
        let action = TransactionAction::Add { producer, partitions };
        code(&self.ask_transaction(id, action, version >= FIRST_WITH_FENCED).await)
    }

    pub(super) async fn add_partitions(
        &self,
        request: AddPartitionsToTxnRequest,
        version: i16,
    ) -> AddPartitionsToTxnResponse {
        let (view, topics) = (self.view(), request.v3_and_below_topics);
        let find = |topic: &str, index| {
            self.need(
                Operation::Write,
                Resource::Transaction(&request.v3_and_below_transactional_id),
            )?;
            self.need(Operation::Write, Resource::Topic(topic))?;
            let known = partition_named(&view, topic, index)
                .ok()
                .filter(|id| view.partition(*id).is_some());
            known.ok_or_else(|| {
                Failure::new(ResponseError::UnknownTopicOrPartition, "no such partition")
            })
        };
        let asked =
            topics.iter().flat_map(|it| it.partitions.iter().map(|index| find(&it.name, *index)));
        let producer =
            producer(request.v3_and_below_producer_id, request.v3_and_below_producer_epoch);
        let outcome = match asked.collect::<Result<Vec<_>, _>>() {
            Ok(all) => {
                self.add(&request.v3_and_below_transactional_id, producer, all, version).await
            }
            Err(_) => ResponseError::OperationNotAttempted.code(),
        };
        let results = topics.into_iter().map(|topic| {
            let parts = topic.partitions.iter().map(|index| {
                AddPartitionsToTxnPartitionResult::default()
                    .with_partition_index(*index)
                    .with_partition_error_code(
                        find(&topic.name, *index).map_or_else(|why| why.code, |_| outcome),
                    )
            });
            AddPartitionsToTxnTopicResult::default()
                .with_results_by_partition(parts.collect())
                .with_name(topic.name)
        });
        AddPartitionsToTxnResponse::default().with_results_by_topic_v3_and_below(results.collect())
    }

    pub(super) async fn add_offsets(
        &self,
        request: AddOffsetsToTxnRequest,
        version: i16,
    ) -> AddOffsetsToTxnResponse {
        let producer = producer(request.producer_id, request.producer_epoch);
        let home = async {
            self.need(Operation::Write, Resource::Transaction(&request.transactional_id))?;
            self.need(Operation::Read, Resource::Group(&request.group_id))?;
            Subject::Group(&request.group_id).provide_home(&self.shard).await.map_err(Failure::from)
        };
        let outcome = match home.await {
            Ok(home) => self.add(&request.transactional_id, producer, vec![home], version).await,
            Err(why) => why.code,
        };
        AddOffsetsToTxnResponse::default().with_error_code(outcome)
    }

    pub(super) async fn end_transaction(
        &self,
        request: EndTxnRequest,
        version: i16,
    ) -> EndTxnResponse {
        let flow =
            if version >= FIRST_END_WITH_NEW_EPOCH { Flow::Implicit } else { Flow::Explicit };
        let verdict = if request.committed { Verdict::Commit } else { Verdict::Abort };
        let producer = producer(request.producer_id, request.producer_epoch);
        let (action, reply) =
            (TransactionAction::End { producer, verdict, flow }, EndTxnResponse::default());
        match self
            .ask_transaction(&request.transactional_id, action, version >= FIRST_WITH_FENCED)
            .await
        {
            Ok(TransactionReply::Producer(next)) if flow == Flow::Implicit => {
                reply.with_producer_id(next.id.0.into()).with_producer_epoch(next.epoch)
            }
            outcome => reply.with_error_code(code(&outcome)),
        }
    }
}
