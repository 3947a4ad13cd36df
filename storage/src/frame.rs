//! The checksummed envelope of everything we store besides record batches.
//!
//! A frame starts on a block and is padded to one, so writing it never touches an earlier frame.
//! Its checksum covers a secret of its file, its own position and the checksum of the frame
//! before. So a frame is valid in one place only: not in another file, not on a later lap of the
//! journal, and not inside a record that a user wrote.

use bytes::{Buf, BufMut, Bytes};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::disk::{BLOCK, Disk, File};
use crate::{Error, Result};

const MAGIC: u32 = u32::from_le_bytes(*b"CHPF");
const VERSION: u16 = 1;
pub(crate) const HEADER_BYTES: usize = 34;
const READ_BYTES: u64 = 1 << 20;

/// The secret of one file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Salt(pub(crate) u64);

/// A place between two frames.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Cursor {
    /// In a ring, this keeps rising from lap to lap.
    pub(crate) position: u64,
    previous_crc: u32,
}

impl Cursor {
    /// For a frame that stands by itself.
    pub(crate) fn unchained(position: u64) -> Self {
        Self { position, previous_crc: 0 }
    }

    fn after(self, frame_bytes: usize, crc: u32) -> Self {
        let position = self.position + (frame_bytes as u64).next_multiple_of(BLOCK);
        Self { position, previous_crc: crc }
    }
}

/// A frame being filled.
pub(crate) struct Frame(Vec<u8>);

impl Frame {
    pub(crate) fn new() -> Self {
        let mut bytes = Vec::with_capacity(BLOCK as usize);
        bytes.resize(HEADER_BYTES, 0);
        Self(bytes)
    }

    pub(crate) fn holding(value: &impl Serialize) -> Self {
        let mut frame = Self::new();
        frame.push(value);
        frame
    }

    pub(crate) fn push(&mut self, value: &impl Serialize) {
        postcard::to_io(value, &mut self.0).expect("encoding into memory cannot fail");
    }

    pub(crate) fn size_bytes(&self) -> usize {
        self.0.len()
    }

    /// Returns the bytes to write at `at`, and the place after them. `generation` differs from run
    /// to run, so that what a crash left behind never chains onto a later run's frame.
    pub(crate) fn seal(self, salt: Salt, at: Cursor, generation: u64) -> (Vec<u8>, Cursor) {
        let mut bytes = self.0;
        let size = bytes.len();
        let mut header = &mut bytes[4..HEADER_BYTES];
        header.put_u32_le(MAGIC);
        header.put_u16_le(VERSION);
        header.put_u32_le(u32::try_from(size).expect("a frame is under 4 GiB"));
        header.put_u64_le(at.position);
        header.put_u32_le(at.previous_crc);
        header.put_u64_le(generation);
        let crc = checksum(salt, &bytes);
        bytes[..4].copy_from_slice(&crc.to_le_bytes());
        (bytes, at.after(size, crc))
    }
}

fn checksum(salt: Salt, frame: &[u8]) -> u32 {
    let mut hasher = crc32fast::Hasher::new();
    hasher.update(&salt.0.to_le_bytes());
    hasher.update(&frame[4..]);
    hasher.finalize()
}

struct Header {
    crc: u32,
    version: u16,
    size: usize,
    at: Cursor,
}

impl Header {
    fn parse(bytes: &[u8]) -> Option<Self> {
        let mut fields = bytes.get(..HEADER_BYTES)?;
        let (crc, magic) = (fields.get_u32_le(), fields.get_u32_le());
        let (version, size) = (fields.get_u16_le(), fields.get_u32_le() as usize);
        let at = Cursor { position: fields.get_u64_le(), previous_crc: fields.get_u32_le() };
        (magic == MAGIC && size >= HEADER_BYTES).then_some(Self { crc, version, size, at })
    }
}

/// Reads a file's frames in order.
pub(crate) struct FrameReader<'a, D: Disk> {
    file: &'a File<D>,
    salt: Salt,
    /// `u64::MAX` for a file that is not a ring.
    ring_bytes: u64,
    pub(crate) cursor: Cursor,
    window: Bytes,
    window_position: u64,
}

impl<'a, D: Disk> FrameReader<'a, D> {
    pub(crate) fn new(file: &'a File<D>, salt: Salt) -> Self {
        Self::in_ring(file, salt, u64::MAX, Cursor::default())
    }

    pub(crate) fn in_ring(file: &'a File<D>, salt: Salt, ring_bytes: u64, cursor: Cursor) -> Self {
        Self { file, salt, ring_bytes, cursor, window: Bytes::new(), window_position: 0 }
    }

    /// The next frame's content, or `None` where the chain ends.
    pub(crate) async fn next(&mut self) -> Result<Option<Bytes>> {
        let at = self.cursor;
        let Some((header, frame)) = self.frame_at(at.position).await? else { return Ok(None) };
        if header.at != at {
            return Ok(None);
        }
        self.cursor = at.after(header.size, header.crc);
        Ok(Some(frame.slice(HEADER_BYTES..)))
    }

    pub(crate) async fn next_value<T: DeserializeOwned>(&mut self) -> Result<Option<T>> {
        let position = self.cursor.position;
        let Some(content) = self.next().await? else { return Ok(None) };
        postcard::from_bytes(&content).map(Some).map_err(|error| self.damage(position, error))
    }

    /// Call where the chain ended: whether the frame that belongs there has a whole header.
    pub(crate) async fn is_next_begun(&mut self) -> Result<bool> {
        let header = Header::parse(&self.bytes_at(self.cursor.position, HEADER_BYTES).await?);
        Ok(header.is_some_and(|header| header.at == self.cursor))
    }

    /// Call where the chain ended. A frame is written only once the one before it is durable, so
    /// a valid frame further on proves that this is damage, and not a write that a crash tore.
    pub(crate) async fn check_nothing_follows(&mut self) -> Result<()> {
        let end = self.cursor.position;
        for position in (end..end.saturating_add(self.ring_bytes)).step_by(BLOCK as usize) {
            if self.bytes_at(position, 1).await?.is_empty() {
                break;
            }
            let Some(header) = Header::parse(&self.bytes_at(position, HEADER_BYTES).await?) else {
                continue;
            };
            // It may be laps ahead, if the reader began at a place that has since been reused.
            let claimed = header.at.position;
            let belongs = claimed % self.ring_bytes == position % self.ring_bytes;
            if claimed >= end && belongs && self.frame_at(position).await?.is_some() {
                return Err(self.damage(end, "a frame is unreadable, and later ones are whole"));
            }
        }
        Ok(())
    }

    /// A ring never changes its length, so one that is shorter has lost frames, even if it was
    /// cut exactly between two.
    pub(crate) async fn check_ring_is_whole(&mut self) -> Result<()> {
        if self.bytes_at(self.ring_bytes - BLOCK, BLOCK as usize).await?.len() < BLOCK as usize {
            return Err(self.damage(self.cursor.position, "the file has been shortened"));
        }
        Ok(())
    }

    pub(crate) fn damage(&self, position: u64, what: impl ToString) -> Error {
        Error::damaged(&self.file.path, position % self.ring_bytes, what)
    }

    async fn frame_at(&mut self, position: u64) -> Result<Option<(Header, Bytes)>> {
        let header = Header::parse(&self.bytes_at(position, HEADER_BYTES).await?);
        let Some(header) = header.filter(|h| h.size as u64 <= self.ring_bytes) else {
            return Ok(None);
        };
        let frame = self.bytes_at(position, header.size).await?;
        if frame.len() < header.size || checksum(self.salt, &frame) != header.crc {
            return Ok(None);
        }
        if header.version != VERSION {
            let path = self.file.path.clone();
            return Err(Error::UnknownVersion { path, version: header.version });
        }
        Ok(Some((header, frame)))
    }

    /// Fewer than `length` only where the file ends.
    async fn bytes_at(&mut self, position: u64, length: usize) -> Result<Bytes> {
        let window_end = self.window_position + self.window.len() as u64;
        if position < self.window_position || position + length as u64 > window_end {
            let mut bytes = Vec::new();
            while bytes.len() < length {
                let in_file = (position + bytes.len() as u64) % self.ring_bytes;
                let wanted = READ_BYTES.min(self.ring_bytes - in_file) as usize;
                let before = bytes.len();
                match self.file.read(in_file, wanted, &mut bytes).await {
                    Err(error) if error.is_unreadable() => return Err(self.damage(in_file, error)),
                    read => read?,
                }
                if bytes.len() - before < wanted {
                    break;
                }
            }
            (self.window, self.window_position) = (bytes.into(), position);
        }
        let start = (position - self.window_position) as usize;
        Ok(self.window.slice(start..self.window.len().min(start + length)))
    }
}
