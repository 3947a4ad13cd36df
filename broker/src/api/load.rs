//! What this broker has done since it started, summed over its shards.

use std::collections::BTreeMap;

use chiplog_core::request::{Load, LogDirUse, Window};

use super::{LogDir, log_dirs};
use crate::runtime::Env;
use crate::shard::Shard;

pub(super) async fn describe<E: Env>(shard: &Shard<E>) -> Load {
    let (mut total, mut refusals, mut windows) =
        (Load::default(), BTreeMap::new(), BTreeMap::new());
    for load in shard.node.router.call_all(async |shard| shard.load()).await {
        total.shards.extend(load.shards);
        total.commit_lag.add(&load.commit_lag);
        total.sync_time.add(&load.sync_time);
        total.isr_shrinks += load.isr_shrinks;
        total.isr_expands += load.isr_expands;
        for (code, count) in load.refusals {
            refusals.entry(code as i16).or_insert((code, 0)).1 += count;
        }
        for window in load.windows {
            let all =
                windows.entry(window.follower).or_insert(Window { pipeline_count: 0, ..window });
            all.pipeline_count += window.pipeline_count;
            all.least_credit_bytes = all.least_credit_bytes.min(window.least_credit_bytes);
        }
    }
    let usage = |LogDir { path, contents }| {
        let sizes = contents.map(|(capacity, _)| (capacity.used_bytes, capacity.free_bytes));
        let (used_bytes, free_bytes) = sizes.unwrap_or_default();
        LogDirUse {
            path: path.to_string_lossy().into(),
            is_online: sizes.is_some(),
            used_bytes,
            free_bytes,
        }
    };
    Load {
        refusals: refusals.into_values().collect(),
        windows: windows.into_values().collect(),
        log_dirs: log_dirs(shard).await.into_iter().map(usage).collect(),
        ..total
    }
}
