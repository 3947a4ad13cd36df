//! Requests that each partition's leader answers with an offset: look-ups and trims.

use std::collections::BTreeMap;

use chiplog_core::request::{OffsetLookup, OffsetTarget, Request, Response, TrimPartition};
use chiplog_core::{Offset, PartitionId, Timestamp};

use crate::client::Located;
use crate::routing::leader_of;
use crate::{Client, Error, ErrorKind, Result};

/// A place in a partition.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Position {
    /// The oldest record that is still kept.
    Start,
    /// Just after the last committed record: the high watermark.
    End,
    /// This offset.
    Offset(i64),
    /// The first record with this timestamp (milliseconds since 1970) or a later one, or the end.
    Time(i64),
}

impl Client {
    /// The offset of `position` in each of the topic's partitions, in order of index.
    pub async fn offsets(&self, topic: &str, position: Position) -> Result<Vec<i64>> {
        let (_, offsets) = self.resolve(topic, None, position).await?;
        Ok(offsets.into_iter().map(|(_, offset)| offset.0).collect())
    }

    /// Deletes a partition's records before `position`, for good, and returns its new start.
    pub async fn trim(&self, topic: &str, partition: u32, position: Position) -> Result<i64> {
        Ok(self.cut(topic, Some(partition), position).await?[0])
    }

    /// Trims every partition, and returns their new starts in order of index.
    pub async fn trim_topic(&self, topic: &str, position: Position) -> Result<Vec<i64>> {
        self.cut(topic, None, position).await
    }

    async fn cut(&self, topic: &str, partition: Option<u32>, at: Position) -> Result<Vec<i64>> {
        // Fixed first, so that a retry cuts no further than the first attempt would have.
        let (located, offsets) = self.resolve(topic, partition, at).await?;
        let offsets: BTreeMap<u32, Offset> = offsets.into_iter().collect();
        let cut = |PartitionId { index, .. }| TrimPartition {
            partition: PartitionId { topic: located.topic.id, index },
            before: Some(offsets.get(&index).copied().unwrap_or_default()),
        };
        let request = |ids: Vec<PartitionId>| Request::Trim(ids.into_iter().map(cut).collect());
        let (_, starts) = self.retry_read(|| self.ask_leaders(topic, partition, &request)).await?;
        Ok(starts.into_iter().map(|(_, start)| start.0).collect())
    }

    /// The index and offset of one partition, or of all in order.
    pub(crate) async fn resolve(
        &self,
        topic: &str,
        partition: Option<u32>,
        position: Position,
    ) -> Result<(Located, Vec<(u32, Offset)>)> {
        let target = match position {
            Position::Start => OffsetTarget::Start,
            Position::End => OffsetTarget::End,
            Position::Time(millis) => OffsetTarget::Time(Timestamp(millis)),
            Position::Offset(..0) => {
                return Err(Error::new(ErrorKind::InvalidInput, "an offset cannot be negative"));
            }
            Position::Offset(offset) => {
                let located = self.retry_read(|| self.locate(topic, false)).await?;
                let offsets = chosen(topic, &located, partition)?.map(|at| (at, Offset(offset)));
                return Ok((located, offsets.collect()));
            }
        };
        let request = |partitions: Vec<PartitionId>| {
            let lookups = partitions.into_iter().map(|partition| OffsetLookup {
                partition,
                target,
                leader_epoch: None,
            });
            Request::ListOffsets(lookups.collect())
        };
        self.retry_read(|| self.ask_leaders(topic, partition, &request)).await
    }

    /// One attempt, with one request to each leader.
    async fn ask_leaders(
        &self,
        topic: &str,
        partition: Option<u32>,
        request: &(impl Fn(Vec<PartitionId>) -> Request + Sync),
    ) -> Result<(Located, Vec<(u32, Offset)>)> {
        let located = self.locate(topic, false).await?;
        let mut by_leader = BTreeMap::<_, Vec<_>>::new();
        for index in chosen(topic, &located, partition)? {
            let leader = leader_of(&located.topic.partitions[index as usize], &located.brokers);
            let (address, _) =
                leader.ok_or_else(|| Error::no_leader().in_partition(topic, index))?;
            let id = PartitionId { topic: located.topic.id, index };
            by_leader.entry(address).or_default().push(id);
        }
        let mut offsets = Vec::new();
        for (address, partitions) in by_leader {
            let results: Vec<_> = match self.call(address, request(partitions.clone())).await? {
                Response::Trim(outcomes) => outcomes.into_iter().map(|each| each.result).collect(),
                Response::ListOffsets(outcomes) => {
                    outcomes.into_iter().map(|each| each.result.map(|found| found.offset)).collect()
                }
                _ => Vec::new(),
            };
            if results.len() != partitions.len() {
                return Err(Error::unexpected_reply());
            }
            for (PartitionId { index, .. }, result) in partitions.into_iter().zip(results) {
                let refused = |refusal| Error::refused(refusal).in_partition(topic, index);
                offsets.push((index, result.map_err(refused)?));
            }
        }
        offsets.sort_unstable();
        Ok((located, offsets))
    }
}

fn chosen(topic: &str, located: &Located, partition: Option<u32>) -> Result<std::ops::Range<u32>> {
    let count = located.topic.partitions.len();
    match partition {
        None => Ok(0..count as u32),
        Some(index) if (index as usize) < count => Ok(index..index + 1),
        Some(index) => Err(Error::no_partition(topic, index, count)),
    }
}
