use chiplog_net::kafka::messages::create_partitions_request::CreatePartitionsTopic;
use chiplog_net::kafka::messages::create_topics_request::{CreatableTopic, CreatableTopicConfig};
use chiplog_net::kafka::messages::delete_records_request::{
    DeleteRecordsPartition, DeleteRecordsTopic,
};
use chiplog_net::kafka::messages::delete_topics_request::DeleteTopicState;
use chiplog_net::kafka::messages::describe_configs_request::DescribeConfigsResource;
use chiplog_net::kafka::messages::metadata_request::MetadataRequestTopic;

use chiplog_net::kafka::messages::describe_log_dirs_request::DescribableLogDirTopic;

use super::*;
use crate::cluster::harness::{on_cluster, on_three};

fn new_topic(topic: &str, key: &'static str, value: &'static str) -> CreateTopicsRequest {
    let config =
        CreatableTopicConfig::default().with_name(key.into()).with_value(Some(value.into()));
    let topic = CreatableTopic::default()
        .with_name(name(topic))
        .with_num_partitions(-1)
        .with_replication_factor(-1);
    CreateTopicsRequest::default().with_topics(vec![topic.with_configs(vec![config])])
}

/// The value and its source.
async fn setting(
    kafka: &mut Kafka,
    kind: i8,
    resource: &'static str,
    key: &'static str,
) -> (String, i8) {
    let asked = DescribeConfigsResource::default()
        .with_resource_type(kind)
        .with_resource_name(resource.into());
    let request = DescribeConfigsRequest::default()
        .with_resources(vec![asked.with_configuration_keys(Some(vec![key.into()]))]);
    let mut answers = Vec::new();
    for version in 1..=4 {
        let config = kafka.call(version, request.clone()).await.results.remove(0).configs.remove(0);
        answers.push((config.value.unwrap().to_string(), config.config_source));
    }
    assert!(answers.iter().all(|answer| *answer == answers[0]));
    answers.remove(0)
}

#[test]
fn a_newer_api_versions_is_answered_in_the_oldest_layout_and_produce_is_listed_from_0() {
    on_cluster(1, &[1], &[], async |cluster| {
        let mut kafka = Kafka::connect(cluster, 1).await;
        kafka.send_raw(18, 99, 2, b"from the future").await;
        let refused = kafka.reply::<ApiVersionsResponse>(0).await.unwrap();
        assert!(
            refused.error_code == 35
                && refused.api_keys.iter().map(|api| (api.api_key, api.max_version)).eq([(18, 4)])
        );
        for version in 0..=4 {
            let produce =
                kafka.call(version, ApiVersionsRequest::default()).await.api_keys.remove(0);
            assert_eq!((produce.api_key, produce.min_version, produce.max_version), (0, 0, 12));
        }
    });
}

#[test]
fn two_billion_topics_or_an_api_that_is_not_served_close_that_connection_alone() {
    on_cluster(1, &[1], &[], async |cluster| {
        let mut other = Kafka::connect(cluster, 1).await;
        for (key, version, body) in
            [(3, 1, &2_000_000_000_i32.to_be_bytes()[..]), (38, 1, b""), (35, 1, &[0; 3])]
        {
            let mut kafka = Kafka::connect(cluster, 1).await;
            kafka.send_raw(key, version, 1, body).await;
            assert!(kafka.reply::<MetadataResponse>(1).await.is_none());
        }
        assert_eq!(other.call(1, DescribeAclsRequest::default()).await.error_code, 54);
    });
}

#[test]
fn every_version_of_metadata_describes_the_cluster_and_only_those_that_may_create_topics_do() {
    on_three(&[], async |cluster, p| {
        cluster.kill(3);
        cluster.await_isr(p, &[1, 2]).await;
        let mut kafka = Kafka::connect(cluster, 2).await;
        for version in 0..=13 {
            let all = if version == 0 { Some(vec![]) } else { None };
            let reply = kafka.call(version, MetadataRequest::default().with_topics(all)).await;
            assert_eq!(
                reply.brokers.iter().map(|b| (b.host.as_str(), b.port)).collect::<Vec<_>>(),
                [("b1", 9092), ("b2", 9092)]
            );
            let partition = &reply.topics[0].partitions[0];
            assert_eq!((partition.leader_id.0, partition.isr_nodes.len()), (1, 2));
            assert_eq!(partition.offline_replicas.len(), usize::from(version >= 5));
        }
        for version in 0..=2 {
            assert_eq!(
                kafka
                    .call(
                        version,
                        DescribeClusterRequest::default().with_include_fenced_brokers(version == 2)
                    )
                    .await
                    .brokers
                    .len(),
                2 + usize::from(version == 2)
            );
        }
        for (allowed, code) in [(false, 3), (true, 0)] {
            let topics = Some(vec![MetadataRequestTopic::default().with_name(Some(name("new")))]);
            let request = MetadataRequest::default()
                .with_topics(topics)
                .with_allow_auto_topic_creation(allowed);
            assert_eq!(kafka.call(12, request).await.topics[0].error_code, code);
        }
    });
}

#[test]
fn a_topic_is_made_grown_paged_through_and_deleted_at_every_version() {
    on_cluster(1, &[2, 1], &[], async |cluster| {
        let mut kafka = Kafka::connect(cluster, 2).await;
        for version in 2..=7 {
            let mut create = async |request: CreateTopicsRequest| {
                kafka.call(version, request).await.topics.remove(0).error_code
            };
            assert_eq!(create(new_topic("t", "flush.ms", "5").with_validate_only(true)).await, 0);
            assert_eq!(create(new_topic("t", "nonsense", "5")).await, 40);
            assert_eq!(create(new_topic("t", "min.insync.replicas", "2")).await, 0);
            assert_eq!(create(new_topic("t", "flush.ms", "5").with_validate_only(true)).await, 36);
            let grown = CreatePartitionsTopic::default()
                .with_name(name("t"))
                .with_count(5)
                .with_assignments(None);
            assert_eq!(
                kafka
                    .call(version % 4, CreatePartitionsRequest::default().with_topics(vec![grown]))
                    .await
                    .results[0]
                    .error_code,
                0
            );

            let (mut request, mut pages) = (
                DescribeTopicPartitionsRequest::default().with_response_partition_limit(2),
                vec![],
            );
            let id = loop {
                let mut page = kafka.call(0, request.clone()).await;
                pages.push(
                    page.topics[0]
                        .partitions
                        .iter()
                        .map(|part| part.partition_index)
                        .collect::<Vec<_>>(),
                );
                let Some(next) = page.next_cursor else { break page.topics.remove(0).topic_id };
                let cursor = describe_topic_partitions_request::Cursor::default()
                    .with_topic_name(next.topic_name);
                request.cursor = Some(cursor.with_partition_index(next.partition_index));
            };
            assert_eq!(pages, [&[0, 1][..], &[2, 3], &[4]]);

            let delete = match version {
                7 => DeleteTopicsRequest::default()
                    .with_topics(vec![DeleteTopicState::default().with_topic_id(id)]),
                _ => DeleteTopicsRequest::default().with_topic_names(vec![name("t")]),
            };
            assert_eq!(kafka.call(version - 1, delete.clone()).await.responses[0].error_code, 0);
            assert_eq!(
                kafka.call(version - 1, delete).await.responses[0].error_code,
                if version == 7 { 100 } else { 3 }
            );
        }
    });
}

#[test]
fn settings_are_described_with_their_source_and_changed_in_both_ways() {
    on_three(&[("segment.ms", "9000")], async |cluster, _| {
        let mut kafka = Kafka::connect(cluster, 1).await;
        assert_eq!(
            setting(&mut kafka, 4, "1", "auto.create.topics.enable").await,
            ("true".into(), 5)
        );
        assert_eq!(setting(&mut kafka, 4, "1", "log.dirs").await, ("/data".into(), 4));

        let config = incremental_alter_configs_request::AlterableConfig::default()
            .with_name("retention.ms".into());
        let topic = incremental_alter_configs_request::AlterConfigsResource::default()
            .with_resource_type(2);
        let topic = topic
            .with_resource_name("t".into())
            .with_configs(vec![config.with_value(Some("77".into()))]);
        assert_eq!(
            kafka
                .call(1, IncrementalAlterConfigsRequest::default().with_resources(vec![topic]))
                .await
                .responses[0]
                .error_code,
            0
        );
        assert_eq!(setting(&mut kafka, 2, "t", "retention.ms").await, ("77".into(), 1));
        assert_eq!(setting(&mut kafka, 2, "t", "segment.ms").await, ("9000".into(), 1));

        let topic = alter_configs_request::AlterConfigsResource::default()
            .with_resource_type(2)
            .with_resource_name("t".into());
        assert_eq!(
            kafka
                .call(2, AlterConfigsRequest::default().with_resources(vec![topic]))
                .await
                .responses[0]
                .error_code,
            0
        );
        assert_eq!(setting(&mut kafka, 2, "t", "segment.ms").await, ("604800000".into(), 5));
    });
}

#[test]
fn r12_delete_records_moves_the_start_on_every_replica_in_sync() {
    on_three(&[], async |cluster, p| {
        cluster.write(p, "a").await;
        cluster.write(p, "b").await;
        let mut kafka = Kafka::connect(cluster, 1).await;
        for (version, offset, expected) in [(0, 1, (0, 1)), (1, 3, (1, -1)), (2, -1, (0, 2))] {
            let topic = DeleteRecordsTopic::default().with_name(name("t"));
            let topic =
                topic.with_partitions(vec![DeleteRecordsPartition::default().with_offset(offset)]);
            let part = kafka
                .call(version, DeleteRecordsRequest::default().with_topics(vec![topic]))
                .await
                .topics
                .remove(0)
                .partitions
                .remove(0);
            assert_eq!((part.error_code, part.low_watermark), expected);
        }
        assert!(cluster.ids().all(|broker| cluster.bounds(broker, p).unwrap().start.0 == 2));
    });
}

#[test]
fn log_dirs_list_the_size_of_each_replica_from_every_shard() {
    on_cluster(1, &[3, 1], &[], async |cluster| {
        let ids = cluster.create("t", &[&[1], &[1], &[2], &[1]], &[]).await;
        cluster.write(ids[1], "v").await;
        let mut kafka = Kafka::connect(cluster, 1).await;
        let some =
            DescribableLogDirTopic::default().with_topic(name("t")).with_partitions(vec![1, 2]);
        for version in 1..=4 {
            for (asked, expected) in
                [(None, &[(0, 0), (1, 69), (3, 0)][..]), (Some(vec![some.clone()]), &[(1, 69)])]
            {
                let dir = kafka
                    .call(version, DescribeLogDirsRequest::default().with_topics(asked))
                    .await
                    .results
                    .remove(0);
                let sizes = dir.topics[0]
                    .partitions
                    .iter()
                    .map(|part| (part.partition_index, part.partition_size));
                assert_eq!(sizes.collect::<Vec<_>>(), expected);
            }
        }
    });
}

#[test]
fn d1_a_deletion_by_id_through_a_broker_that_is_behind_spares_the_topics_namesake() {
    on_three(&[], async |cluster, _| {
        let old = DeleteTopicState::default()
            .with_name(None)
            .with_topic_id(fetch(cluster, &[(0, 0)]).topics[0].topic_id);
        cluster.network.cut("controller", "b3");
        cluster
            .control(1, chiplog_core::request::ControlRequest::DeleteTopic { topic: "t".into() })
            .await;
        cluster.create("t", &[&[1]], &[]).await;
        let mut kafka = Kafka::connect(cluster, 3).await;
        let reply = kafka.call(6, DeleteTopicsRequest::default().with_topics(vec![old])).await;
        // It has reached the controller, whose answer the cut keeps back.
        assert_eq!(reply.responses[0].error_code, 7);
        assert!(cluster.quorum.view().topic_named("t").is_some());
    });
}
