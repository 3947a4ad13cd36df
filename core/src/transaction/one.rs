//! One transactional id: who holds it, and its transaction.

use std::collections::BTreeSet;
use std::time::Duration;

use super::record::{Phase, State};
use super::{Decision, Step};
use crate::batch::Marker;
use crate::group::Ticket;
use crate::request::{
    Flow, Milestone, ProducerRef, TransactionAction, TransactionReply, TransactionSummary, Verdict,
};
use crate::{ErrorCode, PartitionId, ProducerId, Refusal, Timestamp};

/// The one after it is kept for markers.
const LAST_EPOCH: i16 = i16::MAX - 1;
const MAX_PARTITIONS: usize = 100_000;
/// A request that comes while markers are being written waits so long for them.
const PATIENCE: Duration = Duration::from_secs(3);
const MAX_WAITING: usize = 256;
/// What an id, and each of its partitions, is taken to need.
const ID_BYTES: usize = 512;
const PARTITION_BYTES: usize = 16;

/// `None` if the request must wait for the markers.
type Outcome = Result<Option<TransactionReply>, Refusal>;

#[derive(Debug)]
pub(super) struct Call {
    ticket: Ticket,
    action: TransactionAction,
    unused_id: Option<ProducerId>,
    gives_up_at: Duration,
}

impl Call {
    pub(super) fn new(
        ticket: Ticket,
        action: TransactionAction,
        unused_id: Option<ProducerId>,
        step: &Step<'_>,
    ) -> Self {
        Self { ticket, action, unused_id, gives_up_at: step.now + PATIENCE }
    }
}

#[derive(Debug)]
pub(super) struct Transaction {
    state: State,
    is_changed: bool,
    /// Nobody has been told its first epoch.
    is_new: bool,
    /// While it is open.
    times_out_at: Option<Duration>,
    /// While it is ending.
    decided: Option<Milestone>,
    /// Oldest first.
    waiting: Vec<Call>,
}

impl From<State> for Transaction {
    fn from(state: State) -> Self {
        let (is_changed, is_new, times_out_at, decided, waiting) = Default::default();
        Self { state, is_changed, is_new, times_out_at, decided, waiting }
    }
}

pub(super) fn lacks_id() -> Refusal {
    Refusal::new(ErrorCode::CoordinatorLoadInProgress, "the coordinator needs a new producer id")
}

fn still_ending() -> Refusal {
    let message = "the last transaction's markers have not all been written";
    Refusal::new(ErrorCode::ConcurrentTransactions, message)
}

fn wrong_state(message: &str) -> Refusal {
    Refusal::new(ErrorCode::InvalidTransactionState, message)
}

impl Transaction {
    /// A producer whose id has expired may come back as `previous`.
    pub(super) fn new(id: ProducerId, previous: Option<ProducerRef>) -> Self {
        let (timeout, partitions, began, changed) = Default::default();
        let (current, phase) = (ProducerRef { id, epoch: 0 }, Phase::Idle(None));
        let state = State { current, previous, timeout, phase, partitions, began, changed };
        Self { is_new: true, ..state.into() }
    }

    pub(super) fn needs_producer_id(&self, action: &TransactionAction) -> bool {
        self.state.current.epoch >= LAST_EPOCH
            && matches!(action, TransactionAction::Init { .. } | TransactionAction::End { .. })
    }

    pub(super) fn handle(&mut self, id: &str, call: Call, step: &mut Step<'_>) {
        let outcome = match &call.action {
            action if self.needs_producer_id(action) && call.unused_id.is_none() => Err(lacks_id()),
            TransactionAction::Init { timeout, known } => {
                self.init(*timeout, *known, call.unused_id, step)
            }
            TransactionAction::Add { producer, partitions } => {
                self.add(*producer, partitions, step)
            }
            TransactionAction::Check { producer, partitions } => {
                self.check(*producer, partitions, step)
            }
            TransactionAction::End { producer, verdict, flow } => {
                self.end((*producer, *verdict, *flow), call.unused_id, step)
            }
            TransactionAction::Describe => {
                Ok(Some(TransactionReply::Described(self.summary(id), self.partitions())))
            }
        };
        match outcome.transpose() {
            Some(reply) => step.replies.push((call.ticket, reply)),
            None if self.waiting.len() < MAX_WAITING => self.waiting.push(call),
            None => step.replies.push((call.ticket, Err(still_ending()))),
        }
    }

    fn init(
        &mut self,
        timeout: Duration,
        known: Option<ProducerRef>,
        unused_id: Option<ProducerId>,
        step: &Step<'_>,
    ) -> Outcome {
        let is_retry = known.is_some() && known == self.state.previous;
        known.filter(|_| !is_retry).map_or(Ok(()), |known| self.check_holder(known))?;
        match self.state.phase {
            Phase::Ending(..) => return Ok(None),
            Phase::Open => {
                self.raise_epoch(known);
                self.decide(Verdict::Abort, step);
                return Ok(None);
            }
            Phase::Idle(_) if std::mem::take(&mut self.is_new) || is_retry => {}
            Phase::Idle(_) => self.raise_epoch(known),
        }
        (self.state.phase, self.state.timeout, self.is_changed) =
            (Phase::Idle(None), timeout, true);
        self.hand_out(unused_id)
    }

    fn add(&mut self, producer: ProducerRef, wanted: &[PartitionId], step: &Step<'_>) -> Outcome {
        self.check_holder(producer)?;
        if let Phase::Ending(..) = self.state.phase {
            return Ok(None);
        }
        let new: BTreeSet<_> = wanted.iter().filter(|id| !self.has(**id)).collect();
        if self.partition_count() + new.len() > MAX_PARTITIONS {
            let message = format!("a transaction may have {MAX_PARTITIONS} partitions");
            return Err(Refusal::new(ErrorCode::PolicyViolation, message));
        }
        if !new.is_empty() {
            step.check_room()?;
            if self.state.phase != Phase::Open {
                let State { phase, began, previous, timeout, .. } = &mut self.state;
                (*phase, *began, *previous) = (Phase::Open, step.wall_clock, None);
                self.times_out_at = Some(step.now + *timeout);
            }
            for id in new {
                self.state.partitions.entry(id.topic).or_default().insert(id.index);
            }
            self.is_changed = true;
        }
        Ok(Some(TransactionReply::Confirmed(step.at)))
    }

    fn check(&self, producer: ProducerRef, wanted: &[PartitionId], step: &Step<'_>) -> Outcome {
        self.check_holder(producer)?;
        match self.state.phase == Phase::Open && wanted.iter().all(|id| self.has(*id)) {
            true => Ok(Some(TransactionReply::Confirmed(step.at))),
            false => Err(wrong_state("the partition is not in an open transaction")),
        }
    }

    fn end(
        &mut self,
        (producer, verdict, flow): (ProducerRef, Verdict, Flow),
        unused_id: Option<ProducerId>,
        step: &Step<'_>,
    ) -> Outcome {
        let State { current, previous, phase, .. } = self.state;
        let ended_as =
            if flow == Flow::Explicit && producer == current { Some(current) } else { previous };
        let is_retry = ended_as == Some(producer)
            && matches!(phase, Phase::Idle(Some(last)) | Phase::Ending(last, _) if last == verdict);
        if is_retry {
            return self.hand_out(unused_id);
        }
        self.check_holder(producer)?;
        match (phase, verdict, flow) {
            (Phase::Ending(..), _, Flow::Implicit) => return Ok(None),
            (Phase::Open, _, Flow::Explicit) => self.decide(verdict, step),
            (Phase::Open, _, Flow::Implicit) => {
                self.raise_epoch(Some(producer));
                self.decide(verdict, step);
            }
            // A write may be on its way, and must not open a transaction when it arrives.
            (Phase::Idle(_), Verdict::Abort, Flow::Implicit) => {
                self.raise_epoch(Some(producer));
                self.state.phase = Phase::Idle(Some(verdict));
            }
            _ => return Err(wrong_state("no transaction is open")),
        }
        self.hand_out(unused_id)
    }

    fn check_holder(&self, producer: ProducerRef) -> Result<(), Refusal> {
        let State { current, previous, .. } = self.state;
        let (code, message) = match producer {
            _ if producer == current => return Ok(()),
            _ if Some(producer) == previous => {
                (ErrorCode::ProducerFenced, "the transaction has ended, or has timed out")
            }
            ProducerRef { id, .. } if id == current.id => {
                (ErrorCode::ProducerFenced, "another producer has taken the transactional id")
            }
            _ => (ErrorCode::InvalidProducerIdMapping, "the transactional id has another producer"),
        };
        Err(Refusal::new(code, message))
    }

    /// Only `previous` can learn the new one.
    fn raise_epoch(&mut self, previous: Option<ProducerRef>) {
        self.state.current.epoch = self.state.current.epoch.saturating_add(1);
        (self.state.previous, self.is_changed) = (previous, true);
    }

    fn hand_out(&mut self, unused_id: Option<ProducerId>) -> Outcome {
        if self.state.current.epoch > LAST_EPOCH {
            self.state.current = ProducerRef { id: unused_id.ok_or_else(lacks_id)?, epoch: 0 };
            self.is_changed = true;
        }
        Ok(Some(TransactionReply::Producer(self.state.current)))
    }

    /// It comes after every confirmation so far, and before none that follows.
    fn decide(&mut self, verdict: Verdict, step: &Step<'_>) {
        (self.state.phase, self.is_changed) = (Phase::Ending(verdict, self.state.current), true);
        (self.times_out_at, self.decided) =
            (None, Some(Milestone { offset: step.at.offset + 1, ..step.at }));
    }

    pub(super) fn decided(&self) -> Option<Milestone> {
        self.decided
    }

    pub(super) fn decision(&self, id: &str) -> Option<Decision> {
        let Phase::Ending(verdict, producer) = self.state.phase else { return None };
        let marker = Marker { producer, verdict, decided: self.decided? };
        Some(Decision { id: id.to_owned(), marker, partitions: self.partitions() })
    }

    pub(super) fn complete(&mut self, id: &str, decided: Milestone, step: &mut Step<'_>) {
        if let Phase::Ending(verdict, _) = self.state.phase
            && self.decided.take_if(|own| *own == decided).is_some()
        {
            (self.state.phase, self.is_changed) = (Phase::Idle(Some(verdict)), true);
            self.state.partitions.clear();
            std::mem::take(&mut self.waiting).into_iter().for_each(|it| self.handle(id, it, step));
        }
    }

    pub(super) fn resume(&mut self, step: &mut Step<'_>) {
        let State { phase, began, timeout, .. } = self.state;
        let age = Duration::from_millis(step.wall_clock.millis_since(began).max(0) as u64);
        match phase {
            Phase::Idle(_) => {}
            Phase::Open => {
                self.times_out_at = Some(step.now.saturating_add(timeout.saturating_sub(age)))
            }
            Phase::Ending(..) => self.decided = Some(step.at),
        }
    }

    pub(super) fn next_alarm(&self) -> Option<Duration> {
        self.times_out_at.or(self.waiting.first().map(|call| call.gives_up_at))
    }

    pub(super) fn wake(&mut self, step: &mut Step<'_>) {
        if self.times_out_at.is_some_and(|at| at <= step.now) {
            self.raise_epoch(Some(self.state.current));
            self.decide(Verdict::Abort, step);
        }
        let overdue = self.waiting.extract_if(.., |call| call.gives_up_at <= step.now);
        step.replies.extend(overdue.map(|call| (call.ticket, Err(still_ending()))));
    }

    pub(super) fn has_expired(&self, step: &Step<'_>) -> bool {
        matches!(self.state.phase, Phase::Idle(_))
            && step.wall_clock.millis_since(self.state.changed) >= step.settings.id_expiry_ms
    }

    /// What is to be stored, if it has changed.
    pub(super) fn take_change(&mut self, now: Timestamp) -> Option<State> {
        std::mem::take(&mut self.is_changed).then(|| {
            self.state.changed = now;
            self.state.clone()
        })
    }

    fn has(&self, id: PartitionId) -> bool {
        self.state.partitions.get(&id.topic).is_some_and(|indexes| indexes.contains(&id.index))
    }

    fn partition_count(&self) -> usize {
        self.state.partitions.values().map(BTreeSet::len).sum()
    }

    fn partitions(&self) -> Vec<PartitionId> {
        let all = self.state.partitions.iter().flat_map(|(&topic, indexes)| {
            indexes.iter().map(move |&index| PartitionId { topic, index })
        });
        all.collect()
    }

    pub(super) fn size_bytes(&self, id: &str) -> usize {
        ID_BYTES + id.len() + PARTITION_BYTES * self.partition_count()
    }

    pub(super) fn summary(&self, id: &str) -> TransactionSummary {
        let State { current: producer, timeout, phase, began, .. } = self.state;
        let state = match phase {
            Phase::Idle(None) => "Empty",
            Phase::Open => "Ongoing",
            Phase::Ending(Verdict::Commit, _) => "PrepareCommit",
            Phase::Ending(Verdict::Abort, _) => "PrepareAbort",
            Phase::Idle(Some(Verdict::Commit)) => "CompleteCommit",
            Phase::Idle(Some(Verdict::Abort)) => "CompleteAbort",
        };
        let began = (!matches!(phase, Phase::Idle(_))).then_some(began);
        TransactionSummary { id: id.to_owned(), producer, state, timeout, began }
    }
}
