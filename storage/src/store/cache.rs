//! The tail cache: the store's newest batches, so that live readers never touch the disk.
//! What it holds of each log is always an unbroken run up to the log's end.

use std::collections::VecDeque;

use bytes::Bytes;
use chiplog_core::Offset;

use super::read::{Gathered, ReadLimit};
use super::state::{Log, State};
use crate::log::LogId;

/// What a cached batch costs beyond its bytes.
const OVERHEAD_BYTES: usize = 128;

pub(super) struct CachedBatch {
    base: Offset,
    end: Offset,
    bytes: Bytes,
}

/// Every cached batch, oldest first.
#[derive(Default)]
pub(super) struct CacheOrder {
    batches: VecDeque<(LogId, Offset, usize)>,
    total_bytes: usize,
}

impl State {
    /// Adds the batch that was just appended.
    pub(super) fn cache_batch(&mut self, id: LogId, base: Offset, bytes: Bytes, budget: usize) {
        let (log, order) = (self.logs.get_mut(&id).expect("just appended"), &mut self.cache_order);
        order.batches.push_back((id, base, bytes.len() + OVERHEAD_BYTES));
        order.total_bytes += bytes.len() + OVERHEAD_BYTES;
        log.cache.push_back(CachedBatch { base, end: log.state.end, bytes });

        while order.total_bytes > budget
            && let Some((id, base, size_bytes)) = order.batches.pop_front()
        {
            order.total_bytes -= size_bytes;
            if let Some(Log { cache, .. }) = self.logs.get_mut(&id).map(|log| &mut **log) {
                cache.pop_front_if(|oldest| oldest.base <= base);
                if cache.len() * 4 < cache.capacity() {
                    cache.shrink_to(cache.len() * 2);
                }
            }
        }
    }
}

impl Log {
    pub(super) fn uncache_below(&mut self, end: Offset) {
        self.cache.drain(..self.cache.partition_point(|batch| batch.base < end));
    }

    /// `None` if the batch that holds `offset` is not cached.
    pub(super) fn read_cached(&self, offset: Offset, limit: ReadLimit) -> Option<Gathered> {
        self.cache.front().filter(|oldest| oldest.base <= offset)?;
        let mut gathered = Gathered::new(offset, limit);
        let first = self.cache.partition_point(|batch| batch.end <= offset);
        for batch in self.cache.range(first..) {
            if !gathered.wants(batch.end, batch.bytes.len()) {
                break;
            }
            gathered.push(batch.end, batch.bytes.clone());
        }
        Some(gathered)
    }
}
