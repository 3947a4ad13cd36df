//! Files that the log does not name, and that a sweep must leave alone for now.

use std::collections::BTreeMap;

use crate::log::SegmentFile;

#[derive(Default)]
pub(in crate::store) struct ExtraFiles {
    /// The revision of the segment that is being written.
    pub(super) draft: Option<u64>,
    /// By index file, the version that replaced each. They stay until the manifest has that too:
    /// losing the end of a damaged journal must not lose records of any age.
    replaced: BTreeMap<SegmentFile, u64>,
    captured_version: u64,
    checkpointed_version: u64,
}

impl ExtraFiles {
    pub(in crate::store) fn has(&self, file: SegmentFile) -> bool {
        self.draft == Some(file.revision) || self.replaced.contains_key(&file.index())
    }

    pub(in crate::store) fn has_replaced(&self) -> bool {
        !self.replaced.is_empty()
    }

    /// The draft has taken the place of `files`.
    pub(in crate::store) fn note_rewrite(&mut self, files: Vec<SegmentFile>, version: u64) {
        self.draft = None;
        self.replaced.extend(files.into_iter().map(|file| (file.index(), version)));
    }

    /// A checkpoint of this version has begun. Returns whether a start from it has files to sweep.
    pub(in crate::store) fn note_capture(&mut self, version: u64) -> bool {
        self.captured_version = version;
        self.has_replaced()
    }

    /// That checkpoint is durable. Returns whether there may be files to release.
    pub(in crate::store) fn note_checkpoint(&mut self) -> bool {
        self.checkpointed_version = self.captured_version;
        self.has_replaced()
    }

    /// Returns whether any file can now be swept.
    pub(in crate::store) fn release(&mut self) -> bool {
        let before = self.replaced.len();
        self.replaced.retain(|_, version| *version > self.checkpointed_version);
        self.replaced.len() < before
    }
}
