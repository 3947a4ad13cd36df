//! The controller: from committed metadata and a command to the records that carry it out.
//!
//! Its driver takes one decision at a time: [`Controller::decide`] or [`Controller::tick`], commit
//! the records, apply them to the view, [`Controller::complete`]. A decision that was not committed
//! is dropped. Heartbeats commit nothing, and may come in between.

mod brokers;
mod command;
mod election;
mod layout;
mod liveness;
mod moves;
mod partitions;
mod placement;
mod review;
mod steward;
#[cfg(test)]
mod tests;
mod topics;
mod voters;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

pub use brokers::{MAX_BROKERS, check_directories, check_session};
pub use command::*;
pub use placement::check_replicas;
pub use topics::{
    MAX_CLUSTER_PARTITIONS, MAX_TOPIC_PARTITIONS, check_not_internal, check_topic_name, is_internal,
};
pub use voters::MAX_VOTERS;

use self::election::Ballot;
use self::liveness::Liveness;
use self::review::Review;
use self::steward::Steward;
use crate::group::OFFSETS_TOPIC;
use crate::metadata::{Record, Session, SettingChanges, View};
use crate::request::{ControlRequest, CreateTopic};
use crate::settings::{BrokerSettings, change_settings};
use crate::transaction::TRANSACTIONS_TOPIC;
use crate::{BrokerId, ClusterId, PartitionId, ProducerId, Refusal, Timestamp, TopicId};

/// How often the driver calls [`Controller::tick`].
pub const TICK: Duration = Duration::from_millis(50);

const PRODUCER_ID_BLOCK: i64 = 1000;
/// More than a block, so that the clock stays ahead of the ids that are handed out.
const PRODUCER_IDS_PER_MS: i64 = 1 << 10;

/// Lives for one term of leadership. What is left of its block of producer ids goes with it.
#[derive(Debug)]
pub struct Controller {
    settings_at_start: Arc<BrokerSettings>,
    /// As they are under `setting_changes`.
    settings: Arc<BrokerSettings>,
    setting_changes: SettingChanges,
    steward: Steward,
    liveness: Liveness,
    ballots: BTreeMap<PartitionId, Ballot>,

    /// Some partition may need a change that no command will ask for.
    review_due: bool,
    unused_producer_ids: Range<i64>,
}

/// What a decision may depend on besides the metadata.
#[derive(Clone, Copy, Debug)]
pub struct Moment {
    /// Monotonic.
    pub now: Duration,
    pub wall_clock: Timestamp,
    /// Random, and used if the command creates a topic.
    pub new_topic_id: TopicId,
}

#[derive(Debug)]
pub struct Decision {
    /// To be committed together. There are none if nothing has to change.
    pub records: Vec<Record>,
    /// To be logged once they are.
    pub warnings: Vec<String>,
    answer: Answer,
    unused_producer_ids: Option<Range<i64>>,
}

impl Decision {
    fn answering(answer: Answer) -> Self {
        Self { records: Vec::new(), warnings: Vec::new(), answer, unused_producer_ids: None }
    }

    fn committing(records: impl IntoIterator<Item = Record>) -> Self {
        Self { records: records.into_iter().collect(), ..Self::answering(Answer::Done) }
    }
}

impl Controller {
    pub fn new(settings: Arc<BrokerSettings>, now: Duration) -> Self {
        Self {
            liveness: Liveness::new(settings.session_timeout, now),
            settings_at_start: settings.clone(),
            settings,
            setting_changes: SettingChanges::new(),
            steward: Steward::default(),
            ballots: BTreeMap::new(),

            review_due: true,
            unused_producer_ids: 0..0,
        }
    }

    pub fn decide(
        &mut self,
        view: &View,
        command: &Command,
        moment: Moment,
    ) -> Result<Decision, Refusal> {
        self.liveness.advance(moment.now);
        self.steward.note_change();
        self.follow_settings(view);
        let check = |session: &Session| check_session(view, *session).map(|()| *session);
        Ok(match command {
            Command::Client(request) => self.serve_client(view, request, moment)?,
            Command::ProvideOffsetsTopic => {
                let topic = topics::internal_topic(OFFSETS_TOPIC, &self.settings.groups.topic);
                self.provide(view, &topic, moment)?
            }
            Command::ProvideTransactionsTopic => {
                let settings = &self.settings.transactions.topic;
                self.provide(view, &topics::internal_topic(TRANSACTIONS_TOPIC, settings), moment)?
            }
            Command::DeleteTopic(id) => match view.topic(*id).map(|topic| topic.name.clone()) {
                Some(topic) => {
                    self.serve_client(view, &ControlRequest::DeleteTopic { topic }, moment)?
                }
                None => Decision::answering(Answer::Done),
            },
            Command::Register(registration) => self.register(view, registration)?,
            Command::Leave(session) => self.leave(view, check(session)?),
            Command::Propose(session, proposals) => self.consider(view, check(session)?, proposals),
            Command::Report(session, reports) => self.count(view, check(session)?, reports),
            Command::GiveUp(session, partitions) => self.excuse(view, check(session)?, partitions),
            Command::SetMending(session, news) => self.note_mending(view, check(session)?, news),
        })
    }

    /// Fences brokers and lets them back, with the elections that follow. Starts automatic moves.
    pub fn tick(&mut self, view: &View, now: Duration) -> Decision {
        self.liveness.advance(now);
        self.follow_settings(view);
        self.forget_closed_ballots(view);
        let mut decision = Decision::answering(Answer::Done);
        if self.liveness.is_settled(view) {
            decision.records = self.overdue_standings(view);
            if self.review_due || !decision.records.is_empty() {
                self.steward.note_change();
                self.review_after(view, &mut decision);
                self.review_due = !decision.records.is_empty();
            }
            if decision.records.is_empty() {
                decision = self.look_after(view);
            }
        }
        decision
    }

    fn follow_settings(&mut self, view: &View) {
        if self.setting_changes != view.settings {
            self.settings = Arc::new(self.settings_at_start.under(&view.settings));
            (self.setting_changes, self.review_due) = (view.settings.clone(), true);
        }
    }

    /// The answer to a decision whose records are committed.
    pub fn complete(&mut self, decision: Decision) -> Answer {
        if let Some(unused) = decision.unused_producer_ids {
            self.unused_producer_ids = unused;
        }
        if let Answer::Registered(session) = decision.answer {
            self.liveness.hear(Heartbeat { session, health: Health::default() });
        }
        decision.answer
    }

    /// The error means that the sender has been replaced, and must stop.
    pub fn hear(
        &mut self,
        view: &View,
        heartbeat: Heartbeat,
        now: Duration,
    ) -> Result<(), Refusal> {
        check_session(view, heartbeat.session)?;
        self.liveness.advance(now);
        let is_stuck = !heartbeat.health.stuck_shards.is_empty();
        self.review_due |= self.liveness.hear(heartbeat) || is_stuck;
        Ok(())
    }

    /// Nothing listens at the broker's address any more, so the next tick need not wait to fence it.
    pub fn note_gone(&mut self, view: &View, session: Session) {
        if check_session(view, session).is_ok() {
            self.liveness.note_gone(session);
        }
    }

    /// Adds the changes of roles that the decision's records call for.
    fn review_after(&self, view: &View, decision: &mut Decision) {
        let after = view.after(&decision.records);
        let mut review = Review::new(self, &after);
        review.everything(|_| {});
        review.add_to(decision);
    }

    fn serve_client(
        &self,
        view: &View,
        request: &ControlRequest,
        moment: Moment,
    ) -> Result<Decision, Refusal> {
        let settings = &self.settings;
        let (name, record) = match request {
            ControlRequest::CreateTopic(topic) => {
                (&topic.name, topics::create(view, settings, topic, moment.new_topic_id))
            }
            ControlRequest::AlterTopic { topic, configs } => {
                (topic, topics::alter(view, topic, configs))
            }
            ControlRequest::GrowTopic { topic, partitions, assignment } => {
                (topic, topics::grow(view, topic, *partitions, assignment))
            }
            ControlRequest::DeleteTopic { topic } => (topic, topics::delete(view, settings, topic)),
            ControlRequest::ElectLeaders { partitions, unclean } => {
                return Ok(self.elect(view, partitions, *unclean));
            }
            ControlRequest::Move(order) => return self.order_moves(view, order),
            ControlRequest::SetDuty { broker, duty } => return self.set_duty(view, *broker, *duty),
            ControlRequest::AlterSettings { broker, settings } => {
                return alter_settings(view, *broker, settings);
            }
            ControlRequest::SetVoter { broker, votes } => {
                return Ok(Decision::committing(voters::set_voter(view, *broker, *votes)?));
            }
            ControlRequest::AlterUser { name, set, removed } => {
                let credentials = view.users.changed(name, set, removed)?;
                return Ok(Decision::committing([Record::SetUser(name.clone(), credentials)]));
            }
            ControlRequest::AlterAcls { added, removed } => {
                view.acls.check_additions(added)?;
                let (added, removed) = (added.clone(), removed.clone());
                return Ok(Decision::committing([Record::ChangeAcls { added, removed }]));
            }
            ControlRequest::AlterQuota { entity, changes } => {
                let rates = view.quotas.changed(entity, changes)?;
                return Ok(Decision::committing([Record::SetQuota(entity.clone(), rates)]));
            }
            ControlRequest::InitProducer => {
                return Ok(self.next_producer_id(view, moment.wall_clock));
            }
        };
        match request {
            ControlRequest::AlterTopic { configs, .. }
                if configs.iter().all(|(key, _)| !topics::is_fixed_if_internal(key)) => {}
            _ => check_not_internal(name)?,
        }
        Ok(self.change_topic(view, name, record?))
    }

    fn provide(
        &self,
        view: &View,
        topic: &CreateTopic,
        moment: Moment,
    ) -> Result<Decision, Refusal> {
        if view.topic_named(&topic.name).is_some() {
            return Ok(Decision::answering(Answer::Done));
        }
        let record = topics::create(view, &self.settings, topic, moment.new_topic_id)?;
        Ok(self.change_topic(view, &topic.name, record))
    }

    fn change_topic(&self, view: &View, name: &str, record: Record) -> Decision {
        let mut decision = Decision::answering(Answer::Done);
        decision.records.push(record);
        let after = view.after(&decision.records);
        let mut review = Review::new(self, &after);
        after.topic_named(name).into_iter().for_each(|topic| review.topic(topic, |_| {}));
        review.add_to(&mut decision);
        decision
    }

    fn next_producer_id(&self, view: &View, now: Timestamp) -> Decision {
        let (mut ids, mut records) = (self.unused_producer_ids.clone(), Vec::new());
        if ids.is_empty() {
            // Metadata from a backup has forgotten ids that partitions remember. A producer that got
            // one again would have its first batch acknowledged as a duplicate, and not stored.
            let start = view.next_producer_id.0.max(now.0 * PRODUCER_IDS_PER_MS);
            ids = start..start + PRODUCER_ID_BLOCK;
            records.push(Record::ReserveProducerIds { end: ProducerId(ids.end) });
        }
        let answer = Answer::ProducerId(ProducerId(ids.start));
        let unused_producer_ids = Some(ids.start + 1..ids.end);
        Decision { records, unused_producer_ids, ..Decision::answering(answer) }
    }
}

fn alter_settings(
    view: &View,
    broker: Option<BrokerId>,
    wanted: &[(String, Option<String>)],
) -> Result<Decision, Refusal> {
    broker.map_or(Ok(()), |id| brokers::check_exists(view, id))?;
    let before = view.settings.get(&broker).cloned().unwrap_or_default();
    let settings = change_settings(before, wanted, broker.is_some())?;
    Ok(Decision::committing([Record::SetSettings { broker, settings }]))
}

/// The records that begin a new cluster, unless it has an id.
pub fn form_cluster(
    view: &View,
    random_id: ClusterId,
    voters: BTreeSet<BrokerId>,
) -> Option<Vec<Record>> {
    (view.cluster_id.is_none())
        .then(|| vec![Record::FormCluster(random_id), Record::SetVoters(voters)])
}
