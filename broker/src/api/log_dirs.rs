//! What this broker's log directories hold.

use std::path::PathBuf;

use chiplog_core::PartitionId;
use chiplog_storage::disk::{Capacity, Disk};

use crate::runtime::Env;
use crate::shard::Shard;

pub(crate) struct LogDir {
    pub(crate) path: PathBuf,
    /// With the size of each replica, in order. `None` if the directory is offline on any shard.
    pub(crate) contents: Option<(Capacity, Vec<(PartitionId, u64)>)>,
}

pub(crate) async fn log_dirs<E: Env>(shard: &Shard<E>) -> Vec<LogDir> {
    let mut by_shard = shard.node.router.call_all(async |shard| shard.log_sizes()).await;
    let mut dirs = Vec::new();
    for (place, path) in shard.node.settings.log_dirs.iter().enumerate() {
        let sizes: Option<Vec<_>> = by_shard.iter_mut().map(|dirs| dirs[place].take()).collect();
        let mut contents = None;
        if let Some(mut sizes) = sizes.map(|sizes| sizes.concat()) {
            sizes.sort_unstable();
            contents = shard.env.disk().capacity(path).await.ok().zip(Some(sizes));
        }
        dirs.push(LogDir { path: path.clone(), contents });
    }
    dirs
}
