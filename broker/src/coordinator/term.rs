//! One partition's coordinator, for one leader epoch.
//!
//! A request changes the groups and appends its records in one step, with no await. Its reply is
//! held until all that had been appended for its group is committed in this same epoch, so no
//! client is told anything that a successor might not know. Nothing is answered from a half-read log.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::{Rc, Weak};
use std::time::Duration;

use chiplog_core::group::{Groups, Step, Ticket};
use chiplog_core::request::{
    Acks, ClassicAction, GroupAction, GroupReply, GroupRequest, GroupSummary,
};
use chiplog_core::{ErrorCode, LeaderEpoch, Offset, PartitionId, Refusal};
use chiplog_storage::Signal;
use futures::channel::oneshot;

use super::{journal, not_coordinator};
use crate::runtime::{Env, within};
use crate::shard::{Replica, Shard, Watcher};

/// A request waits this long for the groups to be loaded, which is usually enough.
const LOAD_PATIENCE: Duration = Duration::from_millis(500);
const RETRY_AFTER: Duration = Duration::from_secs(1);
/// A log that cannot be read will not mend by itself soon.
const RELOAD_AFTER: Duration = Duration::from_secs(30);

type Reply = Result<GroupReply, Refusal>;

struct Held {
    until_committed: Offset,
    deadline: Duration,
    reply: Reply,
    to: oneshot::Sender<Reply>,
}

/// Dropping it tells all who wait that the outcome is not known.
struct Loaded {
    groups: Groups,
    last_ticket: u64,
    unanswered: BTreeMap<Ticket, oneshot::Sender<Reply>>,
    held: Vec<Held>,
    /// Any group may have a record up to here.
    loaded_end: Offset,
    /// Of the groups that have written since, while that is not committed.
    written_ends: BTreeMap<String, Offset>,
}

pub(super) struct Term<E: Env> {
    replica: Rc<Replica<E>>,
    epoch: LeaderEpoch,
    /// Or why requests are refused.
    state: RefCell<Result<Loaded, Refusal>>,
    /// Its task has something to look at.
    is_stirred: Cell<bool>,
    stirred: Signal,
    settled: Signal,
}

fn loading() -> Refusal {
    Refusal::new(ErrorCode::CoordinatorLoadInProgress, "the coordinator is reading its groups back")
}

fn unavailable(why: impl std::fmt::Display) -> Refusal {
    Refusal::new(
        ErrorCode::CoordinatorNotAvailable,
        format!("the group's log is not available: {why}"),
    )
}

impl<E: Env> Watcher for Term<E> {
    fn partition_changed(&self, _: PartitionId) {
        self.stir();
    }
}

impl<E: Env> Term<E> {
    pub(super) fn new(replica: Rc<Replica<E>>) -> Rc<Self> {
        let (epoch, state) = (replica.leader_epoch(), RefCell::new(Err(loading())));
        let (is_stirred, stirred, settled) = Default::default();
        let term = Rc::new(Self { replica, epoch, state, is_stirred, stirred, settled });
        term.replica.watch(Rc::downgrade(&term) as Weak<dyn Watcher>);
        term
    }

    pub(super) fn is_current(&self) -> bool {
        self.replica.leads_in(self.epoch)
    }

    /// A topic may have been deleted.
    pub(super) fn note_metadata(&self) {
        self.stir();
    }

    fn stir(&self) {
        self.is_stirred.set(true);
        self.stirred.notify();
    }

    fn enter(&self, state: Result<Loaded, Refusal>) {
        drop(self.state.replace(state));
        self.settled.notify();
        self.stir();
    }

    async fn await_load(&self, shard: &Shard<E>) {
        let is_loading = || matches!(&*self.state.borrow(), Err(why) if why.code == ErrorCode::CoordinatorLoadInProgress);
        within(&shard.env, LOAD_PATIENCE, self.settled.until_true(|| !is_loading())).await;
    }

    pub(super) async fn list(&self, shard: &Shard<E>) -> Result<Vec<GroupSummary>, Refusal> {
        self.await_load(shard).await;
        self.state.borrow().as_ref().map(|loaded| loaded.groups.list()).map_err(Clone::clone)
    }

    pub(super) async fn ask(&self, shard: &Shard<E>, request: GroupRequest, host: &str) -> Reply {
        self.await_load(shard).await;
        // It promises nothing that is stored, and a member must not be lost to a slow disk.
        let is_heartbeat =
            matches!(request.action, GroupAction::Classic(ClassicAction::Heartbeat(_)));
        let (store, patience) = (&self.replica.store, shard.node.settings.groups.commit_timeout);
        if !is_heartbeat {
            within(&shard.env, patience, store.room())
                .await
                .ok_or_else(|| unavailable("its disk is behind"))?;
        }
        // Refused while it is sure to be of no use, so that it holds up no other reply.
        if let GroupAction::Commit { .. } = request.action {
            self.check_write(Acks::All)?;
            if store.is_disk_full() {
                return Err(unavailable("its disk is full"));
            }
        }
        let (to, reply) = oneshot::channel();
        self.step(shard, !is_heartbeat, |loaded, step| {
            loaded.last_ticket += 1;
            let ticket = Ticket(loaded.last_ticket);
            loaded.unanswered.insert(ticket, to);
            step.host = host.to_owned();
            step.chance = u128::from(shard.env.random()) << 64 | u128::from(shard.env.random());
            loaded.groups.handle(ticket, request, step);
        })?;
        reply.await.unwrap_or_else(|_| {
            Err(self.state.borrow().as_ref().err().cloned().unwrap_or_else(loading))
        })
    }

    fn check_write(&self, acks: Acks) -> Result<(), Refusal> {
        match self.replica.as_leader(|rules| rules.check_write(acks)).flatten() {
            Ok(()) if self.is_current() => Ok(()),
            Err(why) if why.code == ErrorCode::NotEnoughReplicas => Err(unavailable(why)),
            _ => Err(not_coordinator()),
        }
    }

    /// An error means that `act` was not run, or that all it did has been dropped.
    fn step(
        &self,
        shard: &Shard<E>,
        holds_replies: bool,
        act: impl FnOnce(&mut Loaded, &mut Step<'_>),
    ) -> Result<(), Refusal> {
        self.check_write(Acks::Leader)?;
        let (topics, settings, now) =
            (shard.topics.borrow(), &shard.node.settings.groups, shard.env.now());
        let mut step = Step::new(
            settings,
            (&topics.latest, topics.shape_version),
            now,
            shard.env.wall_clock(),
        );
        let mut state = self.state.borrow_mut();
        let loaded = state.as_mut().map_err(|why| why.clone())?;
        let alarm_before = loaded.groups.next_alarm();
        act(loaded, &mut step);

        let appended = journal::append(shard, &self.replica, &step.records, step.wall_clock);
        let log = match appended.and_then(|()| Ok(self.replica.bounds()?)) {
            Ok(log) => log,
            Err(why) => {
                let refusal = if shard.is_leaving() { not_coordinator() } else { unavailable(why) };
                drop(state);
                self.enter(Err(refusal.clone()));
                return Err(refusal);
            }
        };
        if !step.records.is_empty() {
            loaded.written_ends.insert(step.group().to_owned(), log.end);
        }
        let until_committed =
            loaded.written_ends.get(step.group()).copied().unwrap_or(loaded.loaded_end);
        for (ticket, reply) in step.replies {
            let to = loaded.unanswered.remove(&ticket).expect("each request is answered once");
            if holds_replies && log.high_watermark < until_committed {
                let deadline = now + settings.commit_timeout;
                loaded.held.push(Held { until_committed, deadline, reply, to });
                self.stir();
            } else {
                let _ = to.send(reply);
            }
        }
        if loaded.groups.next_alarm() != alarm_before {
            self.stir();
        }
        Ok(())
    }

    pub(super) async fn run(&self, shard: &Shard<E>) {
        while self.is_current() {
            let pause = match journal::load(shard, &self.replica).await {
                Ok(groups) if self.is_current() => {
                    self.serve(shard, groups).await;
                    RETRY_AFTER
                }
                Err(error) if self.is_current() && !shard.is_leaving() => {
                    tracing::error!(
                        "the groups of {} are not served: {error}",
                        self.replica.name()
                    );
                    self.enter(Err(unavailable(error)));
                    RELOAD_AFTER
                }
                _ => break,
            };
            within(&shard.env, pause, self.stirred.until_true(|| !self.is_current())).await;
        }
        self.enter(Err(not_coordinator()));
    }

    /// Returns when the epoch has ended, or an append has failed.
    async fn serve(&self, shard: &Shard<E>, groups: Groups) {
        let (last_ticket, unanswered, held, written_ends) = Default::default();
        let Ok(loaded_end) = self.replica.bounds().map(|log| log.end) else { return };
        self.enter(Ok(Loaded { groups, last_ticket, unanswered, held, loaded_end, written_ends }));
        if let Err(refusal) = self.step(shard, true, |loaded, step| loaded.groups.resume(step)) {
            return self.enter(Err(refusal));
        }
        let (env, every) = (&shard.env, shard.node.settings.groups.sweep_interval);
        let (mut sweep_at, mut swept_version, mut to_sweep) = (env.now(), 0, Vec::new());
        while self.is_current() {
            self.is_stirred.set(false);
            let (now, version) = (env.now(), shard.topics.borrow().deletion_version);
            let (held_until, alarm) = match &mut *self.state.borrow_mut() {
                Ok(loaded) => {
                    if to_sweep.is_empty() && (now >= sweep_at || version != swept_version) {
                        (sweep_at, swept_version, to_sweep) =
                            (now + every, version, loaded.groups.ids());
                    }
                    (self.release(loaded, now), loaded.groups.next_alarm())
                }
                Err(_) => return,
            };
            let mut due =
                if to_sweep.is_empty() { alarm.unwrap_or(sweep_at).min(sweep_at) } else { now };
            if due <= now {
                // Nothing waits for a sweep, so it takes no room that a producer wants.
                let may_sweep =
                    self.replica.store.has_room_now() && !self.replica.store.is_disk_full();
                let stepped =
                    self.step(shard, true, |loaded, step| match alarm.filter(|at| *at <= now) {
                        Some(_) => loaded.groups.wake(step),
                        None => to_sweep
                            .pop_if(|_| may_sweep)
                            .into_iter()
                            .for_each(|id| loaded.groups.sweep(&id, step)),
                    });
                if stepped.is_err() || !may_sweep {
                    due = now + Duration::from_millis(50);
                }
            }
            match held_until.map_or(due, |at| at.min(due)).saturating_sub(now) {
                Duration::ZERO => env.yield_if_needed().await,
                wait => {
                    _ = within(env, wait, self.stirred.until_true(|| self.is_stirred.get())).await
                }
            }
        }
        self.enter(Err(not_coordinator()));
    }

    /// Sends what is committed or overdue. Returns when the next reply will be overdue.
    fn release(&self, loaded: &mut Loaded, now: Duration) -> Option<Duration> {
        let committed = self.replica.bounds().map_or(Offset(0), |log| log.high_watermark);
        loaded.written_ends.retain(|_, end| *end > committed);
        for it in
            loaded.held.extract_if(.., |it| it.until_committed <= committed || it.deadline <= now)
        {
            let late = || Err(unavailable("its replicas have not stored the change in time"));
            let _ = it.to.send(if it.until_committed <= committed { it.reply } else { late() });
        }
        loaded.held.first().map(|it| it.deadline)
    }
}
