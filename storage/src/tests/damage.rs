//! Bytes that change on the disk after they were acknowledged.

use chiplog_core::batch::HEADER_BYTES;

use super::*;
use crate::Error;
use crate::sim::{CallKind, Fault};

fn assert_damaged<T>(outcome: Result<T>, file: impl AsRef<Path>, at: u64) {
    match outcome.err() {
        Some(Error::Damaged { path, position, .. }) => {
            assert_eq!((&*path, position), (file.as_ref(), at))
        }
        other => panic!("expected damage at {at}, and got {other:?}"),
    }
}

/// The journal then holds a frame for opening, one for the log's creation, and one for each append.
fn crashed_after_five_groups(quiet_ms: u64) -> (Sim, Vec<Bytes>) {
    let log = Fixture::new(1);
    log.sim.run(log.store.settle(log.id)).unwrap();
    let batches = log.append(5, 100);
    log.wait_ms(quiet_ms);
    log.sim.cut_power();
    (log.sim, batches)
}

#[test]
fn s3_any_flipped_bit_in_a_stored_batchs_header_is_reported() {
    let log = Fixture::new(1);
    let batches = log.append(4, 5000);
    let log = log.after_clean_stop();
    let position = batches[0].len();
    for bit in 0..HEADER_BYTES * 8 {
        let flip = |bytes: &mut Vec<u8>| bytes[position + bit / 8] ^= 1 << (bit % 8);
        log.sim.disk().tamper(&segment_path(0), flip);
        assert_damaged(log.read_all(), segment_path(0), position as u64);
        log.sim.disk().tamper(&segment_path(0), flip);
    }
    assert_eq!(log.read_all().unwrap(), batches);
}

#[test]
fn s3_any_flipped_bit_in_a_journal_frames_header_is_reported() {
    let (sim, _) = crashed_after_five_groups(0);
    for bit in 0..crate::frame::HEADER_BYTES * 8 {
        let flip = |bytes: &mut Vec<u8>| bytes[8192 + bit / 8] ^= 1 << (bit % 8);
        sim.disk().tamper(Path::new(JOURNAL), flip);
        assert_damaged(Fixture::open(&sim), JOURNAL, 8192);
        sim.disk().tamper(Path::new(JOURNAL), flip);
    }
}

#[test]
fn s3_a_valid_frame_in_the_wrong_place_is_reported() {
    let (sim, _) = crashed_after_five_groups(0);
    sim.disk().tamper(Path::new(JOURNAL), |bytes| bytes.copy_within(4096..8192, 8192));
    assert_damaged(Fixture::open(&sim), JOURNAL, 8192);
}

#[test]
fn s3_a_valid_batch_in_the_wrong_place_is_reported() {
    let log = Fixture::new(1);
    let size = log.append(4, 5000)[0].len();
    let log = log.after_clean_stop();
    log.sim.disk().tamper(&segment_path(0), |bytes| bytes.copy_within(..size, size));
    assert_damaged(log.read_all(), segment_path(0), size as u64);
}

#[test]
fn s3_a_write_that_the_disk_dropped_is_reported() {
    let log = Fixture::new(1);
    log.sim.disk().set_hook(|call| (call.kind == CallKind::Write).then_some(Fault::Lie));
    log.append(1, 20_000);
    log.sim.disk().clear_hook();
    assert_damaged(log.after_power_cut().read_all(), segment_path(0), 0);
}

#[test]
fn s3_a_damaged_or_missing_index_is_rebuilt() {
    let index = segment_path(0).with_extension("index");
    for remove in [false, true] {
        let log = Fixture::new(1);
        let batches = log.append(100, 600);
        let log = log.after_clean_stop();
        let intact = log.sim.disk().contents(&index).unwrap();
        if remove {
            log.sim.run(log.sim.disk().remove_file(&index)).unwrap();
        } else {
            log.sim.disk().tamper(&index, |bytes| bytes[4096 + 40] ^= 1);
        }
        let limit = ReadLimit { end: log.end(), max_bytes: 1, at_least_one: true };
        let read = log.sim.run(log.store.read(log.id, Offset(20), limit)).unwrap();
        assert_eq!(read.batches, batches[20..21]);
        log.close();
        assert_eq!(log.sim.disk().contents(&index).unwrap(), intact);
    }
}

#[test]
fn s4_damage_to_the_first_a_middle_or_the_last_acked_group_is_not_taken_for_a_torn_end() {
    for frame in [2, 4, 6] {
        let (sim, _) = crashed_after_five_groups(1000);
        sim.disk().tamper(Path::new(JOURNAL), |bytes| bytes[frame * 4096 + 100] ^= 1);
        let before = sim.disk().contents(Path::new(JOURNAL));
        assert_damaged(Fixture::open(&sim), JOURNAL, frame as u64 * 4096);
        assert_eq!(sim.disk().contents(Path::new(JOURNAL)), before);
    }
}

#[test]
fn s4_a_torn_last_group_is_cut_and_the_start_counts_as_unclean() {
    let (sim, batches) = crashed_after_five_groups(0);
    sim.disk().tamper(Path::new(JOURNAL), |bytes| bytes[6 * 4096 + 100] ^= 1);
    let log = Fixture::open(&sim).unwrap();
    assert_eq!(log.read_all().unwrap(), batches[..4]);
    assert!(!log.store.was_clean());
}

#[test]
fn s4_a_journal_cut_between_two_frames_is_reported() {
    let (sim, _) = crashed_after_five_groups(0);
    sim.disk().tamper(Path::new(JOURNAL), |bytes| bytes.truncate(3 * 4096));
    assert_damaged(Fixture::open(&sim), JOURNAL, 3 * 4096);
}

#[test]
fn s4_a_missing_file_is_reported() {
    for path in [JOURNAL, MANIFEST, "/data/journal/current"] {
        let (sim, _) = crashed_after_five_groups(0);
        sim.run(sim.disk().remove_file(Path::new(path))).unwrap();
        assert_damaged(Fixture::open(&sim), path, 0);
    }
    let log = Fixture::new(1);
    log.append(2, 20_000);
    let log = log.after_clean_stop();
    log.sim.run(log.sim.disk().remove_file(&segment_path(0))).unwrap();
    assert_damaged(log.read_all(), segment_path(0), 0);
}

#[test]
fn s4_a_lost_journal_directory_is_no_first_start() {
    let (sim, _) = crashed_after_five_groups(0);
    sim.run(sim.disk().remove_dir_all(Path::new("/data/journal"))).unwrap();
    let request = LayoutRequest { used_before: true, ..ONE_SHARD };
    assert_damaged(Fixture::open_with(&sim, request, OPTIONS), "/data/journal/current", 0);
}

#[test]
fn s4_damage_to_any_checkpoint_is_reported_or_harmless() {
    let stored = || {
        let log = Fixture::new(1);
        let batches = log.append(130, 500);
        log.sim.cut_power();
        (log.sim, batches)
    };
    let blocks = stored().0.disk().contents(Path::new(MANIFEST)).unwrap().len() / 4096;
    let mut reported = 0;
    for block in 0..blocks {
        let (sim, batches) = stored();
        sim.disk().tamper(Path::new(MANIFEST), |bytes| bytes[block * 4096 + 36] ^= 1);
        match Fixture::open(&sim) {
            Ok(log) => assert_eq!(log.read_all().unwrap(), batches),
            Err(error) => reported += usize::from(matches!(error, Error::Damaged { .. })),
        }
    }
    assert!(blocks > 2 && reported >= blocks - 2, "{reported} of {blocks}");
}

#[test]
fn s4_an_operator_may_go_on_from_before_the_damage() {
    let (sim, batches) = crashed_after_five_groups(1000);
    sim.disk().tamper(Path::new(JOURNAL), |bytes| bytes[4 * 4096 + 100] ^= 1);
    let request = LayoutRequest { accept_data_loss: true, ..ONE_SHARD };
    let log = Fixture::open_with(&sim, request, OPTIONS).unwrap();
    let expected = [&batches[..2], &log.append(1, 100)].concat();
    assert_eq!(log.after_power_cut().read_all().unwrap(), expected);
}

#[test]
fn inspection_finds_what_a_reader_would_and_changes_nothing() {
    let log = Fixture::new(1);
    let batches = [log.append(4, 20_000), log.append(3, 100)].concat();
    log.sim.cut_power();
    let disk = log.sim.disk();
    disk.tamper(&segment_path(0), |bytes| bytes[25_000] ^= 1);
    disk.set_hook(|call| {
        assert!(matches!(call.kind, CallKind::Open | CallKind::Read));
        None
    });
    let inspection = log.sim.run(crate::inspect::inspect(disk, Path::new("/data"))).unwrap();
    let mut seen = Vec::new();
    let visit = |_: &BatchHeader, batch: &Bytes| {
        seen.push(batch.clone());
        true
    };
    let mut damage = log.sim.run(inspection.logs[0].walk(disk, visit)).unwrap();
    assert_damaged::<()>(Err(damage.remove(0).error), segment_path(0), batches[0].len() as u64);
    assert_eq!(seen, [&batches[..1], &batches[2..]].concat());
}

#[test]
fn inspection_checks_the_copy_of_the_partial_block_that_a_clean_stop_leaves() {
    let log = Fixture::new(1);
    log.append(2, 3000);
    log.close();
    let disk = log.sim.disk();
    let damage = || {
        let inspection = log.sim.run(crate::inspect::inspect(disk, Path::new("/data"))).unwrap();
        log.sim.run(inspection.logs[0].walk(disk, |_, _| true)).unwrap().pop()
    };
    assert!(damage().is_none());
    disk.tamper(&segment_path(0), |bytes| bytes[5000] ^= 1);
    assert_damaged::<()>(Err(damage().unwrap().error), segment_path(0), 5000);
}
