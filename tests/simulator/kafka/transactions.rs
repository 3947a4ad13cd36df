use chiplog_core::ProducerId as Id;
use chiplog_core::group::OFFSETS_TOPIC;
use chiplog_core::request::ProducerRef;
use chiplog_core::transaction::TRANSACTIONS_TOPIC;
use chiplog_net::kafka::messages::add_partitions_to_txn_request::AddPartitionsToTxnTopic;
use chiplog_net::kafka::messages::describe_producers_request::TopicRequest;
use chiplog_net::kafka::messages::fetch_response::PartitionData;
use chiplog_net::kafka::messages::offset_fetch_request::OffsetFetchRequestTopic;
use chiplog_net::kafka::messages::txn_offset_commit_request::{
    TxnOffsetCommitRequestPartition, TxnOffsetCommitRequestTopic,
};
use chiplog_net::kafka::messages::write_txn_markers_request::{
    WritableTxnMarker, WritableTxnMarkerTopic,
};

use super::*;
use crate::cluster::transactions::with_transactions;

/// A producer with the id `x`, which writes to partition 0 of `t`.
struct Session<'a> {
    cluster: &'a Cluster,
    coordinator: Kafka,
    leader: Kafka,
    producer: ProducerRef,
}

fn x() -> TransactionalId {
    TransactionalId("x".into())
}

async fn coordinator_of(cluster: &Cluster, topic: &str) -> Kafka {
    Kafka::connect(cluster, cluster.serving_leader(cluster.home(topic)).await).await
}

impl<'a> Session<'a> {
    async fn start(cluster: &'a Cluster) -> Self {
        let mut coordinator = coordinator_of(cluster, TRANSACTIONS_TOPIC).await;
        let init = InitProducerIdRequest::default().with_transactional_id(Some(x()));
        assert_eq!(
            coordinator.call(5, init.clone().with_transaction_timeout_ms(900_001)).await.error_code,
            50
        );
        let reply = coordinator.call(5, init.with_transaction_timeout_ms(60_000)).await;
        let producer = ProducerRef { id: Id(reply.producer_id.0), epoch: reply.producer_epoch };
        Self { cluster, coordinator, leader: Kafka::connect(cluster, 1).await, producer }
    }

    async fn add(&mut self, version: i16, partitions: &[i32]) -> Vec<i16> {
        let topic = AddPartitionsToTxnTopic::default()
            .with_name(name("t"))
            .with_partitions(partitions.into());
        let request = AddPartitionsToTxnRequest::default()
            .with_v3_and_below_transactional_id(x())
            .with_v3_and_below_producer_id(self.producer.id.0.into())
            .with_v3_and_below_producer_epoch(self.producer.epoch)
            .with_v3_and_below_topics(vec![topic]);
        let topics = self.coordinator.call(version, request).await.results_by_topic_v3_and_below;
        topics[0].results_by_partition.iter().map(|it| it.partition_error_code).collect()
    }

    async fn write(&mut self, version: i16, sequence: i32) -> i16 {
        let batch = self.cluster.transactional_batch(self.producer, sequence, "a");
        let request = produce(-1, 0, batch).with_transactional_id(Some(x()));
        self.leader.call(version, request).await.responses[0].partition_responses[0].error_code
    }

    async fn end(&mut self, version: i16, commits: bool) -> i16 {
        let request = EndTxnRequest::default()
            .with_transactional_id(x())
            .with_producer_id(self.producer.id.0.into())
            .with_producer_epoch(self.producer.epoch);
        let reply = self.coordinator.call(version, request.with_committed(commits)).await;
        self.producer.epoch = self.producer.epoch.max(reply.producer_epoch);
        reply.error_code
    }

    /// It waits for a record.
    async fn read(&mut self, offset: i64, isolation: i8) -> PartitionData {
        let request = fetch(self.cluster, &[(0, offset)]).with_min_bytes(1).with_max_wait_ms(2000);
        self.leader
            .call(12, request.with_isolation_level(isolation))
            .await
            .responses
            .remove(0)
            .partitions
            .remove(0)
    }
}

fn aborted(part: &PartitionData) -> Vec<i64> {
    part.aborted_transactions.iter().flatten().map(|it| it.first_offset).collect()
}

#[test]
fn x1_in_the_older_flow_a_write_needs_its_partition_added_to_a_transaction_that_is_still_open() {
    with_transactions(1, &[], async |cluster, _| {
        let mut session = Session::start(cluster).await;
        assert_eq!(session.add(3, &[0, 9]).await, [55, 3]);
        for version in 0..=4 {
            let sequence = version.into();
            assert_eq!(session.write(11, sequence).await, 48);
            assert_eq!(session.add(version.min(3), &[0]).await, [0]);
            assert_eq!(session.write(11, sequence).await, 0);
            assert_eq!(session.end(version, version % 2 == 0).await, 0);
            session.read(2 * i64::from(version), 1).await;
        }
        assert_eq!(aborted(&session.read(0, 1).await), [2, 6]);
        assert_eq!(aborted(&session.read(4, 1).await), [6]);
        assert_eq!(aborted(&session.read(0, 0).await), [0; 0]);
        Session::start(cluster).await;
        assert_eq!((session.add(1, &[0]).await, session.end(2, true).await), (vec![47], 90));
    });
}

#[test]
fn x2_a_staged_offset_is_unstable_until_its_marker_in_either_flow() {
    with_transactions(1, &[], async |cluster, _| {
        let (mut session, mut groups) =
            (Session::start(cluster).await, coordinator_of(cluster, OFFSETS_TOPIC).await);
        let topic =
            OffsetFetchRequestTopic::default().with_name(name("t")).with_partition_indexes(vec![0]);
        let ask = OffsetFetchRequest::default()
            .with_group_id(GroupId("g".into()))
            .with_topics(Some(vec![topic]));
        for version in 0..=5 {
            let ProducerRef { id, epoch } = session.producer;
            let part =
                TxnOffsetCommitRequestPartition::default().with_committed_offset(version.into());
            let topic = TxnOffsetCommitRequestTopic::default()
                .with_name(name("t"))
                .with_partitions(vec![part]);
            let stage = TxnOffsetCommitRequest::default()
                .with_transactional_id(x())
                .with_group_id(GroupId("g".into()))
                .with_producer_id(id.0.into())
                .with_producer_epoch(epoch)
                .with_topics(vec![topic]);
            if version < 5 {
                assert_eq!(
                    groups.call(version, stage.clone()).await.topics[0].partitions[0].error_code,
                    48
                );
                let add = AddOffsetsToTxnRequest::default()
                    .with_transactional_id(x())
                    .with_group_id(GroupId("g".into()));
                let add = add.with_producer_id(id.0.into()).with_producer_epoch(epoch);
                assert_eq!(session.coordinator.call(version, add).await.error_code, 0);
            }
            assert_eq!(groups.call(version, stage).await.topics[0].partitions[0].error_code, 0);
            for (must_be_stable, expected) in
                [(true, (88, -1)), (false, (0, i64::from(version) - 1))]
            {
                let reply = groups.call(7, ask.clone().with_require_stable(must_be_stable)).await;
                let part = &reply.topics[0].partitions[0];
                assert_eq!((part.error_code, part.committed_offset), expected);
            }
            assert_eq!(session.end(version, true).await, 0);
            assert_eq!(cluster.stable_offset("g").await, Some(version.into()));
        }
    });
}

#[test]
fn an_operator_sees_an_open_transaction_and_can_abort_it_in_a_partition() {
    with_transactions(1, &[], async |cluster, _| {
        let mut session = Session::start(cluster).await;
        assert_eq!(session.write(12, 0).await, 0);
        let held_up = session.read(0, 1).await;
        assert_eq!(
            (held_up.last_stable_offset, held_up.high_watermark, held_up.records),
            (0, 1, Some(Bytes::new()))
        );

        let list = ListTransactionsRequest::default()
            .with_state_filters(vec!["Ongoing".into(), "Odd".into()]);
        let listed = session.coordinator.call(1, list).await;
        assert_eq!((listed.transaction_states.len(), listed.unknown_state_filters.len()), (1, 1));
        let ids = vec![x(), TransactionalId("y".into())];
        let described = session
            .coordinator
            .call(0, DescribeTransactionsRequest::default().with_transactional_ids(ids));
        let [open, unknown] = &described.await.transaction_states[..] else { panic!() };
        assert_eq!((&open.topics[0].partitions[..], unknown.error_code), (&[0][..], 105));

        let topic = TopicRequest::default().with_name(name("t")).with_partition_indexes(vec![0]);
        let reply = session
            .leader
            .call(0, DescribeProducersRequest::default().with_topics(vec![topic]))
            .await;
        let [producer] = &reply.topics[0].partitions[0].active_producers[..] else { panic!() };
        assert_eq!((producer.current_txn_start_offset, producer.last_sequence), (0, 0));

        let topic =
            WritableTxnMarkerTopic::default().with_name(name("t")).with_partition_indexes(vec![0]);
        let marker = WritableTxnMarker::default()
            .with_producer_id(producer.producer_id)
            .with_topics(vec![topic]);
        let markers =
            [true, false, false].map(|commits| marker.clone().with_transaction_result(commits));
        let reply = session
            .leader
            .call(1, WriteTxnMarkersRequest::default().with_markers(markers.into()))
            .await;
        assert!(
            reply.markers.iter().map(|it| it.topics[0].partitions[0].error_code).eq([42, 0, 48])
        );
        assert_eq!(aborted(&session.read(0, 1).await), [0]);
    });
}
