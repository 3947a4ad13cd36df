//! Walks the batches of one segment, over its file and its unwritten bytes, checking each.

use std::cell::Cell;
use std::ops::Range;
use std::rc::Rc;

use bytes::Bytes;
use chiplog_core::batch::{BatchHeader, HEADER_BYTES};

use super::Store;
use super::state::Log;
use crate::disk::{BLOCK, Disk, File, Flaw, block_start};
use crate::holes::{MAX_BATCH_BYTES, SegmentBytes, check_batch};
use crate::log::{LogId, Point, Rope, Segment, SegmentFile};
use crate::{Error, Platform, Result};

const MIN_READ_BYTES: usize = 64 << 10;
const MAX_READ_BYTES: usize = 1 << 20;

/// A segment, for as long as no truncation, trim or compaction gets in the way.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Place {
    pub(super) id: LogId,
    pub(super) file: SegmentFile,
    pub(super) generation: u64,
}

pub(super) struct Scan<'a, P: Platform> {
    pub(super) store: &'a Store<P>,
    pub(super) place: Place,
    /// The start of the next batch.
    pub(super) at: Point,
    /// The bytes from there on that have been read.
    buffered: Bytes,
    read_bytes: usize,
    /// In the last read.
    pub(super) flaw: Cell<Option<Flaw>>,
    /// In all the buffers that its batches are slices of.
    pub(super) total_read_bytes: usize,
}

/// The bytes of `range`, from `file` as far as `written`, and then from memory. Zeros stand for
/// what the file cannot give.
pub(crate) async fn read_segment<D: Disk>(
    file: std::result::Result<&File<D>, Flaw>,
    (written, unwritten): (u64, Rope),
    range: Range<u64>,
) -> Result<(Bytes, Option<Flaw>)> {
    let blocks = block_start(range.start)..range.end.min(written);
    let length = (blocks.end - blocks.start) as usize;
    let mut bytes = Vec::with_capacity(length + BLOCK.max(unwritten.len()) as usize);
    let flaw = match file {
        Ok(file) => file.read_or_zeros(blocks.clone(), &mut bytes).await?,
        Err(flaw) => Some(flaw),
    };
    bytes.resize(length, 0);
    unwritten.pieces().for_each(|piece| bytes.extend_from_slice(piece));
    Ok((Bytes::from(bytes).slice((range.start - blocks.start) as usize..), flaw))
}

impl<P: Platform> Store<P> {
    pub(super) fn with_segment<T>(
        &self,
        place: Place,
        look: impl FnOnce(&Log, &Segment) -> T,
    ) -> Result<T> {
        let state = self.state.borrow();
        let log = state.log(place.id)?;
        let segment =
            log.state.segment(place.file.base).filter(|_| log.generation == place.generation);
        Ok(look(log, segment.ok_or(Error::Changed)?))
    }

    pub(super) fn damage(
        &self,
        id: LogId,
        file: SegmentFile,
        position: u64,
        what: impl ToString,
    ) -> Error {
        match self.state.borrow().log(id) {
            Ok(log) => {
                let path = self.log_dir.join(log.state.name.to_string()).join(file.to_string());
                Error::damaged(&path, position, what)
            }
            Err(removed) => removed,
        }
    }

    pub(super) async fn open_to_read(
        &self,
        place: Place,
        name: SegmentFile,
    ) -> Result<Rc<File<P::Disk>>> {
        if let Some(file) = self.open_files.borrow_mut().get(place.id, name) {
            return Ok(file);
        }
        let locked = self.lock_files(place.id).await?;
        self.with_segment(place, |_, _| {})?;
        locked.open(name).await
    }
}

impl<'a, P: Platform> Scan<'a, P> {
    pub(super) fn new(store: &'a Store<P>, place: Place, at: Point) -> Self {
        Self {
            store,
            place,
            at,
            buffered: Bytes::new(),
            read_bytes: MIN_READ_BYTES,
            flaw: Cell::new(None),
            total_read_bytes: 0,
        }
    }

    pub(super) fn expect_bytes(&mut self, bytes: usize) {
        self.read_bytes = (bytes + HEADER_BYTES).clamp(MIN_READ_BYTES, MAX_READ_BYTES);
    }

    /// The next batch's header, unchecked, or `None` at the segment's end.
    pub(super) async fn peek(&mut self) -> Result<Option<BatchHeader>> {
        let size = self.store.with_segment(self.place, |_, segment| segment.size)?;
        if self.at.position == size {
            return Ok(None);
        }
        self.buffer(HEADER_BYTES).await?;
        let header = BatchHeader::parse(&self.buffered)
            .map_err(|why| self.damage_within(HEADER_BYTES, why))?;
        if self.at.position + header.size_bytes as u64 > size || header.size_bytes > MAX_BATCH_BYTES
        {
            return Err(self.damage("the batch runs past the end of the segment"));
        }
        Ok(Some(header))
    }

    /// Checks the batch that [`Scan::peek`] has shown.
    pub(super) async fn check_next(&mut self) -> Result<BatchHeader> {
        let header = BatchHeader::parse(&self.buffered).expect("peeked before");
        self.buffer(header.size_bytes).await?;
        let check = |log: &Log, _: &Segment| {
            check_batch(&header, &self.buffered, self.at.offset, &log.state.epochs)?;
            // A cut inside a hole leaves the hole's bytes, which may become readable again.
            let is_cut_off = header.end_offset() > log.state.end;
            if is_cut_off { Err("the batch has been cut off".to_owned()) } else { Ok(()) }
        };
        let checked = self.store.with_segment(self.place, check)?;
        checked.map_err(|why| self.damage_within(header.size_bytes, why))?;
        Ok(header)
    }

    /// Takes the batch that [`Scan::peek`] has shown.
    pub(super) async fn next(&mut self) -> Result<Bytes> {
        let header = self.check_next().await?;
        self.at = self.at.after(&header);
        Ok(self.buffered.split_to(header.size_bytes))
    }

    /// The next batch, checked, or `None` at the segment's end.
    pub(super) async fn take(&mut self) -> Result<Option<(BatchHeader, Bytes)>> {
        let Some(header) = self.peek().await? else { return Ok(None) };
        Ok(Some((header, self.next().await?)))
    }

    /// `at` must be the start of a batch or of a hole.
    pub(super) fn move_to(&mut self, at: Point) {
        (self.at, self.buffered) = (at, Bytes::new());
    }

    /// Lets the next read go on from here without the index.
    pub(super) fn remember_place(&self) {
        let mut state = self.store.state.borrow_mut();
        if let Ok(log) = state.log_mut(self.place.id)
            && log.generation == self.place.generation
        {
            log.resume_at = Some((self.place.file.base, self.at));
        }
    }

    /// The next batch is damaged, which makes the segment a suspect.
    pub(super) fn damage(&self, why: impl ToString) -> Error {
        let damage = self.store.damage(self.place.id, self.place.file, self.at.position, why);
        self.store.suspect(self.place, self.at.position, &damage);
        damage
    }

    /// If the file could not give some of the next `bytes`, that is the cause to name.
    fn damage_within(&self, bytes: usize, why: impl ToString) -> Error {
        match self.flaw.get().filter(|flaw| flaw.position < self.at.position + bytes as u64) {
            Some(flaw) => self.damage(flaw.what),
            None => self.damage(why),
        }
    }

    async fn buffer(&mut self, wanted: usize) -> Result<()> {
        if self.buffered.len() < wanted {
            let start = self.at.position;
            let size = self.store.with_segment(self.place, |_, segment| segment.size)?;
            let end = size.min(start + self.read_bytes.max(wanted + HEADER_BYTES) as u64);
            self.buffered = self.bytes(start..end).await?;
            self.total_read_bytes += self.buffered.len() + BLOCK as usize;
        }
        match self.buffered.len() < wanted {
            true => Err(self.damage("the batch runs past the end of the segment")),
            false => Ok(()),
        }
    }
}

impl<P: Platform> SegmentBytes for Scan<'_, P> {
    async fn bytes(&self, range: Range<u64>) -> Result<Bytes> {
        let (store, place) = (self.store, self.place);
        store.platform.yield_if_needed().await;
        let (written, unwritten) = store
            .with_segment(place, |_, segment| (segment.written(), segment.unwritten_in(&range)))?;
        self.flaw.set(None);
        if range.start >= written {
            return Ok(unwritten.into());
        }
        let length = range.end.min(written) - block_start(range.start);
        let _slots = store.disk_reads.take(length as usize).await;
        store.with_segment(place, |_, _| {})?;
        let file = match store.open_to_read(place, place.file).await {
            Ok(file) => Ok(file),
            Err(error) => Err(Flaw::of_open(error)?),
        };
        let file = file.as_deref().map_err(|flaw| *flaw);
        let (bytes, flaw) = read_segment(file, (written, unwritten), range).await?;
        store.with_segment(place, |_, _| {})?;
        self.flaw.set(flaw);
        Ok(bytes)
    }

    fn resumes_at(&self) -> Option<u64> {
        self.flaw.get().filter(|flaw| flaw.is_end)?;
        self.store.with_segment(self.place, |_, segment| segment.written()).ok()
    }
}
