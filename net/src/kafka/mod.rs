//! Kafka's wire protocol: requests in, and replies out.
//!
//! The message types are `kafka-protocol`'s. Its decoder allocates whatever a count on the wire
//! asks for, so every request first passes `shape`. Its encoder copies, so `fetch_reply` is ours.

mod fetch_reply;
#[cfg(any(test, feature = "fuzz"))]
pub mod fuzz;
mod layouts;
mod request;
#[cfg(any(test, feature = "fuzz"))]
mod samples;
mod shape;
#[cfg(test)]
mod tests;

use bytes::{Buf, BufMut};
pub use fetch_reply::{FetchReply, FetchedPartition, FetchedTopic};
use kafka_protocol::protocol::{Encodable, HeaderVersion};
pub use kafka_protocol::{ResponseError, messages, protocol};
pub use request::{APIS, Api, Body, Incoming, decode};

use crate::{SendQueue, WireError};

const LENGTH_BYTES: usize = 4;

/// The size, prefix included, of the frame at the front of `buffered`, once that can be told.
pub fn frame_size(mut buffered: &[u8], max_bytes: usize) -> Result<Option<usize>, WireError> {
    let Ok(rest_bytes) = buffered.try_get_u32() else { return Ok(None) };
    match LENGTH_BYTES + rest_bytes as usize {
        size if size > max_bytes => {
            Err(WireError::TooLarge { what: "frame", size, limit: max_bytes })
        }
        size => Ok(Some(size)),
    }
}

/// Any reply but a Fetch's. Nothing is queued if it sets a field that `version` lacks.
pub fn encode_reply<R: Encodable + HeaderVersion>(
    correlation: i32,
    version: i16,
    reply: &R,
    queue: &mut SendQueue,
) -> Result<(), WireError> {
    let (header, mut frame) = (messages::ResponseHeader::default(), vec![0; LENGTH_BYTES]);
    (header.with_correlation_id(correlation).encode(&mut frame, R::header_version(version)))
        .and_then(|()| reply.encode(&mut frame, version))
        .map_err(|error| WireError::Kafka(error.to_string()))?;
    let rest_bytes = (frame.len() - LENGTH_BYTES) as u32;
    (&mut frame[..]).put_u32(rest_bytes);
    queue.share(&frame.into());
    Ok(())
}
