//! How many records groups have yet to read.
//!
//! `Client::group_lag` also reads a record from each partition, for its age. That costs too much
//! for a list or a scrape, so this goes by offsets alone, and asks about each topic once.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::{Arc, Mutex};

use chiplog_client::{Client, ErrorKind, Position};
use futures::{StreamExt, stream};
use tokio::sync::OnceCell;
use tokio::time::{Instant, sleep_until};

use crate::limits::DETAIL_PATIENCE;

/// Few enough for the client to keep their connections open.
const GROUPS_AT_ONCE: usize = 4;

/// The offsets that each partition of a topic holds, as far as its leader has told them in time.
pub(crate) enum Extents {
    Told(Vec<Option<Range<i64>>>),
    Deleted,
}

impl Extents {
    pub(crate) async fn ask(client: &Client, topic: &str) -> Self {
        let look_up = |position| client.offsets_within(topic, position, DETAIL_PATIENCE);
        match tokio::try_join!(look_up(Position::Start), look_up(Position::End)) {
            Ok((starts, ends)) => {
                let pairs = starts.into_iter().zip(ends);
                Self::Told(pairs.map(|(start, end)| Some(start.ok()?..end.ok()?)).collect())
            }
            Err(error) if error.kind() == ErrorKind::NotFound => Self::Deleted,
            Err(_) => Self::Told(Vec::new()),
        }
    }

    pub(crate) fn of(&self, partition: u32) -> Option<Range<i64>> {
        let Self::Told(extents) = self else { return None };
        extents.get(partition as usize)?.clone()
    }

    /// Records that were trimmed away are not left to read.
    pub(crate) fn lag(&self, partition: u32, committed: i64) -> Option<u64> {
        if let Self::Deleted = self {
            return Some(0);
        }
        let held = self.of(partition)?;
        Some((held.end - committed.max(held.start)).max(0) as u64)
    }
}

/// Each group's lag over all its partitions. A group that is not wholly known by the deadline is
/// left out, since a part of its lag would pass for good news.
pub(crate) async fn totals(
    client: &Client,
    groups: Vec<String>,
    deadline: Instant,
) -> BTreeMap<String, u64> {
    let survey = Survey { client, topics: Mutex::default() };
    let measured = stream::iter(groups)
        .map(|group| survey.total(group))
        .buffer_unordered(GROUPS_AT_ONCE)
        .take_until(sleep_until(deadline));
    measured.filter_map(std::future::ready).collect().await
}

struct Survey<'a> {
    client: &'a Client,
    topics: Mutex<BTreeMap<Arc<str>, Arc<OnceCell<Extents>>>>,
}

impl Survey<'_> {
    async fn total(&self, group: String) -> Option<(String, u64)> {
        let offsets = tokio::time::timeout(DETAIL_PATIENCE, self.client.group_offsets(&group));
        let mut total = 0;
        for (at, committed) in offsets.await.ok()?.ok()? {
            let topic = self.topic(&at.topic);
            let extents = topic.get_or_init(|| Extents::ask(self.client, &at.topic)).await;
            total += extents.lag(at.partition, committed)?;
        }
        Some((group, total))
    }

    fn topic(&self, name: &Arc<str>) -> Arc<OnceCell<Extents>> {
        let mut topics = self.topics.lock().expect("nothing panics while it holds the topics");
        topics.entry(name.clone()).or_default().clone()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lag_counts_only_records_that_are_there_to_read() {
        let extents = Extents::Told(vec![Some(10..50)]);
        let lags = [0, 10, 49, 50, 60].map(|committed| extents.lag(0, committed).unwrap());
        assert_eq!(lags, [40, 40, 1, 0, 0]);
        assert_eq!(Extents::Deleted.lag(0, 7), Some(0));
    }

    #[test]
    fn a_silent_leader_leaves_lag_unknown_and_not_zero() {
        assert_eq!([0, 1].map(|index| Extents::Told(vec![None]).lag(index, 7)), [None; 2]);
    }
}
