//! Taking records away: from the front, from the back, or all of them.
//!
//! Each is a journaled change, and no file is removed or overwritten until that is durable.

use chiplog_core::Offset;
use chiplog_core::replica::ProducerTable;

use super::Store;
use super::flush::LARGE_WRITE_BYTES;
use super::space::RETRY_AFTER;
use super::state::Changed;
use crate::disk::block_start;
use crate::holes::SegmentBytes;
use crate::journal::{Change, Cut};
use crate::layout::remove_deleted;
use crate::log::{Disposal, Extent, LogId, Point, Retention};
use crate::{Error, Platform, Priority, Result};

/// A truncation journals its segment's index, thinned to this many points.
const MAX_CUT_POINTS: usize = 256;

impl<P: Platform> Store<P> {
    /// Moves the log's start up to `start`, which may lie inside a batch but not past the high
    /// watermark. Returns the start, once that is durable.
    pub async fn trim(&self, id: LogId, start: Offset) -> Result<Offset> {
        let bounds = self.bounds(id)?;
        if start > bounds.high_watermark {
            let (offset, start, end) = (start, bounds.start, bounds.high_watermark);
            return Err(Error::OutOfRange { offset, start, end });
        }
        if start > bounds.durable_end {
            self.settle(id).await?;
        }
        self.begin_trim(id, start).await?;
        self.settle(id).await?;
        Ok(self.bounds(id)?.start)
    }

    /// Drops the segments that `retention` no longer covers. It does not wait for the journal.
    pub async fn enforce(&self, id: LogId, retention: Retention) -> Result<()> {
        let now = self.platform.wall_clock();
        let start = self.state.borrow().log(id)?.state.retained_from(retention, now);
        match start {
            Some(start) => self.begin_trim(id, start).await,
            None => Ok(()),
        }
    }

    async fn begin_trim(&self, id: LogId, start: Offset) -> Result<()> {
        self.wait_for(|state| !state.log(id).is_ok_and(|log| log.cutting)).await?;
        let _locked = self.lock_files(id).await?;
        let mut state = self.state.borrow_mut();
        state.check_open()?;
        let log = state.log(id)?;
        if log.cutting {
            return Err(Error::Changed);
        }
        let start = start.min(log.durable_end).max(log.state.start);
        let drops_active = start == log.state.end && log.state.active().size > 0;
        let moves = start > log.state.start || log.state.place_of(start) > 0;
        if drops_active {
            self.stage(&mut state, id, Change::Roll);
        }
        if drops_active || moves {
            self.stage(&mut state, id, Change::Trim { start });
        }
        Ok(())
    }

    /// Cuts the log so that it ends at `end`, or at the start of the batch that holds it. Returns
    /// the new end, once that is durable. Nothing may be appended until then.
    ///
    /// If compaction may have removed records in favour of those that go, all go: the rest would
    /// not be a copy of anyone's log. Only a cut below the high watermark can do that.
    pub async fn truncate(&self, id: LogId, end: Offset) -> Result<Offset> {
        self.cutting(id, async || {
            let bounds = self.bounds(id)?;
            if end >= bounds.end {
                Ok(None)
            } else if end < bounds.start {
                Ok(Some(Change::Restart { offset: end, producers: Box::default() }))
            } else if end < self.state.borrow().log(id)?.state.compacted.relies_on {
                let producers = Box::new(self.producers_below(id, bounds.start)?);
                Ok(Some(Change::Restart { offset: bounds.start, producers }))
            } else {
                loop {
                    match self.plan_cut(id, end).await {
                        // Its index had to be rebuilt.
                        Err(Error::Changed) => {}
                        cut => return Ok(Some(Change::Truncate(Box::new(cut?)))),
                    }
                }
            }
        })
        .await?;
        Ok(self.bounds(id)?.end)
    }

    /// Drops every record, and goes on from `offset` as if `producers` had written up to there.
    /// Returns once that is durable. Nothing may be appended until then.
    pub async fn restart(
        &self,
        id: LogId,
        offset: Offset,
        producers: Box<ProducerTable>,
    ) -> Result<()> {
        self.room().await;
        self.cutting(id, async || Ok(Some(Change::Restart { offset, producers }))).await
    }

    async fn plan_cut(&self, id: LogId, end: Offset) -> Result<Cut> {
        let mut scan = self.scan_from(id, end).await?;
        let at = match scan.seek(end).await? {
            // Its records before `end` stay a hole, to be mended. Cutting them would make the log
            // shorter than what its replica has vouched for.
            Some(hole) => Point { offset: end, ..hole.to },
            None => scan.at,
        };
        let partial_block = scan.bytes(block_start(at.position)..at.position).await?;
        if let Some(flaw) = scan.flaw.get()
            && self.end_of_damage(id, end + -1).is_none()
        {
            return Err(scan.damage(flaw.what));
        }
        let mut points = self.all_points(scan.place).await?;
        points.retain(|point| point.position < at.position);
        let step = points.len().div_ceil(MAX_CUT_POINTS).max(1);
        Ok(Cut { at, partial_block, index: points.into_iter().step_by(step).collect() })
    }

    /// Runs `plan` on a log that holds still, and makes its change durable.
    async fn cutting(
        &self,
        id: LogId,
        plan: impl AsyncFnOnce() -> Result<Option<Change>>,
    ) -> Result<()> {
        self.wait_for(|state| !state.log(id).is_ok_and(|log| log.cutting)).await?;
        self.state.borrow_mut().log_mut(id)?.cutting = true;
        let cut = async {
            self.settle(id).await?;
            let Some(change) = plan().await? else { return Ok(()) };
            {
                let _locked = self.lock_files(id).await?;
                let mut state = self.state.borrow_mut();
                state.check_open()?;
                self.stage(&mut state, id, change);
                let log = state.logs.get_mut(&id).expect("its files are locked");
                log.durable_end = log.durable_end.min(log.state.end);
                log.generation += 1;
                log.cuts += 1;
                log.resume_at = None;
                log.cache.clear();
                log.forget_holes();
            }
            self.settle(id).await
        };
        let outcome = cut.await;
        if let Some(log) = self.state.borrow_mut().logs.get_mut(&id) {
            log.cutting = false;
        }
        self.progress.notify();
        outcome
    }

    /// Returns once the log is gone for good, and another may take its directory's name.
    pub async fn remove(&self, id: LogId, disposal: Disposal) -> Result<()> {
        self.cutting(id, async || {
            if disposal == Disposal::SetAside {
                let locked = self.lock_files(id).await?;
                for flush in locked.with_log(|log| log.state.plan_flushes(Extent::Exact)) {
                    locked.write(&flush, LARGE_WRITE_BYTES).await?;
                }
                locked.sync().await?;
            }
            Ok(Some(Change::Remove(disposal)))
        })
        .await?;
        self.finish_removal(id, disposal).await.inspect_err(|error| self.fail(error.clone()))
    }

    /// Completes the removals that a crash interrupted.
    pub(super) async fn finish_removals(&self) -> Result<()> {
        let removed: Vec<_> = {
            let state = self.state.borrow();
            state.logs.iter().filter_map(|(id, log)| Some((*id, log.state.disposal?))).collect()
        };
        for (id, disposal) in removed {
            self.finish_removal(id, disposal).await?;
        }
        Ok(())
    }

    async fn finish_removal(&self, id: LogId, disposal: Disposal) -> Result<()> {
        let locked = self.lock_files(id).await?;
        let moved = loop {
            match locked.give_up_directory(disposal).await {
                Err(error) if error.is_passing() => self.platform.sleep(RETRY_AFTER).await,
                moved => break moved?,
            }
        };
        let mut state = self.state.borrow_mut();
        state.logs.remove(&id);
        let (from, since) = (self.journal.head(), self.platform.now());
        state.to_checkpoint.push_back(Changed { id, from, since });

        match (moved, disposal) {
            (None, _) => {}
            (Some(path), Disposal::SetAside) => {
                tracing::warn!(
                    "no topic owns the data that is now in {path:?}: delete it if unwanted"
                );
            }
            (Some(path), Disposal::Delete) => self.run(Priority::Background, async move |store| {
                let _one_at_a_time = store.deletions.take(1).await;
                // A stop does not wait for this: the next start removes what is left.
                if store.state.borrow().check_open().is_ok() {
                    remove_deleted(store.platform.disk(), &path).await;
                }
                store.state.borrow_mut().space.is_stale = true;
                Ok(())
            }),
        }
        Ok(())
    }
}
