//! The broker that serves this console, and the client through which it sees the cluster.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;

use axum::extract::FromRequestParts;
use axum::http::request::Parts;
use chiplog_client::Client;
use tokio::sync::OnceCell;

use crate::limits::CALL_TIMEOUT;
use crate::{Error, Result};

pub(crate) type Routes = axum::Router<Arc<Node>>;

pub(crate) struct Node {
    id: i32,
    bootstrap: Option<String>,
    /// Empty until a connection has succeeded. From then on the client reconnects by itself.
    client: OnceCell<Client>,
}

impl Node {
    pub(crate) fn new(id: i32, native_listener: Option<(String, u16)>) -> Self {
        let bootstrap = native_listener.map(|(host, port)| reachable_address(&host, port));
        Self { id, bootstrap, client: OnceCell::new() }
    }

    async fn connect(&self) -> Result<Client> {
        let id = self.id;
        let Some(bootstrap) = &self.bootstrap else {
            return Err(Error::unavailable(format!(
                "broker {id} has no native listener, which the console and the metrics need: set \
                 native.listeners"
            )));
        };
        Client::builder(bootstrap).request_timeout(CALL_TIMEOUT).connect().await.map_err(|cause| {
            Error::unavailable(format!("broker {id} is not serving (see /readyz): {cause}"))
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

    async fn from_request_parts(_: &mut Parts, node: &Arc<Node>) -> Result<Self> {
        let client = node.client.get_or_try_init(|| node.connect()).await?;
        Ok(Self { client: client.clone(), node_id: node.id })
    }
}

/// A listener on every interface is reached over loopback.
fn reachable_address(bound_host: &str, port: u16) -> String {
    let ip = match bound_host.parse() {
        Ok(IpAddr::V4(Ipv4Addr::UNSPECIFIED)) => Ipv4Addr::LOCALHOST.into(),
        Ok(IpAddr::V6(Ipv6Addr::UNSPECIFIED)) => Ipv6Addr::LOCALHOST.into(),
        Ok(ip) => ip,
        Err(_) if bound_host.is_empty() => Ipv4Addr::LOCALHOST.into(),
        Err(_) => return format!("{bound_host}:{port}"),
    };
    SocketAddr::new(ip, port).to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wildcard_listener_is_reached_over_loopback_and_any_other_where_it_is_bound() {
        let reached =
            ["", "0.0.0.0", "::", "::1", "broker.invalid"].map(|it| reachable_address(it, 7));
        assert_eq!(
            reached,
            ["127.0.0.1:7", "127.0.0.1:7", "[::1]:7", "[::1]:7", "broker.invalid:7"]
        );
    }

    #[tokio::test]
    async fn without_a_native_listener_the_error_names_the_setting() {
        let error = Node::new(1, None).connect().await.unwrap_err();
        assert!(error.message.contains("native.listeners"), "{error:?}");
    }
}
