//! The leader's end of a pipeline: subscriptions and reports in, frames out.

use std::cell::RefCell;
use std::convert::Infallible;
use std::pin::pin;
use std::rc::Rc;
use std::time::Duration;

use chiplog_core::metadata::Session;
use chiplog_core::replica::{Comparison, Leader, Progress};
use chiplog_net::pipeline::{
    self, Greeting, Report, Requests, StreamId, Subscription, Traffic, Update,
};
use chiplog_net::{SendQueue, WireError};
use chiplog_storage::{Priority, Signal};
use futures::future::{Either, select, try_join4};
use rustc_hash::FxHashMap;
use serde::de::DeserializeOwned;

use super::lines::serve_line;
use super::link::{Broken, Buffer, Link};
use super::outflow::{Outflow, Queued, Stream};
use super::supply::supply;
use crate::frontend::serve_console;
use crate::runtime::{Env, within};
use crate::shard::Shard;

/// Under load, high watermarks ride with records. A frame for them alone waits this long after
/// the last such frame.
const MARKS_EVERY: Duration = Duration::from_millis(4);
const DISK_READS_IN_FLIGHT: usize = 4;
const MAX_PARKED: usize = 2 * chiplog_core::controller::MAX_CLUSTER_PARTITIONS;

pub(super) fn priority(traffic: Traffic) -> Priority {
    match traffic {
        Traffic::Live | Traffic::Calls | Traffic::Console => Priority::Live,
        Traffic::CatchUp | Traffic::Moving | Traffic::Mending => Priority::Background,
    }
}

/// Takes a connection whose preamble has been read.
pub(crate) async fn serve_follower<E: Env>(shard: Rc<Shard<E>>, socket: E::Socket) {
    let (link, mut buffer) = (Link::new(shard.env.clone(), socket), Buffer::default());
    let Greeting { follower, traffic, .. } = match greet(&shard, &link, &mut buffer).await {
        Ok(greeting) => greeting,
        Err(broken) => return tracing::debug!("a pipeline has ended unopened: {broken}"),
    };
    if traffic == Traffic::Console {
        // Nothing follows it until Hello, so nothing stays behind in the buffer.
        if let Ok(vouched) = first_message(&link, &mut buffer).await {
            drop(buffer);
            serve_console(shard, link.into_socket(), vouched).await;
        }
        return;
    }
    if traffic == Traffic::Calls {
        return shard.spawn(priority(traffic), async move |shard| {
            let Err(broken) = serve_line(&shard, &link, buffer).await;
            tracing::debug!("the line from broker {} has ended: {broken}", follower.broker);
        });
    }
    if traffic == Traffic::Mending {
        return shard.spawn(priority(traffic), async move |shard| {
            if let Err(broken) = supply(&shard, &link, buffer).await {
                tracing::debug!("broker {} got no answer for its mend: {broken}", follower.broker);
            }
        });
    }
    let outflow = Rc::new(Outflow::new(follower, traffic));
    shard.meters.watch(Rc::downgrade(&outflow));
    for reader in vec![outflow.clone(); DISK_READS_IN_FLIGHT] {
        shard.spawn(priority(traffic), async move |shard| reader.read_from_disk(&shard.env).await);
    }
    shard.spawn(priority(traffic), async move |shard| {
        let pipeline = Pipeline { shard, link, follower, outflow, parked: RefCell::default() };
        let watch = pipeline.link.watch(&pipeline.outflow.has_work, || true);
        let all = try_join4(pipeline.write(), pipeline.read(buffer), pipeline.unpark(), watch);
        let Err(broken) = all.await;
        tracing::debug!("the pipeline to broker {} has ended: {broken}", follower.broker);
        pipeline.outflow.close();
    });
}

async fn first_message<E: Env, T: DeserializeOwned>(
    link: &Link<E>,
    buffer: &mut Buffer,
) -> Result<T, Broken> {
    let no_writer = Signal::default();
    match select(pin!(link.receive(buffer)), pin!(link.watch(&no_writer, || true))).await {
        Either::Left((frame, _)) => Ok(pipeline::decode(frame?)?.0),
        Either::Right((Err(broken), _)) => Err(broken),
    }
}

async fn greet<E: Env>(
    shard: &Shard<E>,
    link: &Link<E>,
    buffer: &mut Buffer,
) -> Result<Greeting, Broken> {
    let greeting: Greeting = first_message(link, buffer).await?;
    let is_for_us =
        (greeting.cluster, greeting.leader) == (shard.cluster_id(), shard.node.settings.node_id);
    if is_for_us { Ok(greeting) } else { Err(Broken::Stranger) }
}

struct Pipeline<E: Env> {
    shard: Rc<Shard<E>>,
    link: Link<E>,
    follower: Session,
    outflow: Rc<Outflow<E>>,
    /// For epochs that this shard does not lead, and replicas that it does not know. Either its
    /// metadata will catch up, or the follower's will, which then cancels them.
    parked: RefCell<FxHashMap<StreamId, Subscription>>,
}

impl<E: Env> Pipeline<E> {
    async fn write(&self) -> Result<Infallible, Broken> {
        let (env, Outflow { state, has_work, has_room }) = (&self.shard.env, &*self.outflow);
        let is_urgent = || state.borrow().has_urgent_news() || self.link.keepalive_due.get();
        let (mut queue, mut marks_due) = (SendQueue::default(), Duration::ZERO);
        loop {
            has_work.until_true(|| is_urgent() || state.borrow().has_marks()).await;
            if !is_urgent() {
                let wait = marks_due.saturating_sub(env.now());
                let has_waited = wait.is_zero()
                    || self.shard.is_leaving()
                    || within(env, wait, has_work.until_true(is_urgent)).await.is_none();
                if has_waited {
                    marks_due = env.now() + MARKS_EVERY;
                }
            }
            let frame = state.borrow_mut().take_frame();
            has_room.notify();
            if !frame.updates.is_empty() || self.link.keepalive_due.get() {
                pipeline::encode(&frame.updates, &frame.batches, &mut queue);
                self.link.send(&mut queue).await?;
            }
        }
    }

    async fn read(&self, mut buffer: Buffer) -> Result<Infallible, Broken> {
        loop {
            let (requests, _) =
                pipeline::decode::<Requests>(self.link.receive(&mut buffer).await?)?;
            for id in requests.cancellations {
                self.parked.borrow_mut().remove(&id);
                self.outflow.state.borrow_mut().end(id, None);
            }
            for subscription in requests.subscriptions {
                // Each may be answered at once.
                self.outflow
                    .has_room
                    .until_true(|| self.outflow.state.borrow().frame.has_room())
                    .await;
                self.subscribe(subscription)?;
                self.shard.env.yield_if_needed().await;
            }
            for report in requests.reports {
                self.take_report(report)?;
            }
            let unpaid_bytes = std::mem::take(&mut self.outflow.state.borrow_mut().unpaid_bytes);
            if unpaid_bytes > 0 {
                let rate = || self.shard.settings().live.sending_bytes_per_second();
                self.shard.node.throttles.sending.pass(&self.shard.env, unpaid_bytes, rate).await;
            }
            let mut state = self.outflow.state.borrow_mut();
            state.credit_bytes = state.credit_bytes.saturating_add(requests.credit_bytes.into());
            if state.has_urgent_news() {
                self.outflow.has_work.notify();
            }
            if !state.for_disk.is_empty() {
                self.outflow.has_room.notify();
            }
        }
    }

    async fn unpark(&self) -> Result<Infallible, Broken> {
        let mut seen = 0;
        loop {
            seen = self.shard.await_roles_after(seen).await;
            let ids: Vec<_> = self.parked.borrow().keys().copied().collect();
            for id in ids {
                self.outflow
                    .has_room
                    .until_true(|| self.outflow.state.borrow().frame.has_room())
                    .await;
                let subscription = self.parked.borrow_mut().remove(&id);
                subscription.map_or(Ok(()), |subscription| self.subscribe(subscription))?;
                self.shard.env.yield_if_needed().await;
            }
        }
    }

    fn subscribe(&self, subscription: Subscription) -> Result<(), Broken> {
        let Subscription { partition, leader_epoch, tip, report } = subscription;
        let (id, outflow) = (report.stream, &self.outflow);
        let replica = self.shard.replica(partition).ok().filter(|r| r.leads_in(leader_epoch));
        let is_known = |rules: &Leader| rules.has_follower(self.follower.broker);
        let Some(replica) = replica.filter(|it| it.as_leader(is_known) == Ok(true)) else {
            let mut parked = self.parked.borrow_mut();
            parked.insert(id, subscription);
            let (what, count, limit) = ("subscriptions", parked.len(), MAX_PARKED);
            return if count > limit {
                Err(WireError::TooMany { what, count, limit }.into())
            } else {
                Ok(())
            };
        };
        let Ok(log) = replica.bounds() else { return Ok(()) };
        let comparison =
            replica.store.with_epochs(replica.log, |own| own.compare(log.start..log.end, tip));
        let must_restart = match comparison {
            Ok(Comparison::Prefix) => false,
            Ok(Comparison::TooOld) => true,
            Ok(Comparison::Diverges(divergence)) => {
                outflow.state.borrow_mut().frame.updates.push((id, Update::Diverged(divergence)));
                outflow.has_work.notify();
                return Ok(());
            }
            Err(_) => return Ok(()),
        };
        outflow.state.borrow_mut().end(id, None);
        if replica.open_outlet(self.follower, id, Rc::downgrade(outflow)) {
            let mut state = outflow.state.borrow_mut();
            state
                .streams
                .insert(id, Stream { replica, next: tip.end, must_restart, queued: Queued::Not });
            let is_level = tip.end == log.end && !must_restart;
            state.queue(id, if is_level { Queued::ForMarks } else { Queued::ForRecords });
            outflow.has_work.notify();
        }
        self.take_report(report)
    }

    fn take_report(&self, report: Report) -> Result<(), Broken> {
        let Report { stream: id, start, durable_end, compacted_to } = report;
        let replica = match self.outflow.state.borrow().streams.get(&id) {
            Some(stream) if durable_end > stream.next => {
                return Err(WireError::Malformed("it reports records that were never sent").into());
            }
            Some(stream) if !stream.must_restart => stream.replica.clone(),
            Some(_) => return Ok(()),
            None => {
                // The follower will not say it again.
                self.parked.borrow_mut().entry(id).and_modify(|parked| parked.report = report);
                return Ok(());
            }
        };
        // It must not join the ISR while a throttled pipeline has yet to tell it to leave.
        let is_throttled = self.outflow.state.borrow().traffic == Traffic::Moving;
        let limit =
            replica.bounds().ok().filter(|_| is_throttled).map(|log| log.high_watermark + -1);
        let durable_end = limit.map_or(durable_end, |limit| durable_end.min(limit));
        replica.note_progress(
            &self.shard,
            self.follower,
            Progress { start, durable_end, compacted_to },
        );
        Ok(())
    }
}
