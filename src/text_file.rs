//! Small text files that a command line names.

use std::fmt::Display;
use std::fs::File;
use std::io::Read;
use std::path::Path;

use chiplog_core::settings::properties;

use crate::failure::Failure;

const MAX_FILE_BYTES: usize = 1 << 20;

pub(crate) fn read_text(path: &Path) -> Result<String, Failure> {
    let mut bytes = Vec::new();
    let read = File::open(path)
        .and_then(|file| file.take(MAX_FILE_BYTES as u64 + 1).read_to_end(&mut bytes));
    if read.map_err(|error| in_file(path, error))? > MAX_FILE_BYTES {
        return Err(in_file(path, "the file may have 1 MiB at most"));
    }
    let text = properties::decode(&bytes).map_err(|error| in_file(path, error))?;
    Ok(text.trim_start_matches('\u{feff}').to_owned())
}

pub(crate) fn in_file(path: &Path, problem: impl Display) -> Failure {
    Failure::usage(format_args!("{}: {problem}", path.display()))
}
