//! A disk that fills up.

use super::*;
use crate::sim::{CallKind, Fault};
use crate::{Error, Retention};

fn append_until_refused(log: &Fixture, value_bytes: usize) -> Vec<Bytes> {
    let mut acked = Vec::new();
    loop {
        match log.try_append(&[log.sim.wall_clock().0], &vec![3; value_bytes]) {
            Ok(batch) => acked.push(batch),
            Err(error) => {
                assert!(matches!(error, Error::DiskFull { .. }), "{error}");
                assert!(chiplog_core::Refusal::from(error).code.is_retriable());
                assert_eq!(log.end(), Offset(log.store.bounds(log.id).unwrap().durable_end.0));
                return acked;
            }
        }
    }
}

#[test]
fn s10_appends_are_refused_at_the_reserve_and_resume_when_there_is_room() {
    let sim = simulation(1);
    sim.disk().set_capacity(1 << 20);
    let options = Options { reserve_bytes: 200 << 10, ..OPTIONS };
    let log = Fixture::open_with(&sim, ONE_SHARD, options).unwrap();
    let mut acked = append_until_refused(&log, 3000);
    assert!(acked.len() > 100 && sim.disk().used_bytes() < 1 << 20);

    sim.disk().set_capacity(2 << 20);
    log.wait_ms(500);
    acked.extend(log.append(10, 3000));
    assert_eq!(log.read_all().unwrap(), acked);
}

#[test]
fn s10_reads_recovery_and_retention_work_on_a_disk_with_no_free_byte() {
    for value_bytes in [3000, 20_000] {
        let log = Fixture::new(1);
        let mut acked = log.append(40, 20_000);
        // Someone else takes all that is left, between two measurements.
        log.sim.disk().set_capacity(log.sim.disk().used_bytes());
        acked.extend(append_until_refused(&log, value_bytes));
        assert_eq!(log.read_all().unwrap(), acked);

        let log = log.after_power_cut();
        assert_eq!(log.read_all().unwrap(), acked);
        assert!(matches!(log.stage(&[0], b"x"), Err(Error::DiskFull { .. })));

        log.store.commit(log.id, log.end());
        let retention = Retention { max_bytes: Some(100 << 10), ..Retention::default() };
        log.sim.run(log.store.enforce(log.id, retention)).unwrap();
        log.wait_ms(1000);
        acked.extend(log.append(5, value_bytes));
        let kept = log.after_power_cut().read_all().unwrap();
        assert!(kept.len() > 5 && acked.ends_with(&kept));
    }
}

#[test]
fn s10_running_out_of_space_or_descriptors_at_any_call_loses_nothing_and_passes() {
    use CallKind::{CreateDir, Open, Rename, SetLength, Write};
    for nth in 0..150 {
        let log = Fixture::new(nth);
        let mut calls = 0;
        log.sim.disk().set_hook(move |call| {
            let errno = match call.kind {
                Open if nth % 2 == 0 => libc::EMFILE,
                Open | Write | CreateDir | SetLength | Rename => libc::ENOSPC,
                _ => return None,
            };
            calls += 1;
            (nth..nth + 3).contains(&calls).then_some(Fault::Fail(errno))
        });
        let mut acked = Vec::new();
        for value_bytes in [500, 3000, 12_000].into_iter().cycle().take(120) {
            match log.try_append(&[0], &vec![7; value_bytes]) {
                Ok(batch) => acked.push(batch),
                Err(Error::DiskFull { .. }) => log.wait_ms(1000),
                Err(error) => panic!("call {nth}: {error}"),
            }
        }
        assert!(acked.len() >= 117, "call {nth}");
        log.sim.disk().clear_hook();
        assert_eq!(log.after_power_cut().read_all().unwrap(), acked, "call {nth}");
    }
}

#[test]
fn a_batch_larger_than_the_journal_is_stored() {
    let log = Fixture::new(1);
    let batches = log.append(3, 2 * JOURNAL_BYTES as usize);
    assert_eq!(log.after_power_cut().read_all().unwrap(), batches);
}
