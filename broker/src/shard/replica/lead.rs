//! The leader of one partition: it gives batches their offsets, has them shipped, and tells
//! producers and consumers when the high watermark has passed them. `Leader` in `core` has the rules.

use std::cell::{LazyCell, RefMut};
use std::collections::VecDeque;
use std::rc::{Rc, Weak};
use std::time::Duration;

use chiplog_core::batch::{BatchHeader, ValidBatch};
use chiplog_core::controller::Proposal;
use chiplog_core::metadata::{Duty, Partition, Session};
use chiplog_core::replica::{Admission, Bounds, Leader, Progress};
use chiplog_core::request::{Acks, Copying, Milestone, Produced, ProducerRef};
use chiplog_core::{BrokerId, ErrorCode, LeaderEpoch, Offset, Refusal};
use chiplog_net::pipeline::StreamId;

use super::{Replica, Role};
use crate::api::{Answer, COMMIT_PATIENCE};
use crate::replication::{News, Outflow};
use crate::runtime::{Env, within};
use crate::shard::Shard;

const IDLE_WAITERS: usize = 8;
const RETIREMENT_PATIENCE: Duration = Duration::from_secs(2);

/// A client's batch, on the shard that leads its partition.
pub(crate) struct Write {
    pub(crate) batch: ValidBatch,
    pub(crate) acks: Acks,
    pub(crate) patience: Duration,
    pub(crate) answer: Answer<Produced>,
}

struct Waiter {
    end: Offset,
    since: Duration,
    deadline: Duration,
    produced: Produced,
    answer: Answer<Produced>,
}

/// In order of arrival.
#[derive(Default)]
struct Waiters(VecDeque<Waiter>);

impl Waiters {
    /// `note` is told since when each has waited.
    fn answer_up_to(&mut self, end: Offset, mut note: impl FnMut(Duration)) {
        while let Some(waiter) = self.0.pop_front_if(|waiter| waiter.end <= end) {
            note(waiter.since);
            waiter.answer.give(Ok(waiter.produced));
        }
        if self.0.is_empty() {
            self.0.shrink_to(IDLE_WAITERS);
        }
    }

    fn fail_all(&mut self, refusal: impl Fn() -> Refusal) {
        self.0.drain(..).for_each(|waiter| waiter.answer.give(Err(refusal())));
    }

    fn fail_overdue(&mut self, now: Duration) {
        if self.0.iter().any(|waiter| now > waiter.deadline) {
            let overdue;
            (overdue, self.0) = self.0.drain(..).partition(|waiter| now > waiter.deadline);
            Self(overdue).fail_all(|| {
                Refusal::new(ErrorCode::RequestTimedOut, "a follower does not answer")
            });
        }
    }
}

/// A follower's stream.
struct Outlet<E: Env> {
    follower: Session,
    stream: StreamId,
    outflow: Weak<Outflow<E>>,
}

impl<E: Env> Outlet<E> {
    fn tell(&self, news: News) {
        self.outflow.upgrade().into_iter().for_each(|outflow| outflow.tell(self.stream, news));
    }
}

pub(super) struct Leading<E: Env> {
    pub(super) rules: Leader,
    for_sync: Waiters,
    for_commit: Waiters,
    /// At most one for each follower.
    outlets: Vec<Outlet<E>>,
}

impl<E: Env> Leading<E> {
    pub(super) fn resign(mut self, refusal: &Refusal) {
        self.for_sync.fail_all(|| refusal.clone());
        self.for_commit.fail_all(|| refusal.clone());
        self.tell_followers(News::Ended);
    }

    fn tell_followers(&self, news: News) {
        self.outlets.iter().for_each(|outlet| outlet.tell(news));
    }
}

impl<E: Env> Replica<E> {
    pub(super) fn lead(self: &Rc<Self>, shard: &Rc<Shard<E>>, partition: &Partition) {
        let Ok(log) = self.bounds() else { return };
        let max_lag = self.topic.borrow().settings.replica_lag;
        let rules = Leader::new(partition, max_lag, log.end, shard.env.now());
        let (for_sync, for_commit, outlets) = Default::default();
        self.role.replace(Role::Leader(Box::new(Leading { rules, for_sync, for_commit, outlets })));
        self.advance();
        self.review_as_leader(shard);
    }

    fn leading(&self) -> Option<RefMut<'_, Leading<E>>> {
        let leading = RefMut::filter_map(self.role.borrow_mut(), |role| match role {
            Role::Leader(leading) => Some(&mut **leading),
            _ => None,
        });
        leading.ok()
    }

    /// Asks the leader's rules, if this is the leader.
    pub(crate) fn as_leader<T>(&self, ask: impl FnOnce(&Leader) -> T) -> Result<T, Refusal> {
        self.leading().map(|leading| ask(&leading.rules)).ok_or_else(|| self.not_leader())
    }

    pub(crate) fn leads_in(&self, epoch: LeaderEpoch) -> bool {
        self.epoch.get() == epoch && self.leading().is_some()
    }

    /// Checks the sequence, assigns offsets and appends, with no await in between. `answer` is
    /// given once the batch is as safe as `acks` asks, even if it was a duplicate.
    /// A transaction's first batch here must have been `confirmed` by its coordinator.
    pub(crate) fn append(&self, shard: &Shard<E>, write: Write, confirmed: Option<Milestone>) {
        let Write { batch, acks, patience, answer } = write;
        let Some(mut leading) = self.leading() else { return answer.give(Err(self.not_leader())) };
        let (record_count, now) = (i64::from(batch.header().record_count), shard.env.now());
        let admission = self.store.admit(self.log, batch.header(), confirmed);
        let produced = match self.try_append(shard, &mut leading, (batch, admission), acks, now) {
            Ok(produced) => produced,
            Err(refusal) => return answer.give(Err(refusal)),
        };
        let (end, deadline) = (produced.base_offset + record_count, now + patience);
        self.add_waiter(&mut leading, Waiter { end, since: now, deadline, produced, answer }, acks);
    }

    /// Gives `answer` once all that has been appended is committed.
    pub(crate) fn answer_once_committed(&self, shard: &Shard<E>, answer: Answer<Produced>) {
        let (Some(mut leading), Ok(Bounds { end, .. })) = (self.leading(), self.bounds()) else {
            return answer.give(Err(self.not_leader()));
        };
        let produced = Produced { base_offset: end, append_time: None, start_offset: None };
        let since = shard.env.now();
        let deadline = since + COMMIT_PATIENCE;
        self.add_waiter(&mut leading, Waiter { end, since, deadline, produced, answer }, Acks::All);
    }

    pub(crate) fn has_open_transaction(&self, producer: ProducerRef) -> bool {
        self.store.with_transactions(self.log, |it, _| it.is_open_for(producer)).unwrap_or(false)
    }

    fn add_waiter(&self, leading: &mut Leading<E>, waiter: Waiter, acks: Acks) {
        match acks {
            Acks::All => leading.for_commit.0.push_back(waiter),
            Acks::Leader | Acks::None => leading.for_sync.0.push_back(waiter),
        }
        if !leading.rules.is_alone() {
            self.put_on_agenda();
        }
        self.bounds().into_iter().for_each(|log| self.commit(leading, log));
    }

    /// For the broker's own records. Their writer watches the high watermark itself.
    pub(crate) fn append_own(&self, shard: &Shard<E>, batch: ValidBatch) -> Result<(), Refusal> {
        let mut leading = self.leading().ok_or_else(|| self.not_leader())?;
        let admitted = (batch, Ok(Admission::Append));
        self.try_append(shard, &mut leading, admitted, Acks::Leader, shard.env.now())?;
        if !leading.rules.is_alone() {
            self.put_on_agenda();
        }
        Ok(())
    }

    fn try_append(
        &self,
        shard: &Shard<E>,
        leading: &mut Leading<E>,
        (batch, admission): (ValidBatch, Result<Admission, Refusal>),
        acks: Acks,
        now: Duration,
    ) -> Result<Produced, Refusal> {
        let log = self.store.bounds(self.log)?;
        let start_offset = Some(log.start);
        // Before any refusal that would tell the producer that nothing was stored.
        if let Ok(Admission::Duplicate { base_offset }) = admission {
            return Ok(Produced { base_offset, append_time: None, start_offset });
        }
        if shard.is_leaving() && !leading.rules.is_alone() {
            return Err(Refusal::new(ErrorCode::NotLeaderOrFollower, "the broker is stopping"));
        }
        leading.rules.check_write(acks)?;
        admission?;
        let base_offset = log.end;
        let use_append_time = self.topic.borrow().settings.use_append_time;
        let append_time = use_append_time.then(|| shard.env.wall_clock());
        let BatchHeader { record_count, size_bytes, .. } = *batch.header();
        let placed = batch.place(base_offset, self.epoch.get(), append_time);
        self.store.append(self.log, placed, self.rolling())?;
        self.meters.records_in.add(record_count as usize);
        self.meters.bytes_in.add(size_bytes);
        leading.rules.note_append(base_offset, now);
        leading.tell_followers(News::Records);
        Ok(Produced { base_offset, append_time, start_offset })
    }

    /// Moves the high watermark as far as it may go, and answers whoever was waiting for that.
    pub(super) fn commit(&self, leading: &mut Leading<E>, log: Bounds) {
        let Leading { rules, for_sync, for_commit, .. } = leading;
        let high_watermark = rules.commit(log);
        for_sync.answer_up_to(log.durable_end, |_| {});
        let now = LazyCell::new(|| self.meters.env.now());
        for_commit.answer_up_to(high_watermark, |since| {
            self.meters.commit_lag.borrow_mut().record(*now - since)
        });
        if rules.is_below_minimum() {
            let refusal = || rules.too_few_replicas(ErrorCode::NotEnoughReplicasAfterAppend);
            for_commit.fail_all(refusal);
        }
        if high_watermark > log.high_watermark {
            self.store.commit(self.log, high_watermark);
            self.watchers.tell(self.id);
            leading.tell_followers(News::Marks);
        }
    }

    pub(super) fn review_as_leader(&self, shard: &Shard<E>) {
        let (Some(mut leading), Ok(log)) = (self.leading(), self.bounds()) else { return };
        let now = shard.env.now();
        if leading.rules.review(log, now, |broker| shard.live_epoch(broker)) {
            self.agenda.petition(self.id);
        }
        self.commit(&mut leading, log);
        leading.for_commit.fail_overdue(now);
        if leading.rules.is_restless(log) || !leading.for_commit.0.is_empty() {
            self.put_on_agenda();
        }
    }

    pub(in crate::shard) fn proposal(&self) -> Option<Proposal> {
        let (version, wish) = self.leading()?.rules.proposal()?;
        Some(Proposal { partition: self.id, version, wish })
    }

    pub(in crate::shard) fn hand_over_to_preferred(&self, shard: &Shard<E>) {
        let topic = self.topic.borrow().clone();
        let Partition { replicas, moving, .. } = topic.partition(self.id);
        if moving.is_none() && shard.topics.borrow().latest.duty(replicas[0]) == Duty::Serving {
            self.hand_over(shard, replicas[0]);
        }
    }

    pub(super) fn hand_over(&self, shard: &Shard<E>, to: BrokerId) {
        if let (Some(mut leading), Ok(log)) = (self.leading(), self.bounds()) {
            leading.rules.hand_over(to, log, shard.env.now());
        }
        self.review_as_leader(shard);
    }

    /// Ends it, and returns whether it could. A leader first gets a new epoch for its successor,
    /// which would not know what this one has proposed or promised.
    pub(in crate::shard) async fn retire(&self, shard: &Shard<E>) -> bool {
        self.is_retiring.set(true);
        if let (Some(mut leading), Ok(log)) = (self.leading(), self.bounds()) {
            leading.rules.pass_on(shard.node.settings.node_id, log, shard.env.now());
        }
        self.review_as_leader(shard);
        let resigned = shard.await_metadata(|| self.leading().is_none());
        within(&shard.env, RETIREMENT_PATIENCE, resigned).await;
        self.is_retiring.set(self.leading().is_none());
        if self.is_retiring.get() {
            self.end(&Refusal::new(
                ErrorCode::NotLeaderOrFollower,
                "the replica is changing disks",
            ));
        }
        self.is_retiring.get()
    }

    /// How far its move has come, if it has one and leads.
    pub(in crate::shard) fn copying(&self) -> Option<Copying> {
        let (topic, log) = (self.topic.borrow(), self.bounds().ok()?);
        let partition = topic.partition(self.id);
        let (course, leading) = (partition.moving.as_ref()?, self.leading()?);
        let arriving = course.to.iter().filter(|id| partition.is_arriving(**id));
        let least = arriving.map(|id| leading.rules.durable_end_of(*id).unwrap_or_default()).min();
        let lacking = log.end - least.unwrap_or(log.end).clamp(log.start, log.end);
        let share = 1.0 - lacking as f64 / (log.end - log.start).max(1) as f64;
        let size_bytes = self.store.size_bytes(self.log).ok()?;
        Some(Copying { copied_bytes: (size_bytes as f64 * share) as u64, size_bytes })
    }

    pub(super) fn give_way(&self, unreadable: Offset, is_trusted: impl Fn(BrokerId) -> bool) {
        if let Some(mut leading) = self.leading() {
            leading.rules.give_way(unreadable, is_trusted);
            self.agenda.petition(self.id);
        }
    }

    /// Returns the new start, once every replica that could be elected has it on disk.
    pub(crate) async fn trim(
        &self,
        shard: &Shard<E>,
        before: Option<Offset>,
    ) -> Result<Offset, Refusal> {
        let (epoch, log) = (self.epoch.get(), self.bounds()?);
        self.as_leader(|_| ())?;
        if before.is_none_or(|before| before > log.high_watermark) {
            self.check_high_watermark_is_known()?;
        }
        let start = self.store.trim(self.log, before.unwrap_or(log.high_watermark)).await?;
        self.announce_marks();
        let judge = |rules: &Leader| match rules.has_trimmed_everywhere(start) {
            true => Some(Ok(start)),
            false => (rules.is_below_minimum())
                .then(|| Err(rules.too_few_replicas(ErrorCode::NotEnoughReplicasAfterAppend))),
        };
        let outcome = || match self.as_leader(judge) {
            Ok(outcome) if self.epoch.get() == epoch => outcome,
            _ => Some(Err(self.not_leader())),
        };
        let trimmed =
            within(&shard.env, COMMIT_PATIENCE, self.agenda.followers_trimmed.until(outcome));
        let timed_out =
            || Refusal::new(ErrorCode::RequestTimedOut, "a follower has not trimmed yet");
        trimmed.await.ok_or_else(timed_out)?
    }

    pub(in crate::shard) fn announce_marks(&self) {
        self.leading().into_iter().for_each(|leading| leading.tell_followers(News::Marks));
    }

    /// Makes `stream` the follower's only one. Returns false if it is not the newest.
    pub(crate) fn open_outlet(
        &self,
        follower: Session,
        stream: StreamId,
        outflow: Weak<Outflow<E>>,
    ) -> bool {
        let Some(mut leading) = self.leading() else { return false };
        let Leading { rules, outlets, .. } = &mut *leading;
        let old = outlets.iter().position(|outlet| outlet.follower.broker == follower.broker);
        let is_newer = |old: &Outlet<E>| (follower, stream) > (old.follower, old.stream);
        if !rules.has_follower(follower.broker) || old.is_some_and(|old| !is_newer(&outlets[old])) {
            return false;
        }
        old.into_iter().for_each(|old| outlets.swap_remove(old).tell(News::Ended));
        outlets.push(Outlet { follower, stream, outflow });
        rules.note_connection(follower.broker, true);
        self.put_on_agenda();
        true
    }

    /// Only for a stream that is still open.
    pub(crate) fn close_outlet(&self, follower: BrokerId) {
        let Some(mut leading) = self.leading() else { return };
        leading.outlets.retain(|outlet| outlet.follower.broker != follower);
        leading.rules.note_connection(follower, false);
    }

    pub(crate) fn note_progress(&self, shard: &Shard<E>, from: Session, progress: Progress) {
        let (Some(mut leading), Ok(log)) = (self.leading(), self.bounds()) else { return };
        leading.rules.note_progress(from, progress);
        self.agenda.followers_trimmed.notify();
        self.commit(&mut leading, log);
        if leading.rules.awaits_progress() {
            drop(leading);
            self.review_as_leader(shard);
        }
    }
}
