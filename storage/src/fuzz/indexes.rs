//! A sealed segment's index: whatever is in it, a read finds the right batch or fails.

use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use bytes::Bytes;
use chiplog_core::{Offset, Timestamp};
use chiplog_fuzz_harness::Target;

use super::{Framing, LOG_DIR, OPTIONS, batch_at, input_of, lay_out, log_name, with_lane};
use crate::disk::BLOCK;
use crate::frame::{Cursor, FrameReader, Salt};
use crate::recovery::{Recovered, open_required};
use crate::sim::Sim;
use crate::{Error, Lane, Platform, ReadLimit, Rolling, Store};

pub const INDEXES: Target = Target { name: "indexes", samples, check };

/// The large ones earn a point each at the real interval. At the tests', all do, in two blocks.
static BATCHES: LazyLock<Vec<Bytes>> = LazyLock::new(|| {
    (0..11).map(|offset| batch_at(offset, if offset % 6 == 0 { 64 << 10 } else { 512 })).collect()
});

/// Returns the index's path and salt.
async fn write_segment(sim: &Sim, lane: &Lane) -> (PathBuf, Salt) {
    let store = Store::open(sim.clone(), lane, OPTIONS).await.unwrap();
    let id = store.create(log_name()).unwrap();
    let max_bytes = BATCHES.iter().map(|batch| batch.len() as u64).sum();
    for batch in BATCHES.iter().cloned().chain([batch_at(BATCHES.len() as i64, 1)]) {
        store.room().await;
        store.append(id, batch, Rolling { max_bytes, max_age_ms: i64::MAX }).unwrap();
    }
    store.close().await.unwrap();
    let log = &Recovered::read(sim.disk(), lane).await.unwrap().logs[&id];
    let directory = Path::new(LOG_DIR).join(log.name.to_string());
    (directory.join(log.segments[0].index_file().to_string()), Salt(log.mark))
}

fn samples() -> Vec<Vec<u8>> {
    with_lane(async |sim, lane| {
        let (path, salt) = write_segment(sim, lane).await;
        let file = open_required(sim.disk(), path).await.unwrap();
        let (mut reader, mut blocks) = (FrameReader::new(&file, salt), Vec::new());
        while let Some(block) = reader.next().await.unwrap() {
            blocks.push(block.to_vec());
            reader.cursor = Cursor::unchained(blocks.len() as u64 * BLOCK);
        }
        vec![input_of(&blocks)]
    })
}

fn check(input: &[u8]) -> bool {
    with_lane(async |sim, lane| {
        let (path, salt) = write_segment(sim, lane).await;
        lay_out(sim, &path, salt, Framing::Unchained, input);
        let given = sim.disk().contents(&path);

        let store = Store::open(sim.clone(), lane, OPTIONS).await.unwrap();
        let (id, end) = (store.logs()[0].0, Offset(BATCHES.len() as i64));
        let mut is_all_found = true;
        for offset in [10, 7, 2] {
            let limit = ReadLimit { end, max_bytes: 0, at_least_one: true };
            match store.read(id, Offset(offset), limit).await {
                Ok(read) => assert!(read.batches == [BATCHES[offset as usize].clone()]),
                Err(Error::Damaged { .. }) => is_all_found = false,
                Err(other) => panic!("{other}"),
            }
        }
        let found = store.find_time(id, Timestamp(8), end).await;
        is_all_found &= matches!(found, Ok(Some((Offset(8), Timestamp(8)))));
        store.close().await.unwrap();

        // Points that pass their checksum can lie. An index that was rebuilt cannot.
        let was_rebuilt = sim.disk().contents(&path) != given;
        assert!(is_all_found || !was_rebuilt);
        is_all_found && !was_rebuilt
    })
}

#[test]
fn no_index_makes_a_read_return_the_wrong_batch() {
    INDEXES.run_seeded(300);
}

#[test]
fn an_index_that_points_past_its_segment_is_rebuilt() {
    let end: u64 = BATCHES.iter().map(|batch| batch.len() as u64).sum();
    for position in [end, u64::MAX] {
        let point = crate::log::Point { position, ..crate::log::Point::first(Offset(1)) };
        let blocks = [vec![point], vec![]].map(|points| postcard::to_stdvec(&points).unwrap());
        assert!(!check(&input_of(&blocks)));
    }
}
