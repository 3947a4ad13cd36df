//! The controller's changes to Raft's membership.
//!
//! The metadata says which node ids should vote. Every newcomer is a learner, and gets its id's vote
//! only once it has registered and caught up, so whoever is refused a registration displaces no one.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::MutexGuard;
use std::time::Duration;

use chiplog_core::controller::{Answer, MAX_BROKERS, TICK};
use chiplog_core::metadata::View;
use chiplog_core::{ErrorCode, Refusal};
use openraft::{ChangeMembers, LogIdOptionExt};
use tokio::time::{Instant, sleep};

use super::commit::refusal;
use super::leave::pass_on_leadership;
use super::member::Member;
use super::office::Office;
use super::peer::{Joining, Presence, control_address};
use super::raft::{MemberId, Metrics, has_company};

/// Every broker, and as many that are being replaced.
const MAX_MEMBERS: usize = 2 * MAX_BROKERS;
/// A learner with no registration is removed after this long. It may join again.
const APPLICANT_TIMEOUT: Duration = Duration::from_secs(60);
/// A learner has caught up when it lacks no more entries than may be on their way.
const MAX_ENTRIES_BEHIND: u64 = 4;

impl Office {
    pub(super) async fn admit(&self, member: &Member, joining: Joining) -> Result<Answer, Refusal> {
        let id = joining.member;
        if id == member.id && joining.profile.incarnation == member.profile.incarnation {
            return Ok(Answer::Done);
        }
        check_is_no_duplicate(member, &joining).await?;
        let membership = member.metrics(|metrics| metrics.membership_config.clone());
        let is_new = membership.membership().get_node(&id).is_none();
        if is_new && membership.nodes().count() >= MAX_MEMBERS {
            let message = format!("a cluster has at most {MAX_BROKERS} brokers");
            return Err(Refusal::new(ErrorCode::PolicyViolation, message));
        }
        if let Some(address) = control_address(&joining.profile) {
            member.peers.learn(id, address.clone());
        }
        if is_new {
            member.store.make_room(&[], 0).await?;
            member.raft.add_learner(id, (), false).await.map_err(|error| refusal(member, error))?;
        }
        self.applicants().insert(id, Instant::now());
        // It has just come up, and need not wait for the next retry. An error shows elsewhere.
        let _ = member.raft.trigger().reset_backoff([id]).await;
        Ok(Answer::Done)
    }

    fn applicants(&self) -> MutexGuard<'_, BTreeMap<MemberId, Instant>> {
        self.applicants.lock().expect("nothing panics while it holds the applicants")
    }

    /// Makes one change at a time. One that fails is tried again.
    pub(super) async fn keep_membership(&self, member: &Member) {
        loop {
            member.until_metrics(has_company).await;
            sleep(TICK).await;
            let (view, before) = (member.view(), member.voters());
            if !view.voters.contains(&member.id.node) {
                // Raft would let it lead on as a learner.
                pass_on_leadership(member).await;
            }
            let due = member.metrics(|metrics| due_voters(metrics, &view));
            let due = due.filter(|voters| voters.contains(&member.id) || is_joint(member));
            let stays_as_learner = due.as_ref().is_some_and(|voters| voters.len() < before.len());
            let abandoned = || member.metrics(|metrics| self.abandoned(metrics, &view));
            let change = (due.map(ChangeMembers::ReplaceAllVoters))
                .or_else(|| abandoned().map(ChangeMembers::RemoveNodes));
            if let Some(change) = change
                && member.store.make_room(&[], 0).await.is_ok()
                && member.raft.change_membership(change, stays_as_learner).await.is_ok()
            {
                let after = member.voters();
                for voter in after.difference(&before) {
                    tracing::info!("node {} has caught up, and is a voter", voter.node);
                }
                for voter in before.difference(&after).filter(|_| stays_as_learner) {
                    tracing::info!("node {} is no longer a voter", voter.node);
                }
            }
        }
    }

    fn abandoned(&self, metrics: &Metrics, view: &View) -> Option<BTreeSet<MemberId>> {
        let mut applicants = self.applicants();
        applicants.retain(|_, asked| asked.elapsed() < APPLICANT_TIMEOUT);
        let learners = metrics.membership_config.membership().learner_ids();
        let is_abandoned =
            |id: &MemberId| !is_registered(view, *id) && !applicants.contains_key(id);
        let abandoned: BTreeSet<_> = learners.filter(is_abandoned).collect();
        (!abandoned.is_empty() && self.opened.elapsed() >= APPLICANT_TIMEOUT).then_some(abandoned)
    }
}

/// The registration would be refused too, but by then the newcomer has stamped its directories.
async fn check_is_no_duplicate(member: &Member, joining: &Joining) -> Result<(), Refusal> {
    let (view, new) = (member.view(), &joining.profile);
    let known = view.brokers.get(&new.id);
    let Some(known) = known.filter(|k| k.is_live() && k.profile.incarnation != new.incarnation)
    else {
        return Ok(());
    };
    let has = if !known.profile.directories.iter().any(|id| new.directories.contains(id)) {
        "other"
    } else if member.peers.probe(&known.profile).await == Presence::Running {
        "a copy of these"
    } else {
        return Ok(());
    };
    let message = format!(
        "another process, with {has} log directories, is running as node {}: stop it, or give this \
         one another node.id",
        new.id
    );
    Err(Refusal::new(ErrorCode::DuplicateBroker, message))
}

fn is_registered(view: &View, id: MemberId) -> bool {
    view.brokers
        .get(&id.node)
        .is_some_and(|known| known.profile.directories.contains(&id.directory))
}

fn is_joint(member: &Member) -> bool {
    member.metrics(|metrics| metrics.membership_config.membership().get_joint_config().len() > 1)
}

/// The voters that there should be, if they are not the present ones.
fn due_voters(metrics: &Metrics, view: &View) -> Option<BTreeSet<MemberId>> {
    let membership = metrics.membership_config.membership();
    let (voters, earlier) = membership.get_joint_config().split_last()?;
    if !earlier.is_empty() {
        // An earlier controller got half way.
        return Some(voters.clone());
    }
    let has_caught_up = |id: &MemberId| {
        let matched = metrics.replication.as_ref().and_then(|all| *all.get(id)?);
        matched.is_some()
            && matched.next_index() + MAX_ENTRIES_BEHIND >= metrics.last_applied.next_index()
    };
    let is_up = |id: &MemberId| is_registered(view, *id) && view.brokers[&id.node].is_live();
    let is_due = |id: &MemberId| view.voters.contains(&id.node) && is_up(id);
    let all_but = |node| voters.iter().copied().filter(move |voter: &MemberId| voter.node != node);
    let has_majority =
        |all: &BTreeSet<MemberId>| 2 * all.iter().filter(|id| is_up(id)).count() > all.len();
    let promoted = membership.learner_ids().filter(is_due).find(has_caught_up);
    let unwanted = voters.iter().find(|voter| !view.voters.contains(&voter.node));
    (promoted.map(|new| all_but(new.node).chain([new]).collect()))
        .or_else(|| unwanted.map(|old| all_but(old.node).collect()).filter(has_majority))
}
