//! A running node: its shards, the control thread and the admin listener.
//!
//! To follow a record, read `frontend/connection.rs`, `api/produce.rs` and `shard/replica/lead.rs`.
//!
//! This crate is internal. Its API may change in any release.

pub mod admin;
mod api;
pub mod control;
mod coordinator;
pub mod directories;
pub mod doctor;
mod error;
mod frontend;
pub mod host;
pub mod node;
mod replication;
pub mod runtime;
mod security;
mod shard;
mod throttle;
mod transactions;

pub use error::Error;
pub use host::load_settings;
