//! Which journals and manifests a log directory has: a *lane* of one of each for every shard.
//!
//! The file `journal/current` names them. For another number of shards, or another size of
//! journal, every old lane is checkpointed, its logs are dealt out to a whole new set, and only
//! then is `current` replaced. A crash at any step leaves one complete set in force.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use chiplog_core::TopicId;
use rustc_hash::FxHashSet;
use serde::{Deserialize, Serialize};

use crate::disk::{BLOCK, Disk, File, Open, block_start, list_or_empty, sync_dir};
use crate::error::Context;
use crate::frame::{Cursor, Frame, FrameReader, Salt};
use crate::log::{Disposal, LogId, LogState, MAX_STORED_NUMBER};
use crate::manifest::Contents;
use crate::recovery::Recovered;
use crate::{Options, Platform, Priority, Result, Store};

const DIRECTORY: &str = "journal";
const CURRENT: &str = "current";
const CURRENT_TEMPORARY: &str = "current.tmp";
/// An empty file, from before any data is given up until the controller has been told.
const LOSS_MARK: &str = "loss-accepted";
/// Nothing is known before this file has been read, so its salt is no secret.
const CURRENT_SALT: Salt = Salt(0);

/// One shard's files in one log directory. This is a stored format.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Lane {
    #[serde(skip)]
    pub(crate) log_dir: PathBuf,
    #[serde(skip)]
    pub(crate) deleted_topics: Arc<FxHashSet<TopicId>>,
    set: u64,
    shard: u32,
    pub(crate) journal_bytes: u64,
    pub(crate) journal_salt: Salt,
    pub(crate) manifest_salt: Salt,
}

impl Lane {
    pub(crate) fn directory(&self) -> PathBuf {
        self.log_dir.join(DIRECTORY)
    }

    pub(crate) fn journal_path(&self) -> PathBuf {
        self.directory().join(format!("{}-{}.journal", self.set, self.shard))
    }

    pub(crate) fn manifest_path(&self) -> PathBuf {
        self.journal_path().with_extension("manifest")
    }
}

#[derive(Clone, Copy, Debug)]
pub struct LayoutRequest<'a> {
    pub shard_count: usize,
    pub journal_bytes: u64,
    /// A broker has run here, so a missing layout is a loss and not a first start.
    pub used_before: bool,
    /// Go on from what precedes any damage. Everything after it is lost.
    pub accept_data_loss: bool,
    /// Their logs are dropped unwritten: a new topic may have their directories' names by now.
    pub deleted_topics: &'a [TopicId],
}

/// Gives a log directory a lane for each shard. Runs once, before any of its stores opens.
pub async fn prepare<P: Platform>(
    platform: &P,
    log_dir: &Path,
    request: LayoutRequest<'_>,
    options: Options,
) -> Result<Vec<Lane>> {
    // A ring wraps at the end of a block.
    let request = LayoutRequest { journal_bytes: block_start(request.journal_bytes), ..request };
    let disk = platform.disk();
    let directory = log_dir.join(DIRECTORY);
    disk.create_dir(&directory).await.doing("create", &directory)?;
    // After a crash of the process alone, what is visible may not be durable yet.
    sync_dir(disk, log_dir).await?;
    sync_dir(disk, &directory).await?;

    if request.accept_data_loss {
        set_loss_mark(disk, &directory).await?;
    }
    let names = list_or_empty(disk, &directory).await?;
    let mut lanes = Vec::new();
    if request.used_before
        || names.iter().any(|name| name != CURRENT_TEMPORARY && name != LOSS_MARK)
    {
        lanes = read_lanes(disk, log_dir).await?;
        let deleted_topics: Arc<FxHashSet<_>> =
            Arc::new(request.deleted_topics.iter().copied().collect());
        lanes.iter_mut().for_each(|lane| lane.deleted_topics = deleted_topics.clone());
    } else {
        // From here on, a missing `current` is always a loss.
        write_current(disk, &directory, &[]).await?;
    }
    remove_leftovers(disk, log_dir, &lanes).await?;

    let mut outdated = lanes.len() != request.shard_count
        || lanes.iter().any(|lane| lane.journal_bytes != request.journal_bytes);
    if request.accept_data_loss {
        for lane in &lanes {
            outdated |= Recovered::read(disk, lane).await?.damage.is_some();
        }
    }
    if outdated {
        lanes = replace_lanes(platform, log_dir, &lanes, request, options).await?;
        remove_leftovers(disk, log_dir, &lanes).await?;
    }
    resume_deletions(platform, log_dir).await?;
    Ok(lanes)
}

pub(crate) async fn set_loss_mark(disk: &impl Disk, directory: &Path) -> Result<()> {
    File::open(disk, directory.join(LOSS_MARK), Open::Create).await?.sync().await?;
    sync_dir(disk, directory).await
}

/// Whether a start has been allowed to give up data here, since the last [`clear_loss_mark`].
pub async fn has_loss_mark(disk: &impl Disk, log_dir: &Path) -> Result<bool> {
    Ok(list_or_empty(disk, &log_dir.join(DIRECTORY)).await?.iter().any(|name| name == LOSS_MARK))
}

pub async fn clear_loss_mark(disk: &impl Disk, log_dir: &Path) -> Result<()> {
    if has_loss_mark(disk, log_dir).await? {
        let directory = log_dir.join(DIRECTORY);
        disk.remove_file(&directory.join(LOSS_MARK)).await.doing("clean", &directory)?;
        sync_dir(disk, &directory).await?;
    }
    Ok(())
}

pub(crate) async fn read_lanes<D: Disk>(disk: &D, log_dir: &Path) -> Result<Vec<Lane>> {
    let path = log_dir.join(DIRECTORY).join(CURRENT);
    let file = crate::recovery::open_required(disk, path).await?;
    let mut reader = FrameReader::new(&file, CURRENT_SALT);
    let lanes: Option<Vec<Lane>> = reader.next_value().await?;
    let lanes = lanes.ok_or_else(|| reader.damage(0, "it fails its checksum"))?;
    let is_sound = |lane: &Lane| {
        (BLOCK..=MAX_STORED_NUMBER).contains(&lane.journal_bytes)
            && lane.journal_bytes.is_multiple_of(BLOCK)
            && lane.set <= MAX_STORED_NUMBER
    };
    if !lanes.iter().all(is_sound) {
        return Err(reader.damage(0, "it names a journal that cannot exist"));
    }
    Ok(lanes.into_iter().map(|lane| Lane { log_dir: log_dir.to_owned(), ..lane }).collect())
}

async fn replace_lanes<P: Platform>(
    platform: &P,
    log_dir: &Path,
    old_lanes: &[Lane],
    request: LayoutRequest<'_>,
    options: Options,
) -> Result<Vec<Lane>> {
    let disk = platform.disk();
    let mut dealt: Vec<Contents> = (0..request.shard_count).map(|_| Contents::default()).collect();
    let mut clean = true;
    for lane in old_lanes {
        let recovered = Recovered::read(disk, lane).await?;
        clean &= recovered.was_clean() && recovered.damage.is_none();
        for log in drain(platform, lane, recovered, request, options).await? {
            let contents = &mut dealt[log.name.slot.shard(request.shard_count)];
            let id = contents.mark.next_log;
            contents.logs.insert(id, log.encode());
            contents.mark.next_log = LogId(id.0 + 1);
        }
    }

    let mut lanes = Vec::new();
    for (shard, mut contents) in (0..).zip(dealt) {
        let lane = Lane {
            log_dir: log_dir.to_owned(),
            deleted_topics: Arc::default(),
            set: old_lanes.first().map_or(1, |old| old.set + 1),
            shard,
            journal_bytes: request.journal_bytes,
            journal_salt: Salt(platform.random()),
            manifest_salt: Salt(platform.random()),
        };
        let journal = File::open(disk, lane.journal_path(), Open::Create).await?;
        journal.allocate(lane.journal_bytes).await?;
        journal.sync().await?;
        contents.mark.clean = clean;
        contents.write(platform, lane.manifest_path(), lane.manifest_salt).await?;
        lanes.push(lane);
    }
    let directory = log_dir.join(DIRECTORY);
    sync_dir(disk, &directory).await?;
    write_current(disk, &directory, &lanes).await?;
    Ok(lanes)
}

/// A lane's logs, in a state that needs no journal.
async fn drain<P: Platform>(
    platform: &P,
    lane: &Lane,
    mut recovered: Recovered,
    request: LayoutRequest<'_>,
    options: Options,
) -> Result<Vec<LogState>> {
    match recovered.damage.take() {
        Some(damage) if request.accept_data_loss => {
            tracing::error!("{damage}; going on without whatever was written from there on");
            // Their bytes in memory go into the new manifest as they are.
            Ok(recovered.logs.into_values().collect())
        }
        Some(damage) => Err(damage),
        None => Store::resume(platform.clone(), lane, options, recovered).await?.into_logs().await,
    }
}

async fn write_current<D: Disk>(disk: &D, directory: &Path, lanes: &[Lane]) -> Result<()> {
    let (bytes, _) = Frame::holding(&lanes).seal(CURRENT_SALT, Cursor::default(), 0);
    let file = File::open(disk, directory.join(CURRENT_TEMPORARY), Open::Create).await?;
    file.write(0, &[&bytes]).await?;
    file.sync().await?;
    let path = directory.join(CURRENT);
    disk.rename(&file.path, &path).await.doing("replace", &path)?;
    sync_dir(disk, directory).await
}

/// Removes other sets of lanes.
async fn remove_leftovers<D: Disk>(disk: &D, log_dir: &Path, lanes: &[Lane]) -> Result<()> {
    let directory = log_dir.join(DIRECTORY);
    for name in list_or_empty(disk, &directory).await? {
        let path = directory.join(&name);
        let ours = [".journal", ".manifest", ".tmp"].iter().any(|suffix| name.ends_with(suffix));
        if ours && !lanes.iter().any(|l| path == l.journal_path() || path == l.manifest_path()) {
            disk.remove_file(&path).await.doing("remove", &path)?;
        }
    }
    Ok(())
}

/// Removes, in the background, the directories of deleted partitions that a stop left behind.
async fn resume_deletions<P: Platform>(platform: &P, log_dir: &Path) -> Result<()> {
    let names = list_or_empty(platform.disk(), log_dir).await?;
    let deleted = names.iter().filter(|name| name.ends_with(Disposal::Delete.suffix()));
    let (paths, own): (Vec<_>, _) =
        (deleted.map(|name| log_dir.join(name)).collect(), platform.clone());
    platform.spawn(Priority::Background, async move {
        for path in paths {
            remove_deleted(own.disk(), &path).await;
        }
    });
    Ok(())
}

pub(crate) async fn remove_deleted(disk: &impl Disk, path: &Path) {
    if let Err(error) = disk.remove_dir_all(path).await {
        tracing::warn!("cannot remove {path:?} before the next start: {error}");
    }
}
