//! Starting moves. A partition's `review` ends its move, once the new replicas are in sync.

use std::collections::BTreeMap;

use super::layout::{Fitness, Layout, Plan};
use super::review::Review;
use super::{Answer, Controller, Decision, check_replicas, topics};
use crate::metadata::{Broker, Cause, Duty, Record, View};
use crate::request::{Destination, MoveOrder};
use crate::{ErrorCode, PartitionId, Refusal};

impl Controller {
    pub(super) fn order_moves(&self, view: &View, order: &MoveOrder) -> Result<Decision, Refusal> {
        let layout = || Layout::new(view, |broker| self.fitness(view, broker), usize::MAX);
        let (plan, cause) = match order {
            MoveOrder::Assign(destinations) => (assign(view, destinations)?, Cause::Assigned),
            MoveOrder::SetFactor { topic, factor } => {
                let (topic, mut layout) = (topics::find(view, topic)?, layout());
                let factor = topics::check_factor(view, "replication factor", (*factor).into())?;
                if !layout.resize(topic, factor) {
                    let message = format!(
                        "fewer than {factor} brokers can take replicas: some are down or drained, \
                         or have a disk that has failed or is past auto.move.max.disk.percent"
                    );
                    return Err(Refusal::new(ErrorCode::InvalidReplicationFactor, message));
                }
                (layout.into_plan(), Cause::Planned)
            }
            MoveOrder::Rebalance { moves_pinned } => {
                let mut layout = layout();
                layout.even_replicas(*moves_pinned);
                layout.even_leaders(*moves_pinned);
                (layout.into_plan(), Cause::Planned)
            }
        };
        Ok(self.start_moves(view, plan, cause))
    }

    /// However long it has been so.
    pub(super) fn fitness(&self, view: &View, broker: &Broker) -> Fitness {
        let health = self.liveness.health(broker);
        let is_unfit = health.is_some_and(|it| it.has_failed_disk);
        let is_full =
            health.is_some_and(|it| self.settings.live.is_too_full_for_moves(it.disk_percent));
        match view.duty(broker.profile.id) {
            Duty::Leaving => Fitness::Leaving,
            Duty::Drained => Fitness::Resting,
            Duty::Serving if !broker.is_live() || is_unfit => Fitness::Resting,
            Duty::Serving if is_full => Fitness::Full,
            Duty::Serving => Fitness::Taking,
        }
    }

    pub(super) fn start_moves(&self, view: &View, mut plan: Plan, cause: Cause) -> Decision {
        plan.retain(|id, to| view.partition(*id).is_some_and(|it| it.target() != &to[..]));
        let ids = Vec::from_iter(plan.keys().copied());
        let start = |(partition, to)| Record::StartMove { partition, to, cause };
        let records = plan.into_iter().map(start).collect();
        let mut decision = Decision { records, ..Decision::answering(Answer::Done) };
        let after = view.after(&decision.records);
        let mut review = Review::new(self, &after);
        ids.into_iter().for_each(|id| review.partition(id, |_| {}));
        review.add_to(&mut decision);
        decision
    }
}

fn assign(view: &View, destinations: &[Destination]) -> Result<Plan, Refusal> {
    let mut plan = BTreeMap::new();
    for Destination { topic, index, brokers } in destinations {
        let id = PartitionId { topic: topics::find(view, topic)?.id, index: *index };
        let Some(partition) = view.partition(id) else {
            let message = format!("topic {topic} has no partition {index}");
            return Err(Refusal::new(ErrorCode::UnknownTopicOrPartition, message));
        };
        check_replicas(view, brokers, &partition.replicas)?;
        let to = if brokers.is_empty() { partition.origin() } else { brokers };
        if plan.insert(id, to.to_vec()).is_some() {
            let message = format!("{topic}-{index} is named twice");
            return Err(Refusal::new(ErrorCode::InvalidRequest, message));
        }
    }
    Ok(plan)
}
