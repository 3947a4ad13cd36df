//! The coordinator of transactions, for one partition of `__transaction_state`.
//!
//! 1. A producer's partitions are added to its transaction before anything is written there.
//! 2. Its verdict is stored, and once that is committed it is a [`Decision`].
//! 3. The driver has each partition append the marker, and then calls [`Transactions::complete`].
//!
//! Each call leaves replies and at most one record in a [`Step`], to be treated as a group's are.

#[cfg(any(test, feature = "fuzz"))]
pub(crate) mod fuzz;
mod one;
mod record;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

pub use record::Record;

use self::one::{Call, Transaction};
use crate::batch::Marker;
use crate::group::{MAX_NAME_BYTES, Ticket};
use crate::request::{
    Milestone, TransactionAction, TransactionReply, TransactionRequest, TransactionSummary,
};
use crate::settings::TransactionSettings;
use crate::{ErrorCode, Offset, PartitionId, ProducerId, Refusal, Timestamp, quoted};

pub const TRANSACTIONS_TOPIC: &str = "__transaction_state";
/// Past this much in one partition, roughly counted, it takes no new id and no new partition.
const MAX_STATE_BYTES: usize = 128 << 20;

type Reply = Result<TransactionReply, Refusal>;

pub struct Step<'a> {
    settings: &'a TransactionSettings,
    /// The end of the log, before this step's record.
    at: Milestone,
    now: Duration,
    wall_clock: Timestamp,
    has_room: bool,
    pub record: Option<Record>,
    pub replies: Vec<(Ticket, Reply)>,
}

impl<'a> Step<'a> {
    pub fn new(
        settings: &'a TransactionSettings,
        at: Milestone,
        now: Duration,
        wall_clock: Timestamp,
    ) -> Self {
        Self { settings, at, now, wall_clock, has_room: true, record: None, replies: Vec::new() }
    }

    fn check_room(&self) -> Result<(), Refusal> {
        self.has_room.then_some(()).ok_or_else(|| {
            let message = format!(
                "this coordinator holds its limit of {} MiB: lower transactional.id.expiration.ms",
                MAX_STATE_BYTES >> 20
            );
            Refusal::new(ErrorCode::PolicyViolation, message)
        })
    }
}

/// A marker that each of the partitions is owed.
#[derive(Clone, Debug, PartialEq)]
pub struct Decision {
    pub id: String,
    pub marker: Marker,
    pub partitions: Vec<PartitionId>,
}

#[derive(Debug, Default)]
pub struct Transactions {
    by_id: BTreeMap<String, Transaction>,
    alarms: BTreeSet<(Duration, String)>,
    /// Oldest first, each with the offset up to which the log must be committed.
    decided: VecDeque<(Offset, String)>,
    size_bytes: usize,
}

impl Transactions {
    /// Takes the log's records in order. Then [`Transactions::resume`].
    pub fn replay(&mut self, Record { id, state }: Record) {
        match state {
            Some(state) => self.by_id.insert(id, Transaction::from(state)),
            None => self.by_id.remove(&id),
        };
    }

    /// Restarts time-outs, and decides again what had been decided.
    pub fn resume(&mut self, step: &mut Step<'_>) {
        self.size_bytes = self.by_id.iter().map(|(id, it)| it.size_bytes(id)).sum();
        self.ids().iter().for_each(|id| self.visit(id, step, Transaction::resume));
    }

    /// Whether to give [`Transactions::handle`] an unused id with this request.
    pub fn needs_producer_id(&self, request: &TransactionRequest) -> bool {
        match (self.by_id.get(&request.id), &request.action) {
            (None, action) => matches!(action, TransactionAction::Init { .. }),
            (Some(known), action) => known.needs_producer_id(action),
        }
    }

    /// The reply to `ticket` comes in this step or a later one.
    pub fn handle(
        &mut self,
        ticket: Ticket,
        request: TransactionRequest,
        unused_id: Option<ProducerId>,
        step: &mut Step<'_>,
    ) {
        step.has_room = self.size_bytes < MAX_STATE_BYTES;
        if let Err(refusal) = self.admit(&request, unused_id, step) {
            return step.replies.push((ticket, Err(refusal)));
        }
        let TransactionRequest { id, action } = request;
        let call = Call::new(ticket, action, unused_id, step);
        self.visit(&id, step, |transaction, step| transaction.handle(&id, call, step));
    }

    fn admit(
        &mut self,
        TransactionRequest { id, action }: &TransactionRequest,
        unused_id: Option<ProducerId>,
        step: &Step<'_>,
    ) -> Result<(), Refusal> {
        if !(1..=MAX_NAME_BYTES).contains(&id.len()) {
            let message = format!("a transactional id has 1 to {MAX_NAME_BYTES} bytes");
            return Err(Refusal::new(ErrorCode::InvalidRequest, message));
        }
        let unknown = |code| Err(Refusal::new(code, format!("{} has no producer", quoted(id))));
        let longest = step.settings.max_timeout;
        match action {
            TransactionAction::Init { timeout, .. } if timeout.is_zero() || *timeout > longest => {
                let message = format!(
                    "a transaction's time-out is from 1 ms to transaction.max.timeout.ms, {}",
                    longest.as_millis()
                );
                Err(Refusal::new(ErrorCode::InvalidTransactionTimeout, message))
            }
            _ if self.by_id.contains_key(id) => Ok(()),
            TransactionAction::Init { known, .. } => {
                step.check_room()?;
                let new = Transaction::new(unused_id.ok_or_else(one::lacks_id)?, *known);
                self.size_bytes += new.size_bytes(id);
                self.by_id.insert(id.clone(), new);
                Ok(())
            }
            TransactionAction::Describe => unknown(ErrorCode::TransactionalIdNotFound),
            _ => unknown(ErrorCode::InvalidProducerIdMapping),
        }
    }

    /// The next that has become safe to act on, with the log committed up to here.
    pub fn take_decision(&mut self, committed: Offset) -> Option<Decision> {
        let (_, id) = self.decided.pop_front_if(|(end, _)| *end <= committed)?;
        self.by_id[&id].decision(&id)
    }

    /// Every partition has committed its marker.
    pub fn complete(&mut self, decision: &Decision, step: &mut Step<'_>) {
        let Decision { id, marker, .. } = decision;
        step.has_room = self.size_bytes < MAX_STATE_BYTES;
        self.visit(id, step, |transaction, step| transaction.complete(id, marker.decided, step));
    }

    pub fn next_alarm(&self) -> Option<Duration> {
        self.alarms.first().map(|(at, _)| *at)
    }

    /// Acts on one transaction's time-outs, if any is due, and returns its id.
    pub fn wake(&mut self, step: &mut Step<'_>) -> Option<String> {
        let (_, id) = self.alarms.first().filter(|(at, _)| *at <= step.now)?.clone();
        self.visit(&id, step, Transaction::wake);
        Some(id)
    }

    /// Forgets an id that has long been unused.
    pub fn sweep(&mut self, id: &str, step: &mut Step<'_>) {
        if self.by_id.get(id).is_some_and(|it| it.has_expired(step)) {
            self.size_bytes -= self.by_id.remove(id).map_or(0, |it| it.size_bytes(id));
            step.record = Some(Record { id: id.to_owned(), state: None });
        }
    }

    pub fn ids(&self) -> Vec<String> {
        self.by_id.keys().cloned().collect()
    }

    pub fn list(&self) -> Vec<TransactionSummary> {
        self.by_id.iter().map(|(id, transaction)| transaction.summary(id)).collect()
    }

    fn visit(
        &mut self,
        id: &str,
        step: &mut Step<'_>,
        act: impl FnOnce(&mut Transaction, &mut Step<'_>),
    ) {
        let Some(transaction) = self.by_id.get_mut(id) else { return };
        let (alarm, decided) = (transaction.next_alarm(), transaction.decided());
        self.size_bytes -= transaction.size_bytes(id);
        act(transaction, step);
        self.size_bytes += transaction.size_bytes(id);
        if let Some(state) = transaction.take_change(step.wall_clock) {
            step.record = Some(Record { id: id.to_owned(), state: Some(state) });
        }
        if transaction.next_alarm() != alarm {
            alarm.inspect(|old| _ = self.alarms.remove(&(*old, id.to_owned())));
            self.alarms.extend(transaction.next_alarm().map(|new| (new, id.to_owned())));
        }
        let newly_decided = transaction.decided().filter(|new| Some(*new) != decided);
        self.decided.extend(newly_decided.map(|at| (at.offset, id.to_owned())));
    }
}
