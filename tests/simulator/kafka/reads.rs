use chiplog_core::{
    Timestamp,
    batch::Compression,
    request::{Acks, ControlRequest},
};
use chiplog_net::kafka::messages::fetch_request::ForgottenTopic;
use chiplog_net::kafka::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use chiplog_net::kafka::messages::offset_for_leader_epoch_request::{
    OffsetForLeaderPartition, OffsetForLeaderTopic,
};
use chiplog_storage::Platform;
use futures::future::join;

use super::*;
use crate::cluster::harness::{on_cluster, on_three};
use crate::world::batch_at;

/// Of a batch of one value of one byte.
const SMALL: usize = 69;

#[test]
fn v4_every_version_of_fetch_returns_one_batch_past_the_limit_and_empty_records_for_the_rest() {
    on_cluster(1, &[3], &[], async |cluster| {
        let partitions = cluster.create("t", &[&[1], &[1], &[1]], &[]).await;
        cluster.write(partitions[1], "a").await;
        cluster.write(partitions[2], "b").await;
        let mut kafka = Kafka::connect(cluster, 1).await;
        for version in 4..=17 {
            let reply = kafka
                .call(version, fetch(cluster, &[(0, 0), (1, 0), (2, 0), (9, 0)]).with_max_bytes(1))
                .await;
            assert_eq!(sizes(&reply), [(0, 0), (1, SMALL), (2, 0), (9, 0)]);
            let codes: Vec<_> =
                reply.responses[0].partitions.iter().map(|part| part.error_code).collect();
            assert_eq!(codes, [0, 0, 0, 3]);
        }
    });
}

#[test]
fn a_fetch_waits_for_min_bytes_from_any_shard_and_no_longer_than_it_was_asked_to() {
    on_cluster(1, &[3], &[], async |cluster| {
        let partitions = cluster.create("t", &[&[1], &[1], &[1]], &[]).await;
        let mut kafka = Kafka::connect(cluster, 1).await;
        let waiting = |offset, min_bytes: usize| {
            let request = fetch(cluster, &[(0, offset), (1, offset), (2, offset)]);
            request.with_min_bytes(min_bytes as i32).with_max_wait_ms(5000)
        };
        let began = cluster.sim.now();
        let write_all = async {
            for id in &partitions {
                cluster.sleep_ms(100).await;
                cluster.write(*id, "a").await;
            }
        };
        let (reply, ()) = join(kafka.call(11, waiting(0, 3 * SMALL)), write_all).await;
        assert_eq!(sizes(&reply).iter().map(|(_, size)| size).sum::<usize>(), 3 * SMALL);
        assert!((300..400).contains(&(cluster.sim.now() - began).as_millis()));

        let began = cluster.sim.now();
        assert_eq!(sizes(&kafka.call(11, waiting(1, 1)).await).len(), 3);
        assert!((5000..5100).contains(&(cluster.sim.now() - began).as_millis()));
    });
}

#[test]
fn a_session_answers_only_for_partitions_with_news_and_passes_none_over_for_ever() {
    on_cluster(1, &[2], &[], async |cluster| {
        let partitions = cluster.create("t", &vec![&[1][..]; 50], &[]).await;
        let mut kafka = Kafka::connect(cluster, 1).await;
        let all: Vec<_> = (0..50).map(|index| (index, 0)).collect();
        let opened = kafka.call(12, fetch(cluster, &all).with_session_epoch(0)).await;
        assert!(opened.session_id != 0 && sizes(&opened).len() == 50);
        let next = |epoch, changed: &[(i32, i64)]| {
            let request = fetch(cluster, changed)
                .with_session_id(opened.session_id)
                .with_session_epoch(epoch);
            request.with_min_bytes(1).with_max_wait_ms(500).with_max_bytes(1)
        };
        assert_eq!(sizes(&kafka.call(12, next(1, &[])).await), []);

        cluster.write(partitions[7], "a").await;
        assert_eq!(sizes(&kafka.call(12, next(2, &[])).await), [(7, SMALL)]);
        cluster.write(partitions[8], "a").await;
        cluster.write(partitions[7], "b").await;
        // There is room for one batch, and the client has not moved on in either.
        let mut served = Vec::new();
        for epoch in [3, 4] {
            served.extend(
                sizes(&kafka.call(12, next(epoch, &[])).await)
                    .into_iter()
                    .filter(|(_, size)| *size > 0),
            );
        }
        served.sort();
        assert_eq!(served, [(7, SMALL), (8, SMALL)]);

        let forgotten = ForgottenTopic::default().with_topic(name("t")).with_partitions(vec![7]);
        assert_eq!(
            sizes(
                &kafka
                    .call(12, next(5, &[(8, 1)]).with_forgotten_topics_data(vec![forgotten]))
                    .await
            ),
            []
        );
        assert_eq!(kafka.call(12, next(9, &[])).await.error_code, 71);
        assert_eq!(Kafka::connect(cluster, 1).await.call(12, next(6, &[])).await.error_code, 70);
    });
}

#[test]
fn a_consumer_is_sent_to_the_follower_in_its_rack_unless_its_offset_is_wrong() {
    on_three(&[], async |cluster, p| {
        cluster.kill(3);
        cluster.machine(3).settings.borrow_mut().rack = Some("c".into());
        cluster.start(3).await;
        cluster.write(p, "a").await;
        cluster.await_isr(p, &[1, 2, 3]).await;
        let ask = async |broker, offset| {
            let request = fetch(cluster, &[(0, offset)]).with_rack_id("c".into());
            let part = Kafka::connect(cluster, broker)
                .await
                .call(11, request)
                .await
                .responses
                .remove(0)
                .partitions
                .remove(0);
            (part.error_code, part.preferred_read_replica.0, part.records.unwrap().len())
        };
        assert_eq!(
            [ask(1, 0).await, ask(3, 0).await, ask(1, 9).await],
            [(0, 3, 0), (0, -1, SMALL), (1, -1, 0)]
        );
    });
}

#[test]
fn v3_offsets_come_with_their_epochs_and_an_epoch_ends_where_the_next_begins() {
    on_three(&[], async |cluster, p| {
        cluster.write(p, "epoch 0").await;
        cluster.stop(1).await;
        cluster.start(1).await;
        cluster.await_isr(p, &[1, 2, 3]).await;
        cluster.stop(2).await;
        cluster.sleep_ms(10).await;
        let time = cluster.sim.wall_clock().0;
        cluster.write(p, "epoch 2").await;
        let mut kafka = Kafka::connect(cluster, 1).await;

        for (asked, expected) in [(0, (0, 1)), (1, (0, 1)), (2, (2, 2)), (3, (-1, -1))] {
            let part = OffsetForLeaderPartition::default().with_leader_epoch(asked);
            let topic =
                OffsetForLeaderTopic::default().with_topic(name("t")).with_partitions(vec![part]);
            for version in 2..=4 {
                let reply = kafka
                    .call(
                        version,
                        OffsetForLeaderEpochRequest::default().with_topics(vec![topic.clone()]),
                    )
                    .await;
                let end = &reply.topics[0].partitions[0];
                assert_eq!((end.leader_epoch, end.end_offset), expected);
            }
        }
        for (asked, offset, epoch) in [(-2, 0, 0), (-1, 2, 2), (time, 1, 2), (i64::MAX, -1, -1)] {
            let part = ListOffsetsPartition::default().with_timestamp(asked);
            let topic =
                ListOffsetsTopic::default().with_name(name("t")).with_partitions(vec![part]);
            for version in 1..=10 {
                let reply = kafka
                    .call(version, ListOffsetsRequest::default().with_topics(vec![topic.clone()]))
                    .await;
                let found = &reply.topics[0].partitions[0];
                assert_eq!(
                    (found.offset, found.leader_epoch),
                    (offset, if version >= 4 { epoch } else { -1 })
                );
            }
        }
    });
}

#[test]
fn v1_the_largest_timestamp_is_of_a_record_that_is_committed_and_not_trimmed() {
    on_three(&[], async |cluster, p| {
        let mut kafka = Kafka::connect(cluster, 1).await;
        let mut find = async |version, time| {
            let part = ListOffsetsPartition::default().with_timestamp(time);
            let topic =
                ListOffsetsTopic::default().with_name(name("t")).with_partitions(vec![part]);
            let reply =
                kafka.call(version, ListOffsetsRequest::default().with_topics(vec![topic])).await;
            let found = &reply.topics[0].partitions[0];
            (found.error_code, found.offset, found.timestamp)
        };
        let now = cluster.sim.wall_clock().0;
        let batch = |ago| batch_at(Timestamp(now - ago), &[b"v"], Compression::None, None);
        assert_eq!(find(7, -3).await, (0, -1, -1));
        for ago in [10, 500, 70, 70, 9000] {
            cluster.write_batch(p, batch(ago)).await;
        }
        assert_eq!(find(7, -3).await, (0, 0, now - 10));
        cluster.trim(p, 1).await;
        cluster.stall_disk(2, 5000);
        cluster.begin(1, p, Acks::Leader, batch(0)).await.answer().await.unwrap();
        assert_eq!(find(7, -3).await, (0, 2, now - 70));

        assert_eq!([find(8, -4).await, find(9, -5).await], [(0, 1, -1), (0, -1, -1)]);
        for (version, time) in [(6, -3), (7, -4), (8, -5), (10, -6)] {
            assert_eq!(find(version, time).await, (35, -1, -1));
        }
    });
}

#[test]
fn v4_a_fetch_that_its_own_limit_keeps_below_min_bytes_does_not_wait() {
    on_three(&[], async |cluster, p| {
        cluster.write(p, "a").await;
        cluster.write(p, "b").await;
        let request = fetch(cluster, &[(0, 0)])
            .with_max_bytes(100)
            .with_min_bytes(100)
            .with_max_wait_ms(10_000);
        let mut kafka = Kafka::connect(cluster, 1).await;
        assert_eq!(
            sizes(&cluster.within_ms(1000, kafka.call(12, request)).await.unwrap()),
            [(0, SMALL)]
        );
    });
}

#[test]
fn d1_a_session_that_goes_by_name_ends_when_its_topic_is_made_again() {
    on_three(&[], async |cluster, _| {
        let mut kafka = Kafka::connect(cluster, 1).await;
        let session =
            kafka.call(11, fetch(cluster, &[(0, 0)]).with_session_epoch(0)).await.session_id;
        cluster.control(1, ControlRequest::DeleteTopic { topic: "t".into() }).await;
        cluster.create("t", &[&[1]], &[]).await;
        let next = |epoch| fetch(cluster, &[]).with_session_id(session).with_session_epoch(epoch);
        assert_eq!(kafka.call(11, next(1)).await.responses[0].partitions[0].error_code, 3);
        assert_eq!(kafka.call(11, next(2)).await.error_code, 70);
    });
}
