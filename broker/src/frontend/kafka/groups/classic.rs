//! JoinGroup, SyncGroup, Heartbeat and LeaveGroup. Their bytes are copied, since a slice would keep
//! its whole frame for as long as the group.

use bytes::Bytes;
use chiplog_core::request::{ClassicAction, GroupAction, GroupReply, Join, SyncRequest};
use chiplog_net::kafka::ResponseError;
use chiplog_net::kafka::messages::join_group_response::JoinGroupResponseMember;
use chiplog_net::kafka::messages::leave_group_request::MemberIdentity;
use chiplog_net::kafka::messages::leave_group_response::MemberResponse;
use chiplog_net::kafka::messages::{
    HeartbeatRequest, HeartbeatResponse, JoinGroupRequest, JoinGroupResponse, LeaveGroupRequest,
    LeaveGroupResponse, SyncGroupRequest, SyncGroupResponse,
};

use super::{code, each, member};
use crate::frontend::kafka::Connection;
use crate::frontend::kafka::failure::{Failure, millis};
use crate::runtime::Env;

const FIRST_WITH_INVITATIONS: i16 = 4;
const FIRST_WITH_NULL_PROTOCOL: i16 = 7;
const FIRST_WITH_SKIPPING: i16 = 9;
const FIRST_THAT_NAMES_PROTOCOL: i16 = 5;
const FIRST_WITH_SEVERAL_LEAVING: i16 = 3;

impl<E: Env> Connection<E> {
    async fn ask_classic(&self, group: &str, action: ClassicAction) -> Result<GroupReply, Failure> {
        self.ask_group(group, GroupAction::Classic(action)).await
    }

    pub(in crate::frontend::kafka) async fn join_group(
        &self,
        request: JoinGroupRequest,
        client_id: &str,
        version: i16,
    ) -> JoinGroupResponse {
        let protocols = request
            .protocols
            .iter()
            .map(|it| (it.name.to_string(), Bytes::copy_from_slice(&it.metadata)));
        let join = Join {
            member: member(&request.member_id, &request.group_instance_id, -1),
            client_id: client_id.to_owned(),
            session_timeout: millis(request.session_timeout_ms),
            rebalance_timeout: millis(if version == 0 {
                request.session_timeout_ms
            } else {
                request.rebalance_timeout_ms
            }),
            protocol_type: request.protocol_type.to_string(),
            protocols: protocols.collect(),
            takes_invitation: version >= FIRST_WITH_INVITATIONS,
            can_skip_assignment: version >= FIRST_WITH_SKIPPING,
        };
        let reply = JoinGroupResponse::default()
            .with_protocol_name((version < FIRST_WITH_NULL_PROTOCOL).then(Default::default));
        let (group, asked_id) = (request.group_id.to_string(), request.member_id.to_string());
        self.let_go_of(request);
        let joined = match self.ask_classic(&group, ClassicAction::Join(join)).await {
            Ok(GroupReply::Joined(joined)) => joined,
            Ok(GroupReply::Invited(id)) => {
                return reply
                    .with_member_id(id.into())
                    .with_error_code(ResponseError::MemberIdRequired.code());
            }
            refused => {
                return reply.with_member_id(asked_id.into()).with_error_code(code(&refused));
            }
        };
        let members = joined.members.into_iter().map(|(id, instance, subscription)| {
            let member = JoinGroupResponseMember::default().with_member_id(id.into());
            member.with_group_instance_id(instance.map(Into::into)).with_metadata(subscription)
        });
        (reply.with_member_id(joined.member.into()).with_generation_id(joined.generation))
            .with_protocol_type(Some(joined.protocol_type.into()))
            .with_protocol_name(Some(joined.protocol.into()))
            .with_leader(joined.leader.into())
            .with_skip_assignment(joined.skip_assignment)
            .with_members(members.collect())
    }

    pub(in crate::frontend::kafka) async fn sync_group(
        &self,
        request: SyncGroupRequest,
        version: i16,
    ) -> SyncGroupResponse {
        if version >= FIRST_THAT_NAMES_PROTOCOL
            && (request.protocol_type.is_none() || request.protocol_name.is_none())
        {
            return SyncGroupResponse::default()
                .with_error_code(ResponseError::InconsistentGroupProtocol.code());
        }
        let assignments = request
            .assignments
            .iter()
            .map(|it| (it.member_id.to_string(), Bytes::copy_from_slice(&it.assignment)));
        let sync = SyncRequest {
            member: member(&request.member_id, &request.group_instance_id, request.generation_id),
            protocol_type: request.protocol_type.as_ref().map(|name| name.to_string()),
            protocol: request.protocol_name.as_ref().map(|name| name.to_string()),
            assignments: assignments.collect(),
        };
        let reply = SyncGroupResponse::default();
        let group = request.group_id.to_string();
        self.let_go_of(request);
        match self.ask_classic(&group, ClassicAction::Sync(sync)).await {
            Ok(GroupReply::Synced(synced)) => (reply.with_assignment(synced.assignment))
                .with_protocol_type(Some(synced.protocol_type.into()))
                .with_protocol_name(Some(synced.protocol.into())),
            // Clients take this code as fatal here, and the other as a reason to try again.
            Err(why) if why.is(ResponseError::CoordinatorLoadInProgress) => {
                reply.with_error_code(ResponseError::RebalanceInProgress.code())
            }
            refused => reply.with_error_code(code(&refused)),
        }
    }

    pub(in crate::frontend::kafka) async fn heartbeat(
        &self,
        request: HeartbeatRequest,
    ) -> HeartbeatResponse {
        let member = member(&request.member_id, &request.group_instance_id, request.generation_id);
        match self.ask_classic(&request.group_id, ClassicAction::Heartbeat(member)).await {
            // As in Kafka: its session begins anew once the group is loaded.
            Err(why) if why.is(ResponseError::CoordinatorLoadInProgress) => {
                HeartbeatResponse::default()
            }
            outcome => HeartbeatResponse::default().with_error_code(code(&outcome)),
        }
    }

    pub(in crate::frontend::kafka) async fn leave_group(
        &self,
        mut request: LeaveGroupRequest,
        version: i16,
    ) -> LeaveGroupResponse {
        if version < FIRST_WITH_SEVERAL_LEAVING {
            request.members.push(MemberIdentity::default().with_member_id(request.member_id));
        }
        let leaving =
            request.members.iter().map(|it| member(&it.member_id, &it.group_instance_id, -1));
        let reply = LeaveGroupResponse::default();
        match each(
            self.ask_classic(&request.group_id, ClassicAction::Leave(leaving.collect())).await,
        ) {
            Err(why) => reply.with_error_code(why.code),
            Ok(mut next_code) if version < FIRST_WITH_SEVERAL_LEAVING => {
                reply.with_error_code(next_code())
            }
            Ok(mut next_code) => {
                let outcome = |it: MemberIdentity| {
                    let member = MemberResponse::default().with_member_id(it.member_id);
                    member.with_group_instance_id(it.group_instance_id).with_error_code(next_code())
                };
                reply.with_members(request.members.into_iter().map(outcome).collect())
            }
        }
    }
}
