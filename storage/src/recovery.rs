//! Rebuilds a store's logs from its manifest and journal.
//!
//! Recovery reads no segment and writes nothing. Replayed appends go back into memory, exactly
//! where they were before the crash, and reach their segments by the ordinary checkpoints. So it
//! takes as long for a terabyte as for nothing, it works on a full disk, it may be cut short at
//! any point, and a byte that a later truncation removed is never written again.

use std::collections::btree_map::Entry::{Occupied, Vacant};
use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use crate::disk::{Disk, File, Open};
use crate::frame::{Cursor, FrameReader};
use crate::journal::{Change, Entry};
use crate::log::{Disposal, LogId, LogState, SegmentFile};
use crate::manifest::Contents;
use crate::{Error, Lane, Result};

pub(crate) struct Recovered {
    pub(crate) manifest: Contents,
    pub(crate) logs: BTreeMap<LogId, LogState>,
    /// The logs that the journal changed, each with the place of its first change, in that order.
    pub(crate) changed: Vec<(LogId, Cursor)>,
    /// The files that compaction has replaced since the manifest, each with the version that did.
    pub(crate) replaced: Vec<(LogId, Vec<SegmentFile>, u64)>,
    pub(crate) next_log: LogId,
    pub(crate) head: Cursor,
    /// If set, the rest is only what came before the damage.
    pub(crate) damage: Option<Error>,
}

impl Recovered {
    pub(crate) async fn read<D: Disk>(disk: &D, lane: &Lane) -> Result<Self> {
        let mut manifest = Contents::default();
        let read_manifest = async {
            let file = open_required(disk, lane.manifest_path()).await?;
            manifest.read(&file, lane.manifest_salt).await
        };
        let mut damage = only_damage(read_manifest.await)?;

        let mut logs = BTreeMap::new();
        manifest.logs.retain(|id, state| match decode_state(state) {
            Ok(state) => logs.insert(*id, state).is_none(),
            Err(why) => {
                damage.get_or_insert_with(|| Error::damaged(&lane.manifest_path(), 0, why));
                false
            }
        });
        let (next_log, head) = (manifest.mark.next_log, manifest.mark.replay_from);
        let mut recovered = Self {
            manifest,
            logs,
            changed: Vec::new(),
            replaced: Vec::new(),
            next_log,
            head,
            damage,
        };
        let journal_damage = only_damage(recovered.replay(disk, lane).await)?;
        recovered.damage = recovered.damage.or(journal_damage);
        for log in recovered.logs.values_mut() {
            log.is_set_back |= recovered.damage.is_some();
            if log.disposal.is_none() && lane.deleted_topics.contains(&log.name.partition.topic) {
                let removal = Change::Remove(Disposal::Delete);
                log.apply(log.version + 1, &removal).expect("any log can be removed");
            }
        }
        Ok(recovered)
    }

    /// Whether the store was closed in good order, and has not been open since.
    pub(crate) fn was_clean(&self) -> bool {
        self.manifest.mark.clean && self.head == self.manifest.mark.replay_from
    }

    async fn replay<D: Disk>(&mut self, disk: &D, lane: &Lane) -> Result<()> {
        let file = open_required(disk, lane.journal_path()).await?;
        let mut reader =
            FrameReader::in_ring(&file, lane.journal_salt, lane.journal_bytes, self.head);
        let mut seen = BTreeSet::new();
        while let Some(content) = reader.next().await? {
            let at = self.head;
            let mut rest = &content[..];
            while !rest.is_empty() {
                let entry: Entry;
                (entry, rest) = postcard::take_from_bytes(rest)
                    .map_err(|error| reader.damage(at.position, error))?;
                let changed = self.apply(&entry).map_err(|why| reader.damage(at.position, why))?;
                if changed && seen.insert(entry.log) {
                    self.changed.push((entry.log, at));
                }
            }
            self.head = reader.cursor;
        }
        if self.head.position < self.manifest.mark.durable_position {
            return Err(reader.damage(self.head.position, "a frame that was synced is unreadable"));
        }
        let is_torn = reader.is_next_begun().await?;
        reader.check_nothing_follows().await?;
        if is_torn {
            tracing::debug!("{:?} ends in a torn write", file.path);
        }
        reader.check_ring_is_whole().await
    }

    fn apply(&mut self, entry: &Entry) -> std::result::Result<bool, &'static str> {
        let log = match (self.logs.entry(entry.log), &entry.change) {
            (Occupied(log), _) => log.into_mut(),
            (Vacant(place), Change::Create { name, mark } | Change::CreateCopy { name, mark }) => {
                let log = LogState::new(name.clone(), *mark);
                log.check()?;
                let next_log =
                    entry.log.0.checked_add(1).ok_or("a partition's id is out of range")?;
                self.next_log = self.next_log.max(LogId(next_log));
                place.insert(log)
            }
            // Removed since.
            (Vacant(_), _) if entry.log < self.manifest.mark.next_log => return Ok(false),
            (Vacant(_), _) => return Err("it changes a partition that was never created"),
        };
        if entry.version <= log.version {
            return Ok(false);
        }
        log.check_change(entry.version, &entry.change)?;
        if let Change::Rewrite { segment, end, .. } = &entry.change
            && segment.base < *end
        {
            self.replaced.extend(
                log.files_of(segment.base..*end).map(|files| (entry.log, files, entry.version)),
            );
        }
        log.apply(entry.version, &entry.change).map(|()| true)
    }
}

fn decode_state(bytes: &[u8]) -> std::result::Result<LogState, String> {
    let state: LogState = postcard::from_bytes(bytes).map_err(|error| error.to_string())?;
    state.check()?;
    Ok(state)
}

pub(crate) async fn open_required<D: Disk>(disk: &D, path: PathBuf) -> Result<File<D>> {
    match File::open(disk, path.clone(), Open::ReadOnly).await {
        Err(error) if error.is_not_found() => Err(Error::damaged(&path, 0, "the file is missing")),
        opened => opened,
    }
}

fn only_damage(result: Result<()>) -> Result<Option<Error>> {
    match result {
        Ok(()) => Ok(None),
        Err(damage @ Error::Damaged { .. }) => Ok(Some(damage)),
        Err(other) => Err(other),
    }
}
