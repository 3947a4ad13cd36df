//! The types and timing that openraft runs with.

use std::fmt;
use std::sync::Arc;

use chiplog_core::metadata::Record;
use chiplog_core::{BrokerId, DirectoryId};
use openraft::{Config, SnapshotPolicy};
use serde::{Deserialize, Serialize};

use super::machine::StateMachine;

openraft::declare_raft_types!(pub(super) Types: D = Change, R = (), NodeId = MemberId, Node = ());

pub(super) type Raft = openraft::Raft<Types, StateMachine>;
pub(super) type Metrics = openraft::RaftMetrics<Types>;

/// A node without it has nobody to hear from, so it runs no timers to notice silence.
pub(super) fn has_company(metrics: &Metrics) -> bool {
    metrics.membership_config.nodes().nth(1).is_some()
}

/// A node, with the directory that holds its log. To Raft a wiped node is thus a stranger, and can
/// never vote in place of the one that it was.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(super) struct MemberId {
    pub node: BrokerId,
    pub directory: DirectoryId,
}

impl fmt::Display for MemberId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "node {} with directory {}", self.node, self.directory)
    }
}

/// Records that are committed and applied together.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Change(pub Arc<[Record]>);

impl fmt::Display for Change {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} records", self.0.len())
    }
}

pub(super) fn config() -> Arc<Config> {
    let config = Config {
        cluster_name: "chiplog".to_owned(),
        heartbeat_interval: 150,
        election_timeout_min: 600,
        election_timeout_max: 900,
        install_snapshot_timeout: 30_000,
        enable_pre_vote: Some(true),
        // The commit point is not stored, so a restarted leader must learn it by a new election.
        enable_leader_restore: Some(false),
        // A follower that was restored from a backup would otherwise make its leader panic.
        allow_log_reversion: Some(true),
        // The store asks for snapshots, by bytes.
        snapshot_policy: SnapshotPolicy::Never,
        max_in_snapshot_log_to_keep: 64,
        ..Config::default()
    };
    Arc::new(config.validate().expect("the timing is consistent"))
}
