//! The types of settings, and the one place where text becomes a value.

use std::fmt;

use crate::quoted;

const MAX_TEXT_BYTES: usize = 64 * 1024;

#[derive(Clone, Copy, Debug)]
pub(super) enum Kind {
    Flag,
    Number {
        min: i64,
        max: i64,
    },
    /// From 0 to 1.
    Ratio,
    Choice(&'static [&'static str]),
    /// Any of them, in any order, with commas between.
    Choices(&'static [&'static str]),
    /// Whoever reads it checks it further. The string shows its form.
    Text(&'static str),
    /// The same, and nothing ever shows it.
    Secret(&'static str),
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Value {
    Flag(bool),
    Number(i64),
    Text(String),
}

impl Kind {
    pub(super) fn parse(self, text: &str) -> Result<Value, String> {
        let text = text.trim();
        if text.len() > MAX_TEXT_BYTES {
            return Err(format!("the value is longer than {MAX_TEXT_BYTES} bytes"));
        }
        // Either would otherwise become part of a path or a name.
        let is_checked = !matches!(self, Self::Secret(_));
        if is_checked && (text.contains(" #") || text.contains("\t#")) {
            return Err(format!("{} has a comment in it: give that its own line", quoted(text)));
        }
        if is_checked && text.starts_with(['"', '\'', '“', '‘']) {
            return Err(format!("{} is in quotes: remove them", quoted(text)));
        }
        let value = match self {
            Self::Flag => text.to_ascii_lowercase().parse().ok().map(Value::Flag),
            Self::Number { min, max } => {
                text.parse().ok().filter(|number| (min..=max).contains(number)).map(Value::Number)
            }
            Self::Ratio => {
                let ratio = text.parse::<f32>().ok().filter(|ratio| (0.0..=1.0).contains(ratio));
                ratio.map(|ratio| Value::Text(ratio.to_string()))
            }
            Self::Choice(choices) => choices
                .iter()
                .find(|choice| choice.eq_ignore_ascii_case(text))
                .map(|choice| Value::Text((*choice).to_owned())),
            Self::Choices(choices) => {
                let is_named = |choice: &&str| items(text).any(|i| choice.eq_ignore_ascii_case(i));
                let is_known = |item| choices.iter().any(|c| c.eq_ignore_ascii_case(item));
                let named: Vec<_> = choices.iter().copied().filter(is_named).collect();
                items(text).all(is_known).then(|| Value::Text(named.join(",")))
            }
            Self::Text(_) if text.contains(char::is_control) => None,
            Self::Text(_) | Self::Secret(_) => Some(Value::Text(text.to_owned())),
        };
        value.ok_or_else(|| match self {
            Self::Choice(_) => format!("{} is not supported: use {self}", quoted(text)),
            _ => format!("{} is not valid: use {self}", quoted(text)),
        })
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Flag => f.write_str("true or false"),
            Self::Number { min, max: i64::MAX } => write!(f, "a whole number from {min}"),
            Self::Number { min, max } => write!(f, "a whole number from {min} to {max}"),
            Self::Ratio => f.write_str("a number from 0 to 1"),
            Self::Choice(choices) => f.write_str(&choices.join(" or ")),
            Self::Choices(choices) => write!(f, "a list of any of {}", choices.join(" and ")),
            Self::Text(form) | Self::Secret(form) => f.write_str(form),
        }
    }
}

impl Value {
    pub(super) fn number(&self) -> Option<i64> {
        match self {
            Self::Number(number) => Some(*number),
            _ => None,
        }
    }

    pub(super) fn text(&self) -> &str {
        match self {
            Self::Text(text) => text,
            _ => "",
        }
    }
}

impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Flag(flag) => flag.fmt(f),
            Self::Number(number) => number.fmt(f),
            Self::Text(text) => text.fmt(f),
        }
    }
}

/// The items of a comma-separated list.
pub(super) fn items(list: &str) -> impl Iterator<Item = &str> {
    list.split(',').map(str::trim).filter(|item| !item.is_empty())
}
