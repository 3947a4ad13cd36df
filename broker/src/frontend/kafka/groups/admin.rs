//! ListGroups, DescribeGroups and DeleteGroups.

use chiplog_core::request::{
    GroupAction, GroupDescription, GroupReply, GroupSummary, MemberDescription, Request, Response,
};
use chiplog_core::security::Resource;
use chiplog_net::kafka::ResponseError;
use chiplog_net::kafka::messages::delete_groups_response::DeletableGroupResult;
use chiplog_net::kafka::messages::describe_groups_response::{
    DescribedGroup, DescribedGroupMember,
};
use chiplog_net::kafka::messages::list_groups_response::ListedGroup;
use chiplog_net::kafka::messages::{
    DeleteGroupsRequest, DeleteGroupsResponse, DescribeGroupsRequest, DescribeGroupsResponse,
    GroupId, ListGroupsRequest, ListGroupsResponse,
};
use chiplog_net::kafka::protocol::StrBytes;

use super::{code, distinct};
use crate::frontend::kafka::Connection;
use crate::frontend::kafka::failure::Failure;
use crate::frontend::kafka::partitions::refusal_in;
use crate::runtime::Env;

/// Kafka's set of bits for every operation that there is on a group.
pub(super) const ALL_GROUP_OPERATIONS: i32 = 0b1101_0100_1000;

fn group_type(group: &GroupSummary) -> &'static str {
    if group.is_classic { "classic" } else { "consumer" }
}

/// Which of `known` a filter lets through. An empty one lets all.
fn allowed<'a>(known: impl Iterator<Item = &'a str>, filter: &[StrBytes]) -> Vec<String> {
    let passes = |name: &&str| {
        filter.is_empty() || filter.iter().any(|it| it.trim().eq_ignore_ascii_case(name))
    };
    std::collections::BTreeSet::from_iter(known)
        .into_iter()
        .filter(passes)
        .map(str::to_owned)
        .collect()
}

impl<E: Env> Connection<E> {
    pub(in crate::frontend::kafka) async fn list_groups(
        &self,
        request: ListGroupsRequest,
    ) -> ListGroupsResponse {
        let mut groups = match self.ask(Request::ListGroups).await {
            Response::Groups(groups) => groups,
            refused => {
                return ListGroupsResponse::default().with_error_code(refusal_in(refused).code);
            }
        };
        let states = allowed(groups.iter().map(|group| &*group.state), &request.states_filter);
        let types = allowed(groups.iter().map(|group| group_type(group)), &request.types_filter);
        groups.retain(|group| {
            states.contains(&group.state) && types.iter().any(|it| it == group_type(group))
        });
        let listed = groups.into_iter().map(|group| {
            let listed = ListedGroup::default().with_group_type(group_type(&group).into());
            (listed.with_group_id(GroupId(group.id.into())))
                .with_protocol_type(group.protocol_type.into())
                .with_group_state(group.state.into())
        });
        ListGroupsResponse::default().with_groups(listed.collect())
    }

    pub(super) async fn describe_group(&self, id: &str) -> Result<GroupDescription, Failure> {
        let GroupReply::Described(found) = self.ask_group(id, GroupAction::Describe).await? else {
            unreachable!("a request gets its own kind of reply")
        };
        Ok(found)
    }

    pub(in crate::frontend::kafka) async fn describe_groups(
        &self,
        request: DescribeGroupsRequest,
    ) -> DescribeGroupsResponse {
        let describe = |it: MemberDescription| {
            (DescribedGroupMember::default().with_member_id(it.member.id.into()))
                .with_group_instance_id(it.member.instance.map(Into::into))
                .with_client_id(it.client_id.into())
                .with_client_host(it.host.into())
                .with_member_metadata(it.subscription)
                .with_member_assignment(it.assignment)
        };
        let mut groups = Vec::new();
        for (id, allowed) in distinct(request.groups, |id| id) {
            let found = async {
                allowed?;
                self.describe_group(&id).await
            }
            .await;
            let mut group = DescribedGroup::default().with_group_id(id);
            match found {
                Ok(found) if found.summary.is_classic => {
                    (group.group_state, group.protocol_type) =
                        (found.summary.state.into(), found.summary.protocol_type.into());
                    (group.protocol_data, group.members) =
                        (found.assignor.into(), found.members.into_iter().map(describe).collect());
                }
                Err(why) if !why.is(ResponseError::GroupIdNotFound) => group.error_code = why.code,
                _ => group.group_state = "Dead".into(),
            }
            if request.include_authorized_operations && group.error_code == 0 {
                group.authorized_operations =
                    self.operations(ALL_GROUP_OPERATIONS, Resource::Group(&group.group_id));
            }
            groups.push(group);
        }
        DescribeGroupsResponse::default().with_groups(groups)
    }

    pub(in crate::frontend::kafka) async fn delete_groups(
        &self,
        request: DeleteGroupsRequest,
    ) -> DeleteGroupsResponse {
        let mut results = Vec::new();
        for (id, allowed) in distinct(request.groups_names, |id| id) {
            let outcome = async {
                allowed?;
                self.ask_group(&id, GroupAction::Delete).await
            }
            .await;
            results.push(
                DeletableGroupResult::default().with_group_id(id).with_error_code(code(&outcome)),
            );
        }
        DeleteGroupsResponse::default().with_results(results)
    }
}
