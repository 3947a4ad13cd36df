//! What clients ask and what they are told, whichever protocol carries it.

mod admin;
mod data;
mod group;
mod load;
mod moves;
mod transaction;

pub use admin::*;
pub use data::*;
pub use group::*;
pub use load::*;
pub use moves::*;
pub use transaction::*;

use crate::metadata::{QuotaEntity, Rates};
use crate::security::{Acl, UserDescription};
use crate::{PartitionId, Refusal};

/// The most partitions that one request may name.
pub const MAX_PARTITIONS_PER_REQUEST: usize = 200_000;

#[derive(Clone, Debug, PartialEq)]
pub enum Request {
    Metadata(MetadataRequest),
    Produce(ProduceRequest),
    Fetch(FetchRequest),
    ListOffsets(Vec<OffsetLookup>),
    Trim(Vec<TrimPartition>),
    DescribeConfig {
        topic: String,
    },
    DescribeCluster,
    Control(ControlRequest),
    FindCoordinator {
        group: String,
    },
    /// Those that this broker coordinates.
    ListGroups,
    Group(Box<GroupRequest>),
    FindTransactionCoordinator {
        id: String,
    },
    Transaction(Box<TransactionRequest>),
    ListMoves,
    /// The moves that the order would start.
    PlanMoves(MoveOrder),
    /// This broker's.
    DescribeSettings,
    DescribeLoad,
    /// Moves this broker's replica to that one of `log.dirs`. With none, it only asks.
    Place {
        partition: PartitionId,
        log_dir: Option<String>,
    },
    DescribeQuotas,
    ListUsers,
    ListAcls,
}

/// Replies about partitions list them in the order of their request.
#[derive(Clone, Debug, PartialEq)]
pub enum Response {
    /// The whole request was refused.
    Refused(Refusal),
    Metadata(MetadataResponse),
    Produce(Vec<Outcome<Produced>>),
    Fetch(Vec<Outcome<Fetched>>),
    ListOffsets(Vec<Outcome<FoundOffset>>),
    /// Each partition's new start, which is on disk.
    Trim(Vec<Outcome<crate::Offset>>),
    Config(Vec<ConfigEntry>),
    Cluster(ClusterDescription),
    ProducerId(crate::ProducerId),
    Coordinator(BrokerDescription),
    Groups(Vec<GroupSummary>),
    Group(GroupReply),
    Transaction(TransactionReply),
    Moves(Vec<MoveDescription>),
    Settings(Vec<SettingEntry>),
    Load(Box<Load>),
    Placement(Placement),
    Quotas(Vec<(QuotaEntity, Rates)>),
    Users(Vec<UserDescription>),
    Acls(Vec<Acl>),
    /// A change of metadata is committed, and this broker acts on it.
    Done,
}
