//! The offset of each key's latest record, for as many keys as fit.

use chiplog_core::Offset;
use rustc_hash::{FxBuildHasher, FxHashMap};
use siphasher::sip128::SipHasher24;

/// Two keys with one digest would lose a record. At 128 bits under a secret that is new for each
/// pass, neither chance nor a producer can bring that about.
type Digest = (u64, u64);

/// With the table's own byte.
const BUCKET_BYTES: usize = size_of::<(Digest, Offset)>() + 1;
const MIN_BUCKETS: usize = 8;

pub(super) struct Keys {
    hasher: SipHasher24,
    latest: FxHashMap<Digest, Offset>,
    max_keys: usize,
}

impl Keys {
    /// All memory is taken at once, since growing would stall the shard.
    pub(super) fn new(secret: (u64, u64), memory_bytes: usize, most_records: usize) -> Self {
        // The table has a power of two of buckets, and fills seven eighths of them.
        let buckets = 1 << (memory_bytes / BUCKET_BYTES).max(MIN_BUCKETS).ilog2();
        let max_keys = most_records.min(buckets / 8 * 7);
        let latest = FxHashMap::with_capacity_and_hasher(max_keys, FxBuildHasher);
        Self { hasher: SipHasher24::new_with_keys(secret.0, secret.1), latest, max_keys }
    }

    /// Takes records in order. Returns false, and notes nothing, if the key is one too many.
    pub(super) fn note(&mut self, key: &[u8], offset: Offset) -> bool {
        let digest = self.hasher.hash(key).as_u64();
        if let Some(latest) = self.latest.get_mut(&digest) {
            *latest = offset;
        } else if self.latest.len() < self.max_keys {
            self.latest.insert(digest, offset);
        } else {
            return false;
        }
        true
    }

    pub(super) fn has_later(&self, key: &[u8], offset: Offset) -> bool {
        self.latest.get(&self.hasher.hash(key).as_u64()).is_some_and(|latest| *latest > offset)
    }
}
