//! The broker that serves this console, and the clients through which its users see the cluster.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use axum::extract::FromRequestParts;
use axum::http::StatusCode;
use axum::http::request::Parts;
use chiplog_client::{Client, ClientBuilder, ErrorKind};
use chiplog_core::security::Identity;
use tokio::sync::OnceCell;

use crate::limits::CALL_TIMEOUT;
use crate::metrics::LagCache;
use crate::{Error, Result};

/// Beyond this many, all begin afresh.
const MAX_SESSIONS: usize = 16;

pub(crate) type Routes = axum::Router<Arc<Node>>;

type NewClient = Box<dyn Fn(Identity) -> ClientBuilder + Send + Sync>;

pub(crate) struct Node {
    id: i32,
    new_client: NewClient,
    sessions: Mutex<BTreeMap<Identity, Arc<Session>>>,
}

/// Nothing that one user has read is shown to another.
#[derive(Default)]
pub(crate) struct Session {
    /// Empty until a connection has succeeded. From then on the client reconnects by itself.
    client: OnceCell<Client>,
    pub(crate) lag: Arc<LagCache>,
}

impl Node {
    pub(crate) fn new(id: i32, new_client: NewClient) -> Self {
        Self { id, new_client, sessions: Mutex::default() }
    }

    pub(crate) fn session(&self, who: &Identity) -> Arc<Session> {
        let mut sessions =
            self.sessions.lock().expect("nothing panics while it holds the sessions");
        if sessions.len() == MAX_SESSIONS && !sessions.contains_key(who) {
            sessions.clear();
        }
        sessions.entry(who.clone()).or_default().clone()
    }

    async fn connect(&self, who: &Identity) -> Result<Client> {
        let connected =
            (self.new_client)(who.clone()).request_timeout(CALL_TIMEOUT).connect().await;
        connected.map_err(|cause| match cause.kind() {
            ErrorKind::Forbidden => cause.into(),
            _ => Error::unavailable(format!(
                "broker {} is not serving (see /readyz): {cause}",
                self.id
            )),
        })
    }
}

/// What a handler takes in order to ask the cluster.
pub(crate) struct Cluster {
    pub(crate) client: Client,
    /// Of the broker that serves this console.
    pub(crate) node_id: i32,
}

impl FromRequestParts<Arc<Node>> for Cluster {
    type Rejection = Error;

    async fn from_request_parts(parts: &mut Parts, node: &Arc<Node>) -> Result<Self> {
        let nobody = || Error::new(StatusCode::FORBIDDEN, "the request is from nobody");
        let who = parts.extensions.get::<Identity>().ok_or_else(nobody)?;
        let session = node.session(who);
        let client = session.client.get_or_try_init(|| node.connect(who)).await?;
        Ok(Self { client: client.clone(), node_id: node.id })
    }
}
