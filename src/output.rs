//! Text for people. Nothing here panics on a closed pipe, as `println!` does.

use std::fmt::Display;
use std::io::{self, Write};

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
