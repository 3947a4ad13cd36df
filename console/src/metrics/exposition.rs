//! Writes values that were counted elsewhere in the OpenMetrics text format.

use std::fmt::{self, Display, Write};
use std::time::Duration;

use chiplog_client::Timings;
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{
    DescriptorEncoder, EncodeLabelValue, EncodeMetric, LabelValueEncoder, NoLabelSet,
};
use prometheus_client::metrics::{MetricType, TypedMetric};
use prometheus_client::registry::Registry;

pub(super) fn text(collector: impl Collector) -> String {
    let (mut registry, mut text) = (Registry::with_prefix("chiplog"), String::new());
    registry.register_collector(Box::new(collector));
    prometheus_client::encoding::text::encode(&mut text, &registry)
        .expect("a string takes any text, and every gauge fits 63 bits");
    text
}

pub(super) struct Writer<'a>(pub(super) DescriptorEncoder<'a>);

impl Writer<'_> {
    pub(super) fn single(
        &mut self,
        name: &str,
        help: &str,
        metric: impl EncodeMetric,
    ) -> fmt::Result {
        metric.encode(self.0.encode_descriptor(name, help, None, metric.metric_type())?)
    }

    /// A series for each value of `label`.
    pub(super) fn family<M: EncodeMetric + TypedMetric>(
        &mut self,
        name: &str,
        help: &str,
        label: &str,
        series: impl Iterator<Item = (impl Display, M)>,
    ) -> fmt::Result {
        let mut family = self.0.encode_descriptor(name, help, None, M::TYPE)?;
        for (value, metric) in series {
            metric.encode(family.encode_family(&[(label, Escaped(value.to_string()))])?)?;
        }
        Ok(())
    }

    pub(super) fn histogram(&mut self, name: &str, help: &str, timings: &Timings) -> fmt::Result {
        // The library writes the largest float as +Inf.
        let seconds =
            |bound: Duration| if bound == Duration::MAX { f64::MAX } else { bound.as_secs_f64() };
        let buckets =
            Vec::from_iter(timings.buckets.iter().map(|&(bound, count)| (seconds(bound), count)));
        let (sum, count) =
            (timings.sum.as_secs_f64(), buckets.iter().map(|(_, count)| count).sum());
        let mut histogram = self.0.encode_descriptor(name, help, None, MetricType::Histogram)?;
        histogram.encode_histogram::<NoLabelSet>(sum, count, &buckets, None)
    }
}

/// The library writes a label's value as it is, so a group's name could forge a series.
struct Escaped(String);

impl EncodeLabelValue for Escaped {
    fn encode(&self, encoder: &mut LabelValueEncoder) -> fmt::Result {
        self.0.chars().try_for_each(|character| match character {
            '\\' => encoder.write_str(r"\\"),
            '"' => encoder.write_str(r#"\""#),
            '\n' => encoder.write_str(r"\n"),
            other => encoder.write_char(other),
        })
    }
}

#[cfg(test)]
mod tests {
    use prometheus_client::metrics::gauge::ConstGauge;

    use super::*;

    #[derive(Debug)]
    struct Labelled(&'static str);

    impl Collector for Labelled {
        fn encode(&self, encoder: DescriptorEncoder) -> fmt::Result {
            Writer(encoder).family(
                "lag",
                "Help.",
                "group",
                [(self.0, ConstGauge::new(7))].into_iter(),
            )
        }
    }

    #[test]
    fn a_label_cannot_end_its_quotes_or_its_line() {
        let text = text(Labelled("a\\\"} 1\nforged{é"));
        let samples = Vec::from_iter(text.lines().filter(|line| !line.starts_with('#')));
        assert_eq!(samples, [r#"chiplog_lag{group="a\\\"} 1\nforged{é"} 7"#]);
    }
}
