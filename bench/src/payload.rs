//! What a record holds, and where it goes.

use std::sync::Arc;

use rand::RngCore;

use crate::Spread;
use crate::run::Run;

pub(crate) const STAMP_BYTES: usize = 28;
/// More than a batch, so that no codec finds a repeat.
const NOISE_BYTES: usize = 2 << 20;
/// About what a batch adds to each record, and to all of them.
const RECORD_OVERHEAD_BYTES: usize = 12;
const BATCH_OVERHEAD_BYTES: usize = 128;

/// The front of every value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Stamp {
    pub(crate) run: u64,
    pub(crate) producer: u32,
    pub(crate) sequence: u64,
    /// On the monotonic clock, since the run began.
    pub(crate) due_ns: u64,
}

impl Stamp {
    fn write(self, value: &mut [u8]) {
        value[..8].copy_from_slice(&self.run.to_le_bytes());
        value[8..12].copy_from_slice(&self.producer.to_le_bytes());
        value[12..20].copy_from_slice(&self.sequence.to_le_bytes());
        value[20..28].copy_from_slice(&self.due_ns.to_le_bytes());
    }

    pub(crate) fn read(value: &[u8]) -> Option<Self> {
        let (run, rest) = value.split_first_chunk()?;
        let (producer, rest) = rest.split_first_chunk()?;
        let (sequence, rest) = rest.split_first_chunk()?;
        Some(Self {
            run: u64::from_le_bytes(*run),
            producer: u32::from_le_bytes(*producer),
            sequence: u64::from_le_bytes(*sequence),
            due_ns: u64::from_le_bytes(*rest.first_chunk()?),
        })
    }
}

/// Bytes that do not compress, made once for all producers.
pub(crate) fn noise(record_bytes: usize) -> Arc<[u8]> {
    let mut noise = vec![0; NOISE_BYTES + record_bytes];
    rand::rng().fill_bytes(&mut noise);
    noise.into()
}

pub(crate) enum Destination {
    Partition(u32),
    /// With the place of its topic.
    Key(usize, [u8; 8]),
}

/// Makes one producer's records.
pub(crate) struct Payloads {
    noise: Arc<[u8]>,
    value: Vec<u8>,
    topics: u64,
    partitions: u64,
    /// How many records go to a partition before the next has its turn, unless keys decide.
    stay: Option<u64>,
    first_partition: u64,
}

impl Payloads {
    pub(crate) fn new(run: &Run, producer: usize) -> Self {
        let work = &run.workload;
        let per_batch = work.batch_bytes.saturating_sub(BATCH_OVERHEAD_BYTES)
            / (work.record_bytes + RECORD_OVERHEAD_BYTES);
        let stay = match work.spread() {
            Spread::Record => Some(1),
            Spread::Batch => Some(per_batch.max(1) as u64),
            Spread::Key => None,
        };
        let (topics, partitions) = (work.topics as u64, u64::from(run.topics.partitions()));
        let first_partition = producer as u64 * partitions / work.producers as u64;
        let (noise, value) = (run.noise.clone(), vec![0; work.record_bytes]);
        Self { noise, value, topics, partitions, stay, first_partition }
    }

    pub(crate) fn make(&mut self, stamp: Stamp) -> (&[u8], Destination) {
        let size = self.value.len();
        let start = (stamp.sequence as usize).wrapping_mul(size) % NOISE_BYTES;
        self.value.copy_from_slice(&self.noise[start..start + size]);
        stamp.write(&mut self.value);
        let destination = match self.stay {
            Some(stay) => {
                let turn = self.first_partition + stamp.sequence / stay;
                Destination::Partition((turn % self.partitions) as u32)
            }
            None => {
                let key = u64::from(stamp.producer) << 48 | stamp.sequence;
                Destination::Key((key % self.topics) as usize, key.to_le_bytes())
            }
        };
        (&self.value, destination)
    }
}
