//! What travels between a leader and its followers, and what must not hold it up.

use std::time::Duration;

use chiplog_broker::node::sim::PEER_PORT;
use chiplog_core::batch::Compression;
use chiplog_core::request::Acks;
use chiplog_core::{BrokerId, ErrorCode};
use chiplog_storage::Platform;
use futures::future::{join, select};

use super::harness::{SHORT_LAG, on_cluster, on_three};
use super::load::Load;
use crate::world::batch_at;

#[test]
fn p2_frames_of_an_ended_stream_change_nothing_when_they_arrive_late() {
    on_three(&[], async |cluster, p| {
        cluster.write(p, "a").await;
        // Four frames of the first epoch wait in the network, for broker 3.
        let old = cluster.network.connections("b3", "b1").remove(0);
        old.hold_to_dialler(true);
        cluster.network.cut("b1", "b2");
        for _ in 0..4 {
            cluster.append(1, p, "stale").await;
        }
        cluster.kill(1);
        assert_eq!(cluster.serving_leader(p).await, 2);
        cluster.sleep_ms(100).await;
        old.hold_to_dialler(false);
        cluster.network.heal_all();
        cluster.sleep_ms(100).await;
        assert_eq!((cluster.end(2, p), cluster.end(3, p)), (1, 1));
        cluster.write(p, "b").await;
        cluster.start(1).await;
        assert_eq!(cluster.settled_values(p).await, ["a", "b"]);
    });
}

#[test]
fn p2_a_late_order_to_truncate_does_not_cut_what_was_committed_since() {
    on_three(&[], async |cluster, p| {
        cluster.network.cut("b1", "b2");
        cluster.append(1, p, "only on 1 and 3").await;
        cluster.until("it is shipped", || cluster.end(3, p) == 1).await;
        // Broker 3 subscribes at broker 2, whose order to cut is held up.
        cluster.quorum.withhold_metadata(BrokerId(2), true);
        cluster.kill(1);
        cluster
            .until("it has connected", || !cluster.network.connections("b3", "b2").is_empty())
            .await;
        let old = cluster.network.connections("b3", "b2").remove(0);
        old.hold_to_dialler(true);
        cluster.quorum.withhold_metadata(BrokerId(2), false);
        assert_eq!(cluster.serving_leader(p).await, 2);
        cluster.sleep_ms(100).await;

        cluster.network.heal_all();
        cluster.stop(2).await;
        cluster.start(1).await;
        cluster.write(p, "committed").await;
        old.hold_to_dialler(false);
        cluster.start(2).await;
        assert_eq!(cluster.settled_values(p).await, ["only on 1 and 3", "committed"]);
    });
}

#[test]
fn p3_a_frame_that_waits_in_a_blocked_socket_keeps_its_bytes_through_a_truncation() {
    on_three(&[], async |cluster, p| {
        let large = |letter: &str| letter.repeat(300_000);
        cluster.quorum.withhold_metadata(BrokerId(3), true);
        let blocked = cluster.network.connections("b3", "b1").remove(0);
        blocked.hold_to_dialler(true);
        cluster.network.cut("b1", "b2");
        cluster.append(1, p, &large("o")).await;
        // Deposed while it runs on, so that its pipelines outlive its epoch.
        cluster.quorum.note_gone(cluster.broker(1).unwrap().session());
        cluster.network.cut("b1", "controller");
        cluster.until("another leads", || cluster.leader(p) == Some(2)).await;
        cluster.serving_leader(p).await;
        cluster.network.heal_all();
        cluster.send(2, p, Acks::Leader, &large("n")).await.unwrap();
        let first = async |broker| {
            cluster.broker(broker).unwrap().batches(p).await.and_then(|b| b.first().cloned())
        };
        while first(1).await != first(2).await {
            cluster.sleep_ms(10).await;
        }

        blocked.hold_to_dialler(false);
        cluster.until("the old frame has arrived", || cluster.end(3, p) == 1).await;
        assert!(first(3).await.unwrap().ends_with(b"ooo\0"));
        cluster.quorum.withhold_metadata(BrokerId(3), false);
        assert!(cluster.settled_values(p).await == [large("n")]);
    });
}

#[test]
fn p4_a_sync_that_completes_after_its_records_were_disowned_is_not_reported_for_their_successors() {
    on_three(&[], async |cluster, p| {
        cluster.network.cut("b1", "b2");
        cluster.stall_disk(3, 1000);
        cluster.append(1, p, "disowned").await;
        cluster.until("it is shipped", || cluster.end(3, p) == 1).await;
        cluster.kill(1);
        assert_eq!(cluster.serving_leader(p).await, 2);
        assert_eq!(cluster.send(2, p, Acks::All, "successor").await, Ok(0));

        cluster.cut_power(3);
        cluster.kill(2);
        cluster.wipe(2);
        cluster.network.heal_all();
        join(cluster.start(3), cluster.start(2)).await;
        cluster.start(1).await;
        assert_eq!(cluster.settled_values(p).await, ["successor"]);
    });
}

#[test]
fn p6_a_hot_partition_on_a_slow_link_neither_flaps_nor_starves_a_thousand_quiet_ones() {
    on_cluster(1, &[1, 1], &[], async |cluster| {
        let partitions = cluster
            .create("t", &vec![&[1, 2][..]; 1001], &[("replica.lag.time.max.ms", "1000")])
            .await;
        let (hot, quiet) = (partitions[0], partitions[700]);
        cluster.write(hot, "first").await;
        cluster.network.set_bytes_per_second("b1", "b2", Some(1_000_000));
        cluster.network.set_delay("b1", "b2", Duration::from_millis(20));
        // Faster than a round trip, so that the follower is never level with it.
        let flood = async {
            loop {
                cluster.send(1, hot, Acks::Leader, &"x".repeat(4000)).await.unwrap();
                cluster.sleep_ms(4).await;
            }
        };
        let lone_records = async {
            for _ in 0..6 {
                cluster.sleep_ms(500).await;
                assert!(cluster.within_ms(200, cluster.write(quiet, "lone")).await.is_some());
                assert!(cluster.end(2, hot) < cluster.end(1, hot));
            }
        };
        select(Box::pin(flood), Box::pin(lone_records)).await;
        assert!(partitions.iter().all(|id| cluster.partition(*id).version.0 == 0));
    });
}

#[test]
fn idle_partitions_cost_no_bytes_and_one_connection_serves_them_all() {
    on_cluster(1, &[1, 1], &[], async |cluster| {
        let partitions = cluster.create("t", &vec![&[1, 2][..]; 500], &[]).await;
        cluster.write(partitions[499], "a").await;
        cluster.sleep_ms(1000).await;
        let sent =
            || cluster.network.bytes_sent("b1", "b2") + cluster.network.bytes_sent("b2", "b1");
        let before = sent();
        cluster.sleep_ms(60_000).await;
        assert!(sent() - before < 60 * 30, "more than keepalives");
        assert_eq!(cluster.network.connections("b2", "b1").len(), 1);
    });
}

#[test]
fn many_frames_are_in_flight_at_once() {
    on_cluster(1, &[1, 1], &[], async |cluster| {
        let p = cluster.create("t", &[&[1, 2]], &[]).await[0];
        cluster.write(p, "connected").await;
        cluster.network.cut("b2", "b1");
        for end in 2..20 {
            cluster.append(1, p, "a").await;
            cluster.until("it has arrived unasked", || cluster.end(2, p) == end).await;
        }
        assert_eq!(cluster.high_watermark(1, p), 1);
    });
}

#[test]
fn one_stalled_pipeline_delays_no_other() {
    on_cluster(1, &[2, 2], &[], async |cluster| {
        let partitions = cluster.create("t", &[&[1, 2], &[1, 2]], &[]).await;
        for id in &partitions {
            cluster.write(*id, "connected").await;
        }
        let pipelines = cluster.network.connections("b2", "b1");
        assert!(
            pipelines.len() == 2 && pipelines.iter().all(|pipeline| pipeline.port() == PEER_PORT)
        );
        let shard = cluster.partition(partitions[0]).slot.shard(2) as u8;
        pipelines
            .iter()
            .find(|pipeline| pipeline.opening()[6] == shard)
            .unwrap()
            .hold_to_dialler(true);

        let mut stalled = cluster.append(1, partitions[0], &"x".repeat(500_000)).await;
        for _ in 0..20 {
            assert!(cluster.within_ms(100, cluster.write(partitions[1], "b")).await.is_some());
        }
        assert_eq!(cluster.end(2, partitions[0]), 1);
        // The follower gives the silent connection up, and makes another.
        assert_eq!(stalled.answer().await, Ok(1));
        assert_eq!(cluster.isr(partitions[0]), [1, 2]);
    });
}

#[test]
fn a_follower_catches_up_on_a_second_connection_while_live_partitions_go_on() {
    on_cluster(1, &[1, 1], &[], async |cluster| {
        let partitions = cluster.create("t", &[&[1, 2], &[1, 2]], &[]).await;
        let (behind, live) = (partitions[0], partitions[1]);
        cluster.stop(2).await;
        for _ in 0..40 {
            cluster.write(behind, &"x".repeat(100_000)).await;
        }
        cluster.network.set_delay("b1", "b2", Duration::from_millis(5));
        cluster.start(2).await;
        cluster.until("there are two", || cluster.network.connections("b2", "b1").len() == 2).await;
        let catch_up = cluster.network.connections("b2", "b1").remove(1);
        catch_up.hold_to_dialler(true);
        cluster.await_isr(live, &[1, 2]).await;
        assert!(cluster.within_ms(100, cluster.write(live, "a")).await.is_some());
        assert_eq!(cluster.isr(behind), [1]);

        catch_up.hold_to_dialler(false);
        cluster.assert_converges(behind).await;
        cluster.until("one is left", || cluster.network.connections("b2", "b1").len() == 1).await;
    });
}

#[test]
fn r12_a_follower_that_is_behind_a_start_inside_a_batch_begins_afresh_and_can_lead() {
    on_three(SHORT_LAG, async |cluster, p| {
        cluster.write(p, "old").await;
        cluster.kill(2);
        cluster.write(p, "missed").await;
        cluster
            .write_batch(
                p,
                batch_at(cluster.sim.wall_clock(), &[b"2", b"3", b"4"], Compression::None, None),
            )
            .await;
        cluster.trim(p, 3).await;
        assert_eq!(cluster.bounds(3, p).unwrap().start.0, 3);
        cluster.start(2).await;
        cluster.assert_converges(p).await;
        cluster.stop(1).await;
        assert_eq!((cluster.serving_leader(p).await, cluster.write(p, "5").await), (2, 5));
        assert_eq!(
            cluster.read(2, p, 2, Default::default()).await,
            Err(ErrorCode::OffsetOutOfRange)
        );
        assert_eq!(cluster.read(2, p, 3, Default::default()).await.unwrap(), ["2", "3", "4", "5"]);
    });
}

#[test]
fn followers_drop_what_the_leaders_retention_drops() {
    on_cluster(1, &[1, 2], &[("log.retention.check.interval.ms", "1000")], async |cluster| {
        let p = cluster.create("t", &[&[1, 2]], &[("retention.ms", "5000")]).await[0];
        cluster.write(p, "a").await;
        cluster
            .until("the follower has dropped it", || cluster.bounds(2, p).unwrap().start.0 == 1)
            .await;
        assert_eq!(cluster.write(p, "b").await, 1);
        cluster.assert_converges(p).await;
    });
}

#[test]
fn brokers_of_one_three_and_sixty_four_shards_replicate_to_each_other() {
    on_cluster(1, &[64, 1, 3], &[], async |cluster| {
        let replicas = [&[1, 2, 3][..], &[2, 3, 1], &[3, 1, 2]].repeat(8);
        let partitions = cluster.create("t", &replicas, &[]).await;
        let loads: Vec<_> = partitions.iter().map(|id| Load::new(cluster, *id, 10, 0)).collect();
        futures::future::join_all(loads.iter().map(|load| load.run(cluster))).await;
        for load in &loads {
            load.assert_all_stored(cluster).await;
        }
    });
}
