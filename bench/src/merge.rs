//! `chiplog bench merge`: the reports of several load machines, as one.

use std::collections::BTreeSet;

use crate::{BenchError, Lags, Report};

/// Rates add up only over a time that the runs share.
const LEAST_OVERLAP: f64 = 0.95;

/// Each report comes with a name for messages.
pub fn merge(reports: &[(String, Report)]) -> Result<Report, BenchError> {
    let refuse = |message| Err(BenchError::InvalidWorkload(message));
    let Some((_, first)) = reports.first() else { return refuse("there is no report".to_owned()) };
    let (mut sum, mut runs) = (Report::default(), BTreeSet::new());
    for (name, report) in reports {
        if let Some(run) = report.run.split('+').find(|run| !runs.insert(*run)) {
            return refuse(format!("{name} repeats the run {run:?}, which would count twice"));
        }
        sum.add(report);
        sum.warnings.extend(report.warnings.iter().map(|warning| format!("{name}: {warning}")));
    }
    let all = || reports.iter().map(|(_, report)| report);
    let end_s = |it: &Report| it.measured_from_ms as f64 / 1e3 + it.measured_s;
    let from_ms = all().map(|it| it.measured_from_ms).max().unwrap_or_default();
    let shared_s = (all().map(end_s).fold(f64::MAX, f64::min) - from_ms as f64 / 1e3).max(0.0);
    let longest_s = all().map(|it| it.measured_s).fold(0.0, f64::max);
    if shared_s < longest_s * LEAST_OVERLAP {
        sum.warnings.push(format!(
            "the runs share only {shared_s:.1} of {longest_s:.1} s, so their rates may not add up: \
             give each the same --start-at, --warmup and --duration"
        ));
    }
    let topics: std::collections::BTreeMap<_, _> =
        all().map(|it| (&*it.topic, it.partitions)).collect();
    let mean_bytes = (sum.mb_per_s * 1e6 / sum.records_per_s).round();
    Ok(Report {
        run: Vec::from_iter(runs).join("+"),
        topic: Vec::from_iter(topics.keys().copied()).join(","),
        partitions: topics.into_values().fold(0, u32::saturating_add),
        record_bytes: if mean_bytes.is_finite() { mean_bytes as usize } else { first.record_bytes },
        measured_from_ms: from_ms,
        measured_s: shared_s,
        ack_us: Lags::of(&sum.histograms.ack),
        commit_lag_us: Lags::of(&sum.histograms.commit),
        ..sum
    })
}

impl Report {
    fn add(&mut self, other: &Self) {
        let counts = [
            (&mut self.sent, other.sent),
            (&mut self.unsent, other.unsent),
            (&mut self.acked, other.acked),
            (&mut self.failed, other.failed),
            (&mut self.consumed, other.consumed),
            (&mut self.commits, other.commits),
            (&mut self.lost, other.lost),
            (&mut self.duplicated, other.duplicated),
            (&mut self.reordered, other.reordered),
        ];
        counts.into_iter().for_each(|(own, more)| *own = own.saturating_add(more));
        self.records_per_s += other.records_per_s;
        self.mb_per_s += other.mb_per_s;
        self.generator_cpu = self.generator_cpu.max(other.generator_cpu);
        self.histograms.add(&other.histograms);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Ten seconds from `from_s`, with `count` lags of `lag_us`, as read back from its JSON.
    fn report(run: &str, from_s: u64, count: u64, lag_us: u64) -> (String, Report) {
        let mut report = Report {
            run: run.to_owned(),
            measured_from_ms: from_s * 1000,
            measured_s: 10.0,
            acked: count,
            records_per_s: count as f64 / 10.0,
            ..Report::default()
        };
        report.histograms.commit.record_n(lag_us * 1000, count).unwrap();
        (run.to_owned(), serde_json::from_str(&serde_json::to_string(&report).unwrap()).unwrap())
    }

    #[test]
    fn percentiles_are_those_of_all_records_and_not_a_mean() {
        let sum = merge(&[report("a", 5, 980, 100), report("b", 5, 20, 500)]).unwrap();
        let lags = sum.commit_lag_us.unwrap();
        assert_eq!((lags.p50, lags.p99, sum.acked, sum.records_per_s), (100, 500, 1000, 100.0));
        assert!(sum.warnings.is_empty() && sum.ack_us.is_none());
    }

    #[test]
    fn runs_at_other_times_get_a_warning_and_no_run_counts_twice() {
        let sum = merge(&[report("a", 5, 1, 1), report("b", 9, 1, 1)]).unwrap();
        assert!(sum.warnings[0].contains("only 6.0 of 10.0 s"), "{:?}", sum.warnings);
        let error = merge(&[("both".to_owned(), sum), report("b", 9, 1, 1)]).unwrap_err();
        assert!(error.to_string().contains("b repeats the run"), "{error}");
    }
}
