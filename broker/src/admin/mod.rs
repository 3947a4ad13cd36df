//! The admin HTTP listener, on a thread of its own so that it answers however busy the shards are.
//!
//! A connection serves one request, within a deadline. At the limit the oldest connection is closed,
//! so that clients that stall cannot keep a health check out.

mod gateway;
mod login;

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use axum::extract::State;
use axum::http::StatusCode;
use axum::middleware::from_fn_with_state;
use axum::routing::get;
use axum::{Extension, Router};
use chiplog_core::metadata::Address;
use chiplog_net::security::{accept_tls, tls};
use hyper::server::conn::http1;
use hyper_util::rt::TokioIo;
use hyper_util::service::TowerToHyperService;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{oneshot, watch};

pub use self::gateway::Gateway;
use self::login::Visitor;
use crate::error::Error;
use crate::host;
use crate::security::Door;

const MAX_CONNECTIONS: usize = 64;
const MAX_HEADER_BYTES: usize = 16 * 1024;
const CONNECTION_DEADLINE: Duration = Duration::from_secs(5);
/// Accepting fails while the process is out of descriptors, and must not spin.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

/// What `/readyz` answers. It starts as not ready.
#[derive(Clone, Debug)]
pub struct Readiness(watch::Sender<Result<(), String>>);

impl Default for Readiness {
    fn default() -> Self {
        Self(watch::Sender::new(Err("starting".to_owned())))
    }
}

impl Readiness {
    pub fn set_ready(&self) {
        self.0.send_modify(|state| *state = Ok(()));
    }

    pub fn set_unready(&self, reason: String) {
        self.0.send_modify(|state| *state = Err(reason));
    }

    #[cfg(test)]
    pub(crate) async fn until_unready(&self) -> String {
        self.0.subscribe().wait_for(Result::is_err).await.unwrap().clone().unwrap_err()
    }
}

/// The listener closes when this is dropped; `stop` also waits for that.
#[derive(Debug)]
pub struct Admin {
    stop: oneshot::Sender<()>,
    thread: JoinHandle<()>,
}

impl Admin {
    /// `others` are served beside the health checks, with the `Identity` of whoever asks.
    pub(crate) fn start(
        address: &Address,
        door: Arc<Door>,
        readiness: Readiness,
        gateway: Gateway,
        others: Router,
    ) -> Result<Self, Error> {
        let others = others.layer(from_fn_with_state((door.clone(), gateway), login::identify));
        Self::spawn(host::bind(address)?, door, readiness, others)
            .map_err(|cause| Error::Thread { name: "admin", cause })
    }

    fn spawn(
        listener: std::net::TcpListener,
        door: Arc<Door>,
        readiness: Readiness,
        others: Router,
    ) -> io::Result<Self> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        listener.set_nonblocking(true)?;
        let listener = runtime.block_on(async { TcpListener::from_std(listener) })?;
        let routes = Router::new()
            .route("/healthz", get(async || "alive\n"))
            .route("/readyz", get(readyz))
            .with_state(readiness)
            .merge(others);
        runtime.spawn(accept(listener, door, routes));
        let (stop, stopped) = oneshot::channel();
        let run = move || drop(runtime.block_on(stopped));
        Ok(Self { stop, thread: thread::Builder::new().name("admin".to_owned()).spawn(run)? })
    }

    pub fn stop(self) {
        drop(self.stop);
        self.thread.join().expect("the admin thread does not panic");
    }
}

async fn readyz(State(readiness): State<Readiness>) -> (StatusCode, String) {
    match &*readiness.0.borrow() {
        Ok(()) => (StatusCode::OK, "ready\n".to_owned()),
        Err(reason) => (StatusCode::SERVICE_UNAVAILABLE, format!("{reason}\n")),
    }
}

async fn accept(listener: TcpListener, door: Arc<Door>, routes: Router) {
    let mut open = VecDeque::new();
    loop {
        match listener.accept().await {
            Ok((stream, _)) => {
                open.push_back(tokio::spawn(serve(stream, door.clone(), routes.clone())))
            }
            Err(_) => tokio::time::sleep(ACCEPT_PAUSE).await,
        }
        open.retain(|connection| !connection.is_finished());
        if open.len() > MAX_CONNECTIONS
            && let Some(oldest) = open.pop_front()
        {
            oldest.abort();
        }
        // Lets the new connection be read before further ones can push it out.
        tokio::task::yield_now().await;
    }
}

async fn serve(socket: TcpStream, door: Arc<Door>, routes: Router) {
    let connection = async {
        let host = socket.peer_addr()?.ip().to_canonical().to_string();
        let (stream, subject) = accept_tls(socket, door.tls().map(|it| it.server)).await?;
        let routes = routes.layer(Extension(Visitor { host, subject }));
        let served = http1::Builder::new()
            .keep_alive(false)
            .half_close(true)
            .max_buf_size(MAX_HEADER_BYTES)
            .serve_connection(TokioIo::new(stream), TowerToHyperService::new(routes));
        served.await.map_err(io::Error::other)
    };
    if let Ok(Err(error)) = tokio::time::timeout(CONNECTION_DEADLINE, connection).await {
        tracing::debug!(
            "an admin connection failed: {}",
            tls::explain(&error).unwrap_or(error.to_string())
        );
    }
}

#[cfg(test)]
mod tests {
    use std::io::{Read, Write};
    use std::net::{SocketAddr, TcpListener, TcpStream};

    use super::*;

    fn start(readiness: &Readiness) -> (Admin, SocketAddr) {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap();
        let settings = chiplog_core::settings::BrokerSettings::from_pairs(&[]).unwrap();
        let door = Door::new(&settings.admin_listener.unwrap(), false).unwrap();
        (Admin::spawn(listener, door, readiness.clone(), Router::new()).unwrap(), address)
    }

    fn fetch(address: SocketAddr, path: &str) -> String {
        let mut stream = TcpStream::connect(address).unwrap();
        write!(stream, "GET {path} HTTP/1.1\r\nHost: broker\r\n\r\n").unwrap();
        let reply = io::read_to_string(stream).unwrap();
        let (head, body) = reply.split_once("\r\n\r\n").unwrap();
        format!("{} {body}", head.split(' ').nth(1).unwrap())
    }

    #[test]
    fn readyz_follows_the_broker_and_gives_the_reason() {
        let readiness = Readiness::default();
        let (admin, address) = start(&readiness);
        assert_eq!(fetch(address, "/healthz"), "200 alive\n");
        assert_eq!(fetch(address, "/readyz"), "503 starting\n");
        readiness.set_ready();
        assert_eq!(fetch(address, "/readyz"), "200 ready\n");
        readiness.set_unready("a disk failed".to_owned());
        assert_eq!(fetch(address, "/readyz"), "503 a disk failed\n");
        admin.stop();
    }

    #[test]
    fn silent_clients_are_closed_and_cannot_keep_a_health_check_out() {
        let (admin, address) = start(&Readiness::default());
        let mut silent: Vec<_> =
            (0..=MAX_CONNECTIONS).map(|_| TcpStream::connect(address).unwrap()).collect();
        assert_eq!(fetch(address, "/healthz"), "200 alive\n");
        silent[0].set_read_timeout(Some(CONNECTION_DEADLINE / 2)).unwrap();
        assert_eq!(silent[0].read(&mut [0]).unwrap(), 0);
        admin.stop();
    }
}
