//! One machine's disk, with every fault that is in force on it.

use std::cell::{Cell, RefCell};
use std::path::PathBuf;
use std::rc::Rc;
use std::time::Duration;

use chiplog_broker::runtime::sim::Host;
use chiplog_storage::disk::{BLOCK, Disk};
use chiplog_storage::sim::{Call, CallKind, Fault};
use chiplog_storage::{Platform, Signal};

use crate::cluster::harness::Machine;

const EIO: i32 = 5;

/// Calls of one kind, or of any, that are let pass before something happens to the next.
#[derive(Clone, Copy)]
struct Countdown(Option<CallKind>, u64);

#[derive(Default)]
struct Faults {
    longest_stall_ms: Cell<u64>,
    until_failure: Cell<Option<Countdown>>,
    /// Every call under it fails.
    dead_directory: RefCell<Option<PathBuf>>,
    has_failed: Cell<bool>,
    has_failed_sync: Cell<bool>,
    until_trip: Cell<Option<Countdown>>,
    tripped: Signal,
}

fn runs_out(countdown: &Cell<Option<Countdown>>, call: Call<'_>) -> bool {
    let counts = |Countdown(kind, _): &Countdown| kind.is_none_or(|kind| kind == call.kind);
    let Some(Countdown(kind, left)) = countdown.get().filter(counts) else { return false };
    countdown.set(left.checked_sub(1).map(|left| Countdown(kind, left)));
    left == 0
}

impl Faults {
    fn meet(&self, host: &Host, call: Call<'_>) -> Option<Fault> {
        let is_dead = self.dead_directory.borrow().iter().any(|dead| call.path.starts_with(dead));
        if runs_out(&self.until_trip, call) {
            tracing::debug!("caught in {call:?}");
            self.tripped.notify();
        }
        if runs_out(&self.until_failure, call) || is_dead {
            tracing::debug!("failing {call:?}");
            self.has_failed.set(true);
            self.has_failed_sync
                .update(|has| has || matches!(call.kind, CallKind::Sync | CallKind::SyncDir));
            return Some(Fault::Fail(EIO));
        }
        let longest_ms =
            Some(self.longest_stall_ms.get()).filter(|ms| *ms > 0 && host.below(8) == 0);
        Some(Fault::Stall(Duration::from_millis(host.below(longest_ms?))))
    }
}

pub struct FaultyDisk {
    host: Host,
    log_dirs: Vec<PathBuf>,
    faults: Rc<Faults>,
    has_rotted: Cell<bool>,
}

impl FaultyDisk {
    pub fn fit(machine: &Machine) -> Self {
        let (host, faults) = (machine.host.clone(), Rc::<Faults>::default());
        let (dice, own) = (host.clone(), faults.clone());
        host.disk().set_hook(move |call| own.meet(&dice, call));
        let log_dirs = machine.settings.borrow().log_dirs.clone();
        Self { host, log_dirs, faults, has_rotted: Cell::new(false) }
    }

    fn any<T: Clone>(&self, choices: &[T]) -> Option<T> {
        let count = Some(choices.len() as u64).filter(|count| *count > 0)?;
        Some(choices[self.host.below(count) as usize].clone())
    }

    /// The rare kinds of call get the same chance as the common ones.
    fn any_call(&self) -> Countdown {
        use CallKind::*;
        let kinds = [SyncedWrite, SyncedWrite, Write, Sync, SyncDir, Open, Read, Remove, Rename];
        Countdown(self.any(&kinds).filter(|_| self.host.below(4) > 0), self.host.below(4))
    }

    /// Returns as that call begins.
    async fn await_call(&self, countdown: Countdown) {
        self.faults.until_trip.set(Some(countdown));
        self.faults.tripped.until_true(|| self.faults.until_trip.get().is_none()).await;
    }

    pub async fn await_any_call(&self) {
        self.await_call(self.any_call()).await;
    }

    pub async fn await_calls(&self, count: u64) {
        self.await_call(Countdown(None, count)).await;
    }

    pub fn stall(&self) {
        self.faults.longest_stall_ms.set(1 + self.host.below(3000));
    }

    pub fn fill(&self) {
        let disk = self.host.disk();
        disk.set_capacity(disk.used_bytes() + self.host.below(3) * self.host.below(100_000));
    }

    pub fn fail(&self) {
        match self.host.below(3) {
            0 => drop(self.faults.dead_directory.replace(self.any(&self.log_dirs))),
            _ => self.faults.until_failure.set(Some(self.any_call())),
        }
    }

    /// Whether a sync has failed since the last time. A file system that cannot commit names or
    /// lengths takes no more writes until it is mounted again, which drops them.
    pub fn needs_mounting(&self) -> bool {
        self.faults.has_failed_sync.take()
    }

    /// Returns whether a call has failed since the last time.
    pub fn mend(&self) -> bool {
        self.host.disk().set_capacity(1 << 40);
        self.faults.longest_stall_ms.take();
        self.faults.until_failure.take();
        self.faults.dead_directory.take();
        self.faults.has_failed.take()
    }

    /// Damages a journal or manifest, or else a segment or index. Returns false if there is none.
    pub async fn rot(&self, of_journal: bool) -> bool {
        let (disk, mut files) = (self.host.disk(), Vec::new());
        for log_dir in &self.log_dirs {
            for name in disk.list(log_dir).await.unwrap_or_default() {
                let directory = log_dir.join(&name);
                if (name == "journal") == of_journal {
                    let names = disk.list(&directory).await.unwrap_or_default();
                    files.extend(names.iter().map(|name| directory.join(name)));
                }
            }
        }
        files.retain(|path| disk.contents(path).is_some_and(|bytes| !bytes.is_empty()));
        let Some(path) = self.any(&files) else { return false };
        disk.tamper(&path, |bytes| {
            // Most of a young journal has never been written.
            let used = bytes.iter().rposition(|byte| *byte != 0).map_or(bytes.len(), |at| at + 1);
            let at = self.host.below(used as u64) as usize;
            let block = at - at % BLOCK as usize;
            let how = self.host.below(5);
            tracing::info!("{path:?} rots at byte {at}, in way {how}");
            match how {
                0 => bytes.truncate(block),
                1 => bytes[block..].iter_mut().take(BLOCK as usize).for_each(|byte| *byte = 0),
                // In the first header of a block.
                2 => bytes[block + (at - block) % 61] ^= 1 << (at % 8),
                _ => bytes[at] ^= 1 << (at % 8),
            }
        });
        self.has_rotted.set(true);
        true
    }

    pub fn has_rotted(&self) -> bool {
        self.has_rotted.get()
    }

    pub fn note_replaced(&self) {
        self.has_rotted.set(false);
    }
}

impl Drop for FaultyDisk {
    fn drop(&mut self) {
        // The hook holds the machine that holds it.
        self.host.disk().clear_hook();
    }
}
