//! A simulated socket, which reads and writes less than it could now and then.

use std::io::{self, IoSlice};
use std::rc::Rc;
use std::task::{Context, Poll};

use super::Sim;
use super::link::Link;
use super::wire::{SharedWire, Side};
use crate::runtime::Socket;

/// One end of a connection, on no shard.
pub struct End {
    pub(super) wire: SharedWire,
    pub(super) side: Side,
    pub(super) peer: String,
}

impl Drop for End {
    fn drop(&mut self) {
        self.wire.lock().close(self.side);
    }
}

pub struct SimSocket {
    pub(super) sim: Sim,
    pub(super) outgoing: Rc<Link>,
    pub(super) end: End,
}

impl SimSocket {
    /// Mostly all of `count`, and sometimes as little as one.
    fn some_of(&self, count: usize) -> usize {
        let is_whole = count == 0 || self.sim.below(4) > 0;
        if is_whole { count } else { 1 + self.sim.below(count as u64) as usize }
    }
}

impl Socket for SimSocket {
    fn peer_host(&self) -> String {
        self.end.peer.clone()
    }

    fn poll_read(&self, context: &mut Context<'_>, into: &mut [u8]) -> Poll<io::Result<usize>> {
        self.end.wire.lock().read(self.end.side, context.waker(), into, |most| self.some_of(most))
    }

    fn poll_append(
        &self,
        context: &mut Context<'_>,
        into: &mut Vec<u8>,
        most: usize,
    ) -> Poll<io::Result<usize>> {
        let mut buffer = vec![0; most];
        let read = self.poll_read(context, &mut buffer);
        read.map_ok(|count| {
            into.extend_from_slice(&buffer[..count]);
            count
        })
    }

    fn poll_write(
        &self,
        context: &mut Context<'_>,
        from: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        self.end.wire.lock().write(self.end.side, context.waker(), from, |most| {
            let count = self.some_of(most);
            (count, self.outgoing.send(&self.sim, count))
        })
    }
}
