//! Cuts what a socket delivers into frames. A length prefix alone takes no memory. A frame that one
//! read does not complete gets all of its size from the pool, and must then keep arriving.

use std::future::poll_fn;
use std::task::Poll;
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use chiplog_core::{ErrorCode, Refusal};
use chiplog_net::WireError;

use super::pace::{Pace, report_closing};
use super::pool::{Hold, Use};
use super::{FREE_BYTES, READ_BYTES};
use crate::runtime::{Env, Socket, within};
use crate::shard::Shard;

/// For the next byte, in the middle of a frame.
const STALL_PATIENCE: Duration = Duration::from_secs(10);
/// Smaller frames can keep a huge one waiting. By now its client has given it up.
const HUGE_FRAME_PATIENCE: Duration = Duration::from_secs(30);
const GRACE: Duration = Duration::from_secs(2);
/// A system call costs about as much as copying this much.
const DIRECT_READ_BYTES: usize = 16 << 10;

pub(super) enum Arrival {
    /// With the frame's memory, unless it shares that with frames that follow.
    Frame(Bytes, Option<Hold>),
    /// Nothing for `connections.max.idle.ms`.
    Idle,
    Closed,
}

/// A protocol's way to tell the size of the frame at the front, held to a limit.
pub(super) type FrameSize = fn(&[u8], usize) -> Result<Option<usize>, WireError>;

pub(super) struct Inbox {
    buffered: BytesMut,
    /// For the allocation behind `buffered`, unless that is small.
    hold: Option<Hold>,
    frame_size: FrameSize,
    largest_frame_bytes: usize,
    /// A large frame has just been read, and the next may well be one too.
    expects_large_frame: bool,
}

/// A frame that has its memory, and lacks some of its bytes.
struct Partial {
    bytes: Vec<u8>,
    hold: Hold,
}

impl Partial {
    fn missing_bytes(&self) -> usize {
        self.hold.bytes() - self.bytes.len()
    }
}

async fn take_memory<E: Env>(
    shard: &Shard<E>,
    frame_bytes: usize,
    proven_bytes: usize,
) -> Result<Hold, Refusal> {
    let purpose = Use::frame(frame_bytes);
    let take = shard.budgets.connections.take(purpose, frame_bytes, proven_bytes);
    if purpose != Use::HugeFrame {
        return Ok(take.await);
    }
    within(&shard.env, HUGE_FRAME_PATIENCE, take).await.ok_or_else(|| {
        let message = format!("the broker has no memory for a frame of {frame_bytes} bytes");
        Refusal::new(ErrorCode::RequestTimedOut, message)
    })
}

impl Inbox {
    pub(super) fn new(frame_size: FrameSize) -> Self {
        let (buffered, hold, largest_frame_bytes, expects_large_frame) = Default::default();
        Self { buffered, hold, frame_size, largest_frame_bytes, expects_large_frame }
    }

    /// Once this has been cancelled, the inbox is of no more use.
    pub(super) async fn next<E: Env>(
        &mut self,
        shard: &Shard<E>,
        socket: &E::Socket,
    ) -> Result<Arrival, Refusal> {
        let (settings, pool) = (&shard.node.settings, &shard.budgets.connections);
        let (mut partial, mut pace) = (None::<Partial>, Pace::default());
        loop {
            if let Some(mut whole) = partial.take_if(|partial| partial.missing_bytes() == 0) {
                whole.hold.mark_overdue(false);
                self.largest_frame_bytes = self.largest_frame_bytes.max(whole.bytes.len());
                return Ok(Arrival::Frame(whole.bytes.into(), Some(whole.hold)));
            }
            match (self.frame_size)(&self.buffered, settings.max_request_bytes)? {
                Some(size) if self.buffered.len() >= size => return Ok(self.cut(size)),
                Some(size) if self.buffered.len() >= FREE_BYTES => {
                    let hold = take_memory(shard, size, self.largest_frame_bytes).await?;
                    let mut bytes = Vec::with_capacity(size);
                    bytes.extend_from_slice(&std::mem::take(&mut self.buffered));
                    (partial, self.hold) = (Some(Partial { bytes, hold }), None);
                }
                _ if self.hold.take().is_some() => self.buffered = self.buffered[..].into(),
                _ => {}
            }
            let between_frames = self.buffered.is_empty() && partial.is_none();
            let held_bytes = partial.as_ref().map_or(self.buffered.len(), |it| it.hold.bytes());
            let patience = match between_frames {
                true => settings.connection_idle,
                false => Pace::recheck_after(pool, held_bytes),
            };
            let mut waiting_since = None;
            let read = poll_fn(|context| {
                let read = self.poll_read(shard, socket, partial.as_mut(), context);
                if read.is_pending() && !between_frames {
                    waiting_since.get_or_insert_with(|| shard.env.now());
                }
                read
            });
            let count = match within(&shard.env, patience, read).await {
                Some(0) => return Ok(Arrival::Closed),
                None if between_frames => return Ok(Arrival::Idle),
                count => count.unwrap_or(0),
            };
            // Beyond the patience, it was the shard that was late.
            let waited = waiting_since.map(|since| (shard.env.now() - since).min(patience));
            pace.note(waited.unwrap_or_default(), count);
            let is_in_the_way = partial.as_mut().is_some_and(|partial| {
                partial.missing_bytes() > 0 && pace.is_in_the_way(&mut partial.hold, GRACE)
            });
            if is_in_the_way || pace.silent() >= STALL_PATIENCE {
                report_closing(shard, socket, "is too slow to finish a frame", held_bytes);
                return Err(Refusal::new(ErrorCode::RequestTimedOut, "a frame arrived too slowly"));
            }
            shard.env.yield_if_needed().await;
        }
    }

    fn cut(&mut self, size: usize) -> Arrival {
        self.largest_frame_bytes = self.largest_frame_bytes.max(size);
        if self.buffered.len() == size {
            return Arrival::Frame(std::mem::take(&mut self.buffered).freeze(), self.hold.take());
        }
        Arrival::Frame(self.buffered.split_to(size).freeze(), None)
    }

    /// 0 once the connection has ended.
    fn poll_read<E: Env>(
        &mut self,
        shard: &Shard<E>,
        socket: &E::Socket,
        mut partial: Option<&mut Partial>,
        context: &mut std::task::Context<'_>,
    ) -> Poll<usize> {
        let pool = &shard.budgets.connections;
        let missing_bytes = partial.as_ref().map_or(0, |partial| partial.missing_bytes());
        if let Some(partial) = partial.take_if(|_| missing_bytes >= DIRECT_READ_BYTES) {
            self.expects_large_frame = true;
            let most = missing_bytes.min(READ_BYTES);
            return socket.poll_append(context, &mut partial.bytes, most).map(|it| it.unwrap_or(0));
        }
        // Reads shrink as more connections have frames to work through.
        let unparsed_bytes = (pool.spare_bytes(Use::Unparsed) / 8).max(FREE_BYTES);
        // What is read of a large frame before it has its memory is copied twice.
        let limit = if self.expects_large_frame { DIRECT_READ_BYTES } else { READ_BYTES };
        let most = (missing_bytes + unparsed_bytes - self.buffered.len()).min(limit);
        let buffer = &mut shard.scratch.borrow_mut().read_buffer[..most];
        let count = std::task::ready!(socket.poll_read(context, buffer)).unwrap_or(0);
        self.expects_large_frame = false;

        let (own, rest) = buffer[..count].split_at(count.min(missing_bytes));
        partial.into_iter().for_each(|partial| partial.bytes.extend_from_slice(own));
        if !rest.is_empty() {
            // Anew, since growing would leave it larger than what is counted.
            let start = std::mem::take(&mut self.buffered);
            self.buffered = BytesMut::with_capacity(start.len() + rest.len());
            self.buffered.extend_from_slice(&start);
            self.buffered.extend_from_slice(rest);
            let size = self.buffered.len();
            self.hold = (size > FREE_BYTES).then(|| pool.note(Use::Unparsed, size));
        }
        Poll::Ready(count)
    }
}
