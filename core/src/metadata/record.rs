use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::{
    Broker, Cause, Duty, EpochStep, Partition, QuotaEntity, Rates, Roles, Standing, Topic,
};
use crate::security::{Acl, Credential};
use crate::{BrokerId, ClusterId, FeatureLevel, PartitionId, ProducerId, TopicId};

/// One change of metadata. This is a stored format: add variants at the end, and change none.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Record {
    FormCluster(ClusterId),
    RegisterBroker(Broker),
    CreateTopic(Topic),
    SetTopicConfigs {
        topic: TopicId,
        configs: BTreeMap<String, String>,
    },
    AddPartitions {
        topic: TopicId,
        partitions: Vec<Partition>,
    },
    DeleteTopic(TopicId),
    /// Every id below `end` is spoken for.
    ReserveProducerIds {
        end: ProducerId,
    },
    SetFeatureLevel(FeatureLevel),
    SetStanding {
        broker: BrokerId,
        standing: Standing,
    },
    /// Each of these partitions gets `roles`, and its next version.
    ChangeRoles {
        topic: TopicId,
        indexes: Vec<u32>,
        roles: Roles,
        step: EpochStep,
    },
    /// The partition gains those of `to` that it lacks, and its next version.
    StartMove {
        partition: PartitionId,
        to: Vec<BrokerId>,
        cause: Cause,
    },
    /// Each is left with the replicas that it was moving to.
    FinishMoves {
        topic: TopicId,
        indexes: Vec<u32>,
    },
    /// Each loses the replicas that only an earlier course of its move wanted, unless they are members.
    DropAbandoned {
        topic: TopicId,
        indexes: Vec<u32>,
    },
    SetDuty {
        broker: BrokerId,
        duty: Duty,
    },
    /// Its duty stays, so that a restart does not put it back in service.
    ForgetBroker(BrokerId),
    /// All that are changed for that broker, or for the whole cluster.
    SetSettings {
        broker: Option<BrokerId>,
        settings: BTreeMap<String, String>,
    },
    /// Those that should vote. Raft's membership follows.
    SetVoters(BTreeSet<BrokerId>),
    SetQuota(QuotaEntity, Rates),
    /// With none, the user is gone.
    SetUser(String, Vec<Credential>),
    ChangeAcls {
        added: Vec<Acl>,
        removed: Vec<Acl>,
    },
}
