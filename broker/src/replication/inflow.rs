//! The follower's end of a pipeline. It connects again for as long as it has a partition.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, VecDeque};
use std::convert::Infallible;
use std::rc::{Rc, Weak};
use std::time::Duration;

use chiplog_core::metadata::{Address, Session};
use chiplog_core::{BrokerId, Slot};
use chiplog_net::pipeline::{
    self, Greeting, MAX_ITEMS_PER_FRAME, Requests, StreamId, Traffic, Update, Updates,
};
use chiplog_net::{SendQueue, WireError};
use chiplog_storage::Signal;
use futures::future::try_join3;
use rustc_hash::FxHashMap;

use super::link::{Broken, Buffer, Link};
use super::serve::priority;
use crate::runtime::Env;
use crate::shard::{Replica, Shard};

/// Of batches that may be on their way.
const WINDOW_BYTES: u32 = 4 << 20;
const FIRST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_millis(500);
/// A leader that has died is replaced before this, and is not worth a warning.
const WARN_AFTER: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Source {
    leader: Session,
    shard: u16,
    traffic: Traffic,
}

/// A shard's pipelines from its leaders.
pub(crate) struct Inflows<E: Env> {
    by_source: RefCell<BTreeMap<Source, Rc<Inflow<E>>>>,
    last_stream: Cell<u64>,
}

impl<E: Env> Inflows<E> {
    pub(crate) fn new() -> Self {
        Self { by_source: RefCell::default(), last_stream: Cell::new(0) }
    }

    /// Starts a stream for `replica`. `None` if the leader has no peer listener.
    pub(crate) fn add(
        &self,
        shard: &Rc<Shard<E>>,
        leader: BrokerId,
        slot: Slot,
        traffic: Traffic,
        replica: Rc<Replica<E>>,
    ) -> Option<(StreamId, Weak<Inflow<E>>)> {
        let topics = shard.topics.borrow();
        let leader = topics.latest.brokers.get(&leader)?;
        let (address, shard_count) = (leader.profile.peer_address()?, leader.profile.shard_count);
        let leaders_shard = slot.shard(shard_count.into()) as u16;
        let source = Source { leader: leader.session(), shard: leaders_shard, traffic };
        let mut by_source = self.by_source.borrow_mut();
        let inflow = by_source.entry(source).or_insert_with(|| {
            let (streams, pending, has_work) = Default::default();
            let inflow =
                Rc::new(Inflow { source, address: address.clone(), streams, pending, has_work });
            let own = inflow.clone();
            shard.spawn(priority(traffic), async move |shard| own.run(&shard).await);
            inflow
        });
        let id = StreamId(self.last_stream.replace(self.last_stream.get() + 1));
        inflow.streams.borrow_mut().insert(id, Stream { replica, is_queued: true });
        inflow.queue(|pending| pending.subscriptions.push_back(id));
        Some((id, Rc::downgrade(inflow)))
    }
}

struct Stream<E: Env> {
    replica: Rc<Replica<E>>,
    /// Its subscription or a report is about to be sent, with whatever is durable by then.
    is_queued: bool,
}

#[derive(Default)]
struct Pending {
    subscriptions: VecDeque<StreamId>,
    reports: VecDeque<StreamId>,
    cancellations: VecDeque<StreamId>,
    credit_bytes: u32,
}

impl Pending {
    fn is_worth_a_frame(&self) -> bool {
        self.subscriptions.len() + self.reports.len() + self.cancellations.len() > 0
            || self.credit_bytes >= WINDOW_BYTES / 4
    }
}

pub(crate) struct Inflow<E: Env> {
    source: Source,
    address: Address,
    streams: RefCell<FxHashMap<StreamId, Stream<E>>>,
    pending: RefCell<Pending>,
    has_work: Signal,
}

impl<E: Env> Inflow<E> {
    pub(crate) fn cancel(&self, id: StreamId) {
        self.streams.borrow_mut().remove(&id);
        self.queue(|pending| pending.cancellations.push_back(id));
    }

    pub(crate) fn report(&self, id: StreamId) {
        if let Some(stream) = self.streams.borrow_mut().get_mut(&id)
            && !std::mem::replace(&mut stream.is_queued, true)
        {
            self.queue(|pending| pending.reports.push_back(id));
        }
    }

    fn queue(&self, add: impl FnOnce(&mut Pending)) {
        let mut pending = self.pending.borrow_mut();
        add(&mut pending);
        if pending.is_worth_a_frame() {
            self.has_work.notify();
        }
    }

    fn is_needed(&self) -> bool {
        !self.streams.borrow().is_empty()
    }

    async fn run(&self, shard: &Rc<Shard<E>>) {
        let (env, leader) = (&shard.env, self.source.leader.broker);
        let (mut pause, mut warn_at) = (FIRST_PAUSE, Some(env.now() + WARN_AFTER));
        while self.is_needed() {
            let was_heard = Cell::new(false);
            let Err(broken) = self.converse(shard, &was_heard).await;
            if was_heard.get() {
                (pause, warn_at) = (FIRST_PAUSE, Some(env.now() + WARN_AFTER));
            } else if self.is_needed() && warn_at.take_if(|at| env.now() >= *at).is_some() {
                tracing::warn!(
                    "cannot replicate from broker {leader} at {}: {broken}",
                    self.address
                );
            }
            tracing::debug!("the pipeline from broker {leader} has ended: {broken}");
            env.sleep(pause).await;
            pause = LONGEST_PAUSE.min(2 * pause);
        }
        shard.inflows.by_source.borrow_mut().remove(&self.source);
    }

    async fn converse(
        &self,
        shard: &Rc<Shard<E>>,
        was_heard: &Cell<bool>,
    ) -> Result<Infallible, Broken> {
        let link = Link::new(shard.env.clone(), shard.env.connect(&self.address).await?);
        // Under new ids, so that the leader can tell these from what an old connection still holds.
        self.pending.replace(Pending { credit_bytes: WINDOW_BYTES, ..Pending::default() });
        for Stream { replica, .. } in self.streams.take().into_values() {
            replica.subscribe(shard, self.source.traffic);
        }
        // This connection never knew the old ids.
        self.pending.borrow_mut().cancellations.clear();

        let watch = link.watch(&self.has_work, || self.is_needed());
        Ok(try_join3(self.write(shard, &link), self.read(shard, &link, was_heard), watch).await?.0)
    }

    async fn write(&self, shard: &Shard<E>, link: &Link<E>) -> Result<Infallible, Broken> {
        let greeting = Greeting {
            cluster: shard.cluster_id(),
            follower: shard.node.session(),
            leader: self.source.leader.broker,
            traffic: self.source.traffic,
        };
        let mut queue = SendQueue::default();
        queue.copy(&pipeline::preamble(self.source.shard));
        pipeline::encode(&greeting, &[], &mut queue);
        loop {
            pipeline::encode(&self.take_requests(), &[], &mut queue);
            link.send(&mut queue).await?;
            let is_due = || self.pending.borrow().is_worth_a_frame() || link.keepalive_due.get();
            self.has_work.until_true(is_due).await;
        }
    }

    fn take_requests(&self) -> Requests {
        let (mut pending, mut streams) = (self.pending.borrow_mut(), self.streams.borrow_mut());
        fn some(ids: &mut VecDeque<StreamId>) -> impl Iterator<Item = StreamId> {
            ids.drain(..ids.len().min(MAX_ITEMS_PER_FRAME))
        }
        let mut dequeue = |id| {
            let stream = streams.get_mut(&id)?;
            stream.is_queued = false;
            Some(stream.replica.clone())
        };
        Requests {
            credit_bytes: std::mem::take(&mut pending.credit_bytes),
            cancellations: some(&mut pending.cancellations).collect(),
            subscriptions: (some(&mut pending.subscriptions))
                .filter_map(|id| dequeue(id)?.subscription(id))
                .collect(),
            reports: some(&mut pending.reports).filter_map(|id| dequeue(id)?.report(id)).collect(),
        }
    }

    async fn read(
        &self,
        shard: &Rc<Shard<E>>,
        link: &Link<E>,
        was_heard: &Cell<bool>,
    ) -> Result<Infallible, Broken> {
        let mut buffer = Buffer::default();
        loop {
            let (updates, mut rest) =
                pipeline::decode::<Updates>(link.receive(&mut buffer).await?)?;
            was_heard.set(true);
            let frame_bytes = rest.len() as u32;
            if self.source.traffic == Traffic::Moving {
                let rate = || shard.settings().live.receiving_bytes_per_second();
                shard.node.throttles.receiving.pass(&shard.env, rest.len(), rate).await;
            }
            for (id, update) in updates {
                let size = if let Update::Records(run) = &update { run.batch_bytes } else { 0 };
                let batches = rest.split_off(..size as usize);
                let batches = batches.ok_or(WireError::Malformed("its batches are cut short"))?;
                let replica = self.streams.borrow().get(&id).map(|stream| stream.replica.clone());
                if let Some(replica) = replica {
                    replica.receive(shard, id, update, batches).await;
                }
                link.env.yield_if_needed().await;
            }
            // Also for what was discarded.
            self.queue(|pending| {
                pending.credit_bytes = pending.credit_bytes.saturating_add(frame_bytes)
            });
        }
    }
}
