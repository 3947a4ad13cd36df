//! Chooses moves. It counts every partition where it will be once its move has ended.
//!
//! Racks come first, then evenness within a topic, in the cluster, and among a broker's shards. A
//! move that only evens things out must narrow a gap of two or more, so none is ever undone.

use std::collections::{BTreeMap, BTreeSet};

use crate::metadata::{Broker, Duty, Partition, Topic, View};
use crate::{BrokerId, PartitionId, Slot};

/// Of the emptiest brokers, for each replica. It bounds the work in a large cluster.
const MAX_TRIED: usize = 32;
const MAX_ROUNDS: usize = 4;

pub(super) type Plan = BTreeMap<PartitionId, Vec<BrokerId>>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Fitness {
    /// Only such a broker gets replicas.
    Taking,
    /// It loses those that automatic moves have yet to copy.
    Full,
    /// Drained, or in trouble that may pass. It keeps what it has.
    Resting,
    /// It loses the replicas that are not in sync.
    DeadDisk,
    Dead,
    Leaving,
}

/// Of one broker's replicas, or of those that are preferred leaders.
struct Counts {
    total: i32,
    /// Of the topic that is being looked at.
    of_topic: i32,
    by_shard: Vec<i32>,
}

impl Counts {
    fn add(&mut self, slot: Slot, count: i32) {
        let shard = slot.shard(self.by_shard.len());
        self.total += count;
        self.by_shard[shard] += count;
    }

    /// Above zero if the slot's shard has more than the mean.
    fn excess(&self, slot: Slot) -> i32 {
        self.by_shard[slot.shard(self.by_shard.len())] * self.by_shard.len() as i32 - self.total
    }

    /// With `minds_shards`, only from a shard that has its share, to one that has no more.
    fn should_give(&self, to: &Self, slot: Slot, minds_shards: bool) -> bool {
        self.total >= to.total + 2
            && self.of_topic > to.of_topic
            && (!minds_shards || self.excess(slot) >= 0 && to.excess(slot) <= 0)
    }
}

struct Host {
    /// Known by its first broker. A broker with no rack is one by itself.
    rack: BrokerId,
    fitness: Fitness,
    replicas: Counts,
    leaders: Counts,
}

pub(super) struct Layout<'a> {
    view: &'a View,
    hosts: BTreeMap<BrokerId, Host>,
    /// The brokers that take replicas, by how many they have.
    takers: BTreeSet<(i32, BrokerId)>,
    plan: Plan,
    /// How many more partitions may begin to move.
    allowance: usize,
}

impl<'a> Layout<'a> {
    pub(super) fn new(
        view: &'a View,
        fitness: impl Fn(&Broker) -> Fitness,
        allowance: usize,
    ) -> Self {
        let mut racks = BTreeMap::new();
        let host = |(&id, broker): (&BrokerId, &'a Broker)| {
            let by_shard = vec![0; broker.profile.shard_count.into()];
            let none = || Counts { total: 0, of_topic: 0, by_shard: by_shard.clone() };
            let rack = broker.profile.rack.as_ref().map_or(id, |it| *racks.entry(it).or_insert(id));
            (id, Host { rack, fitness: fitness(broker), replicas: none(), leaders: none() })
        };
        let hosts: BTreeMap<_, _> = view.brokers.iter().map(host).collect();
        let taking = hosts.iter().filter(|(_, host)| host.fitness == Fitness::Taking);
        let takers = taking.map(|(id, _)| (0, *id)).collect();
        let mut layout = Self { view, hosts, takers, plan: Plan::new(), allowance };
        view.partitions().for_each(|it| layout.count(it.target(), it.slot, 1));
        layout
    }

    pub(super) fn lower_allowance(&mut self, by: usize) {
        self.allowance = self.allowance.saturating_sub(by);
    }

    pub(super) fn into_plan(self) -> Plan {
        self.plan
    }

    /// The racks of those of `brokers` that hold replicas.
    pub(super) fn count_racks_in_use(&self, brokers: impl Iterator<Item = BrokerId>) -> usize {
        self.count_racks(brokers.filter(|id| self.hosts[id].replicas.total > 0))
    }

    fn count_racks(&self, brokers: impl Iterator<Item = BrokerId>) -> usize {
        BTreeSet::from_iter(brokers.map(|id| self.hosts[&id].rack)).len()
    }

    /// Takes replicas off the brokers that are to lose them, as far as others can take them.
    pub(super) fn vacate(&mut self, replaces_the_dead: bool) {
        self.improve_all(|layout, partition, replicas| {
            let is_automatic = partition.is_moving_by_itself();
            let must_go = |id: BrokerId| match layout.hosts[&id].fitness {
                Fitness::Taking => false,
                Fitness::Resting if layout.view.duty(id) == Duty::Serving => false,
                Fitness::Full | Fitness::Resting => is_automatic && partition.is_arriving(id),
                Fitness::DeadDisk => replaces_the_dead && !partition.roles.isr.contains(&id),
                Fitness::Dead => replaces_the_dead,
                Fitness::Leaving => true,
            };
            // With no leader, there is nothing to copy from.
            partition.roles.leader.filter(|_| replicas.iter().any(|id| must_go(*id)))?;
            let mut next = replicas.to_vec();
            for place in (0..next.len()).filter(|place| must_go(replicas[*place])) {
                let staying = Vec::from_iter(next.iter().copied().filter(|id| !must_go(*id)));
                next[place] = layout.best_taker(partition, &staying).unwrap_or(next[place]);
            }
            Some(next)
        });
    }

    /// Returns whether there were enough brokers.
    pub(super) fn resize(&mut self, topic: &Topic, factor: usize) -> bool {
        let mut is_whole = true;
        self.improve(topic, |layout, partition, replicas| {
            let mut next = layout.grown(partition, replicas, factor);
            while next.len() > factor {
                let spare = layout.least_needed(partition, &next);
                next.retain(|id| *id != spare);
            }
            is_whole &= next.len() == factor;
            Some(next)
        });
        is_whole
    }

    pub(super) fn grow(&mut self, topic: &Topic, factor: usize) {
        self.improve(topic, |layout, partition, replicas| {
            is_at_rest(partition, false).then(|| layout.grown(partition, replicas, factor))
        });
    }

    fn grown(&self, partition: &Partition, replicas: &[BrokerId], factor: usize) -> Vec<BrokerId> {
        let mut next = replicas.to_vec();
        while next.len() < factor
            && let Some(taker) = self.best_taker(partition, &next)
        {
            next.push(taker);
        }
        next
    }

    pub(super) fn even_replicas(&mut self, moves_pinned: bool) {
        let racks = self.count_racks(self.takers.iter().map(|(_, id)| *id));
        self.even_out(moves_pinned, |layout, partition, replicas, minds_shards| {
            let (from, to) = (layout.to_another_rack(partition, replicas, racks))
                .or_else(|| layout.to_an_emptier_broker(partition.slot, replicas, minds_shards))?;
            Some(replicas.iter().map(|id| if *id == from { to } else { *id }).collect())
        });
    }

    /// Changes the order of replicas, which copies nothing.
    pub(super) fn even_leaders(&mut self, moves_pinned: bool) {
        self.even_out(moves_pinned, |layout, partition, replicas, minds_shards| {
            let host = |place: usize| &layout.hosts[&replicas[place]];
            let places = (1..replicas.len()).filter(|place| {
                matches!(host(*place).fitness, Fitness::Taking | Fitness::Full)
                    && host(0).leaders.should_give(
                        &host(*place).leaders,
                        partition.slot,
                        minds_shards,
                    )
            });
            let (place, mut next) =
                (places.min_by_key(|it| host(*it).leaders.total)?, replicas.to_vec());
            next.swap(0, place);
            Some(next)
        });
    }

    fn even_out(
        &mut self,
        moves_pinned: bool,
        improve: impl Fn(&Self, &Partition, &[BrokerId], bool) -> Option<Vec<BrokerId>>,
    ) {
        for minds_shards in [true, false] {
            let mut round = || {
                self.improve_all(|layout, partition, replicas| {
                    let may_move = is_at_rest(partition, moves_pinned);
                    may_move.then(|| improve(layout, partition, replicas, minds_shards))?
                })
            };
            (0..MAX_ROUNDS).all(|_| round());
        }
    }

    fn shares_rack(&self, id: BrokerId, replicas: &[BrokerId]) -> bool {
        replicas.iter().any(|other| *other != id && self.hosts[other].rack == self.hosts[&id].rack)
    }

    fn best_taker(&self, partition: &Partition, others: &[BrokerId]) -> Option<BrokerId> {
        let takers = self.takers.iter().map(|(_, id)| *id).filter(|id| !others.contains(id));
        takers.min_by_key(|id| {
            let (counts, has_copy) = (&self.hosts[id].replicas, partition.roles.isr.contains(id));
            let load = (counts.of_topic, counts.total, counts.excess(partition.slot));
            (self.shares_rack(*id, others), !has_copy, load)
        })
    }

    fn least_needed(&self, partition: &Partition, replicas: &[BrokerId]) -> BrokerId {
        let spare = replicas.iter().copied().max_by_key(|id| {
            let Host { fitness, replicas: counts, .. } = &self.hosts[id];
            let is_poor = (!partition.roles.isr.contains(id), *fitness == Fitness::Leaving);
            let load = (counts.of_topic, counts.total);
            (is_poor, *id != replicas[0], self.shares_rack(*id, replicas), load)
        });
        spare.expect("a partition has a replica")
    }

    /// From which broker, and to which.
    fn to_another_rack(
        &self,
        partition: &Partition,
        replicas: &[BrokerId],
        racks: usize,
    ) -> Option<(BrokerId, BrokerId)> {
        let crowded = replicas.iter().copied().filter(|id| self.shares_rack(*id, replicas));
        let from = crowded.max_by_key(|id| self.hosts[id].replicas.total)?;
        let has_spare_rack = self.count_racks(replicas.iter().copied()) < racks;
        let to = has_spare_rack.then(|| self.best_taker(partition, replicas))??;
        (!self.shares_rack(to, replicas)).then_some((from, to))
    }

    fn to_an_emptier_broker(
        &self,
        slot: Slot,
        replicas: &[BrokerId],
        minds_shards: bool,
    ) -> Option<(BrokerId, BrokerId)> {
        let in_rack =
            |host: &Host| replicas.iter().filter(|id| self.hosts[id].rack == host.rack).count();
        let taker_for = |&from: &BrokerId| {
            let giver = &self.hosts[&from];
            let emptier =
                self.takers.iter().take_while(|(total, _)| total + 2 <= giver.replicas.total);
            let to = emptier.take(MAX_TRIED).map(|(_, id)| *id).find(|to| {
                let taker = &self.hosts[to];
                !replicas.contains(to)
                    && (taker.rack == giver.rack || in_rack(taker) < in_rack(giver))
                    && giver.replicas.should_give(&taker.replicas, slot, minds_shards)
            });
            Some((from, to?))
        };
        replicas
            .iter()
            .filter_map(taker_for)
            .max_by_key(|(from, _)| self.hosts[from].replicas.total)
    }

    /// Returns whether anything changed.
    fn improve_all(
        &mut self,
        mut improve: impl FnMut(&Self, &Partition, &[BrokerId]) -> Option<Vec<BrokerId>>,
    ) -> bool {
        let view = self.view;
        view.topics().filter(|topic| self.improve(topic, &mut improve)).count() > 0
    }

    /// `improve` gets each partition with its planned replicas, and may return better ones.
    fn improve(
        &mut self,
        topic: &Topic,
        mut improve: impl FnMut(&Self, &Partition, &[BrokerId]) -> Option<Vec<BrokerId>>,
    ) -> bool {
        let each =
            || (0..).map(|index| PartitionId { topic: topic.id, index }).zip(&topic.partitions);
        let planned = |plan: &Plan, id, partition: &Partition| {
            plan.get(&id).cloned().unwrap_or_else(|| partition.target().to_vec())
        };
        each().for_each(|(id, it)| self.count_in_topic(&planned(&self.plan, id, it), 1));
        let mut has_changed = false;
        for (id, partition) in each() {
            let starts = usize::from(partition.moving.is_none() && !self.plan.contains_key(&id));
            let before = planned(&self.plan, id, partition);
            if starts <= self.allowance
                && let Some(after) = improve(self, partition, &before).filter(|it| *it != before)
            {
                for (replicas, count) in [(&before, -1), (&after, 1)] {
                    self.count(replicas, partition.slot, count);
                    self.count_in_topic(replicas, count);
                }
                self.plan.insert(id, after);
                (self.allowance, has_changed) = (self.allowance - starts, true);
            }
        }
        each().for_each(|(id, it)| self.count_in_topic(&planned(&self.plan, id, it), -1));
        has_changed
    }

    fn host_mut(&mut self, id: BrokerId) -> &mut Host {
        self.hosts.get_mut(&id).expect("a broker is forgotten only once it has no replica")
    }

    fn count(&mut self, replicas: &[BrokerId], slot: Slot, count: i32) {
        self.host_mut(replicas[0]).leaders.add(slot, count);
        for &id in replicas {
            let counts = &mut self.host_mut(id).replicas;
            counts.add(slot, count);
            let total = counts.total;
            if self.takers.remove(&(total - count, id)) {
                self.takers.insert((total, id));
            }
        }
    }

    fn count_in_topic(&mut self, replicas: &[BrokerId], count: i32) {
        self.host_mut(replicas[0]).leaders.of_topic += count;
        replicas.iter().for_each(|id| self.host_mut(*id).replicas.of_topic += count);
    }
}

fn is_at_rest(partition: &Partition, moves_pinned: bool) -> bool {
    partition.moving.is_none()
        && !partition.is_under_replicated()
        && (moves_pinned || !partition.is_pinned)
}
