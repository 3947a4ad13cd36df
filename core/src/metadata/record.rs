use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{Broker, Partition, Topic};
use crate::{ClusterId, ProducerId, TopicId};

/// One change of metadata. This is a stored format: add variants at the end, and change none.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Record {
    FormCluster(ClusterId),
    /// Also starts a new epoch in each partition that the broker leads: it may have lost the
    /// unsynced end of the old one.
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
}
