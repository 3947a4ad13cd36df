//! What waits to be written to one connection. All that was queued since the last write leaves in
//! one system call. While it is full, the connection is neither read nor pushed to.

use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::io::IoSlice;
use std::rc::Rc;
use std::time::Duration;

use bytes::Buf;
use chiplog_core::Refusal;
use chiplog_net::SendQueue;
use chiplog_net::native::ServerMessage;
use chiplog_storage::Signal;

use crate::runtime::{Env, Socket, within};
use crate::shard::Shard;

const FULL_BYTES: usize = 1 << 20;
const SLICES_PER_WRITE: usize = 64;
/// A client that reads nothing for this long is cut off, if the shard needs the memory.
const STALL_PATIENCE: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Phase {
    Open,
    /// Sends the replies that are still owed.
    Finishing,
    /// Sends what is queued.
    Flushing,
    Closed,
}

pub(super) struct Outbox<E: Env> {
    shard: Rc<Shard<E>>,
    queue: RefCell<SendQueue>,
    phase: Cell<Phase>,
    owed_replies: Cell<usize>,
    has_work: Signal,
    /// There may be room again, or the phase has changed.
    pub(super) changed: Signal,
    ended: Signal,
}

impl<E: Env> Outbox<E> {
    pub(super) fn new(shard: Rc<Shard<E>>) -> Self {
        let (queue, owed_replies, has_work, changed, ended) = Default::default();
        Self { shard, queue, phase: Cell::new(Phase::Open), owed_replies, has_work, changed, ended }
    }

    pub(super) fn is_open(&self) -> bool {
        self.phase.get() == Phase::Open
    }

    /// Waits until the connection takes no more requests.
    pub(super) async fn closed(&self) {
        self.ended.until_true(|| !self.is_open()).await;
    }

    pub(super) fn has_room(&self) -> bool {
        self.queue.borrow().len() < FULL_BYTES
    }

    pub(super) fn owed_replies(&self) -> usize {
        self.owed_replies.get()
    }

    pub(super) fn owe_reply(&self) {
        self.owed_replies.set(self.owed_replies.get() + 1);
    }

    /// `None` for a request that gets no reply.
    pub(super) fn pay_reply(&self, reply: Option<&ServerMessage>) {
        self.owed_replies.set(self.owed_replies.get() - 1);
        match reply {
            Some(reply) => self.send(reply),
            None => {
                self.has_work.notify();
                self.changed.notify();
            }
        }
    }

    pub(super) fn send(&self, message: &ServerMessage) {
        self.send_with(|queue| self.shard.scratch.borrow_mut().encoder.server(message, queue));
    }

    pub(super) fn send_with(&self, write: impl FnOnce(&mut SendQueue)) {
        if self.phase.get() < Phase::Flushing {
            self.change_queue(write);
            self.has_work.notify();
        }
    }

    /// Closes once the replies that are owed have been sent.
    pub(super) fn finish(&self) {
        self.enter(Phase::Finishing);
    }

    pub(super) fn say_goodbye(&self, refusal: Refusal) {
        tracing::debug!("closing a connection: {refusal}");
        self.send(&ServerMessage::Goodbye(refusal));
        self.hang_up();
    }

    /// Closes once what is queued has been sent.
    pub(super) fn hang_up(&self) {
        self.enter(Phase::Flushing);
    }

    fn enter(&self, phase: Phase) {
        self.phase.set(self.phase.get().max(phase));
        for signal in [&self.has_work, &self.changed, &self.ended] {
            signal.notify();
        }
    }

    fn change_queue(&self, change: impl FnOnce(&mut SendQueue)) {
        let (mut queue, unsent) = (self.queue.borrow_mut(), &self.shard.budgets.unsent_bytes);
        let others = unsent.get() - queue.len();
        change(&mut queue);
        unsent.set(others + queue.len());
    }

    /// Returns when the connection is to be closed.
    pub(super) async fn write_all(&self, socket: &E::Socket) {
        let more_to_write = || match self.phase.get() {
            _ if !self.queue.borrow().is_empty() => Some(true),
            Phase::Open => None,
            Phase::Finishing if self.owed_replies.get() > 0 => None,
            _ => Some(false),
        };
        while self.has_work.until(more_to_write).await
            && let Some(written) = self.write_some(socket).await
        {
            self.change_queue(|queue| queue.advance(written));
            self.changed.notify();
            self.shard.env.yield_if_needed().await;
        }
        self.enter(Phase::Closed);
        self.change_queue(|queue| *queue = SendQueue::default());
    }

    async fn write_some(&self, socket: &E::Socket) -> Option<usize> {
        let mut stalled = Duration::ZERO;
        loop {
            let write = poll_fn(|context| {
                let (queue, mut slices) =
                    (self.queue.borrow(), [IoSlice::new(&[]); SLICES_PER_WRITE]);
                let count = queue.chunks_vectored(&mut slices);
                socket.poll_write(context, &slices[..count])
            });
            if let Some(written) = within(&self.shard.env, STALL_PATIENCE, write).await {
                return written.ok();
            }
            stalled += STALL_PATIENCE;
            if !self.is_open()
                || self.shard.budgets.too_much_is_unsent()
                || stalled >= self.shard.node.settings.connection_idle
            {
                tracing::warn!("closing a connection whose client has stopped reading");
                return None;
            }
        }
    }
}
