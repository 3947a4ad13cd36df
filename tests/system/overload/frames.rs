//! Requests as bytes, in both protocols.

use std::time::SystemTime;

use bytes::{Buf, BufMut, Bytes};
use chiplog_core::Timestamp;
use chiplog_core::batch::{BatchBuilder, Compression};
use chiplog_core::request::Request;
use chiplog_net::SendQueue;
use chiplog_net::kafka::messages::fetch_request::{FetchPartition, FetchTopic};
use chiplog_net::kafka::messages::produce_request::{PartitionProduceData, TopicProduceData};
use chiplog_net::kafka::messages::{FetchRequest, ProduceRequest, RequestHeader, TopicName};
use chiplog_net::kafka::protocol::{self, Encodable};
use chiplog_net::native::{ClientMessage, Encoder, RecordFormat};

/// Of every request in Kafka's protocol. Produce, Fetch and Metadata all have it.
pub const KAFKA_VERSION: i16 = 8;

pub fn batch(value: &[u8], count: usize, compression: Compression) -> Bytes {
    let now = Timestamp(SystemTime::UNIX_EPOCH.elapsed().unwrap().as_millis() as i64);
    let mut builder = BatchBuilder::default();
    (0..count).for_each(|_| builder.push(now, None, Some(value), &[]));
    builder.finish(compression, None).into()
}

pub fn native(message: &ClientMessage) -> Bytes {
    let mut queue = SendQueue::default();
    Encoder::default().client(message, &mut queue);
    queue.copy_to_bytes(queue.len())
}

pub fn native_request(request: Request) -> Bytes {
    native(&ClientMessage::Request { correlation: 1, request, format: RecordFormat::Batches })
}

pub fn kafka<R: protocol::Request>(request: &R) -> Bytes {
    let header = RequestHeader::default().with_request_api_key(R::KEY);
    let (header, mut frame) = (header.with_request_api_version(KAFKA_VERSION), vec![0; 4]);
    header.encode(&mut frame, R::header_version(KAFKA_VERSION)).unwrap();
    request.encode(&mut frame, KAFKA_VERSION).unwrap();
    let size = frame.len() as u32 - 4;
    (&mut frame[..]).put_u32(size);
    frame.into()
}

pub fn kafka_produce(topic: &str, partition: u32, batch: Bytes) -> ProduceRequest {
    let part = PartitionProduceData::default().with_index(partition as i32);
    let topic = (TopicProduceData::default().with_name(TopicName(topic.to_owned().into())))
        .with_partition_data(vec![part.with_records(Some(batch))]);
    ProduceRequest::default().with_timeout_ms(30_000).with_acks(-1).with_topic_data(vec![topic])
}

pub fn kafka_fetch(topic: &str, partition: u32, offset: i64) -> FetchRequest {
    let part = FetchPartition::default().with_partition(partition as i32).with_fetch_offset(offset);
    let topic = (FetchTopic::default().with_topic(TopicName(topic.to_owned().into())))
        .with_partitions(vec![part.with_partition_max_bytes(8 << 20)]);
    FetchRequest::default().with_topics(vec![topic])
}
