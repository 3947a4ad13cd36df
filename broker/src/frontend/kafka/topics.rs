//! CreateTopics, CreatePartitions and DeleteTopics.

use chiplog_core::request::{ControlRequest, CreateTopic, Request, Response};
use chiplog_core::{BrokerId, TopicId, quoted};
use chiplog_net::kafka::ResponseError;
use chiplog_net::kafka::messages::create_partitions_response::CreatePartitionsTopicResult;
use chiplog_net::kafka::messages::create_topics_request::CreatableTopic;
use chiplog_net::kafka::messages::create_topics_response::{
    CreatableTopicConfigs, CreatableTopicResult,
};
use chiplog_net::kafka::messages::delete_topics_request::DeleteTopicState;
use chiplog_net::kafka::messages::delete_topics_response::DeletableTopicResult;
use chiplog_net::kafka::messages::{
    self, CreatePartitionsRequest, CreatePartitionsResponse, CreateTopicsRequest,
    CreateTopicsResponse, DeleteTopicsRequest, DeleteTopicsResponse,
};
use rustc_hash::FxHashMap;

use super::Connection;
use super::configs::topic_source;
use super::failure::{Failure, code_and_message, uuid};
use super::partitions::refusal_in;
use crate::api;
use crate::runtime::Env;

const FIRST_WITH_DETAILS: i16 = 5;

impl<E: Env> Connection<E> {
    pub(super) async fn change(
        &self,
        request: ControlRequest,
        validate_only: bool,
    ) -> Result<(), Failure> {
        self.shard.env.yield_if_needed().await;
        if validate_only {
            return Ok(api::rehearse(&self.shard, &self.caller, request)?);
        }
        match self.ask(Request::Control(request)).await {
            Response::Done => Ok(()),
            refused => Err(refusal_in(refused)),
        }
    }

    pub(super) async fn create_topics(
        &self,
        request: CreateTopicsRequest,
        version: i16,
    ) -> CreateTopicsResponse {
        let mut counts = FxHashMap::<_, usize>::default();
        request
            .topics
            .iter()
            .for_each(|topic| *counts.entry(topic.name.as_str()).or_default() += 1);
        let mut results = Vec::new();
        for topic in &request.topics {
            let outcome = match counts.remove(topic.name.as_str()) {
                Some(1) => {
                    async { self.change(new_topic(topic)?, request.validate_only).await }.await
                }
                Some(_) => {
                    Err(Failure::new(ResponseError::InvalidRequest, "the topic is named twice"))
                }
                None => continue,
            };
            let mut result = CreatableTopicResult::default().with_name(topic.name.clone());
            (result.error_code, result.error_message) = code_and_message(&outcome);
            let view = self.view();
            if let Some(made) = view
                .topic_named(&topic.name)
                .filter(|_| outcome.is_ok() && version >= FIRST_WITH_DETAILS)
            {
                let configs =
                    self.shard.node.settings.describe_topic(&made.configs).into_iter().map(
                        |entry| {
                            let config = CreatableTopicConfigs::default()
                                .with_config_source(topic_source(&entry));
                            config.with_name(entry.key.into()).with_value(Some(entry.value.into()))
                        },
                    );
                (result.topic_id, result.configs) = (uuid(made.id), Some(configs.collect()));
                result.num_partitions = made.partitions.len() as i32;
                result.replication_factor = made.partitions[0].replicas.len() as i16;
            }
            results.push(result);
        }
        CreateTopicsResponse::default().with_topics(results)
    }

    pub(super) async fn create_partitions(
        &self,
        request: CreatePartitionsRequest,
    ) -> CreatePartitionsResponse {
        let mut results = Vec::new();
        for topic in request.topics {
            let assignment =
                topic.assignments.iter().flatten().map(|each| brokers(&each.broker_ids)).collect();
            let (name, partitions) = (topic.name.to_string(), topic.count.max(0) as u32);
            let grow = ControlRequest::GrowTopic { topic: name, partitions, assignment };
            let mut result = CreatePartitionsTopicResult::default().with_name(topic.name);
            (result.error_code, result.error_message) =
                code_and_message(&self.change(grow, request.validate_only).await);
            results.push(result);
        }
        CreatePartitionsResponse::default().with_results(results)
    }

    pub(super) async fn delete_topics(&self, request: DeleteTopicsRequest) -> DeleteTopicsResponse {
        let by_name = request
            .topic_names
            .into_iter()
            .map(|name| DeleteTopicState::default().with_name(Some(name)));
        let mut results = Vec::new();
        for asked in by_name.chain(request.topics) {
            let mut result = DeletableTopicResult::default()
                .with_name(asked.name.clone())
                .with_topic_id(asked.topic_id);
            let view = self.view();
            let name = match (asked.name, view.topic(TopicId(asked.topic_id.into_bytes()))) {
                (Some(name), _) if asked.topic_id.is_nil() => Ok(name.to_string()),
                (Some(_), _) => Err(Failure::new(
                    ResponseError::InvalidRequest,
                    "give a name or an id, not both",
                )),
                (None, Some(topic)) => Ok(topic.name.clone()),
                (None, None) => {
                    Err(Failure::new(ResponseError::UnknownTopicId, "no topic has that id"))
                }
            };
            if let Some(topic) = name.as_ref().ok().and_then(|name| view.topic_named(name)) {
                (result.name, result.topic_id) =
                    (Some(messages::TopicName(topic.name.clone().into())), uuid(topic.id));
            }
            let outcome =
                async { self.change(ControlRequest::DeleteTopic { topic: name? }, false).await }
                    .await;
            (result.error_code, result.error_message) = code_and_message(&outcome);
            if outcome.is_err_and(|why| why.is(ResponseError::PolicyViolation)) {
                result.error_code = ResponseError::TopicDeletionDisabled.code();
            }
            results.push(result);
        }
        DeleteTopicsResponse::default().with_responses(results)
    }
}

fn brokers(ids: &[messages::BrokerId]) -> Vec<BrokerId> {
    ids.iter().map(|id| BrokerId(id.0)).collect()
}

/// -1 asks for the default. Any other number below 1 is passed on as 0, which is refused by name.
fn new_topic(topic: &CreatableTopic) -> Result<ControlRequest, Failure> {
    let partitions = (topic.num_partitions != -1).then_some(topic.num_partitions.max(0) as u32);
    let replication_factor =
        (topic.replication_factor != -1).then_some(topic.replication_factor.max(0) as u16);
    let mut assigned: Vec<_> = topic.assignments.iter().collect();
    assigned.sort_by_key(|each| each.partition_index);
    if !assigned.is_empty() && (partitions.is_some() || replication_factor.is_some()) {
        let message = "with an assignment, the numbers of partitions and replicas must be -1";
        return Err(Failure::new(ResponseError::InvalidRequest, message));
    }
    if (0..).zip(&assigned).any(|(index, each)| each.partition_index != index) {
        let message = "the assignment's partitions are not numbered from 0 upwards";
        return Err(Failure::new(ResponseError::InvalidReplicaAssignment, message));
    }
    let config =
        |config: &messages::create_topics_request::CreatableTopicConfig| match &config.value {
            Some(value) => Ok((config.name.to_string(), value.to_string())),
            None => Err(Failure::new(
                ResponseError::InvalidConfig,
                format!("{} has no value", quoted(&config.name)),
            )),
        };
    Ok(ControlRequest::CreateTopic(CreateTopic {
        name: topic.name.to_string(),
        partitions,
        replication_factor,
        assignment: assigned.iter().map(|each| brokers(&each.broker_ids)).collect(),
        configs: topic.configs.iter().map(config).collect::<Result<_, _>>()?,
    }))
}
