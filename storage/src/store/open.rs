//! Starting and stopping a store.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use super::directory::OpenFiles;
use super::lookup::LoadedIndexes;
use super::state::{Phase, State};
use super::{Options, Shared, Store};
use crate::disk::{BLOCK, File, Open};
use crate::frame::Frame;
use crate::journal::Journal;
use crate::log::{Extent, LogState};
use crate::manifest::Manifest;
use crate::recovery::Recovered;
use crate::{Error, Lane, Platform, Priority, Result, Signal, Slots};

const BYPASSES_IN_FLIGHT: usize = 32;
/// They mostly wait for peers. Only one writes at a time.
const MENDS_IN_FLIGHT: usize = 4;
/// Caps what readers that are far behind can put between a commit and the disk.
const READ_BYTES_IN_FLIGHT: usize = 4 << 20;

impl<P: Platform> Store<P> {
    /// Recovers the lane. Everything that the store then holds is durable.
    pub async fn open(platform: P, lane: &Lane, options: Options) -> Result<Self> {
        let mut recovered = Recovered::read(platform.disk(), lane).await?;
        if let Some(damage) = recovered.damage.take() {
            return Err(damage);
        }
        if !recovered.was_clean() {
            tracing::warn!(
                "the last stop was not orderly: replayed {:?} up to byte {}, and dropped any write that was unfinished there",
                lane.journal_path(),
                recovered.head.position % lane.journal_bytes
            );
        }
        let store = Self::resume(platform, lane, options, recovered).await?;
        store.run(Priority::Background, async |store| {
            store.journal.fill(|| store.state.borrow().check_open().is_ok()).await
        });
        Ok(store)
    }

    pub(crate) async fn resume(
        platform: P,
        lane: &Lane,
        options: Options,
        recovered: Recovered,
    ) -> Result<Self> {
        assert!(options.bypass_bytes as u64 >= BLOCK, "a run must cover its partial block");
        let disk = platform.disk();
        let journal = File::open(disk, lane.journal_path(), Open::SyncedWrites).await?;
        let manifest = File::open(disk, lane.manifest_path(), Open::Existing).await?;
        // After a crash of the process alone, what was just read may not be durable yet.
        journal.sync().await?;
        manifest.sync().await?;

        let live = recovered.manifest.mark.replay_from..recovered.head;
        let manifest =
            Manifest::new(platform.clone(), manifest, lane.manifest_salt, &recovered.manifest);
        let (salt, generation) = (lane.journal_salt, platform.random());
        let store = Self(Rc::new(Shared {
            log_dir: lane.log_dir.clone(),
            options,
            was_clean: recovered.was_clean(),
            journal: Journal::new(journal, salt, generation, lane.journal_bytes, live),
            state: RefCell::new(State::recovered(recovered, platform.now())),
            open_files: RefCell::new(OpenFiles::new(options.open_files)),
            indexes: RefCell::new(LoadedIndexes::new()),
            reads_ahead: RefCell::default(),
            sync_times: Default::default(),
            bypasses: Slots::new(BYPASSES_IN_FLIGHT),
            disk_reads: Slots::new(READ_BYTES_IN_FLIGHT),
            compactions: Slots::new(1),
            surveys: Slots::new(1),
            mends: Slots::new(MENDS_IN_FLIGHT),
            deletions: Slots::new(1),
            inflations: Slots::new(1),
            running_tasks: Cell::new(0),
            first_in_line: Cell::new(0),
            staged: Signal::default(),
            checkpoint_due: Signal::default(),
            chore_added: Signal::default(),
            damage_met: Signal::default(),
            progress: Signal::default(),
            platform,
        }));
        // It ends the clean stop, and confirms the last group before the crash.
        if store.journal.fits(&Frame::new()) {
            store.journal.write(Frame::new()).await?;
        }
        store.measure_space().await?;
        store.finish_removals().await?;

        store.run(Priority::Live, async |store| store.commit_groups().await);
        store.run(Priority::Background, async |store| store.keep_checkpointing(manifest).await);
        store.run(Priority::Background, async |store| store.do_chores().await);
        store.platform.spawn(Priority::Live, store.clone().keep_time());
        Ok(store)
    }

    /// Spawns a task whose failure is the store's.
    pub(super) fn run(
        &self,
        priority: Priority,
        task: impl AsyncFnOnce(&Self) -> Result<()> + 'static,
    ) {
        let store = self.clone();
        self.running_tasks.set(self.running_tasks.get() + 1);
        self.platform.spawn(priority, async move {
            if let Err(error) = task(&store).await {
                store.fail(error);
            }
            store.running_tasks.set(store.running_tasks.get() - 1);
            if store.state.borrow().is_stopped() {
                store.progress.notify();
            }
        });
    }

    /// Commits what is staged and checkpoints every log, so that the segments hold everything.
    /// On a full disk that fails, and the rest stays safe in the journal.
    pub async fn close(&self) -> Result<()> {
        self.close_to(Extent::Exact).await
    }

    async fn close_to(&self, extent: Extent) -> Result<()> {
        self.enter(Phase::Draining);
        self.wait_for(|state| state.staged_bytes == 0 || state.space.setback.is_some()).await?;
        // The last checkpoint trims files, which it may do only if every truncation is durable.
        let stuck = {
            let state = self.state.borrow();
            state.space.setback.clone().filter(|_| state.staged_bytes > 0)
        };
        self.enter(stuck.map_or(Phase::Closing(extent), Phase::Stopped));
        let stopped = self.wait_for(|_| false).await;
        self.progress.until_true(|| self.running_tasks.get() == 0).await;
        match stopped {
            Err(Error::Closed) => Ok(()),
            stopped => stopped,
        }
    }

    pub(crate) async fn into_logs(self) -> Result<Vec<LogState>> {
        // Partial blocks go along in memory, which spares each small partition a file.
        self.close_to(Extent::Blocks).await?;
        let state = self.state.borrow();
        Ok(state.logs.values().map(|log| log.state.clone()).collect())
    }
}

impl State {
    fn recovered(recovered: Recovered, now: std::time::Duration) -> Self {
        let mut state = Self { next_log: recovered.next_log, ..Self::default() };
        for (id, log) in recovered.logs {
            let needs_sweep = log.needs_sweep;
            state.restore(id, log);
            if needs_sweep {
                state.queue_for_chores(id);
            }
        }
        for (id, files, version) in recovered.replaced {
            state
                .log_mut(id)
                .into_iter()
                .for_each(|log| log.extra_files.note_rewrite(files.clone(), version));
        }
        for (id, from) in recovered.changed {
            state.queue_for_checkpoint(id, from, now);
        }
        // A log that was salvaged from a damaged journal has bytes to write, and no change.
        let unflushed = state.logs.iter().filter(|(_, log)| log.state.flushable_bytes() > 0);
        for id in unflushed.map(|(id, _)| *id).collect::<Vec<_>>() {
            state.queue_for_checkpoint(id, recovered.head, now);
        }
        state
    }
}
