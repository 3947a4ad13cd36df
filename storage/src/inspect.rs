//! Reads a stopped broker's log directory as its next start would see it, and changes nothing.

use std::cell::Cell;
use std::ops::Range;
use std::path::{Path, PathBuf};

use bytes::Bytes;
use chiplog_core::Offset;
use chiplog_core::batch::BatchHeader;

use crate::disk::{BLOCK, Disk, File, Flaw, Open};
use crate::holes::{Prober, SegmentBytes};
use crate::layout::read_lanes;
use crate::log::{LogName, LogState, Point, Segment};
use crate::recovery::{Recovered, open_required};
use crate::store::{index_salt, read_index, read_segment};
use crate::{Error, Result};

/// In a segment.
#[derive(Debug)]
pub struct Damage {
    /// It names the file and the byte.
    pub error: Error,
    /// The offsets that cannot be read for it. There may be none.
    pub lost: Range<Offset>,
}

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

    pub fn offsets(&self) -> Range<Offset> {
        self.state.start..self.state.end
    }

    /// Checks every batch, and shows each sound one to `visit` until that returns `false`.
    pub async fn walk(
        &self,
        disk: &impl Disk,
        mut visit: impl FnMut(&BatchHeader, &Bytes) -> bool,
    ) -> Result<Vec<Damage>> {
        let mut damage = Vec::new();
        for segment in &self.state.segments {
            if !self.walk_segment(disk, segment, &mut visit, &mut damage).await? {
                break;
            }
        }
        Ok(damage)
    }

    async fn walk_segment<D: Disk>(
        &self,
        disk: &D,
        segment: &Segment,
        visit: &mut impl FnMut(&BatchHeader, &Bytes) -> bool,
        damage: &mut Vec<Damage>,
    ) -> Result<bool> {
        let path = self.directory.join(segment.log_file().to_string());
        let file = match File::open(disk, path.clone(), Open::ReadOnly).await {
            Ok(file) => Ok(file),
            Err(error) => Err(Flaw::of_open(error)?),
        };
        let source = Source { file, segment, flaw: Cell::new(None) };
        let (points, end) = (self.points(disk, segment).await?, self.state.end_of(segment));
        let mut prober = Prober::new(&source, &self.state.epochs, &points, end);
        let (mut at, found_before) = (Point::first(segment.base), damage.len());
        while at.position < end.position {
            match prober.batch_at(at).await? {
                Ok((header, batch)) if visit(&header, &batch) => at = at.after(&header),
                Ok(_) => return Ok(false),
                Err(why) => {
                    let flaw = source.flaw.get();
                    let hole = prober.hole_from(at).await?;
                    let flaw = flaw.filter(|flaw| flaw.position < hole.to.position);
                    let what = flaw.map_or(why, |flaw| flaw.what.to_owned());
                    let error = Error::damaged(&path, at.position, what);
                    damage.push(Damage { error, lost: hole.lost_from(self.state.start) });
                    at = hole.to;
                }
            }
        }
        let has_copy = self.was_clean && segment.exact && !segment.unwritten.is_empty();
        if has_copy && damage.len() == found_before {
            match check_partial_block(disk, path, segment).await {
                Err(error) if error.is_damage() => {
                    damage.push(Damage { error, lost: end.offset..end.offset });
                }
                checked => checked?,
            }
        }
        Ok(true)
    }

    /// Without those of an index file that is damaged, which a broker would rebuild.
    async fn points<D: Disk>(&self, disk: &D, segment: &Segment) -> Result<Vec<Point>> {
        let read = async {
            let path = self.directory.join(segment.index_file().to_string());
            let (file, salt) =
                (open_required(disk, path).await?, index_salt(&self.state, segment.base));
            read_index(&file, salt, segment.index.written_blocks, segment.size).await
        };
        let written = match read.await {
            Err(error) if error.is_damage() => Vec::new(),
            read => read?,
        };
        Ok([&written[..], &segment.index.unwritten].concat())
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

/// A segment's bytes: its file's, then those that only the journal or manifest has.
struct Source<'a, D: Disk> {
    file: std::result::Result<File<D>, Flaw>,
    segment: &'a Segment,
    /// In the last read of the file.
    flaw: Cell<Option<Flaw>>,
}

impl<D: Disk> SegmentBytes for Source<'_, D> {
    async fn bytes(&self, range: Range<u64>) -> Result<Bytes> {
        let (written, unwritten) = (self.segment.written(), self.segment.unwritten_in(&range));
        if range.start >= written {
            return Ok(unwritten.into());
        }
        let file = self.file.as_ref().map_err(|flaw| *flaw);
        let (bytes, flaw) = read_segment(file, (written, unwritten), range).await?;
        self.flaw.set(flaw);
        Ok(bytes)
    }

    fn resumes_at(&self) -> Option<u64> {
        self.flaw.get().filter(|flaw| flaw.is_end).map(|_| self.segment.written())
    }
}
