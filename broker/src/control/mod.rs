//! The control thread, the only writer of metadata. It runs Raft, the controller and heartbeats.
//!
//! A start reads the Raft log and compares it with the log directories before it writes anything.
//! Then it forms or joins the cluster, catches up, stamps the directories and, once the shards have
//! recovered, registers the broker (`join`). From there on the thread publishes each view, takes
//! calls to the controller (`forward`) and, while this node leads Raft, is the controller (`office`).

mod commit;
mod forward;
mod heartbeat;
mod join;
mod leave;
mod machine;
mod member;
mod membership;
mod office;
mod peer;
mod raft;
mod recovery;
mod shutdown;
mod store;
#[cfg(test)]
mod tests;

use std::io;
use std::net::TcpListener;
use std::sync::{Arc, OnceLock};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use chiplog_core::controller::{Answer, Command, Health, LastStop, check_directories};
use chiplog_core::metadata::{Endpoint, Profile, Protocol, Session, View};
use chiplog_core::request::Quorum;
use chiplog_core::settings::BrokerSettings;
use chiplog_core::{FeatureLevel, Refusal};
use futures::channel::{mpsc, oneshot};
use futures::executor::block_on;
use tokio::sync::watch;
use tokio::time::timeout;

use self::join::Start;
use self::member::Member;
use self::peer::{Greeting, Resolver};
use self::raft::MemberId;
pub use self::recovery::Survivor;
pub use self::shutdown::Shutdown;
use self::store::{Recovered, Store};
use crate::admin::Readiness;
use crate::directories::Directories;
use crate::error::Error;
use crate::host;
use crate::runtime::Detached;
use crate::security::PeerSecurity;

const THREAD_NAME: &str = "control";
/// Raft does not stop while it waits for room on the disk.
const RAFT_STOP_TIMEOUT: Duration = Duration::from_millis(500);

/// Committed metadata.
#[derive(Clone, Debug)]
pub struct Published {
    /// The number of Raft entries that the view includes.
    pub version: u64,
    pub view: Arc<View>,
}

#[derive(Debug)]
pub struct ControlCall {
    pub command: Command,
    /// With a version that includes the change. It is the controller's, so this node may publish it
    /// only later.
    pub reply: oneshot::Sender<(Result<Answer, Refusal>, u64)>,
}

/// Dropping it ends the thread, and the calls that are open.
pub struct Control {
    member: Arc<Member>,
    calls: mpsc::UnboundedSender<ControlCall>,
    session: OnceLock<Session>,
    shutdown: Shutdown,
    runtime: tokio::runtime::Handle,
    thread: Option<(oneshot::Sender<()>, JoinHandle<()>)>,
}

/// What a start has checked and opened before it speaks to anyone.
struct Prepared {
    settings: Arc<BrokerSettings>,
    profile: Profile,
    own: Greeting,
    listener: Option<TcpListener>,
    store: Store,
    resolver: Resolver,
    security: Arc<PeerSecurity>,
}

impl Control {
    /// Blocks until this node has joined its cluster, has caught up with the controller, and has
    /// stamped its directories. A `shutdown` ends the wait with [`Error::Interrupted`].
    pub(crate) fn start(
        settings: Arc<BrokerSettings>,
        security: Arc<PeerSecurity>,
        directories: &Directories,
        shard_count: u16,
        shutdown: Shutdown,
    ) -> Result<Self, Error> {
        let prepared = Prepared { security, ..Prepared::new(settings, directories, shard_count)? };
        let control = Self::spawn(prepared, shutdown)?;
        control.join(directories)?;
        Ok(control)
    }

    fn spawn(prepared: Prepared, shutdown: Shutdown) -> Result<Self, Error> {
        let Prepared { settings, profile, own, listener, store, resolver, security } = prepared;
        let no_thread = |cause| Error::Thread { name: THREAD_NAME, cause };
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .thread_name("control-helper")
            .build()
            .map_err(no_thread)?;
        let member =
            runtime.block_on(Member::new(settings, profile, own, store, resolver, security));
        let member = Arc::new(member?);
        let (calls, queue) = mpsc::unbounded();
        let tasks = runtime.block_on(async { spawn_tasks(&member, listener, queue, &shutdown) });
        let mut tasks = tasks.map_err(no_thread)?;

        let (stop, stopped) = oneshot::channel();
        let (handle, shared) = (runtime.handle().clone(), member.clone());
        let run = move || {
            runtime.block_on(async {
                let _ = stopped.await;
                tasks.shutdown().await;
                let _ = timeout(RAFT_STOP_TIMEOUT, shared.raft.shutdown()).await;
                shared.store.idle().await;
            });
            // A helper may be waiting for a name server.
            runtime.shutdown_background();
        };
        let thread = thread::Builder::new().name(THREAD_NAME.to_owned()).spawn(run);
        let thread = Some((stop, thread.map_err(no_thread)?));
        Ok(Self { member, calls, session: OnceLock::new(), shutdown, runtime: handle, thread })
    }

    fn join(&self, directories: &Directories) -> Result<(), Error> {
        let Member { settings, profile, .. } = &*self.member;
        self.wait_for(Start::new(self.member.clone()).join())?;
        let view = self.member.view();
        // A wiped node learns only now what it had.
        if !settings.accept_data_loss {
            check_directories(&view, profile).map_err(|lost| directories.report_lost(&lost))?;
        }
        // Before the registration, which must name no directory that a crash could leave without its id.
        directories.stamp(view.cluster_id)
    }

    /// Blocks until the local view includes the registration. Heartbeats go on from there, and
    /// `check_health` is called for each, on the control thread.
    pub fn register(
        &self,
        last_stop: LastStop,
        check_health: impl Fn() -> Health + Send + Sync + 'static,
    ) -> Result<Session, Error> {
        let session = self.wait_for(Start::new(self.member.clone()).register(last_stop))?;
        self.session.set(session).expect("a broker registers once");
        let heartbeats = heartbeat::send_heartbeats(self.member.clone(), session, check_health);
        let shutdown = self.shutdown.clone();
        self.runtime.spawn(async move { shutdown.force(heartbeats.await) });
        self.wait_for(Start::new(self.member.clone()).until_registered(session))?;
        Ok(session)
    }

    /// `handler` gets each follower's connection, authenticated and read up to the end of its
    /// preamble, with the shard that it asks for, which may not exist. It runs on the control
    /// thread, so it must not block. Until there is one, such connections are closed.
    pub fn on_follower(&self, handler: impl Fn(u16, Detached) + Send + Sync + 'static) {
        assert!(self.member.on_follower.set(Box::new(handler)).is_ok(), "there is one handler");
    }

    /// Blocks until the local view shows that others have taken over from this broker, and another
    /// node is the controller, or for `patience`.
    pub fn leave(&self, patience: Duration) {
        let Some(session) = self.session.get() else { return };
        let leaving = leave::leave(self.member.clone(), *session);
        let outcome = self.run(async move { timeout(patience, leaving).await });
        if let Err(cause) = outcome.unwrap_or_else(|_| Err("no controller answered".to_owned())) {
            tracing::warn!("stopping without a hand-over: {cause}");
        }
    }

    pub fn views(&self) -> watch::Receiver<Published> {
        self.member.views.clone()
    }

    /// The controller is the one that answered the last heartbeat.
    pub fn quorum(&self) -> watch::Receiver<Quorum> {
        self.member.quorum.subscribe()
    }

    /// The queue has no bound of its own: each caller bounds the calls that it has open.
    pub fn calls(&self) -> mpsc::UnboundedSender<ControlCall> {
        self.calls.clone()
    }

    /// Has `/readyz` give the reason once metadata can no longer be changed.
    pub fn report_failure_to(&self, readiness: Readiness) {
        let member = self.member.clone();
        self.runtime.spawn(async move { readiness.set_unready(member.until_failed().await) });
    }

    pub fn stop(self) {}

    fn run<T: Send + 'static>(&self, job: impl Future<Output = T> + Send + 'static) -> T {
        block_on(self.runtime.spawn(job)).expect("the control thread runs until it is dropped")
    }

    fn wait_for<T: Send + 'static>(
        &self,
        step: impl Future<Output = Result<T, Error>> + Send + 'static,
    ) -> Result<T, Error> {
        let (member, shutdown) = (self.member.clone(), self.shutdown.clone());
        self.run(async move {
            tokio::select! {
                outcome = step => outcome,
                verdict = shutdown.wait() => verdict.and(Err(Error::Interrupted)),
                reason = member.until_failed() => Err(Error::Quorum(reason)),
            }
        })
    }
}

impl Drop for Control {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.thread.take() {
            drop(stop);
            thread.join().expect("the control thread does not panic");
        }
    }
}

fn spawn_tasks(
    member: &Arc<Member>,
    listener: Option<TcpListener>,
    calls: mpsc::UnboundedReceiver<ControlCall>,
    shutdown: &Shutdown,
) -> io::Result<tokio::task::JoinSet<()>> {
    let mut tasks = tokio::task::JoinSet::new();
    if let Some(listener) = listener {
        listener.set_nonblocking(true)?;
        let listener = tokio::net::TcpListener::from_std(listener)?;
        tasks.spawn(peer::accept_for_ever(member.clone(), listener));
    }
    tasks.spawn(member.clone().follow_raft());
    tasks.spawn(member.clone().rest_while_alone());
    tasks.spawn(office::hold_office_when_leading(member.clone()));
    tasks.spawn(forward::forward_calls(member.clone(), calls));
    tasks.spawn(forward::search_while_lost(member.clone()));
    tasks.spawn(recovery::stop_once_superseded(member.clone(), shutdown.clone()));
    Ok(tasks)
}

impl Prepared {
    /// Writes nothing unless the settings, the metadata and the directories agree.
    fn new(
        settings: Arc<BrokerSettings>,
        directories: &Directories,
        shard_count: u16,
    ) -> Result<Self, Error> {
        let mut profile = describe_broker(&settings, directories, shard_count);
        let (path, directory) = directories.metadata();
        let recovered = Recovered::read(&path).map_err(|error| directories.with_way_back(error))?;
        let view = recovered.expected_view();
        directories.check_cluster(view.cluster_id)?;
        join::check_voters(&settings, &recovered.voters(), view.have_voters_changed)?;
        if !settings.accept_data_loss && check_directories(&view, &profile).is_err() {
            directories.take_missing_offline();
        }
        if directories.has_offline() {
            // Their replicas are not lost, only offline, so the broker goes on claiming them.
            profile.directories = directories.ids();
            let before = view.brokers.get(&profile.id).map(|known| &known.profile.directories);
            let offline = before.into_iter().flatten().filter(|id| !directories.ids().contains(id));
            profile.directories.extend(offline);
        }
        if let Err(lost) = check_directories(&view, &profile) {
            if !settings.accept_data_loss {
                return Err(directories.report_lost(&lost));
            }
            tracing::error!("going on without the log directories {lost:?} and their records");
        }
        let listener = settings.peer_listener.as_ref().map(|peer| host::bind(&peer.bind));
        let listener = listener.transpose()?;
        if view.cluster_id.is_none() {
            // A voter's directory id is durable before it speaks.
            directories.stamp(None)?;
        }
        let member = MemberId { node: settings.node_id, directory };
        let (cluster, lineage) =
            (directories.cluster(), (!recovered.is_empty()).then_some(view.lineage));
        let own = Greeting { cluster, lineage, member, incarnation: profile.incarnation };
        let (store, resolver) = (recovered.into_store(&path)?, peer::system_resolver());
        Ok(Self { settings, profile, own, listener, store, resolver, security: Arc::default() })
    }
}

fn describe_broker(
    settings: &BrokerSettings,
    directories: &Directories,
    shard_count: u16,
) -> Profile {
    let peer = settings.replication_listener.iter().chain(&settings.peer_listener);
    let listeners =
        settings.client_listeners().chain(peer.map(|listener| (Protocol::Peer, listener)));
    let endpoints = listeners.map(|(protocol, listener)| Endpoint {
        protocol,
        listener: listener.name.clone(),
        address: listener.advertised.clone(),
    });
    Profile {
        id: settings.node_id,
        incarnation: u64::from_le_bytes(host::random()),
        feature_level: FeatureLevel::LATEST,
        rack: settings.rack.clone(),
        shard_count,
        endpoints: endpoints.collect(),
        directories: directories.ids(),
    }
}
