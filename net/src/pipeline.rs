//! What a follower's shard and a leader's shard say to each other.
//!
//! Frames are laid out as in the native protocol, with [postcard](https://docs.rs/postcard) in place
//! of the FlatBuffer. Add variants at the end, change none, and gate them by the feature level.

use bytes::{Buf, Bytes};
use chiplog_core::batch::Marker;
use chiplog_core::metadata::Session;
use chiplog_core::replica::{Divergence, ProducerTable, Tip};
use chiplog_core::request::{Enlistment, Milestone, ProducerRef};
use chiplog_core::security::Identity;
use chiplog_core::{BrokerId, ClusterId, LeaderEpoch, Offset, PartitionId};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::{SendQueue, WireError};

pub const MAGIC: [u8; 4] = *b"CHPR";
pub const VERSION: u16 = 1;
/// The largest batch that a topic can allow, after a full frame of others.
pub const MAX_FRAME_BYTES: usize = 80 << 20;
const MAX_MESSAGE_BYTES: usize = 2 << 20;
/// Of subscriptions, reports, cancellations or updates.
pub const MAX_ITEMS_PER_FRAME: usize = 4096;

/// What a follower sends first, to a peer listener.
pub fn preamble(shard: u16) -> Vec<u8> {
    [&MAGIC[..], &VERSION.to_le_bytes(), &shard.to_le_bytes()].concat()
}

/// Stands for one subscription: a partition, a leader epoch and a place in its log. Any change of
/// those takes a new, higher one, which voids whatever is in flight.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct StreamId(pub u64);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Traffic {
    Live,
    CatchUp,
    /// No pipeline: one [`Wanted`], and one [`Supplied`] from any replica.
    Mending,
    /// No pipeline: [`Numbered`] calls one way, and their outcomes the other.
    Calls,
    /// As `CatchUp`, for replicas that moves are adding. Both ends throttle it.
    Moving,
    /// No pipeline: [`Vouched`], and then the native protocol from its Hello on.
    Console,
}

/// Someone who has logged in to the calling broker's console.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Vouched {
    pub who: Identity,
    /// The native listener whose addresses it is to be given.
    pub listener: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Greeting {
    pub cluster: ClusterId,
    pub follower: Session,
    pub leader: BrokerId,
    pub traffic: Traffic,
}

/// Every frame from the follower but its [`Greeting`]. An empty one is a keepalive.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Requests {
    /// Adds to the bytes of batches that the leader may send. It may overshoot by one batch.
    pub credit_bytes: u32,
    pub cancellations: Vec<StreamId>,
    pub subscriptions: Vec<Subscription>,
    pub reports: Vec<Report>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Subscription {
    pub partition: PartitionId,
    pub leader_epoch: LeaderEpoch,
    pub tip: Tip,
    /// It counts only if `tip` is in the leader's log.
    pub report: Report,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Report {
    pub stream: StreamId,
    pub start: Offset,
    pub durable_end: Offset,
    pub compacted_to: Offset,
}

/// Every frame from the leader. An empty one is a keepalive.
pub type Updates = Vec<(StreamId, Update)>;

/// All but `Records` end their stream.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Update {
    /// The first one accepts the subscription.
    Records(Run),
    Diverged(Divergence),
    /// The leader no longer has what comes next. `offset` begins the batch that holds its `start`.
    Restart {
        offset: Offset,
        start: Offset,
        producers: Box<ProducerTable>,
    },
    MoveTo(Traffic),
    /// The leader cannot read what comes next.
    Failed(String),
}

/// Batches from `from` on, which take this many of the bytes that follow the message, and the
/// leader's marks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Run {
    pub from: Offset,
    pub batch_bytes: u32,
    pub start: Offset,
    pub high_watermark: Offset,
    /// Every replica has compacted up to here.
    pub compacted_everywhere: Offset,
    /// By the leader's settings, which may be newer than the follower's or have other defaults.
    pub is_compacted: bool,
}

/// The records from `offset` on, if that one was written in `epoch`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Wanted {
    pub partition: PartitionId,
    pub offset: Offset,
    pub epoch: LeaderEpoch,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Supplied {
    /// They follow the message, from the one that holds the offset.
    Batches,
    /// Its own copy is damaged or trimmed, and is sound from this offset on.
    LacksUntil(Offset),
    /// Its log has no such record.
    Lacks,
    /// It cannot tell at present.
    Unknown,
}

/// `None` is a keepalive.
pub type Numbered<T> = Option<(u64, T)>;

/// Answered by [`Called`], or a refusal.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Call {
    /// For a transaction's coordinator: are these in it?
    Confirm { transaction: Enlistment, producer: ProducerRef, partitions: Vec<PartitionId> },
    /// For the shard that leads these.
    Mark { marker: Marker, partitions: Vec<PartitionId> },
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Called {
    Confirmed(Milestone),
    /// The others have committed the marker.
    Unmarked(Vec<PartitionId>),
}

pub fn encode(message: &impl Serialize, batches: &[Bytes], queue: &mut SendQueue) {
    let message = postcard::to_stdvec(message).expect("plain data encodes");
    let batch_bytes: usize = batches.iter().map(Bytes::len).sum();
    queue.copy(&((size_of::<u32>() + message.len() + batch_bytes) as u32).to_le_bytes());
    queue.copy(&(message.len() as u32).to_le_bytes());
    queue.copy(&message);
    batches.iter().for_each(|batch| queue.share(batch));
}

/// A whole frame's message, and the batches that follow it.
pub fn decode<T: DeserializeOwned>(mut frame: &[u8]) -> Result<(T, &[u8]), WireError> {
    let malformed = WireError::Malformed("it holds no message that this release knows");
    let (Ok(_), Ok(size)) = (frame.try_get_u32_le(), frame.try_get_u32_le()) else {
        return Err(malformed);
    };
    let size = size as usize;
    if size > MAX_MESSAGE_BYTES {
        return Err(WireError::TooLarge { what: "message", size, limit: MAX_MESSAGE_BYTES });
    }
    let parts = frame.split_at_checked(size);
    let decoded = |(message, batches)| Some((postcard::from_bytes(message).ok()?, batches));
    parts.and_then(decoded).ok_or(malformed)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_frame_comes_back_whole_and_no_damage_to_it_panics() {
        let (from, start, high_watermark) = (Offset(7), Offset(1), Offset(5));
        let run = Run {
            from,
            batch_bytes: 5,
            start,
            high_watermark,
            compacted_everywhere: start,
            is_compacted: true,
        };
        let updates: Updates = vec![
            (StreamId(3), Update::Records(run)),
            (StreamId(4), Update::Restart { offset: from, start, producers: Box::default() }),
        ];
        let mut queue = SendQueue::default();
        encode(&updates, &[Bytes::from_static(b"batch")], &mut queue);
        let frame = queue.copy_to_bytes(queue.len());
        assert_eq!(decode(&frame), Ok((updates, &b"batch"[..])));

        for length in 0..frame.len() - 5 {
            assert!(decode::<Updates>(&frame[..length]).is_err());
            let mut damaged = frame.to_vec();
            damaged[length] = 0xff;
            let _ = decode::<Updates>(&damaged);
        }
    }
}
