//! Keeps a passing refusal from looking like a gap in a producer's sequence.
//!
//! Once a batch is refused, those that were already on their way behind it are out of order. If
//! librdkafka is told that, it starts a new epoch in every partition, and so stores a second time
//! whatever it had sent to any of them without an answer. They get the first refusal instead.

use std::collections::BTreeMap;

use chiplog_core::PartitionId;
use chiplog_core::metadata::View;
use chiplog_core::replica::REMEMBERED_BATCHES;
use chiplog_net::kafka::ResponseError;
use chiplog_net::kafka::messages::ProduceResponse;
use chiplog_net::kafka::messages::produce_response::PartitionProduceResponse;

use super::failure::text;
use super::partitions::partition_named;

/// For one connection. Past this, some gaps are reported as they are.
const MAX_PARTITIONS: usize = 1024;

#[derive(Default)]
pub(super) struct Gaps(BTreeMap<PartitionId, Gap>);

struct Gap {
    code: i16,
    /// How many more batches can have been in flight. A gap that outlasts them is the client's own.
    followers: usize,
}

impl Gaps {
    /// Must see a connection's replies in order.
    pub(super) fn explain(&mut self, view: &View, reply: &mut ProduceResponse) {
        for topic in &mut reply.responses {
            for part in &mut topic.partition_responses {
                if (part.error_code != 0 || !self.0.is_empty())
                    && let Ok(id) = partition_named(view, &topic.name, part.index)
                {
                    self.explain_part(id, part);
                }
            }
        }
    }

    fn explain_part(&mut self, id: PartitionId, part: &mut PartitionProduceResponse) {
        let earlier = self.0.remove(&id).filter(|gap| gap.followers > 0);
        let gap = match (ResponseError::try_from_code(part.error_code), earlier) {
            (Some(ResponseError::OutOfOrderSequenceNumber), Some(gap)) => {
                part.error_code = gap.code;
                part.error_message = Some(text("an earlier batch was refused: send that first"));
                Gap { followers: gap.followers - 1, ..gap }
            }
            (Some(error), _) if error.is_retriable() => {
                Gap { code: part.error_code, followers: REMEMBERED_BATCHES - 1 }
            }
            _ => return,
        };
        if self.0.len() == MAX_PARTITIONS {
            self.0.pop_first();
        }
        self.0.insert(id, gap);
    }
}
