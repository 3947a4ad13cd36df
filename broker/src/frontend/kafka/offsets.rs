//! ListOffsets, OffsetForLeaderEpoch and DeleteRecords.

use chiplog_core::request::{OffsetLookup, OffsetTarget, Request, Response, TrimPartition};
use chiplog_core::security::{Operation, Resource};
use chiplog_core::{LeaderEpoch, Offset, Timestamp};
use chiplog_net::kafka::ResponseError;
use chiplog_net::kafka::messages::delete_records_response::{
    DeleteRecordsPartitionResult, DeleteRecordsTopicResult,
};
use chiplog_net::kafka::messages::list_offsets_response::{
    ListOffsetsPartitionResponse, ListOffsetsTopicResponse,
};
use chiplog_net::kafka::messages::offset_for_leader_epoch_response::{
    EpochEndOffset, OffsetForLeaderTopicResult,
};
use chiplog_net::kafka::messages::{
    DeleteRecordsRequest, DeleteRecordsResponse, ListOffsetsRequest, ListOffsetsResponse,
    OffsetForLeaderEpochRequest, OffsetForLeaderEpochResponse, TopicName,
};
use rustc_hash::FxHashSet;

use super::Connection;
use super::failure::{Failure, Repeats, isolation, known_epoch};
use super::partitions::{Refused, partition_named};
use crate::api::{self, EpochLookup};
use crate::runtime::Env;

const LATEST: i64 = -1;
const EARLIEST: i64 = -2;
const LARGEST_TIME: i64 = -3;
const EARLIEST_LOCAL: i64 = -4;
const LATEST_TIERED: i64 = -5;
const FIRST_WITH_EPOCHS: i16 = 4;
const FIRST_WITH_OFFSET_NOT_AVAILABLE: i16 = 5;

impl<E: Env> Connection<E> {
    pub(super) async fn list_offsets(
        &self,
        mut request: ListOffsetsRequest,
        version: i16,
    ) -> ListOffsetsResponse {
        let (view, repeats) = (self.view(), drop_repeats(&mut request));
        let parts = request
            .topics
            .iter()
            .flat_map(|topic| topic.partitions.iter().map(move |part| (topic, part)));
        let (lookups, refused) = Refused::among(parts.map(|(topic, part)| {
            repeats.check(&(topic.name.clone(), part.partition_index))?;
            let target = match (part.timestamp, version) {
                (LATEST, _) => OffsetTarget::End,
                (EARLIEST, _) | (EARLIEST_LOCAL, 8..) | (LATEST_TIERED, 9..) => OffsetTarget::Start,
                (LARGEST_TIME, 7..) => OffsetTarget::LargestTime,
                (time @ 0.., _) => OffsetTarget::Time(Timestamp(time)),
                _ => return Err(Failure::new(ResponseError::UnsupportedVersion, "no such time")),
            };
            let partition = self.partition_named(&view, &topic.name, part.partition_index)?;
            Ok(OffsetLookup {
                partition,
                target,
                isolation: isolation(request.isolation_level),
                leader_epoch: known_epoch(part.current_leader_epoch),
            })
        }));
        let mut next = refused.merge(match self.ask(Request::ListOffsets(lookups)).await {
            Response::ListOffsets(outcomes) => Ok(outcomes),
            refused => Err(refused),
        });
        let mut partition = |index, time| {
            let part = ListOffsetsPartitionResponse::default().with_partition_index(index);
            match next() {
                // No record is that late, and none is in another tier.
                Ok(found)
                    if found.timestamp.is_none()
                        && matches!(time, 0..|LARGEST_TIME| LATEST_TIERED) =>
                {
                    part
                }
                Ok(found) => {
                    let epoch = found.leader_epoch.filter(|_| version >= FIRST_WITH_EPOCHS);
                    let part = part
                        .with_offset(found.offset.0)
                        .with_leader_epoch(epoch.map_or(-1, |epoch| epoch.0));
                    part.with_timestamp(found.timestamp.map_or(-1, |time| time.0))
                }
                Err(why)
                    if why.is(ResponseError::OffsetNotAvailable)
                        && version < FIRST_WITH_OFFSET_NOT_AVAILABLE =>
                {
                    part.with_error_code(ResponseError::LeaderNotAvailable.code())
                }
                Err(why) => part.with_error_code(why.code),
            }
        };
        let topics = request.topics.into_iter().map(|topic| {
            let parts =
                topic.partitions.iter().map(|part| partition(part.partition_index, part.timestamp));
            ListOffsetsTopicResponse::default()
                .with_partitions(parts.collect())
                .with_name(topic.name)
        });
        ListOffsetsResponse::default().with_topics(topics.collect())
    }

    pub(super) async fn epoch_ends(
        &self,
        request: OffsetForLeaderEpochRequest,
    ) -> OffsetForLeaderEpochResponse {
        let view = self.view();
        let parts = request
            .topics
            .iter()
            .flat_map(|topic| topic.partitions.iter().map(move |part| (topic, part)));
        let (lookups, refused) = Refused::among(parts.map(|(topic, part)| {
            self.need(Operation::Describe, Resource::Topic(&topic.topic))?;
            let partition = partition_named(&view, &topic.topic, part.partition)?;
            let leader_epoch = known_epoch(part.current_leader_epoch);
            Ok(EpochLookup { partition, epoch: LeaderEpoch(part.leader_epoch), leader_epoch })
        }));
        let mut next = refused.merge(Ok(api::epoch_ends(&self.shard, lookups).await));
        let mut partition = |index| {
            let part = EpochEndOffset::default().with_partition(index);
            match next() {
                Ok(Some((epoch, end))) => part.with_leader_epoch(epoch.0).with_end_offset(end.0),
                Ok(None) => part,
                Err(why) => part.with_error_code(why.code),
            }
        };
        let topics = request.topics.into_iter().map(|topic| {
            let parts = topic.partitions.iter().map(|part| partition(part.partition));
            OffsetForLeaderTopicResult::default()
                .with_partitions(parts.collect())
                .with_topic(topic.topic)
        });
        OffsetForLeaderEpochResponse::default().with_topics(topics.collect())
    }

    pub(super) async fn delete_records(
        &self,
        request: DeleteRecordsRequest,
    ) -> DeleteRecordsResponse {
        let view = self.view();
        let parts = request
            .topics
            .iter()
            .flat_map(|topic| topic.partitions.iter().map(move |part| (topic, part)));
        let (trims, refused) = Refused::among(parts.map(|(topic, part)| {
            let partition = self.partition_named(&view, &topic.name, part.partition_index)?;
            match part.offset {
                LATEST => Ok(TrimPartition { partition, before: None }),
                offset @ 0.. => Ok(TrimPartition { partition, before: Some(Offset(offset)) }),
                _ => Err(Failure::new(ResponseError::OffsetOutOfRange, "the offset is negative")),
            }
        }));
        let mut next = refused.merge(match self.ask(Request::Trim(trims)).await {
            Response::Trim(outcomes) => Ok(outcomes),
            refused => Err(refused),
        });
        let mut partition = |index| {
            let (start, code) = next().map_or_else(|why| (-1, why.code), |start| (start.0, 0));
            DeleteRecordsPartitionResult::default()
                .with_partition_index(index)
                .with_low_watermark(start)
                .with_error_code(code)
        };
        let topics = request.topics.into_iter().map(|topic| {
            let parts = topic.partitions.iter().map(|part| partition(part.partition_index));
            DeleteRecordsTopicResult::default()
                .with_partitions(parts.collect())
                .with_name(topic.name)
        });
        DeleteRecordsResponse::default().with_topics(topics.collect())
    }
}

/// Leaves each partition in the request once, and no topic without one.
fn drop_repeats(request: &mut ListOffsetsRequest) -> Repeats<(TopicName, i32)> {
    let repeats = Repeats::among(request.topics.iter().flat_map(|topic| {
        topic.partitions.iter().map(|part| (topic.name.clone(), part.partition_index))
    }));
    let mut seen = FxHashSet::default();
    for topic in &mut request.topics {
        topic.partitions.retain(|part| seen.insert((topic.name.clone(), part.partition_index)));
    }
    request.topics.retain(|topic| !topic.partitions.is_empty());
    repeats
}
