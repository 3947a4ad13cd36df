//! What an ack promises, when calls stall, fail or are cut short.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::Duration;

use super::*;
use crate::disk::{BLOCK, File, Open};
use crate::frame::{Cursor, Frame, FrameReader, Salt};
use crate::sim::{CallKind, Fault};
use crate::{Disposal, Error};

fn is_segment(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension == "log")
}

#[test]
fn s1_no_ack_comes_while_its_sync_is_outstanding() {
    for (value_bytes, stalled) in [(100, CallKind::SyncedWrite), (20_000, CallKind::Sync)] {
        let log = Fixture::new(1);
        log.append(1, 100);
        let stall = Fault::Stall(Duration::from_secs(5));
        log.sim.disk().set_hook(move |call| (call.kind == stalled).then_some(stall));
        log.stage(&[0], &vec![1; value_bytes]).unwrap();
        log.wait_ms(4000);
        assert_eq!(log.store.bounds(log.id).unwrap().durable_end, Offset(1));
        log.sim.run(log.store.settle(log.id)).unwrap();
        assert_eq!(log.store.bounds(log.id).unwrap().durable_end, Offset(2));
    }
}

#[test]
fn small_appends_do_not_wait_for_another_partitions_large_ones() {
    let log = Fixture::new(1);
    let other = log.store.create(name(1)).unwrap();
    let stall = Fault::Stall(Duration::from_secs(60));
    log.sim.disk().set_hook(move |call| is_segment(call.path).then_some(stall));
    log.store.append(other, batch(Offset(0), &[0], &[1; 20_000], None), ROLLING).unwrap();
    log.append(3, 100);
    assert_eq!(log.store.bounds(other).unwrap().durable_end, Offset(0));
}

#[test]
fn one_write_commits_many_partitions() {
    let log = Fixture::new(1);
    log.wait_ms(100);
    let writes = Rc::new(Cell::new(0));
    let counted = writes.clone();
    log.sim.disk().set_hook(move |_| {
        counted.set(counted.get() + 1);
        None
    });
    let ids: Vec<_> = (1..50).map(|index| log.store.create(name(index)).unwrap()).collect();
    for id in &ids {
        log.store.append(*id, batch(Offset(0), &[0], b"small", None), ROLLING).unwrap();
    }
    ids.iter().for_each(|id| log.sim.run(log.store.settle(*id)).unwrap());
    assert_eq!(writes.get(), 1);
}

#[test]
fn s2_a_failed_sync_is_final_and_loses_no_acked_record() {
    let syncs = [CallKind::SyncedWrite, CallKind::Sync, CallKind::SyncDir];
    for nth in 0..120 {
        let log = Fixture::new(nth);
        // "No space" from a sync is no better than any other failure.
        let errno = if nth % 2 == 0 { libc::EIO } else { libc::ENOSPC };
        let mut countdown = nth + 1;
        log.sim.disk().set_hook(move |call| {
            countdown = countdown.wrapping_sub(u64::from(syncs.contains(&call.kind)));
            (countdown == 0 && syncs.contains(&call.kind)).then_some(Fault::Fail(errno))
        });
        let sizes = [500, 3000, 12_000].into_iter().cycle().take(300);
        let acked: Vec<_> = sizes.map_while(|n| log.try_append(&[0], &vec![7; n]).ok()).collect();
        assert!(acked.len() < 300, "sync {nth} failed and the store went on");
        log.wait_ms(1000);
        assert!(matches!(log.try_append(&[0], b"x"), Err(Error::Io { action: "sync", .. })));

        log.sim.disk().clear_hook();
        let stored = log.after_power_cut().read_all().unwrap();
        assert!(stored.starts_with(&acked), "sync {nth}");
    }
}

#[test]
fn s2_what_a_restart_shows_survives_a_later_power_cut() {
    let mut survived_the_kill = 0;
    for seed in 0..30 {
        let log = Fixture::new(seed);
        log.append(1, 100);
        log.wait_ms(10);
        log.sim.disk().set_hook(|call| (call.kind == CallKind::SyncedWrite).then_some(Fault::Halt));
        log.stage(&[0], b"in flight").unwrap();
        assert!(log.sim.try_run(log.store.settle(log.id)).is_none());
        log.sim.disk().clear_hook();
        log.sim.kill();

        let log = Fixture::open(&log.sim).unwrap();
        let shown = log.read_all().unwrap();
        survived_the_kill += shown.len() - 1;
        assert_eq!(log.after_power_cut().read_all().unwrap(), shown);
    }
    assert!(survived_the_kill > 0);
}

#[test]
fn s5_a_segments_partial_block_is_never_the_only_copy() {
    let log = Fixture::new(1);
    let batches = log.append(3, 3000);
    log.close();
    log.sim.cut_power();
    // As if the power had failed while a later append was rewriting that block.
    log.sim.disk().tamper(&segment_path(0), |bytes| bytes[8192..].fill(0xee));
    assert_eq!(Fixture::open(&log.sim).unwrap().read_all().unwrap(), batches);
}

#[test]
fn s6_earlier_laps_and_frames_inside_records_are_never_replayed() {
    for seed in 0..10 {
        let mut log = Fixture::new(seed);
        let mut batches = log.append(150, 1000);
        for _ in 0..2 {
            let frames = log.sim.disk().contents(Path::new(JOURNAL)).unwrap();
            for shift in 0..70 {
                // At some shift, a copied frame starts on a block of the journal.
                let value =
                    [&vec![0; 3930 + shift][..], &frames[4096 * 9..4096 * 9 + 1500]].concat();
                batches.push(log.try_append(&[0], &value).unwrap());
            }
            log = log.after_power_cut().after_power_cut();
            assert_eq!(log.read_all().unwrap(), batches);
        }
    }
}

#[test]
fn s6_a_whole_frame_of_the_lap_before_ends_the_chain() {
    let sim = Sim::new(1);
    sim.run(async {
        let file = File::open(sim.disk(), "/ring".into(), Open::Create).await.unwrap();
        let (frame, next_lap) = Frame::holding(&"old").seal(Salt(1), Cursor::default(), 0);
        file.write(0, &[&frame]).await.unwrap();
        for (from, is_read) in [(Cursor::default(), true), (next_lap, false)] {
            let content = FrameReader::in_ring(&file, Salt(1), BLOCK, from).next().await.unwrap();
            assert_eq!(content.is_some(), is_read, "from {from:?}");
        }
    });
}

#[test]
fn s7_an_idle_partition_survives_laps_of_the_journal_and_another_core_count() {
    let log = Fixture::new(1);
    let idle = log.store.create(name(1)).unwrap();
    let lone = batch(Offset(0), &[0], b"written once", None);
    log.store.append(idle, lone.clone(), ROLLING).unwrap();
    log.append(200, 500);
    log.sim.cut_power();

    let request = LayoutRequest { shard_count: 2, ..ONE_SHARD };
    let stores = log.sim.run(open_all(&log.sim, request, OPTIONS)).unwrap();
    let [(id, _)] = stores[1].logs()[..] else { panic!("the second shard has one log") };
    assert_eq!(log.sim.run(read_all(&stores[1], id)).unwrap(), [lone]);
    let set = ["2-0.journal", "2-0.manifest", "2-1.journal", "2-1.manifest", "current"];
    assert_eq!(log.list("/data/journal"), set);
    assert_eq!(log.list("/data"), ["events-0", "journal"], "a few bytes need no directory");
    assert!(!stores[1].was_clean());
}

#[test]
fn s7_replaying_an_old_truncation_spares_a_later_large_append() {
    let log = Fixture::new(1);
    let mut batches = log.append(1, 3000);
    log.stage(&[0], &[9; 3000]).unwrap();
    log.sim.run(log.store.truncate(log.id, Offset(1))).unwrap();
    batches.extend(log.append(1, 20_000));
    assert_eq!(log.after_power_cut().read_all().unwrap(), batches);
}

#[test]
fn s8_a_new_segments_name_is_durable_before_its_first_ack() {
    for seed in 0..30 {
        let log = Fixture::new(seed);
        let batches = log.append(4, 20_000);
        assert_eq!(log.after_power_cut().read_all().unwrap(), batches);
    }
}

#[test]
fn s9_neither_a_files_length_nor_zeros_say_where_the_log_ends() {
    let log = Fixture::new(1);
    let zeros = |log: &Fixture| log.try_append(&[0], &[0; 20_000]).unwrap();
    let mut batches = vec![zeros(&log)];
    log.sim.cut_power();
    log.sim.disk().tamper(&segment_path(0), |bytes| bytes.resize(1 << 20, 0));

    let log = Fixture::open(&log.sim).unwrap();
    batches.push(zeros(&log));
    assert_eq!(log.read_all().unwrap(), batches);
    log.close();
    assert_eq!(log.sim.disk().contents(&segment_path(0)).unwrap(), batches.concat());
}

#[test]
fn s9_space_that_is_reserved_ahead_is_no_part_of_the_log_and_goes_at_a_stop() {
    let log = Fixture::new(1);
    log.sim.disk().set_capacity(4 << 30);
    let log = log.after_clean_stop();
    let append = |_| {
        let batch = batch(log.end(), &[0], &[7; 100_000], None);
        log.sim.run(log.store.room());
        log.store.append(log.id, batch.clone(), Rolling { max_bytes: 1 << 30, ..ROLLING }).unwrap();
        log.sim.run(log.store.settle(log.id)).unwrap();
        batch
    };
    let batches = Vec::from_iter((0..25).map(append));
    assert_eq!(log.sim.disk().contents(&segment_path(0)).unwrap().len(), 3 << 20);

    let log = log.after_power_cut();
    assert_eq!(log.read_all().unwrap(), batches);
    log.close();
    assert_eq!(log.sim.disk().contents(&segment_path(0)).unwrap(), batches.concat());
}

#[test]
fn s9_the_journal_has_its_full_length_from_the_start_and_is_written_through() {
    let log = Fixture::new(1);
    assert_eq!(log.sim.disk().contents(Path::new(JOURNAL)).unwrap().len() as u64, JOURNAL_BYTES);
    log.wait_ms(100);
    let journal = log.sim.disk().contents(Path::new(JOURNAL)).unwrap();
    assert!(journal[64 << 10..].iter().all(|byte| *byte != 0));
}

#[test]
fn recovery_touches_no_segment() {
    let log = Fixture::new(1);
    log.append(100, 5000);
    log.sim.cut_power();
    let touched = Rc::new(RefCell::new(Vec::new()));
    let seen = touched.clone();
    log.sim.disk().set_hook(move |call| {
        seen.borrow_mut().push(call.path.to_owned());
        None
    });
    let log = Fixture::open(&log.sim).unwrap();
    assert_eq!(log.end(), Offset(100));
    assert!(!touched.borrow().iter().any(|path| is_segment(path)));
}

#[test]
fn only_an_orderly_stop_counts_as_clean() {
    let log = Fixture::new(1).after_clean_stop();
    assert!(log.store.was_clean());
    assert!(!log.after_power_cut().store.was_clean());
}

#[test]
fn d1_a_topic_made_again_under_its_name_shows_nothing_old() {
    let log = Fixture::new(1);
    log.append(3, 20_000);
    log.sim.run(log.store.remove(log.id, Disposal::Delete)).unwrap();
    let log = Fixture { id: log.store.create(name(0)).unwrap(), ..log };
    let batches = log.append(1, 20_000);
    let log = log.after_power_cut();
    assert_eq!(log.read_all().unwrap(), batches);
    log.wait_ms(100);
    assert_eq!(log.list("/data"), ["events-0", "journal"]);
}

#[test]
fn d2_data_that_nothing_explains_is_set_aside_whole() {
    let log = Fixture::new(1);
    let batches = log.append(3, 100);
    log.sim.run(log.store.remove(log.id, Disposal::SetAside)).unwrap();
    let stray = log.list("/data").remove(0);
    assert!(stray.starts_with("events-0.") && stray.ends_with(".stray"));
    let segment = Path::new("/data").join(stray).join(segment_path(0).file_name().unwrap());
    assert_eq!(log.sim.disk().contents(&segment).unwrap(), batches.concat());
}

#[test]
fn a_directory_that_belongs_to_another_topic_is_moved_aside() {
    let log = Fixture::new(1);
    log.sim.run(async {
        log.sim.disk().create_dir(Path::new("/data/events-0")).await.unwrap();
        let foreign = Path::new("/data/events-0/partition.metadata");
        log.sim.disk().open(foreign, crate::disk::Open::Create).await.unwrap();
    });
    log.append(1, 20_000);
    let stray = log.list("/data").into_iter().find(|name| name.ends_with(".stray")).unwrap();
    assert_eq!(log.list(&format!("/data/{stray}")), ["partition.metadata"]);
}

#[test]
fn a_journal_of_no_whole_number_of_blocks_wraps_and_is_replayed() {
    let (sim, request) = (simulation(1), LayoutRequest { journal_bytes: 250_000, ..ONE_SHARD });
    let acked = Fixture::open_with(&sim, request, OPTIONS).unwrap().append(150, 100);
    sim.cut_power();
    let reopened = Fixture::open_with(&sim, request, OPTIONS).unwrap();
    assert_eq!(reopened.read_all().unwrap(), acked);
}

#[test]
fn appends_that_await_their_commit_keep_to_a_share_of_memory() {
    let log = Fixture::new(1);
    let stall = Fault::Stall(Duration::from_secs(60));
    log.sim.disk().set_hook(move |call| (call.kind == CallKind::SyncedWrite).then_some(stall));
    let mut staged_bytes = 0;
    while log.store.has_room_now() {
        staged_bytes += log.stage(&[0], &[7; 1000]).unwrap().len() as u64;
    }
    assert!(staged_bytes.abs_diff(OPTIONS.unwritten_bytes / 4) < 3000, "{staged_bytes}");
}
