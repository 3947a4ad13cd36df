//! Moves replicas between a broker's log directories, one at a time on each shard.
//!
//! The log is copied while its replica works. Then the replica ends, the rest is copied, the
//! original is removed, and a new replica opens on the copy. A restart gives up a move that has not
//! got as far as the removal.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use chiplog_core::request::{Copying, Placement};
use chiplog_core::{ErrorCode, PartitionId, Refusal};
use chiplog_storage::{Arrival, Disposal, Error, Priority, Slots, Store, Transfer};

use super::partitions::Location;
use super::{LogSize, Replica, Shard};
use crate::runtime::Env;

/// A step that finds less than this has nearly caught up.
const LAST_STEP_BYTES: u64 = 1 << 20;
/// After a leader has tried in vain to end its epoch, which holds up writes.
const RETIREMENT_REST: Duration = Duration::from_secs(15);

struct DiskMove {
    to: usize,
    copied_bytes: Cell<u64>,
}

pub(super) struct DiskMoves {
    /// With why the last one failed, until the next.
    wanted: RefCell<BTreeMap<PartitionId, Result<Rc<DiskMove>, Refusal>>>,
    /// No other log may take its directory's name meanwhile.
    pub(super) current: Cell<Option<PartitionId>>,
    turn: Slots,
}

impl Default for DiskMoves {
    fn default() -> Self {
        Self { wanted: RefCell::default(), current: Cell::default(), turn: Slots::new(1) }
    }
}

impl DiskMoves {
    pub(super) fn copies_in(&self, place: usize) -> Vec<LogSize> {
        let copy = |(id, wanted): (&PartitionId, &Result<Rc<DiskMove>, Refusal>)| {
            let size_bytes = wanted.as_ref().ok().filter(|it| it.to == place)?.copied_bytes.get();
            Some(LogSize { id: *id, size_bytes, is_copy: true })
        };
        self.wanted.borrow().iter().filter_map(copy).collect()
    }

    fn get(&self, id: PartitionId) -> Result<Option<Rc<DiskMove>>, Refusal> {
        self.wanted.borrow().get(&id).cloned().transpose()
    }

    fn is_wanted(&self, id: PartitionId, own: &Rc<DiskMove>) -> bool {
        matches!(self.get(id), Ok(Some(wanted)) if Rc::ptr_eq(&wanted, own))
    }
}

impl<E: Env> Shard<E> {
    /// Starts a move to the log directory at `wanted`, in place of any other.
    pub(crate) fn place(
        self: &Rc<Self>,
        id: PartitionId,
        wanted: Option<usize>,
    ) -> Result<Placement, Refusal> {
        let is_current = self.disk_moves.current.get() == Some(id);
        if !is_current {
            self.replica(id)?;
        }
        let gone = || Refusal::new(ErrorCode::NotLeaderOrFollower, "the replica has moved");
        let (place, log) = self.partitions.borrow().location(id).ok_or_else(gone)?;
        let under_way = self.disk_moves.get(id).ok().flatten().map(|it| it.to);
        match wanted.filter(|to| Some(*to) != under_way) {
            None => {}
            // The current one may be past the point at which it can be given up.
            Some(to) if to == place && !is_current => {
                _ = self.disk_moves.wanted.borrow_mut().remove(&id)
            }
            Some(to) => {
                self.stores[to].clone()?.check_open()?;
                let own = Rc::new(DiskMove { to, copied_bytes: Cell::new(0) });
                self.disk_moves.wanted.borrow_mut().insert(id, Ok(own.clone()));
                self.spawn(Priority::Background, async move |shard| shard.take_turn(id, own).await);
            }
        }
        let name = |place: usize| self.node.settings.log_dirs[place].to_string_lossy().into_owned();
        let size_bytes = self.stores[place].clone()?.size_bytes(log).unwrap_or_default();
        let moving = self
            .disk_moves
            .get(id)?
            .map(|it| (name(it.to), Copying { copied_bytes: it.copied_bytes.get(), size_bytes }));
        Ok(Placement { log_dir: name(place), moving })
    }

    async fn take_turn(self: &Rc<Self>, id: PartitionId, own: Rc<DiskMove>) {
        let moves = &self.disk_moves;
        let _turn = moves.turn.take(1).await;
        moves.current.set(Some(id));
        let outcome = self.move_log(id, &own).await;
        self.await_adoption().await;
        moves.current.set(None);
        if moves.is_wanted(id, &own) {
            moves.wanted.borrow_mut().remove(&id);
            if let Err(error) = outcome.or_else(pass_if_moot) {
                tracing::error!("a move to another log directory has failed: {error}");
                let failure =
                    Refusal::new(ErrorCode::Unknown, format!("the move has failed: {error}"));
                moves.wanted.borrow_mut().insert(id, Err(failure));
            }
        }
        let local = self.topics.borrow().get(id.topic).cloned();
        local.iter().for_each(|local| self.update_replica(id, local, false));
        self.evicted.notify();
        self.roles_changed();
    }

    async fn move_log(&self, id: PartitionId, own: &Rc<DiskMove>) -> Result<(), Error> {
        let from = self.partitions.borrow().location(id).filter(|(place, _)| *place != own.to);
        let Some((from, replica)) = from.zip(self.held_replica(id)) else { return Ok(()) };
        let target = self.stores[own.to].clone()?;
        let mut transfer = Transfer::begin(replica.store.clone(), replica.log, target.clone())?;
        let to = (own.to, transfer.copy());
        let copied = self.copy_log(&replica, from, own, &mut transfer).await;
        if copied.is_err() || !self.partitions.borrow_mut().relocate(id, from, to) {
            // If this fails, the next start removes it.
            let _ = target.remove(transfer.copy(), Disposal::Delete).await;
            return copied;
        }
        if let Err(error) = replica.store.remove(replica.log, Disposal::Delete).await {
            // Only the next start can tell which of the two counts.
            self.partitions.borrow_mut().put_offline(id, &error);
            return Err(error);
        }
        target.confirm_copy(transfer.copy())?;
        tracing::info!("{} has moved to {:?}", replica.name(), target.log_dir());
        Ok(())
    }

    /// If it succeeds, the replica has ended. A move that is no longer wanted gives `Removed`.
    async fn copy_log(
        &self,
        replica: &Replica<E>,
        from: Location,
        own: &Rc<DiskMove>,
        transfer: &mut Transfer<E>,
    ) -> Result<(), Error> {
        let is_wanted = || self.disk_moves.is_wanted(replica.id, own) && replica.bounds().is_ok();
        // One that is given up owes nothing more.
        let rate =
            || if is_wanted() { self.settings().live.log_dir_bytes_per_second() } else { u64::MAX };
        let (mut is_synced, mut next_attempt) = (false, Duration::ZERO);
        loop {
            if !is_wanted() {
                return Err(Error::Removed);
            }
            let bytes = transfer.step().await?;
            self.node.throttles.between_disks.pass(&self.env, bytes.unwrap_or(0), rate).await;
            own.copied_bytes.set(transfer.copied_bytes());
            if replica.store.size_bytes(replica.log)? > transfer.copied_bytes() + LAST_STEP_BYTES
                || !is_wanted()
            {
                continue;
            } else if !std::mem::replace(&mut is_synced, true) {
                transfer.sync().await?;
            } else if self.env.now() < next_attempt {
                self.env.sleep(crate::throttle::LONGEST_PAUSE).await;
            } else if replica.retire(self).await {
                self.partitions.borrow_mut().close_replica(replica.id, from);
                return transfer.finish().await;
            } else {
                next_attempt = self.env.now() + RETIREMENT_REST;
            }
        }
    }
}

fn pass_if_moot(error: Error) -> Result<(), Error> {
    if matches!(error, Error::Removed | Error::Closed) { Ok(()) } else { Err(error) }
}

/// At the start. A whole copy counts only if no log directory has, or may have, its original.
pub(super) async fn settle_interrupted<E: Env>(stores: &[chiplog_storage::Result<Store<E>>]) {
    let working = || stores.iter().flatten();
    for store in working() {
        let mut spare =
            Vec::from_iter(store.logs_that_are(Arrival::Copying).into_iter().map(|(id, _)| id));
        for (id, name) in store.logs_that_are(Arrival::Copied) {
            if working().flat_map(Store::logs).any(|(_, other)| other == name) {
                spare.push(id);
            } else if stores.iter().all(Result::is_ok) {
                // A store that has failed says so itself.
                let _ = store.confirm_copy(id);
            }
        }
        for id in spare {
            tracing::warn!("gave up a move into {:?} that a stop had interrupted", store.log_dir());
            let _ = store.remove(id, Disposal::Delete).await;
        }
    }
}
