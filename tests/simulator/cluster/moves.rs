//! Replicas that move between brokers. The random runs move them under every kind of fault.

use chiplog_core::metadata::Duty;
use chiplog_core::request::*;
use chiplog_core::{BrokerId, PartitionId};
use chiplog_storage::Platform;
use chiplog_storage::sim::seeds;
use futures::future::join;

use super::compaction::EAGER;
use super::harness::{Cluster, on_cluster};
use super::load::Load;

const SETTINGS: &[(&str, &str)] =
    &[("log.cleaner.backoff.ms", "200"), ("auto.replace.dead.broker.ms", "30000")];
const SENDING: &str = "leader.replication.throttled.rate";
const RECEIVING: &str = "follower.replication.throttled.rate";

/// With topic `t`, whose one partition is on the first three.
fn on_five(seed_count: u64, configs: &[(&str, &str)], test: impl AsyncFn(&Cluster, PartitionId)) {
    for seed in seeds(seed_count) {
        eprintln!("seed {seed}");
        on_cluster(seed, &[2, 3, 1, 2, 1], SETTINGS, async |cluster| {
            test(cluster, cluster.create("t", &[&[1, 2, 3]], configs).await[0]).await;
        });
    }
}

impl Cluster {
    async fn order(&self, request: ControlRequest) {
        self.control(self.ids().find(|id| self.broker(*id).is_some()).unwrap(), request).await;
    }

    async fn move_to(&self, brokers: &[i32]) {
        let brokers = brokers.iter().copied().map(BrokerId).collect();
        let destination = Destination { topic: "t".into(), index: 0, brokers };
        self.order(ControlRequest::Move(MoveOrder::Assign(vec![destination]))).await;
    }

    async fn await_move(&self, id: PartitionId) {
        self.until("the move has ended", || self.partition(id).moving.is_none()).await;
    }

    pub(super) async fn set(&self, key: &str, value: &str) {
        let settings = vec![(key.to_owned(), Some(value.to_owned()))];
        self.order(ControlRequest::AlterSettings { broker: None, settings }).await;
    }

    async fn store_megabytes(&self, id: PartitionId, count: usize) {
        for _ in 0..4 * count {
            self.write(id, &"x".repeat(250_000)).await;
        }
    }

    fn disk_bytes(&self, id: i32) -> u64 {
        self.machine(id).host.disk().used_bytes()
    }

    async fn progress(&self, leader: i32) -> Copying {
        let reply = self.connect(leader, None).await.unwrap().call(Request::ListMoves).await;
        let Response::Moves(moves) = reply else { panic!("{reply:?}") };
        moves[0].copying.unwrap()
    }
}

#[test]
fn r10_nothing_is_lost_when_the_leader_dies_at_any_step_of_a_move() {
    for step in 0..4 {
        on_five(3, &[], async |cluster, id| {
            let load = Load::new(cluster, id, 150, 40);
            let operate = async {
                cluster.until("some are acked", || load.acked.get() > 30).await;
                cluster.move_to(&[4, 5, 2]).await;
                let is_reached = || match (step, cluster.partition(id)) {
                    (0, _) => true,
                    (1, _) => cluster.bounds(4, id).is_some_and(|log| log.end.0 > 0),
                    (2, partition) => {
                        partition.roles.successor.is_some() || partition.moving.is_none()
                    }
                    (_, partition) => partition.moving.is_none(),
                };
                cluster.until("the step is reached", is_reached).await;
                let leader = cluster.leader(id).unwrap();
                cluster.cut_power(leader);
                cluster.sleep_ms(cluster.sim.below(4000)).await;
                cluster.start(leader).await;
            };
            join(load.run(cluster), operate).await;
            load.assert_all_stored(cluster).await;
            assert_eq!(cluster.isr(id), [2, 4, 5]);
        });
    }
}

#[test]
fn r10_a_broker_that_missed_its_removal_and_return_brings_no_deleted_record_back() {
    for is_down in [false, true] {
        on_five(2, EAGER, async |cluster, id| {
            let write = async |key: &str, value: Option<&str>| {
                let mut builder = chiplog_core::batch::BatchBuilder::default();
                builder.push(
                    cluster.sim.wall_clock(),
                    Some(key.as_bytes()),
                    value.map(str::as_bytes),
                    &[],
                );
                cluster.write_batch(id, builder.finish(Default::default(), None).into()).await;
                cluster.let_compact().await;
            };
            write("gone", Some("deleted")).await;
            match is_down {
                true => cluster.stop(3).await,
                false => cluster.quorum.withhold_metadata(BrokerId(3), true),
            }
            cluster.move_to(&[1, 2]).await;
            write("gone", None).await;
            for _ in 0..6 {
                write("kept", Some("last")).await;
            }
            cluster.move_to(&[1, 2, 3]).await;
            match is_down {
                true => cluster.start(3).await,
                false => cluster.quorum.withhold_metadata(BrokerId(3), false),
            }
            for (_, records) in cluster.settled_logs(id).await {
                assert!(records.iter().all(|it| it.key.as_deref() == Some(b"kept")), "{records:?}");
            }
        });
    }
}

#[test]
fn a_move_keeps_to_either_throttle_tells_its_progress_and_frees_the_old_disk() {
    // The leader's throttle lets a window of 4 MiB through at once.
    for (throttle, least_ms) in [(RECEIVING, 11_000), (SENDING, 6_000)] {
        on_five(1, &[], async |cluster, id| {
            cluster.store_megabytes(id, 12).await;
            cluster.set(throttle, "1000000").await;
            let (began, before) = (cluster.sim.now(), cluster.disk_bytes(3));
            cluster.move_to(&[1, 2, 4]).await;
            while cluster.progress(1).await.copied_bytes < 3_000_000 {
                cluster.sleep_ms(100).await;
            }
            let Copying { copied_bytes, size_bytes } = cluster.progress(1).await;
            assert!(size_bytes > 12_000_000 && copied_bytes < 9_000_000, "{copied_bytes}");
            cluster.await_move(id).await;
            let took_ms = (cluster.sim.now() - began).as_millis();
            assert!((least_ms..14_000).contains(&took_ms), "{took_ms} ms");
            cluster
                .until("the old copy is gone", || cluster.disk_bytes(3) < before - 11_000_000)
                .await;
            assert_eq!(cluster.settled_logs(id).await[2].1.len(), 48);
        });
    }
}

#[test]
fn a_cancelled_move_leaves_the_old_replicas_and_a_new_rate_counts_at_once() {
    on_five(2, &[], async |cluster, id| {
        cluster.store_megabytes(id, 1).await;
        cluster.set(RECEIVING, "1").await;
        cluster.move_to(&[4, 2, 3]).await;
        cluster.sleep_ms(10_000).await;
        cluster.write(id, "goes on").await;
        cluster.move_to(&[]).await;
        assert_eq!((cluster.partition(id).moving, cluster.isr(id)), (None, vec![1, 2, 3]));
        cluster.until("the new copy is gone", || cluster.bounds(4, id).is_none()).await;

        cluster.move_to(&[4, 2, 3]).await;
        cluster.sleep_ms(1000).await;
        cluster.set(RECEIVING, "100000000").await;
        cluster.within_ms(1000, cluster.await_move(id)).await.unwrap();
        assert_eq!(cluster.settled_logs(id).await[2].1.len(), 5);
    });
}

#[test]
fn a_dead_brokers_replica_is_rebuilt_on_a_disk_that_has_room() {
    on_five(2, &[], async |cluster, id| {
        cluster.store_megabytes(id, 4).await;
        cluster.machine(4).host.disk().set_capacity(cluster.disk_bytes(4) * 10 / 9);
        cluster.sleep_ms(5000).await;
        cluster.kill(3);
        cluster.await_isr(id, &[1, 2, 5]).await;
        let before = cluster.disk_bytes(3);
        cluster.start(3).await;
        cluster.until("the old copy is gone", || cluster.disk_bytes(3) < before - 3_000_000).await;
        assert_eq!(cluster.settled_logs(id).await[2].1.len(), 16);
    });
}

#[test]
fn an_automatic_move_stops_at_the_limit_of_a_disk_and_goes_to_another() {
    on_cluster(
        0,
        &[1, 1, 1, 1],
        &[SETTINGS, &[("log.dir.reserve.bytes", "0")]].concat(),
        async |cluster| {
            let id = cluster.create("t", &[&[1, 2]], &[]).await[0];
            cluster.store_megabytes(id, 24).await;
            cluster.set(RECEIVING, "1000000").await;
            cluster.machine(3).host.disk().set_capacity(20_000_000);
            cluster.kill(2);
            let mut most_bytes = 0;
            let is_rebuilt = || {
                most_bytes = most_bytes.max(cluster.disk_bytes(3));
                cluster.isr(id) == [1, 4]
            };
            cluster.until("it is rebuilt", is_rebuilt).await;
            // It stops within a frame of the limit.
            assert!((12_000_000..17_100_000).contains(&most_bytes), "{most_bytes}");
        },
    );
}

#[test]
fn a_drain_and_a_decommission_lose_no_write() {
    on_five(3, &[], async |cluster, id| {
        let load = Load::new(cluster, id, 150, 40);
        let set_duty = async |id, duty| {
            cluster.order(ControlRequest::SetDuty { broker: BrokerId(id), duty }).await
        };
        let operate = async {
            set_duty(1, Duty::Drained).await;
            cluster.until("another leads", || cluster.leader(id) == Some(2)).await;
            set_duty(1, Duty::Serving).await;
            cluster.until("it leads again", || cluster.leader(id) == Some(1)).await;
            cluster.move_to(&[4, 5]).await;
            cluster.await_move(id).await;
            set_duty(4, Duty::Leaving).await;
            cluster.until("it is empty", || cluster.bounds(4, id).is_none()).await;
            cluster.stop(4).await;
            cluster.until("it is forgotten", || cluster.quorum.view().brokers.len() == 4).await;
        };
        join(load.run(cluster), operate).await;
        load.assert_all_stored(cluster).await;
    });
}

#[test]
fn a_changed_default_reaches_the_topics_that_exist() {
    on_five(1, &[], async |cluster, id| {
        cluster.set("message.max.bytes", "100").await;
        let mut write = cluster.begin(1, id, Acks::All, cluster.batch(&[0; 200], None)).await;
        assert_eq!(write.answer().await, Err(chiplog_core::ErrorCode::MessageTooLarge));
    });
}
