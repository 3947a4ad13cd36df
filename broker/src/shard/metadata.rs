//! Brings each committed view of the metadata to every shard, in order.

use std::cell::Cell;
use std::rc::Rc;
use std::sync::Arc;

use chiplog_core::metadata::{Topic, View};
use chiplog_core::settings::TopicSettings;
use chiplog_core::{ErrorCode, PartitionId, Refusal, TopicId};
use futures::{Stream, StreamExt};
use rustc_hash::FxHashMap;

use super::{Node, Shard};
use crate::control::Published;
use crate::runtime::Env;

/// A shard's view of the metadata.
#[derive(Default)]
pub(crate) struct Topics {
    pub(crate) view: Arc<View>,
    by_id: FxHashMap<TopicId, Rc<LocalTopic>>,
}

pub(crate) struct LocalTopic {
    pub(crate) topic: Arc<Topic>,
    pub(crate) settings: TopicSettings,
    pub(crate) warned_of_expired_records: Cell<bool>,
}

impl Topics {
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
        self.metadata_changed.until_true(|| self.applied_version.get() >= version).await;
    }

    async fn adopt(&self, view: Arc<View>) {
        let is_first = self.topics.borrow().view.cluster_id.is_none();
        for topic in view.topics() {
            let known = self.topics.borrow().get(topic.id).cloned();
            if known.is_none_or(|known| !Arc::ptr_eq(&known.topic, topic)) {
                let local = Rc::new(LocalTopic {
                    topic: topic.clone(),
                    settings: self.node.settings.for_topic(&topic.configs),
                    warned_of_expired_records: Cell::new(false),
                });
                self.open_replicas(&local, is_first).await;
                self.topics.borrow_mut().by_id.insert(topic.id, local);
            }
        }
        self.topics.borrow_mut().view = view;
    }

    async fn retire(&self, view: &View) {
        self.topics.borrow_mut().by_id.retain(|id, _| view.topic(*id).is_some());
        self.remove_replicas(view).await;
    }
}

impl<E: Env> Node<E> {
    pub(crate) async fn apply(&self, published: Published, topics_went: bool) {
        let Published { version, view } = published;
        // All shards give up old directories before any takes a new one: a topic that was deleted
        // and made again has the same names, perhaps on other shards.
        if topics_went {
            let view = view.clone();
            self.router.call_all(async move |shard| shard.retire(&view).await).await;
        }
        self.router.call_all(async move |shard| shard.adopt(view).await).await;
        let announce = async move |shard: Rc<Shard<E>>| {
            shard.applied_version.set(version);
            shard.metadata_changed.notify();
        };
        self.router.call_all(announce).await;
    }
}

/// `current` has been applied already.
pub(crate) async fn follow_metadata<E: Env>(
    node: &Node<E>,
    mut current: Arc<View>,
    views: impl Stream<Item = Published>,
) {
    let mut views = std::pin::pin!(views);
    while let Some(next) = views.next().await {
        let topics_went = current.topics().any(|topic| next.view.topic(topic.id).is_none());
        current = next.view.clone();
        node.apply(next, topics_went).await;
    }
}
