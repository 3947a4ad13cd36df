//! Reads a stopped broker's log directory as its next start would see it, and changes nothing.

use std::path::{Path, PathBuf};

use bytes::Bytes;
use chiplog_core::Offset;
use chiplog_core::batch::{BatchHeader, HEADER_BYTES};

use crate::disk::{BLOCK, Disk, File};
use crate::layout::read_lanes;
use crate::log::{LogName, LogState, Segment};
use crate::recovery::{Recovered, open_required};
use crate::store::check_batch;
use crate::{Error, Result};

const READ_BYTES: u64 = 1 << 20;

pub struct Inspection {
    /// By topic and partition.
    pub logs: Vec<StoredLog>,
    /// Of journals and manifests. The logs lack whatever came after it.
    pub damage: Vec<Error>,
}

pub struct StoredLog {
    directory: PathBuf,
    state: LogState,
    /// Its files were left complete.
    was_clean: bool,
}

pub async fn inspect(disk: &impl Disk, log_dir: &Path) -> Result<Inspection> {
    let (mut logs, mut damage) = (Vec::new(), Vec::new());
    for lane in read_lanes(disk, log_dir).await? {
        let recovered = Recovered::read(disk, &lane).await?;
        let was_clean = recovered.was_clean() && recovered.damage.is_none();
        damage.extend(recovered.damage);
        for state in recovered.logs.into_values().filter(|state| state.disposal.is_none()) {
            logs.push(StoredLog {
                directory: log_dir.join(state.name.to_string()),
                state,
                was_clean,
            });
        }
    }
    logs.sort_by_key(|log| (log.name().topic.clone(), log.name().partition.index));
    Ok(Inspection { logs, damage })
}

impl StoredLog {
    pub fn name(&self) -> &LogName {
        &self.state.name
    }

    pub fn offsets(&self) -> std::ops::Range<Offset> {
        self.state.start..self.state.end
    }

    /// Checks every batch, and shows each to `visit` until that returns `false`. Returns the
    /// first damage in each segment.
    pub async fn walk(
        &self,
        disk: &impl Disk,
        mut visit: impl FnMut(&BatchHeader, &Bytes) -> bool,
    ) -> Result<Vec<Error>> {
        let mut damage = Vec::new();
        for segment in &self.state.segments {
            match self.walk_segment(disk, segment, &mut visit).await {
                Ok(true) => {}
                Ok(false) => break,
                Err(error @ Error::Damaged { .. }) => damage.push(error),
                Err(error) => return Err(error),
            }
        }
        Ok(damage)
    }

    async fn walk_segment<D: Disk>(
        &self,
        disk: &D,
        segment: &Segment,
        visit: &mut impl FnMut(&BatchHeader, &Bytes) -> bool,
    ) -> Result<bool> {
        let path = self.directory.join(segment.log_file().to_string());
        let file = match segment.written() {
            0 => None,
            _ => Some(open_required(disk, path.clone()).await?),
        };
        let mut source = Source { file, segment, read_to: 0, buffered: Bytes::new() };
        let (mut position, mut expected) = (0, segment.base);
        while position < segment.size {
            let damaged = |why: String| Error::damaged(&path, position, why);
            source.buffer(HEADER_BYTES).await?;
            let header =
                BatchHeader::parse(&source.buffered).map_err(|e| damaged(e.to_string()))?;
            source.buffer(header.size_bytes).await?;
            check_batch(&header, &source.buffered, expected, &self.state.epochs)
                .map_err(damaged)?;
            if !visit(&header, &source.buffered.split_to(header.size_bytes)) {
                return Ok(false);
            }
            (position, expected) = (position + header.size_bytes as u64, header.end_offset());
        }
        if self.was_clean && segment.exact && !segment.unwritten.is_empty() {
            check_partial_block(disk, path, segment).await?;
        }
        Ok(true)
    }
}

/// The broker never reads the file's copy of this block, but other people's tools do.
async fn check_partial_block<D: Disk>(disk: &D, path: PathBuf, segment: &Segment) -> Result<()> {
    let (file, mut found) = (open_required(disk, path).await?, Vec::new());
    file.read(segment.written(), BLOCK as usize, &mut found).await?;
    let expected = Bytes::from(segment.unwritten.clone());
    if found == expected {
        return Ok(());
    }
    let same = found.iter().zip(&expected).take_while(|(a, b)| a == b).count();
    let what = "it differs from the manifest's copy, which is whole and is what the broker serves";
    Err(Error::damaged(&file.path, segment.written() + same as u64, what))
}

/// A segment's bytes in order: its file's, then those that only the journal or manifest has.
struct Source<'a, D: Disk> {
    file: Option<File<D>>,
    segment: &'a Segment,
    read_to: u64,
    buffered: Bytes,
}

impl<D: Disk> Source<'_, D> {
    /// Buffers fewer than `wanted` only if there are no more.
    async fn buffer(&mut self, wanted: usize) -> Result<()> {
        if self.buffered.len() >= wanted {
            return Ok(());
        }
        let (mut bytes, written) = (self.buffered.to_vec(), self.segment.written());
        while bytes.len() < wanted && self.read_to < self.segment.size {
            let Some(file) = self.file.as_ref().filter(|_| self.read_to < written) else {
                self.segment.unwritten.pieces().for_each(|piece| bytes.extend_from_slice(piece));
                self.read_to = self.segment.size;
                break;
            };
            let length = READ_BYTES.min(written - self.read_to);
            let full = bytes.len() + length as usize;
            file.read(self.read_to, length.next_multiple_of(BLOCK) as usize, &mut bytes).await?;
            self.read_to =
                if bytes.len() < full { self.segment.size } else { self.read_to + length };
            bytes.truncate(full);
        }
        self.buffered = bytes.into();
        Ok(())
    }
}
