use std::collections::VecDeque;

use bytes::Bytes;
use chiplog_core::batch::{BatchError, BatchHeader, Record, Records};
use chiplog_core::{LeaderEpoch, Offset};

/// The batches of one push to one partition, checked and decompressed only as they are read.
pub(super) struct Run {
    /// Each is one or more whole batches.
    unopened: VecDeque<Bytes>,
    open: Option<Records>,
    /// Of the batch that was opened last.
    pub(super) epoch: LeaderEpoch,
    /// Of that batch. Compaction may have removed its last records, or all.
    pub(super) end: Offset,
}

impl Run {
    pub(super) fn new(batches: Vec<Bytes>) -> Self {
        Self { unopened: batches.into(), open: None, epoch: LeaderEpoch::default(), end: Offset(0) }
    }

    /// The next record at or after `position`, since a run begins with a whole batch.
    pub(super) fn next_from(&mut self, position: Offset) -> Result<Option<Record>, BatchError> {
        loop {
            while let Some(record) = self.open.as_mut().and_then(Iterator::next).transpose()? {
                if record.offset >= position {
                    return Ok(Some(record));
                }
            }
            while self.unopened.pop_front_if(|batches| batches.is_empty()).is_some() {}
            let Some(batches) = self.unopened.front_mut() else { return Ok(None) };
            let header = BatchHeader::parse(batches)?;
            header.check_crc(batches)?;
            (self.epoch, self.end) = (header.leader_epoch, header.end_offset());
            self.open = Some(Records::new(&batches.split_to(header.size_bytes))?);
        }
    }
}
