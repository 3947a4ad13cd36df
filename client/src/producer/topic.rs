//! What a producer knows of a topic: which partition takes a record, and how large it may be.

use std::sync::Arc;

use chiplog_core::Timestamp;
use chiplog_core::batch::{BatchBuilder, Compression, HEADER_BYTES};

use super::request_limit::RequestLimit;
use crate::routing::TopicIdentity;
use crate::{Error, ErrorKind, Record, Result};

/// A lane's place in the machine's list.
pub(super) type LaneId = usize;

pub(super) struct Topic {
    pub(super) name: Arc<str>,
    pub(super) identity: TopicIdentity,
    pub(super) max_batch_bytes: usize,
    /// In order of partition, and never empty.
    pub(super) lanes: Vec<LaneId>,
    pub(super) turn: usize,
}

impl Topic {
    pub(super) fn choose_lane(&mut self, record: &Record<'_>) -> Result<LaneId> {
        let count = self.lanes.len();
        let partition = match (record.partition, record.key) {
            (Some(partition), _) => partition as usize,
            (None, Some(key)) => partition_of_key(key, count),
            (None, None) => {
                self.turn = (self.turn + 1) % count;
                self.turn
            }
        };
        let lane = self.lanes.get(partition).copied();
        lane.ok_or_else(|| Error::no_partition(&self.name, partition as u32, count))
    }

    /// The size at which a batch takes no more records.
    pub(super) fn batch_limit(
        &self,
        wanted_bytes: usize,
        compression: Compression,
        request: RequestLimit,
    ) -> usize {
        let most_bytes = self.largest_batch_bytes(request);
        // Bytes that do not compress come out a little larger than they went in.
        let margin = if compression == Compression::None { 0 } else { most_bytes / 64 + 64 };
        wanted_bytes.min(most_bytes.saturating_sub(margin))
    }

    fn largest_batch_bytes(&self, request: RequestLimit) -> usize {
        self.max_batch_bytes.min(request.room_for(1))
    }

    pub(super) fn check_size(&self, record: &Record<'_>, request: RequestLimit) -> Result<()> {
        let most_bytes = self.largest_batch_bytes(request);
        let bound = BatchBuilder::record_size_bound(record.key, record.value, record.headers);
        if HEADER_BYTES + bound <= most_bytes {
            return Ok(());
        }
        // The bound is loose by a few bytes, so a record near the limit is measured.
        let mut size = HEADER_BYTES + bound;
        if bound <= most_bytes {
            let mut alone = BatchBuilder::default();
            alone.push(Timestamp(0), record.key, record.value, record.headers);
            size = alone.size_bytes();
        }
        if size <= most_bytes {
            return Ok(());
        }
        if most_bytes < self.max_batch_bytes {
            return Err(request.refuse(size));
        }
        let message = format!(
            "the record takes {size} bytes in a batch, and max.message.bytes of topic {:?} is {}",
            self.name, self.max_batch_bytes
        );
        Err(Error::new(ErrorKind::TooLarge, message))
    }
}

/// As Kafka's Java client does it, so that both put a key in the same place.
fn partition_of_key(key: &[u8], partition_count: usize) -> usize {
    (murmur2::murmur2(key, murmur2::KAFKA_SEED) & 0x7fff_ffff) as usize % partition_count
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_goes_where_kafkas_java_client_puts_it() {
        // What Java's `Utils.murmur2` gives for these keys.
        for (key, hash) in [("21", -973_932_308), ("foobar", -790_332_482), ("abc", 479_470_107)] {
            assert_eq!(partition_of_key(key.as_bytes(), 1000), (hash & i32::MAX) as usize % 1000);
        }
    }
}
