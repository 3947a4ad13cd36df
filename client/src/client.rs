//! The handle on a cluster, and single requests to its brokers.

use std::fmt;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use chiplog_core::metadata::Address;
use chiplog_core::request::{
    BrokerDescription, MetadataRequest, MetadataResponse, Request, Response, TopicDescription,
};
use tokio::task::JoinSet;

use crate::connection::{Connection, no_reply};
use crate::routing::RETRY_PAUSE;
use crate::{Error, ErrorKind, Result, clock};

/// How long an address has before the next is tried beside it, so that a hung broker costs little.
const HEAD_START: Duration = Duration::from_millis(250);
const MAX_IDLE_CONNECTIONS: usize = 8;
/// Well short of when a broker or a firewall would drop an idle connection.
const MAX_IDLE_TIME: Duration = Duration::from_secs(60);

/// A handle on a cluster. Clones share their connections.
#[derive(Clone)]
pub struct Client(Arc<Shared>);

struct Shared {
    settings: ClientBuilder,
    bootstrap: Vec<Address>,
    pool: Mutex<Pool>,
}

#[derive(Default)]
struct Pool {
    /// From the latest metadata, for when the bootstrap brokers are gone.
    brokers: Vec<Address>,
    idle: Vec<(Address, Connection, Instant)>,
    max_request_bytes: usize,
}

/// The settings of a [`Client`], from [`Client::builder`].
#[derive(Clone, Debug)]
#[must_use]
pub struct ClientBuilder {
    bootstrap: String,
    pub(crate) request_timeout: Duration,
    pub(crate) metadata_max_age: Duration,
}

impl ClientBuilder {
    /// How long a broker may take to reply, and how long admin calls retry. The default is 30 s.
    pub fn request_timeout(self, timeout: Duration) -> Self {
        Self { request_timeout: clock::bounded(timeout), ..self }
    }

    /// How soon producers and consumers notice new partitions. The default is 30 s.
    pub fn metadata_max_age(self, age: Duration) -> Self {
        Self { metadata_max_age: clock::bounded(age), ..self }
    }

    /// Tries each bootstrap address once, and fails if none is a Chiplog broker.
    pub async fn connect(self) -> Result<Client> {
        let invalid = |cause| Error::new(ErrorKind::InvalidInput, cause).within("bootstrap");
        let addresses = self.bootstrap.split(',').map(str::trim).filter(|text| !text.is_empty());
        let bootstrap: Vec<Address> =
            addresses.map(|text| text.parse().map_err(invalid)).collect::<Result<_>>()?;
        if bootstrap.is_empty() {
            return Err(invalid("give at least one HOST:PORT".to_owned()));
        }
        let client = Client(Arc::new(Shared { settings: self, bootstrap, pool: Mutex::default() }));
        let (address, connection) = client.any_connection().await?;
        client.keep(address, connection);
        Ok(client)
    }
}

impl Client {
    /// Connects with the default settings. `bootstrap` is `HOST:PORT[,...]` of native listeners.
    pub async fn connect(bootstrap: &str) -> Result<Self> {
        Self::builder(bootstrap).connect().await
    }

    /// Like [`Self::connect`], with settings.
    pub fn builder(bootstrap: &str) -> ClientBuilder {
        ClientBuilder {
            bootstrap: bootstrap.to_owned(),
            request_timeout: Duration::from_secs(30),
            metadata_max_age: Duration::from_secs(30),
        }
    }

    pub(crate) fn settings(&self) -> &ClientBuilder {
        &self.0.settings
    }

    /// The largest request, by the greeting of the broker that answered last.
    pub(crate) fn max_request_bytes(&self) -> usize {
        self.pool().max_request_bytes
    }

    /// One attempt, at whichever broker answers.
    pub(crate) async fn call_any(&self, request: Request) -> Result<Response> {
        let (address, connection) = self.any_connection().await?;
        self.exchange(address, connection, request).await
    }

    /// One attempt, at this broker.
    pub(crate) async fn call(&self, address: &Address, request: Request) -> Result<Response> {
        let connection = match self.take_idle(Some(address)) {
            Some((_, connection)) => connection,
            None => Connection::open(address, None, self.settings().request_timeout).await?,
        };
        self.exchange(address.clone(), connection, request).await
    }

    /// Repeats `attempt` while `is_passing` holds for its error, up to the request time-out.
    pub(crate) async fn retry<T, Attempt: Future<Output = Result<T>>>(
        &self,
        is_passing: impl Fn(&Error) -> bool,
        attempt: impl Fn() -> Attempt,
    ) -> Result<T> {
        let deadline = clock::now() + self.settings().request_timeout;
        loop {
            match attempt().await {
                Err(error) if is_passing(&error) && clock::now() + RETRY_PAUSE < deadline => {
                    tracing::debug!(%error, "retrying");
                    tokio::time::sleep(RETRY_PAUSE).await;
                }
                result => return result,
            }
        }
    }

    /// Repeats a request that is safe to repeat. A missing topic is an answer, not a fault.
    pub(crate) async fn retry_read<T, Attempt: Future<Output = Result<T>>>(
        &self,
        attempt: impl Fn() -> Attempt,
    ) -> Result<T> {
        self.retry(|error| error.is_retriable() && error.kind() != ErrorKind::NotFound, attempt)
            .await
    }

    /// One attempt. `None` asks for every topic.
    pub(crate) async fn metadata(
        &self,
        topics: Option<Vec<String>>,
        auto_create: bool,
    ) -> Result<MetadataResponse> {
        let request = Request::Metadata(MetadataRequest { topics, auto_create });
        let Response::Metadata(metadata) = self.call_any(request).await? else {
            return Err(Error::unexpected_reply());
        };
        self.pool().brokers = metadata.brokers.iter().map(|each| each.address.clone()).collect();
        Ok(metadata)
    }

    /// One attempt.
    pub(crate) async fn locate(&self, topic: &str, auto_create: bool) -> Result<Located> {
        let mut metadata = self.metadata(Some(vec![topic.to_owned()]), auto_create).await?;
        let outcome = metadata.topics.pop().ok_or_else(Error::unexpected_reply)?;
        let topic = outcome.result.map_err(Error::refused)?;
        if topic.partitions.is_empty() {
            return Err(Error::unexpected_reply());
        }
        Ok(Located { brokers: metadata.brokers, topic })
    }

    async fn exchange(
        &self,
        address: Address,
        mut connection: Connection,
        request: Request,
    ) -> Result<Response> {
        let timeout = self.settings().request_timeout;
        let response = tokio::time::timeout(timeout, connection.call(request)).await;
        let response = response.map_err(|_| no_reply(&address, timeout))??;
        self.keep(address, connection);
        match response {
            Response::Refused(refusal) => Err(Error::refused(refusal)),
            response => Ok(response),
        }
    }

    async fn any_connection(&self) -> Result<(Address, Connection)> {
        if let Some(idle) = self.take_idle(None) {
            return Ok(idle);
        }
        let mut addresses = self.0.bootstrap.clone();
        let is_new = |address: &&Address| !self.0.bootstrap.contains(address);
        addresses.extend(self.pool().brokers.iter().filter(is_new).cloned());
        let timeout = self.settings().request_timeout;
        let (mut untried, mut attempts) = (addresses.into_iter(), JoinSet::new());
        let mut first_error = None;
        loop {
            if let Some(address) = untried.next() {
                attempts.spawn(async move {
                    Connection::open(&address, None, timeout).await.map(|open| (address, open))
                });
            }
            let Ok(ended) = tokio::time::timeout(HEAD_START, attempts.join_next()).await else {
                continue;
            };
            // An attempt is cancelled only when the runtime shuts down.
            let cancelled = |error| Err(Error::new(ErrorKind::Connection, error));
            match ended.map(|attempt| attempt.unwrap_or_else(cancelled)) {
                Some(Ok(opened)) => return Ok(opened),
                Some(Err(error)) => first_error = first_error.or(Some(error)),
                None => return Err(first_error.expect("there is a bootstrap address")),
            }
        }
    }

    fn take_idle(&self, wanted: Option<&Address>) -> Option<(Address, Connection)> {
        let (now, idle) = (clock::now(), &mut self.pool().idle);
        idle.retain(|(_, connection, since)| now < *since + MAX_IDLE_TIME && connection.is_quiet());
        let place = idle.iter().rposition(|(address, ..)| wanted.is_none_or(|it| it == address))?;
        let (address, connection, _) = idle.remove(place);
        Some((address, connection))
    }

    fn keep(&self, address: Address, connection: Connection) {
        let Pool { idle, max_request_bytes, .. } = &mut *self.pool();
        *max_request_bytes = connection.max_request_bytes;
        if idle.len() == MAX_IDLE_CONNECTIONS {
            idle.remove(0);
        }
        idle.push((address, connection, clock::now()));
    }

    fn pool(&self) -> MutexGuard<'_, Pool> {
        self.0.pool.lock().expect("nothing panics while it holds the pool")
    }
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Client").field(&self.settings().bootstrap).finish()
    }
}

/// A topic with at least one partition, and the brokers that it refers to.
#[derive(Clone, Debug)]
pub(crate) struct Located {
    pub(crate) brokers: Vec<BrokerDescription>,
    pub(crate) topic: TopicDescription,
}
