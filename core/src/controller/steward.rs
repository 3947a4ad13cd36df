//! What the controller does by itself, once a second: it empties brokers that are dead or leaving,
//! and then evens the others out. `docs/moves.md` has the rules.
//!
//! A new controller counts all times from its own start, so it can only act late.

use std::collections::BTreeMap;
use std::time::Duration;

use super::layout::{Fitness, Layout};
use super::partitions::done_after;
use super::review::Review;
use super::topics::DEFAULT_REPLICATION_FACTOR;
use super::{Answer, Controller, Decision};
use crate::BrokerId;
use crate::group::OFFSETS_TOPIC;
use crate::metadata::{Broker, Cause, Duty, Partition, Record, View};
use crate::transaction::TRANSACTIONS_TOPIC;

const ROUND_EVERY: Duration = Duration::from_secs(1);
/// More would only share the throttle, and each keep its old replica for longer.
const MAX_AUTOMATIC_MOVES: usize = 400;
/// So that balancing never holds up the rebuilding of a replica.
const KEPT_FOR_VACATING: usize = 200;
/// A copy that is given up makes room again, and would otherwise be begun again at once.
const SHUN_FILLED_FOR: Duration = Duration::from_secs(3600);
/// However often the metadata changes, a large cluster is not planned more often than this.
const REST_PER_PARTITION: Duration = Duration::from_micros(100);

/// All that a plan depends on, besides the metadata.
#[derive(Debug, Default, PartialEq)]
struct Situation {
    fitness: BTreeMap<BrokerId, Fitness>,
    may_balance: bool,
}

#[derive(Debug, Default)]
pub(super) struct Steward {
    next_round: Duration,
    /// Since when each broker has been down, or has been up with a failed disk.
    troubles: BTreeMap<(BrokerId, Fitness), Duration>,
    /// When each broker's disk last reached its limit.
    filled: BTreeMap<BrokerId, Duration>,
    /// The brokers that serve, and since when it has been just those.
    crew: (Vec<BrokerId>, Duration),
    situation: Situation,
    /// The last round found nothing to do or to wait for, and nothing has changed since.
    is_content: bool,
}

impl Steward {
    pub(super) fn note_change(&mut self) {
        self.is_content = false;
    }
}

impl Controller {
    pub(super) fn look_after(&mut self, view: &View) -> Decision {
        let (now, nothing) = (self.liveness.clock(), Decision::answering(Answer::Done));
        if now < self.steward.next_round || view.brokers.len() < 2 {
            return nothing;
        }
        self.steward.next_round = now + ROUND_EVERY;
        let situation = self.assess(view, now);
        if self.steward.is_content && situation == self.steward.situation {
            return nothing;
        }
        self.steward.situation = situation;
        self.steward.next_round =
            now + ROUND_EVERY.max(REST_PER_PARTITION * view.partitions().count() as u32);

        // An heir may have become healthy, which no command says.
        let is_unsettled = |partition: &Partition| {
            partition.moving.is_some()
                || partition.roles.leader.is_some_and(|it| view.duty(it) != Duty::Serving)
        };
        let mut review = Review::new(self, view);
        for (id, _) in view.partitions_by_id().filter(|(_, it)| is_unsettled(it)) {
            review.partition(id, |_| {});
        }
        let mut decision = done_after(review);
        if decision.records.is_empty() {
            decision = self.plan_moves(view);
            decision.records.extend(forgotten(view).map(Record::ForgetBroker));
        }
        self.steward.is_content =
            decision.records.is_empty() && !view.partitions().any(is_unsettled);
        decision
    }

    fn assess(&mut self, view: &View, now: Duration) -> Situation {
        let settings = &self.settings.live;
        let (mut fitness, mut troubles, mut crew) = (BTreeMap::new(), BTreeMap::new(), Vec::new());
        for (&id, broker) in &view.brokers {
            let mut own = self.fitness(view, broker);
            if own == Fitness::Resting && view.duty(id) == Duty::Serving {
                let trouble = if broker.is_live() { Fitness::DeadDisk } else { Fitness::Dead };
                let since = self.steward.troubles.get(&(id, trouble)).copied().unwrap_or(now);
                troubles.insert((id, trouble), since);
                if settings.replace_after().is_some_and(|delay| now - since >= delay) {
                    own = trouble;
                }
            }
            let is_shunned =
                self.steward.filled.get(&id).is_some_and(|at| now - *at < SHUN_FILLED_FOR);
            match (self.steward.situation.fitness.get(&id), own) {
                (Some(Fitness::Taking), Fitness::Full) => _ = self.steward.filled.insert(id, now),
                (_, Fitness::Taking) if is_shunned => own = Fitness::Full,
                _ => {}
            }
            crew.extend(matches!(own, Fitness::Taking | Fitness::Full).then_some(id));
            fitness.insert(id, own);
        }
        self.steward.troubles = troubles;
        if crew != self.steward.crew.0 {
            self.steward.crew = (crew, now);
        }
        let may_balance =
            settings.balance_after().is_some_and(|it| now - self.steward.crew.1 >= it);
        Situation { fitness, may_balance }
    }

    fn plan_moves(&self, view: &View) -> Decision {
        let Situation { fitness, may_balance } = &self.steward.situation;
        let running = view.partitions().filter(|it| it.is_moving_by_itself()).count();
        let allowance = MAX_AUTOMATIC_MOVES.saturating_sub(running);
        let mut layout = Layout::new(view, |broker| fitness[&broker.profile.id], allowance);

        // Several racks at once are more likely cut off than dead.
        let is_gone =
            |id: &BrokerId| !view.brokers[id].is_live() && view.duty(*id) == Duty::Serving;
        let gone_racks = layout.count_racks_in_use(view.brokers.keys().copied().filter(is_gone));
        let absent = view.brokers.keys().copied().filter(|id| !self.steward.crew.0.contains(id));
        let may_balance = *may_balance && layout.count_racks_in_use(absent) == 0;
        layout.vacate(gone_racks <= 1);
        if may_balance {
            layout.lower_allowance(KEPT_FOR_VACATING);
            let settings = &self.settings;
            for (name, own) in [
                (OFFSETS_TOPIC, &settings.groups.topic),
                (TRANSACTIONS_TOPIC, &settings.transactions.topic),
            ] {
                let factor =
                    own.replication_factor.map(usize::from).or(settings.live.default_factor());
                if let Some(topic) = view.topic_named(name) {
                    layout.grow(topic, factor.unwrap_or(DEFAULT_REPLICATION_FACTOR));
                }
            }
            layout.even_replicas(false);
            if settings.rebalance_interval.is_some() {
                layout.even_leaders(false);
            }
        }
        self.start_moves(view, layout.into_plan(), Cause::Automatic)
    }
}

fn forgotten(view: &View) -> impl Iterator<Item = BrokerId> {
    let is_done = |broker: &&Broker| {
        let id = broker.profile.id;
        view.duty(id) == Duty::Leaving
            && !broker.is_live()
            && view.partitions().all(|partition| !partition.replicas.contains(&id))
    };
    view.brokers.values().filter(is_done).map(|broker| broker.profile.id)
}
