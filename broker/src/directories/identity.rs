//! `chiplog.id`: the magic, a version byte, a postcard [`Identity`], and a CRC-32 of all those.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::path::Path;

use chiplog_core::{BrokerId, ClusterId, DirectoryId};
use serde::{Deserialize, Serialize};

use super::durable;
use crate::error::{Error, IoContext};

pub(super) const FILE: &str = "chiplog.id";
pub(super) const TEMPORARY_FILE: &str = "chiplog.id.tmp";
const MAGIC: &[u8] = b"chiplog-id";
const VERSION: u8 = 1;
const MAX_FILE_BYTES: u64 = 4096;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Identity {
    pub id: DirectoryId,
    pub node: BrokerId,
    /// `None` until the cluster has formed.
    pub cluster: Option<ClusterId>,
    /// Its journals have been made, so their absence is a loss.
    pub has_journals: bool,
}

impl Identity {
    pub(super) fn read(directory: &Path) -> Result<Self, Error> {
        let path = directory.join(FILE);
        let mut bytes = Vec::new();
        let file = File::open(&path).doing("open", &path)?;
        file.take(MAX_FILE_BYTES).read_to_end(&mut bytes).doing("read", &path)?;
        Self::decode(&bytes).map_err(|problem| Error::Unreadable { path, offset: 0, problem })
    }

    fn decode(bytes: &[u8]) -> Result<Self, String> {
        let damaged = || "it is damaged: restore it from a copy".to_owned();
        let (content, _) = (bytes.split_last_chunk())
            .filter(|(content, crc)| crc32fast::hash(content) == u32::from_le_bytes(**crc))
            .ok_or_else(damaged)?;
        match content.strip_prefix(MAGIC).and_then(<[u8]>::split_first) {
            Some((&VERSION, body)) => postcard::from_bytes(body).map_err(|_| damaged()),
            Some((version, _)) => Err(format!("format version {version} needs a newer Chiplog")),
            None => Err(damaged()),
        }
    }

    pub(super) fn write(&self, directory: &Path) -> Result<(), Error> {
        let header = [MAGIC, &[VERSION]].concat();
        let mut bytes = postcard::to_extend(self, header).expect("plain data encodes");
        bytes.extend(crc32fast::hash(&bytes).to_le_bytes());

        let (temporary, path) = (directory.join(TEMPORARY_FILE), directory.join(FILE));
        let mut file = File::create(&temporary).doing("create", &temporary)?;
        file.write_all(&bytes).and_then(|()| file.sync_all()).doing("write", &temporary)?;
        fs::rename(&temporary, &path)
            .and_then(|()| durable::sync_parent(&path))
            .doing("replace", &path)
    }
}
