//! Who leads after a failure or a stop, and what the others cut.

use std::time::Duration;

use chiplog_core::request::{Acks, ControlRequest};
use chiplog_core::{BrokerId, ErrorCode};
use chiplog_storage::Platform;
use chiplog_storage::sim::Fault;
use futures::future::{join, join_all};

use super::harness::{SHORT_LAG, on_cluster, on_three};
use super::requests::Pending;
use crate::world::produce_request;

const ORDERS: [[i32; 3]; 6] = [[1, 2, 3], [1, 3, 2], [2, 1, 3], [2, 3, 1], [3, 1, 2], [3, 2, 1]];

#[test]
fn r2_a_stale_replica_leads_only_once_unclean_election_is_turned_on() {
    on_three(&[], async |cluster, p| {
        cluster.write(p, "everywhere").await;
        cluster.kill(3);
        cluster.write(p, "lost").await;
        cluster.sleep_ms(100).await;
        cluster.stop(1).await;
        cluster.stop(2).await;
        cluster.start(3).await;
        cluster.sleep_ms(60_000).await;
        assert_eq!(cluster.leader(p), None);
        assert_eq!(cluster.send(3, p, Acks::All, "no").await, Err(ErrorCode::NotLeaderOrFollower));

        cluster.alter(3, "t", "unclean.leader.election.enable", "true").await;
        assert_eq!((cluster.serving_leader(p).await, cluster.isr(p)), (3, vec![3]));
        assert!(cluster.quorum.warnings()[0].contains("unclean.leader.election.enable"));
        join(cluster.start(1), cluster.start(2)).await;
        cluster.write(p, "instead").await;
        assert_eq!(cluster.settled_values(p).await, ["everywhere", "instead"]);
    });
}

#[test]
fn r3_a_follower_that_restarts_keeps_what_lies_above_its_high_watermark() {
    on_cluster(1, &[1, 2], &[], async |cluster| {
        let p = cluster.create("t", &[&[1, 2]], &[("min.insync.replicas", "2")]).await[0];
        cluster.stall_disk(2, 100);
        let mut pending = cluster.append(1, p, "acked").await;
        cluster.until("it is shipped", || cluster.end(2, p) == 1).await;
        cluster.network.cut("b1", "b2");
        assert_eq!((pending.answer().await, cluster.high_watermark(2, p)), (Ok(0), 0));

        cluster.kill(1);
        cluster.wipe(1);
        cluster.cut_power(2);
        cluster.network.heal_all();
        // Elections with no writes between them.
        for _ in 0..3 {
            cluster.start(2).await;
            assert_eq!(cluster.serving_leader(p).await, 2);
            cluster.kill(2);
        }
        join(cluster.start(2), cluster.start(1)).await;
        assert_eq!(cluster.settled_values(p).await, ["acked"]);
    });
}

#[test]
fn r4_replicas_that_each_wrote_in_epochs_that_the_other_never_saw_end_up_equal() {
    on_cluster(1, &[2, 3], &[], async |cluster| {
        let p = cluster.create("t", &[&[1, 2]], &[("min.insync.replicas", "2")]).await[0];
        cluster.write(p, "shared").await;
        cluster.network.cut("b1", "b2");
        cluster.network.cut("b2", "b1");
        for (round, leader) in [1, 2, 1, 2, 1].into_iter().enumerate() {
            assert_eq!(cluster.serving_leader(p).await, leader);
            cluster.send(leader, p, Acks::Leader, &format!("round {round}")).await.unwrap();
            if round < 4 {
                cluster.stop(leader).await;
                cluster.start(leader).await;
            }
        }
        cluster.network.heal_all();
        assert_eq!(cluster.settled_values(p).await, ["shared", "round 0", "round 2", "round 4"]);
    });
}

#[test]
fn r6_a_follower_that_has_reached_only_a_new_leaders_stale_high_watermark_stays_out() {
    on_three(&[], async |cluster, p| {
        cluster.write(p, "everywhere").await;
        cluster.kill(3);
        cluster.await_isr(p, &[1, 2]).await;
        cluster.stall_disk(2, 100);
        let mut pending = cluster.append(1, p, "acked").await;
        cluster.until("it is shipped", || cluster.end(2, p) == 2).await;
        cluster.network.cut("b1", "b2");
        assert_eq!(pending.answer().await, Ok(1));
        cluster.kill(1);
        assert_eq!((cluster.serving_leader(p).await, cluster.high_watermark(2, p)), (2, 1));

        // It can say how far it is, and cannot sync more.
        cluster.network.cut("b3", "b2");
        cluster.start(3).await;
        cluster.stall_disk(3, 5000);
        cluster.network.heal("b3", "b2");
        cluster.until("it is shipped", || cluster.end(3, p) == 2).await;
        cluster.sleep_ms(2000).await;
        assert_eq!(cluster.isr(p), [2]);
        cluster.await_isr(p, &[2, 3]).await;
        assert_eq!(cluster.values(2, p).await, ["everywhere", "acked"]);
    });
}

#[test]
fn r7_the_last_replica_standing_comes_back_first_and_empty_and_does_not_lead() {
    on_three(&[], async |cluster, p| {
        cluster.write(p, "a").await;
        cluster.kill(3);
        cluster.write(p, "b").await;
        cluster.cut_power(2);
        cluster.await_isr(p, &[1]).await;
        cluster.kill(1);
        cluster.wipe(1);
        join(cluster.start(1), cluster.start(3)).await;
        cluster.sleep_ms(60_000).await;
        assert_eq!(cluster.leader(p), None);
        cluster.start(2).await;
        assert_eq!(cluster.serving_leader(p).await, 2);
        assert_eq!(cluster.settled_values(p).await, ["a", "b"]);
    });
}

#[test]
fn r7_after_a_power_cut_of_all_three_any_two_in_any_order_serve_every_ack() {
    for [first, second, _never] in ORDERS {
        on_three(&[], async |cluster, p| {
            cluster.write(p, "acked").await;
            let _unknown = cluster.append(1, p, "in flight").await;
            cluster.ids().for_each(|id| cluster.cut_power(id));
            cluster.quorum.fail_over(Duration::from_secs(1));
            cluster.start(first).await;
            assert_eq!(cluster.leader(p), None);
            cluster.start(second).await;
            let began = cluster.sim.now();
            cluster.write(p, "later").await;
            assert!(cluster.sim.now() - began < Duration::from_secs(2));
            let mut values = cluster.values(cluster.leader(p).unwrap(), p).await;
            values.retain(|value| value != "in flight");
            assert_eq!(values, ["acked", "later"]);
            assert!(cluster.quorum.warnings().is_empty());
        });
    }
}

#[test]
fn the_whole_cluster_stops_and_starts_in_any_order_with_nothing_lost() {
    for order in ORDERS {
        on_three(&[], async |cluster, p| {
            cluster.write(p, "a").await;
            join_all(cluster.ids().map(|id| cluster.stop(id))).await;
            for id in order {
                cluster.start(id).await;
            }
            cluster.write(p, "b").await;
            for id in order {
                cluster.stop(id).await;
            }
            join_all(cluster.ids().map(|id| cluster.start(id))).await;
            assert_eq!(cluster.settled_values(p).await, ["a", "b"]);
            assert!(cluster.quorum.warnings().is_empty());
        });
    }
}

#[test]
fn r9_a_waiter_is_not_acked_by_another_record_at_its_offset() {
    on_three(&[], async |cluster, p| {
        cluster.network.isolate("b1");
        cluster.network.heal("clients", "b1");
        cluster.network.heal("b1", "clients");
        let mut pending = cluster.append(1, p, "never shipped").await;
        cluster.until("another leads", || cluster.leader(p) == Some(2)).await;
        assert_eq!(cluster.write(p, "in its place").await, 0);
        cluster.network.heal_all();
        cluster.await_isr(p, &[1, 2, 3]).await;
        cluster.stop(2).await;
        assert_eq!(cluster.serving_leader(p).await, 1);
        assert_eq!(pending.answer().await, Err(ErrorCode::NotLeaderOrFollower));
        assert_eq!(cluster.values(1, p).await, ["in its place"]);
    });
}

#[test]
fn r11_a_leader_that_wakes_up_deposed_acks_nothing_that_was_waiting_for_it() {
    on_three(SHORT_LAG, async |cluster, p| {
        let mut client = cluster.connect(1, None).await.unwrap();
        cluster.machine(1).host.pause();
        cluster.quorum.withhold_metadata(BrokerId(1), true);
        let batch = cluster.batch(b"to the zombie", None);
        client.begin(produce_request(Acks::All, &[(p, batch)])).await;
        cluster.until("another leads", || cluster.leader(p) == Some(2)).await;
        cluster.write(p, "to the new leader").await;

        cluster.machine(1).host.resume();
        assert!(cluster.within_ms(10_000, client.reply()).await.is_none());
        assert_eq!((cluster.end(1, p), cluster.high_watermark(1, p)), (1, 0));
        cluster.quorum.withhold_metadata(BrokerId(1), false);
        assert_eq!(cluster.settled_values(p).await, ["to the new leader"]);
    });
}

#[test]
fn r11_planned_hand_overs_lose_nothing_that_was_acked_at_acks_1() {
    let settings = [("leader.imbalance.check.interval.seconds", "1")];
    on_cluster(1, &[1, 2, 3], &settings, async |cluster| {
        let p = cluster.create("t", &[&[1, 2, 3]], &[]).await[0];
        for (from, to) in [("b1", "b2"), ("b1", "b3"), ("b2", "b1"), ("b2", "b3")] {
            cluster.network.set_delay(from, to, Duration::from_millis(80));
        }
        let is_done = std::cell::Cell::new(false);
        let write = async {
            let mut acked = Vec::new();
            for value in (0..).map(|n| n.to_string()).take_while(|_| !is_done.get()) {
                let leader = cluster.serving_leader(p).await;
                let Some(mut client) = cluster.connect(leader, None).await else { continue };
                let batch = cluster.batch(value.as_bytes(), None);
                client.begin(produce_request(Acks::Leader, &[(p, batch)])).await;
                if Pending(client).answer().await.is_ok() {
                    acked.push(value);
                }
                cluster.sleep_ms(5).await;
            }
            acked
        };
        let move_there_and_back = async {
            cluster.sleep_ms(200).await;
            cluster.stop(1).await;
            assert_eq!(cluster.leader(p), Some(2));
            cluster.start(1).await;
            cluster.until("the preferred replica leads", || cluster.leader(p) == Some(1)).await;
            cluster.sleep_ms(200).await;
            is_done.set(true);
        };
        let (acked, ()) = join(write, move_there_and_back).await;
        let stored = cluster.settled_values(p).await;
        assert!(acked.len() > 50 && acked.iter().all(|value| stored.contains(value)));
    });
}

#[test]
fn leadership_stays_where_it_is_if_rebalancing_is_off() {
    let settings = [
        ("leader.imbalance.check.interval.seconds", "1"),
        ("auto.leader.rebalance.enable", "false"),
    ];
    on_cluster(1, &[1, 1], &settings, async |cluster| {
        let p = cluster.create("t", &[&[1, 2]], &[]).await[0];
        cluster.stop(1).await;
        cluster.start(1).await;
        cluster.sleep_ms(10_000).await;
        assert_eq!((cluster.leader(p), cluster.isr(p)), (Some(2), vec![1, 2]));
    });
}

#[test]
fn p5_a_leader_that_shipped_what_it_then_lost_never_writes_in_that_epoch_again() {
    on_three(&[], async |cluster, p| {
        let epoch = cluster.partition(p).leader_epoch;
        cluster.machine(1).host.disk().set_hook(|_| Some(Fault::Stall(Duration::from_secs(1))));
        let _unknown = cluster.append(1, p, "shipped").await;
        cluster.until("it is shipped", || cluster.end(2, p) + cluster.end(3, p) == 2).await;
        cluster.cut_power(1);
        cluster.machine(1).host.disk().clear_hook();
        cluster.start(1).await;
        assert!(cluster.partition(p).leader_epoch > epoch);
        cluster.write(p, "next").await;
        assert_eq!(cluster.settled_values(p).await, ["shipped", "next"]);
    });
}

#[test]
fn a_leader_whose_disk_hangs_is_replaced() {
    on_three(&[], async |cluster, p| {
        cluster.stall_disk(1, 100_000);
        let mut pending = cluster.append(1, p, "a").await;
        assert_eq!(pending.answer().await, Err(ErrorCode::NotLeaderOrFollower));
        cluster.write(p, "b").await;
        assert_eq!(
            (cluster.isr(p), cluster.values(2, p).await),
            (vec![2, 3], vec!["a".to_owned(), "b".to_owned()])
        );
    });
}

#[test]
fn a_leader_that_is_cut_off_from_its_followers_alone_is_replaced() {
    for configs in [&[], SHORT_LAG] {
        on_three(configs, async |cluster, p| {
            for follower in ["b2", "b3"] {
                cluster.network.cut("b1", follower);
                cluster.network.cut(follower, "b1");
                let _either = cluster.send(1, p, Acks::All, follower).await;
            }
            cluster.await_isr(p, &[2, 3]).await;
            cluster.write(p, "c").await;
            assert_eq!(cluster.values(3, p).await, ["b2", "c"]);
        });
    }
}

#[test]
fn s4_a_follower_keeps_committed_records_that_a_supposedly_whole_leader_lacks() {
    on_cluster(1, &[1, 1], &[], async |cluster| {
        let p = cluster.create("t", &[&[1, 2]], &[]).await[0];
        cluster.write(p, "a").await;
        cluster.sleep_ms(50).await;
        cluster.network.isolate("b2");
        cluster.await_isr(p, &[1]).await;
        cluster.kill(1);
        // Its directory keeps its id, as after a restore from a backup.
        cluster.machine(1).host.wipe_disk();
        cluster.start(1).await;
        assert_eq!(cluster.serving_leader(p).await, 1);

        cluster.network.heal_all();
        cluster.sleep_ms(20_000).await;
        assert_eq!((cluster.isr(p), cluster.end(2, p)), (vec![1], 1));
    });
}

#[test]
fn r7_an_accepted_loss_is_reported_even_if_that_start_never_registered() {
    on_three(&[], async |cluster, p| {
        cluster.kill(3);
        cluster.machine(3).settings.borrow_mut().accept_data_loss = true;
        cluster.network.cut("b3", "controller");
        cluster.launch(3);
        cluster.sleep_ms(1000).await;
        cluster.cut_power(3);
        cluster.machine(3).settings.borrow_mut().accept_data_loss = false;
        for damaged in [&[BrokerId(3)][..], &[]] {
            cluster.network.heal_all();
            cluster.network.cut("b1", "b3");
            cluster.network.cut("b3", "b1");
            cluster.start(3).await;
            assert_eq!(cluster.partition(p).roles.damaged, damaged);
            cluster.network.heal_all();
            cluster.assert_converges(p).await;
            cluster.kill(3);
        }
    });
}

#[test]
fn d1_a_broker_that_missed_a_deletion_does_not_serve_the_old_topic_as_the_new_one() {
    on_three(&[], async |cluster, old| {
        for _ in 0..5 {
            cluster.write(old, &"old".repeat(3000)).await;
        }
        cluster.kill(3);
        cluster.network.cut("b1", "b2");
        let _in_flight = cluster.append(1, old, "in flight").await;
        cluster.control(1, ControlRequest::DeleteTopic { topic: "t".into() }).await;
        let new = cluster.create("t", &[&[1, 3, 2]], &[]).await[0];
        cluster.network.heal_all();
        cluster.write(new, "new").await;
        cluster.start(3).await;
        cluster.assert_converges(new).await;
        cluster.stop(1).await;
        assert_eq!(
            (cluster.serving_leader(new).await, cluster.values(3, new).await),
            (3, vec!["new".to_owned()])
        );
        assert!(cluster.ids().all(|broker| cluster.bounds(broker, old).is_none()));
    });
}

#[test]
fn d2_a_broker_on_an_empty_disk_is_no_replica_in_good_standing() {
    on_three(&[], async |cluster, p| {
        cluster.write(p, "a").await;
        cluster.kill(1);
        cluster.wipe(1);
        cluster.network.cut("b2", "b1");
        cluster.start(1).await;
        assert_eq!(cluster.partition(p).roles.damaged, [BrokerId(1)]);
        assert_eq!(
            cluster.read(1, p, 0, Default::default()).await,
            Err(ErrorCode::NotLeaderOrFollower)
        );
        cluster.network.heal_all();
        assert_eq!(cluster.settled_values(p).await, ["a"]);
        assert!(cluster.partition(p).roles.damaged.is_empty());
    });
}
