//! openraft's calls as our messages, at both ends.

use std::sync::Arc;
use std::time::Duration;

use chiplog_core::metadata::View;
use chiplog_core::{ErrorCode, Refusal};
use openraft::errors::{RPCError, ReplicationClosed, StreamingError, Unreachable};
use openraft::network::RPCOption;
use openraft::raft::{
    AppendEntriesRequest, AppendEntriesResponse, SnapshotResponse, TransferLeaderRequest,
    TransferLeaderResponse, VoteRequest, VoteResponse,
};
use openraft::type_config::alias::{SnapshotOf, VoteOf};
use openraft::{AnyError, RaftNetworkFactory, RaftNetworkV2};
use tokio::time::timeout;

use super::dial::Peers;
use super::link::Link;
use super::message::{RaftReply, RaftRequest, Reply, Request};
use crate::control::member::{Member, failed};
use crate::control::raft::{MemberId, Types};
use crate::control::store::format::{Entry, LogId, Snapshot, Vote};

/// For appends and snapshots, which wait for the peer's disk. Raft times the other calls itself.
const CALL_TIMEOUT: Duration = Duration::from_secs(30);

pub(in crate::control) struct Network(pub Arc<Peers>);

pub(in crate::control) struct Client {
    link: Link,
    target: MemberId,
}

impl RaftNetworkFactory<Types> for Network {
    type Network = Client;

    async fn new_client(&mut self, target: MemberId, (): &()) -> Client {
        Client { link: Link::new(self.0.clone()), target }
    }
}

fn unreachable(cause: impl ToString) -> Unreachable<Types> {
    Unreachable::new(&AnyError::error(cause))
}

fn mismatch() -> Unreachable<Types> {
    unreachable("the reply does not fit the request")
}

impl Client {
    async fn call(&self, request: RaftRequest) -> Result<RaftReply, Unreachable<Types>> {
        let call = async { self.link.to(self.target).await?.call(Request::Raft(request)).await };
        match timeout(CALL_TIMEOUT, call).await.map_err(unreachable)?.map_err(unreachable)? {
            Reply::Raft(reply) => Ok(reply),
            _ => Err(mismatch()),
        }
    }

    async fn ask_for_vote(
        &self,
        request: VoteRequest<Types>,
        is_trial: bool,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        let (vote, last) = (Vote::of(&request.vote), request.last_log_id.map(LogId::of));
        let is_transfer = request.leadership_transfer;
        match self.call(RaftRequest::Vote { vote, last, is_trial, is_transfer }).await? {
            RaftReply::Ballot { vote, granted, last } => {
                Ok(VoteResponse::new(vote.to_raft(), last.map(LogId::to_raft), granted))
            }
            _ => Err(mismatch().into()),
        }
    }
}

impl RaftNetworkV2<Types> for Client {
    type SnapshotData = Arc<View>;

    async fn append_entries(
        &mut self,
        request: AppendEntriesRequest<Types>,
        _: RPCOption,
    ) -> Result<AppendEntriesResponse<Types>, RPCError<Types>> {
        let append = RaftRequest::Append {
            vote: Vote::of(&request.vote),
            previous: request.prev_log_id.map(LogId::of),
            entries: request.entries.into_iter().map(Entry::of).collect(),
            committed: request.leader_commit.map(LogId::of),
        };
        Ok(match self.call(append).await? {
            RaftReply::Done => AppendEntriesResponse::Success,
            RaftReply::AppendedUpTo(last) => {
                AppendEntriesResponse::PartialSuccess(last.map(LogId::to_raft))
            }
            RaftReply::Conflict if request.prev_log_id.is_some() => AppendEntriesResponse::Conflict,
            RaftReply::CurrentVote(vote) => AppendEntriesResponse::HigherVote(vote.to_raft()),
            _ => return Err(mismatch().into()),
        })
    }

    async fn vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        self.ask_for_vote(request, false).await
    }

    async fn pre_vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        self.ask_for_vote(request, true).await
    }

    async fn full_snapshot(
        &mut self,
        vote: VoteOf<Types>,
        snapshot: SnapshotOf<Types, Arc<View>>,
        cancel: impl Future<Output = ReplicationClosed> + Send + 'static,
        _: RPCOption,
    ) -> Result<SnapshotResponse<Types>, StreamingError<Types>> {
        let (vote, snapshot) = (Vote::of(&vote), Snapshot::of(&snapshot));
        tokio::select! {
            closed = cancel => Err(closed.into()),
            reply = self.call(RaftRequest::Snapshot { vote, snapshot }) => match reply? {
                RaftReply::CurrentVote(vote) => Ok(SnapshotResponse::new(vote.to_raft())),
                _ => Err(mismatch().into()),
            },
        }
    }

    async fn transfer_leader(
        &mut self,
        request: TransferLeaderRequest<Types>,
        _: RPCOption,
    ) -> Result<TransferLeaderResponse<Types>, RPCError<Types>> {
        let (from, to) = (Vote::of(request.from_leader()), *request.to_node_id());
        let last = request.last_log_id().copied().map(LogId::of);
        self.call(RaftRequest::Transfer { from, to, last }).await?;
        Ok(Ok(()))
    }
}

pub(in crate::control) async fn answer_raft(
    member: &Member,
    request: RaftRequest,
) -> Result<RaftReply, Refusal> {
    let raft = &member.raft;
    let is_possible = match &request {
        RaftRequest::Append { vote, previous, entries, .. } => {
            vote.may_send(previous.iter().copied().chain(entries.iter().map(|entry| entry.id)))
        }
        RaftRequest::Snapshot { vote, snapshot } => vote.may_send(snapshot.last.into_iter()),
        RaftRequest::Vote { .. } | RaftRequest::Transfer { .. } => true,
    };
    if !is_possible {
        return Err(Refusal::new(
            ErrorCode::InvalidRequest,
            "no leader can have sent those entries",
        ));
    }
    match request {
        RaftRequest::Append { vote, previous, entries, committed } => {
            if !entries.is_empty() {
                member.store.make_room_to_follow(&entries).await?;
            }
            let request = AppendEntriesRequest {
                vote: vote.to_raft(),
                prev_log_id: previous.map(LogId::to_raft),
                entries: entries.iter().map(Entry::to_raft).collect(),
                leader_commit: committed.map(LogId::to_raft),
            };
            Ok(match raft.append_entries(request).await.map_err(failed)? {
                AppendEntriesResponse::Success => RaftReply::Done,
                AppendEntriesResponse::PartialSuccess(last) => {
                    RaftReply::AppendedUpTo(last.map(LogId::of))
                }
                AppendEntriesResponse::Conflict => RaftReply::Conflict,
                AppendEntriesResponse::HigherVote(vote) => RaftReply::CurrentVote(Vote::of(&vote)),
            })
        }
        RaftRequest::Vote { vote, last, is_trial, is_transfer } => {
            let request = VoteRequest {
                leadership_transfer: is_transfer,
                ..VoteRequest::new(vote.to_raft(), last.map(LogId::to_raft))
            };
            let ballot = match is_trial {
                true => raft.pre_vote(request).await,
                false => raft.vote(request).await,
            };
            let VoteResponse { vote, vote_granted, last_log_id } = ballot.map_err(failed)?;
            let last = last_log_id.map(LogId::of);
            Ok(RaftReply::Ballot { vote: Vote::of(&vote), granted: vote_granted, last })
        }
        RaftRequest::Snapshot { vote, snapshot } => {
            let installed = raft.install_full_snapshot(vote.to_raft(), snapshot.to_raft()).await;
            Ok(RaftReply::CurrentVote(Vote::of(&installed.map_err(failed)?.vote)))
        }
        RaftRequest::Transfer { from, to, last } => {
            let request = TransferLeaderRequest::new(from.to_raft(), to, last.map(LogId::to_raft));
            let outcome = raft.handle_transfer_leader(request).await.map_err(failed)?;
            outcome.map_err(|error| Refusal::new(ErrorCode::NotController, error.to_string()))?;
            Ok(RaftReply::Done)
        }
    }
}
