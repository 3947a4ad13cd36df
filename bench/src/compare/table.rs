//! The results as Markdown: the brokers side by side, and then each turn.

use super::column::Column;
use super::results::{Results, Series};
use super::rows::{Kind, Row};
use super::turn::{Timing, Turn};
use crate::watch::BUSY_THREAD;

#[derive(Clone, Copy, PartialEq)]
enum Better {
    Less,
    More,
}

/// The name in a turn, the label, and which way is better.
type Figure = (&'static str, &'static str, Better);

const CPU: Figure = ("cpu_s_per_gb", "CPU-s per GB", Better::Less);
const MEMORY: Figure = ("memory_mb", "memory, MB", Better::Less);
const BESIDE_A_BACKLOG: [Figure; 6] = [
    ("p50_ms", "lag p50, ms", Better::Less),
    ("p99_ms", "lag p99, ms", Better::Less),
    ("p999_ms", "lag p99.9, ms", Better::Less),
    ("max_ms", "lag max, ms", Better::Less),
    CPU,
    ("backlog_mb_per_s", "backlog read, MB/s", Better::More),
];
const AT_A_RATE: &[Figure] = BESIDE_A_BACKLOG.split_at(5).0;
const AT_FULL_SPEED: [Figure; 3] =
    [("mb_per_s", "MB/s", Better::More), ("records_per_s", "records/s", Better::More), CPU];
const WHEN_EMPTY: [Figure; 2] = [("first_topic_s", "first topic, s", Better::Less), MEMORY];
const WHEN_IDLE: [Figure; 7] = [
    ("creation_s", "creation, s", Better::Less),
    MEMORY,
    ("open_files", "open files", Better::Less),
    ("idle_cpu_percent", "idle CPU, % of a core", Better::Less),
    ("restart_idle_s", "restart when idle, s", Better::Less),
    ("restart_busy_s", "restart after load, s", Better::Less),
    ("restart_busy_10gb_s", "the same with 10 GB, s", Better::Less),
];
const OF_TRANSACTIONS: [Figure; 5] = [
    ("transactions_per_s", "transactions/s", Better::More),
    ("commit_p50_ms", "commit p50, ms", Better::Less),
    ("commit_p99_ms", "commit p99, ms", Better::Less),
    ("transaction_p50_ms", "transaction p50, ms", Better::Less),
    ("transaction_p99_ms", "transaction p99, ms", Better::Less),
];
const IN_FAILOVER: [Figure; 1] = [("longest_lag_s", "longest lag, s", Better::Less)];

fn figures_of(row: &Row) -> &'static [Figure] {
    match row.kind {
        Kind::Empty => &WHEN_EMPTY,
        Kind::Transactions => &OF_TRANSACTIONS,
        Kind::IdleAndRestarts => &WHEN_IDLE,
        Kind::Failover { .. } => &IN_FAILOVER,
        Kind::Scale => &WHEN_IDLE[..5],
        _ if row.load.has_backlog() => &BESIDE_A_BACKLOG,
        _ if row.load.rate.is_some() => AT_A_RATE,
        _ => &AT_FULL_SPEED,
    }
}

pub(super) fn heading(
    turns: u32,
    timing: Timing,
    columns: &[Column],
    kafka_version: Option<&str>,
) -> String {
    let Timing { warmup, duration, is_quick } = timing;
    let label = if is_quick { "**A quick run.** " } else { "" };
    let count = match turns {
        1 => "One turn".to_owned(),
        _ => format!("The median and range of {turns} turns"),
    };
    let mut heading =
        format!("{label}{count} of {duration:?}, after {warmup:?} of warm-up. Lag is commit lag.");
    if let [_, .., rival] = columns {
        let rival = rival.title();
        heading += &format!(" A ratio above 1 is how many times better a broker did than {rival}.");
    }
    if columns.contains(&Column::ChiplogNative) {
        heading += " CPU is that of all brokers. Chiplog syncs before every ack.";
    }
    if let Some(version) = kafka_version {
        heading += &format!(
            " Kafka {version} does not. The brokers of a cluster share this machine, so those rows \
             mostly show the cost in CPU, and separate machines would narrow their ratios."
        );
    }
    heading
}

pub(super) fn render(results: &Results) -> String {
    let names = results.columns.iter().map(|column| column.title().to_owned());
    let ratios = names.clone().take(results.columns.len() - 1).map(|it| format!("Ratio: {it}"));
    let titles: Vec<_> =
        ["", "Load", ""].map(str::to_owned).into_iter().chain(names).chain(ratios).collect();
    let sides = results.rows.iter().flat_map(|row| side_by_side(row, results));
    let mut each = Vec::new();
    for row in results.rows {
        for series in results.columns.iter().flat_map(|column| results.variants(row, *column)) {
            each.extend(series.turns.iter().map(|turn| turn_cells(row, series.column, turn)));
        }
    }
    let turn_titles = [
        "",
        "Broker",
        "Turn",
        "Result",
        "Steal",
        "Floor p50 / p99 / max, ms",
        "Disk, MB/s",
        "Notes",
    ];
    format!(
        "{}\n\n{}",
        markdown(&titles, sides),
        markdown(&turn_titles.map(str::to_owned), each.into_iter())
    )
}

/// One line, for the log of a run.
pub(super) fn summary(turn: &Turn, column: Column) -> String {
    let known = [
        &AT_A_RATE[..2],
        &AT_FULL_SPEED,
        &WHEN_EMPTY[..1],
        &WHEN_IDLE[4..],
        &IN_FAILOVER,
        &OF_TRANSACTIONS[..2],
    ]
    .concat();
    let figures = known
        .iter()
        .filter_map(|(name, label, _)| Some(format!("{label}: {}", number(turn.get(name)?))));
    let all: Vec<_> = figures.chain(notes(turn)).collect();
    format!("{}, {}, turn {}: {}", turn.workload, column.title(), turn.turn, all.join("; "))
}

impl Series<'_> {
    fn cell(&self, figure: &str) -> String {
        match (self.median(figure).map(number), &self.sorted(figure)[..]) {
            (Some(median), [least, .., most]) => {
                format!("{median} ({} to {})", number(*least), number(*most))
            }
            (median, _) => median.unwrap_or("-".to_owned()),
        }
    }

    fn caveats(&self) -> String {
        let caveat = |words: &str, holds: fn(&Turn) -> bool| match (
            self.turns.iter().filter(|turn| holds(turn)).count(),
            self.turns.len(),
        ) {
            (0, _) => None,
            (_, 1) => Some(words.to_owned()),
            (count, all) => Some(format!("{words} in {count} of {all}")),
        };
        let caveats = [
            caveat("**did not finish**", |turn| turn.failure.is_some()),
            caveat("**cannot keep up**", |turn| turn.fell_behind),
            caveat("**faults**", Turn::has_fault),
            caveat("**records refused**", |turn| turn.reports(|it| it.failed > 0)),
            caveat("generator at its limit", |it| it.reports(|it| it.generator_cpu > BUSY_THREAD)),
            caveat("busy host", Turn::is_busy),
            (self.column == Column::KafkaFourFetchers).then(|| "4 fetchers".to_owned()),
        ];
        caveats.into_iter().flatten().collect::<Vec<_>>().join(", ")
    }
}

fn side_by_side(row: &Row, results: &Results) -> Vec<Vec<String>> {
    let columns: Vec<_> = results.columns.iter().map(|it| results.series(row, *it)).collect();
    let (rival, contenders) = columns.split_last().expect("there is one at least");
    let mut lines = Vec::new();
    for (name, label, better) in figures_of(row) {
        if !lines.is_empty() && columns.iter().all(|series| series.median(name).is_none()) {
            continue;
        }
        let ratio = |series: &Series| {
            let (own, other) = (series.median(name)?, rival.median(name)?);
            let ratio = if *better == Better::More { own / other } else { other / own };
            ratio.is_finite().then(|| format!("{} ×", number(ratio)))
        };
        let mut cells = vec![String::new(), String::new(), label.to_string()];
        cells.extend(columns.iter().map(|series| series.cell(name)));
        cells.extend(contenders.iter().map(|series| ratio(series).unwrap_or("-".to_owned())));
        lines.push(cells);
    }
    (lines[0][0], lines[0][1]) = (row.name.to_owned(), row.describe());
    if columns.iter().any(|series| !series.caveats().is_empty()) {
        let caveats = columns.iter().map(Series::caveats);
        lines.push(vec![String::new(); 3].into_iter().chain(caveats).collect());
    }
    lines
}

fn turn_cells(row: &Row, column: Column, turn: &Turn) -> Vec<String> {
    let cell = |name: &str| turn.get(name).map_or("-".to_owned(), number);
    let result: Vec<_> = figures_of(row).iter().map(|(name, ..)| cell(name)).collect();
    vec![
        turn.workload.clone(),
        column.title().to_owned(),
        turn.turn.to_string(),
        result.join(" / "),
        turn.get("steal_percent").map_or("-".to_owned(), |percent| {
            format!("{percent:.1}%{}", if turn.is_busy() { ", busy" } else { "" })
        }),
        ["floor_p50_ms", "floor_p99_ms", "floor_max_ms"].map(cell).join(" / "),
        cell("disk_mb_per_s"),
        notes(turn).join("; "),
    ]
}

fn notes(turn: &Turn) -> Vec<String> {
    let mut notes: Vec<_> =
        turn.failure.iter().map(|cause| format!("did not finish: {cause}")).collect();
    for (name, label) in
        [("leader_changes", "changes of leader"), ("isr_changes", "changes of ISR")]
    {
        notes.extend(
            turn.get(name).filter(|count| *count > 0.0).map(|count| format!("{count} {label}")),
        );
    }
    if let Some(report) = &turn.report {
        notes.extend(report.fault().into_iter().chain(report.warnings.iter().cloned()));
    }
    notes
}

/// Three digits, or all that come before the point.
fn number(value: f64) -> String {
    let decimals = [99.95, 9.995, 0.1].iter().take_while(|limit| value < **limit).count();
    format!("{value:.decimals$}")
}

fn markdown(titles: &[String], rows: impl Iterator<Item = Vec<String>>) -> String {
    let mut lines = vec![format!("| {} |", titles.join(" | ")), "|---".repeat(titles.len()) + "|"];
    for mut cells in rows {
        cells.resize(titles.len(), String::new());
        let plain = |cell: &String| cell.replace(|it: char| it == '|' || it.is_control(), " ");
        lines.push(format!("| {} |", cells.iter().map(plain).collect::<Vec<_>>().join(" | ")));
    }
    lines.join("\n")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::compare::rows;

    /// A turn for each value of one figure. A negative one did not finish.
    fn table(name: &str, figure: &str, columns: &[(Column, &[f64])]) -> String {
        let rows = rows::select(&[name.to_owned()], false).unwrap();
        let mut turns = Vec::new();
        for (column, values) in columns {
            for (number, value) in (1..).zip(*values) {
                let mut turn = Turn::new(rows[0], number, *column);
                if *value < 0.0 {
                    turn.failure = Some("a|b".to_owned());
                } else {
                    turn.set(figure, *value);
                }
                turns.push(turn);
            }
        }
        render(&Results { rows: &rows, columns: &Column::shown(&[], true, false), turns: &turns })
    }

    #[test]
    fn a_cell_has_the_median_and_range_and_kafka_counts_with_its_better_setting() {
        let columns: [(_, &[f64]); 4] = [
            (Column::ChiplogNative, &[9.0, 1.0, 2.0]),
            (Column::ChiplogKafka, &[4.0]),
            (Column::Kafka, &[300.0]),
            (Column::KafkaFourFetchers, &[100.0]),
        ];
        let table = table("W7-10", "p99_ms", &columns);
        assert!(
            table.contains("| lag p99, ms | 2.00 (1.00 to 9.00) | 4.00 | 100 | 50.0 × | 25.0 × |"),
            "{table}"
        );
        assert!(table.contains("| 4 fetchers |"), "{table}");
    }

    #[test]
    fn more_throughput_is_better_and_a_turn_that_did_not_finish_has_no_ratio() {
        let columns: [(_, &[f64]); 3] = [
            (Column::ChiplogNative, &[300.0]),
            (Column::ChiplogKafka, &[-1.0]),
            (Column::Kafka, &[600.0]),
        ];
        let table = table("W3", "mb_per_s", &columns);
        assert!(table.contains("| MB/s | 300 | - | 600 | 0.50 × | - |"), "{table}");
        assert!(
            table.contains("| **did not finish** |") && table.contains("finish: a b |"),
            "{table}"
        );
    }
}
