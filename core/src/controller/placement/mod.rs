//! Where new partitions go: first their brokers, then their slots.

mod brokers;
mod slots;

use self::brokers::BrokerLoads;
use self::slots::ShardLoads;
use crate::metadata::{Partition, View};
use crate::{BrokerId, ErrorCode, Refusal, TopicId};

pub(super) struct Placement {
    /// In order. The loads know a broker by its position here.
    ids: Vec<BrokerId>,
    brokers: BrokerLoads,
    shards: ShardLoads,
}

impl Placement {
    /// For more partitions of `topic`, which need not exist yet.
    pub(super) fn new(view: &View, topic: TopicId) -> Self {
        let ids: Vec<_> = view.brokers.keys().copied().collect();
        let (mut brokers, mut shards) = (BrokerLoads::idle(view), ShardLoads::idle(view));
        let mut replicas = Vec::new();
        for existing in view.topics() {
            for partition in &existing.partitions {
                replicas.clear();
                replicas.extend(partition.replicas.iter().flat_map(|id| ids.binary_search(id)));
                brokers.add(&replicas, existing.id == topic);
                shards.add(&replicas, partition.slot);
            }
        }
        Self { ids, brokers, shards }
    }

    /// `count` partitions on the brokers that `assignment` names or, if it is empty, spread evenly.
    /// In that case there must be at least `factor` brokers, and `factor` at least 1.
    pub(super) fn place(
        self,
        count: usize,
        factor: usize,
        assignment: &[Vec<BrokerId>],
    ) -> Result<Vec<Partition>, Refusal> {
        let Self { ids, brokers, mut shards } = self;
        let chosen = match assignment {
            [] => brokers.choose(count, factor),
            _ => check_assignment(&ids, count, factor, assignment)
                .map_err(|message| Refusal::new(ErrorCode::InvalidReplicaAssignment, message))?,
        };
        let partition = |replicas: Vec<usize>| {
            Partition::new(shards.take_slot(&replicas), replicas.iter().map(|r| ids[*r]).collect())
        };
        Ok(chosen.into_iter().map(partition).collect())
    }
}

/// Returns the assignment as positions in `ids`.
fn check_assignment(
    ids: &[BrokerId],
    count: usize,
    factor: usize,
    assignment: &[Vec<BrokerId>],
) -> Result<Vec<Vec<usize>>, String> {
    if assignment.len() != count {
        let listed = assignment.len();
        return Err(format!("the assignment lists {listed} partitions, but {count} are new"));
    }
    let check_partition = |brokers: &Vec<BrokerId>| {
        if brokers.len() != factor || brokers.is_empty() {
            let (needed, listed) = (factor.max(1), brokers.len());
            return Err(format!(
                "the assignment gives a partition {listed} replicas, not {needed}"
            ));
        }
        let position = |(index, id): (usize, &BrokerId)| {
            if brokers[..index].contains(id) {
                return Err(format!("the assignment names broker {id} twice for one partition"));
            }
            let unknown = |_| format!("the assignment names broker {id}, which does not exist");
            ids.binary_search(id).map_err(unknown)
        };
        brokers.iter().enumerate().map(position).collect()
    };
    assignment.iter().map(check_partition).collect()
}
