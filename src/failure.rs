use std::error::Error;
use std::fmt::Display;
use std::io;
use std::process::ExitCode;

use crate::output;

/// Why a command ended early. Any error converts to one with `?`.
#[derive(Debug)]
pub(crate) enum Failure {
    Failed(String),
    Usage(String),
    /// Whoever read standard output has had enough.
    OutputClosed,
}

impl Failure {
    pub(crate) fn new(cause: impl Display) -> Self {
        Self::Failed(cause.to_string())
    }

    pub(crate) fn usage(cause: impl Display) -> Self {
        Self::Usage(cause.to_string())
    }

    /// Prints the one line, and gives the exit status.
    pub(crate) fn report(self) -> ExitCode {
        let (message, status) = match self {
            Self::Failed(message) => (message, 1),
            Self::Usage(message) => (message, 2),
            Self::OutputClosed => return ExitCode::SUCCESS,
        };
        output::note(format_args!("error: {message}"));
        ExitCode::from(status)
    }
}

impl<E: Error + 'static> From<E> for Failure {
    fn from(error: E) -> Self {
        // Errors of sockets arrive wrapped in a crate's own type, so a bare one is from our output.
        match (&error as &dyn Error).downcast_ref::<io::Error>() {
            Some(error) if error.kind() == io::ErrorKind::BrokenPipe => Self::OutputClosed,
            _ => Self::new(error),
        }
    }
}
