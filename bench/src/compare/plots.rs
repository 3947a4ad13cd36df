//! The plots of a comparison: lag by percentile, over time, and against partitions and load.

use super::chart::{Axis, Chart, Line};
use super::results::{Results, Series};
use super::rows::Row;
use crate::meter::new_histogram;
use crate::report::Interval;

const LAG: &str = "Commit lag, ms";
const PERCENTILES: [&str; 6] = ["0", "50", "90", "99", "99.9", "99.99"];
const STEPS_PER_DECADE: i32 = 20;

/// Rows that differ in one number.
struct Sweep {
    name: &'static str,
    /// What their names begin with.
    rows: [&'static str; 2],
    in_common: &'static str,
    x_title: &'static str,
    x_of: fn(&Row) -> u32,
}

const SWEEPS: [Sweep; 2] = [
    Sweep {
        name: "partitions",
        rows: ["W1-10k", "W2-"],
        in_common: "10000 records a second",
        x_title: "Partitions",
        x_of: |row| row.load.partitions,
    },
    Sweep {
        name: "load",
        rows: ["W1-", "load-"],
        in_common: "16 partitions",
        x_title: "Records offered a second",
        x_of: |row| row.load.rate.unwrap_or_default(),
    },
];

/// Each plot that there are turns for: its file's name, and its SVG.
pub(super) fn draw(results: &Results) -> Vec<(String, String)> {
    let mut charts = Vec::new();
    for row in results.rows.iter().filter(|row| !row.starts_cold()) {
        if row.load.rate.is_some() {
            charts.push((format!("{}-percentiles", row.name), by_percentile(row, results)));
        }
        charts.push((format!("{}-time", row.name), over_time(row, results)));
    }
    for sweep in &SWEEPS {
        let is_in = |row: &&Row| sweep.rows.iter().any(|prefix| row.name.starts_with(prefix));
        let rows: Vec<_> = results.rows.iter().copied().filter(is_in).collect();
        if rows.len() > 1 {
            charts.push((sweep.name.to_owned(), across(&rows, sweep, results)));
        }
    }
    charts.retain(|(_, chart)| points(&chart.lines).next().is_some());
    charts.into_iter().map(|(name, chart)| (name + ".svg", chart.to_svg())).collect()
}

pub(super) fn is_name_of_one(file_name: &str) -> bool {
    let stem = file_name.strip_suffix(".svg").unwrap_or_default();
    SWEEPS.iter().any(|sweep| sweep.name == stem)
        || ["-percentiles", "-time"].iter().any(|kind| stem.ends_with(kind))
}

fn points(lines: &[Line]) -> impl Iterator<Item = (f64, f64)> {
    lines.iter().flat_map(|line| line.points.iter().copied())
}

fn chart<'a>(title: String, x: Axis, y: Axis, lines: Vec<Line>, of: &Results<'a>) -> Chart<'a> {
    Chart { title, x, y, lines, legend: of.columns.iter().map(|it| it.title()).collect() }
}

fn each_series<'a>(
    row: &'a Row,
    results: &Results<'a>,
) -> impl Iterator<Item = (usize, Series<'a>)> {
    results.columns.iter().map(move |column| results.series(row, *column)).enumerate()
}

/// Of the records of all turns together. At `x`, one record in `x` is later.
fn by_percentile<'a>(row: &'a Row, results: &Results<'a>) -> Chart<'a> {
    let line = |(key, series): (usize, Series)| {
        let mut lags_ns = new_histogram();
        let reports = series.turns.iter().flat_map(|turn| &turn.report);
        reports.for_each(|report| lags_ns += &report.histograms.commit);
        let steps = (0..=4 * STEPS_PER_DECADE).filter(|_| !lags_ns.is_empty());
        let xs = steps.map(|step| 10f64.powf(f64::from(step) / f64::from(STEPS_PER_DECADE)));
        let points = xs.map(|x| (x, lags_ns.value_at_quantile(1.0 - 1.0 / x) as f64 / 1e6));
        Line { key, is_dashed: false, points: points.collect() }
    };
    let lines: Vec<_> = each_series(row, results).map(line).collect();
    let ticks = [1.0, 2.0, 1e1, 1e2, 1e3, 1e4].into_iter().zip(PERCENTILES.map(str::to_owned));
    let x = Axis { title: "Percentile", is_logarithmic: true, ticks: ticks.collect() };
    let y = Axis::of_decades(LAG, points(&lines).map(|(_, y)| y));
    chart(format!("{}: {}", row.name, row.describe()), x, y, lines, results)
}

/// A broker's turns stand end to end.
fn over_time<'a>(row: &'a Row, results: &Results<'a>) -> Chart<'a> {
    let value = |interval: &Interval| match row.load.rate {
        Some(_) => interval.commit_lag_us.map(|lags| lags.p99 as f64 / 1e3),
        None => Some(interval.records_per_s * f64::from(row.load.record_bytes) / 1e6),
    };
    let mut lines = Vec::new();
    for (key, series) in each_series(row, results) {
        let mut from_s = 0.0;
        for report in series.turns.iter().flat_map(|turn| &turn.report) {
            // Lags after the end stay, as they are the worst of a broker that fell behind.
            let counts =
                |it: &&Interval| row.load.rate.is_some() || it.until_s < report.measured_s + 0.5;
            let measured = report.over_time.iter().filter(counts);
            let at = |it: &Interval| from_s + it.until_s.min(report.measured_s);
            let points = measured.filter_map(|it| Some((at(it), value(it)?))).collect();
            lines.push(Line { key, is_dashed: false, points });
            from_s += report.measured_s;
        }
    }
    let x = Axis::from_zero("Seconds, with the turns end to end", points(&lines).map(|(x, _)| x));
    let ys = points(&lines).map(|(_, y)| y);
    let y = match row.load.rate {
        Some(_) => Axis::of_decades("p99 of commit lag in each second, ms", ys),
        None => Axis::from_zero("MB/s", ys),
    };
    chart(format!("{}: {}", row.name, row.describe()), x, y, lines, results)
}

/// The medians of p50 and p99.
fn across<'a>(rows: &[&'a Row], sweep: &Sweep, results: &Results<'a>) -> Chart<'a> {
    let (x_of, mut lines) = (|row: &&Row| f64::from((sweep.x_of)(row)), Vec::new());
    for (key, column) in results.columns.iter().enumerate() {
        for (figure, is_dashed) in [("p99_ms", false), ("p50_ms", true)] {
            let point =
                |row: &&'a Row| Some((x_of(row), results.series(row, *column).median(figure)?));
            lines.push(Line { key, is_dashed, points: rows.iter().filter_map(point).collect() });
        }
    }
    let x = Axis::at(sweep.x_title, true, rows.iter().map(x_of));
    let y = Axis::of_decades(LAG, points(&lines).map(|(_, y)| y));
    chart(format!("One broker, {}: p99, and p50 dashed", sweep.in_common), x, y, lines, results)
}
