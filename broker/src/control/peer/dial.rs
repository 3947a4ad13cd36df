//! Where the other nodes are, and connecting to them. A name is resolved at each connect.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use chiplog_core::ClusterId;
use chiplog_core::controller::MAX_BROKERS;
use chiplog_core::metadata::{Address, Lineage, Profile, Protocol};
use chiplog_core::settings::Voter;
use chiplog_net::pipeline::preamble;
use chiplog_net::security::Stream;
use futures::future::{BoxFuture, join_all};
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use tokio::net::{TcpStream, lookup_host};
use tokio::sync::watch;
use tokio::time::timeout;

use super::frame::{self, CONTROL_SHARD, MAX_HANDSHAKE_BYTES};
use super::message::{Greeting, Hello};
use crate::control::Published;
use crate::control::raft::MemberId;
use crate::security::PeerSecurity;

/// Long enough for a resolver to turn to its second server.
const RESOLVE_TIMEOUT: Duration = Duration::from_secs(10);
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(2);
const MAX_ADDRESSES_PER_NAME: usize = 8;
const MAX_LEARNED_ADDRESSES: usize = 4 * MAX_BROKERS;

pub(in crate::control) type Resolver =
    Arc<dyn Fn(Address) -> BoxFuture<'static, io::Result<Vec<SocketAddr>>> + Send + Sync>;

pub(in crate::control) fn system_resolver() -> Resolver {
    Arc::new(|Address { host, port }| {
        async move { Ok(lookup_host((host, port)).await?.collect()) }.boxed()
    })
}

/// With the name that it stands for.
type Resolved = (String, SocketAddr);

/// What has become of the process that made a registration.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::control) enum Presence {
    Running,
    /// Each of its addresses refuses, or has a later process of that node.
    Gone,
    Unknown,
}

pub(in crate::control) struct Peers {
    /// With the cluster that the directories named at the start.
    own: Greeting,
    listed: Vec<Voter>,
    views: watch::Receiver<Published>,
    learned: Mutex<BTreeMap<MemberId, Address>>,
    /// Of a recovery that has left this node out.
    successor: watch::Sender<Option<Lineage>>,
    resolver: Resolver,
    pub(super) security: Arc<PeerSecurity>,
}

impl Peers {
    pub(in crate::control) fn new(
        own: Greeting,
        listed: Vec<Voter>,
        views: watch::Receiver<Published>,
        resolver: Resolver,
        security: Arc<PeerSecurity>,
    ) -> Self {
        let (learned, successor) = Default::default();
        Self { own, listed, views, learned, successor, resolver, security }
    }

    pub(in crate::control) fn cluster(&self) -> Option<ClusterId> {
        self.own.cluster.or(self.views.borrow().view.cluster_id)
    }

    pub(super) fn greeting(&self) -> Greeting {
        let Published { version, view } = self.views.borrow().clone();
        let lineage = self.own.lineage.or((version > 0).then_some(view.lineage));
        Greeting { cluster: self.cluster(), lineage, ..self.own }
    }

    pub(super) fn meet(&self, other: &Greeting) {
        let own = self.greeting();
        let is_later =
            own.lineage.zip(other.lineage).is_some_and(|(a, b)| b.recoveries > a.recoveries);
        if is_later && own.cluster == other.cluster {
            self.successor.send_replace(other.lineage);
        }
    }

    /// Resolves once this node has met one of a cluster that was recovered without it.
    pub(in crate::control) async fn until_superseded(&self) -> Lineage {
        let mut successor = self.successor.subscribe();
        let met = successor.wait_for(Option::is_some).await.expect("the sender is ours");
        met.unwrap_or_default()
    }

    /// Of the nodes that answer at these addresses.
    pub(in crate::control) async fn greet_all(&self, addresses: Vec<Address>) -> Vec<Greeting> {
        let hello = Hello { from: self.greeting(), target: None };
        let sockets = join_all(addresses.iter().map(|address| self.resolve(address))).await;
        let attempts =
            sockets.into_iter().flatten().flatten().map(|at| self.shake_hands(at, hello));
        join_all(attempts).await.into_iter().flatten().map(|(_, greeting)| greeting).collect()
    }

    /// A wrong address does no harm, since the handshake names who is expected.
    pub(in crate::control) fn learn(&self, member: MemberId, address: Address) {
        let mut learned = self.learned();
        if learned.len() == MAX_LEARNED_ADDRESSES {
            // A node that still needs its entry is asking to join, and will ask again.
            learned.clear();
        }
        learned.insert(member, address);
    }

    fn learned(&self) -> MutexGuard<'_, BTreeMap<MemberId, Address>> {
        self.learned.lock().expect("nothing panics while it holds the addresses")
    }

    /// The likeliest first.
    pub(in crate::control) fn addresses_of(&self, member: MemberId) -> Vec<Address> {
        let (learned, published) = (self.learned(), self.views.borrow());
        let listed = self.listed.iter().find(|voter| voter.id == Some(member.node));
        let registered = published.view.brokers.get(&member.node);
        let registered = registered.and_then(|broker| control_address(&broker.profile));
        let mut addresses = Vec::new();
        for address in [learned.get(&member), listed.map(|voter| &voter.address), registered] {
            addresses.extend(address.filter(|address| !addresses.contains(*address)).cloned());
        }
        addresses
    }

    /// Tries every address at once. The error is for the log.
    pub(super) async fn connect(
        &self,
        addresses: Vec<Address>,
        target: Option<MemberId>,
    ) -> Result<Stream, String> {
        let hello = Hello { from: self.greeting(), target };
        let to_socket = async |socket: Resolved| {
            let (stream, greeting) =
                self.shake_hands(socket, hello).await.map_err(|e| e.to_string())?;
            self.meet(&greeting);
            hello.check(&greeting).map(|()| stream)
        };
        let to_name = async |address: Address| {
            let outcome = match self.resolve(&address).await {
                Ok(sockets) => first_success(sockets.into_iter().map(&to_socket).collect()).await,
                Err(error) => Err(error.to_string()),
            };
            outcome.map_err(|problem| format!("{address}: {problem}"))
        };
        first_success(addresses.into_iter().map(&to_name).collect()).await
    }

    pub(in crate::control) async fn probe(&self, profile: &Profile) -> Presence {
        let endpoints = profile.endpoints.iter().filter(|e| e.protocol == Protocol::Peer);
        let addresses = endpoints.map(|endpoint| endpoint.address.clone()).collect();
        let is_it = |found: Greeting| {
            (found.member.node == profile.id).then_some(found.incarnation == profile.incarnation)
        };
        self.presence(addresses, is_it).await
    }

    pub(in crate::control) async fn refuses(&self, member: MemberId) -> bool {
        self.presence(self.addresses_of(member), |_| None).await == Presence::Gone
    }

    async fn presence(
        &self,
        addresses: Vec<Address>,
        is_it: impl Fn(Greeting) -> Option<bool>,
    ) -> Presence {
        let mut sockets = Vec::new();
        for address in &addresses {
            let Ok(resolved) = self.resolve(address).await else { return Presence::Unknown };
            sockets.extend(resolved);
        }
        let hello = Hello { from: self.greeting(), target: None };
        let outcomes =
            join_all(sockets.into_iter().map(|socket| self.shake_hands(socket, hello))).await;
        let mut verdict = if outcomes.is_empty() { Presence::Unknown } else { Presence::Gone };
        for outcome in outcomes {
            match outcome.map(|(_, greeting)| is_it(greeting)) {
                Ok(Some(true)) => return Presence::Running,
                Ok(Some(false)) => {}
                Err(error) if error.kind() == ErrorKind::ConnectionRefused => {}
                _ => verdict = Presence::Unknown,
            }
        }
        verdict
    }

    async fn resolve(&self, address: &Address) -> io::Result<Vec<Resolved>> {
        let sockets = timeout(RESOLVE_TIMEOUT, (self.resolver)(address.clone())).await??;
        let first = sockets.into_iter().take(MAX_ADDRESSES_PER_NAME);
        Ok(first.map(|socket| (address.host.clone(), socket)).collect())
    }

    async fn shake_hands(
        &self,
        (host, socket): Resolved,
        hello: Hello,
    ) -> io::Result<(Stream, Greeting)> {
        let handshake = async {
            let socket = TcpStream::connect(socket).await?;
            frame::configure(&socket)?;
            let mut stream = self.security.connect(socket, &host).await?;
            frame::write(&mut stream, &[preamble(CONTROL_SHARD), frame::encode(&hello)?].concat())
                .await?;
            let greeting = frame::read(&mut stream, MAX_HANDSHAKE_BYTES).await.map_err(|cause| {
                io::Error::other(format!("no Chiplog controller listener with our security protocol answers there ({cause})"))
            })?;
            Ok((stream, greeting))
        };
        let outcome = timeout(HANDSHAKE_TIMEOUT, handshake).await;
        outcome.unwrap_or_else(|_| Err(io::Error::other("it does not answer")))
    }
}

/// A broker with two peer endpoints has the one for followers first.
pub(in crate::control) fn control_address(profile: &Profile) -> Option<&Address> {
    let peer = profile.endpoints.iter().rfind(|endpoint| endpoint.protocol == Protocol::Peer);
    peer.map(|endpoint| &endpoint.address)
}

async fn first_success<T>(
    mut attempts: FuturesUnordered<impl Future<Output = Result<T, String>>>,
) -> Result<T, String> {
    let mut last = Err("no address is known".to_owned());
    while last.is_err()
        && let Some(outcome) = attempts.next().await
    {
        last = outcome;
    }
    last
}
