use super::*;
use crate::{Error, Retention};

const HOUR_MS: i64 = 3_600_000;
const AN_HOUR: Retention = Retention { max_age_ms: Some(HOUR_MS), max_bytes: None };

/// Returns the log's start, and the bases of the segment files that are left.
fn enforce(log: &Fixture, retention: Retention) -> (i64, Vec<i64>) {
    log.sim.run(log.store.enforce(log.id, retention)).unwrap();
    log.wait_ms(100);
    let names = log.list("/data/events-0");
    let bases = names.iter().filter_map(|name| name.strip_suffix(".log")?.parse().ok());
    (log.store.bounds(log.id).unwrap().start.0, bases.collect())
}

#[test]
fn t2_a_segment_goes_whole_once_its_largest_timestamp_is_too_old() {
    let log = Fixture::new(1);
    let now = log.sim.wall_clock().0;
    // Two batches to a segment. The second segment holds one recent record.
    for age_ms in [5 * HOUR_MS, 2 * HOUR_MS, HOUR_MS / 2, 9 * HOUR_MS, 9 * HOUR_MS, 9 * HOUR_MS] {
        log.try_append(&[now - age_ms], &[0; 20_000]).unwrap();
    }
    assert_eq!(enforce(&log, AN_HOUR), (2, vec![2, 4]));
    log.sim.step_wall_clock(HOUR_MS / 2 - 10_000);
    assert_eq!(enforce(&log, AN_HOUR), (2, vec![2, 4]));
    log.sim.step_wall_clock(10_000);
    assert_eq!(enforce(&log, AN_HOUR), (6, vec![]));

    let log = log.after_power_cut();
    let batches = log.append(1, 100);
    assert_eq!((log.end(), log.read_all().unwrap()), (Offset(7), batches));
}

#[test]
fn t2_records_without_timestamps_age_from_their_arrival() {
    let log = Fixture::new(1);
    log.try_append(&[-1], &[0; 20_000]).unwrap();
    assert_eq!(enforce(&log, AN_HOUR).0, 0);
    log.sim.step_wall_clock(HOUR_MS);
    assert_eq!(enforce(&log, AN_HOUR).0, 1);
}

#[test]
fn retention_by_size_leaves_at_least_that_much() {
    let log = Fixture::new(1);
    log.append(8, 20_000);
    let retention = Retention { max_bytes: Some(50_000), ..Retention::default() };
    assert_eq!(enforce(&log, retention), (4, vec![4, 6]));
}

#[test]
fn retention_spares_what_is_not_committed() {
    let log = Fixture::new(1);
    log.stage(&[0], &[0; 20_000]).unwrap();
    log.sim.run(log.store.settle(log.id)).unwrap();
    assert_eq!(enforce(&log, AN_HOUR), (0, vec![0]));
}

#[test]
fn a_segment_rolls_by_age() {
    let log = Fixture::new(1);
    let rolling = Rolling { max_bytes: 1 << 30, max_age_ms: HOUR_MS };
    for offset in 0..3 {
        log.store.append(log.id, batch(Offset(offset), &[0], b"x", None), rolling).unwrap();
        log.sim.step_wall_clock(HOUR_MS * 2 / 3);
    }
    log.close();
    assert_eq!(enforce(&log, Retention::default()).1, [0, 2]);
}

#[test]
fn t2_a_trim_is_durable_when_it_returns_even_inside_a_batch() {
    let log = Fixture::new(1);
    let batches = [0, 1].map(|_| log.try_append(&[0; 4], b"x").unwrap());
    assert!(matches!(
        log.sim.run(log.store.trim(log.id, Offset(9))),
        Err(Error::OutOfRange { .. })
    ));
    log.sim.run(log.store.trim(log.id, Offset(6))).unwrap();
    let log = log.after_power_cut();
    assert_eq!(log.store.bounds(log.id).unwrap().start, Offset(6));
    assert_eq!(log.read_all().unwrap(), batches[1..]);
}
