//! The counters behind the charts. They only rise, so a reader takes the difference of two replies.

use std::time::{SystemTime, UNIX_EPOCH};

use axum::Json;
use chiplog_client::{BrokerLoad, BrokerState, Client, ShardLoad, Timings};
use futures::future::join_all;
use serde::Serialize;

use crate::Result;
use crate::limits::DETAIL_PATIENCE;
use crate::node::Cluster;

#[derive(Serialize)]
pub(super) struct Loads {
    brokers: Vec<Load>,
    /// The live brokers that did not answer in time.
    silent: Vec<i32>,
}

#[derive(Serialize)]
struct Load {
    id: i32,
    /// When the answer came, by the clock of the broker that asked.
    time_ms: u128,
    records_in: u64,
    bytes_in: u64,
    bytes_out: u64,
    bytes_copied: u64,
    /// For each core.
    cpu_seconds: Vec<f64>,
    commit_lag: Vec<Bucket>,
    sync_time: Vec<Bucket>,
    log_dirs: Vec<LogDir>,
}

#[derive(Serialize)]
struct Bucket {
    /// The last has no bound.
    up_to_seconds: Option<f64>,
    /// Of times that are in no earlier bucket.
    count: u64,
}

#[derive(Serialize)]
struct LogDir {
    path: String,
    online: bool,
    used_bytes: u64,
    free_bytes: u64,
}

pub(super) async fn of_live_brokers(Cluster { client, .. }: Cluster) -> Result<Json<Loads>> {
    let brokers = client.describe_cluster().await?.brokers;
    let live = brokers.iter().filter(|it| it.state == BrokerState::Live);
    let asking: Vec<_> = live.map(|it| ask(&client, it.id)).collect();
    let mut loads = Loads { brokers: Vec::new(), silent: Vec::new() };
    for (id, answer) in join_all(asking).await {
        match answer {
            Some(load) => loads.brokers.push(load),
            None => loads.silent.push(id),
        }
    }
    Ok(Json(loads))
}

async fn ask(client: &Client, id: i32) -> (i32, Option<Load>) {
    match tokio::time::timeout(DETAIL_PATIENCE, client.broker_load(id)).await {
        Ok(Ok(load)) => (id, Some(summarize(id, load))),
        _ => (id, None),
    }
}

fn summarize(id: i32, load: BrokerLoad) -> Load {
    #[expect(clippy::disallowed_methods, reason = "the simulator runs no console")]
    let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
    let sum = |count: fn(&ShardLoad) -> u64| load.shards.iter().map(count).sum();
    let log_dirs = load.log_dirs.into_iter().map(|it| LogDir {
        path: it.path,
        online: it.is_online,
        used_bytes: it.used_bytes,
        free_bytes: it.free_bytes,
    });
    Load {
        id,
        time_ms: now.as_millis(),
        records_in: sum(|it| it.records_in),
        bytes_in: sum(|it| it.bytes_in),
        bytes_out: sum(|it| it.bytes_out),
        bytes_copied: sum(|it| it.bytes_copied),
        cpu_seconds: load.shards.iter().map(|it| it.cpu_time.as_secs_f64()).collect(),
        commit_lag: buckets(load.commit_lag),
        sync_time: buckets(load.sync_time),
        log_dirs: log_dirs.collect(),
    }
}

fn buckets(timings: Timings) -> Vec<Bucket> {
    let buckets = timings.buckets.into_iter().map(|(bound, count)| Bucket {
        up_to_seconds: (bound != std::time::Duration::MAX).then_some(bound.as_secs_f64()),
        count,
    });
    buckets.collect()
}
