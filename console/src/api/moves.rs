//! Moving replicas and leaders.

use axum::Json;
use axum::extract::Path;
use chiplog_client::{Client, MoveInfo, Moves, TopicPartition};
use serde::{Deserialize, Serialize};

use super::page::{Page, Paging};
use crate::node::Cluster;
use crate::{Error, Result};

#[derive(Serialize)]
pub(super) struct Move {
    topic: String,
    partition: u32,
    from: Vec<i32>,
    to: Vec<i32>,
    automatic: bool,
    copied_bytes: Option<u64>,
    size_bytes: Option<u64>,
}

impl From<MoveInfo> for Move {
    fn from(info: MoveInfo) -> Self {
        let (copied_bytes, size_bytes) = info.progress.unzip();
        Self {
            topic: info.partition.topic.to_string(),
            partition: info.partition.partition,
            from: info.from,
            to: info.to,
            automatic: info.is_automatic,
            copied_bytes,
            size_bytes,
        }
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Reassignment {
    partitions: Vec<Destination>,
    #[serde(default)]
    dry_run: bool,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Destination {
    topic: String,
    partition: u32,
    replicas: Vec<i32>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct NewFactor {
    replication_factor: u16,
    #[serde(default)]
    dry_run: bool,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Rebalance {
    include_assigned: bool,
    dry_run: bool,
}

/// What is left out stands for all.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Cancellation {
    topic: Option<String>,
    partition: Option<u32>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Election {
    topic: Option<String>,
}

#[derive(Serialize)]
pub(super) struct Affected {
    partitions: usize,
}

pub(super) async fn list(paging: Paging, cluster: Cluster) -> Result<Json<Page<Move>>> {
    Ok(Json(paging.cut(cluster.client.list_moves().await?).map(Move::from)))
}

pub(super) async fn reassign(
    cluster: Cluster,
    Json(Reassignment { partitions, dry_run }): Json<Reassignment>,
) -> Result<Json<Page<Move>>> {
    // To the client, no replicas mean a cancellation.
    if partitions.iter().any(|it| it.replicas.is_empty()) {
        return Err(Error::invalid("a partition needs at least one replica"));
    }
    let destination = |it: Destination| (TopicPartition::new(it.topic, it.partition), it.replicas);
    let moves = Moves::to(partitions.into_iter().map(destination));
    carry_out(&cluster.client, moves, dry_run).await
}

pub(super) async fn set_replication_factor(
    Path(topic): Path<String>,
    cluster: Cluster,
    Json(NewFactor { replication_factor, dry_run }): Json<NewFactor>,
) -> Result<Json<Page<Move>>> {
    carry_out(&cluster.client, Moves::replication_factor(topic, replication_factor), dry_run).await
}

pub(super) async fn rebalance(
    cluster: Cluster,
    Json(Rebalance { include_assigned, dry_run }): Json<Rebalance>,
) -> Result<Json<Page<Move>>> {
    carry_out(&cluster.client, Moves::rebalance(include_assigned), dry_run).await
}

/// Returns the plan.
async fn carry_out(client: &Client, moves: Moves, is_dry_run: bool) -> Result<Json<Page<Move>>> {
    let planned = client.plan_moves(moves.clone()).await?;
    if !is_dry_run {
        client.start_moves(moves).await?;
    }
    Ok(Json(Paging::WIDEST.cut(planned).map(Move::from)))
}

pub(super) async fn cancel(
    Cluster { client, .. }: Cluster,
    Json(Cancellation { topic, partition }): Json<Cancellation>,
) -> Result<Json<Affected>> {
    if topic.is_none() && partition.is_some() {
        return Err(Error::invalid("a partition needs its topic"));
    }
    let mut moves = client.list_moves().await?;
    moves.retain(|MoveInfo { partition: it, .. }| {
        topic.as_deref().is_none_or(|name| name == &*it.topic)
            && partition.is_none_or(|index| index == it.partition)
    });
    let partitions = moves.len();
    // Even with none, so that the answer depends on the permission and not on the moment.
    client.start_moves(Moves::to(moves.into_iter().map(|it| (it.partition, Vec::new())))).await?;
    Ok(Json(Affected { partitions }))
}

pub(super) async fn elect_preferred_leaders(
    cluster: Cluster,
    Json(Election { topic }): Json<Election>,
) -> Result<Json<Affected>> {
    let partitions = cluster.client.elect_preferred_leaders(topic.as_deref()).await?;
    Ok(Json(Affected { partitions }))
}
