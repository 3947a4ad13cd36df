//! The settings of consumer groups.

use std::ops::RangeInclusive;
use std::time::Duration;

use super::InternalTopic;
use super::catalog::{self, Setting};
use super::sources::{SettingsError, Values};

/// `catalog` says what each of these means.
#[derive(Clone, Debug, PartialEq)]
pub struct GroupSettings {
    pub commit_timeout: Duration,
    pub sweep_interval: Duration,
    pub(crate) retention_ms: i64,
    pub(crate) max_metadata_bytes: usize,
    pub(crate) max_members: usize,
    pub(crate) classic_session_timeouts: RangeInclusive<Duration>,
    pub(crate) initial_rebalance_delay: Duration,
    pub(crate) session_timeout: Duration,
    pub(crate) heartbeat_interval: Duration,
    pub(crate) topic: InternalTopic,
}

impl GroupSettings {
    pub(super) fn read(values: &Values) -> Result<Self, SettingsError> {
        let duration = |setting: &Setting| Duration::from_millis(values.number(setting) as u64);
        let (shortest, longest) = (duration(catalog::MIN_SESSION), duration(catalog::MAX_SESSION));
        if shortest > longest {
            return Err(values.error(catalog::MIN_SESSION, "is above group.max.session.timeout.ms"));
        }
        let session_timeout = duration(catalog::MEMBER_SESSION);
        Ok(Self {
            commit_timeout: duration(catalog::COMMIT_TIMEOUT),
            sweep_interval: duration(catalog::OFFSETS_CHECK),
            retention_ms: values.number(catalog::OFFSETS_RETENTION) * 60_000,
            max_metadata_bytes: values.number(catalog::OFFSET_METADATA) as usize,
            max_members: values.number(catalog::GROUP_SIZE) as usize,
            classic_session_timeouts: shortest..=longest,
            initial_rebalance_delay: duration(catalog::INITIAL_DELAY),
            session_timeout,
            heartbeat_interval: duration(catalog::MEMBER_HEARTBEAT).min(session_timeout / 3),
            topic: InternalTopic {
                partitions: values.number(catalog::OFFSETS_PARTITIONS) as u32,
                replication_factor: values
                    .optional_number(catalog::OFFSETS_REPLICAS)
                    .map(|n| n as u16),
                min_isr: None,
                segment_bytes: values.number(catalog::OFFSETS_SEGMENT),
            },
        })
    }
}
