//! A run's topics. Their partitions are numbered straight through, so that all else sees one list.

use std::collections::BTreeMap;
use std::ops::Range;

#[derive(Clone, Debug, Default)]
pub(crate) struct Topics {
    /// Each one's name, and the numbers of its partitions.
    in_order: Vec<(String, Range<u32>)>,
    by_name: BTreeMap<String, Range<u32>>,
}

impl Topics {
    pub(crate) fn one(name: &str, partitions: u32) -> Self {
        let mut topics = Self::default();
        topics.push(name, partitions);
        topics
    }

    pub(crate) fn push(&mut self, name: &str, partitions: u32) {
        let numbers = self.partitions()..self.partitions() + partitions;
        self.by_name.insert(name.to_owned(), numbers.clone());
        self.in_order.push((name.to_owned(), numbers));
    }

    /// Of all topics together.
    pub(crate) fn partitions(&self) -> u32 {
        self.in_order.last().map_or(0, |(_, numbers)| numbers.end)
    }

    pub(crate) fn all(&self) -> &[(String, Range<u32>)] {
        &self.in_order
    }

    /// A partition's topic, and its index there.
    pub(crate) fn locate(&self, number: u32) -> (&str, u32) {
        let place = self.in_order.partition_point(|(_, numbers)| numbers.end <= number);
        let (name, numbers) = &self.in_order[place];
        (name, number - numbers.start)
    }

    /// `None` if it is not one of the run's.
    pub(crate) fn number(&self, name: &str, index: impl TryInto<usize>) -> Option<u32> {
        self.by_name.get(name)?.clone().nth(index.try_into().ok()?)
    }

    /// Sorts items into their topics, each with its partition's index. They must come in order.
    pub(crate) fn group<T, U>(
        &self,
        numbered: impl IntoIterator<Item = (u32, T)>,
        make: impl Fn(i32, T) -> U,
    ) -> impl Iterator<Item = (&str, Vec<U>)> {
        let mut groups: Vec<(&str, Vec<U>)> = Vec::new();
        for (number, item) in numbered {
            let (name, index) = self.locate(number);
            match groups.last_mut() {
                Some((last, items)) if *last == name => items.push(make(index as i32, item)),
                _ => groups.push((name, vec![make(index as i32, item)])),
            }
        }
        groups.into_iter()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_run_through_topics_of_any_size() {
        let mut topics = Topics::one("b", 2);
        topics.push("a", 3);
        assert_eq!([1, 2, 4].map(|it| topics.locate(it)), [("b", 1), ("a", 0), ("a", 2)]);
        let numbers = [("a", 2), ("a", 3), ("a", -1), ("c", 0)];
        let numbers = numbers.map(|(name, index)| topics.number(name, index));
        assert_eq!(numbers, [Some(4), None, None, None]);
        let groups = topics.group([(0, ()), (3, ()), (4, ())], |index, ()| index);
        assert!(groups.eq([("b", vec![0]), ("a", vec![1, 2])]));
    }
}
