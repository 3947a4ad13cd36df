//! Blocking changes of names that hold through a power cut.

use std::fs::{self, File};
use std::io;
use std::path::Path;

/// Makes the creation or renaming of `path` durable.
pub(crate) fn sync_parent(path: &Path) -> io::Result<()> {
    path.parent().map_or(Ok(()), |parent| File::open(parent)?.sync_all())
}

/// `path` is absolute.
pub(crate) fn create_dir_all(path: &Path) -> io::Result<()> {
    let missing: Vec<_> = path.ancestors().take_while(|ancestor| !ancestor.exists()).collect();
    fs::create_dir_all(path)?;
    missing.into_iter().try_for_each(sync_parent)
}
