//! What must hold of the replicas, whatever has happened.

use bytes::Bytes;
use chiplog_core::batch::{BatchHeader, Record};
use chiplog_core::request::Fetched;
use chiplog_core::{BrokerId, Offset, PartitionId};
use futures::future::join_all;

use super::harness::Cluster;
use crate::world::records;

impl Cluster {
    /// Waits until every replica is in sync, has committed all, and can be read. Returns each one's
    /// start and batches. The starts may differ, since a trim can fail after some have made it.
    async fn settled_batches(&self, id: PartitionId) -> Vec<(Offset, Vec<Bytes>)> {
        let replicas = || self.partition(id).replicas;
        let logs =
            || -> Option<Vec<_>> { replicas().iter().map(|it| self.bounds(it.0, id)).collect() };
        let is_level = || {
            let is_whole =
                self.isr(id).len() == replicas().len() && self.partition(id).moving.is_none();
            let logs = logs().filter(|_| is_whole);
            logs.is_some_and(|logs| {
                logs.iter().all(|log| (log.high_watermark, log.end) == (logs[0].end, logs[0].end))
            })
        };
        let read = async |replica: &BrokerId| {
            let broker = self.broker(replica.0)?;
            Some((broker.bounds(id)?.start, broker.batches(id).await?))
        };
        let read_all = async {
            loop {
                self.until("all replicas are level and in sync", is_level).await;
                let before = logs();
                let all: Option<_> =
                    join_all(replicas().iter().map(read)).await.into_iter().collect();
                match all.filter(|_| logs() == before) {
                    Some(all) => return all,
                    None => self.sleep_ms(200).await,
                }
            }
        };
        self.within_ms(300_000, read_all).await.expect("every replica can be read")
    }

    /// Each replica's start, and its records from there on.
    pub async fn settled_logs(&self, id: PartitionId) -> Vec<(Offset, Vec<Record>)> {
        let records = |(start, batches)| {
            let all = records(&Fetched {
                start_offset: start,
                high_watermark: start,
                batches,
                ..Default::default()
            });
            (start, all.into_iter().filter(|record| record.offset >= start).collect())
        };
        self.settled_batches(id).await.into_iter().map(records).collect()
    }

    /// Waits until the replicas have settled on one start, and compares them byte for byte.
    pub async fn assert_converges(&self, id: PartitionId) {
        self.settled_batches(id).await;
        let replicas = self.partition(id).replicas;
        let start = |replica: &BrokerId| self.bounds(replica.0, id).map(|log| log.start);
        self.until("they start alike", || {
            replicas.iter().all(|it| start(it) == start(&replicas[0]))
        })
        .await;
        let logs = self.settled_batches(id).await;
        for (broker, (start, other)) in replicas.iter().zip(&logs) {
            let differing = logs[0].1.iter().zip(other).find(|(a, b)| a != b);
            assert_eq!(differing.map(|(batch, _)| BatchHeader::parse(batch)), None, "on {broker}");
            assert_eq!((*start, other.len()), (logs[0].0, logs[0].1.len()));
        }
    }
}
