//! The preamble, and the frame around each FlatBuffer.

use bytes::{Buf, Bytes};
use flatbuffers::{FlatBufferBuilder, Follow, Verifiable, VerifierOptions};

use super::{ClientMessage, ServerMessage, encode_client, encode_server};
use crate::{SendQueue, WireError};

pub const VERSION: u16 = 1;
pub const PREAMBLE_BYTES: usize = 8;
const MAGIC: [u8; 4] = *b"CHIP";
const MAGIC_BEFORE_TLS: [u8; 4] = *b"CHIS";
const ANY_SHARD: u16 = u16::MAX;

const LENGTH_BYTES: usize = 4;
const PREFIX_BYTES: usize = 2 * LENGTH_BYTES;
/// A builder that one large message has grown past this is not kept.
const KEPT_BUILDER_BYTES: usize = 1 << 20;

/// What a client sends first. It comes before any TLS, so that the right shard does the handshake.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Preamble {
    pub version: u16,
    /// `None` leaves the choice to the broker.
    pub shard: Option<u16>,
}

impl Preamble {
    pub fn parse(bytes: [u8; PREAMBLE_BYTES]) -> Result<Self, WireError> {
        let fields = bytes.strip_prefix(&MAGIC).or(bytes.strip_prefix(&MAGIC_BEFORE_TLS));
        let mut fields = fields.ok_or(WireError::Magic)?;
        let (version, shard) = (fields.get_u16_le(), fields.get_u16_le());
        Ok(Self { version, shard: (shard != ANY_SHARD).then_some(shard) })
    }

    pub fn announces_tls(bytes: [u8; PREAMBLE_BYTES]) -> bool {
        bytes.starts_with(&MAGIC_BEFORE_TLS)
    }

    pub fn to_bytes_before_tls(self) -> [u8; PREAMBLE_BYTES] {
        let mut bytes = self.to_bytes();
        bytes[..4].copy_from_slice(&MAGIC_BEFORE_TLS);
        bytes
    }

    pub fn to_bytes(self) -> [u8; PREAMBLE_BYTES] {
        let mut bytes = [0; PREAMBLE_BYTES];
        bytes[..4].copy_from_slice(&MAGIC);
        bytes[4..6].copy_from_slice(&self.version.to_le_bytes());
        bytes[6..].copy_from_slice(&self.shard.unwrap_or(ANY_SHARD).to_le_bytes());
        bytes
    }
}

/// The size, prefix included, of the frame at the front of `buffered`, once that can be told.
pub fn frame_size(mut buffered: &[u8], max_bytes: usize) -> Result<Option<usize>, WireError> {
    let Ok(rest_bytes) = buffered.try_get_u32_le() else { return Ok(None) };
    match LENGTH_BYTES + rest_bytes as usize {
        ..=PREFIX_BYTES => Err(WireError::Malformed("it is too short to hold a message")),
        size if size > max_bytes => {
            Err(WireError::TooLarge { what: "frame", size, limit: max_bytes })
        }
        size => Ok(Some(size)),
    }
}

/// What one FlatBuffer may cost to decode.
pub(super) struct Limits {
    pub(super) flatbuffer_bytes: usize,
    pub(super) tables: usize,
}

/// Verifies a frame's FlatBuffer, and returns its root and the bytes that follow it.
pub(super) fn open<'a, Root>(
    frame: &'a Bytes,
    limits: Limits,
) -> Result<(Root::Inner, Payload), WireError>
where
    Root: Follow<'a> + Verifiable + 'a,
{
    if frame_size(frame, usize::MAX)? != Some(frame.len()) {
        return Err(WireError::Malformed("its length is not the one that it gives"));
    }
    let size = (&frame[LENGTH_BYTES..]).get_u32_le() as usize;
    if size > limits.flatbuffer_bytes {
        let limit = limits.flatbuffer_bytes;
        return Err(WireError::TooLarge { what: "frame's FlatBuffer", size, limit });
    }
    let flatbuffer = frame[PREFIX_BYTES..]
        .get(..size)
        .ok_or(WireError::Malformed("its FlatBuffer reaches past its end"))?;
    let options = VerifierOptions {
        max_depth: 8,
        max_tables: limits.tables,
        // An object counts each time that it is pointed to, so sharing cannot amplify. Honest
        // messages share only their vtables, and stay well below this.
        max_apparent_size: 4 * size + 1024,
        ignore_missing_null_terminator: false,
    };
    let root = flatbuffers::root_with_opts::<Root>(&options, flatbuffer).map_err(|error| {
        WireError::FlatBuffer(error.to_string().lines().next().unwrap_or_default().to_owned())
    })?;
    Ok((root, Payload(frame.slice(PREFIX_BYTES + size..))))
}

/// The record bytes of a frame that no table has claimed yet.
pub(super) struct Payload(Bytes);

impl Payload {
    const MISMATCH: WireError =
        WireError::Malformed("its batch sizes do not add up to the bytes after its FlatBuffer");

    pub(super) fn take(&mut self, size_bytes: u32) -> Result<Bytes, WireError> {
        if size_bytes as usize > self.0.len() {
            return Err(Self::MISMATCH);
        }
        Ok(self.0.split_to(size_bytes as usize))
    }

    pub(super) fn finish(self) -> Result<(), WireError> {
        if self.0.is_empty() { Ok(()) } else { Err(Self::MISMATCH) }
    }
}

/// Turns messages into frames, reusing one builder.
#[derive(Default)]
pub struct Encoder {
    builder: FlatBufferBuilder<'static>,
}

impl Encoder {
    pub fn client(&mut self, message: &ClientMessage, queue: &mut SendQueue) {
        let mut batches = Vec::new();
        encode_client::build(&mut self.builder, message, &mut batches);
        self.emit(&batches, queue);
    }

    pub fn server(&mut self, message: &ServerMessage, queue: &mut SendQueue) {
        let mut batches = Vec::new();
        encode_server::build(&mut self.builder, message, &mut batches);
        self.emit(&batches, queue);
    }

    fn emit(&mut self, batches: &[&Bytes], queue: &mut SendQueue) {
        let flatbuffer = self.builder.finished_data();
        let batch_bytes: usize = batches.iter().map(|batch| batch.len()).sum();
        let rest_bytes = u32::try_from(LENGTH_BYTES + flatbuffer.len() + batch_bytes);
        queue.copy(&rest_bytes.expect("senders keep a frame below 4 GiB").to_le_bytes());
        queue.copy(&(flatbuffer.len() as u32).to_le_bytes());
        queue.copy(flatbuffer);
        batches.iter().for_each(|batch| queue.share(batch));
        if flatbuffer.len() > KEPT_BUILDER_BYTES {
            self.builder = FlatBufferBuilder::new();
        } else {
            self.builder.reset();
        }
    }
}
