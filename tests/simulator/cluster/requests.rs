//! Single requests, for tests that follow one record.

use bytes::Bytes;
use chiplog_core::batch::{Compression, ProducerStamp};
use chiplog_core::request::*;
use chiplog_core::{ErrorCode, Offset, PartitionId};
use chiplog_storage::Platform;

use super::harness::Cluster;
use crate::world::{Client, batch_at, code, produce_request, records};

/// A write whose answer has not been read yet.
pub struct Pending(pub Client);

impl Pending {
    /// The offset.
    pub async fn answer(&mut self) -> Result<i64, ErrorCode> {
        match self.0.try_reply().await.ok_or(ErrorCode::RequestTimedOut)? {
            (_, Response::Produce(mut outcomes)) => {
                code(outcomes.remove(0).result).map(|ack| ack.base_offset.0)
            }
            other => panic!("{other:?}"),
        }
    }
}

impl Cluster {
    pub fn batch(&self, value: &[u8], producer: Option<ProducerStamp>) -> Bytes {
        batch_at(self.sim.wall_clock(), &[value], Compression::None, producer)
    }

    /// On a connection of its own.
    pub async fn begin(&self, to: i32, id: PartitionId, acks: Acks, batch: Bytes) -> Pending {
        let mut client = self.connect(to, None).await.unwrap();
        client.begin(produce_request(acks, &[(id, batch)])).await;
        Pending(client)
    }

    /// Returns once the broker has appended it.
    pub async fn append(&self, to: i32, id: PartitionId, value: &str) -> Pending {
        let end = self.end(to, id);
        let pending = self.begin(to, id, Acks::All, self.batch(value.as_bytes(), None)).await;
        self.until("it is appended", || self.end(to, id) > end).await;
        pending
    }

    pub async fn send(
        &self,
        to: i32,
        id: PartitionId,
        acks: Acks,
        value: &str,
    ) -> Result<i64, ErrorCode> {
        self.begin(to, id, acks, self.batch(value.as_bytes(), None)).await.answer().await
    }

    /// At `acks=all`, to whoever leads, again after each refusal that stored nothing.
    pub async fn write_batch(&self, id: PartitionId, batch: Bytes) -> i64 {
        loop {
            let leader = self.serving_leader(id).await;
            match self.begin(leader, id, Acks::All, batch.clone()).await.answer().await {
                Err(ErrorCode::NotEnoughReplicas) => self.sleep_ms(20).await,
                answer => return answer.unwrap(),
            }
        }
    }

    pub async fn write(&self, id: PartitionId, value: &str) -> i64 {
        self.write_batch(id, self.batch(value.as_bytes(), None)).await
    }

    /// Waits until the partition has a running leader that knows that it is.
    pub async fn serving_leader(&self, id: PartitionId) -> i32 {
        let serving = || {
            let epoch = self.partition(id).leader_epoch;
            self.leader(id)
                .filter(|leader| self.broker(*leader).is_some_and(|b| b.leads(id, epoch)))
        };
        self.until("there is a leader", || serving().is_some()).await;
        serving().unwrap()
    }

    pub async fn await_isr(&self, id: PartitionId, isr: &[i32]) {
        self.until(&format!("the ISR is {isr:?}"), || self.isr(id) == isr).await;
        // For the brokers to hear of it.
        self.sleep_ms(100).await;
    }

    pub fn end(&self, broker: i32, id: PartitionId) -> i64 {
        self.bounds(broker, id).unwrap().end.0
    }

    pub fn high_watermark(&self, broker: i32, id: PartitionId) -> i64 {
        self.bounds(broker, id).unwrap().high_watermark.0
    }

    /// The values of one fetch.
    pub async fn read(
        &self,
        from: i32,
        id: PartitionId,
        offset: i64,
        epochs: ReaderEpochs,
    ) -> Result<Vec<String>, ErrorCode> {
        let (offset, max_bytes) = (Offset(offset), 1 << 20);
        let partitions = vec![FetchPartition {
            partition: id,
            offset,
            max_bytes,
            epochs,
            isolation: Default::default(),
        }];
        let mut client = self.connect(from, None).await.unwrap();
        let Response::Fetch(mut outcomes) =
            client.call(Request::Fetch(FetchRequest { max_bytes, partitions })).await
        else {
            panic!()
        };
        let records = records(&code(outcomes.remove(0).result)?);
        Ok(records
            .into_iter()
            .map(|record| String::from_utf8(record.value.unwrap().into()).unwrap())
            .collect())
    }

    pub async fn values(&self, from: i32, id: PartitionId) -> Vec<String> {
        self.read(from, id, 0, ReaderEpochs::default()).await.unwrap()
    }

    /// Once the replicas agree.
    pub async fn settled_values(&self, id: PartitionId) -> Vec<String> {
        self.assert_converges(id).await;
        self.values(self.serving_leader(id).await, id).await
    }

    pub async fn find_end(&self, from: i32, id: PartitionId) -> Result<i64, ErrorCode> {
        code(self.connect(from, None).await.unwrap().find(id, OffsetTarget::End).await)
    }

    pub async fn try_trim(&self, id: PartitionId, before: i64) -> Result<Offset, ErrorCode> {
        let mut client = self.connect(self.serving_leader(id).await, None).await.unwrap();
        let trim = TrimPartition { partition: id, before: Some(Offset(before)) };
        let Response::Trim(mut outcomes) = client.call(Request::Trim(vec![trim])).await else {
            panic!()
        };
        code(outcomes.remove(0).result)
    }

    pub async fn trim(&self, id: PartitionId, before: i64) {
        assert_eq!(self.try_trim(id, before).await, Ok(Offset(before)));
    }

    pub async fn alter(&self, through: i32, topic: &str, key: &str, value: &str) {
        let configs = vec![(key.to_owned(), Some(value.to_owned()))];
        self.control(through, ControlRequest::AlterTopic { topic: topic.to_owned(), configs })
            .await;
    }
}
