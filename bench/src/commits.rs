//! `--groups`: each consumer commits how far it has read, beside its reading.

use std::sync::atomic::{AtomicI64, Ordering};
use std::time::{Duration, Instant};

use tokio::sync::SetOnce;
use tokio::time::{sleep, timeout};

use crate::crew::Findings;
use crate::run::Run;
use crate::target::Admin;
use crate::worker::STRAGGLER_TIME;
use crate::{BenchError, Workload};

const COMMIT_EVERY: Duration = Duration::from_millis(100);

/// By group and partition, the next offset to read. It is 0 until a record has been read.
pub(crate) struct Positions(Vec<Vec<AtomicI64>>);

impl Positions {
    pub(crate) fn new(groups: usize, partitions: u32) -> Self {
        let of_group = |_| (0..partitions).map(|_| AtomicI64::new(0)).collect();
        Self((0..groups).map(of_group).collect())
    }

    pub(crate) fn set(&self, group: usize, partition: u32, offset: i64) {
        if let Some(positions) = self.0.get(group) {
            positions[partition as usize].store(offset, Ordering::Relaxed);
        }
    }
}

pub(crate) struct Committer {
    admin: Admin,
    thread: usize,
    group: usize,
    /// The consumer's partitions, and what each has committed.
    committed: Vec<(u32, i64)>,
}

impl Committer {
    pub(crate) fn new(admin: Admin, run: &Run, thread: usize, consumer: usize) -> Self {
        let committed = run.share_of(consumer).map(|partition| (partition, 0)).collect();
        Self { admin, thread, group: run.workload.group_of(consumer), committed }
    }

    /// Commits until `consume` has ended, and then once more.
    pub(crate) async fn accompany(
        mut self,
        run: &Run,
        consume: impl Future<Output = Result<Findings, BenchError>>,
    ) -> Result<Findings, BenchError> {
        let ended = SetOnce::new();
        let consume = async {
            let findings = consume.await;
            let _ = ended.set(Instant::now());
            findings
        };
        let commit = async {
            loop {
                let _ = timeout(COMMIT_EVERY, ended.wait()).await;
                match (ended.get(), self.commit(run).await) {
                    (None, _) => {}
                    (Some(at), Err(_)) if at.elapsed() < STRAGGLER_TIME => {
                        sleep(COMMIT_EVERY).await
                    }
                    (Some(_), last) => return Ok(last.err().map(|error| error.to_string())),
                }
            }
        };
        let (findings, failed_commit) = tokio::try_join!(consume, commit)?;
        Ok(Findings { failed_commit, ..findings })
    }

    /// Only the partitions that have moved.
    async fn commit(&mut self, run: &Run) -> Result<(), BenchError> {
        let positions = &run.positions.0[self.group];
        let now = |(partition, _): &(u32, i64)| {
            (*partition, positions[*partition as usize].load(Ordering::Relaxed))
        };
        let reached: Vec<_> = self.committed.iter().map(now).collect();
        let moved = reached.iter().zip(&self.committed).filter(|(new, old)| new != old);
        let moved: Vec<_> = moved.map(|(new, _)| *new).collect();
        if !moved.is_empty() {
            let group = Workload::group_name(run.id, self.group);
            self.admin.commit(&group, &run.topics, &moved).await?;
            self.committed = reached;
            run.meters.of(self.thread).counts.commits += 1;
        }
        Ok(())
    }
}
