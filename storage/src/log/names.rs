//! What a partition's directory and files are called.

use std::fmt;

use chiplog_core::{Offset, PartitionId, Slot};
use serde::{Deserialize, Serialize};

use super::LogState;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LogName {
    pub partition: PartitionId,
    pub topic: String,
    /// Decides the log's shard when the number of cores changes.
    pub slot: Slot,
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
    pub(crate) kind: FileKind,
}

impl SegmentFile {
    pub(crate) fn log(base: Offset) -> Self {
        Self { base, kind: FileKind::Log }
    }

    pub(crate) fn index(base: Offset) -> Self {
        Self { base, kind: FileKind::Index }
    }

    pub(crate) fn parse(name: &str) -> Option<Self> {
        let base = Offset(name.split_once('.')?.0.parse().ok()?);
        [Self::log(base), Self::index(base)].into_iter().find(|file| file.to_string() == name)
    }
}

impl fmt::Display for SegmentFile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let extension = match self.kind {
            FileKind::Log => "log",
            FileKind::Index => "index",
        };
        write!(f, "{:020}.{extension}", self.base.0)
    }
}
