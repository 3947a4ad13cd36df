//! Calls from a shard to a shard of another broker. A line is one connection, opened on demand,
//! whose calls are numbered and answered in any order. When it breaks, they all go unanswered.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::convert::Infallible;
use std::rc::Rc;
use std::time::Duration;

use chiplog_core::{BrokerId, Refusal};
use chiplog_net::SendQueue;
use chiplog_net::pipeline::{self, Call, Called, Greeting, Numbered, Traffic};
use chiplog_storage::{Priority, Signal, Slots};
use futures::channel::oneshot;
use futures::future::try_join3;

use super::link::{Broken, Buffer, Link};
use crate::runtime::{Env, within};
use crate::shard::Shard;
use crate::transactions;

const CONNECT_PATIENCE: Duration = Duration::from_secs(5);
const CLOSE_WHEN_UNUSED_FOR: Duration = Duration::from_secs(60);
/// A line is not read while it has this many.
const MAX_OPEN_CALLS: usize = 4096;

type Reply = Result<Called, Refusal>;

/// Frames that are yet to be written.
#[derive(Default)]
struct Outgoing {
    frames: RefCell<SendQueue>,
    has_work: Signal,
}

impl Outgoing {
    fn push(&self, encode: impl FnOnce(&mut SendQueue)) {
        encode(&mut self.frames.borrow_mut());
        self.has_work.notify();
    }

    async fn write<E: Env>(&self, link: &Link<E>) -> Result<Infallible, Broken> {
        loop {
            let is_due = || !self.frames.borrow().is_empty() || link.keepalive_due.get();
            self.has_work.until_true(is_due).await;
            let mut frames = self.frames.take();
            if frames.is_empty() {
                pipeline::encode(&Numbered::<()>::None, &[], &mut frames);
            }
            link.send(&mut frames).await?;
        }
    }
}

#[derive(Default)]
struct Line {
    outgoing: Outgoing,
    unanswered: RefCell<BTreeMap<u64, oneshot::Sender<Reply>>>,
    last_number: Cell<u64>,
    last_used: Cell<Duration>,
}

/// A shard's, by broker and shard.
#[derive(Default)]
pub(crate) struct Lines(RefCell<BTreeMap<(BrokerId, usize), Rc<Line>>>);

impl Lines {
    /// `None` if the line breaks first.
    pub(crate) async fn call<E: Env>(
        &self,
        shard: &Rc<Shard<E>>,
        to: (BrokerId, usize),
        call: Call,
    ) -> Option<Reply> {
        let open = || {
            let line = Rc::<Line>::default();
            let own = line.clone();
            shard.spawn(Priority::Live, async move |shard| {
                let Err(broken) = own.run(&shard, to).await;
                tracing::debug!("the line to broker {} has ended: {broken}", to.0);
                shard.lines.0.borrow_mut().remove(&to);
            });
            line
        };
        let (reply, replied) = oneshot::channel();
        {
            let mut lines = self.0.borrow_mut();
            let line = lines.entry(to).or_insert_with(open);
            let number = line.last_number.replace(line.last_number.get() + 1);
            line.last_used.set(shard.env.now());
            line.unanswered.borrow_mut().insert(number, reply);
            line.outgoing.push(|frames| pipeline::encode(&Some((number, call)), &[], frames));
        }
        replied.await.ok()
    }
}

impl Line {
    async fn run<E: Env>(
        &self,
        shard: &Shard<E>,
        (peer, index): (BrokerId, usize),
    ) -> Result<Infallible, Broken> {
        let view = shard.topics.borrow().latest.clone();
        let address = view.brokers.get(&peer).and_then(|it| it.profile.peer_address().cloned());
        drop(view);
        let address = address.ok_or(Broken::Stranger)?;
        let socket = within(&shard.env, CONNECT_PATIENCE, shard.env.connect(&address)).await;
        let link = Link::new(shard.env.clone(), socket.ok_or(Broken::Silent)??);
        let (cluster, follower) = (shard.cluster_id(), shard.node.session());
        let mut opening = SendQueue::default();
        opening.copy(&pipeline::preamble(index as u16));
        let greeting = Greeting { cluster, follower, leader: peer, traffic: Traffic::Calls };
        pipeline::encode(&greeting, &[], &mut opening);
        link.send(&mut opening).await?;

        let is_needed = || shard.env.now() - self.last_used.get() < CLOSE_WHEN_UNUSED_FOR;
        let watch = link.watch(&self.outgoing.has_work, is_needed);
        Ok(try_join3(self.outgoing.write(&link), self.read(&link), watch).await?.0)
    }

    async fn read<E: Env>(&self, link: &Link<E>) -> Result<Infallible, Broken> {
        let mut buffer = Buffer::default();
        loop {
            let frame = link.receive(&mut buffer).await?;
            if let (Some((number, reply)), _) = pipeline::decode::<Numbered<Reply>>(frame)?
                && let Some(caller) = self.unanswered.borrow_mut().remove(&number)
            {
                // It may have given up.
                let _ = caller.send(reply);
            }
        }
    }
}

/// Takes a connection whose greeting has been read.
pub(super) async fn serve_line<E: Env>(
    shard: &Rc<Shard<E>>,
    link: &Link<E>,
    buffer: Buffer,
) -> Result<Infallible, Broken> {
    let outgoing = Rc::<Outgoing>::default();
    let (read, watch) =
        (take_calls(shard, link, buffer, &outgoing), link.watch(&outgoing.has_work, || true));
    Ok(try_join3(outgoing.write(link), read, watch).await?.0)
}

async fn take_calls<E: Env>(
    shard: &Rc<Shard<E>>,
    link: &Link<E>,
    mut buffer: Buffer,
    outgoing: &Rc<Outgoing>,
) -> Result<Infallible, Broken> {
    let open_calls = Slots::new(MAX_OPEN_CALLS);
    loop {
        let frame = link.receive(&mut buffer).await?;
        let (Some((number, call)), _) = pipeline::decode::<Numbered<Call>>(frame)? else {
            continue;
        };
        let (place, outgoing) = (open_calls.take(1).await, outgoing.clone());
        shard.spawn(Priority::Live, async move |shard| {
            let reply = transactions::answer(&shard, call).await;
            outgoing.push(|frames| pipeline::encode(&Some((number, reply)), &[], frames));
            drop(place);
        });
    }
}
