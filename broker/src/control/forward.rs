//! Takes requests to the controller, on this node or another, and finds it again after a failover.

use std::sync::Arc;
use std::time::Duration;

use chiplog_core::controller::{Answer, Command};
use chiplog_core::metadata::Address;
use chiplog_core::{BrokerId, ErrorCode, Refusal};
use futures::StreamExt;
use futures::channel::mpsc;
use futures::future::join_all;
use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::ControlCall;
use super::member::{Member, failed};
use super::peer::{Leadership, Link, Reply, Request, Status};

/// Longer than a failover.
const CALL_TIMEOUT: Duration = Duration::from_secs(10);
pub(super) const RETRY_PAUSE: Duration = Duration::from_millis(50);
/// How long a leader that has been succeeded has to say what became of a request.
const LAST_WORD_TIMEOUT: Duration = Duration::from_millis(100);
const SEARCH_INTERVAL: Duration = Duration::from_millis(100);
/// Further calls wait in the queue.
const MAX_OPEN_CALLS: usize = 4096;

/// One connection to the controller.
pub(super) struct Route {
    member: Arc<Member>,
    link: Link,
}

pub(super) struct Decided {
    pub outcome: Result<Answer, Refusal>,
    /// Of the controller's view.
    pub version: u64,
    pub controller: BrokerId,
}

impl Route {
    pub(super) fn new(member: Arc<Member>) -> Self {
        Self { link: Link::new(member.peers.clone()), member }
    }

    /// One attempt. After `NotController` the request has had no effect, and after
    /// `RequestTimedOut` it may have.
    pub(super) async fn ask(
        &self,
        request: Request,
        deadline: Instant,
    ) -> Result<Decided, Refusal> {
        let member = &self.member;
        let mut leaders = member.leader.subscribe();
        let unsent = |problem: &str| Refusal::new(ErrorCode::NotController, problem);
        let Some(Leadership { leader, .. }) = *leaders.borrow_and_update() else {
            return Err(unsent("no controller has been elected"));
        };
        let silent = format!("node {}, the last known controller, does not answer", leader.node);
        let connection = match leader == member.id {
            true => None,
            false => Some(tokio::select! {
                connected = timeout_at(deadline, self.link.to(leader)) => {
                    let with_cause = |cause| unsent(&format!("{silent} ({cause})"));
                    connected.map_err(|_| unsent(&silent))?.map_err(with_cause)?
                }
                _ = leaders.changed() => return Err(unsent(&silent)),
            }),
        };
        let call = async {
            match connection {
                Some(connection) => connection.call(request).await,
                None => member.answer(request).await,
            }
        };
        let succeeded = async {
            let _ = leaders.changed().await;
            sleep(LAST_WORD_TIMEOUT).await;
        };
        let reply = tokio::select! {
            reply = timeout_at(deadline, call) => reply.ok(),
            () = succeeded => None,
        };
        match reply.transpose()? {
            Some(Reply::Decided(outcome, version)) => {
                Ok(Decided { outcome, version, controller: leader.node })
            }
            _ => Err(Refusal::new(ErrorCode::RequestTimedOut, silent)),
        }
    }

    /// With a version that includes the change.
    pub(super) async fn command(&self, command: &Command) -> (Result<Answer, Refusal>, u64) {
        let deadline = Instant::now() + CALL_TIMEOUT;
        let may_repeat = !matches!(command, Command::Client(_));
        loop {
            let mut leaders = self.member.leader.subscribe();
            if let Some(reason) = self.member.failure() {
                return (Err(failed(reason)), self.member.version());
            }
            let (outcome, version) =
                match self.ask(Request::Command(command.clone()), deadline).await {
                    Ok(Decided { outcome, version, .. }) => (outcome, version),
                    Err(refusal) => (Err(refusal), self.member.version()),
                };
            let has_time = Instant::now() + RETRY_PAUSE < deadline;
            let Err(Refusal { code, message }) = &outcome else { return (outcome, version) };
            let advice = match code {
                // The next round gives the cause.
                _ if self.member.failure().is_some() => continue,
                ErrorCode::NotController if has_time => None,
                ErrorCode::RequestTimedOut if has_time && may_repeat => None,
                ErrorCode::NotController => Some("check that a majority of the voters is running"),
                ErrorCode::RequestTimedOut => Some("the change may or may not have been made"),
                _ => return (outcome, version),
            };
            if let Some(advice) = advice {
                let refusal = Refusal::new(*code, format!("{message}: {advice}"));
                return (Err(refusal), self.member.version());
            }
            let _ = timeout(RETRY_PAUSE, leaders.changed()).await;
        }
    }
}

pub(super) async fn forward_calls(
    member: Arc<Member>,
    calls: mpsc::UnboundedReceiver<ControlCall>,
) {
    let route = &Route::new(member);
    let forward = |ControlCall { command, reply }| async move {
        // The caller may have gone.
        let _ = reply.send(route.command(&command).await);
    };
    calls.for_each_concurrent(MAX_OPEN_CALLS, forward).await;
}

/// Raft tells only its members who leads, and a list without ids says no one's address. So while
/// no controller answers this node, it asks the listed voters.
pub(super) async fn search_while_lost(member: Arc<Member>) {
    let member = &member;
    let searches = member.settings.voters.iter().map(|voter| async move {
        let mut quorum = member.quorum.subscribe();
        loop {
            // Whoever needs the controller reports what goes wrong here.
            let _ = ask_status(member, &voter.address).await;
            sleep(SEARCH_INTERVAL).await;
            drop(quorum.wait_for(|quorum| quorum.controller.is_none()).await);
        }
    });
    join_all(searches).await;
}

/// Notes what the node at `address` knows.
pub(super) async fn ask_status(member: &Member, address: &Address) -> Result<Status, String> {
    let asking = Link::ask(member.peers.clone(), address.clone(), Request::Status);
    let status = match timeout(CALL_TIMEOUT, asking).await {
        Ok(Ok(Reply::Status(status))) => status,
        Ok(Err(refusal)) => return Err(refusal.message),
        _ => return Err(format!("{address}: it does not answer")),
    };
    if let Some((leadership, address)) = status.leader.clone() {
        if member.peers.addresses_of(leadership.leader).is_empty() {
            member.peers.learn(leadership.leader, address);
        }
        member.note_leader(leadership);
    }
    member.peers.learn(status.member, address.clone());
    Ok(status)
}
