//! The lag of groups for a scrape: bounded in number and in time, so that it cannot fail one.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use chiplog_client::Client;
use tokio::sync::Mutex;
use tokio::time::{Instant, timeout_at};

use crate::lag;

const MAX_GROUPS: usize = 1000;
const MAX_AGE: Duration = Duration::from_secs(5);

#[derive(Debug, Default)]
pub(super) struct GroupLag {
    pub(super) records: BTreeMap<String, u64>,
    /// Past the cap, or not known in time. `None` if the groups could not even be listed.
    pub(super) left_out: Option<usize>,
}

#[derive(Default)]
pub(crate) struct Cache(Mutex<Option<(Instant, Arc<GroupLag>)>>);

impl Cache {
    /// Scrapes that overlap share one measurement.
    pub(super) async fn get(&self, client: &Client, deadline: Instant) -> Arc<GroupLag> {
        let mut cached = self.0.lock().await;
        if let Some((_, lag)) = cached.as_ref().filter(|(since, _)| since.elapsed() < MAX_AGE) {
            return lag.clone();
        }
        let lag = Arc::new(measure(client, deadline).await);
        *cached = Some((Instant::now(), lag.clone()));
        lag
    }
}

async fn measure(client: &Client, deadline: Instant) -> GroupLag {
    let Ok(Ok(groups)) = timeout_at(deadline, client.list_groups()).await else {
        return GroupLag::default();
    };
    let count = groups.len();
    let names = groups.into_iter().take(MAX_GROUPS).map(|it| it.name).collect();
    let records = lag::totals(client, names, deadline).await;
    GroupLag { left_out: Some(count - records.len()), records }
}
