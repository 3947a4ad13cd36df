//! Standard input as lines of bytes, read on a thread of its own.

use std::io::{self, BufRead, BufReader, Read};
use std::thread;

use tokio::sync::mpsc;

const READ_BYTES: usize = 256 << 10;

/// One or more whole lines, each with its LF.
pub(crate) struct Lines(Vec<u8>);

impl Lines {
    pub(crate) fn iter(&self) -> impl Iterator<Item = &[u8]> {
        self.0[..self.0.len() - 1].split(|byte| *byte == b'\n')
    }
}

pub(crate) enum InputError {
    LineTooLong,
    Io(io::Error),
}

/// Hands lines over as soon as they are whole. It ends after an error.
pub(crate) fn from_stdin(max_line_bytes: usize) -> mpsc::Receiver<Result<Lines, InputError>> {
    let (sender, receiver) = mpsc::channel(2);
    thread::spawn(move || {
        let mut input = BufReader::with_capacity(READ_BYTES, io::stdin());
        while let Some(lines) = read(&mut input, max_line_bytes).transpose() {
            let is_last = lines.is_err();
            if sender.blocking_send(lines).is_err() || is_last {
                break;
            }
        }
    });
    receiver
}

/// Waits for one line, and adds those that are there without waiting.
fn read(
    input: &mut BufReader<impl Read>,
    max_line_bytes: usize,
) -> Result<Option<Lines>, InputError> {
    let mut lines = Vec::new();
    input.take(max_line_bytes as u64 + 1).read_until(b'\n', &mut lines).map_err(InputError::Io)?;
    match lines.last() {
        None => return Ok(None),
        Some(b'\n') => {}
        Some(_) if lines.len() > max_line_bytes => return Err(InputError::LineTooLong),
        Some(_) => lines.push(b'\n'),
    }
    let whole_bytes = input.buffer().iter().rposition(|byte| *byte == b'\n').map_or(0, |at| at + 1);
    lines.extend_from_slice(&input.buffer()[..whole_bytes]);
    input.consume(whole_bytes);
    Ok(Some(Lines(lines)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lines_are_the_same_however_the_input_is_cut() {
        for buffer_bytes in 1..20 {
            let mut input = BufReader::with_capacity(buffer_bytes, &b"\na\r\n\n\xff\xfe\nlast"[..]);
            let mut all = Vec::new();
            while let Ok(Some(lines)) = read(&mut input, 4) {
                all.extend(lines.iter().map(<[u8]>::to_vec));
            }
            assert_eq!(all, [&b""[..], b"a\r", b"", b"\xff\xfe", b"last"]);
        }
    }

    #[test]
    fn an_endless_line_is_refused_at_the_limit() {
        let mut input = BufReader::new(io::repeat(b'x'));
        assert!(matches!(read(&mut input, 1000), Err(InputError::LineTooLong)));
    }
}
