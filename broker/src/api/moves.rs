//! Moves that are under way or would be started.

use chiplog_core::metadata::{Move, Record, View};
use chiplog_core::request::{ControlRequest, MoveDescription, MoveOrder};
use chiplog_core::{PartitionId, Refusal};
use rustc_hash::FxHashMap;

use super::{Caller, metadata};
use crate::runtime::Env;
use crate::shard::Shard;

fn describe(view: &View, id: PartitionId, course: Move) -> Option<MoveDescription> {
    let (topic, leader) = (view.topic(id.topic)?.name.clone(), view.partition(id)?.roles.leader);
    Some(MoveDescription { topic, index: id.index, course, leader, copying: None })
}

pub(super) async fn list<E: Env>(shard: &Shard<E>) -> Vec<MoveDescription> {
    let by_shard = shard.node.router.call_all(async |shard| shard.copyings()).await;
    let copyings: FxHashMap<_, _> = by_shard.into_iter().flatten().collect();
    let view = shard.topics.borrow().view.clone();
    let moves = view.partitions_by_id().filter_map(|(id, partition)| {
        let described = describe(&view, id, *partition.moving.clone()?)?;
        Some(MoveDescription { copying: copyings.get(&id).copied(), ..described })
    });
    moves.collect()
}

/// This broker does not know how the others' disks are, so the controller may choose differently.
pub(super) fn plan<E: Env>(
    shard: &Shard<E>,
    caller: &Caller,
    order: MoveOrder,
) -> Result<Vec<MoveDescription>, Refusal> {
    let records = metadata::rehearse(shard, caller, ControlRequest::Move(order))?;
    let view = &shard.topics.borrow().view;
    let moves = records.into_iter().filter_map(|record| {
        let Record::StartMove { partition, to, cause } = record else { return None };
        let from = view.partition(partition)?.origin().to_vec();
        describe(view, partition, Move { from, to, cause })
    });
    Ok(moves.collect())
}
