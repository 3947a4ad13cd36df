//! A topic under load, for tests that do things to its brokers.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use chiplog_client::{Client, Position, Record};

use crate::harness::{Broker, Cluster, wait_until};

pub const TOPIC: &str = "t";
pub const PARTITIONS: u64 = 6;

/// Writes numbered records to each partition in turn at `acks=all`, and checks that a consumer gets
/// each exactly once and in order.
pub struct Load {
    is_stopping: Arc<AtomicBool>,
    /// The least over all partitions.
    consumed: Arc<AtomicU64>,
    thread: JoinHandle<u64>,
}

impl Load {
    pub fn start(cluster: &Cluster) -> Self {
        let (is_stopping, consumed) = <(Arc<AtomicBool>, Arc<AtomicU64>)>::default();
        let (bootstrap, stop, progress) =
            (cluster.bootstrap(), is_stopping.clone(), consumed.clone());
        let work = async move {
            let client = Client::connect(&bootstrap).await.unwrap();
            let producer = client.producer().start().await.unwrap();
            let mut consumer = client.consumer().start().await.unwrap();
            consumer.assign_topic(TOPIC, Position::Start).await.unwrap();
            let produce = async {
                let mut rounds = 0;
                while !stop.load(Ordering::Relaxed) {
                    let value = format!("{rounds:0200}");
                    for partition in 0..PARTITIONS as u32 {
                        producer
                            .send(TOPIC, Record::new(&value).partition(partition))
                            .await
                            .unwrap();
                    }
                    rounds += 1;
                    tokio::time::sleep(Duration::from_millis(3)).await;
                }
                producer.close().await.unwrap();
                while progress.load(Ordering::Relaxed) < rounds {
                    tokio::time::sleep(Duration::from_millis(3)).await;
                }
                rounds
            };
            let consume = async {
                let mut next = [0; PARTITIONS as usize];
                loop {
                    let record = consumer.next().await.unwrap();
                    let expected = &mut next[record.partition as usize];
                    assert_eq!(record.value.unwrap(), format!("{expected:0200}"));
                    assert_eq!(record.offset as u64, *expected);
                    *expected += 1;
                    progress.store(next.into_iter().min().unwrap(), Ordering::Relaxed);
                }
            };
            tokio::select! { rounds = produce => rounds, never = consume => never }
        };
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        Self { is_stopping, consumed, thread: thread::spawn(move || runtime.block_on(work)) }
    }

    /// Waits until every partition has taken and delivered more.
    pub fn await_progress(&self) {
        let target = self.consumed.load(Ordering::Relaxed) + 30;
        wait_until("every partition makes progress", || {
            assert!(!self.thread.is_finished(), "the load has failed");
            self.consumed.load(Ordering::Relaxed) >= target
        });
    }

    /// Returns how many records each partition was given, once all are acknowledged and read.
    pub fn finish(self) -> u64 {
        self.is_stopping.store(true, Ordering::Relaxed);
        wait_until("every record is read", || self.thread.is_finished());
        self.thread.join().unwrap()
    }
}

pub fn create(broker: &Broker, more: &[&str]) {
    let partitions = PARTITIONS.to_string();
    broker.run(&[&["topic", "create", TOPIC, "--partitions", &partitions], more].concat(), b"");
}

/// As this broker sees them. Empty if it does not know the topic yet.
pub fn partitions(broker: &Broker) -> Vec<chiplog_client::PartitionInfo> {
    let describe =
        async { Client::connect(&broker.bootstrap()).await?.describe_topic(TOPIC).await };
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    runtime.block_on(describe).map(|topic| topic.partitions).unwrap_or_default()
}

pub fn await_isr_size(broker: &Broker, size: usize) {
    wait_until(&format!("every ISR has {size} members"), || {
        let partitions = partitions(broker);
        !partitions.is_empty() && partitions.iter().all(|partition| partition.isr.len() == size)
    });
}
