//! Accepts connections, and starts each on the shard that its preamble names. Kafka's have none,
//! and go to each shard in turn.

use std::future::poll_fn;
use std::io;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use chiplog_core::metadata::Protocol;
use chiplog_core::security::{ANONYMOUS, Identity};
use chiplog_core::{ErrorCode, Refusal};
use chiplog_net::native::{PREAMBLE_BYTES, Preamble, VERSION};
use chiplog_storage::Priority;

use super::admission::{Admission, Admissions};
use super::{connection, kafka, login};
use crate::api::Caller;
use crate::runtime::{Env, Socket, within};
use crate::security::Door;
use crate::shard::Shard;

const PREAMBLE_PATIENCE: Duration = Duration::from_secs(10);
const PAUSE_AFTER_ERROR: Duration = Duration::from_millis(100);
const WARN_EVERY: Duration = Duration::from_secs(60);

pub(crate) async fn accept_for_ever<E: Env>(
    shard: Rc<Shard<E>>,
    listener: E::Listener,
    (protocol, door): (Protocol, Arc<Door>),
    admissions: Admissions,
) {
    let admit = |socket: E::Socket| {
        let (host, limit) = (socket.peer_host(), shard.node.limits.node_connections);
        let host_limit = shard.node.settings.max_connections_from(&host);
        admissions.admit(host, limit, host_limit).map(|admission| (socket, admission))
    };
    let mut quiet_until = Duration::ZERO;
    let mut warn = |message: std::fmt::Arguments<'_>| {
        if shard.env.now() >= quiet_until {
            tracing::warn!("listener {}: {message}", door.name);
            quiet_until = shard.env.now() + WARN_EVERY;
        }
    };
    for turn in 0usize.. {
        match shard.env.accept(&listener).await.map(admit) {
            Ok(Err(refusal)) => warn(format_args!("{refusal}")),
            Ok(Ok((socket, admission))) => {
                let listener = (protocol, door.clone());
                shard.spawn(Priority::Live, async move |shard| {
                    if let Err(error) = route(shard, socket, listener, admission, turn).await {
                        tracing::debug!("a connection ended before its preamble: {error}");
                    }
                });
            }
            Err(error) => {
                warn(format_args!("cannot accept a connection: {error}"));
                shard.env.sleep(PAUSE_AFTER_ERROR).await;
            }
        }
        shard.env.yield_if_needed().await;
    }
}

async fn route<E: Env>(
    shard: Rc<Shard<E>>,
    socket: E::Socket,
    (protocol, door): (Protocol, Arc<Door>),
    admission: Admission,
    turn: usize,
) -> io::Result<()> {
    let shard_count = shard.node.router.shard_count();
    let owner = if protocol == Protocol::Kafka {
        Ok(turn % shard_count)
    } else {
        let preamble = match door.is_open() {
            true => within(&shard.env, PREAMBLE_PATIENCE, read_preamble(&socket)).await,
            false => login::with_patience(&shard, read_preamble(&socket)).await.ok(),
        };
        let preamble = preamble.ok_or(io::ErrorKind::TimedOut)??;
        choose_shard(preamble, shard_count, turn)
            .and_then(|owner| check_tls(preamble, &door).map(|()| owner))
    };
    let serve = async move |owner: Rc<Shard<E>>, socket: E::Socket| {
        let admitted = match door.is_open() {
            true => Some((socket, ANONYMOUS.to_owned())),
            false => Box::pin(login::admit(&owner, socket, (protocol, &door))).await,
        };
        let Some((socket, user)) = admitted else { return };
        let who = Identity { user, host: admission.host.clone() };
        let caller = Caller::new(&owner.node.settings, who, protocol, door.name.clone());
        match protocol {
            Protocol::Kafka => kafka::serve(owner, socket, caller).await,
            _ => connection::serve(owner, socket, caller).await,
        }
        drop(admission);
    };
    match owner {
        Err(refusal) => connection::turn_away(shard, socket, refusal).await,
        Ok(owner) if owner == shard.index => serve(shard, socket).await,
        Ok(owner) => {
            let socket = shard.env.detach(socket)?;
            drop(shard.node.router.call(owner, async move |owner| {
                let socket = owner.env.attach(socket);
                serve(owner, socket).await;
            }));
        }
    }
    Ok(())
}

/// Reads not a byte more, since the rest belongs to another shard.
pub(crate) async fn read_preamble(socket: &impl Socket) -> io::Result<[u8; PREAMBLE_BYTES]> {
    let mut bytes = [0; PREAMBLE_BYTES];
    read_exactly(socket, &mut bytes).await.map(|()| bytes)
}

pub(super) async fn read_exactly(socket: &impl Socket, mut into: &mut [u8]) -> io::Result<()> {
    while !into.is_empty() {
        match poll_fn(|context| socket.poll_read(context, into)).await? {
            0 => return Err(io::ErrorKind::UnexpectedEof.into()),
            count => into = &mut into[count..],
        }
    }
    Ok(())
}

fn check_tls(preamble: [u8; PREAMBLE_BYTES], door: &Door) -> Result<(), Refusal> {
    let message = match (door.has_tls(), Preamble::announces_tls(preamble)) {
        (true, false) => "this listener needs TLS: set security.protocol to SSL or SASL_SSL",
        (false, true) => "this listener has no TLS",
        _ => return Ok(()),
    };
    Err(Refusal::new(ErrorCode::AuthenticationFailed, message))
}

fn choose_shard(
    bytes: [u8; PREAMBLE_BYTES],
    shard_count: usize,
    turn: usize,
) -> Result<usize, Refusal> {
    let preamble = Preamble::parse(bytes)?;
    if preamble.version != VERSION {
        let message = format!("this broker speaks version {VERSION}, not {}", preamble.version);
        return Err(Refusal::new(ErrorCode::UnsupportedVersion, message));
    }
    match preamble.shard.map(usize::from) {
        None => Ok(turn % shard_count),
        Some(shard) if shard < shard_count => Ok(shard),
        Some(shard) => {
            let message = format!("there is no shard {shard}: this broker has {shard_count}");
            Err(Refusal::new(ErrorCode::WrongShard, message))
        }
    }
}
