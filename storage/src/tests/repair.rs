//! Reading around damage, finding it by the scrub, and mending it from a supply of batches.

use std::ops::Range;
use std::time::Duration;

use super::*;
use crate::sim::{CallKind, Fault, seeds};
use crate::{Error, Supply};

/// A stopped log of one-record batches, in two segments.
fn stored(seed: u64) -> (Fixture, Vec<Bytes>) {
    let log = Fixture::new(seed);
    let batches = log.append(300, 200);
    (log.after_clean_stop(), batches)
}

fn offsets(range: Range<i64>) -> Range<Offset> {
    Offset(range.start)..Offset(range.end)
}

/// A peer with these batches, which sends a few at a time.
fn peer(batches: &[Bytes]) -> impl AsyncFn(Offset, LeaderEpoch) -> Supply + Clone + use<> {
    let batches = batches.to_vec();
    async move |offset, _| {
        let is_before = |batch: &&Bytes| BatchHeader::parse(batch).unwrap().end_offset() <= offset;
        Supply::Batches(batches.iter().skip_while(is_before).take(3).cloned().collect())
    }
}

impl Fixture {
    fn rot(&self, position: usize) {
        self.sim.disk().tamper(&segment_path(0), |bytes| bytes[position] ^= 1);
    }

    fn scrub_and_survey(&self) -> Vec<Range<Offset>> {
        self.sim.run(self.store.scrub(1 << 30, Duration::ZERO)).unwrap();
        loop {
            match self.sim.run(self.store.survey(self.id)) {
                Err(Error::Changed) => {}
                lost => return lost.unwrap(),
            }
        }
    }

    fn mend_from(&self, batches: &[Bytes]) -> Vec<Offset> {
        self.sim.run(self.store.mend(self.id, peer(batches))).unwrap()
    }

    fn read_one(&self, offset: i64) -> Result<Bytes> {
        let limit = ReadLimit { end: self.end(), max_bytes: 1, at_least_one: true };
        Ok(self.sim.run(self.store.read(self.id, Offset(offset), limit))?.batches.remove(0))
    }
}

#[test]
fn s3_any_damaged_byte_of_a_batch_costs_that_batch_alone_until_it_is_mended() {
    for byte in (0..61).chain([100]) {
        let log = Fixture::new(1);
        let batches = log.append(40, 200);
        let log = log.after_clean_stop();
        log.rot(7 * batches[0].len() + byte);
        assert_eq!(log.read_one(8).unwrap(), batches[8], "byte {byte}");
        assert!(matches!(log.read_one(7), Err(Error::Damaged { .. })));
        assert_eq!(log.scrub_and_survey(), [offsets(7..8)], "byte {byte}");
        assert_eq!(log.mend_from(&batches), []);
        assert!(!log.store.is_suspect(log.id));
        let all = [batches, log.append(2, 200)].concat();
        assert_eq!(log.after_power_cut().read_all().unwrap(), all);
    }
}

#[test]
fn s3_random_damage_is_never_served_and_is_mended_whole() {
    for seed in seeds(40) {
        let (log, batches) = stored(seed);
        let (sim, disk) = (&log.sim, log.sim.disk());
        for _ in 0..=sim.below(3) {
            let (at, kind) = (sim.below(40_000) as usize, sim.below(5));
            disk.tamper(&segment_path(0), |bytes| match kind {
                _ if at + 5000 > bytes.len() => {}
                0 => bytes[at..at + 4096].fill(0),
                1 => bytes.copy_within(..3000, at),
                2 => bytes.truncate(at),
                _ => bytes[at] ^= 0x10,
            });
        }
        if sim.below(4) == 0 {
            sim.run(disk.remove_file(&segment_path(0).with_extension("index"))).unwrap();
        }
        let lost = log.scrub_and_survey();
        for (offset, batch) in (0..).zip(&batches) {
            let is_lost = lost.iter().any(|lost| lost.contains(&Offset(offset)));
            match log.read_one(offset) {
                Ok(read) => assert_eq!(&read, batch, "seed {seed}"),
                Err(error) => assert!(is_lost, "seed {seed}, offset {offset}: {error}"),
            }
        }
        log.scrub_and_survey();
        assert_eq!(log.mend_from(&batches), [], "seed {seed}");
        assert_eq!(log.after_power_cut().read_all().unwrap(), batches, "seed {seed}");
    }
}

#[test]
fn s3_a_value_that_looks_like_a_batch_is_not_taken_for_one() {
    let log = Fixture::new(1);
    log.append(1, 100);
    let forged = batch(Offset(2), &[0], b"forged", None);
    let outer = log.try_append(&[0, 0, 0], &forged).unwrap();
    let rest = log.append(30, 200);
    let log = log.after_clean_stop();
    let position = log.read_one(0).unwrap().len();
    log.sim.disk().tamper(&segment_path(0), |bytes| bytes[position..position + 61].fill(0));
    assert_eq!(log.scrub_and_survey(), [offsets(1..4)]);
    assert!(log.read_one(2).is_err() && outer.len() > 3 * forged.len());
    assert_eq!(log.read_one(4).unwrap(), rest[0]);
}

#[test]
fn s3_an_unreadable_sector_costs_only_its_batches_and_nothing_once_it_reads_again() {
    let (log, batches) = stored(1);
    // Each read of many blocks fails, and then the second block alone.
    let mut reads = 0;
    log.sim.disk().set_hook(move |call| {
        reads += usize::from(call.kind == CallKind::Read && call.path == segment_path(0));
        (call.path == segment_path(0) && [1, 3].contains(&reads)).then_some(Fault::Fail(libc::EIO))
    });
    let limit = ReadLimit { end: log.end(), max_bytes: 1 << 20, at_least_one: true };
    let read = log.sim.run(log.store.read(log.id, Offset(0), limit)).unwrap();
    assert_eq!(read.batches, batches[..4096 / batches[0].len()]);
    assert!(log.store.is_suspect(log.id));
    assert_eq!(log.scrub_and_survey(), []);
    assert!(!log.store.is_suspect(log.id));
}

#[test]
fn s3_a_directory_that_is_removed_under_a_running_store_is_noticed_and_mended() {
    let (log, batches) = stored(1);
    log.read_all().unwrap();
    log.sim.run(log.sim.disk().remove_dir_all(Path::new("/data/events-0"))).unwrap();
    assert_eq!(log.scrub_and_survey().len(), 2);
    assert_eq!(log.mend_from(&batches), []);
    assert_eq!(log.after_power_cut().read_all().unwrap(), batches);
}

#[test]
fn s3_a_supply_that_is_wrong_or_short_changes_nothing() {
    let (log, batches) = stored(1);
    log.rot(7 * batches[0].len() + 100);
    log.scrub_and_survey();
    let before = (log.list("/data/events-0"), log.sim.disk().contents(&segment_path(0)));
    let changed = |byte: usize| {
        let mut bytes = batches[7].to_vec();
        bytes[byte] ^= 1;
        vec![Bytes::from(bytes)]
    };
    // Nothing, a later batch, another epoch, and other bytes.
    for supply in [Vec::new(), batches[8..].to_vec(), changed(15), changed(100)] {
        assert_eq!(log.mend_from(&supply), [Offset(7)]);
    }
    assert_eq!((log.list("/data/events-0"), log.sim.disk().contents(&segment_path(0))), before);
}

#[test]
fn s3_records_that_are_given_up_or_trimmed_leave_a_gap_and_nothing_else_changes() {
    let (log, batches) = stored(1);
    log.rot(3 * batches[0].len() + 100);
    log.rot(9 * batches[0].len() + 100);
    log.store.commit(log.id, log.end());
    log.sim.run(log.store.trim(log.id, Offset(5))).unwrap();
    log.store.suspect_everything(log.id);
    assert_eq!(log.scrub_and_survey(), [offsets(5..5), offsets(9..10)]);
    let give_up = async |_, _| Supply::Lost { until: Offset(i64::MAX) };
    assert_eq!(log.sim.run(log.store.mend(log.id, give_up)).unwrap(), []);
    let mut read = log.after_power_cut().read_all().unwrap();
    assert!(BatchHeader::parse(&read.remove(4)).unwrap().is_gap());
    assert_eq!(read, [&batches[5..9], &batches[10..]].concat());
}

#[test]
fn s3_a_cut_inside_damage_keeps_the_logs_length_and_can_be_mended() {
    let (log, batches) = stored(1);
    let size = batches[0].len();
    log.sim.disk().tamper(&segment_path(0), |bytes| bytes[20 * size..30 * size].fill(0));
    assert_eq!(log.sim.run(log.store.truncate(log.id, Offset(25))).unwrap(), Offset(25));
    let all = [&batches[..25], &log.append(30, 300)].concat();
    let log = log.after_power_cut();
    assert_eq!(log.scrub_and_survey(), [offsets(20..25)]);
    assert_eq!(log.mend_from(&all), []);
    assert_eq!(log.after_power_cut().read_all().unwrap(), all);
}

#[test]
fn s3_a_power_cut_at_any_call_of_a_mend_leaves_the_old_segment_or_the_new() {
    for halt_at in 0.. {
        let log = Fixture::new(halt_at);
        let batches = log.append(60, 200);
        let log = log.after_clean_stop();
        log.rot(7 * batches[0].len() + 100);
        log.scrub_and_survey();
        let mut calls = 0;
        log.sim.disk().set_hook(move |_| {
            calls += 1;
            (calls > halt_at).then_some(Fault::Halt)
        });
        let (store, id, supply) = (log.store.clone(), log.id, peer(&batches));
        let finished = log.sim.try_run(async {
            store.mend(id, supply).await.unwrap();
            store.close().await.unwrap();
        });
        log.sim.disk().clear_hook();
        let log = log.after_power_cut();
        let lost = log.scrub_and_survey();
        assert!(lost.is_empty() || (lost == [offsets(7..8)] && finished.is_none()), "{lost:?}");
        assert_eq!(log.mend_from(&batches), []);
        assert_eq!(log.read_all().unwrap(), batches);
        if finished.is_some() {
            return assert!(halt_at > 10);
        }
    }
}

#[test]
fn the_scrub_is_paced_and_reads_nothing_of_logs_that_have_no_file() {
    let (log, batches) = stored(1);
    let (bytes, began) = ((batches.len() * batches[0].len()) as u64, log.sim.now());
    let read = log.sim.run(log.store.scrub(10_000, Duration::ZERO)).unwrap();
    assert!(read + 4096 >= bytes && (log.sim.now() - began).as_secs() >= read / 10_000);
    let began = log.sim.now();
    log.sim.run(log.store.scrub(4 << 20, Duration::ZERO)).unwrap();
    assert!((log.sim.now() - began).as_millis() >= 60, "even a small segment takes its time");
    let seconds_of_a_round = |spare_s| {
        let began = log.sim.now();
        log.sim.run(log.store.scrub(1 << 30, Duration::from_secs(spare_s))).unwrap();
        (log.sim.now() - began).as_secs_f64().round()
    };
    assert_eq!([0, 1].map(seconds_of_a_round), [0.0, 1.0], "it rests while it has time");
    assert!((2.0..100.0).contains(&seconds_of_a_round(86_400)), "but not for long");

    let log = Fixture::new(1);
    log.append(3, 100);
    log.sim.disk().set_hook(|call| {
        assert!(!matches!(call.kind, CallKind::Open | CallKind::Read));
        None
    });
    assert_eq!(log.sim.run(log.store.scrub(1, Duration::ZERO)).unwrap(), 0);
}

#[test]
fn s4_a_salvage_that_is_cut_short_anywhere_keeps_what_preceded_the_damage() {
    for halt_at in 0.. {
        let log = Fixture::new(halt_at);
        log.sim.run(log.store.settle(log.id)).unwrap();
        let (batches, sim) = (log.append(5, 100), log.sim);
        sim.cut_power();
        sim.disk().tamper(Path::new(JOURNAL), |bytes| bytes[4 * 4096 + 100] ^= 1);
        let lane = sim
            .run(crate::prepare(&sim, Path::new("/data"), ONE_SHARD, OPTIONS))
            .unwrap()
            .remove(0);
        let mut calls = 0;
        sim.disk().set_hook(move |_| {
            calls += 1;
            (calls > halt_at).then_some(Fault::Halt)
        });
        let finished = sim.try_run(crate::salvage(&sim, &lane)).is_some();
        sim.disk().clear_hook();
        sim.cut_power();
        let log = Fixture::open(&sim).unwrap_or_else(|_| {
            sim.run(crate::salvage(&sim, &lane)).unwrap();
            Fixture::open(&sim).unwrap()
        });
        assert!(sim.run(crate::has_loss_mark(sim.disk(), Path::new("/data"))).unwrap());
        let all = [&batches[..2], &log.append(1, 100)].concat();
        assert_eq!(log.after_power_cut().read_all().unwrap(), all);
        if finished {
            return;
        }
    }
}

#[test]
fn s4_a_journal_with_an_unreadable_sector_can_be_salvaged() {
    let log = Fixture::new(1);
    log.append(5, 100);
    log.sim.cut_power();
    log.sim.disk().set_hook(|call| {
        let is_bad = call.kind == CallKind::Read && call.path == Path::new(JOURNAL);
        is_bad.then_some(Fault::Fail(libc::EIO))
    });
    assert!(Fixture::open(&log.sim).is_err_and(|error| error.is_salvageable()));
}

#[test]
fn s10_a_mend_that_has_no_room_writes_nothing_and_goes_on_once_it_has() {
    let (log, batches) = stored(1);
    log.rot(1000);
    log.scrub_and_survey();
    let disk = log.sim.disk();
    disk.set_capacity(disk.used_bytes() + OPTIONS.reserve_bytes + 20_000);
    disk.set_hook(|call| {
        assert_ne!(call.kind, CallKind::Write);
        None
    });
    let mended = log.sim.run(log.store.mend(log.id, peer(&batches)));
    assert!(matches!(mended, Err(Error::DiskFull { .. })));
    disk.clear_hook();
    disk.set_capacity(1 << 40);
    assert_eq!(log.mend_from(&batches), []);
}
