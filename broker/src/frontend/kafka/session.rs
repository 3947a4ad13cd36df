//! What a connection fetches. With a session (KIP-227) a request names only what the client has
//! changed, and only partitions that have news are read, so an idle one costs nothing.
//!
//! A session ends with its connection. A client that asks for it on another is told to start anew.

use chiplog_core::metadata::View;
use chiplog_core::request::{FetchPartition, MAX_PARTITIONS_PER_REQUEST, ReaderEpochs};
use chiplog_core::{Offset, PartitionId, TopicId};
use chiplog_net::kafka::ResponseError;
use chiplog_net::kafka::messages::{FetchRequest, TopicName};
use rustc_hash::FxHashMap;
use uuid::Uuid;

use super::failure::{isolation, known_epoch};
use super::interest::Interest;

pub(super) const FIRST_WITH_IDS: i16 = 13;
const OPENING_EPOCH: i32 = 0;
const NO_SESSION_EPOCH: i32 = -1;

pub(super) struct Wanted {
    pub(super) read: FetchPartition,
    /// The start, the stable end and the high watermark that the client was last told.
    pub(super) told: Option<[Offset; 3]>,
}

#[derive(Default)]
pub(super) struct Fetches {
    /// Its id, and the epoch that the next request must have.
    session: Option<(i32, i32)>,
    pub(super) wanted: FxHashMap<PartitionId, Wanted>,
    /// For versions that answer by name, which a deleted topic no longer has.
    pub(super) names: FxHashMap<TopicId, String>,
    /// To be read whether or not they change, in this order.
    pub(super) due: Vec<PartitionId>,
    pub(super) interest: Interest,
}

/// What a request leaves to be done.
pub(super) struct Accepted {
    pub(super) session_id: i32,
    /// By name and index.
    pub(super) unknown: Vec<(TopicName, i32)>,
}

impl Fetches {
    /// `chance` names a new session.
    pub(super) fn accept(
        &mut self,
        view: &View,
        request: &FetchRequest,
        version: i16,
        chance: u64,
    ) -> Result<Accepted, ResponseError> {
        self.advance_session(request, chance)?;
        let topic_id = |name: &str, id: Uuid| match version {
            FIRST_WITH_IDS.. => Some(TopicId(id.into_bytes())),
            _ => view.topic_named(name).map(|topic| topic.id),
        };
        for gone in &request.forgotten_topics_data {
            // One that has been deleted since is known only by the name that it had.
            let by_name = || {
                self.names
                    .iter()
                    .find(|(_, name)| **name == *gone.topic.as_str())
                    .map(|(id, _)| *id)
            };
            let Some(topic) = topic_id(&gone.topic, gone.topic_id).or_else(by_name) else {
                continue;
            };
            for index in &gone.partitions {
                self.wanted.remove(&PartitionId { topic, index: *index as u32 });
            }
        }
        let (isolation, mut unknown) = (isolation(request.isolation_level), Vec::new());
        for named in &request.topics {
            let Some(topic) = topic_id(&named.topic, named.topic_id) else {
                unknown.extend(
                    named.partitions.iter().map(|part| (named.topic.clone(), part.partition)),
                );
                continue;
            };
            if version < FIRST_WITH_IDS {
                self.names.entry(topic).or_insert_with(|| named.topic.to_string());
            }
            for part in &named.partitions {
                let partition = PartitionId { topic, index: part.partition as u32 };
                let epochs = ReaderEpochs {
                    leader: known_epoch(part.current_leader_epoch),
                    last_read: None,
                };
                let (offset, max_bytes) =
                    (Offset(part.fetch_offset), part.partition_max_bytes.max(0) as u32);
                let told = self.wanted.get(&partition).and_then(|wanted| wanted.told);
                self.wanted.insert(
                    partition,
                    Wanted {
                        read: FetchPartition { partition, offset, max_bytes, epochs, isolation },
                        told,
                    },
                );
                self.due.push(partition);
            }
        }
        // The client would count an unknown name as part of the session, and never hear of it again.
        if !unknown.is_empty() {
            self.end_session();
        }
        if self.wanted.len() > MAX_PARTITIONS_PER_REQUEST {
            *self = Self::default();
            return Err(ResponseError::InvalidRequest);
        }
        Ok(Accepted { session_id: self.session.map_or(0, |(id, _)| id), unknown })
    }

    pub(super) fn end_session(&mut self) {
        self.session = None;
    }

    fn advance_session(
        &mut self,
        request: &FetchRequest,
        chance: u64,
    ) -> Result<(), ResponseError> {
        match (request.session_epoch, &mut self.session) {
            (epoch @ (OPENING_EPOCH | NO_SESSION_EPOCH), session) => {
                *session =
                    (epoch == OPENING_EPOCH).then_some((1 + (chance % i32::MAX as u64) as i32, 1));
                self.wanted.clear();
                self.names.clear();
                self.due.clear();
            }
            (epoch, Some((id, expected))) if *id == request.session_id => {
                if epoch != *expected {
                    return Err(ResponseError::InvalidFetchSessionEpoch);
                }
                *expected = epoch.checked_add(1).unwrap_or(1);
            }
            _ => return Err(ResponseError::FetchSessionIdNotFound),
        }
        Ok(())
    }
}
