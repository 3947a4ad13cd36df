//! A replica's part in compaction. Followers report how far they have come, and the leader tells
//! them the least of all: only tombstones below that may go.

use std::collections::VecDeque;
use std::rc::Rc;
use std::time::Duration;

use chiplog_core::Offset;
use chiplog_storage::{Compacting, CompactionPolicy, Result};

use super::Replica;
use crate::runtime::Env;

/// Past this many, the newest takes the place of the last, which only keeps a tombstone longer.
const MAX_REMEMBERED_MARKS: usize = 16;

/// When every replica had compacted up to each offset. Until then one of them could still serve a
/// deleted record, so a consumer's time to see the tombstone counts from then.
#[derive(Default)]
pub(super) struct Ageing(VecDeque<(Offset, Duration)>);

impl Ageing {
    /// How far all had come `age` ago.
    fn reached(&mut self, everywhere: Offset, now: Duration, age: Duration) -> Offset {
        let marks = &mut self.0;
        if marks.back().is_none_or(|(last, _)| everywhere > *last) {
            marks.truncate(MAX_REMEMBERED_MARKS - 1);
            marks.push_back((everywhere, now));
        }
        let old_count = marks.partition_point(|(_, at)| now.saturating_sub(*at) >= age);
        marks.drain(..old_count.saturating_sub(1));
        if old_count == 0 { Offset(0) } else { marks[0].0.min(everywhere) }
    }
}

impl<E: Env> Replica<E> {
    /// Makes one pass, if one is due.
    pub(in crate::shard) async fn compact(
        self: &Rc<Self>,
        key_bytes: usize,
        now: Duration,
    ) -> Result<Compacting> {
        self.review_compacted_everywhere()?;
        let topic = self.topic.borrow().clone();
        let is_agreed = self.leader_compacts.get() || self.as_leader(|_| ()).is_ok();
        let Some(settings) = topic.settings.compaction.filter(|_| is_agreed) else {
            return Ok(Compacting::NotDue);
        };
        let age = Duration::from_millis(settings.tombstone_retention_ms as u64);
        let compacted_everywhere =
            self.ageing.borrow_mut().reached(self.compacted_everywhere(), now, age);
        let policy = CompactionPolicy {
            settings,
            segment_bytes: topic.settings.segment_bytes.into(),
            retention_ms: topic.settings.retention_ms,
            key_memory_bytes: key_bytes,
            compacted_everywhere,
            just_compacted_everywhere: self.compacted_everywhere(),
        };
        // An operator who changes the settings may be trying to save records.
        let replica = self.clone();
        let is_wanted = move || replica.topic.borrow().settings.compaction == Some(settings);
        let outcome = self.store.compact(self.log, policy, is_wanted).await?;
        if outcome != Compacting::NotDue {
            // A follower reports it.
            self.advance();
        }
        Ok(outcome)
    }

    pub(crate) fn is_compacted(&self) -> bool {
        self.topic.borrow().settings.compaction.is_some()
    }

    /// As far as is known in this epoch.
    pub(crate) fn compacted_everywhere(&self) -> Offset {
        self.compacted_everywhere.get()
    }

    fn review_compacted_everywhere(&self) -> Result<()> {
        let own = self.store.compacted_to(self.log)?;
        if let Ok(least) = self.as_leader(|rules| rules.compacted_everywhere(own))
            && self.compacted_everywhere.replace(least) != least
        {
            self.announce_marks();
        }
        Ok(())
    }
}
