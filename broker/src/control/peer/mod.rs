//! Control connections between nodes: their bytes, both of their ends, and Raft's use of them.
//!
//! Each purpose has a connection of its own to each peer: Raft's heartbeats, its appends, its
//! snapshots, each vote, the broker's heartbeats and its calls. So none queues behind another.

mod dial;
mod frame;
mod link;
mod listener;
mod message;
mod network;

pub(super) use self::dial::{Peers, Presence, Resolver, control_address, system_resolver};
pub(super) use self::link::Link;
pub(super) use self::listener::{FollowerHandler, accept_for_ever};
pub(super) use self::message::{Greeting, Joining, Leadership, Reply, Request, Status};
pub(super) use self::network::{Network, answer_raft};
