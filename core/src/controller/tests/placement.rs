use std::collections::BTreeSet;

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};

use super::*;

const SEEDS: u64 = 150;

fn cluster_of(brokers: impl IntoIterator<Item = (Option<usize>, u16)>) -> Cluster {
    let mut cluster = Cluster::new(0, &[]);
    for (id, (rack, shard_count)) in (1..).zip(brokers) {
        let rack = rack.map(|rack| format!("rack{rack}"));
        cluster
            .register(Profile { rack, shard_count, ..profile(id, &[1]) }, LastStop::Clean)
            .unwrap();
    }
    cluster
}

/// In racks of equal size or in none, with equal or mixed shard counts. Also a replication factor.
fn random_cluster(rng: &mut StdRng) -> (Cluster, u16) {
    let racks = rng.random_bool(0.5).then(|| rng.random_range(2..=4usize));
    let count =
        racks.map_or(rng.random_range(1..=12), |racks| racks * rng.random_range(1..=3usize));
    let mixes: [&[u16]; 7] = [&[1], &[2], &[3], &[4], &[64], &[2, 3], &[1, 2, 3, 64]];
    let mix = mixes.choose(rng).unwrap();
    let broker = |index: usize| (racks.map(|racks| index % racks), *mix.choose(rng).unwrap());
    (cluster_of((0..count).map(broker)), rng.random_range(1..=count.min(4)) as u16)
}

fn spread(counts: impl IntoIterator<Item = usize>) -> usize {
    let counts: Vec<_> = counts.into_iter().collect();
    counts.iter().max().unwrap_or(&0) - counts.iter().min().unwrap_or(&0)
}

/// Each is the most that one broker or core has, less the least.
#[derive(Debug, Default)]
struct Spreads {
    leaders: usize,
    replicas: usize,
    leaders_by_core: usize,
    replicas_by_core: usize,
}

impl Cluster {
    fn add(&mut self, name: &str, partitions: u32, factor: u16) {
        let replication_factor = Some(factor);
        self.create(CreateTopic { replication_factor, ..topic(name, partitions) }).unwrap();
    }

    fn partitions_of(&self, name: &str) -> &[Partition] {
        &self.view.topic_named(name).unwrap().partitions
    }

    fn rack(&self, id: BrokerId) -> String {
        self.view.brokers[&id].profile.rack.clone().unwrap_or(id.to_string())
    }

    fn spreads<'a>(&self, partitions: impl IntoIterator<Item = &'a Partition>) -> Spreads {
        let cores =
            self.view.brokers.iter().map(|(id, b)| (*id, vec![0; b.profile.shard_count.into()]));
        let mut leaders: BTreeMap<_, Vec<usize>> = cores.collect();
        let mut replicas = leaders.clone();
        for partition in partitions {
            let count = |cores: &mut Vec<usize>| {
                let shard = partition.slot.shard(cores.len());
                cores[shard] += 1;
            };
            count(leaders.get_mut(&partition.replicas[0]).unwrap());
            partition.replicas.iter().for_each(|id| count(replicas.get_mut(id).unwrap()));
        }
        let [(leaders, leaders_by_core), (replicas, replicas_by_core)] =
            [leaders, replicas].map(|all| {
                let by_core = all.values().map(|cores| spread(cores.iter().copied())).max();
                (spread(all.values().map(|cores| cores.iter().sum())), by_core.unwrap())
            });
        Spreads { leaders, replicas, leaders_by_core, replicas_by_core }
    }

    #[track_caller]
    fn assert_even(&self, seed: u64) {
        let spreads = self.spreads(self.view.partitions());
        let Spreads { leaders, replicas, leaders_by_core, replicas_by_core } = spreads;
        assert!(leaders <= 1 && replicas <= 3, "seed {seed}: {spreads:?}");
        assert!(leaders_by_core <= 3 && replicas_by_core <= 5, "seed {seed}: {spreads:?}");
    }

    /// Each broker's partitions would fall to all brokers in other racks, about equally.
    #[track_caller]
    fn assert_heirs_are_spread(&self, seed: u64) {
        let ids = || self.view.brokers.keys().copied();
        for leader in ids() {
            let inherited = |heir| {
                self.view.partitions().filter(|p| p.replicas.starts_with(&[leader, heir])).count()
            };
            let heirs = ids().filter(|id| self.rack(*id) != self.rack(leader));
            let shares: Vec<_> = heirs.map(inherited).collect();
            assert!(spread(shares.iter().copied()) <= 4, "seed {seed}: {shares:?}");
        }
    }

    #[track_caller]
    fn assert_racks_are_used(&self, seed: u64) {
        let all: BTreeSet<_> = self.view.brokers.keys().map(|id| self.rack(*id)).collect();
        for Partition { replicas, .. } in self.view.partitions() {
            let used: BTreeSet<_> = replicas.iter().map(|id| self.rack(*id)).collect();
            assert_eq!(used.len(), all.len().min(replicas.len()), "seed {seed}: {replicas:?}");
            assert_eq!(BTreeSet::from_iter(replicas).len(), replicas.len(), "seed {seed}");
        }
    }
}

#[test]
fn one_large_topic_is_even_over_brokers_cores_and_heirs() {
    for seed in 0..SEEDS {
        let rng = &mut StdRng::seed_from_u64(seed);
        let (mut cluster, factor) = random_cluster(rng);
        cluster.add("t", rng.random_range(1..3000), factor);
        cluster.assert_even(seed);
        cluster.assert_heirs_are_spread(seed);
        cluster.assert_racks_are_used(seed);
    }
}

#[test]
fn many_small_topics_are_even_together_and_again_after_deletions() {
    for seed in 0..SEEDS {
        let rng = &mut StdRng::seed_from_u64(seed);
        let (mut cluster, factor) = random_cluster(rng);
        let largest = *[1, 3, 12].choose(rng).unwrap();
        (0..120).for_each(|n| cluster.add(&format!("a{n}"), rng.random_range(1..=largest), factor));
        cluster.assert_even(seed);
        cluster.assert_heirs_are_spread(seed);
        for n in (0..120).filter(|_| rng.random_bool(0.3)) {
            cluster.delete(&format!("a{n}")).unwrap();
        }
        (0..150).for_each(|n| cluster.add(&format!("b{n}"), rng.random_range(1..=largest), factor));
        cluster.assert_even(seed);
        cluster.assert_racks_are_used(seed);
    }
}

#[test]
fn every_other_broker_inherits_from_each_even_when_there_are_few_partitions() {
    for (factor, topics) in [(2, 1), (3, 1), (2, 90), (3, 90)] {
        let mut cluster = cluster_of([(None, 2); 6]);
        (0..topics).for_each(|n| cluster.add(&format!("t{n}"), 90 / topics, factor));
        let pairs = BTreeSet::from_iter(cluster.view.partitions().map(|p| &p.replicas[..2]));
        assert_eq!(pairs.len(), 6 * 5, "{topics} topics with {factor} replicas");
    }
}

#[test]
fn a_topic_does_not_pile_onto_a_new_broker_even_as_it_grows() {
    let mut cluster = cluster_of([(None, 2); 4]);
    cluster.add("old", 400, 3);
    cluster.register(profile(5, &[1]), LastStop::Clean).unwrap();
    cluster.add("t", 1, 3);
    assert_eq!(cluster.partitions_of("t")[0].replicas[0], BrokerId(5));
    for total in 2..=20 {
        cluster.grow("t", total).unwrap();
    }
    let spreads = cluster.spreads(cluster.partitions_of("t"));
    assert!(spreads.leaders == 0 && spreads.replicas <= 2, "{spreads:?}");
}

#[test]
fn a_broker_that_is_down_is_used_only_for_its_rack_or_for_want_of_others_and_never_leads() {
    for seed in 0..SEEDS {
        let rng = &mut StdRng::seed_from_u64(seed);
        let count = rng.random_range(2..=8);
        let rack = |_| (rng.random_bool(0.8).then(|| rng.random_range(0..3)), 2);
        let mut cluster = cluster_of((0..count).map(rack));
        let down: Vec<_> = (2..=count).filter(|_| rng.random_bool(0.4)).collect();
        cluster.fence(&down);
        let factor = rng.random_range(1..=count as usize);
        cluster.add("t", 50, factor as u16);
        cluster.assert_racks_are_used(seed);

        let racks = |ids: Vec<&BrokerId>| {
            BTreeSet::from_iter(ids.iter().map(|id| cluster.rack(**id))).len()
        };
        let is_live = |id: &&BrokerId| !down.contains(&id.0);
        let all = || cluster.view.brokers.keys();
        let for_racks = factor
            .min(racks(all().collect()))
            .saturating_sub(racks(all().filter(is_live).collect()));
        let needed = for_racks.max(factor.saturating_sub(all().filter(is_live).count()));
        for Partition { replicas, roles, .. } in cluster.partitions_of("t") {
            let live = &replicas[..factor - needed];
            assert!(live.iter().all(|id| is_live(&id)), "seed {seed}: {replicas:?}");
            assert_eq!((roles.leader, &*roles.isr), (Some(replicas[0]), live), "seed {seed}");
        }
    }
}

#[test]
fn the_largest_topic_is_even_over_hundreds_of_brokers() {
    let mut cluster =
        cluster_of((0..300).map(|index| (Some(index % 3), [64, 3, 64, 2][index % 4])));
    cluster.add("t", MAX_TOPIC_PARTITIONS, 3);
    cluster.assert_even(0);
}

#[test]
fn an_explicit_assignment_is_checked_and_then_followed() {
    let mut cluster = Cluster::new(2, &[]);
    let assigned =
        |lists: &[&[i32]]| CreateTopic { assignment: assignment(lists), ..topic("t", 2) };
    for lists in
        [&[&[1][..]][..], &[&[], &[]], &[&[1], &[3]], &[&[1, 1], &[1, 2]], &[&[1], &[1, 2]]]
    {
        let refusal = cluster.create(assigned(lists)).unwrap_err();
        assert_eq!(refusal.code, ErrorCode::InvalidReplicaAssignment, "{lists:?}");
    }
    cluster.create(assigned(&[&[2, 1], &[2, 1]])).unwrap();
    let partitions = &cluster.view.topic_named("t").unwrap().partitions;
    assert!(partitions.iter().all(|partition| partition.roles.leader == Some(BrokerId(2))));
}

#[test]
fn small_topics_spread_over_any_number_of_cores_and_fill_what_deletions_leave() {
    let mut cluster = Cluster::new(1, &[]);
    for n in 0..12 {
        cluster.create(topic(&format!("t{n}"), 1)).unwrap();
    }
    assert_eq!(cluster.partitions_by_shard(4), [3; 4]);
    assert_eq!(cluster.partitions_by_shard(3), [4; 3]);
    for name in ["t1", "t5", "t9"] {
        cluster.delete(name).unwrap();
    }
    cluster.create(topic("new", 3)).unwrap();
    assert_eq!(cluster.partitions_by_shard(4), [3; 4]);
}
