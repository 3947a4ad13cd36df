//! An incremental fetch session: after the first request, only partitions that moved are named.

use std::time::Duration;

use chiplog_net::kafka::messages::FetchRequest;
use chiplog_net::kafka::messages::fetch_request::{FetchPartition, FetchTopic};

use super::{millis, topic_name};
use crate::topics::Topics;

/// These three are the defaults of Kafka's own consumer.
pub(super) const LONG_POLL: Duration = Duration::from_millis(500);
pub(super) const DEFAULT_FETCH_BYTES: usize = 50 << 20;
const PARTITION_BYTES: i32 = 1 << 20;
pub(super) const MAX_FETCH_BYTES: usize = 1 << 30;

pub(super) struct Session {
    pub(super) partitions: Vec<u32>,
    id: i32,
    /// Of the next request. 0 asks for a new session.
    epoch: i32,
    moved: Vec<u32>,
    pub(super) was_answered: bool,
}

impl Session {
    pub(super) fn new(partitions: Vec<u32>) -> Self {
        Self { partitions, id: 0, epoch: 0, moved: Vec::new(), was_answered: false }
    }

    /// `positions` is by partition. The first request does not wait, so that a run can start.
    pub(super) fn request(&mut self, topics: &Topics, positions: &[i64]) -> FetchRequest {
        self.moved.sort_unstable();
        let named = if self.epoch == 0 { &self.partitions } else { &self.moved };
        let partition = |index, offset| {
            FetchPartition::default()
                .with_partition(index)
                .with_fetch_offset(offset)
                .with_partition_max_bytes(PARTITION_BYTES)
        };
        let topic = |(name, partitions)| {
            FetchTopic::default().with_topic(topic_name(name)).with_partitions(partitions)
        };
        let offsets = named.iter().map(|number| (*number, positions[*number as usize]));
        let topics = topics.group(offsets, partition).map(topic).collect();
        self.moved.clear();
        FetchRequest::default()
            .with_max_wait_ms(if self.was_answered { millis(LONG_POLL) } else { 0 })
            .with_min_bytes(1)
            .with_session_id(self.id)
            .with_session_epoch(self.epoch)
            .with_topics(topics)
    }

    /// An id of 0 means that the broker keeps no session, so the next request is a full one.
    pub(super) fn answered(&mut self, id: i32) {
        self.epoch = if id == 0 { 0 } else { self.epoch.checked_add(1).unwrap_or(1) };
        (self.id, self.was_answered) = (id, true);
    }

    pub(super) fn moved(&mut self, partition: u32) {
        self.moved.push(partition);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_moved_is_named_for_as_long_as_the_broker_keeps_the_session() {
        let next = |session: &mut Session| {
            let request = session.request(&Topics::one("t", 3), &[10, 11, 12]);
            let named = request.topics.iter().flat_map(|topic| &topic.partitions);
            let offsets: Vec<_> = named.map(|partition| partition.fetch_offset).collect();
            (request.session_id, request.session_epoch, request.max_wait_ms, offsets)
        };
        let mut session = Session::new(vec![0, 2]);
        assert_eq!(next(&mut session), (0, 0, 0, vec![10, 12]));
        session.answered(9);
        session.moved(2);
        assert_eq!(next(&mut session), (9, 1, 500, vec![12]));
        session.answered(9);
        assert_eq!(next(&mut session), (9, 2, 500, vec![]));
        session.answered(0);
        assert_eq!(next(&mut session), (0, 0, 500, vec![10, 12]));
    }
}
