use std::io;
use std::path::{Path, PathBuf};

use chiplog_core::metadata::Address;
use chiplog_core::settings::SettingsError;

/// Why a broker cannot start or go on: one line, with the fix where there is one.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Settings(#[from] SettingsError),
    #[error(transparent)]
    Storage(#[from] chiplog_storage::Error),
    #[error("cannot {action} {path:?}: {cause}")]
    Io { action: &'static str, path: PathBuf, cause: io::Error },
    #[error("log directory {path:?} {problem}")]
    Directory { path: PathBuf, problem: String },
    #[error("{path:?} cannot be read at offset {offset}: {problem}")]
    Unreadable { path: PathBuf, offset: u64, problem: String },
    /// The machine cannot give what the settings ask for.
    #[error("{0}")]
    Host(String),
    #[error("cannot listen on {address}: {problem}")]
    Bind { address: Address, problem: String },
    #[error("cannot start the {name} thread: {cause}")]
    Thread { name: &'static str, cause: io::Error },
    #[error("the metadata cannot be changed: {0}")]
    Control(String),
    /// The cluster does not take this node, or no longer does.
    #[error("{0}")]
    Quorum(String),
    #[error("stopped before the start was complete")]
    Interrupted,
}

pub(crate) trait IoContext<T> {
    fn doing(self, action: &'static str, path: &Path) -> Result<T, Error>;
}

impl<T, E: Into<io::Error>> IoContext<T> for Result<T, E> {
    fn doing(self, action: &'static str, path: &Path) -> Result<T, Error> {
        self.map_err(|cause| Error::Io { action, path: path.to_owned(), cause: cause.into() })
    }
}
