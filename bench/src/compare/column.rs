//! What a row is run against.

use super::rows::{Kind, Row};
use super::running::RunningCluster;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Column<'a> {
    ChiplogNative,
    ChiplogKafka,
    Kafka,
    KafkaFourFetchers,
    Running(&'a RunningCluster),
}

impl<'a> Column<'a> {
    /// Those of the table. Ratios are against the last.
    pub(super) fn shown(targets: &'a [RunningCluster], has_kafka: bool) -> Vec<Self> {
        match (targets, has_kafka) {
            ([], false) => vec![Self::ChiplogNative, Self::ChiplogKafka],
            ([], true) => vec![Self::ChiplogNative, Self::ChiplogKafka, Self::Kafka],
            _ => targets.iter().map(Self::Running).collect(),
        }
    }

    /// What is run to fill this column in.
    pub(super) fn variants_for(self, row: &Row) -> Vec<Self> {
        match self {
            // A start and a footprint do not depend on the protocol.
            Self::ChiplogKafka if row.starts_cold() => Vec::new(),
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
            Self::Kafka => "kafka",
            Self::KafkaFourFetchers => "kafka_four_fetchers",
            Self::Running(cluster) => &cluster.name,
        }
    }

    pub(super) fn title(self) -> &'a str {
        match self {
            Self::ChiplogNative => "Chiplog",
            Self::ChiplogKafka => "Chiplog, Kafka's protocol",
            Self::Kafka => "Kafka",
            Self::KafkaFourFetchers => "Kafka, 4 fetchers",
            Self::Running(cluster) => &cluster.name,
        }
    }
}
