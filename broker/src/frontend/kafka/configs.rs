//! DescribeConfigs, AlterConfigs and IncrementalAlterConfigs.

use chiplog_core::quoted;
use chiplog_core::request::{ConfigEntry, ControlRequest, Permission, Request, Response};
use chiplog_net::kafka::ResponseError;
use chiplog_net::kafka::messages::describe_configs_response::{
    DescribeConfigsResourceResult, DescribeConfigsResult, DescribeConfigsSynonym,
};
use chiplog_net::kafka::messages::{
    AlterConfigsRequest, AlterConfigsResponse, DescribeConfigsRequest, DescribeConfigsResponse,
    IncrementalAlterConfigsRequest, IncrementalAlterConfigsResponse, alter_configs_response,
    incremental_alter_configs_response,
};
use rustc_hash::FxHashSet;

use super::Connection;
use super::failure::{Failure, code_and_message, text};
use super::partitions::refusal_in;
use crate::runtime::Env;

const TOPIC: i8 = 2;
const BROKER: i8 = 4;
// Where a value comes from. Tools show only those of the source that they were asked about.
const SET_ON_TOPIC: i8 = 1;
const SET_IN_FILE: i8 = 4;
const DEFAULT: i8 = 5;
// What to do with one.
const SET: i8 = 0;
const DELETE: i8 = 1;
/// Or a short request could ask for a long reply a great many times.
const MAX_RESOURCES: usize = 10_000;

pub(super) fn topic_source(entry: &ConfigEntry) -> i8 {
    if entry.overridden { SET_ON_TOPIC } else { DEFAULT }
}

fn invalid(message: impl Into<String>) -> Failure {
    Failure::new(ResponseError::InvalidRequest, message)
}

impl<E: Env> Connection<E> {
    /// Each with its source.
    async fn entries(&self, kind: i8, name: &str) -> Result<Vec<(i8, ConfigEntry)>, Failure> {
        let settings = &self.shard.node.settings;
        match kind {
            TOPIC => match self.ask(Request::DescribeConfig { topic: name.to_owned() }).await {
                Response::Config(entries) => {
                    Ok(entries.into_iter().map(|entry| (topic_source(&entry), entry)).collect())
                }
                refused => Err(refusal_in(refused)),
            },
            // The defaults that have been set for the whole cluster while it runs.
            BROKER if name.is_empty() => Ok(Vec::new()),
            BROKER if name.parse() == Ok(settings.node_id.0) => {
                self.caller.authorize(Permission::DescribeConfigs)?;
                let with_source = |entry: &ConfigEntry| {
                    (if entry.overridden { SET_IN_FILE } else { DEFAULT }, entry.clone())
                };
                Ok(settings.described.iter().map(with_source).collect())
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
            let is_asked = |(_, entry): &(i8, ConfigEntry)| {
                keys.is_empty() || keys.contains(entry.key.as_str())
            };
            let describe = |(source, entry): (i8, ConfigEntry)| {
                let (name, value) = (text(&entry.key), Some(text(&entry.value)));
                let synonym = DescribeConfigsSynonym::default()
                    .with_name(name.clone())
                    .with_value(value.clone());
                (DescribeConfigsResourceResult::default().with_name(name).with_value(value))
                    .with_read_only(resource.resource_type == BROKER)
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
        kind: i8,
        name: &str,
        configs: Vec<(String, Option<String>)>,
        validate_only: bool,
    ) -> Result<(), Failure> {
        match kind {
            TOPIC => {
                self.change(
                    ControlRequest::AlterTopic { topic: name.to_owned(), configs },
                    validate_only,
                )
                .await
            }
            _ => Err(invalid("only a topic's settings can be changed while the cluster runs")),
        }
    }

    /// Whatever is not named goes back to its default.
    pub(super) async fn replace_configs(
        &self,
        request: AlterConfigsRequest,
    ) -> AlterConfigsResponse {
        let mut results = Vec::new();
        for resource in request.resources {
            let (kind, name) = (resource.resource_type, resource.resource_name);
            let mut configs: Vec<_> = (resource.configs.iter())
                .map(|config| {
                    (config.name.to_string(), config.value.as_ref().map(ToString::to_string))
                })
                .collect();
            let view = self.view();
            let set_now =
                view.topic_named(&name).into_iter().flat_map(|topic| topic.configs.keys());
            let unnamed: Vec<_> =
                set_now.filter(|key| configs.iter().all(|(named, _)| named != *key)).collect();
            configs.extend(unnamed.into_iter().map(|key| (key.clone(), None)));

            let mut result = alter_configs_response::AlterConfigsResourceResponse::default();
            (result.error_code, result.error_message) =
                code_and_message(&self.alter(kind, &name, configs, request.validate_only).await);
            results.push(result.with_resource_type(kind).with_resource_name(name));
        }
        AlterConfigsResponse::default().with_responses(results)
    }

    pub(super) async fn change_configs(
        &self,
        request: IncrementalAlterConfigsRequest,
    ) -> IncrementalAlterConfigsResponse {
        let mut results = Vec::new();
        for resource in request.resources {
            let (kind, name) = (resource.resource_type, resource.resource_name);
            let configs = resource.configs.iter().map(|config| {
                match (config.config_operation, &config.value) {
                    (SET, Some(value)) => Ok((config.name.to_string(), Some(value.to_string()))),
                    (DELETE, _) => Ok((config.name.to_string(), None)),
                    _ => Err(Failure::new(
                        ResponseError::InvalidConfig,
                        format!("{} can only be set to a value, or deleted", quoted(&config.name)),
                    )),
                }
            });
            let configs = configs.collect::<Result<_, _>>();
            let outcome =
                async { self.alter(kind, &name, configs?, request.validate_only).await }.await;
            let mut result =
                incremental_alter_configs_response::AlterConfigsResourceResponse::default();
            (result.error_code, result.error_message) = code_and_message(&outcome);
            results.push(result.with_resource_type(kind).with_resource_name(name));
        }
        IncrementalAlterConfigsResponse::default().with_responses(results)
    }
}
