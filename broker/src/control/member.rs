//! This node's part in the Raft group, and what the control thread's tasks share.

use std::collections::BTreeSet;
use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

use chiplog_core::metadata::{Profile, View};
use chiplog_core::request::Quorum;
use chiplog_core::settings::BrokerSettings;
use chiplog_core::{BrokerId, ErrorCode, Refusal};
use openraft::async_runtime::WatchReceiver;
use openraft::{Instant, ServerState};
use tokio::sync::watch;

use super::Published;
use super::machine::StateMachine;
use super::office::Office;
use super::peer::{
    FollowerHandler, Greeting, Leadership, Network, Peers, Reply, Request, Resolver, Status,
    answer_raft,
};
use super::raft::{self, MemberId, Metrics, Raft, has_company};
use super::store::Store;
use crate::error::Error;
use crate::security::PeerSecurity;

/// A leader that no majority has answered for this long is no controller: another may be elected.
const QUORUM_TIMEOUT: Duration = Duration::from_millis(1500);

pub(super) struct Member {
    pub id: MemberId,
    pub profile: Profile,
    pub settings: Arc<BrokerSettings>,
    pub raft: Raft,
    pub store: Store,
    pub peers: Arc<Peers>,
    pub views: watch::Receiver<Published>,
    /// The latest that this node has heard of. It may have ended.
    pub leader: watch::Sender<Option<Leadership>>,
    /// While this node is the controller.
    pub office: watch::Sender<Option<Arc<Office>>>,
    pub quorum: watch::Sender<Quorum>,
    /// Why this node's Raft has stopped for good.
    pub failure: watch::Sender<Option<String>>,
    pub on_follower: FollowerHandler,
}

impl Member {
    pub(super) async fn new(
        settings: Arc<BrokerSettings>,
        profile: Profile,
        own: Greeting,
        store: Store,
        resolver: Resolver,
        security: Arc<PeerSecurity>,
    ) -> Result<Self, Error> {
        let (machine, views) = StateMachine::new(store.clone());
        let peers =
            Arc::new(Peers::new(own, settings.voters.clone(), views.clone(), resolver, security));
        let network = Network(peers.clone());
        let raft = Raft::new(own.member, raft::config(), network, store.clone(), machine).await;
        Ok(Self {
            id: own.member,
            profile,
            settings,
            raft: raft.map_err(|error| Error::Control(error.to_string()))?,
            store,
            peers,
            views,
            leader: Default::default(),
            office: Default::default(),
            quorum: Default::default(),
            failure: Default::default(),
            on_follower: Default::default(),
        })
    }

    pub(super) fn view(&self) -> Arc<View> {
        self.views.borrow().view.clone()
    }

    pub(super) fn version(&self) -> u64 {
        self.views.borrow().version
    }

    /// Never resolves if Raft stops first.
    pub(super) async fn until_view(&self, holds: impl FnMut(&Published) -> bool) {
        if self.views.clone().wait_for(holds).await.is_err() {
            std::future::pending().await
        }
    }

    pub(super) fn metrics<T>(&self, read: impl FnOnce(&Metrics) -> T) -> T {
        read(&self.raft.metrics().borrow_watched())
    }

    /// Never resolves if Raft stops first.
    pub(super) async fn until_metrics(&self, holds: impl Fn(&Metrics) -> bool) {
        let mut metrics = self.raft.metrics();
        while !self.metrics(&holds) {
            if metrics.changed().await.is_err() {
                std::future::pending().await
            }
        }
    }

    /// Raft's tick would otherwise be most of what an idle broker does.
    pub(super) async fn rest_while_alone(self: Arc<Self>) {
        let leads_alone = |it: &Metrics| it.state == ServerState::Leader && !has_company(it);
        for needs_ticks in [false, true].into_iter().cycle() {
            self.until_metrics(|metrics| leads_alone(metrics) != needs_ticks).await;
            self.raft.runtime_config().tick(needs_ticks);
        }
    }

    /// Those of both sets, while the voters are changing.
    pub(super) fn voters(&self) -> BTreeSet<MemberId> {
        self.metrics(|metrics| metrics.membership_config.voter_ids().collect())
    }

    /// This node's own, for as long as a majority answers it.
    pub(super) fn leadership(&self) -> Option<Leadership> {
        self.metrics(|metrics| {
            let has_quorum = metrics.membership_config.voter_ids().eq([self.id])
                || metrics.last_quorum_acked.is_some_and(|at| at.elapsed() < QUORUM_TIMEOUT);
            let leads = metrics.running_state.is_ok() && metrics.state == ServerState::Leader;
            elected(metrics).filter(|_| leads && has_quorum)
        })
    }

    pub(super) fn office(&self) -> Option<Arc<Office>> {
        self.office.borrow().clone().filter(|office| Some(office.term) == self.leadership())
    }

    pub(super) fn note_leader(&self, heard_of: Leadership) {
        self.leader.send_if_modified(|known| {
            let is_later = Some(heard_of) > *known;
            *known = Some(heard_of).max(*known);
            is_later
        });
    }

    pub(super) fn note_controller(&self, answering: Option<BrokerId>) {
        self.quorum.send_if_modified(|quorum| {
            std::mem::replace(&mut quorum.controller, answering) != answering
        });
    }

    pub(super) fn status(&self) -> Status {
        let with_address = |known: Leadership| {
            Some((known, self.peers.addresses_of(known.leader).into_iter().next()?))
        };
        Status {
            member: self.id,
            is_blank: self.store.is_empty() && self.peers.cluster().is_none(),
            listed: self.settings.voters.iter().map(|voter| voter.id).collect(),
            leader: self.leader.borrow().and_then(with_address),
        }
    }

    /// For another node, and for this one alike.
    pub(super) async fn answer(&self, request: Request) -> Result<Reply, Refusal> {
        let outcome = match request {
            Request::Raft(request) => return answer_raft(self, request).await.map(Reply::Raft),
            Request::Status => return Ok(Reply::Status(self.status())),
            Request::Join(joining) => Office::of(self).await?.admit(self, joining).await,
            Request::Command(command) => Office::of(self).await?.decide(command).await,
            Request::Heartbeat(heartbeat) => Office::of(self).await?.hear(self, heartbeat),
            Request::CheckSession(session) => Office::of(self).await?.check(self, session),
        };
        Ok(Reply::Decided(outcome, self.version()))
    }

    /// Passes on what Raft learns of leaders and voters, until it fails.
    pub(super) async fn follow_raft(self: Arc<Self>) {
        let mut updates = self.raft.metrics();
        while self.failure().is_none() {
            self.metrics(elected).into_iter().for_each(|leader| self.note_leader(leader));
            let mut voters: Vec<_> = self.voters().iter().map(|voter| voter.node).collect();
            voters.dedup();
            self.quorum.send_if_modified(|quorum| {
                std::mem::replace(&mut quorum.voters, voters) != quorum.voters
            });
            tokio::select! {
                changed = updates.changed() => if changed.is_err() && self.failure().is_none() {
                    self.fail("Raft has stopped".to_owned());
                },
                // If this fails, so has Raft.
                () = self.store.snapshot_due() => drop(self.raft.trigger().snapshot().await),
            }
        }
    }

    pub(super) fn fail(&self, cause: String) {
        if self.failure.borrow().is_none() {
            let error = Error::Control(cause);
            let message = format!("{error}; restart the broker once that is mended");
            tracing::error!("{message}");
            self.failure.send_replace(Some(message));
        }
    }

    /// Asks Raft itself, whose end others may notice before `follow_raft` does.
    pub(super) fn failure(&self) -> Option<String> {
        if let Err(fatal) = self.metrics(|metrics| metrics.running_state.clone()) {
            self.fail(fatal.to_string());
        }
        self.failure.borrow().clone()
    }

    pub(super) async fn until_failed(&self) -> String {
        let mut failure = self.failure.subscribe();
        let reason = failure.wait_for(Option::is_some).await.expect("the sender is ours");
        reason.clone().unwrap_or_default()
    }
}

fn elected(metrics: &Metrics) -> Option<Leadership> {
    let (term, leader) = (metrics.vote.leader_id.term, metrics.vote.leader_id.node_id);
    (metrics.vote.committed && term > 0).then_some(Leadership { term, leader })
}

pub(super) fn failed(cause: impl Display) -> Refusal {
    Refusal::new(ErrorCode::StorageError, cause.to_string())
}
