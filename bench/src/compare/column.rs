//! What a row is run against.

use super::rows::{Kind, Row};
use super::running::RunningCluster;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Column<'a> {
    ChiplogNative,
    ChiplogKafka,
    ChiplogTls,
    Kafka,
    KafkaFourFetchers,
    Running(&'a RunningCluster),
}

impl<'a> Column<'a> {
    /// Those of the table. Ratios are against the last.
    pub(super) fn shown(
        targets: &'a [RunningCluster],
        has_kafka: bool,
        with_tls: bool,
    ) -> Vec<Self> {
        if !targets.is_empty() {
            return targets.iter().map(Self::Running).collect();
        }
        let optional = [with_tls.then_some(Self::ChiplogTls), has_kafka.then_some(Self::Kafka)];
        [Self::ChiplogNative, Self::ChiplogKafka]
            .into_iter()
            .chain(optional.into_iter().flatten())
            .collect()
    }

    /// What is run to fill this column in.
    pub(super) fn variants_for(self, row: &Row) -> Vec<Self> {
        match self {
            // A start and a footprint do not depend on the protocol.
            Self::ChiplogKafka | Self::ChiplogTls if row.starts_cold() => Vec::new(),
            Self::Kafka if row.is_chiplogs_alone() => Vec::new(),
            Self::Kafka if row.kind == Kind::Replication => vec![self, Self::KafkaFourFetchers],
            _ => vec![self],
        }
    }

    /// Whether it is a Kafka that the comparison starts.
    pub(super) fn is_kafka(self) -> bool {
        matches!(self, Self::Kafka | Self::KafkaFourFetchers)
    }

    /// Its name in JSON.
    pub(super) fn key(self) -> &'a str {
        match self {
            Self::ChiplogNative => "chiplog_native",
            Self::ChiplogKafka => "chiplog_kafka",
            Self::ChiplogTls => "chiplog_tls",
            Self::Kafka => "kafka",
            Self::KafkaFourFetchers => "kafka_four_fetchers",
            Self::Running(cluster) => &cluster.name,
        }
    }

    pub(super) fn title(self) -> &'a str {
        match self {
            Self::ChiplogNative => "Chiplog",
            Self::ChiplogKafka => "Chiplog, Kafka's protocol",
            Self::ChiplogTls => "Chiplog, TLS",
            Self::Kafka => "Kafka",
            Self::KafkaFourFetchers => "Kafka, 4 fetchers",
            Self::Running(cluster) => &cluster.name,
        }
    }
}
