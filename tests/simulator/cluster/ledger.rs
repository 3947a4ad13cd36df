//! Producers that commit and abort at random, while brokers fail. Every transaction is whole or
//! absent, at each moment and to each reader, and is as its producer was told.

use std::cell::{Cell, RefCell};

use chiplog_core::request::{Isolation, Verdict};
use chiplog_core::{ErrorCode, PartitionId};
use futures::future::{join_all, join3};

use super::harness::{Cluster, host_name};
use super::transactions::with_transactions;

const WRITERS: [&str; 3] = ["x", "y", "z"];
const FAULTS: usize = 6;

/// Returns the numbers of the transactions that it committed. Its id is its group's name too.
async fn write(
    cluster: &Cluster,
    id: &str,
    ids: [PartitionId; 3],
    is_over: &Cell<bool>,
) -> Vec<i64> {
    let (mut holder, mut committed) = (cluster.holder(id).await, Vec::new());
    for number in (0..).take_while(|_| !is_over.get()) {
        let written = async {
            for partition in ids {
                holder.write(partition, &format!("{id}{number}")).await?;
            }
            holder.stage(id, number).await
        };
        let outcome = match (written.await, cluster.sim.below(5)) {
            (Ok(()), 0) => {
                holder = cluster.holder(id).await;
                continue;
            }
            (Ok(()), 1) | (Err(ErrorCode::InvalidProducerEpoch), _) => {
                Err(ErrorCode::ProducerFenced)
            }
            (Ok(()), _) => holder.end(Verdict::Commit).await,
            (Err(other), _) => panic!("{other:?}"),
        };
        match outcome {
            Ok(()) => committed.push(number),
            Err(ErrorCode::ProducerFenced) => holder.end(Verdict::Abort).await.unwrap(),
            Err(other) => panic!("{other:?}"),
        }
        cluster.sleep_ms(cluster.sim.below(300)).await;
    }
    committed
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
        let (is_over, glimpses) = (Cell::new(false), RefCell::new(Vec::new()));
        let faults = async {
            for _ in 0..FAULTS {
                strike(cluster).await;
            }
            is_over.set(true);
        };
        let read = async {
            for partition in ids.into_iter().cycle().take_while(|_| !is_over.get()) {
                let seen = cluster.seen(partition, Isolation::Committed).await;
                glimpses.borrow_mut().push((partition, seen));
                cluster.sleep_ms(200).await;
            }
        };
        let writers = join_all(WRITERS.map(|id| write(cluster, id, ids, &is_over)));
        let (committed, ..) = join3(writers, faults, read).await;

        assert!(committed.iter().any(|numbers| !numbers.is_empty()));
        for (id, numbers) in WRITERS.iter().zip(&committed) {
            assert_eq!(cluster.stable_offset(id).await, numbers.last().copied());
        }
        for partition in ids {
            let all = cluster.seen_at_rest(partition).await;
            for (id, numbers) in WRITERS.iter().zip(&committed) {
                let own = all.iter().filter_map(|text| text.strip_prefix(id)?.parse().ok());
                assert_eq!(&own.collect::<Vec<i64>>(), numbers);
            }
            for (_, seen) in glimpses.borrow().iter().filter(|(of, _)| *of == partition) {
                assert!(all.starts_with(seen), "{seen:?} is no start of {all:?}");
            }
        }
    });
}
