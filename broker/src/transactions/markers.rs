//! Takes a transaction's marker to its partitions.

use std::collections::BTreeMap;
use std::rc::Rc;

use chiplog_core::batch::Marker;
use chiplog_core::group::OFFSETS_TOPIC;
use chiplog_core::replica::TransactionTable;
use chiplog_core::request::{Outcome, Produced, ProducerRef};
use chiplog_core::{PartitionId, Refusal};
use chiplog_net::pipeline::{Call, Called, MAX_ITEMS_PER_FRAME};
use futures::channel::oneshot;
use futures::future::join_all;

use super::{call, leader_of};
use crate::api::Answers;
use crate::runtime::Env;
use crate::shard::{Replica, Shard};

/// One attempt. Returns the partitions that are still owed it, which a deleted one is not.
pub(crate) async fn send_marker<E: Env>(
    shard: &Rc<Shard<E>>,
    marker: Marker,
    partitions: &[PartitionId],
) -> Vec<PartitionId> {
    let (view, mut by_leader) =
        (shard.topics.borrow().latest.clone(), BTreeMap::<_, Vec<_>>::new());
    for id in partitions.iter().filter(|id| view.partition(**id).is_some()) {
        by_leader.entry(leader_of(&view, *id)).or_default().push(*id);
    }
    let send = async |some: &[PartitionId]| match call(
        shard,
        some[0],
        Call::Mark { marker, partitions: some.to_vec() },
    )
    .await
    {
        Ok(Called::Unmarked(rest)) => rest,
        _ => some.to_vec(),
    };
    let parcels = by_leader.values().flat_map(|all| all.chunks(MAX_ITEMS_PER_FRAME));
    join_all(parcels.map(&send)).await.concat()
}

/// For partitions of this shard.
pub(crate) async fn force_abort<E: Env>(
    shard: &Rc<Shard<E>>,
    producer: ProducerRef,
    partitions: Vec<PartitionId>,
) -> Vec<Outcome<Produced>> {
    let marker_for = |table: &TransactionTable| table.forced_abort(producer).map(Some);
    append_all(shard, partitions, marker_for).await
}

/// Returns once each is committed or has failed. One that needs no marker may have got it from an
/// earlier attempt, so it waits all the same.
pub(super) async fn append_all<E: Env>(
    shard: &Rc<Shard<E>>,
    partitions: Vec<PartitionId>,
    marker_for: impl Fn(&TransactionTable) -> Result<Option<Marker>, Refusal>,
) -> Vec<Outcome<Produced>> {
    let (reply, outcomes) = oneshot::channel();
    let answers = Answers::new(partitions.len(), |outcomes| drop(reply.send(outcomes)));
    for id in partitions {
        let answer = answers.expect(id);
        match append(shard, id, &marker_for).await {
            Ok(replica) => replica.answer_once_committed(shard, answer),
            Err(refusal) => answer.give(Err(refusal)),
        }
        shard.env.yield_if_needed().await;
    }
    drop(answers);
    outcomes.await.expect("it is sent when the last answer goes")
}

async fn append<E: Env>(
    shard: &Rc<Shard<E>>,
    id: PartitionId,
    marker_for: impl Fn(&TransactionTable) -> Result<Option<Marker>, Refusal>,
) -> Result<Rc<Replica<E>>, Refusal> {
    shard.replica(id)?.store.room().await;
    let replica = shard.replica(id)?;
    replica.as_leader(|_| ())?;
    match replica.store.with_transactions(replica.log, |table, _| marker_for(table))?? {
        Some(marker) if shard.locate(id)?.0.topic.name == OFFSETS_TOPIC => {
            shard.mark_groups(id, marker)?
        }
        Some(marker) => replica.append_own(shard, marker.to_batch(shard.env.wall_clock()))?,
        None => {}
    }
    Ok(replica)
}
