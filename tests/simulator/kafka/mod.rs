//! Kafka's protocol, spoken through `kafka-protocol` to simulated brokers.

mod admin;
mod compaction;
mod elections;
mod groups;
mod quotas;
mod reads;
mod transactions;
mod writes;

use bytes::{Buf, BufMut, Bytes};
use chiplog_broker::runtime::Env;
use chiplog_core::metadata::Address;
use chiplog_net::kafka::frame_size;
use chiplog_net::kafka::messages::fetch_request::{FetchPartition, FetchTopic};
use chiplog_net::kafka::messages::produce_request::{PartitionProduceData, TopicProduceData};
use chiplog_net::kafka::messages::*;
use chiplog_net::kafka::protocol::{Decodable, Encodable, HeaderVersion, Request};

use crate::cluster::harness::{Cluster, host_name};
use crate::world::Client;

pub struct Kafka {
    client: Client,
    pub sent: i32,
    pub answered: i32,
}

impl Kafka {
    pub async fn connect(cluster: &Cluster, broker: i32) -> Self {
        Self::try_connect(cluster, broker).await.unwrap()
    }

    pub async fn try_connect(cluster: &Cluster, broker: i32) -> Option<Self> {
        let socket = cluster.sim.connect(&Address { host: host_name(broker), port: 9092 }).await;
        Some(Self { client: Client::new(socket.ok()?), sent: 0, answered: 0 })
    }

    async fn send_raw(&mut self, key: i16, version: i16, header_version: i16, body: &[u8]) {
        self.sent += 1;
        let header =
            RequestHeader::default().with_request_api_key(key).with_request_api_version(version);
        let mut frame = vec![0; 4];
        header.with_correlation_id(self.sent).encode(&mut frame, header_version).unwrap();
        frame.extend(body);
        let size = frame.len() as u32 - 4;
        (&mut frame[..]).put_u32(size);
        self.client.write(&frame).await;
    }

    pub async fn send<R: Request>(&mut self, version: i16, request: &R) {
        let mut body = Vec::new();
        request.encode(&mut body, version).unwrap();
        self.send_raw(R::KEY, version, R::header_version(version), &body).await;
    }

    /// Of the oldest request that has none yet. `None` once the broker has closed the connection.
    pub async fn reply<R: Decodable + HeaderVersion>(&mut self, version: i16) -> Option<R> {
        let mut frame = self.client.frame(|bytes| frame_size(bytes, usize::MAX).unwrap()).await?;
        frame.advance(4);
        self.answered += 1;
        let header = ResponseHeader::decode(&mut frame, R::header_version(version)).unwrap();
        assert_eq!(header.correlation_id, self.answered);
        let reply = R::decode(&mut frame, version).unwrap();
        assert!(frame.is_empty());
        Some(reply)
    }

    pub async fn call<R: Request>(&mut self, version: i16, request: R) -> R::Response {
        self.send(version, &request).await;
        self.reply(version)
            .await
            .unwrap_or_else(|| panic!("key {} version {version} got no reply", R::KEY))
    }
}

pub fn name(topic: &str) -> TopicName {
    TopicName(topic.to_owned().into())
}

/// To topic `t`.
pub fn produce(acks: i16, partition: i32, batch: Bytes) -> ProduceRequest {
    let part = PartitionProduceData::default().with_index(partition).with_records(Some(batch));
    let topic = TopicProduceData::default().with_name(name("t")).with_partition_data(vec![part]);
    ProduceRequest::default().with_timeout_ms(30_000).with_acks(acks).with_topic_data(vec![topic])
}

fn fetch(cluster: &Cluster, from: &[(i32, i64)]) -> FetchRequest {
    fetch_from(cluster, "t", from)
}

/// Each partition at an offset, with no session and no wait.
pub fn fetch_from(cluster: &Cluster, topic_name: &str, from: &[(i32, i64)]) -> FetchRequest {
    let part = |&(index, offset)| {
        FetchPartition::default()
            .with_partition(index)
            .with_fetch_offset(offset)
            .with_partition_max_bytes(1 << 20)
    };
    let mut topic = FetchTopic::default()
        .with_topic(name(topic_name))
        .with_partitions(from.iter().map(part).collect());
    topic.topic_id = format!(
        "{:032x}",
        u128::from_be_bytes(cluster.quorum.view().topic_named(topic_name).unwrap().id.0)
    )
    .parse()
    .unwrap();
    FetchRequest::default().with_topics(Vec::from_iter((!from.is_empty()).then_some(topic)))
}

fn sizes(reply: &FetchResponse) -> Vec<(i32, usize)> {
    let parts = reply.responses.iter().flat_map(|topic| &topic.partitions);
    parts
        .map(|part| (part.partition_index, part.records.as_ref().expect("never null").len()))
        .collect()
}
