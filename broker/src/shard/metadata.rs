//! Brings each committed view of the metadata to every shard, in order.

use std::cell::Cell;
use std::rc::Rc;
use std::sync::Arc;

use chiplog_core::metadata::{Partition, Topic, View};
use chiplog_core::settings::TopicSettings;
use chiplog_core::{BrokerEpoch, BrokerId, ClusterId, ErrorCode, PartitionId, Refusal, TopicId};
use chiplog_storage::Priority;
use futures::channel::oneshot;
use futures::future::join_all;
use futures::{FutureExt, Stream, StreamExt};
use rustc_hash::FxHashMap;

use super::{Node, Shard};
use crate::control::Published;
use crate::runtime::Env;

/// A shard's view of the metadata.
#[derive(Default)]
pub(crate) struct Topics {
    /// What clients are told.
    pub(crate) view: Arc<View>,
    /// What replicas act on. It is ahead of `view` until all of them have.
    pub(crate) latest: Arc<View>,
    /// Rises whenever a topic of `latest` comes, goes or grows.
    pub(crate) shape_version: u64,
    /// Rises whenever one goes.
    pub(crate) deletion_version: u64,
    by_id: FxHashMap<TopicId, Rc<LocalTopic>>,
}

pub(crate) struct LocalTopic {
    pub(crate) topic: Arc<Topic>,
    pub(crate) settings: TopicSettings,
    pub(crate) warned_of_expired_records: Cell<bool>,
}

impl LocalTopic {
    /// `id` must be one of this topic's.
    pub(super) fn partition(&self, id: PartitionId) -> &Partition {
        &self.topic.partitions[id.index as usize]
    }
}

impl Topics {
    fn set_latest(&mut self, view: Arc<View>) {
        let shape = |topic: &Arc<Topic>| (topic.id, topic.partitions.len());
        self.shape_version +=
            u64::from(view.topics().map(shape).ne(self.latest.topics().map(shape)));
        self.deletion_version +=
            u64::from(view.deleted_topics().last() != self.latest.deleted_topics().last());
        self.latest = view;
    }

    pub(crate) fn get(&self, id: TopicId) -> Option<&Rc<LocalTopic>> {
        self.by_id.get(&id)
    }
}

impl<E: Env> Shard<E> {
    /// The partition's topic, and the shard that holds it.
    pub(crate) fn locate(&self, id: PartitionId) -> Result<(Rc<LocalTopic>, usize), Refusal> {
        let topics = self.topics.borrow();
        let Some(local) = topics.get(id.topic) else {
            let message = format!("no topic has the id {}", id.topic);
            return Err(Refusal::new(ErrorCode::UnknownTopicId, message));
        };
        let Some(partition) = local.topic.partitions.get(id.index as usize) else {
            let message = format!("topic {} has no partition {}", local.topic.name, id.index);
            return Err(Refusal::new(ErrorCode::UnknownTopicOrPartition, message));
        };
        Ok((local.clone(), partition.slot.shard(self.node.router.shard_count())))
    }

    /// Waits until every shard has acted on this version of the metadata.
    pub(crate) async fn await_version(&self, version: u64) {
        self.await_metadata(|| self.applied_version.get() >= version).await;
    }

    pub(crate) async fn await_metadata(&self, is_as_wanted: impl FnMut() -> bool) {
        self.metadata_changed.until_true(is_as_wanted).await;
    }

    /// Waits until replicas may have other roles than at count `seen`, and returns the new count.
    pub(crate) async fn await_roles_after(&self, seen: u64) -> u64 {
        self.metadata_changed
            .until(|| Some(self.role_changes.get()).filter(|now| *now > seen))
            .await
    }

    /// Waits until the shard is not half-way through a view.
    pub(super) async fn await_adoption(&self) {
        self.await_metadata(|| {
            Arc::ptr_eq(&self.topics.borrow().view, &self.topics.borrow().latest)
        })
        .await;
    }

    pub(super) fn roles_changed(&self) {
        self.role_changes.update(|count| count + 1);
        self.metadata_changed.notify();
    }

    pub(crate) fn cluster_id(&self) -> ClusterId {
        self.topics
            .borrow()
            .latest
            .cluster_id
            .expect("a node serves only once its cluster has formed")
    }

    /// Whether the broker that the metadata knows by our id is this process.
    pub(super) fn is_registered(&self) -> bool {
        let own = self.node.session();
        self.topics.borrow().latest.brokers.get(&own.broker).is_some_and(|b| b.epoch == own.epoch)
    }

    pub(super) fn live_epoch(&self, id: BrokerId) -> Option<BrokerEpoch> {
        let topics = self.topics.borrow();
        topics.latest.brokers.get(&id).filter(|broker| broker.is_live()).map(|broker| broker.epoch)
    }

    async fn adopt(self: &Rc<Self>, view: Arc<View>) {
        let is_first = self.topics.borrow().view.cluster_id.is_none();
        let has_new_settings = self.topics.borrow().latest.settings != view.settings;
        if has_new_settings {
            self.settings.replace(Arc::new(self.node.settings.under(&view.settings)));
        }
        self.topics.borrow_mut().set_latest(view.clone());
        for topic in view.topics() {
            let known = self.topics.borrow().get(topic.id).cloned();
            if has_new_settings || known.is_none_or(|known| !Arc::ptr_eq(&known.topic, topic)) {
                let local = Rc::new(LocalTopic {
                    topic: topic.clone(),
                    settings: self.settings().for_topic(&topic.configs),
                    warned_of_expired_records: Cell::new(false),
                });
                self.open_replicas(&local, is_first).await;
                self.topics.borrow_mut().by_id.insert(topic.id, local);
            }
        }
        self.topics.borrow_mut().view = view;
        self.roles_changed();
        // An ISR may have shrunk.
        self.agenda.followers_trimmed.notify();
    }

    /// Returns once no replica of a topic that `view` lacks is served. The output resolves once
    /// their directories are gone too.
    fn retire(self: &Rc<Self>, view: Arc<View>) -> oneshot::Receiver<()> {
        self.topics.borrow_mut().by_id.retain(|id, _| view.topic(*id).is_some());
        let logs = self.end_replicas(&view);
        let (done, removed) = oneshot::channel();
        self.spawn(Priority::Live, async move |shard| {
            shard.remove_logs_of_deleted_topics(logs, &view).await;
            let _ = done.send(());
        });
        removed
    }
}

impl<E: Env> Node<E> {
    /// The first view. Topics may have been deleted while the broker was down.
    pub(crate) async fn apply_first(&self, first: Published) {
        join_all(self.retire(&first.view).await).await;
        self.adopt(first).await;
    }

    async fn retire(&self, view: &Arc<View>) -> Vec<oneshot::Receiver<()>> {
        let view = view.clone();
        self.router.call_all(async move |shard| shard.retire(view)).await
    }

    async fn adopt(&self, Published { version, view }: Published) {
        self.router.call_all(async move |shard| shard.adopt(view).await).await;
        let announce = async move |shard: Rc<Shard<E>>| {
            shard.applied_version.set(version);
            shard.metadata_changed.notify();
        };
        self.router.call_all(announce).await;
    }
}

/// `current` has been applied already. No disk is waited for, so that a failover never is, unless
/// a new topic needs the directories of one that is still being removed.
pub(crate) async fn follow_metadata<E: Env>(
    node: &Node<E>,
    mut current: Arc<View>,
    views: impl Stream<Item = Published>,
) {
    let mut views = std::pin::pin!(views);
    let mut removals = Vec::new();
    while let Some(next) = views.next().await {
        let gone = current.topics().filter(|topic| next.view.topic(topic.id).is_none());
        let names: Vec<_> = gone.map(|topic| topic.name.clone()).collect();
        if !names.is_empty() {
            removals.push((names, join_all(node.retire(&next.view).await)));
        }
        removals.retain_mut(|(_, removed)| removed.now_or_never().is_none());
        let is_back = |name: &String| next.view.topic_named(name).is_some();
        let in_the_way = removals.extract_if(.., |(names, _)| names.iter().any(is_back));
        join_all(in_the_way.map(|(_, removed)| removed).collect::<Vec<_>>()).await;
        current = next.view.clone();
        node.adopt(next).await;
    }
}
