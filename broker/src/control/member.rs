//! This node's part in the Raft group: it forms or recovers the group, and commits changes to it.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::sync::Arc;

use chiplog_core::controller::{Answer, Command, Controller, Moment};
use chiplog_core::metadata::{Record, View};

use chiplog_core::settings::BrokerSettings;
use chiplog_core::{DirectoryId, ErrorCode, Refusal, TopicId};
use openraft::ServerState;
use openraft::errors::RaftError;
use tokio::sync::watch;

use super::Published;
use super::machine::StateMachine;
use super::raft::{self, Change, NoPeers, Raft};
use super::store::{RESERVE_BYTES, Store, WriteError};
use crate::host;

/// What deletions leave of the reserve, for restarts.
const RESTART_RESERVE_BYTES: usize = RESERVE_BYTES / 8;

pub(super) struct Member {
    pub raft: Raft,
    pub store: Store,
    pub views: watch::Receiver<Published>,
    controller: Controller,
}

impl Member {
    /// Returns once this node leads and has applied everything that was ever committed.
    pub(super) async fn start(
        settings: Arc<BrokerSettings>,
        store: Store,
        directory: DirectoryId,
    ) -> Result<Self, Refusal> {
        let id = settings.node_id.0 as u64;
        let (machine, views) = StateMachine::new(store.clone());
        let raft =
            Raft::new(id, raft::config(), NoPeers, store.clone(), machine).await.map_err(failed)?;
        if !raft.is_initialized().await.map_err(failed)? {
            raft.initialize(BTreeMap::from([(id, directory)])).await.map_err(failed)?;
        } else if !raft.voter_ids().eq([id]) {
            return Err(failed(format!("node {id} is not the one voter that the log names")));
        } else {
            // With no other voter, there is no leader to wait for.
            raft.trigger().elect(false).await.map_err(failed)?;
        }
        raft.wait(None).state(ServerState::Leader, "lead").await.map_err(failed)?;
        raft.write_blank().await.map_err(failed)?;
        Ok(Self { raft, store, views, controller: Controller::new(settings, Default::default()) })
    }

    pub(super) fn view(&self) -> Arc<View> {
        self.views.borrow().view.clone()
    }

    /// Requests are taken one at a time, so each is decided on a view with all before it.
    pub(super) async fn handle(&mut self, command: &Command) -> Result<Answer, Refusal> {
        let moment = Moment {
            now: Default::default(),
            wall_clock: host::wall_clock(),
            new_topic_id: TopicId(host::random()),
        };
        let mut decision = self.controller.decide(&self.view(), command, moment)?;
        self.commit(std::mem::take(&mut decision.records)).await?;
        Ok(self.controller.complete(decision))
    }

    /// On return the records are in the published view.
    pub(super) async fn commit(&self, records: Vec<Record>) -> Result<(), Refusal> {
        let Some(spare_bytes) = records.first().map(room_to_leave) else { return Ok(()) };
        self.store.make_room(&records, spare_bytes).await.map_err(|error| match error {
            WriteError::NoRoom(cause) => {
                Refusal::new(ErrorCode::DiskFull, format!("{cause}: free some space and try again"))
            }
            WriteError::Failed(cause) => failed(cause),
        })?;
        match self.raft.client_write(Change(records.into())).await {
            Ok(_) => Ok(()),
            Err(RaftError::APIError(error)) => {
                Err(Refusal::new(ErrorCode::NotController, error.to_string()))
            }
            Err(RaftError::Fatal(error)) => Err(failed(error)),
        }
    }
}

/// An operator makes room by restarting and by deleting topics, so those may use the reserve.
fn room_to_leave(record: &Record) -> usize {
    match record {
        Record::RegisterBroker(_) | Record::SetStanding { .. } | Record::ChangeRoles { .. } => 0,
        Record::DeleteTopic(_) => RESTART_RESERVE_BYTES,
        _ => RESERVE_BYTES,
    }
}

pub(super) fn failed(cause: impl Display) -> Refusal {
    Refusal::new(ErrorCode::StorageError, cause.to_string())
}
