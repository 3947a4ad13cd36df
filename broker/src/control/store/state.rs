//! Raft's state in memory. Live changes and recovery both go through [`State::apply`].

use std::collections::{BTreeMap, BTreeSet};

use chiplog_core::metadata::View;

use super::format::{Entry, Item, LogId, Payload, Snapshot, Vote};
use super::frame::damaged;
use crate::control::raft::MemberId;

#[derive(Debug, Default, PartialEq)]
pub(super) struct State {
    pub snapshot: Snapshot,
    pub vote: Option<Vote>,
    /// By index. Some that the snapshot covers are kept until a restart, for followers that lag.
    pub entries: BTreeMap<u64, Entry>,
    pub purged: Option<LogId>,
}

impl State {
    pub(super) fn apply(&mut self, item: Item) {
        match item {
            Item::Snapshot(snapshot) => self.snapshot = snapshot,
            Item::Vote(vote) => self.vote = Some(vote),
            Item::Entry(entry) => drop(self.entries.insert(entry.id.index, entry)),
            Item::Truncate(from) => drop(self.entries.split_off(&from)),
        }
    }

    pub(super) fn replay(&mut self, frame_body: &[u8]) -> Result<(), String> {
        let items: Vec<Item> = postcard::from_bytes(frame_body)
            .map_err(|_| "it has a kind of record that needs a newer Chiplog".to_owned())?;
        for item in items {
            match &item {
                Item::Snapshot(snapshot) => self.purged = snapshot.last,
                Item::Entry(entry) if entry.id.index > self.end() => {
                    return Err(damaged(&format!("entry {} is missing", self.end())));
                }
                _ => {}
            }
            self.apply(item);
        }
        Ok(())
    }

    pub(super) fn end(&self) -> u64 {
        self.last_id().map_or(0, |last| last.index + 1).max(self.snapshot.end())
    }

    pub(super) fn last_id(&self) -> Option<LogId> {
        self.entries.last_key_value().map(|(_, entry)| entry.id).or(self.purged)
    }

    pub(super) fn purge(&mut self, last: LogId) {
        self.entries = self.entries.split_off(&(last.index + 1));
        self.purged = Some(last);
    }

    /// All that a new file must hold.
    pub(super) fn items(&self) -> Vec<Item> {
        let snapshot = Item::Snapshot(self.snapshot.clone());
        let entries = self.after_snapshot().cloned().map(Item::Entry);
        [snapshot].into_iter().chain(self.vote.map(Item::Vote)).chain(entries).collect()
    }

    pub(super) fn view_if_all_commits(&self) -> View {
        let mut view = View::clone(&self.snapshot.view);
        for entry in self.after_snapshot() {
            if let Payload::Records(records) = &entry.payload {
                records.iter().for_each(|record| view.apply(record.clone()));
            }
        }
        view
    }

    /// Those of the latest membership, committed or not.
    pub(super) fn voters(&self) -> BTreeSet<MemberId> {
        let changes = self.after_snapshot().filter_map(|entry| match &entry.payload {
            Payload::Membership(membership) => Some(membership),
            _ => None,
        });
        let latest = changes.last().unwrap_or(&self.snapshot.membership);
        latest.voters.iter().flatten().copied().collect()
    }

    fn after_snapshot(&self) -> impl Iterator<Item = &Entry> {
        self.entries.range(self.snapshot.end()..).map(|(_, entry)| entry)
    }
}
