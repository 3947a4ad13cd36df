//! Sends a member's commits one at a time, in order.

use std::sync::Arc;

use chiplog_core::request::{Committed, Enlistment, GroupAction, MemberRef, ProducerRef};
use chiplog_core::{ErrorCode, PartitionId, Refusal};
use tokio::sync::{mpsc, oneshot};

use super::TopicPartition;
use super::coordinator::{commit, failures};
use super::heartbeat::{Membership, Standing};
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
        let _ = done.send(send(&membership, losses, &offsets, None).await);
    }
}

/// With a `transaction`, the offsets count only if that commits.
pub(super) async fn send(
    membership: &Membership,
    losses: u64,
    offsets: &[(TopicPartition, Committed)],
    transaction: Option<(Enlistment, ProducerRef)>,
) -> Result<()> {
    let Membership { coordinator, standing, beat_now } = membership;
    let attempt = || async {
        let (member, offsets) = still_its_own(&standing.borrow(), losses, offsets)?;
        let action = match (commit(Some(member), &offsets), transaction.clone()) {
            (GroupAction::Commit { member, offsets }, Some((transaction, producer))) => {
                GroupAction::Stage { member, offsets, transaction, producer }
            }
            (plain, _) => plain,
        };
        let reply = coordinator.attempt(action).await.inspect_err(|_| beat_now.notify_one())?;
        // A deleted topic needs no offsets, and the group is about to take it away.
        let mut failures =
            failures(reply, offsets.iter().map(|(partition, _)| partition)).into_iter();
        failures.find(|error| !error.has_code(ErrorCode::UnknownTopicId)).map_or(Ok(()), Err)
    };
    let stale = [ErrorCode::StaleMemberEpoch, ErrorCode::IllegalGeneration];
    let is_passing =
        |error: &Error, _| error.is_retriable() || stale.iter().any(|code| error.has_code(*code));
    coordinator.client.retry(is_passing, attempt).await
}

/// A commit that nobody waits for may outlast its partition, and must not undo the next reader's.
fn still_its_own(
    standing: &Standing,
    losses: u64,
    offsets: &[(TopicPartition, Committed)],
) -> Result<(MemberRef, Vec<(TopicPartition, Committed)>)> {
    if standing.losses != losses {
        let message = "the group has gone on without this member";
        return Err(Error::refused(Refusal::new(ErrorCode::UnknownMemberId, message)));
    }
    let is_held = |(partition, at): &&(TopicPartition, Committed)| {
        at.topic_id.is_some_and(|topic| {
            standing.held.contains(&PartitionId { topic, index: partition.partition })
        })
    };
    Ok((standing.member.clone(), offsets.iter().filter(is_held).cloned().collect()))
}
