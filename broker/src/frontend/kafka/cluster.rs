//! What the cluster has and serves: ApiVersions, Metadata and their kin.

use chiplog_core::controller::is_internal;
use chiplog_core::metadata::Standing;
use chiplog_core::request::{self, PartitionDescription, Request, Response, TopicDescription};
use chiplog_core::security::{Operation, Resource};
use chiplog_core::{BrokerId, PartitionId, TopicId};
use chiplog_net::kafka::messages::api_versions_response::{
    ApiVersion, FinalizedFeatureKey, SupportedFeatureKey,
};
use chiplog_net::kafka::messages::describe_cluster_response::DescribeClusterBroker;
use chiplog_net::kafka::messages::describe_topic_partitions_response::{
    Cursor, DescribeTopicPartitionsResponsePartition, DescribeTopicPartitionsResponseTopic,
};
use chiplog_net::kafka::messages::metadata_response::{
    MetadataResponseBroker, MetadataResponsePartition, MetadataResponseTopic,
};
use chiplog_net::kafka::messages::{
    self, ApiKey, ApiVersionsResponse, DescribeClusterRequest, DescribeClusterResponse,
    DescribeTopicPartitionsRequest, DescribeTopicPartitionsResponse, MetadataRequest,
    MetadataResponse,
};
use chiplog_net::kafka::{APIS, Api, ResponseError};

use super::Connection;
use super::failure::{Failure, text, uuid};
use super::partitions::refusal_in;
use crate::api::METADATA_ITEM_BYTES;
use crate::frontend::Use;
use crate::runtime::Env;

/// Kafka's sets of bits for every operation that there is on a topic, and on the cluster.
const ALL_TOPIC_OPERATIONS: i32 = 0b1101_1111_1000;
const ALL_CLUSTER_OPERATIONS: i32 = 0b1_1111_1010_0000;
const MAX_PARTITIONS_PER_PAGE: usize = 2000;
const BROKER_ENDPOINTS: i8 = 1;
const CONTROLLER_ENDPOINTS: i8 = 2;

pub(super) fn api_versions() -> ApiVersionsResponse {
    let describe = |Api { key, versions, .. }: &Api| {
        // librdkafka compresses only for a broker that lists version 0, which it never sends.
        let first = if *key == ApiKey::Produce as i16 { 0 } else { *versions.start() };
        ApiVersion::default()
            .with_api_key(*key)
            .with_min_version(first)
            .with_max_version(*versions.end())
    };
    // Without it, clients keep to the older flow of transactions.
    let (name, level) = (text("transaction.version"), 2);
    let supported = SupportedFeatureKey::default().with_name(name.clone());
    let finalized = FinalizedFeatureKey::default().with_name(name);
    ApiVersionsResponse::default()
        .with_api_keys(APIS.iter().map(describe).collect())
        .with_supported_features(vec![supported.with_min_version(level).with_max_version(level)])
        .with_finalized_features(vec![
            finalized.with_min_version_level(level).with_max_version_level(level),
        ])
        .with_finalized_features_epoch(1)
}

pub(super) fn try_an_older_version() -> ApiVersionsResponse {
    let mut reply = api_versions().with_error_code(ResponseError::UnsupportedVersion.code());
    reply.api_keys.retain(|api| api.api_key == ApiKey::ApiVersions as i16);
    reply
}

fn ids(brokers: &[BrokerId]) -> Vec<messages::BrokerId> {
    brokers.iter().map(|id| id.0.into()).collect()
}

fn offline(
    partition: &PartitionDescription,
    live: &[request::BrokerDescription],
) -> Vec<messages::BrokerId> {
    let is_offline = |id: &&BrokerId| live.binary_search_by_key(*id, |broker| broker.id).is_err();
    partition.replicas.iter().filter(is_offline).map(|id| id.0.into()).collect()
}

fn leaderless_code(partition: &PartitionDescription) -> i16 {
    partition.leader.map_or(ResponseError::LeaderNotAvailable.code(), |_| 0)
}

fn refuse_bad_cursor(
    request: &DescribeTopicPartitionsRequest,
) -> Option<DescribeTopicPartitionsResponse> {
    let (cursor, topics) = (request.cursor.as_ref()?, &request.topics);
    let is_asked = topics.is_empty() || topics.iter().any(|it| it.name == cursor.topic_name);
    let refused = topics.iter().map(|topic| {
        (DescribeTopicPartitionsResponseTopic::default().with_name(Some(topic.name.clone())))
            .with_error_code(ResponseError::InvalidRequest.code())
    });
    (!is_asked || cursor.partition_index < 0)
        .then(|| DescribeTopicPartitionsResponse::default().with_topics(refused.collect()))
}

impl<E: Env> Connection<E> {
    async fn describe(
        &self,
        topics: Option<Vec<String>>,
        auto_create: bool,
    ) -> Result<request::MetadataResponse, Failure> {
        match self.ask(Request::Metadata(request::MetadataRequest { topics, auto_create })).await {
            Response::Metadata(metadata) => Ok(metadata),
            refused => Err(refusal_in(refused)),
        }
    }

    /// Any broker takes any change, and answers once it shows it. So each names itself.
    fn controller(&self) -> messages::BrokerId {
        self.shard.node.settings.node_id.0.into()
    }

    pub(super) async fn metadata(
        &self,
        request: MetadataRequest,
        version: i16,
    ) -> MetadataResponse {
        let (view, mut topics) = (self.view(), Vec::new());
        let asked = request.topics.filter(|asked| version > 0 || !asked.is_empty());
        let mut name_of = |asked: messages::metadata_request::MetadataRequestTopic| {
            if asked.topic_id.is_nil() {
                return Some(asked.name.unwrap_or_default().to_string());
            }
            let known = view.topic(TopicId(asked.topic_id.into_bytes()));
            let error = match known {
                Some(topic) if self.may(Operation::Describe, Resource::Topic(&topic.name)) => {
                    return Some(topic.name.clone());
                }
                Some(_) => ResponseError::TopicAuthorizationFailed,
                None => ResponseError::UnknownTopicId,
            };
            let refused = MetadataResponseTopic::default().with_topic_id(asked.topic_id);
            topics.push(
                refused
                    .with_name((version < 12).then(Default::default))
                    .with_error_code(error.code()),
            );
            None
        };
        let names = asked.map(|asked| asked.into_iter().filter_map(&mut name_of).collect());
        let found = match self.describe(names, request.allow_auto_topic_creation).await {
            Ok(found) => found,
            Err(why) => return MetadataResponse::default().with_error_code(why.code),
        };
        // Others ask for memory while this yields.
        let described = found.topics.iter().flat_map(|outcome| &outcome.result);
        let items = found.topics.len() + described.map(|it| it.partitions.len()).sum::<usize>();
        let size = items * METADATA_ITEM_BYTES;
        let _hold = self.shard.budgets.connections.note(Use::reply(size), size);

        let partition = |(index, partition): (i32, &PartitionDescription)| {
            let part = MetadataResponsePartition::default().with_partition_index(index);
            (part.with_error_code(leaderless_code(partition)))
                .with_leader_id(partition.leader.map_or(-1, |id| id.0).into())
                .with_leader_epoch(partition.leader_epoch.0)
                .with_replica_nodes(ids(&partition.replicas))
                .with_isr_nodes(ids(&partition.isr))
                .with_offline_replicas(offline(partition, &found.brokers))
        };
        for outcome in &found.topics {
            let mut topic =
                MetadataResponseTopic::default().with_name(Some(text(&outcome.name).into()));
            topic.is_internal = is_internal(&outcome.name);
            match &outcome.result {
                Ok(TopicDescription { id, partitions, .. }) => {
                    (topic.topic_id, topic.partitions) =
                        (uuid(*id), (0..).zip(partitions).map(partition).collect());
                }
                Err(refusal) => topic.error_code = Failure::from(refusal.clone()).code,
            }
            if request.include_topic_authorized_operations {
                topic.topic_authorized_operations =
                    self.operations(ALL_TOPIC_OPERATIONS, Resource::Topic(&outcome.name));
            }
            topics.push(topic);
            self.shard.env.yield_if_needed().await;
        }
        let brokers = found.brokers.into_iter().map(|broker| {
            let described = MetadataResponseBroker::default().with_node_id(broker.id.0.into());
            let described = described
                .with_host(broker.address.host.into())
                .with_port(broker.address.port.into());
            described.with_rack(broker.rack.map(Into::into))
        });
        let mut reply =
            MetadataResponse::default().with_brokers(brokers.collect()).with_topics(topics);
        (reply.cluster_id, reply.controller_id) =
            (Some(found.cluster_id.to_string().into()), self.controller());
        if request.include_cluster_authorized_operations {
            reply.cluster_authorized_operations =
                self.operations(ALL_CLUSTER_OPERATIONS, Resource::Cluster);
        }
        reply
    }

    /// A page of them, in order of name.
    pub(super) async fn topic_partitions(
        &self,
        request: DescribeTopicPartitionsRequest,
    ) -> DescribeTopicPartitionsResponse {
        if let Some(refusal) = refuse_bad_cursor(&request) {
            return refusal;
        }
        let (view, cursor) = (self.view(), request.cursor.unwrap_or_default());
        let mut names: Vec<_> = match request.topics.is_empty() {
            true => (view.topics().map(|topic| topic.name.clone()))
                .filter(|name| self.may(Operation::Describe, Resource::Topic(name)))
                .collect(),
            false => request.topics.iter().map(|topic| topic.name.to_string()).collect(),
        };
        names.retain(|name| name.as_str() >= cursor.topic_name.as_str());
        names.sort();
        names.dedup();
        let mut room = usize::try_from(request.response_partition_limit)
            .unwrap_or(0)
            .clamp(1, MAX_PARTITIONS_PER_PAGE);
        let mut reply = DescribeTopicPartitionsResponse::default();
        for name in names {
            let first = if name == cursor.topic_name.as_str() { cursor.partition_index } else { 0 };
            let mut topic =
                DescribeTopicPartitionsResponseTopic::default().with_name(Some(text(&name).into()));
            topic.topic_authorized_operations =
                self.operations(ALL_TOPIC_OPERATIONS, Resource::Topic(&name));
            topic.is_internal = is_internal(&name);
            let cursor_at = |index| {
                Some(
                    Cursor::default()
                        .with_topic_name(text(&name).into())
                        .with_partition_index(index),
                )
            };
            if room == 0 {
                return reply.with_next_cursor(cursor_at(first));
            }
            let found = self.describe(Some(vec![name.clone()]), false).await;
            let (described, live) = match found
                .and_then(|mut found| Ok((found.topics.remove(0).result?, found.brokers)))
            {
                Ok(found) => found,
                Err(why) => {
                    reply.topics.push(topic.with_error_code(why.code));
                    continue;
                }
            };
            let partition = |(index, partition): (i32, &PartitionDescription)| {
                let id = PartitionId { topic: described.id, index: index as u32 };
                let eligible = view.partition(id).map(|known| ids(&known.roles.eligible));
                (DescribeTopicPartitionsResponsePartition::default().with_partition_index(index))
                    .with_leader_id(partition.leader.map_or(-1, |id| id.0).into())
                    .with_leader_epoch(partition.leader_epoch.0)
                    .with_replica_nodes(ids(&partition.replicas))
                    .with_isr_nodes(ids(&partition.isr))
                    .with_eligible_leader_replicas(Some(eligible.unwrap_or_default()))
                    .with_last_known_elr(Some(Vec::new()))
                    .with_offline_replicas(offline(partition, &live))
            };
            topic.partitions = (0..)
                .zip(&described.partitions)
                .skip(first as usize)
                .take(room)
                .map(partition)
                .collect();
            room -= topic.partitions.len();
            let next = first as usize + topic.partitions.len();
            reply.topics.push(topic.with_topic_id(uuid(described.id)));
            if next < described.partitions.len() {
                return reply.with_next_cursor(cursor_at(next as i32));
            }
        }
        reply
    }

    pub(super) async fn describe_cluster(
        &self,
        request: DescribeClusterRequest,
    ) -> DescribeClusterResponse {
        let mut reply = DescribeClusterResponse::default();
        if request.endpoint_type != BROKER_ENDPOINTS {
            let message = Some(text("every node is a broker: connect with bootstrap.servers"));
            let error = match request.endpoint_type {
                CONTROLLER_ENDPOINTS => ResponseError::MismatchedEndpointType,
                _ => ResponseError::UnsupportedEndpointType,
            };
            return reply.with_error_code(error.code()).with_error_message(message);
        }
        let cluster = match self.ask(Request::DescribeCluster).await {
            Response::Cluster(cluster) => cluster,
            refused => return reply.with_error_code(refusal_in(refused).code),
        };
        let brokers = cluster.brokers.into_iter().filter_map(|broker| {
            let is_fenced = broker.standing != Standing::Live;
            let address =
                broker.address.filter(|_| !is_fenced || request.include_fenced_brokers)?;
            let described = DescribeClusterBroker::default()
                .with_broker_id(broker.id.0.into())
                .with_is_fenced(is_fenced);
            Some(
                described
                    .with_host(address.host.into())
                    .with_port(address.port.into())
                    .with_rack(broker.rack.map(Into::into)),
            )
        });
        if request.include_cluster_authorized_operations {
            reply.cluster_authorized_operations =
                self.operations(ALL_CLUSTER_OPERATIONS, Resource::Cluster);
        }
        reply
            .with_brokers(brokers.collect())
            .with_cluster_id(cluster.id.to_string().into())
            .with_controller_id(self.controller())
    }
}
