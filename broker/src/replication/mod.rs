//! Fetch pipelines. Each is one connection from a follower's shard to a leader's shard, for all the
//! partitions that those two have in common, and shares nothing with any other.
//!
//! `inflow` is the follower's end: it subscribes each partition once, and grants a window of bytes.
//! `outflow` is the leader's: it sends whatever is new at once, without waiting for reports, and
//! `catch_up` reads for it what is no longer in memory. When the window is used up, the leader's
//! partitions queue, and each is in the queue only once.
//!
//! Two others share only the listener and the framing: `supply` fetches damaged ranges from any
//! replica, and `lines` carries the calls of transactions.

mod catch_up;
mod inflow;
mod lines;
mod link;
mod outflow;
mod serve;
mod supply;

pub(crate) use inflow::{Inflow, Inflows};
pub(crate) use lines::Lines;
pub(crate) use outflow::{News, Outflow};
pub(crate) use serve::serve_follower;
pub(crate) use supply::ask_for_batches;
