//! Record batches in Kafka's format (magic 2): the same bytes on disk, in memory and on the wire.

mod build;
mod compression;
#[cfg(any(test, feature = "fuzz"))]
pub mod fuzz;
mod header;
mod inflate;
mod lz4;
mod marker;
mod record;
#[cfg(test)]
mod tests;
mod thin;
mod validate;
mod varint;

pub use build::{BatchBuilder, set_producer};
pub use compression::{Compression, MAX_INFLATED_BYTES};
pub use header::{BatchHeader, HEADER_BYTES, ProducerStamp, split};
pub use inflate::Inflation;
pub use marker::{Marker, is_marker};
pub use record::{Header, Record, Records};
pub use thin::{MAX_BATCH_OFFSETS, Packing, Remainder, empty_batch};
pub use validate::{Rules, Step, ValidBatch, Validation};

use crate::{ErrorCode, Refusal, Timestamp};

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum BatchError {
    #[error("the batch is cut short")]
    Truncated,
    #[error("the batch has format {0}, and only format 2 is supported")]
    Magic(i8),
    #[error("the batch fails its CRC-32C check")]
    Checksum,
    #[error("the batch names the unknown compression codec {0}")]
    UnknownCodec(u8),
    #[error("the batch does not decompress: {0}")]
    Decompression(String),
    #[error("the batch decompresses to more than the limit of {0} bytes")]
    InflatesTooFar(usize),
    #[error("the batch has {size} bytes, and the topic's max.message.bytes is {limit}")]
    TooLarge { size: usize, limit: usize },
    #[error(
        "the timestamp {found} is outside the range that the topic allows, {earliest} to {latest}"
    )]
    Timestamp { found: Timestamp, earliest: Timestamp, latest: Timestamp },
    #[error("a record has {size} bytes, and the topic's max.decompressed.message.bytes is {limit}")]
    RecordTooLarge { size: usize, limit: usize },
    #[error("a record has no key, which a compacted topic needs")]
    NoKey,
    #[error("the batch is malformed: {0}")]
    Malformed(&'static str),
}

impl From<BatchError> for Refusal {
    fn from(error: BatchError) -> Self {
        let code = match error {
            BatchError::Truncated | BatchError::Checksum | BatchError::Decompression(_) => {
                ErrorCode::CorruptMessage
            }
            BatchError::UnknownCodec(_) => ErrorCode::UnsupportedCompression,
            BatchError::InflatesTooFar(_) | BatchError::TooLarge { .. } => {
                ErrorCode::MessageTooLarge
            }
            BatchError::Timestamp { .. } => ErrorCode::InvalidTimestamp,
            BatchError::Magic(_)
            | BatchError::Malformed(_)
            | BatchError::RecordTooLarge { .. }
            | BatchError::NoKey => ErrorCode::InvalidRecord,
        };
        Self::new(code, error.to_string())
    }
}
