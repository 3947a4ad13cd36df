//! Applies committed entries to the view, and publishes it.

use std::io;
use std::sync::Arc;

use chiplog_core::metadata::View;
use futures::{Stream, TryStreamExt};
use openraft::storage::{EntryResponder, RaftStateMachine};
use openraft::type_config::alias::{LogIdOf, SnapshotMetaOf, SnapshotOf, StoredMembershipOf};
use openraft::{EntryPayload, LogIdOptionExt, RaftSnapshotBuilder, StoredMembership};
use tokio::sync::watch;

use super::Published;
use super::raft::Types;
use super::store::{Store, WriteError};

type Snapshot = SnapshotOf<Types, Arc<View>>;

/// Nothing here is stored but through a snapshot, so it is never ahead of the log.
pub(super) struct StateMachine {
    applied: Snapshot,
    store: Store,
    published: watch::Sender<Published>,
}

impl StateMachine {
    pub(super) fn new(store: Store) -> (Self, watch::Receiver<Published>) {
        let applied = store.snapshot();
        let (published, views) = watch::channel(publishable(&applied));
        (Self { applied, store, published }, views)
    }

    fn publish(&self) {
        self.published.send_replace(publishable(&self.applied));
    }
}

fn publishable(applied: &Snapshot) -> Published {
    Published { version: applied.meta.last_log_id.next_index(), view: applied.snapshot.clone() }
}

impl RaftStateMachine<Types> for StateMachine {
    type SnapshotData = Arc<View>;
    type SnapshotBuilder = SnapshotBuilder;

    async fn applied_state(
        &mut self,
    ) -> io::Result<(Option<LogIdOf<Types>>, StoredMembershipOf<Types>)> {
        Ok((self.applied.meta.last_log_id, self.applied.meta.last_membership.clone()))
    }

    async fn apply<S>(&mut self, mut entries: S) -> io::Result<()>
    where
        S: Stream<Item = io::Result<EntryResponder<Types>>> + Unpin + Send,
    {
        let mut responders = Vec::new();
        while let Some((entry, responder)) = entries.try_next().await? {
            self.applied.meta.last_log_id = Some(entry.log_id);
            match entry.payload {
                EntryPayload::Blank => {}
                EntryPayload::Normal(change) => {
                    let view = Arc::make_mut(&mut self.applied.snapshot);
                    change.0.iter().for_each(|record| view.apply(record.clone()));
                }
                EntryPayload::Membership(membership) => {
                    self.applied.meta.last_membership =
                        StoredMembership::new(Some(entry.log_id), membership);
                }
            }
            responders.extend(responder);
        }
        // First, so that whoever is told of a change finds it in the view.
        self.publish();
        responders.into_iter().for_each(|responder| responder.send(()));
        Ok(())
    }

    async fn get_snapshot_builder(&mut self) -> SnapshotBuilder {
        SnapshotBuilder { snapshot: self.applied.clone(), store: self.store.clone() }
    }

    async fn install_snapshot(
        &mut self,
        meta: &SnapshotMetaOf<Types>,
        view: Arc<View>,
    ) -> io::Result<()> {
        let snapshot = Snapshot { meta: meta.clone(), snapshot: view };
        self.store.outwait_full_disk(|| self.store.save_snapshot(&snapshot)).await?;
        self.applied = snapshot;
        self.publish();
        Ok(())
    }

    async fn get_current_snapshot(&mut self) -> io::Result<Option<Snapshot>> {
        Ok(Some(self.store.snapshot()).filter(|snapshot| snapshot.meta.last_log_id.is_some()))
    }
}

pub(super) struct SnapshotBuilder {
    snapshot: Snapshot,
    store: Store,
}

impl RaftSnapshotBuilder<Types> for SnapshotBuilder {
    type SnapshotData = Arc<View>;

    async fn build_snapshot(&mut self) -> io::Result<Snapshot> {
        match self.store.save_snapshot(&self.snapshot).await {
            Ok(()) => {}
            // The old file still has every entry that this snapshot stands for.
            Err(WriteError::NoRoom(cause)) => tracing::warn!("putting off a snapshot: {cause}"),
            Err(failure) => return Err(io::Error::other(failure)),
        }
        Ok(self.snapshot.clone())
    }
}
