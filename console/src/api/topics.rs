//! Listing, creating, growing and deleting topics.

use std::collections::BTreeMap;

use axum::Json;
use axum::extract::{Path, Query};
use axum::http::StatusCode;
use chiplog_client::{NewTopic, TopicInfo};
use serde::{Deserialize, Serialize};

use super::page::{NameFilter, Page, Paging};
use super::partitions::Moving;
use crate::Result;
use crate::node::Cluster;

const INTERNAL_TOPICS: [&str; 2] = ["__consumer_offsets", "__transaction_state"];

#[derive(Serialize)]
pub(super) struct Topic {
    name: String,
    id: String,
    internal: bool,
    partitions: usize,
    /// The least of any partition.
    replication_factor: usize,
    under_replicated: usize,
    offline: usize,
    moving: usize,
}

impl Topic {
    fn new(TopicInfo { name, id, partitions, .. }: TopicInfo, moving: &Moving) -> Self {
        let all = || partitions.iter();
        Self {
            id,
            internal: INTERNAL_TOPICS.contains(&name.as_str()),
            partitions: partitions.len(),
            replication_factor: all().map(|it| moving.factor(&name, it)).min().unwrap_or(0),
            under_replicated: all().filter(|it| moving.is_under_replicated(&name, it)).count(),
            offline: all().filter(|it| it.leader.is_none()).count(),
            moving: all().filter(|it| moving.get(&name, it).is_some()).count(),
            name,
        }
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Creation {
    name: String,
    partitions: Option<u32>,
    replication_factor: Option<u16>,
    #[serde(default)]
    configs: BTreeMap<String, String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Growth {
    partitions: u32,
}

pub(super) async fn list(
    paging: Paging,
    Query(filter): Query<NameFilter>,
    Cluster { client, .. }: Cluster,
) -> Result<Json<Page<Topic>>> {
    let mut topics = client.list_topics().await?;
    topics.retain(|it| filter.matches(&it.name));
    topics.sort_by_key(|it| INTERNAL_TOPICS.contains(&it.name.as_str()));
    let page = paging.cut(topics);
    let moving = Moving::now(&client).await;
    Ok(Json(page.map(|topic| Topic::new(topic, &moving))))
}

pub(super) async fn describe(
    Path(name): Path<String>,
    Cluster { client, .. }: Cluster,
) -> Result<Json<Topic>> {
    let topic = client.describe_topic(&name).await?;
    let moving = Moving::now(&client).await;
    Ok(Json(Topic::new(topic, &moving)))
}

pub(super) async fn create(cluster: Cluster, Json(wanted): Json<Creation>) -> Result<StatusCode> {
    let mut topic = NewTopic::new(wanted.name);
    if let Some(count) = wanted.partitions {
        topic = topic.partitions(count);
    }
    if let Some(factor) = wanted.replication_factor {
        topic = topic.replication_factor(factor);
    }
    for (key, value) in wanted.configs {
        topic = topic.config(key, value);
    }
    cluster.client.create_topic(topic).await?;
    Ok(StatusCode::CREATED)
}

pub(super) async fn grow(
    Path(name): Path<String>,
    cluster: Cluster,
    Json(growth): Json<Growth>,
) -> Result<StatusCode> {
    cluster.client.grow_topic(&name, growth.partitions, &[]).await?;
    Ok(StatusCode::NO_CONTENT)
}

pub(super) async fn delete(Path(name): Path<String>, cluster: Cluster) -> Result<StatusCode> {
    cluster.client.delete_topic(&name).await?;
    Ok(StatusCode::NO_CONTENT)
}
