//! Compacted topics, with replicas that are away or new, and readers that meet gaps.

use std::collections::BTreeMap;
use std::path::Path;

use bytes::Bytes;
use chiplog_core::batch::{BatchBuilder, BatchHeader, Compression, ProducerStamp, Record};
use chiplog_core::request::*;
use chiplog_core::{ErrorCode, Offset, PartitionId, ProducerId};
use chiplog_net::native::{ClientMessage, RecordFormat};
use chiplog_storage::Platform;

use super::harness::{Cluster, on_cluster, on_three};
use crate::world::records;

/// Each append begins a segment, and tombstones may go a second after their first compaction.
pub const EAGER: &[(&str, &str)] = &[
    ("cleanup.policy", "compact"),
    ("segment.ms", "1"),
    ("min.cleanable.dirty.ratio", "0"),
    ("delete.retention.ms", "1000"),
];
const BACKOFF: &[(&str, &str)] = &[("log.cleaner.backoff.ms", "200")];
/// Many times the back-off, and the tombstones' retention.
const SETTLE_MS: u64 = 4000;

pub fn on_compacted(configs: &[(&str, &str)], test: impl AsyncFn(&Cluster, PartitionId)) {
    for seed in chiplog_storage::sim::seeds(3) {
        eprintln!("seed {seed}");
        on_cluster(seed, &[2, 3, 1], BACKOFF, async |cluster| {
            let configs = [EAGER, configs].concat();
            test(cluster, cluster.create("t", &[&[1, 2, 3]], &configs).await[0]).await;
        });
    }
}

/// `-k` is a tombstone for `k`, and each is followed by its offset.
pub fn show(records: &[Record]) -> String {
    let show = |record: &Record| {
        let sign = if record.value.is_none() { "-" } else { "" };
        format!("{sign}{}{}", str::from_utf8(record.key.as_ref().unwrap()).unwrap(), record.offset)
    };
    records.iter().map(show).collect::<Vec<_>>().join(" ")
}

impl Cluster {
    fn keyed(&self, keys: &str, sequence: Option<i32>) -> Bytes {
        let mut builder = BatchBuilder::default();
        for key in keys.split(' ') {
            let value = (!key.starts_with('-')).then_some(&b"value"[..]);
            let key = key.trim_start_matches('-').as_bytes();
            builder.push(self.sim.wall_clock(), Some(key), value, &[]);
        }
        let stamp = |base_sequence| ProducerStamp { id: ProducerId(7), epoch: 0, base_sequence };
        let codec = Compression::ALL[self.sim.below(5) as usize];
        builder.finish(codec, sequence.map(stamp)).into()
    }

    /// A batch and a segment for each.
    pub async fn put(&self, id: PartitionId, batches: &[&str]) {
        for keys in batches {
            self.sleep_ms(2).await;
            self.write_batch(id, self.keyed(keys, None)).await;
        }
    }

    pub async fn let_compact(&self) {
        self.sleep_ms(SETTLE_MS).await;
    }

    async fn held(&self, broker: i32, id: PartitionId) -> Vec<Record> {
        let batches = self.broker(broker).unwrap().batches(id).await.unwrap();
        records(&Fetched {
            start_offset: Offset(0),
            high_watermark: Offset(0),
            batches,
            ..Default::default()
        })
    }

    async fn keys(&self, broker: i32, id: PartitionId) -> String {
        show(&self.held(broker, id).await)
    }

    /// The offset of each key that has a value.
    async fn table(&self, broker: i32, id: PartitionId) -> BTreeMap<Bytes, i64> {
        let latest = |r: Record| (r.key.unwrap(), r.value.map(|_| r.offset.0));
        let mut table = BTreeMap::new();
        table.extend(self.held(broker, id).await.into_iter().map(latest));
        table.into_iter().filter_map(|(key, offset)| Some((key, offset?))).collect()
    }

    /// Restarts the others until it leads.
    async fn elect(&self, broker: i32, id: PartitionId) {
        loop {
            self.await_isr(id, &[1, 2, 3]).await;
            match self.serving_leader(id).await {
                leader if leader == broker => return,
                leader => {
                    let third = 6 - leader - broker;
                    self.stop(third).await;
                    self.stop(leader).await;
                    futures::future::join(self.start(leader), self.start(third)).await;
                }
            }
        }
    }
}

#[test]
fn k1_a_follower_that_was_away_while_keys_were_deleted_does_not_bring_them_back() {
    on_compacted(&[], async |cluster, p| {
        cluster.put(p, &["a b c", "d"]).await;
        cluster.let_compact().await;
        cluster.stop(3).await;
        for batches in [["-a", "e"], ["-b", "f"]] {
            cluster.put(p, &batches).await;
            cluster.let_compact().await;
        }
        // Nor does a leader that has never heard from it let a tombstone go.
        cluster.stop(1).await;
        cluster.start(1).await;
        cluster.let_compact().await;
        for broker in [1, 2] {
            assert_eq!(cluster.keys(broker, p).await, "c2 d3 -a4 e5 -b6 f7");
        }

        cluster.start(3).await;
        cluster.elect(3, p).await;
        assert!(cluster.table(3, p).await.into_values().eq([2, 3, 5, 7]));
        cluster.put(p, &["g"]).await;
        cluster.let_compact().await;
        for broker in cluster.ids() {
            assert_eq!(cluster.keys(broker, p).await, "c2 d3 e5 f7 g8", "on broker {broker}");
        }
    });
}

#[test]
fn k1_a_replica_that_damage_sets_back_does_not_bring_deleted_keys_back() {
    for by_operator in [false, true] {
        set_back_past_a_tombstone(by_operator);
    }
}

fn set_back_past_a_tombstone(by_operator: bool) {
    on_compacted(&[], async |cluster, p| {
        cluster.put(p, &["a b"]).await;
        cluster.stop(3).await;
        let (disk, manifest) =
            (cluster.machine(3).host.disk(), Path::new("/data/journal/1-0.manifest"));
        let sound_bytes = disk.contents(manifest).unwrap().len();
        cluster.start(3).await;
        cluster.put(p, &["-a", "c", "d"]).await;
        cluster.let_compact().await;
        assert_eq!(cluster.keys(1, p).await, "b1 c3 d4");

        cluster.stop(3).await;
        disk.tamper(manifest, |bytes| bytes.truncate(sound_bytes));
        let journal = manifest.with_extension("journal");
        disk.tamper(&journal, |bytes| bytes.truncate(0));
        cluster.machine(3).settings.borrow_mut().accept_data_loss = by_operator;
        cluster.start(3).await;
        cluster.await_isr(p, &[1, 2, 3]).await;
        cluster.let_compact().await;
        assert_eq!(cluster.keys(3, p).await, "b1 c3 d4");
    });
}

#[test]
fn a_follower_that_ends_inside_a_gap_goes_on_from_there_and_keeps_what_it_has() {
    on_compacted(&[], async |cluster, p| {
        cluster.put(p, &["kept", "a", "a"]).await;
        cluster.stop(3).await;
        cluster.put(p, &["a", "a", "a", "b"]).await;
        cluster.let_compact().await;
        assert_eq!(cluster.keys(1, p).await, "kept0 a5 b6");
        cluster.start(3).await;
        cluster.await_isr(p, &[1, 2, 3]).await;
        assert_eq!(cluster.bounds(3, p).unwrap().start, Offset(0));
        assert_eq!(cluster.table(3, p).await, cluster.table(1, p).await);
    });
}

#[test]
fn i3_a_new_replica_learns_epochs_and_producers_from_a_compacted_leader() {
    on_compacted(&[], async |cluster, p| {
        for n in 0..8 {
            cluster.write_batch(p, cluster.keyed("a b", Some(2 * n))).await;
            cluster.sleep_ms(2).await;
            if n == 1 {
                cluster.elect(2, p).await;
            }
        }
        cluster.put(p, &["a b", "c"]).await;
        cluster.let_compact().await;
        cluster.kill(3);
        cluster.wipe(3);
        cluster.start(3).await;
        cluster.elect(3, p).await;

        assert_eq!(cluster.keys(3, p).await, "a16 b17 c18");
        let batches = cluster.broker(3).unwrap().batches(p).await.unwrap();
        let [first, second] = [0, 1].map(|place| BatchHeader::parse(&batches[place]).unwrap());
        assert!(first.is_gap() && second.is_gap() && first.leader_epoch < second.leader_epoch);
        assert_eq!(second.base_offset, Offset(4));
        for n in 3..8 {
            let retry = cluster.keyed("a b", Some(2 * n));
            assert_eq!(cluster.write_batch(p, retry).await, 2 * i64::from(n));
        }
        assert_eq!(cluster.write_batch(p, cluster.keyed("d", Some(16))).await, 19);
    });
}

#[test]
fn k2_replicas_get_back_what_they_had_compacted_in_favour_of_records_that_are_then_lost() {
    on_compacted(&[("unclean.leader.election.enable", "true")], async |cluster, p| {
        cluster.put(p, &["a b"]).await;
        cluster.stop(3).await;
        cluster.put(p, &["a", "c"]).await;
        cluster.let_compact().await;
        assert_eq!(cluster.keys(1, p).await, "b1 a2 c3");
        cluster.kill(2);
        cluster.kill(1);
        cluster.start(3).await;
        assert_eq!(cluster.serving_leader(p).await, 3);
        futures::future::join(cluster.start(1), cluster.start(2)).await;
        cluster.put(p, &["d"]).await;
        cluster.assert_converges(p).await;
        assert_eq!(cluster.keys(1, p).await, "a0 b1 d2");
    });
}

#[test]
fn replicas_agree_on_every_key_while_brokers_crash_and_compact() {
    on_compacted(&[], async |cluster, p| {
        let mut expected = BTreeMap::new();
        for _ in 0..12 {
            let victim = 1 + cluster.sim.below(3) as i32;
            cluster.kill(victim);
            cluster.cut_power(victim);
            if cluster.sim.below(4) == 0 {
                cluster.wipe(victim);
            }
            cluster.sleep_ms(100).await;
            for _ in 0..cluster.sim.below(12) {
                let (key, deletes) =
                    (format!("{}:", cluster.sim.below(8)), cluster.sim.below(3) == 0);
                let keys = if deletes { format!("-{key}") } else { key.clone() };
                let offset = cluster.write_batch(p, cluster.keyed(&keys, None)).await;
                match deletes {
                    true => expected.remove(key.as_bytes()),
                    false => expected.insert(Bytes::from(key), offset),
                };
                cluster.sleep_ms(cluster.sim.below(600)).await;
            }
            cluster.start(victim).await;
            cluster.await_isr(p, &[1, 2, 3]).await;
            cluster.sleep_ms(cluster.sim.below(1000)).await;
            for broker in cluster.ids() {
                assert_eq!(cluster.table(broker, p).await, expected, "on broker {broker}");
            }
        }
    });
}

#[test]
fn v4_subscribers_and_readers_of_plain_records_pass_gaps_from_any_offset() {
    on_compacted(&[], async |cluster, p| {
        cluster.put(p, &["a", "b a a", "a", "a c a", "a"]).await;
        cluster.put(p, &["d"]).await;
        cluster.let_compact().await;
        let all = cluster.held(1, p).await;
        assert_eq!(show(&all), "b1 c6 a8 d9");
        for from in 0..10 {
            let expected: Vec<_> = all.iter().filter(|r| r.offset.0 >= from).cloned().collect();
            let mut client = cluster.connect_for(1, p).await.unwrap();
            let mut found: Vec<Record> = Vec::new();
            while found.len() < expected.len() {
                let offset = found.last().map_or(Offset(from), |last| last.offset + 1);
                let epochs = ReaderEpochs::default();
                let partitions = vec![FetchPartition {
                    partition: p,
                    offset,
                    max_bytes: 1,
                    epochs,
                    isolation: Default::default(),
                }];
                let request = Request::Fetch(FetchRequest { max_bytes: 1, partitions });
                let format = RecordFormat::Plain;
                client.send(ClientMessage::Request { correlation: 1, request, format }).await;
                let (_, Response::Fetch(outcomes)) = client.reply().await else { panic!() };
                let before = found.len();
                let read = records(outcomes[0].result.as_ref().unwrap());
                found.extend(read.into_iter().filter(|record| record.offset >= offset));
                assert!(found.len() > before, "stuck at {offset}");
            }
            assert_eq!(found, expected);

            client.send(ClientMessage::Credit { bytes: 1 << 20 }).await;
            client.subscribe(p, from, 1).await;
            found.clear();
            while found.last() != expected.last() {
                let read = records(&client.push().await.result.unwrap());
                found.extend(read.into_iter().filter(|record| record.offset.0 >= from));
            }
            assert_eq!(found, expected);
        }
    });
}

#[test]
fn a_live_topic_becomes_compacted_and_then_needs_keys_and_escapes_retention() {
    on_three(&[("segment.ms", "1")], async |cluster, p| {
        cluster.write(p, "no key").await;
        cluster.put(p, &["a", "a", "b"]).await;
        cluster.sleep_ms(40_000).await;
        assert_eq!(cluster.held(1, p).await.len(), 4);

        cluster.alter(1, "t", "cleanup.policy", "compact").await;
        cluster.alter(1, "t", "retention.ms", "1").await;
        assert_eq!(cluster.send(1, p, Acks::All, "no key").await, Err(ErrorCode::InvalidRecord));
        cluster.sleep_ms(40_000).await;
        for broker in cluster.ids() {
            assert!(cluster.held(broker, p).await.iter().map(|r| r.offset.0).eq([0, 2, 3]));
        }
        cluster.alter(1, "t", "cleanup.policy", "delete,compact").await;
        cluster.until("retention applies", || cluster.bounds(3, p).unwrap().start.0 == 4).await;
    });
}

#[test]
fn k1_a_tombstones_time_counts_from_when_the_last_replica_has_compacted_past_it() {
    on_compacted(&[], async |cluster, p| {
        cluster.alter(1, "t", "delete.retention.ms", "10000").await;
        cluster.put(p, &["a"]).await;
        cluster.stop(3).await;
        cluster.put(p, &["-a", "b"]).await;
        cluster.sleep_ms(20_000).await;
        cluster.start(3).await;
        cluster.await_isr(p, &[1, 2, 3]).await;
        // Closes the one segment in which it has caught up.
        cluster.put(p, &["c"]).await;
        cluster.let_compact().await;
        assert_eq!(cluster.keys(1, p).await, "-a1 b2 c3");
        cluster.sleep_ms(10_000).await;
        assert_eq!(cluster.keys(1, p).await, "b2 c3");
    });
}

#[test]
fn k2_a_follower_whose_own_default_is_to_compact_keeps_all_that_its_leader_keeps() {
    on_cluster(1, &[1, 1, 1], BACKOFF, async |cluster| {
        cluster.stop(3).await;
        let mut odd = crate::world::settings(&[BACKOFF[0], ("log.cleanup.policy", "compact")]);
        odd.node_id.0 = 3;
        cluster.machine(3).settings.replace(odd);
        cluster.start(3).await;
        let p = cluster.create("t", &[&[1, 2, 3]], &EAGER[1..]).await[0];
        cluster.put(p, &["a", "a", "b"]).await;
        cluster.let_compact().await;
        assert_eq!(cluster.keys(3, p).await, "a0 a1 b2");
    });
}
