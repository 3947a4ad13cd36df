//! Moving replicas between brokers, and between the disks of one.

use serde::{Deserialize, Serialize};

use crate::BrokerId;
use crate::metadata::Move;

/// All of it starts, or none.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum MoveOrder {
    Assign(Vec<Destination>),
    SetFactor { topic: String, factor: u16 },
    Rebalance { moves_pinned: bool },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Destination {
    pub topic: String,
    pub index: u32,
    /// With the preferred leader first. None cancels the partition's move, if it has one.
    pub brokers: Vec<BrokerId>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct MoveDescription {
    pub topic: String,
    pub index: u32,
    pub course: Move,
    pub leader: Option<BrokerId>,
    /// Only the leader knows it.
    pub copying: Option<Copying>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Copying {
    /// By the new replica that is furthest behind. It is estimated from offsets.
    pub copied_bytes: u64,
    pub size_bytes: u64,
}

/// Where one broker keeps its replica.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Placement {
    pub log_dir: String,
    /// The log directory that it is moving to.
    pub moving: Option<(String, Copying)>,
}
