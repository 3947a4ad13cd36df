//! Kafka's ways to write a field, as far as `record` needs them.

use bytes::{Buf, BufMut, Bytes, TryGetError};

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Unreadable {
    #[error("it is cut short or garbled")]
    Malformed,
    #[error("its kind, {0}, is from a later release")]
    Kind(i16),
    #[error("its version, {0}, is not the one that this release writes")]
    Version(i16),
}

impl From<TryGetError> for Unreadable {
    fn from(_: TryGetError) -> Self {
        Self::Malformed
    }
}

/// Strings, bytes and arrays have a varint of their length plus one, with 0 for null. Those in a key
/// and in a classic member's bytes are *plain*: they have a length of fixed size.
#[derive(Default)]
pub(super) struct Writer(pub(super) Vec<u8>);

impl Writer {
    pub(super) fn i16(&mut self, value: i16) -> &mut Self {
        self.raw(&value.to_be_bytes())
    }

    pub(super) fn i32(&mut self, value: i32) -> &mut Self {
        self.raw(&value.to_be_bytes())
    }

    pub(super) fn i64(&mut self, value: i64) -> &mut Self {
        self.raw(&value.to_be_bytes())
    }

    pub(super) fn raw(&mut self, bytes: &[u8]) -> &mut Self {
        self.0.put_slice(bytes);
        self
    }

    fn varint(&mut self, mut value: usize) -> &mut Self {
        while value >= 0x80 {
            self.0.push(value as u8 | 0x80);
            value >>= 7;
        }
        self.raw(&[value as u8])
    }

    pub(super) fn plain_text(&mut self, text: &str) -> &mut Self {
        self.i16(text.len().try_into().expect("names are limited")).raw(text.as_bytes())
    }

    pub(super) fn bytes(&mut self, bytes: impl AsRef<[u8]>) -> &mut Self {
        self.varint(bytes.as_ref().len() + 1).raw(bytes.as_ref())
    }

    pub(super) fn optional(&mut self, text: &Option<String>) -> &mut Self {
        match text {
            Some(text) => self.bytes(text),
            None => self.varint(0),
        }
    }

    pub(super) fn each<T>(
        &mut self,
        items: impl IntoIterator<Item = T, IntoIter: ExactSizeIterator>,
        mut write: impl FnMut(&mut Self, T) -> &mut Self,
    ) -> &mut Self {
        let items = items.into_iter();
        self.varint(items.len() + 1);
        items.fold(self, |writer, item| write(writer, item))
    }

    /// Ends a struct.
    pub(super) fn no_tags(&mut self) -> &mut Self {
        self.varint(0)
    }

    pub(super) fn tag_0(&mut self, content: &[u8]) -> &mut Self {
        self.varint(1).varint(0).varint(content.len()).raw(content)
    }
}

/// What it returns shares nothing with its input.
pub(super) struct Reader<'a>(pub(super) &'a [u8]);

impl<'a> Reader<'a> {
    pub(super) fn i16(&mut self) -> Result<i16, Unreadable> {
        Ok(self.0.try_get_i16()?)
    }

    pub(super) fn i32(&mut self) -> Result<i32, Unreadable> {
        Ok(self.0.try_get_i32()?)
    }

    pub(super) fn i64(&mut self) -> Result<i64, Unreadable> {
        Ok(self.0.try_get_i64()?)
    }

    pub(super) fn raw<const SIZE: usize>(&mut self) -> Result<[u8; SIZE], Unreadable> {
        Ok(self.take(SIZE)?.try_into().expect("it has that size"))
    }

    fn take(&mut self, size: usize) -> Result<&'a [u8], Unreadable> {
        self.0.split_off(..size).ok_or(Unreadable::Malformed)
    }

    fn take_text(&mut self, size: usize) -> Result<String, Unreadable> {
        String::from_utf8(self.take(size)?.into()).map_err(|_| Unreadable::Malformed)
    }

    fn varint(&mut self) -> Result<usize, Unreadable> {
        let mut value = 0;
        for shift in (0..32).step_by(7) {
            let byte = self.0.try_get_u8()?;
            value |= usize::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Ok(value);
            }
        }
        Err(Unreadable::Malformed)
    }

    fn length(&mut self) -> Result<usize, Unreadable> {
        self.varint()?.checked_sub(1).ok_or(Unreadable::Malformed)
    }

    pub(super) fn plain_text(&mut self) -> Result<String, Unreadable> {
        self.i16().and_then(|size| self.take_text(size as usize))
    }

    pub(super) fn plain_each<T>(
        &mut self,
        mut read: impl FnMut(&mut Self) -> Result<T, Unreadable>,
    ) -> Result<Vec<T>, Unreadable> {
        (0..self.i32()?).map(|_| read(self)).collect()
    }

    pub(super) fn text(&mut self) -> Result<String, Unreadable> {
        self.length().and_then(|size| self.take_text(size))
    }

    pub(super) fn optional(&mut self) -> Result<Option<String>, Unreadable> {
        self.varint()?.checked_sub(1).map(|size| self.take_text(size)).transpose()
    }

    pub(super) fn bytes(&mut self) -> Result<Bytes, Unreadable> {
        self.length().and_then(|size| self.take(size)).map(Bytes::copy_from_slice)
    }

    pub(super) fn each<T, All: FromIterator<T>>(
        &mut self,
        mut read: impl FnMut(&mut Self) -> Result<T, Unreadable>,
    ) -> Result<All, Unreadable> {
        (0..self.length()?).map(|_| read(self)).collect()
    }

    /// Ends a struct. Returns what tag 0 holds, which is nothing if it is absent.
    pub(super) fn tags(&mut self) -> Result<Self, Unreadable> {
        let mut first = Self(&[]);
        for _ in 0..self.varint()? {
            let (tag, size) = (self.varint()?, self.varint()?);
            let content = self.take(size)?;
            if tag == 0 {
                first.0 = content;
            }
        }
        Ok(first)
    }
}
