//! The transactions' part of the fuzz target for batches. An input's parts are keys and values in turn.

use std::time::Duration;

use chiplog_fuzz_harness::{join_parts, parts, within_memory};

use super::record::{Phase, State};
use super::{Record, Step, Transactions};
use crate::group::Ticket;
use crate::request::{Milestone, ProducerRef, TransactionAction, TransactionRequest, Verdict};
use crate::settings::BrokerSettings;
use crate::{Offset, ProducerId, Timestamp, TopicId};

const NOW: Timestamp = Timestamp(1_700_000_000_000);
const TIMEOUT: Duration = Duration::from_secs(60);

pub(crate) fn samples() -> Vec<Vec<u8>> {
    let current = ProducerRef { id: ProducerId(7), epoch: i16::MAX - 1 };
    let sample = |phase| {
        let state = State {
            current,
            previous: Some(ProducerRef { epoch: 3, ..current }),
            timeout: TIMEOUT,
            phase,
            partitions: [(TopicId([1; 16]), [0, 9].into())].into(),
            began: NOW,
            changed: NOW,
        };
        let (key, value) = Record { id: "x".into(), state: Some(state) }.encode();
        join_parts(&[key, value.unwrap(), b"gone".into(), Vec::new()])
    };
    let phases =
        [Phase::Idle(Some(Verdict::Abort)), Phase::Open, Phase::Ending(Verdict::Commit, current)];
    phases.map(sample).into()
}

pub(crate) fn check(input: &[u8]) -> bool {
    let (mut transactions, mut is_accepted) = (Transactions::default(), true);
    for pair in parts(input).chunks(2) {
        let value = pair.get(1).copied().filter(|value| !value.is_empty());
        match within_memory(4096 + 100 * input.len(), || Record::decode(pair[0], value)) {
            Ok(record) => {
                let (key, value) = record.encode();
                assert_eq!(Record::decode(&key, value.as_deref()).unwrap(), record);
                transactions.replay(record);
            }
            Err(_) => is_accepted = false,
        }
    }
    take_over(transactions);
    is_accepted
}

/// Whatever a new coordinator has read, a producer that takes an id over gets its answer.
fn take_over(mut transactions: Transactions) {
    thread_local!(static SETTINGS: BrokerSettings = BrokerSettings::from_pairs(&[]).unwrap());
    SETTINGS.with(|settings| {
        let at = Milestone::default();
        let step = &mut Step::new(&settings.transactions, at, Duration::from_secs(1), NOW);
        transactions.resume(step);
        while transactions.wake(step).is_some() {}
        for id in transactions.ids() {
            let action = TransactionAction::Init { timeout: TIMEOUT, known: None };
            let request = TransactionRequest { id: id.clone(), action };
            transactions.handle(Ticket(1), request, Some(ProducerId(8)), step);
            while let Some(decision) = transactions.take_decision(Offset(1)) {
                transactions.complete(&decision, step);
            }
            assert_eq!(std::mem::take(&mut step.replies).len(), 1);
            transactions.sweep(&id, step);
        }
    });
}
