//! Clients that behave. Each writes a record to a partition of its own, reads it back, and repeats.

use std::fmt;
use std::io;
use std::time::{Duration, Instant};

use bytes::Bytes;
use chiplog_client::{Client, Consumer, Position, Producer, Record};
use chiplog_core::batch::{Compression, Records, split};
use chiplog_net::kafka::messages::ResponseHeader;
use chiplog_net::kafka::protocol::{Decodable, HeaderVersion, Request};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::GOOD;
use super::frames::{KAFKA_VERSION, batch, kafka, kafka_fetch, kafka_produce};
use crate::harness::Broker;

/// For one record, there and back. Only a failing test waits this long.
const PATIENCE: Duration = Duration::from_secs(180);
/// Kafka's `request.timeout.ms`. A new connection can be far back in a crowd, and then tries again.
const REQUEST_PATIENCE: Duration = Duration::from_secs(30);
const PAUSE: Duration = Duration::from_millis(100);
pub const COUNT: u32 = 8;

enum Link {
    Native(Box<(Producer, Consumer)>),
    Kafka(TcpStream),
}

pub struct GoodClient {
    partition: u32,
    is_native: bool,
    record_bytes: usize,
    /// For every record.
    connects_anew: bool,
    link: Option<Link>,
    /// The offset of each record, by its number.
    acked: Vec<i64>,
    slowest: Duration,
}

impl GoodClient {
    pub fn new(partition: u32) -> Self {
        Self {
            partition,
            is_native: partition & 1 == 0,
            connects_anew: partition & 2 != 0,
            record_bytes: if partition & 4 == 0 { 100 } else { 900_000 },
            link: None,
            acked: Vec::new(),
            slowest: Duration::ZERO,
        }
    }

    fn value(&self, number: usize) -> Vec<u8> {
        (number as u32).to_be_bytes().repeat(self.record_bytes / 4)
    }

    /// At least `rounds` times, and until the deadline.
    pub async fn run(&mut self, broker: &Broker, rounds: usize, deadline: Instant) {
        let goal = self.acked.len() + rounds;
        while self.acked.len() < goal || Instant::now() < deadline {
            let began = Instant::now();
            let served = tokio::time::timeout(PATIENCE, self.round(broker)).await;
            assert!(served.is_ok(), "not served: {self}");
            self.slowest = self.slowest.max(began.elapsed());
            tokio::time::sleep(PAUSE).await;
        }
    }

    /// Like any real client, it comes back if it is closed, as it may be when the machine stalls it.
    async fn round(&mut self, broker: &Broker) {
        let value = self.value(self.acked.len());
        let offset = loop {
            let tried =
                tokio::time::timeout(REQUEST_PATIENCE, self.try_round(broker, &value)).await;
            match tried.unwrap_or_else(|late| Err(late.into())) {
                Ok(offset) => break offset,
                Err(error) => eprintln!("tries again after \"{error}\": {self}"),
            }
            tokio::time::sleep(PAUSE).await;
        };
        self.acked.push(offset);
    }

    async fn try_round(&mut self, broker: &Broker, value: &[u8]) -> io::Result<i64> {
        let mut link = match self.link.take() {
            Some(link) => link,
            None => self.connect(broker).await?,
        };
        let (offset, read) = match &mut link {
            Link::Native(both) => self.in_native(both, value).await.map_err(io::Error::other)?,
            Link::Kafka(socket) => self.in_kafka(socket, value).await?,
        };
        assert!(read == value, "read another record at {offset}: {self}");
        self.link = Some(link).filter(|_| !self.connects_anew);
        Ok(offset)
    }

    async fn connect(&self, broker: &Broker) -> io::Result<Link> {
        if !self.is_native {
            return TcpStream::connect(broker.kafka.address()).await.map(Link::Kafka);
        }
        let connect = async {
            let client = Client::connect(&broker.bootstrap()).await?;
            let mut consumer = client.consumer().start().await?;
            consumer.assign(GOOD, self.partition, Position::End).await?;
            Ok::<_, chiplog_client::Error>((client.producer().start().await?, consumer))
        };
        Ok(Link::Native(Box::new(connect.await.map_err(io::Error::other)?)))
    }

    async fn in_native(
        &self,
        (producer, consumer): &mut (Producer, Consumer),
        value: &[u8],
    ) -> Result<(i64, Bytes), chiplog_client::Error> {
        let delivery = producer.send(GOOD, Record::new(value).partition(self.partition)).await?;
        let offset = delivery.await?.offset.unwrap();
        loop {
            let record = consumer.next().await?;
            if record.offset >= offset {
                return Ok((offset, record.value.unwrap()));
            }
        }
    }

    async fn in_kafka(&self, socket: &mut TcpStream, value: &[u8]) -> io::Result<(i64, Bytes)> {
        let refused = |code: i16| io::Error::other(format!("error {code}"));
        let write = kafka_produce(GOOD, self.partition, batch(value, 1, Compression::None));
        let ack = call(socket, &write).await?.responses.remove(0).partition_responses.remove(0);
        if ack.error_code != 0 {
            return Err(refused(ack.error_code));
        }
        let fetch = kafka_fetch(GOOD, self.partition, ack.base_offset);
        let read = call(socket, &fetch).await?.responses.remove(0).partitions.remove(0);
        assert_eq!(read.error_code, 0);
        let (_, first) = split(read.records.unwrap()).next().unwrap().unwrap();
        let record = Records::new(&first).unwrap().next().unwrap().unwrap();
        Ok((ack.base_offset, record.value.unwrap()))
    }

    pub async fn assert_nothing_is_lost(&self, client: &Client) {
        let mut consumer = client.consumer().start().await.unwrap();
        consumer.assign(GOOD, self.partition, Position::Start).await.unwrap();
        for (number, offset) in self.acked.iter().enumerate() {
            let record = loop {
                let next = tokio::time::timeout(PATIENCE, consumer.next()).await.unwrap().unwrap();
                if next.offset >= *offset {
                    break next;
                }
            };
            let is_kept = record.offset == *offset && record.value.unwrap() == self.value(number);
            assert!(is_kept, "lost offset {offset}: {self}");
        }
    }
}

async fn call<R: Request>(socket: &mut TcpStream, request: &R) -> io::Result<R::Response> {
    socket.write_all(&kafka(request)).await?;
    let mut frame = vec![0; socket.read_u32().await? as usize];
    socket.read_exact(&mut frame).await?;
    let mut frame = Bytes::from(frame);
    ResponseHeader::decode(&mut frame, R::Response::header_version(KAFKA_VERSION)).unwrap();
    Ok(R::Response::decode(&mut frame, KAFKA_VERSION).unwrap())
}

impl fmt::Display for GoodClient {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let protocol = if self.is_native { "native" } else { "kafka" };
        let connection = if self.connects_anew { "new connections" } else { "one connection" };
        let (size, count, slowest) = (self.record_bytes, self.acked.len(), self.slowest);
        write!(
            f,
            "{protocol}, {connection}, {count} records of {size} bytes, slowest {slowest:.1?}"
        )
    }
}
