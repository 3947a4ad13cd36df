//! Tests of real broker processes. They test the wiring; the rules are tested in the simulator.

#![allow(clippy::disallowed_methods, clippy::disallowed_types, unreachable_pub)]

mod bench;
mod client;
mod commands;
mod compaction;
mod compare;
mod dev;
mod groups;
mod harness;
mod kafka;
mod load;
mod operations;
mod overload;
mod process;
mod quorum;
mod repair;
mod replication;
mod settings;
mod transactions;
mod voters;
