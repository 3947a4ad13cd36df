//! A consumer without I/O or clock: events go in, and records and requests come out.
//!
//! A partition has one position, that of the next record to hand out. Every subscription starts
//! there under a new token, and pushes with an older token are dropped, so no reconnect or seek
//! can skip or repeat a record. The caller gives an event only when all before it is read.

use std::collections::{BTreeMap, VecDeque};
use std::mem;
use std::sync::Arc;
use std::time::{Duration, Instant};

use chiplog_core::request::{
    BrokerDescription, MAX_PARTITIONS_PER_REQUEST, MetadataResponse, TopicDescription,
};
use chiplog_core::{LeaderEpoch, Offset, PartitionId};
use chiplog_net::native::{ClientMessage, Pushed, ServerMessage, Subscription};
use rustc_hash::FxHashMap;

use super::assignment::{Assignment, State};
use super::roll_call::RollCall;
use super::run::Run;
use crate::any_broker::partition_count;
use crate::client::Located;
use crate::network::{Action, Event};
use crate::refresh::{Need, Refresh};
use crate::routing::{RouteId, Routes, Sighting, TopicIdentity};
use crate::{ClientBuilder, ConsumedRecord, Error, ErrorKind, Isolation, Result};

struct Topic {
    identity: TopicIdentity,
    /// If the whole topic is assigned, how many partitions it is known to have.
    followed_count: Option<u32>,
}

/// What is yet to be sent on a connection.
#[derive(Default)]
struct Outbox {
    credit_bytes: u64,
    unsubscribe: Vec<PartitionId>,
    subscribe: Vec<Subscription>,
}

pub(super) struct Machine {
    window_bytes: u32,
    patience: Duration,
    rack: Option<String>,
    isolation: Isolation,
    topics: BTreeMap<Arc<str>, Topic>,
    assignments: FxHashMap<PartitionId, Assignment>,
    routes: Routes,
    /// One for each open connection.
    outboxes: BTreeMap<RouteId, Outbox>,
    last_token: u32,
    refresh: Refresh,
    need: Need,
    roll_call: RollCall,
    /// When to look whether the followers that failed can be read from again.
    detours_end: Option<Instant>,
    runs: VecDeque<(PartitionId, u32, Run)>,
    errors: VecDeque<Error>,
}

impl Machine {
    pub(super) fn new(client: &ClientBuilder, window_bytes: u32, now: Instant) -> Self {
        Self {
            window_bytes,
            patience: client.request_timeout,
            rack: client.rack.clone(),
            isolation: client.isolation,
            topics: BTreeMap::new(),
            assignments: FxHashMap::default(),
            routes: Routes::default(),
            outboxes: BTreeMap::new(),
            last_token: 0,
            refresh: Refresh::new(client.metadata_max_age, now),
            need: Need::Routine,
            roll_call: RollCall::new(now),
            detours_end: None,
            runs: VecDeque::new(),
            errors: VecDeque::new(),
        }
    }

    pub(super) fn assign(
        &mut self,
        name: &str,
        found: &Located,
        offsets: &[(u32, Offset)],
        is_whole_topic: bool,
        now: Instant,
    ) {
        if self.topics.get(name).is_some_and(|known| known.identity.id != found.topic.id) {
            self.forget(name);
        }
        let name = Arc::<str>::from(name);
        let new = || Topic { identity: TopicIdentity::new(found.topic.id), followed_count: None };
        let topic = self.topics.entry(name.clone()).or_insert_with(new);
        if is_whole_topic {
            topic.followed_count = Some(offsets.len() as u32);
        }
        for &(index, position) in offsets {
            let id = PartitionId { topic: found.topic.id, index };
            self.add(&name, id, position);
            self.follow(id, &found.topic, &found.brokers, now);
        }
    }

    /// Like `assign`, where the epoch of the record before an offset may be known.
    pub(super) fn resume(
        &mut self,
        name: &str,
        found: &Located,
        starts: &[(u32, Offset, Option<LeaderEpoch>)],
        now: Instant,
    ) {
        self.assign(name, found, &[], false, now);
        let name = Arc::<str>::from(name);
        for &(index, position, last_read) in starts {
            let id = PartitionId { topic: found.topic.id, index };
            self.add(&name, id, position);
            self.assignments.entry(id).and_modify(|it| it.last_read = last_read);
            self.follow(id, &found.topic, &found.brokers, now);
        }
    }

    pub(super) fn last_read(&self, name: &str, index: u32) -> Option<LeaderEpoch> {
        self.assignments.get(&self.id_of(name, index)?)?.last_read
    }

    /// They were about a position that no longer counts.
    fn drop_errors(&mut self, name: &str, index: u32) {
        self.errors.retain(|error| {
            error.partition().is_none_or(|it| (&*it.topic, it.partition) != (name, index))
        });
    }

    pub(super) fn unassign(&mut self, name: &str, index: u32) {
        self.drop_errors(name, index);
        if let Some(id) = self.id_of(name, index) {
            self.end_subscription(id, State::Stopped);
            self.assignments.remove(&id);
        }
    }

    /// A partition's position and high watermark.
    pub(super) fn progress(&self, name: &str, index: u32) -> Option<(Offset, Option<Offset>)> {
        let assignment = self.assignments.get(&self.id_of(name, index)?)?;
        Some((assignment.position, assignment.high_watermark))
    }

    pub(super) fn next_record(&mut self) -> Option<Result<ConsumedRecord>> {
        while let Some((id, token, run)) = self.runs.front_mut() {
            let id = *id;
            if let Some(assignment) = self.assignments.get_mut(&id).filter(|it| it.holds(*token)) {
                match run.next_from(assignment.position) {
                    Ok(None) if run.end > assignment.position => {
                        (assignment.position, assignment.last_read) = (run.end, Some(run.epoch));
                    }
                    Ok(None) => {}
                    Ok(Some(record)) => {
                        assignment.position = record.offset + 1;
                        assignment.last_read = Some(run.epoch);
                        return Some(Ok(ConsumedRecord {
                            topic: assignment.topic.clone(),
                            partition: id.index,
                            offset: record.offset.0,
                            timestamp: record.timestamp.0,
                            key: record.key,
                            value: record.value,
                            headers: record.headers,
                        }));
                    }
                    Err(damage) => {
                        let cause = format!("at offset {}, {damage}", assignment.position);
                        self.stop(id, Error::new(ErrorKind::Corrupt, cause));
                    }
                }
            }
            self.runs.pop_front();
        }
        self.errors.pop_front().map(Err)
    }

    pub(super) fn handle(&mut self, event: Event, now: Instant) {
        match event {
            Event::Message(route, ServerMessage::Push(pushes)) => {
                self.roll_call.hear(self.routes.get(route).broker);
                pushes.into_iter().for_each(|push| self.handle_push(route, push, now));
            }
            Event::Closed { route, error, .. } => {
                self.outboxes.remove(&route);
                for assignment in self.assignments.values_mut() {
                    if assignment.route() == Some(route) {
                        self.detours_end = assignment.wait(error.clone(), now).or(self.detours_end);
                        self.need = Need::Fault;
                    }
                }
            }
            Event::LiveBrokers(live) => {
                if self.roll_call.finish(live.as_deref()) {
                    self.need = Need::Fault;
                }
            }
            Event::Metadata(metadata) => {
                self.refresh.finish(metadata.as_ref().map_or(0, partition_count), now);
                self.report_lasting_trouble(now);
                if let Ok(metadata) = metadata {
                    self.handle_metadata(&metadata, now);
                }
            }
            Event::Greeted(_) | Event::Message(..) | Event::Written(..) | Event::ProducerId(_) => {}
        }
    }

    /// Passes on what is to be done, and returns when to call again at the latest.
    pub(super) fn poll(&mut self, now: Instant, mut act: impl FnMut(Action)) -> Option<Instant> {
        for (&id, outbox) in &mut self.outboxes {
            let mut send = |message| act(Action::Send(id, self.routes.get(id).clone(), message));
            for part in mem::take(&mut outbox.unsubscribe).chunks(MAX_PARTITIONS_PER_REQUEST) {
                send(ClientMessage::Unsubscribe(part.to_vec()));
            }
            // In lumps, so that a trickle of records is not answered with a trickle of credit.
            if outbox.credit_bytes > u64::from(self.window_bytes / 4) {
                let bytes = mem::take(&mut outbox.credit_bytes).try_into().unwrap_or(u32::MAX);
                send(ClientMessage::Credit { bytes });
            }
            for part in mem::take(&mut outbox.subscribe).chunks(MAX_PARTITIONS_PER_REQUEST) {
                send(ClientMessage::Subscribe(part.to_vec()));
            }
        }
        if self.roll_call.start_if_due(now) {
            act(Action::FetchLiveBrokers);
        }
        if self.detours_end.take_if(|end| *end <= now).is_some() {
            self.need = self.need.max(Need::Doubt);
        }
        if self.refresh.start_if_due(self.need, now) {
            act(Action::FetchMetadata(self.topics.keys().map(|name| name.to_string()).collect()));
        }
        [self.refresh.due(self.need), self.roll_call.due(), self.detours_end]
            .into_iter()
            .flatten()
            .min()
    }

    fn handle_push(&mut self, route: RouteId, push: Pushed, now: Instant) {
        // Credit comes back for stale pushes too, or seeking would shrink the window for good.
        if let (Some(outbox), Ok(fetched)) = (self.outboxes.get_mut(&route), &push.result) {
            outbox.credit_bytes += fetched.batches.iter().map(|run| run.len() as u64).sum::<u64>();
        }
        let id = push.partition;
        let Some(assignment) = self.assignments.get_mut(&id).filter(|it| it.holds(push.token))
        else {
            return;
        };
        match push.result.map_err(Error::refused) {
            Ok(fetched) => {
                assignment.high_watermark = Some(fetched.high_watermark);
                // An empty first push proves little: reading the records may fail yet again.
                if !fetched.batches.is_empty() || assignment.position >= fetched.high_watermark {
                    assignment.trouble = None;
                }
                self.runs.push_back((id, push.token, Run::new(fetched.batches)));
            }
            // Only the leader's word stops a partition: a follower may hold less, or hold it badly.
            Err(error) if error.is_retriable() || assignment.is_at_follower() => {
                self.detours_end = assignment.wait(error, now).or(self.detours_end);
                self.need = Need::Fault;
            }
            Err(error) if error.kind() == ErrorKind::LogTruncated => {
                let note = format!(
                    "records before offset {} were read and are now lost, so read again from an \
                     earlier offset or time",
                    assignment.position
                );
                self.stop(id, error.with_note(note));
            }
            Err(error) => self.stop(id, error),
        }
    }

    fn handle_metadata(&mut self, metadata: &MetadataResponse, now: Instant) {
        self.need = Need::Routine;
        for outcome in &metadata.topics {
            let Some(topic) = self.topics.get_mut(outcome.name.as_str()) else { continue };
            match topic.identity.judge(outcome, &metadata.brokers, now) {
                Sighting::Present(found) => {
                    let (name, count) =
                        (outcome.name.as_str().into(), found.partitions.len() as u32);
                    let known = topic.followed_count.unwrap_or(u32::MAX);
                    topic.followed_count = topic.followed_count.map(|known| known.max(count));
                    for index in 0..count {
                        let id = PartitionId { topic: found.id, index };
                        if index >= known && !self.assignments.contains_key(&id) {
                            self.add(&name, id, Offset(0));
                        }
                        self.follow(id, found, &metadata.brokers, now);
                    }
                }
                Sighting::Deleted => {
                    self.forget(&outcome.name);
                    let context = format_args!("topic {:?}", outcome.name);
                    self.errors.push_back(Error::topic_deleted().within(context));
                }
                Sighting::Unsure => self.need = self.need.max(Need::Doubt),
            }
        }
        self.roll_call.watch_none();
        for assignment in self.assignments.values_mut() {
            if assignment.state == State::Waiting {
                assignment.trouble.get_or_insert_with(|| (now, Error::no_leader()));
                self.need = Need::Fault;
            } else if let Some(route) = assignment.route()
                && assignment.placement.is_replicated
            {
                self.roll_call.watch(self.routes.get(route).broker);
            }
        }
    }

    /// One error stands for all, or a dead broker would give one for each of its partitions.
    fn report_lasting_trouble(&mut self, now: Instant) {
        let mut first = None;
        for (id, assignment) in &mut self.assignments {
            if let (State::Waiting, Some((since, error))) =
                (assignment.state, &mut assignment.trouble)
                && now >= *since + self.patience
            {
                *since = now;
                first
                    .get_or_insert_with(|| error.clone().in_partition(&assignment.topic, id.index));
            }
        }
        let context = format_args!("unable to read for {:?}", self.patience);
        self.errors.extend(first.map(|error| error.timed_out(context)));
    }

    fn add(&mut self, name: &Arc<str>, id: PartitionId, position: Offset) {
        self.drop_errors(name, id.index);
        self.end_subscription(id, State::Stopped);
        let placement = self.assignments.get(&id).map(|known| known.placement).unwrap_or_default();
        self.assignments.insert(id, Assignment::new(name.clone(), position, placement));
    }

    /// Subscribes a partition where it should be read, unless it is read there already.
    fn follow(
        &mut self,
        id: PartitionId,
        topic: &TopicDescription,
        brokers: &[BrokerDescription],
        now: Instant,
    ) {
        let Some(assignment) = self.assignments.get_mut(&id) else { return };
        let partition = &topic.partitions[id.index as usize];
        assignment.placement.update(partition, brokers, self.rack.as_deref(), &mut self.routes);
        let (offset, epochs) = (assignment.position, assignment.epochs());
        let placement = assignment.placement;
        match assignment.source(now) {
            _ if assignment.state == State::Stopped => {}
            None => {
                self.end_subscription(id, State::Waiting);
                self.need = Need::Fault;
            }
            Some(route) if assignment.route() == Some(route) => {}
            Some(route) => {
                self.last_token = self.last_token.wrapping_add(1);
                let (token, credit_bytes) = (self.last_token, self.window_bytes.into());
                let follower_in = (placement.leader != Some(route)).then_some(placement.epoch);
                self.end_subscription(id, State::Subscribed { route, token, follower_in });
                let outbox = self.outboxes.entry(route);
                let outbox = outbox.or_insert_with(|| Outbox { credit_bytes, ..Outbox::default() });
                outbox.subscribe.push(Subscription {
                    partition: id,
                    offset,
                    token,
                    epochs,
                    isolation: self.isolation,
                });
                if placement.is_replicated {
                    self.roll_call.watch(self.routes.get(route).broker);
                }
            }
        }
    }

    fn end_subscription(&mut self, id: PartitionId, next: State) {
        if let Some(assignment) = self.assignments.get_mut(&id)
            && let State::Subscribed { route, .. } = mem::replace(&mut assignment.state, next)
            && let Some(outbox) = self.outboxes.get_mut(&route)
        {
            outbox.unsubscribe.push(id);
        }
    }

    fn stop(&mut self, id: PartitionId, error: Error) {
        self.end_subscription(id, State::Stopped);
        self.errors.push_back(error.in_partition(&self.assignments[&id].topic, id.index));
    }

    /// The brokers end a deleted topic's subscriptions themselves.
    fn forget(&mut self, name: &str) {
        if let Some(topic) = self.topics.remove(name) {
            self.assignments.retain(|id, _| id.topic != topic.identity.id);
        }
    }

    fn id_of(&self, name: &str, index: u32) -> Option<PartitionId> {
        Some(PartitionId { topic: self.topics.get(name)?.identity.id, index })
    }
}
