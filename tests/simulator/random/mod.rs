//! A whole cluster under load, through random faults, with every check on.
//!
//! A seed gives a `plan`. `nemesis` and `disks` bring the faults, while `writers`, `readers`,
//! `groups`, `admin` and a ledger of transactions are the clients. `watch` looks inside the brokers
//! all along, and `history` judges at the end what the clients were told. `run` has the order, and
//! `branches` the counts.

mod admin;
mod branches;
mod disks;
mod groups;
mod history;
mod nemesis;
mod plan;
mod readers;
mod run;
mod watch;
mod wire;
mod writers;

use std::ops::Range;
use std::panic::catch_unwind;
use std::sync::Mutex;
use std::thread;

use chiplog_storage::sim::seeds;

use self::branches::Counts;
use crate::trace;

/// A shorter run replays a seed, and need not reach every branch.
const SEEDS_OF_A_FULL_RUN: usize = 100;
const MAX_EXTRA_SEEDS: u64 = 2000;

/// Whether it passed, and its trace.
fn run_seed(seed: u64) -> (bool, String) {
    trace::keep(|| catch_unwind(|| run::run(seed)).is_ok())
}

/// Goes on past `wanted` while a branch has not been reached: any change of the code moves the
/// schedules, and the rarest branch comes once in a few hundred.
fn run_all(wanted: Range<u64>) {
    let extra = if wanted.clone().count() < SEEDS_OF_A_FULL_RUN { 0 } else { MAX_EXTRA_SEEDS };
    let seeds = Mutex::new(wanted.start..wanted.end + extra);
    let (counts, failed) = (Mutex::<Counts>::default(), Mutex::new(Vec::new()));
    let is_needed = |seed: &u64| wanted.contains(seed) || counts.lock().unwrap().missed().is_some();
    let next = || seeds.lock().unwrap().next().filter(is_needed);
    let work = || {
        while let Some(seed) = next() {
            let (has_passed, trace) = run_seed(seed);
            if std::env::var_os("CHIPLOG_TRACE").is_some() {
                print!("{trace}");
            }
            if !has_passed {
                eprintln!("seed {seed} failed: replay it with `tests/long/run seed {seed}`");
                failed.lock().unwrap().push(seed);
            }
            Counts::add(&mut counts.lock().unwrap(), &trace);
        }
    };
    thread::scope(|scope| {
        (0..thread::available_parallelism().unwrap().get()).for_each(|_| _ = scope.spawn(work));
    });
    let (counts, failed) = (counts.into_inner().unwrap(), failed.into_inner().unwrap());
    println!("{counts}");
    assert!(failed.is_empty(), "these seeds failed: {failed:?}");
    assert_eq!(counts.missed().filter(|_| extra > 0), None, "no seed reaches this branch");
}

#[test]
fn nothing_acknowledged_is_lost_through_random_faults() {
    run_all(seeds(SEEDS_OF_A_FULL_RUN as u64));
}

#[test]
fn one_seed_gives_the_same_trace_twice_and_another_a_different_one() {
    let traces: Vec<_> = (0..4).map(|seed| run_seed(seed).1).collect();
    for (seed, trace) in (0..).zip(&traces) {
        assert!(trace.contains(" acked "));
        // On another thread, whose allocations and random state differ.
        assert!(*trace == thread::spawn(move || run_seed(seed).1).join().unwrap(), "seed {seed}");
    }
    assert!(traces[0] != traces[1]);
}
