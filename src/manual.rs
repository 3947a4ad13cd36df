//! `chiplog completions`, and the manual pages. Both come from the commands' own definitions.

use std::io::{self, Write};
use std::path::Path;

use clap::CommandFactory;
use clap_complete::Shell;

use crate::Cli;
use crate::failure::Failure;

pub(crate) fn print_completions(shell: Shell) -> Result<(), Failure> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "chiplog", &mut script);
    Ok(io::stdout().write_all(&script)?)
}

pub(crate) fn write_pages(directory: &Path) -> Result<(), Failure> {
    Ok(clap_mangen::generate_to(Cli::command(), directory)?)
}
