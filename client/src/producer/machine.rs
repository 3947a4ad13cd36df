//! A producer without I/O or clock: records and events go in, and requests come out.
//!
//! A lane with something to send waits in the queue of its connection. A connection has only so
//! much in flight, so under load batches grow while their lanes wait. After a fault a lane is
//! parked until fresh metadata arrives, which also paces its retries. Nothing here visits a lane
//! that has no records, except to apply metadata.
//!
//! A broker that has stopped breaks no connection. So a reply that is overdue also brings fresh
//! metadata, and its connection is left as soon as that shows another leader.

use std::collections::{BTreeMap, VecDeque};
use std::mem;
use std::sync::Arc;
use std::time::{Duration, Instant};

use chiplog_core::request::{
    Acks, BrokerDescription, Enlistment, MetadataResponse, ProduceBatch, ProduceRequest,
    ProducerRef, Request, Response, TopicDescription,
};
use chiplog_core::{ErrorCode, PartitionId, ProducerId, Refusal, Timestamp};
use chiplog_net::native::ServerMessage;
use rustc_hash::FxHashMap;

use super::Settings;
use super::batch::Batch;
use super::delivery::{BatchId, Delivery, Ledger};
use super::lane::{Attempt, Lane};
use super::pipeline::{Pipeline, Sent};
use super::request_limit::{RequestLimit, RequestLimits};
use super::topic::{LaneId, Topic};
use crate::any_broker::partition_count;
use crate::client::Located;
use crate::connection::{Greeting, no_reply, request_message};
use crate::network::{Action, Event};
use crate::refresh::{DOUBT_TIME, Need, Refresh};
use crate::routing::{Placement, RouteId, Routes, Sighting, TopicIdentity};
use crate::{Error, ErrorKind, Record, Result};

/// How often time-outs are checked while anything is unsettled.
const TICK: Duration = Duration::from_millis(100);

pub(super) enum Appended {
    /// `wake` is set if there may be something new to send, or a new deadline.
    Yes {
        delivery: Delivery,
        wake: bool,
    },
    UnknownTopic,
    BufferFull,
}

struct Slot {
    lane: Lane,
    placement: Placement,
    is_queued: bool,
    is_parked: bool,
}

pub(super) struct Machine {
    settings: Settings,
    pub(super) ledger: Ledger,
    id: Option<ProducerId>,
    is_fetching_id: bool,
    /// With what its open or next transaction is written as.
    transaction: Option<(Arc<Enlistment>, ProducerRef)>,
    topics: FxHashMap<Arc<str>, Topic>,
    slots: Vec<Slot>,
    routes: Routes,
    request_limits: RequestLimits,
    pipelines: BTreeMap<RouteId, Pipeline>,
    parked: Vec<LaneId>,
    lingering: VecDeque<(Instant, LaneId)>,
    /// Batches below this linger no longer.
    hurried_below: BatchId,
    refresh: Refresh,
    /// For fresh metadata, besides that of parked lanes.
    need: Need,
    next_tick: Option<Instant>,
    actions: Vec<Action>,
}

impl Machine {
    pub(super) fn new(settings: Settings, id: Option<ProducerId>, now: Instant) -> Self {
        Self {
            refresh: Refresh::new(settings.metadata_max_age, now),
            settings,
            ledger: Ledger::default(),
            id,
            is_fetching_id: false,
            transaction: None,
            topics: FxHashMap::default(),
            slots: Vec::new(),
            routes: Routes::default(),
            request_limits: RequestLimits::new(),
            pipelines: BTreeMap::new(),
            parked: Vec::new(),
            lingering: VecDeque::new(),
            hurried_below: 0,
            need: Need::Routine,
            next_tick: None,
            actions: Vec::new(),
        }
    }

    pub(super) fn in_transactions(self, id: Arc<Enlistment>, holder: ProducerRef) -> Self {
        Self { transaction: Some((id, holder)), ..self }
    }

    /// Between transactions, when every batch has its outcome.
    pub(super) fn write_as(&mut self, next: ProducerRef) {
        self.transaction.iter_mut().for_each(|(_, holder)| *holder = next);
    }

    /// Fails every batch, and forgets that any has failed.
    pub(super) fn abandon(&mut self, error: &Error) {
        self.slots.iter_mut().for_each(|slot| slot.lane.abandon(error, &mut self.ledger));
        self.ledger.first_failure = None;
    }

    pub(super) fn append(
        &mut self,
        topic: &str,
        record: &Record<'_>,
        timestamp: Timestamp,
        now: Instant,
    ) -> Result<Appended> {
        let Some(topic) = self.topics.get_mut(topic) else { return Ok(Appended::UnknownTopic) };
        if self.ledger.buffered_bytes >= self.settings.buffer_bytes {
            return Ok(Appended::BufferFull);
        }
        let (id, limits) = (topic.choose_lane(record)?, &self.request_limits);
        topic.check_size(record, limits.smallest).or_else(|_| {
            let leader = self.slots[id].placement.leader.map(|route| self.routes.get(route).broker);
            topic.check_size(record, limits.utmost_for(leader))
        })?;
        let Settings { batch_bytes, compression, .. } = self.settings;
        let limit = topic.batch_limit(batch_bytes, compression, limits.smallest);
        let lane = &mut self.slots[id].lane;
        self.transaction.iter().for_each(|(_, holder)| lane.join_transaction(*holder));
        let (delivery, began_batch) = lane.append(record, timestamp, limit, &mut self.ledger, now);
        if began_batch {
            if !self.settings.linger.is_zero() {
                self.lingering.push_back((now + self.settings.linger, id));
            }
            self.schedule(id, now);
        }
        Ok(Appended::Yes { delivery, wake: began_batch })
    }

    /// Ends the linger of every batch so far, and returns the number of the next.
    pub(super) fn hurry(&mut self, now: Instant) -> BatchId {
        self.hurried_below = self.ledger.next_id();
        while let Some((_, id)) = self.lingering.pop_front() {
            self.schedule(id, now);
        }
        self.hurried_below
    }

    /// Takes in a topic that was just looked up. Records in turn start after partition `turn`.
    pub(super) fn learn(&mut self, name: &str, found: &Located, turn: usize, now: Instant) {
        if self.topics.get(name).is_some_and(|known| known.identity.id != found.topic.id) {
            self.forget(name);
        }
        self.topics.entry(name.into()).or_insert_with_key(|name| Topic {
            name: name.clone(),
            identity: TopicIdentity::new(found.topic.id),
            max_batch_bytes: 0,
            lanes: Vec::new(),
            turn,
        });
        self.update(name, &found.topic, &found.brokers, now);
    }

    pub(super) fn handle(&mut self, event: Event, now: Instant) {
        match event {
            Event::Greeted(Greeting { broker, max_request_bytes }) => {
                self.request_limits.set(broker, RequestLimit(max_request_bytes));
            }
            Event::Message(route, ServerMessage::Reply { correlation, response, .. }) => {
                self.handle_reply(route, correlation, response, now);
            }
            Event::Message(..) | Event::LiveBrokers(_) => {}
            Event::Written(route, correlation) => {
                if let Some(sent) = self.pipelines.get_mut(&route).and_then(|p| p.take(correlation))
                {
                    self.conclude_all(sent, &Attempt::Stored(None), now);
                }
            }
            Event::Closed { route, error, had_opened } => self.lose(route, error, had_opened, now),
            Event::Metadata(result) => {
                self.refresh.finish(result.as_ref().map_or(0, partition_count), now);
                self.need = Need::Routine;
                match result {
                    Ok(metadata) => self.handle_metadata(&metadata, now),
                    Err(error) => tracing::debug!(%error, "no fresh metadata"),
                }
            }
            Event::ProducerId(result) => {
                self.is_fetching_id = false;
                self.id = result.ok().or(self.id);
            }
        }
    }

    /// Moves what is to be done into `actions`, and returns when to call again at the latest.
    pub(super) fn poll(&mut self, now: Instant, actions: &mut Vec<Action>) -> Option<Instant> {
        while let Some((_, id)) = self.lingering.pop_front_if(|(until, _)| *until <= now) {
            self.schedule(id, now);
        }
        if self.next_tick.take_if(|tick| *tick <= now).is_some() {
            self.check_time_outs(now);
        }
        let has_work = |(_, pipeline): &(&RouteId, &Pipeline)| pipeline.can_send();
        while let Some((&route, _)) = self.pipelines.iter().find(has_work) {
            self.send_requests(route, now);
        }
        let need = if self.parked.is_empty() { self.need } else { Need::Fault };
        if self.refresh.start_if_due(need, now) {
            let names = self.topics.keys().map(|name| name.to_string());
            self.actions.push(Action::FetchMetadata(names.collect()));
        }
        if self.ledger.buffered_bytes > 0 {
            self.next_tick.get_or_insert(now + TICK);
        }
        actions.append(&mut self.actions);
        let linger = self.lingering.front().map(|(until, _)| *until);
        [linger, self.next_tick, self.refresh.due(need)].into_iter().flatten().min()
    }

    fn has_lingered(&self, now: Instant) -> impl Fn(&Batch) -> bool + use<> {
        let (hurried_below, linger) = (self.hurried_below, self.settings.linger);
        move |batch| {
            batch.promise.id < hurried_below || now.saturating_duration_since(batch.begun) >= linger
        }
    }

    /// Puts a lane where it has to wait, if it has something to send.
    fn schedule(&mut self, id: LaneId, now: Instant) {
        let has_lingered = self.has_lingered(now);
        let slot = &mut self.slots[id];
        if slot.is_queued || slot.is_parked || slot.lane.is_empty() {
            return;
        }
        if let Some(producer) = self.id {
            slot.lane.offer_id(producer);
        }
        match slot.placement.leader {
            _ if slot.lane.needs_new_id() => {
                if !mem::replace(&mut self.is_fetching_id, true) {
                    self.actions.push(Action::FetchProducerId);
                }
                self.park(id);
            }
            None => {
                slot.lane.last_error = Some(Error::no_leader());
                self.park(id);
            }
            Some(route) if slot.lane.sendable(has_lingered).is_some() => {
                slot.is_queued = true;
                self.pipelines.entry(route).or_default().ready.push_back(id);
            }
            Some(_) => {}
        }
    }

    fn park(&mut self, id: LaneId) {
        if !mem::replace(&mut self.slots[id].is_parked, true) {
            self.parked.push(id);
        }
    }

    fn send_requests(&mut self, route: RouteId, now: Instant) {
        let has_lingered = self.has_lingered(now);
        let (limits, broker) = (&self.request_limits, self.routes.get(route).broker);
        let (safe, utmost) = (limits.safe_for(broker), limits.utmost_for(Some(broker)));
        let (mut sent, mut batches) = (Sent::new(now), Vec::new());
        while let Some(id) = self.pipelines.get_mut(&route).and_then(|it| it.next_lane(&sent)) {
            let slot = &mut self.slots[id];
            slot.is_queued = false;
            slot.lane.expire(self.settings.delivery_timeout, &mut self.ledger, now);
            if slot.placement.leader == Some(route)
                && !slot.is_parked
                && let Some(place) = slot.lane.sendable(&has_lingered)
            {
                let (batch, bytes) = slot.lane.send(place, self.settings.compression, now);
                let partition = slot.lane.partition;
                // Compression, or a limit that has fallen, can do this to records that were taken.
                if bytes.len() > utmost.room_for(1) {
                    let error = utmost.refuse(bytes.len());
                    let attempt = Attempt::Failed { error, may_be_stored: false, may_retry: false };
                    self.conclude(id, batch, attempt, now);
                    continue;
                }
                if !sent.has_room(bytes.len(), safe) {
                    let full = mem::replace(&mut sent, Sent::new(now));
                    self.launch(route, full, mem::take(&mut batches));
                }
                sent.add(id, batch, bytes.len());
                batches.push(ProduceBatch { partition, bytes });
            }
            self.schedule(id, now);
        }
        self.launch(route, sent, batches);
    }

    fn launch(&mut self, route: RouteId, sent: Sent, batches: Vec<ProduceBatch>) {
        if !batches.is_empty() {
            let correlation = self.pipelines.entry(route).or_default().launch(sent);
            let transaction = self.transaction.as_ref().map(|(id, _)| id.clone());
            let request =
                Request::Produce(ProduceRequest { acks: self.settings.acks, transaction, batches });
            let message = request_message(correlation, request);
            self.actions.push(Action::Send(route, self.routes.get(route).clone(), message));
        }
    }

    fn handle_reply(&mut self, route: RouteId, correlation: u32, reply: Response, now: Instant) {
        let Some(sent) = self.pipelines.get_mut(&route).and_then(|it| it.take(correlation)) else {
            return;
        };
        match reply {
            Response::Produce(outcomes) if outcomes.len() == sent.batches.len() => {
                for ((lane, batch), outcome) in sent.batches.into_iter().zip(outcomes) {
                    let attempt =
                        outcome.result.map_or_else(refused, |at| Attempt::Stored(Some(at)));
                    self.conclude(lane, batch, attempt, now);
                }
            }
            Response::Refused(refusal) => self.conclude_all(sent, &refused(refusal), now),
            _ => {
                let error = Error::unexpected_reply();
                let attempt = Attempt::Failed { error, may_be_stored: true, may_retry: false };
                self.conclude_all(sent, &attempt, now);
            }
        }
    }

    fn conclude_all(&mut self, sent: Sent, attempt: &Attempt, now: Instant) {
        for (lane, batch) in sent.batches {
            self.conclude(lane, batch, attempt.clone(), now);
        }
    }

    fn conclude(&mut self, id: LaneId, batch: BatchId, attempt: Attempt, now: Instant) {
        if self.slots[id].lane.conclude(batch, attempt, &mut self.ledger, now) {
            self.park(id);
        }
        self.schedule(id, now);
    }

    fn lose(&mut self, route: RouteId, error: Error, had_opened: bool, now: Instant) {
        // Its broker may come back with other shards.
        self.need = Need::Fault;
        let Some(pipeline) = self.pipelines.remove(&route) else { return };
        for &id in &pipeline.ready {
            self.slots[id].is_queued = false;
            self.slots[id].lane.last_error = Some(error.clone());
            self.park(id);
        }
        let may_retry = !had_opened || self.settings.acks != Acks::None;
        let attempt = Attempt::Failed { error, may_be_stored: had_opened, may_retry };
        for sent in pipeline.into_unanswered() {
            self.conclude_all(sent, &attempt, now);
        }
    }

    fn leave(&mut self, route: RouteId, error: Error, now: Instant) {
        self.actions.push(Action::Close(route));
        self.lose(route, error, true, now);
    }

    /// A former leader that still runs answers at once, so only a silent one is left.
    fn leave_former_leaders(&mut self, now: Instant) {
        let is_former = |(route, pipeline): &(&RouteId, &Pipeline)| {
            pipeline.is_owed_for(DOUBT_TIME, now)
                && pipeline.lanes().any(|id| self.slots[id].placement.leader != Some(**route))
        };
        let former: Vec<_> = self.pipelines.iter().filter(is_former).map(|(id, _)| *id).collect();
        for route in former {
            let address = &self.routes.get(route).address;
            let cause = format!("{address} ceased to lead, and did not reply");
            self.leave(route, Error::new(ErrorKind::Connection, cause), now);
        }
    }

    fn check_time_outs(&mut self, now: Instant) {
        let timeout = self.settings.request_timeout.min(self.settings.delivery_timeout);
        let is_silent = |(_, it): &(&RouteId, &Pipeline)| it.is_owed_for(timeout, now);
        while let Some((&route, _)) = self.pipelines.iter().find(is_silent) {
            self.leave(route, no_reply(&self.routes.get(route).address, timeout), now);
        }
        if self.pipelines.values().any(|pipeline| pipeline.is_owed_for(DOUBT_TIME, now)) {
            self.need = self.need.max(Need::Doubt);
        }
        self.parked.retain(|&id| {
            let slot = &mut self.slots[id];
            slot.lane.expire(self.settings.delivery_timeout, &mut self.ledger, now);
            slot.is_parked = !slot.lane.is_empty();
            slot.is_parked
        });
    }

    fn handle_metadata(&mut self, metadata: &MetadataResponse, now: Instant) {
        for outcome in &metadata.topics {
            let Some(topic) = self.topics.get_mut(outcome.name.as_str()) else { continue };
            match topic.identity.judge(outcome, &metadata.brokers, now) {
                Sighting::Present(found) => {
                    self.update(&outcome.name, found, &metadata.brokers, now)
                }
                Sighting::Deleted => self.forget(&outcome.name),
                Sighting::Unsure => self.need = Need::Doubt,
            }
        }
        self.leave_former_leaders(now);
        for id in mem::take(&mut self.parked) {
            self.slots[id].is_parked = false;
            self.schedule(id, now);
        }
    }

    fn update(
        &mut self,
        name: &str,
        found: &TopicDescription,
        brokers: &[BrokerDescription],
        now: Instant,
    ) {
        let topic = self.topics.get_mut(name).expect("the caller knows the topic");
        topic.max_batch_bytes = found.max_batch_bytes as usize;
        let mut moved = Vec::new();
        for (index, partition) in found.partitions.iter().enumerate() {
            let known = topic.lanes.get(index).copied();
            let mut placement = known.map(|id| self.slots[id].placement).unwrap_or_default();
            placement.update(partition, brokers, None, &mut self.routes);
            match known {
                Some(id) if self.slots[id].placement == placement => {}
                Some(id) => {
                    self.slots[id].placement = placement;
                    self.slots[id].lane.shut_window();
                    moved.push(id);
                }
                None => {
                    let partition = PartitionId { topic: found.id, index: index as u32 };
                    let lane = Lane::new(topic.name.clone(), partition, self.id);
                    topic.lanes.push(self.slots.len());
                    self.slots.push(Slot { lane, placement, is_queued: false, is_parked: false });
                }
            }
        }
        moved.into_iter().for_each(|id| self.schedule(id, now));
    }

    fn forget(&mut self, name: &str) {
        for id in self.topics.remove(name).into_iter().flat_map(|topic| topic.lanes) {
            self.slots[id].lane.abandon(&Error::topic_deleted(), &mut self.ledger);
        }
    }

    #[cfg(test)]
    pub(super) fn lane(&mut self, id: LaneId) -> &mut Lane {
        &mut self.slots[id].lane
    }
}

fn refused(refusal: Refusal) -> Attempt {
    Attempt::Failed {
        may_be_stored: matches!(
            refusal.code,
            ErrorCode::NotLeaderOrFollower
                | ErrorCode::NotEnoughReplicasAfterAppend
                | ErrorCode::RequestTimedOut
                | ErrorCode::StorageError
                | ErrorCode::Unknown
        ),
        may_retry: refusal.code.is_retriable(),
        error: Error::refused(refusal),
    }
}
