//! Checkpoints, which free the journal.
//!
//! They roll: each takes a slice of the logs that have waited longest, and saves each as it is at
//! that moment. The order is always segments synced, directories synced, manifest synced, and only
//! then the journal freed. All of a slice's files are written before any is synced, so that they
//! share one commit of the file system's own journal.

use std::time::Duration;

use bytes::Bytes;
use futures::{StreamExt, stream};

use super::Store;
use super::flush::{LARGE_WRITE_BYTES, SMALL_WRITE_BYTES};
use super::space::RETRY_AFTER;
use super::state::{Changed, Phase, State};
use crate::log::{Extent, LogId};
use crate::manifest::{Checkpoint, Manifest, Mark};
use crate::{Error, Platform, Result};

const MAX_SLICE_LOGS: usize = 256;
/// Bounds the replay after a crash of a quiet broker, and how far segments trail.
const MAX_AGE: Duration = Duration::from_secs(30);
/// Checkpoints begin when the journal or the memory for unwritten bytes is this full...
const START_AT: f64 = 0.55;
/// ...and use small writes until it is this full.
const HURRY_AT: f64 = 0.7;
/// A commit queues behind a checkpoint's calls, so there are no more in flight than it takes to
/// keep up: one at first, and twice as many for each step by which the fullness rises.
const DOUBLING_STEP: f64 = 0.05;
const MAX_CALLS: usize = 16;
/// About what one log's checkpoint takes, at one call at a time.
const TIME_FOR_A_LOG: Duration = Duration::from_millis(1);
/// Below this fullness, too little has come to tell how fast it rises.
const FORESEE_FROM: f64 = 0.1;

/// The journal is freed only as far as its oldest unsaved change. When thousands of logs begin to
/// change together, all of them must be saved before anything is freed, so that has to begin early.
fn is_running_late(waiting_logs: usize, fullness: f64, filling_for: Duration) -> bool {
    fullness >= FORESEE_FROM
        && TIME_FOR_A_LOG * waiting_logs as u32
            >= filling_for.mul_f64((HURRY_AT - fullness).max(0.0) / fullness)
}

fn calls_at(fullness: f64) -> usize {
    let steps = ((fullness - START_AT) / DOUBLING_STEP) as u32;
    1 << steps.min(MAX_CALLS.ilog2())
}

impl<P: Platform> Store<P> {
    fn fullness(&self, state: &State) -> f64 {
        let journal = self.journal.used_bytes() as f64 / self.usable_journal_bytes() as f64;
        journal.max(state.flushable_bytes as f64 / self.options.unwritten_bytes as f64)
    }

    pub(super) fn is_checkpoint_due(&self, state: &State) -> bool {
        let is_due = |oldest: &Changed| {
            let (fullness, age) = (self.fullness(state), self.platform.now() - oldest.since);
            fullness >= START_AT
                || age >= MAX_AGE
                || is_running_late(state.to_checkpoint.len(), fullness, age)
        };
        self.journal.used_bytes() as f64 >= START_AT * self.usable_journal_bytes() as f64
            || state.space.setback.is_some()
            || state.to_checkpoint.front().is_some_and(is_due)
    }

    /// A store that is closing goes flat out, as a full one does.
    fn urgency(&self) -> f64 {
        let state = self.state.borrow();
        if state.check_open().is_ok() { self.fullness(&state) } else { 1.0 }
    }

    pub(super) fn is_hurried(&self) -> bool {
        self.urgency() >= HURRY_AT
    }

    pub(super) async fn keep_checkpointing(&self, mut manifest: Manifest<P>) -> Result<()> {
        let is_running = |state: &State| matches!(state.phase, Phase::Open | Phase::Draining);
        loop {
            let due = |state: &State| !is_running(state) || self.is_checkpoint_due(state);
            self.checkpoint_due.until_true(|| due(&self.state.borrow())).await;
            if !is_running(&self.state.borrow()) {
                break;
            }
            if self.ride_out(self.checkpoint(&mut manifest, Extent::Blocks).await)? {
                self.end_setback();
            } else {
                self.platform.sleep(RETRY_AFTER).await;
            }
        }
        let Phase::Closing(extent) = self.state.borrow().phase else { return Ok(()) };
        let closed = self.checkpoint_everything(&mut manifest, extent).await;
        self.enter(Phase::Stopped(closed.err().unwrap_or(Error::Closed)));
        Ok(())
    }

    async fn checkpoint_everything(
        &self,
        manifest: &mut Manifest<P>,
        extent: Extent,
    ) -> Result<()> {
        if extent == Extent::Exact {
            let mut state = self.state.borrow_mut();
            let inexact = state.logs.iter().filter(|(_, log)| !log.state.active().exact);
            for id in inexact.map(|(id, _)| *id).collect::<Vec<_>>() {
                state.queue_for_checkpoint(id, self.journal.head(), self.platform.now());
            }
        }
        while !self.state.borrow().is_stopped() {
            self.checkpoint(manifest, extent).await?;
            if self.state.borrow().to_checkpoint.is_empty() {
                break;
            }
        }
        self.sweep_replaced().await
    }

    async fn checkpoint(&self, manifest: &mut Manifest<P>, extent: Extent) -> Result<()> {
        let slice = self.take_slice();
        let ids: Vec<_> = slice.iter().map(|changed| changed.id).collect();
        if let Err(error) = self.save(manifest, &ids, extent).await {
            self.put_back(slice);
            return Err(error);
        }
        manifest.fold_if_outdated().await
    }

    fn take_slice(&self) -> Vec<Changed> {
        let mut state = self.state.borrow_mut();
        // Few enough that their files are still open for the second pass.
        let most = MAX_SLICE_LOGS.min(self.options.open_files.div_ceil(2));
        let count = state.to_checkpoint.len().min(most);
        // Their flags stay set until each is captured, since that covers any change till then.
        state.to_checkpoint.drain(..count).collect()
    }

    fn put_back(&self, slice: Vec<Changed>) {
        let mut state = self.state.borrow_mut();
        let ids: rustc_hash::FxHashSet<_> = slice.iter().map(|changed| changed.id).collect();
        state.to_checkpoint.retain(|changed| !ids.contains(&changed.id));
        for changed in slice.into_iter().rev() {
            if let Some(log) = state.logs.get_mut(&changed.id) {
                log.queued.for_checkpoint = true;
            }
            state.to_checkpoint.push_front(changed);
        }
    }

    async fn save(&self, manifest: &mut Manifest<P>, ids: &[LogId], extent: Extent) -> Result<()> {
        let logs = self.for_each(ids, async |id| Ok((id, self.capture(id, extent).await?))).await?;
        self.for_each(ids, async |id| match self.lock_files(id).await {
            Err(Error::Removed) => Ok(()),
            locked => locked?.sync().await,
        })
        .await?;
        self.sync_log_dir(ids).await?;

        let mark = {
            let state = self.state.borrow();
            if let Phase::Stopped(why) = &state.phase {
                return Err(why.clone());
            }
            let (head, oldest) = (self.journal.head(), state.to_checkpoint.front());
            Mark {
                replay_from: oldest.map_or(head, |changed| changed.from),
                durable_position: head.position,
                next_log: state.next_log,
                clean: oldest.is_none() && extent == Extent::Exact,
            }
        };
        manifest.append(&Checkpoint { logs, mark }).await?;
        self.journal.free_up_to(mark.replay_from);
        let mut state = self.state.borrow_mut();
        for id in ids {
            if state.log_mut(*id).is_ok_and(|log| log.extra_files.note_checkpoint()) {
                state.queue_for_chores(*id);
                self.chore_added.notify();
            }
        }
        self.progress.notify();
        Ok(())
    }

    /// Flushes a log, and returns the state that its files will match once they are synced.
    async fn capture(&self, id: LogId, extent: Extent) -> Result<Option<Bytes>> {
        let locked = match self.lock_files(id).await {
            Err(Error::Removed) => return Ok(None),
            locked => locked?,
        };
        let (flushes, mut captured) = locked.with_log(|log| {
            log.queued.for_checkpoint = false;
            let mut captured = log.state.clone();
            captured.needs_sweep |= log.extra_files.note_capture(captured.version);
            (log.state.plan_flushes(extent), captured)
        });
        for flush in &flushes {
            let piece_bytes = if self.is_hurried() { LARGE_WRITE_BYTES } else { SMALL_WRITE_BYTES };
            locked.write(flush, piece_bytes).await?;
            captured.segment_mut(flush.file.base).expect("planned from this state").flushed(flush);
        }
        Ok(Some(captured.encode()))
    }

    /// Lets every call that it began finish, since a write must not outlive its lock.
    async fn for_each<T>(
        &self,
        ids: &[LogId],
        work: impl AsyncFn(LogId) -> Result<T>,
    ) -> Result<Vec<T>> {
        let mut done = Vec::with_capacity(ids.len());
        while done.len() < ids.len() {
            let calls = calls_at(self.urgency());
            let next = stream::iter(ids[done.len()..].iter().take(4 * calls));
            let results: Vec<_> = next.map(|id| work(*id)).buffer_unordered(calls).collect().await;
            for result in results {
                done.push(result?);
            }
            self.platform.yield_if_needed().await;
        }
        Ok(done)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn calls_in_flight_double_as_the_journal_fills() {
        let calls = [0.0, 0.56, 0.61, 0.66, 0.71, 0.76, 1.0, 9.0].map(calls_at);
        assert_eq!(calls, [1, 1, 2, 4, 8, 16, 16, 16]);
    }

    #[test]
    fn checkpoints_begin_early_only_if_the_waiting_logs_could_not_be_saved_in_time() {
        let seconds = Duration::from_secs;
        assert!(is_running_late(10_000, 0.2, seconds(3)));
        assert!(!is_running_late(1_000, 0.2, seconds(3)), "few logs");
        assert!(!is_running_late(10_000, 0.2, seconds(20)), "a slow load");
        assert!(!is_running_late(10_000, 0.0, seconds(0)), "a burst into an empty journal");
    }
}
