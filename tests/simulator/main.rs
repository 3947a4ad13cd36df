//! Real shards on a simulated clock, network and disk. One seed decides everything.

#![allow(unreachable_pub)]

mod access;
mod cluster;
mod crashes;
mod failures;
mod hostile;
mod kafka;
#[path = "../common/native_requests.rs"]
mod native_requests;
mod overload;
mod random;
mod reads;
mod trace;
mod world;
mod writes;
