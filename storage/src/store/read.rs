//! Reading batches: from the tail cache, or else from the disk, one read ahead of the reader.

use std::time::Duration;

use bytes::Bytes;
use chiplog_core::Offset;
use chiplog_core::batch::BatchHeader;
use futures::channel::oneshot;
use rustc_hash::FxHashMap;

use super::Store;
use super::scan::Scan;
use crate::log::LogId;
use crate::{Error, Platform, Priority, Result};

const READ_AHEAD_KEPT: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ReadLimit {
    /// No batch that ends after this is returned.
    pub end: Offset,
    pub max_bytes: usize,
    /// Return the first batch even if it is over `max_bytes`, or the reader could never pass it.
    pub at_least_one: bool,
}

/// A run of batches, each beginning where the last ends. In a compacted log, some offsets of a
/// batch, or all, may have no record.
#[derive(Debug)]
pub struct Gathered {
    pub batches: Vec<Bytes>,
    pub size_bytes: usize,
    /// Where the next read begins.
    pub next: Offset,
    limit: ReadLimit,
}

impl Gathered {
    pub(super) fn new(offset: Offset, limit: ReadLimit) -> Self {
        Self { batches: Vec::new(), size_bytes: 0, next: offset, limit }
    }

    pub(super) fn wants(&self, end: Offset, size_bytes: usize) -> bool {
        let must_take = self.limit.at_least_one && self.batches.is_empty();
        end <= self.limit.end && (must_take || self.size_bytes + size_bytes <= self.limit.max_bytes)
    }

    pub(super) fn push(&mut self, end: Offset, batch: Bytes) {
        self.size_bytes += batch.len();
        self.batches.push(batch);
        self.next = end;
    }
}

/// Reads that were begun because a reader is expected to ask for them next.
#[derive(Default)]
pub(super) struct ReadsAhead {
    reads: FxHashMap<(LogId, Offset), ReadAhead>,
    total_bytes: usize,
}

struct ReadAhead {
    generation: u64,
    max_bytes: usize,
    since: Duration,
    batches: oneshot::Receiver<Gathered>,
}

impl ReadsAhead {
    fn take(&mut self, id: LogId, offset: Offset) -> Option<ReadAhead> {
        self.reads.remove(&(id, offset)).inspect(|read| self.total_bytes -= read.max_bytes)
    }

    pub(super) fn expire(&mut self, now: Duration) {
        self.reads.retain(|_, read| now - read.since < READ_AHEAD_KEPT);
        self.total_bytes = self.reads.values().map(|read| read.max_bytes).sum();
    }
}

impl<P: Platform> Store<P> {
    /// Like [`Store::read`], but `None` if that would need the disk.
    pub fn read_cached(
        &self,
        id: LogId,
        offset: Offset,
        limit: ReadLimit,
    ) -> Result<Option<Gathered>> {
        let state = self.state.borrow();
        let log = state.log(id)?;
        let (start, end) = (log.state.start, log.state.end);
        if !(start..=end).contains(&offset) {
            return Err(Error::OutOfRange { offset, start, end });
        }
        if offset >= limit.end.min(end) || (limit.max_bytes == 0 && !limit.at_least_one) {
            return Ok(Some(Gathered::new(offset, limit)));
        }
        Ok(log.read_cached(offset, limit))
    }

    /// Batches from the one that holds `offset` on. What comes from the disk has been checked.
    pub async fn read(&self, id: LogId, offset: Offset, limit: ReadLimit) -> Result<Gathered> {
        loop {
            if let Some(cached) = self.read_cached(id, offset, limit)? {
                return Ok(cached);
            }
            let (generation, resume_at) = {
                let state = self.state.borrow();
                state.log(id).map(|log| (log.generation, log.resume_at))?
            };
            let ahead = self.take_read_ahead(id, offset, limit, generation).await;
            let in_sequence =
                ahead.is_some() || resume_at.is_some_and(|(_, at)| at.offset == offset);
            let gathered = match ahead {
                Some(gathered) => gathered,
                None => match self.read_from_disk(id, offset, limit).await {
                    Err(Error::Changed) => continue,
                    read => read?,
                },
            };
            if self.state.borrow().log(id)?.generation != generation {
                continue;
            }
            if in_sequence && gathered.next > offset {
                self.read_ahead(id, gathered.next, limit, generation);
            }
            return Ok(gathered);
        }
    }

    async fn read_from_disk(
        &self,
        id: LogId,
        offset: Offset,
        limit: ReadLimit,
    ) -> Result<Gathered> {
        let mut scan = self.scan_from(id, offset).await?;
        scan.expect_bytes(limit.max_bytes);
        let mut gathered = Gathered::new(offset, limit);
        loop {
            match gather(&mut scan, offset, &mut gathered).await {
                // What came before damage is good. The next read reports it.
                Err(Error::Damaged { .. }) if !gathered.batches.is_empty() => break,
                Err(Error::Damaged { path, position, what }) => {
                    let sound = scan.pass_hole().await?.to.offset;
                    if sound > offset {
                        let what = format!("{what}; sound records go on from offset {sound}");
                        return Err(Error::Damaged { path, position, what });
                    }
                }
                outcome => break outcome?,
            }
        }
        scan.remember_place();
        // Budgets count a batch's own bytes, so it must not keep many more alive.
        if gathered.size_bytes < scan.total_read_bytes / 2 {
            gathered.batches.iter_mut().for_each(|batch| *batch = Bytes::copy_from_slice(batch));
        }
        Ok(gathered)
    }

    fn read_ahead(&self, id: LogId, offset: Offset, limit: ReadLimit, generation: u64) {
        let mut ahead = self.reads_ahead.borrow_mut();
        if ahead.total_bytes + limit.max_bytes > self.options.read_ahead_bytes
            || ahead.reads.contains_key(&(id, offset))
            || !matches!(self.read_cached(id, offset, limit), Ok(None))
        {
            return;
        }
        let (sender, batches) = oneshot::channel();
        let (max_bytes, since) = (limit.max_bytes, self.platform.now());
        ahead.reads.insert((id, offset), ReadAhead { generation, max_bytes, since, batches });
        ahead.total_bytes += max_bytes;
        self.run(Priority::Background, async move |store| {
            let limit = ReadLimit { at_least_one: false, ..limit };
            // An error is left for the reader to meet by itself.
            if let Ok(gathered) = store.read_from_disk(id, offset, limit).await {
                let _ = sender.send(gathered);
            }
            Ok(())
        });
    }

    async fn take_read_ahead(
        &self,
        id: LogId,
        offset: Offset,
        limit: ReadLimit,
        generation: u64,
    ) -> Option<Gathered> {
        let ahead = self.reads_ahead.borrow_mut().take(id, offset)?;
        let read = ahead.batches.await.ok().filter(|_| ahead.generation == generation)?;
        let mut gathered = Gathered::new(offset, limit);
        for batch in read.batches {
            let end = BatchHeader::parse(&batch).ok()?.end_offset();
            if !gathered.wants(end, batch.len()) {
                break;
            }
            gathered.push(end, batch);
        }
        Some(gathered).filter(|gathered| !gathered.batches.is_empty())
    }
}

async fn gather<P: Platform>(
    scan: &mut Scan<'_, P>,
    offset: Offset,
    gathered: &mut Gathered,
) -> Result<()> {
    while let Some(header) = scan.peek().await? {
        if header.end_offset() <= offset {
            scan.next().await?;
        } else if gathered.wants(header.end_offset(), header.size_bytes) {
            gathered.push(header.end_offset(), scan.next().await?);
        } else {
            // The header alone is unchecked, and must not end a reader's progress silently.
            if gathered.batches.is_empty() && gathered.limit.at_least_one {
                scan.check_next().await?;
            }
            break;
        }
    }
    Ok(())
}
