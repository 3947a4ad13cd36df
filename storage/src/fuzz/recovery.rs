//! The journal, the manifest and `current`: through recovery, and on to every batch that it finds.

use std::path::Path;

use chiplog_core::batch::HEADER_BYTES;
use chiplog_core::{Offset, Timestamp};
use chiplog_fuzz_harness::Target;

use super::{Framing, JOURNAL_BYTES, LOG_DIR, batch_at, input_of, lay_out, log_name, with_lane};
use crate::disk::BLOCK;
use crate::frame::{Cursor, Salt};
use crate::inspect::inspect;
use crate::journal::{Change, Cut, Entry, Stamp};
use crate::layout::read_lanes;
use crate::log::{Disposal, LogId, LogState, Point, Segment};
use crate::manifest::{Checkpoint, Contents, Mark};
use crate::recovery::Recovered;
use crate::sim::Sim;
use crate::{Lane, Platform};

pub const JOURNAL: Target =
    Target { name: "journal", samples: journal_samples, check: check_journal };
/// An input that begins with `OF_CURRENT` is for that file.
pub const MANIFEST: Target =
    Target { name: "manifest", samples: manifest_samples, check: check_manifest };
const OF_CURRENT: &[u8] = b"C";

const LOG: LogId = LogId(0);
/// In the last block, so that the journal wraps.
const REPLAY_FROM: u64 = JOURNAL_BYTES - BLOCK;

/// One log's life, with every kind of change.
fn history() -> Vec<Entry> {
    let stamp = Stamp { now: Timestamp(9), high_watermark: Offset(1) };
    let append = |offset| Change::Append { stamp, batch: batch_at(offset, 1) };
    let (first, placed) = (batch_at(2, 1), batch_at(3, 1));
    let at = Point { offset: Offset(3), position: first.len() as u64, max_timestamp: Timestamp(2) };
    let changes = [
        Change::Create { name: log_name(), mark: 5 },
        append(0),
        Change::Roll,
        append(1),
        Change::Roll,
        append(2),
        Change::Placed {
            stamp,
            headers: placed.slice(..HEADER_BYTES),
            partial_block: [first.clone(), placed].concat().into(),
        },
        Change::Truncate(Box::new(Cut { at, partial_block: first, index: vec![] })),
        Change::Trim { start: Offset(1) },
        Change::Rewrite {
            segment: Box::new(Segment::new(Offset(1))),
            end: Offset(2),
            relies_on: Offset(2),
        },
        Change::Compacted(Box::default()),
        Change::Restart { offset: Offset(50), producers: Box::default() },
        Change::Remove(Disposal::SetAside),
    ];
    (1..).zip(changes).map(|(version, change)| Entry { log: LOG, version, change }).collect()
}

fn encode(value: &impl serde::Serialize) -> Vec<u8> {
    postcard::to_stdvec(value).unwrap()
}

fn journal_of(entries: &[Entry]) -> Vec<u8> {
    let frame = |entries: &[Entry]| entries.iter().flat_map(encode).collect();
    input_of(&Vec::from_iter(entries.chunks(4).map(frame)))
}

fn journal_samples() -> Vec<Vec<u8>> {
    let history = history();
    (1..=history.len()).map(|count| journal_of(&history[..count])).collect()
}

fn manifest_samples() -> Vec<Vec<u8>> {
    let mark =
        Mark { replay_from: Cursor::unchained(REPLAY_FROM), next_log: LogId(1), ..Mark::default() };
    let mut log = LogState::new(log_name(), 5);
    let checkpoints = history().into_iter().map(|entry| {
        log.apply(entry.version, &entry.change).unwrap();
        let with = |logs| encode(&Checkpoint { logs, mark });
        input_of(&[with(vec![(LOG, Some(log.encode()))]), with(vec![(LogId(1), None)])])
    });
    let current = with_lane(async |_, lane| input_of(&[encode(&vec![lane])]));
    checkpoints.chain([[OF_CURRENT, &current].concat()]).collect()
}

fn check_journal(input: &[u8]) -> bool {
    with_lane(async |sim, lane| {
        put_journal(sim, lane, input).await;
        recover(sim).await
    })
}

fn check_manifest(input: &[u8]) -> bool {
    with_lane(async |sim, lane| {
        // It is replayed over whatever the manifest holds. Its last changes would wipe that out.
        let history = history();
        put_journal(sim, lane, &journal_of(&history[..history.len() - 2])).await;
        let (path, salt, input) = match input.strip_prefix(OF_CURRENT) {
            Some(input) => (lane.directory().join("current"), Salt(0), input),
            None => (lane.manifest_path(), lane.manifest_salt, input),
        };
        lay_out(sim, &path, salt, Framing::Chain, input);
        recover(sim).await
    })
}

async fn put_journal(sim: &Sim, lane: &Lane, input: &[u8]) {
    let mut manifest = Contents::default();
    manifest.mark.replay_from = Cursor::unchained(REPLAY_FROM);
    manifest.write(sim, lane.manifest_path(), lane.manifest_salt).await.unwrap();
    lay_out(sim, &lane.journal_path(), lane.journal_salt, Framing::Ring(REPLAY_FROM), input);
}

/// Returns whether it found no damage.
async fn recover(sim: &Sim) -> bool {
    let (disk, log_dir) = (sim.disk(), Path::new(LOG_DIR));
    let Ok(inspection) = inspect(disk, log_dir).await else { return false };
    for log in &inspection.logs {
        let _ =
            log.walk(disk, |header, batch| header.check_crc(batch).map(|()| true).unwrap()).await;
    }
    // What is salvaged goes into a new manifest, and must be the same when that is read.
    for lane in read_lanes(disk, log_dir).await.unwrap() {
        let states = |recovered: &Recovered| {
            recovered.logs.iter().map(|(id, log)| (*id, log.encode())).collect()
        };
        let mut salvaged = Contents::default();
        let mut first = Recovered::read(disk, &lane).await.unwrap();
        salvaged.logs = states(&first);
        salvaged.mark.replay_from = Cursor::unchained(lane.journal_bytes);
        salvaged.write(sim, lane.manifest_path(), lane.manifest_salt).await.unwrap();
        let again = Recovered::read(disk, &lane).await.unwrap();
        // A real salvage makes a new journal too. Here the old one may pass for damage.
        first.logs.values_mut().for_each(|log| log.is_set_back |= again.damage.is_some());
        assert!(states(&again) == states(&first));
    }
    inspection.damage.is_empty()
}

#[test]
fn any_journal_is_replayed_or_called_damaged() {
    JOURNAL.run_seeded(600);
}

#[test]
fn any_manifest_is_read_or_called_damaged() {
    MANIFEST.run_seeded(600);
}

#[test]
fn a_journalled_batch_that_is_longer_than_it_says_is_damage() {
    let mut entries = history()[..2].to_vec();
    let Change::Append { batch, .. } = &mut entries[1].change else { panic!() };
    *batch = [&batch[..], &[0]].concat().into();
    assert!(!check_journal(&journal_of(&entries)));
}

#[test]
fn a_checkpoint_with_no_segment_or_no_place_in_the_journal_is_damage() {
    let is_accepted = |log: &LogState, position| {
        let mark = Mark { replay_from: Cursor::unchained(position), ..Mark::default() };
        let logs = vec![(LOG, Some(log.encode()))];
        check_manifest(&input_of(&[encode(&Checkpoint { logs, mark })]))
    };
    let mut log = LogState::new(log_name(), 5);
    assert!(is_accepted(&log, REPLAY_FROM));
    assert!(!is_accepted(&log, REPLAY_FROM + 1));
    log.segments.clear();
    assert!(!is_accepted(&log, REPLAY_FROM));
}

#[test]
fn a_missing_segment_is_not_searched_for_batches() {
    let mut log = LogState::new(log_name(), 5);
    log.segments[0].size = 1 << 50;
    let mark = Mark { replay_from: Cursor::unchained(REPLAY_FROM), ..Mark::default() };
    let logs = vec![(LogId(7), Some(log.encode()))];
    assert!(check_manifest(&input_of(&[encode(&Checkpoint { logs, mark })])));
}
