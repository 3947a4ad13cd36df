//! The log directories: that they are ours, belong together, and are used by no other process.
//!
//! Opening only looks, creates what is missing and locks. Nothing is written into a directory until
//! the control thread has compared them with the metadata and calls [`Directories::stamp`].
//!
//! One that cannot be used is *offline* for this run, unless it is the one with the metadata.

pub(crate) mod durable;
mod identity;
mod survey;
#[cfg(test)]
mod tests;

use std::fs::{self, File, TryLockError};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use chiplog_core::settings::{BrokerSettings, Voter};
use chiplog_core::{BrokerId, ClusterId, DirectoryId};

use self::identity::Identity;
use self::survey::survey_usable;
pub(crate) use self::survey::{Survey, nearest_existing, survey_all};
use crate::error::{Error, IoContext};
use crate::host;

const METADATA: &str = "metadata";

/// Holds each directory's lock until it is dropped.
#[derive(Debug)]
pub struct Directories {
    node_id: BrokerId,
    has_peers: bool,
    /// Never empty.
    all: Vec<Directory>,
}

#[derive(Debug)]
struct Directory {
    found: Survey,
    id: DirectoryId,
    /// This start has made it.
    was_missing: bool,
    /// Why it is offline.
    fault: OnceLock<String>,
    _lock: Option<File>,
}

impl Directories {
    pub fn open(settings: &BrokerSettings) -> Result<Self, Error> {
        let first_look = survey_usable(settings)?;
        let has_metadata = first_look.iter().any(|found| found.has_metadata);
        let mut claims = Vec::new();
        for Survey { path, fault, has_metadata: is_needed, .. } in first_look {
            let was_missing = !path.exists();
            match fault.map_or_else(|| claim(&path), Err) {
                Err(fault @ (Error::Io { .. } | Error::Unreadable { .. }))
                    if has_metadata && !is_needed =>
                {
                    claims.push((Err(fault), was_missing));
                }
                lock => claims.push((Ok(lock?), was_missing)),
            }
        }
        // Again, since another broker may have been at work until the locks were ours.
        let surveys = survey_usable(settings)?;
        // An id that has outlived its Raft log may be that of a voter, which has forgotten its votes.
        let keeps_ids = surveys.iter().any(|found| found.has_metadata);
        let all = surveys.into_iter().zip(claims).map(|(found, (lock, was_missing))| {
            let known = found.identity.filter(|_| keeps_ids);
            let id = known.map_or_else(|| DirectoryId(host::random()), |known| known.id);
            let fault = lock.as_ref().err().or(found.fault.as_ref());
            let fault = fault.map_or_else(OnceLock::new, |fault| fault.to_string().into());
            Directory { found, id, was_missing, fault, _lock: lock.ok() }
        });
        Ok(Self { node_id: settings.node_id, has_peers: has_peers(settings), all: all.collect() })
    }

    /// Keeps brokers out of one of our directories for as long as the result lives. Changes nothing.
    pub fn lock_stopped(path: &Path) -> Result<impl Sized + use<>, Error> {
        let lock = lock(path)?;
        match Survey::of(path.to_owned())?.identity {
            Some(_) => Ok(lock),
            None => Err(refuse(path, "has not been used by Chiplog: name one of log.dirs")),
        }
    }

    fn online(&self) -> impl Iterator<Item = &Directory> {
        self.all.iter().filter(|directory| directory.fault.get().is_none())
    }

    pub(crate) fn has_offline(&self) -> bool {
        self.online().count() < self.all.len()
    }

    /// For when the metadata says that a directory is lost. Those that this start had to make are
    /// most likely on a disk that is not mounted, so they are removed again and stay offline.
    pub(crate) fn take_missing_offline(&self) {
        for directory in self.online().filter(|directory| directory.was_missing) {
            // If it stays, it is only an empty directory.
            let _ = fs::remove_dir(&directory.found.path);
            let fault = "it is missing: mount it and restart, or give up its records with \
                         unsafe.accept.data.loss=true";
            directory.fault.get_or_init(|| fault.to_owned());
        }
    }

    pub(crate) fn identity_files(&self) -> Vec<PathBuf> {
        self.online().map(|directory| directory.found.path.join(identity::FILE)).collect()
    }

    /// Each directory with whether an earlier start had made its journals, or why it is offline.
    pub(crate) fn for_storage(&self) -> Vec<chiplog_storage::Result<(PathBuf, bool)>> {
        let describe = |Directory { found, fault, .. }: &Directory| match fault.get() {
            None => Ok((found.path.clone(), found.identity.is_some_and(|id| id.has_journals))),
            Some(fault) => Err(offline(&found.path, fault)),
        };
        self.all.iter().map(describe).collect()
    }

    /// Call once the journals of the directory at `place` are durable.
    pub(crate) fn note_journals(&self, place: usize) -> Result<(), Error> {
        let path = &self.all[place].found.path;
        match Identity::read(path)? {
            Identity { has_journals: true, .. } => Ok(()),
            identity => Identity { has_journals: true, ..identity }.write(path),
        }
    }

    pub(crate) fn ids(&self) -> Vec<DirectoryId> {
        self.online().map(|directory| directory.id).collect()
    }

    /// Where the Raft log is, or will be, and the id of the directory that holds it.
    pub(crate) fn metadata(&self) -> (PathBuf, DirectoryId) {
        let holder = self.all.iter().find(|directory| directory.found.has_metadata);
        let holder = holder.unwrap_or(&self.all[0]);
        (holder.found.path.join(METADATA), holder.id)
    }

    /// Refuses metadata of any cluster, or of none, other than the one that the data belongs to.
    pub(crate) fn check_cluster(&self, of_metadata: Option<ClusterId>) -> Result<(), Error> {
        let check = |directory: &Directory| directory.found.check_cluster(of_metadata);
        self.online().try_for_each(check).map_err(|error| self.with_way_back(error))
    }

    /// The one that they named when they were opened.
    pub(crate) fn cluster(&self) -> Option<ClusterId> {
        self.all.iter().find_map(|directory| directory.found.identity?.cluster)
    }

    /// For metadata that is missing or damaged.
    pub(crate) fn with_way_back(&self, error: Error) -> Error {
        with_way_back(error, self.has_peers)
    }

    /// The error for directories that the last start had and this one lacks.
    pub(crate) fn report_lost(&self, lost: &[DirectoryId]) -> Error {
        let ids: Vec<_> = lost.iter().map(DirectoryId::to_string).collect();
        let blank = self.online().find(|directory| directory.found.identity.is_none());
        let (path, state) = match blank {
            Some(blank) => (&blank.found.path, "is empty, and a directory"),
            None => (&self.all[0].found.path, "is here, but another"),
        };
        let problem = format!(
            "{state} that the last start had (id {}) is missing: mount it and name it in log.dirs, \
             or give up its records with unsafe.accept.data.loss=true",
            ids.join(", ")
        );
        refuse(path, problem)
    }

    /// Makes each directory's identity durable. One that already has it is not written, so that a
    /// restart needs no free space.
    pub(crate) fn stamp(&self, cluster: Option<ClusterId>) -> Result<(), Error> {
        for Directory { found, id, .. } in self.online() {
            let has_journals = found.identity.is_some_and(|known| known.has_journals);
            let identity = Identity { id: *id, node: self.node_id, cluster, has_journals };
            if found.identity != Some(identity) {
                identity.write(&found.path)?;
            }
        }
        Ok(())
    }
}

/// Whether `path` is a log directory that a broker has used.
pub fn is_stamped(path: &Path) -> bool {
    path.join(identity::FILE).is_file()
}

fn has_peers(settings: &BrokerSettings) -> bool {
    let is_other = |voter: &Voter| voter.id.is_some_and(|id| id != settings.node_id);
    settings.voters.len() > 1 || settings.voters.iter().any(is_other)
}

/// An older copy of a voter's log would have forgotten votes and entries, and could elect a leader
/// that lacks them. With new directories it is known to be new.
fn with_way_back(error: Error, has_peers: bool) -> Error {
    let fix = |problem: String| {
        let cause = problem.split(": nothing was changed").next().unwrap_or_default();
        if cause == problem {
            return problem;
        }
        format!(
            "{cause}: nothing was changed; mount the directory that has its metadata, or move all of \
             log.dirs aside and start empty, to copy everything from the other brokers"
        )
    };
    match error {
        Error::Directory { path, problem } if has_peers => refuse(&path, fix(problem)),
        Error::Unreadable { path, offset, problem } if has_peers => {
            Error::Unreadable { path, offset, problem: fix(problem) }
        }
        other => other,
    }
}

fn refuse(path: &Path, problem: impl Into<String>) -> Error {
    Error::Directory { path: path.to_owned(), problem: problem.into() }
}

pub(crate) fn offline(path: &Path, fault: &str) -> chiplog_storage::Error {
    let (path, cause) = (path.to_owned(), std::io::Error::other(fault).into());
    chiplog_storage::Error::Io { action: "use the log directory", path, cause }
}

/// Makes the directory if it is missing, and locks it. It must be writable.
fn claim(path: &Path) -> Result<File, Error> {
    durable::create_dir_all(path).doing("create", path)?;
    let lock = lock(path)?;
    if is_stamped(path) {
        let identity = path.join(identity::FILE);
        File::options().write(true).open(&identity).doing("open", &identity)?;
    } else {
        let access = rustix::fs::access(path, rustix::fs::Access::WRITE_OK);
        access.map_err(std::io::Error::from).doing("write to", path)?;
    }
    Ok(lock)
}

/// Locks the directory itself, so that there is no lock file to leave behind.
fn lock(path: &Path) -> Result<File, Error> {
    let directory = File::open(path).doing("open", path)?;
    let is_held = |error: &TryLockError| matches!(error, TryLockError::WouldBlock);
    match host::outwait_dead_process(|| directory.try_lock(), is_held) {
        Ok(()) => Ok(directory),
        Err(TryLockError::WouldBlock) => {
            Err(refuse(path, "is in use by another Chiplog process: stop that one first"))
        }
        Err(TryLockError::Error(cause)) => Err(cause).doing("lock", path),
    }
}
