//! What requests about partitions have in common: topics go by name, some parts are refused before
//! they reach a shard, and a client that asked the wrong broker is told the right one.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;

use chiplog_core::metadata::{Address, View};
use chiplog_core::request::{Outcome, Response};
use chiplog_core::security::{Operation, Resource};
use chiplog_core::{BrokerId, LeaderEpoch, PartitionId, quoted};
use chiplog_net::kafka::ResponseError;

use super::Connection;
use super::failure::Failure;
use crate::api::Caller;
use crate::runtime::Env;
use crate::shard::Shard;

pub(super) fn partition_named(
    view: &View,
    topic: &str,
    index: i32,
) -> Result<PartitionId, Failure> {
    let id = view.topic_named(topic).zip(u32::try_from(index).ok());
    id.map(|(topic, index)| PartitionId { topic: topic.id, index }).ok_or_else(|| {
        let message = format!("there is no partition {index} of {}", quoted(topic));
        Failure::new(ResponseError::UnknownTopicOrPartition, message)
    })
}

/// The parts of a request that were refused at once, among those that went on.
pub(super) struct Refused(Vec<Option<Failure>>);

impl Refused {
    pub(super) fn among<T>(parts: impl Iterator<Item = Result<T, Failure>>) -> (Vec<T>, Self) {
        let mut passed = Vec::new();
        let refused = parts.map(|part| part.map(|part| passed.push(part)).err()).collect();
        (passed, Self(refused))
    }

    /// Takes the outcomes of those that went on, or the reply that refused them all. Call the result
    /// once for each part, in order.
    pub(super) fn merge<T>(
        self,
        outcomes: Result<Vec<Outcome<T>>, Response>,
    ) -> impl FnMut() -> Result<T, Failure> {
        let (mut refused, mut outcomes) =
            (self.0.into_iter(), outcomes.map(Vec::into_iter).map_err(refusal_in));
        move || match refused.next().expect("there is an entry for each part") {
            Some(failure) => Err(failure),
            None => {
                let outcome = outcomes.as_mut().map_err(|whole| whole.clone())?.next();
                outcome
                    .expect("there is an outcome for each")
                    .result
                    .map_err(|why| Failure::from(why).by_name())
            }
        }
    }
}

pub(super) fn refusal_in(response: Response) -> Failure {
    match response {
        Response::Refused(refusal) => refusal.into(),
        _ => unreachable!("a request gets its own kind of reply, or a refusal"),
    }
}

/// The leaders that one reply names.
pub(super) struct Hints {
    view: Arc<View>,
    own: BrokerId,
    caller: Rc<Caller>,
    named: BTreeMap<BrokerId, (Address, Option<String>)>,
}

impl Hints {
    pub(super) fn new<E: Env>(shard: &Shard<E>, caller: Rc<Caller>) -> Self {
        let (view, own) = (shard.topics.borrow().latest.clone(), shard.node.settings.node_id);
        Self { view, own, caller, named: BTreeMap::new() }
    }

    pub(super) fn leader_of(&mut self, id: PartitionId) -> Option<(BrokerId, LeaderEpoch)> {
        let partition = self.view.partition(id)?;
        let leader = partition.roles.leader.filter(|leader| *leader != self.own)?;
        let broker = self.view.brokers.get(&leader)?;
        self.named
            .insert(leader, (self.caller.address_of(broker)?.clone(), broker.profile.rack.clone()));
        Some((leader, partition.leader_epoch))
    }

    /// With their racks.
    pub(super) fn endpoints(self) -> impl Iterator<Item = (BrokerId, (Address, Option<String>))> {
        self.named.into_iter()
    }
}

impl<E: Env> Connection<E> {
    /// Whoever may not see a topic is not told whether it exists.
    pub(super) fn partition_named(
        &self,
        view: &View,
        topic: &str,
        index: i32,
    ) -> Result<PartitionId, Failure> {
        partition_named(view, topic, index).or_else(|unknown| {
            self.need(Operation::Describe, Resource::Topic(topic)).and(Err(unknown))
        })
    }

    pub(super) fn view(&self) -> Arc<View> {
        self.shard.topics.borrow().view.clone()
    }
}
