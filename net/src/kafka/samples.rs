//! Requests of every API and version, for the tests and the fuzzer.

use bytes::BufMut;
use rand::rngs::StdRng;
use rand::{RngCore, SeedableRng};

use super::Api;
use super::fetch_reply::put_varint;
use super::shape::Kind;

/// Writes a random request that follows a layout.
struct Author {
    rng: StdRng,
    version: i16,
    is_flexible: bool,
    bytes: Vec<u8>,
    lengths_written: usize,
    /// Which count or length is to be two billion.
    lie_at: Option<usize>,
}

impl Author {
    fn below(&mut self, bound: u32) -> usize {
        (self.rng.next_u32() % bound) as usize
    }

    fn varint(&mut self, honest: usize) {
        let length = self.maybe_lie(honest);
        put_varint(&mut self.bytes, length);
    }

    fn maybe_lie(&mut self, honest: usize) -> usize {
        self.lengths_written += 1;
        if self.lie_at == Some(self.lengths_written - 1) { 2_000_000_000 } else { honest }
    }

    fn length(&mut self, honest: usize, is_short: bool) {
        if self.is_flexible {
            return self.varint(honest + 1);
        }
        match self.maybe_lie(honest) {
            length if is_short => self.bytes.put_i16(length.min(i16::MAX as usize) as i16),
            length => self.bytes.put_i32(length as i32),
        }
    }

    fn write(&mut self, kind: &Kind) {
        match kind {
            // A flag comes back as 0 or 1, and an empty tagged field not at all.
            Kind::Fixed(1) => self.bytes.push(1),
            Kind::Fixed(size) => {
                (0..*size).for_each(|_| self.bytes.push(self.rng.next_u32() as u8))
            }
            Kind::String | Kind::Bytes => {
                let size = [1, 5, 200][self.below(3)];
                self.length(size, matches!(kind, Kind::String));
                self.bytes.put_bytes(b'x', size);
            }
            Kind::Array(element) => {
                let count = self.below(3);
                self.length(count, false);
                (0..count).for_each(|_| self.write(element));
            }
            Kind::Optional(_) if self.below(2) == 0 => self.bytes.put_i8(-1),
            Kind::Optional(inner) => {
                self.bytes.put_i8(1);
                self.write(inner);
            }
            Kind::Struct(fields) => {
                let present: Vec<_> =
                    fields.iter().filter(|f| f.versions.contains(&self.version)).collect();
                present
                    .iter()
                    .filter(|f| f.tag.is_none())
                    .for_each(|field| self.write(&field.kind));
                if self.is_flexible {
                    let known = present.iter().filter_map(|field| Some((field.tag?, &field.kind)));
                    let all = known.chain([(99, &Kind::Fixed(3))]);
                    let tagged: Vec<_> = all.filter(|_| self.below(2) == 0).collect();
                    self.write_tagged(&tagged);
                }
            }
        }
    }

    fn write_tagged(&mut self, tagged: &[(u32, &Kind)]) {
        self.varint(tagged.len());
        for (tag, kind) in tagged {
            let before = std::mem::take(&mut self.bytes);
            self.write(kind);
            let content = std::mem::replace(&mut self.bytes, before);
            self.bytes.push(*tag as u8);
            self.varint(content.len());
            self.bytes.extend(content);
        }
    }
}

#[cfg_attr(not(test), expect(dead_code, reason = "the fuzzer takes only the frame"))]
pub(super) struct Written {
    pub(super) frame: Vec<u8>,
    pub(super) body_at: usize,
    pub(super) lengths: usize,
}

pub(super) fn write(api: &Api, version: i16, seed: u8, lie_at: Option<usize>) -> Written {
    let rng = StdRng::seed_from_u64(seed.into());
    let mut author =
        Author { rng, version, is_flexible: false, bytes: vec![0; 4], lengths_written: 0, lie_at };
    author.bytes.put_i16(api.key);
    author.bytes.put_i16(version);
    author.bytes.put_i32(7);
    author.write(&Kind::String);
    author.is_flexible = api.is_flexible(version);
    author.write(&Kind::Struct(&[]));
    let body_at = author.bytes.len();
    author.write(api.layout);
    Written { frame: author.bytes, body_at, lengths: author.lengths_written }
}
