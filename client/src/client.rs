//! The handle on a cluster, and single requests to its brokers.

use std::fmt;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use chiplog_core::metadata::Address;
use chiplog_core::request::{BrokerDescription, Request, Response, TopicDescription};
use chiplog_core::security::Secret;
use chiplog_net::security::Connector;

use crate::connection::{Connection, Greeting, no_reply};
use crate::contacts::{Contacts, Whom};
use crate::refresh::retry_pause;
use crate::{Error, ErrorKind, Isolation, Result, Security, clock};

/// In a cluster, a topic that was just made through one broker may be unknown to another.
const NEW_TOPIC_GRACE: Duration = Duration::from_millis(500);
const MAX_IDLE_CONNECTIONS: usize = 8;
/// Well short of when a broker or a firewall would drop an idle connection.
const MAX_IDLE_TIME: Duration = Duration::from_secs(60);

/// A handle on a cluster. Clones share their connections.
#[derive(Clone)]
pub struct Client(Arc<Shared>);

struct Shared {
    settings: ClientBuilder,
    pool: Mutex<Pool>,
}

pub(crate) struct Pool {
    pub(crate) contacts: Contacts,
    /// Of the broker that answered last.
    pub(crate) greeting: Option<Greeting>,
    /// How many partitions the latest metadata had.
    pub(crate) described_count: u32,
    idle: Vec<(Address, Connection, Instant)>,
}

/// The settings of a [`Client`], from [`Client::builder`].
#[derive(Clone, Debug)]
#[must_use]
pub struct ClientBuilder {
    bootstrap: String,
    pub(crate) request_timeout: Duration,
    pub(crate) metadata_max_age: Duration,
    pub(crate) rack: Option<String>,
    pub(crate) isolation: Isolation,
    pub(crate) client_id: Option<String>,
    pub(crate) security: Security,
    pub(crate) connector: Secret<Option<Connector>>,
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

    /// Where this client runs, as in the brokers' `broker.rack`. Consumers then read from an in-sync
    /// replica in that rack where there is one. The default is to read from leaders.
    pub fn rack(self, rack: impl Into<String>) -> Self {
        Self { rack: Some(rack.into()).filter(|rack| !rack.is_empty()), ..self }
    }

    /// What its consumers see of transactions, and so where a partition ends for them. The default is
    /// [`Isolation::Uncommitted`].
    pub fn isolation(self, isolation: Isolation) -> Self {
        Self { isolation, ..self }
    }

    /// The name that quotas go by. The default is the empty one.
    pub fn client_id(self, id: impl Into<String>) -> Self {
        Self { client_id: Some(id.into()), ..self }
    }

    /// TLS and a login. The default is neither.
    pub fn security(self, security: Security) -> Self {
        Self { security, ..self }
    }

    /// For the console, in place of TCP. It is no part of the public API.
    #[doc(hidden)]
    pub fn connector(self, connector: Connector) -> Self {
        Self { connector: Secret(Some(connector)), ..self }
    }

    /// Tries each bootstrap address, and fails if none is a Chiplog broker.
    pub async fn connect(self) -> Result<Client> {
        let invalid = |cause| Error::new(ErrorKind::InvalidInput, cause).within("bootstrap");
        let addresses = self.bootstrap.split(',').map(str::trim).filter(|text| !text.is_empty());
        let bootstrap: Vec<Address> =
            addresses.map(|text| text.parse().map_err(invalid)).collect::<Result<_>>()?;
        if bootstrap.is_empty() {
            return Err(invalid("give at least one HOST:PORT".to_owned()));
        }
        let contacts = Contacts::new(bootstrap, rand::random_range(0..usize::MAX));
        let pool = Pool { contacts, greeting: None, described_count: 0, idle: Vec::new() };
        let client = Client(Arc::new(Shared { settings: self, pool: Mutex::new(pool) }));
        // Learns of the other brokers while this one is sure to be up.
        client.metadata(Some(Vec::new()), false, Whom::Usual).await?;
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
            rack: None,
            isolation: Isolation::Uncommitted,
            client_id: None,
            security: Security::default(),
            connector: Secret(None),
        }
    }

    pub(crate) fn settings(&self) -> &ClientBuilder {
        &self.0.settings
    }

    /// One attempt, at this broker.
    pub(crate) async fn call(&self, address: &Address, request: Request) -> Result<Response> {
        unless_refused(self.exchange(address, request).await?)
    }

    /// Repeats `attempt` while `is_passing` holds for its error and the time taken so far, up to
    /// the request time-out. Each attempt begins with another broker.
    pub(crate) async fn retry<T, Attempt: Future<Output = Result<T>>>(
        &self,
        is_passing: impl Fn(&Error, Duration) -> bool,
        attempt: impl Fn() -> Attempt,
    ) -> Result<T> {
        let began = clock::now();
        loop {
            let result = attempt().await;
            let lasted = clock::now() - began;
            let pause = retry_pause(lasted);
            let has_time = lasted + pause < self.settings().request_timeout;
            match result {
                Err(error) if has_time && is_passing(&error, lasted) => {
                    tracing::debug!(%error, "retrying");
                    self.pool().contacts.move_on();
                    tokio::time::sleep(pause).await;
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
        let is_passing = |error: &Error, lasted| match error.kind() {
            ErrorKind::NotFound => lasted < NEW_TOPIC_GRACE && self.pool().contacts.has_several(),
            _ => error.is_retriable(),
        };
        self.retry(is_passing, attempt).await
    }

    /// Fails only if the broker gives no answer.
    pub(crate) async fn exchange(&self, address: &Address, request: Request) -> Result<Response> {
        let timeout = self.settings().request_timeout;
        let mut connection = match self.take_idle(address) {
            Some(connection) => connection,
            None => Connection::open(address, None, self.settings()).await?,
        };
        let response = tokio::time::timeout(timeout, connection.call(request)).await;
        let response = response.map_err(|_| no_reply(address, timeout))??;
        self.keep(address.clone(), connection);
        Ok(response)
    }

    fn take_idle(&self, wanted: &Address) -> Option<Connection> {
        let (now, idle) = (clock::now(), &mut self.pool().idle);
        idle.retain_mut(|(_, connection, since)| {
            now < *since + MAX_IDLE_TIME && connection.is_quiet()
        });
        let place = idle.iter().rposition(|(address, ..)| address == wanted)?;
        Some(idle.remove(place).1)
    }

    fn keep(&self, address: Address, connection: Connection) {
        let Pool { idle, greeting, .. } = &mut *self.pool();
        *greeting = Some(connection.greeting);
        if idle.len() == MAX_IDLE_CONNECTIONS {
            idle.remove(0);
        }
        idle.push((address, connection, clock::now()));
    }

    pub(crate) fn pool(&self) -> MutexGuard<'_, Pool> {
        self.0.pool.lock().expect("nothing panics while it holds the pool")
    }
}

pub(crate) fn unless_refused(response: Response) -> Result<Response> {
    match response {
        Response::Refused(refusal) => Err(Error::refused(refusal)),
        response => Ok(response),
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
