//! Several brokers, each on a machine of its own, and the real controller on an ideal log.

mod checks;
pub mod compaction;
mod disk_moves;
mod elections;
pub mod groups;
pub mod harness;
mod isr;
pub mod ledger;
mod load;
mod moves;
mod pipelines;
mod producers;
mod readers;
mod repair;
mod requests;
pub mod transactions;
