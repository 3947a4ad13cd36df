//! One producer: makes records as they fall due, and keeps five requests in flight to each leader.

use std::collections::{BTreeMap, VecDeque};
use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::{Duration, Instant, SystemTime};

use chiplog_client::Acks;
use chiplog_core::{ProducerId, Timestamp};
use chiplog_net::kafka::ResponseError;
use chiplog_net::kafka::messages::produce_request::{PartitionProduceData, TopicProduceData};
use chiplog_net::kafka::messages::{ApiVersionsRequest, ProduceRequest, ProduceResponse};
use chiplog_net::security::ClientSecurity;
use tokio::time::{MissedTickBehavior, interval, sleep};

use super::accumulator::{Accumulator, MAX_IN_FLIGHT, Outcome, Rules};
use super::connection::Connection;
use super::router::Router;
use super::{
    KafkaError, KafkaOptions, RETRY_PAUSE, Result, SUSPICIOUS_SILENCE, TICK, millis, topic_name,
};
use crate::check::Sequences;
use crate::crew::Findings;
use crate::pacing::{Pacer, Timeline};
use crate::payload::{Destination, Payloads, Stamp};
use crate::run::Run;
use crate::worker::{self, STRAGGLER_TIME};
use crate::{BenchError, Rate, Spread};

const DELIVERY_TIMEOUT: Duration = Duration::from_secs(120);
/// A batch's header, and what a record adds to its value.
const FRAMING_BYTES: usize = 128;

/// The way to one leader.
struct Link {
    connection: Connection,
    /// The partitions of each request, in order of their index.
    in_flight: VecDeque<Vec<u32>>,
    /// Since when a reply has been awaited.
    silent_since: Instant,
    paused_until_ns: u64,
}

impl Link {
    fn new(connection: Connection) -> Self {
        let silent_since = Instant::now();
        Self { connection, in_flight: VecDeque::new(), silent_since, paused_until_ns: 0 }
    }
}

pub(super) struct Producer {
    run: Arc<Run>,
    thread: usize,
    request_timeout: Duration,
    security: ClientSecurity,
    router: Router,
    links: BTreeMap<i32, Link>,
    accumulator: Accumulator,
    next_sequence: u64,
    acked: Sequences,
    first_failure: Option<String>,
    last_setback: Option<KafkaError>,
}

impl Producer {
    /// Returns once it has tried to connect to each leader.
    pub(super) async fn start(
        run: Arc<Run>,
        thread: usize,
        options: &KafkaOptions,
        router: Router,
        id: ProducerId,
    ) -> Self {
        let workload = &run.workload;
        let batch_bytes = workload.batch_bytes.min(run.max_batch_bytes);
        let fills_batches = workload.rate == Rate::Max && workload.spread() == Spread::Batch;
        let rules = Rules {
            producer: (workload.acks != Acks::None).then_some(id),
            compression: workload.compression,
            linger_ns: workload.linger().as_nanos().try_into().unwrap_or(u64::MAX),
            batch_bytes,
            reserved_bytes: if fills_batches {
                batch_bytes
            } else {
                workload.record_bytes + FRAMING_BYTES
            },
            buffer_bytes: workload.buffer_bytes(),
        };
        let mut producer = Self {
            thread,
            request_timeout: options.request_timeout,
            security: options.security.clone(),
            router,
            links: BTreeMap::new(),
            accumulator: Accumulator::new(rules, run.topics.partitions()),
            next_sequence: 0,
            acked: Sequences::default(),
            first_failure: None,
            last_setback: None,
            run,
        };
        producer.follow_routes();
        for link in producer.links.values_mut() {
            let hello = ApiVersionsRequest::default();
            if link.connection.call(&hello, options.request_timeout).await.is_err() {
                *link = Link::new(link.connection.renewed());
            }
        }
        producer
    }

    pub(super) async fn produce(
        mut self,
        index: usize,
    ) -> std::result::Result<Findings, BenchError> {
        let run = self.run.clone();
        let timeline = run.timeline.wait().await;
        let pacer = Pacer::of(&run, index)?;
        tokio::select! {
            biased;
            sent = self.send_all(index, &pacer, timeline) => sent?,
            () = timeline.outlast(STRAGGLER_TIME) => {}
        }
        worker::end_producer(&run, self.thread, &pacer, self.next_sequence, timeline);
        if !self.accumulator.is_empty() {
            self.note_time_out();
        }
        let Self { acked, first_failure, .. } = self;
        Ok(Findings { acked: vec![(index, acked)], first_failure, ..Findings::default() })
    }

    async fn send_all(
        &mut self,
        index: usize,
        pacer: &Pacer,
        timeline: &Timeline,
    ) -> std::result::Result<(), BenchError> {
        let run = self.run.clone();
        let mut payloads = Payloads::new(&run, index);
        let (mut due, mut has_ended) = (pin!(pacer.wait(0, timeline)), false);
        let mut tick = interval(TICK);
        tick.set_missed_tick_behavior(MissedTickBehavior::Skip);
        while !(has_ended && self.accumulator.is_empty()) {
            let takes_more = !has_ended && self.accumulator.has_room();
            let pause = self.send_ready(takes_more, timeline)?;
            let (links, acks) = (&mut self.links, run.workload.acks);
            tokio::select! {
                biased;
                _ = tick.tick() => self.look_for_trouble(timeline),
                () = self.router.changed() => self.follow_routes(),
                (leader, reply) = poll_fn(|cx| poll_links(links, acks, cx)) => {
                    self.take_reply(leader, reply, timeline);
                }
                due_ns = &mut due, if takes_more => match due_ns? {
                    Some(due_ns) => {
                        self.make_records(index, due_ns, &mut payloads, pacer, timeline);
                        due.set(pacer.wait(self.next_sequence, timeline));
                        if run.workload.rate == Rate::Max {
                            // It never waits for the clock, and the thread has other tasks.
                            tokio::task::yield_now().await;
                        }
                    }
                    None => has_ended = true,
                },
                () = async { sleep(pause.unwrap_or_default()).await }, if pause.is_some() => {}
            }
        }
        Ok(())
    }

    /// Makes the record that is due, and all after it that are due and have room.
    fn make_records(
        &mut self,
        index: usize,
        first_due_ns: u64,
        payloads: &mut Payloads,
        pacer: &Pacer,
        timeline: &Timeline,
    ) {
        let wall_time = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        let now = (timeline.now_ns(), Timestamp(wall_time.as_millis() as i64));
        let (first_sequence, mut next) = (self.next_sequence, Some(first_due_ns));
        while let Some(due_ns) = next {
            let sequence = self.next_sequence;
            let stamp = Stamp { run: self.run.id, producer: index as u32, sequence, due_ns };
            let (value, destination) = payloads.make(stamp);
            let (partition, key) = match &destination {
                Destination::Partition(partition) => (*partition, None),
                Destination::Key(topic, key) => {
                    let (_, numbers) = &self.run.topics.all()[*topic];
                    let hash = murmur2::murmur2(key, murmur2::KAFKA_SEED) & 0x7fff_ffff;
                    (numbers.start + hash % numbers.len() as u32, Some(&key[..]))
                }
            };
            self.accumulator.push(partition, (key, value), (sequence, due_ns), now);
            self.next_sequence += 1;
            next =
                pacer.overdue(self.next_sequence, timeline).filter(|_| self.accumulator.has_room());
        }
        self.run.meters.of(self.thread).counts.sent += self.next_sequence - first_sequence;
    }

    /// Queues every request that may go. Returns how long it is until time alone frees another.
    fn send_ready(&mut self, may_linger: bool, timeline: &Timeline) -> Result<Option<Duration>> {
        let (now_ns, mut wake_ns) = (timeline.now_ns(), None::<u64>);
        let acks = match self.run.workload.acks {
            Acks::None => 0,
            Acks::Leader => 1,
            Acks::All => -1,
        };
        for (leader, link) in &mut self.links {
            while link.in_flight.len() < MAX_IN_FLIGHT
                && let Some(ready_ns) = self.accumulator.ready_ns(*leader)
            {
                let ready_ns = link.paused_until_ns.max(if may_linger { ready_ns } else { 0 });
                if ready_ns > now_ns {
                    wake_ns = Some(wake_ns.map_or(ready_ns, |it| it.min(ready_ns)));
                    break;
                }
                let mut batches = self.accumulator.drain(*leader);
                if batches.is_empty() {
                    break;
                }
                batches.sort_unstable_by_key(|(partition, _)| *partition);
                if link.in_flight.is_empty() {
                    link.silent_since = Instant::now();
                }
                link.in_flight.push_back(batches.iter().map(|(partition, _)| *partition).collect());
                let data = |index, batch| {
                    PartitionProduceData::default().with_index(index).with_records(Some(batch))
                };
                let topics = self.run.topics.group(batches, data).map(|(name, data)| {
                    TopicProduceData::default()
                        .with_name(topic_name(name))
                        .with_partition_data(data)
                });
                let request = ProduceRequest::default()
                    .with_acks(acks)
                    .with_timeout_ms(millis(self.request_timeout))
                    .with_topic_data(topics.collect());
                link.connection.queue(&request)?;
            }
        }
        Ok(wake_ns.map(|wake_ns| Duration::from_nanos(wake_ns - now_ns)))
    }

    /// `None` stands for a request at `acks=0` that has been written.
    fn take_reply(
        &mut self,
        leader: i32,
        reply: Result<Option<ProduceResponse>>,
        timeline: &Timeline,
    ) {
        let reply = match reply {
            Ok(reply) => reply,
            Err(error) => return self.reconnect(leader, error, timeline),
        };
        let (now_ns, link) = (timeline.now_ns(), self.links.get_mut(&leader).expect("it replied"));
        let partitions = link.in_flight.pop_front().expect("only a busy link is polled");
        link.silent_since = Instant::now();
        let unanswered = if reply.is_some() { Outcome::Retry } else { Outcome::Acked };
        let mut outcomes = vec![(unanswered, None); partitions.len()];
        for topic in reply.iter().flat_map(|it| &it.responses) {
            for result in &topic.partition_responses {
                if let Some(number) = self.run.topics.number(&topic.name, result.index)
                    && let Ok(place) = partitions.binary_search(&number)
                {
                    outcomes[place] = (outcome_of(result.error_code), Some(result));
                }
            }
        }
        let mut meter = self.run.meters.of(self.thread);
        for (partition, (outcome, result)) in partitions.into_iter().zip(outcomes) {
            if outcome != Outcome::Acked {
                link.paused_until_ns = now_ns + RETRY_PAUSE.as_nanos() as u64;
                self.router.doubt();
                let error = result.and_then(|result| {
                    let (topic, index) = self.run.topics.locate(partition);
                    let context = format_args!("{topic}-{index}");
                    KafkaError::check(result.error_code, result.error_message.as_ref(), context)
                        .err()
                });
                if outcome == Outcome::Retry {
                    self.last_setback = error;
                } else if self.first_failure.is_none() && !self.accumulator.is_failing(partition) {
                    self.first_failure = error.map(|error| error.message);
                }
            }
            for (sequence, due_ns) in self.accumulator.settle(partition, outcome) {
                self.acked.insert(sequence);
                meter.ack(due_ns, now_ns, timeline);
            }
        }
    }

    fn reconnect(&mut self, leader: i32, cause: KafkaError, timeline: &Timeline) {
        let old = self.links.remove(&leader).expect("it has failed");
        let paused_until_ns = timeline.now_ns() + RETRY_PAUSE.as_nanos() as u64;
        self.links.insert(leader, Link { paused_until_ns, ..Link::new(old.connection.renewed()) });
        self.take_back(old);
        self.last_setback = Some(cause);
        self.router.doubt();
    }

    fn take_back(&mut self, link: Link) {
        for partition in link.in_flight.into_iter().flatten() {
            self.accumulator.settle(partition, Outcome::Retry);
        }
    }

    /// A broker that leads nothing any more may hang, so its replies are not waited for.
    fn follow_routes(&mut self) {
        let (routes, mut old) = (self.router.routes(), std::mem::take(&mut self.links));
        for leader in routes.by_leader().into_keys() {
            let address = &routes.addresses[&leader];
            let is_same = old.get(&leader).is_some_and(|link| link.connection.address == *address);
            let kept = if is_same { old.remove(&leader) } else { None };
            self.links.insert(
                leader,
                kept.unwrap_or_else(|| Link::new(Connection::new(address, &self.security))),
            );
        }
        old.into_values().for_each(|link| self.take_back(link));
        self.accumulator.route(&routes.leaders);
    }

    fn look_for_trouble(&mut self, timeline: &Timeline) {
        let busy = self.links.iter().filter(|(_, link)| !link.in_flight.is_empty());
        let quietest = busy.map(|(leader, link)| (link.silent_since.elapsed(), *leader)).max();
        match quietest {
            Some((silence, leader)) if silence > self.request_timeout => {
                let cause = self.links[&leader].connection.silent(self.request_timeout);
                self.reconnect(leader, cause, timeline);
            }
            Some((silence, _)) if silence > SUSPICIOUS_SILENCE => self.router.doubt(),
            _ => {}
        }
        let patience = self.run.workload.delivery_timeout.unwrap_or(DELIVERY_TIMEOUT);
        if let Some(before) = Duration::from_nanos(timeline.now_ns()).checked_sub(patience)
            && self.accumulator.expire(before.as_nanos() as u64)
        {
            self.note_time_out();
        }
    }

    fn note_time_out(&mut self) {
        self.first_failure.get_or_insert_with(|| match &self.last_setback {
            Some(cause) => format!("no ack came in time: {cause}"),
            None => "no ack came in time".to_owned(),
        });
    }
}

fn poll_links(
    links: &mut BTreeMap<i32, Link>,
    acks: Acks,
    cx: &mut Context,
) -> Poll<(i32, Result<Option<ProduceResponse>>)> {
    for (leader, link) in links.iter_mut().filter(|(_, link)| !link.in_flight.is_empty()) {
        let reply = match acks {
            Acks::None => link.connection.poll_flush(cx).map_ok(|()| None),
            _ => link.connection.poll_reply::<ProduceRequest>(cx).map_ok(Some),
        };
        if let Poll::Ready(reply) = reply {
            return Poll::Ready((*leader, reply));
        }
    }
    Poll::Pending
}

fn outcome_of(code: i16) -> Outcome {
    match ResponseError::try_from_code(code) {
        None | Some(ResponseError::DuplicateSequenceNumber) => Outcome::Acked,
        Some(error) if error.is_retriable() => Outcome::Retry,
        Some(_) => Outcome::Refused,
    }
}
