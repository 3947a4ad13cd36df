//! Whether there is room for another append: in the journal, in memory and on the disk.

use std::pin::pin;
use std::time::Duration;

use futures::future::select;

use super::Store;
use super::state::State;
use crate::disk::Disk;
use crate::error::Context;
use crate::{Error, Platform, Result};

/// How soon a write that found no space is tried again.
pub(super) const RETRY_AFTER: Duration = Duration::from_millis(100);
const TICK: Duration = Duration::from_millis(200);
const NEVER_SPARE_BYTES: u64 = 1 << 30;
/// Between ticks, while nothing is written.
const REST: Duration = Duration::from_millis(800);
/// Others may fill the disk, or empty it.
const MEASURE_EVERY: Duration = Duration::from_secs(30);

#[derive(Default)]
pub(super) struct Space {
    /// What appends may still take. Measured each tick, and counted down in between.
    headroom_bytes: u64,
    used_percent: u8,
    measured_at: Duration,
    /// The measurement is out of date.
    pub(super) is_stale: bool,
    refusing: bool,
    /// The log has said that the disk is full, and it has had no room since.
    has_warned: bool,
    /// Why a write in the background failed and is waiting to be tried again.
    pub(super) setback: Option<Error>,
}

impl Space {
    /// Reserves space before offsets are given out, so that a refusal is always clean.
    pub(super) fn take(&mut self, bytes: u64) -> bool {
        self.is_stale = true;
        self.refusing = self.ran_out() || bytes > self.headroom_bytes;
        if !self.refusing {
            self.headroom_bytes -= bytes;
        }
        !self.refusing
    }

    /// For what can do without. It is refused long before the disk is full.
    pub(super) fn take_spare(&mut self, bytes: u64) -> bool {
        let has_spare = self.has_headroom(bytes + NEVER_SPARE_BYTES);
        self.headroom_bytes -= if has_spare { bytes } else { 0 };
        has_spare
    }

    pub(super) fn has_headroom(&self, bytes: u64) -> bool {
        bytes <= self.headroom_bytes
    }

    fn ran_out(&self) -> bool {
        matches!(self.setback, Some(Error::DiskFull { .. }))
    }
}

/// Lets the others on when it is dropped.
struct Place<'a, P: Platform>(&'a Store<P>);

impl<P: Platform> Drop for Place<'_, P> {
    fn drop(&mut self) {
        self.0.first_in_line.update(|count| count - 1);
        self.0.progress.notify();
    }
}

impl<P: Platform> Store<P> {
    pub(super) fn usable_journal_bytes(&self) -> u64 {
        self.journal.capacity_bytes.min(self.options.replay_bytes)
    }

    /// Whether any append would be refused for want of space. Asking has that measured again.
    pub fn is_disk_full(&self) -> bool {
        let space = &mut self.state.borrow_mut().space;
        space.is_stale = true;
        space.headroom_bytes == 0 || space.ran_out()
    }

    /// Of its file system. `None` once the store has stopped.
    pub fn disk_percent(&self) -> Option<u8> {
        let state = self.state.borrow();
        (!state.is_stopped()).then_some(state.space.used_percent)
    }

    pub fn has_room_now(&self) -> bool {
        self.first_in_line.get() == 0 && self.has_room(&self.state.borrow())
    }

    /// Waits until an append would be taken within the budgets, or refused.
    pub async fn room(&self) {
        if !self.has_room_now() {
            self.checkpoint_due.notify();
            self.progress.until_true(|| self.has_room_now()).await;
        }
    }

    /// Ahead of every caller of [`Store::room`]: a follower that its leader waits for must not
    /// share the room with any number of producers.
    pub async fn room_first(&self) {
        if !self.has_room(&self.state.borrow()) {
            self.first_in_line.update(|count| count + 1);
            let _place = Place(self);
            self.checkpoint_due.notify();
            self.progress.until_true(|| self.has_room(&self.state.borrow())).await;
        }
    }

    pub(super) fn has_room(&self, state: &State) -> bool {
        // The last eighth of the journal is for retention, which must work on a full disk.
        let journal_limit = self.usable_journal_bytes() / 8 * 7;
        let within_budgets = self.journal.used_bytes() + state.staged_bytes < journal_limit
            && state.flushable_bytes < self.options.unwritten_bytes
            // A batch that a checkpoint has written stays in memory until its commit.
            && state.staged_bytes < self.options.unwritten_bytes / 4;
        within_budgets || state.space.ran_out() || state.check_open().is_err()
    }

    /// Returns whether the work succeeded, or an error that is final.
    pub(super) fn ride_out(&self, outcome: Result<()>) -> Result<bool> {
        match outcome {
            Ok(()) => Ok(true),
            Err(error) if error.is_passing() => {
                if self.state.borrow_mut().space.setback.replace(error.clone()).is_none() {
                    tracing::warn!("{error}");
                }
                self.checkpoint_due.notify();
                self.progress.notify();
                Ok(false)
            }
            Err(error) => Err(error),
        }
    }

    /// A setback is over once checkpoints have got everything through.
    pub(super) fn end_setback(&self) {
        let mut state = self.state.borrow_mut();
        let caught_up = state.to_checkpoint.is_empty() || !state.space.ran_out();
        if caught_up && state.space.setback.take().is_some() {
            tracing::info!("writes to {:?} succeed again", self.log_dir);
        }
    }

    pub(super) async fn measure_space(&self) -> Result<()> {
        self.state.borrow_mut().space.is_stale = false;
        let capacity = self.platform.disk().capacity(&self.log_dir).await;
        let capacity = capacity.doing("measure the free space of", &self.log_dir)?;
        let mut state = self.state.borrow_mut();
        (state.space.used_percent, state.space.measured_at) =
            (capacity.used_percent(), self.platform.now());
        let promised = self.options.reserve_bytes + state.flushable_bytes;
        let headroom_bytes = capacity.free_bytes.saturating_sub(promised);
        let is_full = headroom_bytes == 0;
        if !std::mem::replace(&mut state.space.has_warned, is_full) && is_full {
            tracing::warn!("{}", Error::DiskFull { path: self.log_dir.clone() });
        }
        state.space.headroom_bytes = headroom_bytes;
        Ok(())
    }

    /// Does the little that depends on time passing.
    pub(super) async fn keep_time(self) {
        let mut last_head = self.journal.head();
        while !self.state.borrow().is_stopped() {
            let is_astir = || {
                let state = self.state.borrow();
                let has_work = state.staged_bytes > 0 || state.last_group_unconfirmed;
                has_work || state.space.is_stale || state.space.refusing || state.is_stopped()
            };
            select(pin!(self.staged.until_true(is_astir)), pin!(self.platform.sleep(REST))).await;
            self.platform.sleep(TICK).await;
            self.reads_ahead.borrow_mut().expire(self.platform.now());
            let measure = {
                let mut state = self.state.borrow_mut();
                // Recovery cannot tell a last frame that rotted from one that a crash tore, so a
                // journal that falls quiet gets an empty frame to follow the last real one.
                let quiet = std::mem::replace(&mut last_head, self.journal.head()) == last_head;
                if quiet && state.last_group_unconfirmed {
                    state.confirm_last_group = true;
                    self.staged.notify();
                }
                if self.is_checkpoint_due(&state) {
                    self.checkpoint_due.notify();
                }
                let is_old = self.platform.now() >= state.space.measured_at + MEASURE_EVERY;
                state.space.is_stale || state.space.refusing || is_old
            };
            if measure && let Err(error) = self.measure_space().await {
                self.fail(error);
            }
        }
    }
}
