//! A simulated machine with a name on a network.

use std::io;
use std::ops::Deref;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use chiplog_core::Timestamp;
use chiplog_core::metadata::Address;
use chiplog_storage::sim::SimDisk;
use chiplog_storage::{Platform, Priority};
use futures::StreamExt;
use futures::channel::mpsc;

use super::socket::End;
use super::{Network, Sim, SimSocket};
use crate::runtime::{CONNECT_TIMEOUT, Env};

/// How often TCP repeats a first packet that gets no answer.
const RETRY_AFTER: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub struct Host {
    name: Rc<str>,
    sim: Sim,
    network: Network,
}

/// Connections to its port are refused once it is dropped.
pub struct SimListener(futures::lock::Mutex<mpsc::UnboundedReceiver<End>>);

impl Host {
    pub(super) fn new(name: &str, sim: Sim, network: Network) -> Self {
        Self { name: name.into(), sim, network }
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn listen(&self, port: u16) -> SimListener {
        SimListener(self.network.listen(&self.name, port).into())
    }

    /// [`Sim::cut_power`], and the host answers nothing until it listens again. After that, a peer
    /// that writes to an old connection gets a reset.
    pub fn cut_power(&self) {
        self.network.cut_power(&self.name);
        self.sim.cut_power();
    }
}

impl Deref for Host {
    type Target = Sim;

    fn deref(&self) -> &Sim {
        &self.sim
    }
}

impl Platform for Host {
    type Disk = SimDisk;

    fn disk(&self) -> &SimDisk {
        self.sim.disk()
    }

    fn now(&self) -> Duration {
        self.sim.now()
    }

    fn wall_clock(&self) -> Timestamp {
        self.sim.wall_clock()
    }

    fn random(&self) -> u64 {
        self.sim.random()
    }

    fn spawn(&self, priority: Priority, task: impl Future<Output = ()> + 'static) {
        self.sim.spawn(priority, task);
    }

    async fn sleep(&self, duration: Duration) {
        self.sim.sleep(duration).await;
    }

    async fn yield_if_needed(&self) {
        self.sim.yield_if_needed().await;
    }
}

impl Env for Host {
    type Listener = SimListener;
    type Socket = SimSocket;
    type Detached = End;

    async fn accept(&self, listener: &SimListener) -> io::Result<SimSocket> {
        match listener.0.lock().await.next().await {
            Some(end) => Ok(self.attach(end)),
            None => std::future::pending().await,
        }
    }

    async fn connect(&self, address: &Address) -> io::Result<SimSocket> {
        let (network, from, to) = (&self.network, &*self.name, &*address.host);
        if !network.knows(to) {
            self.sleep(network.link(from, from).latency(self)).await;
            return Err(io::Error::new(io::ErrorKind::NotFound, format!("no host is named {to}")));
        }
        let give_up_at = self.now() + CONNECT_TIMEOUT;
        self.sleep(network.link(from, to).latency(self)).await;
        while !network.answers(from, to) {
            self.sleep(RETRY_AFTER).await;
            if self.now() >= give_up_at {
                return Err(io::ErrorKind::TimedOut.into());
            }
        }
        let established = network.establish(from, to, address.port);
        self.sleep(network.link(to, from).latency(self)).await;
        Ok(self.attach(established?))
    }

    async fn accept_tls(
        &self,
        _: SimSocket,
        _: Arc<rustls::ServerConfig>,
    ) -> io::Result<(SimSocket, Option<String>)> {
        Err(io::Error::other("TLS draws its own randomness, so the simulator has none"))
    }

    async fn aside<T>(&self, work: impl FnOnce() -> T) -> io::Result<T> {
        Ok(work())
    }

    fn detach(&self, socket: SimSocket) -> io::Result<End> {
        Ok(socket.end)
    }

    fn attach(&self, end: End) -> SimSocket {
        SimSocket { sim: self.sim.clone(), outgoing: self.network.link(&self.name, &end.peer), end }
    }
}
