//! The consumer. It has no task of its own: waiting for a record drives its machine.

mod assignment;
mod machine;
mod roll_call;
mod run;
#[cfg(test)]
mod tests;

use std::fmt;
use std::pin::Pin;

use chiplog_core::{LeaderEpoch, Offset};
use machine::Machine;
use tokio::time::Sleep;

use crate::client::Located;
use crate::network::Network;
use crate::{Client, ConsumedRecord, Position, Result, clock};

/// The settings of a [`Consumer`], from [`Client::consumer`].
#[derive(Clone, Debug)]
#[must_use]
pub struct ConsumerBuilder {
    client: Client,
    credit_bytes: u32,
}

impl Client {
    /// Begins the settings of a consumer.
    pub fn consumer(&self) -> ConsumerBuilder {
        ConsumerBuilder { client: self.clone(), credit_bytes: 4 << 20 }
    }
}

impl ConsumerBuilder {
    /// How far each connection may run ahead of the reader, up to 1 GiB. A larger batch still gets
    /// through. The default is 4 MiB.
    pub fn credit_bytes(self, bytes: usize) -> Self {
        Self { credit_bytes: bytes.clamp(1, 1 << 30) as u32, ..self }
    }

    /// Makes a consumer with nothing assigned.
    pub async fn start(self) -> Result<Consumer> {
        let now = clock::now();
        Ok(Consumer {
            machine: Machine::new(self.client.settings(), self.credit_bytes, now),
            network: Network::new(self.client.clone(), true),
            timer: Box::pin(tokio::time::sleep_until(now.into())),
            client: self.client,
        })
    }
}

/// Reads committed records, which the brokers push to it.
///
/// Each partition's records come once and in order, across reconnects and changes of leader.
pub struct Consumer {
    client: Client,
    machine: Machine,
    network: Network,
    timer: Pin<Box<Sleep>>,
}

impl Consumer {
    /// Reads every partition of a topic from `position`, and those added later from their start.
    pub async fn assign_topic(&mut self, topic: &str, position: Position) -> Result<()> {
        self.place(topic, None, position).await
    }

    /// Reads one partition from `position`. If it is assigned already, this seeks.
    pub async fn assign(&mut self, topic: &str, partition: u32, position: Position) -> Result<()> {
        self.place(topic, Some(partition), position).await
    }

    /// Stops reading a partition, and drops what has arrived for it.
    pub fn unassign(&mut self, topic: &str, partition: u32) {
        self.machine.unassign(topic, partition);
        self.act();
    }

    /// Waits for the next record of any assigned partition. It is safe to cancel.
    ///
    /// The consumer can be used on after an error. A fault that may pass, such as a broker that
    /// is down, is reported once for each request time-out that it lasts, and is retried still.
    /// Any other, such as an offset out of range or a [truncated log](crate::ErrorKind::LogTruncated),
    /// stops its partition until that is assigned anew.
    pub async fn next(&mut self) -> Result<ConsumedRecord> {
        loop {
            if let Some(record) = self.machine.next_record() {
                return record;
            }
            let deadline = self.act();
            if let Some(at) = deadline.filter(|at| self.timer.deadline().into_std() != *at) {
                self.timer.as_mut().reset(at.into());
            }
            tokio::select! {
                biased;
                event = self.network.next() => self.machine.handle(event, clock::now()),
                () = &mut self.timer, if deadline.is_some() => {}
            }
        }
    }

    /// Like [`Self::next`], but gives `None` unless a record has arrived already.
    pub fn try_next(&mut self) -> Result<Option<ConsumedRecord>> {
        loop {
            if let Some(record) = self.machine.next_record() {
                return record.map(Some);
            }
            self.act();
            let Some(event) = self.network.try_next() else { return Ok(None) };
            self.machine.handle(event, clock::now());
        }
    }

    /// The offset from which an assigned partition's next record will come.
    pub fn position(&self, topic: &str, partition: u32) -> Option<i64> {
        self.machine.progress(topic, partition).map(|(position, _)| position.0)
    }

    /// An assigned partition's end, as it was when its latest records were pushed.
    pub fn high_watermark(&self, topic: &str, partition: u32) -> Option<i64> {
        self.machine.progress(topic, partition)?.1.map(|offset| offset.0)
    }

    async fn place(&mut self, topic: &str, partition: Option<u32>, at: Position) -> Result<()> {
        let (located, offsets) =
            self.client.resolve(topic, partition.as_ref().map(std::slice::from_ref), at).await?;
        self.machine.assign(topic, &located, &offsets, partition.is_none(), clock::now());
        self.act();
        Ok(())
    }

    /// Each start is an index that `located` has, an offset, and the epoch of the record before.
    pub(crate) fn assign_resolved(
        &mut self,
        topic: &str,
        located: &Located,
        starts: &[(u32, Offset, Option<LeaderEpoch>)],
    ) {
        self.machine.resume(topic, located, starts, clock::now());
        self.act();
    }

    pub(crate) fn last_read(&self, topic: &str, partition: u32) -> Option<LeaderEpoch> {
        self.machine.last_read(topic, partition)
    }

    fn act(&mut self) -> Option<std::time::Instant> {
        self.machine.poll(clock::now(), |action| self.network.perform(action))
    }
}

impl fmt::Debug for Consumer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Consumer").field("client", &self.client).finish_non_exhaustive()
    }
}
