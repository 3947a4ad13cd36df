use std::fmt;
use std::io::{self, Read, Write};
use std::str::FromStr;

use bytes::{Buf, Bytes};

use super::{BatchError, lz4};

/// The most that one batch may decompress to.
pub const MAX_INFLATED_BYTES: usize = 64 << 20;
const STEP_BYTES: usize = 128 << 10;
const DEFLATE_STEP_BYTES: usize = 32 << 10;
const IN_MEMORY: &str = "compressing into memory cannot fail";

/// Java's clients wrap snappy in blocks after this magic and two version numbers; others do not.
const XERIAL_MAGIC: &[u8] = b"\x82SNAPPY\0";
const XERIAL_VERSIONS: [u8; 8] = [0, 0, 0, 1, 0, 0, 0, 1];
const XERIAL_HEADER_BYTES: usize = XERIAL_MAGIC.len() + XERIAL_VERSIONS.len();
/// Its best is three bytes for 64. The claimed length is allocated before anything checks it.
const MAX_SNAPPY_RATIO: usize = 32;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Compression {
    #[default]
    None = 0,
    Gzip = 1,
    Snappy = 2,
    Lz4 = 3,
    Zstd = 4,
}

impl Compression {
    pub const ALL: [Self; 5] = [Self::None, Self::Gzip, Self::Snappy, Self::Lz4, Self::Zstd];

    pub(super) fn from_code(code: u8) -> Result<Self, BatchError> {
        Self::ALL.get(usize::from(code)).copied().ok_or(BatchError::UnknownCodec(code))
    }

    fn name(self) -> &'static str {
        ["none", "gzip", "snappy", "lz4", "zstd"][self as usize]
    }

    /// Compresses all of `bytes` but the first `keep`.
    pub(super) fn compress_after(self, keep: usize, bytes: Vec<u8>) -> Vec<u8> {
        if self == Self::None {
            return bytes;
        }
        let (head, plain) = bytes.split_at(keep);
        self.compress(plain, head.to_vec()).expect(IN_MEMORY)
    }

    fn compress(self, plain: &[u8], mut out: Vec<u8>) -> io::Result<Vec<u8>> {
        match self {
            Self::None => out.extend_from_slice(plain),
            Self::Gzip => {
                let mut encoder = flate2::write::GzEncoder::new(&mut out, Default::default());
                encoder.write_all(plain)?;
                encoder.finish()?;
            }
            Self::Snappy => out.extend(snap::raw::Encoder::new().compress_vec(plain)?),
            Self::Lz4 => {
                let mut encoder = lz4_encoder(&mut out);
                encoder.write_all(plain)?;
                encoder.finish()?;
            }
            Self::Zstd => out.extend(zstd::bulk::compress(plain, zstd::DEFAULT_COMPRESSION_LEVEL)?),
        }
        Ok(out)
    }
}

impl FromStr for Compression {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        let found = Self::ALL.into_iter().find(|codec| codec.name().eq_ignore_ascii_case(name));
        found.ok_or_else(|| format!("{name:?} is not one of none, gzip, snappy, lz4 and zstd"))
    }
}

impl fmt::Display for Compression {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

fn lz4_encoder<W: Write>(out: W) -> lz4_flex::frame::FrameEncoder<W> {
    let frame = lz4_flex::frame::FrameInfo::new().block_size(lz4_flex::frame::BlockSize::Max64KB);
    lz4_flex::frame::FrameEncoder::with_frame_info(frame, out)
}

/// Compresses in steps, so that its caller can yield between them.
pub(super) struct Deflater {
    rest: Bytes,
    sink: Sink,
}

enum Sink {
    Plain(Vec<u8>),
    Gzip(flate2::write::GzEncoder<Vec<u8>>),
    SnappyBlocks(Vec<u8>),
    Lz4(lz4_flex::frame::FrameEncoder<Vec<u8>>),
    Zstd(zstd::Encoder<'static, Vec<u8>>),
}

impl Deflater {
    /// The output follows `head`.
    pub(super) fn new(codec: Compression, plain: Bytes, head: Vec<u8>) -> Self {
        let sink = match codec {
            Compression::None => Sink::Plain(head),
            Compression::Gzip => {
                Sink::Gzip(flate2::write::GzEncoder::new(head, Default::default()))
            }
            Compression::Snappy => {
                Sink::SnappyBlocks([&head, XERIAL_MAGIC, &XERIAL_VERSIONS].concat())
            }
            Compression::Lz4 => Sink::Lz4(lz4_encoder(head)),
            Compression::Zstd => {
                let level = zstd::DEFAULT_COMPRESSION_LEVEL;
                let mut encoder = zstd::Encoder::new(head, level).expect(IN_MEMORY);
                // Or it would set up a window of megabytes for the smallest batch.
                encoder.set_pledged_src_size(Some(plain.len() as u64)).expect(IN_MEMORY);
                Sink::Zstd(encoder)
            }
        };
        Self { rest: plain, sink }
    }

    /// Returns whether all of the input has been taken.
    pub(super) fn step(&mut self) -> bool {
        let part = self.rest.split_to(self.rest.len().min(DEFLATE_STEP_BYTES));
        let written = match &mut self.sink {
            Sink::Plain(out) => out.write_all(&part),
            Sink::Gzip(encoder) => encoder.write_all(&part),
            Sink::SnappyBlocks(out) => {
                let block = snap::raw::Encoder::new().compress_vec(&part).expect(IN_MEMORY);
                out.extend((block.len() as u32).to_be_bytes());
                out.write_all(&block)
            }
            Sink::Lz4(encoder) => encoder.write_all(&part),
            Sink::Zstd(encoder) => encoder.write_all(&part),
        };
        written.expect(IN_MEMORY);
        self.rest.is_empty()
    }

    pub(super) fn finish(self) -> Vec<u8> {
        assert!(self.rest.is_empty(), "it has steps left");
        match self.sink {
            Sink::Plain(out) | Sink::SnappyBlocks(out) => out,
            Sink::Gzip(encoder) => encoder.finish().expect(IN_MEMORY),
            Sink::Lz4(encoder) => encoder.finish().expect(IN_MEMORY),
            Sink::Zstd(encoder) => encoder.finish().expect(IN_MEMORY),
        }
    }
}

/// Decompresses in steps, so that its caller can yield between them, and never past a limit.
pub(super) struct Inflater {
    source: Source,
    limit_bytes: usize,
    pub(super) output: Vec<u8>,
}

enum Source {
    Stream(Box<dyn Read>),
    SnappyBlock(Bytes),
    SnappyBlocks(Bytes),
}

impl Inflater {
    pub(super) fn new(
        codec: Compression,
        stored: Bytes,
        limit_bytes: usize,
    ) -> Result<Self, BatchError> {
        let source = match codec {
            Compression::None => Source::Stream(Box::new(stored.reader())),
            Compression::Gzip => {
                Source::Stream(Box::new(flate2::bufread::MultiGzDecoder::new(stored.reader())))
            }
            Compression::Snappy if stored.starts_with(XERIAL_MAGIC) => {
                Source::SnappyBlocks(stored.slice(XERIAL_HEADER_BYTES.min(stored.len())..))
            }
            Compression::Snappy => Source::SnappyBlock(stored),
            Compression::Lz4 => {
                lz4::check_framing(&stored).map_err(bad)?;
                Source::Stream(Box::new(lz4_flex::frame::FrameDecoder::new(stored.reader())))
            }
            Compression::Zstd => {
                Source::Stream(Box::new(zstd::Decoder::with_buffer(stored.reader()).map_err(bad)?))
            }
        };
        Ok(Self { source, limit_bytes, output: Vec::new() })
    }

    /// Returns whether the output is complete.
    pub(super) fn step(&mut self) -> Result<bool, BatchError> {
        let (block, done) = match &mut self.source {
            Source::Stream(stream) => {
                let mut step = stream.take(STEP_BYTES as u64);
                let added = step.read_to_end(&mut self.output).map_err(bad)?;
                return self.check_room(0).map(|()| added < STEP_BYTES);
            }
            Source::SnappyBlock(block) => (std::mem::take(block), true),
            Source::SnappyBlocks(rest) => {
                let length = rest.try_get_u32().map_err(bad)? as usize;
                if length > rest.len() {
                    return Err(BatchError::Truncated);
                }
                (rest.split_to(length), rest.is_empty())
            }
        };
        let added = snap::raw::decompress_len(&block).map_err(bad)?;
        if added > MAX_SNAPPY_RATIO * block.len() {
            return Err(bad("a snappy block claims more bytes than it can hold"));
        }
        self.check_room(added)?;
        let start = self.output.len();
        self.output.resize(start + added, 0);
        snap::raw::Decoder::new().decompress(&block, &mut self.output[start..]).map_err(bad)?;
        Ok(done)
    }

    pub(super) fn finish(mut self) -> Result<Vec<u8>, BatchError> {
        while !self.step()? {}
        Ok(self.output)
    }

    fn check_room(&self, more_bytes: usize) -> Result<(), BatchError> {
        if self.output.len() + more_bytes > self.limit_bytes {
            return Err(BatchError::InflatesTooFar(self.limit_bytes));
        }
        Ok(())
    }
}

fn bad(error: impl fmt::Display) -> BatchError {
    BatchError::Decompression(error.to_string())
}
