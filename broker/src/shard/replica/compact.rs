//! A replica's part in compaction. Followers report how far they have come, and the leader tells
//! them the least of all: only tombstones below that may go.

use std::rc::Rc;

use chiplog_core::Offset;
use chiplog_storage::{Compacting, CompactionPolicy, Result};

use super::Replica;
use crate::runtime::Env;

impl<E: Env> Replica<E> {
    /// Makes one pass, if one is due.
    pub(in crate::shard) async fn compact(self: &Rc<Self>, key_bytes: usize) -> Result<Compacting> {
        self.review_compacted_everywhere()?;
        let topic = self.topic.borrow().clone();
        let Some(settings) = topic.settings.compaction else { return Ok(Compacting::NotDue) };
        let policy = CompactionPolicy {
            settings,
            segment_bytes: topic.settings.segment_bytes.into(),
            retention_ms: topic.settings.retention_ms,
            key_memory_bytes: key_bytes,
            compacted_everywhere: self.compacted_everywhere(),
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
