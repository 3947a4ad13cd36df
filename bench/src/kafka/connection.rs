//! One connection to a broker. Requests may overlap, and their replies come in order.

use std::fmt::Display;
use std::io;
use std::pin::{Pin, pin};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::{Buf, BufMut, BytesMut};
use chiplog_net::kafka::frame_size;
use chiplog_net::kafka::messages::*;
use chiplog_net::kafka::protocol::{Decodable, Encodable, HeaderVersion, Request, StrBytes};
use chiplog_net::security::{ClientSecurity, Stream, connect_tls, tls};
use tokio::io::{AsyncReadExt, AsyncWrite};
use tokio::net::TcpStream;

use super::{KafkaError, Result};

const LENGTH_BYTES: usize = 4;
/// Room for the largest fetch, and for one more batch of the largest size.
const MAX_REPLY_BYTES: usize = super::session::MAX_FETCH_BYTES + (128 << 20);
const READ_BYTES: usize = 64 << 10;

/// A request, with the version that is sent as a rule. Chiplog and Kafka 4 both serve these.
pub(super) trait Versioned: Request {
    const VERSION: i16;
}

macro_rules! versions {
    ($($request:ty = $version:expr,)*) => {
        $(impl Versioned for $request { const VERSION: i16 = $version; })*
    };
}

versions! {
    ApiVersionsRequest = 0,
    CreatePartitionsRequest = 2,
    CreateTopicsRequest = 5,
    DeleteGroupsRequest = 2,
    DeleteTopicsRequest = 4,
    DescribeConfigsRequest = 4,
    DescribeQuorumRequest = 0,
    EndTxnRequest = 5,
    FetchRequest = 12,
    FindCoordinatorRequest = 3,
    IncrementalAlterConfigsRequest = 1,
    InitProducerIdRequest = 2,
    ListOffsetsRequest = 6,
    MetadataRequest = 9,
    OffsetCommitRequest = 8,
    ProduceRequest = 9,
    SaslAuthenticateRequest = 1,
    SaslHandshakeRequest = 1,
}

pub(super) fn address_of(host: &str, port: i32) -> String {
    if host.contains(':') { format!("[{host}]:{port}") } else { format!("{host}:{port}") }
}

enum Socket {
    Connecting(Pin<Box<dyn Future<Output = Result<Stream>> + Send>>),
    Open(Stream),
}

fn failed(address: &str, error: io::Error) -> KafkaError {
    match tls::explain(&error) {
        Some(why) => KafkaError::lasting(format_args!("{address}: {why}")),
        None => KafkaError::passing(format_args!("{address}: {error}")),
    }
}

async fn open(address: String, security: ClientSecurity) -> Result<Stream> {
    let host = address.rsplit_once(':').map_or("", |(host, _)| host.trim_matches(['[', ']']));
    let connect = async {
        let socket = TcpStream::connect(&address).await?;
        socket.set_nodelay(true)?;
        connect_tls(socket, host, security.tls.clone()).await
    };
    let stream = connect.await.map_err(|error| failed(&address, error))?;
    let mut connection = Connection::over(&address, &security, Socket::Open(stream));
    if let Some(login) = &security.login {
        super::sasl::log_in(&mut connection, login).await?;
    }
    let Socket::Open(stream) = connection.socket else { unreachable!("it began open") };
    Ok(stream)
}

/// It connects when it is first polled. After an error it must be replaced.
pub(super) struct Connection {
    pub(super) address: String,
    security: ClientSecurity,
    socket: Socket,
    outgoing: BytesMut,
    incoming: BytesMut,
    next_request: i32,
    next_reply: i32,
}

impl Connection {
    pub(super) fn new(address: &str, security: &ClientSecurity) -> Self {
        let opening = Box::pin(open(address.to_owned(), security.clone()));
        Self::over(address, security, Socket::Connecting(opening))
    }

    /// Another to the same broker.
    pub(super) fn renewed(&self) -> Self {
        Self::new(&self.address, &self.security)
    }

    fn over(address: &str, security: &ClientSecurity, socket: Socket) -> Self {
        let (outgoing, incoming, next_request, next_reply) = Default::default();
        let (address, security) = (address.to_owned(), security.clone());
        Self { address, security, socket, outgoing, incoming, next_request, next_reply }
    }

    pub(super) fn is_open(&self) -> bool {
        matches!(self.socket, Socket::Open(_))
    }

    pub(super) async fn call<R: Versioned>(
        &mut self,
        request: &R,
        patience: Duration,
    ) -> Result<R::Response> {
        self.call_in(R::VERSION, request, patience).await
    }

    pub(super) async fn call_in<R: Request>(
        &mut self,
        version: i16,
        request: &R,
        patience: Duration,
    ) -> Result<R::Response> {
        self.queue_in(version, request)?;
        let reply = std::future::poll_fn(|cx| self.poll_reply_in::<R>(version, cx));
        tokio::time::timeout(patience, reply).await.unwrap_or_else(|_| Err(self.silent(patience)))
    }

    /// The request leaves as the connection is polled.
    pub(super) fn queue<R: Versioned>(&mut self, request: &R) -> Result<()> {
        self.queue_in(R::VERSION, request)
    }

    fn queue_in<R: Request>(&mut self, version: i16, request: &R) -> Result<()> {
        let header = RequestHeader::default()
            .with_request_api_key(R::KEY)
            .with_request_api_version(version)
            .with_correlation_id(self.next_request)
            .with_client_id(Some(StrBytes::from_static_str("chiplog-bench")));
        self.next_request = self.next_request.wrapping_add(1);
        let start = self.outgoing.len();
        self.outgoing.put_u32(0);
        (header.encode(&mut self.outgoing, R::header_version(version)))
            .and_then(|()| request.encode(&mut self.outgoing, version))
            .map_err(|error| {
                KafkaError::lasting(format_args!("cannot encode a request: {error}"))
            })?;
        let size = (self.outgoing.len() - start - LENGTH_BYTES) as u32;
        (&mut self.outgoing[start..]).put_u32(size);
        Ok(())
    }

    /// Ready once the kernel has all that was queued.
    pub(super) fn poll_flush(&mut self, cx: &mut Context) -> Poll<Result<()>> {
        if let Socket::Connecting(connecting) = &mut self.socket {
            self.socket = Socket::Open(ready!(connecting.as_mut().poll(cx))?);
        }
        self.poll_write(cx).map_err(|error| failed(&self.address, error))
    }

    /// The next reply, which must be to an `R`. It sends what is queued meanwhile.
    pub(super) fn poll_reply<R: Versioned>(
        &mut self,
        cx: &mut Context,
    ) -> Poll<Result<R::Response>> {
        self.poll_reply_in::<R>(R::VERSION, cx)
    }

    fn poll_reply_in<R: Request>(
        &mut self,
        version: i16,
        cx: &mut Context,
    ) -> Poll<Result<R::Response>> {
        let _ = self.poll_flush(cx)?;
        let mut frame =
            ready!(self.poll_frame(cx)).map_err(|error| failed(&self.address, error))?.freeze();
        frame.advance(LENGTH_BYTES);
        let header = ResponseHeader::decode(&mut frame, R::Response::header_version(version));
        if !header.is_ok_and(|header| header.correlation_id == self.next_reply) {
            return Poll::Ready(Err(self.broken("the reply does not fit the request")));
        }
        self.next_reply = self.next_reply.wrapping_add(1);
        Poll::Ready(R::Response::decode(&mut frame, version).map_err(|error| self.broken(error)))
    }

    pub(super) fn silent(&self, time: Duration) -> KafkaError {
        self.broken(format_args!("no reply in {time:?}"))
    }

    fn broken(&self, cause: impl Display) -> KafkaError {
        KafkaError::passing(format_args!("{}: {cause}", self.address))
    }

    fn poll_write(&mut self, cx: &mut Context) -> Poll<io::Result<()>> {
        let Socket::Open(stream) = &mut self.socket else { return Poll::Pending };
        while !self.outgoing.is_empty() {
            let written = ready!(Pin::new(&mut *stream).poll_write(cx, &self.outgoing))?;
            self.outgoing.advance(written);
        }
        Pin::new(stream).poll_flush(cx)
    }

    fn poll_frame(&mut self, cx: &mut Context) -> Poll<io::Result<BytesMut>> {
        let Socket::Open(stream) = &mut self.socket else { return Poll::Pending };
        loop {
            let size = frame_size(&self.incoming, MAX_REPLY_BYTES).map_err(io::Error::other)?;
            match size {
                Some(size) if size <= self.incoming.len() => {
                    return Poll::Ready(Ok(self.incoming.split_to(size)));
                }
                Some(size) => self.incoming.reserve(size - self.incoming.len()),
                None => self.incoming.reserve(READ_BYTES),
            }
            if ready!(pin!(stream.read_buf(&mut self.incoming)).poll(cx))? == 0 {
                return Poll::Ready(Err(io::Error::other("the connection was closed")));
            }
        }
    }
}
