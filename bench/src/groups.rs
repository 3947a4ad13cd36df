//! `chiplog bench groups`: how long groups take to rebalance, and how fast they commit. Each member
//! has a client of its own, as it would in its own process. No record is read.

use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use chiplog_client::{ClientBuilder, Commits, Event, GroupConsumer, NewTopic};
use hdrhistogram::Histogram;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use serde::Serialize;
use tokio::sync::{oneshot, watch};
use tokio::task::{JoinHandle, JoinSet};

use crate::{BenchError, Lags};

const MAX_MEMBERS: usize = 10_000;
pub(crate) const MAX_DURATION: Duration = Duration::from_secs(3600);
const REBALANCE_PATIENCE: Duration = Duration::from_secs(120);

type Result<T> = std::result::Result<T, BenchError>;

#[derive(Clone, Copy, Debug)]
pub struct Load {
    pub groups: usize,
    /// Of each group.
    pub members: usize,
    /// Of the one topic that all groups read.
    pub partitions: u32,
    /// How long they commit.
    pub duration: Duration,
}

/// The first three are over the groups, and end when a group's partitions are evenly shared.
#[derive(Debug, Serialize)]
pub struct Report {
    form_us: Lags,
    join_us: Lags,
    leave_us: Lags,
    commit_us: Lags,
    commits_per_s: f64,
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let rows = [
            ("all join", self.form_us),
            ("one more joins", self.join_us),
            ("it leaves", self.leave_us),
            ("a commit", self.commit_us),
        ];
        Lags::tabulate(f, &rows)?;
        write!(f, "{:.0} commits a second", self.commits_per_s)
    }
}

/// Follows its group's rebalances until it is asked for its consumer.
struct Member {
    stop: oneshot::Sender<()>,
    task: JoinHandle<Result<GroupConsumer>>,
}

impl Member {
    async fn into_consumer(self) -> Result<GroupConsumer> {
        drop(self.stop);
        self.task.await.map_err(|_| BenchError::Interrupted)?
    }
}

struct Group {
    name: String,
    members: Vec<Member>,
    /// How many partitions each member has.
    shares: watch::Sender<Vec<usize>>,
}

struct Run {
    client: ClientBuilder,
    topic: String,
    load: Load,
}

impl Run {
    fn add_member(&self, group: &mut Group) {
        let (client, name, topic) = (self.client.clone(), group.name.clone(), self.topic.clone());
        let (place, shares, (stop, mut stopped)) =
            (group.members.len(), group.shares.clone(), oneshot::channel());
        shares.send_modify(|shares| shares.push(0));
        let task = tokio::spawn(async move {
            let builder = client.connect().await?.group_consumer(name).topic(topic);
            let mut consumer = builder.commits(Commits::Manual).start().await?;
            loop {
                tokio::select! {
                    _ = &mut stopped => return Ok(consumer),
                    event = consumer.next() => {
                        let given_up = match event? {
                            Event::Revoking(partitions) => partitions.len(),
                            _ => 0,
                        };
                        let count = consumer.assignment().count() - given_up;
                        shares.send_modify(|shares| shares[place] = count);
                    }
                }
            }
        });
        group.members.push(Member { stop, task });
    }

    /// Changes every group at once, and times each until it is even.
    async fn rebalance<Changed>(
        self: &Arc<Self>,
        groups: &mut Vec<Group>,
        change: impl Fn(Arc<Self>, Group) -> Changed,
    ) -> Result<Lags>
    where
        Changed: Future<Output = Result<Group>> + Send + 'static,
    {
        let (began, partitions, mut all) =
            (Instant::now(), self.load.partitions as usize, JoinSet::new());
        for changed in groups.drain(..).map(|group| change(self.clone(), group)) {
            all.spawn(async move {
                let mut group = changed.await?;
                let is_even = |shares: &Vec<usize>| {
                    let least = partitions / shares.len();
                    shares.iter().sum::<usize>() == partitions
                        && shares.iter().all(|it| (least..=least + 1).contains(it))
                };
                if tokio::time::timeout(
                    REBALANCE_PATIENCE,
                    group.shares.subscribe().wait_for(is_even),
                )
                .await
                .is_ok()
                {
                    return Ok((group, began.elapsed()));
                }
                for member in group.members.drain(..) {
                    member.into_consumer().await?;
                }
                Err(BenchError::Unfinished(format!(
                    "a group was not even after {REBALANCE_PATIENCE:?}"
                )))
            });
        }
        let mut times = histogram();
        for outcome in all.join_all().await {
            let (group, time) = outcome?;
            times.saturating_record(time.as_nanos() as u64);
            groups.push(group);
        }
        Ok(Lags::of(&times).expect("there is a group"))
    }

    async fn measure(self: &Arc<Self>, names: &[String]) -> Result<Report> {
        let new = |name: &String| Group {
            name: name.clone(),
            members: Vec::new(),
            shares: watch::Sender::default(),
        };
        let mut groups = names.iter().map(new).collect();
        let add = |count| {
            move |run: Arc<Self>, mut group: Group| async move {
                (0..count).for_each(|_| run.add_member(&mut group));
                Ok(group)
            }
        };
        let form_us = self.rebalance(&mut groups, add(self.load.members)).await?;
        let join_us = self.rebalance(&mut groups, add(1)).await?;
        let remove = |_, mut group: Group| async move {
            group.members.pop().expect("one has joined").into_consumer().await?.close().await?;
            group.shares.send_modify(|shares| _ = shares.pop());
            Ok(group)
        };
        let leave_us = self.rebalance(&mut groups, remove).await?;

        let (began, duration, mut all) = (Instant::now(), self.load.duration, JoinSet::new());
        for member in groups.into_iter().flat_map(|group| group.members) {
            all.spawn(commit_until(member, began + duration));
        }
        let (outcomes, elapsed, mut times) = (all.join_all().await, began.elapsed(), histogram());
        let mut closing = JoinSet::new();
        for outcome in outcomes {
            let (consumer, its) = outcome?;
            its.into_iter().for_each(|time_us| times.saturating_record(u64::from(time_us) * 1000));
            closing.spawn(consumer.close());
        }
        closing.join_all().await.into_iter().collect::<std::result::Result<(), _>>()?;
        let commit_us = Lags::of(&times).expect("each member commits once at least");
        Ok(Report {
            form_us,
            join_us,
            leave_us,
            commit_us,
            commits_per_s: times.len() as f64 / elapsed.as_secs_f64(),
        })
    }
}

/// Commits all of its partitions, and again as soon as that is acknowledged.
async fn commit_until(member: Member, end: Instant) -> Result<(GroupConsumer, Vec<u32>)> {
    let (mut consumer, mut times_us) = (member.into_consumer().await?, Vec::new());
    let offsets = Vec::from_iter(consumer.assignment().map(|partition| (partition.clone(), 0)));
    while times_us.is_empty() || Instant::now() < end {
        let began = Instant::now();
        consumer.commit_offsets(&offsets).await?;
        times_us.push(began.elapsed().as_micros() as u32);
    }
    Ok((consumer, times_us))
}

pub(crate) fn histogram() -> Histogram<u64> {
    Histogram::new_with_max(MAX_DURATION.as_nanos() as u64, 3).expect("the bounds are valid")
}

pub(crate) fn allow_many_files() -> std::io::Result<()> {
    let maximum = getrlimit(Resource::Nofile).maximum;
    Ok(setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum })?)
}

/// Makes a topic and groups of its own, and deletes them.
pub async fn run(client: ClientBuilder, load: Load) -> Result<Report> {
    let Load { groups, members, partitions, duration } = load;
    if groups == 0
        || members == 0
        || groups.saturating_mul(members) > MAX_MEMBERS
        || members >= partitions as usize
        || duration > MAX_DURATION
    {
        return Err(BenchError::InvalidWorkload(format!(
            "give 1 to {MAX_MEMBERS} members in all, more partitions than a group has members, and at most an hour"
        )));
    }
    allow_many_files()?;
    let (admin, topic) =
        (client.clone().connect().await?, format!("bench-{:08x}", rand::random::<u32>()));
    admin.create_topic(NewTopic::new(&topic).partitions(partitions)).await?;
    let names = Vec::from_iter((0..groups).map(|number| format!("{topic}-{number}")));
    let run = Arc::new(Run { client, topic, load });
    let report = tokio::select! {
        report = run.measure(&names) => report,
        _ = tokio::signal::ctrl_c() => Err(BenchError::Interrupted),
    };
    // After a failure, the groups go by themselves once their topic has.
    let deleted = admin.delete_topic(&run.topic).await;
    for name in names.iter().filter(|_| report.is_ok()) {
        admin.delete_group(name).await?;
    }
    report.and_then(|report| Ok(deleted.map(|()| report)?))
}
