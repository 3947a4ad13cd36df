//! Requests that are answered from metadata, or that change it.

use serde::{Deserialize, Serialize};

use super::MoveOrder;
use crate::metadata::{Address, Duty, Partition, QuotaEntity, Standing};
use crate::security::{Acl, Credential, Scram};
use crate::{
    BrokerId, ClusterId, FeatureLevel, LeaderEpoch, PartitionId, PartitionVersion, Refusal, Slot,
    TopicId,
};

#[derive(Clone, Debug, PartialEq)]
pub struct MetadataRequest {
    /// `None` asks for every topic.
    pub topics: Option<Vec<String>>,
    /// Create the named topics that are missing, if `auto.create.topics.enable` allows it.
    pub auto_create: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct MetadataResponse {
    pub cluster_id: ClusterId,
    pub brokers: Vec<BrokerDescription>,
    pub topics: Vec<TopicOutcome>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct BrokerDescription {
    pub id: BrokerId,
    /// As advertised for the listener that the request came in on.
    pub address: Address,
    pub rack: Option<String>,
    pub shard_count: u16,
}

#[derive(Clone, Debug, PartialEq)]
pub struct TopicOutcome {
    pub name: String,
    pub result: Result<TopicDescription, Refusal>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct TopicDescription {
    pub id: TopicId,
    /// The topic's `max.message.bytes`, so that a producer can size its batches.
    pub max_batch_bytes: u32,
    pub partitions: Vec<PartitionDescription>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PartitionDescription {
    pub slot: Slot,
    /// The preferred leader comes first.
    pub replicas: Vec<BrokerId>,
    pub isr: Vec<BrokerId>,
    /// Those that have lost data, or have a damaged segment.
    pub damaged: Vec<BrokerId>,
    pub leader: Option<BrokerId>,
    pub leader_epoch: LeaderEpoch,
    pub version: PartitionVersion,
}

impl From<&Partition> for PartitionDescription {
    fn from(partition: &Partition) -> Self {
        let Partition { slot, replicas, roles, leader_epoch, version, .. } = partition.clone();
        let is_damaged = |id: &_| roles.damaged.contains(id) || roles.mending.contains(id);
        let damaged = replicas.iter().copied().filter(is_damaged).collect();
        Self {
            slot,
            replicas,
            isr: roles.isr,
            damaged,
            leader: roles.leader,
            leader_epoch,
            version,
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct ConfigEntry {
    pub key: String,
    pub value: String,
    /// Set on the topic itself, as against inherited from the broker.
    pub overridden: bool,
}

/// One of a broker's settings.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SettingEntry {
    pub key: String,
    /// `None` if the broker works it out, or does without.
    pub value: Option<String>,
    pub source: SettingSource,
    pub needs_restart: bool,
}

/// A later one counts over an earlier one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SettingSource {
    Default,
    /// The broker's file, environment or command line.
    File,
    /// Changed at run time, for every broker.
    Cluster,
    /// Changed at run time, for this one.
    Broker,
}

/// Requests that the controller answers.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum ControlRequest {
    CreateTopic(CreateTopic),
    /// A value of `None` returns the setting to the broker's default.
    AlterTopic {
        topic: String,
        configs: Vec<(String, Option<String>)>,
    },
    /// `partitions` is the new total. `assignment` is empty, or lists the new ones' replicas.
    GrowTopic {
        topic: String,
        partitions: u32,
        assignment: Vec<Vec<BrokerId>>,
    },
    DeleteTopic {
        topic: String,
    },
    InitProducer,
    /// Has each leader hand over to its preferred replica. With `unclean`, instead gives a leader
    /// to those that have none, even one that lacks committed records.
    ElectLeaders {
        partitions: Vec<PartitionId>,
        unclean: bool,
    },
    Move(MoveOrder),
    SetDuty {
        broker: BrokerId,
        duty: Duty,
    },
    /// For one broker, or for all. A value of `None` takes an earlier change back.
    AlterSettings {
        broker: Option<BrokerId>,
        settings: Vec<(String, Option<String>)>,
    },
    /// It is answered before Raft has made the change.
    SetVoter {
        broker: BrokerId,
        votes: bool,
    },
    /// A rate of `None` removes that limit.
    AlterQuota {
        entity: QuotaEntity,
        changes: Vec<(String, Option<u64>)>,
    },
    /// A user with no credential left is gone.
    AlterUser {
        name: String,
        set: Vec<Credential>,
        removed: Vec<Scram>,
    },
    AlterAcls {
        added: Vec<Acl>,
        removed: Vec<Acl>,
    },
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct CreateTopic {
    pub name: String,
    pub partitions: Option<u32>,
    pub replication_factor: Option<u16>,
    /// Empty, or each partition's replicas with the preferred leader first.
    pub assignment: Vec<Vec<BrokerId>>,
    pub configs: Vec<(String, String)>,
}

/// The metadata quorum, as one node sees it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Quorum {
    /// `None` while this node knows of no leader of the quorum.
    pub controller: Option<BrokerId>,
    pub voters: Vec<BrokerId>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct ClusterDescription {
    pub id: ClusterId,
    pub feature_level: FeatureLevel,
    pub quorum: Quorum,
    /// Every registered broker, live or not, in order of id.
    pub brokers: Vec<BrokerStatus>,
    pub partitions: PartitionCounts,
}

#[derive(Clone, Debug, PartialEq)]
pub struct BrokerStatus {
    pub id: BrokerId,
    /// As advertised for the listener that the request came in on, if it has one of that name.
    pub address: Option<Address>,
    pub rack: Option<String>,
    pub shard_count: u16,
    pub standing: Standing,
    pub leader_count: u32,
    pub replica_count: u32,
    pub duty: Duty,
    /// The partitions that would take no writes without it.
    pub dependent_count: u32,
}

/// A partition counts under every heading that fits it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct PartitionCounts {
    pub total: u32,
    pub under_replicated: u32,
    pub below_minimum: u32,
    pub offline: u32,
    pub moving: u32,
}
