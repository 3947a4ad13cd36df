//! The file system, as far as storage needs it.
//!
//! Nothing is durable until a sync that *began after it completed* has returned: a file's bytes
//! and length by [`DiskFile::sync`], and its name by [`Disk::sync_dir`] on the parent.

mod file;
mod uring;

use std::io;
use std::path::Path;

pub(crate) use file::{File, Flaw, list_or_empty, sync_dir};
pub use uring::UringDisk;

/// Every read and write starts at a multiple of this, and covers whole blocks.
pub const BLOCK: u64 = 4096;

pub(crate) fn block_start(position: u64) -> u64 {
    position - position % BLOCK
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Open {
    ReadOnly,
    Existing,
    /// Creates the file if it is missing, and otherwise leaves its bytes alone.
    Create,
    /// An existing file whose writes are durable when they complete (O_DSYNC).
    SyncedWrites,
}

/// Of a file system.
#[derive(Clone, Copy, Debug)]
pub struct Capacity {
    pub total_bytes: u64,
    /// With what is kept for root, these two make the total.
    pub used_bytes: u64,
    pub free_bytes: u64,
}

impl Capacity {
    /// As `df` has it.
    pub fn used_percent(&self) -> u8 {
        (100 * self.used_bytes).div_ceil((self.used_bytes + self.free_bytes).max(1)) as u8
    }
}

pub trait Disk: 'static {
    type File: DiskFile;

    /// Must not overlap a removal or renaming of `path`.
    async fn open(&self, path: &Path, mode: Open) -> io::Result<Self::File>;

    /// Succeeds if the directory is there already.
    async fn create_dir(&self, path: &Path) -> io::Result<()>;

    /// The names in a directory, sorted.
    async fn list(&self, path: &Path) -> io::Result<Vec<String>>;

    /// Within one directory, atomically.
    async fn rename(&self, from: &Path, to: &Path) -> io::Result<()>;

    async fn remove_file(&self, path: &Path) -> io::Result<()>;

    async fn remove_dir_all(&self, path: &Path) -> io::Result<()>;

    async fn sync_dir(&self, path: &Path) -> io::Result<()>;

    async fn capacity(&self, path: &Path) -> io::Result<Capacity>;
}

/// Calls may overlap, except two writes to one block.
pub trait DiskFile: 'static {
    /// Writes `parts` back to back, and zeros up to the end of the last block. A short write is
    /// an error. The bytes are copied first, so nothing can change them in flight.
    async fn write(&self, position: u64, parts: &[&[u8]]) -> io::Result<()>;

    /// Appends to `out`: `length` bytes, or fewer where the file ends.
    async fn read(&self, position: u64, length: usize, out: &mut Vec<u8>) -> io::Result<()>;

    async fn sync(&self) -> io::Result<()>;

    async fn set_length(&self, length: u64) -> io::Result<()>;

    /// Reserves space for the first `length` bytes, and makes the file that long.
    async fn allocate(&self, length: u64) -> io::Result<()>;
}
