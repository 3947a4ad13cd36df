//! The ways to misbehave, each in both protocols.

use std::net::SocketAddr;
use std::time::Duration;

use bytes::Bytes;
use chiplog_core::batch::Compression;
use chiplog_core::request::*;
use chiplog_core::{Offset, PartitionId, TopicId};
use chiplog_net::kafka::messages;
use chiplog_net::native::{ClientMessage, Preamble, Subscription, VERSION};

use super::crowd::Role;
use super::frames::{batch, kafka, kafka_fetch, kafka_produce, native, native_request};
use super::{FLOODED, STOCKED};

const NOW_AND_THEN: Duration = Duration::from_secs(2);

/// What the roles need to know of a broker.
pub struct Stage {
    pub native: SocketAddr,
    pub kafka: SocketAddr,
    pub shards: u16,
    pub max_frame_bytes: usize,
    pub stocked: TopicId,
    pub flooded: TopicId,
}

impl Stage {
    fn in_native(&self, shard: Option<u16>, opening: &[u8], refrain: Bytes) -> Role {
        let opening = [&Preamble { version: VERSION, shard }.to_bytes(), opening].concat().into();
        Role { address: self.native, opening, refrain, pause: NOW_AND_THEN, reads: false }
    }

    fn in_kafka(&self, opening: &[u8], refrain: Bytes) -> Role {
        let opening = Bytes::copy_from_slice(opening);
        Role { address: self.kafka, opening, refrain, pause: NOW_AND_THEN, reads: false }
    }

    /// Each asks for one small thing now and then, as an idle client does.
    pub fn idlers(&self) -> Vec<Role> {
        let roles = [
            self.in_native(
                None,
                &self.subscribe(self.flooded),
                native_request(Request::ListGroups),
            ),
            self.in_kafka(&[], {
                kafka(&kafka_fetch(FLOODED, 0, 0).with_min_bytes(1).with_max_wait_ms(5000))
            }),
        ];
        roles.map(|role| Role { reads: true, pause: 3 * NOW_AND_THEN, ..role }).into()
    }

    /// To both partitions, of which one is on whichever shard has the connection.
    fn subscribe(&self, topic: TopicId) -> Vec<u8> {
        let subscription = |index| Subscription {
            partition: PartitionId { topic, index },
            offset: Offset(0),
            token: 0,
            epochs: Default::default(),
            isolation: Default::default(),
        };
        let credit = native(&ClientMessage::Credit { bytes: u32::MAX });
        [native(&ClientMessage::Subscribe([0, 1].map(subscription).into())), credit].concat()
    }

    /// They ask for records, pushes and the metadata of thousands of partitions.
    pub fn non_readers(&self) -> Vec<Role> {
        let (partition, max_bytes) = (PartitionId { topic: self.stocked, index: 0 }, 8 << 20);
        let wanted = FetchPartition {
            partition,
            offset: Offset(0),
            max_bytes,
            epochs: Default::default(),
            isolation: Default::default(),
        };
        let fetch = Request::Fetch(FetchRequest { max_bytes, partitions: vec![wanted] });
        let metadata = Request::Metadata(MetadataRequest { topics: None, auto_create: false });
        let many = |frame: Bytes| Bytes::from(frame.repeat(16));
        let no_credit = native(&ClientMessage::Credit { bytes: 0 });
        vec![
            self.in_native(None, &[], many(native_request(fetch))),
            self.in_native(None, &self.subscribe(self.stocked), no_credit),
            self.in_native(None, &[], many(native_request(metadata))),
            self.in_kafka(&[], many(kafka(&kafka_fetch(STOCKED, 1, 0)))),
            self.in_kafka(
                &[],
                many(kafka(&messages::MetadataRequest::default().with_topics(None))),
            ),
        ]
    }

    /// Each sends half of a frame, and then a byte now and then.
    pub fn tricklers(&self) -> Vec<Role> {
        let both = |size: usize| {
            let (rest, half) = (size as u32 - 4, vec![0; size / 2]);
            let byte = Bytes::from_static(&[0]);
            [
                self.in_native(None, &[&rest.to_le_bytes(), &half[..]].concat(), byte.clone()),
                self.in_kafka(&[&rest.to_be_bytes(), &half[..]].concat(), byte),
            ]
        };
        [1500, 12_000, 200_000, 1 << 20, self.max_frame_bytes].into_iter().flat_map(both).collect()
    }

    /// They write as fast as the broker reads: tiny, middling, large and compressed batches.
    pub fn flooders(&self) -> Vec<Role> {
        let batches = [
            (batch(b"x", 1, Compression::None), 200),
            (batch(&[1; 1000], 60, Compression::None), 1),
            (batch(&[1; 1000], 900, Compression::None), 1),
            (batch(&[1; 1000], 200, Compression::Lz4), 10),
            (batch(&[1; 100_000], 80, Compression::Zstd), 10),
        ];
        let mut roles = Vec::new();
        for (index, (bytes, count)) in (0..2).flat_map(|n| batches.clone().map(|it| (n, it))) {
            let partition = PartitionId { topic: self.flooded, index };
            let batches = vec![ProduceBatch { partition, bytes: bytes.clone() }];
            let write = native_request(Request::Produce(ProduceRequest {
                acks: Acks::All,
                batches,
                transaction: None,
            }));
            let shard = Some(roles.len() as u16 / 2 % self.shards);
            roles.push(self.in_native(shard, &[], write.repeat(count).into()));
            let write = kafka(&kafka_produce(FLOODED, index, bytes));
            roles.push(self.in_kafka(&[], write.repeat(count).into()));
        }
        // The frame outlives the first of these.
        let batches = [900, 1].into_iter().zip(0..).map(|(count, index)| ProduceBatch {
            partition: PartitionId { topic: self.flooded, index },
            bytes: batch(&[1; 1000], count, Compression::None),
        });
        let write =
            ProduceRequest { acks: Acks::All, batches: batches.collect(), transaction: None };
        roles.insert(0, self.in_native(None, &[], native_request(Request::Produce(write))));
        roles.into_iter().map(|role| Role { reads: true, pause: Duration::ZERO, ..role }).collect()
    }

    /// Each kind is a quarter of the crowd.
    pub fn everybody(&self) -> Vec<Role> {
        let kinds = [self.idlers(), self.non_readers(), self.tricklers(), self.flooders()];
        (0..20).flat_map(|n| kinds.each_ref().map(|kind| kind[n % kind.len()].clone())).collect()
    }
}
