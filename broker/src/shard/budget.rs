//! How a shard's memory and the process's descriptors are shared out.

use std::cell::Cell;
use std::rc::Rc;

use chiplog_core::settings::BrokerSettings;
use chiplog_storage::{Options, Slots};

use crate::frontend::Pool;

/// For the segment files of the whole broker. More saves little, since writes come in bulk.
const OPEN_SEGMENT_FILES: u64 = 900;
/// Of records, unless a single batch is larger.
pub(crate) const MAX_REPLY_BYTES: usize = 8 << 20;
const MIN_OPEN_FILES_PER_STORE: usize = 16;

/// For one shard.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Limits {
    connection_bytes: usize,
    max_frame_bytes: usize,
    forwarded_bytes: usize,
    unsent_bytes: usize,
    storage_bytes: usize,
    memory_bytes: usize,
    open_files: usize,
    pub(crate) node_connections: usize,
    /// For the keys of one compaction.
    pub(super) key_bytes: usize,
}

impl Limits {
    pub(crate) fn new(
        settings: &BrokerSettings,
        shard_count: usize,
        shard_memory_bytes: usize,
        open_file_limit: u64,
    ) -> Self {
        // One request of the largest size must fit, and leave some room for others.
        let large_frame_bytes = (settings.max_request_bytes / 8 * 9).max(shard_memory_bytes / 8);
        let rest = shard_memory_bytes.saturating_sub(large_frame_bytes);
        let segment_files =
            OPEN_SEGMENT_FILES.max(shard_count as u64 * 128).min(open_file_limit / 4);
        Self {
            connection_bytes: large_frame_bytes + rest / 8,
            max_frame_bytes: settings.max_request_bytes,
            forwarded_bytes: rest / 16,
            unsent_bytes: rest / 16,
            storage_bytes: rest / 16 * 13,
            memory_bytes: shard_memory_bytes,
            open_files: segment_files as usize / shard_count,
            node_connections: crate::host::connection_limit(settings, open_file_limit),
            key_bytes: (settings.cleaner_memory_bytes as usize / shard_count)
                .min(shard_memory_bytes / 4),
        }
    }

    pub(crate) fn store_options(&self, settings: &BrokerSettings) -> Options {
        let stores = settings.log_dirs.len();
        let open_files = (self.open_files / stores).max(MIN_OPEN_FILES_PER_STORE);
        let replay_bytes = (self.memory_bytes / stores) as u64;
        Options::with_memory(
            self.storage_bytes / stores,
            replay_bytes,
            open_files,
            settings.disk_reserve_bytes,
        )
    }
}

/// What clients may make a shard hold. A connection that must wait for one is not read meanwhile.
pub(crate) struct Budgets {
    /// Frames, open requests and replies.
    pub(crate) connections: Rc<Pool>,
    /// Batches that went to another shard, until it has appended them.
    pub(crate) forwarded: Slots,
    /// One batch at a time is decompressed to be checked, for as long as it stays small.
    pub(crate) inflating_little: Slots,
    /// And one that does not, so that those cannot hold up the others.
    pub(crate) inflating: Slots,
    /// One fetch at a time has its batches decompressed for it.
    pub(crate) unpacking: Slots,
    /// Less than the pool counts, which is what the queues have yet to free.
    pub(crate) unsent_bytes: Cell<usize>,
    max_unsent_bytes: usize,
}

impl Budgets {
    pub(super) fn new(limits: &Limits) -> Self {
        Self {
            connections: Pool::new(limits.connection_bytes, limits.max_frame_bytes),
            forwarded: Slots::new(limits.forwarded_bytes),
            inflating: Slots::new(1),
            inflating_little: Slots::new(1),
            unpacking: Slots::new(1),
            unsent_bytes: Cell::new(0),
            max_unsent_bytes: limits.unsent_bytes,
        }
    }

    /// Reads are then kept small, and clients that have stopped reading are cut off.
    pub(crate) fn too_much_is_unsent(&self) -> bool {
        self.unsent_bytes.get() > self.max_unsent_bytes
    }

    /// How many bytes of records one reply may hold.
    pub(crate) fn reply_bytes(&self, wanted: usize) -> usize {
        wanted.min(if self.too_much_is_unsent() { 16 << 10 } else { MAX_REPLY_BYTES })
    }
}
