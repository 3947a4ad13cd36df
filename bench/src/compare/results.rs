//! The turns of a comparison, by row and column.

use super::column::Column;
use super::rows::Row;
use super::turn::Turn;

pub(super) struct Results<'a> {
    pub(super) rows: &'a [&'a Row],
    pub(super) columns: &'a [Column<'a>],
    pub(super) turns: &'a [Turn],
}

/// The turns of one row against one broker.
pub(super) struct Series<'a> {
    pub(super) column: Column<'a>,
    pub(super) turns: Vec<&'a Turn>,
}

impl<'a> Results<'a> {
    pub(super) fn variants(
        &self,
        row: &'a Row,
        column: Column<'a>,
    ) -> impl Iterator<Item = Series<'a>> + use<'a> {
        let all = self.turns;
        column.variants_for(row).into_iter().map(move |column| Series {
            column,
            turns: all.iter().filter(|turn| turn.is_of(row, column)).collect(),
        })
    }

    /// Of a broker that was tried in several ways, the one with the lowest p99 counts.
    pub(super) fn series(&self, row: &'a Row, column: Column<'a>) -> Series<'a> {
        let p99 = |series: &Series| series.median("p99_ms").unwrap_or(f64::INFINITY);
        let best = self.variants(row, column).min_by(|one, other| p99(one).total_cmp(&p99(other)));
        best.unwrap_or(Series { column, turns: Vec::new() })
    }
}

impl Series<'_> {
    /// Busy turns count only if there are no others.
    pub(super) fn sorted(&self, figure: &str) -> Vec<f64> {
        let has_quiet = self.turns.iter().any(|turn| !turn.is_busy() && turn.get(figure).is_some());
        let counted = self.turns.iter().filter(|turn| !(has_quiet && turn.is_busy()));
        let mut values: Vec<_> = counted.filter_map(|turn| turn.get(figure)).collect();
        values.sort_by(f64::total_cmp);
        values
    }

    pub(super) fn median(&self, figure: &str) -> Option<f64> {
        let values = self.sorted(figure);
        let upper = values.get(values.len() / 2)?;
        Some((values[(values.len() - 1) / 2] + upper) / 2.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::compare::rows;

    #[test]
    fn a_busy_turn_is_in_no_median_while_there_is_a_quiet_one() {
        let (row, column) = (rows::select(&["W3".to_owned()], false).unwrap()[0], Column::Kafka);
        let turns = [(9.0, 10.0), (9.0, 20.0), (0.0, 70.0)].map(|(steal, rate)| {
            let mut turn = Turn::new(row, 1, column);
            turn.set("steal_percent", steal);
            turn.set("mb_per_s", rate);
            turn
        });
        let median =
            |n| Series { column, turns: turns.iter().take(n).collect() }.median("mb_per_s");
        assert_eq!([2, 3].map(median), [Some(15.0), Some(70.0)]);
    }
}
