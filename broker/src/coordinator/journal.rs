//! The groups' records, into their partition and back.

use chiplog_core::batch::{self, BatchBuilder, Records, ValidBatch};
use chiplog_core::group::{Groups, Record};
use chiplog_core::{Offset, Refusal, Timestamp};
use chiplog_storage::ReadLimit;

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
    Record(Offset, chiplog_core::group::Unreadable),
}

/// After an error, the first of them may have been appended.
pub(super) fn append<E: Env>(
    shard: &Shard<E>,
    replica: &Replica<E>,
    records: &[Record],
    time: Timestamp,
) -> Result<(), Refusal> {
    let mut records = records.iter().peekable();
    while records.peek().is_some() {
        let mut builder = BatchBuilder::default();
        while let Some(record) = records.next_if(|_| builder.size_bytes() < BATCH_BYTES) {
            let (key, value) = record.encode();
            builder.push(time, Some(&key), value.as_deref(), &[]);
        }
        replica.append_own(shard, ValidBatch::from(builder))?;
    }
    Ok(())
}

/// Reads to the log's end, and not just its high watermark: an earlier leader may have acknowledged
/// what lies between.
pub(super) async fn load<E: Env>(
    shard: &Shard<E>,
    replica: &Replica<E>,
) -> Result<Groups, LoadError> {
    let (mut groups, log) = (Groups::default(), replica.bounds()?);
    let (mut next, limit) =
        (log.start, ReadLimit { end: log.end, max_bytes: BATCH_BYTES, at_least_one: true });
    while next < log.end {
        let gathered = replica.store.read(replica.log, next, limit).await?;
        // It has been deposed meanwhile, and its log cut.
        if gathered.next <= next {
            return Err(chiplog_storage::Error::Changed.into());
        }
        for batch in gathered.batches.into_iter().flat_map(batch::split) {
            for stored in Records::new(&batch?.1)? {
                let stored = stored?;
                let record =
                    Record::decode(&stored.key.unwrap_or_default(), stored.value.as_deref());
                groups.replay(
                    record.map_err(|why| LoadError::Record(stored.offset, why))?,
                    stored.timestamp,
                );
            }
            shard.env.yield_if_needed().await;
        }
        next = gathered.next;
    }
    Ok(groups)
}
