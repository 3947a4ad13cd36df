//! Raft's durable state: its vote, log and snapshot.
//!
//! Reads come from memory. A change is made there and, in the same step, queued for the one thread
//! that owns the file, so the file sees changes in their order and the control thread waits for no
//! disk. Raft's own limits on unacknowledged writes bound the queue.

mod file;
pub(super) mod format;
mod frame;
mod state;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;
use std::fmt::Debug;
use std::ops::RangeBounds;
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, mpsc};
use std::time::Duration;
use std::{io, thread};

use chiplog_core::metadata::{Record, View};
use openraft::storage::{IOFlushed, RaftLogStorage};
use openraft::type_config::alias::{EntryOf, LogIdOf, SnapshotOf, VoteOf};
use openraft::{LogIdOptionExt, LogState, RaftLogReader};
use serde::Serialize;
use tokio::sync::{Notify, oneshot};

use self::file::LogFile;
pub(super) use self::file::{RESERVE_BYTES, WriteError};
use self::format::{Entry, Item, LogId, Snapshot, Vote};
use self::state::State;
use super::raft::{MemberId, Types};
use crate::directories::durable;
use crate::error::{Error, IoContext};

/// More than an entry adds around its records.
const ENTRY_OVERHEAD_BYTES: usize = 64;
/// For what Raft writes unasked: a new leader's first entry, and a membership of 2,000 nodes twice.
const UNASKED_BYTES: usize = 128 << 10;
/// An append to a peer ends with the entry that passes this.
const MAX_APPEND_BYTES: usize = 1 << 20;
const ROOM_RETRY_PAUSE: Duration = Duration::from_millis(250);

type Job = Box<dyn FnOnce(&mut LogFile) + Send>;

/// What is on disk, read without changing it.
#[derive(Debug)]
pub(super) struct Recovered {
    state: State,
    file: LogFile,
}

/// Clones share one store. Its thread ends with the last of them.
#[derive(Clone, Debug)]
pub(super) struct Store {
    state: Arc<Mutex<State>>,
    jobs: mpsc::Sender<Job>,
    snapshot_due: Arc<Notify>,
}

impl Recovered {
    pub(super) fn read(directory: &Path) -> Result<Self, Error> {
        let mut state = State::default();
        let file = LogFile::open(directory, |body| state.replay(body))?;
        Ok(Self { state, file })
    }

    /// The metadata as it will be if every entry here commits, as with one voter they do.
    pub(super) fn expected_view(&self) -> View {
        self.state.view_if_all_commits()
    }

    pub(super) fn voters(&self) -> BTreeSet<MemberId> {
        self.state.voters()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.state.end() == 0
    }

    /// The term and number of its last entry, by which logs are compared.
    pub(super) fn position(&self) -> (u64, u64) {
        (self.state.last_id().map_or(0, |last| last.term), self.state.end())
    }

    /// Replaces the log with `view`, as committed by `own`, the only voter.
    pub(super) fn start_over_alone(mut self, own: MemberId, view: View) -> Result<(), WriteError> {
        let term = self.state.vote.map_or(0, |vote| vote.term).max(self.position().0) + 1;
        let (snapshot, vote) = Snapshot::of_sole_voter(own, term, self.state.end(), view);
        self.file.replace(&encode(&[Item::Snapshot(snapshot), Item::Vote(vote)]))
    }

    /// Replaces the log with one that holds only the cluster's id.
    pub(super) fn forget(mut self) -> Result<(), WriteError> {
        let mut blank = Snapshot::default();
        Arc::make_mut(&mut blank.view).cluster_id = self.expected_view().cluster_id;
        self.file.replace(&encode(&[Item::Snapshot(blank)]))
    }

    pub(super) fn into_store(self, directory: &Path) -> Result<Store, Error> {
        let Self { state, mut file } = self;
        if !file.exists() {
            let created = std::fs::create_dir_all(directory);
            created.and_then(|()| durable::sync_parent(directory)).doing("create", directory)?;
            file.replace(&encode(&state.items()))
                .map_err(|error| Error::Control(error.to_string()))?;
        }
        let (jobs, queue) = mpsc::channel::<Job>();
        let snapshot_due = Arc::new(Notify::new());
        let store =
            Store { state: Arc::new(state.into()), jobs, snapshot_due: snapshot_due.clone() };
        let work = move || {
            for job in queue {
                job(&mut file);
                if file.take_snapshot_due() {
                    snapshot_due.notify_one();
                }
            }
        };
        let name = "control-disk";
        let spawned = thread::Builder::new().name(name.to_owned()).spawn(work);
        spawned.map_err(|cause| Error::Thread { name, cause })?;
        Ok(store)
    }
}

impl Store {
    /// Raft does not survive an append that fails, so room is made before records are proposed.
    pub(super) async fn make_room(
        &self,
        records: &[Record],
        spare_bytes: usize,
    ) -> Result<(), WriteError> {
        let bytes = frame::padded_bytes(encoded_bytes(records) + ENTRY_OVERHEAD_BYTES);
        self.on_file(move |file| file.make_room(bytes + spare_bytes + UNASKED_BYTES)).await
    }

    /// A follower keeps its reserve whole if it can. If not it uses it, since the entries that free
    /// its disk come after these.
    pub(super) async fn make_room_to_follow(&self, entries: &[Entry]) -> Result<(), WriteError> {
        let entries = entries.to_vec();
        self.on_file(move |file| {
            let bytes =
                frame::padded_bytes(encoded_bytes(&entries) + entries.len()) + UNASKED_BYTES;
            file.make_room(bytes + RESERVE_BYTES).or_else(|_| file.make_room(bytes))
        })
        .await
    }

    /// For a write that Raft cannot be refused: the node stands still until there is room.
    pub(super) async fn outwait_full_disk<F>(&self, write: impl Fn() -> F) -> io::Result<()>
    where
        F: Future<Output = Result<(), WriteError>>,
    {
        let mut has_warned = false;
        loop {
            match write().await {
                Err(WriteError::NoRoom(cause)) if !std::mem::replace(&mut has_warned, true) => {
                    tracing::warn!("{cause}: the metadata stands still until some space is freed");
                }
                Err(WriteError::NoRoom(_)) => tokio::time::sleep(ROOM_RETRY_PAUSE).await,
                outcome => return outcome.map_err(io::Error::other),
            }
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.state().end() == 0
    }

    /// Even by entries that are not yet known to be committed.
    pub(super) fn have_voters_changed(&self) -> bool {
        self.state().view_if_all_commits().have_voters_changed
    }

    /// Resolves once every write queued so far is durable.
    pub(super) async fn synced(&self) -> Result<(), WriteError> {
        self.on_file(|file| file.check_not_failed()).await
    }

    /// Resolves when the log has grown enough that a snapshot should replace it.
    pub(super) async fn snapshot_due(&self) {
        self.snapshot_due.notified().await;
    }

    /// Resolves once every write queued so far has ended.
    pub(super) async fn idle(&self) {
        self.on_file(|_| ()).await;
    }

    pub(super) fn snapshot(&self) -> SnapshotOf<Types, Arc<View>> {
        self.state().snapshot.to_raft()
    }

    /// Whatever comes of it, the file holds a whole state: the old snapshot and log, or the new.
    pub(super) async fn save_snapshot(
        &self,
        snapshot: &SnapshotOf<Types, Arc<View>>,
    ) -> Result<(), WriteError> {
        let snapshot = Snapshot::of(snapshot);
        let saved = {
            let mut state = self.state();
            if snapshot.end() < state.snapshot.end() {
                return Ok(());
            }
            state.apply(Item::Snapshot(snapshot));
            let items = state.items();
            self.on_file(move |file| file.replace(&encode(&items)))
        };
        saved.await
    }

    #[cfg(test)]
    pub(super) async fn inject(&self, disk_full: bool, sync_fails: bool) {
        self.on_file(move |file| file.faults = file::Faults { disk_full, sync_fails }).await;
    }

    /// Until the result is dropped.
    #[cfg(test)]
    pub(super) fn hang(&self) -> mpsc::Sender<()> {
        let (hold, released) = mpsc::channel();
        self.queue(move |_| released.recv().unwrap_or_default());
        hold
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect("nothing panics while it holds the state")
    }

    fn write(&self, items: Vec<Item>, done: impl FnOnce(io::Result<()>) + Send + 'static) {
        let mut state = self.state();
        items.iter().for_each(|item| state.apply(item.clone()));
        self.queue(move |file| done(file.append(&encode(&items)).map_err(io::Error::other)));
    }

    async fn write_and_wait(&self, item: Item) -> io::Result<()> {
        self.outwait_full_disk(|| self.on_file(|file| file.make_room(UNASKED_BYTES / 2))).await?;
        let (done, outcome) = oneshot::channel();
        self.write(vec![item], |result| drop(done.send(result)));
        outcome.await.map_err(io::Error::other)?
    }

    /// The job is queued at once, not when the result is first polled.
    fn on_file<T, F>(&self, job: F) -> impl Future<Output = T> + use<T, F>
    where
        T: Send + 'static,
        F: FnOnce(&mut LogFile) -> T + Send + 'static,
    {
        let (done, outcome) = oneshot::channel();
        self.queue(|file| drop(done.send(job(file))));
        async { outcome.await.expect("the disk thread runs every job") }
    }

    fn queue(&self, job: impl FnOnce(&mut LogFile) + Send + 'static) {
        self.jobs.send(Box::new(job)).expect("the disk thread outlives the store");
    }
}

fn encode(items: &[Item]) -> Vec<u8> {
    postcard::to_stdvec(items).expect("plain data encodes")
}

fn encoded_bytes(value: &(impl Serialize + ?Sized)) -> usize {
    let size = postcard::ser_flavors::Size::default();
    postcard::serialize_with_flavor(value, size).expect("plain data encodes")
}

impl RaftLogReader<Types> for Store {
    async fn try_get_log_entries<R>(&mut self, range: R) -> io::Result<Vec<EntryOf<Types>>>
    where
        R: RangeBounds<u64> + Clone + Debug + Send,
    {
        // A range that ends before it starts is empty to openraft, and a panic to `BTreeMap`.
        let from_start = (range.start_bound(), std::ops::Bound::Unbounded);
        let state = self.state();
        let entries =
            state.entries.range(from_start).take_while(|(index, _)| range.contains(index));
        Ok(entries.map(|(_, entry)| entry.to_raft()).collect())
    }

    async fn limited_get_log_entries(
        &mut self,
        start: u64,
        end: u64,
    ) -> io::Result<Vec<EntryOf<Types>>> {
        let (state, mut bytes) = (self.state(), 0);
        let entries = state.entries.range(start..end.max(start)).map(|(_, entry)| entry);
        let has_room = |entry: &&Entry| {
            let had_room = bytes < MAX_APPEND_BYTES;
            bytes += if had_room { encoded_bytes(entry) } else { 0 };
            had_room
        };
        Ok(entries.take_while(has_room).map(Entry::to_raft).collect())
    }

    async fn read_vote(&mut self) -> io::Result<Option<VoteOf<Types>>> {
        Ok(self.state().vote.map(Vote::to_raft))
    }
}

impl RaftLogStorage<Types> for Store {
    type LogReader = Self;

    async fn get_log_state(&mut self) -> io::Result<LogState<Types>> {
        let state = self.state();
        Ok(LogState {
            last_purged_log_id: state.purged.map(LogId::to_raft),
            last_log_id: state.last_id().map(LogId::to_raft),
        })
    }

    async fn get_log_reader(&mut self) -> Self {
        self.clone()
    }

    async fn save_vote(&mut self, vote: &VoteOf<Types>) -> io::Result<()> {
        self.write_and_wait(Item::Vote(Vote::of(vote))).await
    }

    async fn append<I>(&mut self, entries: I, flushed: IOFlushed<Types>) -> io::Result<()>
    where
        I: IntoIterator<Item = EntryOf<Types>> + Send,
        I::IntoIter: Send,
    {
        let items = entries.into_iter().map(Entry::of).map(Item::Entry).collect();
        self.write(items, |result| flushed.io_completed(result));
        Ok(())
    }

    async fn truncate_after(&mut self, last: Option<LogIdOf<Types>>) -> io::Result<()> {
        self.write_and_wait(Item::Truncate(last.next_index())).await
    }

    /// The file lost these entries when the snapshot that covers them was saved.
    async fn purge(&mut self, last: LogIdOf<Types>) -> io::Result<()> {
        self.state().purge(LogId::of(last));
        Ok(())
    }
}
