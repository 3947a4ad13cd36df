//! Two threads for what would hold a shard up: opening connections, since resolving a name blocks,
//! and checking passwords, which is slow on purpose.

use std::io;
use std::sync::{Arc, Mutex};

use chiplog_core::metadata::Address;
use futures::channel::oneshot;
use tokio::net::{TcpStream, lookup_host};
use tokio::runtime::{Builder, Handle};

use super::{CONNECT_TIMEOUT, Detached};
use crate::security::PeerSecurity;

static DIALLER: Helper = Helper { name: "dialler", running: Mutex::new(None) };
static PASSWORDS: Helper = Helper { name: "passwords", running: Mutex::new(None) };

/// One thread for the process. It is started on first use, and again if that failed.
struct Helper {
    name: &'static str,
    running: Mutex<Option<Handle>>,
}

impl Helper {
    fn handle(&self) -> io::Result<Handle> {
        let mut running = self.running.lock().expect("a panic aborts the process");
        if let Some(handle) = &*running {
            return Ok(handle.clone());
        }
        let runtime = Builder::new_current_thread().enable_all().build()?;
        let handle = runtime.handle().clone();
        let serve = move || runtime.block_on(std::future::pending::<()>());
        std::thread::Builder::new().name(self.name.into()).spawn(serve)?;
        Ok(running.insert(handle).clone())
    }

    /// Dropping the future abandons the job.
    async fn run<T: Send + 'static>(
        &self,
        job: impl Future<Output = T> + Send + 'static,
    ) -> io::Result<T> {
        let (mut reply, outcome) = oneshot::channel();
        self.handle()?.spawn(async move {
            tokio::select! {
                biased;
                () = reply.cancellation() => {}
                done = job => drop(reply.send(done)),
            }
        });
        Ok(outcome.await.expect("the thread never ends"))
    }
}

pub(crate) async fn work_aside<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> io::Result<T> {
    PASSWORDS.run(async { work() }).await
}

pub(super) async fn connect(address: Address, security: Arc<PeerSecurity>) -> io::Result<Detached> {
    DIALLER.run(async move { Detached::of(dial_peer(&address, &security).await?) }).await?
}

/// The name is resolved every time: a broker that comes back may have another IP address.
pub(crate) async fn dial_peer(
    address: &Address,
    security: &PeerSecurity,
) -> io::Result<chiplog_net::security::Stream> {
    let mut failure = io::Error::new(io::ErrorKind::NotFound, "the name has no address");
    for resolved in lookup_host((&*address.host, address.port)).await? {
        let attempt =
            async { security.connect(TcpStream::connect(resolved).await?, &address.host).await };
        match tokio::time::timeout(CONNECT_TIMEOUT, attempt).await {
            Ok(Ok(stream)) => return Ok(stream),
            Ok(Err(error)) => failure = error,
            Err(elapsed) => failure = elapsed.into(),
        }
    }
    Err(failure)
}
