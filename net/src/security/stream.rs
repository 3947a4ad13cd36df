//! A tokio connection, with TLS or without. What is written must be flushed.

use std::io;
use std::pin::Pin;
use std::sync::Arc;

use chiplog_core::metadata::Address;
use rustls::pki_types::ServerName;
use rustls::{ClientConfig, ServerConfig};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio_rustls::{TlsAcceptor, TlsConnector, TlsStream};
use tokio_util::either::Either;

pub type Stream = Either<TcpStream, Box<TlsStream<TcpStream>>>;

pub trait Io: AsyncRead + AsyncWrite + Send + Sync + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Sync + Unpin> Io for T {}

/// Opens a native connection to a shard of the broker at an address, up to where Hello comes.
pub type Connector = Arc<
    dyn Fn(Address, Option<u16>) -> Pin<Box<dyn Future<Output = io::Result<Box<dyn Io>>> + Send>>
        + Send
        + Sync,
>;

/// `host` is as it was dialled.
pub async fn connect_tls(
    socket: TcpStream,
    host: &str,
    config: Option<Arc<ClientConfig>>,
) -> io::Result<Stream> {
    let Some(config) = config else { return Ok(Either::Left(socket)) };
    let name = ServerName::try_from(host.to_owned()).map_err(io::Error::other)?;
    Ok(Either::Right(Box::new(TlsConnector::from(config).connect(name, socket).await?.into())))
}

/// With the subject of the client's certificate.
pub async fn accept_tls(
    socket: TcpStream,
    config: Option<Arc<ServerConfig>>,
) -> io::Result<(Stream, Option<String>)> {
    let Some(config) = config else { return Ok((Either::Left(socket), None)) };
    let stream = TlsAcceptor::from(config).accept(socket).await?;
    let subject = super::tls::subject(stream.get_ref().1)?;
    Ok((Either::Right(Box::new(stream.into())), subject))
}

/// For another thread to go on with. The session holds whatever has been read ahead.
pub fn into_parts(stream: Stream) -> (TcpStream, Option<rustls::Connection>) {
    match stream {
        Either::Left(socket) => (socket, None),
        Either::Right(tls) => match *tls {
            TlsStream::Client(stream) => with_session(stream.into_inner()),
            TlsStream::Server(stream) => with_session(stream.into_inner()),
        },
    }
}

fn with_session(
    (socket, session): (TcpStream, impl Into<rustls::Connection>),
) -> (TcpStream, Option<rustls::Connection>) {
    (socket, Some(session.into()))
}
