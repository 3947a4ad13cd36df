//! A line chart, as SVG.

use std::ops::Range;

use plotters::coord::ranged1d::{KeyPointHint, NoDefaultFormatting, ValueFormatter};
use plotters::prelude::*;
use plotters::series::DashedLineSeries;

const SIZE: (u32, u32) = (760, 420);
const LEGEND_HEIGHT: u32 = 26;
/// Okabe and Ito's, which readers who are colour-blind can tell apart.
const COLOURS: [RGBColor; 8] = [
    RGBColor(0, 114, 178),
    RGBColor(0, 158, 115),
    RGBColor(213, 94, 0),
    RGBColor(204, 121, 167),
    RGBColor(230, 159, 0),
    RGBColor(86, 180, 233),
    RGBColor(0, 0, 0),
    RGBColor(240, 228, 66),
];

/// It runs from its first tick to its last.
#[derive(Clone)]
pub(super) struct Axis {
    pub(super) title: &'static str,
    pub(super) is_logarithmic: bool,
    pub(super) ticks: Vec<(f64, String)>,
}

impl Axis {
    /// The powers of ten around `values`.
    pub(super) fn of_decades(title: &'static str, values: impl Iterator<Item = f64>) -> Self {
        let (least, most) =
            values.fold((f64::MAX, 0.0), |(low, high), it| (it.min(low), it.max(high)));
        let first = least.clamp(0.01, 1e9).log10().floor() as i32;
        let last = (most.clamp(0.01, 1e9).log10().ceil() as i32).max(first + 1);
        Self::at(title, true, (first..=last).map(|power| 10f64.powi(power)))
    }

    /// Up to ten round steps from zero.
    pub(super) fn from_zero(title: &'static str, values: impl Iterator<Item = f64>) -> Self {
        let most = values.fold(1.0, f64::max);
        let steps = (0..).flat_map(|power| [1.0, 2.0, 5.0].map(|it| it * 10f64.powi(power)));
        let step = steps.into_iter().find(|step| step * 10.0 >= most).expect("they have no end");
        Self::at(title, false, (0..=(most / step).ceil() as u32).map(|it| f64::from(it) * step))
    }

    pub(super) fn at(
        title: &'static str,
        is_logarithmic: bool,
        ticks: impl Iterator<Item = f64>,
    ) -> Self {
        Self { title, is_logarithmic, ticks: ticks.map(|it| (it, it.to_string())).collect() }
    }
}

impl Ranged for Axis {
    type FormatOption = NoDefaultFormatting;
    type ValueType = f64;

    fn map(&self, value: &f64, (from, to): (i32, i32)) -> i32 {
        let scaled = |value: f64| if self.is_logarithmic { value.ln() } else { value };
        let Range { start, end } = self.range();
        let share =
            (scaled(value.clamp(start, end)) - scaled(start)) / (scaled(end) - scaled(start));
        from + (share * f64::from(to - from)).round() as i32
    }

    fn key_points<Hint: KeyPointHint>(&self, _: Hint) -> Vec<f64> {
        self.ticks.iter().map(|(value, _)| *value).collect()
    }

    fn range(&self) -> Range<f64> {
        self.ticks[0].0..self.ticks[self.ticks.len() - 1].0
    }
}

impl ValueFormatter<f64> for Axis {
    fn format_ext(&self, value: &f64) -> String {
        let tick = self.ticks.iter().find(|(at, _)| at == value);
        tick.map(|(_, label)| label.clone()).unwrap_or_default()
    }
}

pub(super) struct Line {
    /// Its place in the legend.
    pub(super) key: usize,
    pub(super) is_dashed: bool,
    pub(super) points: Vec<(f64, f64)>,
}

pub(super) struct Chart<'a> {
    pub(super) title: String,
    pub(super) x: Axis,
    pub(super) y: Axis,
    pub(super) legend: Vec<&'a str>,
    pub(super) lines: Vec<Line>,
}

impl Chart<'_> {
    pub(super) fn to_svg(&self) -> String {
        let mut svg = String::new();
        self.draw(SVGBackend::with_string(&mut svg, SIZE)).expect("a string takes any drawing");
        svg
    }

    fn draw(&self, backend: SVGBackend) -> Result<(), DrawingAreaErrorKind<std::io::Error>> {
        let (page, font) = (backend.into_drawing_area(), ("sans-serif", 16));
        page.fill(&WHITE)?;
        let below_title = page.margin(8, 0, 0, 0).titled(&self.title, ("sans-serif", 19))?;
        let (legend, body) = below_title.split_vertically(LEGEND_HEIGHT);
        let mut left = 80;
        for (key, name) in self.legend.iter().enumerate() {
            if self.lines.iter().any(|line| line.key == key && !line.points.is_empty()) {
                legend
                    .draw(&Rectangle::new([(left, 11), (left + 16, 15)], COLOURS[key].filled()))?;
                legend.draw(&Text::new(*name, (left + 22, 7), font))?;
                left += 50 + 6 * name.len() as i32;
            }
        }
        let mut chart = ChartBuilder::on(&body)
            .margin(8)
            .margin_right(32)
            .x_label_area_size(44)
            .y_label_area_size(72)
            .build_cartesian_2d(self.x.clone(), self.y.clone())?;
        let mut mesh = chart.configure_mesh();
        mesh.light_line_style(TRANSPARENT).bold_line_style(BLACK.mix(0.12)).label_style(font);
        mesh.x_desc(self.x.title).y_desc(self.y.title).draw()?;
        for Line { key, is_dashed, points } in &self.lines {
            let (style, points) = (COLOURS[*key].stroke_width(2), points.iter().copied());
            if points.len() < 10 {
                chart.draw_series(points.clone().map(|it| Circle::new(it, 3, style.filled())))?;
            }
            match is_dashed {
                true => chart.draw_series(DashedLineSeries::new(points, 6, 5, style))?,
                false => chart.draw_series(LineSeries::new(points, style))?,
            };
        }
        page.present()
    }
}
