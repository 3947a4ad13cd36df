use std::sync::Arc;

use bytes::Bytes;

use crate::Header;

/// A record to send. It only borrows its bytes: [`send`](crate::Producer::send) copies them once,
/// straight into a batch. The default record has a null key and a null value.
#[derive(Clone, Copy, Debug, Default)]
#[must_use]
pub struct Record<'a> {
    pub(crate) key: Option<&'a [u8]>,
    pub(crate) value: Option<&'a [u8]>,
    pub(crate) headers: &'a [Header],
    pub(crate) timestamp: Option<i64>,
    pub(crate) partition: Option<u32>,
}

impl<'a> Record<'a> {
    /// A record with this value. Without a key or partition, partitions take such records in turn.
    pub fn new(value: &'a (impl AsRef<[u8]> + ?Sized)) -> Self {
        Self { value: Some(value.as_ref()), ..Self::default() }
    }

    /// Records with equal keys go to one partition: the one that Kafka's Java client would choose.
    pub fn key(self, key: &'a (impl AsRef<[u8]> + ?Sized)) -> Self {
        Self { key: Some(key.as_ref()), ..self }
    }

    /// Headers keep their order, and a key may repeat.
    pub fn headers(self, headers: &'a [Header]) -> Self {
        Self { headers, ..self }
    }

    /// Milliseconds since 1970. The default is the time of sending.
    pub fn timestamp(self, millis: i64) -> Self {
        Self { timestamp: Some(millis), ..self }
    }

    /// Sends the record to this partition, whatever its key.
    pub fn partition(self, partition: u32) -> Self {
        Self { partition: Some(partition), ..self }
    }
}

/// A record that was read. Its key and value share the buffer that they arrived in, so copy those
/// that are kept for long.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ConsumedRecord {
    /// The topic's name.
    pub topic: Arc<str>,
    /// The partition's index.
    pub partition: u32,
    /// The record's place in its partition.
    pub offset: i64,
    /// Milliseconds since 1970, or -1 for none.
    pub timestamp: i64,
    /// `None` is null, which is not the same as empty.
    pub key: Option<Bytes>,
    /// `None` is null, which is not the same as empty.
    pub value: Option<Bytes>,
    /// In the order sent.
    pub headers: Vec<Header>,
}
