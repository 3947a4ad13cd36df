//! The producer: senders append to the machine under a lock, and one task does what it asks.

mod batch;
mod builder;
mod delivery;
mod lane;
mod machine;
mod pipeline;
mod request_limit;
#[cfg(test)]
mod tests;
mod topic;
mod transactional;

use std::fmt;
use std::pin::pin;
use std::sync::{Arc, Mutex, MutexGuard};

pub use builder::ProducerBuilder;
use builder::Settings;
use chiplog_core::Timestamp;
pub use delivery::{Delivery, Receipt};
use machine::{Appended, Machine};
use tokio::sync::Notify;
pub use transactional::TransactionalProducer;

use crate::admin::topic_info;
use crate::network::{Event, Network, Task};
use crate::{Client, Error, ErrorKind, Record, Result, TopicInfo, clock};

/// Sends records in batches, with many requests in flight.
///
/// Unless acks are off, each record is stored once, and a partition's records in the order sent,
/// however often they are retried. Tasks may share one producer through an [`Arc`]. Dropping it
/// abandons what is not yet acknowledged, so end with [`Self::close`].
pub struct Producer {
    client: Client,
    auto_create_topics: bool,
    shared: Arc<Shared>,
    _driver: Task,
}

struct Shared {
    machine: Mutex<Machine>,
    /// Wakes the driver.
    work: Notify,
    /// Wakes those who wait for room or for a flush.
    progress: Notify,
}

impl Producer {
    fn start(client: Client, machine: Machine, auto_create_topics: bool) -> Self {
        let (work, progress) = Default::default();
        let shared = Arc::new(Shared { machine: Mutex::new(machine), work, progress });
        let driver = Task::spawn(drive(shared.clone(), Network::new(client.clone(), false)));
        Self { client, auto_create_topics, shared, _driver: driver }
    }

    /// Puts a record in the buffer, waiting while that is full. It does not wait for the broker:
    /// the [`Delivery`] does. If this future is dropped unfinished, the record is not sent.
    pub async fn send(&self, topic: &str, record: Record<'_>) -> Result<Delivery> {
        if record.timestamp.is_some_and(|millis| millis < 0) {
            return Err(Error::new(ErrorKind::InvalidInput, "a timestamp cannot be negative"));
        }
        // Or a sender that never has to wait would keep the driver off a one-thread runtime.
        tokio::task::coop::consume_budget().await;
        let timestamp = record.timestamp.map_or_else(clock::wall_time, Timestamp);
        let mut is_fresh = false;
        loop {
            let progress = self.shared.progress.notified();
            let appended = self.shared.machine().append(topic, &record, timestamp, clock::now());
            match appended {
                Ok(Appended::Yes { delivery, wake }) => {
                    if wake {
                        self.shared.work.notify_one();
                    }
                    return Ok(delivery);
                }
                Ok(Appended::BufferFull) => {
                    self.hurry();
                    progress.await;
                }
                Err(error) if is_fresh => return Err(error),
                // The topic may have gained the partition, or a higher limit, since it was seen.
                Ok(Appended::UnknownTopic) | Err(_) => {
                    Box::pin(self.prepare(topic)).await?;
                    is_fresh = true;
                }
            }
        }
    }

    /// Looks a topic up now, creating it if need be and allowed, so that the first record to it
    /// does not have to wait for that.
    pub async fn prepare(&self, topic: &str) -> Result<TopicInfo> {
        let locate = || self.client.locate(topic, self.auto_create_topics);
        let located = self.client.retry_read(locate).await?;
        // Short-lived producers would otherwise all begin with the same partition.
        let turn = rand::random_range(0..located.topic.partitions.len());
        // Batches are filled before their own connection opens, so the limit must be known by then.
        let greeting = self.client.pool().greeting;
        if let Some(greeting) = greeting {
            self.shared.machine().handle(Event::Greeted(greeting), clock::now());
        }
        self.shared.machine().learn(topic, &located, turn, clock::now());
        self.shared.work.notify_one();
        self.shared.progress.notify_waiters();
        Ok(topic_info(topic.to_owned(), &located))
    }

    /// Sends what is buffered without lingering, and waits for its outcome. It returns the first
    /// failure since the last flush, whether or not a [`Delivery`] has reported it too.
    pub async fn flush(&self) -> Result<()> {
        let end = self.hurry();
        loop {
            let progress = self.shared.progress.notified();
            {
                let ledger = &mut self.shared.machine().ledger;
                if ledger.settled_below >= end {
                    return ledger.first_failure.take().map_or(Ok(()), Err);
                }
            }
            progress.await;
        }
    }

    /// Flushes, and closes the connections.
    pub async fn close(self) -> Result<()> {
        self.flush().await
    }

    fn hurry(&self) -> delivery::BatchId {
        let end = self.shared.machine().hurry(clock::now());
        self.shared.work.notify_one();
        end
    }
}

impl fmt::Debug for Producer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Producer").field("client", &self.client).finish_non_exhaustive()
    }
}

impl Shared {
    fn machine(&self) -> MutexGuard<'_, Machine> {
        self.machine.lock().expect("the producer has not panicked")
    }
}

async fn drive(shared: Arc<Shared>, mut network: Network) {
    let mut timer = pin!(tokio::time::sleep_until(clock::now().into()));
    let (mut event, mut actions) = (None, Vec::new());
    loop {
        let (deadline, has_settled) = {
            let (mut machine, now) = (shared.machine(), clock::now());
            let buffered_bytes = machine.ledger.buffered_bytes;
            while let Some(event) = event.take().or_else(|| network.try_next()) {
                machine.handle(event, now);
            }
            (machine.poll(now, &mut actions), machine.ledger.buffered_bytes < buffered_bytes)
        };
        actions.drain(..).for_each(|action| network.perform(action));
        if has_settled {
            shared.progress.notify_waiters();
        }
        if let Some(deadline) = deadline.filter(|at| timer.deadline().into_std() != *at) {
            timer.as_mut().reset(deadline.into());
        }
        tokio::select! {
            biased;
            next = network.next() => event = Some(next),
            () = shared.work.notified() => {}
            () = &mut timer, if deadline.is_some() => {}
        }
    }
}
