//! Walks a request as the decoder will, allocating nothing, and holds each count and length to the
//! bytes that are left and to a limit. It reads no values: `layouts` says only how long each is.

use std::ops::RangeInclusive;

use bytes::Buf;
use chiplog_core::request::MAX_PARTITIONS_PER_REQUEST;

use crate::WireError;

/// Of array elements and tagged fields together: every partition in a topic of its own, and some.
pub(super) const MAX_ITEMS: usize = 2 * MAX_PARTITIONS_PER_REQUEST + 10_000;
const MAX_STRING_BYTES: usize = i16::MAX as usize;
/// Longer than any topic's.
const LONG_NAME_BYTES: usize = 256;
const CUT_SHORT: WireError = WireError::Malformed("a count or a length reaches past its end");

#[derive(Debug)]
pub(super) enum Kind {
    /// A number, flag or id of this many bytes.
    Fixed(usize),
    String,
    Bytes,
    Array(&'static Kind),
    Struct(&'static [Field]),
    /// After a byte that says whether it is there.
    Optional(&'static Kind),
}

#[derive(Debug)]
pub(super) struct Field {
    pub(super) kind: Kind,
    pub(super) versions: RangeInclusive<i16>,
    /// Set if it lies among its struct's tagged fields.
    pub(super) tag: Option<u32>,
}

pub(super) struct Walker<'a> {
    pub(super) rest: &'a [u8],
    pub(super) version: i16,
    /// Lengths are varints, and each struct ends in tagged fields.
    pub(super) is_flexible: bool,
    pub(super) items: usize,
    pub(super) last_string_bytes: usize,
}

impl Walker<'_> {
    pub(super) fn walk(&mut self, kind: &Kind) -> Result<(), WireError> {
        match kind {
            Kind::Fixed(size) => self.skip(*size),
            Kind::String => match self.length(|rest| rest.try_get_i16().map(i32::from))? {
                size @ ..=MAX_STRING_BYTES => {
                    self.last_string_bytes = size;
                    self.skip(size)
                }
                size => Err(WireError::TooLarge { what: "string", size, limit: MAX_STRING_BYTES }),
            },
            Kind::Bytes => self.length(|rest| rest.try_get_i32()).and_then(|size| self.skip(size)),
            Kind::Array(element) => {
                let count = self.length(|rest| rest.try_get_i32())?;
                // A name is compared or copied for each element under it, so a long one counts more.
                self.items = self
                    .items
                    .saturating_add(count.saturating_mul(self.last_string_bytes / LONG_NAME_BYTES));
                self.count(count)?;
                (0..count).try_for_each(|_| self.walk(element))
            }
            Kind::Struct(fields) => {
                let version = self.version;
                let present = fields.iter().filter(|field| field.versions.contains(&version));
                present
                    .filter(|field| field.tag.is_none())
                    .try_for_each(|field| self.walk(&field.kind))?;
                if self.is_flexible { self.walk_tagged(fields) } else { Ok(()) }
            }
            Kind::Optional(inner) => match self.rest.try_get_i8().map_err(|_| CUT_SHORT)? {
                1 => self.walk(inner),
                _ => Ok(()),
            },
        }
    }

    pub(super) fn walk_tagged(&mut self, fields: &[Field]) -> Result<(), WireError> {
        let count = self.varint()?;
        self.count(count)?;
        for _ in 0..count {
            let (tag, size) = (self.varint()? as u32, self.varint()?);
            let left_after = self.rest.len().checked_sub(size).ok_or(CUT_SHORT)?;
            let is_it =
                |field: &&Field| field.tag == Some(tag) && field.versions.contains(&self.version);
            // The decoder ignores the size of a field that it knows. If the two disagreed, it would
            // go on at a place that nothing has checked.
            match fields.iter().find(is_it) {
                Some(known) => self.walk(&known.kind)?,
                None => self.skip(size)?,
            }
            if self.rest.len() != left_after {
                return Err(WireError::Malformed(
                    "a tagged field is not of the size that it gives",
                ));
            }
        }
        Ok(())
    }

    fn skip(&mut self, size: usize) -> Result<(), WireError> {
        self.rest.split_off(..size).map(drop).ok_or(CUT_SHORT)
    }

    /// Every item takes at least a byte.
    fn count(&mut self, items: usize) -> Result<(), WireError> {
        self.items = self.items.saturating_add(items);
        match self.items {
            count if count > MAX_ITEMS => {
                Err(WireError::TooMany { what: "items", count, limit: MAX_ITEMS })
            }
            _ if items > self.rest.len() => Err(CUT_SHORT),
            _ => Ok(()),
        }
    }

    /// 0 for a null.
    fn length<E>(
        &mut self,
        plain: impl FnOnce(&mut &[u8]) -> Result<i32, E>,
    ) -> Result<usize, WireError> {
        if self.is_flexible {
            return Ok(self.varint()?.saturating_sub(1));
        }
        match plain(&mut self.rest).map_err(|_| CUT_SHORT)? {
            -1 => Ok(0),
            length => length.try_into().map_err(|_| WireError::Malformed("a length is negative")),
        }
    }

    fn varint(&mut self) -> Result<usize, WireError> {
        let mut value = 0;
        for shift in (0..32).step_by(7) {
            let byte = self.rest.try_get_u8().map_err(|_| CUT_SHORT)?;
            value |= usize::from(byte & 0x7f) << shift;
            if byte < 0x80 && value <= u32::MAX as usize {
                return Ok(value);
            }
        }
        Err(WireError::Malformed("a varint does not fit in 32 bits"))
    }
}
