//! From the members' subscriptions and the cluster's topics to each member's target.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::hash::{DefaultHasher, Hash, Hasher};

use regex_lite::{Regex, RegexBuilder};

use super::Consumer;
use super::assign::{Assignor, Demand};
use crate::controller::is_internal;
use crate::group::Step;
use crate::group::record::{ConsumerChange, Partitions};
use crate::metadata::View;
use crate::{ErrorCode, Refusal, TopicId, quoted};

const MAX_PATTERN_BYTES: usize = 4096;
const MAX_COMPILED_BYTES: usize = 256 << 10;

/// It must match a whole name.
pub(super) fn compile(pattern: &str) -> Result<Regex, Refusal> {
    let refuse = |why: String| {
        Refusal::new(
            ErrorCode::InvalidRegularExpression,
            format!("the pattern {}: {why}", quoted(pattern)),
        )
    };
    if pattern.len() > MAX_PATTERN_BYTES {
        return Err(refuse(format!("it is longer than {MAX_PATTERN_BYTES} bytes")));
    }
    let build = |text: &str| RegexBuilder::new(text).size_limit(MAX_COMPILED_BYTES).build();
    // By itself first, or a stray bracket could pair with ours.
    build(pattern)
        .and_then(|_| build(&format!("^(?:{pattern})$")))
        .map_err(|why| refuse(why.to_string()))
}

/// What the subscriptions came to when they were last looked at.
#[derive(Debug, Default)]
pub(super) struct Subscribed {
    topics_version: u64,
    matches: BTreeMap<String, Vec<TopicId>>,
    /// Of the subscribed topics' ids and sizes. `None` once a member has changed.
    hash: Option<i64>,
}

impl Subscribed {
    pub(super) fn forget_members(&mut self) {
        self.hash = None;
    }
}

fn matching(pattern: &str, view: &View) -> Vec<TopicId> {
    // It was checked when it came. Should a later release refuse it, it matches nothing.
    let Ok(regex) = compile(pattern) else { return Vec::new() };
    let topics =
        view.topics().filter(|topic| !is_internal(&topic.name) && regex.is_match(&topic.name));
    topics.map(|topic| topic.id).collect()
}

impl Consumer {
    pub(super) fn raise_epoch(&mut self, step: &mut Step<'_>) {
        let hash = self.epoch.map_or(0, |(_, hash)| hash);
        self.write(ConsumerChange::Epoch(Some((self.group_epoch() + 1, hash))), step);
    }

    /// Afterwards the targets are those of the group's epoch.
    pub(super) fn update_targets(&mut self, step: &mut Step<'_>) {
        if self.subscribed.topics_version != step.topics_version {
            self.subscribed =
                Subscribed { topics_version: step.topics_version, ..Subscribed::default() };
        }
        if self.subscribed.hash.is_some() && self.target_epoch == Some(self.group_epoch()) {
            return;
        }
        let demands = self.demands(step.view);
        let mut hasher = DefaultHasher::new();
        demands.iter().for_each(|demand| (demand.topic, demand.partition_count).hash(&mut hasher));
        let hash = hasher.finish() as i64;
        let is_pending = self.target_epoch < Some(self.group_epoch());
        // Members may have reached this epoch by other targets, unless those are still to be made.
        let is_reached = self.currents.values().any(|it| it.epoch == self.group_epoch());
        let is_same = self.epoch.is_some_and(|(_, known)| known == hash);
        if !is_same || (is_pending && is_reached) {
            let epoch = self.group_epoch() + i32::from(!is_pending || is_reached);
            self.write(ConsumerChange::Epoch(Some((epoch, hash))), step);
        }
        if self.target_epoch != Some(self.group_epoch()) {
            self.assign(&demands, step);
        }
        self.subscribed.hash = Some(hash);
    }

    /// Members go by their place in `profiles`.
    fn demands(&mut self, view: &View) -> Vec<Demand> {
        let patterns = BTreeSet::from_iter(self.profiles.values().flat_map(|it| &it.pattern));
        let matches = &mut self.subscribed.matches;
        matches.retain(|pattern, _| patterns.contains(pattern));
        let mut readers = BTreeMap::<TopicId, BTreeSet<usize>>::new();
        for (member, profile) in self.profiles.values().enumerate() {
            let named = profile.topics.iter().filter_map(|name| Some(view.topic_named(name)?.id));
            let matched = profile.pattern.as_ref().map(|pattern| {
                &*matches.entry(pattern.clone()).or_insert_with(|| matching(pattern, view))
            });
            for topic in named.chain(matched.into_iter().flatten().copied()) {
                readers.entry(topic).or_default().insert(member);
            }
        }
        let demand = |(topic, readers)| {
            Some(Demand {
                topic,
                partition_count: view.topic(topic)?.partitions.len() as u32,
                readers,
            })
        };
        readers.into_iter().filter_map(demand).collect()
    }

    /// The one that most members ask for.
    pub(super) fn assignor(&self) -> Assignor {
        let mut votes = BTreeMap::<_, usize>::new();
        for name in self.profiles.values().flat_map(|profile| &profile.assignor) {
            *votes.entry(Assignor::named(name).unwrap_or_default()).or_default() += 1;
        }
        votes.into_iter().min_by_key(|(_, count)| Reverse(*count)).unwrap_or_default().0
    }

    fn assign(&mut self, demands: &[Demand], step: &mut Step<'_>) {
        let (ids, none) = (Vec::from_iter(self.profiles.keys().cloned()), Partitions::new());
        let before: Vec<_> = ids.iter().map(|id| self.targets.get(id).unwrap_or(&none)).collect();
        let after = self.assignor().assign(demands, &before);
        for (id, target) in ids.into_iter().zip(after) {
            if self.targets.get(&id) != Some(&target) {
                self.write(ConsumerChange::Target(id, Some(target)), step);
            }
        }
        self.write(ConsumerChange::TargetEpoch(Some(self.group_epoch())), step);
    }
}
