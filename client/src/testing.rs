//! Metadata for the tests of the state machines.

use chiplog_core::request::PartitionDescription;
use chiplog_core::request::{BrokerDescription, MetadataResponse, TopicDescription, TopicOutcome};
use chiplog_core::{BrokerId, ClusterId, LeaderEpoch, Slot, TopicId};

use crate::client::Located;
use crate::network::Event;

pub(crate) const TOPIC: &str = "t";

/// A topic on one broker, whose partitions take the shards in turn.
pub(crate) fn located(partition_count: u32, shard_count: u16) -> Located {
    let id = BrokerId(1);
    let partition = |slot| PartitionDescription {
        slot: Slot(slot),
        replicas: vec![id],
        isr: vec![id],
        damaged: Vec::new(),
        leader: Some(id),
        leader_epoch: LeaderEpoch(0),
        version: Default::default(),
    };
    let address = "broker.invalid:9192".parse().unwrap();
    Located {
        brokers: vec![BrokerDescription { id, address, rack: None, shard_count }],
        topic: TopicDescription {
            id: TopicId([1; 16]),
            max_batch_bytes: 1000,
            partitions: (0..partition_count).map(partition).collect(),
        },
    }
}

/// A topic on brokers 1 to 3, each with its id as its port and as its rack.
pub(crate) fn replicated(partition_count: u32, leader: Option<i32>, epoch: i32) -> Located {
    let (mut found, ids) = (located(partition_count, 1), [1, 2, 3].map(BrokerId));
    let broker = |id: BrokerId| BrokerDescription {
        id,
        address: format!("broker.invalid:{id}").parse().unwrap(),
        rack: Some(id.to_string()),
        shard_count: 1,
    };
    found.brokers = ids.map(broker).into();
    for partition in &mut found.topic.partitions {
        (partition.replicas, partition.isr) = (ids.into(), ids.into());
        (partition.leader, partition.leader_epoch) = (leader.map(BrokerId), LeaderEpoch(epoch));
    }
    found
}

pub(crate) fn response(Located { brokers, topic }: Located) -> MetadataResponse {
    let topics = vec![TopicOutcome { name: TOPIC.into(), result: Ok(topic) }];
    MetadataResponse { cluster_id: ClusterId::default(), brokers, topics }
}

pub(crate) fn metadata(found: Located) -> Event {
    Event::Metadata(Ok(response(found)))
}
