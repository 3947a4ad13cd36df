//! Describing the cluster, and passing changes on to the controller.

use chiplog_core::controller::{
    Answer, Command, Controller, Moment, check_topic_name, is_internal,
};
use chiplog_core::metadata::{Broker, Record, View};
use chiplog_core::request::{
    BrokerDescription, ControlRequest, CreateTopic, MetadataRequest, MetadataResponse, Response,
    TopicDescription, TopicOutcome,
};
use chiplog_core::security::{Operation, Resource};
use chiplog_core::{ErrorCode, Refusal, TopicId};
use futures::channel::oneshot;
use rustc_hash::{FxHashMap, FxHashSet};

use super::Caller;
use super::guard::Guard;
use crate::control::ControlCall;
use crate::runtime::Env;
use crate::shard::Shard;

/// One request creates no more than this; asking again creates the next ones.
const MAX_AUTO_CREATED: usize = 100;
/// What a topic, or a partition, takes in a reply, roughly.
pub(crate) const METADATA_ITEM_BYTES: usize = 80;

pub(super) async fn describe<E: Env>(
    shard: &Shard<E>,
    caller: &Caller,
    request: MetadataRequest,
) -> Response {
    let mut names = request.topics;
    let mut refusals = FxHashMap::default();
    if let Some(names) = &mut names {
        // Or a short request could ask for the largest topic a great many times.
        let mut seen = FxHashSet::default();
        names.retain(|name| seen.insert(name.clone()));
        if request.auto_create && shard.settings().live.auto_creates_topics() {
            refusals = create_missing(shard, caller, names).await;
        }
    }

    let size = reply_bytes(&shard.topics.borrow().view, names.as_deref());
    let pool = &shard.budgets.connections;
    if !pool.admits_reply(size) {
        drop(caller.reader.take_memory(pool, size).await);
    }
    if caller.reader.has_left() {
        return Response::Refused(Refusal::new(ErrorCode::RequestTimedOut, "the client has left"));
    }
    let view = shard.topics.borrow().view.clone();
    let seen = view
        .topics()
        .filter(|it| caller.may(shard, Operation::Describe, Resource::Topic(&it.name)));
    let names = names.unwrap_or_else(|| seen.map(|topic| topic.name.clone()).collect());
    let describe_one = |name: String| {
        let allowed = caller.authorize(shard, Operation::Describe, Resource::Topic(&name));
        let result = allowed.and_then(|()| describe_topic(shard, &view, &name));
        TopicOutcome { result: result.map_err(|why| refusals.remove(&name).unwrap_or(why)), name }
    };
    Response::Metadata(MetadataResponse {
        cluster_id: view.cluster_id.expect("a node serves only once its cluster has formed"),
        brokers: view.live_brokers().filter_map(|it| describe_broker(it, caller)).collect(),
        topics: names.into_iter().map(describe_one).collect(),
    })
}

fn reply_bytes(view: &View, names: Option<&[String]>) -> usize {
    let size = |name: &str, partitions: usize| name.len() + (1 + partitions) * METADATA_ITEM_BYTES;
    let partitions_of = |name| view.topic_named(name).map_or(0, |topic| topic.partitions.len());
    match names {
        Some(names) => names.iter().map(|name| size(name, partitions_of(name))).sum(),
        None => view.topics().map(|topic| size(&topic.name, topic.partitions.len())).sum(),
    }
}

/// Returns why those that could not be made were not.
async fn create_missing<E: Env>(
    shard: &Shard<E>,
    caller: &Caller,
    names: &[String],
) -> FxHashMap<String, Refusal> {
    let view = shard.topics.borrow().view.clone();
    let mut refusals = FxHashMap::default();
    for name in names
        .iter()
        .filter(|name| view.topic_named(name).is_none() && !is_internal(name))
        .filter(|name| caller.may(shard, Operation::Describe, Resource::Topic(name)))
        .take(MAX_AUTO_CREATED)
    {
        let topic = CreateTopic { name: name.clone(), ..CreateTopic::default() };
        let request = ControlRequest::CreateTopic(topic);
        let outcome = match (Guard { shard, caller }).screen_change(&request) {
            Ok(()) => command(shard, Command::Client(request)).await,
            Err(refusal) => Response::Refused(refusal),
        };
        // One that was just made through another broker is merely not known here yet.
        if let Response::Refused(refusal) = outcome
            && refusal.code != ErrorCode::TopicAlreadyExists
        {
            refusals.insert(name.clone(), refusal);
        }
    }
    refusals
}

pub(super) fn describe_broker(broker: &Broker, caller: &Caller) -> Option<BrokerDescription> {
    let (address, broker) = (caller.address_of(broker)?.clone(), &broker.profile);
    Some(BrokerDescription {
        id: broker.id,
        address,
        rack: broker.rack.clone(),
        shard_count: broker.shard_count,
    })
}

fn unknown_topic(name: &str) -> Refusal {
    let missing =
        || Refusal::new(ErrorCode::UnknownTopicOrPartition, format!("there is no topic {name}"));
    check_topic_name(name).err().unwrap_or_else(missing)
}

fn describe_topic<E: Env>(
    shard: &Shard<E>,
    view: &View,
    name: &str,
) -> Result<TopicDescription, Refusal> {
    let topics = shard.topics.borrow();
    let local = view.topic_named(name).and_then(|topic| topics.get(topic.id));
    let local = local.ok_or_else(|| unknown_topic(name))?;
    Ok(TopicDescription {
        id: local.topic.id,
        max_batch_bytes: local.settings.max_message_bytes as u32,
        partitions: local.topic.partitions.iter().map(Into::into).collect(),
    })
}

pub(super) fn describe_config<E: Env>(shard: &Shard<E>, name: &str) -> Response {
    match shard.topics.borrow().view.topic_named(name) {
        Some(topic) => Response::Config(shard.settings().describe_topic(&topic.configs)),
        None => Response::Refused(unknown_topic(name)),
    }
}

/// Answers once every shard has acted on the change, so that the client's next request sees it.
pub(super) async fn command<E: Env>(shard: &Shard<E>, command: Command) -> Response {
    let changes_topics = command != Command::Client(ControlRequest::InitProducer);
    let (reply, decided) = oneshot::channel();
    let _ = shard.node.control.unbounded_send(ControlCall { command, reply });
    let Ok((verdict, version)) = decided.await else {
        return Response::Refused(Refusal::new(ErrorCode::NotController, "the broker is stopping"));
    };
    if changes_topics {
        shard.await_version(version).await;
    }
    match verdict {
        Ok(Answer::ProducerId(id)) => Response::ProducerId(id),
        Ok(_) => Response::Done,
        Err(refusal) => Response::Refused(refusal),
    }
}

/// Not by its name, which may be another topic's by the time that the controller hears of it.
pub(crate) async fn delete_by_id<E: Env>(
    shard: &Shard<E>,
    caller: &Caller,
    id: TopicId,
) -> Result<(), Refusal> {
    caller.authorize_topic(shard, Operation::Delete, id)?;
    match command(shard, Command::DeleteTopic(id)).await {
        Response::Refused(refusal) => Err(refusal),
        _ => Ok(()),
    }
}

/// Whether the controller would take the change, as far as this broker's view tells.
pub(crate) fn rehearse<E: Env>(
    shard: &Shard<E>,
    caller: &Caller,
    request: ControlRequest,
) -> Result<Vec<Record>, Refusal> {
    Guard { shard, caller }.screen_change(&request)?;
    let (now, wall_clock) = (shard.env.now(), shard.env.wall_clock());
    let moment = Moment { now, wall_clock, new_topic_id: Default::default() };
    let mut controller = Controller::new(shard.node.settings.clone(), now);
    Ok(controller.decide(&shard.topics.borrow().view, &Command::Client(request), moment)?.records)
}
