//! Group commit. Whatever was staged while one group was being written forms the next: one
//! synced write for all partitions, with no timer.

use chiplog_core::Offset;

use super::Store;
use super::state::State;
use crate::frame::Frame;
use crate::log::LogId;
use crate::{Platform, Result};

const MAX_GROUP_BYTES: u64 = 1 << 20;

struct Group {
    frame: Frame,
    staged_bytes: u64,
    /// How far it takes each log.
    reaches: Vec<(LogId, u64, Offset)>,
}

impl<P: Platform> Store<P> {
    pub(super) async fn commit_groups(&self) -> Result<()> {
        while let Some(group) = self.staged.until(|| self.next_group()).await {
            if !self.journal.fits(&group.frame) {
                self.checkpoint_due.notify();
                self.wait_for(|_| self.journal.fits(&group.frame)).await?;
            }
            let began = self.platform.now();
            self.journal.write(group.frame).await?;
            self.sync_times.borrow_mut().record(self.platform.now() - began);

            let mut state = self.state.borrow_mut();
            if state.is_stopped() {
                break;
            }
            state.staged_bytes -= group.staged_bytes;
            state.last_group_unconfirmed = !group.reaches.is_empty();
            for (id, version, end) in group.reaches {
                let log = state.logs.get_mut(&id).expect("a log goes after its last commit");
                (log.durable_version, log.durable_end) = (version, end);
                if self.has_chores(log) {
                    state.queue_for_chores(id);
                    self.chore_added.notify();
                }
                state.queue_as_durable(id);
            }
            if self.is_checkpoint_due(&state) {
                self.checkpoint_due.notify();
            }
            self.progress.notify();
        }
        Ok(())
    }

    /// `None` to wait, and `Some(None)` to stop.
    fn next_group(&self) -> Option<Option<Group>> {
        let mut state = self.state.borrow_mut();
        if state.is_stopped() {
            return Some(None);
        }
        let mut group = Group { frame: Frame::new(), staged_bytes: 0, reaches: Vec::new() };
        while !self.is_full(&group)
            && let Some(id) = state.to_commit.pop_front()
        {
            state.dequeued(id, |queued| &mut queued.for_commit);
            self.add_to_group(&mut state, id, &mut group);
        }
        let confirm = std::mem::take(&mut state.confirm_last_group) && state.check_open().is_ok();
        (confirm || !group.reaches.is_empty()).then_some(Some(group))
    }

    fn is_full(&self, group: &Group) -> bool {
        group.frame.size_bytes() as u64 >= MAX_GROUP_BYTES.min(self.journal.capacity_bytes / 16)
    }

    /// Adds the log's staged changes in order, up to the first that must wait for a bypass.
    fn add_to_group(&self, state: &mut State, id: LogId, group: &mut Group) {
        let disk_has_room = state.space.setback.is_none();
        // Retention must still find room in the journal afterwards.
        let spare_bytes = self.journal.capacity_bytes / 16;
        let backlog_bytes = self.journal.used_bytes() + state.staged_bytes;
        let all_fit = backlog_bytes + spare_bytes <= self.journal.capacity_bytes;
        let Some(log) = state.logs.get_mut(&id).filter(|log| !log.bypassing) else { return };
        let mut reach = None;
        // Appends that are known to be too few for a bypass.
        let mut small_appends = 0;
        while let Some(next) = log.staged.front()
            && !self.is_full(group)
        {
            if let Some(batch) = next.entry.change.may_bypass() {
                if small_appends == 0 {
                    let run = self.leading_run(log);
                    // With the disk full, the journal is the only room there is.
                    let fits = all_fit || batch.len() as u64 <= spare_bytes;
                    if run.bytes >= self.options.bypass_bytes && (disk_has_room || !fits) {
                        log.bypassing = true;
                        self.start_bypass(id);
                        break;
                    }
                    small_appends = if disk_has_room { run.appends } else { 1 };
                }
                small_appends -= 1;
            }
            group.frame.push(&next.entry);
            group.staged_bytes += next.entry.change.size_bytes() as u64;
            reach = Some((id, next.entry.version, next.end));
            log.staged.pop_front();
        }
        group.reaches.extend(reach);
        if log.staged.is_empty() {
            log.staged.shrink_to(1);
        } else if !log.bypassing {
            state.queue_for_commit(id);
        }
    }
}
