//! A simulated broker, and a client that speaks the native protocol one frame at a time.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::io::IoSlice;
use std::time::Duration;

use bytes::{Buf, Bytes, BytesMut};
use chiplog_broker::node::sim::{IdealQuorum, SimBroker};
use chiplog_broker::runtime::sim::{Host, Network, Sim, SimSocket};
use chiplog_broker::runtime::{Env, Socket};
use chiplog_core::batch::{BatchBuilder, Compression, ProducerStamp, Record, Records, split};
use chiplog_core::metadata::Address;
use chiplog_core::request::*;
use chiplog_core::settings::BrokerSettings;
use chiplog_core::{ErrorCode, Offset, PartitionId, Refusal, Timestamp};
use chiplog_net::SendQueue;
use chiplog_net::native::*;
use chiplog_storage::Platform;

pub struct World {
    pub sim: Host,
    clients: Host,
    quorum: IdealQuorum,
    settings: BrokerSettings,
    pub broker: SimBroker,
}

pub fn settings(overrides: &[(&str, &str)]) -> BrokerSettings {
    let base = [("log.dirs", "/data"), ("socket.request.max.bytes", "4194304")];
    let base = base.iter().filter(|(key, _)| overrides.iter().all(|(other, _)| other != key));
    let pairs: Vec<_> = base.chain(overrides).copied().collect();
    let mut settings = BrokerSettings::from_pairs(&pairs).unwrap();
    // Below what a user may set, so that a short run goes round it.
    settings.journal_bytes = 256 << 10;
    settings
}

impl Drop for World {
    fn drop(&mut self) {
        self.sim.end_simulation();
    }
}

impl World {
    pub fn new(seed: u64, shards: usize, overrides: &[(&str, &str)]) -> Self {
        let (network, settings) = (Network::default(), settings(overrides));
        let sim = network.host("broker", Sim::new(seed));
        let clients = network.host("clients", sim.add_machine());
        let controller = network.host("controller", sim.add_machine());
        crate::trace::follow(vec![sim.clone(), controller.clone()]);
        let quorum = IdealQuorum::start(controller, network, settings.clone());
        let start = SimBroker::start(&sim, settings.clone(), shards, Default::default(), &quorum);
        let broker = sim.run(start).unwrap();
        Self { sim, clients, quorum, settings, broker }
    }

    /// After [`Sim::kill`] or [`Sim::cut_power`].
    pub fn restart(&mut self, shards: usize) {
        let (settings, directory) = (self.settings.clone(), Default::default());
        let start = SimBroker::start(&self.sim, settings, shards, directory, &self.quorum);
        self.broker = self.sim.run(start).unwrap();
    }

    pub fn run<T>(&self, test: impl AsyncFnOnce(&mut Client) -> T) -> T {
        self.sim.run(async { test(&mut self.connect(Some(0)).await).await })
    }

    pub async fn sleep_ms(&self, millis: u64) {
        self.sim.sleep(Duration::from_millis(millis)).await;
    }

    /// A connection on which nothing has been said.
    pub async fn dial(&self) -> Client {
        let port = self.settings.native_listeners[0].advertised.port;
        let socket = self.clients.connect(&Address { host: "broker".into(), port }).await.unwrap();
        Client::new(socket)
    }

    pub async fn connect(&self, shard: Option<u16>) -> Client {
        let mut client = self.dial().await;
        client.write(&Preamble { version: VERSION, shard }.to_bytes()).await;
        let Some(ServerMessage::Hello(hello)) = client.receive().await else { panic!("no hello") };
        assert_eq!(shard.unwrap_or(hello.shard), hello.shard);
        client
    }

    /// One record for each value, stamped now.
    pub fn batch(&self, values: &[&[u8]], producer: Option<ProducerStamp>) -> Bytes {
        batch_at(self.sim.wall_clock(), values, Compression::None, producer)
    }
}

pub fn batch_at(
    time: Timestamp,
    values: &[&[u8]],
    compression: Compression,
    producer: Option<ProducerStamp>,
) -> Bytes {
    let mut builder = BatchBuilder::default();
    values.iter().for_each(|value| builder.push(time, None, Some(value), &[]));
    builder.finish(compression, producer).into()
}

pub fn records(fetched: &Fetched) -> Vec<Record> {
    let batches = fetched.batches.iter().flat_map(|bytes| split(bytes.clone())).map(Result::unwrap);
    let checked = batches.inspect(|(header, batch)| header.check_crc(batch).unwrap());
    checked.flat_map(|(_, batch)| Records::new(&batch).unwrap()).map(Result::unwrap).collect()
}

pub fn encode(message: &ClientMessage) -> Bytes {
    let mut queue = SendQueue::default();
    Encoder::default().client(message, &mut queue);
    queue.copy_to_bytes(queue.len())
}

pub fn produce_request(acks: Acks, batches: &[(PartitionId, Bytes)]) -> Request {
    let batches =
        batches.iter().cloned().map(|(partition, bytes)| ProduceBatch { partition, bytes });
    Request::Produce(ProduceRequest { acks, batches: batches.collect(), transaction: None })
}

pub fn code<T>(result: Result<T, Refusal>) -> Result<T, ErrorCode> {
    result.map_err(|refusal| refusal.code)
}

pub struct Client {
    socket: SimSocket,
    received: BytesMut,
    pushes: VecDeque<Pushed>,
    correlation: u32,
}

impl Client {
    pub fn new(socket: SimSocket) -> Self {
        Self { socket, received: BytesMut::new(), pushes: VecDeque::new(), correlation: 0 }
    }

    /// Stops quietly if the broker has closed the connection.
    pub async fn write(&mut self, mut bytes: &[u8]) {
        while !bytes.is_empty()
            && let Ok(count) = poll_fn(|c| self.socket.poll_write(c, &[IoSlice::new(bytes)])).await
        {
            bytes.advance(count);
        }
    }

    pub async fn send(&mut self, message: ClientMessage) {
        self.write(&encode(&message)).await;
    }

    /// `None` once the broker has closed the connection.
    pub async fn receive(&mut self) -> Option<ServerMessage> {
        let frame = self.frame(|bytes| frame_size(bytes, usize::MAX).unwrap()).await?;
        Some(ServerMessage::decode(frame).unwrap())
    }

    pub async fn frame(&mut self, size_of: fn(&[u8]) -> Option<usize>) -> Option<Bytes> {
        loop {
            let size = size_of(&self.received);
            if let Some(size) = size.filter(|size| *size <= self.received.len()) {
                return Some(self.received.split_to(size).freeze());
            }
            let mut bytes = [0; 16 << 10];
            match poll_fn(|context| self.socket.poll_read(context, &mut bytes)).await.ok()? {
                0 => return None,
                count => self.received.extend_from_slice(&bytes[..count]),
            }
        }
    }

    pub async fn begin(&mut self, request: Request) -> u32 {
        self.correlation += 1;
        let (correlation, format) = (self.correlation, RecordFormat::Batches);
        self.send(ClientMessage::Request { correlation, request, format }).await;
        correlation
    }

    pub async fn reply(&mut self) -> (u32, Response) {
        self.try_reply().await.expect("the connection has closed")
    }

    pub async fn try_reply(&mut self) -> Option<(u32, Response)> {
        loop {
            match self.receive().await? {
                ServerMessage::Reply { correlation, response, .. } => {
                    return Some((correlation, response));
                }
                ServerMessage::Push(pushes) => self.pushes.extend(pushes),
                other => panic!("expected a reply, and got {other:?}"),
            }
        }
    }

    pub async fn push(&mut self) -> Pushed {
        while self.pushes.is_empty() {
            let Some(ServerMessage::Push(pushes)) = self.receive().await else { panic!("no push") };
            self.pushes.extend(pushes);
        }
        self.pushes.pop_front().unwrap()
    }

    pub async fn call(&mut self, request: Request) -> Response {
        self.try_call(request).await.expect("the connection has closed")
    }

    /// `None` if the connection closes first.
    pub async fn try_call(&mut self, request: Request) -> Option<Response> {
        let sent = self.begin(request).await;
        let (answered, response) = self.try_reply().await?;
        assert_eq!(answered, sent);
        Some(response)
    }

    pub async fn create(
        &mut self,
        name: &str,
        count: u32,
        configs: &[(&str, &str)],
    ) -> Vec<PartitionId> {
        let configs =
            configs.iter().map(|(key, value)| (key.to_string(), value.to_string())).collect();
        let topic = CreateTopic {
            name: name.into(),
            partitions: Some(count),
            configs,
            ..Default::default()
        };
        assert_eq!(
            self.call(Request::Control(ControlRequest::CreateTopic(topic))).await,
            Response::Done
        );
        let topic = self.describe(name).await.id;
        (0..count).map(|index| PartitionId { topic, index }).collect()
    }

    pub async fn describe(&mut self, name: &str) -> TopicDescription {
        let request = MetadataRequest { topics: Some(vec![name.into()]), auto_create: false };
        let Response::Metadata(mut found) = self.call(Request::Metadata(request)).await else {
            panic!()
        };
        found.topics.remove(0).result.unwrap()
    }

    pub async fn produce(
        &mut self,
        partition: PartitionId,
        batch: Bytes,
    ) -> Result<Produced, Refusal> {
        let request = produce_request(Acks::All, &[(partition, batch)]);
        let Response::Produce(mut outcomes) = self.call(request).await else { panic!() };
        outcomes.remove(0).result
    }

    pub async fn fetch(
        &mut self,
        max_bytes: u32,
        from: &[(PartitionId, i64)],
    ) -> Vec<Result<Fetched, Refusal>> {
        let wanted = |&(partition, offset)| FetchPartition {
            partition,
            offset: Offset(offset),
            max_bytes,
            epochs: Default::default(),
            isolation: Default::default(),
        };
        let request = FetchRequest { max_bytes, partitions: from.iter().map(wanted).collect() };
        let Response::Fetch(outcomes) = self.call(Request::Fetch(request)).await else { panic!() };
        outcomes.into_iter().map(|outcome| outcome.result).collect()
    }

    /// Every committed value, from offset 0.
    pub async fn values(&mut self, partition: PartitionId) -> Result<Vec<Bytes>, Refusal> {
        let mut values = Vec::new();
        loop {
            let fetched =
                self.fetch(50_000, &[(partition, values.len() as i64)]).await.remove(0)?;
            for record in records(&fetched) {
                assert_eq!(record.offset.0, values.len() as i64);
                values.push(record.value.unwrap());
            }
            if values.len() as i64 == fetched.high_watermark.0 {
                return Ok(values);
            }
        }
    }

    pub async fn find(
        &mut self,
        partition: PartitionId,
        target: OffsetTarget,
    ) -> Result<i64, Refusal> {
        let request = Request::ListOffsets(vec![OffsetLookup {
            partition,
            target,
            leader_epoch: None,
            isolation: Default::default(),
        }]);
        let Response::ListOffsets(mut outcomes) = self.call(request).await else { panic!() };
        outcomes.remove(0).result.map(|found| found.offset.0)
    }

    pub async fn subscribe(&mut self, partition: PartitionId, offset: i64, token: u32) {
        let subscription = Subscription {
            partition,
            offset: Offset(offset),
            token,
            epochs: Default::default(),
            isolation: Default::default(),
        };
        self.send(ClientMessage::Subscribe(vec![subscription])).await;
    }
}
