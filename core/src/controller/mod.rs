//! The controller: from committed metadata and a request to the records that carry the request out.
//!
//! Its driver takes one request at a time: [`Controller::decide`], commit the records, apply them to
//! the view, [`Controller::complete`]. A decision that was not committed is dropped.

mod placement;
#[cfg(test)]
mod tests;
mod topics;

use std::ops::Range;

pub use topics::{MAX_CLUSTER_PARTITIONS, MAX_TOPIC_PARTITIONS, check_topic_name};

use crate::metadata::{Broker, Record, View};
use crate::request::{ControlRequest, Response};
use crate::settings::BrokerSettings;
use crate::{ClusterId, DirectoryId, ProducerId, Refusal, Timestamp, TopicId};

const PRODUCER_ID_BLOCK: i64 = 1000;
/// More than a block, so that the clock stays ahead of the ids that are handed out.
const PRODUCER_IDS_PER_MS: i64 = 1 << 10;

/// Lives for one term of leadership. What is left of its block of producer ids goes with it.
#[derive(Debug, Default)]
pub struct Controller {
    unused_producer_ids: Range<i64>,
}

#[derive(Debug)]
pub struct Decision {
    /// To be committed together. There are none if nothing has to change.
    pub records: Vec<Record>,
    /// The reply is the first of these.
    producer_ids: Option<Range<i64>>,
}

impl Controller {
    /// `new_topic_id` is random, and is used if the request creates a topic.
    pub fn decide(
        &self,
        view: &View,
        settings: &BrokerSettings,
        request: &ControlRequest,
        new_topic_id: TopicId,
        now: Timestamp,
    ) -> Result<Decision, Refusal> {
        let record = match request {
            ControlRequest::CreateTopic(topic) => {
                topics::create(view, settings, topic, new_topic_id)
            }
            ControlRequest::AlterTopic { topic, configs } => topics::alter(view, topic, configs),
            ControlRequest::GrowTopic { topic, partitions, assignment } => {
                topics::grow(view, topic, *partitions, assignment)
            }
            ControlRequest::DeleteTopic { topic } => topics::delete(view, settings, topic),
            ControlRequest::InitProducer => return Ok(self.next_producer_id(view, now)),
        }?;
        Ok(Decision { records: vec![record], producer_ids: None })
    }

    /// The reply to a decision whose records are committed.
    pub fn complete(&mut self, decision: Decision) -> Response {
        let Some(ids) = decision.producer_ids else { return Response::Done };
        self.unused_producer_ids = ids.start + 1..ids.end;
        Response::ProducerId(ProducerId(ids.start))
    }

    fn next_producer_id(&self, view: &View, now: Timestamp) -> Decision {
        if !self.unused_producer_ids.is_empty() {
            return Decision {
                records: vec![],
                producer_ids: Some(self.unused_producer_ids.clone()),
            };
        }
        // Metadata from a backup has forgotten ids that partitions remember. A producer that got one
        // again would have its first batch acknowledged as a duplicate, and not stored.
        let start = view.next_producer_id.0.max(now.0 * PRODUCER_IDS_PER_MS);
        let end = start + PRODUCER_ID_BLOCK;
        let record = Record::ReserveProducerIds { end: ProducerId(end) };
        Decision { records: vec![record], producer_ids: Some(start..end) }
    }
}

/// The record that gives a new cluster its id, unless it has one.
pub fn form_cluster(view: &View, random_id: ClusterId) -> Option<Record> {
    view.cluster_id.is_none().then_some(Record::FormCluster(random_id))
}

/// The record that registers `broker`. If its last registration had directories that this one lacks,
/// their replicas would come back empty as if in good standing, so they are the error.
pub fn register_broker(
    view: &View,
    broker: Broker,
    accept_data_loss: bool,
) -> Result<Record, Vec<DirectoryId>> {
    let before = view.brokers.get(&broker.id).into_iter().flat_map(|known| &known.directories);
    let lost: Vec<_> = before.filter(|id| !broker.directories.contains(id)).copied().collect();
    if lost.is_empty() || accept_data_loss { Ok(Record::RegisterBroker(broker)) } else { Err(lost) }
}
