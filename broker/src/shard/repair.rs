//! Damage to a shard's files: the scrub that looks for it in segments, the way from a store's
//! findings to their replicas, and what a start does about a damaged journal or manifest.

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use chiplog_core::metadata::{Partition, View};
use chiplog_storage::{Error, Lane, Store};

use super::{Node, Shard};
use crate::runtime::Env;

/// A start has better uses for the disk.
const FIRST_SCRUB_AFTER: Duration = Duration::from_secs(10);
/// Beyond the session time-out: for the other brokers to start too, and to elect leaders.
const TAKE_OVER_PATIENCE: Duration = Duration::from_secs(20);
const CHECK_EVERY: Duration = Duration::from_millis(100);

impl<E: Env> Shard<E> {
    pub(super) async fn keep_scrubbing(&self, place: usize) {
        let (settings, Ok(store)) = (&self.node.settings, &self.stores[place]) else { return };
        let Some(rate) = settings.scrub_bytes_per_second else { return };
        let share = rate.div_ceil(self.node.router.shard_count() as u64);
        self.env.sleep(FIRST_SCRUB_AFTER.min(settings.scrub_interval)).await;
        loop {
            let due = self.env.now() + settings.scrub_interval;
            let Ok(bytes) = store.scrub(share, settings.scrub_interval / 4).await else { return };
            if bytes > 0 {
                tracing::trace!(bytes, directory = ?store.log_dir(), "the scrub has got round");
            }
            self.env.sleep(due.saturating_sub(self.env.now())).await;
        }
    }

    /// A log that has no replica yet is looked at when it gets one.
    pub(super) async fn attend_to_damage(self: &Rc<Self>, place: usize) {
        let Ok(store) = &self.stores[place] else { return };
        while let Ok(logs) = store.newly_suspect().await {
            let replicas = logs.into_iter().filter_map(|log| self.replica_at((place, log)));
            replicas.for_each(|replica| replica.begin_mending(self));
        }
    }
}

impl<E: Env> Node<E> {
    pub(super) async fn open_store(
        &self,
        env: &E,
        lane: chiplog_storage::Result<Lane>,
        latest: &impl Fn() -> Arc<View>,
    ) -> chiplog_storage::Result<Store<E>> {
        let (lane, options) = (lane?, self.limits.store_options(&self.settings));
        match Store::open(env.clone(), &lane, options).await {
            Err(damage) if self.may_give_up(env, &damage, latest).await => {
                chiplog_storage::salvage(env, &lane).await?;
                Store::open(env.clone(), &lane, options).await
            }
            opened => opened,
        }
    }

    /// Whether what follows `damage` in a journal or manifest can be dropped and copied again. That
    /// is so once every partition goes on without this broker, which takes the controller a while.
    /// It then stays so, since only a registered broker can become a member.
    pub(crate) async fn may_give_up(
        &self,
        env: &E,
        damage: &Error,
        latest: &impl Fn() -> Arc<View>,
    ) -> bool {
        let own = self.settings.node_id;
        let is_ours = |partition: &&Partition| partition.replicas.contains(&own);
        let could_go_on = |it: &Partition| it.replicas.len() > usize::from(it.roles.min_isr);
        let goes_on = |Partition { roles, .. }: &Partition| {
            !roles.is_member(own)
                && !roles.is_below_minimum()
                && roles.isr.iter().any(|id| !roles.mending.contains(id))
        };
        let view = latest();
        if !damage.is_salvageable()
            || view.brokers.keys().all(|id| *id == own)
            || !view.partitions().filter(is_ours).all(could_go_on)
        {
            return false;
        }
        tracing::warn!(%damage, "waiting for other brokers to take over");
        let deadline = env.now() + self.settings.session_timeout + TAKE_OVER_PATIENCE;
        while env.now() < deadline {
            let view = latest();
            // Otherwise a late proposal could still admit the process that has ended.
            let is_out = view.brokers.get(&own).is_none_or(|broker| !broker.is_live());
            if is_out && view.partitions().filter(is_ours).all(goes_on) {
                tracing::error!(%damage, "dropped a damaged journal's end, to copy it again");
                return true;
            }
            env.sleep(CHECK_EVERY).await;
        }
        false
    }
}
