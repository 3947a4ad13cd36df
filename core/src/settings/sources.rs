//! Where values were written, and which one counts.

use std::collections::BTreeMap;
use std::fmt;

use super::catalog::{self, Setting};
use super::properties;
use super::value::{Kind, Value};
use crate::quoted;

const VARIABLE_PREFIX: &str = "CHIPLOG_";
/// These belong to the command line, not to a broker.
const OTHER_VARIABLES: [&str; 2] = ["CHIPLOG_BOOTSTRAP", "CHIPLOG_LOG"];

/// One line that names the place, the key and the fix.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct SettingsError(String);

#[derive(Clone, Debug)]
enum Origin {
    File { name: String, line: usize },
    Variable(String),
    Override,
}

impl Origin {
    fn precedence(&self) -> u8 {
        match self {
            Self::File { .. } => 0,
            Self::Variable(_) => 1,
            Self::Override => 2,
        }
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::File { name, line } => write!(f, "{name}, line {line}"),
            Self::Variable(name) => write!(f, "variable {name}"),
            Self::Override => f.write_str("--override"),
        }
    }
}

/// A value as it was written.
#[derive(Clone, Debug)]
pub(super) struct Written {
    pub key: String,
    pub text: String,
    origin: Origin,
}

impl Written {
    pub(super) fn error(&self, problem: impl fmt::Display) -> SettingsError {
        SettingsError(format!("{}: {}: {problem}", self.origin, printable(&self.key)))
    }
}

/// Everything that a broker was told. The order of adding does not change which source wins.
#[derive(Clone, Debug, Default)]
pub struct Sources {
    written: BTreeMap<String, Written>,
    pub(super) notices: Vec<String>,
}

impl Sources {
    pub fn add_file(&mut self, name: &str, contents: &[u8]) -> Result<(), SettingsError> {
        let name = printable(name);
        let entries = properties::decode(contents)
            .and_then(properties::parse)
            .map_err(|error| SettingsError(format!("{name}, {error}")))?;
        if entries.is_empty() {
            self.notices.push(format!("{name} has no settings in it"));
        }
        for entry in entries {
            self.add(entry.key, entry.value, Origin::File { name: name.clone(), line: entry.line });
        }
        Ok(())
    }

    /// Whether [`Self::add_variable`] reads the environment variable `name`.
    pub fn reads_variable(name: &str) -> bool {
        name.starts_with(VARIABLE_PREFIX) && !OTHER_VARIABLES.contains(&name)
    }

    pub fn add_variable(&mut self, name: &str, value: &str) {
        if Self::reads_variable(name) {
            let key = name[VARIABLE_PREFIX.len()..].to_ascii_lowercase().replace('_', ".");
            self.add(key, value.to_owned(), Origin::Variable(printable(name)));
        }
    }

    pub fn add_override(&mut self, pair: &str) -> Result<(), SettingsError> {
        let (key, value) = pair
            .split_once('=')
            .ok_or_else(|| SettingsError(format!("--override {}: use KEY=VALUE", quoted(pair))))?;
        self.add(key.trim().to_owned(), value.to_owned(), Origin::Override);
        Ok(())
    }

    fn add(&mut self, key: String, text: String, origin: Origin) {
        let new = Written { key: key.clone(), text, origin };
        match self.written.get(&key) {
            Some(old) if old.origin.precedence() > new.origin.precedence() => return,
            Some(Written { origin: Origin::File { line, .. }, text, .. })
                if new.origin.precedence() == 0 && *text != new.text && is_known(&key) =>
            {
                self.notices.push(new.error(format!("replaces the value on line {line}")).0);
            }
            _ => {}
        }
        self.written.insert(key, new);
    }

    pub(super) fn unknown(&self) -> impl Iterator<Item = &Written> {
        self.written.values().filter(|written| !is_known(&written.key))
    }

    /// Checks every known setting against its declaration.
    pub(super) fn values(&self) -> Result<Values<'_>, SettingsError> {
        let mut chosen = BTreeMap::new();
        for setting in catalog::all() {
            if let Some(choice) = self.choose(setting)? {
                chosen.insert(setting.name, choice);
            }
        }
        Ok(Values { chosen, sources: self })
    }

    /// The keys that begin with `listener.name.`, each with its scope and setting.
    pub(super) fn for_listeners(
        &self,
    ) -> impl Iterator<Item = (String, &'static Setting, &Written)> {
        self.written.values().filter_map(|written| {
            split_listener_key(&written.key).map(|(scope, setting)| (scope, setting, written))
        })
    }

    fn choose(&self, setting: &Setting) -> Result<Option<(Value, &Written)>, SettingsError> {
        let candidates =
            || setting.names().filter_map(|(name, unit)| Some((self.written.get(name)?, unit)));
        let highest = candidates().map(|(written, _)| written.origin.precedence()).max();
        let mut chosen: Option<(Value, &Written)> = None;
        for (written, unit) in candidates().filter(|(w, _)| Some(w.origin.precedence()) == highest)
        {
            let value = parse_in_unit(setting.kind, written, unit)?;
            match &chosen {
                None => chosen = Some((value, written)),
                Some((id, other)) if setting.name == catalog::NODE_ID.name && *id != value => {
                    return Err(written.error(format!("differs from {}: remove one", other.key)));
                }
                Some(_) => {}
            }
        }
        Ok(chosen)
    }
}

fn parse_in_unit(kind: Kind, written: &Written, unit: i64) -> Result<Value, SettingsError> {
    Ok(match kind.parse(&written.text).map_err(|problem| written.error(problem))? {
        // -1 means never, in any unit.
        Value::Number(number) if number > 0 => Value::Number(number.saturating_mul(unit)),
        value => value,
    })
}

fn is_known(key: &str) -> bool {
    catalog::all().flat_map(Setting::names).any(|(name, _)| name == key)
        || split_listener_key(key).is_some()
}

/// As a variable's name would give it.
pub(super) fn dotted(name: &str) -> String {
    name.to_ascii_lowercase().replace(['_', '-'], ".")
}

fn split_listener_key(key: &str) -> Option<(String, &'static Setting)> {
    let rest = dotted(key.strip_prefix("listener.name.")?);
    let split = |it: &&'static Setting| {
        Some((rest.strip_suffix(it.name)?.strip_suffix('.')?.to_owned(), *it))
    };
    catalog::TLS.iter().chain(catalog::SASL).find_map(split)
}

/// As [`quoted`], but bare where the text is plain.
pub(super) fn printable(text: &str) -> String {
    let quoted = quoted(text);
    if quoted == format!("\"{text}\"") && !text.is_empty() { text.to_owned() } else { quoted }
}

/// The value that counts for each setting, of the type and within the limits that it declares.
pub(super) struct Values<'a> {
    chosen: BTreeMap<&'static str, (Value, &'a Written)>,
    pub(super) sources: &'a Sources,
}

impl Values<'_> {
    /// With what is set under `listener.name.SCOPE.` in place of the general settings.
    pub(super) fn under(&self, scope: &str) -> Result<Self, SettingsError> {
        let mut chosen = self.chosen.clone();
        let mut own =
            Vec::from_iter(self.sources.for_listeners().filter(|(of, ..)| *of == dotted(scope)));
        own.sort_by_key(|(.., written)| written.origin.precedence());
        for (_, setting, written) in own {
            chosen.insert(setting.name, (parse_in_unit(setting.kind, written, 1)?, written));
        }
        Ok(Self { chosen, sources: self.sources })
    }

    /// Whether `under` has given it its value.
    pub(super) fn is_scoped(&self, setting: &Setting) -> bool {
        self.chosen
            .get(setting.name)
            .is_some_and(|(_, written)| written.key.starts_with("listener.name."))
    }

    pub(super) fn is_set(&self, setting: &Setting) -> bool {
        self.chosen.contains_key(setting.name)
    }

    pub(super) fn get(&self, setting: &Setting) -> Option<Value> {
        let chosen = self.chosen.get(setting.name);
        chosen.map(|(value, _)| value.clone()).or_else(|| setting.default_value())
    }

    pub(super) fn flag(&self, setting: &Setting) -> bool {
        self.get(setting) == Some(Value::Flag(true))
    }

    pub(super) fn optional_number(&self, setting: &Setting) -> Option<i64> {
        self.get(setting)?.number()
    }

    pub(super) fn number(&self, setting: &Setting) -> i64 {
        self.optional_number(setting).expect("the setting is a number with a default")
    }

    /// Empty if the setting has no value.
    pub(super) fn text(&self, setting: &Setting) -> String {
        self.get(setting).map(|value| value.text().to_owned()).unwrap_or_default()
    }

    pub(super) fn error(&self, setting: &Setting, problem: impl fmt::Display) -> SettingsError {
        match self.chosen.get(setting.name) {
            Some((_, written)) => written.error(problem),
            None => SettingsError(format!("the default {}: {problem}", setting.name)),
        }
    }
}
