use std::collections::BTreeSet;

use super::*;

#[test]
fn i4_producer_ids_come_only_from_committed_blocks_and_never_twice() {
    let mut cluster = Cluster::new(1, &[]);
    let mut seen = BTreeSet::new();
    for round in 0..5000 {
        if round % 1500 == 0 {
            cluster.controller = cluster.new_controller();
        }
        // As when a commit fails: the decision is dropped.
        cluster.decide(Command::Client(ControlRequest::InitProducer)).unwrap();
        let Ok(Answer::ProducerId(id)) = cluster.call(ControlRequest::InitProducer) else {
            panic!()
        };
        assert!(id < cluster.view.next_producer_id && seen.insert(id));
    }
    assert_eq!(cluster.view.next_producer_id, ProducerId(7 * PRODUCER_ID_BLOCK));
}

#[test]
fn i4_no_producer_id_comes_again_after_a_restore_or_when_the_clock_steps_back() {
    let mut cluster = Cluster::new(1, &[]);
    let (backup, mut last) = (cluster.view.clone(), ProducerId(-1));
    for (now_ms, is_restored) in [(5000, false), (5001, true), (1, false)] {
        (cluster.controller, cluster.now) = (cluster.new_controller(), Timestamp(now_ms));
        if is_restored {
            cluster.view = backup.clone();
        }
        for _ in 0..PRODUCER_ID_BLOCK {
            let reply = cluster.call(ControlRequest::InitProducer);
            let Ok(Answer::ProducerId(id)) = reply else { panic!("{reply:?}") };
            assert!(id > last, "at {now_ms} ms");
            last = id;
        }
    }
}
