//! Groups, their members and their lag.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use axum::Json;
use axum::extract::{Path, Query};
use axum::http::StatusCode;
use chiplog_client::{Client, GroupListing, TopicPartition};
use futures::{StreamExt, stream};
use serde::Serialize;
use tokio::time::{Instant, sleep};

use super::page::{NameFilter, Page, Paging};
use crate::Result;
use crate::lag::{self, Extents};
use crate::node::Cluster;

/// After this long a reply goes out with the lag that is known by then.
const LAG_PATIENCE: Duration = Duration::from_secs(2);
const TOPICS_AT_ONCE: usize = 8;

#[derive(Serialize)]
pub(super) struct Group {
    name: String,
    state: String,
    protocol: &'static str,
    lag: Option<u64>,
}

impl Group {
    fn new(listing: GroupListing, lags: &BTreeMap<String, u64>) -> Self {
        Self {
            lag: lags.get(&listing.name).copied(),
            protocol: if listing.is_classic { "classic" } else { "consumer" },
            name: listing.name,
            state: listing.state,
        }
    }
}

#[derive(Serialize)]
pub(super) struct Details {
    #[serde(flatten)]
    group: Group,
    assignor: String,
    epoch: i32,
    members: usize,
}

#[derive(Serialize)]
pub(super) struct Member {
    id: String,
    instance_id: Option<String>,
    client_id: String,
    host: String,
    partitions: usize,
}

#[derive(Serialize)]
pub(super) struct Place {
    topic: String,
    partition: u32,
    member_id: Option<String>,
    committed_offset: Option<i64>,
    end_offset: Option<i64>,
    lag: Option<u64>,
}

pub(super) async fn list(
    paging: Paging,
    Query(filter): Query<NameFilter>,
    Cluster { client, .. }: Cluster,
) -> Result<Json<Page<Group>>> {
    let deadline = Instant::now() + LAG_PATIENCE;
    let mut groups = client.list_groups().await?;
    groups.retain(|it| filter.matches(&it.name));
    let page = paging.cut(groups);
    let names = page.items.iter().map(|it| it.name.clone()).collect();
    let lags = lag::totals(&client, names, deadline).await;
    Ok(Json(page.map(|listing| Group::new(listing, &lags))))
}

pub(super) async fn describe(
    Path(name): Path<String>,
    Cluster { client, .. }: Cluster,
) -> Result<Json<Details>> {
    let deadline = Instant::now() + LAG_PATIENCE;
    let info = client.describe_group(&name).await?;
    let group = Group::new(info.listing, &lag::totals(&client, vec![name], deadline).await);
    Ok(Json(Details {
        group,
        assignor: info.assignor,
        epoch: info.epoch,
        members: info.members.len(),
    }))
}

pub(super) async fn members(
    Path(name): Path<String>,
    paging: Paging,
    cluster: Cluster,
) -> Result<Json<Page<Member>>> {
    let members = cluster.client.describe_group(&name).await?.members;
    Ok(Json(paging.cut(members).map(|it| Member {
        id: it.id,
        instance_id: it.instance_id,
        client_id: it.client_id,
        host: it.host,
        partitions: it.partitions.len(),
    })))
}

/// For each partition in which the group has an offset or a member.
pub(super) async fn offsets(
    Path(name): Path<String>,
    paging: Paging,
    Cluster { client, .. }: Cluster,
) -> Result<Json<Page<Place>>> {
    let members = client.describe_group(&name).await?.members;
    let committed = BTreeMap::from_iter(client.group_offsets(&name).await?);
    let mut readers = BTreeMap::new();
    for member in &members {
        readers.extend(member.partitions.iter().map(|it| (it, &member.id)));
    }
    let all = BTreeSet::from_iter(committed.keys().chain(readers.keys().copied()));
    let page: Page<&TopicPartition> = paging.cut(all.into_iter().collect());
    let topics = page.items.iter().map(|it| it.topic.to_string()).collect();
    let extents = extents_of(&client, topics).await;
    Ok(Json(page.map(|at| {
        let (extents, committed_offset) = (extents.get(&*at.topic), committed.get(at).copied());
        Place {
            topic: at.topic.to_string(),
            partition: at.partition,
            member_id: readers.get(at).map(|id| id.to_string()),
            committed_offset,
            end_offset: extents.and_then(|it| it.of(at.partition)).map(|held| held.end),
            lag: extents.and_then(|it| it.lag(at.partition, committed_offset?)),
        }
    })))
}

async fn extents_of(client: &Client, topics: BTreeSet<String>) -> BTreeMap<String, Extents> {
    let ask = |topic: String| async move { (topic.clone(), Extents::ask(client, &topic).await) };
    let told = stream::iter(topics).map(ask).buffer_unordered(TOPICS_AT_ONCE);
    told.take_until(sleep(LAG_PATIENCE)).collect().await
}

pub(super) async fn delete(Path(name): Path<String>, cluster: Cluster) -> Result<StatusCode> {
    cluster.client.delete_group(&name).await?;
    Ok(StatusCode::NO_CONTENT)
}
