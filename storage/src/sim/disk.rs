//! The simulated disk. Each call takes a random time, so completions are reordered, and a test's
//! hook may fail it, drop it or stop the machine there. It asserts what direct I/O demands.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::Duration;

use super::World;
use super::files::{Content, Edit, Files, InodeId};
use crate::disk::{BLOCK, Capacity, Disk, DiskFile, Open};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum CallKind {
    Open,
    Read,
    Write,
    SyncedWrite,
    Sync,
    SetLength,
    Allocate,
    CreateDir,
    List,
    Rename,
    Remove,
    SyncDir,
    FreeBytes,
}

#[derive(Clone, Copy, Debug)]
pub struct Call<'a> {
    pub kind: CallKind,
    pub path: &'a Path,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// Fail with this `errno`. A write leaves some of its blocks behind.
    Fail(i32),
    /// Report success, and sync nothing. A plain write is lost altogether.
    Lie,
    Stall(Duration),
    /// Stop the machine with this call in flight.
    Halt,
}

type Hook = Box<dyn FnMut(Call<'_>) -> Option<Fault>>;

struct Inner {
    world: World,
    files: RefCell<Files>,
    hook: RefCell<Option<Hook>>,
    halted: Cell<bool>,
    capacity_bytes: Cell<u64>,
    /// By file and position.
    writes_in_flight: RefCell<BTreeMap<(InodeId, usize), Vec<u8>>>,
    opens_in_flight: RefCell<Vec<PathBuf>>,
}

#[derive(Clone)]
pub struct SimDisk(Rc<Inner>);

pub struct SimFile {
    disk: SimDisk,
    inode: InodeId,
    path: PathBuf,
    mode: Open,
}

impl SimDisk {
    pub(super) fn new(world: World) -> Self {
        let (files, hook, halted, writes_in_flight, opens_in_flight) = Default::default();
        let capacity_bytes = Cell::new(1 << 40);
        Self(Rc::new(Inner {
            world,
            files,
            hook,
            halted,
            capacity_bytes,
            writes_in_flight,
            opens_in_flight,
        }))
    }

    /// `hook` sees every call as it begins.
    pub fn set_hook(&self, hook: impl FnMut(Call<'_>) -> Option<Fault> + 'static) {
        self.0.hook.replace(Some(Box::new(hook)));
    }

    pub fn clear_hook(&self) {
        self.0.hook.take();
    }

    pub fn set_capacity(&self, bytes: u64) {
        self.0.capacity_bytes.set(bytes);
    }

    pub fn used_bytes(&self) -> u64 {
        self.0.files.borrow().used_bytes(0)
    }

    /// Changes a file behind the broker's back, durably.
    pub fn tamper(&self, path: &Path, change: impl FnOnce(&mut Vec<u8>)) {
        let mut files = self.0.files.borrow_mut();
        let file = files.resolve(path).expect("the file exists");
        files.tamper(file, change);
    }

    pub fn contents(&self, path: &Path) -> Option<Vec<u8>> {
        let files = self.0.files.borrow();
        Some(files.bytes(files.resolve(path).ok()?).to_vec())
    }

    fn set_halted(&self, halted: bool) {
        let (was_halted, count) = (self.0.halted.replace(halted), &self.0.world.halted_disks);
        count.set(count.get() + usize::from(halted) - usize::from(was_halted));
    }

    pub(super) fn wipe(&self) {
        self.0.files.take();
    }

    /// Each write in flight may or may not have reached the drive's cache.
    pub(super) fn abandon_calls(&self) {
        for ((inode, position), bytes) in self.0.writes_in_flight.take() {
            if self.0.world.below(4) > 0 {
                self.0.files.borrow_mut().edit(inode, Edit::Write { position, bytes });
            }
        }
        self.0.opens_in_flight.take();
        self.set_halted(false);
    }

    pub(super) fn lose_unsynced(&self) {
        self.0.files.borrow_mut().lose_unsynced(|bound| self.0.world.below(bound));
    }

    fn free(&self) -> u64 {
        self.0.capacity_bytes.get().saturating_sub(self.used_bytes())
    }

    /// Spends the call's time. Returns whether it is to be honest.
    async fn call(&self, kind: CallKind, path: &Path) -> io::Result<bool> {
        let fault = self.0.hook.borrow_mut().as_mut().and_then(|hook| hook(Call { kind, path }));
        let world = &self.0.world;
        let slowest_us = if world.below(20) == 0 { 5000 } else { 200 };
        let mut duration = Duration::from_micros(1 + world.below(slowest_us));
        match fault {
            Some(Fault::Stall(stall)) => duration += stall,
            Some(Fault::Halt) => self.set_halted(true),
            _ => {}
        }
        world.executor.sleep(duration).await;
        match fault {
            Some(Fault::Fail(errno)) => Err(io::Error::from_raw_os_error(errno)),
            _ => Ok(fault != Some(Fault::Lie)),
        }
    }

    async fn sync_inode(&self, kind: CallKind, inode: InodeId, path: &Path) -> io::Result<()> {
        let began_at = self.0.files.borrow().edit_count;
        let honest = self.call(kind, path).await;
        match honest {
            Ok(true) => self.0.files.borrow_mut().sync(inode, began_at),
            Ok(false) => {}
            Err(_) => self.0.files.borrow_mut().forget_unsynced(inode),
        }
        honest.map(drop)
    }

    fn assert_not_opening(&self, path: &Path) {
        let opening = self.0.opens_in_flight.borrow();
        assert!(!opening.iter().any(|open| open.starts_with(path)), "{path:?} is being opened");
    }
}

impl Disk for SimDisk {
    type File = SimFile;

    async fn open(&self, path: &Path, mode: Open) -> io::Result<SimFile> {
        self.0.opens_in_flight.borrow_mut().push(path.to_owned());
        let called = self.call(CallKind::Open, path).await;
        self.0.opens_in_flight.borrow_mut().retain(|open| open != path);
        called?;
        let mut files = self.0.files.borrow_mut();
        let inode = match mode {
            Open::Create => files.find_or_create(path, Content::File(Vec::new()))?,
            _ => files.resolve(path)?,
        };
        Ok(SimFile { disk: self.clone(), inode, path: path.to_owned(), mode })
    }

    async fn create_dir(&self, path: &Path) -> io::Result<()> {
        self.call(CallKind::CreateDir, path).await?;
        self.0
            .files
            .borrow_mut()
            .find_or_create(path, Content::Directory(BTreeMap::new()))
            .map(drop)
    }

    async fn list(&self, path: &Path) -> io::Result<Vec<String>> {
        self.call(CallKind::List, path).await?;
        let files = self.0.files.borrow();
        Ok(files.names(files.resolve(path)?).keys().cloned().collect())
    }

    async fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        assert_eq!(from.parent(), to.parent());
        self.call(CallKind::Rename, from).await?;
        self.assert_not_opening(from);
        let mut files = self.0.files.borrow_mut();
        let (inode, (directory, from)) = (files.resolve(from)?, files.locate(from)?);
        let (_, to) = files.locate(to)?;
        files.edit(directory, Edit::Rename { from, to, inode });
        Ok(())
    }

    async fn remove_file(&self, path: &Path) -> io::Result<()> {
        self.call(CallKind::Remove, path).await?;
        self.assert_not_opening(path);
        let mut files = self.0.files.borrow_mut();
        files.resolve(path)?;
        let (directory, name) = files.locate(path)?;
        files.edit(directory, Edit::Unlink { name });
        Ok(())
    }

    async fn remove_dir_all(&self, path: &Path) -> io::Result<()> {
        self.remove_file(path).await
    }

    async fn sync_dir(&self, path: &Path) -> io::Result<()> {
        let inode = self.0.files.borrow().resolve(path)?;
        self.sync_inode(CallKind::SyncDir, inode, path).await
    }

    async fn capacity(&self, path: &Path) -> io::Result<Capacity> {
        self.call(CallKind::FreeBytes, path).await?;
        let (total_bytes, free_bytes) = (self.0.capacity_bytes.get(), self.free());
        Ok(Capacity { total_bytes, used_bytes: total_bytes - free_bytes, free_bytes })
    }
}

impl SimFile {
    fn length(&self) -> usize {
        self.disk.0.files.borrow().bytes(self.inode).len()
    }

    fn edit(&self, edit: Edit) {
        assert_ne!(self.mode, Open::ReadOnly);
        self.disk.0.files.borrow_mut().edit(self.inode, edit);
    }

    fn begin_write(&self, position: usize, bytes: Vec<u8>) {
        let mut in_flight = self.disk.0.writes_in_flight.borrow_mut();
        let mut earlier = in_flight.range((self.inode, 0)..(self.inode, position + bytes.len()));
        let overlaps = earlier.any(|((_, start), other)| start + other.len() > position);
        assert!(!overlaps, "two writes to {:?} overlap at {position}", self.path);
        in_flight.insert((self.inode, position), bytes);
    }
}

impl DiskFile for SimFile {
    async fn write(&self, position: u64, parts: &[&[u8]]) -> io::Result<()> {
        assert!(position.is_multiple_of(BLOCK), "an unaligned write to {:?}", self.path);
        let (position, block) = (position as usize, BLOCK as usize);
        let mut bytes = parts.concat();
        assert!(!bytes.is_empty(), "an empty write to {:?}", self.path);
        bytes.resize(bytes.len().next_multiple_of(block), 0);
        self.begin_write(position, bytes);

        let synced = self.mode == Open::SyncedWrites;
        let kind = if synced { CallKind::SyncedWrite } else { CallKind::Write };
        let mut outcome = self.disk.call(kind, &self.path).await;
        let in_flight = self.disk.0.writes_in_flight.borrow_mut().remove(&(self.inode, position));
        let mut bytes = in_flight.expect("begun above");
        let growth = (position + bytes.len()).saturating_sub(self.length());
        if growth > 0 && growth as u64 > self.disk.free() {
            outcome = Err(io::Error::from_raw_os_error(libc::ENOSPC));
            bytes.truncate(bytes.len().saturating_sub(growth) / block * block);
        } else if outcome.is_err() {
            bytes.truncate(self.disk.0.world.below((bytes.len() / block) as u64) as usize * block);
        }
        let is_empty = bytes.is_empty();
        let edit = Edit::Write { position, bytes };
        match outcome {
            Ok(true) if synced => self.disk.0.files.borrow_mut().edit_durably(self.inode, &edit),
            Ok(false) if !synced => {}
            _ if is_empty => {}
            _ => self.edit(edit),
        }
        outcome.map(drop)
    }

    async fn read(&self, position: u64, length: usize, out: &mut Vec<u8>) -> io::Result<()> {
        let aligned = position.is_multiple_of(BLOCK) && (length as u64).is_multiple_of(BLOCK);
        assert!(aligned, "an unaligned read of {:?}", self.path);
        self.disk.call(CallKind::Read, &self.path).await?;
        let files = self.disk.0.files.borrow();
        let rest = files.bytes(self.inode).get(position as usize..).unwrap_or_default();
        out.extend_from_slice(&rest[..length.min(rest.len())]);
        Ok(())
    }

    async fn sync(&self) -> io::Result<()> {
        self.disk.sync_inode(CallKind::Sync, self.inode, &self.path).await
    }

    async fn set_length(&self, length: u64) -> io::Result<()> {
        self.disk.call(CallKind::SetLength, &self.path).await?;
        self.edit(Edit::SetLength(length as usize));
        Ok(())
    }

    async fn allocate(&self, length: u64) -> io::Result<()> {
        self.disk.call(CallKind::Allocate, &self.path).await?;
        let growth = length.saturating_sub(self.length() as u64);
        if growth > self.disk.free() {
            return Err(io::Error::from_raw_os_error(libc::ENOSPC));
        }
        self.edit(Edit::SetLength(self.length() + growth as usize));
        Ok(())
    }
}
