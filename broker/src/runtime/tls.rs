//! TLS over a shard's socket.

use std::io::{self, ErrorKind, IoSlice, Read, Write};
use std::task::{Context, Poll, ready};

use rustls::Connection;

use super::Socket;

/// With a long chain of certificates, a client's part of the handshake is half of this.
const MAX_HANDSHAKE_BYTES: usize = 32 << 10;
const MIN_READ_BYTES: usize = 4 << 10;
pub(super) const MAX_READ_BYTES: usize = 96 << 10;

pub(super) struct Session {
    pub(super) connection: Connection,
    /// Read from the socket, which rustls would do in steps of 4 KiB. It has taken the first `fed`.
    unread: Vec<u8>,
    fed: usize,
    /// Bytes count as written once the socket has their records, so nothing is left to flush.
    encrypted_bytes: usize,
}

struct Writer<'a, 'b, S>(&'a S, &'a mut Context<'b>);

impl<S: Socket> Write for Writer<'_, '_, S> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.write_vectored(&[IoSlice::new(bytes)])
    }

    fn write_vectored(&mut self, slices: &[IoSlice<'_>]) -> io::Result<usize> {
        match self.0.poll_write(self.1, slices) {
            Poll::Ready(written) => written,
            Poll::Pending => Err(ErrorKind::WouldBlock.into()),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Session {
    pub(super) fn new(connection: Connection) -> Self {
        Self { connection, unread: Vec::new(), fed: 0, encrypted_bytes: 0 }
    }

    pub(super) async fn shake_hands(&mut self, socket: &impl Socket) -> io::Result<()> {
        let mut total_bytes = 0;
        std::future::poll_fn(|context| {
            loop {
                ready!(self.poll_flush(socket, context))?;
                if !self.connection.is_handshaking() {
                    return Poll::Ready(Ok(()));
                }
                match ready!(self.poll_feed(socket, context, MIN_READ_BYTES))? {
                    0 => return Poll::Ready(Err(ErrorKind::UnexpectedEof.into())),
                    count => total_bytes += count,
                }
                if total_bytes > MAX_HANDSHAKE_BYTES {
                    return Poll::Ready(Err(io::Error::other("its handshake is too long")));
                }
            }
        })
        .await
    }

    fn poll_flush(
        &mut self,
        socket: &impl Socket,
        context: &mut Context<'_>,
    ) -> Poll<io::Result<()>> {
        while self.connection.wants_write() {
            match self.connection.write_tls(&mut Writer(socket, context)) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => return Poll::Pending,
                written => written?,
            };
        }
        Poll::Ready(Ok(()))
    }

    /// Gives rustls some more, and returns how much. That is 0 at the end.
    fn poll_feed(
        &mut self,
        socket: &impl Socket,
        context: &mut Context<'_>,
        wanted_bytes: usize,
    ) -> Poll<io::Result<usize>> {
        if self.unread.is_empty() {
            let most = wanted_bytes.clamp(MIN_READ_BYTES, MAX_READ_BYTES);
            let mut read = Vec::with_capacity(most);
            if ready!(socket.poll_append(context, &mut read, most))? == 0 {
                return Poll::Ready(Ok(0));
            }
            self.unread = read;
        }
        let count = self.connection.read_tls(&mut &self.unread[self.fed..])?;
        self.fed += count;
        if self.fed == self.unread.len() {
            (self.unread, self.fed) = (Vec::new(), 0);
        }
        if let Err(error) = self.connection.process_new_packets() {
            // Its alert tells the other end why.
            let _ = self.poll_flush(socket, context);
            return Poll::Ready(Err(io::Error::new(ErrorKind::InvalidData, error)));
        }
        Poll::Ready(Ok(count))
    }

    pub(super) fn poll_read(
        &mut self,
        socket: &impl Socket,
        context: &mut Context<'_>,
        into: &mut [u8],
    ) -> Poll<io::Result<usize>> {
        let (mut filled, mut fed_bytes) = (0, 0);
        while filled < into.len() {
            match self.connection.reader().read(&mut into[filled..]) {
                Ok(0) => break,
                Ok(count) => filled += count,
                Err(error) if error.kind() != ErrorKind::WouldBlock => {
                    return Poll::Ready(Err(error));
                }
                Err(_) if filled > 0 && self.unread.is_empty() => break,
                // Records with nothing in them must not keep the shard.
                Err(_) if filled == 0 && fed_bytes > MAX_READ_BYTES => {
                    return Poll::Ready(Err(io::Error::other("its records hold no data")));
                }
                Err(_) => match ready!(self.poll_feed(socket, context, into.len()))? {
                    0 => break,
                    count => fed_bytes += count,
                },
            }
        }
        Poll::Ready(Ok(filled))
    }

    pub(super) fn poll_write(
        &mut self,
        socket: &impl Socket,
        context: &mut Context<'_>,
        from: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        if self.encrypted_bytes == 0 {
            ready!(self.poll_flush(socket, context))?;
            self.encrypted_bytes = self.connection.writer().write_vectored(from)?;
        }
        ready!(self.poll_flush(socket, context))?;
        Poll::Ready(Ok(std::mem::take(&mut self.encrypted_bytes)))
    }
}
