//! Reads by offset.

use std::rc::Rc;

use bytes::Bytes;
use chiplog_core::Refusal;
use chiplog_core::batch::BatchError;
use chiplog_core::metadata::Protocol;
use chiplog_core::request::{FetchPartition, FetchRequest, Fetched, Outcome};

use super::Caller;
use super::scatter::scatter;
use crate::frontend::{Reader, Use};
use crate::runtime::Env;
use crate::shard::{MAX_REPLY_BYTES, Shard, Sight};

/// However little is asked for, a read may bring a whole batch.
const USUAL_MAX_BATCH_BYTES: usize = 1 << 20;
/// In a reply, beside its records.
const PARTITION_BYTES: usize = 64;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Source {
    Cache,
    Anywhere,
    /// For a client that sees no batches.
    Records,
}

pub(super) async fn handle<E: Env>(
    shard: &Shard<E>,
    caller: &Caller,
    request: FetchRequest,
    uncompressed: bool,
) -> Vec<Outcome<Fetched>> {
    let wanted = shard.node.settings.max_fetch_bytes.min(request.max_bytes as usize);
    read_within_budget(shard, &caller.reader, wanted, async |max_bytes, has_memory| {
        let source = match (has_memory, uncompressed) {
            _ if caller.reader.has_left() => return Some((0, Vec::new())),
            (false, true) => return None,
            (false, false) => Source::Cache,
            (true, false) => Source::Anywhere,
            (true, true) => Source::Records,
        };
        let mut outcomes =
            read(shard, &request.partitions, max_bytes, (source, caller.protocol)).await?;
        if uncompressed {
            Box::pin(inflate_all(shard, &mut outcomes)).await;
        }
        let batches = outcomes.iter().flat_map(|it| &it.result).flat_map(|it| &it.batches);
        Some((batches.map(Bytes::len).sum::<usize>() + outcomes.len() * PARTITION_BYTES, outcomes))
    })
    .await
}

/// `read` gets a limit, and whether memory is set aside for it. It returns a reply with its size,
/// or `None` if it needs that memory: live readers do not, and so pass any crowd of others. A reply
/// that does not fit is dropped, and read again when it does, so that the wait holds nothing.
pub(crate) async fn read_within_budget<E: Env, T>(
    shard: &Shard<E>,
    reader: &Reader,
    wanted_bytes: usize,
    read: impl AsyncFn(usize, bool) -> Option<(usize, T)>,
) -> T {
    let (budgets, pool) = (&shard.budgets, &shard.budgets.connections);
    let mut max_bytes = budgets.reply_bytes(wanted_bytes);
    let mut hold = pool.try_take(Use::Reading, max_bytes.max(USUAL_MAX_BATCH_BYTES));
    let mut granted_bytes = 0;
    loop {
        max_bytes = budgets.reply_bytes(max_bytes);
        let size = match read(max_bytes, hold.is_some()).await {
            Some((size, reply)) if size <= granted_bytes || pool.admits_reply(size) => {
                return reply;
            }
            Some((size, _)) => size,
            None => USUAL_MAX_BATCH_BYTES,
        };
        drop(hold);
        // Doubled from the second time on, so that a growing partition cannot keep it here.
        granted_bytes = size.max(2 * granted_bytes);
        max_bytes = max_bytes.min(size);
        hold = Some(reader.take_memory(pool, granted_bytes).await);
    }
}

async fn inflate_all<E: Env>(shard: &Shard<E>, outcomes: &mut [Outcome<Fetched>]) {
    // A small batch can grow a thousandfold.
    let _one_at_a_time = shard.budgets.unpacking.take(1).await;
    let mut taken_bytes = 0;
    for Outcome { result, .. } in outcomes {
        if let Ok(fetched) = result
            && let Err(error) = inflate(shard, &mut fetched.batches, &mut taken_bytes).await
        {
            *result = Err(error.into());
        }
    }
}

/// Keeps batches until the reply is full.
async fn inflate<E: Env>(
    shard: &Shard<E>,
    batches: &mut Vec<Bytes>,
    taken_bytes: &mut usize,
) -> Result<(), BatchError> {
    for batch in std::mem::take(batches) {
        if *taken_bytes >= MAX_REPLY_BYTES {
            break;
        }
        let batch = chiplog_storage::inflate(&shard.env, batch).await?;
        *taken_bytes += batch.len();
        batches.push(batch);
    }
    Ok(())
}

/// `None` if the cache is to be the source, and lacks something.
async fn read<E: Env>(
    shard: &Shard<E>,
    partitions: &[FetchPartition],
    max_bytes: usize,
    way: (Source, Protocol),
) -> Option<Vec<Outcome<Fetched>>> {
    let read = async move |owner: Rc<Shard<E>>, partitions, shards: usize| {
        read_all(&owner, partitions, max_bytes / shards, way).await
    };
    let found = scatter(shard, partitions.iter().copied(), |wanted| wanted.partition, read).await;
    let whole = |Outcome { partition, result }: Outcome<Option<Fetched>>| {
        Some(Outcome { partition, result: result.transpose()? })
    };
    let mut outcomes = found.into_iter().map(whole).collect::<Option<Vec<_>>>()?;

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
    Some(outcomes)
}

async fn read_all<E: Env>(
    shard: &Shard<E>,
    partitions: Vec<FetchPartition>,
    mut max_bytes: usize,
    (source, protocol): (Source, Protocol),
) -> Vec<Result<Option<Fetched>, Refusal>> {
    let (mut results, mut taken_bytes) = (Vec::with_capacity(partitions.len()), 0);
    for wanted in partitions {
        let room = max_bytes.saturating_sub(taken_bytes).min(wanted.max_bytes as usize);
        let read = async {
            let replica = shard.replica(wanted.partition)?;
            let sight = Sight { epochs: wanted.epochs, isolation: wanted.isolation, protocol };
            let (offset, is_first) = (wanted.offset, taken_bytes == 0);
            match source {
                Source::Cache => replica.read_cached(offset, sight, room, is_first),
                Source::Anywhere => replica.read(offset, sight, room, is_first).await.map(Some),
                Source::Records => {
                    replica.read_records(shard, offset, sight, room, is_first).await.map(Some)
                }
            }
        };
        let result = read.await.map(|read| read.map(|(fetched, _)| fetched));
        if let Ok(Some(fetched)) = &result {
            let (batches, end) = (&fetched.batches, fetched.readable_end(wanted.isolation));
            // Once the reply is too full for a batch, trying the disk for other partitions is waste.
            let is_left_behind = batches.is_empty() && wanted.offset < end;
            if room < wanted.max_bytes as usize && is_left_behind {
                max_bytes = 0;
            }
            taken_bytes += batches.iter().map(Bytes::len).sum::<usize>();
        }
        results.push(result);
        shard.env.yield_if_needed().await;
    }
    results
}
