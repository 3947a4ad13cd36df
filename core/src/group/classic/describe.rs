//! What a classic group shows of itself. Only here are its members' bytes looked into.

use super::{CONSUMERS, Classic, Member, Phase};
use crate::Timestamp;
use crate::group::codec::{Reader, Unreadable};
use crate::group::offsets::Usage;
use crate::metadata::View;
use crate::request::{GroupDescription, GroupSummary, MemberDescription, MemberRef, TopicShare};

impl Classic {
    pub(in crate::group) fn state(&self) -> &'static str {
        match self.phase {
            Phase::Empty => "Empty",
            Phase::Joining { .. } => "PreparingRebalance",
            Phase::Syncing => "CompletingRebalance",
            Phase::Stable => "Stable",
        }
    }

    pub(in crate::group) fn protocol_type(&self) -> &str {
        &self.protocol_type
    }

    pub(in crate::group) fn usage(&self) -> Usage {
        match self.phase {
            Phase::Empty if self.invited.is_empty() => {
                Usage::Idle { since: self.since.unwrap_or(Timestamp(0)) }
            }
            Phase::Stable if self.protocol_type == CONSUMERS => {
                let of =
                    |member: &Member| topics_in(&member.subscription(self.protocol.as_deref()));
                let each: Result<Vec<_>, _> = self.members.values().map(of).collect();
                each.map_or(Usage::Any, |each| Usage::Topics(each.into_iter().flatten().collect()))
            }
            _ => Usage::Any,
        }
    }

    /// As in Kafka, the protocol and the subscriptions are shown only while they are in force.
    pub(in crate::group) fn describe(
        &self,
        summary: GroupSummary,
        view: &View,
    ) -> GroupDescription {
        let protocol = self.protocol.as_deref().filter(|_| self.phase == Phase::Stable);
        let describe = |(id, member): (&String, &Member)| {
            let (profile, subscription) = (member.profile.clone(), member.subscription(protocol));
            let assignment = profile.assignment;
            let is_readable = self.protocol_type == CONSUMERS;
            MemberDescription {
                member: MemberRef {
                    id: id.clone(),
                    instance: profile.instance,
                    epoch: self.generation,
                },
                client_id: profile.client_id,
                host: profile.host,
                topics: topics_in(&subscription).ok().filter(|_| is_readable).unwrap_or_default(),
                assigned: shares_in(&assignment, view)
                    .ok()
                    .filter(|_| is_readable)
                    .unwrap_or_default(),
                subscription,
                assignment,
                ..MemberDescription::default()
            }
        };
        GroupDescription {
            summary,
            assignor: protocol.unwrap_or_default().to_owned(),
            epoch: self.generation,
            assignment_epoch: self.generation,
            members: self.members.iter().map(describe).collect(),
        }
    }
}

/// Every version of a consumer's subscription begins this way.
fn topics_in(subscription: &[u8]) -> Result<Vec<String>, Unreadable> {
    let mut reader = Reader(subscription);
    reader.i16().and_then(|_version| reader.plain_each(Reader::plain_text))
}

fn shares_in(assignment: &[u8], view: &View) -> Result<Vec<TopicShare>, Unreadable> {
    let mut reader = Reader(assignment);
    let _version = reader.i16()?;
    reader.plain_each(|reader| {
        let (name, indexes) = (reader.plain_text()?, reader.plain_each(|r| Ok(r.i32()? as u32))?);
        let id = view.topic_named(&name).map(|topic| topic.id).unwrap_or_default();
        Ok(TopicShare { id, name, indexes })
    })
}
