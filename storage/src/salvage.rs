//! Goes on from what precedes the damage in one shard's journal or manifest.

use crate::disk::{Disk, File, Open, sync_dir};
use crate::error::Context;
use crate::layout::set_loss_mark;
use crate::manifest::Contents;
use crate::recovery::Recovered;
use crate::{Lane, Platform, Result};

/// Whatever was written from the damage on is lost, so call it only if other brokers have that.
/// After a crash the lane is damaged still, or holds no more than it would have: the loss mark is
/// durable before anything changes.
pub async fn salvage<P: Platform>(platform: &P, lane: &Lane) -> Result<()> {
    let (disk, directory) = (platform.disk(), lane.directory());
    set_loss_mark(disk, &directory).await?;
    let recovered = Recovered::read(disk, lane).await?;
    let mut contents = Contents::default();
    // Their bytes in memory go into the new manifest as they are.
    contents.logs.extend(recovered.logs.iter().map(|(id, log)| (*id, log.encode())));
    contents.mark.next_log = recovered.next_log;

    let (path, temporary) = (lane.manifest_path(), lane.manifest_path().with_extension("tmp"));
    contents.write(platform, temporary.clone(), lane.manifest_salt).await?;
    disk.rename(&temporary, &path).await.doing("replace", &path)?;
    sync_dir(disk, &directory).await?;

    let journal = File::open(disk, lane.journal_path(), Open::Create).await?;
    journal.set_length(0).await?;
    journal.sync().await?;
    journal.allocate(lane.journal_bytes).await?;
    journal.sync().await?;
    sync_dir(disk, &directory).await
}
