//! Walks the batches of one segment, over its file and its unwritten bytes, checking each.

use std::ops::Range;
use std::rc::Rc;

use bytes::{Buf, Bytes};
use chiplog_core::Offset;
use chiplog_core::batch::{BatchHeader, HEADER_BYTES};
use chiplog_core::replica::EpochTable;

use super::Store;
use super::state::Log;
use crate::disk::{BLOCK, File, block_start};
use crate::log::{LogId, Point, Segment, SegmentFile};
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
    store: &'a Store<P>,
    pub(super) place: Place,
    /// The start of the next batch.
    pub(super) at: Point,
    /// The bytes from there on that have been read.
    buffered: Bytes,
    read_bytes: usize,
    /// In all the buffers that its batches are slices of.
    pub(super) total_read_bytes: usize,
}

/// The batch's own checksum leaves out its offset and epoch, so those are held against what the
/// log knows about this place.
pub(crate) fn check_batch(
    header: &BatchHeader,
    batch: &[u8],
    expected: Offset,
    epochs: &EpochTable,
) -> std::result::Result<(), String> {
    header.check_crc(batch).map_err(|error| error.to_string())?;
    if header.base_offset != expected {
        return Err(format!("the batch has offset {} in place of {expected}", header.base_offset));
    }
    if epochs.epoch_at(expected) != Some(header.leader_epoch) {
        return Err(format!("the batch has the wrong leader epoch, {}", header.leader_epoch));
    }
    Ok(())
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
                let damage = Error::damaged(&path, position, what);
                tracing::error!("{damage}");
                damage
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
        match locked.open(name).await {
            Err(error) if error.is_not_found() => {
                Err(self.damage(place.id, name, 0, "the file is missing"))
            }
            opened => opened,
        }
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
        let header = BatchHeader::parse(&self.buffered).map_err(|why| self.damage(why))?;
        if self.at.position + header.size_bytes as u64 > size {
            return Err(self.damage("the batch runs past the end of the segment"));
        }
        Ok(Some(header))
    }

    /// Checks the batch that [`Scan::peek`] has shown.
    pub(super) async fn check_next(&mut self) -> Result<BatchHeader> {
        let header = BatchHeader::parse(&self.buffered).expect("peeked before");
        self.buffer(header.size_bytes).await?;
        let check = |log: &Log, _: &Segment| {
            check_batch(&header, &self.buffered, self.at.offset, &log.state.epochs)
        };
        self.store.with_segment(self.place, check)?.map_err(|why| self.damage(why))?;
        Ok(header)
    }

    /// Takes the batch that [`Scan::peek`] has shown.
    pub(super) async fn next(&mut self) -> Result<Bytes> {
        let header = self.check_next().await?;
        self.at = self.at.after(&header);
        Ok(self.buffered.split_to(header.size_bytes))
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

    pub(super) fn damage(&self, why: impl ToString) -> Error {
        self.store.damage(self.place.id, self.place.file, self.at.position, why)
    }

    async fn buffer(&mut self, wanted: usize) -> Result<()> {
        if self.buffered.len() < wanted {
            let start = self.at.position;
            let size = self.store.with_segment(self.place, |_, segment| segment.size)?;
            let end = size.min(start + self.read_bytes.max(wanted + HEADER_BYTES) as u64);
            self.buffered = self.bytes(start..end).await?;
            self.total_read_bytes += self.buffered.len() + BLOCK as usize;
            self.store.platform.yield_if_needed().await;
        }
        if self.buffered.len() < wanted { Err(self.damage("the file ends early")) } else { Ok(()) }
    }

    /// Fewer than asked for only if the file is shorter than it should be.
    pub(super) async fn bytes(&self, range: Range<u64>) -> Result<Bytes> {
        let (written, unwritten) = self.store.with_segment(self.place, |_, segment| {
            let written = segment.written();
            let in_memory = range.start.max(written) - written..range.end.max(written) - written;
            (written, segment.unwritten.slice(in_memory))
        })?;
        if range.start >= written {
            return Ok(unwritten.into());
        }
        let (first_block, file_end) = (block_start(range.start), range.end.min(written));
        let length = (file_end - first_block).next_multiple_of(BLOCK) as usize;
        let mut bytes = Vec::with_capacity(length + unwritten.len() as usize);
        {
            let _slots = self.store.disk_reads.take(length).await;
            self.store.with_segment(self.place, |_, _| {})?;
            let file = self.store.open_to_read(self.place, self.place.file).await?;
            file.read(first_block, length, &mut bytes).await?;
        }
        self.store.with_segment(self.place, |_, _| {})?;
        if bytes.len() as u64 >= file_end - first_block {
            bytes.truncate((file_end - first_block) as usize);
            unwritten.pieces().for_each(|piece| bytes.extend_from_slice(piece));
        }
        let mut bytes = Bytes::from(bytes);
        bytes.advance(bytes.len().min((range.start - first_block) as usize));
        Ok(bytes)
    }
}
