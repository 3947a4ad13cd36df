//! Holds an LZ4 stream to what every consumer can read: one whole frame of independent blocks.
//!
//! The decoder alone stops without a word at an empty block or a missing end mark, and ignores what
//! follows the frame. Other decoders fail there, or find records that nothing has checked.

use bytes::Buf;

const MAGIC: [u8; 4] = 0x184d_2204_u32.to_le_bytes();
const INDEPENDENT_BLOCKS: u8 = 1 << 5;
const BLOCK_CHECKSUMS: u8 = 1 << 4;
const CONTENT_SIZE: u8 = 1 << 3;
const CONTENT_CHECKSUM: u8 = 1 << 2;
const STORED_BLOCK: u32 = 1 << 31;
const CUT_SHORT: &str = "its LZ4 frame is cut short";

/// Reads only flags and lengths.
pub(super) fn check_framing(stream: &[u8]) -> Result<(), &'static str> {
    let mut rest = stream.strip_prefix(&MAGIC).ok_or("it is not in LZ4's frame format")?;
    let flags = rest.try_get_u8().or(Err(CUT_SHORT))?;
    if flags & INDEPENDENT_BLOCKS == 0 {
        return Err("its LZ4 blocks are linked, and Kafka's format needs independent ones");
    }
    let bytes_if = |flag: u8, bytes: usize| if flags & flag == 0 { 0 } else { bytes };
    // The size of blocks and the header's checksum take a byte each.
    rest.split_off(..2 + bytes_if(CONTENT_SIZE, 8)).ok_or(CUT_SHORT)?;
    let mut was_empty = false;
    while let block @ 1.. = rest.try_get_u32_le().or(Err(CUT_SHORT))? {
        if was_empty {
            return Err("its LZ4 frame goes on after an empty block");
        }
        // Compressed, nothing takes one byte.
        was_empty = block == STORED_BLOCK || block == 1;
        let size = (block & !STORED_BLOCK) as usize + bytes_if(BLOCK_CHECKSUMS, 4);
        rest.split_off(..size).ok_or(CUT_SHORT)?;
    }
    rest.split_off(..bytes_if(CONTENT_CHECKSUM, 4)).ok_or(CUT_SHORT)?;
    if rest.is_empty() { Ok(()) } else { Err("more bytes follow its LZ4 frame") }
}
