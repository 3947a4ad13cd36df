use std::time::{Duration, Instant};

use bytes::Bytes;
use chiplog_core::batch::{BatchBuilder, BatchHeader, Compression, empty_batch};
use chiplog_core::request::{Fetched, ReaderEpochs};
use chiplog_core::{BrokerId, ErrorCode, LeaderEpoch, Offset, Refusal, Timestamp};
use chiplog_net::native::{ClientMessage, Pushed, ServerMessage, Subscription};

use super::assignment::DETOUR_TIME;
use super::machine::Machine;
use super::roll_call::ROLL_CALL_EVERY;
use crate::client::Located;
use crate::network::{Action, Event};
use crate::refresh::MAX_RETRY_PAUSE;
use crate::routing::RouteId;
use crate::testing::{TOPIC, located, metadata, replicated};
use crate::{Client, ClientBuilder, Error, ErrorKind, clock};

const WINDOW_BYTES: u32 = 200;

struct World {
    machine: Machine,
    now: Instant,
    /// With the route and shard that each went to.
    subscriptions: Vec<(RouteId, u16, Subscription)>,
    credit_bytes: u32,
    /// The broker of each subscription.
    brokers: Vec<i32>,
    roll_calls: usize,
}

impl World {
    /// Reads the one partition of a topic from `offset`.
    fn new(offset: i64) -> Self {
        Self::start(&Client::builder(""), &located(1, 1), offset)
    }

    /// Reads from the start of a partition that broker 1 leads, and brokers 2 and 3 follow.
    fn in_rack(rack: &str) -> Self {
        Self::start(&Client::builder("").rack(rack), &replicated(1, Some(1), 0), 0)
    }

    fn start(client: &ClientBuilder, found: &Located, offset: i64) -> Self {
        let now = clock::now();
        let machine = Machine::new(client, WINDOW_BYTES, now);
        let (subscriptions, credit_bytes, brokers, roll_calls) = Default::default();
        let mut world = Self { machine, now, subscriptions, credit_bytes, brokers, roll_calls };
        world.seek(found, offset);
        world
    }

    fn seek(&mut self, found: &Located, offset: i64) {
        self.machine.assign(TOPIC, found, &[(0, Offset(offset))], true, self.now);
        self.pass(Duration::ZERO);
    }

    /// Returns whether the machine asked for metadata.
    fn pass(&mut self, time: Duration) -> bool {
        self.now += time;
        let mut has_asked = false;
        self.machine.poll(self.now, |action| match action {
            Action::Send(route, to, ClientMessage::Subscribe(all)) => {
                self.brokers.extend(all.iter().map(|_| to.broker.0));
                self.subscriptions.extend(all.into_iter().map(|each| (route, to.shard, each)));
            }
            Action::Send(.., ClientMessage::Credit { bytes }) => self.credit_bytes += bytes,
            Action::FetchMetadata(_) => has_asked = true,
            Action::FetchLiveBrokers => self.roll_calls += 1,
            _ => {}
        });
        has_asked
    }

    fn tell(&mut self, event: Event) {
        self.machine.handle(event, self.now);
        self.pass(Duration::ZERO);
    }

    fn push(&mut self, subscription: usize, batch: Result<Bytes, ErrorCode>) {
        let (route, _, Subscription { partition, token, .. }) = self.subscriptions[subscription];
        let (start_offset, high_watermark) = (Offset(0), Offset(99));
        let result = batch
            .map(|batch| Fetched {
                start_offset,
                high_watermark,
                batches: vec![batch],
                ..Default::default()
            })
            .map_err(|code| Refusal::new(code, "no"));
        self.tell(Event::Message(
            route,
            ServerMessage::Push(vec![Pushed { partition, token, result }]),
        ));
    }

    fn disconnect(&mut self) {
        let (route, error) = (self.subscriptions[0].0, Error::new(ErrorKind::Connection, "reset"));
        self.tell(Event::Closed { route, error, had_opened: true });
    }

    fn read(&mut self) -> Vec<Result<i64, ErrorKind>> {
        let records = std::iter::from_fn(|| self.machine.next_record());
        records.map(|record| record.map(|it| it.offset).map_err(|error| error.kind())).collect()
    }
}

fn three_from(base_offset: i64) -> Bytes {
    let mut builder = BatchBuilder::default();
    (0..3).for_each(|_| builder.push(Timestamp(0), None, Some(b"v"), &[]));
    let mut batch = builder.finish(Compression::None, None);
    let header = BatchHeader::parse(&batch).unwrap();
    BatchHeader { base_offset: Offset(base_offset), leader_epoch: LeaderEpoch(0), ..header }
        .write(&mut batch);
    batch.into()
}

#[test]
fn a_reconnect_resumes_at_the_next_record_with_fresh_credit() {
    let mut world = World::new(1);
    world.push(0, Ok(three_from(0)));
    assert_eq!(world.read(), [Ok(1), Ok(2)]);
    world.disconnect();
    world.credit_bytes = 0;
    assert!(world.pass(MAX_RETRY_PAUSE));
    world.tell(metadata(located(1, 1)));
    assert_eq!((world.subscriptions[1].2.offset, world.credit_bytes), (Offset(3), WINDOW_BYTES));
    assert_eq!(world.machine.progress(TOPIC, 0), Some((Offset(3), Some(Offset(99)))));
}

#[test]
fn the_position_passes_a_gap_and_a_reconnect_resumes_behind_it_in_its_epoch() {
    let mut world = World::new(0);
    let gap = |from, to, epoch| empty_batch(Offset(from)..Offset(to), LeaderEpoch(epoch), None);
    world.push(0, Ok([gap(0, 5, 0), three_from(5), gap(8, 20, 1)].concat().into()));
    assert_eq!(world.read(), [Ok(5), Ok(6), Ok(7)]);
    world.disconnect();
    assert!(world.pass(MAX_RETRY_PAUSE));
    world.tell(metadata(located(1, 1)));
    let Subscription { offset, epochs, .. } = world.subscriptions[1].2;
    assert_eq!((offset, epochs.last_read), (Offset(20), Some(LeaderEpoch(1))));
}

#[test]
fn a_push_from_before_a_seek_is_dropped_and_its_credit_returned() {
    let mut world = World::new(0);
    world.seek(&located(1, 1), 3);
    world.push(0, Ok(three_from(6)));
    assert_eq!(world.credit_bytes, WINDOW_BYTES + three_from(6).len() as u32);
    world.push(1, Ok(three_from(3)));
    assert_eq!(world.read(), [Ok(3), Ok(4), Ok(5)]);
}

#[test]
fn a_damaged_batch_stops_its_partition_and_hides_no_gap() {
    let mut world = World::new(0);
    let mut damaged = three_from(0).to_vec();
    *damaged.last_mut().unwrap() ^= 1;
    world.push(0, Ok(damaged.into()));
    world.push(0, Ok(three_from(3)));
    assert_eq!(world.read(), [Err(ErrorKind::Corrupt)]);
}

#[test]
fn an_offset_out_of_range_is_reported_and_never_skipped() {
    let mut world = World::new(0);
    world.push(0, Err(ErrorCode::OffsetOutOfRange));
    world.tell(metadata(located(1, 1)));
    assert_eq!(world.read(), [Err(ErrorKind::OffsetOutOfRange)]);
    assert_eq!(world.subscriptions.len(), 1);
}

#[test]
fn new_partitions_are_read_from_their_start_on_their_own_shard() {
    let mut world = World::new(5);
    world.tell(metadata(located(2, 2)));
    let placed = world.subscriptions.iter().map(|(_, shard, it)| (*shard, it.offset.0));
    assert_eq!(placed.collect::<Vec<_>>(), [(0, 5), (1, 0)]);
}

#[test]
fn an_outage_is_reported_once_it_outlasts_the_request_time_out() {
    let mut world = World::new(0);
    world.disconnect();
    for (seconds, expected) in [(29, vec![]), (1, vec![Err(ErrorKind::TimedOut)]), (1, vec![])] {
        assert!(world.pass(Duration::from_secs(seconds)));
        world.tell(Event::Metadata(Err(Error::new(ErrorKind::Connection, "refused"))));
        assert_eq!(world.read(), expected);
    }
}

#[test]
fn v3_a_new_leader_is_told_the_epoch_last_read_and_a_truncation_stops_the_partition() {
    let mut world = World::in_rack("");
    world.push(0, Ok(three_from(0)));
    world.read();
    world.tell(metadata(replicated(1, Some(2), 4)));
    let epochs = ReaderEpochs { leader: Some(LeaderEpoch(4)), last_read: Some(LeaderEpoch(0)) };
    assert_eq!(world.subscriptions[1].2.epochs, epochs);
    world.push(1, Err(ErrorCode::LogTruncated));
    world.tell(metadata(replicated(1, Some(2), 4)));
    assert_eq!((world.read(), world.brokers.len()), (vec![Err(ErrorKind::LogTruncated)], 2));
    world.seek(&replicated(1, Some(2), 4), 1);
    assert_eq!(world.subscriptions[2].2.epochs.last_read, None);
}

#[test]
fn r11_neither_old_metadata_nor_a_push_from_the_old_leader_counts() {
    let mut world = World::in_rack("");
    world.tell(metadata(replicated(1, Some(2), 1)));
    world.push(1, Err(ErrorCode::UnknownLeaderEpoch));
    world.tell(metadata(replicated(1, Some(1), 0)));
    world.push(0, Ok(three_from(0)));
    assert_eq!((world.read(), world.brokers), (vec![], vec![1, 2, 2]));
}

#[test]
fn r11_a_silent_leader_costs_a_roll_call_and_is_left_once_it_is_fenced() {
    let mut world = World::in_rack("");
    world.push(0, Ok(three_from(0)));
    assert!(!world.pass(ROLL_CALL_EVERY));
    assert_eq!(world.roll_calls, 0);
    let mut live = replicated(1, None, 0).brokers;
    for round in 1..4 {
        assert!(!world.pass(ROLL_CALL_EVERY));
        assert_eq!(world.roll_calls, round);
        world.machine.handle(Event::LiveBrokers(Some(live.clone())), world.now);
    }
    world.pass(ROLL_CALL_EVERY);
    live.remove(0);
    world.machine.handle(Event::LiveBrokers(Some(live)), world.now);
    assert!(world.pass(Duration::ZERO));
    world.tell(metadata(replicated(1, None, 1)));
    assert!(world.pass(MAX_RETRY_PAUSE));
    world.tell(metadata(replicated(1, Some(3), 2)));
    assert_eq!(world.brokers, [1, 3]);
}

#[test]
fn v1_only_an_in_sync_replica_in_the_rack_is_preferred_to_the_leader() {
    for (rack, broker) in [("1", 1), ("3", 3), ("elsewhere", 1)] {
        assert_eq!(World::in_rack(rack).brokers, [broker]);
    }
    let (mut world, mut shrunk) = (World::in_rack("3"), replicated(1, Some(1), 0));
    shrunk.topic.partitions[0].isr.retain(|id| *id != BrokerId(3));
    world.tell(metadata(shrunk));
    assert_eq!(world.brokers, [3, 1]);
}

#[test]
fn v1_what_a_follower_cannot_serve_is_read_from_the_leader_for_a_while() {
    for code in [ErrorCode::OffsetNotAvailable, ErrorCode::OffsetOutOfRange] {
        let mut world = World::in_rack("3");
        world.push(0, Err(code));
        world.tell(metadata(replicated(1, Some(1), 0)));
        world.push(1, Ok(three_from(0)));
        assert_eq!(world.read(), [Ok(0), Ok(1), Ok(2)]);
        assert!(world.pass(DETOUR_TIME));
        world.tell(metadata(replicated(1, Some(1), 0)));
        assert_eq!((world.brokers, world.subscriptions[2].2.offset), (vec![3, 1, 3], Offset(3)));
    }
}
