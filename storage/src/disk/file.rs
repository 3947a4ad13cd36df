//! Disk calls whose errors name the path.

use std::ops::Range;
use std::path::{Path, PathBuf};

use super::{BLOCK, Disk, DiskFile, Open};
use crate::error::{Context, Error, Result};

/// The first byte of a read that the file could not give, and why.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Flaw {
    pub(crate) position: u64,
    pub(crate) what: &'static str,
    /// It has no later byte either.
    pub(crate) is_end: bool,
}

pub(crate) struct File<D: Disk> {
    inner: D::File,
    mode: Open,
    pub(crate) path: PathBuf,
}

impl<D: Disk> File<D> {
    pub(crate) async fn open(disk: &D, path: PathBuf, mode: Open) -> Result<Self> {
        Ok(Self { inner: disk.open(&path, mode).await.doing("open", &path)?, mode, path })
    }

    pub(crate) async fn write(&self, position: u64, parts: &[&[u8]]) -> Result<()> {
        let written = self.inner.write(position, parts).await;
        match self.mode {
            Open::SyncedWrites => written.syncing(&self.path),
            _ => written.doing("write", &self.path),
        }
    }

    /// Writes at most `piece_bytes` at a time, so that a commit can get to the disk in between.
    pub(crate) async fn write_in_pieces(
        &self,
        mut position: u64,
        parts: impl IntoIterator<Item = &[u8]>,
        piece_bytes: usize,
    ) -> Result<()> {
        assert!((piece_bytes as u64).is_multiple_of(BLOCK));
        let mut piece = Vec::new();
        let mut room = piece_bytes;
        for mut part in parts {
            while let Some(fitting) = part.split_off(..room) {
                piece.push(fitting);
                self.write(position, &piece).await?;
                piece.clear();
                position += piece_bytes as u64;
                room = piece_bytes;
            }
            piece.push(part);
            room -= part.len();
        }
        if room < piece_bytes { self.write(position, &piece).await } else { Ok(()) }
    }

    pub(crate) async fn read(&self, position: u64, length: usize, out: &mut Vec<u8>) -> Result<()> {
        self.inner.read(position, length, out).await.doing("read", &self.path)
    }

    /// Appends exactly `range`, which begins on a block, with zeros for what is missing or
    /// unreadable. So one bad sector costs one block, and checksums find it like any damage.
    pub(crate) async fn read_or_zeros(
        &self,
        range: Range<u64>,
        out: &mut Vec<u8>,
    ) -> Result<Option<Flaw>> {
        let (first, mut flaw) = (out.len(), None);
        let in_out = |position: u64| first + (position - range.start) as usize;
        let (mut position, mut step) =
            (range.start, (range.end - range.start).next_multiple_of(BLOCK));
        while position < range.end {
            let end = range.end.min(position + step);
            match self.read(position, step as usize, out).await {
                Ok(()) if out.len() < in_out(end) => {
                    let position = position + (out.len() - in_out(position)) as u64;
                    flaw.get_or_insert(Flaw {
                        position,
                        what: "the file ends early",
                        is_end: true,
                    });
                }
                Ok(()) => {}
                Err(error) if error.is_unreadable() => {
                    out.truncate(in_out(position));
                    if std::mem::replace(&mut step, BLOCK) > BLOCK {
                        continue;
                    }
                    flaw.get_or_insert(Flaw {
                        position,
                        what: "the disk cannot read it",
                        is_end: false,
                    });
                }
                Err(error) => return Err(error),
            }
            out.resize(in_out(end), 0);
            position = end;
        }
        Ok(flaw)
    }

    pub(crate) async fn sync(&self) -> Result<()> {
        self.inner.sync().await.syncing(&self.path)
    }

    pub(crate) async fn set_length(&self, length: u64) -> Result<()> {
        self.inner.set_length(length).await.doing("truncate", &self.path)
    }

    pub(crate) async fn allocate(&self, length: u64) -> Result<()> {
        self.inner.allocate(length).await.doing("reserve space for", &self.path)
    }
}

impl Flaw {
    /// For a file that could not be opened. Any other error is passed on.
    pub(crate) fn of_open(error: Error) -> Result<Self> {
        let what = match error {
            _ if error.is_not_found() => "the file is missing",
            _ if error.is_unreadable() => "the disk cannot open it",
            _ => return Err(error),
        };
        Ok(Self { position: 0, what, is_end: true })
    }
}

pub(crate) async fn sync_dir(disk: &impl Disk, path: &Path) -> Result<()> {
    disk.sync_dir(path).await.syncing(path)
}

/// A missing directory lists as empty.
pub(crate) async fn list_or_empty(disk: &impl Disk, path: &Path) -> Result<Vec<String>> {
    match disk.list(path).await.doing("list", path) {
        Err(error) if error.is_not_found() => Ok(Vec::new()),
        listed => listed,
    }
}
