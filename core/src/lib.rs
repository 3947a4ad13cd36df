//! Chiplog's rules, as plain data and state machines: no I/O, clock, thread or global randomness.
//!
//! This crate is internal. Its API may change in any release.

pub mod batch;
pub mod controller;
pub mod group;
mod ids;
pub mod metadata;
mod refusal;
pub mod replica;
pub mod request;
pub mod security;
pub mod settings;
mod text;
pub mod transaction;

pub use ids::{
    BrokerEpoch, BrokerId, ClusterId, DirectoryId, FeatureLevel, LeaderEpoch, Offset, PartitionId,
    PartitionVersion, ProducerId, Slot, Timestamp, TopicId,
};
pub use refusal::{ErrorCode, Refusal};
pub use text::quoted;
