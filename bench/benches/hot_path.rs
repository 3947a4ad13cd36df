//! What steps of a record's way cost in CPU. They are numbered as in `docs/architecture.md`.
//!
//! Run it with `cargo bench -p chiplog-bench --bench hot_path`.

use std::path::Path;
use std::sync::LazyLock;

use bytes::{Buf, Bytes};
use chiplog_core::batch::{
    BatchBuilder, Compression, MAX_INFLATED_BYTES, Records, Rules, Step, ValidBatch, Validation,
};
use chiplog_core::request::{Acks, Fetched, ProduceBatch, ProduceRequest, Request};
use chiplog_core::{LeaderEpoch, Offset, PartitionId, Slot, Timestamp, TopicId};
use chiplog_net::kafka::messages::produce_request::{PartitionProduceData, TopicProduceData};
use chiplog_net::kafka::protocol::Encodable;
use chiplog_net::native::{ClientMessage, Encoder, Pushed, RecordFormat, ServerMessage};
use chiplog_net::{SendQueue, kafka};
use chiplog_storage::disk::Disk;
use chiplog_storage::sim::Sim;
use chiplog_storage::{LayoutRequest, LogId, LogName, Options, Platform, Rolling, Store};
use divan::counter::{BytesCount, ItemsCount};
use divan::{AllocProfiler, Bencher, black_box};
use rand::distr::Uniform;
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

#[global_allocator]
static ALLOCATOR: AllocProfiler = AllocProfiler::system();

const NOW: Timestamp = Timestamp(1_700_000_000_000);
const RULES: Rules = Rules {
    max_batch_bytes: 1 << 20,
    max_inflated_bytes: MAX_INFLATED_BYTES,
    max_inflated_record_bytes: 1 << 20,
    needs_keys: false,
    earliest: Timestamp(0),
    latest: Timestamp(i64::MAX),
};
/// Records in a batch, and bytes in each: at a steady rate, at full speed, and small ones.
const SHAPES: [(usize, usize); 3] = [(1, 1024), (128, 1024), (128, 100)];
/// Batches in a frame, each of one record.
const WIDTHS: [u32; 2] = [1, 100];
/// Decimal digits, so that a codec has real work.
static VALUES: LazyLock<Vec<u8>> = LazyLock::new(|| {
    StdRng::seed_from_u64(1)
        .sample_iter(Uniform::new_inclusive(b'0', b'9').unwrap())
        .take(128 << 10)
        .collect()
});

fn main() {
    LazyLock::force(&VALUES);
    divan::main();
}

fn build((records, value_bytes): (usize, usize), compression: Compression) -> Bytes {
    let mut builder = BatchBuilder::with_capacity(records * (value_bytes + 16) + 64);
    for value in VALUES.chunks(value_bytes).take(records) {
        builder.push(NOW, None, Some(value), &[]);
    }
    builder.finish(compression, None).into()
}

fn small_batch() -> Bytes {
    build(SHAPES[0], Compression::None)
}

fn validate(batch: &Bytes) -> ValidBatch {
    let mut validation = Validation::begin(batch.clone(), RULES).unwrap();
    loop {
        if let Step::Valid(valid) = validation.step().unwrap() {
            return valid;
        }
    }
}

fn partition(index: u32) -> PartitionId {
    PartitionId { topic: TopicId([1; 16]), index }
}

#[divan::bench(args = SHAPES)]
fn step_0_build_a_batch(bencher: Bencher, shape: (usize, usize)) {
    bencher.counter(BytesCount::new(shape.0 * shape.1)).bench(|| build(shape, Compression::None));
}

#[divan::bench(args = WIDTHS)]
fn step_1_decode_a_native_produce(bencher: Bencher, width: u32) {
    let batch = |index| ProduceBatch { partition: partition(index), bytes: small_batch() };
    let produce = ProduceRequest {
        acks: Acks::All,
        batches: (0..width).map(batch).collect(),
        transaction: None,
    };
    let (request, format) = (Request::Produce(produce), RecordFormat::Batches);
    let mut queue = SendQueue::default();
    Encoder::default()
        .client(&ClientMessage::Request { correlation: 1, request, format }, &mut queue);
    let frame = queue.copy_to_bytes(queue.len());
    bencher
        .counter(ItemsCount::new(width))
        .bench(|| ClientMessage::decode(frame.clone(), NOW).unwrap());
}

#[divan::bench(args = WIDTHS)]
fn step_1_decode_a_kafka_produce(bencher: Bencher, width: u32) {
    let batch = PartitionProduceData::default().with_records(Some(small_batch()));
    let topic = TopicProduceData::default().with_partition_data(vec![batch; width as usize]);
    let request = kafka::messages::ProduceRequest::default().with_topic_data(vec![topic]);
    let header = kafka::messages::RequestHeader::default().with_request_api_version(11);
    let mut body = Vec::new();
    header.encode(&mut body, 2).and_then(|()| request.encode(&mut body, 11)).unwrap();
    let frame = Bytes::from([&(body.len() as u32).to_be_bytes(), &body[..]].concat());
    bencher.counter(ItemsCount::new(width)).bench(|| kafka::decode(frame.clone()).unwrap());
}

#[divan::bench(args = SHAPES)]
fn step_2_check_a_batch(bencher: Bencher, shape: (usize, usize)) {
    let batch = build(shape, Compression::None);
    bencher.counter(BytesCount::new(batch.len())).bench(|| validate(&batch));
}

#[divan::bench(args = [Compression::Lz4, Compression::Zstd])]
fn step_2_check_a_compressed_batch(bencher: Bencher, compression: Compression) {
    let batch = build(SHAPES[1], compression);
    bencher.counter(BytesCount::new(SHAPES[1].0 * SHAPES[1].1)).bench(|| validate(&batch));
}

/// A store on the simulated disk, whose logs are durable and empty.
fn open_store(partitions: u32) -> (Sim, Store<Sim>, Vec<LogId>) {
    let (sim, dir) = (Sim::new(1), Path::new("/data"));
    let options = Options::with_memory(64 << 20, 4 << 20, 100, 0);
    let layout = LayoutRequest {
        shard_count: 1,
        journal_bytes: 4 << 20,
        used_before: false,
        accept_data_loss: false,
        deleted_topics: &[],
    };
    let name = |index| LogName {
        partition: partition(index),
        topic: "t".into(),
        slot: Slot(index),
        joined: Default::default(),
    };
    let (store, logs) = sim.run(async {
        sim.disk().create_dir(dir).await.unwrap();
        let lanes = chiplog_storage::prepare(&sim, dir, layout, options).await.unwrap();
        let store = Store::open(sim.clone(), &lanes[0], options).await.unwrap();
        let logs: Vec<_> =
            (0..partitions).map(|index| store.create(name(index)).unwrap()).collect();
        store.settle(logs[logs.len() - 1]).await.unwrap();
        // Past the filling of its journal.
        sim.sleep(std::time::Duration::from_secs(5)).await;
        (store, logs)
    });
    (sim, store, logs)
}

/// A hundred groups, each with a record for each of ten partitions. It includes step 2,
/// and the simulated disk.
#[divan::bench(args = [10, 1000], sample_count = 20)]
fn step_4_append_and_commit(bencher: Bencher, partitions: u32) {
    let (batch, rolling) = (small_batch(), Rolling { max_bytes: 1 << 30, max_age_ms: i64::MAX });
    let bencher = bencher.counter(ItemsCount::new(1000u32)).with_inputs(|| open_store(partitions));
    bencher.bench_local_refs(|(sim, store, logs)| {
        sim.run(async {
            for group in logs.chunks(10).cycle().take(100) {
                for log in group {
                    let end = store.bounds(*log).unwrap().end;
                    let placed = validate(&batch).place(end, LeaderEpoch(0), None);
                    store.append(*log, placed, rolling).unwrap();
                }
                store.settle(group[9]).await.unwrap();
            }
        });
    });
}

#[divan::bench(args = WIDTHS)]
fn step_8_encode_a_push(bencher: Bencher, width: u32) {
    let (start_offset, high_watermark) = (Offset(0), Offset(1));
    let fetched = Fetched {
        start_offset,
        high_watermark,
        batches: vec![small_batch()],
        ..Default::default()
    };
    let pushed =
        |index| Pushed { partition: partition(index), token: 0, result: Ok(fetched.clone()) };
    let push = ServerMessage::Push((0..width).map(pushed).collect());
    let (mut encoder, mut queue) = (Encoder::default(), SendQueue::default());
    bencher.counter(ItemsCount::new(width)).bench_local(|| {
        encoder.server(&push, &mut queue);
        queue.advance(queue.len());
    });
}

#[divan::bench(args = SHAPES)]
fn step_8_read_the_records(bencher: Bencher, shape: (usize, usize)) {
    let batch = build(shape, Compression::None);
    let read = || Records::new(&batch).unwrap().for_each(|record| drop(black_box(record.unwrap())));
    bencher.counter(ItemsCount::new(shape.0)).bench(read);
}
