//! Replicas that move between one broker's log directories.

use std::cell::Cell;
use std::rc::Rc;
use std::time::Duration;

use chiplog_core::batch::{BatchBuilder, ProducerStamp};
use chiplog_core::request::*;
use chiplog_core::{ErrorCode, PartitionId, ProducerId, Refusal};
use chiplog_storage::Platform;
use chiplog_storage::disk::Disk;
use chiplog_storage::sim::{Fault, seeds};
use futures::future::join;

use super::compaction::{EAGER, show};
use super::harness::{Cluster, on_cluster};
use super::load::Load;

const SETTINGS: &[(&str, &str)] = &[("log.dirs", "/a,/b"), ("log.cleaner.backoff.ms", "200")];
const RATE: &str = "replica.alter.log.dirs.io.max.bytes.per.second";

/// With topic `t`, whose one partition begins in `/a`.
fn on_two_disks(
    seed_count: u64,
    replicas: &[i32],
    configs: &[(&str, &str)],
    test: impl AsyncFn(&Cluster, PartitionId),
) {
    for seed in seeds(seed_count) {
        eprintln!("seed {seed}");
        on_cluster(seed, &[2, 3, 1], SETTINGS, async |cluster| {
            test(cluster, cluster.create("t", &[replicas], configs).await[0]).await;
        });
    }
}

impl Cluster {
    async fn place(
        &self,
        broker: i32,
        partition: PartitionId,
        log_dir: Option<&str>,
    ) -> Result<Placement, Refusal> {
        let request = Request::Place { partition, log_dir: log_dir.map(str::to_owned) };
        match self.connect(broker, None).await.unwrap().call(request).await {
            Response::Placement(placement) => Ok(placement),
            Response::Refused(refusal) => Err(refusal),
            other => panic!("{other:?}"),
        }
    }

    /// Where the replica is once it has stopped moving.
    async fn await_placement(&self, broker: i32, id: PartitionId) -> Result<String, Refusal> {
        loop {
            match self.place(broker, id, None).await? {
                Placement { log_dir, moving: None } => return Ok(log_dir),
                _ => self.sleep_ms(20).await,
            }
        }
    }

    async fn move_to_disk(&self, broker: i32, id: PartitionId, log_dir: &str) {
        self.place(broker, id, Some(log_dir)).await.unwrap();
        assert_eq!(self.await_placement(broker, id).await.unwrap(), log_dir);
    }

    async fn has_directory(&self, broker: i32, log_dir: &str) -> bool {
        let (host, path) = (self.machine(broker).host.clone(), std::path::PathBuf::from(log_dir));
        let (tell, told) = futures::channel::oneshot::channel();
        self.machine(broker).host.spawn(chiplog_storage::Priority::Live, async move {
            let _ = tell.send(host.disk().list(&path).await.unwrap());
        });
        told.await.unwrap().contains(&"t-0".to_owned())
    }
}

#[test]
fn leaders_and_followers_change_disks_under_load_and_lose_nothing() {
    for replicas in [&[1][..], &[1, 2, 3]] {
        on_two_disks(3, replicas, &[("segment.ms", "700")], async |cluster, id| {
            let load = Load::new(cluster, id, 200, 30);
            let operate = async {
                for log_dir in ["/b", "/a", "/b"] {
                    for broker in replicas {
                        cluster.sleep_ms(300).await;
                        cluster.move_to_disk(*broker, id, log_dir).await;
                    }
                }
            };
            join(load.run(cluster), operate).await;
            assert!(cluster.has_directory(1, "/b").await && !cluster.has_directory(1, "/a").await);
            cluster.cut_power(1);
            cluster.start(1).await;
            load.assert_all_stored(cluster).await;
        });
    }
}

#[test]
fn a_power_cut_at_any_call_of_a_move_leaves_one_whole_log() {
    on_two_disks(1, &[1], &[("segment.ms", "1")], async |cluster, id| {
        let mut expected = Vec::new();
        for calls in 1.. {
            expected.push(format!("{calls:03000}"));
            if calls % 8 == 0 {
                cluster.trim(id, calls - 3).await;
                expected.drain(..expected.len() - 3);
            }
            cluster.write(id, expected.last().unwrap()).await;
            let from = cluster.await_placement(1, id).await.unwrap();
            let to = if from == "/a" { "/b" } else { "/a" };
            cluster.place(1, id, Some(to)).await.unwrap();
            let (disk, left) = (cluster.machine(1).host.disk(), Rc::new(Cell::new(calls)));
            let counted = left.clone();
            disk.set_hook(move |_| {
                counted.set(counted.get() - 1);
                (counted.get() < 0).then_some(Fault::Stall(Duration::from_secs(3600)))
            });
            cluster.sleep_ms(1000).await;
            let was_interrupted = left.get() < 0;
            disk.clear_hook();
            cluster.cut_power(1);
            cluster.start(1).await;
            let (_, records) = cluster.settled_logs(id).await.remove(0);
            let values = Vec::from_iter(records.into_iter().map(|it| it.value.unwrap()));
            assert!(values == expected, "after {calls} calls");
            let now = cluster.await_placement(1, id).await.unwrap();
            assert!(!cluster.has_directory(1, if now == from { to } else { &from }).await);
            if !was_interrupted {
                return assert!(now == to && calls > 15);
            }
        }
    });
}

#[test]
fn s7_replaying_the_removal_of_an_original_leaves_a_log_that_has_moved_back_alone() {
    on_two_disks(2, &[1], &[], async |cluster, id| {
        let value = "x".repeat(20_000);
        cluster.write(id, &value).await;
        for log_dir in ["/b", "/a", "/b"] {
            cluster.move_to_disk(1, id, log_dir).await;
        }
        cluster.cut_power(1);
        cluster.start(1).await;
        assert_eq!(cluster.settled_values(id).await, [value]);
    });
}

#[test]
fn i3_a_moved_log_knows_its_producers_and_goes_on_compacting() {
    on_two_disks(2, &[1, 2, 3], EAGER, async |cluster, id| {
        let batch = |key: &str, base_sequence| {
            let mut builder = BatchBuilder::default();
            builder.push(cluster.sim.wall_clock(), Some(key.as_bytes()), Some(b"v"), &[]);
            let stamp = ProducerStamp { id: ProducerId(7), epoch: 0, base_sequence };
            builder.finish(Default::default(), Some(stamp)).into()
        };
        for (sequence, key) in (0..).zip(["a", "b", "a", "c", "b", "a", "d"]) {
            cluster.write_batch(id, batch(key, sequence)).await;
            cluster.let_compact().await;
            cluster.move_to_disk(1, id, ["/b", "/a"][sequence as usize % 2]).await;
            assert_eq!(cluster.write_batch(id, batch(key, sequence)).await, i64::from(sequence));
        }
        for (_, records) in cluster.settled_logs(id).await {
            assert_eq!(show(&records), "c3 b4 a5 d6");
        }
    });
}

#[test]
fn a_move_that_is_cancelled_or_whose_disk_fails_leaves_the_replica_where_it_was() {
    on_two_disks(2, &[1], &[], async |cluster, id| {
        for _ in 0..12 {
            cluster.write(id, &"x".repeat(250_000)).await;
        }
        let unknown = cluster.place(1, id, Some("/c")).await.unwrap_err();
        assert_eq!(unknown.code, ErrorCode::LogDirNotFound);
        cluster.set(RATE, "1000").await;
        cluster.place(1, id, Some("/b")).await.unwrap();
        cluster.sleep_ms(5000).await;
        assert!(cluster.has_directory(1, "/b").await);
        cluster.move_to_disk(1, id, "/a").await;
        assert!(!cluster.has_directory(1, "/b").await);

        let disk = cluster.machine(1).host.disk();
        disk.set_hook(|call| call.path.starts_with("/b/t-0").then_some(Fault::Fail(5)));
        cluster.place(1, id, Some("/b")).await.unwrap();
        assert!(cluster.await_placement(1, id).await.unwrap_err().message.contains("/b/t-0"));
        assert_eq!(cluster.write(id, "goes on").await, 12);
    });
}

#[test]
fn d1_a_topic_that_is_made_again_during_a_move_gets_none_of_the_old_records() {
    on_two_disks(3, &[1], &[], async |cluster, id| {
        for _ in 0..12 {
            cluster.write(id, &"x".repeat(250_000)).await;
        }
        cluster.set(RATE, "1000").await;
        cluster.place(1, id, Some("/b")).await.unwrap();
        cluster.sleep_ms(cluster.sim.below(30)).await;
        cluster.control(1, ControlRequest::DeleteTopic { topic: "t".into() }).await;
        for id in cluster.within_ms(2000, cluster.create("t", &[&[1]], &[])).await.unwrap() {
            cluster.write(id, "new").await;
            cluster.move_to_disk(1, id, "/b").await;
            assert_eq!(cluster.settled_values(id).await, ["new"]);
        }
    });
}
