//! What a replica knows about its log beyond the bytes, and the rules by which it leads.

mod divergence;
mod epochs;
mod lag;
mod leader;
mod producers;
mod transactions;

pub use divergence::{Comparison, Divergence, Tip};
pub use epochs::EpochTable;
pub use leader::{Leader, Progress};
pub use producers::{Admission, ProducerTable, REMEMBERED_BATCHES};
pub use transactions::TransactionTable;

use crate::Offset;

/// `start <= high_watermark <= end`, and `durable_end <= end`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Bounds {
    pub start: Offset,
    pub high_watermark: Offset,
    pub durable_end: Offset,
    pub end: Offset,
}
