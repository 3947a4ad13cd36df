//! OffsetCommit, TxnOffsetCommit, OffsetFetch and OffsetDelete.

use chiplog_core::Offset;
use chiplog_core::request::{
    Committed, Enlistment, Flow, GroupAction, GroupReply, MemberRef, NamedPartition,
};
use chiplog_core::security::{Operation, Resource};
use chiplog_net::kafka::ResponseError;
use chiplog_net::kafka::messages::offset_commit_response::{
    OffsetCommitResponsePartition, OffsetCommitResponseTopic,
};
use chiplog_net::kafka::messages::offset_delete_response::{
    OffsetDeleteResponsePartition, OffsetDeleteResponseTopic,
};
use chiplog_net::kafka::messages::offset_fetch_request::{
    OffsetFetchRequestGroup, OffsetFetchRequestTopic, OffsetFetchRequestTopics,
};
use chiplog_net::kafka::messages::offset_fetch_response::{
    OffsetFetchResponseGroup, OffsetFetchResponsePartition, OffsetFetchResponsePartitions,
    OffsetFetchResponseTopic, OffsetFetchResponseTopics,
};
use chiplog_net::kafka::messages::txn_offset_commit_response::{
    TxnOffsetCommitResponsePartition, TxnOffsetCommitResponseTopic,
};
use chiplog_net::kafka::messages::{
    OffsetCommitRequest, OffsetCommitResponse, OffsetDeleteRequest, OffsetDeleteResponse,
    OffsetFetchRequest, OffsetFetchResponse, TxnOffsetCommitRequest, TxnOffsetCommitResponse,
};

use super::{check_named, distinct, each, member};
use crate::frontend::kafka::Connection;
use crate::frontend::kafka::failure::{Failure, known_epoch, text};
use crate::frontend::kafka::transactions::producer;
use crate::runtime::Env;

const FIRST_WITH_GROUP_NOT_FOUND: i16 = 9;
const FIRST_THAT_ADDS_ITSELF: i16 = 5;
const FIRST_WITH_ONE_ERROR: i16 = 2;
const FIRST_WITH_SEVERAL_GROUPS: i16 = 8;
/// Longer than any topic's name. Each partition gets a copy, so a longer one is cut.
const MAX_TOPIC_BYTES: usize = 256;

fn named(topic: &str, index: i32) -> NamedPartition {
    NamedPartition { topic: topic[..topic.floor_char_boundary(MAX_TOPIC_BYTES)].to_owned(), index }
}

/// The offsets of an `OffsetCommit` or a `TxnOffsetCommit`, whose types share no trait.
macro_rules! offsets_in {
    ($request:expr) => {{
        let of_topics = $request.topics.iter().flat_map(|topic| {
            topic.partitions.iter().map(|part| {
                let committed = Committed {
                    offset: Offset(part.committed_offset),
                    leader_epoch: known_epoch(part.committed_leader_epoch),
                    metadata: part.committed_metadata.as_deref().unwrap_or_default().to_owned(),
                    topic_id: None,
                };
                (named(&topic.name, part.partition_index), committed)
            })
        });
        of_topics.collect()
    }};
}

/// A tool, or a consumer that chooses its own partitions, gives neither an id nor an epoch.
fn claim(member: MemberRef) -> Option<MemberRef> {
    (member.epoch >= 0 || !member.id.is_empty() || member.instance.is_some()).then_some(member)
}

impl<E: Env> Connection<E> {
    pub(in crate::frontend::kafka) async fn commit_offsets(
        &self,
        request: OffsetCommitRequest,
        version: i16,
    ) -> OffsetCommitResponse {
        let member = claim(member(
            &request.member_id,
            &request.group_instance_id,
            request.generation_id_or_member_epoch,
        ));
        let action = GroupAction::Commit { member, offsets: offsets_in!(request) };
        let mut outcome = each(self.ask_group(&request.group_id, action).await);
        let mut next_code = || match &mut outcome {
            Ok(next_code) => next_code(),
            Err(why)
                if why.is(ResponseError::GroupIdNotFound)
                    && version < FIRST_WITH_GROUP_NOT_FOUND =>
            {
                ResponseError::IllegalGeneration.code()
            }
            Err(why) => why.code,
        };
        let topics = request.topics.into_iter().map(|topic| {
            let parts = topic.partitions.iter().map(|part| {
                OffsetCommitResponsePartition::default()
                    .with_partition_index(part.partition_index)
                    .with_error_code(next_code())
            });
            OffsetCommitResponseTopic::default()
                .with_partitions(parts.collect())
                .with_name(topic.name)
        });
        OffsetCommitResponse::default().with_topics(topics.collect())
    }

    pub(in crate::frontend::kafka) async fn stage_offsets(
        &self,
        request: TxnOffsetCommitRequest,
        version: i16,
    ) -> TxnOffsetCommitResponse {
        let flow = if version >= FIRST_THAT_ADDS_ITSELF { Flow::Implicit } else { Flow::Explicit };
        let action = GroupAction::Stage {
            member: claim(member(
                &request.member_id,
                &request.group_instance_id,
                request.generation_id,
            )),
            offsets: offsets_in!(request),
            transaction: Enlistment { id: request.transactional_id.to_string(), flow },
            producer: producer(request.producer_id, request.producer_epoch),
        };
        let mut outcome = each(self.ask_group(&request.group_id, action).await);
        let topics = request.topics.into_iter().map(|topic| {
            let parts = topic.partitions.iter().map(|part| {
                TxnOffsetCommitResponsePartition::default()
                    .with_partition_index(part.partition_index)
                    .with_error_code(outcome.as_mut().map_or_else(|why| why.code, |next| next()))
            });
            TxnOffsetCommitResponseTopic::default()
                .with_partitions(parts.collect())
                .with_name(topic.name)
        });
        TxnOffsetCommitResponse::default().with_topics(topics.collect())
    }

    async fn offsets_of(
        &self,
        group: &OffsetFetchRequestGroup,
        must_be_stable: bool,
    ) -> Result<Vec<OffsetFetchResponseTopics>, Failure> {
        let member = claim(member(
            group.member_id.as_deref().unwrap_or_default(),
            &None,
            group.member_epoch,
        ));
        let partitions = group.topics.as_ref().map(|topics| {
            let seen = topics
                .iter()
                .filter(|it| self.need(Operation::Describe, Resource::Topic(&it.name)).is_ok());
            seen.flat_map(|it| it.partition_indexes.iter().map(|index| named(&it.name, *index)))
                .collect()
        });
        let action = GroupAction::Offsets { member, partitions, must_be_stable };
        let (found, unstable) = match self.ask_group(&group.group_id, action).await? {
            GroupReply::Offsets(found) => (found, [].into()),
            GroupReply::Unstable(found, unstable) => (found, unstable),
            _ => unreachable!("a request gets its own kind of reply"),
        };
        let partition = |(partition, committed): &(NamedPartition, Option<Committed>)| {
            let part =
                OffsetFetchResponsePartitions::default().with_partition_index(partition.index);
            if unstable.contains(partition) {
                let code = ResponseError::UnstableOffsetCommit.code();
                return part.with_committed_offset(-1).with_error_code(code);
            }
            let Some(committed) = committed else { return part.with_committed_offset(-1) };
            (part
                .with_committed_offset(committed.offset.0)
                .with_metadata(Some(text(&committed.metadata))))
            .with_committed_leader_epoch(committed.leader_epoch.map_or(-1, |epoch| epoch.0))
        };
        let topic = |name, parts| {
            OffsetFetchResponseTopics::default().with_name(name).with_partitions(parts)
        };
        let Some(asked) = &group.topics else {
            let by_topic = found.chunk_by(|a, b| a.0.topic == b.0.topic);
            let each = |parts: &[(NamedPartition, _)]| {
                topic(text(&parts[0].0.topic).into(), parts.iter().map(partition).collect())
            };
            return Ok(by_topic.map(each).collect());
        };
        // What is missing was left out for lack of permission, before the request or after it.
        let mut found = found.iter().peekable();
        let mut next = |name: &str, index| match found.next_if(|it| it.0 == named(name, index)) {
            Some(offset) => partition(offset),
            None => OffsetFetchResponsePartitions::default()
                .with_partition_index(index)
                .with_committed_offset(-1)
                .with_error_code(ResponseError::TopicAuthorizationFailed.code()),
        };
        Ok(Vec::from_iter(asked.iter().map(|it| {
            let parts = it.partition_indexes.iter().map(|index| next(&it.name, *index));
            topic(it.name.clone(), parts.collect())
        })))
    }

    pub(in crate::frontend::kafka) async fn fetch_offsets(
        &self,
        request: OffsetFetchRequest,
        version: i16,
    ) -> OffsetFetchResponse {
        if version < FIRST_WITH_SEVERAL_GROUPS {
            return self.fetch_offsets_of_one(request, version).await;
        }
        let mut groups = Vec::new();
        for (asked, allowed) in distinct(request.groups, |group| &group.group_id) {
            let found = async {
                allowed?;
                self.offsets_of(&asked, request.require_stable).await
            }
            .await;
            let group = OffsetFetchResponseGroup::default().with_group_id(asked.group_id);
            groups.push(match found {
                Ok(topics) => group.with_topics(topics),
                Err(why) => group.with_error_code(why.code),
            });
        }
        OffsetFetchResponse::default().with_groups(groups)
    }

    async fn fetch_offsets_of_one(
        &self,
        request: OffsetFetchRequest,
        version: i16,
    ) -> OffsetFetchResponse {
        let topics = request.topics.map(|topics| {
            let topic = |it: OffsetFetchRequestTopic| {
                OffsetFetchRequestTopics::default()
                    .with_name(it.name)
                    .with_partition_indexes(it.partition_indexes)
            };
            topics.into_iter().map(topic).collect()
        });
        let asked =
            OffsetFetchRequestGroup::default().with_group_id(request.group_id).with_topics(topics);
        let part = |index| {
            OffsetFetchResponsePartition::default()
                .with_partition_index(index)
                .with_committed_offset(-1)
        };
        let topic = |name, parts| {
            OffsetFetchResponseTopic::default().with_name(name).with_partitions(parts)
        };
        let topics = match self.offsets_of(&asked, request.require_stable).await {
            Ok(found) => Vec::from_iter(found.into_iter().map(|found| {
                let parts = found.partitions.into_iter().map(|it| {
                    let part = part(it.partition_index).with_committed_offset(it.committed_offset);
                    part.with_committed_leader_epoch(it.committed_leader_epoch)
                        .with_metadata(it.metadata)
                        .with_error_code(it.error_code)
                });
                topic(found.name, parts.collect())
            })),
            Err(why) if version >= FIRST_WITH_ONE_ERROR => {
                return OffsetFetchResponse::default().with_error_code(why.code);
            }
            Err(why) => Vec::from_iter(asked.topics.into_iter().flatten().map(|asked| {
                let parts = asked
                    .partition_indexes
                    .iter()
                    .map(|index| part(*index).with_error_code(why.code));
                topic(asked.name, parts.collect())
            })),
        };
        OffsetFetchResponse::default().with_topics(topics)
    }

    pub(in crate::frontend::kafka) async fn delete_offsets(
        &self,
        request: OffsetDeleteRequest,
    ) -> OffsetDeleteResponse {
        let parts = request.topics.iter().flat_map(|topic| {
            topic.partitions.iter().map(|part| named(&topic.name, part.partition_index))
        });
        let outcome = async {
            check_named(&request.group_id)?;
            self.ask_group(&request.group_id, GroupAction::DeleteOffsets(parts.collect())).await
        };
        let mut next_code = match each(outcome.await) {
            Ok(next_code) => next_code,
            Err(why) => return OffsetDeleteResponse::default().with_error_code(why.code),
        };
        let topics = request.topics.into_iter().map(|topic| {
            let parts = topic.partitions.iter().map(|part| {
                OffsetDeleteResponsePartition::default()
                    .with_partition_index(part.partition_index)
                    .with_error_code(next_code())
            });
            OffsetDeleteResponseTopic::default()
                .with_partitions(parts.collect())
                .with_name(topic.name)
        });
        OffsetDeleteResponse::default().with_topics(topics.collect())
    }
}
