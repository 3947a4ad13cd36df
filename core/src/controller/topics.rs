//! Creating, altering, growing and deleting topics.

use std::collections::{BTreeMap, BTreeSet};

use super::placement::Placement;
use crate::group::OFFSETS_TOPIC;
use crate::metadata::{Record, Topic, View};
use crate::request::{CreateTopic, MAX_PARTITIONS_PER_REQUEST};
use crate::settings::{BrokerSettings, InternalTopic, check_topic_key, check_topic_value};
use crate::transaction::TRANSACTIONS_TOPIC;
use crate::{BrokerId, ErrorCode, Refusal, TopicId, quoted};

pub const MAX_TOPIC_PARTITIONS: u32 = 100_000;
/// As many as one request may name.
pub const MAX_CLUSTER_PARTITIONS: usize = MAX_PARTITIONS_PER_REQUEST;

const MAX_NAME_BYTES: usize = 249;
pub(super) const DEFAULT_REPLICATION_FACTOR: usize = 3;
/// Kafka's clients and tools give these a meaning of their own.
const RESERVED_NAMES: [&str; 3] = ["__cluster_metadata", OFFSETS_TOPIC, TRANSACTIONS_TOPIC];

// A partition's directory, `<topic>-<partition>`, must fit in a file name.
const _: () =
    assert!(MAX_NAME_BYTES + 1 + ((MAX_TOPIC_PARTITIONS - 1).ilog10() + 1) as usize <= 255);

/// Kafka's rule, under which no name can leave the log directory.
pub fn check_topic_name(name: &str) -> Result<(), Refusal> {
    let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"._-".contains(&byte);
    if name.len() <= MAX_NAME_BYTES
        && !["", ".", ".."].contains(&name)
        && name.bytes().all(is_allowed)
    {
        return Ok(());
    }
    let message = format!(
        "{} is not a topic name: use 1 to {MAX_NAME_BYTES} ASCII letters, digits, '.', '_' and '-', \
         other than \".\" and \"..\"",
        quoted(name)
    );
    Err(Refusal::new(ErrorCode::InvalidTopic, message))
}

pub fn is_internal(name: &str) -> bool {
    RESERVED_NAMES.contains(&name)
}

/// Only the brokers make, write, trim, grow or delete such a topic.
pub fn check_not_internal(name: &str) -> Result<(), Refusal> {
    let refusal = || {
        Refusal::new(
            ErrorCode::InvalidTopic,
            format!("the name {name} is reserved for the brokers' own use"),
        )
    };
    if is_internal(name) { Err(refusal()) } else { Ok(()) }
}

/// A change of these could drop what a coordinator has stored.
pub(super) fn is_fixed_if_internal(key: &str) -> bool {
    ["cleanup.policy", "flush.messages"].contains(&key)
}

pub(super) fn internal_topic(name: &str, settings: &InternalTopic) -> CreateTopic {
    let configs = [
        ("cleanup.policy", "compact".to_owned()),
        ("flush.messages", "1".to_owned()),
        ("segment.bytes", settings.segment_bytes.to_string()),
    ];
    let min_isr = settings.min_isr.map(|count| ("min.insync.replicas", count.to_string()));
    CreateTopic {
        name: name.to_owned(),
        partitions: Some(settings.partitions),
        replication_factor: settings.replication_factor,
        assignment: Vec::new(),
        configs: configs.into_iter().chain(min_isr).map(|(key, it)| (key.to_owned(), it)).collect(),
    }
}

pub(super) fn create(
    view: &View,
    settings: &BrokerSettings,
    request: &CreateTopic,
    id: TopicId,
) -> Result<Record, Refusal> {
    let CreateTopic { name, assignment, .. } = request;
    check_topic_name(name)?;
    if view.topic_named(name).is_some() {
        let message = format!("topic {name} already exists");
        return Err(Refusal::new(ErrorCode::TopicAlreadyExists, message));
    }
    let changes = request.configs.iter().map(|(key, value)| (key.as_str(), Some(value.as_str())));
    let configs = changed_configs(BTreeMap::new(), changes)?;

    let count = match request.partitions {
        Some(count) => count as usize,
        None if assignment.is_empty() => settings.live.default_partitions(),
        None => assignment.len(),
    };
    let replicas = match (request.replication_factor, assignment.first()) {
        (Some(factor), _) => check_factor(view, "replication factor", factor.into())?,
        (None, Some(first)) => first.len(),
        (None, None) => default_factor(view, settings)?,
    };
    check_counts(view, count, count)?;
    let partitions = Placement::new(view, id).place(count, replicas, assignment)?;
    Ok(Record::CreateTopic(Topic { id, name: name.clone(), configs, partitions }))
}

pub(super) fn alter(
    view: &View,
    name: &str,
    changes: &[(String, Option<String>)],
) -> Result<Record, Refusal> {
    let topic = find(view, name)?;
    let changes = changes.iter().map(|(key, value)| (key.as_str(), value.as_deref()));
    let configs = changed_configs(topic.configs.clone(), changes)?;
    Ok(Record::SetTopicConfigs { topic: topic.id, configs })
}

pub(super) fn grow(
    view: &View,
    name: &str,
    total: u32,
    assignment: &[Vec<BrokerId>],
) -> Result<Record, Refusal> {
    let topic = find(view, name)?;
    let (total, now) = (total as usize, topic.partitions.len());
    if total <= now {
        let message = format!("topic {name} can only grow: ask for more than its {now} partitions");
        return Err(Refusal::new(ErrorCode::InvalidPartitions, message));
    }
    check_counts(view, total, total - now)?;
    let replicas = topic.partitions.first().map_or(1, |partition| partition.target().len());
    check_factor(view, "replication factor", replicas)?;
    let partitions = Placement::new(view, topic.id).place(total - now, replicas, assignment)?;
    Ok(Record::AddPartitions { topic: topic.id, partitions })
}

pub(super) fn delete(
    view: &View,
    settings: &BrokerSettings,
    name: &str,
) -> Result<Record, Refusal> {
    let topic = find(view, name)?;
    if !settings.live.deletes_topics() {
        let message = format!("topic {name} cannot be deleted while delete.topic.enable is false");
        return Err(Refusal::new(ErrorCode::PolicyViolation, message));
    }
    Ok(Record::DeleteTopic(topic.id))
}

pub(super) fn find<'a>(view: &'a View, name: &str) -> Result<&'a Topic, Refusal> {
    view.topic_named(name).map(AsRef::as_ref).ok_or_else(|| {
        let message = format!("topic {} does not exist", quoted(name));
        Refusal::new(ErrorCode::UnknownTopicOrPartition, message)
    })
}

fn changed_configs<'a>(
    mut configs: BTreeMap<String, String>,
    changes: impl Iterator<Item = (&'a str, Option<&'a str>)>,
) -> Result<BTreeMap<String, String>, Refusal> {
    let mut seen = BTreeSet::new();
    for (key, value) in changes {
        check_topic_key(key)?;
        if !seen.insert(key) {
            return Err(Refusal::new(ErrorCode::InvalidConfig, format!("{key} is given twice")));
        }
        match value {
            Some(value) => configs.insert(key.to_owned(), check_topic_value(key, value)?),
            None => configs.remove(key),
        };
    }
    Ok(configs)
}

fn check_counts(view: &View, topic_total: usize, added: usize) -> Result<(), Refusal> {
    let refuse = |message| Err(Refusal::new(ErrorCode::InvalidPartitions, message));
    if !(1..=MAX_TOPIC_PARTITIONS as usize).contains(&topic_total) {
        return refuse(format!(
            "a topic has 1 to {MAX_TOPIC_PARTITIONS} partitions, not {topic_total}"
        ));
    }
    let existing = view.partitions().count();
    if existing + added > MAX_CLUSTER_PARTITIONS {
        return refuse(format!(
            "the cluster has {existing} partitions, and {added} more would pass its limit of \
             {MAX_CLUSTER_PARTITIONS}"
        ));
    }
    Ok(())
}

fn default_factor(view: &View, settings: &BrokerSettings) -> Result<usize, Refusal> {
    let factor = match settings.live.default_factor() {
        Some(factor) => factor,
        None => {
            DEFAULT_REPLICATION_FACTOR.min(view.staying_brokers().count().max(settings.voter_count))
        }
    };
    let (registered, listed) = (view.brokers.len(), settings.voter_count);
    if registered < factor && factor <= listed {
        let message = format!(
            "a topic gets {factor} replicas, and only {registered} of the {listed} listed voters \
             have registered yet: start the others and try again"
        );
        return Err(Refusal::new(ErrorCode::LeaderNotAvailable, message));
    }
    check_factor(view, "default.replication.factor", factor)
}

pub(super) fn check_factor(view: &View, called: &str, factor: usize) -> Result<usize, Refusal> {
    let brokers = view.staying_brokers().count();
    let message = match factor {
        0 => format!("{called} must be at least 1"),
        _ if factor > brokers => {
            format!("{called} {factor} is more than the number of brokers, which is {brokers}")
        }
        _ => return Ok(factor),
    };
    Err(Refusal::new(ErrorCode::InvalidReplicationFactor, message))
}
