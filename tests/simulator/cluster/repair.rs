//! Segments, journals and log directories that go bad, with and without a replica to mend from.

use std::path::{Path, PathBuf};

use bytes::Bytes;
use chiplog_core::batch::BatchBuilder;
use chiplog_core::request::*;
use chiplog_core::{BrokerId, ErrorCode, PartitionId};
use chiplog_storage::Platform;
use chiplog_storage::disk::Disk;
use chiplog_storage::sim::{CallKind, Fault, seeds};
use futures::future::join_all;

use super::harness::{Cluster, on_cluster};
use crate::world::records;

const SCRUB: &[(&str, &str)] = &[("log.scrub.interval.ms", "500")];
const NO_SCRUB: &[(&str, &str)] = &[("log.scrub.bytes.per.second", "0")];
const SEGMENT: &str = "/data/t-0/00000000000000000000.log";
const SKIP: &str = "unsafe.skip.damaged.records";
const RECORDS: usize = 12;
const VALUE_BYTES: usize = 10_000;

fn value(number: usize) -> String {
    format!("{number:0VALUE_BYTES$}")
}

fn values(numbers: impl IntoIterator<Item = usize>) -> Vec<String> {
    numbers.into_iter().map(value).collect()
}

/// Runs `test` on topic `t`, whose records are in the segment files and in no cache.
fn on_stored(
    replicas: &[i32],
    settings: &[(&str, &str)],
    test: impl AsyncFn(&Cluster, PartitionId),
) {
    for seed in seeds(3) {
        eprintln!("seed {seed}");
        on_cluster(seed, &[2, 3, 1], settings, async |cluster| {
            let p = cluster.create("t", &[replicas], &[]).await[0];
            for number in 0..RECORDS {
                cluster.write(p, &value(number)).await;
            }
            cluster.restart_in_turn(p).await;
            test(cluster, p).await;
        });
    }
}

impl Cluster {
    async fn restart_in_turn(&self, id: PartitionId) {
        for broker in self.ids() {
            self.assert_converges(id).await;
            self.stop(broker).await;
            self.start(broker).await;
        }
        self.assert_converges(id).await;
        self.serving_leader(id).await;
        self.sleep_ms(100).await;
    }

    /// Flips a bit in the middle of that record.
    fn rot_record(&self, broker: i32, record: usize) {
        let position = record * self.batch(value(0).as_bytes(), None).len() + VALUE_BYTES / 2;
        self.machine(broker).host.disk().tamper(Path::new(SEGMENT), |bytes| bytes[position] ^= 1);
    }

    fn mending_replicas(&self, id: PartitionId) -> Vec<i32> {
        let mut ids: Vec<_> = self.partition(id).roles.mending.iter().map(|id| id.0).collect();
        ids.sort();
        ids
    }

    async fn await_mending(&self, id: PartitionId, brokers: &[i32]) {
        // A mend can be over between two looks of `until`.
        let marked = async {
            while self.mending_replicas(id) != brokers {
                self.quorum.next_change().await;
            }
        };
        self.within_ms(120_000, marked).await.expect("the marks are as expected");
    }

    async fn segment_files(&self, broker: i32, directory: &str) -> Vec<PathBuf> {
        let names = self.machine(broker).host.disk().list(Path::new(directory)).await.unwrap();
        let logs = names.into_iter().filter(|name| name.ends_with(".log"));
        logs.map(|name| Path::new(directory).join(name)).collect()
    }

    /// Waits until each of `brokers` has written its first segment anew, and all is well.
    async fn await_mended(&self, id: PartitionId, brokers: &[i32]) {
        for broker in brokers {
            let disk = self.machine(*broker).host.disk();
            self.until("the damaged file has gone", || disk.contents(Path::new(SEGMENT)).is_none())
                .await;
        }
        self.await_mending(id, &[]).await;
        self.assert_converges(id).await;
    }

    async fn read_from_leader(
        &self,
        id: PartitionId,
        offset: i64,
    ) -> Result<Vec<String>, ErrorCode> {
        self.read(self.serving_leader(id).await, id, offset, ReaderEpochs::default()).await
    }

    /// As a consumer would, which tries again while it is told to.
    async fn consume_to_end(&self, id: PartitionId, count: usize) -> Vec<String> {
        let mut read = Vec::new();
        for _ in 0..1000 {
            if read.len() >= count {
                return read;
            }
            match self.read_from_leader(id, read.len() as i64).await {
                Ok(more) => read.extend(more),
                Err(code) => assert!(code.is_retriable(), "{code:?}"),
            }
            self.sleep_ms(20).await;
        }
        panic!("read only {} of {count}", read.len());
    }
}

#[test]
fn s3_the_scrub_finds_a_damaged_leader_which_steps_aside_and_mends_itself() {
    on_stored(&[1, 2, 3], SCRUB, async |cluster, p| {
        let old = cluster.serving_leader(p).await;
        cluster.rot_record(old, 5);
        cluster.await_mending(p, &[old]).await;
        assert!(cluster.leader(p) != Some(old) && !cluster.isr(p).contains(&old));
        cluster.write(p, &value(RECORDS)).await;
        cluster.await_mended(p, &[old]).await;
        assert!(cluster.settled_values(p).await == values(0..=RECORDS));
        assert!(cluster.quorum.warnings().is_empty());
    });
}

#[test]
fn s3_a_consumer_that_meets_damage_is_told_to_try_again_and_misses_nothing() {
    on_stored(&[1, 2, 3], NO_SCRUB, async |cluster, p| {
        let old = cluster.serving_leader(p).await;
        cluster.rot_record(old, 5);
        cluster.sleep_ms(30_000).await;
        assert_eq!(cluster.leader(p), Some(old), "nothing has read it");
        assert!(cluster.consume_to_end(p, RECORDS).await == values(0..RECORDS));
        cluster.await_mended(p, &[old]).await;
    });
}

#[test]
fn s3_three_replicas_that_are_damaged_in_different_places_end_whole() {
    on_stored(&[1, 2, 3], SCRUB, async |cluster, p| {
        // Each record is sound on one replica only.
        for record in 0..9 {
            let spared = 1 + record as i32 % 3;
            cluster.ids().filter(|id| *id != spared).for_each(|id| cluster.rot_record(id, record));
        }
        cluster.await_mended(p, &[1, 2, 3]).await;
        assert!(cluster.settled_values(p).await == values(0..RECORDS));
    });
}

#[test]
fn s3_a_missing_a_shortened_and_an_unreadable_segment_are_mended() {
    on_stored(&[1, 2, 3], SCRUB, async |cluster, p| {
        let disk = |id| cluster.machine(id).host.disk();
        disk(1).remove_file(Path::new(SEGMENT)).await.unwrap();
        disk(2).tamper(Path::new(SEGMENT), |bytes| bytes.truncate(30_000));
        cluster.await_mending(p, &[]).await;
        cluster.await_mended(p, &[2]).await;
        disk(3).set_hook(|call| {
            (call.kind == CallKind::Read && call.path == Path::new(SEGMENT))
                .then_some(Fault::Fail(5))
        });
        cluster.await_mended(p, &[3]).await;
        assert!(cluster.settled_values(p).await == values(0..RECORDS));
    });
}

#[test]
fn s3_a_damaged_leader_mends_from_a_replica_outside_the_isr_and_then_feeds_a_new_one() {
    on_stored(&[1, 2, 3], NO_SCRUB, async |cluster, p| {
        cluster.alter(1, "t", "min.insync.replicas", "1").await;
        cluster.stop(2).await;
        cluster.stop(3).await;
        cluster.write(p, &value(RECORDS)).await;
        cluster.rot_record(1, 5);
        cluster.wipe(2);
        cluster.start(2).await;
        cluster.await_mending(p, &[1]).await;
        cluster.write(p, &value(RECORDS + 1)).await;
        assert_eq!(cluster.end(2, p), 5);

        cluster.start(3).await;
        cluster.await_mended(p, &[1]).await;
        assert!(cluster.settled_values(p).await == values(0..RECORDS + 2));
    });
}

#[test]
fn s3_the_same_damage_everywhere_stops_no_write_and_costs_only_that_record_on_request() {
    on_stored(&[1, 2, 3], SCRUB, async |cluster, p| {
        cluster.ids().for_each(|id| cluster.rot_record(id, 5));
        cluster.await_mending(p, &[1, 2, 3]).await;
        cluster.await_isr(p, &[1, 2, 3]).await;
        cluster.sleep_ms(20_000).await;
        cluster.write(p, &value(RECORDS)).await;
        assert!(cluster.read_from_leader(p, 0).await.unwrap() == values(0..5));
        assert_eq!(cluster.read_from_leader(p, 5).await, Err(ErrorCode::CorruptMessage));
        assert!(cluster.read_from_leader(p, 6).await.unwrap() == values(6..=RECORDS));

        cluster.alter(1, "t", SKIP, "true").await;
        cluster.await_mended(p, &[1, 2, 3]).await;
        assert!(cluster.broker(1).unwrap().batches(p).await.unwrap().len() == RECORDS + 1);
        assert!(cluster.read_from_leader(p, 5).await.unwrap() == values(6..=RECORDS));
    });
}

#[test]
fn s3_a_lone_replica_stays_marked_across_restarts_until_its_file_is_restored() {
    on_stored(&[1], SCRUB, async |cluster, p| {
        cluster.rot_record(1, 5);
        cluster.await_mending(p, &[1]).await;
        cluster.machine(1).settings.borrow_mut().scrub_bytes_per_second = None;
        cluster.kill(1);
        cluster.start(1).await;
        cluster.sleep_ms(5000).await;
        assert_eq!(cluster.mending_replicas(p), [1]);
        cluster.write(p, "more").await;

        cluster.stop(1).await;
        cluster.rot_record(1, 5);
        cluster.start(1).await;
        cluster.await_mending(p, &[]).await;
        assert_eq!(cluster.values(1, p).await.len(), RECORDS + 1);
    });
}

#[test]
fn s3_a_leader_that_cannot_read_what_only_it_had_gives_way_and_writes_go_on() {
    on_stored(&[1, 2, 3], NO_SCRUB, async |cluster, p| {
        cluster.stop(2).await;
        cluster.stop(3).await;
        for number in RECORDS..RECORDS + 3 {
            cluster.serving_leader(p).await;
            cluster.send(1, p, Acks::Leader, &value(number)).await.unwrap();
        }
        cluster.stop(1).await;
        cluster.rot_record(1, RECORDS + 1);
        cluster.start(1).await;
        assert_eq!(cluster.serving_leader(p).await, 1);
        join_all([2, 3].map(|id| cluster.start(id))).await;

        cluster.until("another leads", || cluster.leader(p) != Some(1)).await;
        assert_eq!(cluster.write(p, &value(RECORDS + 1)).await as usize, RECORDS + 1);
        cluster.await_mending(p, &[]).await;
        assert!(cluster.settled_values(p).await == values(0..RECORDS + 2));
        assert!(cluster.quorum.warnings().is_empty());
    });
}

#[test]
fn s3_the_scrub_gets_round_on_a_broker_that_never_runs_for_a_whole_round() {
    let slow = [("log.scrub.interval.ms", "100"), ("log.scrub.bytes.per.second", "80000")];
    for seed in seeds(3) {
        on_cluster(seed, &[1], &slow, async |cluster| {
            // A round takes half a minute, and each run reaches one of these.
            let partitions = cluster.create("t", &[&[1][..]; 8], &[]).await;
            for p in &partitions {
                cluster.write(*p, &value(0)).await;
                cluster.write(*p, &value(1)).await;
            }
            cluster.stop(1).await;
            for index in 0..partitions.len() {
                let path = SEGMENT.replace("t-0", &format!("t-{index}"));
                cluster.machine(1).host.disk().tamper(Path::new(&path), |bytes| bytes[5000] ^= 1);
            }
            let mut runs = 0;
            while partitions.iter().any(|p| cluster.mending_replicas(*p).is_empty()) {
                runs += 1;
                assert!(runs < 150, "some damage is never found");
                cluster.start(1).await;
                cluster.sleep_ms(1000).await;
                cluster.kill(1);
            }
            assert!(runs > 2, "the scrub was not paced");
        });
    }
}

#[test]
fn s3_power_cuts_in_the_middle_of_mends_lose_nothing() {
    on_stored(&[1, 2, 3], SCRUB, async |cluster, p| {
        cluster.ids().for_each(|id| cluster.rot_record(id, 3 * id as usize));
        for _ in 0..6 {
            let id = 1 + cluster.sim.below(3) as i32;
            cluster.sleep_ms(cluster.sim.below(700)).await;
            cluster.cut_power(id);
            cluster.start(id).await;
        }
        cluster.await_mended(p, &[1, 2, 3]).await;
        assert!(cluster.settled_values(p).await == values(0..RECORDS));
    });
}

#[test]
fn s3_a_compacted_replica_mends_from_one_that_has_compacted_further_or_less_far() {
    let settings = [SCRUB[0], ("log.cleaner.backoff.ms", "200")];
    for (seed, idle) in seeds(2).flat_map(|seed| [(seed, 1), (seed, 2)]) {
        on_cluster(seed, &[1, 2], &settings, async |cluster| {
            cluster.stop(idle).await;
            cluster.machine(idle).settings.borrow_mut().cleaner_backoff *= 10_000;
            cluster.start(idle).await;
            let p = cluster.create("t", &[&[1, 2]], super::compaction::EAGER).await[0];
            let keyed = |key: usize| {
                let mut builder = BatchBuilder::default();
                let (now, value) = (cluster.sim.wall_clock(), value(key));
                builder.push(now, Some(&[key as u8]), Some(value.as_bytes()), &[]);
                Bytes::from(builder.finish(chiplog_core::batch::Compression::None, None))
            };
            for key in [0, 1, 1, 1, 2, 3] {
                cluster.sleep_ms(2).await;
                cluster.write_batch(p, keyed(key)).await;
            }
            cluster.sleep_ms(40_000).await;
            let files = cluster.segment_files(2, "/data/t-0").await;
            for file in &files[..files.len() - 1] {
                cluster.machine(2).host.disk().tamper(file, |bytes| bytes.fill(0));
            }
            cluster.await_mending(p, &[2]).await;
            cluster.await_mending(p, &[]).await;
            cluster.sleep_ms(10_000).await;
            cluster.await_isr(p, &[1, 2]).await;
            cluster.stop(1).await;
            cluster.stop(2).await;
            cluster.start(2).await;
            let batches = cluster.broker(2).unwrap().batches(p).await.unwrap();
            let (start_offset, high_watermark) = Default::default();
            let stored =
                records(&Fetched { start_offset, high_watermark, batches, ..Default::default() });
            let stored = stored.iter().map(|it| (it.offset.0, it.key.as_ref().unwrap()[0]));
            assert_eq!(Vec::from_iter(stored), [(0, 0), (3, 1), (4, 2), (5, 3)]);
        });
    }
}

#[test]
fn s3_groups_keep_their_offsets_when_the_coordinators_log_is_damaged() {
    let settings = [NO_SCRUB[0], ("offsets.topic.num.partitions", "1")];
    on_cluster(1, &[2, 3, 1], &settings, async |cluster| {
        cluster.create("t", &[&[1, 2, 3]], &[]).await;
        let mut client = cluster.connect(1, None).await.unwrap();
        client.call(Request::FindCoordinator { group: "g".into() }).await;
        let topic = cluster.quorum.view().topic_named("__consumer_offsets").unwrap().id;
        let p = PartitionId { topic, index: 0 };
        let ask = async |action: GroupAction| loop {
            let mut client = cluster.connect(cluster.serving_leader(p).await, None).await.unwrap();
            let request = GroupRequest { group: "g".into(), action: action.clone() };
            match client.call(Request::Group(Box::new(request))).await {
                Response::Group(reply) => break reply,
                Response::Refused(why) if why.code.is_retriable() => cluster.sleep_ms(50).await,
                other => panic!("{other:?}"),
            }
        };
        for offset in 0..200 {
            let committed =
                Committed { offset: chiplog_core::Offset(offset), ..Committed::default() };
            let offsets = vec![(NamedPartition { topic: "t".into(), index: 0 }, committed)];
            ask(GroupAction::Commit { member: None, offsets }).await;
        }
        cluster.assert_converges(p).await;
        for id in cluster.ids() {
            cluster.stop(id).await;
            let file = &cluster.segment_files(id, "/data/__consumer_offsets-0").await[0];
            cluster.machine(id).host.disk().tamper(file, |bytes| bytes[3000 * id as usize] ^= 1);
        }
        join_all(cluster.ids().map(|id| cluster.start(id))).await;
        let asked =
            ask(GroupAction::Offsets { member: None, partitions: None, must_be_stable: false });
        let Some(GroupReply::Offsets(all)) = cluster.within_ms(100_000, asked).await else {
            panic!("the group is not served")
        };
        assert_eq!(all[0].1.as_ref().unwrap().offset.0, 199);
    });
}

#[test]
fn s4_a_damaged_journal_or_manifest_is_given_up_once_the_others_have_taken_over() {
    for (extension, shards) in [("journal", 1), ("manifest", 1), ("journal", 2)] {
        on_stored(&[3, 1, 2], NO_SCRUB, async |cluster, p| {
            for number in RECORDS..RECORDS + 3 {
                cluster.write(p, &value(number)).await;
            }
            cluster.cut_power(3);
            let path = PathBuf::from(format!("/data/journal/1-0.{extension}"));
            cluster.machine(3).host.disk().tamper(&path, |bytes| bytes.fill(0));
            cluster.machine(3).shards.set(shards);
            cluster.start(3).await;
            assert!(cluster.settled_values(p).await == values(0..RECORDS + 3));
            assert!(cluster.quorum.warnings().is_empty());
        });
    }
}

#[test]
fn s4_a_damaged_journal_is_left_alone_while_its_broker_is_still_needed() {
    on_cluster(1, &[1, 1, 1], &[("log.dirs", "/a,/b")], async |cluster| {
        let p = cluster.create("t", &[&[1, 2, 3]], &[]).await[0];
        cluster.stop(3).await;
        cluster.write(p, "on two brokers").await;
        cluster.cut_power(1);
        let (disk, path) = (cluster.machine(1).host.disk(), Path::new("/a/journal/1-0.journal"));
        disk.tamper(path, |bytes| bytes[4096 + 20] ^= 1);
        let before = disk.contents(path);
        cluster.start(1).await;
        assert!(cluster.bounds(1, p).is_none() && disk.contents(path) == before);
    });
}

#[test]
fn s2_a_log_directory_that_fails_or_is_unreadable_at_the_start_takes_only_its_replicas_offline() {
    for seed in seeds(3) {
        on_cluster(seed, &[1, 2, 3], &[("log.dirs", "/a,/b")], async |cluster| {
            let partitions = cluster.create("t", &[&[1, 2, 3], &[1, 2, 3]], &[]).await;
            let (on_a, on_b) = (partitions[0], partitions[1]);
            let disk = cluster.machine(1).host.disk();
            let fail =
                || disk.set_hook(|call| call.path.starts_with("/b").then_some(Fault::Fail(5)));
            fail();
            let _unknown = cluster.send(1, on_b, Acks::All, "doubtful").await;
            cluster.await_isr(on_b, &[2, 3]).await;
            assert_eq!((cluster.leader(on_a), cluster.isr(on_a)), (Some(1), vec![1, 2, 3]));

            cluster.kill(1);
            fail();
            cluster.start(1).await;
            cluster.write(on_a, "a").await;
            cluster.write(on_b, "b").await;
            cluster.assert_converges(on_a).await;
            assert!(cluster.bounds(1, on_b).is_none() && cluster.isr(on_b) == [2, 3]);
            assert!(!cluster.partition(on_b).roles.damaged.contains(&BrokerId(1)));

            cluster.kill(1);
            disk.clear_hook();
            cluster.start(1).await;
            assert_eq!(cluster.settled_values(on_b).await.last().unwrap(), "b");
        });
    }
}

#[test]
fn d2_a_directory_that_returns_after_it_was_given_up_hides_no_newer_record() {
    on_cluster(1, &[1], &[("log.dirs", "/a,/b")], async |cluster| {
        let on_b = cluster.create("t", &[&[1], &[1]], &[]).await[1];
        let restart_with = async |log_dirs: &[&str]| {
            cluster.stop(1).await;
            let log_dirs = log_dirs.iter().map(PathBuf::from).collect();
            cluster.machine(1).settings.borrow_mut().log_dirs = log_dirs;
            cluster.start(1).await;
        };
        cluster.write(on_b, "given up").await;
        restart_with(&["/a"]).await;
        assert_eq!(cluster.write(on_b, "newer").await, 0);
        restart_with(&["/a", "/b"]).await;
        assert_eq!(cluster.send(1, on_b, Acks::All, "x").await, Err(ErrorCode::StorageError));
        restart_with(&["/a"]).await;
        assert_eq!(cluster.settled_values(on_b).await, ["newer"]);
    });
}
