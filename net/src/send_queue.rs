use std::collections::VecDeque;
use std::io::IoSlice;
use std::mem;

use bytes::{Buf, Bytes};

/// Below this, a copy costs less than one more slice in a vectored write.
const SHARE_FROM_BYTES: usize = 2 << 10;
/// A tail is freed only as a whole, so a queue that never runs empty must start new ones.
const MAX_TAIL_BYTES: usize = 128 << 10;
const IDLE_TAIL_BYTES: usize = 8 << 10;
const IDLE_CHUNKS: usize = 64;

/// Bytes waiting for a socket. Small pieces are copied together, and large ones are shared.
#[derive(Debug, Default)]
pub struct SendQueue {
    /// None is empty, and all go before the tail.
    chunks: VecDeque<Bytes>,
    tail: Vec<u8>,
    tail_sent_bytes: usize,
    waiting_bytes: usize,
}

impl SendQueue {
    pub fn copy(&mut self, bytes: &[u8]) {
        if self.tail.len() >= MAX_TAIL_BYTES {
            self.seal_tail();
        }
        self.tail.extend_from_slice(bytes);
        self.waiting_bytes += bytes.len();
    }

    pub fn share(&mut self, bytes: &Bytes) {
        if bytes.len() < SHARE_FROM_BYTES {
            return self.copy(bytes);
        }
        self.seal_tail();
        self.chunks.push_back(bytes.clone());
        self.waiting_bytes += bytes.len();
    }

    pub fn len(&self) -> usize {
        self.waiting_bytes
    }

    pub fn is_empty(&self) -> bool {
        self.waiting_bytes == 0
    }

    fn unsent_tail(&self) -> &[u8] {
        &self.tail[self.tail_sent_bytes..]
    }

    fn seal_tail(&mut self) {
        if !self.unsent_tail().is_empty() {
            let mut chunk = Bytes::from(mem::take(&mut self.tail));
            chunk.advance(mem::take(&mut self.tail_sent_bytes));
            self.chunks.push_back(chunk);
        }
    }
}

impl Buf for SendQueue {
    fn remaining(&self) -> usize {
        self.waiting_bytes
    }

    fn chunk(&self) -> &[u8] {
        self.chunks.front().map_or(self.unsent_tail(), |chunk| chunk)
    }

    fn chunks_vectored<'a>(&'a self, slices: &mut [IoSlice<'a>]) -> usize {
        let tail = Some(self.unsent_tail()).filter(|tail| !tail.is_empty());
        let chunks = self.chunks.iter().map(|chunk| &chunk[..]).chain(tail);
        let mut filled = 0;
        for (slice, chunk) in slices.iter_mut().zip(chunks) {
            *slice = IoSlice::new(chunk);
            filled += 1;
        }
        filled
    }

    fn advance(&mut self, mut sent_bytes: usize) {
        assert!(sent_bytes <= self.waiting_bytes, "more was sent than was waiting");
        self.waiting_bytes -= sent_bytes;
        while let Some(chunk) = self.chunks.pop_front_if(|chunk| chunk.len() <= sent_bytes) {
            sent_bytes -= chunk.len();
        }
        match self.chunks.front_mut() {
            Some(chunk) => chunk.advance(sent_bytes),
            None => self.tail_sent_bytes += sent_bytes,
        }
        if self.is_empty() {
            self.tail_sent_bytes = 0;
            self.tail.clear();
            self.tail.shrink_to(IDLE_TAIL_BYTES);
            self.chunks.shrink_to(IDLE_CHUNKS);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn partial_writes_between_pushes_keep_every_byte_in_order() {
        let (mut queue, mut pushed, mut sent) = (SendQueue::default(), Vec::new(), Vec::new());
        for round in 0..2000_usize {
            let piece = Bytes::from(vec![round as u8; round * 37 % 3000]);
            queue.share(&piece);
            pushed.extend_from_slice(&piece);
            let mut slices = [IoSlice::new(&[]); 3];
            let filled = queue.chunks_vectored(&mut slices);
            let written = slices[..filled].iter().flat_map(|slice| slice.iter());
            let before = sent.len();
            sent.extend(written.take(round * 53 % 2900));
            queue.advance(sent.len() - before);
        }
        sent.extend(queue.copy_to_bytes(queue.len()));
        assert!(sent == pushed);
    }

    #[test]
    fn large_bytes_are_shared_and_an_empty_queue_keeps_little() {
        let (mut queue, large) = (SendQueue::default(), Bytes::from(vec![1; 1 << 20]));
        queue.share(&large);
        assert_eq!(queue.chunk().as_ptr(), large.as_ptr());
        queue.copy(&large);
        queue.advance(2 << 20);
        assert!(large.is_unique() && queue.tail.capacity() <= IDLE_TAIL_BYTES);
    }
}
