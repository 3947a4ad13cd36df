//! What fits in one request, under the broker's `socket.request.max.bytes`.

use std::collections::BTreeMap;

use chiplog_core::BrokerId;

use crate::{Error, ErrorKind};

/// No less than a frame takes for itself, and for each of its batches.
const FRAME_OVERHEAD_BYTES: usize = 96;
const BATCH_OVERHEAD_BYTES: usize = 48;

/// The largest frame, in bytes.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct RequestLimit(pub(super) usize);

impl RequestLimit {
    /// How many bytes this many batches may have together.
    pub(super) fn room_for(self, batch_count: usize) -> usize {
        self.0.saturating_sub(FRAME_OVERHEAD_BYTES + batch_count * BATCH_OVERHEAD_BYTES)
    }

    pub(super) fn refuse(self, batch_bytes: usize) -> Error {
        let message = format!(
            "a batch of {batch_bytes} bytes does not fit in a request: the broker's \
             socket.request.max.bytes is {}, which leaves room for {}",
            self.0,
            self.room_for(1)
        );
        Error::new(ErrorKind::TooLarge, message)
    }
}

/// What each broker has said in its latest greeting.
pub(super) struct RequestLimits {
    by_broker: BTreeMap<BrokerId, RequestLimit>,
    /// Batches are filled to this, since their partition may move to any broker.
    pub(super) smallest: RequestLimit,
}

impl RequestLimits {
    pub(super) fn new() -> Self {
        Self { by_broker: BTreeMap::new(), smallest: RequestLimit(usize::MAX) }
    }

    pub(super) fn set(&mut self, broker: BrokerId, limit: RequestLimit) {
        self.by_broker.insert(broker, limit);
        self.smallest = self.by_broker.values().copied().fold(limit, Ord::min);
    }

    /// What a request to this broker is sure to be allowed.
    pub(super) fn safe_for(&self, broker: BrokerId) -> RequestLimit {
        self.by_broker.get(&broker).copied().unwrap_or(self.smallest)
    }

    /// Beyond this a batch is refused. A broker that has not greeted gets the benefit of the doubt.
    pub(super) fn utmost_for(&self, broker: Option<BrokerId>) -> RequestLimit {
        let own = broker.and_then(|broker| self.by_broker.get(&broker));
        own.or_else(|| self.by_broker.values().max()).copied().unwrap_or(self.smallest)
    }
}
