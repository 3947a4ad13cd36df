//! Compaction: keeps the last record of each key. `docs/compaction.md` has the rules.
//!
//! 1. `log/compaction.rs` says whether a pass is due.
//! 2. `pass` learns the `keys` of what is new, as many as fit. The rest wait for another pass.
//! 3. It cleans the segments, oldest first, each few into one `draft`.
//! 4. One journal entry puts a synced draft in their place. The log is whole before and after, so
//!    a pass may end anywhere. The old files are swept away after a checkpoint (`extra_files`).

mod draft;
mod extra_files;
mod keys;
mod pass;

use chiplog_core::Offset;
use futures::channel::oneshot;

pub(super) use self::draft::Draft;
pub(super) use self::extra_files::ExtraFiles;

use self::pass::Pass;
use super::Store;
use crate::journal::Change;
use crate::log::{CompactionPolicy, LogId, Plan};
use crate::{Error, Platform, Priority, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Compacting {
    NotDue,
    Finished,
    /// There were more keys than fit, so the next pass is due at once.
    Unfinished,
}

impl<P: Platform> Store<P> {
    /// On disk, no key has two records below this.
    pub fn compacted_to(&self, id: LogId) -> Result<Offset> {
        Ok(self.state.borrow().log(id)?.state.compacted.up_to)
    }

    /// Whether it may once have been longer, and compacted further, than it is now.
    pub fn is_set_back(&self, id: LogId) -> Result<bool> {
        Ok(self.state.borrow().log(id)?.state.is_set_back)
    }

    /// Makes one pass, if one is due. It ends with [`Error::Changed`] if the log is cut, a segment
    /// that it needs is dropped, or `is_wanted` turns false.
    pub async fn compact(
        &self,
        id: LogId,
        policy: CompactionPolicy,
        is_wanted: impl Fn() -> bool + 'static,
    ) -> Result<Compacting> {
        let one_at_a_time = self.compactions.take(1).await;
        let Some((plan, generation)) = self.plan_pass(id, &policy)? else {
            return Ok(Compacting::NotDue);
        };
        let (done, outcome) = oneshot::channel();
        // A task of its own cannot be cancelled in a write, and a stop waits for it.
        self.run(Priority::Background, async move |store| {
            let outcome = Pass::new(store, id, generation, policy, plan, &is_wanted).run().await;
            store.discard_draft(id).await;
            drop(one_at_a_time);
            let _ = done.send(outcome);
            Ok(())
        });
        outcome.await.unwrap_or(Err(Error::Closed))
    }

    fn plan_pass(&self, id: LogId, policy: &CompactionPolicy) -> Result<Option<(Plan, u64)>> {
        let (mut state, now) = (self.state.borrow_mut(), self.platform.wall_clock());
        state.check_open()?;
        if state.log(id)?.cutting {
            return Err(Error::Changed);
        }
        if state.log(id)?.state.is_overdue(policy.settings, now) && self.has_room(&state) {
            self.stage(&mut state, id, Change::Roll);
        }
        let log = state.log(id)?;
        let stable_end = log.state.stable_end().min(log.durable_end);
        Ok(log.state.plan_compaction(policy, stable_end, now).map(|plan| (plan, log.generation)))
    }
}
