//! One run: load through faults, calm, a power cut of everything, and the verdict.

use std::cell::{Cell, RefCell};
use std::pin::pin;
use std::rc::Rc;

use chiplog_core::metadata::Partition;
use chiplog_core::request::Request;
use chiplog_core::transaction::TRANSACTIONS_TOPIC;
use chiplog_core::{LeaderEpoch, PartitionId};
use chiplog_storage::Signal;
use futures::future::{LocalBoxFuture, join, join_all, select};
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};

use super::groups::Groups;
use super::history::History;
use super::nemesis::Nemesis;
use super::plan::{Kind, Plan, Stakes, TopicPlan};
use super::watch::Watch;
use super::writers::Producer;
use super::{admin, readers, writers};
use crate::cluster::harness::{Cluster, on_cluster};
use crate::cluster::ledger::Ledger;

/// For all to be served again once faults have stopped.
const RECOVERY_MS: u64 = 120_000;
pub const LAST_STAGE: &str = "all must be as it was after a last power cut";

pub struct Run<'a> {
    pub cluster: &'a Cluster,
    pub plan: &'a Plan,
    pub watch: Watch,
    /// Those of deleted topics too.
    subjects: RefCell<Vec<Rc<Subject>>>,
    is_calm: Cell<bool>,
    hurries: Cell<u64>,
    hurried: Signal,
}

/// A partition under test.
pub struct Subject {
    pub id: PartitionId,
    pub topic: String,
    pub history: RefCell<History>,
    pub producers: Vec<Producer>,
}

pub fn run(seed: u64) {
    let plan = Plan::new(seed);
    on_cluster(seed, &plan.shards, &plan.settings, async |cluster| {
        tracing::info!("{plan:?}");
        let (subjects, is_calm, hurries, hurried) = Default::default();
        let watch = Watch::begin(cluster);
        let run = Run { cluster, plan: &plan, watch, subjects, is_calm, hurries, hurried };
        select(pin!(run.all_stages()), pin!(run.watch.keep_looking(&run))).await;
    });
}

impl Run<'_> {
    async fn all_stages(&self) {
        let (cluster, nemesis) = (self.cluster, Nemesis::new(self));
        let groups = Groups::prepare(self).await;
        let ledger = self.prepare_ledger().await;
        let is_calm = || self.is_calm();
        let mut clients = FuturesUnordered::<LocalBoxFuture<'_, ()>>::new();
        for topic in &self.plan.topics {
            let replicas: Vec<_> = topic.replicas.iter().map(Vec::as_slice).collect();
            cluster.create(&topic.name, &replicas, &topic.configs).await;
            clients.push(match topic.kind {
                Kind::Fleeting => admin::delete_and_create(self, topic).boxed_local(),
                _ => self.exercise(topic).boxed_local(),
            });
        }
        clients.extend(groups.iter().map(|groups| groups.exercise(self).boxed_local()));
        clients.extend(ledger.iter().map(|ledger| ledger.exercise(&is_calm, 1500).boxed_local()));

        let is_served = Cell::new(false);
        let faults = async {
            nemesis.rage().await;
            tracing::info!("faults have stopped");
            self.is_calm.set(true);
            let served = cluster.until("all are served", || is_served.get());
            nemesis.supervise(served).await;
        };
        join(clients.collect().map(|()| is_served.set(true)), faults).await;

        nemesis.supervise(self.judge(ledger.as_ref())).await;
        tracing::info!("{LAST_STAGE}");
        nemesis.cut_all_power();
        nemesis.supervise(self.judge_replay(groups.as_ref(), ledger.as_ref())).await;
    }

    async fn prepare_ledger(&self) -> Option<Ledger<'_>> {
        let TopicPlan { name, replicas, configs, .. } = self.plan.ledger.as_ref()?;
        let replicas: Vec<_> = replicas.iter().map(Vec::as_slice).collect();
        let ids = self.cluster.create(name, &replicas, configs).await;
        self.call(1, Request::FindTransactionCoordinator { id: "x".into() }).await.unwrap();
        self.compact_eagerly(TRANSACTIONS_TOPIC).await;
        Some(Ledger::new(self.cluster, ids))
    }

    /// For a coordinators' topic, which must also outlast the loss of one copy.
    pub async fn compact_eagerly(&self, topic: &str) {
        for (key, value) in [
            ("max.compaction.lag.ms", "500"),
            ("delete.retention.ms", "0"),
            ("min.insync.replicas", "2"),
        ] {
            self.cluster.alter(1, topic, key, value).await;
        }
    }

    /// Until the topic that now has this name is deleted, or calm has come and all is served.
    pub async fn exercise(&self, topic: &TopicPlan) {
        let id = self.cluster.quorum.view().topic_named(&topic.name).unwrap().id;
        let exercise = async |index| {
            let subject = Rc::new(Subject {
                id: PartitionId { topic: id, index },
                topic: topic.name.clone(),
                history: RefCell::new(History::new(topic.kind)),
                producers: (0..1 + self.below(2)).map(Producer::new).collect(),
            });
            self.subjects.borrow_mut().push(subject.clone());
            let clients = FuturesUnordered::new();
            for producer in &subject.producers {
                clients.push(producer.produce(self, &subject).boxed_local());
            }
            clients.push(readers::consume(self, &subject).boxed_local());
            clients.push(readers::ask_for_the_end(self, &subject).boxed_local());
            clients.push(match topic.kind {
                Kind::Trimmed => admin::trim(self, &subject).boxed_local(),
                // Its model needs to know what became of each record.
                Kind::Compacted => async {}.boxed_local(),
                _ => writers::write_without_retries(self, &subject).boxed_local(),
            });
            clients.collect::<()>().await;
        };
        join_all((0..topic.replicas.len() as u32).map(exercise)).await;
    }

    async fn judge(&self, ledger: Option<&Ledger<'_>>) {
        for subject in self.live_subjects() {
            let logs = self.cluster.settled_logs(subject.id).await;
            let verdict = subject.history.borrow().judge(&logs, self.last_loss(subject.id));
            verdict.unwrap_or_else(|anomaly| panic!("{subject}: {anomaly}"));
        }
        if let Some(ledger) = ledger {
            ledger.judge().await;
        }
    }

    /// What was rebuilt from disk must equal what was live: records, producers, groups and transactions.
    async fn judge_replay(&self, groups: Option<&Groups>, ledger: Option<&Ledger<'_>>) {
        self.judge(ledger).await;
        let ask_again = async {
            for subject in self.live_subjects() {
                for producer in &subject.producers {
                    producer.retry_last_batches(self, &subject).await;
                }
            }
            if let Some(groups) = groups {
                groups.check_all(self).await;
            }
        };
        self.cluster.within_ms(RECOVERY_MS, ask_again).await.expect("all are served again");
    }

    pub fn live_subjects(&self) -> Vec<Rc<Subject>> {
        let view = self.cluster.quorum.view();
        let subjects = self.subjects.borrow();
        subjects.iter().filter(|subject| view.partition(subject.id).is_some()).cloned().collect()
    }

    /// `None` once it is deleted.
    pub fn partition(&self, id: PartitionId) -> Option<Partition> {
        self.cluster.quorum.view().partition(id).cloned()
    }

    /// The latest epoch that may lack what earlier ones committed.
    pub fn last_loss(&self, id: PartitionId) -> Option<LeaderEpoch> {
        self.partition(id)?.lossy_epoch.filter(|_| self.plan.stakes == Stakes::AnyCopies)
    }

    /// Whether its topic counts a record as stored before that is synced.
    pub fn skips_syncs(&self, id: PartitionId) -> bool {
        let view = self.cluster.quorum.view();
        view.topic(id.topic).is_some_and(|topic| topic.configs.contains_key("flush.messages"))
    }

    pub fn is_calm(&self) -> bool {
        self.is_calm.get()
    }

    /// Ends every client's pause, so that a fault finds requests in flight.
    pub fn hurry(&self) {
        self.hurries.update(|count| count + 1);
        self.hurried.notify();
    }

    pub async fn pause(&self, longest_ms: u64) {
        let before = self.hurries.get();
        let hurried = self.hurried.until_true(|| self.hurries.get() > before);
        self.cluster.within_ms(1 + self.below(longest_ms), hurried).await;
    }

    pub fn below(&self, bound: u64) -> u64 {
        self.cluster.sim.below(bound)
    }

    pub fn one_in(&self, count: u64) -> bool {
        self.below(count) == 0
    }

    pub fn any<T: Clone>(&self, choices: &[T]) -> T {
        choices[self.below(choices.len() as u64) as usize].clone()
    }

    pub fn any_broker(&self) -> i32 {
        self.any(&Vec::from_iter(self.cluster.ids()))
    }
}

impl std::fmt::Display for Subject {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(out, "{}-{}", self.topic, self.id.index)
    }
}
