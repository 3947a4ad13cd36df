//! The manifest: a file of checkpoints, each with only the logs that changed since their last.
//! When most of it is outdated, it is folded into a new file.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use bytes::Bytes;
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use crate::disk::{BLOCK, Disk, File, Open, sync_dir};
use crate::error::Context;
use crate::frame::{Cursor, Frame, FrameReader, Salt};
use crate::log::{LogId, MAX_STORED_NUMBER};
use crate::{Platform, Result};

const FOLD_ABOVE_BYTES: u64 = if cfg!(test) { 32 << 10 } else { 8 << 20 };
const FOLDED_FRAME_BYTES: usize = 256 << 10;
const WRITE_BYTES: usize = 64 << 10;

/// What a checkpoint says about the store as a whole. This is a stored format.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Mark {
    /// Recovery replays the journal from here.
    pub(crate) replay_from: Cursor,
    /// A journal that ends before this position has lost something.
    pub(crate) durable_position: u64,
    pub(crate) next_log: LogId,
    /// The store closed in good order.
    pub(crate) clean: bool,
}

/// This is a stored format.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Checkpoint {
    /// Each log's encoded state, or `None` for one that is gone.
    pub(crate) logs: Vec<(LogId, Option<Bytes>)>,
    pub(crate) mark: Mark,
}

/// All the checkpoints of a manifest, added up.
#[derive(Default)]
pub(crate) struct Contents {
    pub(crate) logs: BTreeMap<LogId, Bytes>,
    pub(crate) mark: Mark,
    end: Cursor,
}

impl Contents {
    /// On an error, `self` holds all that came before the damage.
    pub(crate) async fn read<D: Disk>(&mut self, file: &File<D>, salt: Salt) -> Result<()> {
        let mut reader = FrameReader::new(file, salt);
        while let Some(checkpoint) = reader.next_value::<Checkpoint>().await? {
            let replay_from = checkpoint.mark.replay_from.position;
            if !replay_from.is_multiple_of(BLOCK) || replay_from > MAX_STORED_NUMBER {
                return Err(reader.damage(self.end.position, "it names no place in the journal"));
            }
            for (id, state) in checkpoint.logs {
                match state {
                    Some(state) => self.logs.insert(id, state),
                    None => self.logs.remove(&id),
                };
            }
            (self.mark, self.end) = (checkpoint.mark, reader.cursor);
        }
        if self.end == Cursor::default() {
            return Err(reader.damage(0, "its first checkpoint is unreadable"));
        }
        reader.check_nothing_follows().await
    }

    /// Writes and syncs a whole manifest. Its name is not yet durable.
    pub(crate) async fn write<P: Platform>(
        &mut self,
        platform: &P,
        path: PathBuf,
        salt: Salt,
    ) -> Result<File<P::Disk>> {
        let file = File::open(platform.disk(), path, Open::Create).await?;
        file.set_length(0).await?;
        self.end = Cursor::default();
        let mut states = self.logs.iter();
        loop {
            let (mut logs, mut size_bytes) = (Vec::new(), 0);
            while size_bytes < FOLDED_FRAME_BYTES
                && let Some((id, state)) = states.next()
            {
                size_bytes += state.len();
                logs.push((*id, Some(state.clone())));
            }
            // The last frame is always an empty one: were it to rot, it would pass for torn.
            let last = logs.is_empty();
            let frame = Frame::holding(&Checkpoint { logs, mark: self.mark });
            self.end = write_frame(platform, &file, salt, self.end, frame).await?;
            if last {
                return file.sync().await.map(|()| file);
            }
        }
    }
}

async fn write_frame<P: Platform>(
    platform: &P,
    file: &File<P::Disk>,
    salt: Salt,
    at: Cursor,
    frame: Frame,
) -> Result<Cursor> {
    let (bytes, next) = frame.seal(salt, at, platform.random());
    file.write_in_pieces(at.position, [&bytes[..]], WRITE_BYTES).await.map(|()| next)
}

pub(crate) struct Manifest<P: Platform> {
    platform: P,
    file: File<P::Disk>,
    salt: Salt,
    end: Cursor,
    state_bytes: FxHashMap<LogId, u64>,
    live_bytes: u64,
    /// A fold has renamed the file, and the directory has not been synced since.
    name_unsynced: bool,
}

impl<P: Platform> Manifest<P> {
    pub(crate) fn new(platform: P, file: File<P::Disk>, salt: Salt, contents: &Contents) -> Self {
        let sizes = contents.logs.iter().map(|(id, state)| (*id, state.len() as u64));
        let state_bytes: FxHashMap<_, _> = sizes.collect();
        let live_bytes = state_bytes.values().sum();
        let end = contents.end;
        Self { platform, file, salt, end, state_bytes, live_bytes, name_unsynced: false }
    }

    /// Returns once the checkpoint is durable.
    pub(crate) async fn append(&mut self, checkpoint: &Checkpoint) -> Result<()> {
        if self.name_unsynced {
            sync_dir(self.platform.disk(), self.directory()).await?;
            self.name_unsynced = false;
        }
        let frame = Frame::holding(checkpoint);
        let next = write_frame(&self.platform, &self.file, self.salt, self.end, frame).await?;
        self.file.sync().await?;
        self.end = next;
        for (id, state) in &checkpoint.logs {
            self.live_bytes -= self.state_bytes.remove(id).unwrap_or(0);
            if let Some(state) = state {
                self.live_bytes += state.len() as u64;
                self.state_bytes.insert(*id, state.len() as u64);
            }
        }
        Ok(())
    }

    pub(crate) async fn fold_if_outdated(&mut self) -> Result<()> {
        if self.end.position < FOLD_ABOVE_BYTES + 4 * self.live_bytes {
            return Ok(());
        }
        let mut contents = Contents::default();
        contents.read(&self.file, self.salt).await?;
        let path = self.file.path.clone();
        if contents.end != self.end {
            let what = "a checkpoint that was synced is unreadable";
            return Err(crate::Error::damaged(&path, contents.end.position, what));
        }
        let temporary = path.with_extension("tmp");
        let mut file = match contents.write(&self.platform, temporary.clone(), self.salt).await {
            Ok(file) => file,
            // Folding can wait, and half a file would only take the room that is left.
            Err(error) if error.is_passing() => {
                let _ = self.platform.disk().remove_file(&temporary).await;
                return Ok(());
            }
            Err(error) => return Err(error),
        };
        self.platform.disk().rename(&temporary, &path).await.doing("replace", &path)?;
        file.path = path;
        (self.file, self.end, self.name_unsynced) = (file, contents.end, true);
        Ok(())
    }

    fn directory(&self) -> &Path {
        self.file.path.parent().expect("a manifest is in a directory")
    }
}
