//! Looking offsets up, and moving a partition's start.

use std::rc::Rc;

use chiplog_core::controller::check_not_internal;
use chiplog_core::request::{
    FoundOffset, Isolation, OffsetLookup, OffsetTarget, Outcome, TrimPartition,
};
use chiplog_core::{LeaderEpoch, Offset, PartitionId, Refusal};
use futures::{StreamExt, stream};

use super::scatter::scatter;
use crate::runtime::Env;
use crate::shard::Shard;

/// Trims that wait side by side share commits.
const TRIMS_IN_FLIGHT: usize = 64;

pub(super) async fn list<E: Env>(
    shard: &Shard<E>,
    lookups: Vec<OffsetLookup>,
) -> Vec<Outcome<FoundOffset>> {
    let find_all = async |owner: Rc<Shard<E>>, lookups: Vec<OffsetLookup>, _| {
        stream::iter(lookups).then(|lookup| find(&owner, lookup)).collect().await
    };
    scatter(shard, lookups, |lookup| lookup.partition, find_all).await
}

async fn find<E: Env>(shard: &Shard<E>, lookup: OffsetLookup) -> Result<FoundOffset, Refusal> {
    shard.env.yield_if_needed().await;
    let replica = shard.replica(lookup.partition)?;
    replica.check_epoch(lookup.leader_epoch)?;
    let (epoch, bounds) = (replica.leader_epoch(), replica.as_leader(|_| replica.bounds())??);
    let end_is_known = replica.check_high_watermark_is_known();
    let end = match lookup.isolation {
        Isolation::Uncommitted => bounds.high_watermark,
        Isolation::Committed => replica.stable_end()?,
    };
    let (offset, timestamp) = match lookup.target {
        OffsetTarget::Start => (bounds.start, None),
        OffsetTarget::End => end_is_known.map(|()| (end, None))?,
        OffsetTarget::Time(_) | OffsetTarget::LargestTime => {
            let found = match lookup.target {
                OffsetTarget::Time(time) => replica.store.find_time(replica.log, time, end).await?,
                _ => {
                    end_is_known.clone()?;
                    replica.store.find_largest_time(replica.log, end).await?
                }
            };
            replica.check_epoch(Some(epoch))?;
            match found {
                Some((offset, timestamp)) => (offset, Some(timestamp)),
                None => end_is_known.map(|()| (end, None))?,
            }
        }
    };
    let written_in = replica.store.with_epochs(replica.log, |epochs| epochs.epoch_at(offset))?;
    let leader_epoch = written_in.filter(|_| offset < bounds.high_watermark).or(Some(epoch));
    Ok(FoundOffset { offset, timestamp, leader_epoch })
}

#[derive(Clone, Copy)]
pub(crate) struct EpochLookup {
    pub(crate) partition: PartitionId,
    pub(crate) epoch: LeaderEpoch,
    /// From the client's metadata.
    pub(crate) leader_epoch: Option<LeaderEpoch>,
}

/// For each, the latest epoch up to the wanted one and where the next begins, so that a consumer
/// can check its own place. `None` for an epoch that has not been.
pub(crate) async fn epoch_ends<E: Env>(
    shard: &Shard<E>,
    lookups: Vec<EpochLookup>,
) -> Vec<Outcome<Option<(LeaderEpoch, Offset)>>> {
    let find_all = async |owner: Rc<Shard<E>>, lookups: Vec<EpochLookup>, _| {
        stream::iter(lookups).then(|lookup| epoch_end(&owner, lookup)).collect().await
    };
    scatter(shard, lookups, |lookup| lookup.partition, find_all).await
}

async fn epoch_end<E: Env>(
    shard: &Shard<E>,
    lookup: EpochLookup,
) -> Result<Option<(LeaderEpoch, Offset)>, Refusal> {
    shard.env.yield_if_needed().await;
    let replica = shard.replica(lookup.partition)?;
    replica.check_epoch(lookup.leader_epoch)?;
    let (current, end) = (replica.leader_epoch(), replica.as_leader(|_| replica.bounds())??.end);
    Ok(match lookup.epoch {
        epoch if epoch == current => Some((epoch, end)),
        epoch if epoch > current || epoch.0 < 0 => None,
        epoch => Some(replica.store.with_epochs(replica.log, |epochs| epochs.end_of(epoch, end))?),
    })
}

pub(super) async fn trim<E: Env>(
    shard: &Shard<E>,
    trims: Vec<TrimPartition>,
) -> Vec<Outcome<Offset>> {
    let trim_all = async |owner: Rc<Shard<E>>, trims: Vec<TrimPartition>, _| {
        let each = stream::iter(trims).map(|trim| trim_one(&owner, trim));
        each.buffered(TRIMS_IN_FLIGHT).collect().await
    };
    scatter(shard, trims, |trim| trim.partition, trim_all).await
}

async fn trim_one<E: Env>(shard: &Shard<E>, trim: TrimPartition) -> Result<Offset, Refusal> {
    shard.env.yield_if_needed().await;
    check_not_internal(&shard.locate(trim.partition)?.0.topic.name)?;
    shard.replica(trim.partition)?.trim(shard, trim.before).await
}
