/// Longer than any valid topic name, and short enough for one line of a log.
const MAX_QUOTED_CHARS: usize = 256;

/// A user's text for a message: in quotes, with control characters escaped, and of bounded length.
pub fn quoted(text: &str) -> String {
    match text.char_indices().nth(MAX_QUOTED_CHARS) {
        Some((end, _)) => format!("{:?}...", &text[..end]),
        None => format!("{text:?}"),
    }
}
