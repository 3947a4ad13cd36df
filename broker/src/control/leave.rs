//! A broker's farewell: others take over its partitions, and its place as the controller.

use std::sync::Arc;
use std::time::Duration;

use chiplog_core::controller::Command;
use chiplog_core::metadata::{Session, View};
use futures::future::join_all;
use tokio::time::{sleep, timeout};

use super::forward::{RETRY_PAUSE, Route};
use super::member::Member;
use super::raft::{MemberId, Metrics};

/// A successor that has not won by then has stopped too, and the rest elect another by themselves.
const TRANSFER_TIMEOUT: Duration = Duration::from_secs(1);

pub(super) async fn leave(member: Arc<Member>, session: Session) -> Result<(), String> {
    let is_last = |view: &View| view.live_brokers().all(|b| b.profile.id == session.broker);
    let farewell = async {
        let (outcome, version) = Route::new(member.clone()).command(&Command::Leave(session)).await;
        outcome.map_err(|refusal| refusal.message)?;
        member.until_view(|now| now.version >= version).await;
        pass_on_leadership(&member).await;
        Ok(())
    };
    tokio::select! {
        biased;
        () = member.until_view(|now| is_last(&now.view)) => Ok(()),
        outcome = farewell => outcome,
        () = until_no_majority_runs(&member) => Err("most of the voters have stopped".to_owned()),
    }
}

pub(super) async fn pass_on_leadership(member: &Member) {
    let view = member.view();
    let is_live = |id: &MemberId| view.brokers.get(&id.node).is_some_and(|known| known.is_live());
    let is_wanted = |id: &MemberId| *id != member.id && view.voters.contains(&id.node);
    let candidates = member.voters().into_iter().filter(is_wanted).filter(is_live);
    // Only a leader has these.
    let Some(progress) = member.metrics(|metrics| metrics.replication.clone()) else { return };
    let Some(successor) = candidates.max_by_key(|id| progress.get(id).copied()) else { return };
    // Its first commit may need this node's disk.
    let has_taken_over = |metrics: &Metrics| {
        metrics.last_applied.is_some_and(|id| id.leader_id.node_id != member.id)
    };
    if member.raft.trigger().transfer_leader(successor).await.is_ok() {
        let _ = timeout(TRANSFER_TIMEOUT, member.until_metrics(has_taken_over)).await;
    }
}

/// When a whole cluster stops, the last brokers need not wait for a controller that cannot come.
async fn until_no_majority_runs(member: &Member) {
    loop {
        sleep(RETRY_PAUSE).await;
        let voters = member.voters();
        let others = voters.iter().filter(|voter| **voter != member.id);
        let refusing = join_all(others.map(|voter| member.peers.refuses(*voter))).await;
        if 2 * refusing.into_iter().filter(|refuses| *refuses).count() >= voters.len() {
            return;
        }
    }
}
