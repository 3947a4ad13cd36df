//! Cuts what a socket delivers into frames. Memory is taken as bytes arrive, never on a length
//! prefix's word, and a frame that stops arriving ends its connection.

use std::future::poll_fn;
use std::task::{Poll, ready};
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use chiplog_core::{ErrorCode, Refusal};
use chiplog_net::native::frame_size;
use chiplog_storage::Permit;

use super::READ_BYTES;
use crate::runtime::{Env, Socket, within};
use crate::shard::Shard;

/// In the middle of a frame: between two reads, and for the whole of it.
const STALL_PATIENCE: Duration = Duration::from_secs(10);
const FRAME_PATIENCE: Duration = Duration::from_secs(120);

pub(super) enum Arrival {
    /// A large frame comes with its share of the shard's budget.
    Frame(Bytes, Option<Permit>),
    /// Nothing for `connections.max.idle.ms`.
    Idle,
    Closed,
}

#[derive(Default)]
pub(super) struct Inbox {
    buffered: BytesMut,
}

impl Inbox {
    pub(super) async fn next<E: Env>(
        &mut self,
        shard: &Shard<E>,
        socket: &E::Socket,
    ) -> Result<Arrival, Refusal> {
        let settings = &shard.node.settings;
        let (mut permit, mut give_up_at) = (None, Duration::MAX);
        loop {
            let size = frame_size(&self.buffered, settings.max_request_bytes)?;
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
                    give_up_at = shard.env.now() + FRAME_PATIENCE;
                    self.buffered.reserve(size + READ_BYTES - self.buffered.len());
                }
                _ => {}
            }
            let between_frames = self.buffered.is_empty();
            let patience = if between_frames { settings.connection_idle } else { STALL_PATIENCE };
            match within(&shard.env, patience, self.read(shard, socket)).await {
                Some(false) => return Ok(Arrival::Closed),
                Some(true) if permit.is_none() || shard.env.now() < give_up_at => {}
                None if between_frames => return Ok(Arrival::Idle),
                _ => {
                    return Err(Refusal::new(
                        ErrorCode::RequestTimedOut,
                        "a frame stopped arriving",
                    ));
                }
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
