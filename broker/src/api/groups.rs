//! Finds a group's coordinator, and takes requests to its shard.

use chiplog_core::controller::Command;
use chiplog_core::group::{OFFSETS_TOPIC, partition_of};
use chiplog_core::metadata::View;
use chiplog_core::request::{BrokerDescription, GroupReply, GroupRequest, GroupSummary, Response};
use chiplog_core::{ErrorCode, PartitionId, Refusal};

use super::{Caller, metadata};
use crate::runtime::Env;
use crate::shard::Shard;

fn partition(view: &View, group: &str) -> Option<PartitionId> {
    let topic = view.topic_named(OFFSETS_TOPIC)?;
    Some(PartitionId { topic: topic.id, index: partition_of(group, topic.partitions.len()) })
}

pub(super) async fn find<E: Env>(
    shard: &Shard<E>,
    caller: &Caller,
    group: &str,
) -> Result<BrokerDescription, Refusal> {
    let view = || shard.topics.borrow().view.clone();
    let unavailable = |why| Refusal::new(ErrorCode::CoordinatorNotAvailable, why);
    if partition(&view(), group).is_none()
        && let Response::Refused(why) = metadata::command(shard, Command::ProvideOffsetsTopic).await
    {
        return Err(unavailable(format!("{OFFSETS_TOPIC} cannot be made: {why}")));
    }
    let view = view();
    let leader = partition(&view, group).and_then(|id| view.partition(id)?.roles.leader);
    let broker = leader.and_then(|id| metadata::describe_broker(view.brokers.get(&id)?, caller));
    broker.ok_or_else(|| {
        unavailable(format!("the group's partition of {OFFSETS_TOPIC} has no leader"))
    })
}

pub(super) async fn ask<E: Env>(
    shard: &Shard<E>,
    caller: &Caller,
    request: GroupRequest,
) -> Result<GroupReply, Refusal> {
    let id = partition(&shard.topics.borrow().view, &request.group);
    let Some((id, (_, owner))) = id.and_then(|id| Some((id, shard.locate(id).ok()?))) else {
        return Err(Refusal::new(ErrorCode::NotCoordinator, "this broker coordinates no group"));
    };
    let host = caller.host.clone();
    let call =
        shard.node.router.call(owner, async move |owner| owner.ask_group(id, request, &host).await);
    call.await.expect("a shard outlives its callers")
}

pub(super) async fn list<E: Env>(shard: &Shard<E>) -> Result<Vec<GroupSummary>, Refusal> {
    let each = shard.node.router.call_all(async |shard| shard.list_groups().await).await;
    let mut groups = each.into_iter().collect::<Result<Vec<_>, _>>()?.concat();
    groups.sort_by(|a, b| a.id.cmp(&b.id));
    Ok(groups)
}
