//! The one file that holds Raft's state: a snapshot, and whatever has happened since. All calls block.
//!
//! Zeros are written ahead of the log, so that an append needs nothing from a full disk. A new
//! snapshot starts a new file, which replaces this one whole: the log is never trimmed without it.

use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use chiplog_core::{ErrorCode, Refusal};
use rustix::fs::{Advice, fadvise};

use super::frame::{self, BLOCK_BYTES, Salt};
use crate::directories::durable;
use crate::error::{Error, IoContext};
use crate::host;

/// Room that only deletions and restarts may use: about a thousand of them.
pub(in crate::control) const RESERVE_BYTES: usize = 4 << 20;
const GROWTH_BYTES: usize = 256 << 10;
/// A snapshot is due once the log after it is this long, and as long as the snapshot.
const SNAPSHOT_AFTER_BYTES: usize = 4 << 20;

#[derive(Debug, thiserror::Error)]
pub(in crate::control) enum WriteError {
    /// Nothing was stored, and the file can still be used.
    #[error("{0}")]
    NoRoom(String),
    /// What is on the disk is unknown, so every later write fails too.
    #[error("{0}")]
    Failed(String),
}

impl From<WriteError> for Refusal {
    fn from(error: WriteError) -> Self {
        match error {
            WriteError::NoRoom(cause) => {
                Self::new(ErrorCode::DiskFull, format!("{cause}: free some space and try again"))
            }
            WriteError::Failed(cause) => Self::new(ErrorCode::StorageError, cause),
        }
    }
}

#[derive(Debug)]
pub(super) struct LogFile {
    path: PathBuf,
    /// `None` until the first `replace`.
    open: Option<OpenFile>,
    failure: Option<String>,
    snapshot_due_at: usize,
    #[cfg(test)]
    pub faults: Faults,
}

#[cfg(test)]
#[derive(Clone, Copy, Debug, Default)]
pub(in crate::control) struct Faults {
    pub disk_full: bool,
    pub sync_fails: bool,
}

#[derive(Debug)]
struct OpenFile {
    file: File,
    salt: Salt,
    end: usize,
    length: usize,
}

impl LogFile {
    /// Hands each frame's body to `replay`. Writes nothing, and there need be no file yet.
    pub(super) fn open(
        directory: &Path,
        mut replay: impl FnMut(&[u8]) -> Result<(), String>,
    ) -> Result<Self, Error> {
        let path = directory.join("log");
        let mut log = Self {
            path: path.clone(),
            open: None,
            failure: None,
            snapshot_due_at: usize::MAX,
            #[cfg(test)]
            faults: Faults::default(),
        };
        let file = match File::options().read(true).write(true).open(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(log),
            file => file.doing("open", &path)?,
        };
        let bytes = read_durable(&file, &path).doing("read", &path)?;
        let unreadable = |(offset, problem): frame::Damage| Error::Unreadable {
            path: path.clone(),
            offset: offset as u64,
            problem,
        };
        let frames = frame::read(&bytes).map_err(unreadable)?;
        for (position, body) in &frames.bodies {
            replay(body).map_err(|problem| unreadable((*position, problem)))?;
        }
        if frames.torn {
            tracing::warn!(
                "{path:?}: dropping a write that did not finish, at offset {}",
                frames.end
            );
        }
        log.snapshot_due_at = snapshot_due_at(frames.bodies[0].1.len());
        log.open = Some(OpenFile { file, salt: frames.salt, end: frames.end, length: bytes.len() });
        Ok(log)
    }

    pub(super) fn exists(&self) -> bool {
        self.open.is_some()
    }

    /// True once each time that the log has grown enough.
    pub(super) fn take_snapshot_due(&mut self) -> bool {
        let end = self.open.as_ref().map_or(0, |open| open.end);
        let due = end >= self.snapshot_due_at;
        if due {
            // For the case that this snapshot finds no room.
            self.snapshot_due_at = end + GROWTH_BYTES;
        }
        due
    }

    /// Sees to it that frames of `bytes` in all can be appended.
    pub(super) fn make_room(&mut self, bytes: usize) -> Result<(), WriteError> {
        self.with_file(|log, open| {
            let needed = open.end + bytes + BLOCK_BYTES;
            if needed > open.length {
                let length = needed.next_multiple_of(GROWTH_BYTES);
                log.allocate(&open.file, open.length, &vec![0; length - open.length])?;
                log.sync(&open.file)?;
                open.length = length;
            }
            Ok(())
        })
    }

    /// The frame is durable on return.
    pub(super) fn append(&mut self, body: &[u8]) -> Result<(), WriteError> {
        let bytes = frame::padded_bytes(body.len());
        // Raft counts on this frame, so no later one may be stored without it.
        self.make_room(bytes).map_err(|error| self.fail(error.to_string()))?;
        self.with_file(|log, open| {
            let write = |position: usize, body| {
                let frame = open.salt.frame(position, body);
                open.file.write_all_at(&frame, position as u64).map_err(|e| log.failed("write", e))
            };
            write(open.end, body)?;
            log.sync(&open.file)?;
            write(open.end + bytes, &[])?;
            open.end += bytes;
            Ok(())
        })
    }

    /// Swaps the file for one whose only frame is `body`. On `NoRoom` the old one stays in use.
    pub(super) fn replace(&mut self, body: &[u8]) -> Result<(), WriteError> {
        self.check_not_failed()?;
        let temporary = self.path.with_extension("tmp");
        let open = self.write_new(&temporary, body).map_err(|error| {
            // Only gives the space back: the next attempt overwrites it anyway.
            let _ = fs::remove_file(&temporary);
            WriteError::NoRoom(error.to_string())
        })?;
        let renamed = fs::rename(&temporary, &self.path);
        renamed.map_err(|cause| WriteError::NoRoom(self.describe("replace", cause)))?;
        durable::sync_parent(&self.path)
            .map_err(|cause| self.fail(self.describe("sync", cause)))?;
        self.open = Some(open);
        self.snapshot_due_at = snapshot_due_at(body.len());
        Ok(())
    }

    fn write_new(&self, path: &Path, body: &[u8]) -> Result<OpenFile, WriteError> {
        let salt = Salt(host::random());
        let mut bytes = [salt.first_block(), salt.frame(BLOCK_BYTES, body)].concat();
        let end = bytes.len();
        bytes.resize(end + RESERVE_BYTES + GROWTH_BYTES, 0);
        // It holds the users' credentials.
        let file = File::options().write(true).create(true).truncate(true).mode(0o600).open(path);
        let file = file.map_err(|cause| self.failed("create", cause))?;
        self.allocate(&file, 0, &bytes)?;
        self.sync(&file)?;
        Ok(OpenFile { file, salt, end, length: bytes.len() })
    }

    fn with_file(
        &mut self,
        write: impl FnOnce(&Self, &mut OpenFile) -> Result<(), WriteError>,
    ) -> Result<(), WriteError> {
        self.check_not_failed()?;
        let mut open = self.open.take().expect("the file is created before Raft starts");
        let outcome = write(self, &mut open);
        self.open = Some(open);
        match outcome {
            Err(WriteError::Failed(cause)) => Err(self.fail(cause)),
            outcome => outcome,
        }
    }

    /// A write beyond the end of the file.
    fn allocate(&self, file: &File, position: usize, bytes: &[u8]) -> Result<(), WriteError> {
        #[cfg(test)]
        if self.faults.disk_full {
            return Err(WriteError::NoRoom(
                self.describe("grow", io::ErrorKind::StorageFull.into()),
            ));
        }
        file.write_all_at(bytes, position as u64).map_err(|cause| match cause.kind() {
            io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => {
                WriteError::NoRoom(self.describe("grow", cause))
            }
            _ => self.failed("grow", cause),
        })
    }

    fn sync(&self, file: &File) -> Result<(), WriteError> {
        #[cfg(test)]
        if self.faults.sync_fails {
            return Err(self.failed("sync", io::Error::other("injected")));
        }
        file.sync_data().map_err(|cause| self.failed("sync", cause))
    }

    pub(super) fn check_not_failed(&self) -> Result<(), WriteError> {
        self.failure.clone().map_or(Ok(()), |cause| Err(WriteError::Failed(cause)))
    }

    fn fail(&mut self, cause: String) -> WriteError {
        WriteError::Failed(self.failure.get_or_insert(cause).clone())
    }

    fn failed(&self, action: &'static str, cause: io::Error) -> WriteError {
        WriteError::Failed(self.describe(action, cause))
    }

    fn describe(&self, action: &'static str, cause: io::Error) -> String {
        Error::Io { action, path: self.path.clone(), cause }.to_string()
    }
}

fn snapshot_due_at(snapshot_bytes: usize) -> usize {
    snapshot_bytes + snapshot_bytes.max(SNAPSHOT_AFTER_BYTES)
}

/// After a crash or a failed sync the page cache may show what the disk lacks, so it is passed by.
fn read_durable(mut file: &File, path: &Path) -> io::Result<Vec<u8>> {
    file.sync_data()?;
    durable::sync_parent(path)?;
    fadvise(file, 0, None, Advice::DontNeed)?;
    let mut bytes = Vec::new();
    file.read_to_end(&mut bytes)?;
    Ok(bytes)
}
