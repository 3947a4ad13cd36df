use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Broker, Duty, Partition, Quotas, Record, Standing};
use crate::security::{Acls, Users};
use crate::{BrokerEpoch, BrokerId, ClusterId, FeatureLevel, PartitionId, ProducerId, TopicId};

/// A broker that has missed more deletions than this sets the data aside instead of removing it.
const REMEMBERED_DELETIONS: usize = 10_000;
/// More than any epoch or version can have risen in the metadata that a recovery loses.
pub(super) const RECOVERY_LEAP: u16 = u16::MAX;

/// Settings that were changed while the cluster ran: for one broker, or under `None` for all.
pub type SettingChanges = BTreeMap<Option<BrokerId>, BTreeMap<String, String>>;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Topic {
    pub id: TopicId,
    pub name: String,
    /// Only what was set on the topic; the rest comes from each broker's defaults.
    pub configs: BTreeMap<String, String>,
    pub partitions: Vec<Partition>,
}

/// Which line of a cluster's metadata this is. Each recovery begins another.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Lineage {
    pub recoveries: u32,
    /// Of the last one.
    pub survivor: BrokerId,
}

/// All committed metadata. A clone shares the topics, so `Arc::ptr_eq` tells which ones changed.
///
/// Snapshots store this as it is, so it is a stored format, with everything in it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct View {
    pub cluster_id: Option<ClusterId>,
    pub feature_level: FeatureLevel,
    pub brokers: BTreeMap<BrokerId, Broker>,
    pub last_broker_epoch: BrokerEpoch,
    pub next_producer_id: ProducerId,
    topics: BTreeMap<TopicId, Arc<Topic>>,
    ids_by_name: BTreeMap<Arc<str>, TopicId>,
    deleted_topics: VecDeque<TopicId>,
    duties: BTreeMap<BrokerId, Duty>,
    pub settings: SettingChanges,
    pub voters: BTreeSet<BrokerId>,
    /// Since the cluster formed. Brokers' files may then list others.
    pub have_voters_changed: bool,
    pub lineage: Lineage,
    pub quotas: Arc<Quotas>,
    pub users: Arc<Users>,
    pub acls: Arc<Acls>,
}

impl View {
    pub fn duty(&self, id: BrokerId) -> Duty {
        self.duties.get(&id).copied().unwrap_or_default()
    }

    /// Those that are not being decommissioned.
    pub fn staying_brokers(&self) -> impl Iterator<Item = BrokerId> {
        self.brokers.keys().copied().filter(|id| self.duty(*id) != Duty::Leaving)
    }

    pub fn live_brokers(&self) -> impl Iterator<Item = &Broker> {
        self.brokers.values().filter(|broker| broker.is_live())
    }

    pub fn topic(&self, id: TopicId) -> Option<&Arc<Topic>> {
        self.topics.get(&id)
    }

    pub fn topic_named(&self, name: &str) -> Option<&Arc<Topic>> {
        self.topic(*self.ids_by_name.get(name)?)
    }

    /// In order of name.
    pub fn topics(&self) -> impl Iterator<Item = &Arc<Topic>> {
        self.ids_by_name.values().map(|id| &self.topics[id])
    }

    /// Of every topic, in no useful order.
    pub fn partitions(&self) -> impl Iterator<Item = &Partition> {
        self.topics.values().flat_map(|topic| &topic.partitions)
    }

    /// In order of their topics' names.
    pub fn partitions_by_id(&self) -> impl Iterator<Item = (PartitionId, &Partition)> {
        self.topics().flat_map(|topic| {
            let ids = (0..).map(|index| PartitionId { topic: topic.id, index });
            ids.zip(&topic.partitions)
        })
    }

    pub fn partition(&self, id: PartitionId) -> Option<&Partition> {
        self.topic(id.topic)?.partitions.get(id.index as usize)
    }

    /// A topic that is merely absent is no order to delete its data; this is.
    pub fn was_deleted(&self, id: TopicId) -> bool {
        self.deleted_topics.contains(&id)
    }

    pub fn deleted_topics(&self) -> impl Iterator<Item = TopicId> {
        self.deleted_topics.iter().copied()
    }

    /// The only way that a view changes, live and in recovery alike.
    pub fn apply(&mut self, record: Record) {
        match record {
            Record::FormCluster(id) => {
                self.cluster_id.get_or_insert(id);
            }
            Record::RegisterBroker(broker) => {
                self.last_broker_epoch = broker.epoch;
                self.brokers.insert(broker.profile.id, broker);
            }
            Record::CreateTopic(topic) => {
                self.ids_by_name.insert(topic.name.as_str().into(), topic.id);
                self.topics.insert(topic.id, Arc::new(topic));
            }
            Record::SetTopicConfigs { topic, configs } => {
                if let Some(topic) = self.topics.get_mut(&topic) {
                    Arc::make_mut(topic).configs = configs;
                }
            }
            Record::AddPartitions { topic, partitions } => {
                if let Some(topic) = self.topics.get_mut(&topic) {
                    Arc::make_mut(topic).partitions.extend(partitions);
                }
            }
            Record::DeleteTopic(id) => self.delete_topic(id),
            Record::ReserveProducerIds { end } => {
                self.next_producer_id = self.next_producer_id.max(end);
            }
            Record::SetFeatureLevel(level) => self.feature_level = level,
            Record::SetStanding { broker, standing } => {
                self.brokers.entry(broker).and_modify(|broker| broker.standing = standing);
            }
            Record::ChangeRoles { topic, indexes, roles, step } => {
                self.change_each(topic, &indexes, |it| it.change(roles.clone(), step));
            }
            Record::StartMove { partition: PartitionId { topic, index }, to, cause } => {
                self.change_each(topic, &[index], |it| it.start_move(to.clone(), cause));
            }
            Record::FinishMoves { topic, indexes } => {
                self.change_each(topic, &indexes, Partition::finish_move);
            }
            Record::DropAbandoned { topic, indexes } => {
                self.change_each(topic, &indexes, Partition::drop_abandoned);
            }
            Record::SetDuty { broker, duty } => _ = self.duties.insert(broker, duty),
            Record::ForgetBroker(id) => {
                self.brokers.remove(&id);
                self.settings.remove(&Some(id));
            }
            Record::SetSettings { broker, settings } => _ = self.settings.insert(broker, settings),
            Record::SetVoters(voters) => {
                self.have_voters_changed |= !self.voters.is_empty();
                self.voters = voters;
            }
            Record::SetUser(name, credentials) => {
                Arc::make_mut(&mut self.users).set(name, credentials)
            }
            Record::ChangeAcls { added, removed } => {
                Arc::make_mut(&mut self.acls).change(added, &removed)
            }
            Record::SetQuota(entity, rates) => Arc::make_mut(&mut self.quotas).set(entity, rates),
        }
    }

    /// The metadata with which `survivor` goes on as the only voter. This view may be out of date,
    /// so no broker stays live, and every partition elects by comparing logs.
    pub fn recovered_by(mut self, survivor: BrokerId) -> Self {
        self.lineage = Lineage { recoveries: self.lineage.recoveries + 1, survivor };
        (self.voters, self.have_voters_changed) = ([survivor].into(), true);
        self.last_broker_epoch.0 += i64::from(RECOVERY_LEAP);
        self.brokers.values_mut().for_each(|broker| broker.standing = Standing::Stopped);
        for topic in self.topics.values_mut() {
            Arc::make_mut(topic).partitions.iter_mut().for_each(Partition::distrust);
        }
        self
    }

    fn change_each(&mut self, topic: TopicId, indexes: &[u32], change: impl Fn(&mut Partition)) {
        let Some(topic) = self.topics.get_mut(&topic).map(Arc::make_mut) else { return };
        for index in indexes {
            topic.partitions.get_mut(*index as usize).into_iter().for_each(&change);
        }
    }

    /// This view, as it would be with `records` committed.
    pub(crate) fn after(&self, records: &[Record]) -> Self {
        let mut after = self.clone();
        records.iter().for_each(|record| after.apply(record.clone()));
        after
    }

    fn delete_topic(&mut self, id: TopicId) {
        let Some(topic) = self.topics.remove(&id) else { return };
        self.ids_by_name.remove(topic.name.as_str());
        if self.deleted_topics.len() == REMEMBERED_DELETIONS {
            self.deleted_topics.pop_front();
        }
        self.deleted_topics.push_back(id);
    }
}
