//! How brokers prove to each other who they are, before anything else on the connection.
//!
//! TLS comes first, if the controller listener has it. The caller then sends `CHPS` and, with SASL,
//! logs in by SCRAM-SHA-256, which proves both ends. Each message is a `u16` length and postcard.
//! The last is the listener's verdict.

use std::io::{self, ErrorKind};
use std::sync::Arc;

use chiplog_core::metadata::View;
use chiplog_core::security::{Authorizer, Identity, Mechanism, Operation, Resource, Scram, Users};
use chiplog_core::settings::BrokerSettings;
use chiplog_net::security::sasl::Login;
use chiplog_net::security::tls::explain;
use chiplog_net::security::{Stream, accept_tls, connect_tls};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::{Door, Step};
use crate::Error;

const MAGIC: [u8; 4] = *b"CHPS";
const MECHANISM: Mechanism = Mechanism::Scram(Scram::Sha256);
const MAX_MESSAGE_BYTES: u16 = 4096;

/// A token, or a refusal.
type Message = Result<Vec<u8>, String>;

#[derive(Default)]
pub(crate) struct PeerSecurity {
    /// `None` for plain text with no login.
    door: Option<Arc<Door>>,
    login: Option<Login>,
    /// Only if peers say who they are.
    authorizer: Option<Authorizer>,
}

fn refused(problem: impl Into<String>) -> io::Error {
    io::Error::new(ErrorKind::InvalidData, problem.into())
}

fn explained(error: io::Error) -> io::Error {
    explain(&error).map_or(error, refused)
}

async fn send(stream: &mut Stream, message: Message) -> io::Result<()> {
    let body = postcard::to_stdvec(&message).expect("plain data encodes");
    stream.write_all(&[&(body.len() as u16).to_le_bytes()[..], &body].concat()).await?;
    stream.flush().await
}

async fn receive(stream: &mut Stream) -> io::Result<Vec<u8>> {
    let mut body = vec![0; stream.read_u16_le().await?.min(MAX_MESSAGE_BYTES).into()];
    stream.read_exact(&mut body).await?;
    let garbled = |_| refused("its controller listener has another security protocol");
    postcard::from_bytes::<Message>(&body).map_err(garbled)?.map_err(refused)
}

impl PeerSecurity {
    pub(crate) fn new(settings: &BrokerSettings) -> Result<Self, Error> {
        let listener = settings.peer_listener.as_ref();
        let Some(listener) = listener.filter(|it| it.security != Default::default()) else {
            return Ok(Self::default());
        };
        let login = listener.security.jaas.login.clone();
        Ok(Self {
            door: Some(Door::new(listener, true)?),
            login: login.map(|(user, password)| Login::new(MECHANISM, user, password)),
            authorizer: settings.authorizer.clone().filter(|_| listener.security.authenticates()),
        })
    }

    /// `host` is as it was dialled.
    pub(crate) async fn connect(&self, socket: TcpStream, host: &str) -> io::Result<Stream> {
        socket.set_nodelay(true)?;
        let Some(door) = &self.door else { return Ok(Stream::Left(socket)) };
        let handshake = async {
            let mut stream = connect_tls(socket, host, door.tls().and_then(|it| it.client)).await?;
            stream.write_all(&MAGIC).await?;
            stream.flush().await?;
            if let Some(login) = &self.login {
                let (mut attempt, first) = login.begin();
                let mut next = Some(first);
                while let Some(token) = next {
                    send(&mut stream, Ok(token)).await?;
                    next = attempt.answer(&receive(&mut stream).await?).map_err(refused)?;
                }
            }
            receive(&mut stream).await.map(|_| stream)
        };
        handshake.await.map_err(|error| match error.kind() {
            ErrorKind::UnexpectedEof | ErrorKind::ConnectionReset => io::Error::other(
                "it has hung up: check that both controller listeners have one security protocol",
            ),
            _ => explained(error),
        })
    }

    /// A refusal is `InvalidData`.
    pub(crate) async fn accept(&self, socket: TcpStream, view: &View) -> io::Result<Stream> {
        socket.set_nodelay(true)?;
        let Some(door) = &self.door else { return Ok(Stream::Left(socket)) };
        let host = socket.peer_addr()?.ip().to_canonical().to_string();
        let (mut stream, subject) =
            accept_tls(socket, door.tls().map(|it| it.server)).await.map_err(explained)?;
        let mut magic = [0; MAGIC.len()];
        stream.read_exact(&mut magic).await?;
        if magic != MAGIC {
            return Err(refused("it is no broker with this listener's security protocol"));
        }
        let user = match self.login {
            Some(_) => log_in(door, &mut stream).await?,
            None => door.user_of(subject),
        };
        let verdict = user.and_then(|user| self.check_is_broker(view, Identity { user, host }));
        send(&mut stream, verdict.clone().map(|()| Vec::new())).await?;
        verdict.map(|()| stream).map_err(refused)
    }

    fn check_is_broker(&self, view: &View, who: Identity) -> Result<(), String> {
        let allows = |it: &Authorizer| {
            it.allows(&view.acls, &who, Operation::ClusterAction, Resource::Cluster)
        };
        match self.authorizer.as_ref().is_none_or(allows) {
            true => Ok(()),
            false => Err(format!("user {:?} may not be a broker: add it to super.users", who.user)),
        }
    }
}

/// Only the file's users count, since a cluster must form before it has any of its own.
async fn log_in(door: &Door, stream: &mut Stream) -> io::Result<Result<String, String>> {
    let mut exchange = None;
    loop {
        match door.step(&Users::default(), MECHANISM, &mut exchange, &receive(stream).await?) {
            Ok(Step::Challenge(token)) => send(stream, Ok(token)).await?,
            Ok(Step::LoggedIn(user, token)) => {
                return send(stream, Ok(token)).await.map(|()| Ok(user));
            }
            Ok(Step::Check(_)) => unreachable!("only PLAIN has a password to check"),
            Err(refusal) => return Ok(Err(refusal)),
        }
    }
}
