//! The reply to a Fetch, which shares its record batches with the send queue instead of copying them.

use bytes::{BufMut, Bytes};
use chiplog_core::request::Fetched;
use chiplog_core::{BrokerId, LeaderEpoch, TopicId};
use kafka_protocol::messages::fetch_response::NodeEndpoint;
use kafka_protocol::protocol::Encodable;

use crate::SendQueue;

const FIRST_FLEXIBLE: i16 = 12;

/// Whatever a version lacks is left out of it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct FetchReply {
    pub throttle_time_ms: i32,
    pub error_code: i16,
    pub session_id: i32,
    pub topics: Vec<FetchedTopic>,
    /// Of the leaders that partitions name.
    pub endpoints: Vec<NodeEndpoint>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct FetchedTopic {
    pub name: String,
    pub id: TopicId,
    pub partitions: Vec<FetchedPartition>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct FetchedPartition {
    pub index: i32,
    /// The error is Kafka's code.
    pub result: Result<Fetched, i16>,
    pub preferred_replica: Option<BrokerId>,
    pub leader: Option<(BrokerId, LeaderEpoch)>,
}

/// Everything but the batches, and where each of those belongs in it.
struct Writer<'a> {
    version: i16,
    bytes: Vec<u8>,
    batches: Vec<(usize, &'a Bytes)>,
}

impl FetchReply {
    pub fn record_bytes(&self) -> usize {
        let read = self.topics.iter().flat_map(|topic| &topic.partitions).flat_map(|it| &it.result);
        read.map(Fetched::size_bytes).sum()
    }

    pub fn encode(&self, correlation: i32, version: i16, queue: &mut SendQueue) {
        let mut writer = Writer { version, bytes: Vec::new(), batches: Vec::new() };
        writer.bytes.put_i32(correlation);
        writer.end_struct(None);
        writer.reply(self);

        let Writer { bytes, batches, .. } = writer;
        let size_bytes = bytes.len() + batches.iter().map(|(_, batch)| batch.len()).sum::<usize>();
        queue.copy(
            &i32::try_from(size_bytes).expect("fetch.max.bytes bounds a reply").to_be_bytes(),
        );
        let mut copied = 0;
        for (place, batch) in batches {
            queue.copy(&bytes[std::mem::replace(&mut copied, place)..place]);
            queue.share(batch);
        }
        queue.copy(&bytes[copied..]);
    }
}

impl<'a> Writer<'a> {
    fn reply(&mut self, reply: &'a FetchReply) {
        self.bytes.put_i32(reply.throttle_time_ms);
        if self.version >= 7 {
            self.bytes.put_i16(reply.error_code);
            self.bytes.put_i32(reply.session_id);
        }
        self.length(Some(reply.topics.len()));
        reply.topics.iter().for_each(|topic| self.topic(topic));

        let mut endpoints = Vec::new();
        if self.version >= 16 && !reply.endpoints.is_empty() {
            put_varint(&mut endpoints, reply.endpoints.len() + 1);
            for endpoint in &reply.endpoints {
                endpoint.encode(&mut endpoints, self.version).expect("version 16 has all of it");
            }
        }
        self.end_struct((!endpoints.is_empty()).then_some((0, &endpoints)));
    }

    fn topic(&mut self, topic: &'a FetchedTopic) {
        match self.version {
            13.. => self.bytes.put_slice(&topic.id.0),
            FIRST_FLEXIBLE => put_varint(&mut self.bytes, topic.name.len() + 1),
            _ => self.bytes.put_i16(topic.name.len() as i16),
        }
        if self.version <= FIRST_FLEXIBLE {
            self.bytes.put_slice(topic.name.as_bytes());
        }
        self.length(Some(topic.partitions.len()));
        topic.partitions.iter().for_each(|partition| self.partition(partition));
        self.end_struct(None);
    }

    fn partition(&mut self, partition: &'a FetchedPartition) {
        let (error_code, start, high_watermark, batches) = match &partition.result {
            Ok(read) => (0, read.start_offset.0, read.high_watermark.0, &read.batches[..]),
            Err(code) => (*code, -1, -1, &[][..]),
        };
        let (stable_end, aborted) =
            partition.result.as_ref().map_or((-1, &[][..]), |it| (it.stable_end.0, &it.aborted));
        self.bytes.put_i32(partition.index);
        self.bytes.put_i16(error_code);
        self.bytes.put_i64(high_watermark);
        self.bytes.put_i64(stable_end);
        if self.version >= 5 {
            self.bytes.put_i64(start);
        }
        self.length(Some(aborted.len()).filter(|count| *count > 0));
        for transaction in aborted {
            self.bytes.put_i64(transaction.producer.0);
            self.bytes.put_i64(transaction.first.0);
            self.end_struct(None);
        }
        if self.version >= 11 {
            self.bytes.put_i32(partition.preferred_replica.map_or(-1, |replica| replica.0));
        }
        // Never null, which librdkafka cannot read.
        self.length(Some(batches.iter().map(Bytes::len).sum()));
        self.batches.extend(batches.iter().map(|batch| (self.bytes.len(), batch)));

        let hint = |(id, epoch): (BrokerId, LeaderEpoch)| {
            [&id.0.to_be_bytes()[..], &epoch.0.to_be_bytes(), &[0]].concat()
        };
        self.end_struct(partition.leader.map(hint).as_deref().map(|leader| (1, leader)));
    }

    /// Of an array or of bytes. `None` is null.
    fn length(&mut self, length: Option<usize>) {
        match self.version {
            FIRST_FLEXIBLE.. => put_varint(&mut self.bytes, length.map_or(0, |length| length + 1)),
            _ => self.bytes.put_i32(length.map_or(-1, |length| length as i32)),
        }
    }

    fn end_struct(&mut self, tagged: Option<(u8, &[u8])>) {
        if self.version >= FIRST_FLEXIBLE {
            self.bytes.put_u8(tagged.is_some().into());
            if let Some((tag, content)) = tagged {
                self.bytes.put_u8(tag);
                put_varint(&mut self.bytes, content.len());
                self.bytes.put_slice(content);
            }
        }
    }
}

pub(super) fn put_varint(bytes: &mut Vec<u8>, mut value: usize) {
    while value >= 0x80 {
        bytes.put_u8(value as u8 | 0x80);
        value >>= 7;
    }
    bytes.put_u8(value as u8);
}
