use chiplog_net::kafka::messages::join_group_request::JoinGroupRequestProtocol;
use chiplog_net::kafka::messages::leave_group_request::MemberIdentity;
use chiplog_net::kafka::messages::offset_commit_request::{
    OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use chiplog_net::kafka::messages::offset_delete_request::{
    OffsetDeleteRequestPartition, OffsetDeleteRequestTopic,
};
use chiplog_net::kafka::messages::offset_fetch_request::{
    OffsetFetchRequestGroup, OffsetFetchRequestTopic, OffsetFetchRequestTopics,
};
use chiplog_net::kafka::messages::sync_group_request::SyncGroupRequestAssignment;

use super::*;
use crate::cluster::groups::with_groups;

fn group() -> GroupId {
    GroupId("g".into())
}

fn commit(offset: i64) -> OffsetCommitRequest {
    let part = OffsetCommitRequestPartition::default().with_committed_offset(offset);
    let parts = vec![
        part.clone().with_committed_metadata(Some("note".into())),
        part.with_partition_index(9),
    ];
    let topic = OffsetCommitRequestTopic::default().with_name(name("t")).with_partitions(parts);
    OffsetCommitRequest::default().with_group_id(group()).with_topics(vec![topic])
}

async fn commit_codes(kafka: &mut Kafka, version: i16, request: OffsetCommitRequest) -> Vec<i16> {
    kafka.call(version, request).await.topics[0].partitions.iter().map(|it| it.error_code).collect()
}

/// The offset and metadata in partition 0 of `t`.
async fn committed(kafka: &mut Kafka, version: i16) -> Result<(i64, String), i16> {
    let (code, found) = if version < 8 {
        let topic =
            OffsetFetchRequestTopic::default().with_name(name("t")).with_partition_indexes(vec![0]);
        let reply = kafka
            .call(
                version,
                OffsetFetchRequest::default().with_group_id(group()).with_topics(Some(vec![topic])),
            )
            .await;
        let part = reply.topics.first().map(|topic| topic.partitions[0].clone());
        (
            reply.error_code.max(part.as_ref().map_or(0, |it| it.error_code)),
            part.map(|it| (it.committed_offset, it.metadata)),
        )
    } else {
        let topic = OffsetFetchRequestTopics::default()
            .with_name(name("t"))
            .with_partition_indexes(vec![0]);
        let asked = OffsetFetchRequestGroup::default()
            .with_group_id(group())
            .with_topics(Some(vec![topic]));
        let reply = kafka
            .call(version, OffsetFetchRequest::default().with_groups(vec![asked]))
            .await
            .groups
            .remove(0);
        (
            reply.error_code,
            reply
                .topics
                .first()
                .map(|it| (it.partitions[0].committed_offset, it.partitions[0].metadata.clone())),
        )
    };
    found
        .filter(|_| code == 0)
        .map(|(offset, metadata)| (offset, metadata.unwrap().to_string()))
        .ok_or(code)
}

#[test]
fn every_version_finds_the_coordinator_and_commits_and_fetches_there_and_nowhere_else() {
    with_groups(1, async |cluster, id| {
        let leader = cluster.serving_leader(id).await;
        let (mut kafka, mut other) =
            (Kafka::connect(cluster, leader).await, Kafka::connect(cluster, leader % 3 + 1).await);
        for version in 0..=6 {
            let keys = Vec::from_iter((version >= 4).then(|| "g".into()));
            let reply = other
                .call(version, FindCoordinatorRequest::default().with_coordinator_keys(keys))
                .await;
            assert_eq!(reply.coordinators.first().map_or(reply.node_id, |it| it.node_id).0, leader);
        }
        assert_eq!(committed(&mut kafka, 1).await, Ok((-1, String::new())));
        for version in 1..=9 {
            assert_eq!(
                commit_codes(&mut kafka, version.max(2), commit(version.into())).await,
                [0, 3]
            );
            assert_eq!(committed(&mut kafka, version).await, Ok((version.into(), "note".into())));
            assert_eq!(commit_codes(&mut other, version.max(2), commit(0)).await, [16, 16]);
            assert_eq!(committed(&mut other, version).await, Err(16));
        }
        let topic = OffsetDeleteRequestTopic::default()
            .with_name(name("t"))
            .with_partitions(vec![OffsetDeleteRequestPartition::default()]);
        kafka
            .call(0, OffsetDeleteRequest::default().with_group_id(group()).with_topics(vec![topic]))
            .await;
        assert_eq!(committed(&mut kafka, 9).await, Ok((-1, String::new())));
    });
}

#[test]
fn a_classic_member_joins_and_leaves_at_every_version_and_its_empty_group_is_well_formed() {
    with_groups(1, async |cluster, id| {
        let mut kafka = Kafka::connect(cluster, cluster.serving_leader(id).await).await;
        let describe = DescribeGroupsRequest::default().with_groups(vec![group()]);
        for version in 0..=9 {
            let protocol = JoinGroupRequestProtocol::default()
                .with_name("p".into())
                .with_metadata("asked".into());
            let join = (JoinGroupRequest::default()
                .with_group_id(group())
                .with_session_timeout_ms(10_000))
            .with_rebalance_timeout_ms(10_000)
            .with_protocol_type("custom".into())
            .with_protocols(vec![protocol]);
            let mut joined = kafka.call(version, join.clone()).await;
            if version >= 4 {
                assert_eq!(joined.error_code, 79);
                joined = kafka.call(version, join.with_member_id(joined.member_id)).await;
            }
            assert_eq!(
                (joined.error_code, &joined.leader, &joined.members[0].metadata[..]),
                (0, &joined.member_id, &b"asked"[..])
            );
            let (member, generation) = (joined.member_id, joined.generation_id);

            let given = SyncGroupRequestAssignment::default()
                .with_member_id(member.clone())
                .with_assignment("given".into());
            let sync = SyncGroupRequest::default()
                .with_group_id(group())
                .with_member_id(member.clone())
                .with_generation_id(generation);
            assert_eq!(
                kafka
                    .call(
                        version.min(5),
                        sync.with_assignments(vec![given])
                            .with_protocol_type(Some("custom".into()))
                            .with_protocol_name(Some("p".into()))
                    )
                    .await
                    .assignment,
                "given"
            );
            let heartbeat =
                HeartbeatRequest::default().with_group_id(group()).with_member_id(member.clone());
            assert_eq!(
                kafka
                    .call(version.min(4), heartbeat.with_generation_id(generation))
                    .await
                    .error_code,
                0
            );
            let own = commit(5)
                .with_member_id(member.clone())
                .with_generation_id_or_member_epoch(generation);
            assert_eq!(commit_codes(&mut kafka, version.max(2), own).await, [0, 3]);

            let described = kafka.call(version.min(5), describe.clone()).await.groups.remove(0);
            assert_eq!(
                (&*described.group_state, &*described.members[0].client_host),
                ("Stable", "/clients")
            );
            assert_eq!(
                kafka.call(version.min(5), ListGroupsRequest::default()).await.groups[0]
                    .protocol_type
                    .as_str(),
                "custom"
            );
            let delete = DeleteGroupsRequest::default().with_groups_names(vec![group()]);
            assert_eq!(kafka.call(version.min(2), delete.clone()).await.results[0].error_code, 68);

            let leave = match version {
                ..3 => LeaveGroupRequest::default().with_member_id(member),
                _ => LeaveGroupRequest::default()
                    .with_members(vec![MemberIdentity::default().with_member_id(member)]),
            };
            assert_eq!(
                kafka.call(version.min(5), leave.with_group_id(group())).await.error_code,
                0
            );
            let described = kafka.call(version.min(5), describe.clone()).await.groups.remove(0);
            assert_eq!((&*described.group_state, described.members.len()), ("Empty", 0));
            assert_eq!(committed(&mut kafka, 9).await.unwrap().0, 5);
            assert_eq!(kafka.call(version.min(2), delete).await.results[0].error_code, 0);
            assert_eq!(
                kafka.call(5, describe.clone()).await.groups[0].group_state.as_str(),
                "Dead"
            );
        }
    });
}

#[test]
fn g1_an_assigned_member_keeps_its_epoch_and_partitions_when_the_coordinator_moves() {
    with_groups(2, async |cluster, id| {
        let old = cluster.serving_leader(id).await;
        let beat = ConsumerGroupHeartbeatRequest::default().with_group_id(group());
        let join =
            (beat.clone().with_rebalance_timeout_ms(1000).with_topic_partitions(Some(vec![])))
                .with_subscribed_topic_names(Some(vec![name("t")]));
        let joined = Kafka::connect(cluster, old).await.call(0, join).await;
        assert_eq!(joined.assignment.unwrap().topic_partitions[0].partitions, [0]);

        cluster.kill(old);
        let mut kafka = Kafka::connect(cluster, cluster.serving_leader(id).await).await;
        let beat =
            beat.with_member_id(joined.member_id.unwrap()).with_member_epoch(joined.member_epoch);
        let kept = kafka.call(1, beat).await;
        assert_eq!(
            (kept.error_code, kept.member_epoch, kept.assignment),
            (0, joined.member_epoch, None)
        );
        for (version, filter, count) in [(0, "CONSUMER", 1), (1, "classic", 0)] {
            let described = kafka
                .call(
                    version,
                    ConsumerGroupDescribeRequest::default().with_group_ids(vec![group()]),
                )
                .await
                .groups
                .remove(0);
            assert_eq!(described.members[0].assignment.topic_partitions[0].topic_name, name("t"));
            assert_eq!(
                kafka
                    .call(5, ListGroupsRequest::default().with_types_filter(vec![filter.into()]))
                    .await
                    .groups
                    .len(),
                count
            );
        }
    });
}
