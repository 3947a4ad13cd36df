use std::cell::Cell;
use std::rc::Rc;

use chiplog_core::batch::Records;

use super::*;
use crate::Error;
use crate::sim::CallKind;

#[test]
fn v4_no_size_limit_hides_a_record_in_the_cache_in_memory_or_on_disk() {
    let log = Fixture::new(1);
    let sizes = [40, 900, 9000, 200].into_iter().cycle().take(24);
    let batches: Vec<_> = sizes.map(|n| log.try_append(&[0, 0], &vec![5; n]).unwrap()).collect();
    for offset in 0..48 {
        for max_bytes in (1..200).chain((200..60_000).step_by(1499)) {
            for at_least_one in [true, false] {
                let limit = ReadLimit { end: Offset(48), max_bytes, at_least_one };
                let read = log.sim.run(log.store.read(log.id, Offset(offset), limit)).unwrap();
                let rest = &batches[offset as usize / 2..];
                assert!(rest.starts_with(&read.batches), "a gap from {offset} in {max_bytes}");
                assert_eq!(!read.batches.is_empty(), at_least_one || rest[0].len() <= max_bytes);
                assert!(read.size_bytes <= max_bytes || read.batches.len() == 1);
            }
        }
    }
}

#[test]
fn v1_a_read_stops_at_its_end_and_is_out_of_range_only_outside_the_log() {
    let log = Fixture::new(1);
    let batches = log.append(5, 100);
    for log in [
        &log,
        &Fixture { store: log.store.clone(), sim: log.sim.clone(), ..log }.after_clean_stop(),
    ] {
        let limit = ReadLimit { end: Offset(3), max_bytes: 1 << 20, at_least_one: true };
        let read = |offset| log.sim.run(log.store.read(log.id, Offset(offset), limit));
        assert_eq!(read(1).unwrap().batches, batches[1..3]);
        assert!(read(4).unwrap().batches.is_empty());
        assert!(matches!(read(6), Err(Error::OutOfRange { .. })));
        assert!(matches!(read(-1), Err(Error::OutOfRange { .. })));
    }
}

#[test]
fn t2_look_ups_by_time_match_a_linear_scan_whatever_the_timestamps() {
    let log = Fixture::new(1);
    let time = || [-1, 0, i64::MAX, 0][log.sim.below(60).min(3) as usize] | log.sim.below(2) as i64;
    let shuffled = |n: i64| n + log.sim.below(50) as i64;
    let batches: Vec<_> = (0..200)
        .map(|n| [shuffled(n), if n > 150 { time() } else { -1 }, shuffled(n)])
        .map(|times| log.try_append(&times, &[1; 200]).unwrap())
        .collect();
    let log = log.after_clean_stop();
    log.store.commit(log.id, log.end());
    log.sim.run(log.store.trim(log.id, Offset(100))).unwrap();

    let records = batches.iter().flat_map(|batch| Records::new(batch).unwrap());
    let records: Vec<_> = records.map(|r| r.map(|r| (r.offset, r.timestamp)).unwrap()).collect();
    for time in (-1..260).chain([i64::MAX]).map(Timestamp) {
        for end in [Offset(300), Offset(600)] {
            let expected = records[100..end.0 as usize].iter().find(|(_, at)| *at >= time);
            let found = log.sim.run(log.store.find_time(log.id, time, end)).unwrap();
            assert_eq!(found.as_ref(), expected, "time {time}");
        }
    }
}

fn count_reads(log: &Fixture) -> Rc<Cell<usize>> {
    let reads = Rc::new(Cell::new(0));
    let counted = reads.clone();
    log.sim.disk().set_hook(move |call| {
        counted.set(counted.get() + usize::from(call.kind == CallKind::Read));
        None
    });
    reads
}

#[test]
fn a_live_reader_never_touches_the_disk() {
    let log = Fixture::new(1);
    log.wait_ms(100);
    let reads = count_reads(&log);
    for offset in 0..10 {
        let batches = log.append(1, 10_000);
        let limit = ReadLimit { end: log.end(), max_bytes: 1 << 20, at_least_one: true };
        let read = log.store.read_cached(log.id, Offset(offset), limit).unwrap();
        assert_eq!(read.unwrap().batches, batches);
    }
    assert_eq!(reads.get(), 0);
}

#[test]
fn a_reader_that_is_catching_up_finds_its_next_read_done() {
    let log = Fixture::new(1);
    let batches = log.append(12, 10_000);
    let log = log.after_clean_stop();
    let limit = ReadLimit { end: log.end(), max_bytes: 15_000, at_least_one: true };
    for offset in 0..12 {
        log.wait_ms(50);
        let began = log.sim.now();
        let read = log.sim.run(log.store.read(log.id, Offset(offset), limit)).unwrap();
        assert_eq!(read.batches, batches[offset as usize..][..1]);
        assert_eq!(log.sim.now() == began, offset >= 2, "offset {offset}");
    }
}

#[test]
fn p3_a_read_that_a_truncation_overtakes_returns_the_new_records() {
    let log = Fixture::new(1);
    log.append(2, 20_000);
    let log = log.after_clean_stop();
    let mut stall = Some(crate::sim::Fault::Stall(std::time::Duration::from_secs(1)));
    log.sim.disk().set_hook(move |call| {
        stall.take_if(|_| call.kind == CallKind::Read && call.path == segment_path(0))
    });
    let limit = ReadLimit { end: Offset(2), max_bytes: 1, at_least_one: true };
    let replacement = batch(Offset(1), &[0], &[8; 30], None);
    let (read, ()) =
        log.sim.run(futures::future::join(log.store.read(log.id, Offset(1), limit), async {
            log.sim.sleep(std::time::Duration::from_millis(100)).await;
            log.store.truncate(log.id, Offset(1)).await.unwrap();
            log.store.append(log.id, replacement.clone(), ROLLING).unwrap();
        }));
    assert_eq!(read.unwrap().batches, [replacement]);
}
