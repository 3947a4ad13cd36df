//! A coordinator's records, into their partition and back.

use bytes::Bytes;
use chiplog_core::batch::{self, BatchBuilder, Records, ValidBatch};
use chiplog_core::group::Unreadable;
use chiplog_core::request::ProducerRef;
use chiplog_core::{Offset, Timestamp};
use chiplog_storage::ReadLimit;

use super::Machine;
use crate::runtime::Env;
use crate::shard::{Replica, Shard};

/// A batch is closed once it has this much.
const BATCH_BYTES: usize = 1 << 20;

#[derive(Debug, thiserror::Error)]
pub(super) enum LoadError {
    #[error(transparent)]
    Storage(#[from] chiplog_storage::Error),
    #[error(transparent)]
    Batch(#[from] batch::BatchError),
    #[error("the record at offset {0} cannot be read: {1}")]
    Record(Offset, Unreadable),
}

/// Takes keys and values.
pub(super) fn pack(
    records: impl Iterator<Item = (Vec<u8>, Option<Vec<u8>>)>,
    time: Timestamp,
    staged_by: Option<ProducerRef>,
) -> Vec<ValidBatch> {
    let (mut records, mut batches) = (records.peekable(), Vec::new());
    while records.peek().is_some() {
        let mut builder = BatchBuilder::default();
        while let Some((key, value)) = records.next_if(|_| builder.size_bytes() < BATCH_BYTES) {
            builder.push(time, Some(&key), value.as_deref(), &[]);
        }
        batches.push(match staged_by {
            Some(producer) => ValidBatch::in_transaction(builder, producer),
            None => builder.into(),
        });
    }
    batches
}

pub(super) fn unpack<R>(
    batch: &Bytes,
    decode: impl Fn(&[u8], Option<&[u8]>) -> Result<R, Unreadable>,
    mut take: impl FnMut(R, Timestamp),
) -> Result<(), LoadError> {
    for stored in Records::new(batch)? {
        let stored = stored?;
        let record = decode(&stored.key.unwrap_or_default(), stored.value.as_deref());
        take(record.map_err(|why| LoadError::Record(stored.offset, why))?, stored.timestamp);
    }
    Ok(())
}

/// Reads to the log's end, and not just its high watermark: an earlier leader may have acknowledged
/// what lies between.
pub(super) async fn load<E: Env, M: Machine>(
    shard: &Shard<E>,
    replica: &Replica<E>,
) -> Result<M, LoadError> {
    let (mut machine, log) = (M::default(), replica.bounds()?);
    let (mut next, limit) =
        (log.start, ReadLimit { end: log.end, max_bytes: BATCH_BYTES, at_least_one: true });
    while next < log.end {
        let gathered = replica.store.read(replica.log, next, limit).await?;
        // It has been deposed meanwhile, and its log cut.
        if gathered.next <= next {
            return Err(chiplog_storage::Error::Changed.into());
        }
        for batch in gathered.batches.into_iter().flat_map(batch::split) {
            machine.take_batch(&batch?.1)?;
            shard.env.yield_if_needed().await;
        }
        next = gathered.next;
    }
    Ok(machine)
}
