//! A connection's subscriptions. A partition that has more to read joins a queue, and one frame
//! carries every partition that was waiting, so an idle partition costs nothing.
//!
//! Partitions that must be read from disk have a queue and a task of their own, and never hold up
//! those that are live. Pushes stop while the client has no credit or is over its quota, or its
//! outbox is full.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::rc::{Rc, Weak};

use chiplog_core::metadata::{Direction, Protocol};
use chiplog_core::request::{Fetched, ReaderEpochs};
use chiplog_core::security::Operation;
use chiplog_core::{Offset, PartitionId, Refusal};
use chiplog_net::native::{Pushed, ServerMessage, Subscription};
use chiplog_storage::Priority;
use rustc_hash::{FxHashMap, FxHashSet};

use super::outbox::Outbox;
use crate::api::{Caller, read_within_budget};
use crate::runtime::Env;
use crate::shard::{Replica, Shard, Sight, Watcher};

/// Then it is the next partition's turn.
const MAX_PUSH_BYTES: usize = 1 << 20;
const MAX_PUSH_PARTITIONS: usize = 1024;

#[derive(Clone, Copy, PartialEq, Eq)]
struct Position {
    offset: Offset,
    /// A subscription ends with the epoch that it began in.
    sight: Sight,
    token: u32,
}

type Read = Result<(Fetched, Offset), Refusal>;

fn size_bytes(read: &Read) -> usize {
    read.as_ref().map_or(0, |(fetched, _)| fetched.size_bytes())
}

#[derive(Default)]
struct Queues {
    positions: FxHashMap<PartitionId, Position>,
    /// Those in either queue, or being read.
    busy: FxHashSet<PartitionId>,
    live: VecDeque<PartitionId>,
    behind: VecDeque<PartitionId>,
}

pub(super) struct Feed<E: Env> {
    shard: Rc<Shard<E>>,
    caller: Rc<Caller>,
    outbox: Rc<Outbox<E>>,
    queues: RefCell<Queues>,
    /// Below zero after a batch that was larger than what was left.
    credit_bytes: Cell<i64>,
}

impl<E: Env> Watcher for Feed<E> {
    fn partition_changed(&self, id: PartitionId) {
        let mut queues = self.queues.borrow_mut();
        if queues.busy.insert(id) {
            queues.live.push_back(id);
            self.outbox.changed.notify();
        }
    }
}

impl<E: Env> Feed<E> {
    pub(super) fn start(
        shard: Rc<Shard<E>>,
        caller: Rc<Caller>,
        outbox: Rc<Outbox<E>>,
    ) -> Rc<Self> {
        let feed = Rc::new(Self {
            shard,
            caller,
            outbox,
            queues: RefCell::default(),
            credit_bytes: Cell::new(0),
        });
        let (live, behind) = (feed.clone(), feed.clone());
        feed.shard.env.spawn(Priority::Live, async move { live.push_live().await });
        feed.shard.env.spawn(Priority::Background, async move { behind.push_behind().await });
        feed
    }

    pub(super) fn is_empty(&self) -> bool {
        self.queues.borrow().positions.is_empty()
    }

    pub(super) fn add_credit(&self, bytes: u32) {
        self.credit_bytes.set(self.credit_bytes.get().saturating_add(bytes.into()));
        self.outbox.changed.notify();
    }

    /// Each gets a first push at once, credit or not: its bounds, or why it cannot be read.
    pub(super) async fn subscribe(self: &Rc<Self>, subscriptions: Vec<Subscription>) {
        for some in subscriptions.chunks(MAX_PUSH_PARTITIONS) {
            self.shard.budgets.connections.until_not_overdrawn().await;
            let greet = |&Subscription { partition, offset, epochs, isolation, token }| {
                let sight = Sight { epochs, isolation, protocol: Protocol::Native };
                let replica = self.readable(partition);
                let leader = replica.as_ref().ok().map(|replica| replica.leader_epoch());
                let epochs = ReaderEpochs { leader, last_read: None };
                let position = Position { offset, sight: Sight { epochs, ..sight }, token };
                let bounds = replica.and_then(|replica| {
                    replica.watch(self.as_watcher());
                    Ok(replica
                        .read_cached(offset, sight, 0, false)?
                        .expect("reading nothing needs no disk"))
                });
                self.pushed(partition, position, bounds)
            };
            self.outbox.send(&ServerMessage::Push(some.iter().map(greet).collect()));
            self.shard.env.yield_if_needed().await;
        }
    }

    pub(super) fn unsubscribe(self: &Rc<Self>, partitions: &[PartitionId]) {
        for id in partitions {
            self.queues.borrow_mut().positions.remove(id);
            if let Ok(replica) = self.shard.replica(*id) {
                replica.unwatch(&self.as_watcher());
            }
        }
    }

    /// Asked for each push, so that a subscription ends with its permission.
    fn readable(&self, id: PartitionId) -> Result<Rc<Replica<E>>, Refusal> {
        self.caller.authorize_topic(&self.shard, Operation::Read, id.topic)?;
        self.shard.replica(id)
    }

    fn as_watcher(self: &Rc<Self>) -> Weak<dyn Watcher> {
        Rc::downgrade(self) as Weak<dyn Watcher>
    }

    fn position(&self, id: PartitionId) -> Option<Position> {
        self.queues.borrow().positions.get(&id).copied()
    }

    fn room_bytes(&self) -> usize {
        let credit_bytes = self.credit_bytes.get().clamp(0, MAX_PUSH_BYTES as i64) as usize;
        self.shard.budgets.reply_bytes(self.caller.quota.read_bytes(&self.shard, credit_bytes))
    }

    /// Waits until `queue` has a partition that may be pushed. `None` once the connection ends.
    async fn next_in(
        &self,
        queue: fn(&mut Queues) -> &mut VecDeque<PartitionId>,
    ) -> Option<PartitionId> {
        self.caller.quota.wait(&self.shard, Direction::Consume).await;
        let next = || match self.outbox.is_open() {
            true if self.credit_bytes.get() <= 0 || !self.outbox.has_room() => None,
            true => queue(&mut self.queues.borrow_mut()).pop_front().map(Some),
            false => Some(None),
        };
        self.outbox.changed.until(next).await
    }

    async fn push_live(&self) {
        let mut granted = None;
        while let Some(first) = self.next_in(|queues| &mut queues.live).await {
            let (mut pushes, mut next, mut lacking_bytes) = (Vec::new(), Some(first), None);
            let credit_at_start = self.credit_bytes.get();
            let credit_at_end = credit_at_start - self.room_bytes() as i64;
            while let Some(id) = next.take() {
                let taken_bytes = (credit_at_start - self.credit_bytes.get()) as usize;
                match self.read_live(id, taken_bytes, granted.take().unwrap_or(0)) {
                    Ok(pushed) => pushes.extend(pushed),
                    Err(size) => {
                        self.queues.borrow_mut().live.push_front(id);
                        lacking_bytes = Some(size);
                        break;
                    }
                }
                if self.credit_bytes.get() > credit_at_end && pushes.len() < MAX_PUSH_PARTITIONS {
                    next = self.queues.borrow_mut().live.pop_front();
                }
            }
            if !pushes.is_empty() {
                self.outbox.send(&ServerMessage::Push(pushes));
            } else if let Some(size) = lacking_bytes {
                drop(self.outbox.reader.take_memory(&self.shard.budgets.connections, size).await);
                granted = Some(size);
                continue;
            }
            self.shard.env.yield_if_needed().await;
        }
    }

    /// The error is the size of a push that there is no memory for, beside the frame's `taken_bytes`.
    fn read_live(
        &self,
        id: PartitionId,
        taken_bytes: usize,
        granted_bytes: usize,
    ) -> Result<Option<Pushed>, usize> {
        let Some(position) = self.position(id) else {
            self.queues.borrow_mut().busy.remove(&id);
            return Ok(None);
        };
        let most = if granted_bytes > 0 { granted_bytes } else { MAX_PUSH_BYTES };
        let replica = self.readable(id);
        let read = replica.and_then(|replica| {
            replica.read_cached(position.offset, position.sight, self.room_bytes().min(most), true)
        });
        let Some(read) = read.transpose() else {
            self.queues.borrow_mut().behind.push_back(id);
            self.outbox.changed.notify();
            return Ok(None);
        };
        let size = size_bytes(&read);
        if size > granted_bytes && !self.shard.budgets.connections.admits_reply(taken_bytes + size)
        {
            return Err(size);
        }
        self.queues.borrow_mut().busy.remove(&id);
        let has_news = !read.as_ref().is_ok_and(|(fetched, _)| fetched.batches.is_empty());
        Ok(has_news.then(|| self.pushed(id, position, read)))
    }

    async fn push_behind(&self) {
        while let Some(id) = self.next_in(|queues| &mut queues.behind).await {
            let Some(position) = self.position(id) else {
                self.queues.borrow_mut().busy.remove(&id);
                continue;
            };
            // Half is reserved for this read, and live partitions keep the other half meanwhile.
            let room = self.room_bytes().min(self.credit_bytes.get() as usize / 2);
            self.credit_bytes.set(self.credit_bytes.get() - room as i64);
            let read = Box::pin(read_within_budget(
                &self.shard,
                &self.outbox.reader,
                room,
                async |room, has_memory| {
                    let read = match self.readable(id) {
                        _ if !self.outbox.is_open() => return Some((0, None)),
                        Ok(_) if !has_memory => return None,
                        Ok(replica) => {
                            replica.read(position.offset, position.sight, room, true).await
                        }
                        Err(refusal) => Err(refusal),
                    };
                    Some((size_bytes(&read), Some(read)))
                },
            ));
            let Some(read) = read.await else { return };
            self.add_credit(room as u32);

            self.queues.borrow_mut().busy.remove(&id);
            if self.position(id) == Some(position) {
                self.outbox.send(&ServerMessage::Push(vec![self.pushed(id, position, read)]));
            }
            // For whatever changed during the read: the position, or the partition itself.
            self.partition_changed(id);
            self.shard.env.yield_if_needed().await;
        }
    }

    /// Takes note of a read that is about to be sent.
    fn pushed(&self, id: PartitionId, from: Position, read: Read) -> Pushed {
        match &read {
            Ok((fetched, next)) => {
                let size_bytes = fetched.size_bytes();
                self.caller.quota.charge(&self.shard, Direction::Consume, size_bytes);
                self.credit_bytes.set(self.credit_bytes.get() - size_bytes as i64);
                self.queues.borrow_mut().positions.insert(id, Position { offset: *next, ..from });
                if *next < fetched.readable_end(from.sight.isolation) {
                    self.partition_changed(id);
                }
            }
            Err(_) => drop(self.queues.borrow_mut().positions.remove(&id)),
        }
        Pushed { partition: id, token: from.token, result: read.map(|(fetched, _)| fetched) }
    }
}
