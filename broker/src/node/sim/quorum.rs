//! The real controller on an ideal log, in place of Raft: commits are never lost, but commands,
//! answers and metadata are late, and do not cross a cut network.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use chiplog_core::controller::{self, Answer, Command, Controller, Decision, Heartbeat, Moment};
use chiplog_core::metadata::{Record, Session, View};
use chiplog_core::settings::BrokerSettings;
use chiplog_core::{BrokerId, ClusterId, ErrorCode, Refusal, TopicId};
use chiplog_storage::{Platform, Priority, Signal};
use futures::channel::oneshot;

use crate::control::Published;
use crate::runtime::sim::{Host, Network};
use crate::runtime::within;

const CALL_PATIENCE: Duration = Duration::from_secs(2);
const RECHECK_AFTER: Duration = Duration::from_millis(50);

/// What a test does to one command.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fate {
    Lost,
    AnswerLost,
    /// It arrives this late, even if its sender has died.
    Late(Duration),
}

type Hook = Box<dyn FnMut(BrokerId, &Command) -> Option<Fate>>;
type Observer = fn(&View, &Record);

/// It has a host of its own, which outlives every broker.
#[derive(Clone)]
pub struct IdealQuorum(Rc<Inner>);

struct Inner {
    host: Host,
    network: Network,
    settings: Arc<BrokerSettings>,
    published: RefCell<Published>,
    changed: Signal,
    controller: RefCell<Controller>,
    /// Until then there is no controller.
    elected_at: Cell<Duration>,
    hook: RefCell<Option<Hook>>,
    observer: Cell<Option<Observer>>,
    withheld_from: RefCell<BTreeSet<BrokerId>>,
    warnings: RefCell<Vec<String>>,
}

impl IdealQuorum {
    pub fn start(host: Host, network: Network, settings: BrokerSettings) -> Self {
        let (settings, mut view) = (Arc::new(settings), View::default());
        view.apply(Record::FormCluster(ClusterId([1; 16])));
        let (changed, elected_at, hook, observer, withheld_from, warnings) = Default::default();
        let quorum = Self(Rc::new(Inner {
            controller: RefCell::new(Controller::new(settings.clone(), host.now())),
            published: RefCell::new(Published { version: 1, view: Arc::new(view) }),
            host,
            network,
            settings,
            changed,
            elected_at,
            hook,
            observer,
            withheld_from,
            warnings,
        }));
        let own = quorum.clone();
        quorum.0.host.spawn(Priority::Live, async move {
            loop {
                own.0.host.sleep(controller::TICK).await;
                own.tick();
            }
        });
        quorum
    }

    pub fn view(&self) -> Arc<View> {
        self.0.published.borrow().view.clone()
    }

    /// All that the controller has given.
    pub fn warnings(&self) -> Vec<String> {
        self.0.warnings.borrow().clone()
    }

    /// The controller forgets all that is not committed, and its successor starts after `gap`.
    pub fn fail_over(&self, gap: Duration) {
        let at = self.0.host.now() + gap;
        self.0.elected_at.set(at);
        self.0.controller.replace(Controller::new(self.0.settings.clone(), at));
    }

    /// `hook` sees each command as it is sent.
    pub fn set_hook(&self, hook: impl FnMut(BrokerId, &Command) -> Option<Fate> + 'static) {
        self.0.hook.replace(Some(Box::new(hook)));
    }

    /// `observer` sees each record, with the metadata from before it.
    pub fn set_observer(&self, observer: Observer) {
        self.0.observer.set(Some(observer));
    }

    pub async fn next_change(&self) {
        let version = || self.0.published.borrow().version;
        let before = version();
        self.0.changed.until_true(|| version() > before).await;
    }

    /// The broker goes on sending heartbeats, and learns nothing.
    pub fn withhold_metadata(&self, from: BrokerId, is_withheld: bool) {
        let mut withheld = self.0.withheld_from.borrow_mut();
        if is_withheld {
            withheld.insert(from)
        } else {
            withheld.remove(&from)
        };
    }

    /// As when the controller finds the broker's port closed.
    pub fn note_gone(&self, session: Session) {
        self.0.controller.borrow_mut().note_gone(&self.view(), session);
    }

    fn has_controller(&self) -> bool {
        self.0.host.now() >= self.0.elected_at.get()
    }

    fn tick(&self) {
        if self.has_controller() {
            let decision = self.0.controller.borrow_mut().tick(&self.view(), self.0.host.now());
            self.commit(decision);
        }
    }

    fn commit(&self, mut decision: Decision) -> Answer {
        let mut published = self.0.published.borrow_mut();
        for record in std::mem::take(&mut decision.records) {
            self.0.observer.get().inspect(|observe| observe(&published.view, &record));
            Arc::make_mut(&mut published.view).apply(record);
            published.version += 1;
            self.0.changed.notify();
        }
        decision.warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
        self.0.warnings.borrow_mut().append(&mut decision.warnings);
        self.0.controller.borrow_mut().complete(decision)
    }

    fn decide(&self, command: &Command) -> (Result<Answer, Refusal>, u64) {
        let host = &self.0.host;
        let new_topic_id = TopicId(u128::from(host.random()).to_le_bytes());
        let moment = Moment { now: host.now(), wall_clock: host.wall_clock(), new_topic_id };
        let decision = self.0.controller.borrow_mut().decide(&self.view(), command, moment);
        (decision.map(|decision| self.commit(decision)), self.0.published.borrow().version)
    }

    fn reaches(&self, from: &Host) -> bool {
        self.has_controller() && !self.0.network.is_cut(from.name(), self.0.host.name())
    }

    fn is_reached(&self, to: &Host) -> bool {
        !self.0.network.is_cut(self.0.host.name(), to.name())
    }

    async fn travel(&self) {
        let host = &self.0.host;
        let slowest_us = if host.below(20) == 0 { 30_000 } else { 1000 };
        host.sleep(Duration::from_micros(host.below(slowest_us))).await;
    }

    pub(super) async fn call(
        &self,
        host: &Host,
        from: BrokerId,
        command: Command,
    ) -> (Result<Answer, Refusal>, u64) {
        let fate = self.0.hook.borrow_mut().as_mut().and_then(|hook| hook(from, &command));
        let ((reply, answered), quorum, caller) = (oneshot::channel(), self.clone(), host.clone());
        self.0.host.spawn(Priority::Live, async move {
            if let Some(Fate::Late(delay)) = fate {
                quorum.0.host.sleep(delay).await;
            }
            quorum.travel().await;
            if fate != Some(Fate::Lost) && quorum.reaches(&caller) {
                let outcome = quorum.decide(&command);
                quorum.travel().await;
                if fate != Some(Fate::AnswerLost) && quorum.is_reached(&caller) {
                    let _ = reply.send(outcome);
                }
            }
        });
        if let Some(Ok(outcome)) = within(host, CALL_PATIENCE, answered).await {
            return outcome;
        }
        host.sleep(RECHECK_AFTER).await;
        (Err(Refusal::new(ErrorCode::RequestTimedOut, "the controller did not answer")), 0)
    }

    pub(super) fn beat(&self, from: &Host, heartbeat: Heartbeat) {
        if self.reaches(from) {
            let _ = self.0.controller.borrow_mut().hear(&self.view(), heartbeat, from.now());
        }
    }

    /// Some version after `known`, once it has reached the broker.
    pub(super) async fn next_view(&self, host: &Host, to: BrokerId, known: u64) -> Published {
        let newer = || Some(self.0.published.borrow().clone()).filter(|next| next.version > known);
        let next = self.0.changed.until(newer).await;
        self.travel().await;
        while !self.is_reached(host) || self.0.withheld_from.borrow().contains(&to) {
            host.sleep(RECHECK_AFTER).await;
        }
        next
    }
}
