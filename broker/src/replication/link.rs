//! A pipeline's connection: whole frames each way, and keepalives.

use std::cell::Cell;
use std::convert::Infallible;
use std::future::poll_fn;
use std::io::{self, IoSlice};
use std::time::Duration;

use bytes::Buf;
use chiplog_net::native::frame_size;
use chiplog_net::pipeline::MAX_FRAME_BYTES;
use chiplog_net::{SendQueue, WireError};
use chiplog_storage::Signal;

use crate::runtime::{Env, Socket};

const KEEPALIVE_EVERY: Duration = Duration::from_secs(1);
/// Of keepalives. They are counted, not timed, so that our own pause is not taken for the peer's.
const MAX_MISSED: u32 = 5;
const SLICES_PER_WRITE: usize = 256;
const MIN_BUFFER_BYTES: usize = 16 << 10;
/// A buffer that reads keep filling grows to this. A larger frame gets what it needs.
const BUSY_BUFFER_BYTES: usize = 1 << 20;

#[derive(Debug, thiserror::Error)]
pub(super) enum Broken {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error(transparent)]
    Wire(#[from] WireError),
    #[error("the peer has closed it")]
    Closed,
    #[error("the peer has fallen silent")]
    Silent,
    #[error("it is no longer needed")]
    Unused,
    #[error("the peer is of another cluster, or meant another broker")]
    Stranger,
}

pub(super) struct Link<E: Env> {
    pub(super) env: E,
    socket: E::Socket,
    /// Counts only while a read waits.
    missed: Cell<Option<u32>>,
    has_sent: Cell<bool>,
    pub(super) keepalive_due: Cell<bool>,
}

/// What has been read, of which `taken..filled` is still to be handled.
#[derive(Default)]
pub(super) struct Buffer {
    bytes: Vec<u8>,
    taken: usize,
    filled: usize,
    /// The most that it has held lately.
    peak_bytes: usize,
    last_shrunk: Duration,
}

impl Buffer {
    fn make_room(&mut self, frame_bytes: usize, now: Duration) {
        let was_full = self.filled == self.bytes.len();
        self.peak_bytes = self.peak_bytes.max(self.filled);
        self.bytes.copy_within(self.taken..self.filled, 0);
        (self.taken, self.filled) = (0, self.filled - self.taken);
        if was_full {
            // By steps, so that a length prefix alone takes no memory.
            let limit = BUSY_BUFFER_BYTES.max(frame_bytes);
            let wanted = (2 * self.bytes.len()).clamp(MIN_BUFFER_BYTES, limit);
            self.bytes.resize(wanted.max(self.bytes.len()), 0);
        } else if now - self.last_shrunk > KEEPALIVE_EVERY {
            self.bytes.truncate(MIN_BUFFER_BYTES.max(2 * self.peak_bytes));
            self.bytes.shrink_to_fit();
            (self.peak_bytes, self.last_shrunk) = (0, now);
        }
    }
}

impl<E: Env> Link<E> {
    pub(super) fn new(env: E, socket: E::Socket) -> Self {
        let (missed, has_sent, keepalive_due) = Default::default();
        Self { env, socket, missed, has_sent, keepalive_due }
    }

    pub(super) fn into_socket(self) -> E::Socket {
        self.socket
    }

    pub(super) async fn receive<'a>(&self, buffer: &'a mut Buffer) -> Result<&'a [u8], Broken> {
        loop {
            self.env.yield_if_needed().await;
            let size = frame_size(&buffer.bytes[buffer.taken..buffer.filled], MAX_FRAME_BYTES)?;
            if let Some(size) = size.filter(|size| buffer.taken + size <= buffer.filled) {
                buffer.taken += size;
                return Ok(&buffer.bytes[buffer.taken - size..buffer.taken]);
            }
            buffer.make_room(size.unwrap_or(0), self.env.now());
            self.missed.set(Some(0));
            let free = &mut buffer.bytes[buffer.filled..];
            match poll_fn(|context| self.socket.poll_read(context, free)).await? {
                0 => return Err(Broken::Closed),
                count => buffer.filled += count,
            }
            self.missed.set(None);
        }
    }

    pub(super) async fn send(&self, queue: &mut SendQueue) -> Result<(), Broken> {
        self.has_sent.set(true);
        self.keepalive_due.set(false);
        while !queue.is_empty() {
            let write = poll_fn(|context| {
                let mut slices = [IoSlice::new(&[]); SLICES_PER_WRITE];
                let count = queue.chunks_vectored(&mut slices);
                self.socket.poll_write(context, &slices[..count])
            });
            let written = write.await?;
            queue.advance(written);
        }
        self.env.yield_if_needed().await;
        Ok(())
    }

    /// Wakes the writer through `has_work` whenever a keepalive is due.
    pub(super) async fn watch(
        &self,
        has_work: &Signal,
        is_needed: impl Fn() -> bool,
    ) -> Result<Infallible, Broken> {
        loop {
            self.env.sleep(KEEPALIVE_EVERY).await;
            self.missed.update(|missed| Some(missed? + 1));
            if self.missed.get() > Some(MAX_MISSED) {
                return Err(Broken::Silent);
            } else if !is_needed() {
                return Err(Broken::Unused);
            } else if !self.has_sent.take() {
                self.keepalive_due.set(true);
                has_work.notify();
            }
        }
    }
}
