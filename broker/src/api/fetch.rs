//! Reads by offset.

use std::rc::Rc;

use bytes::Bytes;
use chiplog_core::Refusal;
use chiplog_core::request::{FetchPartition, FetchRequest, Fetched, Outcome};

use super::scatter::scatter;
use crate::runtime::Env;
use crate::shard::Shard;

pub(super) async fn handle<E: Env>(
    shard: &Shard<E>,
    request: FetchRequest,
) -> Vec<Outcome<Fetched>> {
    let wanted = shard.node.settings.max_fetch_bytes.min(request.max_bytes as usize);
    let max_bytes = shard.budgets.reply_bytes(wanted);
    let read = async move |owner: Rc<Shard<E>>, partitions, shards: usize| {
        read_all(&owner, partitions, max_bytes / shards).await
    };
    let mut outcomes = scatter(shard, request.partitions, |wanted| wanted.partition, read).await;

    // Each shard may have gone over its share for one batch, and only the reply's first may.
    let mut taken_bytes = 0;
    for fetched in outcomes.iter_mut().flat_map(|outcome| &mut outcome.result) {
        let fits = |batch: &&Bytes| {
            let fits = taken_bytes == 0 || taken_bytes + batch.len() <= max_bytes;
            taken_bytes += if fits { batch.len() } else { 0 };
            fits
        };
        let fitting = fetched.batches.iter().take_while(fits).count();
        fetched.batches.truncate(fitting);
    }
    outcomes
}

async fn read_all<E: Env>(
    shard: &Shard<E>,
    partitions: Vec<FetchPartition>,
    max_bytes: usize,
) -> Vec<Result<Fetched, Refusal>> {
    let (mut results, mut taken_bytes) = (Vec::with_capacity(partitions.len()), 0);
    for wanted in partitions {
        let room = max_bytes.saturating_sub(taken_bytes).min(wanted.max_bytes as usize);
        let read = async {
            shard.replica(wanted.partition)?.read(wanted.offset, room, taken_bytes == 0).await
        };
        let result = read.await.map(|(fetched, _)| fetched);
        taken_bytes +=
            result.iter().flat_map(|f| &f.batches).map(|batch| batch.len()).sum::<usize>();
        results.push(result);
        shard.env.yield_if_needed().await;
    }
    results
}
