//! Shares partitions out evenly, and moves as few as that allows. Members are numbered from 0.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, BinaryHeap};

use crate::group::record::Partitions;
use crate::{ErrorCode, PartitionId, Refusal, TopicId, quoted};

#[derive(Clone, Debug)]
pub(super) struct Demand {
    pub(super) topic: TopicId,
    pub(super) partition_count: u32,
    /// Never empty.
    pub(super) readers: BTreeSet<usize>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Assignor {
    /// Even over all topics together.
    #[default]
    Uniform,
    /// Even within each topic. Topics of one size with the same readers are split alike, so that
    /// a member can join them by key.
    Range,
}

impl Assignor {
    pub(super) fn named(name: &str) -> Result<Self, Refusal> {
        [Self::Uniform, Self::Range].into_iter().find(|it| it.name() == name).ok_or_else(|| {
            let message = format!("there is no assignor {}: use uniform or range", quoted(name));
            Refusal::new(ErrorCode::UnsupportedAssignor, message)
        })
    }

    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Uniform => "uniform",
            Self::Range => "range",
        }
    }

    /// `before` has each member's last target. Those may overlap, or name what is gone.
    pub(super) fn assign(self, demands: &[Demand], before: &[&Partitions]) -> Vec<Partitions> {
        let each = before
            .iter()
            .enumerate()
            .flat_map(|(member, ids)| ids.iter().map(move |id| (*id, member)));
        let owners: BTreeMap<_, _> = each.collect();
        let owner = |topic, index| owners.get(&PartitionId { topic, index }).copied();
        let mut after = vec![Partitions::new(); before.len()];
        match self {
            Self::Uniform => {
                for (member, place, index) in
                    balance(demands, |place, index| owner(demands[place].topic, index))
                {
                    after[member].insert(PartitionId { topic: demands[place].topic, index });
                }
            }
            Self::Range => {
                let mut alike = BTreeMap::<_, Vec<_>>::new();
                for demand in demands {
                    alike
                        .entry((demand.partition_count, &demand.readers))
                        .or_default()
                        .push(demand);
                }
                for demands in alike.values() {
                    let owner =
                        |_, index| demands.iter().find_map(|demand| owner(demand.topic, index));
                    for (member, _, index) in balance(std::slice::from_ref(demands[0]), owner) {
                        after[member].extend(
                            demands.iter().map(|it| PartitionId { topic: it.topic, index }),
                        );
                    }
                }
            }
        }
        after
    }
}

/// One member's partitions, by the place of their demand.
#[derive(Default)]
struct Hand {
    count: usize,
    indexes: BTreeMap<usize, Vec<u32>>,
}

impl Hand {
    fn add(&mut self, place: usize, index: u32) {
        self.count += 1;
        self.indexes.entry(place).or_default().push(index);
    }

    fn take(&mut self, place: usize) -> u32 {
        let indexes = self.indexes.get_mut(&place).expect("it has some");
        let index = indexes.pop().expect("an empty list is removed");
        if indexes.is_empty() {
            self.indexes.remove(&place);
        }
        self.count -= 1;
        index
    }
}

/// Each partition's member, the place of its demand, and its index.
fn balance(
    demands: &[Demand],
    owner: impl Fn(usize, u32) -> Option<usize>,
) -> Vec<(usize, usize, u32)> {
    let readers = demands.iter().flat_map(|demand| &demand.readers);
    let mut hands: BTreeMap<usize, Hand> =
        readers.map(|member| (*member, Hand::default())).collect();
    let mut unowned = vec![Vec::new(); demands.len()];
    for (place, demand) in demands.iter().enumerate() {
        for index in 0..demand.partition_count {
            match owner(place, index).filter(|member| demand.readers.contains(member)) {
                Some(member) => hands.entry(member).or_default().add(place, index),
                None => unowned[place].push(index),
            }
        }
    }
    // Topics with the least choice go first.
    let mut unowned =
        Vec::from_iter(unowned.into_iter().enumerate().filter(|(_, it)| !it.is_empty()));
    unowned.sort_by_key(|(place, _)| demands[*place].readers.len());
    for (place, indexes) in unowned {
        let mut emptiest: BinaryHeap<_> =
            demands[place].readers.iter().map(|it| Reverse((hands[it].count, *it))).collect();
        let mut next_taker = |_| {
            let Reverse((count, member)) = &mut *emptiest.peek_mut().expect("a topic has a reader");
            *count += 1;
            *member
        };
        let mut takers: Vec<_> = indexes.iter().map(&mut next_taker).collect();
        takers.sort_unstable();
        takers
            .into_iter()
            .zip(indexes)
            .for_each(|(member, index)| hands.entry(member).or_default().add(place, index));
    }
    while level(demands, &mut hands) {}
    let cards = |(member, hand): (usize, Hand)| {
        hand.indexes.into_iter().flat_map(move |(place, indexes)| {
            indexes.into_iter().map(move |index| (member, place, index))
        })
    };
    hands.into_iter().flat_map(cards).collect()
}

/// Moves partitions from the fullest hands to the emptiest that may take them. Returns whether it
/// moved any. Each move narrows a gap of two or more, so repeating this comes to an end.
fn level(demands: &[Demand], hands: &mut BTreeMap<usize, Hand>) -> bool {
    let mut by_count: BTreeSet<_> =
        hands.iter().map(|(member, hand)| (hand.count, *member)).collect();
    let mut has_moved = false;
    while let Some((count, giver)) = by_count.pop_last() {
        let can_take = |taker: usize| {
            hands[&giver]
                .indexes
                .keys()
                .copied()
                .find(|place| demands[*place].readers.contains(&taker))
        };
        let mut takers = by_count.iter().take_while(|(its, _)| its + 2 <= count);
        if let Some((its, taker, place)) =
            takers.find_map(|&(its, taker)| Some((its, taker, can_take(taker)?)))
        {
            let index = hands.entry(giver).or_default().take(place);
            hands.entry(taker).or_default().add(place, index);
            by_count.remove(&(its, taker));
            by_count.extend([(its + 1, taker), (count - 1, giver)]);
            has_moved = true;
        }
    }
    has_moved
}

#[cfg(test)]
mod tests {
    use rand::rngs::StdRng;
    use rand::{Rng, SeedableRng};

    use super::*;

    fn demand(topic: u8, partition_count: u32, readers: impl IntoIterator<Item = usize>) -> Demand {
        Demand {
            topic: TopicId([topic; 16]),
            partition_count,
            readers: readers.into_iter().collect(),
        }
    }

    /// Also checks that each partition has one member, which reads its topic.
    fn assign(assignor: Assignor, demands: &[Demand], before: &[Partitions]) -> Vec<Partitions> {
        let after = assignor.assign(demands, &Vec::from_iter(before));
        for Demand { topic, partition_count, readers } in demands {
            for id in (0..*partition_count).map(|index| PartitionId { topic: *topic, index }) {
                let holders: Vec<_> =
                    (0..after.len()).filter(|it| after[*it].contains(&id)).collect();
                assert!(holders.len() == 1 && readers.contains(&holders[0]));
            }
        }
        let total: u32 = demands.iter().map(|demand| demand.partition_count).sum();
        assert_eq!(after.iter().map(Partitions::len).sum::<usize>(), total as usize);
        after
    }

    #[test]
    fn with_equal_subscriptions_uniform_is_even_and_moves_the_fewest_that_it_could() {
        let mut rng = StdRng::seed_from_u64(1);
        let mut before: Vec<Partitions> = Vec::new();
        for _ in 0..300 {
            before.retain(|_| rng.random_ratio(5, 6));
            before.extend(vec![Partitions::new(); rng.random_range(1..3)]);
            let demands = [
                demand(1, 17, 0..before.len()),
                demand(2, 1, 0..before.len()),
                demand(3, 30, 0..before.len()),
            ];
            let after = assign(Assignor::Uniform, &demands, &before);

            let (share, extra) = (48 / after.len(), 48 % after.len());
            assert!(after.iter().all(|it| it.len() == share || it.len() == share + 1));
            let over = before.iter().filter(|it| it.len() > share).count();
            let least = before.iter().map(|it| it.len().saturating_sub(share)).sum::<usize>()
                - over.min(extra);
            assert_eq!(
                before.iter().zip(&after).map(|(old, new)| (old - new).len()).sum::<usize>(),
                least
            );
            before = after;
        }
    }

    #[test]
    fn with_any_subscriptions_no_member_keeps_what_a_much_emptier_one_could_read() {
        let mut rng = StdRng::seed_from_u64(2);
        let mut before = vec![Partitions::new(); 6];
        for _ in 0..300 {
            let random = |topic| {
                let readers: Vec<_> = (0..6)
                    .filter(|it| *it == usize::from(topic) || rng.random_ratio(1, 3))
                    .collect();
                demand(topic, rng.random_range(1..20), readers)
            };
            let demands: Vec<_> = (0..4).map(random).collect();
            let after = assign(Assignor::Uniform, &demands, &before);
            for (hand, id) in after.iter().flat_map(|hand| hand.iter().map(move |id| (hand, id))) {
                let readers = &demands[usize::from(id.topic.0[0])].readers;
                assert!(readers.iter().all(|other| after[*other].len() + 1 >= hand.len()));
            }
            assert_eq!(assign(Assignor::Uniform, &demands, &after), after);
            before = after;
        }
    }

    #[test]
    fn range_splits_topics_of_one_size_alike_and_a_newcomer_takes_only_its_share() {
        let indexes = |hand: &Partitions, topic| {
            Vec::from_iter(hand.iter().filter(|id| id.topic.0[0] == topic).map(|id| id.index))
        };
        let two = assign(
            Assignor::Range,
            &[demand(1, 6, 0..2), demand(2, 6, 0..2)],
            &[Partitions::new(), Partitions::new()],
        );
        assert_eq!([indexes(&two[0], 1), indexes(&two[1], 2)], [[0, 1, 2], [3, 4, 5]]);

        let before = [Partitions::new(), two[0].clone(), two[1].clone()];
        let three = assign(
            Assignor::Range,
            &[demand(0, 6, 0..3), demand(1, 6, 0..3), demand(2, 6, 0..3)],
            &before,
        );
        for (hand, expected) in three.iter().zip([[2, 5], [0, 1], [3, 4]]) {
            assert!((0..3).all(|topic| indexes(hand, topic) == expected));
        }
    }
}
