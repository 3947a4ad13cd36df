use chiplog_core::ProducerId;
use chiplog_core::batch::{BatchHeader, Compression, ProducerStamp};
use chiplog_storage::Platform;

use super::*;
use crate::cluster::harness::{on_cluster, on_three};
use crate::world::batch_at;

fn outcome(reply: &ProduceResponse) -> (i16, i64) {
    let part = &reply.responses[0].partition_responses[0];
    (part.error_code, part.base_offset)
}

#[test]
fn every_version_of_produce_stores_what_the_native_protocol_reads() {
    on_three(&[], async |cluster, p| {
        let mut kafka = Kafka::connect(cluster, 1).await;
        for version in 3..=11 {
            let batch = cluster.batch(version.to_string().as_bytes(), None);
            assert_eq!(
                outcome(&kafka.call(version, produce(-1, 0, batch)).await),
                (0, i64::from(version) - 3)
            );
        }
        assert_eq!(cluster.values(1, p).await, (3..=11).map(|n| n.to_string()).collect::<Vec<_>>());
    });
}

#[test]
fn v5_a_refused_write_has_kafkas_code_and_no_offset() {
    on_three(&[], async |cluster, p| {
        let mut kafka = Kafka::connect(cluster, 1).await;
        let zstd = batch_at(cluster.sim.wall_clock(), &[b"a"], Compression::Zstd, None);
        let mut unknown = produce(1, 0, zstd.clone());
        unknown.topic_data[0].name = name("other");
        for (version, request, code) in [
            (9, produce(2, 0, zstd.clone()), 21),
            (6, produce(1, 0, zstd.clone()), 76),
            (9, produce(1, 1, zstd.clone()), 3),
            (9, produce(1, -1, zstd.clone()), 3),
            (9, unknown, 3),
            (9, produce(1, 0, zstd.slice(..70)), 87),
            (9, produce(1, 0, [zstd.clone(), zstd].concat().into()), 87),
        ] {
            assert_eq!(outcome(&kafka.call(version, request).await), (code, -1));
        }
        assert_eq!(cluster.end(1, p), 0);
    });
}

#[test]
fn pipelined_writes_overlap_and_are_answered_in_order_though_they_commit_out_of_order() {
    on_cluster(1, &[3, 1, 1], &[], async |cluster| {
        let partitions = cluster.create("t", &[&[1, 2], &[1, 3]], &[]).await;
        let mut kafka = Kafka::connect(cluster, 1).await;
        cluster.stall_disk(2, 1000);
        for partition in [0, 1, 0, 1] {
            kafka.send(9, &produce(-1, partition, cluster.batch(b"a", None))).await;
        }
        kafka.send(12, &fetch(cluster, &[(0, 0)])).await;
        cluster
            .until("the later ones commit", || cluster.high_watermark(1, partitions[1]) == 2)
            .await;
        assert_eq!(cluster.high_watermark(1, partitions[0]), 0);
        for offset in [0, 0, 1, 1] {
            assert_eq!(outcome(&kafka.reply(9).await.unwrap()), (0, offset));
        }
        assert_eq!(
            kafka.reply::<FetchResponse>(12).await.unwrap().responses[0].partitions[0]
                .high_watermark,
            2
        );
    });
}

#[test]
fn acks_0_gets_no_reply_and_a_failed_one_closes_the_connection() {
    on_three(&[], async |cluster, p| {
        let mut kafka = Kafka::connect(cluster, 1).await;
        kafka.send(9, &produce(0, 0, cluster.batch(b"a", None))).await;
        kafka.answered += 1;
        assert_eq!(
            outcome(&kafka.call(9, produce(-1, 0, cluster.batch(b"b", None))).await),
            (0, 1)
        );
        kafka.send(9, &produce(0, 7, cluster.batch(b"c", None))).await;
        assert!(kafka.reply::<ProduceResponse>(9).await.is_none());
        assert_eq!(cluster.values(1, p).await, ["a", "b"]);
    });
}

#[test]
fn i1_a_retry_follows_the_hint_to_the_new_leader_and_gets_its_first_offset() {
    on_three(&[], async |cluster, p| {
        let mut kafka = Kafka::connect(cluster, 1).await;
        let id = kafka
            .call(5, InitProducerIdRequest::default().with_transactional_id(None))
            .await
            .producer_id;
        let batch = cluster
            .batch(b"a", Some(ProducerStamp { id: ProducerId(id.0), epoch: 0, base_sequence: 0 }));
        assert_eq!(outcome(&kafka.call(11, produce(-1, 0, batch.clone())).await), (0, 0));
        cluster.kill(1);
        cluster.await_isr(p, &[2, 3]).await;

        let mut follower = Kafka::connect(cluster, 3).await;
        assert_eq!(outcome(&follower.call(9, produce(-1, 0, batch.clone())).await), (6, -1));
        let refused = follower.call(10, produce(-1, 0, batch.clone())).await;
        let hint = &refused.responses[0].partition_responses[0].current_leader;
        assert_eq!((hint.leader_id.0, hint.leader_epoch), (2, 1));
        assert_eq!(
            (refused.node_endpoints[0].host.as_str(), refused.node_endpoints[0].port),
            ("b2", 9092)
        );
        let mut kafka = Kafka::connect(cluster, 2).await;
        assert_eq!(outcome(&kafka.call(11, produce(-1, 0, batch)).await), (0, 0));

        // Whatever epoch a client writes into its batch, the leader's is stored.
        kafka.call(11, produce(-1, 0, cluster.batch(b"b", None))).await;
        let read = kafka
            .call(12, fetch(cluster, &[(0, 1)]))
            .await
            .responses
            .remove(0)
            .partitions
            .remove(0);
        assert_eq!(BatchHeader::parse(&read.records.unwrap()).unwrap().leader_epoch.0, 1);
    });
}

#[test]
fn i1_batches_behind_a_passing_refusal_get_its_code_and_a_lasting_gap_is_still_reported() {
    on_cluster(1, &[2], &[], async |cluster| {
        cluster.create("t", &[&[1], &[1]], &[]).await;
        let mut kafka = Kafka::connect(cluster, 1).await;
        let mut send = async |partition, base_sequence| {
            let stamp = ProducerStamp { id: ProducerId(7), epoch: 0, base_sequence };
            let request = produce(-1, partition, cluster.batch(b"a", Some(stamp)));
            outcome(&kafka.call(9, request).await)
        };
        let (storage_error, out_of_order) = ((56, -1), (45, -1));
        assert_eq!(send(0, 0).await, (0, 0));
        let disk = cluster.machine(1).host.disk();
        disk.set_capacity(disk.used_bytes());
        cluster.sleep_ms(2000).await;
        let mut sequence = 1;
        while send(0, sequence).await != storage_error {
            assert!(sequence < 10, "the full disk takes every write");
            sequence += 1;
            cluster.sleep_ms(500).await;
        }

        // The cause has passed by the time that they arrive.
        disk.set_capacity(1 << 40);
        cluster.sleep_ms(2000).await;
        assert_eq!(send(1, 1).await, out_of_order);
        for follower in 1..=4 {
            assert_eq!(send(0, sequence + follower).await, storage_error);
        }
        assert_eq!(send(0, sequence + 1).await, out_of_order);
        assert_eq!(send(0, sequence).await, (0, i64::from(sequence)));
    });
}

#[test]
fn v5_a_write_times_out_when_it_asked_to_and_may_still_commit() {
    on_three(&[], async |cluster, p| {
        cluster.write(p, "a").await;
        cluster.trim(p, 1).await;
        cluster.stall_disk(2, 1000);
        let mut patient = cluster.append(1, p, "b").await;
        let (mut kafka, began) = (Kafka::connect(cluster, 1).await, cluster.sim.now());
        let hasty = produce(-1, 0, cluster.batch(b"c", None)).with_timeout_ms(200);
        assert_eq!(outcome(&kafka.call(9, hasty).await), (7, -1));
        assert!((200..400).contains(&(cluster.sim.now() - began).as_millis()));

        assert_eq!(patient.answer().await, Ok(1));
        let reply = kafka.call(9, produce(-1, 0, cluster.batch(b"d", None))).await;
        assert_eq!(outcome(&reply), (0, 3));
        assert_eq!(reply.responses[0].partition_responses[0].log_start_offset, 1);
    });
}
