//! Cuts what a socket delivers into frames. A length prefix alone takes no memory: a large frame
//! gets its share of the budget once a full read of it is here, and must then keep arriving.

use std::future::poll_fn;
use std::task::{Poll, ready};
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use chiplog_core::{ErrorCode, Refusal};
use chiplog_net::WireError;
use chiplog_storage::Permit;

use super::READ_BYTES;
use crate::runtime::{Env, Socket, within};
use crate::shard::Shard;

/// For the next byte, in the middle of a frame.
const STALL_PATIENCE: Duration = Duration::from_secs(10);
/// A frame that holds budget which others wait for must arrive this fast, after the grace.
const MIN_BYTES_PER_SECOND: usize = 1 << 20;
const GRACE: Duration = Duration::from_secs(2);
const RECHECK_AFTER: Duration = Duration::from_millis(500);

pub(super) enum Arrival {
    /// A large frame comes with its share of the shard's budget.
    Frame(Bytes, Option<Permit>),
    /// Nothing for `connections.max.idle.ms`.
    Idle,
    Closed,
}

/// A protocol's way to tell the size of the frame at the front, held to a limit.
type FrameSize = fn(&[u8], usize) -> Result<Option<usize>, WireError>;

pub(super) struct Inbox {
    buffered: BytesMut,
    frame_size: FrameSize,
}

impl Inbox {
    pub(super) fn new(frame_size: FrameSize) -> Self {
        Self { buffered: BytesMut::new(), frame_size }
    }

    pub(super) async fn next<E: Env>(
        &mut self,
        shard: &Shard<E>,
        socket: &E::Socket,
    ) -> Result<Arrival, Refusal> {
        let settings = &shard.node.settings;
        let (mut permit, mut permitted_at, mut stalled) = (None, Duration::ZERO, Duration::ZERO);
        loop {
            let size = (self.frame_size)(&self.buffered, settings.max_request_bytes)?;
            match size {
                Some(size) if self.buffered.len() >= size => {
                    let frame = self.buffered.split_to(size).freeze();
                    if self.buffered.is_empty() || permit.is_some() {
                        self.buffered = BytesMut::from(&self.buffered[..]);
                    }
                    return Ok(Arrival::Frame(frame, permit));
                }
                Some(size) if permit.is_none() && self.buffered.len() >= READ_BYTES => {
                    permit = Some(shard.budgets.large_frames.take(size).await);
                    permitted_at = shard.env.now();
                    self.buffered.reserve(size + READ_BYTES - self.buffered.len());
                }
                _ => {}
            }
            let between_frames = self.buffered.is_empty();
            let patience = if between_frames { settings.connection_idle } else { RECHECK_AFTER };
            match within(&shard.env, patience, self.read(shard, socket)).await {
                Some(false) => return Ok(Arrival::Closed),
                Some(true) => stalled = Duration::ZERO,
                None if between_frames => return Ok(Arrival::Idle),
                None => stalled += patience,
            }
            let allowed =
                GRACE + Duration::from_secs((self.buffered.len() / MIN_BYTES_PER_SECOND) as u64);
            let is_in_the_way = permit.is_some()
                && shard.budgets.large_frames.has_waiters()
                && shard.env.now() - permitted_at > allowed;
            if stalled >= STALL_PATIENCE || is_in_the_way {
                return Err(Refusal::new(ErrorCode::RequestTimedOut, "a frame arrived too slowly"));
            }
            shard.env.yield_if_needed().await;
        }
    }

    /// Returns whether the connection is still open.
    async fn read<E: Env>(&mut self, shard: &Shard<E>, socket: &E::Socket) -> bool {
        poll_fn(|context| {
            let buffer = &mut shard.scratch.borrow_mut().read_buffer;
            let count = ready!(socket.poll_read(context, buffer)).unwrap_or(0);
            self.buffered.extend_from_slice(&buffer[..count]);
            Poll::Ready(count > 0)
        })
        .await
    }
}
