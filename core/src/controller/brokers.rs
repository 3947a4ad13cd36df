//! Brokers coming and going.

use super::review::Review;
use super::{Answer, Controller, Decision, LastStop, Registration};
use crate::metadata::{Broker, Duty, Partition, Profile, Record, Session, Standing, Topic, View};
use crate::{BrokerEpoch, BrokerId, DirectoryId, ErrorCode, Refusal};

pub const MAX_BROKERS: usize = 1000;

/// Refuses a broker that lacks directories which it had, if they may hold the only copy of some
/// records: a disk that is not mounted looks just like one that was wiped.
pub fn check_directories(view: &View, profile: &Profile) -> Result<(), Vec<DirectoryId>> {
    let lost = lost_directories(view, profile);
    let has_no_other = |Partition { roles, .. }: &Partition| {
        let lacks_some = |id| roles.damaged.contains(&id) || roles.mending.contains(&id);
        roles.is_member(profile.id) && roles.members().all(|id| id == profile.id || lacks_some(id))
    };
    match !lost.is_empty() && (view.brokers.len() == 1 || view.partitions().any(has_no_other)) {
        true => Err(lost),
        false => Ok(()),
    }
}

fn lost_directories(view: &View, profile: &Profile) -> Vec<DirectoryId> {
    let before = view.brokers.get(&profile.id).into_iter().flat_map(|b| &b.profile.directories);
    before.filter(|id| !profile.directories.contains(id)).copied().collect()
}

pub fn check_session(view: &View, session: Session) -> Result<(), Refusal> {
    if view.brokers.get(&session.broker).is_some_and(|known| known.epoch == session.epoch) {
        return Ok(());
    }
    let message = match view.brokers.contains_key(&session.broker) {
        true => format!("another process has registered as node {}", session.broker),
        false => format!("node {} has been decommissioned", session.broker),
    };
    Err(Refusal::new(ErrorCode::StaleBrokerEpoch, message))
}

pub(super) fn check_exists(view: &View, id: BrokerId) -> Result<(), Refusal> {
    let missing = || Refusal::new(ErrorCode::InvalidRequest, format!("there is no broker {id}"));
    view.brokers.contains_key(&id).then_some(()).ok_or_else(missing)
}

fn check_can_leave(view: &View, id: BrokerId) -> Result<(), Refusal> {
    let staying = view.staying_brokers().filter(|other| *other != id).count();
    let needs = |topic: &Topic| topic.partitions.iter().map(|it| it.target().len()).max();
    let message = match view.topics().find(|topic| needs(topic) > Some(staying)) {
        _ if staying == 0 => format!("broker {id} is the last one"),
        _ if view.voters.contains(&id) => {
            format!("broker {id} is a voter: run `chiplog cluster voter remove {id}` first")
        }
        Some(topic) => format!(
            "topic {} has more replicas than the {staying} broker(s) that would stay: add a \
             broker, or lower its replication factor",
            topic.name
        ),
        None => return Ok(()),
    };
    Err(Refusal::new(ErrorCode::PolicyViolation, message))
}

impl Controller {
    pub(super) fn set_duty(
        &self,
        view: &View,
        id: BrokerId,
        duty: Duty,
    ) -> Result<Decision, Refusal> {
        check_exists(view, id)?;
        if duty == Duty::Leaving {
            check_can_leave(view, id)?;
        }
        let mut decision = Decision::answering(Answer::Done);
        decision.records.push(Record::SetDuty { broker: id, duty });
        let after = view.after(&decision.records);
        let mut review = Review::new(self, &after);
        review.everything(|draft| {
            if duty == Duty::Serving && draft.partition.replicas[0] == id {
                draft.elect(false);
            }
        });
        review.add_to(&mut decision);
        Ok(decision)
    }

    pub(super) fn register(
        &mut self,
        view: &View,
        registration: &Registration,
    ) -> Result<Decision, Refusal> {
        let Registration { profile, last_stop, replaces } = registration;
        if let Some(known) = view.brokers.get(&profile.id) {
            if known.profile.incarnation == profile.incarnation {
                return Ok(Decision::answering(Answer::Registered(known.session())));
            }
            if *replaces != Some(known.epoch) {
                let message = format!("node {} has registered again meanwhile", profile.id);
                return Err(Refusal::new(ErrorCode::NotController, message));
            }
            self.check_predecessor(known, profile)?;
        }
        check_admissible(view, registration)?;
        if !self.liveness.is_settled(view) {
            let message = "the controller is still finding out which brokers are alive";
            return Err(Refusal::new(ErrorCode::NotController, message));
        }

        let epoch = BrokerEpoch(view.last_broker_epoch.0 + 1);
        let broker = Broker { profile: profile.clone(), epoch, standing: Standing::Live };
        let mut decision = Decision::answering(Answer::Registered(broker.session()));
        decision.records = self.overdue_standings(view);
        decision.records.push(Record::RegisterBroker(broker));
        let after = view.after(&decision.records);
        let levels = after.brokers.values().map(|broker| broker.profile.feature_level);
        let level = levels.min().filter(|level| *level > view.feature_level);
        decision.records.extend(level.map(Record::SetFeatureLevel));

        let is_damaged =
            *last_stop == LastStop::LossAccepted || !lost_directories(view, profile).is_empty();
        let mut review = Review::new(self, &after);
        // Even a leader that is elected again gets a new epoch: it may have shipped records in the
        // old one that it then lost.
        review.everything(|draft| {
            if draft.partition.replicas.contains(&profile.id) {
                draft.withdraw_with_the_dead(profile.id);
                if is_damaged {
                    draft.mark_damaged(profile.id);
                } else if *last_stop == LastStop::Unclean {
                    draft.mark_crashed(profile.id);
                }
            }
        });
        review.add_to(&mut decision);
        Ok(decision)
    }

    /// A directory is locked by one process at a time, so sharing one proves that the last has ended.
    fn check_predecessor(&mut self, known: &Broker, profile: &Profile) -> Result<(), Refusal> {
        if known.profile.directories.iter().any(|id| profile.directories.contains(id)) {
            self.liveness.note_gone(known.session());
        } else if self.liveness.verdict(known) == Standing::Live {
            let message = format!(
                "another process, with other log directories, is running as node {}: stop it, or \
                 give this one another node.id",
                profile.id
            );
            return Err(Refusal::new(ErrorCode::DuplicateBroker, message));
        }
        Ok(())
    }

    pub(super) fn leave(&self, view: &View, session: Session) -> Decision {
        let mut decision = Decision::answering(Answer::Done);
        let standing = Standing::Stopped;
        decision.records.push(Record::SetStanding { broker: session.broker, standing });
        self.review_after(view, &mut decision);
        decision
    }

    pub(super) fn overdue_standings(&self, view: &View) -> Vec<Record> {
        let overdue = |broker: &Broker| {
            let standing = self.liveness.verdict(broker);
            let record = Record::SetStanding { broker: broker.profile.id, standing };
            (standing != broker.standing).then_some(record)
        };
        view.brokers.values().filter_map(overdue).collect()
    }
}

fn check_admissible(view: &View, registration: &Registration) -> Result<(), Refusal> {
    let Registration { profile, last_stop, .. } = registration;
    let (code, message) = if profile.feature_level < view.feature_level {
        let (has, needs) = (profile.feature_level, view.feature_level);
        let message = format!(
            "the cluster is at feature level {needs}, and this release stops at {has}: upgrade it"
        );
        (ErrorCode::UnsupportedVersion, message)
    } else if profile.shard_count == 0 {
        (ErrorCode::InvalidRequest, "a broker has at least one shard".to_owned())
    } else if view.brokers.len() >= MAX_BROKERS && !view.brokers.contains_key(&profile.id) {
        (ErrorCode::PolicyViolation, format!("a cluster has at most {MAX_BROKERS} brokers"))
    } else if *last_stop != LastStop::LossAccepted && check_directories(view, profile).is_err() {
        let message = "a log directory is missing that may hold the only copy of some records: \
                       mount it, or give them up with unsafe.accept.data.loss=true";
        (ErrorCode::PolicyViolation, message.to_owned())
    } else {
        return Ok(());
    };
    Err(Refusal::new(code, message))
}
