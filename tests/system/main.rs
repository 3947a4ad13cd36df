//! Tests of real broker processes. They test the wiring; the rules are tested in the simulator.

#![allow(clippy::disallowed_methods, clippy::disallowed_types, unreachable_pub)]

mod bench;
mod client;
mod commands;
mod compaction;
mod compare;
mod compatibility;
mod dev;
mod groups;
mod harness;
mod kafka;
mod load;
#[path = "../common/native_requests.rs"]
mod native_requests;
mod operations;
mod overload;
mod process;
mod quorum;
mod repair;
mod replication;
mod security;
mod settings;
mod transactions;
mod voters;
