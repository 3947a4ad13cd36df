//! What passes between a transaction's coordinator and the leaders of its partitions.
//!
//! 1. A transaction's first write to a partition waits at the `gate`, until the coordinator has
//!    confirmed that the partition is in it.
//! 2. At its end the coordinator sends `markers`, until each partition has committed one.
//!
//! Both are calls from one shard to another, on this broker or on a peer.

mod gate;
mod markers;

use std::rc::Rc;
use std::time::Duration;

use chiplog_core::metadata::View;
use chiplog_core::request::{Flow, TransactionAction, TransactionReply, TransactionRequest};
use chiplog_core::{BrokerId, ErrorCode, PartitionId, Refusal};
use chiplog_net::pipeline::{Call, Called};
use futures::future::{Either, select};

pub(crate) use gate::{Gate, confirm};
pub(crate) use markers::{force_abort, send_marker};

use crate::api;
use crate::runtime::{Env, within};
use crate::shard::Shard;

/// Longer than a coordinator holds a request.
const CALL_PATIENCE: Duration = Duration::from_secs(10);

/// A broker, and one of its shards.
type Destination = (BrokerId, usize);

/// Between attempts.
pub(crate) fn pauses() -> impl Iterator<Item = Duration> {
    std::iter::successors(Some(5), |last| Some(250.min(2 * last))).map(Duration::from_millis)
}

fn leader_of(view: &View, id: PartitionId) -> Option<Destination> {
    let partition = view.partition(id)?;
    let leader = view.brokers.get(&partition.roles.leader?)?;
    Some((leader.profile.id, partition.slot.shard(leader.profile.shard_count.into())))
}

/// One attempt, at the leader of `about`. It ends when another takes over.
async fn call<E: Env>(
    shard: &Rc<Shard<E>>,
    about: PartitionId,
    call: Call,
) -> Result<Called, Refusal> {
    let leader = || leader_of(&shard.topics.borrow().latest, about);
    let silent = || Refusal::new(ErrorCode::RequestTimedOut, "another broker does not answer");
    let destination = leader().ok_or_else(silent)?;
    let reply = async {
        match destination {
            (broker, index) if broker == shard.node.settings.node_id => {
                shard.node.router.call(index, async move |it| answer(&it, call).await).await.ok()
            }
            _ => shard.lines.call(shard, destination, call).await,
        }
    };
    let moved = shard.await_metadata(|| leader() != Some(destination));
    match within(&shard.env, CALL_PATIENCE, select(Box::pin(reply), Box::pin(moved))).await {
        Some(Either::Left((Some(reply), _))) => reply,
        _ => Err(silent()),
    }
}

pub(crate) async fn answer<E: Env>(shard: &Rc<Shard<E>>, call: Call) -> Result<Called, Refusal> {
    match call {
        Call::Confirm { transaction, producer, partitions } => {
            let action = match transaction.flow {
                Flow::Explicit => TransactionAction::Check { producer, partitions },
                Flow::Implicit => TransactionAction::Add { producer, partitions },
            };
            match api::ask_transaction(shard, TransactionRequest { id: transaction.id, action })
                .await?
            {
                TransactionReply::Confirmed(at) => Ok(Called::Confirmed(at)),
                _ => unreachable!("a request gets its own kind of reply"),
            }
        }
        Call::Mark { marker, partitions } => {
            let outcomes = markers::append_all(shard, partitions, |it| {
                Ok(it.wants(&marker)?.then_some(marker))
            })
            .await;
            let failed = outcomes.into_iter().filter(|outcome| outcome.result.is_err());
            Ok(Called::Unmarked(failed.map(|outcome| outcome.partition).collect()))
        }
    }
}
