//! A coordinator's reply, to the wire and back.

use std::time::Duration;

use chiplog_core::TopicId;
use chiplog_core::request::{
    BeatReply, GroupDescription, GroupReply, GroupSummary, MemberDescription, TopicShare,
};
use flatbuffers::{UnionWIPOffset, WIPOffset};

use super::fields::{
    Builder, Tables, put_each, put_optional, put_status, put_text, status, wire_id,
};
use super::group_request::{put_member, put_offset, read_member, read_offset};
use super::wire::{self, ServerBody};
use crate::WireError;

pub(super) fn put(b: &mut Builder, reply: &GroupReply) -> (ServerBody, WIPOffset<UnionWIPOffset>) {
    match reply {
        GroupReply::Beat(beat) => {
            let args = wire::BeatReplyArgs {
                member: put_text(b, &beat.member),
                epoch: beat.epoch,
                interval_ms: beat.interval.as_millis() as u32,
                session_ms: beat.session.as_millis() as u32,
                assigned: beat.assigned.as_ref().and_then(|shares| put_each(b, shares, put_share)),
            };
            (ServerBody::BeatReply, wire::BeatReply::create(b, &args).as_union_value())
        }
        GroupReply::Each(results) => {
            let results = put_each(b, results, |b, result| {
                let (error, message) = put_status(b, result.as_ref().err());
                wire::Status::create(b, &wire::StatusArgs { error, message })
            });
            (
                ServerBody::StatusReply,
                wire::StatusReply::create(b, &wire::StatusReplyArgs { results }).as_union_value(),
            )
        }
        GroupReply::Offsets(offsets) => {
            let offsets =
                put_each(b, offsets, |b, (partition, at)| put_offset(b, partition, at.as_ref()));
            (
                ServerBody::OffsetsReply,
                wire::OffsetsReply::create(b, &wire::OffsetsReplyArgs { offsets }).as_union_value(),
            )
        }
        GroupReply::Described(group) => {
            let args = wire::GroupReplyArgs {
                summary: Some(put_summary(b, &group.summary)),
                assignor: put_text(b, &group.assignor),
                epoch: group.epoch,
                assignment_epoch: group.assignment_epoch,
                members: put_each(b, &group.members, put_description),
            };
            (ServerBody::GroupReply, wire::GroupReply::create(b, &args).as_union_value())
        }
        GroupReply::Done => (
            ServerBody::GroupDeleted,
            wire::GroupDeleted::create(b, &wire::GroupDeletedArgs {}).as_union_value(),
        ),
        GroupReply::Unstable(..) => unreachable!("it is a refusal in the native protocol"),
        GroupReply::Invited(_) | GroupReply::Joined(_) | GroupReply::Synced(_) => {
            unreachable!("only Kafka's protocol has classic members")
        }
    }
}

pub(super) fn read(root: wire::ServerFrame<'_>) -> Result<GroupReply, WireError> {
    Ok(if let Some(beat) = root.body_as_beat_reply() {
        GroupReply::Beat(BeatReply {
            member: beat.member().to_owned(),
            epoch: beat.epoch(),
            interval: Duration::from_millis(beat.interval_ms().into()),
            session: Duration::from_millis(beat.session_ms().into()),
            assigned: beat.assigned().map(read_shares),
        })
    } else if let Some(reply) = root.body_as_status_reply() {
        GroupReply::Each(
            reply.results().iter().map(|it| status(it.error(), it.message())).collect(),
        )
    } else if let Some(reply) = root.body_as_offsets_reply() {
        GroupReply::Offsets(reply.offsets().iter().map(read_offset).collect::<Result<_, _>>()?)
    } else if let Some(group) = root.body_as_group_reply() {
        GroupReply::Described(GroupDescription {
            summary: read_summary(group.summary()),
            assignor: group.assignor().to_owned(),
            epoch: group.epoch(),
            assignment_epoch: group.assignment_epoch(),
            members: group.members().iter().map(read_description).collect::<Result<_, _>>()?,
        })
    } else if root.body_as_group_deleted().is_some() {
        GroupReply::Done
    } else {
        return Err(WireError::UnknownKind(root.body_type().0));
    })
}

pub(super) fn put_summary(
    b: &mut Builder,
    group: &GroupSummary,
) -> WIPOffset<wire::GroupSummary<'static>> {
    let args = wire::GroupSummaryArgs {
        id: put_text(b, &group.id),
        classic: group.is_classic,
        state: put_text(b, &group.state),
        protocol_type: put_text(b, &group.protocol_type),
    };
    wire::GroupSummary::create(b, &args)
}

pub(super) fn read_summary(table: wire::GroupSummary<'_>) -> GroupSummary {
    GroupSummary {
        id: table.id().to_owned(),
        is_classic: table.classic(),
        state: table.state().to_owned(),
        protocol_type: table.protocol_type().to_owned(),
    }
}

fn put_description(
    b: &mut Builder,
    it: &MemberDescription,
) -> WIPOffset<wire::MemberStatus<'static>> {
    let args = wire::MemberStatusArgs {
        member: Some(put_member(b, &it.member)),
        client_id: put_text(b, &it.client_id),
        host: put_text(b, &it.host),
        rack: put_optional(b, &it.rack),
        topics: put_each(b, &it.topics, |b, name| b.create_string(name)),
        pattern: put_optional(b, &it.pattern),
        assigned: put_each(b, &it.assigned, put_share),
        target: put_each(b, &it.target, put_share),
    };
    wire::MemberStatus::create(b, &args)
}

fn read_description(table: wire::MemberStatus<'_>) -> Result<MemberDescription, WireError> {
    Ok(MemberDescription {
        member: read_member(table.member())?,
        client_id: table.client_id().to_owned(),
        host: table.host().to_owned(),
        rack: table.rack().map(str::to_owned),
        topics: table.topics().iter().map(str::to_owned).collect(),
        pattern: table.pattern().map(str::to_owned),
        assigned: read_shares(table.assigned()),
        target: read_shares(table.target()),
        ..MemberDescription::default()
    })
}

fn put_share(b: &mut Builder, share: &TopicShare) -> WIPOffset<wire::Share<'static>> {
    let (name, indexes) = (put_text(b, &share.name), Some(b.create_vector(&share.indexes)));
    wire::Share::create(b, &wire::ShareArgs { id: Some(&wire_id(share.id.0)), name, indexes })
}

fn read_shares(tables: Tables<'_, wire::Share<'_>>) -> Vec<TopicShare> {
    let share = |it: wire::Share<'_>| TopicShare {
        id: TopicId(it.id().0),
        name: it.name().to_owned(),
        indexes: it.indexes().iter().collect(),
    };
    tables.iter().map(share).collect()
}
