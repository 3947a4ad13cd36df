//! Sends a member's commits one at a time, so that a later one is never overtaken by an earlier.

use std::sync::Arc;

use chiplog_core::request::Committed;
use chiplog_core::{ErrorCode, Refusal};
use tokio::sync::{mpsc, oneshot};

use super::TopicPartition;
use super::coordinator::{commit, failures};
use super::heartbeat::Membership;
use crate::{Error, Result};

pub(super) struct Commit {
    /// As the consumer knew it when it read those records.
    pub(super) losses: u64,
    pub(super) offsets: Vec<(TopicPartition, Committed)>,
    pub(super) done: oneshot::Sender<Result<()>>,
}

pub(super) async fn send_all(
    membership: Arc<Membership>,
    mut commits: mpsc::UnboundedReceiver<Commit>,
) {
    while let Some(Commit { losses, offsets, done }) = commits.recv().await {
        let _ = done.send(send(&membership, losses, &offsets).await);
    }
}

async fn send(
    membership: &Membership,
    losses: u64,
    offsets: &[(TopicPartition, Committed)],
) -> Result<()> {
    let Membership { coordinator, standing, beat_now } = membership;
    let attempt = || async {
        let member =
            Some(standing.borrow()).filter(|it| it.losses == losses).map(|it| it.member.clone());
        let lost = || {
            Refusal::new(ErrorCode::UnknownMemberId, "the group has gone on without this member")
        };
        let member = member.ok_or_else(|| Error::refused(lost()))?;
        coordinator
            .attempt(commit(Some(member), offsets))
            .await
            .inspect_err(|_| beat_now.notify_one())
    };
    let is_passing =
        |error: &Error, _| error.is_retriable() || error.has_code(ErrorCode::StaleMemberEpoch);
    let reply = coordinator.client.retry(is_passing, attempt).await?;
    // A deleted topic needs no offsets, and the group is about to take it away.
    let mut failures = failures(reply, offsets.iter().map(|(partition, _)| partition)).into_iter();
    failures.find(|error| error.kind() != crate::ErrorKind::NotFound).map_or(Ok(()), Err)
}
