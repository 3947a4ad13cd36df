//! Compaction, one rule at a time. `model` has them all together, under crashes.

mod model;
mod transactions;

use std::cell::Cell;
use std::collections::BTreeMap;
use std::rc::Rc;

use chiplog_core::batch::{Record, Records};
use chiplog_core::settings::Compaction;
use futures::future::join;

use super::*;
use crate::sim::{CallKind, Fault};
use crate::{Compacting, CompactionPolicy, Disposal, Error, Retention};

const SETTINGS: Compaction = Compaction {
    tombstone_retention_ms: 0,
    min_lag_ms: 0,
    max_lag_ms: i64::MAX,
    min_dirty_ratio: 0.0,
};
const POLICY: CompactionPolicy = CompactionPolicy {
    settings: SETTINGS,
    segment_bytes: ROLLING.max_bytes,
    retention_ms: None,
    key_memory_bytes: 1 << 20,
    compacted_everywhere: Offset(i64::MAX),
    just_compacted_everywhere: Offset(i64::MAX),
};
const DIRECTORY: &str = "/data/events-0";

fn with(settings: Compaction) -> CompactionPolicy {
    CompactionPolicy { settings, ..POLICY }
}

fn header(batch: &Bytes) -> BatchHeader {
    BatchHeader::parse(batch).unwrap()
}

fn placed(mut batch: Vec<u8>, base_offset: Offset, leader_epoch: LeaderEpoch) -> Bytes {
    let header = BatchHeader::parse(&batch).unwrap();
    BatchHeader { base_offset, leader_epoch, ..header }.write(&mut batch);
    batch.into()
}

fn records_of(batches: &[Bytes]) -> Vec<Record> {
    batches.iter().flat_map(|batch| Records::new(batch).unwrap()).map(|r| r.unwrap()).collect()
}

/// What the records add up to.
fn table_of(records: &[Record]) -> BTreeMap<Option<Bytes>, Option<Bytes>> {
    let mut table = BTreeMap::new();
    table.extend(records.iter().map(|record| (record.key.clone(), record.value.clone())));
    table.retain(|_, value| value.is_some());
    table
}

fn is_cleaned_segment(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    name.ends_with(".log") && name.matches('.').count() == 2
}

impl Fixture {
    /// Appends a segment of one batch, and commits nothing. `-k` is a tombstone for `k`.
    fn propose(&self, keys: &str) {
        let mut builder = BatchBuilder::default();
        for key in keys.split(' ') {
            let value = (!key.starts_with('-')).then_some(&[7; 100][..]);
            let key = key.trim_start_matches('-').as_bytes();
            builder.push(self.sim.wall_clock(), Some(key), value, &[]);
        }
        let batch = placed(builder.finish(Compression::None, None), self.end(), LeaderEpoch(0));
        self.sim.run(self.store.room());
        self.store.append(self.id, batch, Rolling { max_bytes: 1, ..ROLLING }).unwrap();
        self.sim.run(self.store.settle(self.id)).unwrap();
    }

    fn put(&self, segments: &[&str]) {
        segments.iter().for_each(|keys| self.propose(keys));
        self.store.commit(self.id, self.end());
    }

    fn try_compact(&self, policy: CompactionPolicy) -> Result<Compacting> {
        self.sim.run(self.store.compact(self.id, policy, || true))
    }

    /// Until nothing is due. Returns the number of passes.
    fn compact(&self, policy: CompactionPolicy) -> usize {
        (0..).find(|_| self.try_compact(policy).unwrap() == Compacting::NotDue).unwrap()
    }

    /// As `put` takes them, each with its offset.
    fn keys(&self) -> String {
        let show = |record: &Record| {
            let sign = if record.value.is_none() { "-" } else { "" };
            let key = str::from_utf8(record.key.as_ref().unwrap()).unwrap();
            format!("{sign}{key}{}", record.offset)
        };
        records_of(&self.read_all().unwrap()).iter().map(show).collect::<Vec<_>>().join(" ")
    }

    /// After a checkpoint.
    fn segment_files(&self) -> Vec<String> {
        self.wait_ms(31_000);
        self.list(DIRECTORY).into_iter().filter(|name| name.ends_with(".log")).collect()
    }
}

#[test]
fn k2_neither_the_active_segment_nor_an_uncommitted_record_takes_anothers_place() {
    let log = Fixture::new(1);
    log.put(&["a b c", "a"]);
    log.propose("b");
    log.propose("c");
    log.compact(POLICY);
    assert_eq!(log.keys(), "b1 c2 a3 b4 c5");
    log.store.commit(log.id, log.end());
    log.compact(POLICY);
    assert_eq!(log.keys(), "c2 a3 b4 c5");
}

#[test]
fn k2_a_tombstone_ages_from_its_first_compaction_through_a_restart() {
    let (log, policy) =
        (Fixture::new(1), with(Compaction { tombstone_retention_ms: 60_000, ..SETTINGS }));
    log.put(&["a b", "-a", "c"]);
    log.wait_ms(100_000);
    assert_eq!(log.compact(policy), 1);
    log.wait_ms(59_000);
    let log = log.after_power_cut();
    assert_eq!((log.compact(policy), log.keys()), (0, "b1 -a2 c3".into()));
    log.wait_ms(1000);
    assert_eq!((log.compact(policy), log.keys()), (1, "b1 c3".into()));
}

#[test]
fn k2_no_tombstone_goes_early_or_stays_long_however_many_passes_follow_it() {
    let (log, policy) =
        (Fixture::new(1), with(Compaction { tombstone_retention_ms: 50_000, ..SETTINGS }));
    for second in 0..120 {
        log.put(&[&format!("-{second}:")]);
        log.compact(policy);
        let tombstones = log.keys().split(' ').count();
        assert!(((second + 1).min(45)..=60).contains(&tombstones), "{tombstones} at {second} s");
        log.wait_ms(1000);
    }
}

#[test]
fn k1_a_tombstone_stays_until_every_replica_has_compacted_past_it() {
    let log = Fixture::new(1);
    log.put(&["a b", "-a -b", "c"]);
    for (everywhere, left) in [(0, "-a2 -b3 c4"), (3, "-b3 c4"), (4, "c4")] {
        log.compact(CompactionPolicy { compacted_everywhere: Offset(everywhere), ..POLICY });
        assert_eq!(log.keys(), left);
    }
}

#[test]
fn k2_a_batch_with_more_keys_than_fit_takes_several_passes_whatever_the_ratio() {
    let log = Fixture::new(1);
    let keys: Vec<_> = (0..100).map(|key| format!("{key}:")).collect();
    log.put(&[&keys.join(" "), &keys.join(" "), "end"]);
    let settings = Compaction { min_dirty_ratio: 0.9, ..SETTINGS };
    assert_eq!(log.compact(CompactionPolicy { key_memory_bytes: 1000, ..with(settings) }), 8);
    let offsets = records_of(&log.read_all().unwrap()).into_iter().map(|record| record.offset.0);
    assert!(offsets.eq(100..=200));
}

#[test]
fn k2_a_pass_ends_with_nothing_changed_when_its_log_is_cut_trimmed_removed_or_unwanted() {
    for case in ["cut", "trimmed", "removed", "unwanted"] {
        let (log, is_wanted) = (Fixture::new(1), Rc::new(Cell::new(true)));
        log.put(&["a b", "a", "c"]);
        log.propose("d");
        let is_syncing = Rc::new(Cell::new(false));
        let (seen, asked) = (is_syncing.clone(), is_wanted.clone());
        log.sim.disk().set_hook(move |call| {
            let is_draft = call.kind == CallKind::Sync && is_cleaned_segment(call.path);
            (is_draft && !seen.replace(true))
                .then_some(Fault::Stall(std::time::Duration::from_secs(1)))
        });
        let interfere = async {
            while !is_syncing.get() {
                log.sim.sleep(std::time::Duration::from_millis(1)).await;
            }
            match case {
                "cut" => log.store.truncate(log.id, Offset(4)).await.map(drop).unwrap(),
                "trimmed" => log.store.trim(log.id, Offset(2)).await.map(drop).unwrap(),
                "removed" => log.store.remove(log.id, Disposal::Delete).await.unwrap(),
                _ => is_wanted.set(false),
            }
        };
        let pass = log.store.compact(log.id, POLICY, move || asked.get());
        let (outcome, ()) = log.sim.run(join(pass, interfere));
        assert!(matches!(outcome, Err(Error::Changed | Error::Removed)), "{case}: {outcome:?}");
        match case {
            "cut" => assert_eq!(log.keys(), "a0 b1 a2 c3"),
            "trimmed" => assert_eq!(log.keys(), "a2 c3 d4"),
            "removed" => continue,
            _ => assert_eq!(log.keys(), "a0 b1 a2 c3 d4"),
        }
        assert!(!log.segment_files().iter().any(|name| is_cleaned_segment(Path::new(name))));
    }
}

#[test]
fn k2_a_cut_of_what_compaction_relied_on_empties_the_log() {
    let log = Fixture::new(1);
    log.put(&["a b", "a", "c"]);
    log.compact(POLICY);
    assert_eq!(log.sim.run(log.store.truncate(log.id, Offset(3))).unwrap(), Offset(3));
    assert_eq!(log.keys(), "b1 a2");
    assert_eq!(log.sim.run(log.store.truncate(log.id, Offset(2))).unwrap(), Offset(0));
    assert_eq!(log.store.compacted_to(log.id).unwrap(), Offset(0));
}

#[test]
fn k2_losing_the_journal_entry_of_a_pass_loses_no_record() {
    let log = Fixture::new(1);
    log.put(&["a b", "a", "c"]);
    let log = log.after_clean_stop();
    let before = log.sim.disk().contents(Path::new(JOURNAL)).unwrap();
    log.compact(POLICY);
    log.wait_ms(5000);
    assert_eq!(log.keys(), "b1 a2 c3");
    log.sim.cut_power();
    log.sim.disk().tamper(Path::new(JOURNAL), |bytes| *bytes = before);
    assert_eq!(Fixture::open(&log.sim).unwrap().keys(), "a0 b1 a2 c3");
}

#[test]
fn replaced_files_go_at_an_orderly_stop_or_with_the_first_checkpoint_after_a_crash() {
    for crashes in [false, true] {
        let mut log = Fixture::new(1);
        log.put(&["a b", "a", "c"]);
        log.compact(POLICY);
        match crashes {
            true => {
                let before = log.segment_files();
                log = log.after_power_cut();
                log.wait_ms(1000);
                assert_eq!(log.segment_files(), before);
                log.wait_ms(40_000);
            }
            false => log.close(),
        }
        let files = log.segment_files();
        assert!(is_cleaned_segment(Path::new(&files[0])), "{files:?}");
        assert!(files[1..].iter().all(|name| name.ends_with("3.log")), "{files:?}");
    }
}

#[test]
fn the_ratio_and_both_lags_decide_when_a_pass_is_due() {
    let log = Fixture::new(1);
    let half = Compaction { min_dirty_ratio: 0.5, ..SETTINGS };
    log.put(&["a b c d", "a"]);
    assert_eq!(log.compact(with(Compaction { min_lag_ms: 10_000, ..half })), 0);
    log.wait_ms(10_000);
    assert_eq!(log.compact(with(Compaction { min_lag_ms: 10_000, ..half })), 1);
    log.put(&["-b"]);
    assert_eq!(log.compact(with(half)), 0);
    let impatient = with(Compaction { max_lag_ms: 5000, ..half });
    log.compact(impatient);
    assert_eq!(log.keys(), "b1 c2 d3 a4 -b5");
    log.wait_ms(5000);
    log.compact(impatient);
    // Its time is up, and it is the last record.
    assert_eq!(log.keys(), "c2 d3 a4 -b5");
}

#[test]
fn small_segments_are_merged_and_one_that_would_not_change_is_left_alone() {
    let log = Fixture::new(1);
    for round in 0..100 {
        log.put(&[&format!("a b {round}:")]);
        log.compact(POLICY);
    }
    let files = log.segment_files();
    assert_eq!(files.len(), 1, "the active one has no file yet: {files:?}");
    log.put(&["new", "newer"]);
    let unmerged = CompactionPolicy { segment_bytes: 1, ..POLICY };
    log.compact(unmerged);
    let files = log.segment_files();
    log.put(&["newest"]);
    assert_eq!(log.compact(unmerged), 1);
    assert_eq!(log.segment_files()[..files.len()], files);
}

#[test]
fn merging_does_not_keep_old_records_from_retention() {
    let log = Fixture::new(1);
    for second in 0..100 {
        log.put(&[&format!("{second}:")]);
        log.compact(CompactionPolicy { retention_ms: Some(40_000), ..POLICY });
        let retention = Retention { max_age_ms: Some(40_000), max_bytes: None };
        log.sim.run(log.store.enforce(log.id, retention)).unwrap();
        log.wait_ms(1000);
    }
    assert!((36..=46).contains(&log.keys().split(' ').count()), "{}", log.keys());
}

#[test]
fn a_cleaned_segment_is_verified_and_its_lost_index_rebuilt() {
    let log = Fixture::new(1);
    (0..100).for_each(|round| log.put(&[&format!("a {round}:")]));
    log.compact(POLICY);
    let (keys, files) = (log.keys(), log.segment_files());
    let index = Path::new(DIRECTORY).join(&files[0]).with_extension("index");
    log.sim.disk().tamper(&index, |bytes| bytes[40] ^= 1);
    let log = log.after_clean_stop();
    let limit = ReadLimit { end: log.end(), max_bytes: 1, at_least_one: true };
    let read = log.sim.run(log.store.read(log.id, Offset(101), limit)).unwrap();
    assert_eq!(records_of(&read.batches)[0].offset, Offset(101));
    let log = log.after_clean_stop();
    assert_eq!(log.keys(), keys);
    log.close();

    let disk = log.sim.disk();
    let found = log.sim.run(crate::inspect::inspect(disk, Path::new("/data"))).unwrap();
    let damage = || log.sim.run(found.logs[0].walk(disk, |_, _| true)).unwrap().len();
    assert_eq!(damage(), 0);
    disk.tamper(&index.with_extension("log"), |bytes| bytes[100] ^= 1);
    assert_eq!(damage(), 1);
}

#[test]
fn damage_or_a_full_disk_ends_a_pass_and_a_failed_sync_ends_the_store() {
    let failing = |kind, errno| {
        let log = Fixture::new(1);
        log.put(&["a b", "a", "c"]);
        log.sim.disk().set_hook(move |call| {
            (call.kind == kind && is_cleaned_segment(call.path)).then_some(Fault::Fail(errno))
        });
        let error = log.try_compact(POLICY).unwrap_err();
        log.sim.disk().clear_hook();
        (log, error)
    };
    let (log, error) = failing(CallKind::Write, libc::ENOSPC);
    assert!(matches!(error, Error::DiskFull { .. }));
    log.put(&["d"]);
    log.sim.disk().tamper(&segment_path(2), |bytes| bytes[70] ^= 1);
    assert!(matches!(log.try_compact(POLICY), Err(Error::Damaged { .. })));
    log.sim.disk().tamper(&segment_path(2), |bytes| bytes[70] ^= 1);
    log.compact(POLICY);
    assert_eq!(log.keys(), "b1 a2 c3 d4");

    let (log, _) = failing(CallKind::Sync, libc::EIO);
    assert!(matches!(log.try_append(&[1], b"refused"), Err(Error::Io { .. })));
    assert_eq!(log.after_power_cut().keys(), "a0 b1 a2 c3");
}
