//! DescribeConfigs, AlterConfigs and IncrementalAlterConfigs.

use std::collections::BTreeMap;

use chiplog_core::metadata::Topic;
use chiplog_core::request::{ConfigEntry, ControlRequest, Request, Response, SettingSource};
use chiplog_core::security::{HIDDEN, Operation, Resource};
use chiplog_core::{BrokerId, quoted};
use chiplog_net::kafka::ResponseError;
use chiplog_net::kafka::messages::describe_configs_response::{
    DescribeConfigsResourceResult, DescribeConfigsResult, DescribeConfigsSynonym,
};
use chiplog_net::kafka::messages::incremental_alter_configs_request::AlterableConfig;
use chiplog_net::kafka::messages::{
    AlterConfigsRequest, AlterConfigsResponse, DescribeConfigsRequest, DescribeConfigsResponse,
    IncrementalAlterConfigsRequest, IncrementalAlterConfigsResponse, alter_configs_response,
    incremental_alter_configs_response,
};
use rustc_hash::FxHashSet;

use super::Connection;
use super::failure::{Failure, Repeats, code_and_message, invalid, text};
use super::partitions::refusal_in;
use crate::runtime::Env;

const TOPIC: i8 = 2;
const BROKER: i8 = 4;
// Where a value comes from. Tools show only those of the source that they were asked about.
const SET_ON_TOPIC: i8 = 1;
const SET_ON_BROKER: i8 = 2;
const SET_ON_CLUSTER: i8 = 3;
const SET_IN_FILE: i8 = 4;
const DEFAULT: i8 = 5;
// What to do with one.
const SET: i8 = 0;
const DELETE: i8 = 1;
const APPEND: i8 = 2;
const SUBTRACT: i8 = 3;
const MIN_ISR: &str = "min.insync.replicas";
const LISTS: [&str; 4] = [
    "log.cleanup.policy",
    "cleanup.policy",
    "leader.replication.throttled.replicas",
    "follower.replication.throttled.replicas",
];
/// Or a short request could ask for a long reply a great many times.
const MAX_RESOURCES: usize = 10_000;

/// By key. `None` returns a setting to its default.
type Changes = Vec<(String, Option<String>)>;

pub(super) fn topic_source(entry: &ConfigEntry) -> i8 {
    if entry.overridden { SET_ON_TOPIC } else { DEFAULT }
}

struct Entry {
    key: String,
    value: String,
    source: i8,
    is_read_only: bool,
}

/// An empty name stands for the whole cluster.
fn scope(name: &str) -> Result<Option<BrokerId>, Failure> {
    let id = || {
        name.parse()
            .map(BrokerId)
            .map_err(|_| invalid(format!("{} is no broker's id", quoted(name))))
    };
    (!name.is_empty()).then(id).transpose()
}

impl<E: Env> Connection<E> {
    /// Its default depends on the topic's replicas. Kafka's topic tool throws if it is left out.
    pub(super) fn add_min_isr(&self, topic: &Topic, entries: &mut Vec<ConfigEntry>) {
        if let Err(place) = entries.binary_search_by_key(&MIN_ISR, |entry| &entry.key) {
            let settings = self.shard.settings().for_topic(&topic.configs);
            let value = settings.min_isr(topic.partitions[0].origin().len()).to_string();
            entries.insert(place, ConfigEntry { key: MIN_ISR.into(), value, overridden: false });
        }
    }

    /// What has been set on the topic, or changed for the broker or the cluster.
    fn overrides(&self, (kind, name): (i8, &str)) -> BTreeMap<String, String> {
        let view = self.view();
        let found = match kind {
            TOPIC => view.topic_named(name).map(|topic| &topic.configs),
            _ => scope(name).ok().and_then(|scope| view.settings.get(&scope)),
        };
        found.cloned().unwrap_or_default()
    }

    async fn entries(&self, kind: i8, name: &str) -> Result<Vec<Entry>, Failure> {
        let settings = &self.shard.node.settings;
        match kind {
            TOPIC => match self.ask(Request::DescribeConfig { topic: name.to_owned() }).await {
                Response::Config(mut entries) => {
                    if let Some(topic) = self.view().topic_named(name) {
                        self.add_min_isr(topic, &mut entries);
                    }
                    let entry = |it: ConfigEntry| Entry {
                        source: topic_source(&it),
                        key: it.key,
                        value: it.value,
                        is_read_only: false,
                    };
                    Ok(entries.into_iter().map(entry).collect())
                }
                refused => Err(refusal_in(refused)),
            },
            BROKER if name.is_empty() => {
                self.need(Operation::DescribeConfigs, Resource::Cluster)?;
                let entry = |(key, value)| Entry {
                    key,
                    value,
                    source: SET_ON_CLUSTER,
                    is_read_only: false,
                };
                Ok(self.overrides((kind, name)).into_iter().map(entry).collect())
            }
            BROKER if name.parse() == Ok(settings.node_id.0) => {
                self.need(Operation::DescribeConfigs, Resource::Cluster)?;
                let entries =
                    settings.describe(&self.view().settings).into_iter().filter_map(|it| {
                        let source = match it.source {
                            SettingSource::Default => DEFAULT,
                            SettingSource::File => SET_IN_FILE,
                            SettingSource::Cluster => SET_ON_CLUSTER,
                            SettingSource::Broker => SET_ON_BROKER,
                        };
                        Some(Entry {
                            key: it.key,
                            value: it.value?,
                            source,
                            is_read_only: it.needs_restart,
                        })
                    });
                Ok(entries.collect())
            }
            BROKER => {
                Err(invalid(format!("this is broker {}, not {}", settings.node_id, quoted(name))))
            }
            _ => Err(invalid("only topics and brokers have settings")),
        }
    }

    pub(super) async fn describe_configs(
        &self,
        request: DescribeConfigsRequest,
    ) -> DescribeConfigsResponse {
        let mut results = Vec::new();
        for resource in request.resources {
            let entries = match results.len() {
                ..MAX_RESOURCES => {
                    self.entries(resource.resource_type, &resource.resource_name).await
                }
                _ => Err(invalid(format!(
                    "a request may describe at most {MAX_RESOURCES} resources"
                ))),
            };
            let mut result =
                DescribeConfigsResult::default().with_resource_type(resource.resource_type);
            (result.error_code, result.error_message) = code_and_message(&entries);
            let keys: FxHashSet<_> =
                resource.configuration_keys.iter().flatten().map(|key| key.as_str()).collect();
            let is_asked = |entry: &Entry| keys.is_empty() || keys.contains(entry.key.as_str());
            let describe = |Entry { key, value, source, is_read_only }| {
                let is_secret = resource.resource_type == BROKER && value == HIDDEN;
                let (name, value) = (text(&key), (!is_secret).then(|| text(&value)));
                let synonym = DescribeConfigsSynonym::default()
                    .with_name(name.clone())
                    .with_value(value.clone());
                (DescribeConfigsResourceResult::default().with_name(name).with_value(value))
                    .with_read_only(is_read_only)
                    .with_is_sensitive(is_secret)
                    .with_config_source(source)
                    .with_synonyms(Vec::from_iter(
                        request.include_synonyms.then(|| synonym.with_source(source)),
                    ))
                    .with_documentation(None)
            };
            result.configs = entries.into_iter().flatten().filter(is_asked).map(describe).collect();
            results.push(result.with_resource_name(resource.resource_name));
        }
        DescribeConfigsResponse::default().with_results(results)
    }

    async fn alter(
        &self,
        (kind, name): (i8, &str),
        configs: Result<Changes, Failure>,
        validate_only: bool,
    ) -> Result<(), Failure> {
        let configs = configs?;
        let repeats = Repeats::among(configs.iter().map(|(key, _)| key));
        configs.iter().try_for_each(|(key, _)| repeats.check(&key))?;
        let request = match kind {
            TOPIC => ControlRequest::AlterTopic { topic: name.to_owned(), configs },
            BROKER => ControlRequest::AlterSettings { broker: scope(name)?, settings: configs },
            _ => return Err(invalid("only topics and brokers have settings")),
        };
        self.change(request, validate_only).await
    }

    /// Whatever is not named goes back to its default.
    pub(super) async fn replace_configs(
        &self,
        request: AlterConfigsRequest,
    ) -> AlterConfigsResponse {
        let named = request.resources.iter().map(|it| (it.resource_type, &*it.resource_name));
        let (repeats, mut results) = (Repeats::among(named.clone()), Vec::new());
        for (resource, named @ (kind, name)) in request.resources.iter().zip(named) {
            let configs = repeats.check(&named).and_then(|()| {
                let mut configs = Changes::new();
                for config in &resource.configs {
                    let value = config.value.as_ref().ok_or_else(|| no_value(&config.name))?;
                    configs.push((config.name.to_string(), Some(value.to_string())));
                }
                let set_now = self.overrides(named).into_keys();
                let is_named = |key: &str| resource.configs.iter().any(|it| &*it.name == key);
                configs.extend(set_now.filter(|key| !is_named(key)).map(|key| (key, None)));
                Ok(configs)
            });
            let mut result = alter_configs_response::AlterConfigsResourceResponse::default();
            (result.error_code, result.error_message) =
                code_and_message(&self.alter(named, configs, request.validate_only).await);
            results.push(result.with_resource_type(kind).with_resource_name(text(name)));
        }
        AlterConfigsResponse::default().with_responses(results)
    }

    pub(super) async fn change_configs(
        &self,
        request: IncrementalAlterConfigsRequest,
    ) -> IncrementalAlterConfigsResponse {
        let named = request.resources.iter().map(|it| (it.resource_type, &*it.resource_name));
        let (repeats, mut results) = (Repeats::among(named.clone()), Vec::new());
        for (resource, named @ (kind, name)) in request.resources.iter().zip(named) {
            // A list that the cluster has not changed is as this broker has it.
            let own = self.shard.node.settings.node_id.to_string();
            let now = self
                .entries(kind, if kind == BROKER { &own } else { name })
                .await
                .unwrap_or_default();
            let keys = Repeats::among(resource.configs.iter().map(|config| &config.name));
            let change = |config: &AlterableConfig| {
                // First, since each repeat of an append would make another long value.
                keys.check(&&config.name)?;
                Ok((config.name.to_string(), changed_value(config, &now)?))
            };
            let configs =
                repeats.check(&named).and_then(|()| resource.configs.iter().map(change).collect());
            let mut result =
                incremental_alter_configs_response::AlterConfigsResourceResponse::default();
            (result.error_code, result.error_message) =
                code_and_message(&self.alter(named, configs, request.validate_only).await);
            results.push(result.with_resource_type(kind).with_resource_name(text(name)));
        }
        IncrementalAlterConfigsResponse::default().with_responses(results)
    }
}

fn no_value(key: &str) -> Failure {
    invalid(format!("{} has no value", quoted(key)))
}

fn changed_value(config: &AlterableConfig, now: &[Entry]) -> Result<Option<String>, Failure> {
    let key = config.name.as_str();
    match (config.config_operation, config.value.as_deref()) {
        (DELETE, _) => Ok(None),
        (_, None) => Err(no_value(key)),
        (SET, Some(value)) => Ok(Some(value.to_owned())),
        (operation @ (APPEND | SUBTRACT), Some(given)) if LISTS.contains(&key) => {
            let old = now.iter().find(|entry| entry.key == key).map_or("", |entry| &entry.value);
            let mut list: Vec<_> = items(old).collect();
            let mut left_out = FxHashSet::default();
            match operation {
                APPEND => list.extend(items(given)),
                _ => left_out.extend(items(given)),
            }
            list.retain(|item| left_out.insert(item));
            Ok(Some(list.join(",")))
        }
        _ => {
            let message = format!("{} can only be set to a value, or deleted", quoted(key));
            Err(Failure::new(ResponseError::InvalidConfig, message))
        }
    }
}

fn items(list: &str) -> impl Iterator<Item = &str> {
    list.split(',').map(str::trim).filter(|item| !item.is_empty())
}
