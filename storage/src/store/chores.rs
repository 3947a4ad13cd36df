//! Background work on single logs: writing behind a busy one, and removing dropped segments.

use super::Store;
use super::flush::{LARGE_WRITE_BYTES, SMALL_WRITE_BYTES};
use super::space::RETRY_AFTER;
use super::state::Log;
use crate::log::{Arrival, Extent, LogId};
use crate::{Error, Platform, Result};

impl Log {
    pub(super) fn may_sweep(&self) -> bool {
        self.state.needs_sweep
            && self.state.disposal.is_none()
            && self.state.arrival != Arrival::Copying
            && self.durable_version >= self.dropped_at_version
    }
}

impl<P: Platform> Store<P> {
    /// A busy log is written as it goes, so that its checkpoint finds little left to do.
    fn should_write_behind(&self, log: &Log) -> bool {
        !log.bypassing && log.state.flushable_bytes() >= 2 * self.options.bypass_bytes as u64
    }

    pub(super) fn has_chores(&self, log: &Log) -> bool {
        log.may_sweep() || self.should_write_behind(log)
    }

    pub(super) async fn do_chores(&self) -> Result<()> {
        let next = || {
            let mut state = self.state.borrow_mut();
            if state.is_stopped() { Some(None) } else { state.chores.pop_front().map(Some) }
        };
        while let Some(id) = self.chore_added.until(next).await {
            self.state.borrow_mut().dequeued(id, |queued| &mut queued.for_chores);
            if !self.ride_out(self.tend(id).await)? {
                self.state.borrow_mut().queue_for_chores(id);
                self.platform.sleep(RETRY_AFTER).await;
            }
            self.platform.yield_if_needed().await;
        }
        Ok(())
    }

    /// After the last checkpoint, so that other people's tools find each record once.
    pub(super) async fn sweep_replaced(&self) -> Result<()> {
        let ids: Vec<_> = {
            let state = self.state.borrow();
            let logs = state.logs.iter().filter(|(_, log)| log.extra_files.has_replaced());
            logs.map(|(id, _)| *id).collect()
        };
        for id in ids {
            match self.lock_files(id).await {
                Err(Error::Removed) => {}
                locked => locked?.sweep().await?,
            }
        }
        Ok(())
    }

    async fn tend(&self, id: LogId) -> Result<()> {
        let locked = match self.lock_files(id).await {
            Err(Error::Removed) => return Ok(()),
            locked => locked?,
        };
        locked.sweep().await?;
        // On a full disk, failed writes would only hold up the sweeps that make room.
        let disk_has_room = self.state.borrow().space.setback.is_none();
        if disk_has_room && locked.with_log(|log| self.should_write_behind(log)) {
            let piece_bytes = if self.is_hurried() { LARGE_WRITE_BYTES } else { SMALL_WRITE_BYTES };
            for flush in locked.with_log(|log| log.state.plan_flushes(Extent::Blocks)) {
                locked.write(&flush, piece_bytes).await?;
            }
        }
        Ok(())
    }
}
