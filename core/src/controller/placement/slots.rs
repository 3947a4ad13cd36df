//! A new partition's slot, which picks its core on all of its brokers at once.

use crate::Slot;
use crate::metadata::View;

/// Slots start again from 0 here, long before they could overflow.
const SLOT_WRAP: u32 = 1 << 31;
/// Bounds the search when shard counts differ, in multiples of the largest.
const MAX_LAPS: usize = 3;
/// A leader does more work than a follower.
const LEADER_WEIGHT: u32 = 2;

struct Shards {
    leaders: Vec<u32>,
    replicas: Vec<u32>,
    /// Past every slot that this broker leads.
    next_slot: u32,
}

/// Brokers are known by their position in the view.
pub(super) struct ShardLoads {
    brokers: Vec<Shards>,
    /// Of the slots being compared. Kept for its memory.
    costs: Vec<u32>,
}

impl ShardLoads {
    pub(super) fn idle(view: &View) -> Self {
        let brokers = view.brokers.values().map(|broker| {
            let zeros = vec![0; broker.profile.shard_count.max(1).into()];
            Shards { leaders: zeros.clone(), replicas: zeros, next_slot: 0 }
        });
        Self { brokers: brokers.collect(), costs: Vec::new() }
    }

    pub(super) fn add(&mut self, replicas: &[usize], slot: Slot) {
        for (position, replica) in replicas.iter().enumerate() {
            let broker = &mut self.brokers[*replica];
            let shard = slot.shard(broker.replicas.len());
            broker.replicas[shard] += 1;
            if position == 0 {
                broker.leaders[shard] += 1;
                broker.next_slot = broker.next_slot.max(slot.0.saturating_add(1));
            }
        }
    }

    /// The leader's next slot that falls on the least loaded shards. Unless deletions have left
    /// holes, a lone broker's slots are therefore consecutive, and spread as evenly over any other
    /// number of cores.
    pub(super) fn take_slot(&mut self, replicas: &[usize]) -> Slot {
        self.brokers[replicas[0]].next_slot %= SLOT_WRAP;
        let leader = &self.brokers[replicas[0]];
        let loads = || replicas.iter().map(|replica| &self.brokers[*replica].replicas);
        let largest = loads().map(Vec::len).max().unwrap_or(1);
        let is_period = |length: &usize| loads().all(|load| length.is_multiple_of(load.len()));
        let period = (1..MAX_LAPS).map(|laps| laps * largest).find(is_period);

        let (first, costs) = (Slot(leader.next_slot), &mut self.costs);
        costs.clear();
        costs.resize(period.unwrap_or(MAX_LAPS * largest), 0);
        add_costs(costs, first, &leader.leaders, LEADER_WEIGHT);
        loads().for_each(|load| add_costs(costs, first, load, 1));
        let lowest = costs.iter().min();
        let steps = costs.iter().position(|cost| Some(cost) == lowest).unwrap_or(0);
        let slot = Slot(first.0 + steps as u32);
        self.add(replicas, slot);
        slot
    }
}

/// Adds to the cost of each slot from `first` on the load of the shard that it falls on.
fn add_costs(costs: &mut [u32], first: Slot, by_shard: &[u32], weight: u32) {
    let mut shard = first.shard(by_shard.len());
    for cost in costs {
        *cost += weight * by_shard[shard];
        shard = if shard + 1 == by_shard.len() { 0 } else { shard + 1 };
    }
}
