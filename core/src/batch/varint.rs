//! The zigzag integers inside records.

use super::BatchError;

fn zigzag(value: i64) -> u64 {
    ((value << 1) ^ (value >> 63)) as u64
}

pub(super) fn size(value: i64) -> usize {
    (zigzag(value) | 1).ilog2() as usize / 7 + 1
}

pub(super) fn put(out: &mut Vec<u8>, value: i64) {
    let mut rest = zigzag(value);
    while rest >= 0x80 {
        out.push(rest as u8 | 0x80);
        rest >>= 7;
    }
    out.push(rest as u8);
}

pub(super) fn take_long(input: &mut &[u8]) -> Result<i64, BatchError> {
    take(input, 10)
}

/// Held to five bytes and 32 bits, since Kafka's consumers fail on anything longer.
pub(super) fn take_int(input: &mut &[u8]) -> Result<i32, BatchError> {
    i32::try_from(take(input, 5)?).map_err(|_| BatchError::Malformed("a number is too large"))
}

#[inline]
fn take(input: &mut &[u8], max_bytes: usize) -> Result<i64, BatchError> {
    let mut raw = 0u64;
    for (index, byte) in input.iter().take(max_bytes).enumerate() {
        raw |= u64::from(byte & 0x7f) << (7 * index);
        if byte & 0x80 == 0 {
            *input = &input[index + 1..];
            return Ok((raw >> 1) as i64 ^ -((raw & 1) as i64));
        }
    }
    Err(BatchError::Malformed("a number in a record does not end"))
}
