//! What one connection has in flight, and which lanes wait for it.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use super::delivery::BatchId;
use super::request_limit::RequestLimit;
use super::topic::LaneId;

/// A request takes no more batches once it has this much.
const REQUEST_BYTES: usize = 512 << 10;
const MAX_BYTES_IN_FLIGHT: usize = 8 << 20;
/// Low enough that a busy producer with many partitions sends large batches, not many tiny ones.
const MAX_BATCHES_IN_FLIGHT: usize = 256;

/// One request.
pub(super) struct Sent {
    correlation: u32,
    at: Instant,
    size_bytes: usize,
    pub(super) batches: Vec<(LaneId, BatchId)>,
}

impl Sent {
    pub(super) fn new(now: Instant) -> Self {
        Self { correlation: 0, at: now, size_bytes: 0, batches: Vec::new() }
    }

    pub(super) fn has_room(&self, batch_bytes: usize, limit: RequestLimit) -> bool {
        self.size_bytes + batch_bytes <= limit.room_for(self.batches.len() + 1)
    }

    pub(super) fn add(&mut self, lane: LaneId, batch: BatchId, size_bytes: usize) {
        self.batches.push((lane, batch));
        self.size_bytes += size_bytes;
    }
}

#[derive(Default)]
pub(super) struct Pipeline {
    pub(super) ready: VecDeque<LaneId>,
    /// Oldest first.
    unanswered: VecDeque<Sent>,
    batches_in_flight: usize,
    bytes_in_flight: usize,
    last_correlation: u32,
}

impl Pipeline {
    pub(super) fn can_send(&self) -> bool {
        !self.ready.is_empty()
            && self.batches_in_flight < MAX_BATCHES_IN_FLIGHT
            && self.bytes_in_flight < MAX_BYTES_IN_FLIGHT
    }

    /// The next lane to join `request`, if that has room.
    pub(super) fn next_lane(&mut self, request: &Sent) -> Option<LaneId> {
        let has_room = request.size_bytes < REQUEST_BYTES
            && self.bytes_in_flight < MAX_BYTES_IN_FLIGHT
            && self.batches_in_flight + request.batches.len() < MAX_BATCHES_IN_FLIGHT;
        self.ready.pop_front_if(|_| has_room)
    }

    /// Returns the request's correlation id.
    pub(super) fn launch(&mut self, request: Sent) -> u32 {
        self.last_correlation = self.last_correlation.wrapping_add(1);
        self.batches_in_flight += request.batches.len();
        self.bytes_in_flight += request.size_bytes;
        self.unanswered.push_back(Sent { correlation: self.last_correlation, ..request });
        self.last_correlation
    }

    pub(super) fn take(&mut self, correlation: u32) -> Option<Sent> {
        let place = self.unanswered.iter().position(|sent| sent.correlation == correlation)?;
        let sent = self.unanswered.remove(place)?;
        self.batches_in_flight -= sent.batches.len();
        self.bytes_in_flight -= sent.size_bytes;
        Some(sent)
    }

    /// Whether a request has been without its reply for so long.
    pub(super) fn is_owed_for(&self, time: Duration, now: Instant) -> bool {
        self.unanswered.front().is_some_and(|sent| now >= sent.at + time)
    }

    /// Those that wait for it or on it, perhaps more than once.
    pub(super) fn lanes(&self) -> impl Iterator<Item = LaneId> {
        let in_flight = self.unanswered.iter().flat_map(|sent| &sent.batches);
        in_flight.map(|(lane, _)| *lane).chain(self.ready.iter().copied())
    }

    pub(super) fn into_unanswered(self) -> impl Iterator<Item = Sent> {
        self.unanswered.into_iter()
    }
}
