//! One partition's coordinator, for one leader epoch.
//!
//! A request changes the machine and appends its records in one step, with no await. Its reply is
//! held until all that had been appended for its key is committed in this same epoch, so no
//! client is told anything that a successor might not know. Nothing is answered from a half-read log.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::{Rc, Weak};
use std::time::Duration;

use chiplog_core::group::Ticket;
use chiplog_core::request::{Acks, Milestone};
use chiplog_core::{ErrorCode, LeaderEpoch, Offset, PartitionId, Refusal};
use chiplog_storage::Signal;
use futures::channel::oneshot;

use super::{Chore, Machine, Stepped, journal, not_coordinator};
use crate::runtime::{Env, within};
use crate::shard::{Replica, Shard, Watcher};

/// A request waits this long for the log to be read, which is usually enough.
const LOAD_PATIENCE: Duration = Duration::from_millis(500);
const RETRY_AFTER: Duration = Duration::from_secs(1);
/// A log that cannot be read will not mend by itself soon.
const RELOAD_AFTER: Duration = Duration::from_secs(30);

type Reply<M> = Result<<M as Machine>::Reply, Refusal>;

struct Held<M: Machine> {
    until_committed: Offset,
    deadline: Duration,
    reply: Reply<M>,
    to: oneshot::Sender<Reply<M>>,
}

/// Dropping it tells all who wait that the outcome is not known.
struct Loaded<M: Machine> {
    machine: M,
    last_ticket: u64,
    unanswered: BTreeMap<Ticket, oneshot::Sender<Reply<M>>>,
    held: Vec<Held<M>>,
    /// Any key may have a record up to here.
    shared_end: Offset,
    /// Of the keys that have written since, while that is not committed.
    written_ends: BTreeMap<String, Offset>,
}

pub(super) struct Term<E: Env, M: Machine> {
    pub(super) replica: Rc<Replica<E>>,
    epoch: LeaderEpoch,
    /// Or why requests are refused.
    state: RefCell<Result<Loaded<M>, Refusal>>,
    /// Its task has something to look at.
    is_stirred: Cell<bool>,
    stirred: Signal,
    settled: Signal,
}

fn loading() -> Refusal {
    Refusal::new(ErrorCode::CoordinatorLoadInProgress, "the coordinator is reading its log back")
}

fn unavailable(why: impl std::fmt::Display) -> Refusal {
    Refusal::new(
        ErrorCode::CoordinatorNotAvailable,
        format!("the coordinator's log is not available: {why}"),
    )
}

impl<E: Env, M: Machine> Watcher for Term<E, M> {
    fn partition_changed(&self, _: PartitionId) {
        self.stir();
    }
}

impl<E: Env, M: Machine> Term<E, M> {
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

    fn enter(&self, state: Result<Loaded<M>, Refusal>) {
        drop(self.state.replace(state));
        self.settled.notify();
        self.stir();
    }

    pub(super) async fn await_load(&self, shard: &Shard<E>) {
        let is_loading = || matches!(&*self.state.borrow(), Err(why) if why.code == ErrorCode::CoordinatorLoadInProgress);
        within(&shard.env, LOAD_PATIENCE, self.settled.until_true(|| !is_loading())).await;
    }

    pub(super) async fn look<T>(
        &self,
        shard: &Shard<E>,
        look: impl FnOnce(&M) -> T,
    ) -> Result<T, Refusal> {
        self.await_load(shard).await;
        self.state.borrow().as_ref().map(|loaded| look(&loaded.machine)).map_err(Clone::clone)
    }

    pub(super) async fn await_room(&self, shard: &Shard<E>) -> Result<(), Refusal> {
        let patience = shard.node.settings.groups.commit_timeout;
        let room = within(&shard.env, patience, self.replica.store.room()).await;
        room.ok_or_else(|| unavailable("its disk is behind"))
    }

    /// A change is refused while it is sure to be of no use, so that it holds up no other reply.
    pub(super) fn check_can_commit(&self) -> Result<(), Refusal> {
        self.check_write(Acks::All)?;
        if self.replica.store.is_disk_full() {
            Err(unavailable("its disk is full"))
        } else {
            Ok(())
        }
    }

    /// `act` runs before the first await.
    pub(super) async fn ask(
        &self,
        shard: &Shard<E>,
        holds_replies: bool,
        act: impl FnOnce(&mut M, Ticket, Milestone) -> Stepped<M::Reply>,
    ) -> Reply<M> {
        let (to, reply) = oneshot::channel();
        self.step_loaded(shard, holds_replies, |loaded, at| {
            loaded.last_ticket += 1;
            let ticket = Ticket(loaded.last_ticket);
            loaded.unanswered.insert(ticket, to);
            act(&mut loaded.machine, ticket, at)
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
    pub(super) fn step(
        &self,
        shard: &Shard<E>,
        holds_replies: bool,
        act: impl FnOnce(&mut M, Milestone) -> Stepped<M::Reply>,
    ) -> Result<(), Refusal> {
        self.step_loaded(shard, holds_replies, |loaded, at| act(&mut loaded.machine, at))
    }

    fn step_loaded(
        &self,
        shard: &Shard<E>,
        holds_replies: bool,
        act: impl FnOnce(&mut Loaded<M>, Milestone) -> Stepped<M::Reply>,
    ) -> Result<(), Refusal> {
        self.check_write(Acks::Leader)?;
        let at = Milestone {
            epoch: self.epoch,
            offset: self.replica.bounds().map_err(unavailable)?.end,
        };
        let mut state = self.state.borrow_mut();
        let loaded = state.as_mut().map_err(|why| why.clone())?;
        let alarm_before = loaded.machine.wakes_at();
        let Stepped { key, batches, replies } = act(loaded, at);

        let appended = batches.into_iter().try_for_each(|it| self.replica.append_own(shard, it));
        let log = match appended.and_then(|()| Ok(self.replica.bounds()?)) {
            Ok(log) => log,
            Err(why) => {
                let refusal = if shard.is_leaving() { not_coordinator() } else { unavailable(why) };
                drop(state);
                self.enter(Err(refusal.clone()));
                return Err(refusal);
            }
        };
        match &key {
            _ if log.end == at.offset => {}
            Some(key) => _ = loaded.written_ends.insert(key.clone(), log.end),
            None => loaded.shared_end = log.end,
        }
        let own_end = key.and_then(|key| loaded.written_ends.get(&key).copied());
        let until_committed = loaded.shared_end.max(own_end.unwrap_or_default());
        for (ticket, reply) in replies {
            let to = loaded.unanswered.remove(&ticket).expect("each request is answered once");
            if holds_replies && log.high_watermark < until_committed {
                let deadline = shard.env.now() + shard.node.settings.groups.commit_timeout;
                loaded.held.push(Held { until_committed, deadline, reply, to });
                self.stir();
            } else {
                let _ = to.send(reply);
            }
        }
        if loaded.machine.wakes_at() != alarm_before {
            self.stir();
        }
        Ok(())
    }

    pub(super) async fn run(self: &Rc<Self>, shard: &Rc<Shard<E>>) {
        while self.is_current() {
            let pause = match journal::load(shard, &self.replica).await {
                Ok(machine) if self.is_current() => {
                    self.serve(shard, machine).await;
                    RETRY_AFTER
                }
                Err(error) if self.is_current() && !shard.is_leaving() => {
                    tracing::error!(
                        "the coordinator of {} does not serve: {error}",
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
    async fn serve(self: &Rc<Self>, shard: &Rc<Shard<E>>, machine: M) {
        let (last_ticket, unanswered, held, written_ends) = Default::default();
        let Ok(shared_end) = self.replica.bounds().map(|log| log.end) else { return };
        self.enter(Ok(Loaded { machine, last_ticket, unanswered, held, shared_end, written_ends }));
        if let Err(refusal) = self.step(shard, true, |it, at| it.do_chore(shard, at, Chore::Resume))
        {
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
                            (now + every, version, loaded.machine.keys());
                    }
                    let committed =
                        self.replica.bounds().map_or(Offset(0), |log| log.high_watermark);
                    loaded.machine.follow_up(self, shard, committed);
                    (loaded.release(committed, now), loaded.machine.wakes_at())
                }
                Err(_) => return,
            };
            let mut due =
                if to_sweep.is_empty() { alarm.unwrap_or(sweep_at).min(sweep_at) } else { now };
            if due <= now {
                // Nothing waits for a sweep, so it takes no room that a producer wants.
                let may_sweep =
                    self.replica.store.has_room_now() && !self.replica.store.is_disk_full();
                let stepped = self.step(shard, true, |machine, at| {
                    let chore = match alarm.filter(|at| *at <= now) {
                        Some(_) => Some(Chore::Wake),
                        None => to_sweep.pop_if(|_| may_sweep).map(Chore::Sweep),
                    };
                    chore.map(|chore| machine.do_chore(shard, at, chore)).unwrap_or_default()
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
}

impl<M: Machine> Loaded<M> {
    /// Sends what is committed or overdue. Returns when the next reply will be overdue.
    fn release(&mut self, committed: Offset, now: Duration) -> Option<Duration> {
        self.written_ends.retain(|_, end| *end > committed);
        for it in
            self.held.extract_if(.., |it| it.until_committed <= committed || it.deadline <= now)
        {
            let late = || Err(unavailable("its replicas have not stored the change in time"));
            let _ = it.to.send(if it.until_committed <= committed { it.reply } else { late() });
        }
        self.held.first().map(|it| it.deadline)
    }
}
