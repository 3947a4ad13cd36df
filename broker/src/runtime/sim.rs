//! Simulated sockets: bytes arrive in order, late, and cut at random places.

use std::collections::VecDeque;
use std::io::{self, IoSlice};
use std::sync::{Arc, Mutex, MutexGuard};
use std::task::{Context, Poll, Waker};
use std::time::Duration;

pub use chiplog_storage::sim::Sim;
use chiplog_storage::{Platform, Priority};
use futures::StreamExt;
use futures::channel::mpsc;

use super::{Env, Socket};

/// A writer waits once this much is unread.
const BUFFER_BYTES: usize = 64 << 10;

/// One direction of a connection.
#[derive(Default)]
struct Pipe {
    bytes: VecDeque<u8>,
    /// How many of them have crossed the network.
    arrived: usize,
    writer_gone: bool,
    reader_gone: bool,
    reader: Option<Waker>,
    writer: Option<Waker>,
}

#[derive(Clone, Default)]
struct SharedPipe(Arc<Mutex<Pipe>>);

impl SharedPipe {
    fn lock(&self) -> MutexGuard<'_, Pipe> {
        self.0.lock().expect("there is one thread")
    }
}

/// One end of a connection, on no shard.
pub struct End {
    incoming: SharedPipe,
    outgoing: SharedPipe,
}

impl Drop for End {
    fn drop(&mut self) {
        let (mut incoming, mut outgoing) = (self.incoming.lock(), self.outgoing.lock());
        (incoming.reader_gone, outgoing.writer_gone) = (true, true);
        incoming.writer.take().into_iter().chain(outgoing.reader.take()).for_each(Waker::wake);
    }
}

pub struct SimSocket {
    sim: Sim,
    end: End,
}

pub struct SimListener(futures::lock::Mutex<mpsc::UnboundedReceiver<End>>);

/// Where a [`SimListener`] can be reached.
#[derive(Clone)]
pub struct Port(mpsc::UnboundedSender<End>);

pub fn listen() -> (Port, SimListener) {
    let (port, backlog) = mpsc::unbounded();
    (Port(port), SimListener(backlog.into()))
}

impl Port {
    pub fn connect(&self, sim: &Sim) -> io::Result<SimSocket> {
        let (there, back) = (SharedPipe::default(), SharedPipe::default());
        let server = End { incoming: there.clone(), outgoing: back.clone() };
        self.0.unbounded_send(server).map_err(|_| io::ErrorKind::ConnectionRefused)?;
        Ok(sim.attach(End { incoming: back, outgoing: there }))
    }
}

impl Env for Sim {
    type Listener = SimListener;
    type Socket = SimSocket;
    type Detached = End;

    async fn accept(&self, listener: &SimListener) -> io::Result<SimSocket> {
        match listener.0.lock().await.next().await {
            Some(end) => Ok(self.attach(end)),
            None => std::future::pending().await,
        }
    }

    fn detach(&self, socket: SimSocket) -> io::Result<End> {
        Ok(socket.end)
    }

    fn attach(&self, end: End) -> SimSocket {
        SimSocket { sim: self.clone(), end }
    }
}

impl SimSocket {
    /// Mostly all of `count`, and sometimes as little as one.
    fn some_of(&self, count: usize) -> usize {
        if self.sim.below(4) > 0 { count } else { 1 + self.sim.below(count as u64) as usize }
    }
}

impl Socket for SimSocket {
    fn poll_read(&self, context: &mut Context<'_>, into: &mut [u8]) -> Poll<io::Result<usize>> {
        let mut pipe = self.end.incoming.lock();
        if pipe.arrived == 0 {
            pipe.reader = Some(context.waker().clone());
            let ended = pipe.writer_gone && pipe.bytes.is_empty();
            return if ended { Poll::Ready(Ok(0)) } else { Poll::Pending };
        }
        let wanted = self.some_of(pipe.arrived.min(into.len()));
        let count = io::Read::read(&mut pipe.bytes, &mut into[..wanted])?;
        pipe.arrived -= count;
        pipe.writer.take().into_iter().for_each(Waker::wake);
        Poll::Ready(Ok(count))
    }

    fn poll_write(
        &self,
        context: &mut Context<'_>,
        from: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let mut pipe = self.end.outgoing.lock();
        if pipe.reader_gone {
            return Poll::Ready(Err(io::ErrorKind::BrokenPipe.into()));
        }
        let room = BUFFER_BYTES - pipe.bytes.len();
        if room == 0 {
            pipe.writer = Some(context.waker().clone());
            return Poll::Pending;
        }
        let count = self.some_of(room.min(from.iter().map(|slice| slice.len()).sum()));
        pipe.bytes.extend(from.iter().flat_map(|slice| slice.iter()).take(count));

        let (sim, pipe) = (self.sim.clone(), self.end.outgoing.clone());
        self.sim.spawn(Priority::Live, async move {
            sim.sleep(Duration::from_micros(sim.below(300))).await;
            let mut pipe = pipe.lock();
            pipe.arrived += count;
            pipe.reader.take().into_iter().for_each(Waker::wake);
        });
        Poll::Ready(Ok(count))
    }
}
