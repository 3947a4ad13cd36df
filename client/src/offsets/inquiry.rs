//! One question to the leader of each of a topic's partitions, asked until all have answered.
//! No I/O and no clock.

use std::collections::BTreeMap;
use std::time::Instant;

use chiplog_core::metadata::Address;
use chiplog_core::request::{MetadataResponse, Response};
use chiplog_core::{LeaderEpoch, Offset, PartitionId};

use crate::client::Located;
use crate::routing::{Sighting, TopicIdentity, leader_of};
use crate::{Error, ErrorKind, Result};

pub(super) type Asked = (PartitionId, LeaderEpoch);

pub(super) struct Inquiry {
    /// Each partition as of the newest epoch seen.
    pub(super) located: Located,
    identity: TopicIdentity,
    /// By index. A retriable error is the reason why there is no answer yet.
    pub(super) answers: BTreeMap<u32, Result<Offset>>,
}

impl Inquiry {
    pub(super) fn new(located: Located, indexes: impl Iterator<Item = u32>) -> Self {
        let silence = Error::new(ErrorKind::TimedOut, "its leader has not replied");
        let answers = indexes.map(|index| (index, Err(silence.clone()))).collect();
        Self { identity: TopicIdentity::new(located.topic.id), located, answers }
    }

    pub(super) fn is_over(&self) -> bool {
        !self.answers.values().any(is_open)
    }

    /// What to ask of each leader.
    pub(super) fn questions(&mut self) -> BTreeMap<Address, Vec<Asked>> {
        let Located { brokers, topic } = &self.located;
        let mut by_leader = BTreeMap::<_, Vec<_>>::new();
        for (&index, answer) in self.answers.iter_mut().filter(|(_, answer)| is_open(answer)) {
            let partition = &topic.partitions[index as usize];
            let asked = (PartitionId { topic: topic.id, index }, partition.leader_epoch);
            match leader_of(partition, brokers) {
                Some(leader) => by_leader.entry(&leader.address).or_default().push(asked),
                None => *answer = Err(Error::no_leader()),
            }
        }
        by_leader.into_iter().map(|(address, asked)| (address.clone(), asked)).collect()
    }

    pub(super) fn hear(&mut self, asked: &[Asked], reply: Result<Response>) {
        let mut results: Vec<_> = match reply {
            Ok(Response::Trim(outcomes)) => {
                outcomes.into_iter().map(|each| each.result.map_err(Error::refused)).collect()
            }
            Ok(Response::ListOffsets(outcomes)) => outcomes
                .into_iter()
                .map(|each| each.result.map(|found| found.offset).map_err(Error::refused))
                .collect(),
            Ok(_) => Vec::new(),
            Err(error) => vec![Err(error); asked.len()],
        };
        if results.len() != asked.len() {
            results = vec![Err(Error::unexpected_reply()); asked.len()];
        }
        self.answers.extend(asked.iter().map(|(id, _)| id.index).zip(results));
    }

    /// Returns whether a partition that has yet to answer is in a new epoch.
    pub(super) fn learn(&mut self, metadata: &MetadataResponse, now: Instant) -> Result<bool> {
        let outcome = metadata.topics.first().ok_or_else(Error::unexpected_reply)?;
        let found = match self.identity.judge(outcome, &metadata.brokers, now) {
            Sighting::Present(found) => found,
            Sighting::Unsure => return Ok(false),
            Sighting::Deleted => return Err(Error::topic_deleted()),
        };
        let mut has_moved = false;
        let pairs = self.located.topic.partitions.iter_mut().zip(&found.partitions);
        for ((known, seen), index) in pairs.zip(0..) {
            if seen.leader_epoch > known.leader_epoch {
                has_moved |= self.answers.get(&index).is_some_and(is_open);
                known.clone_from(seen);
            }
        }
        // A broker that is behind may not list a newer leader.
        let is_listed = |id| metadata.brokers.iter().any(|broker| broker.id == id);
        self.located.brokers.retain(|broker| !is_listed(broker.id));
        self.located.brokers.extend_from_slice(&metadata.brokers);
        Ok(has_moved)
    }
}

fn is_open(answer: &Result<Offset>) -> bool {
    answer.as_ref().is_err_and(Error::is_retriable)
}

#[cfg(test)]
mod tests {
    use chiplog_core::request::Outcome;
    use chiplog_core::{ErrorCode, Refusal};

    use super::*;
    use crate::clock;
    use crate::testing::{replicated, response};

    #[test]
    fn v2_only_open_partitions_are_asked_again_and_never_of_an_older_leader() {
        let mut inquiry = Inquiry::new(replicated(2, Some(1), 0), 0..2);
        let (_, asked) = inquiry.questions().pop_first().unwrap();
        let results = [Ok(Offset(7)), Err(Refusal::new(ErrorCode::OffsetNotAvailable, "not yet"))];
        let outcomes =
            asked.iter().zip(results).map(|(it, result)| Outcome { partition: it.0, result });
        inquiry.hear(&asked, Ok(Response::Trim(outcomes.collect())));
        assert!(inquiry.learn(&response(replicated(2, Some(2), 1)), clock::now()).unwrap());
        assert!(!inquiry.learn(&response(replicated(2, Some(1), 0)), clock::now()).unwrap());
        let again: Vec<_> = inquiry.questions().into_iter().map(|(to, it)| (to.port, it)).collect();
        assert_eq!(again, [(2, vec![(asked[1].0, LeaderEpoch(1))])]);
    }
}
