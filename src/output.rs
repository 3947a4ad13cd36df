//! Text for people. Nothing here panics on a closed pipe, as `println!` does.

use std::fmt::Display;
use std::io::{self, Write};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::Value;

/// Writes one line to standard error.
pub(crate) fn note(message: impl Display) {
    let _ = writeln!(io::stderr(), "{}", printable(&message.to_string()));
}

/// Escapes control characters, so that a name or a broker's message cannot drive the terminal.
pub(crate) fn printable(text: &str) -> String {
    let mut printable = String::with_capacity(text.len());
    for character in text.chars() {
        if character.is_control() {
            printable.extend(character.escape_default());
        } else {
            printable.push(character);
        }
    }
    printable
}

/// Writes one line to standard output.
pub(crate) fn line(text: impl Display) -> io::Result<()> {
    writeln!(io::stdout(), "{text}")
}

/// Writes rows to standard output, in columns as wide as their widest cell.
pub(crate) fn table<const COLUMNS: usize>(
    heading: [&str; COLUMNS],
    rows: impl IntoIterator<Item = [String; COLUMNS]>,
) -> io::Result<()> {
    let rows = rows.into_iter().map(|row| row.map(|cell| printable(&cell)));
    let rows: Vec<_> = [heading.map(str::to_owned)].into_iter().chain(rows).collect();
    let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max();
    let widths: [usize; COLUMNS] = std::array::from_fn(|column| width(column).unwrap_or(0));
    let mut out = io::BufWriter::new(io::stdout().lock());
    for row in &rows {
        let cells = row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}  "));
        writeln!(out, "{}", cells.collect::<String>().trim_end())?;
    }
    out.flush()
}

/// Writes JSON objects as a table. Each column is a heading and the field that goes under it.
pub(crate) fn fields<const COLUMNS: usize>(
    columns: [(&str, &str); COLUMNS],
    rows: impl IntoIterator<Item = Value>,
) -> io::Result<()> {
    let cells = |row: Value| columns.map(|(_, field)| cell(&row[field]));
    table(columns.map(|(heading, _)| heading), rows.into_iter().map(cells))
}

/// Writes what a command did to the topic or group of this name.
pub(crate) fn outcome(name: &str, outcome: &str, json: bool) -> io::Result<()> {
    if json {
        return line(serde_json::json!({ "name": name, "result": outcome }));
    }
    line(format_args!("{}: {outcome}", printable(name)))
}

/// A JSON value as a table shows it, with a dash for none.
pub(crate) fn cell(value: &Value) -> String {
    match value {
        Value::Array(ids) if !ids.is_empty() => ids.iter().map(cell).collect::<Vec<_>>().join(","),
        Value::Number(number) => number.to_string(),
        Value::String(text) => text.clone(),
        Value::Bool(holds) => if *holds { "yes" } else { "no" }.to_owned(),
        _ => "-".to_owned(),
    }
}

/// Text is a string, and other bytes are an object, so that neither can pass for the other.
pub(crate) fn json_bytes(bytes: Option<&[u8]>) -> Value {
    bytes.map_or(Value::Null, |bytes| match str::from_utf8(bytes) {
        Ok(text) => text.into(),
        Err(_) => serde_json::json!({ "base64": STANDARD.encode(bytes) }),
    })
}
