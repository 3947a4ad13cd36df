//! Parsers for the values of flags and client properties.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::time::Duration;

use chiplog_client::{Acks, Position};
use clap::builder::{OsStringValueParser, TypedValueParser};

const TIME_FORMS: &str = "a time such as 2026-01-31T12:00:00Z, @MILLISECONDS or '15m ago'";

pub(crate) fn key_value(text: &str) -> Result<(String, String), &'static str> {
    match text.split_once('=') {
        Some((key, value)) if !key.is_empty() => Ok((key.to_owned(), value.to_owned())),
        _ => Err("write it as KEY=VALUE"),
    }
}

pub(crate) fn acks(text: &str) -> Result<Acks, &'static str> {
    match &*text.to_ascii_lowercase() {
        "0" => Ok(Acks::None),
        "1" => Ok(Acks::Leader),
        "all" | "-1" => Ok(Acks::All),
        _ => Err("give 0, 1 or all"),
    }
}

pub(crate) fn duration(text: &str) -> Result<Duration, &'static str> {
    humantime::parse_duration(text).map_err(|_| "give a number with its unit, such as 5ms or 30s")
}

pub(crate) fn size(text: &str) -> Result<u64, &'static str> {
    let size = text.parse::<bytesize::ByteSize>();
    size.map(|size| size.as_u64()).map_err(|_| "give a size, such as 500MB or 2GiB")
}

/// A bare number is an offset.
pub(crate) fn position(text: &str) -> Result<Position, String> {
    match (&*text.to_ascii_lowercase(), text.parse()) {
        ("start" | "earliest" | "beginning", _) => Ok(Position::Start),
        ("end" | "latest", _) => Ok(Position::End),
        (_, Ok(offset @ 0..)) => Ok(Position::Offset(offset)),
        _ => time(text)
            .map(Position::Time)
            .ok_or(format!("give start, end, an offset, or {TIME_FORMS}")),
    }
}

/// A bare number is milliseconds since 1970.
pub(crate) fn timestamp(text: &str) -> Result<i64, String> {
    let millis = text.parse().ok().filter(|millis| *millis >= 0).or_else(|| time(text));
    millis.ok_or(format!("give milliseconds since 1970, or {TIME_FORMS}"))
}

/// A date and time must name its zone, since a guess would be hours out without a word.
fn time(text: &str) -> Option<i64> {
    let millis = if let Some(millis) = text.strip_prefix('@') {
        millis.parse().ok()?
    } else if let Some(age) = text.strip_suffix("ago") {
        jiff::Timestamp::now().checked_sub(duration(age.trim()).ok()?).ok()?.as_millisecond()
    } else {
        text.parse::<jiff::Timestamp>().ok()?.as_millisecond()
    };
    (millis >= 0).then_some(millis)
}

/// What stands between a key and its value: any bytes, but at least one.
#[derive(Clone, Debug)]
pub(crate) struct Separator(pub(crate) Vec<u8>);

pub(crate) fn separator() -> impl TypedValueParser<Value = Separator> {
    OsStringValueParser::new().try_map(|text: OsString| match &*text.into_vec() {
        [] => Err("a separator cannot be empty"),
        bytes if bytes.contains(&b'\n') => Err("a separator cannot hold a line feed"),
        br"\t" => Ok(Separator(vec![b'\t'])),
        bytes => Ok(Separator(bytes.to_vec())),
    })
}

/// Each partition's brokers, in Kafka's notation: `1:2,2:3`.
#[derive(Clone, Debug)]
pub(crate) struct Assignment(pub(crate) Vec<Vec<i32>>);

pub(crate) fn assignment(text: &str) -> Result<Assignment, &'static str> {
    let replicas = |text: &str| text.split(':').map(|id| id.trim().parse()).collect();
    let partitions: Result<_, _> = text.split(',').map(replicas).collect();
    partitions
        .map(Assignment)
        .map_err(|_| "write node ids as 1:2,2:3, with a comma between partitions")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_position_is_a_word_an_offset_or_a_time_with_its_zone() {
        assert_eq!(position("END"), Ok(Position::End));
        assert_eq!(position("1500"), Ok(Position::Offset(1500)));
        assert_eq!(position("@1500"), Ok(Position::Time(1500)));
        assert_eq!(position("1970-01-01 02:00:01.5+02:00"), Ok(Position::Time(1500)));
        assert!(matches!(position("2h 5m ago"), Ok(Position::Time(_))));
        for unclear in ["-1", "2026-01-31", "2026-01-31T12:00:00", "01/02/2026", "900years ago"] {
            assert!(position(unclear).is_err(), "{unclear}");
        }
    }
}
