//! The simulated file system: what is visible, what is durable, and the changes in between.

use std::collections::BTreeMap;
use std::io;
use std::path::{Component, Path};

const SECTOR: usize = 512;

pub(super) type InodeId = usize;

#[derive(Clone)]
pub(super) enum Content {
    File(Vec<u8>),
    Directory(BTreeMap<String, InodeId>),
}

#[derive(Clone)]
pub(super) enum Edit {
    Write { position: usize, bytes: Vec<u8> },
    SetLength(usize),
    Link { name: String, inode: InodeId },
    Unlink { name: String },
    Rename { from: String, to: String, inode: InodeId },
}

impl Content {
    fn apply(&mut self, edit: &Edit) {
        match (self, edit) {
            (Self::File(content), Edit::Write { position, bytes }) => {
                let end = position + bytes.len();
                content.resize(content.len().max(end), 0);
                content[*position..end].copy_from_slice(bytes);
            }
            (Self::File(content), Edit::SetLength(length)) => content.resize(*length, 0),
            (Self::Directory(names), Edit::Link { name, inode }) => {
                names.insert(name.clone(), *inode);
            }
            (Self::Directory(names), Edit::Unlink { name }) => {
                names.remove(name);
            }
            (Self::Directory(names), Edit::Rename { from, to, inode }) => {
                names.retain(|name, named| name != from || named != inode);
                names.insert(to.clone(), *inode);
            }
            _ => panic!("a file was used as a directory, or a directory as a file"),
        }
    }

    /// Applies what a power cut leaves of `edit`. `below(n)` is a random number under `n`.
    fn apply_some_of(&mut self, edit: &Edit, below: &impl Fn(u64) -> u64) {
        match (edit, below(3)) {
            (_, 0) => {}
            (Edit::Write { position, bytes }, 1) => {
                for (index, sector) in bytes.chunks(SECTOR).enumerate() {
                    let bytes = match below(4) {
                        0 => continue,
                        1 => sector.iter().map(|byte| byte ^ 0x5a).collect(),
                        _ => sector.to_vec(),
                    };
                    self.apply(&Edit::Write { position: position + index * SECTOR, bytes });
                }
            }
            _ => self.apply(edit),
        }
    }
}

struct Inode {
    visible: Content,
    durable: Content,
    /// Oldest first, each with the number of edits that the file system had seen before it.
    unsynced: Vec<(u64, Edit)>,
}

pub(super) struct Files {
    inodes: Vec<Inode>,
    pub(super) edit_count: u64,
}

impl Default for Files {
    fn default() -> Self {
        let mut files = Self { inodes: Vec::new(), edit_count: 0 };
        files.new_inode(Content::Directory(BTreeMap::new()));
        files
    }
}

impl Files {
    fn new_inode(&mut self, empty: Content) -> InodeId {
        self.inodes.push(Inode { visible: empty.clone(), durable: empty, unsynced: Vec::new() });
        self.inodes.len() - 1
    }

    pub(super) fn resolve(&self, path: &Path) -> io::Result<InodeId> {
        path.components().try_fold(0, |inode, component| match component {
            Component::Normal(name) => {
                let found = self.names(inode).get(&*name.to_string_lossy());
                found.copied().ok_or(io::ErrorKind::NotFound.into())
            }
            Component::RootDir => Ok(inode),
            _ => panic!("{path:?} leaves its directory"),
        })
    }

    /// The directory that holds `path`, and its name there.
    pub(super) fn locate(&self, path: &Path) -> io::Result<(InodeId, String)> {
        let name = path.file_name().expect("not the root").to_string_lossy().into_owned();
        assert!(name.len() <= 255, "{name} is too long for a file's name");
        Ok((self.resolve(path.parent().expect("not the root"))?, name))
    }

    pub(super) fn find_or_create(&mut self, path: &Path, empty: Content) -> io::Result<InodeId> {
        self.resolve(path).or_else(|_| {
            let (directory, name) = self.locate(path)?;
            let inode = self.new_inode(empty);
            self.edit(directory, Edit::Link { name, inode });
            Ok(inode)
        })
    }

    pub(super) fn names(&self, directory: InodeId) -> &BTreeMap<String, InodeId> {
        match &self.inodes[directory].visible {
            Content::Directory(names) => names,
            Content::File(_) => panic!("a file was used as a directory"),
        }
    }

    pub(super) fn bytes(&self, file: InodeId) -> &[u8] {
        match &self.inodes[file].visible {
            Content::File(bytes) => bytes,
            Content::Directory(_) => panic!("a directory was used as a file"),
        }
    }

    /// Of everything that has a name under `inode`.
    pub(super) fn used_bytes(&self, inode: InodeId) -> u64 {
        match &self.inodes[inode].visible {
            Content::File(bytes) => bytes.len() as u64,
            Content::Directory(names) => names.values().map(|inode| self.used_bytes(*inode)).sum(),
        }
    }

    pub(super) fn edit(&mut self, inode: InodeId, edit: Edit) {
        let inode = &mut self.inodes[inode];
        inode.visible.apply(&edit);
        inode.unsynced.push((self.edit_count, edit));
        self.edit_count += 1;
    }

    /// Durable at once, and alone: it syncs no other write.
    pub(super) fn edit_durably(&mut self, inode: InodeId, edit: &Edit) {
        let inode = &mut self.inodes[inode];
        inode.visible.apply(edit);
        inode.durable.apply(edit);
    }

    /// Covers only the edits that were complete when `edit_count` was `began_at`.
    pub(super) fn sync(&mut self, inode: InodeId, began_at: u64) {
        let inode = &mut self.inodes[inode];
        let covered = inode.unsynced.partition_point(|(number, _)| *number < began_at);
        inode.unsynced.drain(..covered).for_each(|(_, edit)| inode.durable.apply(&edit));
    }

    /// What Linux does when a sync fails: the edits stay visible, and no later sync writes them.
    pub(super) fn forget_unsynced(&mut self, inode: InodeId) {
        self.inodes[inode].unsynced.clear();
    }

    pub(super) fn lose_unsynced(&mut self, below: impl Fn(u64) -> u64) {
        for inode in &mut self.inodes {
            inode.unsynced.drain(..).for_each(|(_, e)| inode.durable.apply_some_of(&e, &below));
            inode.visible.clone_from(&inode.durable);
        }
    }

    pub(super) fn tamper(&mut self, file: InodeId, change: impl FnOnce(&mut Vec<u8>)) {
        let mut bytes = self.bytes(file).to_vec();
        change(&mut bytes);
        let visible = Content::File(bytes);
        self.inodes[file] = Inode { durable: visible.clone(), visible, unsynced: Vec::new() };
    }
}
