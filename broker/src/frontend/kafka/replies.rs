//! Puts a connection's replies back into the order of its requests.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::rc::Rc;
use std::sync::Arc;

use chiplog_core::metadata::View;
use chiplog_net::kafka::encode_reply;
use chiplog_net::kafka::messages::ProduceResponse;
use chiplog_net::kafka::protocol::{Encodable, HeaderVersion};
use chiplog_net::{SendQueue, WireError};

use super::gaps::Gaps;
use crate::frontend::outbox::{Outbox, owed_for_write};
use crate::runtime::Env;

const MAX_WAITING: usize = 16_384;
const IDLE_WAITING: usize = 8;
const MAX_WAITING_PARTS: usize = 65_536;

type Write = Box<dyn FnOnce(&mut SendQueue) -> Result<(), WireError>>;

/// Only writes overlap, so only they add up.
fn owed_bytes(parts: usize) -> usize {
    if parts == 0 { 0 } else { owed_for_write(parts) }
}

pub(super) struct Replies<E: Env> {
    outbox: Rc<Outbox<E>>,
    /// From the oldest request that has not been answered.
    waiting: RefCell<VecDeque<(usize, Option<Write>)>>,
    /// The sum of the numbers beside those.
    waiting_parts: Cell<usize>,
    sent_count: Cell<usize>,
    gaps: Rc<RefCell<Gaps>>,
}

/// A request's place in that order, which must be used.
pub(super) struct Turn<E: Env> {
    replies: Rc<Replies<E>>,
    number: usize,
    correlation: i32,
    pub(super) version: i16,
}

impl<E: Env> Replies<E> {
    pub(super) fn new(outbox: Rc<Outbox<E>>) -> Self {
        Self {
            outbox,
            waiting: RefCell::default(),
            waiting_parts: Cell::new(0),
            sent_count: Cell::new(0),
            gaps: Rc::default(),
        }
    }

    /// The connection is not read meanwhile.
    pub(super) fn is_full(&self) -> bool {
        self.waiting.borrow().len() >= MAX_WAITING || self.waiting_parts.get() >= MAX_WAITING_PARTS
    }

    /// `parts` is how many partitions the reply will be about, if later requests may overlap it.
    pub(super) fn take_turn(
        self: &Rc<Self>,
        correlation: i32,
        version: i16,
        parts: usize,
    ) -> Turn<E> {
        self.waiting_parts.update(|count| count + parts);
        self.outbox.owe_reply(owed_bytes(parts));
        let mut waiting = self.waiting.borrow_mut();
        let number = self.sent_count.get() + waiting.len();
        waiting.push_back((parts, None));
        Turn { replies: self.clone(), number, correlation, version }
    }
}

impl<E: Env> Turn<E> {
    pub(super) fn reply(self, reply: impl Encodable + HeaderVersion + 'static) {
        let (correlation, version) = (self.correlation, self.version);
        self.reply_with(move |queue| encode_reply(correlation, version, &reply, queue));
    }

    pub(super) fn reply_to_write(self, view: Arc<View>, mut reply: ProduceResponse) {
        let (correlation, version) = (self.correlation, self.version);
        let gaps = self.replies.gaps.clone();
        self.reply_with(move |queue| {
            gaps.borrow_mut().explain(&view, &mut reply);
            encode_reply(correlation, version, &reply, queue)
        });
    }

    /// For a request that gets no reply. With `closes`, nothing after it does.
    pub(super) fn pass(self, closes: bool) {
        if closes {
            self.replies.outbox.hang_up();
        }
        self.reply_with(|_| Ok(()));
    }

    pub(super) fn reply_with(
        self,
        write: impl FnOnce(&mut SendQueue) -> Result<(), WireError> + 'static,
    ) {
        let Replies { outbox, waiting, waiting_parts, sent_count, .. } = &*self.replies;
        let mut waiting = waiting.borrow_mut();
        waiting[self.number - sent_count.get()].1 = Some(Box::new(write));
        while let Some((parts, Some(write))) = waiting.pop_front_if(|(_, next)| next.is_some()) {
            waiting_parts.update(|count| count - parts);
            sent_count.update(|count| count + 1);
            let mut outcome = Ok(());
            outbox.send_with(|queue| outcome = write(queue));
            if let Err(error) = outcome {
                tracing::warn!("closing a connection whose reply cannot be encoded: {error}");
                outbox.hang_up();
            }
            outbox.pay_reply(owed_bytes(parts), None);
        }
        if waiting.is_empty() {
            waiting.shrink_to(IDLE_WAITING);
        }
    }
}
