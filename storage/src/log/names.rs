//! What a partition's directory and files are called.

use std::fmt;

use chiplog_core::{Offset, PartitionId, PartitionVersion, Slot};
use serde::{Deserialize, Serialize};

use super::{LogState, Segment};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LogName {
    pub partition: PartitionId,
    pub topic: String,
    /// Decides the log's shard when the number of cores changes.
    pub slot: Slot,
    /// Tells it from the log of an earlier replica on this broker.
    pub joined: PartitionVersion,
}

/// The name of its directory.
impl fmt::Display for LogName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.topic, self.partition.index)
    }
}

/// What becomes of a removed log's directory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Disposal {
    Delete,
    /// Renamed, for an operator to look at.
    SetAside,
}

impl Disposal {
    pub(crate) fn suffix(self) -> &'static str {
        match self {
            Self::Delete => ".deleted",
            Self::SetAside => ".stray",
        }
    }

    /// `unique` keeps it apart from others. The topic is shortened to leave room for that.
    pub(crate) fn directory_name(self, name: &LogName, unique: u64) -> String {
        format!("{:.200}-{}.{unique:016x}{}", name.topic, name.partition.index, self.suffix())
    }
}

impl LogState {
    /// An empty file by this name says whose the directory is. A name is durable after one sync of
    /// the directory, which new segments need anyway.
    pub(crate) fn marker_name(&self) -> String {
        format!("topic.{}.{:016x}", self.name.partition.topic, self.mark)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum FileKind {
    Log,
    Index,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct SegmentFile {
    pub(crate) base: Offset,
    pub(crate) revision: u64,
    pub(crate) kind: FileKind,
}

impl Segment {
    pub(crate) fn log_file(&self) -> SegmentFile {
        SegmentFile { base: self.base, revision: self.revision, kind: FileKind::Log }
    }

    pub(crate) fn index_file(&self) -> SegmentFile {
        self.log_file().index()
    }
}

impl SegmentFile {
    /// Of the same segment.
    pub(crate) fn index(self) -> Self {
        Self { kind: FileKind::Index, ..self }
    }

    pub(crate) fn parse(name: &str) -> Option<Self> {
        let (stem, _) = name.rsplit_once('.')?;
        let (base, revision) = stem.split_once('.').unwrap_or((stem, "0"));
        let (base, revision) = (Offset(base.parse().ok()?), revision.parse().ok()?);
        let log = Self { base, revision, kind: FileKind::Log };
        [log, log.index()].into_iter().find(|file| file.to_string() == name)
    }
}

/// Kafka's tools take the offset from before the first dot, and the kind from after the last.
impl fmt::Display for SegmentFile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let extension = match self.kind {
            FileKind::Log => "log",
            FileKind::Index => "index",
        };
        match self.revision {
            0 => write!(f, "{:020}.{extension}", self.base.0),
            revision => write!(f, "{:020}.{revision}.{extension}", self.base.0),
        }
    }
}
