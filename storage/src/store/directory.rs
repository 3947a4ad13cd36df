//! A partition's directory, and the store's cache of open files.

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::rc::Rc;

use lru::LruCache;
use rustc_hash::FxBuildHasher;

use super::flush::LockedLog;
use super::state::Log;
use crate::disk::{Disk, File, Open, list_or_empty, sync_dir};
use crate::error::Context;
use crate::log::{Disposal, LogId, SegmentFile};
use crate::{Platform, Result};

#[derive(Default)]
pub(super) struct Directory {
    /// This run has made sure that it exists and is this log's.
    claimed: bool,
    /// Its name in the log directory may not be durable.
    pub(super) is_new: bool,
    pub(super) has_new_names: bool,
}

pub(super) struct OpenFiles<D: Disk>(LruCache<(LogId, SegmentFile), Rc<File<D>>, FxBuildHasher>);

impl<D: Disk> OpenFiles<D> {
    pub(super) fn new(limit: usize) -> Self {
        let limit = NonZeroUsize::new(limit).unwrap_or(NonZeroUsize::MIN);
        Self(LruCache::with_hasher(limit, FxBuildHasher))
    }

    pub(super) fn get(&mut self, id: LogId, name: SegmentFile) -> Option<Rc<File<D>>> {
        self.0.get(&(id, name)).cloned()
    }
}

impl Log {
    fn needs_file(&self, file: SegmentFile) -> bool {
        self.state.has_file(file) || self.extra_files.has(file)
    }
}

/// What was found in the place of a log's directory.
enum Found {
    Nothing,
    Ours(Vec<SegmentFile>),
    /// Segments and no marker: a power cut kept some of our names and not others.
    Unmarked(Vec<SegmentFile>),
    Foreign,
}

impl<P: Platform> LockedLog<'_, P> {
    pub(super) fn directory_path(&self) -> PathBuf {
        self.store.log_dir.join(self.with_log(|log| log.state.name.to_string()))
    }

    pub(super) async fn open(&self, name: SegmentFile) -> Result<Rc<File<P::Disk>>> {
        self.open_as(name, Open::Existing).await
    }

    /// The file then counts as unsynced.
    pub(super) async fn open_to_write(
        &self,
        name: SegmentFile,
        position: u64,
    ) -> Result<Rc<File<P::Disk>>> {
        self.claim_directory().await?;
        // If someone has removed the file, reads of its old bytes report that, and writes go on.
        let file = match self.open_as(name, Open::Create).await {
            Err(error) if error.is_not_found() => {
                self.with_log(|log| log.directory.claimed = false);
                self.claim_directory().await?;
                self.open_as(name, Open::Create).await?
            }
            opened => opened?,
        };
        self.with_log(|log| {
            log.directory.has_new_names |= position == 0;
            log.unsynced.insert(name);
        });
        Ok(file)
    }

    async fn open_as(&self, name: SegmentFile, mode: Open) -> Result<Rc<File<P::Disk>>> {
        if let Some(file) = self.store.open_files.borrow_mut().get(self.id, name) {
            return Ok(file);
        }
        let path = self.directory_path().join(name.to_string());
        let file = Rc::new(File::open(self.store.platform.disk(), path, mode).await?);
        self.store.open_files.borrow_mut().0.put((self.id, name), file.clone());
        Ok(file)
    }

    async fn survey(&self) -> Result<Found> {
        let names = list_or_empty(self.store.platform.disk(), &self.directory_path()).await?;
        let files: Vec<_> = names.iter().filter_map(|name| SegmentFile::parse(name)).collect();
        Ok(if names.is_empty() {
            Found::Nothing
        } else if names.contains(&self.with_log(|log| log.state.marker_name())) {
            Found::Ours(files)
        } else if files.len() == names.len() {
            Found::Unmarked(files)
        } else {
            Found::Foreign
        })
    }

    async fn claim_directory(&self) -> Result<()> {
        if self.with_log(|log| log.directory.claimed) {
            return Ok(());
        }
        let (disk, path) = (self.store.platform.disk(), self.directory_path());
        let found = self.survey().await?;
        if let Found::Foreign = found {
            let moved = self.move_directory(Disposal::SetAside).await?;
            tracing::warn!("{path:?} held another topic's data, which is now in {moved:?}");
        }
        if !matches!(found, Found::Ours(_)) {
            disk.create_dir(&path).await.doing("create", &path)?;
            let marker = path.join(self.with_log(|log| log.state.marker_name()));
            File::open(disk, marker, Open::Create).await?;
        }
        let has_orphans = self.with_log(|log| {
            // Even if it was there: the run that made it may have died before it synced.
            log.directory = Directory { claimed: true, is_new: true, has_new_names: true };
            let (Found::Ours(files) | Found::Unmarked(files)) = &found else { return false };
            log.state.needs_sweep |= files.iter().any(|file| !log.needs_file(*file));
            log.state.needs_sweep
        });
        if has_orphans {
            self.store.state.borrow_mut().queue_for_chores(self.id);
            self.store.chore_added.notify();
        }
        Ok(())
    }

    /// Removes the files of segments that are gone, provided that their going is durable.
    pub(super) async fn sweep(&self) -> Result<()> {
        self.with_log(|log| log.state.needs_sweep |= log.extra_files.release());
        if !self.with_log(|log| log.may_sweep()) {
            return Ok(());
        }
        if let Found::Ours(mut files) = self.survey().await? {
            self.with_log(|log| files.retain(|file| !log.needs_file(*file)));
            let (disk, directory) = (self.store.platform.disk(), self.directory_path());
            for name in files {
                self.forget(name);
                let path = directory.join(name.to_string());
                disk.remove_file(&path).await.doing("remove", &path)?;
            }
            sync_dir(disk, &directory).await?;
            self.store.state.borrow_mut().space.is_stale = true;
        }
        self.with_log(|log| log.state.needs_sweep = false);
        Ok(())
    }

    /// Frees the directory's name for another log, durably. Returns where it went.
    pub(super) async fn give_up_directory(&self, disposal: Disposal) -> Result<Option<PathBuf>> {
        let Found::Ours(files) = self.survey().await? else { return Ok(None) };
        files.into_iter().for_each(|name| self.forget(name));
        self.with_log(|log| log.directory = Directory::default());
        let moved = self.move_directory(disposal).await?;
        sync_dir(self.store.platform.disk(), &self.store.log_dir).await?;
        Ok(Some(moved))
    }

    async fn move_directory(&self, disposal: Disposal) -> Result<PathBuf> {
        let unique = self.store.platform.random();
        let name = self.with_log(|log| disposal.directory_name(&log.state.name, unique));
        let (from, to) = (self.directory_path(), self.store.log_dir.join(name));
        self.store.platform.disk().rename(&from, &to).await.doing("move", &from)?;
        Ok(to)
    }

    pub(super) fn forget(&self, name: SegmentFile) {
        self.store.open_files.borrow_mut().0.pop(&(self.id, name));
        self.with_log(|log| log.unsynced.remove(&name));
    }
}
