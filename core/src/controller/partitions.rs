//! What shards and operators say about partitions.

use std::collections::{BTreeMap, BTreeSet};

use super::election::{Ballot, Received};
use super::review::Review;
use super::{Answer, Controller, Decision, LogReport, Proposal};
use crate::PartitionId;
use crate::metadata::{Partition, Session, View};

impl Controller {
    pub(super) fn consider(&self, view: &View, from: Session, proposals: &[Proposal]) -> Decision {
        let is_current = |proposal: &&Proposal| {
            let known = view.partition(proposal.partition);
            known.is_some_and(|p| {
                (p.roles.leader, p.version) == (Some(from.broker), proposal.version)
            })
        };
        let wishes: BTreeMap<_, _> =
            proposals.iter().filter(is_current).map(|p| (p.partition, &p.wish)).collect();
        let mut review = Review::new(self, view);
        for (id, wish) in wishes {
            review.partition(id, |draft| draft.consider(from.broker, wish));
        }
        done_after(review)
    }

    pub(super) fn count(&mut self, view: &View, from: Session, reports: &[LogReport]) -> Decision {
        let mut reported = BTreeSet::new();
        for log in reports {
            let is_open =
                |p: &Partition| p.roles.leader.is_none() && p.leader_epoch == log.leader_epoch;
            if !view.partition(log.partition).is_some_and(is_open) {
                continue;
            }
            let ballot = self.ballots.entry(log.partition).or_default();
            if ballot.leader_epoch != log.leader_epoch {
                *ballot = Ballot { leader_epoch: log.leader_epoch, reports: BTreeMap::new() };
            }
            let earlier = ballot.reports.get(&from.broker).filter(|earlier| earlier.from == from);
            let at = earlier.map_or(self.liveness.clock(), |earlier| earlier.at);
            ballot.reports.insert(from.broker, Received { from, at, log: *log });
            reported.insert(log.partition);
        }
        // Reports are repeated, which also ends the elections that wait for time to pass.
        let mut review = Review::new(self, view);
        reported.into_iter().for_each(|id| review.partition(id, |_| {}));
        done_after(review)
    }

    pub(super) fn excuse(
        &mut self,
        view: &View,
        from: Session,
        offline: &[PartitionId],
    ) -> Decision {
        // A replica that cannot serve must not win with what it reported before.
        for id in offline {
            self.ballots.get_mut(id).and_then(|ballot| ballot.reports.remove(&from.broker));
        }
        let mut review = Review::new(self, view);
        for id in BTreeSet::from_iter(offline) {
            review.partition(*id, |draft| {
                // A lone replica stays the leader, and tells clients why it cannot serve.
                if draft.partition.replicas.len() > 1 {
                    draft.withdraw_with_the_dead(from.broker);
                    draft.mark_crashed(from.broker);
                }
            });
        }
        done_after(review)
    }

    pub(super) fn note_mending(
        &self,
        view: &View,
        from: Session,
        news: &[(PartitionId, bool)],
    ) -> Decision {
        let mut review = Review::new(self, view);
        for (id, is_mending) in BTreeMap::from_iter(news.iter().copied()) {
            review.partition(id, |draft| draft.set_mending(from.broker, is_mending));
        }
        done_after(review)
    }

    pub(super) fn elect(&self, view: &View, partitions: &[PartitionId], unclean: bool) -> Decision {
        let mut review = Review::new(self, view);
        for id in BTreeSet::from_iter(partitions) {
            review.partition(*id, |draft| draft.elect(unclean));
        }
        done_after(review)
    }

    pub(super) fn forget_closed_ballots(&mut self, view: &View) {
        self.ballots.retain(|id, _| view.partition(*id).is_some_and(|p| p.roles.leader.is_none()));
    }
}

pub(super) fn done_after(review: Review<'_>) -> Decision {
    let mut decision = Decision::answering(Answer::Done);
    review.add_to(&mut decision);
    decision
}
