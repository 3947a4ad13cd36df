//! Java properties files, as Kafka's brokers and clients read them.

/// A key that begins like this is a line of a value that was pasted as it is.
pub const PEM_MARKER: &str = "-----";
pub const UNJOINED_PEM: &str = "end each line of PEM text but the last with a backslash";

const BLANKS: [char; 3] = [' ', '\t', '\x0c'];

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    pub key: String,
    /// Without blanks at either end, which Kafka drops too.
    pub value: String,
    /// Where the entry starts, from 1.
    pub line: usize,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("line {line}: {problem}")]
pub struct SyntaxError {
    pub line: usize,
    pub problem: &'static str,
}

/// A file's bytes as text for [`parse`].
pub fn decode(bytes: &[u8]) -> Result<&str, SyntaxError> {
    let valid = bytes.utf8_chunks().next().map_or("", |chunk| chunk.valid());
    // UTF-16 of plain ASCII is valid UTF-8, but for being half NULs.
    let text = valid.split('\0').next().unwrap_or_default();
    if text.len() == bytes.len() {
        return Ok(text);
    }
    Err(SyntaxError {
        line: lines(text).count(),
        problem: "this is not UTF-8 text (UTF-16 or Latin-1, perhaps): save the file as UTF-8",
    })
}

/// Every entry, in order. Where a key repeats, the last one counts.
pub fn parse(text: &str) -> Result<Vec<Entry>, SyntaxError> {
    // A file joined from several may have a byte order mark at the start of any line.
    let mut lines =
        lines(text).map(|line| line.trim_start_matches('\u{feff}').trim_matches(BLANKS)).zip(1..);
    let mut entries = Vec::new();
    while let Some((mut part, line)) = lines.next() {
        if part.is_empty() || part.starts_with(['#', '!']) {
            continue;
        }
        let mut joined = String::new();
        while let Some(start) = without_continuation(part) {
            joined.push_str(start);
            part = lines.next().map_or("", |(next, _)| next);
        }
        joined.push_str(part);
        let (key, value) = split(&joined);
        let unescape = |text| unescape(text).map_err(|problem| SyntaxError { line, problem });
        let value = unescape(value)?.trim_matches(BLANKS).to_owned();
        entries.push(Entry { key: unescape(key)?, value, line });
    }
    Ok(entries)
}

fn lines(text: &str) -> impl Iterator<Item = &str> {
    text.split("\r\n").flat_map(|part| part.split(['\r', '\n']))
}

fn without_continuation(line: &str) -> Option<&str> {
    let backslashes = line.bytes().rev().take_while(|byte| *byte == b'\\').count();
    line.strip_suffix('\\').filter(|_| backslashes % 2 == 1)
}

fn split(line: &str) -> (&str, &str) {
    let mut escaped = false;
    let key_end = line.find(|c: char| {
        let ends_key = !escaped && (c == '=' || c == ':' || BLANKS.contains(&c));
        escaped = !escaped && c == '\\';
        ends_key
    });
    let (key, rest) = line.split_at(key_end.unwrap_or(line.len()));
    let rest = rest.trim_start_matches(BLANKS);
    (key, rest.strip_prefix(['=', ':']).unwrap_or(rest))
}

fn unescape(text: &str) -> Result<String, &'static str> {
    // `\u` names UTF-16 units, so one character may take two escapes.
    let mut units = Vec::with_capacity(text.len());
    let mut chars = text.chars();
    while let Some(mut c) = chars.next() {
        if c == '\\' {
            c = match chars.next() {
                Some('t') => '\t',
                Some('n') => '\n',
                Some('r') => '\r',
                Some('f') => '\x0c',
                Some('u') => {
                    let unit =
                        (0..4).try_fold(0, |sum, _| Some(sum * 16 + chars.next()?.to_digit(16)?));
                    units.push(unit.ok_or(r"\u needs four hex digits (a backslash is \\)")? as u16);
                    continue;
                }
                Some(other) => other,
                None => break,
            };
        }
        units.extend_from_slice(c.encode_utf16(&mut [0; 2]));
    }
    String::from_utf16(&units).map_err(|_| r"a \u escape names only half of a character")
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn pairs(text: &str) -> Vec<String> {
        parse(text).unwrap().iter().map(|e| format!("{}:{}|{}", e.line, e.key, e.value)).collect()
    }

    #[test]
    fn every_spelling_of_a_file_reads_alike() {
        for text in [
            "a=1\nb.c=x y",
            "a=1\r\nb.c=x y\r\n",
            "a=1\rb.c=x y\r",
            "\u{feff}a: 1\nb.c : x y\n\n",
            "  a   1 \t\n\tb.c = x y  \n",
            "a=1\nb.c=x \\\n    y\n",
            "a=1\nb.\\ \r\n  c=x\\ \\u0079\\",
        ] {
            assert_eq!(pairs(text), ["1:a|1", "2:b.c|x y"], "{text:?}");
        }
    }

    #[test]
    fn comments_do_not_continue_and_lines_are_counted_through_continuations() {
        let text = "# one \\\na=1,\\\n  #2\n ! two\n\nb=C:\\\\\na=\nflag";
        assert_eq!(pairs(text), ["2:a|1,#2", "6:b|C:\\", "7:a|", "8:flag|"]);
    }

    #[test]
    fn escapes_work_in_keys_and_values() {
        assert_eq!(pairs(r"a\=b\:c==é\t\ud83e\udd80"), ["1:a=b:c|=é\t🦀"]);
        assert_eq!(parse("a=1\nb=c:\\users").unwrap_err().line, 2);
        assert_eq!(parse(r"a=\ud83e").unwrap_err().line, 1);
    }

    #[test]
    fn other_encodings_are_refused_with_the_line() {
        assert_eq!(decode("a=é".as_bytes()), Ok("a=é"));
        assert_eq!(decode(b""), Ok(""));
        for (bytes, line) in [(&b"\xff\xfea\0"[..], 1), (b"a\0=\0", 1), (b"a=1\r\nb=\xe9", 2)] {
            let error = decode(bytes).unwrap_err();
            assert!(error.line == line && error.problem.contains("UTF-16"), "{error}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn line_endings_never_change_the_outcome(text in "[a=: \\\\u0d8é#\n]{0,40}") {
            prop_assert_eq!(parse(&text), parse(&text.replace('\n', "\r\n")));
            prop_assert_eq!(parse(&text), parse(&text.replace('\n', "\r")));
        }
    }
}
