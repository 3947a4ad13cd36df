//! A partition's leader, for one epoch: how far it may commit, and whom it wants in the ISR.
//!
//! Only the controller changes the ISR. Until the metadata shows what became of a proposal, the
//! leader waits for every replica that may be in it: the old members and the proposed ones.

use std::time::Duration;

use super::Bounds;
use super::lag::AppendTimes;
use crate::controller::Wish;
use crate::metadata::{Partition, Session};
use crate::request::Acks;
use crate::{BrokerEpoch, BrokerId, ErrorCode, Offset, PartitionVersion, Refusal};

/// A follower that is this close behind is waited for, or it might never reach a moving mark.
const NEARLY_CAUGHT_UP: Duration = Duration::from_millis(500);
/// Writes go on after this long, even if a hand-over has not happened. It outlasts the election of
/// a controller, which may still grant one that was proposed.
const HAND_OVER_PATIENCE: Duration = Duration::from_secs(3);
/// Between two hand-overs that the controller has asked for, so that writes mostly go on.
const HAND_OVER_REST: Duration = Duration::from_secs(15);
/// Well above the pause of a follower that has trouble of its own.
const CUT_OFF_AFTER: Duration = Duration::from_secs(5);

/// What a follower has on disk, of a log that is known to be a prefix of the leader's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Progress {
    pub start: Offset,
    pub durable_end: Offset,
    pub compacted_to: Offset,
}

#[derive(Debug)]
struct Follower {
    id: BrokerId,
    in_isr: bool,
    is_eligible: bool,
    is_mending: bool,
    /// The controller would not admit it.
    is_set_aside: bool,
    connected: bool,
    progress: Option<(BrokerEpoch, Progress)>,
    /// Outside the ISR: an end that the log had, and when.
    chasing: Option<(Offset, Duration)>,
    /// Outside the ISR: until when it holds the high watermark back.
    awaited_until: Option<Duration>,
}

impl Follower {
    fn new(id: BrokerId) -> Self {
        Self {
            id,
            in_isr: false,
            is_eligible: false,
            is_mending: false,
            is_set_aside: false,
            connected: false,
            progress: None,
            chasing: None,
            awaited_until: None,
        }
    }

    fn durable_end(&self) -> Option<Offset> {
        self.progress.map(|(_, progress)| progress.durable_end)
    }

    fn start(&self) -> Option<Offset> {
        self.progress.map(|(_, progress)| progress.start)
    }

    /// It is outside the ISR, and will be proposed once it has caught up.
    fn is_applying(&self) -> bool {
        self.connected && !self.in_isr && !self.is_set_aside
    }

    fn session(&self) -> Option<Session> {
        self.progress.map(|(epoch, _)| Session { broker: self.id, epoch })
    }
}

#[derive(Debug)]
pub struct Leader {
    version: PartitionVersion,
    min_isr: usize,
    max_lag: Duration,
    /// Anything below may have been committed by an earlier leader.
    epoch_start: Offset,
    followers: Vec<Follower>,
    append_times: AppendTimes,
    wish: Option<Wish>,
    /// To whom, and since when. Meanwhile nothing is appended.
    handing_over: Option<(BrokerId, Duration)>,
    /// The successor that the controller wants, and when to try that next.
    asked_for: Option<(BrokerId, Duration)>,
    must_hand_over: bool,
    /// Since when no follower has been connected.
    unreached_since: Option<Duration>,
    /// Below the minimum, while a follower that could take over is live.
    may_be_cut_off: bool,
}

impl Leader {
    pub fn new(partition: &Partition, max_lag: Duration, log_end: Offset, now: Duration) -> Self {
        let mut leader = Self {
            version: partition.version,
            min_isr: 1,
            max_lag,
            epoch_start: log_end,
            followers: Vec::with_capacity(partition.replicas.len() - 1),
            append_times: AppendTimes::new(now),
            wish: None,
            handing_over: None,
            asked_for: partition.roles.successor.map(|to| (to, now)),
            must_hand_over: false,
            unreached_since: None,
            may_be_cut_off: false,
        };
        leader.update(partition, max_lag);
        leader
    }

    /// Takes newer metadata of the same epoch, in which replicas come but do not go.
    pub fn update(&mut self, partition: &Partition, max_lag: Duration) {
        if partition.version != self.version {
            (self.version, self.wish, self.handing_over) = (partition.version, None, None);
            self.asked_for = partition.roles.successor.map(|to| (to, Duration::ZERO));
        }
        self.must_hand_over = partition.roles.must_hand_over;
        for &id in &partition.replicas {
            if Some(id) != partition.roles.leader && !self.has_follower(id) {
                self.followers.push(Follower::new(id));
            }
        }
        (self.min_isr, self.max_lag) = (partition.roles.min_isr.into(), max_lag);
        for follower in &mut self.followers {
            follower.in_isr = partition.roles.isr.contains(&follower.id);
            follower.is_eligible = partition.roles.eligible.contains(&follower.id);
            follower.is_mending = partition.roles.mending.contains(&follower.id);
            follower.is_set_aside = partition.roles.is_set_aside(follower.id);
        }
    }

    fn isr_followers(&self) -> impl Iterator<Item = &Follower> {
        self.followers.iter().filter(|follower| follower.in_isr)
    }

    fn follower_mut(&mut self, id: BrokerId) -> Option<&mut Follower> {
        self.followers.iter_mut().find(|follower| follower.id == id)
    }

    pub fn is_alone(&self) -> bool {
        self.followers.is_empty()
    }

    pub fn has_follower(&self, id: BrokerId) -> bool {
        self.followers.iter().any(|follower| follower.id == id)
    }

    pub fn durable_end_of(&self, id: BrokerId) -> Option<Offset> {
        self.followers.iter().find(|follower| follower.id == id)?.durable_end()
    }

    pub fn is_below_minimum(&self) -> bool {
        1 + self.isr_followers().count() < self.min_isr
    }

    /// Whether commits wait for that follower, now or once it has caught up.
    pub fn depends_on(&self, id: BrokerId) -> bool {
        self.is_below_minimum() || self.followers.iter().any(|f| f.id == id && self.counts(f))
    }

    fn counts(&self, follower: &Follower) -> bool {
        let is_proposed = |sessions: &[Session]| sessions.iter().any(|s| s.broker == follower.id);
        follower.in_isr
            || follower.awaited_until.is_some()
            || matches!(&self.wish, Some(Wish::Admit(sessions)) if is_proposed(sessions))
    }

    /// Until then, an earlier leader may have shown readers a higher one.
    pub fn knows_the_high_watermark(&self, log: Bounds) -> bool {
        log.high_watermark >= self.epoch_start
    }

    pub fn check_write(&self, acks: Acks) -> Result<(), Refusal> {
        if self.handing_over.is_some() {
            Err(Refusal::new(ErrorCode::NotLeaderOrFollower, "the leader is handing over"))
        } else if acks == Acks::All && self.is_below_minimum() {
            Err(self.too_few_replicas(ErrorCode::NotEnoughReplicas))
        } else {
            Ok(())
        }
    }

    pub fn too_few_replicas(&self, code: ErrorCode) -> Refusal {
        let (has, needs) = (1 + self.isr_followers().count(), self.min_isr);
        Refusal::new(code, format!("{has} replica(s) in sync, and min.insync.replicas is {needs}"))
    }

    pub fn note_append(&mut self, base_offset: Offset, now: Duration) {
        if !self.is_alone() {
            self.append_times.note(base_offset, now, self.max_lag);
        }
    }

    pub fn note_connection(&mut self, id: BrokerId, connected: bool) {
        self.unreached_since.take_if(|_| connected);
        self.follower_mut(id).into_iter().for_each(|follower| follower.connected = connected);
    }

    /// A broker's earlier runs say nothing about what it holds now.
    pub fn note_progress(&mut self, from: Session, new: Progress) {
        let Some(follower) = self.follower_mut(from.broker) else { return };
        match &mut follower.progress {
            Some((epoch, _)) if *epoch > from.epoch => {}
            Some((epoch, known)) if *epoch == from.epoch => {
                known.start = known.start.max(new.start);
                known.durable_end = known.durable_end.max(new.durable_end);
                known.compacted_to = new.compacted_to;
            }
            progress => *progress = Some((from.epoch, new)),
        }
    }

    /// The new high watermark.
    pub fn commit(&mut self, log: Bounds) -> Offset {
        let ends = self.followers.iter().filter(|f| self.counts(f)).map(Follower::durable_end);
        let everywhere = ends.fold(Some(log.durable_end), Option::min);
        let reached = everywhere.filter(|_| !self.is_below_minimum());
        let high_watermark = reached.map_or(log.high_watermark, |end| end.max(log.high_watermark));
        self.append_times.forget_below(high_watermark);
        high_watermark
    }

    /// Whether any member of the ISR could take over with nothing lost, even at `acks=1`.
    pub fn is_drained(&self, log: Bounds) -> bool {
        let mut counted = self.followers.iter().filter(|follower| self.counts(follower));
        log.durable_end == log.end && counted.all(|f| f.durable_end() == Some(log.end))
    }

    /// Whether no replica that could be elected still has records before `start`.
    pub fn has_trimmed_everywhere(&self, start: Offset) -> bool {
        let mut members = self.followers.iter().filter(|f| self.counts(f) || f.is_eligible);
        members.all(|follower| follower.start() >= Some(start))
    }

    /// How far every replica has compacted, in the ISR or not. One that is away may hold the very
    /// record that a tombstone deletes, and must still find that tombstone when it returns.
    pub fn compacted_everywhere(&self, own: Offset) -> Offset {
        let theirs = |f: &Follower| f.progress.map_or(Offset(0), |(_, known)| known.compacted_to);
        self.followers.iter().map(theirs).fold(own, Offset::min)
    }

    /// Stops writes, lets the ISR catch up, and then proposes `to`, if that is in sync.
    pub fn hand_over(&mut self, to: BrokerId, log: Bounds, now: Duration) {
        if self.isr_followers().any(|f| f.id == to && !f.is_mending) {
            self.pass_on(to, log, now);
        }
    }

    /// The same for any `to`. The leader itself thus gets a new epoch.
    pub fn pass_on(&mut self, to: BrokerId, log: Bounds, now: Duration) {
        let is_close = |f: &Follower| f.connected && self.lag(f, log, now) < NEARLY_CAUGHT_UP;
        if self.isr_followers().all(is_close) {
            self.handing_over.get_or_insert((to, now));
        }
    }

    /// Proposes the trusted follower that has the most, if that ends at or before `unreadable`.
    pub fn give_way(&mut self, unreadable: Offset, is_trusted: impl Fn(BrokerId) -> bool) {
        let trusted = self.followers.iter().filter(|follower| is_trusted(follower.id));
        let best = trusted.filter_map(|f| Some((f.durable_end()?, f.id))).max();
        if let Some((_, to)) = best.filter(|(end, _)| *end <= unreadable) {
            self.wish.get_or_insert(Wish::GiveWay(to));
        }
    }

    /// What to ask the controller, again and again until the partition's version moves on.
    pub fn proposal(&self) -> Option<(PartitionVersion, Wish)> {
        Some((self.version, self.wish.clone()?))
    }

    /// Whether [`Leader::review`] could do something once time has passed.
    pub fn is_restless(&self, log: Bounds) -> bool {
        let is_restless = |f: &Follower| match f.in_isr {
            true => f.durable_end() != Some(log.end),
            false => f.is_applying() || f.awaited_until.is_some(),
        };
        self.handing_over.or(self.asked_for).is_some()
            || self.may_be_cut_off
            || self.followers.iter().any(is_restless)
    }

    /// Whether progress from a follower could make [`Leader::review`] do something.
    pub fn awaits_progress(&self) -> bool {
        self.handing_over.is_some() || self.followers.iter().any(Follower::is_applying)
    }

    /// Returns whether there is a new proposal. `live_epoch` is what the metadata says of a broker.
    pub fn review(
        &mut self,
        log: Bounds,
        now: Duration,
        live_epoch: impl Fn(BrokerId) -> Option<BrokerEpoch>,
    ) -> bool {
        let is_live = |session: Session| live_epoch(session.broker) == Some(session.epoch);
        self.may_be_cut_off =
            self.followers.iter().any(|f| f.is_eligible && live_epoch(f.id).is_some());
        if !self.followers.iter().any(|follower| follower.connected) {
            self.unreached_since.get_or_insert(now);
        }
        self.handing_over.take_if(|(_, since)| now - *since > HAND_OVER_PATIENCE);
        if let Some((to, _)) = self.asked_for.filter(|(_, due)| now >= *due) {
            self.hand_over(to, log, now);
            let rest = if self.handing_over.is_some() { HAND_OVER_REST } else { Duration::ZERO };
            self.asked_for = self.must_hand_over.then_some((to, now + rest));
        }
        for follower in &mut self.followers {
            follower.awaited_until.take_if(|until| now >= *until || follower.in_isr);
            if follower.is_applying() && follower.session().is_some_and(is_live) {
                follower.chase(log, now);
            }
        }
        if self.wish.is_some() {
            return false;
        }
        self.wish = (self.laggards(log, now))
            .or_else(|| self.newcomers(log, now, is_live))
            .or_else(|| self.successor(log))
            .or_else(|| self.step_down(now));
        self.wish.is_some()
    }

    fn lag(&self, follower: &Follower, log: Bounds, now: Duration) -> Duration {
        match follower.durable_end() {
            Some(end) if end >= log.end => Duration::ZERO,
            end => self.append_times.age(end, now),
        }
    }

    fn laggards(&self, log: Bounds, now: Duration) -> Option<Wish> {
        let late = self.isr_followers().filter(|f| self.lag(f, log, now) > self.max_lag);
        let late: Vec<_> = late.map(|follower| follower.id).collect();
        (!late.is_empty()).then_some(Wish::Drop(late))
    }

    fn newcomers(
        &self,
        log: Bounds,
        now: Duration,
        is_live: impl Fn(Session) -> bool,
    ) -> Option<Wish> {
        let has_caught_up = |f: &&Follower| {
            f.durable_end() >= Some(log.high_watermark.max(self.epoch_start))
                && f.start() >= Some(log.start)
                && self.lag(f, log, now) <= self.max_lag / 2
        };
        let outside = self.followers.iter().filter(|follower| follower.is_applying());
        let sessions = outside.filter(has_caught_up).filter_map(Follower::session);
        let sessions: Vec<_> = sessions.filter(|session| is_live(*session)).collect();
        (!sessions.is_empty()).then_some(Wish::Admit(sessions))
    }

    /// If the controller refuses, it asks again after as long a time.
    fn step_down(&mut self, now: Duration) -> Option<Wish> {
        let is_due = |since: &mut Duration| self.may_be_cut_off && now - *since > CUT_OFF_AFTER;
        self.unreached_since.take_if(is_due).map(|_| Wish::StepDown)
    }

    fn successor(&self, log: Bounds) -> Option<Wish> {
        self.handing_over.filter(|_| self.is_drained(log)).map(|(to, _)| Wish::HandOver(to))
    }
}

impl Follower {
    /// Has commits wait for it a moment, once it reaches an end that the log had only just now.
    fn chase(&mut self, log: Bounds, now: Duration) {
        match self.chasing {
            Some((end, _)) if self.durable_end() < Some(end) => return,
            Some((_, since))
                if now - since < NEARLY_CAUGHT_UP
                    && self.durable_end() < Some(log.high_watermark) =>
            {
                self.awaited_until.get_or_insert(now + NEARLY_CAUGHT_UP);
            }
            _ => {}
        }
        self.chasing = Some((log.end, now));
    }
}
