//! The peer listener. It serves control connections, and passes followers' on to the shards.
//!
//! With too many connections that have not said who they are, the oldest is closed, so that silent
//! ones cannot keep a peer out. With too many control connections, a new one is.

use std::collections::VecDeque;
use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use chiplog_core::controller::MAX_BROKERS;
use chiplog_core::metadata::Session;
use chiplog_net::security::Stream;
use futures::{TryStreamExt, stream};
use tokio::io::{AsyncReadExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio::time::{Instant, sleep, timeout};

use super::frame::{self, CONTROL_SHARD, MAX_FRAME_BYTES, MAX_HANDSHAKE_BYTES};
use super::message::{Hello, Request};
use crate::control::member::Member;
use crate::runtime::Detached;

const MAX_OPENING_CONNECTIONS: usize = 256;
/// The controller has two from each broker, and others for a moment.
const MAX_CONTROL_CONNECTIONS: usize = 4 * MAX_BROKERS;
/// For each connection. It is not read while it has this many.
const MAX_OPEN_REQUESTS: usize = 256;
const OPENING_TIMEOUT: Duration = Duration::from_secs(5);
/// Accepting fails while the process is out of descriptors, and must not spin.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);
const COMPLAINT_INTERVAL: Duration = Duration::from_secs(1);

pub(in crate::control) type FollowerHandler = OnceLock<Box<dyn Fn(u16, Detached) + Send + Sync>>;

struct Listener {
    member: Arc<Member>,
    control_slots: Semaphore,
    last_complaint: Mutex<Option<Instant>>,
}

pub(in crate::control) async fn accept_for_ever(member: Arc<Member>, socket: TcpListener) {
    let control_slots = Semaphore::new(MAX_CONTROL_CONNECTIONS);
    let listener = Arc::new(Listener { member, control_slots, last_complaint: Mutex::default() });
    let mut opening = VecDeque::new();
    loop {
        match socket.accept().await {
            Ok((stream, from)) => {
                opening.push_back(tokio::spawn(listener.clone().open(stream, from)))
            }
            Err(_) => sleep(ACCEPT_PAUSE).await,
        }
        opening.retain(|connection| !connection.is_finished());
        if opening.len() > MAX_OPENING_CONNECTIONS
            && let Some(oldest) = opening.pop_front()
        {
            oldest.abort();
        }
        // Lets the new connection be read before further ones can push it out.
        tokio::task::yield_now().await;
    }
}

impl Listener {
    async fn open(self: Arc<Self>, stream: TcpStream, from: SocketAddr) {
        match timeout(OPENING_TIMEOUT, self.greet(stream)).await {
            Ok(Ok(Some((stream, hello)))) => drop(tokio::spawn(self.serve(stream, hello, from))),
            Ok(Err(error)) => self.complain(from, error),
            Ok(Ok(None)) | Err(_) => {}
        }
    }

    /// Returns a control connection that is to be served.
    async fn greet(&self, socket: TcpStream) -> io::Result<Option<(Stream, Hello)>> {
        let mut stream = self.member.peers.security.accept(socket, &self.member.view()).await?;
        let mut preamble = [0; 8];
        stream.read_exact(&mut preamble).await?;
        let shard = frame::read_preamble(preamble)?;
        if shard != CONTROL_SHARD {
            if let Some(hand_over) = self.member.on_follower.get() {
                hand_over(shard, Detached::of(stream)?);
            }
            return Ok(None);
        }
        frame::configure(match &stream {
            Stream::Left(socket) => socket,
            Stream::Right(tls) => tls.get_ref().0,
        })?;
        let hello: Hello = frame::read(&mut stream, MAX_HANDSHAKE_BYTES).await?;
        let greeting = self.member.peers.greeting();
        // Even to a caller that is refused, so that it can say why.
        frame::write(&mut stream, &frame::encode(&greeting)?).await?;
        self.member.peers.meet(&hello.from);
        Hello { target: None, ..hello }.check(&greeting).map_err(frame::invalid)?;
        // A call for this node as it was before a wipe is no one's fault.
        Ok(hello.check(&greeting).is_ok().then_some((stream, hello)))
    }

    async fn serve(self: Arc<Self>, stream: Stream, hello: Hello, from: SocketAddr) {
        let Ok(_slot) = self.control_slots.try_acquire() else {
            let problem =
                format!("there are {MAX_CONTROL_CONNECTIONS} control connections already");
            return self.complain(from, frame::invalid(problem));
        };
        let mut heard = None;
        if let Err(error) = self.answer_requests(stream, hello, &mut heard).await {
            self.complain(from, error);
        }
        if let Some((session, office)) = heard.zip(self.member.office()) {
            office.look_for(&self.member, session).await;
        }
    }

    /// Notes in `heard` whose heartbeats the connection carries.
    async fn answer_requests(
        &self,
        stream: Stream,
        hello: Hello,
        heard: &mut Option<Session>,
    ) -> io::Result<()> {
        let (reader, mut writer) = tokio::io::split(stream);
        let requests = stream::try_unfold(BufReader::new(reader), |mut reader| async move {
            let request: (u64, Request) = frame::read(&mut reader, MAX_FRAME_BYTES).await?;
            if matches!(request.1, Request::Raft(_)) && hello.target.is_none() {
                return Err(frame::invalid("it speaks Raft, but not to this node".to_owned()));
            }
            Ok(Some((request, reader)))
        });
        let answers = requests.map_ok(|(number, request)| {
            if let Request::Heartbeat(heartbeat) = &request {
                *heard = Some(heartbeat.session);
            }
            async move { frame::encode(&(number, self.member.answer(request).await)) }
        });
        let mut frames = std::pin::pin!(answers.try_buffer_unordered(MAX_OPEN_REQUESTS));
        while let Some(frame) = frames.try_next().await? {
            frame::write(&mut writer, &frame).await?;
        }
        Ok(())
    }

    /// A connection that merely ends is not worth a line.
    fn complain(&self, from: SocketAddr, error: io::Error) {
        let mut last = self.last_complaint.lock().expect("nothing panics while it holds the time");
        let is_due = last.is_none_or(|last| last.elapsed() >= COMPLAINT_INTERVAL);
        if error.kind() == ErrorKind::InvalidData && is_due {
            *last = Some(Instant::now());
            tracing::warn!("closed a connection from {from} to the controller listener: {error}");
        }
    }
}
