use std::mem;
use std::time::Instant;

use bytes::Bytes;
use chiplog_core::batch::{BatchBuilder, Compression, ProducerStamp, set_producer};

use super::delivery::Promise;

/// A batch from its first record to its outcome.
pub(super) struct Batch {
    pub(super) promise: Promise,
    pub(super) begun: Instant,
    pub(super) record_count: u32,
    pub(super) state: State,
    /// Given when it is first sent, and kept for every retry.
    pub(super) stamp: Option<ProducerStamp>,
    /// Some attempt ended without word of whether it was stored.
    pub(super) may_be_stored: bool,
    body: Body,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum State {
    Waiting,
    InFlight,
    /// It has its outcome, and holds a place in the window until all before it have theirs.
    Settled,
}

enum Body {
    Open(BatchBuilder),
    Sealed(Bytes),
}

impl Batch {
    pub(super) fn new(promise: Promise, capacity_bytes: usize, now: Instant) -> Self {
        Self {
            promise,
            begun: now,
            record_count: 0,
            state: State::Waiting,
            stamp: None,
            may_be_stored: false,
            body: Body::Open(BatchBuilder::with_capacity(capacity_bytes)),
        }
    }

    /// A batch takes records until it is first sent.
    pub(super) fn builder(&mut self) -> Option<&mut BatchBuilder> {
        match &mut self.body {
            Body::Open(builder) if self.state == State::Waiting => Some(builder),
            _ => None,
        }
    }

    pub(super) fn open_bytes(&self) -> Option<usize> {
        match &self.body {
            Body::Open(builder) if self.state == State::Waiting => Some(builder.size_bytes()),
            _ => None,
        }
    }

    /// The bytes to send, under `new_stamp` if there is one.
    pub(super) fn seal(
        &mut self,
        compression: Compression,
        new_stamp: Option<ProducerStamp>,
    ) -> Bytes {
        self.stamp = new_stamp.or(self.stamp);
        let bytes = match (mem::replace(&mut self.body, Body::Sealed(Bytes::new())), new_stamp) {
            (Body::Open(builder), _) => builder.finish(compression, new_stamp).into(),
            (Body::Sealed(bytes), None) => bytes,
            (Body::Sealed(bytes), Some(stamp)) => {
                let mut bytes = Vec::from(bytes);
                set_producer(&mut bytes, stamp);
                Bytes::from(bytes)
            }
        };
        self.body = Body::Sealed(bytes.clone());
        bytes
    }
}
