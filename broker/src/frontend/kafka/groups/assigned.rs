//! ConsumerGroupHeartbeat and ConsumerGroupDescribe.

use chiplog_core::request::{Beat, GroupAction, GroupReply, MemberDescription, TopicShare};
use chiplog_core::security::Resource;
use chiplog_core::{PartitionId, TopicId};
use chiplog_net::kafka::ResponseError;
use chiplog_net::kafka::messages::{
    ConsumerGroupDescribeRequest, ConsumerGroupDescribeResponse, ConsumerGroupHeartbeatRequest,
    ConsumerGroupHeartbeatResponse, TopicName, consumer_group_describe_response as described,
    consumer_group_heartbeat_response as answered,
};

use super::admin::ALL_GROUP_OPERATIONS;
use super::{check_named, distinct, member};
use crate::frontend::kafka::Connection;
use crate::frontend::kafka::failure::{Failure, code_and_message, millis, uuid};
use crate::runtime::Env;

const FIRST_WITH_OWN_ID: i16 = 1;
const ASSIGNED_BY_COORDINATOR: i8 = 1;

fn indexes(share: &TopicShare) -> Vec<i32> {
    share.indexes.iter().map(|index| *index as i32).collect()
}

impl<E: Env> Connection<E> {
    pub(in crate::frontend::kafka) async fn beat(
        &self,
        request: ConsumerGroupHeartbeatRequest,
        client_id: &str,
        version: i16,
    ) -> ConsumerGroupHeartbeatResponse {
        let owned = request.topic_partitions.map(|topics| {
            let each = topics
                .iter()
                .flat_map(|it| it.partitions.iter().map(move |index| (it.topic_id, *index)));
            each.map(|(id, index)| PartitionId {
                topic: TopicId(id.into_bytes()),
                index: index as u32,
            })
            .collect()
        });
        let beat = Beat {
            member: member(&request.member_id, &request.instance_id, request.member_epoch),
            client_id: client_id.to_owned(),
            rack: request.rack_id.map(|rack| rack.to_string()),
            rebalance_timeout: (request.rebalance_timeout_ms >= 0)
                .then(|| millis(request.rebalance_timeout_ms)),
            topics: request
                .subscribed_topic_names
                .map(|names| names.iter().map(|name| name.to_string()).collect()),
            pattern: request.subscribed_topic_regex.map(|pattern| pattern.to_string()),
            assignor: request.server_assignor.map(|name| name.to_string()),
            owned,
        };
        let outcome = match request.group_id.is_empty()
            || (version >= FIRST_WITH_OWN_ID && beat.member.id.is_empty())
        {
            true => Err(Failure::new(
                ResponseError::InvalidRequest,
                "a group and a member must be named",
            )),
            false => self.ask_group(&request.group_id, GroupAction::Beat(beat)).await,
        };
        let mut reply = ConsumerGroupHeartbeatResponse::default();
        (reply.error_code, reply.error_message) = code_and_message(&outcome);
        let Ok(GroupReply::Beat(beat)) = outcome else { return reply };
        let share = |it: &TopicShare| {
            answered::TopicPartitions::default()
                .with_topic_id(uuid(it.id))
                .with_partitions(indexes(it))
        };
        let assignment = |shares: Vec<TopicShare>| {
            answered::Assignment::default()
                .with_topic_partitions(shares.iter().map(share).collect())
        };
        (reply.with_member_id(Some(beat.member.into())).with_member_epoch(beat.epoch))
            .with_heartbeat_interval_ms(beat.interval.as_millis() as i32)
            .with_assignment(beat.assigned.map(assignment))
    }

    pub(in crate::frontend::kafka) async fn describe_assigned_groups(
        &self,
        request: ConsumerGroupDescribeRequest,
    ) -> ConsumerGroupDescribeResponse {
        let mut groups = Vec::new();
        for (id, allowed) in distinct(request.group_ids, |id| id) {
            let found = async {
                allowed.and(check_named(&id))?;
                self.describe_group(&id).await
            }
            .await
            .and_then(|found| match found.summary.is_classic {
                // On this code, tools ask again in the other way.
                true => {
                    Err(Failure::new(ResponseError::GroupIdNotFound, "that is a classic group"))
                }
                false => Ok(found),
            });
            let mut group = described::DescribedGroup::default().with_group_id(id);
            (group.error_code, group.error_message) = code_and_message(&found);
            if let Ok(found) = found {
                (group.group_state, group.assignor_name) =
                    (found.summary.state.into(), found.assignor.into());
                (group.group_epoch, group.assignment_epoch) = (found.epoch, found.assignment_epoch);
                group.members = found.members.into_iter().map(describe_member).collect();
                if request.include_authorized_operations {
                    group.authorized_operations =
                        self.operations(ALL_GROUP_OPERATIONS, Resource::Group(&group.group_id));
                }
            }
            groups.push(group);
        }
        ConsumerGroupDescribeResponse::default().with_groups(groups)
    }
}

fn describe_member(it: MemberDescription) -> described::Member {
    let share = |it: TopicShare| {
        let share = described::TopicPartitions::default()
            .with_topic_id(uuid(it.id))
            .with_partitions(indexes(&it));
        share.with_topic_name(TopicName(it.name.into()))
    };
    let assignment = |shares: Vec<TopicShare>| {
        described::Assignment::default()
            .with_topic_partitions(shares.into_iter().map(share).collect())
    };
    let topics = it.topics.into_iter().map(|name| TopicName(name.into()));
    (described::Member::default()
        .with_member_id(it.member.id.into())
        .with_member_epoch(it.member.epoch))
    .with_instance_id(it.member.instance.map(Into::into))
    .with_rack_id(it.rack.map(Into::into))
    .with_client_id(it.client_id.into())
    .with_client_host(it.host.into())
    .with_subscribed_topic_names(topics.collect())
    .with_subscribed_topic_regex(Some(it.pattern.unwrap_or_default().into()))
    .with_assignment(assignment(it.assigned))
    .with_target_assignment(assignment(it.target))
    .with_member_type(ASSIGNED_BY_COORDINATOR)
}
