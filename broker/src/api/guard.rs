//! The permission that each request needs, in both protocols and from the console.
//!
//! A request about partitions is refused for each by itself. A list shows what its reader may see.

use chiplog_core::controller::is_internal;
use chiplog_core::metadata::Protocol;
use chiplog_core::request::{
    ControlRequest, GroupAction, GroupReply, GroupRequest, NamedPartition, Outcome, Request,
    Response, TransactionAction, TransactionReply, TransactionRequest,
};
use chiplog_core::security::Operation::{self, *};
use chiplog_core::security::Resource::{self, Cluster, Group, Topic, Transaction};
use chiplog_core::{ErrorCode, PartitionId, Refusal};

use super::Caller;
use crate::runtime::Env;
use crate::shard::Shard;

type Verdict = Result<(), Refusal>;

pub(super) struct Guard<'a, E: Env> {
    pub(super) shard: &'a Shard<E>,
    pub(super) caller: &'a Caller,
}

/// The partitions that were taken out of a request, each with its place.
#[derive(Default)]
pub(super) struct Withheld(Vec<(usize, PartitionId, Refusal)>);

impl Withheld {
    pub(super) fn restore<T>(self, outcomes: Vec<Outcome<T>>) -> Vec<Outcome<T>> {
        if self.0.is_empty() {
            return outcomes;
        }
        let (mut all, mut served) = (Vec::new(), outcomes.into_iter());
        for (place, partition, refusal) in self.0 {
            all.extend(served.by_ref().take(place - all.len()));
            all.push(Outcome { partition, result: Err(refusal) });
        }
        all.into_iter().chain(served).collect()
    }
}

impl<E: Env> Guard<'_, E> {
    fn need(&self, operation: Operation, resource: Resource<'_>) -> Verdict {
        self.caller.authorize(self.shard, operation, resource)
    }

    fn may(&self, operation: Operation, resource: Resource<'_>) -> bool {
        self.caller.may(self.shard, operation, resource)
    }

    fn withhold<T>(
        &self,
        parts: &mut Vec<T>,
        operation: Operation,
        id_of: fn(&T) -> PartitionId,
    ) -> Withheld {
        let (mut withheld, mut place) = (Vec::new(), 0);
        parts.retain(|part| {
            let refusal =
                self.caller.authorize_topic(self.shard, operation, id_of(part).topic).err();
            place += 1;
            refusal.map(|refusal| withheld.push((place - 1, id_of(part), refusal))).is_none()
        });
        Withheld(withheld)
    }

    pub(super) fn screen(&self, request: &mut Request) -> Result<Withheld, Refusal> {
        let is_about_acls = matches!(
            request,
            Request::ListAcls | Request::Control(ControlRequest::AlterAcls { .. })
        );
        if is_about_acls && self.shard.node.settings.authorizer.is_none() {
            let message = "this broker has no ACLs: set authorizer.class.name on every broker";
            return Err(Refusal::new(ErrorCode::SecurityDisabled, message));
        } else if self.caller.is_unrestricted {
            return Ok(Withheld::default());
        } else if self.caller.is_at_console {
            self.need(Describe, Cluster)?;
        }
        match request {
            Request::Produce(write) => {
                write
                    .transaction
                    .iter()
                    .try_for_each(|it| self.need(Write, Transaction(&it.id)))?;
                return Ok(self.withhold(&mut write.batches, Write, |it| it.partition));
            }
            Request::Fetch(read) => {
                return Ok(self.withhold(&mut read.partitions, Read, |it| it.partition));
            }
            Request::ListOffsets(lookups) => {
                return Ok(self.withhold(lookups, Describe, |it| it.partition));
            }
            Request::Trim(trims) => return Ok(self.withhold(trims, Delete, |it| it.partition)),
            // Its handler asks for each topic, and `censor` for each group.
            Request::Metadata(_) | Request::ListGroups => Ok(()),
            // Kafka's tells no more than Metadata does.
            Request::DescribeCluster if self.caller.protocol == Protocol::Kafka => Ok(()),
            Request::DescribeCluster
            | Request::DescribeLoad
            | Request::ListMoves
            | Request::ListUsers
            | Request::ListAcls
            | Request::Place { log_dir: None, .. } => self.need(Describe, Cluster),
            Request::Place { .. } | Request::PlanMoves(_) => self.need(Alter, Cluster),
            Request::DescribeSettings | Request::DescribeQuotas => {
                self.need(DescribeConfigs, Cluster)
            }
            Request::DescribeConfig { topic } => self.need(DescribeConfigs, Topic(topic)),
            Request::FindCoordinator { group } => self.need(Describe, Group(group)),
            Request::FindTransactionCoordinator { id } => self.need(Describe, Transaction(id)),
            Request::Group(request) => self.screen_group(request),
            Request::Transaction(request) => self.screen_transaction(request),
            Request::Control(request) => self.screen_change(request),
        }
        .map(|()| Withheld::default())
    }

    pub(super) fn screen_change(&self, request: &ControlRequest) -> Verdict {
        match request {
            ControlRequest::CreateTopic(_) if self.may(Create, Cluster) => Ok(()),
            ControlRequest::CreateTopic(topic) => self.need(Create, Topic(&topic.name)),
            ControlRequest::AlterTopic { topic, .. } => self.need(AlterConfigs, Topic(topic)),
            ControlRequest::GrowTopic { topic, .. } => self.need(Alter, Topic(topic)),
            ControlRequest::DeleteTopic { topic } => self.need(Delete, Topic(topic)),
            ControlRequest::InitProducer => self.need(IdempotentWrite, Cluster),
            ControlRequest::AlterSettings { .. } | ControlRequest::AlterQuota { .. } => {
                self.need(AlterConfigs, Cluster)
            }
            ControlRequest::ElectLeaders { .. }
            | ControlRequest::Move(_)
            | ControlRequest::SetDuty { .. }
            | ControlRequest::SetVoter { .. }
            | ControlRequest::AlterUser { .. }
            | ControlRequest::AlterAcls { .. } => self.need(Alter, Cluster),
        }
    }

    fn screen_group(&self, GroupRequest { group, action }: &GroupRequest) -> Verdict {
        let on_topics = |operation, partitions: &mut dyn Iterator<Item = &NamedPartition>| {
            partitions
                .map(|it| self.need(operation, Topic(&it.topic)))
                .find(Result::is_err)
                .unwrap_or(Ok(()))
        };
        match action {
            GroupAction::Classic(_) => self.need(Read, Group(group)),
            GroupAction::Beat(beat) => {
                self.need(Read, Group(group))?;
                beat.topics.iter().flatten().try_for_each(|topic| self.need(Describe, Topic(topic)))
            }
            GroupAction::Commit { offsets, .. } | GroupAction::Stage { offsets, .. } => {
                if let GroupAction::Stage { transaction, .. } = action {
                    self.need(Write, Transaction(&transaction.id))?;
                }
                self.need(Read, Group(group))?;
                on_topics(Read, &mut offsets.iter().map(|(partition, _)| partition))
            }
            GroupAction::Offsets { partitions, .. } => {
                self.need(Describe, Group(group))?;
                on_topics(Describe, &mut partitions.iter().flatten())
            }
            GroupAction::DeleteOffsets(partitions) => {
                self.need(Delete, Group(group))?;
                on_topics(Read, &mut partitions.iter())
            }
            GroupAction::Describe => self.need(Describe, Group(group)),
            GroupAction::Delete => self.need(Delete, Group(group)),
        }
    }

    fn screen_transaction(
        &self,
        TransactionRequest { id, action }: &TransactionRequest,
    ) -> Verdict {
        self.need(
            if *action == TransactionAction::Describe { Describe } else { Write },
            Transaction(id),
        )?;
        let TransactionAction::Add { partitions, .. } = action else { return Ok(()) };
        // A group's offsets are checked by the group's name.
        let view = self.shard.topics.borrow().latest.clone();
        let mut own = partitions
            .iter()
            .filter(|id| !view.topic(id.topic).is_some_and(|it| is_internal(&it.name)));
        own.try_for_each(|id| self.caller.authorize_topic(self.shard, Write, id.topic))
    }

    /// Completes the reply to a request that has been screened.
    pub(super) fn censor(&self, withheld: Withheld, mut response: Response) -> Response {
        let sees = |topic: &str| self.may(Describe, Topic(topic));
        match &mut response {
            _ if self.caller.is_unrestricted => {}
            Response::Fetch(all) => *all = withheld.restore(std::mem::take(all)),
            Response::ListOffsets(all) => *all = withheld.restore(std::mem::take(all)),
            Response::Trim(all) => *all = withheld.restore(std::mem::take(all)),
            Response::Groups(groups) if !self.may(Describe, Cluster) => {
                groups.retain(|group| self.may(Describe, Group(&group.id)));
            }
            Response::Group(GroupReply::Offsets(offsets) | GroupReply::Unstable(offsets, _)) => {
                offsets.retain(|(partition, _)| sees(&partition.topic));
            }
            // A pattern matches topics whoever may see them.
            Response::Group(GroupReply::Beat(reply)) => {
                reply.assigned.iter_mut().for_each(|shares| shares.retain(|it| sees(&it.name)));
            }
            Response::Group(GroupReply::Described(group)) => {
                for member in &mut group.members {
                    member.assigned.retain(|it| sees(&it.name));
                    member.target.retain(|it| sees(&it.name));
                }
            }
            Response::Transaction(TransactionReply::Described(_, partitions)) => {
                let view = self.shard.topics.borrow().latest.clone();
                partitions.retain(|id| view.topic(id.topic).is_some_and(|it| sees(&it.name)));
            }
            _ => {}
        }
        response
    }
}
