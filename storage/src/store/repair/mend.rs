//! Writes a damaged segment anew: its sound batches, and a peer's in the place of each hole.
//!
//! An epoch has one writer, so any replica that has an offset in the same epoch has the same
//! record, whatever its role. The result is a draft like compaction's, and takes the segment's
//! place by one journal entry. Until then nothing of the old file is touched.

use std::ops::Range;

use bytes::Bytes;
use chiplog_core::batch::{BatchHeader, MAX_BATCH_OFFSETS, empty_batch};
use chiplog_core::{LeaderEpoch, Offset};
use futures::channel::oneshot;

use super::READ_BYTES;
use crate::holes::{Hole, check_batch};
use crate::journal::Change;
use crate::log::{LogId, Merge, Point, SegmentFile};
use crate::store::compact::Draft;
use crate::store::scan::{Place, Scan};
use crate::{Error, Platform, Priority, Result, Store};

/// What the other replicas have from some offset on.
#[derive(Clone, Debug)]
pub enum Supply {
    /// From the one that holds the offset. They are checked before they are used.
    Batches(Vec<Bytes>),
    /// Nobody has the records before `until`, and they are to be given up.
    Lost {
        until: Offset,
    },
    Unavailable,
}

/// One segment's mend.
struct Mend<'a, P: Platform, S> {
    store: &'a Store<P>,
    place: Place,
    supply: &'a S,
    given_up: Vec<Range<Offset>>,
}

impl<P: Platform> Store<P> {
    /// Mends each surveyed segment for all of whose holes `supply` has something. It is asked for
    /// an offset and its epoch. Returns the first offset of each hole for which it had nothing.
    pub async fn mend(
        &self,
        id: LogId,
        supply: impl AsyncFn(Offset, LeaderEpoch) -> Supply + Clone + 'static,
    ) -> Result<Vec<Offset>> {
        let _few_at_a_time = self.mends.take(1).await;
        let (files, mut lacking) = (self.state.borrow().log(id)?.suspect_files(), Vec::new());
        for file in files {
            let place = self.place(id, file)?;
            let holes = self.surveyed_holes(place)?.ok_or(Error::Changed)?;
            // A rehearsal, since a mend that cannot end must not write most of a segment each time.
            let mut rehearsal = Mend { store: self, place, supply: &supply, given_up: Vec::new() };
            let before = lacking.len();
            for hole in &holes {
                lacking.extend(rehearsal.fill(hole, None).await?);
            }
            if lacking.len() == before {
                lacking.extend(self.rewrite_in_task(id, file, supply.clone()).await?);
            }
        }
        Ok(lacking)
    }

    /// A task of its own cannot be cancelled in a write, and a stop waits for it.
    async fn rewrite_in_task(
        &self,
        id: LogId,
        file: SegmentFile,
        supply: impl AsyncFn(Offset, LeaderEpoch) -> Supply + 'static,
    ) -> Result<Option<Offset>> {
        // A log has one draft at a time.
        let one_at_a_time = self.compactions.take(1).await;
        self.state.borrow().check_open()?;
        let (done, outcome) = oneshot::channel();
        self.run(Priority::Background, async move |store| {
            let rewrite = async {
                let place = store.place(id, file)?;
                Mend { store, place, supply: &supply, given_up: Vec::new() }.rewrite().await
            };
            let outcome = rewrite.await;
            store.discard_draft(id).await;
            drop(one_at_a_time);
            let _ = done.send(outcome);
            Ok(())
        });
        outcome.await.unwrap_or(Err(Error::Closed))
    }
}

impl<P: Platform, S: AsyncFn(Offset, LeaderEpoch) -> Supply> Mend<'_, P, S> {
    /// Returns the offset for which there was no supply, if the segment stays as it is.
    async fn rewrite(mut self) -> Result<Option<Offset>> {
        let (store, place) = (self.store, self.place);
        let holes = store.surveyed_holes(place)?.ok_or(Error::Changed)?;
        self.check_space().await?;
        self.seal().await?;
        let (merge, name) = store.with_segment(place, |log, segment| {
            let offsets = segment.base..log.state.end_of(segment).offset;
            let appended = (segment.first_append, segment.last_append);
            (Merge { offsets, is_of_several: false, appended }, log.state.name.to_string())
        })?;
        let mut draft = Draft::create(store, place.id, &merge).await?;
        let mut scan = Scan::new(store, place, Point::first(place.file.base));
        scan.expect_bytes(READ_BYTES);
        loop {
            self.check_goes_on()?;
            if let Some(hole) = holes.iter().find(|hole| hole.from.position == scan.at.position) {
                if let Some(lacking) = self.fill(hole, Some(&mut draft)).await? {
                    return Ok(Some(lacking));
                }
                scan.move_to(hole.to);
            } else if let Some((_, batch)) = scan.take().await? {
                draft.push(&batch).await?;
            } else {
                break;
            }
        }
        if scan.at.offset != merge.offsets.end {
            return Err(scan.damage("the segment does not end where the next begins"));
        }
        let segment = draft.finish().await?;
        store.room().await;
        {
            let _locked = store.lock_files(place.id).await?;
            self.check_goes_on()?;
            self.reopen_for_compaction(holes[0].from.offset)?;
            store.stage_rewrite(place.id, segment, merge.offsets.end, Offset(0))?;
        }
        store.settle(place.id).await?;
        for lost in self.given_up {
            let (from, to) = (lost.start.0, lost.end.0);
            tracing::error!(partition = %name, from, to, "gave up damaged records");
        }
        tracing::info!(partition = %name, segment = place.file.base.0, "mended a segment");
        Ok(None)
    }

    fn check_goes_on(&self) -> Result<()> {
        self.store.state.borrow().check_open()?;
        let is_cut = self.store.with_segment(self.place, |log, _| log.cutting)?;
        if is_cut { Err(Error::Changed) } else { Ok(()) }
    }

    /// A draft that ate into the reserve would stop every partition's writes, at each attempt.
    async fn check_space(&self) -> Result<()> {
        let (store, size) = (self.store, self.store.with_segment(self.place, |_, it| it.size)?);
        store.measure_space().await?;
        match store.state.borrow().space.has_headroom(size) {
            true => Ok(()),
            false => Err(Error::DiskFull { path: store.log_dir.clone() }),
        }
    }

    /// Makes it a segment that no append, and no write of an earlier one, will touch.
    async fn seal(&self) -> Result<()> {
        let (store, Place { id, file, .. }) = (self.store, self.place);
        store.room().await;
        self.check_goes_on()?;
        if store.with_segment(self.place, |log, _| log.state.active().base == file.base)? {
            store.stage(&mut store.state.borrow_mut(), id, Change::Roll);
        }
        store.settle(id).await?;
        store.write_out_sealed(id).await
    }

    /// The peer may still have had records that this replica had compacted away.
    fn reopen_for_compaction(&self, from: Offset) -> Result<()> {
        let mut state = self.store.state.borrow_mut();
        if let Some(compacted) = state.log(self.place.id)?.state.compacted.reopened(from) {
            self.store.stage(&mut state, self.place.id, Change::Compacted(Box::new(compacted)));
        }
        Ok(())
    }

    /// Returns the offset for which there was no supply, if any.
    async fn fill(
        &mut self,
        hole: &Hole,
        mut draft: Option<&mut Draft<'_, P>>,
    ) -> Result<Option<Offset>> {
        let (mut next, end) = (hole.from.offset, hole.to.offset);
        while next < end {
            self.check_goes_on()?;
            let batches = self.batches_for(next..end).await?;
            if batches.is_empty() {
                return Ok(Some(next.max(self.store.bounds(self.place.id)?.start)));
            }
            for (batch_end, batch) in batches {
                next = batch_end;
                if let Some(draft) = &mut draft {
                    draft.push(&batch).await?;
                }
            }
        }
        Ok(None)
    }

    /// Batches for the first of `offsets`, each with its end. Empty if there is no supply.
    async fn batches_for(&mut self, offsets: Range<Offset>) -> Result<Vec<(Offset, Bytes)>> {
        let (start, epochs) = (self.store)
            .with_segment(self.place, |log, _| (log.state.start, log.state.epochs.clone()))?;
        let epoch_at = |offset| epochs.epoch_at(offset).ok_or(Error::Changed);
        // Followers learn where epochs begin from batches, so a gap stays within one.
        let gap = |from: Offset, until: Offset| -> Result<_> {
            let epoch = epoch_at(from)?;
            let (_, epoch_end) = epochs.end_of(epoch, offsets.end);
            let end = until.min(offsets.end).min(epoch_end).min(from + MAX_BATCH_OFFSETS);
            Ok((end, empty_batch(from..end, epoch, None)))
        };
        // What lies before the log's start is never read, and no peer would serve it.
        let (mut next, wanted) = (offsets.start, offsets.start.max(start));
        if wanted >= offsets.end {
            return Ok(vec![gap(next, offsets.end)?]);
        }
        let supplied = match (self.supply)(wanted, epoch_at(wanted)?).await {
            Supply::Batches(batches) => batches,
            Supply::Lost { until } if until > wanted => {
                let (end, batch) = gap(next, until)?;
                self.given_up.extend((end > wanted).then_some(wanted..end));
                return Ok(vec![(end, batch)]);
            }
            Supply::Lost { .. } | Supply::Unavailable => return Ok(Vec::new()),
        };
        let mut taken = Vec::new();
        for batch in supplied {
            let Ok(header) = BatchHeader::parse(&batch) else { break };
            let (base, end) = (header.base_offset, header.end_offset());
            if next < base && base <= start {
                taken.push(gap(next, base)?);
                next = taken[taken.len() - 1].0;
            }
            let is_whole = header.size_bytes == batch.len() && end > next && next < offsets.end;
            // The peer's compaction may have joined removed batches across the hole's edges.
            let is_gap_here = header.is_gap()
                && base <= next
                && header.check_crc(&batch).is_ok()
                && epoch_at(next)? == header.leader_epoch;
            taken.push(if is_whole && is_gap_here {
                gap(next, end)?
            } else if is_whole
                && end <= offsets.end
                && check_batch(&header, &batch, next, &epochs).is_ok()
            {
                (end, batch)
            } else {
                break;
            });
            next = taken[taken.len() - 1].0;
        }
        Ok(taken)
    }
}
