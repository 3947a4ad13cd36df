//! Storage on the simulated disk. Tests named `s1_…` and so on are the scenarios of
//! `docs/testing.md`.

mod compaction;
mod damage;
mod durability;
mod model;
mod reads;
mod repair;
mod retention;
mod space;

use std::path::{Path, PathBuf};

use bytes::Bytes;
use chiplog_core::batch::{BatchBuilder, BatchHeader, Compression, ProducerStamp};
use chiplog_core::{LeaderEpoch, Offset, PartitionId, Slot, Timestamp, TopicId};

use crate::disk::Disk;
use crate::sim::Sim;
use crate::{LayoutRequest, LogId, LogName, Options, Platform, ReadLimit, Result, Rolling, Store};

const JOURNAL_BYTES: u64 = 256 << 10;
const JOURNAL: &str = "/data/journal/1-0.journal";
const MANIFEST: &str = "/data/journal/1-0.manifest";
const OPTIONS: Options = Options {
    bypass_bytes: 8 << 10,
    unwritten_bytes: 128 << 10,
    cache_bytes: 16 << 10,
    read_ahead_bytes: 256 << 10,
    open_files: 6,
    replay_bytes: JOURNAL_BYTES,
    producers: 100,
    reserve_bytes: 0,
};
const ROLLING: Rolling = Rolling { max_bytes: 48 << 10, max_age_ms: i64::MAX };
const ONE_SHARD: LayoutRequest<'_> = LayoutRequest {
    shard_count: 1,
    journal_bytes: JOURNAL_BYTES,
    used_before: false,
    accept_data_loss: false,
    deleted_topics: &[],
};

fn simulation(seed: u64) -> Sim {
    let sim = Sim::new(seed);
    sim.run(async {
        sim.disk().create_dir(Path::new("/data")).await.unwrap();
        sim.disk().sync_dir(Path::new("/")).await.unwrap();
    });
    sim
}

async fn open_all(
    sim: &Sim,
    request: LayoutRequest<'_>,
    options: Options,
) -> Result<Vec<Store<Sim>>> {
    let mut stores = Vec::new();
    for lane in crate::prepare(sim, Path::new("/data"), request, options).await? {
        stores.push(Store::open(sim.clone(), &lane, options).await?);
    }
    Ok(stores)
}

fn name(index: u32) -> LogName {
    let partition = PartitionId { topic: TopicId([1; 16]), index };
    LogName { partition, topic: "events".into(), slot: Slot(index), joined: Default::default() }
}

fn segment_path(base: i64) -> PathBuf {
    format!("/data/events-0/{base:020}.log").into()
}

/// A record for each timestamp.
fn batch(base: Offset, timestamps: &[i64], value: &[u8], producer: Option<ProducerStamp>) -> Bytes {
    let mut builder = BatchBuilder::default();
    for time in timestamps {
        builder.push(Timestamp(*time), None, Some(value), &[]);
    }
    let mut bytes = builder.finish(Compression::None, producer);
    let header = BatchHeader::parse(&bytes).unwrap();
    BatchHeader { base_offset: base, leader_epoch: LeaderEpoch(0), ..header }.write(&mut bytes);
    bytes.into()
}

async fn read_all(store: &Store<Sim>, id: LogId) -> Result<Vec<Bytes>> {
    let bounds = store.bounds(id)?;
    let limit = ReadLimit { end: bounds.end, max_bytes: 20_000, at_least_one: true };
    let (mut offset, mut batches) = (bounds.start, Vec::new());
    while offset < bounds.end {
        let gathered = store.read(id, offset, limit).await?;
        assert!(gathered.next > offset, "a read made no progress");
        offset = gathered.next;
        batches.extend(gathered.batches);
    }
    Ok(batches)
}

/// One store with one log.
struct Fixture {
    sim: Sim,
    store: Store<Sim>,
    id: LogId,
}

impl Fixture {
    fn new(seed: u64) -> Self {
        Self::open(&simulation(seed)).unwrap()
    }

    fn open(sim: &Sim) -> Result<Self> {
        Self::open_with(sim, ONE_SHARD, OPTIONS)
    }

    fn open_with(sim: &Sim, request: LayoutRequest, options: Options) -> Result<Self> {
        let store = sim.run(open_all(sim, request, options))?.remove(0);
        let known = store.logs().into_iter().find(|(_, known)| *known == name(0));
        let id = known.map_or_else(|| store.create(name(0)), |(id, _)| Ok(id))?;
        Ok(Self { sim: sim.clone(), store, id })
    }

    fn after_power_cut(self) -> Self {
        self.sim.cut_power();
        Self::open(&self.sim).unwrap()
    }

    fn after_clean_stop(self) -> Self {
        self.close();
        self.after_power_cut()
    }

    fn close(&self) {
        self.sim.run(self.store.close()).unwrap();
    }

    fn end(&self) -> Offset {
        self.store.bounds(self.id).unwrap().end
    }

    /// Appends without waiting for the ack.
    fn stage(&self, timestamps: &[i64], value: &[u8]) -> Result<Bytes> {
        self.sim.run(self.store.room());
        let batch = batch(self.end(), timestamps, value, None);
        self.store.append(self.id, batch.clone(), ROLLING).map(|()| batch)
    }

    fn try_append(&self, timestamps: &[i64], value: &[u8]) -> Result<Bytes> {
        let batch = self.stage(timestamps, value)?;
        self.sim.run(self.store.settle(self.id))?;
        self.store.commit(self.id, self.end());
        Ok(batch)
    }

    /// Appends `count` batches of one record, each in a group of its own.
    fn append(&self, count: usize, value_bytes: usize) -> Vec<Bytes> {
        let value = || vec![self.sim.random() as u8; value_bytes];
        (0..count).map(|_| self.try_append(&[self.sim.wall_clock().0], &value()).unwrap()).collect()
    }

    fn read_all(&self) -> Result<Vec<Bytes>> {
        self.sim.run(read_all(&self.store, self.id))
    }

    fn wait_ms(&self, millis: u64) {
        self.sim.run(self.sim.sleep(std::time::Duration::from_millis(millis)));
    }

    fn list(&self, path: &str) -> Vec<String> {
        self.sim.run(self.sim.disk().list(Path::new(path))).unwrap()
    }
}
