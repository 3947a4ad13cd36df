//! Where new partitions go: first their brokers, then their slots.

mod brokers;
mod slots;

use self::brokers::BrokerLoads;
use self::slots::ShardLoads;
use crate::metadata::{Duty, Partition, View};
use crate::{BrokerId, ErrorCode, Refusal, TopicId};

pub(super) struct Placement<'a> {
    view: &'a View,
    /// In order. The loads know a broker by its position here.
    ids: Vec<BrokerId>,
    brokers: BrokerLoads,
    shards: ShardLoads,
}

impl<'a> Placement<'a> {
    /// For more partitions of `topic`, which need not exist yet.
    pub(super) fn new(view: &'a View, topic: TopicId) -> Self {
        let ids: Vec<_> = view.brokers.keys().copied().collect();
        let (mut brokers, mut shards) = (BrokerLoads::idle(view), ShardLoads::idle(view));
        let mut replicas = Vec::new();
        for existing in view.topics() {
            for partition in &existing.partitions {
                replicas.clear();
                replicas.extend(partition.target().iter().flat_map(|id| ids.binary_search(id)));
                brokers.add(&replicas, existing.id == topic);
                shards.add(&replicas, partition.slot);
            }
        }
        Self { view, ids, brokers, shards }
    }

    /// `count` partitions on the brokers that `assignment` names or, if it is empty, spread evenly.
    /// In that case there must be at least `factor` brokers, and `factor` at least 1.
    pub(super) fn place(
        self,
        count: usize,
        factor: usize,
        assignment: &[Vec<BrokerId>],
    ) -> Result<Vec<Partition>, Refusal> {
        let Self { view, ids, brokers, mut shards } = self;
        let chosen = match assignment {
            [] => brokers.choose(count, factor),
            _ => {
                check_assignment(view, count, factor, assignment)?;
                let positions =
                    |own: &Vec<_>| own.iter().flat_map(|id| ids.binary_search(id)).collect();
                assignment.iter().map(positions).collect()
            }
        };
        let partition = |replicas: Vec<usize>| {
            let brokers = replicas.iter().map(|position| ids[*position]).collect();
            let mut partition = Partition::new(shards.take_slot(&replicas), brokers);
            partition.is_pinned = !assignment.is_empty();
            partition
        };
        Ok(chosen.into_iter().map(partition).collect())
    }
}

fn refuse(problem: String) -> Result<(), Refusal> {
    Err(Refusal::new(ErrorCode::InvalidReplicaAssignment, format!("the assignment {problem}")))
}

fn check_assignment(
    view: &View,
    count: usize,
    factor: usize,
    assignment: &[Vec<BrokerId>],
) -> Result<(), Refusal> {
    if assignment.len() != count {
        return refuse(format!("lists {} partitions, but {count} are new", assignment.len()));
    }
    assignment.iter().try_for_each(|brokers| match brokers.len() {
        listed if listed != factor.max(1) => {
            refuse(format!("gives a partition {listed} replicas, not {}", factor.max(1)))
        }
        _ => check_replicas(view, brokers, &[]),
    })
}

/// The brokers that an operator has named for a partition, which is on `present` now.
pub fn check_replicas(
    view: &View,
    named: &[BrokerId],
    present: &[BrokerId],
) -> Result<(), Refusal> {
    named.iter().enumerate().try_for_each(|(place, id)| {
        if !view.brokers.contains_key(id) {
            refuse(format!("names broker {id}, which does not exist"))
        } else if named[..place].contains(id) {
            refuse(format!("names broker {id} twice for one partition"))
        } else if view.duty(*id) == Duty::Leaving && !present.contains(id) {
            refuse(format!("names broker {id}, which is being decommissioned"))
        } else {
            Ok(())
        }
    })
}
