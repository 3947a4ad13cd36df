//! Drives a run over the native protocol.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Instant;

use chiplog_client::{
    Client, ClientBuilder, ConsumedRecord, Consumer, Delivery, Error, ErrorKind, NewTopic,
    Position, Producer, Record, TopicInfo,
};
use tokio::task::coop::unconstrained;
use tokio::time::timeout;

use crate::check::{Checker, Sequences};
use crate::crew::Findings;
use crate::pacing::{Pacer, Timeline};
use crate::payload::{Destination, Payloads, Stamp};
use crate::run::Run;
use crate::worker::{self, POLL_TIME, STRAGGLER_TIME, Stragglers, Tasks};
use crate::workload::TopicSpec;
use crate::{BenchError, Rate, Target, Workload};

type Result<T> = std::result::Result<T, BenchError>;

/// Makes the topic if it is missing.
pub(crate) async fn prepare_topic(
    client: &Client,
    name: &str,
    spec: &TopicSpec,
) -> Result<TopicInfo> {
    let mut topic = NewTopic::new(name).partitions(spec.partitions);
    if let Some(factor) = spec.replication_factor {
        topic = topic.replication_factor(factor);
    }
    let topic = spec.configs.iter().fold(topic, |topic, (key, value)| topic.config(key, value));
    match client.create_topic(topic).await {
        Err(error) if error.kind() != ErrorKind::AlreadyExists => Err(error.into()),
        _ => Ok(client.describe_topic(name).await?),
    }
}

/// One thread's share of the producers and consumers.
pub(crate) async fn work(
    run: Arc<Run>,
    client: ClientBuilder,
    thread: usize,
    ready: impl FnOnce(),
) -> Result<Findings> {
    let (target, client) = (Target::Native(client.clone()), client.connect().await?);
    let mut tasks = Tasks::new();
    for index in run.workload.producers_on(thread) {
        let producer = start_producer(&client, &run.workload).await?;
        for (topic, _) in run.topics.all() {
            producer.prepare(topic).await?;
        }
        tasks.spawn(produce(run.clone(), thread, index, producer));
    }
    for index in run.workload.consumers_on(thread) {
        let consumer = start_consumer(&client, &run, index).await?;
        let consume = consume(run.clone(), (thread, index), client.clone(), consumer);
        worker::spawn_consumer(&mut tasks, (run.clone(), &target), (thread, index), consume)
            .await?;
    }
    ready();
    worker::gather(&run, tasks).await
}

async fn start_producer(client: &Client, workload: &Workload) -> Result<Producer> {
    let mut builder = client
        .producer()
        .acks(workload.acks)
        .compression(workload.compression)
        .linger(workload.linger())
        .batch_bytes(workload.batch_bytes)
        .buffer_bytes(workload.buffer_bytes());
    if let Some(timeout) = workload.delivery_timeout {
        builder = builder.delivery_timeout(timeout);
    }
    Ok(builder.start().await?)
}

async fn start_consumer(client: &Client, run: &Run, index: usize) -> Result<Consumer> {
    let mut consumer = client.consumer().credit_bytes(run.workload.credit_bytes()).start().await?;
    let mut own = run.share_of(index).peekable();
    for (topic, partitions) in run.topics.all() {
        consumer.assign_topic(topic, Position::End).await?;
        for partition in partitions.clone().filter(|it| own.next_if_eq(it).is_none()) {
            consumer.unassign(topic, partition - partitions.start);
        }
    }
    // Subscriptions that are set up under load would start the consumer off behind.
    let deadline = Instant::now() + STRAGGLER_TIME;
    for (topic, partition) in run.share_of(index).map(|it| run.topics.locate(it)) {
        while consumer.high_watermark(topic, partition).is_none() && Instant::now() < deadline {
            if let Ok(record_of_another_run) = timeout(POLL_TIME, consumer.next()).await {
                record_of_another_run?;
            }
        }
    }
    Ok(consumer)
}

async fn produce(
    run: Arc<Run>,
    thread: usize,
    index: usize,
    producer: Producer,
) -> Result<Findings> {
    let timeline = run.timeline.wait().await;
    let pacer = Pacer::of(&run, index)?;
    let (pending, acked, first_failure, next_sequence) = Default::default();
    let mut sender =
        Sender { run: &run, timeline, thread, pending, acked, first_failure, next_sequence };
    tokio::select! {
        biased;
        sent = sender.send_all(index, &pacer, &producer) => sent?,
        () = timeline.outlast(STRAGGLER_TIME) => {}
    }
    // What is still unacknowledged counts as failed, and must not hide the acks behind it.
    sender.pending.retain(|(delivery, _)| delivery.result().is_some());
    sender.take_outcomes(0);
    worker::end_producer(&run, thread, &pacer, sender.next_sequence, timeline);
    let Sender { acked, first_failure, .. } = sender;
    Ok(Findings { acked: vec![(index, acked)], first_failure, ..Findings::default() })
}

struct Sender<'a> {
    run: &'a Run,
    timeline: &'a Timeline,
    thread: usize,
    /// With each record's sequence and due time. A receipt has its own time, so it can wait here.
    pending: VecDeque<(Delivery, (u64, u64))>,
    acked: Sequences,
    first_failure: Option<String>,
    next_sequence: u64,
}

impl Sender<'_> {
    async fn send_all(&mut self, index: usize, pacer: &Pacer, producer: &Producer) -> Result<()> {
        let (run, workload) = (self.run, &self.run.workload);
        let mut payloads = Payloads::new(run, index);
        while let Some(due_ns) = pacer.wait(self.next_sequence, self.timeline).await? {
            let sequence = self.next_sequence;
            let stamp = Stamp { run: run.id, producer: index as u32, sequence, due_ns };
            let (value, destination) = payloads.make(stamp);
            let (topic, record) = match &destination {
                Destination::Partition(partition) => {
                    let (topic, index) = run.topics.locate(*partition);
                    (topic, Record::new(value).partition(index))
                }
                Destination::Key(topic, key) => {
                    (&*run.topics.all()[*topic].0, Record::new(value).key(key))
                }
            };
            let send = producer.send(topic, record);
            // At full speed a producer fills its buffer before it yields, as it would on a core of
            // its own. Short turns among many producers would leave every batch with one record.
            let delivery = match workload.rate {
                Rate::Max => unconstrained(send).await?,
                Rate::PerSecond(_) => send.await?,
            };
            self.pending.push_back((delivery, (sequence, due_ns)));
            self.next_sequence += 1;
            self.take_outcomes(1);
        }
        // A failure shows in its deliveries too, where it is counted.
        let _ = producer.flush().await;
        Ok(())
    }

    fn take_outcomes(&mut self, newly_sent: u64) {
        let mut meter = self.run.meters.of(self.thread);
        meter.counts.sent += newly_sent;
        while let Some((delivery, (sequence, due_ns))) = self.pending.front()
            && let Some(outcome) = delivery.result()
        {
            match outcome {
                Ok(receipt) => {
                    self.acked.insert(*sequence);
                    meter.ack(*due_ns, self.timeline.ns_at(receipt.acked_at), self.timeline);
                }
                Err(error) => _ = self.first_failure.get_or_insert_with(|| error.to_string()),
            }
            self.pending.pop_front();
        }
    }
}

async fn consume(
    run: Arc<Run>,
    (thread, index): (usize, usize),
    client: Client,
    consumer: Consumer,
) -> Result<Findings> {
    let (timeline, checker) =
        (run.timeline.wait().await, Checker::new(run.id, run.workload.producers));
    let group = run.workload.group_of(index);
    let mut receiver = Receiver { run: &run, timeline, thread, group, consumer, checker };
    // Reading on to the end finds a duplicate that comes after the last record.
    let ends = async {
        run.all_produced.wait().await;
        let mut ends = Vec::new();
        for (topic, _) in run.topics.all() {
            let Ok(offsets) = client.offsets(topic, Position::End).await else { break };
            ends.extend((0..).zip(offsets).map(|(partition, end)| (topic, partition, end)));
        }
        ends
    };
    let ends = tokio::select! {
        biased;
        error = receiver.receive_for_ever(), if run.backlog.is_none() => return Err(error),
        ends = ends => ends,
    };
    let mut stragglers = Stragglers::begin(&run).await;
    loop {
        let is_read = |(topic, partition, end): &(&String, u32, i64)| {
            receiver.consumer.position(topic, *partition).is_none_or(|at| at >= *end)
        };
        if !stragglers.are_awaited(&run, || ends.iter().all(is_read)) {
            break;
        }
        timeout(POLL_TIME, receiver.receive()).await.unwrap_or(Ok(()))?;
    }
    Ok(Findings { checkers: vec![(group, receiver.checker)], ..Findings::default() })
}

struct Receiver<'a> {
    run: &'a Run,
    timeline: &'a Timeline,
    thread: usize,
    group: usize,
    consumer: Consumer,
    checker: Checker,
}

impl Receiver<'_> {
    async fn receive_for_ever(&mut self) -> BenchError {
        loop {
            if let Err(error) = self.receive().await {
                return error;
            }
        }
    }

    /// Waits for a record, and takes all that came with it.
    async fn receive(&mut self) -> Result<()> {
        let first = self.consumer.next().await;
        match first.and_then(|first| self.take_from(first)) {
            // The consumer goes on trying, so the run rides through an outage.
            Err(error) if error.kind() != ErrorKind::TimedOut => Err(error.into()),
            _ => Ok(()),
        }
    }

    fn take_from(&mut self, first: ConsumedRecord) -> std::result::Result<(), Error> {
        let (mut meter, mut next) = (self.run.meters.of(self.thread), Some(first));
        while let Some(ConsumedRecord { topic, partition, offset, value, .. }) = next {
            // The topic may have gained partitions since the run began.
            if let Some(partition) = self.run.topics.number(&topic, partition) {
                self.run.positions.set(self.group, partition, offset + 1);
                if let Some(stamp) = self.checker.observe(partition, &value.unwrap_or_default()) {
                    meter.consume(stamp.due_ns, self.timeline);
                }
            }
            next = self.consumer.try_next()?;
        }
        Ok(())
    }
}
