//! Produce, and the id that makes it idempotent.

use bytes::{Buf, Bytes};
use chiplog_core::batch::{BatchHeader, Compression};
use chiplog_core::metadata::{Direction, View};
use chiplog_core::request::{
    self, Acks, ControlRequest, Enlistment, Flow, ProduceBatch, Produced, Request, Response,
};
use chiplog_core::{ErrorCode, PartitionId};
use chiplog_net::kafka::ResponseError;
use chiplog_net::kafka::messages::produce_response::{
    LeaderIdAndEpoch, NodeEndpoint, PartitionProduceResponse, TopicProduceResponse,
};
use chiplog_net::kafka::messages::{
    InitProducerIdRequest, InitProducerIdResponse, ProduceRequest, ProduceResponse, TopicName,
};

use super::Connection;
use super::failure::{Failure, code_and_message, millis, text};
use super::partitions::{Hints, Refused, partition_named};
use super::replies::Turn;
use crate::api::{self, Wishes};
use crate::runtime::Env;

const FIRST_WITH_ZSTD: i16 = 7;
const FIRST_WITH_HINTS: i16 = 10;
const FIRST_THAT_ADDS_ITSELF: i16 = 12;

impl<E: Env> Connection<E> {
    /// Returns once the batches have their place in the order.
    pub(super) async fn produce(&self, mut request: ProduceRequest, turn: Turn<E>) {
        let acks = match request.acks {
            0 => Ok(Acks::None),
            1 => Ok(Acks::Leader),
            -1 => Ok(Acks::All),
            _ => Err(Failure::new(ResponseError::InvalidRequiredAcks, "acks is 0, 1 or -1")),
        };
        let (view, version) = (self.view(), turn.version);
        let wishes = Wishes { patience: Some(millis(request.timeout_ms)), ..Wishes::default() };
        let parts = request.topic_data.iter_mut().flat_map(|topic| {
            let name = &topic.name;
            topic.partition_data.iter_mut().map(move |part| (name, part.index, part.records.take()))
        });
        let (batches, refused) = Refused::among(parts.map(|(name, index, records)| {
            acks.clone()?;
            batch(self.partition_named(&view, name, index)?, records.unwrap_or_default(), version)
        }));
        // Copies, since a slice would keep the whole frame alive until the ack.
        let asked: Vec<(TopicName, Vec<i32>)> = (request.topic_data.iter())
            .map(|topic| {
                (text(&topic.name).into(), topic.partition_data.iter().map(|p| p.index).collect())
            })
            .collect();
        let flow = if version >= FIRST_THAT_ADDS_ITSELF { Flow::Implicit } else { Flow::Explicit };
        let id = request.transactional_id.as_ref().map(|id| id.to_string());
        let transaction = id.map(|id| Enlistment { id, flow }.into());
        drop(request);
        let size_bytes = batches.iter().map(|batch| batch.bytes.len()).sum();
        let throttle_time_ms = self.charge(Direction::Produce, size_bytes);

        let (acks, shard, caller) =
            (acks.unwrap_or_default(), self.shard.clone(), self.caller.clone());
        let reply = move |response| {
            let outcomes = if let Response::Produce(outcomes) = response {
                Ok(outcomes)
            } else {
                Err(response)
            };
            let hints = (version >= FIRST_WITH_HINTS).then(|| Hints::new(&shard, caller));
            let reply = assemble(&view, asked, refused.merge(outcomes), hints);
            let reply = reply.with_throttle_time_ms(throttle_time_ms);
            let mut parts = reply.responses.iter().flat_map(|topic| &topic.partition_responses);
            match acks {
                // Closing is the only way left to tell such a producer that it is losing records.
                Acks::None => turn.pass(parts.any(|part| part.error_code != 0)),
                Acks::Leader | Acks::All => turn.reply_to_write(view, reply),
            }
        };
        let request = Request::Produce(request::ProduceRequest { acks, transaction, batches });
        api::dispatch(&self.shard, &self.caller, request, wishes, reply).await;
    }

    pub(super) async fn init_producer(
        &self,
        request: InitProducerIdRequest,
        version: i16,
    ) -> InitProducerIdResponse {
        let refuse = |error: ResponseError| {
            InitProducerIdResponse::default().with_error_code(error.code()).with_producer_epoch(-1)
        };
        let is_half_given = (request.producer_id.0 == -1) != (request.producer_epoch == -1);
        if is_half_given || request.transactional_id.as_ref().is_some_and(|id| id.is_empty()) {
            return refuse(ResponseError::InvalidRequest);
        }
        if let Some(id) = &request.transactional_id {
            return self.init_transactions(id, &request, version).await;
        }
        match self.ask(Request::Control(ControlRequest::InitProducer)).await {
            Response::ProducerId(id) => {
                InitProducerIdResponse::default().with_producer_id(id.0.into())
            }
            Response::Refused(why) if why.code == ErrorCode::ClusterAuthorizationFailed => {
                refuse(ResponseError::ClusterAuthorizationFailed)
            }
            // The one code on which every client tries this request again.
            _ => refuse(ResponseError::CoordinatorLoadInProgress),
        }
    }
}

fn batch(partition: PartitionId, bytes: Bytes, version: i16) -> Result<ProduceBatch, Failure> {
    check_framing(&bytes)?;
    let codec = || BatchHeader::parse(&bytes).and_then(|header| header.compression());
    if version < FIRST_WITH_ZSTD && codec() == Ok(Compression::Zstd) {
        return Err(Failure::new(
            ResponseError::UnsupportedCompressionType,
            "zstd needs version 7",
        ));
    }
    Ok(ProduceBatch { partition, bytes })
}

/// A batch that is cut short is not called corrupt, since clients would send it again.
fn check_framing(mut bytes: &[u8]) -> Result<(), Failure> {
    let problem = match (bytes.try_get_i64(), bytes.try_get_u32()) {
        (Ok(0), Ok(length)) if length as usize <= bytes.len() => return Ok(()),
        (Ok(0) | Err(_), _) => "there is no whole batch",
        (Ok(_), _) => "the batch's base offset is not 0",
    };
    Err(Failure::new(ResponseError::InvalidRecord, problem))
}

fn assemble(
    view: &View,
    asked: Vec<(TopicName, Vec<i32>)>,
    mut next_result: impl FnMut() -> Result<Produced, Failure>,
    mut hints: Option<Hints>,
) -> ProduceResponse {
    let mut partition = |topic: &str, index| {
        let (result, mut part) =
            (next_result(), PartitionProduceResponse::default().with_index(index));
        (part.error_code, part.error_message) = code_and_message(&result);
        part.base_offset = result.as_ref().map_or(-1, |produced| produced.base_offset.0);
        match (result, &mut hints) {
            (Ok(produced), _) => {
                part.log_append_time_ms = produced.append_time.map_or(-1, |time| time.0);
                part.log_start_offset = produced.start_offset.map_or(-1, |start| start.0);
            }
            (Err(failure), Some(hints)) if failure.is_misdirected() => {
                if let Some((id, epoch)) =
                    partition_named(view, topic, index).ok().and_then(|id| hints.leader_of(id))
                {
                    part.current_leader = LeaderIdAndEpoch::default()
                        .with_leader_id(id.0.into())
                        .with_leader_epoch(epoch.0);
                }
            }
            (Err(_), _) => {}
        }
        part
    };
    let topic = |(name, indexes): (TopicName, Vec<i32>)| {
        let partitions = indexes.into_iter().map(|index| partition(&name, index)).collect();
        TopicProduceResponse::default().with_name(name).with_partition_responses(partitions)
    };
    let topics = asked.into_iter().map(topic).collect();
    let endpoints = hints.into_iter().flat_map(Hints::endpoints).map(|(id, (address, rack))| {
        let endpoint =
            NodeEndpoint::default().with_node_id(id.0.into()).with_rack(rack.map(Into::into));
        endpoint.with_host(address.host.into()).with_port(address.port.into())
    });
    ProduceResponse::default().with_responses(topics).with_node_endpoints(endpoints.collect())
}
