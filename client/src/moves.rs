//! Moving replicas, and taking brokers out of service.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use chiplog_core::metadata::{self, Cause};
use chiplog_core::request::{
    ControlRequest, Destination, MoveDescription, MoveOrder, Request, Response,
};
use chiplog_core::{BrokerId, PartitionId};
use tokio::task::JoinSet;

use crate::contacts::Whom;
use crate::{Client, Error, Result, TopicPartition};

/// For a leader to tell its progress.
const PROGRESS_PATIENCE: Duration = Duration::from_secs(2);

/// Which replicas to move. A partition that is moving already changes its course.
#[derive(Clone, Debug)]
#[must_use]
pub struct Moves(MoveOrder);

impl Moves {
    /// Each partition to these brokers, with the preferred leader first. From then on it moves by
    /// itself only off a broker or disk that is dead. No brokers cancel its move, if it has one.
    pub fn to(destinations: impl IntoIterator<Item = (TopicPartition, Vec<i32>)>) -> Self {
        let destination = |(partition, brokers): (TopicPartition, Vec<i32>)| Destination {
            topic: partition.topic.to_string(),
            index: partition.partition,
            brokers: brokers.into_iter().map(BrokerId).collect(),
        };
        Self(MoveOrder::Assign(destinations.into_iter().map(destination).collect()))
    }

    /// Those that give each of the topic's partitions this many replicas.
    pub fn replication_factor(topic: impl Into<String>, factor: u16) -> Self {
        Self(MoveOrder::SetFactor { topic: topic.into(), factor })
    }

    /// Those that even out replicas and leaders. `moves_assigned` includes the partitions whose
    /// brokers were named.
    pub fn rebalance(moves_assigned: bool) -> Self {
        Self(MoveOrder::Rebalance { moves_pinned: moves_assigned })
    }
}

/// One partition's move.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct MoveInfo {
    /// The partition.
    pub partition: TopicPartition,
    /// Its brokers before the move.
    pub from: Vec<i32>,
    /// Its brokers afterwards. They are those of `from` while a cancelled move winds up.
    pub to: Vec<i32>,
    /// The controller has started it by itself.
    pub is_automatic: bool,
    /// An estimate of the bytes copied, and the partition's size, if its leader has told them.
    pub progress: Option<(u64, u64)>,
}

/// Where one broker keeps its replica of a partition.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Placement {
    /// One of its `log.dirs`.
    pub log_dir: String,
    /// The one that it is moving to.
    pub next_log_dir: Option<String>,
    /// The bytes copied there, and the replica's size.
    pub progress: Option<(u64, u64)>,
}

/// What an operator wants of a broker. It outlasts the broker's restarts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Duty {
    /// The usual.
    Serving,
    /// It leads only what no other can, is avoided for new replicas, and is never replaced.
    Drained,
    /// Its replicas move away. Once it has none and has stopped, the cluster forgets it.
    Leaving,
}

impl std::fmt::Display for Duty {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.pad(match self {
            Self::Serving => "serving",
            Self::Drained => "drained",
            Self::Leaving => "leaving",
        })
    }
}

fn move_info(described: MoveDescription) -> MoveInfo {
    let MoveDescription { topic, index, course, copying, .. } = described;
    let [from, to] = [course.from, course.to].map(|ids| ids.iter().map(|id| id.0).collect());
    MoveInfo {
        partition: TopicPartition::new(topic, index),
        from,
        to,
        is_automatic: course.cause == Cause::Automatic,
        progress: copying.map(|it| (it.copied_bytes, it.size_bytes)),
    }
}

impl Client {
    /// Starts all of them or none, and returns without waiting for their end.
    pub async fn start_moves(&self, moves: Moves) -> Result<()> {
        self.change(ControlRequest::Move(moves.0)).await
    }

    /// What [`Self::start_moves`] would start, if every disk has room.
    pub async fn plan_moves(&self, moves: Moves) -> Result<Vec<MoveInfo>> {
        let planned = self.ask_for_moves(Request::PlanMoves(moves.0)).await?;
        Ok(planned.into_iter().map(move_info).collect())
    }

    /// Those that are under way, in order of partition.
    pub async fn list_moves(&self) -> Result<Vec<MoveInfo>> {
        let mut moves = self.ask_for_moves(Request::ListMoves).await?;
        let untold = moves.iter().filter(|it| it.copying.is_none());
        let (leaders, mut calls) =
            (BTreeSet::from_iter(untold.filter_map(|it| it.leader)), JoinSet::new());
        if !leaders.is_empty() {
            let brokers = self
                .retry_read(|| self.metadata(Some(Vec::new()), false, Whom::Usual))
                .await?
                .brokers;
            for broker in brokers.into_iter().filter(|broker| leaders.contains(&broker.id)) {
                let client = self.clone();
                let call = async move { client.call(&broker.address, Request::ListMoves).await };
                calls.spawn(tokio::time::timeout(PROGRESS_PATIENCE, call));
            }
        }
        let mut told = BTreeMap::new();
        for response in calls.join_all().await {
            if let Ok(Ok(Response::Moves(known))) = response {
                told.extend(
                    known.into_iter().filter_map(|it| Some(((it.topic, it.index), it.copying?))),
                );
            }
        }
        for each in &mut moves {
            each.copying = each.copying.or_else(|| told.remove(&(each.topic.clone(), each.index)));
        }
        Ok(moves.into_iter().map(move_info).collect())
    }

    async fn ask_for_moves(&self, request: Request) -> Result<Vec<MoveDescription>> {
        match self.retry_read(|| self.call_any(request.clone())).await? {
            Response::Moves(moves) => Ok(moves),
            _ => Err(Error::unexpected_reply()),
        }
    }

    /// Starts to move that broker's replica to one of its `log.dirs`. Naming the one that it is in
    /// cancels a move.
    pub async fn move_to_log_dir(
        &self,
        broker: i32,
        partition: &TopicPartition,
        log_dir: &str,
    ) -> Result<Placement> {
        self.place(broker, partition, Some(log_dir.to_owned())).await
    }

    /// Fails, with the cause, if that replica's last move between log directories has.
    pub async fn placement(&self, broker: i32, partition: &TopicPartition) -> Result<Placement> {
        self.place(broker, partition, None).await
    }

    async fn place(
        &self,
        broker: i32,
        TopicPartition { topic, partition: index, .. }: &TopicPartition,
        log_dir: Option<String>,
    ) -> Result<Placement> {
        let found = self.retry_read(|| self.locate(topic, false)).await?.topic;
        let partition = PartitionId { topic: found.id, index: *index };
        let response = self.ask_broker(broker, Request::Place { partition, log_dir }).await?;
        let Response::Placement(placement) = response else {
            return Err(Error::unexpected_reply());
        };
        let (next_log_dir, copying) = placement.moving.unzip();
        let progress = copying.map(|it| (it.copied_bytes, it.size_bytes));
        Ok(Placement { log_dir: placement.log_dir, next_log_dir, progress })
    }

    /// Gives a broker a vote on the metadata, or takes it away. [`Self::describe_cluster`] shows
    /// when that is done.
    pub async fn set_voter(&self, broker: i32, votes: bool) -> Result<()> {
        self.change(ControlRequest::SetVoter { broker: BrokerId(broker), votes }).await
    }

    /// Returns without waiting for leadership or replicas to move.
    pub async fn set_duty(&self, broker: i32, duty: Duty) -> Result<()> {
        let duty = match duty {
            Duty::Serving => metadata::Duty::Serving,
            Duty::Drained => metadata::Duty::Drained,
            Duty::Leaving => metadata::Duty::Leaving,
        };
        self.change(ControlRequest::SetDuty { broker: BrokerId(broker), duty }).await
    }

    /// Asks each leader of the topic, or of every topic, to hand over to its preferred replica if
    /// that is in sync. Returns how many were asked, without waiting for them.
    pub async fn elect_preferred_leaders(&self, topic: Option<&str>) -> Result<usize> {
        let names = topic.map(|name| vec![name.to_owned()]);
        let metadata = self.retry_read(|| self.metadata(names.clone(), false, Whom::Usual)).await?;
        let mut partitions = Vec::new();
        for outcome in metadata.topics {
            let topic = outcome.result.map_err(Error::refused)?;
            for (index, partition) in (0..).zip(&topic.partitions) {
                let preferred = partition.replicas.first().filter(|id| partition.isr.contains(id));
                if preferred.is_some_and(|id| partition.leader != Some(*id)) {
                    partitions.push(PartitionId { topic: topic.id, index });
                }
            }
        }
        let count = partitions.len();
        self.change(ControlRequest::ElectLeaders { partitions, unclean: false })
            .await
            .map(|()| count)
    }
}
