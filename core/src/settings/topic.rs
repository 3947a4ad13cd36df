//! A topic's settings: its own, over the broker's defaults.

use std::collections::BTreeMap;
use std::time::Duration;

use super::BrokerSettings;
use super::catalog::{self, INERT_TOPIC_SETTINGS, Setting};
use super::unknown::near_miss;
use super::value::{Kind, Value, items};
use crate::request::ConfigEntry;
use crate::{ErrorCode, Refusal, quoted};

/// `catalog` says what each of these means.
#[derive(Clone, Debug, PartialEq)]
pub struct TopicSettings {
    pub segment_bytes: u32,
    pub segment_ms: i64,
    /// Both are `None` unless `cleanup.policy` has `delete`.
    pub retention_ms: Option<i64>,
    pub retention_bytes: Option<u64>,
    /// `None` unless `cleanup.policy` has `compact`.
    pub compaction: Option<Compaction>,
    pub max_message_bytes: usize,
    pub max_inflated_record_bytes: usize,
    pub use_append_time: bool,
    pub timestamp_before_max_ms: i64,
    pub timestamp_after_max_ms: i64,
    /// `None` leaves it to the number of replicas.
    min_insync_replicas: Option<u16>,
    pub replica_lag: Duration,
    pub unclean_elections: bool,
    pub skips_damage: bool,
    pub ack_before_sync: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Compaction {
    pub tombstone_retention_ms: i64,
    pub min_lag_ms: i64,
    pub max_lag_ms: i64,
    pub min_dirty_ratio: f64,
}

impl TopicSettings {
    pub fn min_isr(&self, replicas: usize) -> u16 {
        let wanted = self.min_insync_replicas.unwrap_or(if replicas >= 3 { 2 } else { 1 });
        usize::from(wanted).min(replicas) as u16
    }
}

impl BrokerSettings {
    pub fn for_topic(&self, configs: &BTreeMap<String, String>) -> TopicSettings {
        let value = |setting: &Setting| {
            let own =
                setting.topic_name.and_then(|name| setting.kind.parse(configs.get(name)?).ok());
            own.or_else(|| self.live.get(setting).cloned())
        };
        let optional = |setting| value(setting)?.number();
        let number = |setting| optional(setting).expect("the setting is a number with a default");
        let text = |setting| value(setting).expect("the setting has a default").to_string();
        let has_policy = |name| items(&text(catalog::CLEANUP_POLICY)).any(|item| item == name);
        let retention = |setting| Some(number(setting)).filter(|n| *n >= 0 && has_policy("delete"));
        TopicSettings {
            segment_bytes: number(catalog::SEGMENT_BYTES) as u32,
            segment_ms: number(catalog::SEGMENT_MS),
            retention_ms: retention(catalog::RETENTION_MS),
            retention_bytes: retention(catalog::RETENTION_BYTES).map(|bytes| bytes as u64),
            compaction: has_policy("compact").then(|| Compaction {
                tombstone_retention_ms: number(catalog::TOMBSTONE_RETENTION),
                min_lag_ms: number(catalog::MIN_COMPACTION_LAG),
                max_lag_ms: number(catalog::MAX_COMPACTION_LAG),
                min_dirty_ratio: text(catalog::MIN_DIRTY_RATIO).parse().expect("it is a ratio"),
            }),
            max_inflated_record_bytes: optional(catalog::MAX_INFLATED_RECORD_BYTES)
                .map_or(usize::MAX, |bytes| bytes as usize),
            max_message_bytes: number(catalog::MAX_MESSAGE_BYTES) as usize,
            use_append_time: value(catalog::TIMESTAMP_TYPE)
                .is_some_and(|value| value.text() == "LogAppendTime"),
            timestamp_before_max_ms: number(catalog::TIMESTAMP_BEFORE),
            timestamp_after_max_ms: number(catalog::TIMESTAMP_AFTER),
            min_insync_replicas: optional(catalog::MIN_INSYNC).map(|replicas| replicas as u16),
            replica_lag: Duration::from_millis(number(catalog::REPLICA_LAG) as u64),
            unclean_elections: value(catalog::UNCLEAN_ELECTIONS) == Some(Value::Flag(true)),
            skips_damage: value(catalog::SKIP_DAMAGE) == Some(Value::Flag(true)),
            ack_before_sync: self.allow_ack_before_sync && number(catalog::FLUSH_MESSAGES) > 1,
        }
    }

    /// Whatever is set on the topic, and each default that applies to it, in order of key.
    pub fn describe_topic(&self, configs: &BTreeMap<String, String>) -> Vec<ConfigEntry> {
        let inherited = catalog::TOPIC.iter().filter_map(|setting| {
            let key = setting.topic_name.filter(|key| !configs.contains_key(*key))?;
            let value = self.live.get(setting)?.to_string();
            Some(ConfigEntry { key: key.to_owned(), value, overridden: false })
        });
        let own = configs.iter().map(|(key, value)| ConfigEntry {
            key: key.clone(),
            value: value.clone(),
            overridden: true,
        });
        let mut entries: Vec<_> = inherited.chain(own).collect();
        entries.sort_by(|a, b| a.key.cmp(&b.key));
        entries
    }
}

pub(crate) fn check_topic_key(key: &str) -> Result<(), Refusal> {
    kind_of(key).map(drop)
}

/// The value in the one spelling that is stored.
pub(crate) fn check_topic_value(key: &str, text: &str) -> Result<String, Refusal> {
    match kind_of(key)?.parse(text) {
        Ok(value) => Ok(value.to_string()),
        Err(problem) => Err(Refusal::new(ErrorCode::InvalidConfig, format!("{key}: {problem}"))),
    }
}

fn topic_keys() -> impl Iterator<Item = (&'static str, Kind)> {
    let honoured = catalog::TOPIC.iter().filter_map(|s| Some((s.topic_name?, s.kind)));
    honoured.chain(INERT_TOPIC_SETTINGS.iter().copied())
}

fn kind_of(key: &str) -> Result<Kind, Refusal> {
    if let Some((_, kind)) = topic_keys().find(|(name, _)| *name == key) {
        return Ok(kind);
    }
    let by_broker_name = catalog::TOPIC.iter().find(|s| s.names().any(|(name, _)| name == key));
    let hint = (by_broker_name.and_then(|setting| setting.topic_name))
        .or_else(|| near_miss(key, topic_keys().map(|(name, _)| name)))
        .map(|name| format!("; did you mean {name}?"))
        .unwrap_or_default();
    let message = format!("{} is not a supported topic setting{hint}", quoted(key));
    Err(Refusal::new(ErrorCode::InvalidConfig, message))
}
