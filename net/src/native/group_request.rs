//! A request to a group's coordinator, to the wire and back.

use std::time::Duration;

use chiplog_core::request::{
    Beat, Committed, GroupAction, GroupRequest, MemberRef, NamedPartition,
};
use chiplog_core::{LeaderEpoch, Offset, TopicId};
use flatbuffers::WIPOffset;

use super::decode_client::{MAX_TOPICS, each, each_partition, text};
use super::fields::{
    Builder, Tables, partition, put_each, put_optional, put_text, wire_id, wire_partition,
};
use super::transaction::{enlistment, producer, wire_producer};
use super::wire::{self, GroupBody};
use crate::WireError;

pub(super) fn put(b: &mut Builder, request: &GroupRequest) -> WIPOffset<wire::Group<'static>> {
    let (body_type, body) = match &request.action {
        GroupAction::Beat(beat) => (GroupBody::Beat, put_beat(b, beat).as_union_value()),
        GroupAction::Commit { member, offsets } => {
            let args = wire::CommitArgs {
                member: member.as_ref().map(|member| put_member(b, member)),
                offsets: put_each(b, offsets, |b, (partition, at)| {
                    put_offset(b, partition, Some(at))
                }),
            };
            (GroupBody::Commit, wire::Commit::create(b, &args).as_union_value())
        }
        GroupAction::Stage { member, offsets, transaction, producer } => {
            let args = wire::StageArgs {
                member: member.as_ref().map(|member| put_member(b, member)),
                offsets: put_each(b, offsets, |b, (it, at)| put_offset(b, it, Some(at))),
                transaction: put_text(b, &transaction.id),
                producer: Some(&wire_producer(*producer)),
            };
            (GroupBody::Stage, wire::Stage::create(b, &args).as_union_value())
        }
        GroupAction::Offsets { member, partitions, must_be_stable } => {
            let args = wire::FetchOffsetsArgs {
                must_be_stable: *must_be_stable,
                member: member.as_ref().map(|member| put_member(b, member)),
                partitions: partitions
                    .as_ref()
                    .and_then(|all| put_each(b, all, |b, it| put_offset(b, it, None))),
            };
            (GroupBody::FetchOffsets, wire::FetchOffsets::create(b, &args).as_union_value())
        }
        GroupAction::DeleteOffsets(partitions) => {
            let partitions = put_each(b, partitions, |b, it| put_offset(b, it, None));
            let table = wire::DeleteOffsets::create(b, &wire::DeleteOffsetsArgs { partitions });
            (GroupBody::DeleteOffsets, table.as_union_value())
        }
        GroupAction::Describe => (
            GroupBody::DescribeGroup,
            wire::DescribeGroup::create(b, &wire::DescribeGroupArgs {}).as_union_value(),
        ),
        GroupAction::Delete => (
            GroupBody::DeleteGroup,
            wire::DeleteGroup::create(b, &wire::DeleteGroupArgs {}).as_union_value(),
        ),
        GroupAction::Classic(_) => unreachable!("only Kafka's protocol has classic members"),
    };
    let group = put_text(b, &request.group);
    wire::Group::create(b, &wire::GroupArgs { group, body_type, body: Some(body) })
}

pub(super) fn read(table: wire::Group<'_>) -> Result<GroupRequest, WireError> {
    let named = |tables: Tables<'_, wire::CommittedOffset<'_>>| {
        each_partition(tables, |it| Ok(read_offset(it)?.0))
    };
    let committed = |tables: Tables<'_, wire::CommittedOffset<'_>>| {
        each_partition(tables, |table| {
            let (partition, committed) = read_offset(table)?;
            Ok((partition, committed.ok_or(WireError::Malformed("a commit lacks an offset"))?))
        })
    };
    let action = if let Some(beat) = table.body_as_beat() {
        GroupAction::Beat(read_beat(beat)?)
    } else if let Some(commit) = table.body_as_commit() {
        let offsets = committed(commit.offsets())?;
        GroupAction::Commit { member: commit.member().map(read_member).transpose()?, offsets }
    } else if let Some(stage) = table.body_as_stage() {
        GroupAction::Stage {
            member: stage.member().map(read_member).transpose()?,
            offsets: committed(stage.offsets())?,
            transaction: enlistment(stage.transaction())?,
            producer: producer(stage.producer()),
        }
    } else if let Some(fetch) = table.body_as_fetch_offsets() {
        GroupAction::Offsets {
            member: fetch.member().map(read_member).transpose()?,
            partitions: fetch.partitions().map(named).transpose()?,
            must_be_stable: fetch.must_be_stable(),
        }
    } else if let Some(delete) = table.body_as_delete_offsets() {
        GroupAction::DeleteOffsets(named(delete.partitions())?)
    } else if table.body_as_describe_group().is_some() {
        GroupAction::Describe
    } else if table.body_as_delete_group().is_some() {
        GroupAction::Delete
    } else {
        return Err(WireError::UnknownKind(table.body_type().0));
    };
    Ok(GroupRequest { group: text(table.group())?, action })
}

fn put_beat(b: &mut Builder, beat: &Beat) -> WIPOffset<wire::Beat<'static>> {
    let owned = beat.owned.as_ref().map(|ids| ids.iter().copied().map(wire_partition));
    let args = wire::BeatArgs {
        member: Some(put_member(b, &beat.member)),
        client_id: put_text(b, &beat.client_id),
        rack: put_optional(b, &beat.rack),
        rebalance_timeout_ms: beat
            .rebalance_timeout
            .map(|it| it.as_millis().min(i32::MAX as u128) as u32),
        topics: beat
            .topics
            .as_ref()
            .and_then(|names| put_each(b, names, |b, name| b.create_string(name))),
        pattern: put_optional(b, &beat.pattern),
        assignor: put_optional(b, &beat.assignor),
        owned: owned.map(|ids| b.create_vector_from_iter(ids)),
    };
    wire::Beat::create(b, &args)
}

fn read_beat(table: wire::Beat<'_>) -> Result<Beat, WireError> {
    let owned = table.owned().map(|ids| each_partition(ids, |id| Ok(partition(id))));
    Ok(Beat {
        member: read_member(table.member())?,
        client_id: text(table.client_id().unwrap_or_default())?,
        rack: table.rack().map(text).transpose()?,
        rebalance_timeout: table
            .rebalance_timeout_ms()
            .map(|it| Duration::from_millis(it.min(i32::MAX as u32).into())),
        topics: table.topics().map(|names| each(names, "topics", MAX_TOPICS, text)).transpose()?,
        pattern: table.pattern().map(text).transpose()?,
        assignor: table.assignor().map(text).transpose()?,
        owned: owned.transpose()?.map(FromIterator::from_iter),
    })
}

pub(super) fn put_member(b: &mut Builder, member: &MemberRef) -> WIPOffset<wire::Member<'static>> {
    let (id, instance) = (put_text(b, &member.id), put_optional(b, &member.instance));
    wire::Member::create(b, &wire::MemberArgs { id, instance, epoch: member.epoch })
}

pub(super) fn read_member(table: wire::Member<'_>) -> Result<MemberRef, WireError> {
    Ok(MemberRef {
        id: text(table.id())?,
        instance: table.instance().map(text).transpose()?,
        epoch: table.epoch(),
    })
}

pub(super) fn put_offset(
    b: &mut Builder,
    partition: &NamedPartition,
    committed: Option<&Committed>,
) -> WIPOffset<wire::CommittedOffset<'static>> {
    let topic_id = committed.and_then(|it| it.topic_id).map(|id| wire_id(id.0));
    let args = wire::CommittedOffsetArgs {
        topic: Some(b.create_shared_string(&partition.topic)),
        index: partition.index,
        offset: committed.map(|it| it.offset.0),
        leader_epoch: committed.and_then(|it| it.leader_epoch).map(|epoch| epoch.0),
        metadata: committed
            .filter(|it| !it.metadata.is_empty())
            .map(|it| b.create_string(&it.metadata)),
        topic_id: topic_id.as_ref(),
    };
    wire::CommittedOffset::create(b, &args)
}

pub(super) fn read_offset(
    table: wire::CommittedOffset<'_>,
) -> Result<(NamedPartition, Option<Committed>), WireError> {
    let metadata = text(table.metadata().unwrap_or_default())?;
    let committed = table.offset().map(|offset| Committed {
        offset: Offset(offset),
        leader_epoch: table.leader_epoch().map(LeaderEpoch),
        metadata,
        topic_id: table.topic_id().map(|id| TopicId(id.0)),
    });
    Ok((NamedPartition { topic: text(table.topic())?, index: table.index() }, committed))
}
