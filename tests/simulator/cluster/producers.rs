//! Idempotence, across failover and truncation.

use std::collections::BTreeSet;
use std::time::Duration;

use bytes::Bytes;
use chiplog_broker::node::sim::Fate;
use chiplog_core::batch::ProducerStamp;
use chiplog_core::request::{Acks, ControlRequest, Request, Response};
use chiplog_core::{BrokerId, ErrorCode, ProducerId};

use super::harness::{Cluster, on_three};

/// Its value is its sequence.
fn numbered(cluster: &Cluster, base_sequence: i32) -> Bytes {
    let stamp = ProducerStamp { id: ProducerId(7), epoch: 0, base_sequence };
    cluster.batch(base_sequence.to_string().as_bytes(), Some(stamp))
}

#[test]
fn i1_a_retry_waits_for_the_original_to_be_replicated_and_is_stored_once() {
    on_three(&[], async |cluster, p| {
        cluster.network.cut("b1", "b3");
        let _original = cluster.begin(1, p, Acks::All, numbered(cluster, 0)).await;
        cluster.until("it is shipped", || cluster.end(2, p) == 1).await;
        let mut retry = cluster.begin(1, p, Acks::All, numbered(cluster, 0)).await;
        assert_eq!(cluster.within_ms(1000, retry.answer()).await, None);
        cluster.kill(1);
        assert_eq!(cluster.write_batch(p, numbered(cluster, 0)).await, 0);
        cluster.network.heal_all();
        cluster.start(1).await;
        assert_eq!(cluster.settled_values(p).await, ["0"]);
    });
}

#[test]
fn i2_a_second_batch_cannot_overtake_a_first_that_came_before_the_leader_knew() {
    on_three(&[], async |cluster, p| {
        cluster.quorum.withhold_metadata(BrokerId(2), true);
        cluster.kill(1);
        let send =
            async |n| cluster.begin(2, p, Acks::All, numbered(cluster, n)).await.answer().await;
        assert_eq!(send(0).await, Err(ErrorCode::NotLeaderOrFollower));
        cluster.quorum.withhold_metadata(BrokerId(2), false);
        assert_eq!(cluster.serving_leader(p).await, 2);
        assert_eq!(send(1).await, Err(ErrorCode::OutOfOrderSequence));
        assert_eq!((send(0).await, send(1).await), (Ok(0), Ok(1)));
    });
}

#[test]
fn i3_a_batch_that_was_truncated_is_stored_again_and_those_before_it_are_not() {
    on_three(&[], async |cluster, p| {
        for n in 0..5 {
            cluster.write_batch(p, numbered(cluster, n)).await;
        }
        cluster.network.cut("b1", "b2");
        cluster.network.cut("b1", "b3");
        for n in 5..10 {
            cluster.begin(1, p, Acks::Leader, numbered(cluster, n)).await.answer().await.unwrap();
        }
        cluster.kill(1);
        cluster.write(p, "another's").await;
        cluster.network.heal_all();
        cluster.start(1).await;
        cluster.await_isr(p, &[1, 2, 3]).await;
        cluster.stop(2).await;
        assert_eq!(cluster.serving_leader(p).await, 1);
        for n in 0..10 {
            let expected = i64::from(if n < 5 { n } else { n + 1 });
            assert_eq!(cluster.write_batch(p, numbered(cluster, n)).await, expected);
        }
    });
}

#[test]
fn i3_a_replica_that_starts_past_a_producers_batches_still_knows_its_retries() {
    on_three(&[], async |cluster, p| {
        for n in 0..5 {
            cluster.write_batch(p, numbered(cluster, n)).await;
        }
        cluster.trim(p, 3).await;
        cluster.kill(2);
        cluster.wipe(2);
        cluster.start(2).await;
        cluster.assert_converges(p).await;
        cluster.cut_power(2);
        cluster.start(2).await;
        cluster.assert_converges(p).await;
        cluster.stop(1).await;
        assert_eq!(cluster.serving_leader(p).await, 2);
        for n in 0..6 {
            assert_eq!(cluster.write_batch(p, numbered(cluster, n)).await, i64::from(n));
        }
    });
}

#[test]
fn i4_no_producer_id_is_handed_out_twice_through_lost_answers_and_new_controllers() {
    on_three(&[], async |cluster, _| {
        let sim = cluster.sim.clone();
        cluster.quorum.set_hook(move |_, _| (sim.below(4) == 0).then_some(Fate::AnswerLost));
        let mut ids = BTreeSet::new();
        for round in 0..60 {
            if round % 7 == 0 {
                cluster.quorum.fail_over(Duration::ZERO);
            }
            let mut client = cluster.connect(1 + round % 3, None).await.unwrap();
            if let Response::ProducerId(id) =
                client.call(Request::Control(ControlRequest::InitProducer)).await
            {
                assert!(ids.insert(id));
            }
        }
        assert!(ids.len() > 30);
    });
}
