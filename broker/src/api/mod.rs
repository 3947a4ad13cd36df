//! The handlers that every protocol shares.

mod answers;
mod caller;
mod cluster;
mod coordinators;
mod fetch;
mod guard;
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

use chiplog_core::controller::Command;
use chiplog_core::request::{GroupAction, Request, Response};
use chiplog_storage::Priority;

pub(crate) use answers::{Answer, Answers};
pub(crate) use caller::Caller;
pub(crate) use coordinators::{Subject, ask_transaction, list_transactions, new_producer_id};
pub(crate) use fetch::read_within_budget;
pub(crate) use log_dirs::{LogDir, log_dirs};
pub(crate) use metadata::{METADATA_ITEM_BYTES, delete_by_id, rehearse};
pub(crate) use offsets::{EpochLookup, epoch_ends};
pub(crate) use producers::{abort_by_force, describe_producers};

use self::guard::Guard;
use crate::runtime::Env;
use crate::shard::Shard;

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

/// Returns when the connection's next request may start: for a write, once it has its place in
/// the order, which is long before its ack.
pub(crate) async fn dispatch<E: Env>(
    shard: &Rc<Shard<E>>,
    caller: &Rc<Caller>,
    mut request: Request,
    wishes: Wishes,
    reply: impl FnOnce(Response) + 'static,
) {
    if let Request::Produce(_) = request {
        let withheld = match (Guard { shard, caller }).screen(&mut request) {
            Ok(withheld) => withheld,
            Err(refusal) => return reply(Response::Refused(refusal)),
        };
        let Request::Produce(request) = request else { unreachable!("it stays a write") };
        let patience = wishes.patience.unwrap_or(COMMIT_PATIENCE).min(COMMIT_PATIENCE);
        let reply = |outcomes| reply(Response::Produce(withheld.restore(outcomes)));
        return produce::handle(shard, request, patience, reply).await;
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
    mut request: Request,
    wishes: Wishes,
) -> Response {
    let guard = Guard { shard, caller };
    match guard.screen(&mut request) {
        Ok(withheld) => guard.censor(withheld, serve(shard, caller, request, wishes).await),
        Err(refusal) => Response::Refused(refusal),
    }
}

async fn serve<E: Env>(
    shard: &Shard<E>,
    caller: &Caller,
    request: Request,
    wishes: Wishes,
) -> Response {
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
        Request::ListUsers => Response::Users(shard.topics.borrow().view.users.list()),
        Request::ListAcls => {
            Response::Acls(shard.topics.borrow().view.acls.iter().cloned().collect())
        }
        Request::Control(request) => metadata::command(shard, Command::Client(request)).await,
    }
}
