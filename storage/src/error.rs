use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use chiplog_core::{ErrorCode, Offset, Refusal};

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot {action} {path:?}: {cause}")]
    Io { action: &'static str, path: PathBuf, cause: Arc<io::Error> },
    #[error("the disk that holds {path:?} is full: writes resume once there is room")]
    DiskFull { path: PathBuf },
    #[error("{path:?} is damaged at byte {position}: {what}")]
    Damaged { path: PathBuf, position: u64, what: String },
    #[error("{path:?} has format version {version}, which needs a later release")]
    UnknownVersion { path: PathBuf, version: u16 },
    #[error("offset {offset} is outside the partition, which runs from {start} to {end}")]
    OutOfRange { offset: Offset, start: Offset, end: Offset },
    #[error("the partition has been deleted")]
    Removed,
    #[error("the partition was being cut at that moment")]
    Changed,
    #[error("the broker is stopping")]
    Closed,
}

impl Error {
    pub(crate) fn damaged(path: &Path, position: u64, what: impl ToString) -> Self {
        Self::Damaged { path: path.to_owned(), position, what: what.to_string() }
    }

    /// Whether it is damage to a journal or manifest, of which what came before can be kept.
    pub fn is_salvageable(&self) -> bool {
        let is_of_lane = |extension| extension == "journal" || extension == "manifest";
        matches!(self, Self::Damaged { path, .. } if path.extension().is_some_and(is_of_lane))
    }

    /// Whether the call may be tried again. Any other failure to write is final.
    pub(crate) fn is_passing(&self) -> bool {
        match self {
            Self::DiskFull { .. } => true,
            Self::Io { cause, .. } => {
                matches!(cause.raw_os_error(), Some(libc::EMFILE | libc::ENFILE))
            }
            _ => false,
        }
    }

    /// Whether the device or the file system says that these very bytes are bad.
    pub(crate) fn is_unreadable(&self) -> bool {
        const BAD_BYTES: [i32; 4] = [libc::EIO, libc::EBADMSG, libc::EUCLEAN, libc::ENODATA];

        let is_bad = |errno| BAD_BYTES.contains(&errno);
        matches!(self, Self::Io { cause, .. } if cause.raw_os_error().is_some_and(is_bad))
    }

    /// For a file that should be there, and was only read.
    pub(crate) fn is_damage(&self) -> bool {
        matches!(self, Self::Damaged { .. }) || self.is_not_found() || self.is_unreadable()
    }

    pub(crate) fn is_not_found(&self) -> bool {
        matches!(self, Self::Io { cause, .. } if cause.kind() == io::ErrorKind::NotFound)
    }
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        let code = match error {
            Error::DiskFull { .. } => ErrorCode::DiskFull,
            Error::OutOfRange { .. } => ErrorCode::OffsetOutOfRange,
            Error::Removed => ErrorCode::UnknownTopicId,
            Error::Changed | Error::Closed => ErrorCode::NotLeaderOrFollower,
            Error::Damaged { .. } => ErrorCode::CorruptMessage,
            Error::Io { .. } | Error::UnknownVersion { .. } => ErrorCode::StorageError,
        };
        Self::new(code, error.to_string())
    }
}

pub(crate) trait Context<T> {
    /// Names the failed call, and tells a full disk apart.
    fn doing(self, action: &'static str, path: &Path) -> Result<T>;

    /// For a call that syncs. The kernel reports such a failure once and then forgets the data,
    /// so even "no space" is final here.
    fn syncing(self, path: &Path) -> Result<T>;
}

impl<T> Context<T> for io::Result<T> {
    fn doing(self, action: &'static str, path: &Path) -> Result<T> {
        self.map_err(|cause| match cause.kind() {
            io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => {
                Error::DiskFull { path: path.to_owned() }
            }
            _ => Error::Io { action, path: path.to_owned(), cause: Arc::new(cause) },
        })
    }

    fn syncing(self, path: &Path) -> Result<T> {
        self.map_err(|cause| Error::Io { action: "sync", path: path.into(), cause: cause.into() })
    }
}
