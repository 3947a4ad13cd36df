//! The web console, its JSON API and the Prometheus metrics.
//!
//! All three are clients of the cluster, as the user who asks, and do nothing
//! between requests. A request passes `guard`, which keeps other sites out, and then `limits`, on
//! its way to `assets`, `api` or `metrics`.
//!
//! This crate is internal. Its API may change in any release.

mod api;
mod assets;
mod error;
mod guard;
mod lag;
mod limits;
mod metrics;
mod node;

use std::sync::Arc;

use axum::Router;
use axum::extract::DefaultBodyLimit;
use axum::middleware::{from_fn, from_fn_with_state, map_response};
use chiplog_client::ClientBuilder;
use chiplog_core::security::Identity;

use crate::error::Error;
use crate::guard::AllowedHosts;
use crate::node::Node;

type Result<T> = std::result::Result<T, Error>;

/// What the console must know of the broker that serves it.
pub struct Config {
    pub node_id: i32,
    /// A client that acts as that user.
    pub client: Box<dyn Fn(Identity) -> ClientBuilder + Send + Sync>,
    /// The names by which it may be reached, besides `localhost` and IP addresses.
    pub allowed_hosts: Vec<String>,
}

/// Needs no runtime, and connects to nothing. Each request must carry an `Identity`.
pub fn routes(config: Config) -> Router {
    let node = Node::new(config.node_id, config.client);
    Router::new()
        .merge(assets::routes())
        .merge(metrics::routes())
        .nest("/api/v1", api::routes())
        .fallback(async || Error::not_found("there is no such route"))
        .with_state(Arc::new(node))
        .layer(DefaultBodyLimit::max(limits::MAX_BODY_BYTES))
        .layer(from_fn(limits::enforce))
        .layer(map_response(error::rejections_as_json))
        .layer(from_fn_with_state(AllowedHosts::new(config.allowed_hosts), guard::protect))
}
