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

use super::FREE_BYTES;
use super::pace::{Pace, report_closing};
use super::pool::{Hold, Pool, Use};
use crate::runtime::{Env, Socket, within};
use crate::shard::Shard;

const FULL_BYTES: usize = 1 << 20;
const MAX_SPARE_QUEUES: usize = 64;
/// Of what a connection's tasks take. The rest is within what a broker may exceed its memory by.
const CONNECTION_BYTES: usize = 4 << 10;
/// What is remembered of a write until its ack, and of each of its partitions.
const OWED_WRITE_BYTES: usize = 512;
const OWED_PART_BYTES: usize = 192;
const SLICES_PER_WRITE: usize = 64;
/// A client that reads nothing for this long is cut off, if the shard needs the memory.
const STALL_PATIENCE: Duration = Duration::from_secs(5);

pub(super) fn owed_for_write(parts: usize) -> usize {
    OWED_WRITE_BYTES + parts * OWED_PART_BYTES
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Phase {
    Open,
    /// Sends the replies that are still owed.
    Finishing,
    /// Sends what is queued.
    Flushing,
    Closed,
}

/// The client, as those see it who wait for memory to answer it.
#[derive(Default)]
pub(crate) struct Reader {
    has_left: Cell<bool>,
    largest_read_bytes: Cell<usize>,
}

impl Reader {
    /// A reply would then be wasted work.
    pub(crate) fn has_left(&self) -> bool {
        self.has_left.get()
    }

    pub(crate) async fn take_memory(&self, pool: &Rc<Pool>, reply_bytes: usize) -> Hold {
        pool.take(Use::reply(reply_bytes), reply_bytes, self.largest_read_bytes.get()).await
    }
}

pub(super) struct Outbox<E: Env> {
    shard: Rc<Shard<E>>,
    pub(super) reader: Rc<Reader>,
    queue: RefCell<SendQueue>,
    /// The most that the queue has held since it was empty, as what is half sent is not freed.
    unsent: RefCell<Hold>,
    phase: Cell<Phase>,
    owed_replies: Cell<usize>,
    owed: RefCell<Hold>,
    has_work: Signal,
    /// There may be room again, or the phase has changed.
    pub(super) changed: Signal,
    ended: Signal,
}

impl<E: Env> Outbox<E> {
    pub(super) fn new(shard: Rc<Shard<E>>, reader: Rc<Reader>) -> Self {
        let (queue, owed_replies, has_work, changed, ended) = Default::default();
        let hold = |purpose, bytes| RefCell::new(shard.budgets.connections.note(purpose, bytes));
        let (unsent, owed) = (hold(Use::SmallReply, 0), hold(Use::Owed, CONNECTION_BYTES));
        let phase = Cell::new(Phase::Open);
        Self { shard, reader, queue, unsent, phase, owed_replies, owed, has_work, changed, ended }
    }

    pub(super) fn is_open(&self) -> bool {
        self.phase.get() == Phase::Open
    }

    /// Waits until the connection takes no more requests.
    pub(super) async fn closed(&self) {
        self.ended.until_true(|| !self.is_open()).await;
    }

    pub(super) fn has_room(&self) -> bool {
        let full = if self.shard.budgets.connections.is_calm() { FULL_BYTES } else { FREE_BYTES };
        self.queue.borrow().len() < full
    }

    /// When memory is short, a connection has one request open at a time.
    pub(super) fn may_take_request(&self) -> bool {
        let pool = &self.shard.budgets.connections;
        self.has_room()
            && (pool.is_calm() || self.owed_replies() == 0 || pool.spare_bytes(Use::Owed) > 0)
    }

    pub(super) fn owed_replies(&self) -> usize {
        self.owed_replies.get()
    }

    /// `bytes` is what the broker remembers until then.
    pub(super) fn owe_reply(&self, bytes: usize) {
        self.owed_replies.set(self.owed_replies.get() + 1);
        let total = self.owed.borrow().bytes() + bytes;
        self.owed.borrow_mut().set(Use::Owed, total);
    }

    /// `None` for a request that gets no reply.
    pub(super) fn pay_reply(&self, owed_bytes: usize, reply: Option<&ServerMessage>) {
        self.owed_replies.set(self.owed_replies.get() - 1);
        let total = self.owed.borrow().bytes() - owed_bytes;
        self.owed.borrow_mut().set(Use::Owed, total);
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
        let (mut queue, mut unsent) = (self.queue.borrow_mut(), self.unsent.borrow_mut());
        if queue.is_empty() {
            *queue = self.shard.scratch.borrow_mut().spare_queues.pop().unwrap_or_default();
        }
        let before = queue.len();
        change(&mut queue);
        self.shard.budgets.unsent_bytes.update(|total| total - before + queue.len());
        let held_bytes = if queue.is_empty() { 0 } else { queue.len().max(unsent.bytes()) };
        unsent.set(Use::reply(held_bytes), held_bytes);
        if queue.is_empty() {
            let (spare, mut scratch) =
                (std::mem::take(&mut *queue), self.shard.scratch.borrow_mut());
            if scratch.spare_queues.len() < MAX_SPARE_QUEUES {
                scratch.spare_queues.push(spare);
            }
        }
    }

    /// Returns when the connection is to be closed.
    pub(super) async fn write_all(&self, socket: &E::Socket) {
        let more_to_write = || match self.phase.get() {
            _ if !self.queue.borrow().is_empty() => Some(true),
            Phase::Open => None,
            Phase::Finishing if self.owed_replies.get() > 0 => None,
            _ => Some(false),
        };
        let mut pace = Pace::default();
        while self.has_work.until(more_to_write).await
            && let Some(written) = self.write_some(socket, &mut pace).await
        {
            let held_bytes = self.unsent.borrow().bytes();
            self.change_queue(|queue| queue.advance(written));
            self.shard.meters.bytes_out.add(written);
            if self.queue.borrow().is_empty() {
                pace = Pace::default();
                self.reader.largest_read_bytes.update(|most| most.max(held_bytes));
            }
            self.changed.notify();
            self.shard.env.yield_if_needed().await;
        }
        self.enter(Phase::Closed);
        self.reader.has_left.set(true);
        self.change_queue(|queue| queue.advance(queue.len()));
    }

    /// `None` if the connection has ended, or is to be cut off.
    async fn write_some(&self, socket: &E::Socket, pace: &mut Pace) -> Option<usize> {
        let Shard { env, budgets, node, .. } = &*self.shard;
        loop {
            let (held_bytes, mut waiting_since) = (self.unsent.borrow().bytes(), None);
            let write = poll_fn(|context| {
                let (queue, mut slices) =
                    (self.queue.borrow(), [IoSlice::new(&[]); SLICES_PER_WRITE]);
                let count = queue.chunks_vectored(&mut slices);
                let write = socket.poll_write(context, &slices[..count]);
                if write.is_pending() {
                    waiting_since.get_or_insert_with(|| env.now());
                }
                write
            });
            let patience = Pace::recheck_after(&budgets.connections, held_bytes);
            let written = within(env, patience, write).await.transpose().ok()?;
            // Beyond the patience, it was the shard that was late.
            let waited = waiting_since.map(|since| (env.now() - since).min(patience));
            pace.note(waited.unwrap_or_default(), written.unwrap_or(0));

            let has_stalled = pace.silent() >= STALL_PATIENCE
                && (!self.is_open()
                    || budgets.too_much_is_unsent()
                    || pace.silent() >= node.settings.connection_idle);
            let is_done = written == Some(self.queue.borrow().len());
            if has_stalled
                || (!is_done && pace.is_in_the_way(&mut self.unsent.borrow_mut(), STALL_PATIENCE))
            {
                report_closing(&self.shard, socket, "is too slow to read its replies", held_bytes);
                socket.discard_unsent();
                return None;
            }
            if written.is_some() {
                return written;
            }
        }
    }
}
