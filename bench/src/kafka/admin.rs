//! The requests that set a run up and clear it away. Any broker takes them.

use std::time::Duration;

use chiplog_core::ProducerId;
use chiplog_net::kafka::ResponseError;
use chiplog_net::kafka::messages::create_partitions_request::CreatePartitionsTopic;
use chiplog_net::kafka::messages::create_topics_request::{CreatableTopic, CreatableTopicConfig};
use chiplog_net::kafka::messages::describe_configs_request::DescribeConfigsResource;
use chiplog_net::kafka::messages::incremental_alter_configs_request::{
    AlterConfigsResource, AlterableConfig,
};
use chiplog_net::kafka::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use chiplog_net::kafka::messages::metadata_request::MetadataRequestTopic;
use chiplog_net::kafka::messages::*;
use chiplog_net::security::ClientSecurity;

use super::connection::{Connection, Versioned, address_of};
use super::router::Routes;
use super::{KafkaError, KafkaOptions, RETRY_PAUSE, Result, millis, text, topic_name};
use crate::topics::Topics;
use crate::workload::TopicSpec;

/// Kafka writes at most 10,000 records of metadata at once, and the topic itself takes some.
const PARTITIONS_AT_ONCE: u32 = 5_000;
const MAX_PARTITIONS: u32 = 100_000;
const GREETING_TIME: Duration = Duration::from_secs(5);
/// Kafka makes a directory and several files for each partition before it leads any.
const TIME_PER_PARTITION: Duration = Duration::from_millis(50);
const MAX_PAUSE: Duration = Duration::from_millis(500);
const TOPIC_RESOURCE: i8 = 2;
const BROKER_RESOURCE: i8 = 4;
const LATEST: i64 = -1;

pub(crate) struct Admin {
    /// The bootstrap list, and then the brokers that it led to. The first is the one in use.
    addresses: Vec<String>,
    connection: Option<Connection>,
    /// Of the group that was last asked about.
    pub(super) coordinator: Option<Connection>,
    pub(super) timeout: Duration,
    pub(super) security: ClientSecurity,
}

/// Evaluates `$attempt` until it succeeds, fails for good, or has failed for `$patience`.
macro_rules! retry {
    ($patience:expr, $attempt:expr) => {{
        let (began, patience) = (std::time::Instant::now(), $patience);
        loop {
            let outcome: Result<_> = async { $attempt }.await;
            match outcome {
                Err(error) if error.is_retriable && began.elapsed() < patience => {
                    $crate::kafka::admin::back_off(began.elapsed()).await;
                }
                Err(error) if error.is_retriable => {
                    let seconds = began.elapsed().as_secs();
                    break Err(KafkaError::passing(format!("gave up after {seconds} s: {error}")));
                }
                outcome => break outcome,
            }
        }
    }};
}
pub(super) use retry;

pub(super) async fn back_off(failed_for: Duration) {
    tokio::time::sleep((failed_for / 8).clamp(RETRY_PAUSE, MAX_PAUSE)).await;
}

impl Admin {
    /// Tries each bootstrap address once.
    pub(crate) async fn connect(options: &KafkaOptions) -> Result<Self> {
        let addresses = options.bootstrap.split(',').map(|it| it.trim().to_owned()).collect();
        let mut admin = Self {
            addresses,
            connection: None,
            coordinator: None,
            timeout: options.request_timeout,
            security: options.security.clone(),
        };
        let mut failures = Vec::new();
        for _ in 0..admin.addresses.len() {
            let mut connection = Connection::new(&admin.addresses[0], &admin.security);
            let patience = GREETING_TIME.min(admin.timeout);
            match connection.call(&ApiVersionsRequest::default(), patience).await {
                Ok(_) => return Ok(Self { connection: Some(connection), ..admin }),
                Err(error) if !error.is_retriable => return Err(error),
                Err(_) if connection.is_open() => failures.push(format!(
                    "{} did not answer in Kafka's protocol; if it is a native port, use \
                     --protocol native, and if it wants TLS or a login, --command-config",
                    connection.address
                )),
                Err(error) => failures.push(format!("cannot connect to {error}")),
            }
            admin.addresses.rotate_left(1);
        }
        Err(KafkaError::passing(failures.join("; ")))
    }

    /// After a failure, the next call goes to another broker.
    async fn call_within<R: Versioned>(
        &mut self,
        request: &R,
        time: Duration,
    ) -> Result<R::Response> {
        let mut connection = self
            .connection
            .take()
            .unwrap_or_else(|| Connection::new(&self.addresses[0], &self.security));
        let reply = connection.call(request, time).await;
        match reply {
            Ok(_) => self.connection = Some(connection),
            Err(_) => self.addresses.rotate_left(1),
        }
        reply
    }

    pub(super) async fn call<R: Versioned>(&mut self, request: &R) -> Result<R::Response> {
        self.call_within(request, self.timeout).await
    }

    fn patience_for(&self, partitions: u32) -> Duration {
        self.timeout.saturating_add(TIME_PER_PARTITION * partitions)
    }

    pub(crate) async fn metadata(
        &mut self,
        topics: &Topics,
        patience: Duration,
    ) -> Result<MetadataResponse> {
        let topic = |(name, _): &(String, _)| {
            MetadataRequestTopic::default().with_name(Some(topic_name(name)))
        };
        let request = MetadataRequest::default()
            .with_topics(Some(topics.all().iter().map(topic).collect()))
            .with_allow_auto_topic_creation(false);
        let metadata = self.call_within(&request, patience).await?;
        for address in metadata.brokers.iter().map(|it| address_of(&it.host, it.port)) {
            if !self.addresses.contains(&address) {
                self.addresses.push(address);
            }
        }
        Ok(metadata)
    }

    /// Waits until every partition has a leader.
    pub(super) async fn routes(&mut self, topics: &Topics) -> Result<Routes> {
        retry!(self.patience_for(topics.partitions()), self.try_routes(topics).await)
    }

    async fn try_routes(&mut self, topics: &Topics) -> Result<Routes> {
        let mut routes = Routes::unknown(topics.partitions());
        routes.learn(&self.metadata(topics, self.timeout).await?, topics);
        routes.check_all_led(topics).map(|()| routes)
    }

    /// Makes the topic if it is missing. Returns its number of partitions once all of them serve.
    pub(crate) async fn prepare_topic(&mut self, name: &str, spec: &TopicSpec) -> Result<usize> {
        if !(1..=MAX_PARTITIONS).contains(&spec.partitions) {
            return Err(KafkaError::lasting(format_args!(
                "--partitions is {}, and must be from 1 to {MAX_PARTITIONS}",
                spec.partitions
            )));
        }
        let mut partitions = spec.partitions.min(PARTITIONS_AT_ONCE);
        if self.create_topic(name, partitions, spec).await? {
            while partitions < spec.partitions {
                partitions = spec.partitions.min(partitions + PARTITIONS_AT_ONCE);
                self.grow_topic(name, partitions).await?;
            }
        } else {
            partitions = self.count_partitions(name).await?;
        }
        // Metadata names a leader before that broker has made its log.
        Ok(self.end_offsets(&Topics::one(name, partitions)).await?.len())
    }

    /// Returns whether it is new.
    async fn create_topic(
        &mut self,
        name: &str,
        partitions: u32,
        spec: &TopicSpec,
    ) -> Result<bool> {
        let config = |(key, value): &(String, String)| {
            CreatableTopicConfig::default().with_name(text(key)).with_value(Some(text(value)))
        };
        let factor = spec.replication_factor.map_or(-1, |it| it.try_into().unwrap_or(i16::MAX));
        let topic = CreatableTopic::default()
            .with_name(topic_name(name))
            .with_num_partitions(partitions as i32)
            .with_replication_factor(factor)
            .with_configs(spec.configs.iter().map(config).collect());
        let request = CreateTopicsRequest::default()
            .with_topics(vec![topic])
            .with_timeout_ms(millis(self.timeout));
        let mut attempts = 0;
        retry!(self.timeout, {
            attempts += 1;
            let result = only(self.call(&request).await?.topics)?;
            if result.error_code == ResponseError::TopicAlreadyExists.code() {
                // An attempt whose reply was lost may have made it.
                return Ok(attempts > 1);
            }
            let context = format!("cannot create the topic {name:?}");
            KafkaError::check(result.error_code, result.error_message.as_ref(), context)
                .map(|()| true)
        })
    }

    async fn grow_topic(&mut self, name: &str, total: u32) -> Result<()> {
        let topic = CreatePartitionsTopic::default().with_name(topic_name(name));
        let request = CreatePartitionsRequest::default()
            .with_topics(vec![topic.with_count(total as i32).with_assignments(None)])
            .with_timeout_ms(millis(self.timeout));
        retry!(self.patience_for(total), {
            let result = only(self.call(&request).await?.results)?;
            if result.error_code == ResponseError::InvalidPartitions.code()
                && self.count_partitions(name).await? >= total
            {
                return Ok(());
            }
            let context = format!("cannot add partitions to the topic {name:?}");
            KafkaError::check(result.error_code, result.error_message.as_ref(), context)
        })
    }

    async fn count_partitions(&mut self, name: &str) -> Result<u32> {
        retry!(self.timeout, {
            let topic = only(self.metadata(&Topics::one(name, 0), self.timeout).await?.topics)?;
            KafkaError::check(topic.error_code, None, format!("topic {name:?}"))?;
            Ok(topic.partitions.len() as u32)
        })
    }

    pub(crate) async fn delete_topic(&mut self, name: &str) -> Result<()> {
        let request = DeleteTopicsRequest::default()
            .with_topic_names(vec![topic_name(name)])
            .with_timeout_ms(millis(self.timeout));
        retry!(self.timeout, {
            match only(self.call(&request).await?.responses)?.error_code {
                code if code == ResponseError::UnknownTopicOrPartition.code() => Ok(()),
                code => KafkaError::check(code, None, "cannot delete it"),
            }
        })
    }

    pub(crate) async fn max_batch_bytes(&mut self, topic: &str) -> Result<usize> {
        retry!(self.timeout, self.setting(TOPIC_RESOURCE, topic, "max.message.bytes").await)
    }

    async fn setting(&mut self, kind: i8, name: &str, key: &str) -> Result<usize> {
        let resource = DescribeConfigsResource::default()
            .with_resource_type(kind)
            .with_resource_name(text(name))
            .with_configuration_keys(Some(vec![text(key)]));
        let request = DescribeConfigsRequest::default().with_resources(vec![resource]);
        let result = only(self.call(&request).await?.results)?;
        let context = format!("cannot read {key} of {name:?}");
        KafkaError::check(result.error_code, result.error_message.as_ref(), &context)?;
        let found = result.configs.into_iter().find(|config| config.name.as_str() == key);
        found.and_then(|it| it.value?.parse().ok()).ok_or_else(|| KafkaError::lasting(context))
    }

    /// Changes a setting of the Kafka broker that is connected, and waits until it is in force.
    pub(crate) async fn set_on_broker(&mut self, id: usize, key: &str, value: usize) -> Result<()> {
        let config = AlterableConfig::default().with_name(text(key));
        let resource = AlterConfigsResource::default()
            .with_resource_type(BROKER_RESOURCE)
            .with_resource_name(text(&id.to_string()))
            .with_configs(vec![config.with_value(Some(text(&value.to_string())))]);
        let request = IncrementalAlterConfigsRequest::default().with_resources(vec![resource]);
        let context = format!("cannot set {key} on broker {id}");
        retry!(self.timeout, {
            let result = only(self.call(&request).await?.responses)?;
            KafkaError::check(result.error_code, result.error_message.as_ref(), &context)?;
            let found = self.setting(BROKER_RESOURCE, &id.to_string(), key).await?;
            if found == value { Ok(()) } else { Err(KafkaError::passing(&context)) }
        })
    }

    /// The leader of Kafka's metadata quorum. The controller that Metadata names is a random broker.
    pub(crate) async fn quorum_leader(&mut self) -> Result<i32> {
        let topic = describe_quorum_request::TopicData::default()
            .with_topic_name(topic_name("__cluster_metadata"))
            .with_partitions(vec![Default::default()]);
        let request = DescribeQuorumRequest::default().with_topics(vec![topic]);
        retry!(self.timeout, {
            let reply = self.call(&request).await?;
            KafkaError::check(reply.error_code, None, "cannot find the controller")?;
            let quorum = only(only(reply.topics)?.partitions)?;
            KafkaError::check(quorum.error_code, None, "cannot find the controller")?;
            Ok(quorum.leader_id.0)
        })
    }

    pub(super) async fn new_producer_id(&mut self) -> Result<ProducerId> {
        let request = InitProducerIdRequest::default().with_transactional_id(None);
        retry!(self.timeout, {
            let reply = self.call(&request).await?;
            KafkaError::check(reply.error_code, None, "cannot get a producer id")?;
            Ok(ProducerId(reply.producer_id.0))
        })
    }

    /// By partition. It waits until every leader answers.
    pub(crate) async fn end_offsets(&mut self, topics: &Topics) -> Result<Vec<i64>> {
        retry!(self.patience_for(topics.partitions()), {
            let routes = self.try_routes(topics).await?;
            let mut ends = vec![0; topics.partitions() as usize];
            for (leader, led) in routes.by_leader() {
                let mut connection = Connection::new(&routes.addresses[&leader], &self.security);
                let reply = connection.call(&ask_for_ends(topics, &led), self.timeout).await?;
                for topic in reply.topics {
                    for found in topic.partitions {
                        let (name, index) = (topic.name.as_str(), found.partition_index);
                        KafkaError::check(found.error_code, None, format_args!("{name}-{index}"))?;
                        ends[topics.number(name, index).ok_or_else(misfit)? as usize] =
                            found.offset;
                    }
                }
            }
            Ok(ends)
        })
    }
}

fn ask_for_ends(topics: &Topics, partitions: &[u32]) -> ListOffsetsRequest {
    let partition = |index, time| {
        ListOffsetsPartition::default().with_partition_index(index).with_timestamp(time)
    };
    let topic = |(name, partitions)| {
        ListOffsetsTopic::default().with_name(topic_name(name)).with_partitions(partitions)
    };
    let topics = topics.group(partitions.iter().map(|it| (*it, LATEST)), partition).map(topic);
    ListOffsetsRequest::default().with_replica_id((-1).into()).with_topics(topics.collect())
}

/// The one result of a request about one thing.
pub(super) fn only<T>(results: Vec<T>) -> Result<T> {
    results.into_iter().next().ok_or_else(misfit)
}

fn misfit() -> KafkaError {
    KafkaError::lasting("the broker's reply does not fit the request")
}
