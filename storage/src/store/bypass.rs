//! Large appends, written once instead of twice.
//!
//! The segment is written and synced first. Then one small entry takes the place of the whole run
//! in the log's staged changes, and joins a later group. Only this log waits meanwhile.

use std::ops::{Range, RangeInclusive};

use bytes::Bytes;
use chiplog_core::batch::HEADER_BYTES;

use super::Store;
use super::flush::LARGE_WRITE_BYTES;
use super::space::RETRY_AFTER;
use super::state::{Log, Staged};
use crate::disk::BLOCK;
use crate::journal::Change;
use crate::log::{Extent, LogId};
use crate::{Platform, Priority, Result};

/// So that the first acks of a long run do not wait for its last bytes.
const MAX_RUN_BYTES: usize = 4 << 20;
/// A write into reserved space takes less CPU time than one that lengthens its file.
const RESERVE_STEP_BYTES: RangeInclusive<u64> = 1 << 20..=16 << 20;

/// The appends at the front of a log's staged changes.
#[derive(Default)]
pub(super) struct Run {
    pub(super) appends: usize,
    pub(super) bytes: usize,
}

impl<P: Platform> Store<P> {
    pub(super) fn leading_run(&self, log: &Log) -> Run {
        // Their headers must fit a group.
        let max_appends = (self.journal.capacity_bytes as usize / 16 / HEADER_BYTES).min(8192);
        let mut run = Run::default();
        for staged in log.staged.iter().take(max_appends) {
            match staged.entry.change.may_bypass() {
                Some(batch) if run.bytes < MAX_RUN_BYTES => run.bytes += batch.len(),
                _ => break,
            }
            run.appends += 1;
        }
        run
    }

    pub(super) fn start_bypass(&self, id: LogId) {
        self.run(Priority::Live, async move |store| {
            if !store.ride_out(store.bypass(id).await)? {
                store.platform.sleep(RETRY_AFTER).await;
            }
            let mut state = store.state.borrow_mut();
            state.logs.get_mut(&id).expect("a log goes after its last commit").bypassing = false;
            state.queue_for_commit(id);
            store.staged.notify();
            Ok(())
        });
    }

    async fn bypass(&self, id: LogId) -> Result<()> {
        let _slot = self.bypasses.take(1).await;
        let locked = self.lock_files(id).await?;
        // Chosen only now, to take in all that arrived during the wait.
        let (appends, flush) = locked.with_log(|log| {
            let appends = self.leading_run(log).appends;
            let last = &log.staged[appends - 1];
            let segment = log.state.segment(last.segment).expect("only durable segments go");
            (appends, segment.plan_flush(Extent::Records { up_to: last.position }))
        });
        if let Some(flush) = flush {
            if let Some(length) =
                length_to_reserve(flush.position..flush.position + flush.bytes.len())
                && self.state.borrow_mut().space.take_spare(length - flush.position)
            {
                locked.open_to_write(flush.file, flush.position).await?.allocate(length).await?;
            }
            locked.write(&flush, LARGE_WRITE_BYTES).await?;
        }
        locked.sync().await?;
        self.sync_log_dir(&[id]).await?;

        let (placed_bytes, run_bytes) = locked.with_log(|log| {
            let run: Vec<_> = log.staged.drain(..appends).collect();
            let run_bytes: usize = run.iter().map(|staged| staged.entry.change.size_bytes()).sum();
            let placed = placed(run);
            let placed_bytes = placed.entry.change.size_bytes();
            log.staged.push_front(placed);
            (placed_bytes, run_bytes)
        });
        self.state.borrow_mut().staged_bytes -= (run_bytes - placed_bytes) as u64;
        Ok(())
    }
}

/// A file grows in steps of at most half its size. Sealing it, or a stop, cuts the rest off.
fn length_to_reserve(write: Range<u64>) -> Option<u64> {
    let step = (1 << (write.end / 2).checked_ilog2()?).min(*RESERVE_STEP_BYTES.end());
    let takes_a_step = RESERVE_STEP_BYTES.contains(&step) && write.start / step < write.end / step;
    takes_a_step.then(|| (write.end / step + 1) * step)
}

/// The entry that stands for `run`, which is at least a block long.
fn placed(mut run: Vec<Staged>) -> Staged {
    let appends: Vec<_> = run
        .iter()
        .map(|staged| match &staged.entry.change {
            Change::Append { stamp, batch } => (*stamp, &batch[..]),
            _ => unreachable!("a run holds only appends"),
        })
        .collect();
    let headers: Vec<_> = appends.iter().map(|(_, batch)| &batch[..HEADER_BYTES]).collect();

    let mut missing = (run[run.len() - 1].position % BLOCK) as usize;
    let mut ends = Vec::new();
    for (_, batch) in appends.iter().rev() {
        let taken = missing.min(batch.len());
        ends.push(&batch[batch.len() - taken..]);
        missing -= taken;
    }
    assert_eq!(missing, 0, "the partial block lies within the run");
    ends.reverse();

    let change = Change::Placed {
        stamp: appends[0].0,
        headers: Bytes::from(headers.concat()),
        partial_block: Bytes::from(ends.concat()),
    };
    let mut last = run.pop().expect("a run is not empty");
    last.entry.change = change;
    last
}
