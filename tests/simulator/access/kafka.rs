//! The permissions of Kafka's protocol, in the newest version of each API.

use std::collections::BTreeSet;
use std::fmt::Debug;

use chiplog_core::security::Operation::*;
use chiplog_net::kafka::APIS;
use chiplog_net::kafka::messages::*;
use chiplog_net::kafka::protocol::Request;
use futures::future::LocalBoxFuture;

use super::*;
use crate::kafka::{fetch_from, name, produce};

/// Of a topic, a group, the cluster and a transactional id.
const REFUSALS: [i16; 4] = [29, 30, 31, 53];
const TOPIC: i8 = 2;
const BROKER: i8 = 4;

/// The messages cannot be written as literals outside their crate.
macro_rules! make {
    ($type:ty { $($field:ident: $value:expr),* $(,)? }) => {{
        let mut made = <$type>::default();
        $(made.$field = $value;)*
        made
    }};
}

struct Row {
    key: i16,
    needs: Vec<Need>,
    ask: Box<dyn FnOnce(Kafka) -> LocalBoxFuture<'static, String>>,
}

fn row<R: Request<Response: Debug> + 'static>(needs: &[Need], request: R) -> Row {
    let version = *APIS.iter().find(|api| api.key == R::KEY).unwrap().versions.end();
    let ask = move |mut ann: Kafka| -> LocalBoxFuture<'static, String> {
        Box::pin(async move { format!("{:?}", ann.call(version, request).await) })
    };
    Row { key: R::KEY, needs: needs.to_vec(), ask: Box::new(ask) }
}

fn g() -> GroupId {
    GroupId("g".into())
}

fn x() -> TransactionalId {
    TransactionalId("x".into())
}

fn rows(cluster: &Cluster) -> Vec<Row> {
    let parts =
        [of_records(cluster), of_topics(), of_groups(), of_transactions(), of_the_cluster()];
    parts.into_iter().flatten().collect()
}

#[rustfmt::skip]
fn of_records(cluster: &Cluster) -> Vec<Row> {
    use delete_records_request::*;
    use list_offsets_request::*;
    use offset_for_leader_epoch_request::*;
    let write = produce(-1, 0, cluster.batch(b"v", None));
    let trim = make!(DeleteRecordsPartition { offset: 1 });
    vec![
        row(&[(Write, T)], write.clone()),
        row(&[(Write, X), (Write, T)], write.with_transactional_id(Some(x()))),
        row(&[(Read, T)], fetch_from(cluster, "t", &[(0, 0)])),
        row(&[(Describe, T)], make!(ListOffsetsRequest {
            topics: vec![make!(ListOffsetsTopic { name: name("t"), partitions: vec![Default::default()] })],
        })),
        row(&[(Describe, T)], make!(OffsetForLeaderEpochRequest {
            topics: vec![make!(OffsetForLeaderTopic { topic: name("t"), partitions: vec![Default::default()] })],
        })),
        row(&[(Delete, T)], make!(DeleteRecordsRequest {
            topics: vec![make!(DeleteRecordsTopic { name: name("t"), partitions: vec![trim] })],
        })),
    ]
}

#[rustfmt::skip]
fn of_topics() -> Vec<Row> {
    let mut rows = vec![
        row(&[(Describe, T)], make!(MetadataRequest {
            topics: Some(vec![make!(metadata_request::MetadataRequestTopic { name: Some(name("t")) })]),
        })),
        row(&[(Describe, T)], make!(DescribeTopicPartitionsRequest {
            topics: vec![make!(describe_topic_partitions_request::TopicRequest { name: name("t") })],
        })),
        row(&[(Create, NEW)], make!(CreateTopicsRequest {
            topics: vec![make!(create_topics_request::CreatableTopic {
                name: name("new"), num_partitions: 1, replication_factor: 1,
            })],
        })),
        row(&[(Alter, T)], make!(CreatePartitionsRequest {
            topics: vec![make!(create_partitions_request::CreatePartitionsTopic {
                name: name("t"), count: 2, assignments: None,
            })],
        })),
        row(&[(Delete, T)], make!(DeleteTopicsRequest {
            topics: vec![make!(delete_topics_request::DeleteTopicState { name: Some(name("t")) })],
        })),
    ];
    for (resource, kind, named) in [(T, TOPIC, "t"), (CLUSTER, BROKER, "1"), (CLUSTER, BROKER, "")] {
        rows.extend([
            row(&[(DescribeConfigs, resource)], make!(DescribeConfigsRequest {
                resources: vec![make!(describe_configs_request::DescribeConfigsResource {
                    resource_type: kind, resource_name: named.into(),
                })],
            })),
            row(&[(AlterConfigs, resource)], make!(AlterConfigsRequest {
                resources: vec![make!(alter_configs_request::AlterConfigsResource {
                    resource_type: kind, resource_name: named.into(),
                })],
            })),
            row(&[(AlterConfigs, resource)], make!(IncrementalAlterConfigsRequest {
                resources: vec![make!(incremental_alter_configs_request::AlterConfigsResource {
                    resource_type: kind, resource_name: named.into(),
                })],
            })),
        ]);
    }
    rows
}

#[rustfmt::skip]
fn of_groups() -> Vec<Row> {
    use offset_fetch_request::*;
    vec![
        row(&[(Describe, G)], make!(FindCoordinatorRequest { coordinator_keys: vec!["g".into()] })),
        row(&[(Read, G)], make!(JoinGroupRequest { group_id: g() })),
        row(&[(Read, G)], make!(SyncGroupRequest {
            group_id: g(), protocol_type: Some("consumer".into()), protocol_name: Some("range".into()),
        })),
        row(&[(Read, G)], make!(HeartbeatRequest { group_id: g() })),
        row(&[(Read, G)], make!(LeaveGroupRequest { group_id: g() })),
        row(&[(Read, G), (Describe, T)], make!(ConsumerGroupHeartbeatRequest {
            group_id: g(),
            member_id: "member".into(),
            rebalance_timeout_ms: 1000,
            subscribed_topic_names: Some(vec![name("t")]),
            topic_partitions: Some(Vec::new()),
        })),
        row(&[(Read, G), (Read, T)], make!(OffsetCommitRequest {
            group_id: g(),
            topics: vec![make!(offset_commit_request::OffsetCommitRequestTopic {
                name: name("t"), partitions: vec![Default::default()],
            })],
        })),
        row(&[(Describe, G), (Describe, T)], make!(OffsetFetchRequest {
            groups: vec![make!(OffsetFetchRequestGroup {
                group_id: g(),
                topics: Some(vec![make!(OffsetFetchRequestTopics { name: name("t"), partition_indexes: vec![0] })]),
            })],
        })),
        row(&[(Delete, G), (Read, T)], make!(OffsetDeleteRequest {
            group_id: g(),
            topics: vec![make!(offset_delete_request::OffsetDeleteRequestTopic {
                name: name("t"), partitions: vec![Default::default()],
            })],
        })),
        row(&[(Describe, G)], ListGroupsRequest::default()),
        row(&[(Describe, G)], make!(DescribeGroupsRequest { groups: vec![g()] })),
        row(&[(Describe, G)], make!(ConsumerGroupDescribeRequest { group_ids: vec![g()] })),
        row(&[(Delete, G)], make!(DeleteGroupsRequest { groups_names: vec![g()] })),
    ]
}

#[rustfmt::skip]
fn of_transactions() -> Vec<Row> {
    use write_txn_markers_request::*;
    let marked = make!(WritableTxnMarkerTopic { name: name("t"), partition_indexes: vec![0] });
    vec![
        row(&[(Describe, X)], make!(FindCoordinatorRequest { key_type: 1, coordinator_keys: vec!["x".into()] })),
        row(&[(IdempotentWrite, CLUSTER)], make!(InitProducerIdRequest { transactional_id: None })),
        row(&[(Write, X)], make!(InitProducerIdRequest { transactional_id: Some(x()), transaction_timeout_ms: 1000 })),
        row(&[(Write, X), (Write, T)], make!(AddPartitionsToTxnRequest {
            v3_and_below_transactional_id: x(),
            v3_and_below_topics: vec![make!(add_partitions_to_txn_request::AddPartitionsToTxnTopic {
                name: name("t"), partitions: vec![0],
            })],
        })),
        row(&[(Write, X), (Read, G)], make!(AddOffsetsToTxnRequest { transactional_id: x(), group_id: g() })),
        row(&[(Write, X), (Read, G), (Read, T)], make!(TxnOffsetCommitRequest {
            transactional_id: x(),
            group_id: g(),
            topics: vec![make!(txn_offset_commit_request::TxnOffsetCommitRequestTopic {
                name: name("t"), partitions: vec![Default::default()],
            })],
        })),
        row(&[(Write, X)], make!(EndTxnRequest { transactional_id: x() })),
        row(&[(Alter, CLUSTER)], make!(WriteTxnMarkersRequest {
            markers: vec![make!(WritableTxnMarker { topics: vec![marked] })],
        })),
        row(&[(Read, T)], make!(DescribeProducersRequest {
            topics: vec![make!(describe_producers_request::TopicRequest { name: name("t"), partition_indexes: vec![0] })],
        })),
        row(&[(Describe, X)], make!(DescribeTransactionsRequest { transactional_ids: vec![x()] })),
        row(&[(Describe, X)], ListTransactionsRequest::default()),
    ]
}

#[rustfmt::skip]
fn of_the_cluster() -> Vec<Row> {
    use alter_client_quotas_request::*;
    use alter_partition_reassignments_request::*;
    use alter_replica_log_dirs_request::*;
    let (look, alter) = (&[(Describe, CLUSTER)], &[(Alter, CLUSTER)]);
    let moved = make!(AlterReplicaLogDirTopic { name: name("t"), partitions: vec![0] });
    let assigned = make!(ReassignablePartition { replicas: Some(vec![BrokerId(1)]) });
    vec![
        row(&[], ApiVersionsRequest::default()),
        row(&[], SaslHandshakeRequest::default()),
        row(&[], SaslAuthenticateRequest::default()),
        row(&[], DescribeClusterRequest::default()),
        row(look, DescribeAclsRequest::default()),
        row(look, DescribeLogDirsRequest::default()),
        row(look, ListPartitionReassignmentsRequest::default()),
        row(look, DescribeUserScramCredentialsRequest::default()),
        row(alter, make!(CreateAclsRequest {
            creations: vec![make!(create_acls_request::AclCreation {
                resource_type: TOPIC, resource_name: "t".into(), resource_pattern_type: 3,
                principal: "User:bo".into(), host: "*".into(), operation: Read as i8, permission_type: 3,
            })],
        })),
        row(alter, make!(DeleteAclsRequest { filters: vec![Default::default()] })),
        row(alter, make!(AlterUserScramCredentialsRequest {
            deletions: vec![make!(alter_user_scram_credentials_request::ScramCredentialDeletion {
                name: "bo".into(), mechanism: 1,
            })],
        })),
        row(alter, make!(ElectLeadersRequest {
            topic_partitions: Some(vec![make!(elect_leaders_request::TopicPartitions { topic: name("t"), partitions: vec![0] })]),
        })),
        row(alter, make!(AlterReplicaLogDirsRequest {
            dirs: vec![make!(AlterReplicaLogDir { path: "/data".into(), topics: vec![moved] })],
        })),
        row(alter, make!(AlterPartitionReassignmentsRequest {
            topics: vec![make!(ReassignableTopic { name: name("t"), partitions: vec![assigned] })],
        })),
        row(&[(DescribeConfigs, CLUSTER)], DescribeClientQuotasRequest::default()),
        row(&[(AlterConfigs, CLUSTER)], make!(AlterClientQuotasRequest {
            entries: vec![make!(EntryData {
                entity: vec![make!(EntityData { entity_type: "user".into(), entity_name: Some("bo".into()) })],
                ops: vec![make!(OpData { key: "producer_byte_rate".into(), value: 5.0 })],
            })],
        })),
    ]
}

#[test]
fn every_api_has_a_row_and_is_refused_without_each_of_its_permissions() {
    let all = on_secured(async |cluster, _| rows(cluster));
    let keys = BTreeSet::from_iter(all.iter().map(|row| row.key));
    assert_eq!(keys, APIS.iter().map(|api| api.key).collect());
    for (place, Row { key, needs, .. }) in all.iter().enumerate() {
        let api = ApiKey::try_from(*key).unwrap();
        assert_needs(&format!("{api:?}"), needs, async |cluster, _| {
            let ask = rows(cluster).remove(place).ask;
            let reply = ask(cluster.ann_in_kafkas_protocol().await).await;
            // Whoever creates a topic need not see its settings.
            let reply = reply.replace("topic_config_error_code", "");
            let is_served = match api {
                ApiKey::ListGroups => reply.contains(r#""g""#),
                ApiKey::ListTransactions => reply.contains(r#""x""#),
                _ => !REFUSALS.iter().any(|code| reply.contains(&format!("error_code: {code},"))),
            };
            (is_served, reply)
        });
    }
}
