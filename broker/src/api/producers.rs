//! An operator's view of a partition's producers, and the way to end a transaction that hangs.

use std::rc::Rc;

use chiplog_core::request::{Outcome, ProducerDescription, ProducerRef};
use chiplog_core::{PartitionId, Refusal};
use futures::{StreamExt, stream};

use super::scatter::scatter;
use crate::runtime::Env;
use crate::shard::Shard;
use crate::transactions::force_abort;

pub(crate) async fn describe_producers<E: Env>(
    shard: &Shard<E>,
    partitions: Vec<PartitionId>,
) -> Vec<Outcome<Vec<ProducerDescription>>> {
    let describe_all = async |owner: Rc<Shard<E>>, ids: Vec<PartitionId>, _| {
        stream::iter(ids).then(|id| describe(&owner, id)).collect().await
    };
    scatter(shard, partitions, |id| *id, describe_all).await
}

async fn describe<E: Env>(
    shard: &Shard<E>,
    id: PartitionId,
) -> Result<Vec<ProducerDescription>, Refusal> {
    shard.env.yield_if_needed().await;
    let replica = shard.replica(id)?;
    Ok(replica.store.describe_producers(replica.log)?)
}

pub(crate) async fn abort_by_force<E: Env>(
    shard: &Shard<E>,
    producer: ProducerRef,
    partitions: Vec<PartitionId>,
) -> Vec<Outcome<()>> {
    let abort_all = async move |owner: Rc<Shard<E>>, ids: Vec<PartitionId>, _| {
        force_abort(&owner, producer, ids).await.into_iter().map(|it| it.result.map(drop)).collect()
    };
    scatter(shard, partitions, |id| *id, abort_all).await
}
