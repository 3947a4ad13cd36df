//! Drives the controller while this node leads Raft and a majority answers it.
//!
//! Each spell of that is an *office*, with a new [`Controller`]. Commands and ticks are decided one
//! at a time, each on a view with all before it. Heartbeats are heard in between, whatever a commit
//! is waiting for.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use chiplog_core::controller::{
    Answer, Command, Controller, Decision, Heartbeat, Moment, TICK, check_session, form_cluster,
};
use chiplog_core::metadata::{Cause, Duty, Record, Session, Standing, View};
use chiplog_core::{ClusterId, ErrorCode, Refusal, TopicId};
use futures::StreamExt;
use tokio::sync::{Notify, mpsc, oneshot};
use tokio::time::{Instant, MissedTickBehavior, interval, sleep, timeout};

use super::commit::{DISK_PATIENCE, commit, commit_blank, step_aside};
use super::member::Member;
use super::peer::{Leadership, Presence};
use super::raft::{MemberId, has_company};
use crate::host;

/// Further callers wait their turn.
const MAX_QUEUED_COMMANDS: usize = 1024;
/// How long a request waits for a new leader's first commit.
const OPENING_TIMEOUT: Duration = Duration::from_millis(500);
/// A broker by itself has nothing to fail over to, and each tick costs an idle one CPU time.
const LONE_TICK: Duration = Duration::from_millis(250);
/// A dying process closes its connections and its listener one after the other.
const PROBES: usize = 10;
const PROBE_PAUSE: Duration = Duration::from_millis(10);
const MAX_PROBES_AT_ONCE: usize = 128;

type Call = (Command, oneshot::Sender<Result<Answer, Refusal>>);

pub(super) struct Office {
    pub term: Leadership,
    pub opened: Instant,
    /// When each learner last asked to join.
    pub applicants: Mutex<BTreeMap<MemberId, Instant>>,
    controller: Mutex<Controller>,
    commands: mpsc::Sender<Call>,
    tick_now: Notify,
}

pub(super) async fn hold_office_when_leading(member: Arc<Member>) {
    let mut last_term = None;
    loop {
        member.until_metrics(|_| member.leadership().is_some()).await;
        let Some(term) = member.leadership() else { continue };
        let (commands, mut queue) = mpsc::channel(MAX_QUEUED_COMMANDS);
        let hold = async {
            let office = Office::open(&member, term, commands).await?;
            let which = if last_term.replace(term) == Some(term) { "again the" } else { "the new" };
            tracing::info!("node {} is {which} controller, in term {}", member.id.node, term.term);
            member.office.send_replace(Some(office.clone()));
            let side_work = async {
                tokio::join!(office.look_for_all(&member), office.keep_membership(&member));
            };
            tokio::select! {
                ended = office.run(&member, &mut queue) => ended,
                () = side_work => Ok(()),
            }
        };
        let ended = tokio::select! {
            biased;
            ended = hold => ended,
            () = until_lost(&member, term) => Err(not_controller(&member)),
        };
        let was_open = member.office.send_replace(None).is_some();
        queue.close();
        while let Ok((_, responder)) = queue.try_recv() {
            let _ = responder.send(Err(not_controller(&member)));
        }
        match ended {
            Err(Refusal { code: ErrorCode::StorageError, message }) => {
                member.fail(message);
                // Raft may not have met the failure itself, and would go on renewing its lease.
                return drop(member.raft.shutdown().await);
            }
            Err(Refusal { code: ErrorCode::DiskFull, message }) => {
                step_aside(&member, &message).await;
                sleep(DISK_PATIENCE).await;
            }
            _ if was_open => tracing::info!("node {} is no longer the controller", member.id.node),
            _ => sleep(PROBE_PAUSE).await,
        }
    }
}

async fn until_lost(member: &Member, term: Leadership) {
    let is_lost = || member.leadership() != Some(term);
    while !is_lost() {
        member.until_metrics(|metrics| is_lost() || has_company(metrics)).await;
        // Silence changes no metric.
        let _ = timeout(TICK, member.until_metrics(|_| is_lost())).await;
    }
}

pub(super) fn not_controller(member: &Member) -> Refusal {
    let message = format!("node {} does not lead a majority of the voters", member.id.node);
    Refusal::new(ErrorCode::NotController, message)
}

impl Office {
    /// Brokers turn to a new leader at once, a moment before it can answer them.
    pub(super) async fn of(member: &Member) -> Result<Arc<Self>, Refusal> {
        if member.office().is_none() && member.raft.is_leader() {
            let _ = timeout(OPENING_TIMEOUT, member.office.subscribe().changed()).await;
        }
        member.office().ok_or_else(|| not_controller(member))
    }

    /// Returns once everything that was ever committed is applied.
    async fn open(
        member: &Member,
        term: Leadership,
        commands: mpsc::Sender<Call>,
    ) -> Result<Arc<Self>, Refusal> {
        commit_blank(member, term).await?;
        let new_id = ClusterId(host::random());
        let voters = member.voters().iter().map(|voter| voter.node).collect();
        if let Some(forming) = form_cluster(&member.view(), new_id, voters) {
            commit(member, term, forming).await?;
            // A disk that is not mounted looks like a first start, and this is the only sign of it.
            tracing::info!("formed the new cluster {new_id} in {:?}", member.settings.log_dirs);
        }
        Ok(Arc::new(Self {
            term,
            opened: Instant::now(),
            applicants: Mutex::default(),
            controller: Controller::new(member.settings.clone(), Duration::ZERO).into(),
            commands,
            tick_now: Notify::new(),
        }))
    }

    fn controller(&self) -> MutexGuard<'_, Controller> {
        self.controller.lock().expect("the controller does not panic")
    }

    pub(super) async fn decide(&self, command: Command) -> Result<Answer, Refusal> {
        let ended = |code| Refusal::new(code, "the controller has lost its majority");
        let (responder, outcome) = oneshot::channel();
        let queued = self.commands.send((command, responder)).await;
        queued.map_err(|_| ended(ErrorCode::NotController))?;
        outcome.await.map_err(|_| ended(ErrorCode::RequestTimedOut))?
    }

    pub(super) fn hear(&self, member: &Member, heartbeat: Heartbeat) -> Result<Answer, Refusal> {
        self.check(member, heartbeat.session)?;
        self.controller().hear(&member.view(), heartbeat, self.opened.elapsed())?;
        Ok(Answer::Done)
    }

    /// Only a later registration proves a session stale. One that this node has not seen proves
    /// that there is a later controller.
    pub(super) fn check(&self, member: &Member, session: Session) -> Result<Answer, Refusal> {
        let view = member.view();
        if session.epoch > view.last_broker_epoch {
            return Err(not_controller(member));
        }
        check_session(&view, session).map(|()| Answer::Done)
    }

    /// Ends when the view can no longer be trusted to hold every decision.
    async fn run(&self, member: &Member, queue: &mut mpsc::Receiver<Call>) -> Result<(), Refusal> {
        let (mut ticks, mut may_step_aside_at) = (interval(TICK), self.opened + DISK_PATIENCE);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            let call = tokio::select! {
                _ = ticks.tick() => None,
                () = self.tick_now.notified() => None,
                Some(call) = queue.recv() => Some(call),
            };
            let (view, now) = (member.view(), self.opened.elapsed());
            if call.is_none() && view.brokers.len() == 1 {
                ticks.reset_after(LONE_TICK);
            }
            let decision = match &call {
                None => Ok(self.controller().tick(&view, now)),
                Some((_, responder)) if responder.is_closed() => continue,
                Some((command, _)) => {
                    let (wall_clock, new_topic_id) = (host::wall_clock(), TopicId(host::random()));
                    self.controller().decide(
                        &view,
                        command,
                        Moment { now, wall_clock, new_topic_id },
                    )
                }
            };
            let outcome = async { self.carry_out(member, &view, decision?).await }.await;
            let is_in_doubt = |refusal: &Refusal| {
                matches!(refusal.code, ErrorCode::RequestTimedOut | ErrorCode::StorageError)
            };
            let doubt = outcome.clone().err().filter(is_in_doubt);
            let full = outcome.clone().err().filter(|refusal| refusal.code == ErrorCode::DiskFull);
            if let Some((_, responder)) = call {
                // The caller may have gone.
                let _ = responder.send(outcome);
            }
            doubt.map_or(Ok(()), Err)?;
            if let Some(full) = full.filter(|_| Instant::now() >= may_step_aside_at) {
                step_aside(member, &full.message).await;
                may_step_aside_at = Instant::now() + DISK_PATIENCE;
            }
        }
    }

    async fn carry_out(
        &self,
        member: &Member,
        before: &View,
        mut decision: Decision,
    ) -> Result<Answer, Refusal> {
        let records = std::mem::take(&mut decision.records);
        let news: Vec<_> = records.iter().filter_map(|record| describe(before, record)).collect();
        commit(member, self.term, records).await?;
        news.iter().for_each(|line| tracing::info!("{line}"));
        decision.warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
        Ok(self.controller().complete(decision))
    }

    /// The last controller's connections told it who died. This one has to look.
    async fn look_for_all(&self, member: &Member) {
        let view = member.view();
        // A broker by itself has no one to hand anything to, and is about to register anew.
        let brokers = view.live_brokers().filter(|_| view.brokers.len() > 1);
        let sessions: Vec<_> = brokers.map(|broker| broker.session()).collect();
        let look = |session| self.look_for(member, session);
        futures::stream::iter(sessions).for_each_concurrent(MAX_PROBES_AT_ONCE, look).await;
    }

    /// Has the broker fenced at once if its process has ended.
    pub(super) async fn look_for(&self, member: &Member, session: Session) {
        for _ in 0..PROBES {
            let known = member.view().brokers.get(&session.broker).cloned();
            let Some(broker) = known.filter(|b| b.session() == session && b.is_live()) else {
                return;
            };
            match member.peers.probe(&broker.profile).await {
                Presence::Running => return,
                Presence::Unknown => sleep(PROBE_PAUSE).await,
                Presence::Gone => {
                    self.controller().note_gone(&member.view(), session);
                    return self.tick_now.notify_one();
                }
            }
        }
    }
}

fn describe(before: &View, record: &Record) -> Option<String> {
    let (broker, event) = match record {
        Record::RegisterBroker(broker) => (broker.profile.id, "registered"),
        Record::SetStanding { broker, standing } => match standing {
            _ if before.brokers.get(broker)?.standing == *standing => return None,
            Standing::Live => (*broker, "is back"),
            Standing::Fenced => (*broker, "is fenced"),
            Standing::Stopped => (*broker, "left"),
        },
        Record::SetDuty { broker, duty } => match duty {
            Duty::Serving => (*broker, "serves again"),
            Duty::Drained => (*broker, "is drained"),
            Duty::Leaving => (*broker, "is being decommissioned"),
        },
        Record::ForgetBroker(broker) => (*broker, "is decommissioned"),
        Record::SetSettings { broker, settings } => {
            let scope = broker.map_or("the cluster".to_owned(), |id| format!("broker {id}"));
            return Some(format!("the changed settings of {scope} are now {settings:?}"));
        }
        Record::SetUser(name, credentials) => {
            return Some(format!("user {name:?} now has {} credential(s)", credentials.len()));
        }
        Record::ChangeAcls { added, removed } => {
            return Some(format!("added {} ACL(s), and removed {}", added.len(), removed.len()));
        }
        Record::SetQuota(entity, [produce, consume]) => {
            return Some(format!("the quota of {entity:?} is now {produce:?} in, {consume:?} out"));
        }
        Record::StartMove { partition, to, cause: Cause::Automatic } => {
            let (topic, from) =
                (before.topic(partition.topic)?, before.partition(*partition)?.origin());
            let [from, to] = [from, to].map(|ids| Vec::from_iter(ids.iter().map(|id| id.0)));
            return Some(format!(
                "moving {}-{} from {from:?} to {to:?}",
                topic.name, partition.index
            ));
        }
        _ => return None,
    };
    Some(format!("broker {broker} {event}"))
}
