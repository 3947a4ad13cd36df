//! A client's TLS handshake and SASL login. Until both are over it is a *stranger*: it has a few
//! seconds and a few KiB, and when there are too many the oldest is closed.

use std::collections::BTreeMap;
use std::future::poll_fn;
use std::io::{self, IoSlice};
use std::time::Duration;

use bytes::{Buf, Bytes};
use chiplog_core::metadata::Protocol;
use chiplog_core::security::Mechanism;
use chiplog_core::{ErrorCode, Refusal};
use chiplog_net::native::{self, ClientMessage, ServerMessage};
use chiplog_net::security::sasl::Exchange;
use chiplog_net::security::tls::explain;
use chiplog_net::{SendQueue, WireError};
use futures::future::{AbortHandle, Abortable};

use super::accept::read_exactly;
use super::{kafka, report};
use crate::runtime::{Env, Socket, within};
use crate::security::{Door, Step};
use crate::shard::Shard;

const PATIENCE: Duration = Duration::from_secs(10);
/// On each shard.
const MAX_STRANGERS: usize = 1024;
const MAX_FRAME_BYTES: usize = 4 << 10;
const LENGTH_BYTES: usize = 4;
/// Slows down guessing.
pub(crate) const FAILED_LOGIN_PAUSE: Duration = Duration::from_millis(100);

/// By order of arrival.
#[derive(Default)]
pub(super) struct Strangers {
    waiting: BTreeMap<u64, AbortHandle>,
    arrivals: u64,
}

pub(super) enum Failure {
    /// It has gone away, which is not worth a line.
    Left,
    Refused(String),
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        explain(&error).map_or(Self::Left, Self::Refused)
    }
}

impl From<WireError> for Failure {
    fn from(error: WireError) -> Self {
        Self::Refused(format!("it has sent no login, or uses another security.protocol: {error}"))
    }
}

pub(super) struct Stranger<'a, E: Env> {
    pub(super) shard: &'a Shard<E>,
    pub(super) door: &'a Door,
    socket: &'a E::Socket,
    exchange: Option<Exchange>,
}

/// Waits for a connection that has yet to say who it is. The error is why that was given up.
pub(super) async fn with_patience<E: Env, T>(
    shard: &Shard<E>,
    work: impl Future<Output = T>,
) -> Result<T, String> {
    // Half of the broker's connections are kept for those who have logged in.
    let share = shard.node.limits.node_connections / 2 / shard.node.router.shard_count();
    let (handle, registration) = AbortHandle::new_pair();
    let arrival = {
        let Strangers { waiting, arrivals } = &mut shard.scratch.borrow_mut().strangers;
        if waiting.len() >= share.min(MAX_STRANGERS) {
            waiting.pop_first().into_iter().for_each(|(_, oldest)| oldest.abort());
        }
        *arrivals += 1;
        waiting.insert(*arrivals, handle);
        *arrivals
    };
    let outcome = within(&shard.env, PATIENCE, Abortable::new(work, registration)).await;
    shard.scratch.borrow_mut().strangers.waiting.remove(&arrival);
    let in_time = outcome.ok_or_else(|| format!("it has not logged in within {PATIENCE:?}"))?;
    in_time.map_err(|_| "too many connections are logging in".to_owned())
}

/// The connection, and its user.
pub(super) async fn admit<E: Env>(
    shard: &Shard<E>,
    socket: E::Socket,
    (protocol, door): (Protocol, &Door),
) -> Option<(E::Socket, String)> {
    let peer = socket.peer_name();
    let why = match with_patience(shard, identify(shard, socket, protocol, door)).await {
        Ok(Ok(admitted)) => return Some(admitted),
        Ok(Err(Failure::Left)) => return None,
        Ok(Err(Failure::Refused(why))) | Err(why) => why,
    };
    report(shard, format_args!("listener {} has turned {peer} away: {why}", door.name));
    None
}

async fn identify<E: Env>(
    shard: &Shard<E>,
    socket: E::Socket,
    protocol: Protocol,
    door: &Door,
) -> Result<(E::Socket, String), Failure> {
    let (socket, subject) = match door.tls() {
        Some(configs) => shard.env.accept_tls(socket, configs.server).await?,
        None => (socket, None),
    };
    let mut stranger = Stranger { shard, door, socket: &socket, exchange: None };
    let user = match protocol {
        Protocol::Kafka if door.mechanisms().is_empty() => {
            door.user_of(subject).map_err(Failure::Refused)
        }
        Protocol::Kafka => kafka::log_in(&mut stranger).await,
        _ => stranger.log_in_natively(subject).await,
    };
    user.map(|user| (socket, user))
}

impl<E: Env> Stranger<'_, E> {
    /// Reads not a byte more.
    pub(super) async fn frame(&self, size_of: super::inbox::FrameSize) -> Result<Bytes, Failure> {
        let mut frame = vec![0; LENGTH_BYTES];
        read_exactly(self.socket, &mut frame).await?;
        frame.resize(size_of(&frame, MAX_FRAME_BYTES)?.expect("it has its length"), 0);
        read_exactly(self.socket, &mut frame[LENGTH_BYTES..]).await?;
        Ok(frame.into())
    }

    pub(super) async fn send(&self, mut queue: SendQueue) -> io::Result<()> {
        while !queue.is_empty() {
            let write =
                poll_fn(|context| self.socket.poll_write(context, &[IoSlice::new(queue.chunk())]));
            let written = write.await?;
            queue.advance(written);
        }
        Ok(())
    }

    /// The token to answer with, and the user once the login is complete.
    pub(super) async fn step(
        &mut self,
        mechanism: Mechanism,
        token: &[u8],
    ) -> Result<(Vec<u8>, Option<String>), String> {
        let (env, users) = (&self.shard.env, self.shard.topics.borrow().latest.users.clone());
        let outcome = match self.door.step(&users, mechanism, &mut self.exchange, token) {
            Ok(Step::Challenge(token)) => Ok((token, None)),
            Ok(Step::LoggedIn(user, token)) => Ok((token, Some(user))),
            Ok(Step::Check(check)) => {
                let user = env.aside(|| check.run()).await.map_err(|error| error.to_string())?;
                user.map(|user| (Vec::new(), Some(user)))
            }
            Err(why) => Err(why),
        };
        if outcome.is_err() {
            env.sleep(FAILED_LOGIN_PAUSE).await;
        }
        outcome
    }

    async fn tell(&self, message: ServerMessage) -> io::Result<()> {
        let mut queue = SendQueue::default();
        self.shard.scratch.borrow_mut().encoder.server(&message, &mut queue);
        self.send(queue).await
    }

    async fn log_in_natively(&mut self, subject: Option<String>) -> Result<String, Failure> {
        let user = match self.door.mechanisms() {
            [] => self.door.user_of(subject).map_err(Failure::Refused),
            _ => self.challenge().await,
        };
        if let Err(Failure::Refused(why)) = &user {
            // The log says why either way.
            let _ = self
                .tell(ServerMessage::Goodbye(Refusal::new(ErrorCode::AuthenticationFailed, why)))
                .await;
        }
        user
    }

    async fn challenge(&mut self) -> Result<String, Failure> {
        self.tell(ServerMessage::Challenge(Vec::new())).await?;
        loop {
            let message =
                ClientMessage::decode(self.frame(native::frame_size).await?, Default::default())?;
            let ClientMessage::Login { mechanism, token } = message else {
                return Err(Failure::Refused(
                    "this listener takes a login before any request".to_owned(),
                ));
            };
            let mechanism = self.door.mechanism(&mechanism).map_err(Failure::Refused)?;
            let (token, user) = self.step(mechanism, &token.0).await.map_err(Failure::Refused)?;
            self.tell(ServerMessage::Challenge(token)).await?;
            if let Some(user) = user {
                return Ok(user);
            }
        }
    }
}
