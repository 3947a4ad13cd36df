//! Looking offsets up, and moving a partition's start.

use std::rc::Rc;

use chiplog_core::request::{FoundOffset, OffsetLookup, OffsetTarget, Outcome, TrimPartition};
use chiplog_core::{Offset, Refusal};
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
    let bounds = replica.store.bounds(replica.log)?;
    let end = bounds.high_watermark;
    let (offset, timestamp) = match lookup.target {
        OffsetTarget::Start => (bounds.start, None),
        OffsetTarget::End => (end, None),
        OffsetTarget::Time(time) => {
            let found = replica.store.find_time(replica.log, time, end).await?;
            found.map_or((end, None), |(offset, timestamp)| (offset, Some(timestamp)))
        }
    };
    Ok(FoundOffset { offset, timestamp })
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
    let replica = shard.replica(trim.partition)?;
    let start = trim.before.unwrap_or(replica.store.bounds(replica.log)?.high_watermark);
    Ok(replica.store.trim(replica.log, start).await?)
}
