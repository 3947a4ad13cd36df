//! The machine against a model broker, which judges sequences with the real broker's table.

use std::collections::{BTreeMap, VecDeque};
use std::time::{Duration, Instant};

use bytes::Buf;
use chiplog_core::batch::{BatchHeader, Records};
use chiplog_core::replica::{Admission, ProducerTable};
use chiplog_core::request::{Outcome, ProduceBatch, Produced, Request, Response};
use chiplog_core::{BrokerId, ErrorCode, Offset, ProducerId, Refusal, Timestamp, TopicId};
use chiplog_net::SendQueue;
use chiplog_net::native::{ClientMessage, Encoder, RecordFormat, ServerMessage};
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use super::machine::{Appended, Machine};
use super::{Delivery, Settings};
use crate::client::Located;
use crate::connection::Greeting;
use crate::network::{Action, Event};
use crate::refresh::MAX_RETRY_PAUSE;
use crate::routing::RouteId;
use crate::testing::{TOPIC, located, metadata, replicated};
use crate::{Acks, Client, Error, ErrorKind, Record, clock};

#[derive(Clone)]
struct Sent {
    route: RouteId,
    broker: i32,
    shard: u16,
    correlation: u32,
    frame_bytes: usize,
    batches: Vec<ProduceBatch>,
}

struct World {
    machine: Machine,
    now: Instant,
    cluster: Located,
    wire: VecDeque<Sent>,
    logs: BTreeMap<u32, (ProducerTable, Vec<u32>)>,
    deliveries: Vec<Delivery>,
}

impl World {
    /// Unless `adjust` says otherwise, each record is a batch.
    fn new(partitions: u32, adjust: impl FnOnce(&mut Settings)) -> Self {
        let mut settings = Settings { batch_bytes: 0, ..Settings::new(&Client::builder("")) };
        adjust(&mut settings);
        let (now, cluster) = (clock::now(), located(partitions, 1));
        let id = (settings.acks != Acks::None).then_some(ProducerId(7));
        let mut machine = Machine::new(settings, id, now);
        machine.learn(TOPIC, &cluster, 0, now);
        let (wire, logs, deliveries) = Default::default();
        Self { machine, now, cluster, wire, logs, deliveries }
    }

    /// Broker 1 leads one partition of three replicas, and has acknowledged a first record.
    fn replicated(adjust: impl FnOnce(&mut Settings)) -> Self {
        let mut world = Self::new(1, adjust);
        world.cluster = replicated(1, Some(1), 0);
        world.tell(metadata(world.cluster.clone()));
        world.send(1);
        world.answer(|| None);
        world
    }

    fn brokers_asked(&self) -> Vec<i32> {
        self.wire.iter().map(|sent| sent.broker).collect()
    }

    fn append(&mut self, record: Record<'_>) -> crate::Result<Appended> {
        self.machine.append(TOPIC, &record, Timestamp(0), self.now)
    }

    /// Each record's value is its place in `deliveries`.
    fn send(&mut self, count: usize) {
        for _ in 0..count {
            let value = (self.deliveries.len() as u32).to_be_bytes();
            let Ok(Appended::Yes { delivery, .. }) = self.append(Record::new(&value)) else {
                panic!("the record was not taken");
            };
            self.deliveries.push(delivery);
        }
        self.pass(Duration::ZERO);
    }

    fn pass(&mut self, time: Duration) {
        self.now += time;
        let mut actions = Vec::new();
        self.machine.poll(self.now, &mut actions);
        let mut events = Vec::new();
        for action in actions {
            match action {
                Action::Send(route, to, message) => {
                    let mut frame = SendQueue::default();
                    Encoder::default().client(&message, &mut frame);
                    let frame_bytes = frame.remaining();
                    let ClientMessage::Request {
                        correlation, request: Request::Produce(it), ..
                    } = message
                    else {
                        panic!("a producer only produces");
                    };
                    let (broker, shard, batches) = (to.broker.0, to.shard, it.batches);
                    self.wire.push_back(Sent {
                        route,
                        broker,
                        shard,
                        correlation,
                        frame_bytes,
                        batches,
                    });
                }
                Action::Close(route) => self.wire.retain(|sent| sent.route != route),
                Action::FetchMetadata(_) => events.push(metadata(self.cluster.clone())),
                Action::FetchLiveBrokers => panic!("a producer needs no roll call"),
                Action::FetchProducerId => events.push(Event::ProducerId(Ok(ProducerId(8)))),
            }
        }
        events.into_iter().for_each(|event| self.tell(event));
    }

    fn tell(&mut self, event: Event) {
        self.machine.handle(event, self.now);
        self.pass(Duration::ZERO);
    }

    fn store(&mut self, batch: &ProduceBatch) -> Result<Produced, Refusal> {
        let (table, log) = self.logs.entry(batch.partition.index).or_default();
        let (header, end) = (BatchHeader::parse(&batch.bytes)?, Offset(log.len() as i64));
        header.check_crc(&batch.bytes)?;
        if let Admission::Duplicate { base_offset } = table.admit(&header, end)? {
            return Ok(Produced { base_offset, append_time: None, start_offset: None });
        }
        table.observe(&BatchHeader { base_offset: end, ..header }, Timestamp(0));
        for record in Records::new(&batch.bytes)? {
            log.push(u32::from_be_bytes(record?.value.unwrap()[..].try_into().unwrap()));
        }
        Ok(Produced { base_offset: end, append_time: None, start_offset: None })
    }

    /// Stores a request's batches, but for those that `fault` refuses, and returns the reply.
    fn serve(&mut self, sent: &Sent, mut fault: impl FnMut() -> Option<ErrorCode>) -> Event {
        let outcomes = sent.batches.iter().map(|batch| Outcome {
            partition: batch.partition,
            result: fault().map_or_else(|| self.store(batch), |code| Err(Refusal::new(code, "no"))),
        });
        let (response, format) = (Response::Produce(outcomes.collect()), RecordFormat::Batches);
        Event::Message(
            sent.route,
            ServerMessage::Reply { correlation: sent.correlation, response, format },
        )
    }

    fn answer(&mut self, fault: impl FnMut() -> Option<ErrorCode>) {
        let sent = self.wire.pop_front().expect("a request is on its way");
        let reply = self.serve(&sent, fault);
        self.tell(reply);
    }

    /// Returns the requests that the broker has not seen yet.
    fn disconnect(&mut self, route: RouteId) -> VecDeque<Sent> {
        let lost;
        (lost, self.wire) = self.wire.drain(..).partition(|sent| sent.route == route);
        let error = Error::new(ErrorKind::Connection, "reset");
        self.tell(Event::Closed { route, error, had_opened: true });
        lost
    }

    fn settle(&mut self) {
        for _ in 0..20 {
            while !self.wire.is_empty() {
                self.answer(|| None);
            }
            self.pass(MAX_RETRY_PAUSE);
        }
        assert_eq!(self.machine.ledger.buffered_bytes, 0);
    }

    fn in_flight(&self) -> usize {
        self.wire.iter().map(|sent| sent.batches.len()).sum()
    }

    fn log(&self) -> &[u32] {
        &self.logs[&0].1
    }

    fn failure(&self, record: usize) -> Error {
        self.deliveries[record].result().unwrap().unwrap_err()
    }
}

fn greeted(broker: i32, max_request_bytes: usize) -> Event {
    Event::Greeted(Greeting { broker: BrokerId(broker), max_request_bytes })
}

fn refuse_first(code: ErrorCode) -> impl FnMut() -> Option<ErrorCode> {
    let mut code = Some(code);
    move || code.take()
}

#[test]
fn i2_the_first_batch_goes_alone_and_then_five_at_most() {
    let mut world = World::new(1, |_| {});
    world.send(20);
    assert_eq!(world.in_flight(), 1);
    world.answer(|| None);
    assert_eq!(world.in_flight(), 5);
}

#[test]
fn i1_five_batches_whose_replies_are_lost_are_stored_once() {
    let mut world = World::new(1, |_| {});
    world.send(8);
    world.answer(|| None);
    for sent in world.disconnect(world.wire[0].route) {
        world.serve(&sent, || None);
    }
    world.settle();
    assert_eq!(world.log(), [0, 1, 2, 3, 4, 5, 6, 7]);
    assert_eq!(world.deliveries[5].result().unwrap().unwrap().offset, Some(5));
}

#[test]
fn i1_a_stopped_leader_is_left_for_its_successor_and_what_it_replicated_is_stored_once() {
    let mut world = World::replicated(|_| {});
    world.send(7);
    for sent in world.wire.clone() {
        world.serve(&sent, || None);
    }
    (0..20).for_each(|_| world.pass(MAX_RETRY_PAUSE));
    assert!(world.brokers_asked().iter().all(|broker| *broker == 1), "it may only be slow");
    world.cluster = replicated(1, Some(2), 1);
    (0..3).for_each(|_| world.pass(MAX_RETRY_PAUSE));
    assert_eq!(world.brokers_asked(), [2]);
    world.settle();
    assert_eq!(world.log(), [0, 1, 2, 3, 4, 5, 6, 7]);
}

#[test]
fn i2_after_a_hand_over_the_refused_batch_goes_first_and_alone_within_milliseconds() {
    let mut world = World::replicated(|_| {});
    (0..4).for_each(|_| world.send(1));
    world.answer(|| Some(ErrorCode::NotLeaderOrFollower));
    (0..3).for_each(|_| world.answer(|| None));
    world.cluster = replicated(1, Some(2), 1);
    world.pass(Duration::from_millis(2));
    assert_eq!((world.brokers_asked(), world.in_flight()), (vec![2], 1));
    world.settle();
    assert_eq!(world.log(), [0, 1, 2, 3, 4]);
}

#[test]
fn r11_metadata_from_a_broker_that_is_behind_brings_back_no_old_leader_and_no_old_topic() {
    let mut world = World::replicated(|_| {});
    world.tell(metadata(replicated(1, Some(2), 1)));
    world.tell(metadata(replicated(1, Some(1), 0)));
    let mut earlier_topic = replicated(1, Some(3), 9);
    earlier_topic.topic.id = TopicId([2; 16]);
    world.tell(metadata(earlier_topic));
    world.send(1);
    assert_eq!(world.brokers_asked(), [2]);
}

#[test]
fn v5_too_few_replicas_is_a_sure_failure_only_before_the_append() {
    use ErrorCode::{NotEnoughReplicas, NotEnoughReplicasAfterAppend};
    for (code, may_be_stored) in [(NotEnoughReplicas, false), (NotEnoughReplicasAfterAppend, true)]
    {
        let mut world = World::replicated(|it| it.delivery_timeout = MAX_RETRY_PAUSE);
        world.send(1);
        world.answer(|| Some(code));
        world.pass(MAX_RETRY_PAUSE);
        assert_eq!(world.failure(1).may_be_stored(), may_be_stored);
    }
}

#[test]
fn each_broker_has_its_own_limit_on_a_request() {
    let mut world = World::replicated(|_| {});
    world.tell(greeted(1, 5000));
    world.tell(greeted(2, 500));
    assert!(world.append(Record::new(&[0; 800])).is_ok());
    world.tell(metadata(replicated(1, Some(2), 1)));
    assert_eq!(world.append(Record::new(&[0; 800])).err().unwrap().kind(), ErrorKind::TooLarge);
}

#[test]
fn a_refused_batch_fails_alone_even_when_the_epochs_have_run_out() {
    for is_last_epoch in [false, true] {
        let mut world = World::new(1, |_| {});
        if is_last_epoch {
            world.machine.lane(0).skip_to_last_epoch();
        }
        world.send(8);
        world.answer(|| None);
        world.answer(refuse_first(ErrorCode::InvalidTimestamp));
        world.settle();
        assert_eq!(world.log(), [0, 2, 3, 4, 5, 6, 7]);
        assert!(!world.failure(1).may_be_stored());
    }
}

#[test]
fn a_full_disk_is_retried_until_the_time_out_which_names_it() {
    let mut world = World::new(1, |it| it.delivery_timeout = MAX_RETRY_PAUSE * 5);
    world.send(1);
    while world.deliveries[0].result().is_none() {
        world.answer(|| Some(ErrorCode::DiskFull));
        world.pass(MAX_RETRY_PAUSE);
    }
    let error = world.failure(0);
    assert_eq!((error.kind(), error.code()), (ErrorKind::TimedOut, Some(1000)));
    world.send(1);
    world.settle();
    assert_eq!(world.log(), [1]);
}

#[test]
fn a_silent_broker_is_left_for_a_new_connection_on_its_new_shards() {
    let mut world = World::new(2, |it| it.request_timeout = Duration::from_secs(1));
    world.send(2);
    world.cluster = located(2, 2);
    world.pass(Duration::from_secs(1));
    assert_eq!(world.wire.iter().map(|sent| sent.shard).collect::<Vec<_>>(), [0, 1]);
}

#[test]
fn records_linger_together_until_the_time_is_up_or_a_flush() {
    let linger = Duration::from_millis(5);
    let mut world = World::new(1, |it| (it.linger, it.batch_bytes) = (linger, 500));
    world.send(3);
    assert_eq!(world.in_flight(), 0);
    world.pass(linger);
    assert_eq!(world.in_flight(), 1);
    world.answer(|| None);
    world.send(1);
    world.machine.hurry(world.now);
    world.pass(Duration::ZERO);
    assert_eq!(world.in_flight(), 1);
}

#[test]
fn the_buffer_and_the_topics_limit_hold() {
    let mut world = World::new(1, |it| it.buffer_bytes = 900);
    let too_large = world.append(Record::new(&[0; 931])).err().unwrap();
    assert_eq!(too_large.kind(), ErrorKind::TooLarge);
    assert!(matches!(world.append(Record::new(&[0; 930])), Ok(Appended::Yes { .. })));
    assert!(matches!(world.append(Record::new("")), Ok(Appended::BufferFull)));
    world.pass(Duration::ZERO);
    assert_eq!(world.wire[0].batches[0].bytes.len(), 1000);
}

#[test]
fn no_frame_is_larger_than_the_broker_takes_whatever_the_size_of_its_batches() {
    for (max_request_bytes, batch_bytes) in (300..3000).step_by(37).zip([0, 1000].repeat(50)) {
        let mut world = World::new(40, |it| it.batch_bytes = batch_bytes);
        world.tell(greeted(1, max_request_bytes));
        world.send(2000);
        while let Some(sent) = world.wire.front() {
            assert!(sent.frame_bytes <= max_request_bytes, "{} bytes", sent.frame_bytes);
            world.answer(|| None);
        }
        assert!(world.deliveries.iter().all(|delivery| delivery.result().unwrap().is_ok()));
    }
}

#[test]
fn a_batch_that_no_request_can_hold_any_more_fails_alone_and_names_the_setting() {
    let mut world = World::new(1, |_| {});
    world.send(1);
    let Ok(Appended::Yes { delivery, .. }) = world.append(Record::new(&[0; 800])) else { panic!() };
    world.deliveries.push(delivery);
    world.send(1);
    world.tell(greeted(1, 500));
    world.settle();
    assert_eq!(world.log(), [0, 2]);
    for error in [world.failure(1), world.append(Record::new(&[0; 800])).err().unwrap()] {
        assert_eq!((error.kind(), error.may_be_stored()), (ErrorKind::TooLarge, false));
        assert!(error.to_string().contains("socket.request.max.bytes is 500"), "{error}");
    }
}

#[test]
fn a_grown_topic_is_noticed_and_a_recreated_one_fails_what_was_waiting() {
    let mut world = World::new(1, |_| {});
    world.cluster = located(3, 1);
    world.pass(Duration::from_secs(30));
    world.send(3);
    world.settle();
    assert_eq!(world.logs.len(), 3);
    world.send(1);
    world.cluster.topic.id = TopicId([2; 16]);
    world.answer(|| Some(ErrorCode::UnknownTopicId));
    world.pass(MAX_RETRY_PAUSE);
    assert_eq!(world.failure(3).kind(), ErrorKind::NotFound);
    assert!(matches!(world.append(Record::new("")), Ok(Appended::UnknownTopic)));
}

#[test]
fn without_acks_nothing_that_a_broker_may_have_seen_is_sent_again() {
    let mut world = World::new(1, |it| it.acks = Acks::None);
    world.send(2);
    let first = world.wire.pop_front().unwrap();
    world.tell(Event::Written(first.route, first.correlation));
    assert_eq!(world.deliveries[0].result().unwrap().unwrap().offset, None);
    world.disconnect(first.route);
    assert!(world.failure(1).may_be_stored());
}

#[test]
fn under_random_faults_no_record_is_lost_doubled_or_reordered() {
    let mut outcomes = [0; 3];
    for seed in 0..300 {
        let random = &mut StdRng::seed_from_u64(seed);
        let mut world = World::new(3, |it| {
            (it.batch_bytes, it.delivery_timeout) =
                (110, MAX_RETRY_PAUSE * random.random_range(2..20));
        });
        // Another producer has written, so the broker accepts any first sequence.
        world.logs.entry(0).or_default().1.push(u32::MAX);
        run_with_faults(&mut world, random);
        world.settle();
        world.logs.get_mut(&0).unwrap().1.remove(0);
        assert!(world.logs.values().all(|(_, log)| log.is_sorted_by(|a, b| a < b)), "seed {seed}");
        for (value, delivery) in (0..).zip(&world.deliveries) {
            let is_stored = world.logs.values().any(|(_, log)| log.contains(&value));
            match delivery.result().expect("every record has an outcome") {
                Ok(receipt) => {
                    let place =
                        receipt.offset.unwrap() as usize - usize::from(receipt.partition == 0);
                    assert_eq!(world.logs[&receipt.partition].1[place], value, "seed {seed}");
                    outcomes[0] += 1;
                }
                Err(error) => {
                    assert!(error.may_be_stored() || !is_stored, "seed {seed}: {error}");
                    outcomes[1 + usize::from(is_stored)] += 1;
                }
            }
        }
    }
    assert!(outcomes.iter().all(|count| *count > 100), "the faults reach every outcome");
}

fn run_with_faults(world: &mut World, random: &mut StdRng) {
    use ErrorCode::{DiskFull, InvalidRecord, NotLeaderOrFollower};
    let (mut replies, mut stragglers) = (Vec::new(), VecDeque::new());
    for _ in 0..600 {
        match random.random_range(0..20) {
            0..5 => world.send(random.random_range(1..6)),
            5..11 if !world.wire.is_empty() => {
                let sent = world.wire.pop_front().unwrap();
                let faults = [DiskFull, InvalidRecord, NotLeaderOrFollower];
                let reply = world.serve(&sent, || faults.get(random.random_range(0..40)).copied());
                replies.push((sent.route, reply));
            }
            11..16 if !replies.is_empty() => {
                world.tell(replies.swap_remove(random.random_range(0..replies.len())).1);
            }
            16 if !world.wire.is_empty() => {
                let route = world.wire[0].route;
                replies.retain(|(its, _)| *its != route);
                stragglers.extend(world.disconnect(route));
                world.cluster = located(3, random.random_range(1..4));
            }
            // A request from a dead connection reaches the log long after its sender gave up.
            17 if !stragglers.is_empty() => {
                drop(world.serve(&stragglers.pop_front().unwrap(), || None))
            }
            18 if replies.is_empty() => world.pass(MAX_RETRY_PAUSE),
            _ => {}
        }
    }
    replies.into_iter().for_each(|(_, reply)| world.tell(reply));
}
