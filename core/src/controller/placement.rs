//! Which brokers hold a new partition, and its slot, which picks the core.

use std::collections::BTreeMap;

use crate::metadata::{Partition, View};
use crate::{BrokerId, ErrorCode, Refusal, Slot};

/// Slots start again from 0 here, long before they could overflow.
const SLOT_WRAP: u32 = 1 << 31;

/// The partitions for which one broker is the preferred leader.
struct Load {
    by_shard: Vec<usize>,
    next_slot: u32,
}

impl Load {
    fn add(&mut self, slot: Slot) {
        let shard = slot.shard(self.by_shard.len());
        self.by_shard[shard] += 1;
        self.next_slot = self.next_slot.max(slot.0.saturating_add(1));
    }

    /// The next slot that falls on a least loaded shard. Unless deletions have left holes, slots are
    /// therefore consecutive, and spread as evenly over any other number of cores.
    fn take_slot(&mut self) -> Slot {
        let shards = self.by_shard.len();
        self.next_slot %= SLOT_WRAP;
        let candidates = (self.next_slot..).take(shards).map(Slot);
        let slot =
            candidates.min_by_key(|slot| self.by_shard[slot.shard(shards)]).unwrap_or_default();
        self.add(slot);
        slot
    }
}

pub(super) struct Placement {
    loads: BTreeMap<BrokerId, Load>,
    /// Carries the rotation of leaders on from one topic to the next.
    turn: usize,
}

impl Placement {
    pub(super) fn new(view: &View) -> Self {
        let idle = |shards: u16| Load { by_shard: vec![0; shards.max(1).into()], next_slot: 0 };
        let mut loads: BTreeMap<_, _> = view
            .brokers
            .values()
            .map(|broker| (broker.profile.id, idle(broker.profile.shard_count)))
            .collect();
        let mut turn = 0;
        for partition in view.partitions() {
            if let Some(load) = partition.replicas.first().and_then(|id| loads.get_mut(id)) {
                load.add(partition.slot);
            }
            turn += 1;
        }
        Self { loads, turn }
    }

    /// `count` partitions on the brokers that `assignment` names or, if it is empty, on each in turn.
    /// In that case there must be at least `replicas` brokers, and `replicas` at least 1.
    pub(super) fn place(
        mut self,
        count: usize,
        replicas: usize,
        assignment: &[Vec<BrokerId>],
    ) -> Result<Vec<Partition>, Refusal> {
        if assignment.is_empty() {
            let brokers: Vec<_> = self.loads.keys().copied().collect();
            let from =
                |turn| (turn..).take(replicas).map(|n: usize| brokers[n % brokers.len()]).collect();
            return Ok((self.turn..).take(count).map(|turn| self.partition(from(turn))).collect());
        }
        self.check(count, replicas, assignment)
            .map_err(|message| Refusal::new(ErrorCode::InvalidReplicaAssignment, message))?;
        Ok(assignment.iter().map(|brokers| self.partition(brokers.clone())).collect())
    }

    fn check(
        &self,
        count: usize,
        replicas: usize,
        assignment: &[Vec<BrokerId>],
    ) -> Result<(), String> {
        if assignment.len() != count {
            let listed = assignment.len();
            return Err(format!("the assignment lists {listed} partitions, but {count} are new"));
        }
        for brokers in assignment {
            if brokers.len() != replicas || brokers.is_empty() {
                let (needed, listed) = (replicas.max(1), brokers.len());
                return Err(format!(
                    "the assignment gives a partition {listed} replicas, not {needed}"
                ));
            }
            for (index, id) in brokers.iter().enumerate() {
                if !self.loads.contains_key(id) {
                    return Err(format!("the assignment names broker {id}, which does not exist"));
                }
                if brokers[..index].contains(id) {
                    return Err(format!(
                        "the assignment names broker {id} twice for one partition"
                    ));
                }
            }
        }
        Ok(())
    }

    fn partition(&mut self, replicas: Vec<BrokerId>) -> Partition {
        let leader = replicas[0];
        let slot = self.loads.get_mut(&leader).expect("replicas are known brokers").take_slot();
        Partition::new(slot, replicas)
    }
}
