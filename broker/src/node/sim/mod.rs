//! A broker on the simulated runtime: the real shards, pipelines and controller.

mod inspect;
mod quorum;

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use chiplog_core::controller::{Answer, Command, Heartbeat, Registration};
use chiplog_core::metadata::{Address, Endpoint, Profile, Protocol, Session};
use chiplog_core::replica::Bounds;
use chiplog_core::settings::BrokerSettings;
use chiplog_core::{DirectoryId, ErrorCode, FeatureLevel, LeaderEpoch, PartitionId};
use chiplog_storage::disk::Disk;
use chiplog_storage::{Platform, Priority, ReadLimit};
use futures::StreamExt;
use futures::channel::mpsc;
use tokio::sync::watch;

pub use self::quorum::{Fate, IdealQuorum};
use crate::Error;
use crate::control::ControlCall;
use crate::directories::offline;
use crate::frontend::read_preamble;
use crate::runtime::sim::Host;
use crate::runtime::{Env, within};
use crate::security::Doors;
use crate::shard::{Limits, Node, Router, Shard};

pub const PEER_PORT: u16 = 9093;
/// So little beyond the largest request that budgets fill and caches turn over.
const SPARE_MEMORY_BYTES: usize = 1 << 20;
const LEAVE_PATIENCE: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub struct SimBroker {
    host: Host,
    quorum: IdealQuorum,
    node: Arc<Node<Host>>,
    shards: Vec<Rc<Shard<Host>>>,
}

impl SimBroker {
    /// `directory` stands for the ids of all its log directories.
    pub async fn start(
        host: &Host,
        settings: BrokerSettings,
        shard_count: usize,
        directory: DirectoryId,
        quorum: &IdealQuorum,
    ) -> Result<Self, Error> {
        let mut log_dirs = Vec::new();
        for path in &settings.log_dirs {
            let claim = async {
                host.disk().create_dir(path).await?;
                host.disk().sync_dir(path.parent().expect("log.dirs are absolute")).await
            };
            let claimed = claim.await.map_err(|fault| offline(path, &fault.to_string()));
            log_dirs.push(claimed.map(|()| (path.clone(), false)));
        }
        let memory_bytes = settings.max_request_bytes / 8 * 9 + SPARE_MEMORY_BYTES;
        let limits = Limits::new(&settings, shard_count, memory_bytes, 1024);
        let ((router, mailboxes), (control, calls)) = (Router::new(shard_count), mpsc::unbounded());
        let (id, status) = (settings.node_id, watch::channel(Default::default()).1);
        let node =
            Node::new(Arc::new(settings), limits, router, control, status, Default::default());

        let latest = || quorum.view();
        let lanes = node.prepare_lanes(host, log_dirs, latest).await;
        let mut shards = Vec::new();
        for (index, (lanes, mailbox)) in lanes.into_iter().zip(mailboxes).enumerate() {
            shards.push(
                Shard::start(host.clone(), index, node.clone(), lanes, mailbox, latest).await?,
            );
        }
        let broker = Self { host: host.clone(), quorum: quorum.clone(), node, shards };
        let version = broker.register(directory).await?;
        host.spawn(Priority::Live, broker.clone().send_heartbeats());
        host.spawn(Priority::Live, broker.clone().forward(calls));

        let first = quorum.next_view(host, id, version - 1).await;
        let ((publish, later), own, mut known) = (mpsc::unbounded(), broker.clone(), first.version);
        host.spawn(Priority::Live, async move {
            loop {
                let next = own.quorum.next_view(&own.host, id, known).await;
                known = next.version;
                let _ = publish.unbounded_send(next);
            }
        });
        let ports: Vec<_> =
            broker.node.settings.client_listeners().map(|(_, l)| l.advertised.port).collect();
        let listen = |host: &Host| ports.into_iter().map(|port| host.listen(port)).collect();
        let doors = Doors::new(&broker.node.settings)?.clients;
        broker.node.open_for_clients(first, later, listen, doors).await;
        host.spawn(Priority::Live, broker.clone().accept_followers());
        Ok(broker)
    }

    /// Returns a version of the metadata that includes the registration.
    async fn register(&self, directory: DirectoryId) -> Result<u64, Error> {
        let (host, settings) = (&self.host, &self.node.settings);

        let endpoint = |protocol, listener: &str, port| Endpoint {
            protocol,
            listener: listener.to_owned(),
            address: Address { host: host.name().to_owned(), port },
        };
        let profile = Profile {
            id: settings.node_id,
            incarnation: host.random(),
            feature_level: FeatureLevel::LATEST,
            rack: settings.rack.clone(),
            shard_count: self.shards.len() as u16,
            endpoints: (settings.client_listeners())
                .map(|(protocol, each)| endpoint(protocol, &each.name, each.advertised.port))
                .chain([endpoint(Protocol::Peer, "CONTROLLER", PEER_PORT)])
                .collect(),
            directories: vec![directory],
        };
        let last_stop = self.node.last_stop().await;
        loop {
            let registration = Registration::new(profile.clone(), last_stop, &self.quorum.view());
            match self.quorum.call(host, settings.node_id, Command::Register(registration)).await {
                (Ok(Answer::Registered(session)), version) => {
                    self.node.note_registered(session);
                    return Ok(version);
                }
                (Err(refusal), _) if refusal.code == ErrorCode::PolicyViolation => {
                    return Err(Error::Control(refusal.message));
                }
                _ => host.sleep(Duration::from_millis(100)).await,
            }
        }
    }

    async fn send_heartbeats(self) {
        loop {
            let health = self.node.health();
            self.quorum.beat(&self.host, Heartbeat { session: self.session(), health });
            self.host.sleep(self.node.settings.heartbeat_interval).await;
        }
    }

    async fn forward(self, calls: mpsc::UnboundedReceiver<ControlCall>) {
        let forward = async |ControlCall { command, reply }| {
            let _ = reply.send(self.quorum.call(&self.host, self.session().broker, command).await);
        };
        calls.for_each_concurrent(None, forward).await;
    }

    async fn accept_followers(self) {
        let listener = self.host.listen(PEER_PORT);
        while let Ok(socket) = self.host.accept(&listener).await {
            let broker = self.clone();
            self.host.spawn(Priority::Live, async move {
                if let Ok([.., low, high]) = read_preamble(&socket).await
                    && let Ok(socket) = broker.host.detach(socket)
                {
                    broker.node.accept_follower(u16::from_le_bytes([low, high]), socket);
                }
            });
        }
    }

    pub fn session(&self) -> Session {
        self.node.session()
    }

    /// As on SIGTERM. Kill the host afterwards.
    pub async fn stop(&self) -> Result<(), Error> {
        let session = self.session();
        if self.quorum.view().live_brokers().any(|broker| broker.session() != session) {
            self.node.drain().await;
            let leave = async {
                let (_, version) =
                    self.quorum.call(&self.host, session.broker, Command::Leave(session)).await;
                self.shards[0].await_version(version).await;
            };
            within(&self.host, LEAVE_PATIENCE, leave).await;
        }
        self.node.stop().await
    }

    pub fn leads(&self, id: PartitionId, epoch: LeaderEpoch) -> bool {
        self.shards
            .iter()
            .any(|shard| shard.replica(id).is_ok_and(|replica| replica.leads_in(epoch)))
    }

    /// Of this broker's replica, as they are at this instant.
    pub fn bounds(&self, id: PartitionId) -> Option<Bounds> {
        let replica = self.shards.iter().find_map(|shard| shard.replica(id).ok())?;
        replica.store.bounds(replica.log).ok()
    }

    /// All that its replica holds, committed or not.
    pub async fn batches(&self, id: PartitionId) -> Option<Vec<Bytes>> {
        let replica = self.shards.iter().find_map(|shard| shard.replica(id).ok())?;
        let Bounds { start: mut next, end, .. } = self.bounds(id)?;
        let mut batches = Vec::new();
        while next < end {
            let limit = ReadLimit { end, max_bytes: 1 << 20, at_least_one: true };
            let read = replica.store.read(replica.log, next, limit).await.ok()?;
            next = Some(read.next).filter(|after| *after > next)?;
            batches.extend(read.batches);
        }
        Some(batches)
    }
}
