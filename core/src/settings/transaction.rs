//! The settings of transactions.

use std::time::Duration;

use super::catalog;
use super::sources::Values;

/// `catalog` says what each of these means.
#[derive(Clone, Debug, PartialEq)]
pub struct TransactionSettings {
    pub(crate) max_timeout: Duration,
    pub(crate) id_expiry_ms: i64,
    pub(crate) topic: InternalTopic,
}

/// How a coordinators' topic is made.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct InternalTopic {
    pub(crate) partitions: u32,
    pub(crate) replication_factor: Option<u16>,
    pub(crate) min_isr: Option<i64>,
    pub(crate) segment_bytes: i64,
}

impl TransactionSettings {
    pub(super) fn read(values: &Values) -> Self {
        let replicas = values.optional_number(catalog::TRANSACTION_REPLICAS);
        Self {
            max_timeout: Duration::from_millis(values.number(catalog::TRANSACTION_TIMEOUT) as u64),
            id_expiry_ms: values.number(catalog::TRANSACTIONAL_ID_EXPIRY),
            topic: InternalTopic {
                partitions: values.number(catalog::TRANSACTION_PARTITIONS) as u32,
                replication_factor: replicas.map(|count| count as u16),
                min_isr: values.optional_number(catalog::TRANSACTION_MIN_ISR),
                segment_bytes: values.number(catalog::TRANSACTION_SEGMENT),
            },
        }
    }
}
