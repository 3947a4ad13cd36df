//! Where a topic's partitions are, and what they hold.

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::Json;
use axum::extract::{Path, Query};
use chiplog_client::{Client, MoveInfo, PartitionInfo};
use serde::{Deserialize, Serialize};

use super::page::{Page, Paging};
use crate::Result;
use crate::lag::Extents;
use crate::limits::DETAIL_PATIENCE;
use crate::node::Cluster;

#[derive(Serialize)]
pub(super) struct Partition {
    partition: u32,
    leader: Option<i32>,
    leader_epoch: i32,
    /// The leader's.
    core: Option<u16>,
    replicas: Vec<i32>,
    isr: Vec<i32>,
    damaged: Vec<i32>,
    under_replicated: bool,
    moving_to: Option<Vec<i32>>,
    start_offset: Option<i64>,
    end_offset: Option<i64>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Selection {
    /// Only those that are offline, under-replicated or damaged.
    troubled: bool,
}

pub(super) async fn list(
    Path(name): Path<String>,
    paging: Paging,
    Query(selection): Query<Selection>,
    Cluster { client, .. }: Cluster,
) -> Result<Json<Page<Partition>>> {
    let mut topic = client.describe_topic(&name).await?;
    let (moving, extents) = tokio::join!(Moving::now(&client), Extents::ask(&client, &name));
    if selection.troubled {
        topic.partitions.retain(|it| {
            it.leader.is_none() || moving.is_under_replicated(&name, it) || !it.damaged.is_empty()
        });
    }
    Ok(Json(paging.cut(topic.partitions).map(|it| Partition {
        partition: it.index,
        leader: it.leader,
        leader_epoch: it.leader_epoch,
        core: it.shard,
        under_replicated: moving.is_under_replicated(&name, &it),
        moving_to: moving.get(&name, &it).map(|it| it.to.clone()),
        start_offset: extents.of(it.index).map(|held| held.start),
        end_offset: extents.of(it.index).map(|held| held.end),
        replicas: it.replicas,
        isr: it.isr,
        damaged: it.damaged,
    })))
}

/// The moves under way. A replica that a move is still filling is no sign of trouble, and only
/// they tell it from one that has fallen behind.
#[derive(Default)]
pub(super) struct Moving(BTreeMap<Arc<str>, BTreeMap<u32, MoveInfo>>);

impl Moving {
    pub(super) async fn now(client: &Client) -> Self {
        let mut moving = Self::default();
        if let Ok(Ok(moves)) = tokio::time::timeout(DETAIL_PATIENCE, client.list_moves()).await {
            for it in moves {
                moving
                    .0
                    .entry(it.partition.topic.clone())
                    .or_default()
                    .insert(it.partition.partition, it);
            }
        }
        moving
    }

    pub(super) fn get(&self, topic: &str, partition: &PartitionInfo) -> Option<&MoveInfo> {
        self.0.get(topic)?.get(&partition.index)
    }

    pub(super) fn factor(&self, topic: &str, partition: &PartitionInfo) -> usize {
        self.get(topic, partition).map_or(partition.replicas.len(), |it| it.from.len())
    }

    pub(super) fn is_under_replicated(&self, topic: &str, partition: &PartitionInfo) -> bool {
        partition.isr.len() < self.factor(topic, partition)
    }
}
