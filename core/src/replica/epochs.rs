use serde::{Deserialize, Serialize};

use crate::{LeaderEpoch, Offset};

/// Where each leader epoch begins in a log. Epochs and offsets both rise.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct EpochTable {
    starts: Vec<(LeaderEpoch, Offset)>,
}

impl EpochTable {
    pub fn latest(&self) -> Option<LeaderEpoch> {
        self.starts.last().map(|(epoch, _)| *epoch)
    }

    /// The epoch in which the record at `offset` was written.
    pub fn epoch_at(&self, offset: Offset) -> Option<LeaderEpoch> {
        let begun = self.starts.partition_point(|(_, start)| *start <= offset);
        Some(self.starts[begun.checked_sub(1)?].0)
    }

    /// The latest epoch up to `epoch`, or else `epoch` itself, and where the next one begins.
    pub fn end_of(&self, epoch: LeaderEpoch, log_end: Offset) -> (LeaderEpoch, Offset) {
        let (earlier, later) =
            self.starts.split_at(self.starts.partition_point(|(e, _)| *e <= epoch));
        (earlier.last().map_or(epoch, |(e, _)| *e), later.first().map_or(log_end, |(_, at)| *at))
    }

    pub fn observe(&mut self, epoch: LeaderEpoch, base_offset: Offset) {
        if self.latest() != Some(epoch) {
            self.starts.push((epoch, base_offset));
        }
    }

    pub fn truncate(&mut self, end: Offset) {
        self.starts.retain(|(_, start)| *start < end);
    }

    /// Forgets the epochs that ended at or before `start`.
    pub fn trim(&mut self, start: Offset) {
        let begun = self.starts.partition_point(|(_, begin)| *begin <= start);
        self.starts.drain(..begun.saturating_sub(1));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn offsets_keep_their_epochs_through_trim_and_truncation() {
        let mut table = EpochTable::default();
        for (epoch, offset) in [(1, 0), (1, 5), (3, 10), (4, 20)] {
            table.observe(LeaderEpoch(epoch), Offset(offset));
        }
        table.trim(Offset(12));
        table.truncate(Offset(20));
        let epochs = [9, 10, 25].map(|offset| table.epoch_at(Offset(offset)));
        assert_eq!(epochs, [None, Some(LeaderEpoch(3)), Some(LeaderEpoch(3))]);
    }
}
