//! The calling end of control connections.
//!
//! A task owns each connection, so a call may be dropped at any point, even while it connects, and
//! the next one carries on from there.

use std::collections::BTreeMap;
use std::io;
use std::sync::{Arc, Mutex};

use chiplog_core::metadata::Address;
use chiplog_core::{ErrorCode, Refusal};
use chiplog_net::security::Stream;
use tokio::io::BufReader;
use tokio::sync::{mpsc, oneshot, watch};
use tokio::task::{AbortHandle, spawn_blocking};

use super::dial::Peers;
use super::frame::{self, MAX_FRAME_BYTES};
use super::message::{Reply, Request};
use crate::control::raft::MemberId;

/// Further callers wait their turn.
const MAX_UNSENT_CALLS: usize = 64;

type Responder = oneshot::Sender<Result<Reply, Refusal>>;

/// Holds a connection to the node that it was last asked for, and replaces one that has broken.
pub(in crate::control) struct Link {
    peers: Arc<Peers>,
    current: Mutex<Option<(MemberId, Arc<Connection>)>>,
}

/// Closed when it is dropped.
pub(in crate::control) struct Connection {
    calls: mpsc::Sender<(Request, Responder)>,
    handshake: watch::Receiver<Option<Result<(), String>>>,
    task: AbortHandle,
}

impl Link {
    pub(in crate::control) fn new(peers: Arc<Peers>) -> Self {
        Self { peers, current: Mutex::default() }
    }

    pub(in crate::control) async fn to(
        &self,
        member: MemberId,
    ) -> Result<Arc<Connection>, Refusal> {
        let connection = {
            let mut current = self.current.lock().expect("nothing panics while it holds the link");
            current.take_if(|(to, connection)| *to != member || connection.calls.is_closed());
            let open = || {
                let addresses = self.peers.addresses_of(member);
                (member, Arc::new(Connection::open(self.peers.clone(), addresses, Some(member))))
            };
            current.get_or_insert_with(open).1.clone()
        };
        connection.ready().await.map(|()| connection)
    }

    /// One call to whichever node is at `address`.
    pub(in crate::control) async fn ask(
        peers: Arc<Peers>,
        address: Address,
        request: Request,
    ) -> Result<Reply, Refusal> {
        let connection = Connection::open(peers, vec![address], None);
        connection.ready().await?;
        connection.call(request).await
    }
}

impl Connection {
    fn open(peers: Arc<Peers>, addresses: Vec<Address>, target: Option<MemberId>) -> Self {
        let (calls, unsent) = mpsc::channel(MAX_UNSENT_CALLS);
        let (report, handshake) = watch::channel(None);
        let task = tokio::spawn(async move {
            match peers.connect(addresses, target).await {
                Ok(stream) => {
                    report.send_replace(Some(Ok(())));
                    if let Err(error) = carry(stream, unsent).await {
                        tracing::debug!("a control connection to {target:?} ended: {error}");
                    }
                }
                Err(problem) => drop(report.send_replace(Some(Err(problem)))),
            }
        });
        Self { calls, handshake, task: task.abort_handle() }
    }

    /// `NotController` says that nothing was sent.
    async fn ready(&self) -> Result<(), Refusal> {
        let mut handshake = self.handshake.clone();
        let outcome = handshake.wait_for(Option::is_some).await.ok().and_then(|seen| seen.clone());
        let outcome = outcome.unwrap_or_else(|| Err("the broker is stopping".to_owned()));
        outcome.map_err(|problem| Refusal::new(ErrorCode::NotController, problem))
    }

    /// `RequestTimedOut` says that the request may have arrived.
    pub(in crate::control) async fn call(&self, request: Request) -> Result<Reply, Refusal> {
        let broken = |code| Refusal::new(code, "the connection broke");
        let (responder, reply) = oneshot::channel();
        self.calls
            .send((request, responder))
            .await
            .map_err(|_| broken(ErrorCode::NotController))?;
        reply.await.map_err(|_| broken(ErrorCode::RequestTimedOut))?
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.task.abort();
    }
}

async fn carry(stream: Stream, mut unsent: mpsc::Receiver<(Request, Responder)>) -> io::Result<()> {
    let (reader, mut writer) = tokio::io::split(stream);
    // No longer than the number of callers that still wait.
    let waiting = Mutex::new(BTreeMap::<u64, Responder>::new());
    let waiting = || waiting.lock().expect("nothing panics while it holds the calls");
    let send = async {
        for number in 0u64.. {
            let Some((request, responder)) = unsent.recv().await else { break };
            if responder.is_closed() {
                continue;
            }
            waiting().retain(|_, responder| !responder.is_closed());
            waiting().insert(number, responder);
            let is_large = request.may_be_large();
            let encode = move || frame::encode(&(number, request));
            let frame = if is_large { spawn_blocking(encode).await? } else { encode() };
            frame::write(&mut writer, &frame?).await?;
        }
        Ok(())
    };
    let receive = async {
        let mut reader = BufReader::new(reader);
        loop {
            let (number, reply): (u64, _) = frame::read(&mut reader, MAX_FRAME_BYTES).await?;
            if let Some(responder) = waiting().remove(&number) {
                // The caller may have gone.
                let _ = responder.send(reply);
            }
        }
    };
    tokio::select! {
        ended = send => ended,
        ended = receive => ended,
    }
}
