//! `--target`: clusters that already run. Each turn has a topic of its own, which goes afterwards.

use std::cell::RefCell;
use std::path::Path;
use std::str::FromStr;
use std::time::Duration;

use super::load::{Generator, Route};
use super::rows::Row;
use super::turn::{Timing, Turn};
use super::{Result, failure};
use crate::workload::TopicSpec;
use crate::{BenchError, Target};

const MAX_TARGETS: usize = 8;
const MAX_NAME_BYTES: usize = 32;
const DELETION_TIME: Duration = Duration::from_secs(30);
/// Kafka answers a deletion at once, and then takes nearly this long for each partition.
const REMOVAL_TIME: Duration = Duration::from_millis(10);

#[derive(Clone, Debug, PartialEq)]
pub struct RunningCluster {
    pub(super) name: String,
    pub(super) route: Route,
}

impl FromStr for RunningCluster {
    type Err = &'static str;

    fn from_str(text: &str) -> std::result::Result<Self, Self::Err> {
        const FORM: &str = "write it as NAME=PROTOCOL://LIST, such as old=kafka://a:9092,b:9092";
        let (name, address) = text.split_once('=').ok_or(FORM)?;
        let (protocol, list) =
            address.split_once("://").filter(|it| !it.1.is_empty()).ok_or(FORM)?;
        let is_plain = |it: u8| it.is_ascii_alphanumeric() || b"._-".contains(&it);
        if !(1..=MAX_NAME_BYTES).contains(&name.len()) || !name.bytes().all(is_plain) {
            return Err("a name has from 1 to 32 letters, digits, dots, dashes and underscores");
        }
        let speaks_kafka = match &*protocol.to_ascii_lowercase() {
            "native" => false,
            "kafka" => true,
            _ => return Err("the protocol is native or kafka"),
        };
        Ok(Self {
            name: name.to_owned(),
            route: Route { speaks_kafka, bootstrap: list.to_owned(), certificate: None },
        })
    }
}

/// A wrong address is found now, and not as a column of failed turns.
pub(super) async fn check(targets: &[RunningCluster], rows: &[&Row]) -> Result<()> {
    let refuse = |message| Err(BenchError::InvalidWorkload(message));
    if targets.len() > MAX_TARGETS {
        return refuse(format!("there may be {MAX_TARGETS} of --target at most"));
    }
    if let Some(row) = rows.iter().find(|row| !targets.is_empty() && !row.is_only_load()) {
        return refuse(format!(
            "{} starts, stops or sets up brokers, so it takes no --target",
            row.name
        ));
    }
    for (place, RunningCluster { name, .. }) in targets.iter().enumerate() {
        if targets[..place].iter().any(|earlier| earlier.name == *name) {
            return refuse(format!("two of --target are named {name}"));
        }
    }
    for RunningCluster { name, route } in targets {
        route
            .target()?
            .connect()
            .await
            .map_err(|error| failure(format_args!("{name}: {error}")))?;
    }
    Ok(())
}

/// The topic of the turn in progress. It outlives a run that is interrupted, so as to be deleted.
#[derive(Default)]
pub(super) struct Scratch(RefCell<Option<(Target, String)>>);

impl Scratch {
    /// Returns a warning if it could not.
    pub(super) async fn delete(&self) -> Option<String> {
        let (target, topic) = self.0.borrow().clone()?;
        let deletion = async { target.connect().await?.delete_topic(&topic).await };
        let outcome = tokio::time::timeout(DELETION_TIME, deletion).await;
        self.0.take();
        let error = outcome.unwrap_or_else(|late| Err(failure(late))).err()?;
        Some(format!("warning: the topic {topic} may be left behind: {error}"))
    }
}

pub(super) async fn outwait_deletion(row: &Row) {
    tokio::time::sleep(REMOVAL_TIME * row.load.partitions).await;
}

pub(super) async fn play(
    cluster: &RunningCluster,
    (chiplog, dir): (&Path, &Path),
    scratch: &Scratch,
    row: &Row,
    timing: Timing,
    turn: &mut Turn,
) -> Result<()> {
    let target = cluster.route.target()?;
    let topic = format!("chiplog-compare-{:016x}", rand::random::<u64>());
    let spec = TopicSpec::new(row.load.partitions, Some(row.brokers as u16), Vec::new());
    let mut admin = target.connect().await?;
    scratch.0.replace(Some((target, topic.clone())));
    admin.prepare_topic(&topic, &spec).await?;
    let times = (timing.warmup, row.duration(timing));
    let generator = Generator::start((chiplog, dir), &cluster.route, &topic, row.load, times)?;
    turn.set_report(row, generator.report().await?);
    Ok(())
}
