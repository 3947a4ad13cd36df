//! The types and timing that openraft runs with.

use std::fmt;
use std::sync::Arc;

use chiplog_core::DirectoryId;
use chiplog_core::metadata::{Record, View};
use openraft::errors::{RPCError, ReplicationClosed, StreamingError, Unreachable};
use openraft::network::RPCOption;
use openraft::raft::{
    AppendEntriesRequest, AppendEntriesResponse, SnapshotResponse, VoteRequest, VoteResponse,
};
use openraft::type_config::alias::{SnapshotOf, VoteOf};
use openraft::{AnyError, Config, RaftNetworkFactory, RaftNetworkV2, SnapshotPolicy};

use super::machine::StateMachine;

openraft::declare_raft_types!(
    /// A node's id is its `node.id`. It is that voter only with the directory that holds its log.
    pub(super) Types: D = Change, R = (), Node = DirectoryId
);

pub(super) type Raft = openraft::Raft<Types, StateMachine>;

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
        // The store asks for snapshots, by bytes.
        snapshot_policy: SnapshotPolicy::Never,
        max_in_snapshot_log_to_keep: 64,
        ..Config::default()
    };
    Arc::new(config.validate().expect("the timing is consistent"))
}

/// The network of a group of one, in which no other node can be reached.
pub(super) struct NoPeers;

fn unreachable() -> Unreachable<Types> {
    Unreachable::new(&AnyError::error("this release runs a single voter"))
}

impl RaftNetworkFactory<Types> for NoPeers {
    type Network = Self;

    async fn new_client(&mut self, _: u64, _: &DirectoryId) -> Self {
        Self
    }
}

impl RaftNetworkV2<Types> for NoPeers {
    type SnapshotData = Arc<View>;

    async fn append_entries(
        &mut self,
        _: AppendEntriesRequest<Types>,
        _: RPCOption,
    ) -> Result<AppendEntriesResponse<Types>, RPCError<Types>> {
        Err(unreachable().into())
    }

    async fn vote(
        &mut self,
        _: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        Err(unreachable().into())
    }

    // The default would grant the vote unasked.
    async fn pre_vote(
        &mut self,
        _: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        Err(unreachable().into())
    }

    async fn full_snapshot(
        &mut self,
        _: VoteOf<Types>,
        _: SnapshotOf<Types, Arc<View>>,
        _: impl Future<Output = ReplicationClosed> + Send + 'static,
        _: RPCOption,
    ) -> Result<SnapshotResponse<Types>, StreamingError<Types>> {
        Err(unreachable().into())
    }
}
