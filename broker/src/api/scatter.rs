//! Splits a request by shard, and puts the results back in its order.

use std::collections::BTreeMap;
use std::rc::Rc;

use chiplog_core::request::Outcome;
use chiplog_core::{ErrorCode, PartitionId, Refusal};
use rustc_hash::FxHashSet;

use crate::runtime::Env;
use crate::shard::Shard;

/// `work` gets one shard's items, and how many shards are involved. It returns a result for each.
pub(super) async fn scatter<E: Env, Item: Send + 'static, T: Send + 'static>(
    shard: &Shard<E>,
    items: impl IntoIterator<Item = Item, IntoIter: ExactSizeIterator>,
    partition_of: fn(&Item) -> PartitionId,
    work: impl AsyncFnOnce(Rc<Shard<E>>, Vec<Item>, usize) -> Vec<Result<T, Refusal>>
    + Clone
    + Send
    + 'static,
) -> Vec<Outcome<T>> {
    let items = items.into_iter();
    let mut by_owner = BTreeMap::<usize, Vec<Item>>::new();
    let mut owners = Vec::with_capacity(items.len());
    let mut named = FxHashSet::default();
    for item in items {
        let partition = partition_of(&item);
        // Or a short request could ask for one costly thing a great many times.
        let owner = match named.insert(partition) {
            true => shard.locate(partition).map(|(_, owner)| owner),
            false => Err(Refusal::new(ErrorCode::InvalidRequest, "the partition is named twice")),
        };
        if let Ok(owner) = owner {
            by_owner.entry(owner).or_default().push(item);
        }
        owners.push((partition, owner));
        shard.env.yield_if_needed().await;
    }

    let involved = by_owner.len();
    let start = |(owner, items)| {
        let work = work.clone();
        (
            owner,
            shard.node.router.call(owner, async move |owner| work(owner, items, involved).await),
        )
    };
    let mut results = BTreeMap::new();
    for (owner, call) in by_owner.into_iter().map(start).collect::<Vec<_>>() {
        results.insert(owner, call.await.expect("a shard outlives its callers").into_iter());
    }
    let mut next_of = |owner| results.get_mut(&owner).and_then(Iterator::next);
    let outcome = |(partition, owner): (_, Result<usize, Refusal>)| Outcome {
        partition,
        result: owner.and_then(|owner| next_of(owner).expect("a result for each item")),
    };
    owners.into_iter().map(outcome).collect()
}
