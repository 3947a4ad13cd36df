//! What a journal frame holds. This is a stored format: add variants at the end, and change none.

use bytes::Bytes;
use chiplog_core::batch::is_marker;
use chiplog_core::replica::ProducerTable;
use chiplog_core::{Offset, Timestamp};
use serde::{Deserialize, Serialize};

use crate::log::{Compacted, Disposal, LogId, LogName, LogState, Point, Segment};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Entry {
    pub(crate) log: LogId,
    /// The log's version after this change. Recovery skips what a checkpoint already covers.
    pub(crate) version: u64,
    pub(crate) change: Change,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Change {
    Create {
        name: LogName,
        mark: u64,
    },
    Append {
        stamp: Stamp,
        batch: Bytes,
    },
    /// Stands for a run of appends, a version each, that are already synced in their segment,
    /// but for the `partial_block` at its end.
    Placed {
        stamp: Stamp,
        headers: Bytes,
        partial_block: Bytes,
    },
    Roll,
    Trim {
        start: Offset,
    },
    Truncate(Box<Cut>),
    /// Drops everything, and goes on from `offset`.
    Restart {
        offset: Offset,
        producers: Box<ProducerTable>,
    },
    Remove(Disposal),
    /// `segment`, whose files are synced, takes the place of those from its base to `end`.
    Rewrite {
        segment: Box<Segment>,
        end: Offset,
        relies_on: Offset,
    },
    /// A pass of compaction is over.
    Compacted(Box<Compacted>),
    /// Makes room for a copy of another store's log.
    CreateCopy {
        name: LogName,
        mark: u64,
    },
    /// That log, whose files are synced here.
    Copied(Box<LogState>),
    /// The original is gone.
    Arrived,
}

/// What rides along with an append.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Stamp {
    pub(crate) now: Timestamp,
    pub(crate) high_watermark: Offset,
}

/// All that a truncation had to read from the segment, which may be overwritten before a replay.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Cut {
    /// The log's new end.
    pub(crate) at: Point,
    pub(crate) partial_block: Bytes,
    pub(crate) index: Vec<Point>,
}

impl Change {
    /// Its batch, if that may go straight to its segment. Recovery needs all of a marker.
    pub(crate) fn may_bypass(&self) -> Option<&Bytes> {
        match self {
            Self::Append { batch, .. } if !is_marker(batch) => Some(batch),
            _ => None,
        }
    }

    /// A copy goes on from its original's version, which its segments' revisions are below.
    pub(crate) fn version_after(&self, version: u64) -> u64 {
        match self {
            Self::Copied(whole) => version.max(whole.version) + 1,
            _ => version + 1,
        }
    }

    /// About how much of the journal it takes.
    pub(crate) fn size_bytes(&self) -> usize {
        const ENVELOPE_BYTES: usize = 32;

        ENVELOPE_BYTES
            + match self {
                Self::Append { batch, .. } => batch.len(),
                Self::Restart { producers, .. } => producers.size_bytes(),
                Self::Copied(whole) => whole.encode().len(),
                _ => 0,
            }
    }
}
