//! Clients that misbehave, thousands on one thread. One that is closed comes back.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use bytes::Bytes;
use socket2::SockRef;
use tokio::io::AsyncWriteExt;
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::net::{TcpSocket, TcpStream};
use tokio::sync::oneshot;

const RETURN_AFTER: Duration = Duration::from_secs(1);
/// Ethernet's. With loopback's 64 KiB the kernel gives each of the broker's sockets megabytes, and
/// a crowd would use up the machine's memory for TCP.
const SEGMENT_BYTES: u32 = 1448;
const SOCKET_BUFFER_BYTES: u32 = 8 << 10;

#[derive(Clone)]
pub struct Role {
    pub address: SocketAddr,
    pub opening: Bytes,
    /// Sent again and again, with `pause` in between.
    pub refrain: Bytes,
    pub pause: Duration,
    pub reads: bool,
}

#[derive(Default)]
struct Counts {
    has_arrived: AtomicBool,
    closed: AtomicUsize,
}

/// It leaves when dropped.
pub struct Crowd {
    counts: Arc<Counts>,
    running: Option<(oneshot::Sender<()>, JoinHandle<()>)>,
}

impl Crowd {
    /// The roles are dealt out in turn.
    pub fn gather(roles: Vec<Role>, size: usize) -> Self {
        let (counts, (stop, stopped)) = (Arc::<Counts>::default(), oneshot::channel());
        let shared = counts.clone();
        let thread = thread::spawn(move || {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
            runtime.unwrap().block_on(async {
                // All connect first, so that they then begin at the same moment.
                let mut members = Vec::new();
                for role in roles.into_iter().cycle().take(size) {
                    members.push((connect(role.address).await.unwrap(), role));
                }
                for (socket, role) in members {
                    tokio::spawn(play(role, socket, shared.clone()));
                }
                shared.has_arrived.store(true, Ordering::Relaxed);
                _ = stopped.await;
            });
        });
        Self { counts, running: Some((stop, thread)) }
    }

    pub fn has_arrived(&self) -> bool {
        self.counts.has_arrived.load(Ordering::Relaxed)
    }

    /// How often the broker has closed a connection.
    pub fn closed(&self) -> usize {
        self.counts.closed.load(Ordering::Relaxed)
    }
}

impl Drop for Crowd {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.running.take() {
            drop(stop);
            assert!(thread.join().is_ok() || thread::panicking(), "the crowd failed");
        }
    }
}

async fn connect(address: SocketAddr) -> io::Result<TcpStream> {
    let socket = TcpSocket::new_v4()?;
    socket.set_recv_buffer_size(SOCKET_BUFFER_BYTES)?;
    socket.set_send_buffer_size(SOCKET_BUFFER_BYTES)?;
    SockRef::from(&socket).set_tcp_mss(SEGMENT_BYTES)?;
    // So that no port stays taken afterwards.
    SockRef::from(&socket).set_linger(Some(Duration::ZERO))?;
    socket.connect(address).await
}

async fn play(role: Role, mut socket: TcpStream, counts: Arc<Counts>) {
    loop {
        let (reader, writer) = socket.split();
        tokio::select! {
            _ = write_all(&role, writer) => {}
            _ = discard(reader), if role.reads => {}
        }
        counts.closed.fetch_add(1, Ordering::Relaxed);
        drop(socket);
        tokio::time::sleep(RETURN_AFTER).await;
        let Ok(next) = connect(role.address).await else { return };
        socket = next;
    }
}

async fn write_all(role: &Role, mut writer: WriteHalf<'_>) -> io::Result<()> {
    writer.write_all(&role.opening).await?;
    loop {
        writer.write_all(&role.refrain).await?;
        if !role.pause.is_zero() {
            tokio::time::sleep(role.pause).await;
        }
    }
}

async fn discard(mut reader: ReadHalf<'_>) -> io::Result<u64> {
    tokio::io::copy(&mut reader, &mut tokio::io::sink()).await
}
