//! Real sockets. Data moves by plain system calls, and the ring reports readiness.

#![allow(unsafe_code)]

use std::cell::RefCell;
use std::io::{self, IoSlice};
use std::net::SocketAddr;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, IntoRawFd, OwnedFd};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use chiplog_core::metadata::Address;
use chiplog_net::security::{Stream, into_parts, tls};
use futures::{AsyncRead, AsyncWrite};
use glommio::net::{TcpListener, TcpStream};
use rustix::net::{RecvFlags, SendAncillaryBuffer, SendFlags, recv, sendmsg};

use super::tls::{MAX_READ_BYTES, Session};
use super::{Env, Native, Socket, helpers};

pub struct NativeListener(TcpListener);

pub struct NativeSocket {
    plain: Plain,
    tls: Option<Box<RefCell<Session>>>,
}

struct Plain(RefCell<TcpStream>);

/// A connection that belongs to no thread. It does not block.
pub struct Detached {
    socket: OwnedFd,
    tls: Option<Box<RefCell<Session>>>,
}

impl Detached {
    pub(crate) fn plain(socket: OwnedFd) -> Self {
        Self { socket, tls: None }
    }

    pub(crate) fn of(stream: Stream) -> io::Result<Self> {
        let (socket, session) = into_parts(stream);
        let tls = session.map(|session| Box::new(Session::new(session).into()));
        Ok(Self { socket: socket.into_std()?.into(), tls })
    }
}

impl AsFd for Detached {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

impl Native {
    /// Takes a listener that was bound elsewhere, because glommio would share a taken port.
    pub fn listen(&self, bound: std::net::TcpListener) -> NativeListener {
        // SAFETY: the descriptor is a listening socket, and `into_raw_fd` gives up its ownership.
        NativeListener(unsafe { TcpListener::from_raw_fd(bound.into_raw_fd()) })
    }
}

fn descriptor(stream: &TcpStream) -> BorrowedFd<'_> {
    // SAFETY: the stream keeps its descriptor open for as long as it is borrowed.
    unsafe { BorrowedFd::borrow_raw(stream.as_raw_fd()) }
}

fn set_options(socket: BorrowedFd<'_>) -> io::Result<()> {
    rustix::net::sockopt::set_tcp_nodelay(socket, true)?;
    Ok(rustix::net::sockopt::set_socket_keepalive(socket, true)?)
}

impl Env for Native {
    type Listener = NativeListener;
    type Socket = NativeSocket;
    type Detached = Detached;

    async fn accept(&self, listener: &NativeListener) -> io::Result<NativeSocket> {
        let stream = listener.0.accept().await?;
        set_options(descriptor(&stream))?;
        Ok(NativeSocket { plain: Plain(stream.into()), tls: None })
    }

    async fn connect(&self, address: &Address) -> io::Result<NativeSocket> {
        let socket = helpers::connect(address.clone(), self.peers.borrow().clone());
        let socket = socket.await?;
        set_options(socket.as_fd())?;
        Ok(self.attach(socket))
    }

    async fn accept_tls(
        &self,
        NativeSocket { plain, .. }: NativeSocket,
        config: Arc<rustls::ServerConfig>,
    ) -> io::Result<(NativeSocket, Option<String>)> {
        let mut session =
            Session::new(rustls::ServerConnection::new(config).map_err(io::Error::other)?.into());
        session.shake_hands(&plain).await?;
        let subject = tls::subject(&session.connection)?;
        Ok((NativeSocket { plain, tls: Some(Box::new(session.into())) }, subject))
    }

    async fn aside<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> io::Result<T> {
        helpers::work_aside(work).await
    }

    fn detach(&self, NativeSocket { plain, tls }: NativeSocket) -> io::Result<Detached> {
        Ok(Detached { socket: descriptor(&plain.0.borrow()).try_clone_to_owned()?, tls })
    }

    fn attach(&self, Detached { socket, tls }: Detached) -> NativeSocket {
        // SAFETY: the descriptor is a connected socket, and `into_raw_fd` gives up its ownership.
        let stream = unsafe { TcpStream::from_raw_fd(socket.into_raw_fd()) };
        NativeSocket { plain: Plain(stream.into()), tls }
    }
}

impl Socket for NativeSocket {
    fn peer_host(&self) -> String {
        self.plain.peer_host()
    }

    fn peer_name(&self) -> String {
        self.plain.peer_name()
    }

    fn discard_unsent(&self) {
        self.plain.discard_unsent();
    }

    fn poll_read(&self, context: &mut Context<'_>, into: &mut [u8]) -> Poll<io::Result<usize>> {
        match &self.tls {
            None => self.plain.poll_read(context, into),
            Some(tls) => tls.borrow_mut().poll_read(&self.plain, context, into),
        }
    }

    fn poll_append(
        &self,
        context: &mut Context<'_>,
        into: &mut Vec<u8>,
        most: usize,
    ) -> Poll<io::Result<usize>> {
        if self.tls.is_none() {
            return self.plain.poll_append(context, into, most);
        }
        let length = into.len();
        into.resize(length + most.min(MAX_READ_BYTES), 0);
        let read = self.poll_read(context, &mut into[length..]);
        into.truncate(length + if let Poll::Ready(Ok(count)) = read { count } else { 0 });
        read
    }

    fn poll_write(
        &self,
        context: &mut Context<'_>,
        from: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        match &self.tls {
            None => self.plain.poll_write(context, from),
            Some(tls) => tls.borrow_mut().poll_write(&self.plain, context, from),
        }
    }
}

impl Socket for Plain {
    fn peer_host(&self) -> String {
        self.0
            .borrow()
            .peer_addr()
            .map(|peer| peer.ip().to_canonical().to_string())
            .unwrap_or_default()
    }

    fn peer_name(&self) -> String {
        let canonical = |peer: SocketAddr| SocketAddr::new(peer.ip().to_canonical(), peer.port());
        self.0.borrow().peer_addr().map(|peer| canonical(peer).to_string()).unwrap_or_default()
    }

    fn discard_unsent(&self) {
        let stream = self.0.borrow();
        // If this fails, the kernel gives up by itself, later.
        let _ = rustix::net::sockopt::set_socket_linger(descriptor(&stream), Some(Duration::ZERO));
    }

    fn poll_read(&self, context: &mut Context<'_>, into: &mut [u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut *self.0.borrow_mut()).poll_read(context, into)
    }

    /// glommio reads only into memory that is initialised, so it serves only to wait.
    fn poll_append(
        &self,
        context: &mut Context<'_>,
        into: &mut Vec<u8>,
        most: usize,
    ) -> Poll<io::Result<usize>> {
        let mut stream = self.0.borrow_mut();
        let spare = &mut into.spare_capacity_mut()[..most];
        match recv(descriptor(&stream), spare, RecvFlags::DONTWAIT) {
            Err(rustix::io::Errno::AGAIN) => {
                let mut byte = [0];
                let count = ready!(Pin::new(&mut *stream).poll_read(context, &mut byte))?;
                into.extend_from_slice(&byte[..count]);
                Poll::Ready(Ok(count))
            }
            received => {
                let count = received?.0.0.len();
                // SAFETY: `recv` has initialised that many bytes of the spare capacity.
                unsafe { into.set_len(into.len() + count) };
                Poll::Ready(Ok(count))
            }
        }
    }

    /// glommio's own vectored write sends only the first slice, so it serves only to wait.
    fn poll_write(
        &self,
        context: &mut Context<'_>,
        from: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let mut stream = self.0.borrow_mut();
        let flags = SendFlags::DONTWAIT | SendFlags::NOSIGNAL;
        match sendmsg(descriptor(&stream), from, &mut SendAncillaryBuffer::default(), flags) {
            Err(rustix::io::Errno::AGAIN) => Pin::new(&mut *stream).poll_write(context, &from[0]),
            sent => Poll::Ready(Ok(sent?)),
        }
    }
}
