//! What a replica knows about its log beyond the bytes.

mod epochs;
mod producers;

pub use epochs::EpochTable;
pub use producers::{Admission, ProducerTable, REMEMBERED_BATCHES};
