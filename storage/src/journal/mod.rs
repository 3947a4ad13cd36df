//! The journal: one file of fixed size, written as a ring, with one frame for each commit group.
//!
//! Its space is reserved when it is made, so a full disk cannot fail a commit, and it is written
//! through once in the background, since a synced write is fastest over blocks that hold data.

mod entry;

use std::cell::{Cell, RefCell};
use std::ops::Range;

pub(crate) use entry::{Change, Cut, Entry, Stamp};

use crate::disk::{BLOCK, Disk, File};
use crate::frame::{Cursor, Frame, Salt};
use crate::{Result, Signal};

const FILL_BYTES: u64 = 256 << 10;
/// Not zero, so that a filled block can be told from one that was only reserved.
const FILL_PATTERN: u8 = 0xff;

pub(crate) struct Journal<D: Disk> {
    file: File<D>,
    salt: Salt,
    generation: u64,
    pub(crate) capacity_bytes: u64,
    /// Everything before this is durable.
    head: Cell<Cursor>,
    /// Everything before this is covered by a checkpoint, and may be overwritten.
    tail: Cell<Cursor>,
    /// The end of the frame in flight, or of the last one.
    claimed: Cell<u64>,
    filling: RefCell<Range<u64>>,
    filled: Signal,
}

impl<D: Disk> Journal<D> {
    pub(crate) fn new(
        file: File<D>,
        salt: Salt,
        generation: u64,
        capacity_bytes: u64,
        live: Range<Cursor>,
    ) -> Self {
        Self {
            file,
            salt,
            generation,
            capacity_bytes,
            head: Cell::new(live.end),
            tail: Cell::new(live.start),
            claimed: Cell::new(live.end.position),
            filling: RefCell::new(0..0),
            filled: Signal::default(),
        }
    }

    pub(crate) fn head(&self) -> Cursor {
        self.head.get()
    }

    pub(crate) fn used_bytes(&self) -> u64 {
        self.head.get().position - self.tail.get().position
    }

    pub(crate) fn fits(&self, frame: &Frame) -> bool {
        self.used_bytes() + frame.size_bytes() as u64 <= self.capacity_bytes
    }

    pub(crate) fn free_up_to(&self, tail: Cursor) {
        self.tail.set(tail);
    }

    /// Returns once `frame` is durable. Calls may not overlap, and an error is final.
    pub(crate) async fn write(&self, frame: Frame) -> Result<()> {
        assert!(self.fits(&frame), "a frame would overwrite one that is still needed");
        let at = self.head.get();
        let (bytes, next) = frame.seal(self.salt, at, self.generation);
        self.claimed.set(next.position);
        let clear_of_filler = || {
            let filling = self.filling.borrow();
            filling.is_empty() || next.position <= filling.start
        };
        self.filled.until_true(clear_of_filler).await;

        let position = at.position % self.capacity_bytes;
        let until_wrap = (self.capacity_bytes - position) as usize;
        let (first, wrapped) = bytes.split_at(until_wrap.min(bytes.len()));
        self.file.write(position, &[first]).await?;
        if !wrapped.is_empty() {
            self.file.write(0, &[wrapped]).await?;
        }
        self.head.set(next);
        Ok(())
    }

    /// Writes through the part of the first lap that commits have not reached, until told to stop.
    pub(crate) async fn fill(&self, keep_going: impl Fn() -> bool) -> Result<()> {
        let mut last_block = Vec::new();
        self.file.read(self.capacity_bytes - BLOCK, BLOCK as usize, &mut last_block).await?;
        if last_block.iter().any(|byte| *byte != 0) {
            return Ok(());
        }
        let pattern = vec![FILL_PATTERN; FILL_BYTES as usize];
        let mut start = 0;
        loop {
            // Well ahead of the commits, so that they seldom have to wait.
            start = start.max(self.claimed.get() + FILL_BYTES.min(self.capacity_bytes / 16));
            start = start.next_multiple_of(BLOCK);
            if start >= self.capacity_bytes || !keep_going() {
                return Ok(());
            }
            let end = self.capacity_bytes.min(start + FILL_BYTES);
            self.filling.replace(start..end);
            let written = self.file.write(start, &[&pattern[..(end - start) as usize]]).await;
            self.filling.replace(0..0);
            self.filled.notify();
            written?;
            start = end;
        }
    }
}
