//! Finds the coordinator of a group or a transaction, and takes requests to its shard.

use chiplog_core::controller::Command;
use chiplog_core::group::{OFFSETS_TOPIC, partition_of};
use chiplog_core::metadata::{Protocol, View};
use chiplog_core::request::{
    BrokerDescription, ControlRequest, GroupReply, GroupRequest, GroupSummary, Response,
    TransactionReply, TransactionRequest, TransactionSummary,
};
use chiplog_core::transaction::TRANSACTIONS_TOPIC;
use chiplog_core::{ErrorCode, PartitionId, ProducerId, Refusal};

use super::{Caller, metadata};
use crate::runtime::Env;
use crate::shard::Shard;

/// What is coordinated.
#[derive(Clone, Copy)]
pub(crate) enum Subject<'a> {
    Group(&'a str),
    Transaction(&'a str),
}

fn unavailable(message: String) -> Refusal {
    Refusal::new(ErrorCode::CoordinatorNotAvailable, message)
}

impl Subject<'_> {
    pub(crate) fn topic(self) -> &'static str {
        match self {
            Self::Group(_) => OFFSETS_TOPIC,
            Self::Transaction(_) => TRANSACTIONS_TOPIC,
        }
    }

    /// The partition that holds its records, if the topic has been made.
    pub(crate) fn home(self, view: &View) -> Option<PartitionId> {
        let (Self::Group(key) | Self::Transaction(key)) = self;
        let topic = view.topic_named(self.topic())?;
        Some(PartitionId { topic: topic.id, index: partition_of(key, topic.partitions.len()) })
    }

    /// Makes the topic if need be.
    pub(crate) async fn provide_home<E: Env>(
        self,
        shard: &Shard<E>,
    ) -> Result<PartitionId, Refusal> {
        let (home, topic) = (|| self.home(&shard.topics.borrow().view), self.topic());
        let command = match self {
            Self::Group(_) => Command::ProvideOffsetsTopic,
            Self::Transaction(_) => Command::ProvideTransactionsTopic,
        };
        if home().is_none()
            && let Response::Refused(why) = metadata::command(shard, command).await
        {
            return Err(unavailable(format!("{topic} cannot be made: {why}")));
        }
        home().ok_or_else(|| unavailable(format!("{topic} is being made")))
    }

    /// Its partition, and the shard that would hold it.
    fn locate<E: Env>(self, shard: &Shard<E>) -> Result<(PartitionId, usize), Refusal> {
        let home = self.home(&shard.topics.borrow().view);
        let found = home.and_then(|id| Some((id, shard.locate(id).ok()?.1)));
        found
            .ok_or_else(|| Refusal::new(ErrorCode::NotCoordinator, "this broker is no coordinator"))
    }
}

pub(super) async fn find<E: Env>(
    shard: &Shard<E>,
    caller: &Caller,
    subject: Subject<'_>,
) -> Response {
    let leader_of = |id| -> Result<BrokerDescription, Refusal> {
        let view = &shard.topics.borrow().view;
        let leader = view.partition(id).and_then(|partition| partition.roles.leader);
        let broker =
            leader.and_then(|id| metadata::describe_broker(view.brokers.get(&id)?, caller));
        broker.ok_or_else(|| {
            unavailable(format!("its partition of {} has no leader", subject.topic()))
        })
    };
    let found = subject.provide_home(shard).await.and_then(leader_of);
    found.map_or_else(Response::Refused, Response::Coordinator)
}

pub(super) async fn ask_group<E: Env>(
    shard: &Shard<E>,
    caller: &Caller,
    request: GroupRequest,
) -> Result<GroupReply, Refusal> {
    let ((id, owner), host) =
        (Subject::Group(&request.group).locate(shard)?, format!("/{}", caller.who.host));
    let call =
        shard.node.router.call(owner, async move |owner| owner.ask_group(id, request, &host).await);
    match call.await.expect("a shard outlives its callers")? {
        GroupReply::Unstable(..) if caller.protocol == Protocol::Native => {
            let message = "an open transaction may yet change the group's offsets";
            Err(Refusal::new(ErrorCode::UnstableOffsetCommit, message))
        }
        reply => Ok(reply),
    }
}

pub(crate) async fn ask_transaction<E: Env>(
    shard: &Shard<E>,
    request: TransactionRequest,
) -> Result<TransactionReply, Refusal> {
    let (id, owner) = Subject::Transaction(&request.id).locate(shard)?;
    let call =
        shard.node.router.call(owner, async move |owner| owner.ask_transaction(id, request).await);
    call.await.expect("a shard outlives its callers")
}

pub(super) async fn list_groups<E: Env>(shard: &Shard<E>) -> Result<Vec<GroupSummary>, Refusal> {
    let each = shard.node.router.call_all(async |shard| shard.list_groups().await).await;
    let mut groups = each.into_iter().collect::<Result<Vec<_>, _>>()?.concat();
    groups.sort_by(|a, b| a.id.cmp(&b.id));
    Ok(groups)
}

pub(crate) async fn list_transactions<E: Env>(
    shard: &Shard<E>,
) -> Result<Vec<TransactionSummary>, Refusal> {
    let each = shard.node.router.call_all(async |shard| shard.list_transactions().await).await;
    Ok(each.into_iter().collect::<Result<Vec<_>, _>>()?.concat())
}

/// `None` if the controller does not answer.
pub(crate) async fn new_producer_id<E: Env>(shard: &Shard<E>) -> Option<ProducerId> {
    match metadata::command(shard, Command::Client(ControlRequest::InitProducer)).await {
        Response::ProducerId(id) => Some(id),
        _ => None,
    }
}
