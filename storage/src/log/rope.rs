use std::collections::VecDeque;
use std::ops::Range;

use bytes::{Buf, Bytes};
use serde::{Deserialize, Serialize};

/// A run of bytes held as shared pieces.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(from = "Bytes", into = "Bytes")]
pub(crate) struct Rope {
    pieces: VecDeque<Bytes>,
    len: u64,
}

impl Rope {
    pub(crate) fn len(&self) -> u64 {
        self.len
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.len == 0
    }

    pub(crate) fn push(&mut self, piece: Bytes) {
        self.len += piece.len() as u64;
        self.pieces.push_back(piece);
    }

    pub(crate) fn pieces(&self) -> impl Iterator<Item = &[u8]> {
        self.pieces.iter().map(|piece| &piece[..])
    }

    pub(crate) fn slice(&self, range: Range<u64>) -> Self {
        let mut sliced = Self::default();
        let mut start = 0;
        for piece in &self.pieces {
            if start >= range.end {
                break;
            }
            let end = start + piece.len() as u64;
            if end > range.start {
                let (from, to) = (range.start.max(start) - start, range.end.min(end) - start);
                sliced.push(piece.slice(from as usize..to as usize));
            }
            start = end;
        }
        sliced
    }

    pub(crate) fn drop_front(&mut self, count: u64) {
        self.len -= count;
        let mut count = count as usize;
        while let Some(piece) = self.pieces.pop_front_if(|piece| piece.len() <= count) {
            count -= piece.len();
        }
        if let Some(first) = self.pieces.front_mut().filter(|_| count > 0) {
            first.advance(count);
            // What is left may stay for as long as the partition is idle, and must not keep a
            // large batch alive.
            if first.len() < crate::disk::BLOCK as usize {
                *first = Bytes::copy_from_slice(first);
            }
        }
        self.pieces.shrink_to(2 * self.pieces.len());
    }
}

impl From<Bytes> for Rope {
    fn from(bytes: Bytes) -> Self {
        let mut rope = Self::default();
        rope.push(bytes);
        rope
    }
}

impl From<Rope> for Bytes {
    fn from(rope: Rope) -> Self {
        rope.pieces().collect::<Vec<_>>().concat().into()
    }
}
