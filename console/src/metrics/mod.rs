//! `/metrics`. A scrape asks the broker what it has counted, so nothing is kept here but the lag of
//! groups. No series is per topic or partition. `docs/metrics.md` lists them all.

mod exposition;
mod group_lag;
mod series;

use std::sync::Arc;
use std::time::Duration;

use axum::Extension;
use axum::extract::State;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use axum::routing::get;
use chiplog_core::security::Identity;
use tokio::time::Instant;

pub(crate) use self::group_lag::Cache as LagCache;
use self::series::Scrape;
use crate::Result;
use crate::node::{Cluster, Node, Routes};

const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";
/// From the start of a scrape, and well within its deadline.
const LAG_PATIENCE: Duration = Duration::from_secs(2);

pub(crate) fn routes() -> Routes {
    Routes::new().route("/metrics", get(scrape))
}

async fn scrape(
    State(node): State<Arc<Node>>,
    Extension(who): Extension<Identity>,
    Cluster { client, node_id }: Cluster,
) -> Result<impl IntoResponse> {
    let lag_deadline = Instant::now() + LAG_PATIENCE;
    let (cluster, load) = tokio::try_join!(client.describe_cluster(), client.broker_load(node_id))?;
    // One broker reports it, so that it is measured once and a sum does not count it twice.
    let group_lag = match cluster.controller == Some(node_id) {
        true => Some(node.session(&who).lag.get(&client, lag_deadline).await),
        false => None,
    };
    let text = exposition::text(Scrape { node_id, cluster, load, group_lag });
    Ok(([(CONTENT_TYPE, OPEN_METRICS)], text))
}
