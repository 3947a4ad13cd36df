//! Producers that commit and abort at random, while brokers fail. Every transaction is whole or
//! absent, at each moment and to each reader, and is as its producer was told.

use std::cell::{Cell, RefCell};

use chiplog_core::request::{Isolation, Verdict};
use chiplog_core::{ErrorCode, PartitionId};
use futures::future::{join, join_all};

use super::harness::{Cluster, host_name};
use super::transactions::with_transactions;

const WRITERS: [&str; 3] = ["x", "y", "z"];
const FAULTS: usize = 6;

/// Each transaction writes its number to every partition of `t`, and commits it as a group's offset.
pub struct Ledger<'a> {
    cluster: &'a Cluster,
    ids: Vec<PartitionId>,
    /// The numbers of each writer's transactions.
    committed: RefCell<[Vec<i64>; WRITERS.len()]>,
    glimpses: RefCell<Vec<(PartitionId, Vec<String>)>>,
}

impl<'a> Ledger<'a> {
    pub fn new(cluster: &'a Cluster, ids: Vec<PartitionId>) -> Self {
        Self { cluster, ids, committed: RefCell::default(), glimpses: RefCell::default() }
    }

    /// Ends once each writer has committed a transaction that it began after `is_calm`.
    pub async fn exercise(&self, is_calm: &dyn Fn() -> bool, longest_pause_ms: u64) {
        let cluster = self.cluster;
        let read = async {
            for &partition in self.ids.iter().cycle().take_while(|_| !is_calm()) {
                match cluster.try_to_see(partition, Isolation::Committed).await {
                    Ok(seen) => self.glimpses.borrow_mut().push((partition, seen)),
                    Err(code) => assert_eq!(code, ErrorCode::CorruptMessage),
                }
                cluster.sleep_ms(cluster.sim.below(longest_pause_ms)).await;
            }
        };
        let write = |place| self.write(place, is_calm, longest_pause_ms);
        join(join_all((0..WRITERS.len()).map(write)), read).await;
    }

    /// Its id is its group's name too.
    async fn write(&self, place: usize, is_calm: &dyn Fn() -> bool, longest_pause_ms: u64) {
        use ErrorCode::*;
        let (cluster, id) = (self.cluster, WRITERS[place]);
        let mut holder = cluster.holder(id).await;
        for number in 0.. {
            let was_calm = is_calm();
            let written = async {
                for partition in &self.ids {
                    holder.write(*partition, &format!("{id}{number}")).await?;
                }
                holder.stage(id, number).await
            };
            let outcome = match (written.await, cluster.sim.below(5)) {
                (Ok(()), 0) => {
                    holder = cluster.holder(id).await;
                    continue;
                }
                (Ok(()), 1) | (Err(InvalidProducerEpoch | InvalidTimestamp), _) => {
                    Err(ProducerFenced)
                }
                (Ok(()), _) => holder.end(Verdict::Commit).await,
                (Err(other), _) => panic!("{other:?}"),
            };
            tracing::debug!("transaction {id}{number}: {outcome:?}");
            match outcome {
                Ok(()) => self.committed.borrow_mut()[place].push(number),
                Err(ProducerFenced) => holder.end(Verdict::Abort).await.unwrap(),
                Err(other) => panic!("{other:?}"),
            }
            if was_calm && outcome.is_ok() {
                return;
            }
            cluster.sleep_ms(cluster.sim.below(longest_pause_ms)).await;
        }
    }

    /// Every replica must run.
    pub async fn judge(&self) {
        let (cluster, committed) = (self.cluster, self.committed.borrow().clone());
        for (id, numbers) in WRITERS.iter().zip(&committed) {
            assert_eq!(cluster.stable_offset(id).await, numbers.last().copied());
        }
        for &partition in &self.ids {
            for replica in cluster.partition(partition).replicas {
                let has_moved = || !cluster.partition(partition).replicas.contains(&replica);
                let broker =
                    || if has_moved() { cluster.leader(partition) } else { Some(replica.0) };
                let all = cluster.seen_at_rest_on(&broker, partition).await;
                for (id, numbers) in WRITERS.iter().zip(&committed) {
                    let own = all.iter().filter_map(|text| text.strip_prefix(id)?.parse().ok());
                    assert_eq!(&own.collect::<Vec<i64>>(), numbers, "{id} on {replica}");
                }
                for (_, seen) in self.glimpses.borrow().iter().filter(|(of, _)| *of == partition) {
                    assert!(all.starts_with(seen), "{seen:?} is no start of {all:?}");
                }
            }
        }
    }
}

async fn strike(cluster: &Cluster) {
    cluster.sleep_ms(cluster.sim.below(1500)).await;
    let (id, away_ms) = (1 + cluster.sim.below(3) as i32, cluster.sim.below(4000));
    let (name, other) = (host_name(id), host_name(id % 3 + 1));
    match cluster.sim.below(6) {
        0 => cluster.kill(id),
        1 => cluster.cut_power(id),
        2 => cluster.stop(id).await,
        3 => cluster.network.isolate(&name),
        4 => cluster.network.cut(&name, &other),
        _ => cluster.network.reset(&name, &other),
    }
    cluster.sleep_ms(away_ms).await;
    cluster.network.heal_all();
    if cluster.broker(id).is_none() {
        cluster.start(id).await;
    }
}

#[test]
fn x1_x2_x3_each_transaction_is_whole_or_absent_whatever_fails() {
    with_transactions(12, &[], async |cluster, ids| {
        let (ledger, is_calm) = (Ledger::new(cluster, ids.into()), Cell::new(false));
        let faults = async {
            for _ in 0..FAULTS {
                strike(cluster).await;
            }
            is_calm.set(true);
        };
        join(ledger.exercise(&|| is_calm.get(), 300), faults).await;
        ledger.judge().await;
    });
}
