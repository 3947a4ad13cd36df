//! `--rate find`: the highest rate at which the p99 of commit lag stays within a target.

use std::fmt;
use std::num::NonZeroU64;
use std::time::Duration;

use serde::Serialize;
use tokio::signal::unix::{SignalKind, signal};

use crate::run::run_until;
use crate::watch::BUSY_THREAD;
use crate::{BenchError, Rate, Report, Target, Workload};

const FIRST_RATE: u64 = 1000;
const LEAST_RATE: u64 = 100;
const MOST_RATE: u64 = 1_000_000_000;
/// It ends when a rate that missed is this close above one that held.
const PRECISION: f64 = 1.1;

#[derive(Clone, Copy, Debug, Serialize)]
pub struct Trial {
    rate: u64,
    records_per_s: f64,
    p99_us: Option<u64>,
    holds: bool,
}

impl fmt::Display for Trial {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { rate, records_per_s, .. } = self;
        let p99_ms = self.p99_us.map_or("-".to_owned(), |us| format!("{:.3}", us as f64 / 1e3));
        let verdict = if self.holds { "holds" } else { "misses" };
        write!(
            f,
            "{rate:>10} a second: {records_per_s:>10.0} acked/s, p99 {p99_ms:>9} ms, {verdict}"
        )
    }
}

#[derive(Debug, Serialize)]
pub struct Found {
    /// `None` if no rate held.
    pub found_rate: Option<u64>,
    trials: Vec<Trial>,
    /// Of the trial at that rate. If one had a fault or none held, of the last.
    #[serde(flatten)]
    pub report: Report,
}

impl fmt::Display for Found {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.found_rate {
            Some(rate) => writeln!(f, "found       {rate} records a second")?,
            None => writeln!(f, "found       no rate")?,
        }
        write!(f, "{}", self.report)
    }
}

/// Doubles the rate until it misses, and then halves the gap.
#[derive(Default)]
struct Search {
    highest_held: Option<u64>,
    lowest_missed: Option<u64>,
    /// One stall of the disk can spoil a trial, so a rate must miss twice.
    missed_once: Option<u64>,
}

impl Search {
    fn next_rate(&self) -> Option<u64> {
        self.missed_once.or(match (self.highest_held, self.lowest_missed) {
            (None, None) => Some(FIRST_RATE),
            (Some(held), None) => Some(held * 2).filter(|rate| *rate <= MOST_RATE),
            (None, Some(missed)) => Some(missed / 2).filter(|rate| *rate >= LEAST_RATE),
            (Some(held), Some(missed)) => {
                (missed as f64 > held as f64 * PRECISION).then_some(held.midpoint(missed))
            }
        })
    }

    fn note(&mut self, rate: u64, holds: bool) {
        match (holds, self.missed_once.take()) {
            (true, _) => self.highest_held = Some(rate),
            (false, None) => self.missed_once = Some(rate),
            (false, Some(_)) => self.lowest_missed = Some(rate),
        }
    }
}

/// Each trial is a whole run of `workload`. SIGINT ends the search with what it has found.
pub async fn find_rate(
    target: Target,
    workload: Workload,
    p99: Duration,
    mut show: impl FnMut(Trial),
) -> Result<Found, BenchError> {
    let is_one_run = workload.start_at.is_some() || workload.histogram.is_some();
    if p99.is_zero() || workload.consumers == 0 || is_one_run {
        let message = "--rate find needs a consumer and a --p99 above zero, and takes neither \
                       --start-at nor --histogram";
        return Err(BenchError::InvalidWorkload(message.to_owned()));
    }
    let mut interrupt = signal(SignalKind::interrupt())?;
    let (mut search, mut trials, mut kept) = (Search::default(), Vec::new(), None);
    let (mut warnings, mut is_own_limit) = (Vec::new(), false);
    while let Some(rate) = search.next_rate() {
        let per_second = Rate::PerSecond(NonZeroU64::new(rate).expect("there is a least rate"));
        let workload = Workload { rate: per_second, ..workload.clone() };
        let mut report = match run_until(&mut interrupt, &target, workload, drop).await {
            Err(BenchError::Interrupted) => break,
            report => report?,
        };
        warnings.extend(report.left_behind.take());
        if report.was_interrupted && report.fault().is_none() {
            break;
        }
        let (p99_us, has_fault) = (report.commit_lag_us.map(|it| it.p99), report.fault().is_some());
        let is_quick = p99_us.is_some_and(|us| u128::from(us) <= p99.as_micros());
        let holds = is_quick && report.holds(rate) && report.unsent == 0 && !has_fault;
        let trial = Trial { rate, records_per_s: report.records_per_s, p99_us, holds };
        show(trial);
        trials.push(trial);
        search.note(rate, holds);
        if search.lowest_missed == Some(rate) {
            is_own_limit = report.generator_cpu > BUSY_THREAD;
        }
        if holds || has_fault || search.highest_held.is_none() {
            kept = Some(report);
        }
        if has_fault {
            break;
        }
    }
    let Some(mut report) = kept else {
        return Err(warnings.pop().map_or(BenchError::Interrupted, BenchError::Unfinished));
    };
    report.warnings.extend(warnings);
    if is_own_limit {
        let warning = "the generator was the bottleneck at the next higher rate: try more \
                       --threads and --producers";
        report.warnings.push(warning.to_owned());
    }
    if search.next_rate().is_some() {
        report.warnings.push("the search was cut short, so a higher rate may hold".to_owned());
    }
    Ok(Found { found_rate: search.highest_held, trials, report })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// What it finds, and in how many trials.
    fn search(mut holds: impl FnMut(u64) -> bool) -> (Option<u64>, usize) {
        let (mut search, mut count) = (Search::default(), 0);
        while let Some(rate) = search.next_rate() {
            search.note(rate, holds(rate));
            count += 1;
        }
        (search.highest_held, count)
    }

    #[test]
    fn it_ends_within_a_tenth_below_any_limit_in_few_trials() {
        for limit in (0..160).map(|step| (125.0 * 1.1f64.powi(step)) as u64) {
            let (found, count) = search(|rate| rate <= limit);
            let found = found.unwrap();
            assert!(found <= limit && found as f64 * PRECISION >= limit as f64, "{found} {limit}");
            assert!(count <= 30, "{count} trials for {limit}");
        }
        assert_eq!(search(|_| false), (None, 8));
    }

    #[test]
    fn one_stall_at_each_rate_changes_nothing() {
        let mut tried = Vec::new();
        let (found, _) = search(|rate| {
            tried.push(rate);
            tried.ends_with(&[rate, rate]) && rate <= 50_000
        });
        assert_eq!(found, search(|rate| rate <= 50_000).0);
    }
}
