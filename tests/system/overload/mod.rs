//! A crowd misbehaves. The broker keeps to its memory, serves good clients and loses nothing.
//!
//! The ignored tests have the full size. `--nocapture` shows what they measure.

mod crowd;
mod frames;
mod good;
mod roles;

use std::time::{Duration, Instant};

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use chiplog_client::{Client, NewTopic, Position, Record};
use chiplog_core::TopicId;
use futures::future::join_all;

use self::crowd::{Crowd, Role};
use self::good::GoodClient;
use self::roles::Stage;
use crate::harness::{Broker, Cluster};

const GOOD: &str = "good";
const STOCKED: &str = "stocked";
const FLOODED: &str = "flooded";
const MIB: usize = 1 << 20;
const ALLOWED_EXCESS_BYTES: usize = 64 * MIB;

struct Scale {
    connections: usize,
    /// Of the broker that the crowd goes to, and then of its followers.
    shards: &'static [usize],
    shard_memory_bytes: usize,
    max_frame_bytes: usize,
    journal_bytes: usize,
    /// They make metadata large.
    idle_partitions: u32,
    /// In each of two partitions, of 900,000 bytes each.
    stocked_records: usize,
    load_lasts: Duration,
}

/// The least memory that a broker can be given.
const QUICK: Scale = Scale {
    connections: 400,
    shards: &[1],
    shard_memory_bytes: 72 * MIB,
    max_frame_bytes: 8 * MIB,
    journal_bytes: 16 * MIB,
    idle_partitions: 200,
    stocked_records: 10,
    load_lasts: Duration::from_secs(3),
};

/// The default settings.
const FULL: Scale = Scale {
    connections: 10_000,
    shards: &[1],
    shard_memory_bytes: 256 * MIB,
    max_frame_bytes: 100 * MIB,
    journal_bytes: 256 * MIB,
    idle_partitions: 2000,
    stocked_records: 40,
    load_lasts: Duration::from_secs(30),
};

fn start(scale: &Scale) -> Cluster {
    let mut cluster = Cluster::new(scale.shards, scale.shards.len());
    for (broker, shards) in cluster.brokers.iter_mut().zip(scale.shards) {
        broker.set("memory.bytes", shards * scale.shard_memory_bytes);
    }
    cluster.set("socket.request.max.bytes", scale.max_frame_bytes);
    cluster.set("journal.bytes", scale.journal_bytes);
    cluster.set("max.connections", scale.connections + 200);
    cluster.set("log.retention.check.interval.ms", 1000);
    cluster.start_all();
    cluster
}

/// The first broker leads everything, and an ack needs every broker.
async fn set_stage(broker: &Broker, scale: &Scale) -> Stage {
    let client = Client::connect(&broker.bootstrap()).await.unwrap();
    let replicas = Vec::from_iter(1..=scale.shards.len() as i32);
    let topic = |name: &str, count: u32| {
        let topic = NewTopic::new(name).assignment(&vec![replicas.clone(); count as usize]);
        topic.config("min.insync.replicas", replicas.len().to_string())
    };
    let bounded = (topic(FLOODED, 2).config("segment.bytes", (64 * MIB).to_string()))
        .config("retention.bytes", (128 * MIB).to_string());
    let idle = NewTopic::new("idle").partitions(scale.idle_partitions).replication_factor(1);
    for topic in [topic(GOOD, good::COUNT), topic(STOCKED, 2), bounded, idle] {
        client.create_topic(topic).await.unwrap();
    }
    let (producer, value) = (client.producer().start().await.unwrap(), vec![7; 900_000]);
    for partition in [0, 1].repeat(scale.stocked_records) {
        producer.send(STOCKED, Record::new(&value).partition(partition)).await.unwrap();
    }
    producer.close().await.unwrap();
    let id_of = async |name| {
        let id = URL_SAFE_NO_PAD.decode(client.describe_topic(name).await.unwrap().id);
        TopicId(id.unwrap().try_into().unwrap())
    };
    Stage {
        native: broker.bootstrap().parse().unwrap(),
        kafka: broker.kafka.address().parse().unwrap(),
        shards: scale.shards[0] as u16,
        max_frame_bytes: scale.max_frame_bytes,
        stocked: id_of(STOCKED).await,
        flooded: id_of(FLOODED).await,
    }
}

struct Outcome {
    /// Of the crowd's connections.
    closed: usize,
    flooded_records: i64,
    log: String,
}

async fn withstand(name: &str, scale: Scale, roles: fn(&Stage) -> Vec<Role>) -> Outcome {
    if scale.connections > QUICK.connections {
        let limit = chiplog_broker::host::raise_open_file_limit();
        assert!(limit >= 17_000, "{limit} open files are too few: raise ulimit -Hn to 17000");
    }
    let mut cluster = start(&scale);
    let stage = set_stage(&cluster[1], &scale).await;
    let mut good: Vec<_> = (0..good::COUNT).map(GoodClient::new).collect();
    join_all(good.iter_mut().map(|it| it.run(&cluster[1], 1, Instant::now()))).await;

    let crowd = Crowd::gather(roles(&stage), scale.connections);
    while !crowd.has_arrived() {
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
    let deadline = Instant::now() + scale.load_lasts;
    join_all(good.iter_mut().map(|it| it.run(&cluster[1], 2, deadline))).await;
    let closed = crowd.closed();
    println!("{name}: {} connections, {closed} closed", scale.connections);
    good.iter().for_each(|client| println!("  {client}"));
    drop(crowd);

    let client = Client::connect(&cluster.bootstrap()).await.unwrap();
    let flooded_records = client.offsets(FLOODED, Position::End).await.unwrap().iter().sum();
    for (broker, shards) in cluster.brokers.iter().zip(scale.shards) {
        let (peak, given) = (broker.peak_memory_bytes(), shards * scale.shard_memory_bytes);
        println!("  peak {} MiB with memory.bytes of {} MiB", peak / MIB, given / MIB);
        assert!(peak <= given + ALLOWED_EXCESS_BYTES, "a broker took {} MiB", peak / MIB);
    }
    for topic in [GOOD, FLOODED] {
        for partition in client.describe_topic(topic).await.unwrap().partitions {
            assert_eq!(partition.isr.len(), scale.shards.len(), "a follower of {topic} starved");
        }
    }

    let log = cluster[1].log();
    cluster.brokers.iter_mut().for_each(Broker::kill);
    cluster.start_all();
    let client = Client::connect(&cluster.bootstrap()).await.unwrap();
    for good in &good {
        good.assert_nothing_is_lost(&client).await;
    }
    Outcome { closed, flooded_records, log }
}

impl Outcome {
    fn assert_closed_some_that_were(&self, fault: &str) {
        let names_one = |line: &str| line.contains("from 127.0.0.1:") && line.contains(fault);
        assert!(self.log.lines().any(names_one), "the log names nobody who was {fault}");
    }
}

#[tokio::test]
async fn a_small_crowd_of_every_kind() {
    let outcome = withstand("quick", QUICK, Stage::everybody).await;
    outcome.assert_closed_some_that_were("too slow to");
    assert!(outcome.flooded_records > 0);
}

#[tokio::test]
#[ignore = "full size"]
async fn idle_connections() {
    assert_eq!(withstand("idle", FULL, Stage::idlers).await.closed, 0);
}

#[tokio::test]
#[ignore = "full size"]
async fn clients_that_never_read() {
    let outcome = withstand("never read", FULL, Stage::non_readers).await;
    outcome.assert_closed_some_that_were("too slow to read");
}

#[tokio::test]
#[ignore = "full size"]
async fn clients_that_trickle_half_a_frame() {
    let outcome = withstand("half a frame", FULL, Stage::tricklers).await;
    outcome.assert_closed_some_that_were("too slow to finish a frame");
}

#[tokio::test]
#[ignore = "full size"]
async fn producers_far_above_capacity() {
    assert!(withstand("flood", FULL, Stage::flooders).await.flooded_records > 0);
}

#[tokio::test]
#[ignore = "full size"]
async fn all_together() {
    assert!(withstand("all together", FULL, Stage::everybody).await.flooded_records > 0);
}

#[tokio::test]
#[ignore = "full size"]
async fn all_together_on_two_shards_with_two_followers() {
    let scale = Scale { shards: &[2, 1, 1], ..FULL };
    assert!(withstand("replicated", scale, Stage::everybody).await.flooded_records > 0);
}
