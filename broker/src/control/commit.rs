//! Writing to the Raft log as its leader.
//!
//! After `NotController` or `DiskFull` nothing was written. After `RequestTimedOut` or
//! `StorageError` the entry may commit yet.

use std::pin::pin;
use std::time::Duration;

use chiplog_core::metadata::Record;
use chiplog_core::{ErrorCode, Refusal};
use openraft::errors::{ClientWriteError, RaftError};
use openraft::impls::ProgressResponder;
use openraft::type_config::alias::LeaderIdOf;
use tokio::time::timeout;

use super::leave::pass_on_leadership;
use super::member::{Member, failed};
use super::office::not_controller;
use super::peer::Leadership;
use super::raft::{Change, Types};
use super::store::RESERVE_BYTES;

/// Also the least time between two attempts to step aside.
pub(super) const DISK_PATIENCE: Duration = Duration::from_secs(3);
/// What deletions leave of the reserve, for restarts.
const RESTART_RESERVE_BYTES: usize = RESERVE_BYTES / 8;

/// Only in `term`, so never on top of entries that the decision did not see. On return the records
/// are in the published view.
pub(super) async fn commit(
    member: &Member,
    term: Leadership,
    records: Vec<Record>,
) -> Result<(), Refusal> {
    let Some(spare_bytes) = records.first().map(room_to_leave) else { return Ok(()) };
    make_room(member, &records, spare_bytes).await?;
    let (responder, outcome) = ProgressResponder::complete_only();
    let write = member.raft.write(Change(records.into())).with_leader(leader_id(term));
    write.responder(responder).await.map_err(failed)?;
    match outcome.await {
        Ok(written) => written.map(drop).map_err(|e| refusal(member, RaftError::APIError(e))),
        Err(_) => Err(failed(member.until_failed().await)),
    }
}

pub(super) async fn commit_blank(member: &Member, term: Leadership) -> Result<(), Refusal> {
    make_room(member, &[], 0).await?;
    let written = member.raft.write_blank().await.map_err(|error| refusal(member, error))?;
    if written.log_id.leader_id == leader_id(term) { Ok(()) } else { Err(not_controller(member)) }
}

/// Raft goes on leading while this node's disk hangs, so it has to be told to let another.
async fn make_room(member: &Member, records: &[Record], spare_bytes: usize) -> Result<(), Refusal> {
    let mut making = pin!(member.store.make_room(records, spare_bytes));
    loop {
        match timeout(DISK_PATIENCE, &mut making).await {
            Ok(made) => return Ok(made?),
            Err(_) => step_aside(member, "its disk does not answer").await,
        }
    }
}

pub(super) async fn step_aside(member: &Member, why: &str) {
    if member.voters().len() > 1 {
        tracing::warn!("node {} asks another voter to be the controller: {why}", member.id.node);
        pass_on_leadership(member).await;
    }
}

fn leader_id(Leadership { term, leader }: Leadership) -> LeaderIdOf<Types> {
    LeaderIdOf::<Types> { term, node_id: leader }
}

pub(super) fn refusal(
    member: &Member,
    error: RaftError<Types, ClientWriteError<Types>>,
) -> Refusal {
    match error {
        RaftError::Fatal(cause) => failed(cause),
        RaftError::APIError(ClientWriteError::ForwardToLeader(_)) => not_controller(member),
        RaftError::APIError(ClientWriteError::LogEntryDiscarded(_)) => {
            Refusal::new(ErrorCode::RequestTimedOut, "another controller has taken over")
        }
        RaftError::APIError(_) => {
            Refusal::new(ErrorCode::NotController, "the quorum's members are being changed")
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
