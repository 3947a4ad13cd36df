//! Bytes on disk: the journal, segments, indexes, checkpoints, recovery, compaction and repair.
//!
//! A [`Store`] holds one shard's partitions in one log directory. Start at `store/mod.rs`;
//! `docs/storage.md` gives the formats and the reasons.
//!
//! This crate is internal. Its API may change in any release.

// A shard's futures never leave its thread, so they need no `Send` bound.
#![allow(async_fn_in_trait)]

pub mod disk;
mod error;
mod frame;
#[cfg(any(test, feature = "fuzz"))]
pub mod fuzz;
mod holes;
mod inflate;
pub mod inspect;
mod journal;
mod layout;
mod log;
mod manifest;
mod platform;
mod recovery;
mod salvage;
mod signal;
#[cfg(any(test, feature = "sim"))]
pub mod sim;
mod store;
#[cfg(test)]
mod tests;

pub use error::{Error, Result};
pub use inflate::inflate;
pub use layout::{Lane, LayoutRequest, clear_loss_mark, has_loss_mark, prepare};
pub use log::{Arrival, CompactionPolicy, Disposal, LogId, LogName, Retention, Rolling};
pub use platform::{Platform, Priority};
pub use salvage::salvage;
pub use signal::{Permit, Signal, Slots};
pub use store::{Compacting, Gathered, Options, ReadLimit, Store, Supply, Transfer};
