//! What must hold of the replicas, whatever has happened.

use chiplog_core::batch::BatchHeader;
use chiplog_core::{BrokerId, Offset, PartitionId};

use chiplog_storage::Platform;

use super::harness::Cluster;

impl Cluster {
    /// Never returns. Each running member that is not known to be damaged has, on disk, all that
    /// any replica has ever called committed.
    pub async fn watch_members_hold_all_commits(&self, partitions: &[PartitionId]) {
        let mut committed = vec![Offset(0); partitions.len()];
        let mut versions = vec![None; partitions.len()];
        loop {
            let view = self.quorum.view();
            for (id, seen) in partitions.iter().zip(&mut versions) {
                let partition = view.partition(*id).unwrap();
                if seen.replace(partition.version) != Some(partition.version) {
                    let ends: Vec<_> = self
                        .ids()
                        .map(|b| self.bounds(b, *id).map(|log| (log.high_watermark.0, log.end.0)))
                        .collect();
                    eprintln!("{:?} {partition:?} {ends:?}", self.sim.now());
                }
            }
            for (id, committed) in partitions.iter().zip(&mut committed) {
                let logs: Vec<_> =
                    self.ids().filter_map(|b| Some((b, self.bounds(b, *id)?))).collect();
                *committed =
                    logs.iter().map(|(_, log)| log.high_watermark).fold(*committed, Offset::max);
                let roles = &view.partition(*id).unwrap().roles;
                for (broker, log) in logs {
                    let is_trusted = roles.is_member(BrokerId(broker))
                        && !roles.damaged.contains(&BrokerId(broker));
                    assert!(
                        !is_trusted || log.durable_end >= *committed,
                        "broker {broker} has {log:?} of {committed} committed, with {roles:?}"
                    );
                }
            }
            self.sleep_ms(3).await;
        }
    }

    /// Waits until every replica is in sync and has committed all, and compares them byte for byte.
    pub async fn assert_converges(&self, id: PartitionId) {
        let replicas: Vec<_> =
            self.partition(id).replicas.iter().map(|replica| replica.0).collect();
        let marks =
            |broker| self.bounds(broker, id).map(|log| (log.start, log.high_watermark, log.end));
        let is_level = || {
            self.isr(id).len() == replicas.len()
                && marks(replicas[0]).is_some_and(|(_, committed, end)| committed == end)
                && replicas.iter().all(|broker| marks(*broker) == marks(replicas[0]))
        };
        self.until("all replicas are level and in sync", is_level).await;
        let first = self.broker(replicas[0]).unwrap().batches(id).await.unwrap();
        for &broker in &replicas[1..] {
            let other = self.broker(broker).unwrap().batches(id).await.unwrap();
            let differing = first.iter().zip(&other).find(|(a, b)| a != b);
            assert_eq!(
                differing.map(|(batch, _)| BatchHeader::parse(batch)),
                None,
                "on broker {broker}"
            );
            assert_eq!(first.len(), other.len());
        }
    }
}
