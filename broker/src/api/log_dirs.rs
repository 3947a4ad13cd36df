//! What this broker's log directories hold, and moves between them.

use std::path::{PathBuf, absolute};

use chiplog_core::request::Placement;
use chiplog_core::{ErrorCode, PartitionId, Refusal, quoted};
use chiplog_storage::disk::{Capacity, Disk};

use crate::runtime::Env;
use crate::shard::{LogSize, Shard};

pub(crate) struct LogDir {
    pub(crate) path: PathBuf,
    /// With the size of each replica, in order. `None` if the directory is offline on any shard.
    pub(crate) contents: Option<(Capacity, Vec<LogSize>)>,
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

pub(super) async fn place<E: Env>(
    shard: &Shard<E>,
    id: PartitionId,
    log_dir: Option<String>,
) -> Result<Placement, Refusal> {
    let dirs = &shard.node.settings.log_dirs;
    let find = |wanted: String| {
        let place = dirs.iter().position(|dir| absolute(dir).ok() == absolute(&wanted).ok());
        let message =
            || format!("{} is not one of the broker's log.dirs: {dirs:?}", quoted(&wanted));
        place.ok_or_else(|| Refusal::new(ErrorCode::LogDirNotFound, message()))
    };
    let (wanted, (_, owner)) = (log_dir.map(find).transpose()?, shard.locate(id)?);
    let call = shard.node.router.call(owner, async move |owner| owner.place(id, wanted));
    call.await.expect("a shard outlives its callers")
}
