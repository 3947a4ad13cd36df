//! Transactions in a log: through a crash, and through compaction.

use chiplog_core::ProducerId;
use chiplog_core::batch::{Marker, ValidBatch};
use chiplog_core::request::{Milestone, ProducerRef, Verdict};

use super::*;

const PRODUCER: ProducerRef = ProducerRef { id: ProducerId(7), epoch: 0 };
/// The key of a marker that commits.
const LIKE_A_MARKER: &str = "\0\0\0\u{1}";

impl Fixture {
    /// Does not wait for the journal.
    fn add(&self, batch: ValidBatch, rolling: Rolling) {
        self.store.append(self.id, batch.place(self.end(), LeaderEpoch(0), None), rolling).unwrap();
    }

    fn in_transaction(&self, key: &str, value_bytes: usize) -> ValidBatch {
        let mut builder = BatchBuilder::default();
        builder.push(self.sim.wall_clock(), Some(key.as_bytes()), Some(&vec![7; value_bytes]), &[]);
        ValidBatch::in_transaction(builder, PRODUCER)
    }

    fn marker(&self, verdict: Verdict) -> ValidBatch {
        let decided = Milestone { offset: self.end(), ..Milestone::default() };
        Marker { producer: PRODUCER, verdict, decided }.to_batch(self.sim.wall_clock())
    }

    /// A segment for each word, which is a key or a verdict.
    fn transact(&self, words: &str) {
        for word in words.split(' ') {
            let batch = match word {
                "commit" => self.marker(Verdict::Commit),
                "abort" => self.marker(Verdict::Abort),
                key => self.in_transaction(key, 100),
            };
            self.add(batch, Rolling { max_bytes: 1, ..ROLLING });
            self.sim.run(self.store.settle(self.id)).unwrap();
        }
        self.store.commit(self.id, self.end());
    }

    /// In the words of `transact`, each with its offset.
    fn words(&self) -> String {
        let word = |batch: &Bytes| {
            let record = records_of(std::slice::from_ref(batch)).pop()?;
            let verdict = Marker::read(batch).map(|it| format!("{:?}", it.verdict).to_lowercase());
            let key = || String::from_utf8(record.key.clone().unwrap().into()).unwrap();
            Some(format!("{}{}", verdict.unwrap_or_else(key), record.offset))
        };
        self.read_all().unwrap().iter().filter_map(word).collect::<Vec<_>>().join(" ")
    }

    /// The first offset of each aborted transaction, and the stable end.
    fn aborts(&self) -> (Vec<i64>, i64) {
        let all = Offset(0)..self.end();
        let look = self.store.with_transactions(self.id, |table, stable_end| {
            (table.aborted_in(all).map(|it| it.first.0).collect(), stable_end.0)
        });
        look.unwrap()
    }
}

#[test]
fn x3_aborts_and_open_transactions_are_recovered_although_their_records_bypassed_the_journal() {
    for restart in [Fixture::after_power_cut, Fixture::after_clean_stop] {
        let log = Fixture::new(1);
        for verdict in [Verdict::Abort, Verdict::Commit, Verdict::Abort] {
            (0..2).for_each(|_| log.add(log.in_transaction("k", 15_000), ROLLING));
            log.add(log.marker(verdict), ROLLING);
        }
        log.add(log.in_transaction("k", 15_000), ROLLING);
        log.sim.run(log.store.settle(log.id)).unwrap();
        let log = restart(log);
        log.store.commit(log.id, log.end());
        assert_eq!(log.aborts(), (vec![0, 6], 9));
    }
}

#[test]
fn k2_neither_an_open_nor_an_aborted_transaction_takes_a_records_place_and_a_marker_has_no_key() {
    let log = Fixture::new(1);
    log.put(&["a", "b", LIKE_A_MARKER]);
    log.transact("a abort c commit b b");
    log.compact(POLICY);
    assert_eq!(log.words(), format!("a0 b1 {LIKE_A_MARKER}2 abort4 c5 commit6 b7 b8"));
}

#[test]
fn k1_a_marker_outlasts_its_records_its_entry_among_the_aborts_and_a_replica_that_lags() {
    let log = Fixture::new(1);
    log.transact("a commit b abort a commit");
    let pass_after_a_write = |policy| {
        log.put(&["z"]);
        log.compact(policy);
    };
    let lagging = CompactionPolicy { compacted_everywhere: Offset(0), ..POLICY };
    (0..3).for_each(|_| pass_after_a_write(lagging));
    assert!(log.words().starts_with("commit1 abort3 a4 commit5 z") && log.aborts().0 == [2]);

    log.compact(POLICY);
    assert!(log.aborts().0.is_empty(), "the index shrinks with no new record");
    pass_after_a_write(CompactionPolicy { just_compacted_everywhere: Offset(6), ..POLICY });
    assert!(log.words().starts_with("commit1 abort3 a4 commit5 z"));
    pass_after_a_write(POLICY);
    assert!(log.words().starts_with("a4 commit5 z"), "{}", log.words());
}
