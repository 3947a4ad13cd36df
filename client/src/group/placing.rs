//! Finds where to begin new partitions. It runs as a task, so that the others are read meanwhile.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use chiplog_core::{LeaderEpoch, Offset, TopicId};

use super::TopicPartition;
use super::coordinator::{Coordinator, last_read};
use crate::client::Located;
use crate::{Error, ErrorKind, Position, Result};

/// How long one topic's leaders may hold up the other topics.
const LEADER_PATIENCE: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Wish {
    pub(super) topic_id: TopicId,
    /// Otherwise the reset policy alone counts.
    pub(super) reads_commit: bool,
    /// Tells this wish from an earlier one for the same partition.
    pub(super) token: u64,
}

pub(super) enum Begin {
    Committed(Offset, Option<LeaderEpoch>),
    Reset(Offset),
    /// There is no offset, and no reset policy.
    Nowhere,
}

/// What has been found in one topic.
pub(super) struct Found {
    pub(super) topic: Arc<str>,
    pub(super) located: Located,
    pub(super) begins: Vec<(TopicPartition, Wish, Begin)>,
}

/// With the reason why some partition is left out, if one is.
pub(super) async fn look_up(
    coordinator: Coordinator,
    wishes: Vec<(TopicPartition, Wish)>,
    reset: Option<Position>,
) -> (Vec<Found>, Option<Error>) {
    let (mut all, mut trouble) = (Vec::new(), None);
    for of_topic in wishes.chunk_by(|a, b| a.0.topic == b.0.topic) {
        match look_up_topic(&coordinator, of_topic, reset, &mut trouble).await {
            Ok(found) => all.push(found),
            Err(error) => trouble = Some(error),
        }
    }
    (all, trouble)
}

async fn look_up_topic(
    coordinator: &Coordinator,
    wishes: &[(TopicPartition, Wish)],
    reset: Option<Position>,
    trouble: &mut Option<Error>,
) -> Result<Found> {
    let topic = wishes[0].0.topic.clone();
    let asked =
        Vec::from_iter(wishes.iter().filter(|(_, it)| it.reads_commit).map(|(it, _)| it.named()));
    let mut known = BTreeMap::new();
    if !asked.is_empty() {
        known.extend(coordinator.offsets(Some(asked)).await?);
    }
    let unknown = wishes.iter().filter(|(it, _)| reset.is_some() && !known.contains_key(it));
    let (unknown, position) =
        (Vec::from_iter(unknown.map(|(it, _)| it.partition)), reset.unwrap_or(Position::Start));
    let (located, mut resets) =
        coordinator.client.resolve_within(&topic, &unknown, position, LEADER_PATIENCE).await?;

    let mut begins = Vec::new();
    for (partition, wish) in wishes.iter().cloned() {
        let is_there = located.topic.id == wish.topic_id
            && (partition.partition as usize) < located.topic.partitions.len();
        let begin = match (known.get(&partition), resets.remove(&partition.partition)) {
            _ if !is_there => Err(Error::new(ErrorKind::NotFound, "the brokers disagree about it")),
            (Some(committed), _) => Ok(Begin::Committed(committed.offset, last_read(committed))),
            (None, Some(reset)) => reset.map(Begin::Reset),
            (None, None) => Ok(Begin::Nowhere),
        };
        match begin {
            Ok(begin) => begins.push((partition, wish, begin)),
            Err(error) => *trouble = Some(error.in_partition(&topic, partition.partition)),
        }
    }
    Ok(Found { topic, located, begins })
}
