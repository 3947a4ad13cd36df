use std::time::Duration;

use chiplog_core::ProducerId;
use chiplog_core::request::{ControlRequest, Request, Response};

use super::machine::Machine;
use super::transactional::Coordinator;
use super::{Producer, TransactionalProducer};
use crate::{Acks, Client, Compression, Error, ErrorKind, Result, clock};

/// The settings of a [`Producer`], from [`Client::producer`].
#[derive(Clone, Debug)]
#[must_use]
pub struct ProducerBuilder {
    client: Client,
    settings: Settings,
    auto_create_topics: bool,
    transaction_timeout: Duration,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Settings {
    pub(super) acks: Acks,
    pub(super) compression: Compression,
    pub(super) linger: Duration,
    pub(super) batch_bytes: usize,
    pub(super) buffer_bytes: usize,
    pub(super) delivery_timeout: Duration,
    pub(super) request_timeout: Duration,
    pub(super) metadata_max_age: Duration,
}

impl Settings {
    pub(super) fn new(client: &crate::ClientBuilder) -> Self {
        Self {
            acks: Acks::All,
            compression: Compression::None,
            linger: Duration::ZERO,
            batch_bytes: 128 << 10,
            buffer_bytes: 32 << 20,
            delivery_timeout: Duration::from_secs(120),
            request_timeout: client.request_timeout,
            metadata_max_age: client.metadata_max_age,
        }
    }
}

impl Client {
    /// Begins the settings of a producer.
    pub fn producer(&self) -> ProducerBuilder {
        let settings = Settings::new(self.settings());
        ProducerBuilder {
            client: self.clone(),
            settings,
            auto_create_topics: false,
            transaction_timeout: Duration::from_secs(60),
        }
    }

    pub(crate) async fn new_producer_id(&self) -> Result<ProducerId> {
        let ask = || self.call_any(Request::Control(ControlRequest::InitProducer));
        match self.retry_read(ask).await? {
            Response::ProducerId(id) if id.0 >= 0 => Ok(id),
            _ => Err(Error::unexpected_reply()),
        }
    }
}

impl ProducerBuilder {
    /// When a record counts as delivered. The default is [`Acks::All`]. With [`Acks::None`] it is
    /// once the socket has taken it, and the broker may drop it without a word.
    pub fn acks(mut self, acks: Acks) -> Self {
        self.settings.acks = acks;
        self
    }

    /// The codec for every batch. The default is none.
    pub fn compression(mut self, compression: Compression) -> Self {
        self.settings.compression = compression;
        self
    }

    /// How long a batch waits for more records, in whole milliseconds. The default is not at all:
    /// batches still form under load, while the connection is busy.
    pub fn linger(mut self, linger: Duration) -> Self {
        self.settings.linger = clock::bounded(linger);
        self
    }

    /// The most in one batch before compression, within the topic's `max.message.bytes`. A larger
    /// record goes alone. The default is 128 KiB.
    pub fn batch_bytes(mut self, bytes: usize) -> Self {
        self.settings.batch_bytes = bytes;
        self
    }

    /// [`Producer::send`] waits while this much is unacknowledged. The default is 32 MiB.
    pub fn buffer_bytes(mut self, bytes: usize) -> Self {
        self.settings.buffer_bytes = bytes.max(1);
        self
    }

    /// How long a record is retried. An attempt that is under way by then still runs to its end.
    /// The default is 120 s.
    pub fn delivery_timeout(mut self, timeout: Duration) -> Self {
        self.settings.delivery_timeout = clock::bounded(timeout);
        self
    }

    /// Whether a missing topic is created, where the broker allows that. The default is no.
    pub fn auto_create_topics(self, auto_create_topics: bool) -> Self {
        Self { auto_create_topics, ..self }
    }

    /// A transaction that is open for this long is aborted. The default is 60 s.
    pub fn transaction_timeout(self, transaction_timeout: Duration) -> Self {
        Self { transaction_timeout, ..self }
    }

    /// Like [`Self::start`], for a producer that writes in transactions. It aborts whatever an
    /// earlier producer with this `id` has left open, and fences that one.
    pub async fn start_transactional(self, id: impl Into<String>) -> Result<TransactionalProducer> {
        if self.settings.acks != Acks::All {
            return Err(Error::new(ErrorKind::InvalidInput, "a transaction needs acks=all"));
        }
        let coordinator = Coordinator::new(self.client.clone(), id.into());
        let holder = coordinator.take_over(self.transaction_timeout).await?;
        let machine = Machine::new(self.settings, Some(holder.id), clock::now());
        let machine = machine.in_transactions(coordinator.transaction.clone(), holder);
        let producer = Producer::start(self.client, machine, self.auto_create_topics);
        Ok(TransactionalProducer::new(producer, coordinator, holder))
    }

    /// Starts the producer's task on the current tokio runtime.
    pub async fn start(self) -> Result<Producer> {
        let id = match self.settings.acks {
            Acks::None => None,
            _ => Some(self.client.new_producer_id().await?),
        };
        let machine = Machine::new(self.settings, id, clock::now());
        Ok(Producer::start(self.client, machine, self.auto_create_topics))
    }
}
