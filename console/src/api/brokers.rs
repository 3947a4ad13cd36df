//! The cluster's health, its brokers, and taking one out of service.

use axum::Json;
use axum::extract::Path;
use axum::http::StatusCode;
use chiplog_client::{BrokerInfo, BrokerState, ClusterInfo, Duty};
use serde::Serialize;

use super::page::{Page, Paging};
use crate::node::Cluster;
use crate::{Error, Result};

#[derive(Serialize)]
pub(super) struct Health {
    id: String,
    node_id: i32,
    controller: Option<i32>,
    voters: Vec<i32>,
    feature_level: u16,
    brokers: BrokerCounts,
    partitions: PartitionCounts,
}

#[derive(Serialize)]
struct BrokerCounts {
    total: usize,
    live: usize,
}

#[derive(Serialize)]
struct PartitionCounts {
    total: usize,
    under_replicated: usize,
    below_minimum: usize,
    offline: usize,
    moving: usize,
}

#[derive(Serialize)]
pub(super) struct Broker {
    id: i32,
    address: Option<String>,
    rack: Option<String>,
    cores: u16,
    state: String,
    duty: String,
    controller: bool,
    voter: bool,
    leaders: usize,
    replicas: usize,
    leader_skew: Option<f64>,
    replica_skew: Option<f64>,
    #[serde(flatten)]
    verdict: Verdict,
}

#[derive(Serialize)]
pub(super) struct Verdict {
    safe_to_stop: bool,
    reasons_not_to_stop: Vec<String>,
}

impl Verdict {
    fn new(cluster: &ClusterInfo, broker: &BrokerInfo) -> Self {
        let reasons_not_to_stop = cluster.reasons_not_to_stop(broker);
        Self { safe_to_stop: reasons_not_to_stop.is_empty(), reasons_not_to_stop }
    }
}

pub(super) async fn describe_cluster(cluster: Cluster) -> Result<Json<Health>> {
    let info = cluster.client.describe_cluster().await?;
    let ClusterInfo { under_replicated, below_minimum, offline, moving, .. } = info;
    let live = info.brokers.iter().filter(|it| it.state == BrokerState::Live).count();
    Ok(Json(Health {
        id: info.id,
        node_id: cluster.node_id,
        controller: info.controller,
        voters: info.voters,
        feature_level: info.feature_level,
        brokers: BrokerCounts { total: info.brokers.len(), live },
        partitions: PartitionCounts {
            total: info.partitions,
            under_replicated,
            below_minimum,
            offline,
            moving,
        },
    }))
}

pub(super) async fn list(paging: Paging, cluster: Cluster) -> Result<Json<Page<Broker>>> {
    let info = cluster.client.describe_cluster().await?;
    let takes_a_share = |it: &BrokerInfo| it.state == BrokerState::Live && it.duty == Duty::Serving;
    let sharers = || info.brokers.iter().filter(|it| takes_a_share(it));
    let leaders = Vec::from_iter(sharers().map(|it| it.leaders));
    let replicas = Vec::from_iter(sharers().map(|it| it.replicas));
    Ok(Json(paging.cut(info.brokers.iter().collect()).map(|it| Broker {
        id: it.id,
        address: it.address.clone(),
        rack: it.rack.clone(),
        cores: it.shards,
        state: it.state.to_string(),
        duty: it.duty.to_string(),
        controller: info.controller == Some(it.id),
        voter: info.voters.contains(&it.id),
        leaders: it.leaders,
        replicas: it.replicas,
        leader_skew: skew(it.leaders, &leaders).filter(|_| takes_a_share(it)),
        replica_skew: skew(it.replicas, &replicas).filter(|_| takes_a_share(it)),
        verdict: Verdict::new(&info, it),
    })))
}

/// How far `count` is above the mean of `all`, as a share of that mean. Partitions are whole, so
/// either neighbour of the mean is as even as can be.
fn skew(count: usize, all: &[usize]) -> Option<f64> {
    let mean = all.iter().sum::<usize>() as f64 / all.len() as f64;
    let excess = count as f64 - mean;
    (mean > 0.0).then(|| if excess.abs() < 1.0 { 0.0 } else { excess / mean })
}

pub(super) async fn is_this_safe_to_stop(cluster: Cluster) -> Result<(StatusCode, Json<Verdict>)> {
    is_safe_to_stop(Path(cluster.node_id), cluster).await
}

pub(super) async fn is_safe_to_stop(
    Path(id): Path<i32>,
    cluster: Cluster,
) -> Result<(StatusCode, Json<Verdict>)> {
    let info = cluster.client.describe_cluster().await?;
    let Some(broker) = info.brokers.iter().find(|it| it.id == id) else {
        return Err(Error::not_found(format!("there is no broker {id}")));
    };
    let verdict = Verdict::new(&info, broker);
    let status = if verdict.safe_to_stop { StatusCode::OK } else { StatusCode::CONFLICT };
    Ok((status, Json(verdict)))
}

pub(super) async fn drain(Path(id): Path<i32>, cluster: Cluster) -> Result<StatusCode> {
    cluster.client.set_duty(id, Duty::Drained).await?;
    Ok(StatusCode::NO_CONTENT)
}

pub(super) async fn resume(Path(id): Path<i32>, cluster: Cluster) -> Result<StatusCode> {
    cluster.client.set_duty(id, Duty::Serving).await?;
    Ok(StatusCode::NO_CONTENT)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn skew_is_relative_to_the_mean_and_zero_where_nothing_could_be_more_even() {
        assert_eq!([15, 10, 5].map(|it| skew(it, &[15, 10, 5]).unwrap()), [0.5, 0.0, -0.5]);
        assert_eq!([1, 0].map(|it| skew(it, &[1, 0, 0]).unwrap()), [0.0; 2]);
        assert_eq!([skew(0, &[0, 0]), skew(3, &[])], [None; 2]);
    }
}
