//! The settings that can be changed while the cluster runs. A change is kept in the metadata, and
//! counts over each broker's file.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::BrokerSettings;
use super::catalog::{self, Setting};
use super::sources::Values;
use super::unknown::meant_for_broker;
use super::value::{Kind, Value};
use crate::metadata::SettingChanges;
use crate::request::{SettingEntry, SettingSource};
use crate::security::HIDDEN;
use crate::{ErrorCode, Refusal, quoted};

/// `catalog` says what each of these means.
#[derive(Clone, Debug, PartialEq)]
pub struct LiveSettings(BTreeMap<&'static str, Value>);

impl LiveSettings {
    pub(super) fn read(values: &Values) -> Self {
        Self(catalog::live().filter_map(|it| Some((it.name, values.get(it)?))).collect())
    }

    pub(super) fn get(&self, setting: &Setting) -> Option<&Value> {
        self.0.get(setting.name)
    }

    fn flag(&self, setting: &Setting) -> bool {
        self.get(setting) == Some(&Value::Flag(true))
    }

    /// `None` for -1 too.
    fn optional_count(&self, setting: &Setting) -> Option<u64> {
        self.get(setting)?.number()?.try_into().ok()
    }

    fn count(&self, setting: &Setting) -> u64 {
        self.optional_count(setting).expect("the setting is a count with a default")
    }

    pub fn auto_creates_topics(&self) -> bool {
        self.flag(catalog::AUTO_CREATE_TOPICS)
    }

    pub(crate) fn deletes_topics(&self) -> bool {
        self.flag(catalog::DELETE_TOPICS)
    }

    pub(crate) fn default_partitions(&self) -> usize {
        self.count(catalog::PARTITIONS) as usize
    }

    pub(crate) fn default_factor(&self) -> Option<usize> {
        self.optional_count(catalog::REPLICATION_FACTOR).map(|factor| factor as usize)
    }

    /// `None` while paused, too.
    pub(crate) fn replace_after(&self) -> Option<Duration> {
        self.unless_paused(catalog::AUTO_REPLACE)
    }

    /// `None` while paused, too.
    pub(crate) fn balance_after(&self) -> Option<Duration> {
        self.unless_paused(catalog::AUTO_BALANCE)
    }

    fn unless_paused(&self, delay: &Setting) -> Option<Duration> {
        self.optional_count(delay)
            .filter(|_| self.flag(catalog::AUTO_MOVE))
            .map(Duration::from_millis)
    }

    pub fn is_too_full_for_moves(&self, disk_percent: u8) -> bool {
        u64::from(disk_percent) >= self.count(catalog::MAX_DISK_PERCENT)
    }

    pub fn sending_bytes_per_second(&self) -> u64 {
        self.count(catalog::SENDING_RATE)
    }

    pub fn receiving_bytes_per_second(&self) -> u64 {
        self.count(catalog::RECEIVING_RATE)
    }

    pub fn log_dir_bytes_per_second(&self) -> u64 {
        self.count(catalog::LOG_DIRS_RATE)
    }
}

impl BrokerSettings {
    /// These settings, which must be those that the broker started with, under `changes`.
    pub fn under(&self, changes: &SettingChanges) -> Self {
        let mut changed = self.clone();
        let values =
            catalog::live().filter_map(|it| Some((it.name, self.change_of(it, changes)?.0)));
        changed.live.0.extend(values);
        changed
    }

    fn change_of(
        &self,
        setting: &Setting,
        changes: &SettingChanges,
    ) -> Option<(Value, SettingSource)> {
        let scopes = [(Some(self.node_id), SettingSource::Broker), (None, SettingSource::Cluster)];
        scopes.into_iter().find_map(|(scope, source)| {
            Some((setting.kind.parse(changes.get(&scope)?.get(setting.name)?).ok()?, source))
        })
    }

    /// Every setting, as it is in force under `changes`.
    pub fn describe(&self, changes: &SettingChanges) -> Vec<SettingEntry> {
        let describe = |(setting, at_start): (&Setting, &SettingEntry)| {
            let Some((value, source)) = self.change_of(setting, changes) else {
                return at_start.clone();
            };
            SettingEntry { value: Some(value.to_string()), source, ..at_start.clone() }
        };
        catalog::all().zip(&self.at_start).map(describe).collect()
    }
}

pub(super) fn describe_at_start(values: &Values) -> Vec<SettingEntry> {
    let describe = |setting: &Setting| SettingEntry {
        key: setting.name.to_owned(),
        value: values.get(setting).map(|value| match setting.kind {
            Kind::Secret(_) => HIDDEN.to_owned(),
            _ => value.to_string(),
        }),
        source: if values.is_set(setting) { SettingSource::File } else { SettingSource::Default },
        needs_restart: catalog::live().all(|live| live.name != setting.name),
    };
    catalog::all().map(describe).collect()
}

/// Applies `wanted` to the changes of one broker, or of the cluster.
pub(crate) fn change_settings(
    mut changes: BTreeMap<String, String>,
    wanted: &[(String, Option<String>)],
    is_for_one_broker: bool,
) -> Result<BTreeMap<String, String>, Refusal> {
    let mut seen = BTreeSet::new();
    let mut change = |key: &str, text: Option<&str>| {
        let setting = changeable(key, is_for_one_broker)?;
        match text.map(|text| setting.kind.parse(text)) {
            _ if !seen.insert(setting.name) => return Err(format!("{key} is given twice")),
            Some(Ok(value)) => changes.insert(key.to_owned(), value.to_string()),
            Some(Err(problem)) => return Err(format!("{key}: {problem}")),
            None => changes.remove(key),
        };
        Ok(())
    };
    let changed = wanted.iter().try_for_each(|(key, text)| change(key, text.as_deref()));
    changed.map(|()| changes).map_err(|message| Refusal::new(ErrorCode::InvalidConfig, message))
}

fn changeable(key: &str, is_for_one_broker: bool) -> Result<&'static Setting, String> {
    let is_named = |setting: &&Setting| setting.names().any(|(name, _)| name == key);
    match catalog::live().find(is_named) {
        Some(setting) if setting.name != key => {
            Err(format!("{key} is changed by its other name, {}", setting.name))
        }
        Some(_) if is_for_one_broker && !catalog::THROTTLES.iter().any(is_named) => {
            Err(format!("{key} is changed for the whole cluster, and not for one broker"))
        }
        Some(setting) => Ok(setting),
        None if catalog::all().any(|it| is_named(&it)) => {
            Err(format!("{key} needs a restart: change it in each broker's file"))
        }
        None => {
            let hint = meant_for_broker(key).map(|name| format!("; did you mean {name}?"));
            Err(format!("{} is not a setting of a broker{}", quoted(key), hint.unwrap_or_default()))
        }
    }
}
