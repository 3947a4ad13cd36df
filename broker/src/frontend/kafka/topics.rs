//! CreateTopics, CreatePartitions and DeleteTopics.

use chiplog_core::metadata::{Record, Topic};
use chiplog_core::request::{ControlRequest, CreateTopic, Request, Response};
use chiplog_core::security::{Operation, Resource};
use chiplog_core::{BrokerId, TopicId, quoted};
use chiplog_net::kafka::ResponseError;
use chiplog_net::kafka::messages::create_partitions_request::CreatePartitionsTopic;
use chiplog_net::kafka::messages::create_partitions_response::CreatePartitionsTopicResult;
use chiplog_net::kafka::messages::create_topics_request::CreatableTopic;
use chiplog_net::kafka::messages::create_topics_response::{
    CreatableTopicConfigs, CreatableTopicResult,
};
use chiplog_net::kafka::messages::delete_topics_response::DeletableTopicResult;
use chiplog_net::kafka::messages::{
    self, CreatePartitionsRequest, CreatePartitionsResponse, CreateTopicsRequest,
    CreateTopicsResponse, DeleteTopicsRequest, DeleteTopicsResponse,
};
use uuid::Uuid;

use super::Connection;
use super::configs::topic_source;
use super::failure::{Failure, Repeats, code_and_message, invalid, uuid};
use super::partitions::refusal_in;
use crate::api;
use crate::runtime::Env;

const FIRST_WITH_DETAILS: i16 = 5;
/// Each is answered with all of its settings.
const MAX_NEW_TOPICS: usize = 10_000;

impl<E: Env> Connection<E> {
    pub(super) async fn change(
        &self,
        request: ControlRequest,
        validate_only: bool,
    ) -> Result<(), Failure> {
        self.shard.env.yield_if_needed().await;
        if validate_only {
            return Ok(api::rehearse(&self.shard, &self.caller, request).map(drop)?);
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
        let mut repeats = Repeats::among(request.topics.iter().map(|topic| &topic.name));
        let mut results = Vec::new();
        for topic in &request.topics {
            let Some(once) = repeats.take(&&topic.name) else { continue };
            let mut result = CreatableTopicResult::default().with_name(topic.name.clone());
            let describe = |made: &Topic| {
                if version >= FIRST_WITH_DETAILS {
                    self.add_details(made, &mut result);
                }
            };
            let outcome = match once.and_then(|()| new_topic(topic)) {
                Ok(_) if results.len() >= MAX_NEW_TOPICS => {
                    Err(invalid(format!("a request may create {MAX_NEW_TOPICS} topics")))
                }
                Ok(new) => self.create(new, request.validate_only, describe).await,
                Err(why) => Err(why),
            };
            (result.error_code, result.error_message) = code_and_message(&outcome);
            results.push(result);
        }
        CreateTopicsResponse::default().with_topics(results)
    }

    /// `describe` is shown the topic that has been made, or that would be.
    async fn create(
        &self,
        new: CreateTopic,
        validate_only: bool,
        describe: impl FnOnce(&Topic),
    ) -> Result<(), Failure> {
        let (name, request) = (new.name.clone(), ControlRequest::CreateTopic(new));
        if validate_only {
            self.shard.env.yield_if_needed().await;
            let records = api::rehearse(&self.shard, &self.caller, request)?;
            if let [Record::CreateTopic(topic)] = &records[..] {
                describe(topic);
            }
        } else {
            self.change(request, false).await?;
            if let Some(topic) = self.view().topic_named(&name) {
                describe(topic);
            }
        }
        Ok(())
    }

    fn add_details(&self, topic: &Topic, result: &mut CreatableTopicResult) {
        result.topic_id = uuid(topic.id);
        if !self.may(Operation::DescribeConfigs, Resource::Topic(&topic.name)) {
            result.topic_config_error_code = ResponseError::TopicAuthorizationFailed.code();
            return;
        }
        let mut entries = self.shard.settings().describe_topic(&topic.configs);
        self.add_min_isr(topic, &mut entries);
        let configs = entries.into_iter().map(|entry| {
            let config = CreatableTopicConfigs::default().with_config_source(topic_source(&entry));
            config.with_name(entry.key.into()).with_value(Some(entry.value.into()))
        });
        result.configs = Some(configs.collect());
        result.num_partitions = topic.partitions.len() as i32;
        result.replication_factor = topic.partitions[0].replicas.len() as i16;
    }

    pub(super) async fn create_partitions(
        &self,
        request: CreatePartitionsRequest,
    ) -> CreatePartitionsResponse {
        let mut repeats = Repeats::among(request.topics.iter().map(|topic| &topic.name));
        let mut results = Vec::new();
        for topic in &request.topics {
            let Some(once) = repeats.take(&&topic.name) else { continue };
            let outcome = match once.and_then(|()| growth(topic)) {
                Ok(grow) => self.change(grow, request.validate_only).await,
                Err(why) => Err(why),
            };
            let mut result = CreatePartitionsTopicResult::default().with_name(topic.name.clone());
            (result.error_code, result.error_message) = code_and_message(&outcome);
            results.push(result);
        }
        CreatePartitionsResponse::default().with_results(results)
    }

    pub(super) async fn delete_topics(&self, request: DeleteTopicsRequest) -> DeleteTopicsResponse {
        let by_name = request.topic_names.into_iter().map(|name| (Some(name), Uuid::nil()));
        let by_either = request.topics.into_iter().map(|topic| (topic.name, topic.topic_id));
        let asked: Vec<_> = by_name.chain(by_either).collect();
        let (mut repeats, mut results) = (Repeats::among(&asked), Vec::new());
        for named @ (name, id) in &asked {
            let Some(once) = repeats.take(&named) else { continue };
            let mut result =
                DeletableTopicResult::default().with_name(name.clone()).with_topic_id(*id);
            let view = self.view();
            let name = once.and_then(|()| match (name, id.is_nil()) {
                (Some(name), true) => Ok(name.to_string()),
                (None, false) => match view.topic(TopicId(id.into_bytes())) {
                    Some(topic) => Ok(topic.name.clone()),
                    None => {
                        Err(Failure::new(ResponseError::UnknownTopicId, "no topic has that id"))
                    }
                },
                _ => Err(invalid("give a name or an id")),
            });
            let seen = name
                .as_ref()
                .ok()
                .filter(|name| self.may(Operation::Describe, Resource::Topic(name)));
            if let Some(topic) = seen.and_then(|name| view.topic_named(name)) {
                (result.name, result.topic_id) =
                    (Some(messages::TopicName(topic.name.clone().into())), uuid(topic.id));
            }
            let outcome = match name {
                Ok(topic) if id.is_nil() => {
                    self.change(ControlRequest::DeleteTopic { topic }, false).await
                }
                Ok(_) => api::delete_by_id(&self.shard, &self.caller, TopicId(id.into_bytes()))
                    .await
                    .map_err(Failure::from),
                Err(why) => Err(why),
            };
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

fn growth(topic: &CreatePartitionsTopic) -> Result<ControlRequest, Failure> {
    if topic.assignments.as_ref().is_some_and(Vec::is_empty) {
        let message = "the assignment has no partitions";
        return Err(Failure::new(ResponseError::InvalidReplicaAssignment, message));
    }
    let assigned = topic.assignments.iter().flatten();
    Ok(ControlRequest::GrowTopic {
        topic: topic.name.to_string(),
        partitions: topic.count.max(0) as u32,
        assignment: assigned.map(|each| brokers(&each.broker_ids)).collect(),
    })
}

/// -1 asks for the default. Any other number below 1 is passed on as 0, which is refused by name.
fn new_topic(topic: &CreatableTopic) -> Result<CreateTopic, Failure> {
    let partitions = (topic.num_partitions != -1).then_some(topic.num_partitions.max(0) as u32);
    let replication_factor =
        (topic.replication_factor != -1).then_some(topic.replication_factor.max(0) as u16);
    let mut assigned: Vec<_> = topic.assignments.iter().collect();
    assigned.sort_by_key(|each| each.partition_index);
    if !assigned.is_empty() && (partitions.is_some() || replication_factor.is_some()) {
        let message = "with an assignment, the numbers of partitions and replicas must be -1";
        return Err(invalid(message));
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
    Ok(CreateTopic {
        name: topic.name.to_string(),
        partitions,
        replication_factor,
        assignment: assigned.iter().map(|each| brokers(&each.broker_ids)).collect(),
        configs: topic.configs.iter().map(config).collect::<Result<_, _>>()?,
    })
}
