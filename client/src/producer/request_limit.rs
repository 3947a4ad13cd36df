//! What fits in one request, under the broker's `socket.request.max.bytes`.

use crate::{Error, ErrorKind};

/// No less than a frame takes for itself, and for each of its batches.
const FRAME_OVERHEAD_BYTES: usize = 96;
const BATCH_OVERHEAD_BYTES: usize = 48;

/// The largest frame, in bytes.
#[derive(Clone, Copy)]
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
