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
    pub(super) fn sorted(&self, figure: &str) -> Vec<f64> {
        let mut values: Vec<_> = self.turns.iter().filter_map(|turn| turn.get(figure)).collect();
        values.sort_by(f64::total_cmp);
        values
    }

    pub(super) fn median(&self, figure: &str) -> Option<f64> {
        let values = self.sorted(figure);
        let upper = values.get(values.len() / 2)?;
        Some((values[(values.len() - 1) / 2] + upper) / 2.0)
    }
}
