//! An idempotent producer and a consumer for one partition, which follow its leaders and check
//! every answer. The producer is the only one, so record `n` belongs at offset `n`.

use std::cell::Cell;
use std::collections::BTreeMap;

use bytes::Bytes;
use chiplog_core::batch::{ProducerStamp, split};
use chiplog_core::request::{Acks, ReaderEpochs, Response};
use chiplog_core::{ErrorCode, LeaderEpoch, Offset, PartitionId, ProducerId};
use chiplog_net::native::{ClientMessage, ServerMessage, Subscription};
use chiplog_storage::Platform;
use futures::future::join;

use super::harness::Cluster;
use crate::world::{produce_request, records};

const PATIENCE_MS: u64 = 1500;

pub struct Load {
    pub partition: PartitionId,
    values: Vec<Bytes>,
    /// The longest pause between two bursts.
    pause_ms: u64,
    pub acked: Cell<usize>,
    pub consumed: Cell<usize>,
    last_read: Cell<Option<LeaderEpoch>>,
}

impl Load {
    pub fn new(cluster: &Cluster, partition: PartitionId, records: usize, pause_ms: u64) -> Self {
        let sim = &cluster.sim;
        let value = |_| {
            let words = if sim.below(25) == 0 { 9000 } else { 1 + sim.below(300) };
            sim.random().to_le_bytes().repeat(words as usize).into()
        };
        let (acked, consumed, last_read) = Default::default();
        Self {
            partition,
            values: (0..records).map(value).collect(),
            pause_ms,
            acked,
            consumed,
            last_read,
        }
    }

    /// Returns once every record is acknowledged and read.
    pub async fn run(&self, cluster: &Cluster) {
        let produce = async {
            while self.acked.get() < self.values.len() {
                self.produce(cluster).await;
                cluster.sleep_ms(1 + cluster.sim.below(60)).await;
            }
        };
        let consume = async {
            while self.consumed.get() < self.values.len() {
                self.consume(cluster).await;
                cluster.sleep_ms(1 + cluster.sim.below(60)).await;
            }
        };
        join(produce, consume).await;
    }

    fn any_replica(&self, cluster: &Cluster) -> i32 {
        let replicas = cluster.partition(self.partition).replicas;
        replicas[cluster.sim.below(replicas.len() as u64) as usize].0
    }

    /// On one connection, until anything goes wrong. It stays with a leader that has been deposed.
    async fn produce(&self, cluster: &Cluster) -> Option<()> {
        let leader = cluster.leader(self.partition).filter(|_| cluster.sim.below(5) > 0);
        let to = leader.unwrap_or_else(|| self.any_replica(cluster));
        let mut client = cluster.within_ms(PATIENCE_MS, cluster.connect(to, None)).await??;
        while self.acked.get() < self.values.len() {
            let first = self.acked.get();
            let mut sequences = BTreeMap::new();
            for sequence in first..self.values.len().min(first + 1 + cluster.sim.below(5) as usize)
            {
                let stamp =
                    ProducerStamp { id: ProducerId(9), epoch: 0, base_sequence: sequence as i32 };
                let batch = cluster.batch(&self.values[sequence], Some(stamp));
                let request = produce_request(Acks::All, &[(self.partition, batch)]);
                sequences
                    .insert(cluster.within_ms(PATIENCE_MS, client.begin(request)).await?, sequence);
            }
            while !sequences.is_empty() {
                let (correlation, reply) =
                    cluster.within_ms(PATIENCE_MS, client.try_reply()).await??;
                let Response::Produce(outcomes) = reply else { panic!("{reply:?}") };
                let offset = outcomes[0].result.as_ref().ok()?.base_offset;
                assert_eq!(offset.0 as usize, sequences.remove(&correlation).unwrap());
                self.acked.update(|acked| acked.max(offset.0 as usize + 1));
            }
            cluster.sleep_ms(cluster.sim.below(self.pause_ms + 1)).await;
        }
        Some(())
    }

    /// From any replica, until anything goes wrong or nothing comes.
    async fn consume(&self, cluster: &Cluster) -> Option<()> {
        let connecting = cluster.connect_for(self.any_replica(cluster), self.partition);
        let mut client = cluster.within_ms(PATIENCE_MS, connecting).await??;
        let leader = Some(cluster.partition(self.partition).leader_epoch);
        let epochs = ReaderEpochs { leader, last_read: self.last_read.get() };
        let (partition, offset) = (self.partition, Offset(self.consumed.get() as i64));
        client
            .send(ClientMessage::Subscribe(vec![Subscription {
                partition,
                offset,
                epochs,
                token: 0,
                isolation: Default::default(),
            }]))
            .await;
        client.send(ClientMessage::Credit { bytes: u32::MAX }).await;
        while self.consumed.get() < self.values.len() {
            let ServerMessage::Push(mut pushes) =
                cluster.within_ms(PATIENCE_MS, client.receive()).await??
            else {
                return None;
            };
            for pushed in pushes.drain(..) {
                if let Err(refusal) = &pushed.result {
                    let is_loss = [ErrorCode::OffsetOutOfRange, ErrorCode::LogTruncated]
                        .contains(&refusal.code);
                    assert!(!is_loss, "{refusal}");
                }
                let fetched = pushed.result.ok()?;
                for record in records(&fetched) {
                    let expected = self.consumed.replace(self.consumed.get() + 1);
                    assert_eq!(record.offset.0 as usize, expected);
                    assert!(record.value.unwrap() == self.values[expected]);
                }
                if let Some(batch) = fetched.batches.into_iter().flat_map(split).last() {
                    self.last_read.set(Some(batch.unwrap().0.leader_epoch));
                }
            }
        }
        Some(())
    }

    /// Every replica holds each record once, in order.
    pub async fn assert_all_stored(&self, cluster: &Cluster) {
        cluster.assert_converges(self.partition).await;
        let replica = cluster.broker(self.any_replica(cluster)).unwrap();
        let batches = replica.batches(self.partition).await.unwrap();
        let fetched = chiplog_core::request::Fetched {
            start_offset: Offset(0),
            high_watermark: Offset(0),
            batches,
            ..Default::default()
        };
        let stored: Vec<_> =
            records(&fetched).into_iter().map(|record| record.value.unwrap()).collect();
        assert!(stored == self.values);
    }
}
