//! The fuzz targets for stored formats. Each puts its input into one file of a simulated disk.
//!
//! An input's parts but the first are sealed as that file's frames. The first is raw damage to the
//! result: two bytes of position, and then what to write there, or nothing to cut the file there.

mod indexes;
mod recovery;

use std::path::Path;

use bytes::{Buf, Bytes};
use chiplog_core::batch::{BatchBuilder, BatchHeader, Compression, ProducerStamp};
use chiplog_core::{LeaderEpoch, Offset, PartitionId, ProducerId, Slot, Timestamp, TopicId};
use chiplog_fuzz_harness::{join_parts, parts, within_memory};
pub use indexes::INDEXES;
pub use recovery::{JOURNAL, MANIFEST};

use crate::disk::{BLOCK, Disk};
use crate::frame::{Cursor, Frame, Salt};
use crate::sim::Sim;
use crate::{Lane, LayoutRequest, LogName, Options, Platform};

const LOG_DIR: &str = "/data";
const JOURNAL_BYTES: u64 = 128 << 10;
/// The disk, and a few of the buffers that frames are read into.
const MAX_MEMORY_BYTES: usize = 16 << 20;
const OPTIONS: Options = Options {
    bypass_bytes: 8 << 10,
    unwritten_bytes: 1 << 20,
    cache_bytes: 0,
    read_ahead_bytes: 0,
    open_files: 6,
    replay_bytes: JOURNAL_BYTES,
    producers: 100,
    reserve_bytes: 0,
};

/// Gives `work` a new log directory with one lane, which is the same each time.
fn with_lane<T>(work: impl AsyncFnOnce(&Sim, &Lane) -> T) -> T {
    let sim = Sim::new(0);
    let request = LayoutRequest {
        shard_count: 1,
        journal_bytes: JOURNAL_BYTES,
        used_before: false,
        accept_data_loss: false,
        deleted_topics: &[],
    };
    let run = async {
        sim.disk().create_dir(Path::new(LOG_DIR)).await.unwrap();
        let lanes = crate::prepare(&sim, Path::new(LOG_DIR), request, OPTIONS).await.unwrap();
        work(&sim, &lanes[0]).await
    };
    let outcome = within_memory(MAX_MEMORY_BYTES, || sim.run(run));
    sim.end_simulation();
    outcome
}

/// How a file holds its frames.
#[derive(Clone, Copy)]
enum Framing {
    Chain,
    /// From this position on.
    Ring(u64),
    Unchained,
}

fn input_of(frames: &[Vec<u8>]) -> Vec<u8> {
    join_parts(&[&[Vec::new()], frames].concat())
}

fn lay_out(sim: &Sim, path: &Path, salt: Salt, framing: Framing, input: &[u8]) {
    let parts = parts(input);
    let start = if let Framing::Ring(start) = framing { start } else { 0 };
    let (mut file, mut at) = (Vec::new(), Cursor::unchained(start));
    for content in &parts[1..] {
        let mut frame = Frame::new();
        content.iter().for_each(|byte| frame.push(byte));
        let (bytes, next) = frame.seal(salt, at, 0);
        file.extend(bytes);
        file.resize(file.len().next_multiple_of(BLOCK as usize), 0);
        at = if let Framing::Unchained = framing { Cursor::unchained(next.position) } else { next };
    }
    if let Framing::Ring(_) = framing {
        file.resize(JOURNAL_BYTES as usize, 0);
        file.rotate_right(start as usize);
    }
    let mut raw = parts[0];
    if let Ok(position) = raw.try_get_u16_le().map(usize::from) {
        let end = position + raw.len();
        file.resize(if raw.is_empty() { end } else { end.max(file.len()) }, 0);
        file[position..end].copy_from_slice(raw);
    }
    sim.disk().tamper(path, |contents| *contents = file);
}

fn log_name() -> LogName {
    let partition = PartitionId { topic: TopicId([1; 16]), index: 0 };
    LogName { partition, topic: "t".into(), slot: Slot(0), joined: Default::default() }
}

/// One record, whose time and sequence are its offset.
fn batch_at(offset: i64, value_bytes: usize) -> Bytes {
    let mut builder = BatchBuilder::default();
    builder.push(Timestamp(offset), None, Some(&vec![7; value_bytes]), &[]);
    let stamp = ProducerStamp { id: ProducerId(1), epoch: 0, base_sequence: offset as i32 };
    let mut bytes = builder.finish(Compression::None, Some(stamp));
    let header = BatchHeader::parse(&bytes).unwrap();
    BatchHeader { base_offset: Offset(offset), leader_epoch: LeaderEpoch(0), ..header }
        .write(&mut bytes);
    bytes.into()
}
