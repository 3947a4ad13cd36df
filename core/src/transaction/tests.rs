use ErrorCode::*;
use Flow::{Explicit, Implicit};
use Verdict::{Abort, Commit};

use super::*;
use crate::request::{Flow, ProducerRef, Verdict};
use crate::settings::BrokerSettings;
use crate::{LeaderEpoch, TopicId};

const TIMEOUT: Duration = Duration::from_secs(60);

/// A coordinator of the id `x`, with its log and its clock.
struct Rig {
    settings: BrokerSettings,
    now: Duration,
    epoch: i32,
    transactions: Transactions,
    log: Vec<(Vec<u8>, Option<Vec<u8>>)>,
    last_ticket: u64,
    replies: BTreeMap<Ticket, Result<TransactionReply, ErrorCode>>,
}

fn partition(index: u32) -> PartitionId {
    PartitionId { topic: TopicId([1; 16]), index }
}

impl Rig {
    /// With a producer that has a transaction open in partition 0.
    fn open() -> (Self, ProducerRef) {
        let (now, epoch, transactions, log, last_ticket, replies) = Default::default();
        let settings = BrokerSettings::from_pairs(&[]).unwrap();
        let mut rig = Self { settings, now, epoch, transactions, log, last_ticket, replies };
        let producer = rig.init(None).unwrap();
        rig.add(producer, 0).unwrap();
        (rig, producer)
    }

    fn step(&mut self, act: impl FnOnce(&mut Transactions, &mut Step<'_>)) {
        let at =
            Milestone { epoch: LeaderEpoch(self.epoch), offset: Offset(self.log.len() as i64) };
        let time = Timestamp(self.now.as_millis() as i64);
        let mut step = Step::new(&self.settings.transactions, at, self.now, time);
        act(&mut self.transactions, &mut step);
        self.log.extend(step.record.map(|record| record.encode()));
        for (ticket, reply) in step.replies {
            assert!(self.replies.insert(ticket, reply.map_err(|why| why.code)).is_none());
        }
    }

    fn begin(&mut self, action: TransactionAction) -> Ticket {
        self.last_ticket += 1;
        let (ticket, request) =
            (Ticket(self.last_ticket), TransactionRequest { id: "x".into(), action });
        let id =
            self.transactions.needs_producer_id(&request).then_some(ProducerId(ticket.0 as i64));
        self.step(|transactions, step| transactions.handle(ticket, request, id, step));
        ticket
    }

    /// Writes the markers that it waits for.
    fn call(&mut self, action: TransactionAction) -> Result<TransactionReply, ErrorCode> {
        let ticket = self.begin(action);
        while !self.replies.contains_key(&ticket) {
            self.mark();
        }
        self.replies.remove(&ticket).unwrap()
    }

    fn producer(&mut self, action: TransactionAction) -> Result<ProducerRef, ErrorCode> {
        let TransactionReply::Producer(producer) = self.call(action)? else { panic!() };
        Ok(producer)
    }

    fn init(&mut self, known: Option<ProducerRef>) -> Result<ProducerRef, ErrorCode> {
        self.producer(TransactionAction::Init { timeout: TIMEOUT, known })
    }

    fn add(&mut self, producer: ProducerRef, index: u32) -> Result<Milestone, ErrorCode> {
        let action = TransactionAction::Add { producer, partitions: vec![partition(index)] };
        let TransactionReply::Confirmed(at) = self.call(action)? else { panic!() };
        Ok(at)
    }

    fn end(
        &mut self,
        producer: ProducerRef,
        verdict: Verdict,
        flow: Flow,
    ) -> Result<ProducerRef, ErrorCode> {
        self.producer(TransactionAction::End { producer, verdict, flow })
    }

    fn decision(&mut self) -> Option<Decision> {
        self.transactions.take_decision(Offset(self.log.len() as i64))
    }

    fn mark(&mut self) -> Marker {
        let decision = self.decision().unwrap();
        self.step(|transactions, step| transactions.complete(&decision, step));
        decision.marker
    }

    fn pass(&mut self, time: Duration) {
        self.now += time;
        while self.transactions.next_alarm().is_some_and(|at| at <= self.now) {
            self.step(|transactions, step| drop(transactions.wake(step)));
        }
    }

    fn fail_over(&mut self) {
        let before = std::mem::take(&mut self.transactions);
        for (key, value) in &self.log {
            self.transactions.replay(Record::decode(key, value.as_deref()).unwrap());
        }
        self.epoch += 1;
        self.step(Transactions::resume);
        assert_eq!(self.transactions.list(), before.list());
        assert_eq!(self.transactions.size_bytes, before.size_bytes);
    }
}

#[test]
fn x1_no_marker_goes_before_its_verdict_is_committed_and_a_successor_sends_it_again() {
    let (mut rig, producer) = Rig::open();
    let confirmed = rig.add(producer, 1).unwrap();
    let next = rig.end(producer, Commit, Implicit).unwrap();
    assert_eq!(rig.transactions.take_decision(Offset(rig.log.len() as i64 - 1)), None);
    let first = rig.decision().unwrap();
    assert_eq!((first.marker.producer, first.marker.verdict), (next, Commit));
    assert_eq!(first.partitions, [0, 1].map(partition));

    rig.fail_over();
    rig.step(|transactions, step| transactions.complete(&first, step));
    let again = rig.mark();
    assert!(confirmed < first.marker.decided && first.marker.decided < again.decided);
    assert!(rig.add(next, 0).unwrap() >= again.decided);
}

#[test]
fn x1_a_late_write_or_end_cannot_touch_the_next_transaction() {
    let (mut rig, producer) = Rig::open();
    let next = rig.end(producer, Abort, Implicit).unwrap();
    assert_eq!(rig.end(producer, Abort, Implicit), Ok(next), "a retry");
    assert_eq!(rig.end(producer, Commit, Implicit), Err(ProducerFenced));
    assert_eq!(rig.add(producer, 1), Err(ProducerFenced));
    rig.add(next, 0).unwrap();
    assert_eq!(rig.end(producer, Abort, Implicit), Err(ProducerFenced));
    assert_eq!(rig.transactions.list()[0].state, "Ongoing");
}

#[test]
fn x1_the_older_flow_confirms_only_partitions_of_an_open_transaction() {
    let (mut rig, producer) = Rig::open();
    let check = |index| TransactionAction::Check { producer, partitions: vec![partition(index)] };
    assert!(rig.call(check(0)).is_ok());
    assert_eq!(rig.call(check(1)), Err(InvalidTransactionState));
    for _ in 0..2 {
        assert_eq!(rig.end(producer, Commit, Explicit), Ok(producer));
        assert_eq!(rig.end(producer, Abort, Explicit), Err(InvalidTransactionState));
        assert_eq!(rig.call(check(0)), Err(InvalidTransactionState));
    }
    assert_eq!(rig.mark().producer, producer);
}

#[test]
fn i4_a_new_producer_aborts_what_is_open_and_fences_the_old_one_for_good() {
    let (mut rig, zombie) = Rig::open();
    let ticket = rig.begin(TransactionAction::Init { timeout: TIMEOUT, known: None });
    assert!(!rig.replies.contains_key(&ticket));
    let marker = rig.mark();
    assert!(marker.verdict == Abort && marker.producer > zombie && rig.replies[&ticket].is_ok());
    rig.fail_over();
    assert_eq!(rig.init(Some(zombie)), Err(ProducerFenced));
    assert_eq!(rig.end(zombie, Abort, Implicit), Err(ProducerFenced));
}

#[test]
fn i4_the_holder_gets_one_new_epoch_however_often_it_asks() {
    let (mut rig, producer) = Rig::open();
    let next = rig.init(Some(producer)).unwrap();
    assert_eq!((next.epoch, rig.init(Some(producer))), (producer.epoch + 1, Ok(next)));
}

#[test]
fn i4_the_last_epoch_is_left_to_markers_however_it_is_reached() {
    let endings: [fn(&mut Rig, ProducerRef) -> ProducerRef; 4] = [
        |rig, old| rig.end(old, Commit, Implicit).unwrap(),
        |rig, old| rig.init(Some(old)).unwrap(),
        |rig, _| rig.init(None).unwrap(),
        |rig, old| {
            rig.pass(TIMEOUT);
            rig.end(old, Abort, Implicit).unwrap()
        },
    ];
    let (mut rig, mut last) = Rig::open();
    for end in endings {
        while last.epoch < i16::MAX - 1 {
            last = rig.init(Some(last)).unwrap();
        }
        rig.add(last, 0).unwrap();
        let next = end(&mut rig, last);
        assert!(next.id != last.id && next.epoch == 0);
        if let Some(decision) = rig.decision() {
            assert_eq!(decision.marker.producer, ProducerRef { epoch: i16::MAX, ..last });
            rig.step(|transactions, step| transactions.complete(&decision, step));
        }
        rig.fail_over();
        last = next;
    }
}

#[test]
fn a_transaction_times_out_across_a_failover_and_its_producer_can_go_on() {
    let (mut rig, producer) = Rig::open();
    rig.pass(TIMEOUT / 2);
    rig.fail_over();
    rig.pass(TIMEOUT / 2 - Duration::from_millis(1));
    assert_eq!(rig.decision(), None);
    rig.pass(Duration::from_millis(1));
    assert_eq!(rig.mark().verdict, Abort);
    assert_eq!(rig.end(producer, Commit, Implicit), Err(ProducerFenced));
    let next = rig.end(producer, Abort, Implicit).unwrap();
    rig.add(next, 0).unwrap();
}

#[test]
fn a_request_waits_only_so_long_for_markers_and_only_an_idle_id_expires() {
    let (mut rig, producer) = Rig::open();
    let producer = rig.end(producer, Commit, Implicit).unwrap();
    let ticket = rig.begin(TransactionAction::Add { producer, partitions: vec![partition(0)] });
    let ids_after_a_month = |rig: &mut Rig| {
        rig.pass(Duration::from_secs(30 * 86_400));
        rig.step(|transactions, step| transactions.sweep("x", step));
        rig.fail_over();
        rig.transactions.ids().len()
    };
    assert_eq!(ids_after_a_month(&mut rig), 1);
    assert_eq!(rig.replies[&ticket], Err(ConcurrentTransactions));
    rig.mark();
    assert_eq!(ids_after_a_month(&mut rig), 0);
    assert_eq!(rig.add(producer, 0), Err(InvalidProducerIdMapping));
    assert_ne!(rig.init(Some(producer)).unwrap().id, producer.id);
}
