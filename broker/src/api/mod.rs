//! The handlers that every protocol shares.

mod answers;
mod cluster;
mod coordinators;
mod fetch;
mod load;
mod log_dirs;
mod metadata;
mod moves;
mod offsets;
mod produce;
mod producers;
mod scatter;

use std::rc::Rc;
use std::time::Duration;

use chiplog_core::Refusal;
use chiplog_core::controller::Command;
use chiplog_core::metadata::{Address, Broker, Protocol};
use chiplog_core::request::{GroupAction, Permission, Principal, Request, Response};
use chiplog_storage::{Priority, Slots};

pub(crate) use answers::{Answer, Answers};
pub(crate) use coordinators::{Subject, ask_transaction, list_transactions, new_producer_id};
pub(crate) use fetch::read_within_budget;
pub(crate) use log_dirs::{LogDir, log_dirs};
pub(crate) use metadata::{METADATA_ITEM_BYTES, delete_by_id, rehearse};
pub(crate) use offsets::{EpochLookup, epoch_ends};
pub(crate) use producers::{abort_by_force, describe_producers};

use crate::frontend::{Quota, Reader};
use crate::runtime::Env;
use crate::shard::Shard;

/// Requests other than writes that one connection may have open.
const OPEN_REQUESTS: usize = 4;

/// For followers that are neither heard from nor dropped, as when there is no controller.
pub(crate) const COMMIT_PATIENCE: Duration = Duration::from_secs(30);

/// What one protocol can ask of a request, and the other cannot.
#[derive(Clone, Copy, Default)]
pub(crate) struct Wishes {
    /// For a client that has no codecs.
    pub(crate) uncompressed: bool,
    /// How long a write waits for followers, if less than [`COMMIT_PATIENCE`].
    pub(crate) patience: Option<Duration>,
}

/// What a connection's requests have in common.
pub(crate) struct Caller {
    principal: Principal,
    protocol: Protocol,
    /// The name of the listener that it came in on.
    listener: String,
    /// As Kafka's tools show it.
    host: String,
    open_requests: Slots,
    pub(crate) reader: Rc<Reader>,
    pub(crate) quota: Quota,
}

impl Caller {
    pub(crate) fn anonymous(protocol: Protocol, listener: String, peer: &str) -> Self {
        Self {
            principal: Principal::Anonymous,
            protocol,
            listener,
            host: format!("/{peer}"),
            open_requests: Slots::new(OPEN_REQUESTS),
            reader: Rc::default(),
            quota: Quota::of_user("ANONYMOUS"),
        }
    }

    /// What that broker advertises for a listener like this caller's.
    pub(crate) fn address_of<'a>(&self, broker: &'a Broker) -> Option<&'a Address> {
        let mut endpoints = broker.profile.endpoints.iter();
        Some(
            &endpoints
                .find(|e| e.protocol == self.protocol && e.listener == self.listener)?
                .address,
        )
    }

    /// There are no logins or access rules, so whoever can connect may do anything.
    pub(crate) fn authorize(&self, _needed: Permission) -> Result<(), Refusal> {
        match self.principal {
            Principal::Anonymous => Ok(()),
        }
    }
}

/// Returns when the connection's next request may start: for a write, once it has its place in
/// the order, which is long before its ack.
pub(crate) async fn dispatch<E: Env>(
    shard: &Rc<Shard<E>>,
    caller: &Rc<Caller>,
    request: Request,
    wishes: Wishes,
    reply: impl FnOnce(Response) + 'static,
) {
    if let Err(refusal) = caller.authorize(request.permission()) {
        return reply(Response::Refused(refusal));
    }
    if let Request::Produce(request) = request {
        let patience = wishes.patience.unwrap_or(COMMIT_PATIENCE).min(COMMIT_PATIENCE);
        return produce::handle(shard, request, patience, |outcomes| {
            reply(Response::Produce(outcomes))
        })
        .await;
    }
    let (place, caller) = (caller.open_requests.take(1).await, caller.clone());
    shard.spawn(Priority::Live, async move |shard| {
        if may_overdraw(&request) {
            shard.budgets.connections.until_not_overdrawn().await;
        }
        reply(answer(&shard, &caller, request, wishes).await);
        drop(place);
    });
}

/// A fetch and `Metadata` wait for their reply's memory themselves, and a heartbeat's is small.
fn may_overdraw(request: &Request) -> bool {
    match request {
        Request::Fetch(_) | Request::Metadata(_) => false,
        Request::Group(request) => !matches!(request.action, GroupAction::Beat(_)),
        _ => true,
    }
}

/// Anything but a write. The reply must be queued before the next await, since it was made when
/// there was memory for it.
pub(crate) async fn answer<E: Env>(
    shard: &Shard<E>,
    caller: &Caller,
    request: Request,
    wishes: Wishes,
) -> Response {
    if let Err(refusal) = caller.authorize(request.permission()) {
        return Response::Refused(refusal);
    }
    match request {
        Request::Produce(_) => unreachable!("a write is dispatched"),
        Request::Fetch(request) => {
            Response::Fetch(fetch::handle(shard, caller, request, wishes.uncompressed).await)
        }
        Request::ListOffsets(lookups) => Response::ListOffsets(offsets::list(shard, lookups).await),
        Request::Trim(trims) => Response::Trim(offsets::trim(shard, trims).await),
        Request::Metadata(request) => metadata::describe(shard, caller, request).await,
        Request::DescribeConfig { topic } => metadata::describe_config(shard, &topic),
        Request::DescribeCluster => cluster::describe(shard, caller).await,
        Request::FindCoordinator { group } => {
            coordinators::find(shard, caller, Subject::Group(&group)).await
        }
        Request::FindTransactionCoordinator { id } => {
            coordinators::find(shard, caller, Subject::Transaction(&id)).await
        }
        Request::ListGroups => {
            coordinators::list_groups(shard).await.map_or_else(Response::Refused, Response::Groups)
        }
        Request::Group(request) => coordinators::ask_group(shard, caller, *request)
            .await
            .map_or_else(Response::Refused, Response::Group),
        Request::Transaction(request) => ask_transaction(shard, *request)
            .await
            .map_or_else(Response::Refused, Response::Transaction),
        Request::ListMoves => Response::Moves(moves::list(shard).await),
        Request::PlanMoves(order) => {
            moves::plan(shard, caller, order).map_or_else(Response::Refused, Response::Moves)
        }
        Request::DescribeSettings => {
            Response::Settings(shard.node.settings.describe(&shard.topics.borrow().view.settings))
        }
        Request::DescribeLoad => Response::Load(load::describe(shard).await.into()),
        Request::Place { partition, log_dir } => log_dirs::place(shard, partition, log_dir)
            .await
            .map_or_else(Response::Refused, Response::Placement),
        Request::DescribeQuotas => Response::Quotas(shard.topics.borrow().view.quotas.list()),
        Request::Control(request) => metadata::command(shard, Command::Client(request)).await,
    }
}
