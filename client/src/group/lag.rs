//! How far a group is behind, in records and in time.

use std::collections::BTreeMap;
use std::time::Duration;

use chiplog_core::{Offset, Timestamp};

use super::TopicPartition;
use crate::{Client, Position, Result, clock};

/// How long a topic's leaders are waited for, and then its records.
const PATIENCE: Duration = Duration::from_secs(2);

/// A group's place in one partition. What its leader did not tell in time is `None`.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct PartitionLag {
    /// Which one.
    pub partition: TopicPartition,
    /// The committed offset, if there is one.
    pub offset: Option<i64>,
    /// The high watermark.
    pub end: Option<i64>,
    /// How many offsets are left to read, from the partition's start if that is later.
    pub records: Option<i64>,
    /// The age of the next record to read, by its timestamp and this machine's clock.
    pub age: Option<Duration>,
}

impl Client {
    /// For each partition in which the group has an offset or a member, in order.
    pub async fn group_lag(&self, group: &str) -> Result<Vec<PartitionLag>> {
        let members = self.describe_group(group).await?.members;
        let mut offsets = BTreeMap::from_iter(
            members.into_iter().flat_map(|it| it.partitions).map(|it| (it, None)),
        );
        offsets.extend(
            self.group_offsets(group).await?.into_iter().map(|(it, offset)| (it, Some(offset))),
        );
        let unknown = |(partition, offset)| PartitionLag {
            partition,
            offset,
            end: None,
            records: None,
            age: None,
        };
        let mut lags: Vec<_> = offsets.into_iter().map(unknown).collect();
        for of_topic in lags.chunk_by_mut(|a, b| a.partition.topic == b.partition.topic) {
            match self.measure(of_topic).await {
                Err(error) if error.kind() == crate::ErrorKind::NotFound => {}
                measured => measured?,
            }
        }
        Ok(lags)
    }

    async fn measure(&self, lags: &mut [PartitionLag]) -> Result<()> {
        let topic = lags[0].partition.topic.clone();
        let look_up = |position| self.offsets_within(&topic, position, PATIENCE);
        let (starts, ends) = tokio::try_join!(look_up(Position::Start), look_up(Position::End))?;
        let mut behind = BTreeMap::new();
        for lag in lags {
            let index = lag.partition.partition;
            let of = |offsets: &[Result<i64>]| offsets.get(index as usize)?.clone().ok();
            lag.end = of(&ends);
            let (Some(offset), Some(start), Some(end)) = (lag.offset, of(&starts), lag.end) else {
                continue;
            };
            let next = offset.max(start);
            lag.records = Some((end - next).max(0));
            match next < end {
                true => drop(behind.insert(index, (Offset(next), lag))),
                false => lag.age = Some(Duration::ZERO),
            }
        }
        if behind.is_empty() {
            return Ok(());
        }
        let (located, _) = self.resolve(&topic, Some(&[]), Position::Start).await?;
        behind.retain(|index, _| (*index as usize) < located.topic.partitions.len());
        let mut consumer = self.consumer().credit_bytes(64 << 10).start().await?;
        consumer.assign_resolved(
            &topic,
            &located,
            &Vec::from_iter(behind.iter().map(|(index, it)| (*index, it.0, None))),
        );
        while !behind.is_empty()
            && let Ok(next) = tokio::time::timeout(PATIENCE, consumer.next()).await
        {
            let Ok(record) = next else { continue };
            consumer.unassign(&topic, record.partition);
            if let Some((_, lag)) =
                behind.remove(&record.partition).filter(|_| record.timestamp >= 0)
            {
                let millis = clock::wall_time().millis_since(Timestamp(record.timestamp));
                lag.age = Some(Duration::from_millis(millis.max(0) as u64));
            }
        }
        Ok(())
    }
}
