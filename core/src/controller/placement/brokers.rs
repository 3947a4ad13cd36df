//! Which brokers hold a new partition.
//!
//! Evenness within the topic comes before evenness in the cluster. Otherwise a broker that has just
//! joined would get every partition of the next topic, and all of its traffic.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};

use crate::metadata::{Duty, View};

/// A follower's cost is one number, because it is worked out for every broker and every replica.
/// Each of these outweighs any sum of those below it.
const IS_CHOSEN: u64 = 1 << 62;
const RACK_IS_USED: u64 = 1 << 61;
const IS_DOWN: u64 = 1 << 60;
const PER_REPLICA_IN_RACK: u64 = 1 << 48;
const PER_REPLICA_OF_TOPIC: u64 = 1 << 24;
const PER_REPLICA: u64 = 1;

struct Candidate {
    rack: usize,
    is_live: bool,
    topic_leaders: u32,
    leaders: u32,
    cost: u64,
}

/// Brokers are known by their position in the view.
pub(super) struct BrokerLoads {
    brokers: Vec<Candidate>,
    /// For each leader, how many of its partitions each other broker would take over.
    heirs: Vec<Vec<u32>>,
    partition_count: usize,
}

impl BrokerLoads {
    pub(super) fn idle(view: &View) -> Self {
        // A rack is known by its first broker, and a broker with no rack is one by itself.
        let mut racks = BTreeMap::new();
        let brokers = view.brokers.values().enumerate().map(|(index, broker)| {
            let cost = match view.duty(broker.profile.id) {
                Duty::Serving if broker.is_live() => 0,
                Duty::Serving | Duty::Drained => IS_DOWN,
                Duty::Leaving => IS_CHOSEN,
            };
            let rack =
                broker.profile.rack.as_ref().map_or(index, |r| *racks.entry(r).or_insert(index));
            Candidate { rack, is_live: cost == 0, topic_leaders: 0, leaders: 0, cost }
        });
        let count = view.brokers.len();
        Self { brokers: brokers.collect(), heirs: vec![vec![0; count]; count], partition_count: 0 }
    }

    /// Counts a partition that exists.
    pub(super) fn add(&mut self, replicas: &[usize], is_of_topic: bool) {
        let Some((&leader, followers)) = replicas.split_first() else { return };
        self.add_leader(leader, is_of_topic);
        followers.iter().for_each(|follower| self.add_replica(*follower, is_of_topic));
        followers.first().into_iter().for_each(|heir| self.heirs[leader][*heir] += 1);
        self.partition_count += 1;
    }

    fn add_leader(&mut self, broker: usize, is_of_topic: bool) {
        self.brokers[broker].leaders += 1;
        self.brokers[broker].topic_leaders += u32::from(is_of_topic);
        self.add_replica(broker, is_of_topic);
    }

    fn add_replica(&mut self, broker: usize, is_of_topic: bool) {
        self.brokers[broker].cost += PER_REPLICA + u64::from(is_of_topic) * PER_REPLICA_OF_TOPIC;
    }

    /// The replicas of `count` more partitions of the topic, each with its leader first.
    pub(super) fn choose(mut self, count: usize, factor: usize) -> Vec<Vec<usize>> {
        // All leaders come first, so that followers fill what those leave.
        let mut partitions: Vec<_> = self.choose_leaders(count);
        let mut rack_costs = vec![0; self.brokers.len()];
        let round_length = self.brokers.len();
        let first_round = self.partition_count / round_length;
        for (number, round) in (first_round..).zip(partitions.chunks_mut(round_length)) {
            // The leader that chooses last has little choice, so they take turns at that.
            let (late, early) = round.split_at_mut(number % round.len());
            for replicas in early.iter_mut().chain(late) {
                self.choose_followers(replicas, factor, &mut rack_costs);
            }
        }
        partitions
    }

    fn choose_leaders(&mut self, count: usize) -> Vec<Vec<usize>> {
        let place =
            |b: &Candidate, index| Reverse((!b.is_live, b.topic_leaders, b.leaders, b.cost, index));
        let mut queue: BinaryHeap<_> =
            self.brokers.iter().zip(0..).map(|(b, i)| place(b, i)).collect();
        let next = |_| {
            let mut first = queue.peek_mut().expect("there is a broker");
            let Reverse((.., leader)) = *first;
            self.add_leader(leader, true);
            *first = place(&self.brokers[leader], leader);
            vec![leader]
        };
        (0..count).map(next).collect()
    }

    /// `rack_costs` is all zeros, before and after.
    fn choose_followers(
        &mut self,
        replicas: &mut Vec<usize>,
        factor: usize,
        rack_costs: &mut [u64],
    ) {
        let leader = replicas[0];
        while replicas.len() < factor {
            let latest = &mut self.brokers[replicas[replicas.len() - 1]];
            latest.cost |= IS_CHOSEN;
            rack_costs[latest.rack] =
                (rack_costs[latest.rack] | RACK_IS_USED) + PER_REPLICA_IN_RACK;
            let follower = self.cheapest(rack_costs, &self.heirs[leader]);
            self.add_replica(follower, true);
            replicas.push(follower);
        }
        for replica in &*replicas {
            self.brokers[*replica].cost &= !IS_CHOSEN;
            rack_costs[self.brokers[*replica].rack] = 0;
        }
        let heirs = &mut self.heirs[leader];
        replicas[1..].sort_by_key(|follower| (!self.brokers[*follower].is_live, heirs[*follower]));
        replicas.get(1).into_iter().for_each(|heir| heirs[*heir] += 1);
    }

    fn cheapest(&self, rack_costs: &[u64], heirs: &[u32]) -> usize {
        let (mut cheapest, mut lowest) = (0, u64::MAX);
        for (index, (broker, inherited)) in self.brokers.iter().zip(heirs).enumerate() {
            let cost = broker.cost + rack_costs[broker.rack] + u64::from(*inherited);
            if cost < lowest {
                (cheapest, lowest) = (index, cost);
            }
        }
        cheapest
    }
}
