//! The console's way into the cluster: native connections that act as the user who asks.
//!
//! To its own broker that is a pair of sockets. To any other it is the peer listener, where this
//! broker vouches for the user. So the console holds no password, and meets the same checks as any client.

use std::io;
use std::os::unix::net::UnixStream;
use std::rc::Rc;
use std::sync::{Arc, OnceLock};

use chiplog_core::metadata::{Address, Broker, Protocol};
use chiplog_core::security::{Identity, Users};
use chiplog_net::SendQueue;
use chiplog_net::pipeline::{self, Greeting, Traffic, Vouched};
use chiplog_net::security::{Connector, Io};
use tokio::io::AsyncWriteExt;
use tokio::sync::watch;

use crate::control::Published;
use crate::frontend::serve_console;
use crate::runtime::{Detached, Env, Native, dial_peer};
use crate::security::PeerSecurity;
use crate::shard::{Node, Shard};

/// It leads nowhere until the broker serves clients.
#[derive(Clone, Default)]
pub struct Gateway(Arc<OnceLock<Open>>);

struct Open {
    node: Arc<Node<Native>>,
    views: watch::Receiver<Published>,
    peers: Arc<PeerSecurity>,
}

impl Gateway {
    pub(crate) fn open(
        &self,
        node: Arc<Node<Native>>,
        views: watch::Receiver<Published>,
        peers: Arc<PeerSecurity>,
    ) {
        assert!(self.0.set(Open { node, views, peers }).is_ok(), "a broker starts once");
    }

    pub(super) fn users(&self) -> Arc<Users> {
        self.0.get().map(|open| open.views.borrow().view.users.clone()).unwrap_or_default()
    }

    /// It takes the addresses that brokers advertise for this one's first native listener.
    pub fn connector(&self, who: Identity) -> Connector {
        let gateway = self.clone();
        Arc::new(move |address, shard| {
            let (gateway, who) = (gateway.clone(), who.clone());
            Box::pin(async move {
                let open =
                    gateway.0.get().ok_or_else(|| io::Error::other("the broker is starting"))?;
                open.connect(who, &address, shard.unwrap_or(0)).await
            })
        })
    }
}

impl Open {
    async fn connect(
        &self,
        who: Identity,
        address: &Address,
        shard: u16,
    ) -> io::Result<Box<dyn Io>> {
        let listener = &self.node.settings.native_listeners[0];
        let vouched = Vouched { who, listener: listener.name.clone() };
        if *address != listener.advertised {
            return self.connect_to_other(vouched, address, shard).await;
        }
        let (ours, theirs) = UnixStream::pair()?;
        [&ours, &theirs].into_iter().try_for_each(|end| end.set_nonblocking(true))?;
        let serve = async move |shard: Rc<Shard<Native>>| {
            let socket = shard.env.attach(Detached::plain(theirs.into()));
            serve_console(shard, socket, vouched).await;
        };
        drop(self.node.router.call(usize::from(shard) % self.node.router.shard_count(), serve));
        Ok(Box::new(tokio::net::UnixStream::from_std(ours)?))
    }

    async fn connect_to_other(
        &self,
        vouched: Vouched,
        address: &Address,
        shard: u16,
    ) -> io::Result<Box<dyn Io>> {
        let view = self.views.borrow().view.clone();
        let is_there = |broker: &&Broker| {
            broker
                .profile
                .endpoints
                .iter()
                .any(|it| it.protocol == Protocol::Native && it.address == *address)
        };
        let found = view.brokers.values().filter(is_there).max_by_key(|broker| broker.epoch);
        let found = found.and_then(|broker| {
            Some((broker.profile.id, broker.profile.peer_address()?, view.cluster_id?))
        });
        let (leader, peer_address, cluster) =
            found.ok_or_else(|| io::Error::other("no broker has that address"))?;

        let (mut stream, mut opening) =
            (dial_peer(peer_address, &self.peers).await?, SendQueue::default());
        opening.copy(&pipeline::preamble(shard));
        let greeting =
            Greeting { cluster, follower: self.node.session(), leader, traffic: Traffic::Console };
        pipeline::encode(&greeting, &[], &mut opening);
        pipeline::encode(&vouched, &[], &mut opening);
        stream.write_all_buf(&mut opening).await?;
        stream.flush().await?;
        Ok(Box::new(stream))
    }
}
