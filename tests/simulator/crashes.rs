//! Pipelined, idempotent producers and pushed consumers, through kills, power cuts and changes of
//! the number of shards.

use std::cell::RefCell;
use std::time::Duration;

use bytes::Bytes;
use chiplog_core::batch::ProducerStamp;
use chiplog_core::request::{Acks, Response};
use chiplog_core::{PartitionId, ProducerId};
use chiplog_net::native::ClientMessage;
use chiplog_storage::Platform;
use futures::future::{join, join_all, select};

use crate::world::{World, produce_request, records};

const PARTITIONS: u32 = 4;
const RECORDS: usize = 60;
const CRASHES: usize = 4;

/// One partition's producer and consumer. They outlive the broker.
struct Pair {
    partition: PartitionId,
    values: Vec<Bytes>,
    acked: RefCell<usize>,
    consumed: RefCell<usize>,
}

type Trace = RefCell<Vec<String>>;

impl Pair {
    /// On any shard, so that some writes are forwarded. Whatever is unacked is sent again.
    async fn produce(&self, world: &World, trace: &Trace) {
        let mut client = world.connect(None).await;
        while *self.acked.borrow() < RECORDS {
            let first = *self.acked.borrow();
            let window = first..RECORDS.min(first + 1 + world.sim.below(5) as usize);
            let mut sequences = std::collections::BTreeMap::new();
            for sequence in window.clone() {
                let stamp =
                    ProducerStamp { id: ProducerId(9), epoch: 0, base_sequence: sequence as i32 };
                let batch = world.batch(&[&self.values[sequence]], Some(stamp));
                let request = produce_request(Acks::All, &[(self.partition, batch)]);
                sequences.insert(client.begin(request).await, sequence);
            }
            while !sequences.is_empty() {
                let (correlation, Response::Produce(outcomes)) = client.reply().await else {
                    panic!()
                };
                let offset = outcomes[0].result.as_ref().unwrap().base_offset;
                assert_eq!(offset.0 as usize, sequences.remove(&correlation).unwrap());
                self.acked.replace_with(|acked| (offset.0 as usize + 1).max(*acked));
                trace.borrow_mut().push(format!("{:?} acked {offset}", world.sim.now()));
            }
        }
    }

    async fn consume(&self, world: &World, shards: usize, trace: &Trace) {
        let slot = world.connect(None).await.describe("t").await.partitions
            [self.partition.index as usize]
            .slot;
        let mut client = world.connect(Some(slot.shard(shards) as u16)).await;
        let from = *self.consumed.borrow();
        let acked = *self.acked.borrow();
        client.subscribe(self.partition, from as i64, 0).await;
        let high_watermark = client.push().await.result.unwrap().high_watermark.0 as usize;
        assert!(high_watermark >= acked.max(from), "a record that was acked or read is gone");

        client.send(ClientMessage::Credit { bytes: 1 + world.sim.below(50_000) as u32 }).await;
        while *self.consumed.borrow() < RECORDS {
            let fetched = client.push().await.result.unwrap();
            for record in records(&fetched) {
                let expected = self.consumed.replace_with(|consumed| *consumed + 1);
                assert_eq!(record.offset.0 as usize, expected);
                assert!(record.value.unwrap() == self.values[expected]);
                trace.borrow_mut().push(format!("{:?} read {expected}", world.sim.now()));
            }
            let bytes = fetched.batches.iter().map(|batch| batch.len() as u32).sum();
            client.send(ClientMessage::Credit { bytes }).await;
        }
    }
}

fn run_seed(seed: u64) -> Vec<String> {
    let mut shards = 2;
    let mut world = World::new(seed, shards, &[]);
    let sim = world.sim.clone();
    let value = |_| {
        let words = if sim.below(12) == 0 { 9000 } else { 1 + sim.below(400) };
        sim.random().to_le_bytes().repeat(words as usize).into()
    };
    let pair = |partition| Pair {
        partition,
        values: (0..RECORDS).map(value).collect(),
        acked: 0.into(),
        consumed: 0.into(),
    };
    let partitions = world.run(async |client| client.create("t", PARTITIONS, &[]).await);
    let (pairs, trace) = (partitions.into_iter().map(pair).collect::<Vec<_>>(), Trace::default());

    for crash in 0..=CRASHES {
        let work =
            join_all(pairs.iter().map(|pair| {
                join(pair.produce(&world, &trace), pair.consume(&world, shards, &trace))
            }));
        let lifetime_us = if crash < CRASHES { sim.below(30_000) } else { 600_000_000 };
        sim.run(select(Box::pin(work), Box::pin(sim.sleep(Duration::from_micros(lifetime_us)))));
        if sim.below(3) == 0 {
            sim.kill()
        } else {
            sim.cut_power()
        }
        shards = 1 + sim.below(3) as usize;
        world.restart(shards);
    }
    for pair in &pairs {
        assert_eq!((*pair.acked.borrow(), *pair.consumed.borrow()), (RECORDS, RECORDS));
        assert!(
            world.run(async |client| client.values(pair.partition).await).unwrap() == pair.values
        );
    }
    sim.kill();
    trace.take()
}

#[test]
fn every_acked_record_is_read_once_and_in_order_through_crashes() {
    for seed in chiplog_storage::sim::seeds(100) {
        std::panic::catch_unwind(|| run_seed(seed))
            .unwrap_or_else(|_| panic!("seed {seed} failed"));
    }
}

#[test]
fn one_seed_gives_the_same_trace_twice_and_another_a_different_one() {
    let trace = run_seed(7);
    assert!(trace.len() >= 2 * RECORDS * PARTITIONS as usize - 20);
    assert!(trace == run_seed(7));
    assert!(trace != run_seed(8));
}
