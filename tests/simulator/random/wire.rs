//! A connection for one partition, in either protocol. `None` means that it broke or fell silent.

use bytes::Bytes;
use chiplog_core::request::{self, Acks, Fetched, ReaderEpochs, Request, Response};
use chiplog_core::{ErrorCode, LeaderEpoch, Offset};
use chiplog_net::kafka::messages::{FetchResponse, ProduceResponse};

use super::plan::Kind;
use super::run::{Run, Subject};
use crate::kafka::{self, Kafka};
use crate::world::{Client, code, produce_request};

pub const PATIENCE_MS: u64 = 1500;
const PRODUCE_VERSION: i16 = 9;
const FETCH_VERSION: i16 = 12;

enum Protocol {
    Native(Client),
    Kafka(Kafka),
}

pub struct Wire<'a> {
    run: &'a Run<'a>,
    subject: &'a Subject,
    broker: i32,
    protocol: Protocol,
}

impl Run<'_> {
    /// Mostly the leader. A client may stay with one that has been deposed.
    pub fn likely_leader(&self, subject: &Subject) -> Option<i32> {
        let partition = self.partition(subject.id)?;
        let leader = partition.roles.leader.filter(|_| !self.one_in(6));
        Some(leader.unwrap_or_else(|| self.any(&partition.replicas)).0)
    }

    pub async fn patiently<T>(&self, work: impl Future<Output = Option<T>>) -> Option<T> {
        self.cluster.within_ms(PATIENCE_MS, work).await?
    }

    /// On a connection of its own.
    pub async fn call(&self, broker: i32, request: Request) -> Option<Response> {
        self.patiently(async { self.cluster.connect(broker, None).await?.try_call(request).await })
            .await
    }
}

impl<'a> Wire<'a> {
    pub async fn open(run: &'a Run<'a>, subject: &'a Subject, broker: i32) -> Option<Self> {
        // These versions name the topic, and could reach its successor.
        let is_native = subject.history.borrow().kind == Kind::Fleeting || run.one_in(2);
        let connect = async {
            match is_native {
                true => run.cluster.connect(broker, None).await.map(Protocol::Native),
                false => Kafka::try_connect(run.cluster, broker).await.map(Protocol::Kafka),
            }
        };
        Some(Self { run, subject, broker, protocol: run.patiently(connect).await? })
    }

    /// One that the broker has reached, which no client could know.
    pub fn epoch(&self) -> Option<LeaderEpoch> {
        self.run.cluster.broker(self.broker)?.leader_epoch(self.subject.id)
    }

    /// Returns the number that its answer will have.
    pub async fn write(&mut self, acks: Acks, batch: Bytes) -> Option<u32> {
        let (id, topic) = (self.subject.id, &self.subject.topic);
        let send = async {
            Some(match &mut self.protocol {
                Protocol::Native(client) => {
                    client.begin(produce_request(acks, &[(id, batch)])).await
                }
                Protocol::Kafka(kafka) => {
                    let acks = if acks == Acks::All { -1 } else { (acks == Acks::Leader).into() };
                    let mut request = kafka::produce(acks, id.index as i32, batch);
                    request.topic_data[0].name = kafka::name(topic);
                    kafka.send(PRODUCE_VERSION, &request).await;
                    kafka.sent as u32
                }
            })
        };
        self.run.patiently(send).await
    }

    pub async fn answer(&mut self) -> Option<(u32, Result<Offset, ErrorCode>)> {
        let answer = async {
            Some(match &mut self.protocol {
                Protocol::Native(client) => match client.try_reply().await? {
                    (number, Response::Produce(mut outcomes)) => {
                        (number, code(outcomes.remove(0).result).map(|ack| ack.base_offset))
                    }
                    other => panic!("{other:?}"),
                },
                Protocol::Kafka(kafka) => {
                    let reply: ProduceResponse = kafka.reply(PRODUCE_VERSION).await?;
                    let part = &reply.responses[0].partition_responses[0];
                    (kafka.answered as u32, outcome(part.error_code, Offset(part.base_offset)))
                }
            })
        };
        self.run.patiently(answer).await
    }

    pub async fn fetch(
        &mut self,
        offset: Offset,
        epochs: ReaderEpochs,
    ) -> Option<Result<Fetched, ErrorCode>> {
        let (partition, max_bytes) = (self.subject.id, self.run.any(&[1, 5000, 1 << 20]));
        let fetch = async {
            match &mut self.protocol {
                Protocol::Native(client) => {
                    let wanted = request::FetchPartition {
                        partition,
                        offset,
                        max_bytes,
                        epochs,
                        isolation: Default::default(),
                    };
                    let request = request::FetchRequest { max_bytes, partitions: vec![wanted] };
                    match client.try_call(Request::Fetch(request)).await? {
                        Response::Fetch(mut outcomes) => Some(code(outcomes.remove(0).result)),
                        other => panic!("{other:?}"),
                    }
                }
                Protocol::Kafka(kafka) => {
                    let from = [(partition.index as i32, offset.0)];
                    let mut request =
                        kafka::fetch_from(self.run.cluster, &self.subject.topic, &from);
                    let wanted = &mut request.topics[0].partitions[0];
                    wanted.partition_max_bytes = max_bytes as i32;
                    wanted.current_leader_epoch = epochs.leader.map_or(-1, |epoch| epoch.0);
                    kafka
                        .send(FETCH_VERSION, &request.with_max_wait_ms(300).with_min_bytes(1))
                        .await;
                    let mut reply: FetchResponse = kafka.reply(FETCH_VERSION).await?;
                    let part = reply.responses.pop()?.partitions.remove(0);
                    let fetched = Fetched {
                        start_offset: Offset(part.log_start_offset),
                        high_watermark: Offset(part.high_watermark),
                        batches: part.records.into_iter().collect(),
                        ..Default::default()
                    };
                    Some(outcome(part.error_code, fetched))
                }
            }
        };
        self.run.patiently(fetch).await
    }
}

fn outcome<T>(error_code: i16, value: T) -> Result<T, ErrorCode> {
    if error_code == 0 { Ok(value) } else { Err(error_code.into()) }
}
