//! One pass over one log: which records go, and the steps that take them out.

use std::collections::BTreeSet;
use std::ops::Range;

use bytes::Bytes;
use chiplog_core::batch::{BatchError, BatchHeader, Record, Records, Remainder, empty_batch};
use chiplog_core::{Offset, ProducerId};

use super::Compacting;
use super::draft::Draft;
use super::keys::Keys;
use crate::journal::Change;
use crate::log::{CompactionPolicy, LogId, LogState, Merge, Plan, Segment};
use crate::store::scan::Scan;
use crate::{Error, Platform, Result, Store, inflate};

/// A pass has one read or write in flight, of at most this size or one batch.
const READ_BYTES: usize = 256 << 10;

/// What becomes of a batch.
enum Fate {
    Stays,
    Thinned(Remainder),
    /// Its header stays, for new replicas to learn its producer's sequence from.
    Emptied,
    Goes,
}

/// The batches that hold a range of offsets, checked.
struct Batches<'a, P: Platform> {
    scan: Option<Scan<'a, P>>,
    offsets: Range<Offset>,
}

pub(super) struct Pass<'a, P: Platform> {
    store: &'a Store<P>,
    id: LogId,
    /// Only this pass may change it.
    generation: u64,
    policy: CompactionPolicy,
    plan: Plan,
    is_wanted: &'a dyn Fn() -> bool,
    keys: Keys,
    /// `keys` has every record of the dirty range below this.
    learned_to: Offset,
    /// Where the batches begin that a producer may still send again, in order.
    retriable: Vec<Offset>,
    /// Of those that stay.
    first_tombstone: Option<Offset>,
    /// Producers with a batch in a transaction whose marker is still to come. `None` if no marker
    /// may go.
    awaiting_marker: Option<BTreeSet<ProducerId>>,
}

impl<'a, P: Platform> Pass<'a, P> {
    pub(super) fn new(
        store: &'a Store<P>,
        id: LogId,
        generation: u64,
        policy: CompactionPolicy,
        plan: Plan,
        is_wanted: &'a dyn Fn() -> bool,
    ) -> Self {
        let secret = (store.platform.random(), store.platform.random());
        let most_records = (plan.dirty.end - plan.dirty.start) as usize;
        Self {
            keys: Keys::new(secret, policy.key_memory_bytes, most_records),
            learned_to: plan.dirty.start,
            retriable: Vec::new(),
            first_tombstone: None,
            awaiting_marker: plan.may_drop_markers.then(BTreeSet::new),
            store,
            id,
            generation,
            policy,
            plan,
            is_wanted,
        }
    }

    pub(super) async fn run(mut self) -> Result<Compacting> {
        self.with_log(|_| {})?;
        self.store.write_out_sealed(self.id).await?;
        self.learned_to = self.learn_keys().await?;
        self.retriable = self.with_log(|log| log.producers.retriable_batches())?;
        let mut rest = self.plan.from..self.with_log(|log| log.boundary_from(self.learned_to))?;
        while let Some(merge) = self.with_log(|log| log.next_merge(rest.clone(), &self.policy))? {
            let awaiting_marker = self.awaiting_marker.clone();
            if merge.is_of_several || self.would_change(&merge).await? {
                self.awaiting_marker = awaiting_marker;
                self.rewrite(&merge, rest.end).await?;
            }
            rest.start = merge.offsets.end;
        }

        self.store.room().await;
        let (settings, now) = (self.policy.settings, self.store.platform.wall_clock());
        let reached = (self.learned_to, rest.end);
        let compacted = self.with_log(|log| {
            log.compacted.after(&self.plan, reached, self.first_tombstone, settings, now)
        })?;
        let change = Change::Compacted(Box::new(compacted));
        self.store.stage(&mut self.store.state.borrow_mut(), self.id, change);
        self.store.settle(self.id).await?;
        Ok(match self.learned_to < self.plan.dirty.end {
            true => Compacting::Unfinished,
            false => Compacting::Finished,
        })
    }

    /// Fails if the pass must end.
    fn with_log<T>(&self, look: impl FnOnce(&LogState) -> T) -> Result<T> {
        let is_wanted = (self.is_wanted)();
        let state = self.store.state.borrow();
        state.check_open()?;
        let log = state.log(self.id)?;
        let goes_on = is_wanted && !log.cutting && log.generation == self.generation;
        if goes_on { Ok(look(&log.state)) } else { Err(Error::Changed) }
    }

    /// Returns how far it came, which may be inside a batch.
    async fn learn_keys(&mut self) -> Result<Offset> {
        let mut batches = Batches { scan: None, offsets: self.plan.dirty.clone() };
        while let Some((header, batch)) = self.next(&mut batches).await? {
            if header.is_marker() || self.is_aborted(&header)? {
                continue;
            }
            for record in self.open(&header, batch).await? {
                let record = record.map_err(|why| self.damage(&header, why))?;
                if let Some(key) = &record.key
                    && record.offset >= self.plan.dirty.start
                    && !self.keys.note(key, record.offset)
                {
                    return Ok(record.offset);
                }
                self.store.platform.yield_if_needed().await;
            }
        }
        Ok(self.plan.dirty.end)
    }

    /// A segment that would come out the same is not written.
    async fn would_change(&mut self, merge: &Merge) -> Result<bool> {
        let mut batches = Batches { scan: None, offsets: merge.offsets.clone() };
        while let Some((header, batch)) = self.next(&mut batches).await? {
            if !matches!(self.judge(&header, batch).await?, Fate::Stays) && !header.is_gap() {
                return Ok(true);
            }
        }
        Ok(false)
    }

    async fn rewrite(&mut self, merge: &Merge, relies_on: Offset) -> Result<()> {
        let mut draft = Draft::create(self.store, self.id, merge).await?;
        let mut batches = Batches { scan: None, offsets: merge.offsets.clone() };
        while let Some((header, batch)) = self.next(&mut batches).await? {
            match self.judge(&header, batch.clone()).await? {
                Fate::Stays => draft.push(&batch).await?,
                Fate::Thinned(remainder) => {
                    let mut packing = remainder.pack().map_err(|why| self.damage(&header, why))?;
                    while !packing.step() {
                        self.store.platform.yield_if_needed().await;
                    }
                    draft.push(&packing.finish()).await?;
                }
                Fate::Emptied => {
                    let offsets = header.base_offset..header.end_offset();
                    draft.push(&empty_batch(offsets, header.leader_epoch, header.producer)).await?;
                }
                Fate::Goes => draft.skip(&header).await?,
            }
        }
        self.put_in_place(draft.finish().await?, merge.offsets.end, relies_on).await
    }

    async fn judge(&mut self, header: &BatchHeader, batch: Bytes) -> Result<Fate> {
        if header.is_marker() {
            return Ok(if self.keeps_marker(header)? { Fate::Stays } else { Fate::Goes });
        }
        if let Some(awaiting) = &mut self.awaiting_marker {
            awaiting.extend(header.transactor().map(|producer| producer.id));
        }
        let is_aborted = self.is_aborted(header)?;
        let (mut records, mut remainder) = (self.open(header, batch).await?, Remainder::of(header));
        while let Some(record) = records.next_encoded().filter(|_| !is_aborted) {
            let (record, encoded) = record.map_err(|why| self.damage(header, why))?;
            if self.keeps(&record) {
                remainder.keep(&record, encoded);
            }
            self.store.platform.yield_if_needed().await;
        }
        Ok(match remainder.record_count() {
            0 if self.retriable.binary_search(&header.base_offset).is_err() => Fate::Goes,
            count if count == header.record_count => Fate::Stays,
            0 => Fate::Emptied,
            _ => Fate::Thinned(remainder),
        })
    }

    fn is_aborted(&self, header: &BatchHeader) -> Result<bool> {
        Ok(header.is_transactional() && self.with_log(|log| log.transactions.is_aborted(header))?)
    }

    /// It outlasts its records by a pass, so a replica that has copied any of them finds it. And it
    /// outlasts its entry in the index of aborts, which without it would hide later records.
    fn keeps_marker(&mut self, header: &BatchHeader) -> Result<bool> {
        let tracked = self.awaiting_marker.as_mut().zip(header.producer);
        let had_records = tracked.is_none_or(|(awaiting, stamp)| awaiting.remove(&stamp.id));
        let is_young = header.base_offset >= self.plan.drop_tombstones_below;
        Ok(had_records || is_young || self.is_aborted(header)?)
    }

    fn keeps(&mut self, record: &Record) -> bool {
        // One without a key is from before the topic was compacted, and nothing takes its place.
        let Some(key) = record.key.as_ref().filter(|_| record.offset < self.learned_to) else {
            return true;
        };
        if self.keys.has_later(key, record.offset) {
            return false;
        }
        if record.value.is_none() {
            if record.offset < self.plan.drop_tombstones_below {
                return false;
            }
            self.first_tombstone.get_or_insert(record.offset);
        }
        true
    }

    /// The commit point. Returns once it is durable.
    async fn put_in_place(
        &mut self,
        segment: Segment,
        end: Offset,
        relies_on: Offset,
    ) -> Result<()> {
        self.store.room().await;
        {
            let _locked = self.store.lock_files(self.id).await?;
            self.with_log(|_| {})?;
            self.generation = self.store.stage_rewrite(self.id, segment, end, relies_on)?;
        }
        self.store.settle(self.id).await
    }

    async fn next(&self, batches: &mut Batches<'a, P>) -> Result<Option<(BatchHeader, Bytes)>> {
        while !batches.offsets.is_empty() {
            self.store.platform.yield_if_needed().await;
            self.with_log(|_| {})?;
            let mut scan = match batches.scan.take() {
                Some(scan) => scan,
                None => self.store.scan_from(self.id, batches.offsets.start).await?,
            };
            scan.expect_bytes(READ_BYTES);
            let Some(header) = scan.peek().await? else {
                if self.with_log(|log| log.segment(scan.at.offset).is_none())? {
                    return Err(scan.damage("the segment does not end where the next begins"));
                }
                continue;
            };
            let batch = scan.next().await?;
            batches.scan = Some(scan);
            if header.end_offset() > batches.offsets.start {
                batches.offsets.start = header.end_offset();
                return Ok(Some((header, batch)));
            }
        }
        Ok(None)
    }

    async fn open(&self, header: &BatchHeader, batch: Bytes) -> Result<Records> {
        let batch = inflate(&self.store.platform, batch).await;
        batch.and_then(|batch| Records::new(&batch)).map_err(|why| self.damage(header, why))
    }

    fn damage(&self, batch: &BatchHeader, why: BatchError) -> Error {
        let what = format!("at offset {}, {why}", batch.base_offset);
        match self.with_log(|log| log.segments[log.place_of(batch.base_offset)].log_file()) {
            Ok(file) => self.store.damage(self.id, file, 0, what),
            Err(ended) => ended,
        }
    }
}
