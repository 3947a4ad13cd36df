//! Opens real connections away from the shards, because resolving a name blocks.

use std::io;
use std::os::fd::OwnedFd;
use std::sync::Mutex;

use chiplog_core::metadata::Address;
use futures::channel::oneshot;
use tokio::net::{TcpStream, lookup_host};
use tokio::runtime::{Builder, Handle};

use super::CONNECT_TIMEOUT;

/// One thread for the process. It is started on first use, and again if that failed.
fn dialler() -> io::Result<Handle> {
    static RUNNING: Mutex<Option<Handle>> = Mutex::new(None);
    let mut running = RUNNING.lock().expect("a panic aborts the process");
    if let Some(handle) = &*running {
        return Ok(handle.clone());
    }
    let runtime = Builder::new_current_thread().enable_all().build()?;
    let handle = runtime.handle().clone();
    let serve = move || runtime.block_on(std::future::pending::<()>());
    std::thread::Builder::new().name("dialler".into()).spawn(serve)?;
    Ok(running.insert(handle).clone())
}

/// Dropping the future abandons the attempt, and closes its socket.
pub(super) async fn connect(address: Address) -> io::Result<OwnedFd> {
    let (mut reply, outcome) = oneshot::channel();
    dialler()?.spawn(async move {
        tokio::select! {
            connected = try_each_address(&address) => drop(reply.send(connected)),
            () = reply.cancellation() => {}
        }
    });
    outcome.await.expect("the thread never ends")
}

/// The name is resolved every time: a broker that comes back may have another IP address.
async fn try_each_address(address: &Address) -> io::Result<OwnedFd> {
    let mut failure = io::Error::new(io::ErrorKind::NotFound, "the name has no address");
    for resolved in lookup_host((&*address.host, address.port)).await? {
        match tokio::time::timeout(CONNECT_TIMEOUT, TcpStream::connect(resolved)).await {
            Ok(Ok(stream)) => return Ok(stream.into_std()?.into()),
            Ok(Err(error)) => failure = error,
            Err(elapsed) => failure = elapsed.into(),
        }
    }
    Err(failure)
}
