//! What a shard runs on. [`Env`] is all that it knows; [`Native`] is glommio behind a guard for
//! each of its faults, and `sim` is the same on a simulated clock, network and disk.

mod backstop;
mod helpers;
mod native;
#[cfg(feature = "sim")]
pub mod sim;
mod socket;
#[cfg(test)]
mod tests;
mod thread;
mod timers;
mod tls;
mod waker;

use std::io::{self, IoSlice};
use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use chiplog_core::metadata::Address;
use chiplog_storage::Platform;
use futures::future::{Either, select};

pub(crate) use helpers::{dial_peer, work_aside};
pub use native::Native;
pub use socket::Detached;
pub use thread::{ShardThread, abort_on_panic};

/// For each address that a name resolves to.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

/// A [`Platform`] with sockets.
pub trait Env: Platform {
    type Listener: 'static;
    type Socket: Socket;
    /// A socket on its way to another shard.
    type Detached: Send + 'static;

    /// Never cancel this: the connection that it was about to return would be lost.
    fn accept(&self, listener: &Self::Listener) -> impl Future<Output = io::Result<Self::Socket>>;

    /// To another broker. Resolves the name anew, and gives up after some seconds. It may be cancelled.
    fn connect(&self, address: &Address) -> impl Future<Output = io::Result<Self::Socket>>;

    /// With the subject of the client's certificate.
    fn accept_tls(
        &self,
        socket: Self::Socket,
        config: Arc<rustls::ServerConfig>,
    ) -> impl Future<Output = io::Result<(Self::Socket, Option<String>)>>;

    /// Runs `work` where it holds up no shard.
    fn aside<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> impl Future<Output = io::Result<T>>;

    fn detach(&self, socket: Self::Socket) -> io::Result<Self::Detached>;

    fn attach(&self, socket: Self::Detached) -> Self::Socket;
}

/// One task may read while another writes. It closes when dropped.
pub trait Socket: 'static {
    /// Empty if the connection has ended.
    fn peer_host(&self) -> String;

    /// For the log: with the port, where there is one.
    fn peer_name(&self) -> String {
        self.peer_host()
    }

    /// Has closing reset the connection, so that the kernel does not keep what nobody will read.
    fn discard_unsent(&self) {}

    fn poll_read(&self, context: &mut Context<'_>, into: &mut [u8]) -> Poll<io::Result<usize>>;

    /// Reads up to `most` bytes straight onto the end of `into`, which has the capacity.
    fn poll_append(
        &self,
        context: &mut Context<'_>,
        into: &mut Vec<u8>,
        most: usize,
    ) -> Poll<io::Result<usize>>;

    /// After `Pending`, the next call must offer the same bytes first.
    fn poll_write(
        &self,
        context: &mut Context<'_>,
        from: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>>;
}

/// `None` if `work` is not done in time. No timer is set for work that is ready at once.
pub(crate) async fn within<T>(
    platform: &impl Platform,
    patience: Duration,
    work: impl Future<Output = T>,
) -> Option<T> {
    match select(pin!(work), pin!(platform.sleep(patience))).await {
        Either::Left((done, _)) => Some(done),
        Either::Right(_) => None,
    }
}
