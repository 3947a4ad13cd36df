//! One socket: the handshake, then frames each way.

use std::fmt::Display;
use std::io;
use std::pin::Pin;
use std::task::{Context, Waker};
use std::time::Duration;

use bytes::BytesMut;
use chiplog_core::BrokerId;
use chiplog_core::metadata::Address;
use chiplog_core::request::{Request, Response};
use chiplog_core::security::Secret;
use chiplog_net::SendQueue;
use chiplog_net::native::{
    ClientMessage, Encoder, Preamble, RecordFormat, ServerMessage, VERSION, frame_size,
};
use chiplog_net::security::sasl::Login;
use chiplog_net::security::{Io, connect_tls, tls};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, ReadBuf};
use tokio::net::TcpStream;

use crate::{ClientBuilder, Error, ErrorKind, Result};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_HELLO_BYTES: usize = 64 << 10;
const MAX_FRAME_BYTES: usize = 512 << 20;
const READ_BYTES: usize = 64 << 10;

type ReadHalf = Box<dyn AsyncRead + Send + Sync + Unpin>;
type WriteHalf = Box<dyn AsyncWrite + Send + Sync + Unpin>;

pub(crate) struct Connection {
    pub(crate) reader: Reader,
    pub(crate) writer: Writer,
    pub(crate) greeting: Greeting,
}

#[derive(Clone, Copy)]
pub(crate) struct Greeting {
    pub(crate) broker: BrokerId,
    /// The largest frame that the broker takes.
    pub(crate) max_request_bytes: usize,
}

pub(crate) struct Reader {
    address: Address,
    socket: ReadHalf,
    buffer: BytesMut,
    max_frame_bytes: usize,
}

pub(crate) struct Writer {
    address: Address,
    socket: WriteHalf,
    encoder: Encoder,
    queue: SendQueue,
}

impl Connection {
    pub(crate) async fn open(
        address: &Address,
        shard: Option<u16>,
        settings: &ClientBuilder,
    ) -> Result<Self> {
        let timeout = settings.request_timeout.min(CONNECT_TIMEOUT);
        let opened = tokio::time::timeout(timeout, Self::greet(address, shard, settings)).await;
        opened.unwrap_or_else(|_| {
            let message = format!("no Chiplog broker answered at {address} within {timeout:?}");
            Err(Error::new(ErrorKind::Connection, message))
        })
    }

    async fn greet(
        address: &Address,
        shard: Option<u16>,
        settings: &ClientBuilder,
    ) -> Result<Self> {
        let halves = dial(address, shard, settings).await;
        let (read_half, write_half) = halves.map_err(|error| cannot_connect(address, &error))?;
        let mut reader = Reader {
            address: address.clone(),
            socket: read_half,
            buffer: BytesMut::new(),
            max_frame_bytes: MAX_HELLO_BYTES,
        };
        let mut writer = Writer {
            address: address.clone(),
            socket: write_half,
            encoder: Encoder::default(),
            queue: SendQueue::default(),
        };
        let first = match (reader.next().await, &settings.security.0.login) {
            (Ok(ServerMessage::Challenge(_)), Some(login)) => {
                Ok(log_in(login, &mut reader, &mut writer).await?)
            }
            (Ok(ServerMessage::Challenge(_)), None) => {
                return Err(unauthenticated(
                    address,
                    "it takes a login: set security.protocol, sasl.mechanism and sasl.jaas.config",
                ));
            }
            (Ok(ServerMessage::Hello(_)), Some(_)) => {
                return Err(unauthenticated(
                    address,
                    "it takes no login: check security.protocol, and the port",
                ));
            }
            (first, _) => first,
        };
        match first {
            Ok(ServerMessage::Hello(hello)) => {
                reader.max_frame_bytes = MAX_FRAME_BYTES;
                // It leaves with the first request.
                if let Some(client_id) = settings.client_id.clone() {
                    writer.push(&ClientMessage::Introduce { client_id });
                }
                let max_request_bytes = hello.max_frame_bytes as usize;
                Ok(Self {
                    reader,
                    writer,
                    greeting: Greeting { broker: hello.broker, max_request_bytes },
                })
            }
            Err(goodbye)
                if goodbye.code().is_some() || goodbye.kind() == ErrorKind::Unauthenticated =>
            {
                Err(goodbye)
            }
            _ => {
                let message = format!(
                    "{address} did not greet as a Chiplog broker does; it may be a Kafka port, so \
                     use an address from native.listeners (port 9192 by default)"
                );
                // A broker that is stopping looks the same, so this is worth a retry.
                Err(Error::new(ErrorKind::Connection, message))
            }
        }
    }

    /// One request and its reply, on a connection that is used for nothing else meanwhile.
    pub(crate) async fn call(&mut self, request: Request) -> Result<Response> {
        self.writer.push(&request_message(0, request));
        self.writer.flush().await?;
        match self.reader.next().await? {
            ServerMessage::Reply { response, .. } => Ok(response),
            _ => Err(Error::unexpected_reply()),
        }
    }

    /// Whether an idle connection has had neither a Goodbye nor a close.
    pub(crate) fn is_quiet(&mut self) -> bool {
        let (socket, context) =
            (Pin::new(&mut self.reader.socket), &mut Context::from_waker(Waker::noop()));
        socket.poll_read(context, &mut ReadBuf::new(&mut [0])).is_pending()
    }
}

async fn dial(
    address: &Address,
    shard: Option<u16>,
    settings: &ClientBuilder,
) -> io::Result<(ReadHalf, WriteHalf)> {
    let split = |stream: Box<dyn Io>| -> (ReadHalf, WriteHalf) {
        let (read_half, write_half) = tokio::io::split(stream);
        (Box::new(read_half), Box::new(write_half))
    };
    if let Some(connect) = &settings.connector.0 {
        return connect(address.clone(), shard).await.map(split);
    }
    let mut socket = TcpStream::connect((address.host.as_str(), address.port)).await?;
    socket.set_nodelay(true)?;
    let (preamble, tls) = (Preamble { version: VERSION, shard }, settings.security.0.tls.clone());
    if tls.is_some() {
        socket.write_all(&preamble.to_bytes_before_tls()).await?;
        return Ok(split(Box::new(connect_tls(socket, &address.host, tls).await?)));
    }
    socket.write_all(&preamble.to_bytes()).await?;
    // These halves need no lock.
    let (read_half, write_half) = socket.into_split();
    Ok((Box::new(read_half), Box::new(write_half)))
}

/// Returns the message that follows it.
async fn log_in(login: &Login, reader: &mut Reader, writer: &mut Writer) -> Result<ServerMessage> {
    let (mut attempt, first) = login.begin();
    let mut next = Some(first);
    while let Some(token) = next {
        writer.push(&ClientMessage::Login {
            mechanism: login.mechanism.name().to_owned(),
            token: Secret(token),
        });
        writer.flush().await?;
        let ServerMessage::Challenge(token) = reader.next().await? else {
            return Err(Error::unexpected_reply());
        };
        next = attempt.answer(&token).map_err(|why| unauthenticated(&reader.address, why))?;
    }
    reader.next().await
}

impl Reader {
    /// Cancel-safe. A Goodbye comes back as an error.
    pub(crate) async fn next(&mut self) -> Result<ServerMessage> {
        loop {
            let size = frame_size(&self.buffer, self.max_frame_bytes);
            let missing_bytes = match size.map_err(|error| self.garbled(error))? {
                Some(size) if size <= self.buffer.len() => return self.take_frame(size),
                Some(size) => size - self.buffer.len(),
                None => READ_BYTES / 16,
            };
            if self.buffer.capacity() - self.buffer.len() < missing_bytes {
                self.buffer.reserve(missing_bytes.max(READ_BYTES));
            }
            match self.socket.read_buf(&mut self.buffer).await {
                Ok(0) => return Err(lost(&self.address, "the broker closed it")),
                Ok(_) => {}
                Err(error) => return Err(broken(&self.address, &error)),
            }
        }
    }

    fn take_frame(&mut self, size: usize) -> Result<ServerMessage> {
        match ServerMessage::decode(self.buffer.split_to(size).freeze()) {
            Ok(ServerMessage::Goodbye(refusal)) => {
                Err(Error::refused(refusal).within(format_args!("{} hung up", self.address)))
            }
            decoded => decoded.map_err(|error| self.garbled(error)),
        }
    }

    fn garbled(&self, cause: impl Display) -> Error {
        Error::new(ErrorKind::Protocol, format_args!("cannot read {}: {cause}", self.address))
    }
}

impl Writer {
    pub(crate) fn push(&mut self, message: &ClientMessage) {
        self.encoder.client(message, &mut self.queue);
    }

    pub(crate) async fn flush(&mut self) -> Result<()> {
        let written = async {
            self.socket.write_all_buf(&mut self.queue).await?;
            self.socket.flush().await
        };
        written.await.map_err(|error| broken(&self.address, &error))
    }
}

pub(crate) fn request_message(correlation: u32, request: Request) -> ClientMessage {
    ClientMessage::Request { correlation, request, format: RecordFormat::Batches }
}

pub(crate) fn no_reply(address: &Address, timeout: Duration) -> Error {
    Error::new(ErrorKind::TimedOut, format_args!("{address} did not reply within {timeout:?}"))
}

fn lost(address: &Address, cause: impl Display) -> Error {
    Error::new(ErrorKind::Connection, format_args!("lost the connection to {address}: {cause}"))
}

fn unauthenticated(address: &Address, why: impl Display) -> Error {
    Error::new(ErrorKind::Unauthenticated, format_args!("cannot connect to {address}: {why}"))
}

fn broken(address: &Address, error: &io::Error) -> Error {
    tls::explain(error).map_or_else(|| lost(address, error), |why| unauthenticated(address, why))
}

fn cannot_connect(address: &Address, error: &io::Error) -> Error {
    if let Some(why) = tls::explain(error) {
        return unauthenticated(address, why);
    }
    let refused = error.kind() == io::ErrorKind::ConnectionRefused;
    let hint = if refused { "; is a broker running there?" } else { "" };
    Error::new(ErrorKind::Connection, format_args!("cannot connect to {address}: {error}{hint}"))
}
