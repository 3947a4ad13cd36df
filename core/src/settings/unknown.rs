//! Keys that Chiplog does not have: most are listed and passed over, but some must stop the start.

use super::catalog::{self, Setting};
use super::properties::{PEM_MARKER, UNJOINED_PEM};
use super::sources::{SettingsError, Sources, Written, dotted, printable};

const MAX_LISTED_KEYS: usize = 100;
/// Longer than any name, which bounds the cost of comparing.
const MAX_COMPARED_BYTES: usize = 64;

const NO_SECURITY: &str = "Chiplog has no such setting, and a security setting is never ignored: \
    correct it, or remove it to run without it";
const NO_ZOOKEEPER: &str = "Chiplog keeps its own metadata and uses no ZooKeeper: remove it";
const NO_QUORUM: &str = "Chiplog's quorum has no such setting, and a quorum setting is never \
    ignored: remove it";

/// A key that starts with one of these, or misspells it, is refused for the reason beside it.
const REFUSED: &[(&str, &str)] = &[
    ("ssl.", NO_SECURITY),
    ("sasl.", NO_SECURITY),
    ("security.", NO_SECURITY),
    ("listener.name.", NO_SECURITY),
    ("delegation.token.", NO_SECURITY),
    ("principal.builder.class", NO_SECURITY),
    ("connections.max.reauth.ms", NO_SECURITY),
    ("create.topic.policy.class.name", NO_SECURITY),
    ("alter.config.policy.class.name", NO_SECURITY),
    ("zookeeper.", NO_ZOOKEEPER),
    ("controller.quorum.", NO_QUORUM),
];

/// To pass over a misspelling of one of these would be to ignore a security or quorum setting.
const NEVER_MISSPELT: [&Setting; 4] =
    [catalog::VOTERS, catalog::BOOTSTRAP_VOTERS, catalog::PROTOCOL_MAP, catalog::PROCESS_ROLES];

/// What to tell the operator about unknown keys. Values are never shown: they may be passwords.
pub(super) fn review(sources: &Sources) -> Result<Vec<String>, SettingsError> {
    // The lines before it are those of a private key, which must not be listed.
    if let Some(end) = sources.unknown().find(|written| written.key.starts_with(PEM_MARKER)) {
        return Err(end.error(UNJOINED_PEM));
    }
    let mut notices = Vec::new();
    let mut meaningless = Vec::new();
    for (index, written) in sources.unknown().enumerate() {
        let meant = meant_for_broker(&written.key);
        refuse_if_unsafe_to_ignore(written, meant)?;
        match meant {
            _ if index > MAX_LISTED_KEYS => {}
            _ if index == MAX_LISTED_KEYS => meaningless.push("and more".to_owned()),
            Some(name) => {
                notices.push(written.error(format!("ignored; did you mean {name}?")).to_string());
            }
            None => meaningless.push(printable(&written.key)),
        }
    }
    if !meaningless.is_empty() {
        notices.push(format!("these settings mean nothing here: {}", meaningless.join(", ")));
    }
    Ok(notices)
}

fn refuse_if_unsafe_to_ignore(written: &Written, meant: Option<&str>) -> Result<(), SettingsError> {
    // Kafka's own way to turn such a setting off.
    if written.text.trim().is_empty() {
        return Ok(());
    }
    let mut never_misspelt =
        [&NEVER_MISSPELT[..], catalog::TLS, catalog::SASL, catalog::ACCESS].into_iter().flatten();
    if let Some(setting) = never_misspelt.find(|setting| Some(setting.name) == meant) {
        return Err(written.error(format!("no such setting; did you mean {}?", setting.name)));
    }
    let key = dotted(&written.key);
    let refused = REFUSED.iter().find(|(start, _)| {
        key.starts_with(start) || (!start.ends_with('.') && near_miss(&key, [*start]).is_some())
    });
    refused.map_or(Ok(()), |(_, reason)| Err(written.error(reason)))
}

pub(super) fn meant_for_broker(key: &str) -> Option<&'static str> {
    let by_topic_name = catalog::TOPIC.iter().find(|setting| setting.topic_name == Some(key));
    let names = catalog::all().flat_map(Setting::names).map(|(name, _)| name);
    by_topic_name.map(|setting| setting.name).or_else(|| near_miss(key, names))
}

pub(super) fn near_miss(
    key: &str,
    names: impl IntoIterator<Item = &'static str>,
) -> Option<&'static str> {
    if key.len() > MAX_COMPARED_BYTES {
        return None;
    }
    let key = dotted(key);
    let allowed = if key.len() < 8 { 1 } else { 2 };
    names
        .into_iter()
        .filter(|name| name.len().abs_diff(key.len()) <= allowed)
        .map(|name| (strsim::osa_distance(&key, name), name))
        .filter(|(distance, _)| *distance <= allowed)
        .min()
        .map(|(_, name)| name)
}
