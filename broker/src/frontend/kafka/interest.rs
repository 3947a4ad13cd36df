//! Tells a connection which of its partitions have changed, on whichever shard they are.

use std::collections::BTreeMap;
use std::future::poll_fn;
use std::rc::Rc;
use std::sync::{Arc, Mutex, MutexGuard};
use std::task::{Poll, Waker};

use chiplog_core::PartitionId;
use futures::StreamExt;
use futures::channel::mpsc;
use rustc_hash::FxHashSet;

use crate::runtime::Env;
use crate::shard::{Shard, Watcher};

#[derive(Default)]
struct Notices {
    watched: FxHashSet<PartitionId>,
    changed: FxHashSet<PartitionId>,
    waiting: Option<Waker>,
}

/// A message from several shards to one, which holds each partition at most once.
#[derive(Clone, Default)]
struct Board(Arc<Mutex<Notices>>);

impl Board {
    fn lock(&self) -> MutexGuard<'_, Notices> {
        self.0.lock().expect("a panic aborts the process")
    }
}

impl Watcher for Board {
    fn partition_changed(&self, id: PartitionId) {
        let mut notices = self.lock();
        notices.changed.insert(id);
        notices.waiting.take().into_iter().for_each(Waker::wake);
    }
}

/// The watching ends when this is dropped.
#[derive(Default)]
pub(super) struct Interest {
    board: Board,
    /// To a task on each shard that holds one of the partitions.
    agents: BTreeMap<usize, mpsc::UnboundedSender<Vec<PartitionId>>>,
}

impl Interest {
    /// A partition counts as changed once its watch begins, so that nothing before that is missed.
    pub(super) fn watch<E: Env>(
        &mut self,
        shard: &Shard<E>,
        ids: impl Iterator<Item = PartitionId>,
    ) {
        let (mut notices, mut by_owner) = (self.board.lock(), BTreeMap::<_, Vec<_>>::new());
        for id in ids {
            if notices.watched.contains(&id) {
                continue;
            }
            match shard.locate(id) {
                Ok((_, owner)) => {
                    notices.watched.insert(id);
                    by_owner.entry(owner).or_default().push(id);
                }
                // It may exist by the time that it is read, and must then be watched after all.
                Err(_) => _ = notices.changed.insert(id),
            }
        }
        for (owner, ids) in by_owner {
            let agent = self.agents.entry(owner).or_insert_with(|| {
                let ((agent, wishes), board) = (mpsc::unbounded(), self.board.clone());
                drop(
                    shard
                        .node
                        .router
                        .call(owner, async move |owner| act_for(&owner, board, wishes).await),
                );
                agent
            });
            let _ = agent.unbounded_send(ids);
        }
    }

    /// For a partition that could not be read: its replica may be gone, and its watch with it.
    pub(super) fn forget(&self, id: PartitionId) {
        self.board.lock().watched.remove(&id);
    }

    pub(super) fn take_changed(&self) -> FxHashSet<PartitionId> {
        std::mem::take(&mut self.board.lock().changed)
    }

    pub(super) async fn any_change(&self) {
        poll_fn(|context| {
            let mut notices = self.board.lock();
            if !notices.changed.is_empty() {
                return Poll::Ready(());
            }
            notices.waiting = Some(context.waker().clone());
            Poll::Pending
        })
        .await;
    }
}

async fn act_for<E: Env>(
    shard: &Shard<E>,
    board: Board,
    mut wishes: mpsc::UnboundedReceiver<Vec<PartitionId>>,
) {
    let watcher: Rc<dyn Watcher> = Rc::new(board.clone());
    while let Some(ids) = wishes.next().await {
        for id in ids {
            match shard.replica(id) {
                Ok(replica) => replica.watch(Rc::downgrade(&watcher)),
                Err(_) => drop(board.lock().watched.remove(&id)),
            }
            board.partition_changed(id);
            shard.env.yield_if_needed().await;
        }
    }
}
