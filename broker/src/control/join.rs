//! A start: forming a cluster or joining one, catching up with it, and registering.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use chiplog_core::controller::{Answer, Command, LastStop, Registration};
use chiplog_core::metadata::Session;
use chiplog_core::settings::BrokerSettings;
use chiplog_core::{BrokerId, ErrorCode, Refusal};
use futures::future::join_all;
use openraft::errors::RaftError;
use tokio::time::{Instant, sleep, timeout};

use super::forward::{Decided, RETRY_PAUSE, Route, ask_status};
use super::member::Member;
use super::peer::{Joining, Request, Status};
use super::raft::{MemberId, Metrics};
use crate::error::Error;

const ATTEMPT_TIMEOUT: Duration = Duration::from_secs(10);
/// A new controller does not know where an unregistered learner is until that asks again.
const REJOIN_INTERVAL: Duration = Duration::from_millis(500);
/// A dead predecessor is fenced within one session time-out, or two across a failover.
const DUPLICATE_TIMEOUTS: u32 = 3;
const FIRST_REPORT_AFTER: Duration = Duration::from_millis(500);
const REPORT_INTERVAL: Duration = Duration::from_secs(5);
const PROMOTION_TIMEOUT: Duration = Duration::from_secs(5);

/// A node that was meant to join others must not quietly go on as a cluster of its own.
pub(super) fn check_voters(
    settings: &BrokerSettings,
    stored: &BTreeSet<MemberId>,
    have_changed: bool,
) -> Result<(), Error> {
    let stored: BTreeSet<_> = stored.iter().map(|voter| voter.node).collect();
    let own = BTreeSet::from([settings.node_id]);
    let listed: Option<BTreeSet<_>> = settings.voters.iter().map(|voter| voter.id).collect();
    let agrees = match listed {
        Some(listed) if listed.is_empty() => stored == own,
        Some(listed) => stored == listed,
        // Some addresses are enough for a learner. A voter that came back blank would take them
        // for all, and might form a second cluster.
        None => !stored.contains(&settings.node_id) || settings.voters.len() == stored.len(),
    };
    if agrees || stored.is_empty() {
        return Ok(());
    }
    let ids: Vec<_> = stored.iter().map(BrokerId::to_string).collect();
    if have_changed && (!settings.voters.is_empty() || stored == own) {
        tracing::warn!(
            "the voters are now [{}]: list them in controller.quorum.voters, which a node with \
             empty log directories goes by",
            ids.join(", ")
        );
        return Ok(());
    }
    Err(Error::Quorum(format!(
        "the log directories belong to a cluster whose voters are [{}], and the settings list \
         others: list those in controller.quorum.voters, or name empty directories in log.dirs",
        ids.join(", ")
    )))
}

pub(super) struct Start {
    member: Arc<Member>,
    route: Route,
    next_report: Instant,
    duplicate_since: Option<Instant>,
}

impl Start {
    pub(super) fn new(member: Arc<Member>) -> Self {
        let next_report = Instant::now() + FIRST_REPORT_AFTER;
        Self { route: Route::new(member.clone()), member, next_report, duplicate_since: None }
    }

    /// Returns once this node has on disk all that the controller had when it was let in.
    pub(super) async fn join(mut self) -> Result<(), Error> {
        let member = self.member.clone();
        if member.voters().contains(&member.id) {
            self.check_lone_voter_is_listed().await;
            // A trial vote disturbs no leader, and saves waiting for one where there is none.
            let is_alone = member.voters().len() == 1;
            member
                .raft
                .trigger()
                .elect(!is_alone)
                .await
                .map_err(|e| Error::Control(e.to_string()))?;
        }
        while member.status().is_blank && member.leader.borrow().is_none() {
            let mut leaders = member.leader.subscribe();
            let outcome = tokio::select! {
                outcome = form_if_all_are_blank(&member) => outcome?,
                _ = leaders.changed() => break,
            };
            let Some(awaited) = outcome else { break };
            self.report(&awaited);
            let _ = timeout(RETRY_PAUSE, leaders.changed()).await;
        }
        let version = self.until_granted(|start| Request::Join(start.joining())).await?.1;
        self.catch_up(version).await?;
        // Entries are applied once they are committed, which may be before this node has synced them.
        member.store.synced().await.map_err(|error| Error::Control(error.to_string()))
    }

    pub(super) async fn register(mut self, last_stop: LastStop) -> Result<Session, Error> {
        let request = |Self { member, .. }: &Self| {
            let registration = Registration::new(member.profile.clone(), last_stop, &member.view());
            Request::Command(Command::Register(registration))
        };
        match self.until_granted(request).await? {
            (Answer::Registered(session), _) => Ok(session),
            (other, _) => Err(Error::Quorum(format!("a registration was answered with {other:?}"))),
        }
    }

    /// Returns once the local view includes the registration.
    pub(super) async fn until_registered(mut self, session: Session) -> Result<(), Error> {
        let member = self.member.clone();
        let is_shown = member.until_view(|now| now.view.last_broker_epoch >= session.epoch);
        self.rejoin_until(is_shown).await?;
        // An operator who wipes one voter after another goes on as soon as this one is ready.
        let is_replacing = |metrics: &Metrics| {
            let mut voters = metrics.committed_membership_config.voter_ids();
            voters.any(|voter| voter.node == member.id.node && voter != member.id)
        };
        if timeout(PROMOTION_TIMEOUT, member.until_metrics(|m| !is_replacing(m))).await.is_err() {
            tracing::warn!("this node does not vote yet: keep the other voters running");
        }
        Ok(())
    }

    /// An address alone does not say whether it is this node's or that of a cluster to join.
    async fn check_lone_voter_is_listed(&mut self) {
        let member = self.member.clone();
        while member.voters().len() == 1 && !member.store.have_voters_changed() {
            let problem = match survey(&member).await.pop() {
                Some(Ok(other)) if other.member != member.id => format!("it is {}", other.member),
                Some(Err(problem)) => problem,
                _ => return,
            };
            self.report(&format!("the listed voter to be this node, as its log says: {problem}"));
            sleep(RETRY_PAUSE).await;
        }
    }

    async fn catch_up(&mut self, version: u64) -> Result<(), Error> {
        let member = self.member.clone();
        self.rejoin_until(member.until_view(|now| now.version >= version)).await
    }

    async fn rejoin_until(&mut self, caught_up: impl Future<Output = ()>) -> Result<(), Error> {
        let rejoin = async {
            loop {
                sleep(REJOIN_INTERVAL).await;
                self.report(
                    "the controller to send the metadata to this node's advertised address",
                );
                self.until_granted(|start| Request::Join(start.joining())).await?;
            }
        };
        tokio::select! {
            () = caught_up => Ok(()),
            refused = rejoin => refused,
        }
    }

    fn joining(&self) -> Joining {
        Joining { member: self.member.id, profile: self.member.profile.clone() }
    }

    /// With the controller's version.
    async fn until_granted(
        &mut self,
        request: impl Fn(&Self) -> Request,
    ) -> Result<(Answer, u64), Error> {
        loop {
            let mut leaders = self.member.leader.subscribe();
            let refusal =
                match self.route.ask(request(self), Instant::now() + ATTEMPT_TIMEOUT).await {
                    Ok(Decided { outcome: Ok(answer), version, controller }) => {
                        self.member.note_controller(Some(controller));
                        return Ok((answer, version));
                    }
                    Ok(Decided { outcome: Err(refusal), .. }) | Err(refusal) => refusal,
                };
            self.member.note_controller(None);
            if !self.may_pass(&refusal) {
                return Err(Error::Quorum(refusal.message));
            }
            let mut awaited = format!("the controller: {refusal}");
            if Instant::now() >= self.next_report {
                let survey = timeout(REJOIN_INTERVAL, survey(&self.member)).await;
                for problem in survey.into_iter().flatten().filter_map(Result::err) {
                    awaited += &format!("; {problem}");
                }
            }
            self.report(&awaited);
            let _ = timeout(RETRY_PAUSE, leaders.changed()).await;
        }
    }

    fn may_pass(&mut self, refusal: &Refusal) -> bool {
        if refusal.code != ErrorCode::DuplicateBroker {
            return refusal.code.is_retriable();
        }
        let since = self.duplicate_since.get_or_insert_with(Instant::now);
        since.elapsed() < self.member.settings.session_timeout * DUPLICATE_TIMEOUTS
    }

    fn report(&mut self, awaited: &str) {
        if Instant::now() >= self.next_report {
            self.next_report = Instant::now() + REPORT_INTERVAL;
            tracing::info!("waiting for {awaited}");
        }
    }
}

async fn survey(member: &Member) -> Vec<Result<Status, String>> {
    let ask = |(id, address): (Option<BrokerId>, _)| async move {
        if id == Some(member.id.node) {
            return Ok(member.status());
        }
        let status = ask_status(member, address).await?;
        match id {
            Some(id) if id != status.member.node => Err(format!(
                "{address} is listed as node {id}, but is node {}: correct one of the two",
                status.member.node
            )),
            _ => Ok(status),
        }
    };
    join_all(member.settings.voters.iter().map(|voter| (voter.id, &voter.address)).map(ask)).await
}

/// Returns what it waits for, or `None` once there is a cluster to join.
async fn form_if_all_are_blank(member: &Member) -> Result<Option<String>, Error> {
    let (mut found, mut problems) = (Vec::new(), Vec::new());
    for outcome in survey(member).await {
        outcome.map_or_else(|problem| problems.push(problem), |status| found.push(status));
    }
    if found.iter().any(|status| !status.is_blank) {
        return Ok(None);
    }
    let sorted = |mut ids: Vec<Option<BrokerId>>| {
        ids.sort();
        ids
    };
    let (own, mut nodes) = (sorted(member.status().listed), BTreeSet::new());
    for Status { member: MemberId { node, .. }, listed, .. } in &found {
        if sorted(listed.clone()) != own {
            problems.push(format!("node {node} lists other voters: give every node the same list"));
        }
        if !nodes.insert(node) {
            problems.push(format!("two addresses lead to a node {node}: list each voter once"));
        }
    }
    if !problems.is_empty() {
        return Ok(Some(format!("every voter, to form a new cluster: {}", problems.join("; "))));
    }
    let mut voters: BTreeSet<_> = found.iter().map(|status| status.member).collect();
    // One node alone writes the first entry, so that there cannot be two.
    match voters.first() {
        None => drop(voters.insert(member.id)),
        Some(first) if *first == member.id => {}
        Some(first) => return Ok(Some(format!("node {} to form the cluster", first.node))),
    }
    match member.raft.initialize(voters).await {
        // It is refused only to a node that a cluster has reached meanwhile.
        Ok(()) | Err(RaftError::APIError(_)) => Ok(None),
        Err(RaftError::Fatal(cause)) => Err(Error::Control(cause.to_string())),
    }
}
