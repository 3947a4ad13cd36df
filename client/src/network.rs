//! The I/O of one producer or consumer: a task for each connection, all reporting to one queue.
//!
//! The queues need no bound of their own. A producer's limit on what is in flight, and a
//! consumer's credit, bound what can be in them.

use std::convert::Infallible;
use std::time::Duration;

use chiplog_core::ProducerId;
use chiplog_core::metadata::Address;
use chiplog_core::request::{Acks, BrokerDescription, MetadataRequest, MetadataResponse, Request};
use chiplog_net::native::{ClientMessage, ServerMessage};
use rustc_hash::FxHashMap;
use tokio::sync::mpsc::{self, UnboundedReceiver, UnboundedSender};
use tokio::task::JoinHandle;

use crate::connection::{Connection, Greeting, Reader, Writer, no_reply, request_message};
use crate::contacts::Whom;
use crate::routing::{Route, RouteId};
use crate::{Client, ClientBuilder, Error, Result, clock};

pub(crate) enum Event {
    Greeted(Greeting),
    Message(RouteId, ServerMessage),
    /// The socket has taken this request, which expects no reply.
    Written(RouteId, u32),
    /// If the connection never opened, no broker saw what was sent on it.
    Closed {
        route: RouteId,
        error: Error,
        had_opened: bool,
    },
    Metadata(Result<MetadataResponse>),
    /// `None` if no broker answered.
    LiveBrokers(Option<Vec<BrokerDescription>>),
    ProducerId(Result<ProducerId>),
}

/// What a state machine wants done.
pub(crate) enum Action {
    /// Opens the connection if need be.
    Send(RouteId, Route, ClientMessage),
    /// No event of that connection follows.
    Close(RouteId),
    FetchMetadata(Vec<String>),
    FetchLiveBrokers,
    FetchProducerId,
}

/// An event, with the route and serial number of the connection that it came from.
type Report = (Option<(RouteId, u64)>, Event);

/// Ends its task when dropped.
pub(crate) struct Task(JoinHandle<()>);

impl Task {
    pub(crate) fn spawn(work: impl Future<Output = ()> + Send + 'static) -> Self {
        Self(tokio::spawn(work))
    }
}

impl Drop for Task {
    fn drop(&mut self) {
        self.0.abort();
    }
}

struct Link {
    serial: u64,
    address: Address,
    outbox: UnboundedSender<ClientMessage>,
    _task: Task,
}

pub(crate) struct Network {
    client: Client,
    /// Set where silence is normal, so that only a probe can show that a broker is gone.
    probes: bool,
    links: FxHashMap<RouteId, Link>,
    next_serial: u64,
    lookups: Vec<Task>,
    reports: UnboundedSender<Report>,
    inbox: UnboundedReceiver<Report>,
}

impl Network {
    pub(crate) fn new(client: Client, probes: bool) -> Self {
        let (reports, inbox) = mpsc::unbounded_channel();
        let (links, lookups) = Default::default();
        Self { client, probes, links, next_serial: 0, lookups, reports, inbox }
    }

    pub(crate) fn perform(&mut self, action: Action) {
        match action {
            Action::Send(id, route, message) => {
                if !self.links.contains_key(&id) {
                    self.open(id, route);
                }
                // If the task has ended, its Closed is on the way and answers for this too.
                let _ = self.links[&id].outbox.send(message);
            }
            Action::Close(id) => self.give_up(id),
            Action::FetchMetadata(topics) => {
                let client = self.client.clone();
                self.look_up(async move {
                    Event::Metadata(client.metadata(Some(topics), false, Whom::Next).await)
                });
            }
            Action::FetchLiveBrokers => {
                let client = self.client.clone();
                self.look_up(async move {
                    let metadata = client.metadata(Some(Vec::new()), false, Whom::Next).await;
                    Event::LiveBrokers(metadata.ok().map(|metadata| metadata.brokers))
                });
            }
            Action::FetchProducerId => {
                let client = self.client.clone();
                self.look_up(async move { Event::ProducerId(client.new_producer_id().await) });
            }
        }
    }

    /// Cancel-safe.
    pub(crate) async fn next(&mut self) -> Event {
        loop {
            let report = self.inbox.recv().await.expect("this holds a sender");
            if let Some(event) = self.admit(report) {
                return event;
            }
        }
    }

    pub(crate) fn try_next(&mut self) -> Option<Event> {
        loop {
            let report = self.inbox.try_recv().ok()?;
            if let Some(event) = self.admit(report) {
                return Some(event);
            }
        }
    }

    fn admit(&mut self, (source, event): Report) -> Option<Event> {
        if let Some((id, serial)) = source {
            self.links.get(&id).filter(|link| link.serial == serial)?;
            if let Event::Closed { error, .. } = &event {
                tracing::debug!(%error, "a connection closed");
                self.give_up(id);
            }
        }
        Some(event)
    }

    /// The next request for metadata then goes to another broker first.
    fn give_up(&mut self, id: RouteId) {
        if let Some(link) = self.links.remove(&id) {
            self.client.pool().contacts.suspect(&link.address, clock::now());
        }
    }

    fn look_up(&mut self, lookup: impl Future<Output = Event> + Send + 'static) {
        let reports = self.reports.clone();
        self.lookups.retain(|task| !task.0.is_finished());
        self.lookups.push(Task::spawn(async move {
            let _ = reports.send((None, lookup.await));
        }));
    }

    fn open(&mut self, id: RouteId, route: Route) {
        let (outbox, messages) = mpsc::unbounded_channel();
        self.next_serial += 1;
        let address = route.address.clone();
        let driver = LinkDriver {
            id,
            serial: self.next_serial,
            route,
            settings: self.client.settings().clone(),
            probe_outbox: self.probes.then(|| outbox.clone()),
            reports: self.reports.clone(),
        };
        let link = Link {
            serial: self.next_serial,
            address,
            outbox,
            _task: Task::spawn(driver.run(messages)),
        };
        self.links.insert(id, link);
    }
}

struct LinkDriver {
    id: RouteId,
    serial: u64,
    route: Route,
    settings: ClientBuilder,
    probe_outbox: Option<UnboundedSender<ClientMessage>>,
    reports: UnboundedSender<Report>,
}

impl LinkDriver {
    async fn run(self, messages: UnboundedReceiver<ClientMessage>) {
        let opened = Connection::open(&self.route.address, Some(self.route.shard), &self.settings);
        let (error, had_opened) = match opened.await {
            Err(error) => (error, false),
            Ok(Connection { reader, writer, greeting }) => {
                self.report(Event::Greeted(greeting));
                // Reading comes first, so that a Goodbye is preferred to the failed write after it.
                let Err(error) = tokio::select! {
                    biased;
                    ended = self.read(reader) => ended,
                    ended = self.write(writer, messages) => ended,
                };
                (error, true)
            }
        };
        self.report(Event::Closed { route: self.id, error, had_opened });
    }

    async fn read(&self, mut reader: Reader) -> Result<Infallible> {
        // A standing tick, since setting a timer for each message would cost more than the message.
        let timeout = self.settings.request_timeout;
        let mut tick = tokio::time::interval((timeout / 3).max(Duration::from_millis(1)));
        tick.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        let mut silent_ticks = 0;
        loop {
            tokio::select! {
                biased;
                message = reader.next() => {
                    silent_ticks = 0;
                    self.report(Event::Message(self.id, message?));
                }
                _ = tick.tick(), if self.probe_outbox.is_some() => {
                    silent_ticks += 1;
                    match silent_ticks {
                        2 => self.probe(),
                        5 => return Err(no_reply(&self.route.address, timeout)),
                        _ => {}
                    }
                }
            }
        }
    }

    fn probe(&self) {
        let request = MetadataRequest { topics: Some(Vec::new()), auto_create: false };
        if let Some(outbox) = &self.probe_outbox {
            let _ = outbox.send(request_message(0, Request::Metadata(request)));
        }
    }

    async fn write(
        &self,
        mut writer: Writer,
        mut outbox: UnboundedReceiver<ClientMessage>,
    ) -> Result<Infallible> {
        let mut messages = Vec::new();
        while outbox.recv_many(&mut messages, 64).await > 0 {
            messages.iter().for_each(|message| writer.push(message));
            writer.flush().await?;
            for message in messages.drain(..) {
                if let ClientMessage::Request {
                    correlation, request: Request::Produce(sent), ..
                } = message
                    && sent.acks == Acks::None
                {
                    self.report(Event::Written(self.id, correlation));
                }
            }
        }
        // The link was dropped, and this task goes with it.
        std::future::pending().await
    }

    fn report(&self, event: Event) {
        let _ = self.reports.send((Some((self.id, self.serial)), event));
    }
}
