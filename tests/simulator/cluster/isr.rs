//! The ISR, the high watermark, and what each level of acks waits for.

use std::time::Duration;

use chiplog_broker::node::sim::Fate;
use chiplog_core::controller::Command;
use chiplog_core::request::Acks;
use chiplog_core::{BrokerId, ErrorCode};
use chiplog_storage::Platform;
use chiplog_storage::sim::{CallKind, Fault};
use futures::future::select;

use super::harness::{SHORT_LAG, on_cluster, on_three};

#[test]
fn r1_below_the_minimum_nothing_commits_so_losing_the_leader_loses_nothing_that_was_seen() {
    on_three(&[], async |cluster, p| {
        cluster.write(p, "committed").await;
        cluster.network.isolate("b2");
        cluster.network.isolate("b3");
        let mut caught = cluster.append(1, p, "caught").await;
        cluster.await_isr(p, &[1]).await;
        assert_eq!(caught.answer().await, Err(ErrorCode::NotEnoughReplicasAfterAppend));
        assert_eq!(
            cluster.send(1, p, Acks::All, "refused").await,
            Err(ErrorCode::NotEnoughReplicas)
        );
        assert_eq!(cluster.send(1, p, Acks::Leader, "unseen").await, Ok(2));
        assert_eq!(cluster.values(1, p).await, ["committed"]);

        cluster.kill(1);
        cluster.wipe(1);
        cluster.network.heal_all();
        cluster.write(p, "later").await;
        cluster.start(1).await;
        // What was under way when the network healed may have been kept.
        let mut values = cluster.settled_values(p).await;
        values.retain(|value| value != "caught" && value != "unseen");
        assert_eq!(values, ["committed", "later"]);
        assert!(cluster.quorum.warnings().is_empty());
    });
}

#[test]
fn r5_a_proposed_member_is_waited_for_though_the_leader_never_hears_that_it_got_in() {
    on_three(&[], async |cluster, p| {
        cluster.kill(3);
        cluster.await_isr(p, &[1, 2]).await;
        cluster.quorum.set_hook(|_, command| match command {
            Command::Propose(..) => Some(Fate::Late(Duration::from_millis(500))),
            _ => None,
        });
        cluster.start(3).await;
        cluster.sleep_ms(200).await;
        cluster.quorum.withhold_metadata(BrokerId(1), true);
        cluster.await_isr(p, &[1, 2, 3]).await;

        cluster.network.cut("b1", "b3");
        let mut pending = cluster.append(1, p, "not on 3").await;
        assert_eq!(cluster.within_ms(3000, pending.answer()).await, None);
        cluster.kill(2);
        cluster.kill(1);
        assert_eq!(cluster.serving_leader(p).await, 3);
    });
}

#[test]
fn r5_a_follower_is_waited_for_until_the_controller_has_dropped_it() {
    on_three(SHORT_LAG, async |cluster, p| {
        cluster.quorum.set_hook(|_, _| Some(Fate::Lost));
        cluster.network.cut("b1", "b3");
        let mut pending = cluster.append(1, p, "a").await;
        assert_eq!(cluster.within_ms(5000, pending.answer()).await, None);
        cluster.quorum.set_hook(|_, _| Some(Fate::AnswerLost));
        assert_eq!(pending.answer().await, Ok(0));
        assert_eq!(cluster.isr(p), [1, 2]);
    });
}

#[test]
fn a_write_times_out_while_neither_a_follower_nor_the_controller_answers() {
    on_three(&[], async |cluster, p| {
        cluster.network.cut("b1", "controller");
        cluster.network.cut("controller", "b1");
        cluster.network.cut("b1", "b3");
        assert_eq!(cluster.send(1, p, Acks::All, "a").await, Err(ErrorCode::RequestTimedOut));
    });
}

#[test]
fn r8_a_late_proposal_does_not_admit_a_broker_that_has_been_wiped_since() {
    on_three(&[], async |cluster, p| {
        // Wiped here too, so that the second time changes nothing but its epoch.
        cluster.kill(3);
        cluster.wipe(3);
        cluster.write(p, "a").await;
        cluster.quorum.set_hook(|_, command| match command {
            Command::Propose(..) => Some(Fate::Late(Duration::from_millis(1500))),
            _ => None,
        });
        cluster.start(3).await;
        cluster.until("it has caught up", || cluster.end(3, p) == 1).await;
        cluster.sleep_ms(100).await;
        cluster.kill(3);
        cluster.wipe(3);
        cluster.network.cut("b1", "b3");
        cluster.start(3).await;

        let version = cluster.partition(p).version;
        cluster.until("the proposal arrives", || cluster.partition(p).version > version).await;
        assert_eq!((cluster.isr(p), cluster.end(3, p)), (vec![1, 2], 0));
        cluster.network.heal_all();
        assert_eq!(cluster.settled_values(p).await, ["a"]);
    });
}

#[test]
fn p1_no_ack_comes_until_every_member_has_synced_the_leader_too() {
    for stalled in 1..=3 {
        on_three(&[], async |cluster, p| {
            cluster.stall_disk(stalled, 1500);
            let mut pending = cluster.append(1, p, "a").await;
            assert_eq!(cluster.within_ms(1400, pending.answer()).await, None);
            // The leader ships while it syncs.
            assert!(cluster.ids().all(|broker| cluster.end(broker, p) == 1));
            assert!(cluster.ids().all(|broker| cluster.high_watermark(broker, p) == 0));
            assert_eq!(pending.answer().await, Ok(0));
            assert!(
                cluster.ids().all(|broker| cluster.bounds(broker, p).unwrap().durable_end.0 == 1)
            );
        });
    }
}

#[test]
fn p1_a_report_of_one_sync_does_not_cover_what_arrived_during_it() {
    on_three(&[], async |cluster, p| {
        let slow = Fault::Stall(Duration::from_secs(1));
        let disk = cluster.machine(2).host.disk();
        disk.set_hook(move |call| (call.kind == CallKind::SyncedWrite).then_some(slow));
        let mut first = cluster.append(1, p, "a").await;
        cluster.sleep_ms(500).await;
        let mut second = cluster.append(1, p, "b").await;
        assert_eq!(first.answer().await, Ok(0));
        assert_eq!(cluster.within_ms(500, second.answer()).await, None);
        assert_eq!(second.answer().await, Ok(1));
    });
}

#[test]
fn acks_1_waits_for_the_leaders_sync_alone_and_acks_0_is_replicated_too() {
    on_three(&[], async |cluster, p| {
        cluster.stall_disk(2, 1500);
        let mut all = cluster.append(1, p, "all").await;
        assert_eq!(
            cluster.within_ms(100, cluster.send(1, p, Acks::Leader, "one")).await,
            Some(Ok(1))
        );
        assert_eq!(cluster.bounds(1, p).unwrap().durable_end.0, 2);
        let mut none = cluster.begin(1, p, Acks::None, cluster.batch(b"none", None)).await;
        assert!(cluster.values(1, p).await.is_empty());
        assert_eq!(all.answer().await, Ok(0));
        assert_eq!(cluster.within_ms(5000, none.answer()).await, None);
        assert_eq!(cluster.settled_values(p).await, ["all", "one", "none"]);
    });
}

#[test]
fn a_topics_own_lag_limit_decides_when_a_follower_leaves_and_it_comes_back_by_itself() {
    on_three(&[], async |cluster, patient| {
        let strict = cluster.create("strict", &[&[1, 2, 3]], SHORT_LAG).await[0];
        cluster.network.cut("b1", "b3");
        let (began, mut pending) = (cluster.sim.now(), cluster.append(1, patient, "a").await);
        cluster.write(strict, "a").await;
        assert!((450..700).contains(&(cluster.sim.now() - began).as_millis()));
        assert_eq!((cluster.isr(strict), cluster.isr(patient)), (vec![1, 2], vec![1, 2, 3]));
        assert_eq!(pending.answer().await, Ok(0));
        assert!((9900..10_300).contains(&(cluster.sim.now() - began).as_millis()));
        cluster.network.heal_all();
        cluster.assert_converges(strict).await;
        cluster.assert_converges(patient).await;
    });
}

#[test]
fn the_minimum_can_be_changed_on_a_live_topic() {
    on_three(&[], async |cluster, p| {
        cluster.kill(3);
        cluster.write(p, "two of three").await;
        cluster.alter(1, "t", "min.insync.replicas", "3").await;
        assert_eq!(cluster.send(1, p, Acks::All, "no").await, Err(ErrorCode::NotEnoughReplicas));
        assert_eq!(cluster.send(1, p, Acks::Leader, "held back").await, Ok(1));
        cluster.kill(2);
        cluster.await_isr(p, &[1]).await;
        assert_eq!(cluster.values(1, p).await, ["two of three"]);

        cluster.alter(1, "t", "min.insync.replicas", "1").await;
        assert_eq!(cluster.values(1, p).await, ["two of three", "held back"]);
        cluster.write(p, "alone").await;
        // Broker 2 has missed commits now, and must not be elected.
        cluster.kill(1);
        cluster.start(2).await;
        cluster.sleep_ms(30_000).await;
        assert_eq!(cluster.leader(p), None);
    });
}

#[test]
fn a_follower_that_is_always_a_little_behind_a_lone_busy_leader_gets_back_in() {
    on_cluster(1, &[1, 1], &[], async |cluster| {
        let p = cluster.create("t", &[&[1, 2]], &[]).await[0];
        cluster.kill(2);
        cluster.await_isr(p, &[1]).await;
        cluster.network.set_delay("b1", "b2", Duration::from_millis(20));
        let flood = async {
            loop {
                cluster.send(1, p, Acks::Leader, "x").await.unwrap();
            }
        };
        let rejoin = async {
            cluster.start(2).await;
            cluster.await_isr(p, &[1, 2]).await;
        };
        let rejoined = cluster.within_ms(2000, select(Box::pin(flood), Box::pin(rejoin))).await;
        assert!(rejoined.is_some());
    });
}

#[test]
fn s2_a_replica_whose_disk_fails_gives_way_and_returns_after_a_restart() {
    for failing in [1, 2] {
        on_three(&[], async |cluster, p| {
            cluster
                .machine(failing)
                .host
                .disk()
                .set_hook(|_| Some(Fault::Fail(rustix::io::Errno::IO.raw_os_error())));
            let _unknown = cluster.send(1, p, Acks::All, "a").await;
            cluster.await_isr(p, &[3 - failing, 3]).await;
            cluster.write(p, "b").await;
            cluster.kill(failing);
            cluster.machine(failing).host.disk().clear_hook();
            cluster.start(failing).await;
            assert_eq!(cluster.settled_values(p).await.last().unwrap(), "b");
        });
    }
}

#[test]
fn s10_a_follower_with_a_full_disk_leaves_the_isr_and_returns_once_there_is_room() {
    on_cluster(1, &[1, 2, 3], &[("log.dir.reserve.bytes", "0")], async |cluster| {
        let p = cluster.create("t", &[&[1, 2, 3]], SHORT_LAG).await[0];
        let disk = cluster.machine(3).host.disk();
        disk.set_capacity(disk.used_bytes() + 100_000);
        while cluster.isr(p).len() == 3 {
            cluster.write(p, &"x".repeat(20_000)).await;
            cluster.sleep_ms(50).await;
        }
        assert_eq!(cluster.isr(p), [1, 2]);
        disk.set_capacity(1 << 40);
        cluster.assert_converges(p).await;
    });
}

#[test]
fn t2_a_trim_is_acknowledged_only_once_no_replica_that_lacks_it_can_be_elected() {
    on_three(&[], async |cluster, p| {
        cluster.write(p, "secret").await;
        cluster.write(p, "kept").await;
        cluster.kill(2);
        cluster.kill(3);
        cluster.await_isr(p, &[1]).await;
        assert_eq!(cluster.try_trim(p, 1).await, Err(ErrorCode::NotEnoughReplicasAfterAppend));
        assert_eq!(cluster.bounds(1, p).unwrap().start.0, 1);

        cluster.launch(2);
        cluster.await_isr(p, &[1, 2]).await;
        assert_eq!(cluster.bounds(2, p).unwrap().start.0, 1);
        cluster.trim(p, 1).await;
    });
}
