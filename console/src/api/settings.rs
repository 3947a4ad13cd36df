//! The settings of brokers and of topics.

use std::collections::BTreeMap;

use axum::Json;
use axum::extract::Path;
use axum::http::StatusCode;
use serde::Serialize;

use crate::Result;
use crate::node::Cluster;

/// A `null` takes an earlier change back.
type Changes = BTreeMap<String, Option<String>>;

#[derive(Serialize)]
pub(super) struct Items<T> {
    items: Vec<T>,
}

#[derive(Serialize)]
pub(super) struct Setting {
    key: String,
    value: Option<String>,
    source: String,
    needs_restart: bool,
}

#[derive(Serialize)]
pub(super) struct TopicConfig {
    key: String,
    value: String,
    overridden: bool,
}

pub(super) async fn of_this_broker(cluster: Cluster) -> Result<Json<Items<Setting>>> {
    of_broker(Path(cluster.node_id), cluster).await
}

pub(super) async fn of_broker(
    Path(id): Path<i32>,
    cluster: Cluster,
) -> Result<Json<Items<Setting>>> {
    let settings = cluster.client.broker_settings(Some(id)).await?.into_iter().map(|it| Setting {
        key: it.key,
        value: it.value,
        source: it.source.to_string(),
        needs_restart: it.needs_restart,
    });
    Ok(Json(Items { items: settings.collect() }))
}

pub(super) async fn of_topic(
    Path(topic): Path<String>,
    cluster: Cluster,
) -> Result<Json<Items<TopicConfig>>> {
    let configs = cluster.client.topic_configs(&topic).await?.into_iter();
    let configs =
        configs.map(|it| TopicConfig { key: it.key, value: it.value, overridden: it.overridden });
    Ok(Json(Items { items: configs.collect() }))
}

pub(super) async fn alter_cluster(
    cluster: Cluster,
    Json(changes): Json<Changes>,
) -> Result<StatusCode> {
    cluster.client.alter_settings(None, &pairs(&changes)).await?;
    Ok(StatusCode::NO_CONTENT)
}

pub(super) async fn alter_broker(
    Path(id): Path<i32>,
    cluster: Cluster,
    Json(changes): Json<Changes>,
) -> Result<StatusCode> {
    cluster.client.alter_settings(Some(id), &pairs(&changes)).await?;
    Ok(StatusCode::NO_CONTENT)
}

pub(super) async fn alter_topic(
    Path(topic): Path<String>,
    cluster: Cluster,
    Json(changes): Json<Changes>,
) -> Result<StatusCode> {
    cluster.client.alter_topic(&topic, &pairs(&changes)).await?;
    Ok(StatusCode::NO_CONTENT)
}

fn pairs(changes: &Changes) -> Vec<(&str, Option<&str>)> {
    changes.iter().map(|(key, value)| (key.as_str(), value.as_deref())).collect()
}
