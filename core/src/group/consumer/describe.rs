//! What such a group shows of itself.

use super::Consumer;
use crate::group::Step;
use crate::group::offsets::Usage;
use crate::group::record::{Partitions, Profile};
use crate::metadata::View;
use crate::request::{GroupDescription, GroupSummary, MemberDescription, MemberRef, TopicShare};

/// Leaves out topics that have been deleted.
pub(super) fn shares(partitions: &Partitions, view: &View) -> Vec<TopicShare> {
    let all = Vec::from_iter(partitions);
    let by_topic = all.chunk_by(|a, b| a.topic == b.topic).filter_map(|ids| {
        let (topic, indexes) = (view.topic(ids[0].topic)?, ids.iter().map(|id| id.index).collect());
        Some(TopicShare { id: topic.id, name: topic.name.clone(), indexes })
    });
    by_topic.collect()
}

impl Consumer {
    pub(in crate::group) fn state(&self) -> &'static str {
        let is_settled = |id: &String| {
            let current = self.currents.get(id);
            current.is_some_and(|it| {
                it.epoch == self.group_epoch() && !it.is_waiting && it.revoking.is_empty()
            })
        };
        match (self.has_members(), self.target_epoch == Some(self.group_epoch())) {
            (false, _) => "Empty",
            (true, false) => "Assigning",
            (true, true) if self.profiles.keys().all(is_settled) => "Stable",
            (true, true) => "Reconciling",
        }
    }

    pub(in crate::group) fn usage(&self, view: &View) -> Usage {
        match self.state() {
            "Empty" => Usage::Idle { since: self.since },
            "Stable" => {
                let named = self.profiles.values().flat_map(|profile| &profile.topics);
                let held = self.holders.keys().filter_map(|id| Some(&view.topic(id.topic)?.name));
                Usage::Topics(named.chain(held).cloned().collect())
            }
            _ => Usage::Any,
        }
    }

    pub(in crate::group) fn describe(
        &self,
        summary: GroupSummary,
        step: &Step<'_>,
    ) -> GroupDescription {
        let shares = |partitions: Option<&Partitions>| {
            partitions.map(|it| shares(it, step.view)).unwrap_or_default()
        };
        let describe = |(id, profile): (&String, &Profile)| {
            let Profile { instance, rack, client_id, host, topics, pattern, .. } = profile.clone();
            MemberDescription {
                member: MemberRef { id: id.clone(), instance, epoch: self.member_epoch(id) },
                client_id,
                host,
                rack,
                topics: topics.into_iter().collect(),
                pattern,
                assigned: shares(self.currents.get(id).map(|current| &current.assigned)),
                target: shares(self.targets.get(id)),
                ..MemberDescription::default()
            }
        };
        GroupDescription {
            summary,
            assignor: self.assignor().name().to_owned(),
            epoch: self.group_epoch(),
            assignment_epoch: if self.has_members() {
                self.target_epoch.unwrap_or(0)
            } else {
                self.group_epoch()
            },
            members: self.profiles.iter().map(describe).collect(),
        }
    }
}
