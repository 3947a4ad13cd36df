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
        leader: Some(id),
        leader_epoch: LeaderEpoch(0),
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

pub(crate) fn metadata(Located { brokers, topic }: Located) -> Event {
    let topics = vec![TopicOutcome { name: TOPIC.into(), result: Ok(topic) }];
    Event::Metadata(Ok(MetadataResponse { cluster_id: ClusterId::default(), brokers, topics }))
}
