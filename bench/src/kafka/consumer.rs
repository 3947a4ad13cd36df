//! One consumer: keeps a long poll open at each broker that it reads from.

use std::collections::BTreeMap;
use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Instant;

use bytes::Bytes;
use chiplog_core::batch::{self, BatchError, Records};
use chiplog_net::kafka::messages::{FetchRequest, FetchResponse};
use tokio::time::{Interval, MissedTickBehavior, interval, sleep, timeout};

use super::connection::Connection;
use super::router::Router;
use super::session::{DEFAULT_FETCH_BYTES, LONG_POLL, MAX_FETCH_BYTES, Session};
use super::{Admin, KafkaError, KafkaOptions, RETRY_PAUSE, Result, SUSPICIOUS_SILENCE, TICK, text};
use crate::BenchError;
use crate::check::Checker;
use crate::crew::Findings;
use crate::run::Run;
use crate::worker::{POLL_TIME, STRAGGLER_TIME, Stragglers};

struct Fetcher {
    connection: Connection,
    session: Session,
    state: State,
}

#[derive(Clone, Copy)]
enum State {
    Ready,
    Paused { until: Instant },
    Polling { since: Instant },
}

impl Fetcher {
    fn new(connection: Connection, partitions: Vec<u32>, state: State) -> Self {
        Self { connection, session: Session::new(partitions), state }
    }
}

impl State {
    fn paused() -> Self {
        Self::Paused { until: Instant::now() + RETRY_PAUSE }
    }
}

pub(super) struct Consumer {
    run: Arc<Run>,
    thread: usize,
    options: KafkaOptions,
    group: usize,
    router: Router,
    own_partitions: Vec<u32>,
    /// By partition.
    positions: Vec<i64>,
    /// The followers that leaders have sent it to, for being in its rack.
    preferred: BTreeMap<u32, i32>,
    fetchers: BTreeMap<i32, Fetcher>,
    tick: Interval,
    checker: Checker,
}

impl Consumer {
    pub(super) fn new(
        run: Arc<Run>,
        thread: usize,
        index: usize,
        options: &KafkaOptions,
        router: Router,
        positions: Vec<i64>,
    ) -> Self {
        let mut tick = interval(TICK);
        tick.set_missed_tick_behavior(MissedTickBehavior::Skip);
        Self {
            thread,
            options: options.clone(),
            group: run.workload.group_of(index),
            router,
            own_partitions: run.share_of(index).collect(),
            positions,
            preferred: BTreeMap::new(),
            fetchers: BTreeMap::new(),
            tick,
            checker: Checker::new(run.id, run.workload.producers),
            run,
        }
    }

    /// Sessions that are set up under load would start the consumer off behind.
    pub(super) async fn open_sessions(&mut self) -> Result<()> {
        self.follow_routes();
        let began = Instant::now();
        while self.fetchers.values().any(|it| !it.session.was_answered)
            && began.elapsed() < STRAGGLER_TIME
        {
            self.step().await?;
        }
        Ok(())
    }

    pub(super) async fn consume(mut self) -> std::result::Result<Findings, BenchError> {
        let (run, options) = (self.run.clone(), self.options.clone());
        // Reading on to the end finds a duplicate that comes after the last record.
        let mut ends = pin!(async {
            run.all_produced.wait().await;
            let ask = async { Admin::connect(&options).await?.end_offsets(&run.topics).await };
            timeout(STRAGGLER_TIME, ask).await.ok().and_then(Result::ok).unwrap_or_default()
        });
        let ends = loop {
            tokio::select! {
                biased;
                ends = &mut ends => break ends,
                stepped = self.step(), if run.backlog.is_none() => stepped?,
            }
        };
        let mut stragglers = Stragglers::begin(&run).await;
        while stragglers.are_awaited(&run, || self.has_reached(&ends)) {
            timeout(POLL_TIME, self.step()).await.unwrap_or(Ok(()))?;
        }
        Ok(Findings { checkers: vec![(self.group, self.checker)], ..Findings::default() })
    }

    fn has_reached(&self, ends: &[i64]) -> bool {
        let mut own = self.own_partitions.iter().map(|partition| *partition as usize);
        own.all(|index| ends.get(index).is_none_or(|end| self.positions[index] >= *end))
    }

    /// Sends the fetches that may go, and handles one event. It may be cancelled.
    async fn step(&mut self) -> Result<()> {
        let is_any_paused = self.send_fetches()?;
        let fetchers = &mut self.fetchers;
        tokio::select! {
            biased;
            _ = self.tick.tick() => self.look_for_trouble(),
            () = self.router.changed() => {
                self.preferred.clear();
                self.follow_routes();
            }
            (broker, reply) = poll_fn(|cx| poll_fetchers(fetchers, cx)) => match reply {
                Ok(reply) => self.take_reply(broker, reply)?,
                Err(_) => self.reconnect(broker),
            },
            () = async { sleep(RETRY_PAUSE).await }, if is_any_paused => {}
        }
        Ok(())
    }

    /// Returns whether any must still wait.
    fn send_fetches(&mut self) -> Result<bool> {
        let (now, mut is_any_paused) = (Instant::now(), false);
        let max_bytes = self.run.workload.credit_bytes.unwrap_or(DEFAULT_FETCH_BYTES);
        for fetcher in self.fetchers.values_mut() {
            match fetcher.state {
                State::Polling { .. } => {}
                State::Paused { until } if now < until => is_any_paused = true,
                State::Paused { .. } | State::Ready => {
                    let request = (fetcher.session.request(&self.run.topics, &self.positions))
                        .with_max_bytes(max_bytes.clamp(1, MAX_FETCH_BYTES) as i32)
                        .with_rack_id(text(&self.options.rack));
                    fetcher.connection.queue(&request)?;
                    fetcher.state = State::Polling { since: now };
                }
            }
        }
        Ok(is_any_paused)
    }

    fn take_reply(&mut self, broker: i32, reply: FetchResponse) -> Result<()> {
        let mut has_setback = false;
        let mut note = |outcome: Result<()>, is_from_follower: bool| match outcome {
            Err(error) if !error.is_retriable && !is_from_follower => Err(error),
            outcome => {
                has_setback |= outcome.is_err();
                Ok(())
            }
        };
        note(KafkaError::check(reply.error_code, None, "cannot fetch"), false)?;
        let (mut moved, mut is_redirected) = (Vec::new(), false);
        let run = self.run.clone();
        let numbered = reply.responses.into_iter().flat_map(|topic| {
            let topics = &run.topics;
            let number = move |index: i32| topics.number(&topic.topic, index);
            topic
                .partitions
                .into_iter()
                .filter_map(move |it| Some((number(it.partition_index)?, it)))
        });
        for (partition, data) in numbered {
            let (topic, index) = run.topics.locate(partition);
            let context = format_args!("cannot fetch from {topic}-{index}");
            let outcome = KafkaError::check(data.error_code, None, context);
            note(outcome, self.preferred.contains_key(&partition))?;
            if data.preferred_read_replica.0 >= 0 {
                self.preferred.insert(partition, data.preferred_read_replica.0);
                is_redirected = true;
            }
            let position = self.positions[partition as usize];
            self.read(partition, data.records.unwrap_or_default())
                .map_err(|error| KafkaError::lasting(format_args!("{topic}-{index}: {error}")))?;
            if data.error_code != 0 || self.positions[partition as usize] != position {
                moved.push(partition);
            }
        }
        let fetcher = self.fetchers.get_mut(&broker).expect("it replied");
        fetcher.session.answered(if reply.error_code == 0 { reply.session_id } else { 0 });
        moved.into_iter().for_each(|partition| fetcher.session.moved(partition));
        fetcher.state = if has_setback { State::paused() } else { State::Ready };
        if has_setback {
            self.distrust(broker);
        } else if is_redirected {
            self.follow_routes();
        }
        Ok(())
    }

    fn read(&mut self, partition: u32, batches: Bytes) -> std::result::Result<(), BatchError> {
        let position = &mut self.positions[partition as usize];
        let (mut meter, timeline) = (self.run.meters.of(self.thread), self.run.timeline.get());
        for batch in batch::split(batches) {
            let (header, bytes) = match batch {
                // Kafka cuts the last batch off at the limit of the fetch.
                Err(BatchError::Truncated) => break,
                batch => batch?,
            };
            header.check_crc(&bytes)?;
            for record in Records::new(&bytes)? {
                let record = record?;
                if record.offset.0 >= *position
                    && let Some(stamp) =
                        self.checker.observe(partition, &record.value.unwrap_or_default())
                    && let Some(timeline) = timeline
                {
                    meter.consume(stamp.due_ns, timeline);
                }
            }
            *position = header.end_offset().0.max(*position);
            self.run.positions.set(self.group, partition, *position);
        }
        Ok(())
    }

    /// A fetcher whose partitions change is replaced, since its long poll would hold them up.
    fn follow_routes(&mut self) {
        let routes = self.router.routes();
        let mut wanted = BTreeMap::<i32, Vec<u32>>::new();
        for partition in &self.own_partitions {
            let preferred = self.preferred.get(partition).copied();
            let source = preferred.filter(|follower| routes.addresses.contains_key(follower));
            if let Some(source) = source.or(routes.leaders[*partition as usize]) {
                wanted.entry(source).or_default().push(*partition);
            }
        }
        let mut old = std::mem::take(&mut self.fetchers);
        for (broker, partitions) in wanted {
            let address = &routes.addresses[&broker];
            let kept = old.remove(&broker).filter(|fetcher| {
                fetcher.session.partitions == partitions && fetcher.connection.address == *address
            });
            let fetcher = kept.unwrap_or_else(|| {
                Fetcher::new(
                    Connection::new(address, &self.options.security),
                    partitions,
                    State::Ready,
                )
            });
            self.fetchers.insert(broker, fetcher);
        }
    }

    fn reconnect(&mut self, broker: i32) {
        let Fetcher { connection, session, .. } = self.fetchers.remove(&broker).expect("it failed");
        let fetcher = Fetcher::new(connection.renewed(), session.partitions, State::paused());
        self.fetchers.insert(broker, fetcher);
        self.distrust(broker);
    }

    /// Has the leaders looked up, and goes back to them if this is a follower.
    fn distrust(&mut self, broker: i32) {
        self.router.doubt();
        if self.preferred.extract_if(.., |_, follower| *follower == broker).count() > 0 {
            self.follow_routes();
        }
    }

    fn look_for_trouble(&mut self) {
        let lateness = self.fetchers.iter().filter_map(|(broker, fetcher)| match fetcher.state {
            State::Polling { since } => Some((since.elapsed().saturating_sub(LONG_POLL), *broker)),
            _ => None,
        });
        match lateness.max() {
            Some((late, broker)) if late > self.options.request_timeout => self.reconnect(broker),
            Some((late, broker)) if late > SUSPICIOUS_SILENCE => self.distrust(broker),
            _ => {}
        }
    }
}

/// The oldest poll comes first, so that a busy broker cannot keep the others' replies waiting.
fn poll_fetchers(
    fetchers: &mut BTreeMap<i32, Fetcher>,
    cx: &mut Context,
) -> Poll<(i32, Result<FetchResponse>)> {
    let mut polling = Vec::with_capacity(fetchers.len());
    for (broker, fetcher) in fetchers {
        if let State::Polling { since } = fetcher.state {
            if let Poll::Ready(Err(error)) = fetcher.connection.poll_flush(cx) {
                return Poll::Ready((*broker, Err(error)));
            }
            polling.push((since, *broker, &mut fetcher.connection));
        }
    }
    polling.sort_unstable_by_key(|(since, ..)| *since);
    for (_, broker, connection) in polling {
        if let Poll::Ready(reply) = connection.poll_reply::<FetchRequest>(cx) {
            return Poll::Ready((broker, reply));
        }
    }
    Poll::Pending
}
