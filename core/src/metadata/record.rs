use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{Broker, EpochStep, Partition, Roles, Standing, Topic};
use crate::{BrokerId, ClusterId, FeatureLevel, ProducerId, TopicId};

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
}
