//! What must hold inside the brokers at every moment. It is checked at each ack, at each change of
//! metadata, and often in between.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};

use chiplog_broker::node::sim::SimBroker;
use chiplog_core::metadata::{EpochStep, Partition, Record, Session, View};
use chiplog_core::replica::Bounds;
use chiplog_core::{BrokerId, LeaderEpoch, Offset, PartitionId, PartitionVersion};

use super::run::Run;
use crate::cluster::harness::Cluster;

const LOOK_EVERY_MS: u64 = 25;

#[derive(Default)]
struct Known {
    /// The highest that any replica has called committed, and the epoch of the record before it.
    committed: (Offset, Option<LeaderEpoch>),
    leaders: BTreeMap<LeaderEpoch, Session>,
    high_watermarks: BTreeMap<(Session, Option<PartitionVersion>), Offset>,
}

#[derive(Default)]
pub struct Watch {
    known: RefCell<BTreeMap<PartitionId, Known>>,
    rotted: RefCell<BTreeSet<i32>>,
    failed_disks: RefCell<BTreeSet<i32>>,
}

/// A running broker's replica.
struct Seen {
    id: PartitionId,
    broker: SimBroker,
    log: Bounds,
}

impl Watch {
    pub fn begin(cluster: &Cluster) -> Self {
        cluster.quorum.set_observer(log_roles);
        Self::default()
    }

    pub fn note_rot(&self, broker: i32) {
        self.rotted.borrow_mut().insert(broker);
    }

    pub fn note_failed_disk(&self, broker: i32) {
        self.failed_disks.borrow_mut().insert(broker);
    }

    /// What a disk refuses to read counts as damage too.
    pub fn may_meet_damage(&self, broker: i32) -> bool {
        self.has_rotted(broker) || self.failed_disks.borrow().contains(&broker)
    }

    fn has_rotted(&self, broker: i32) -> bool {
        self.rotted.borrow().contains(&broker)
    }

    /// Never returns.
    pub async fn keep_looking(&self, run: &Run<'_>) {
        loop {
            let view = run.cluster.quorum.view();
            for topic in view.topics() {
                for index in 0..topic.partitions.len() as u32 {
                    self.look_at(run, PartitionId { topic: topic.id, index });
                }
            }
            drop(view);
            run.cluster.within_ms(LOOK_EVERY_MS, run.cluster.quorum.next_change()).await;
        }
    }

    pub fn look_at(&self, run: &Run, id: PartitionId) {
        let view = run.cluster.quorum.view();
        let Some(partition) = view.partition(id) else { return };
        let see = |replica: &BrokerId| {
            let broker = run.cluster.broker(replica.0)?;
            Some(Seen { id, log: broker.bounds(id)?, broker })
        };
        let replicas: Vec<_> = partition.replicas.iter().filter_map(see).collect();
        let mut known = self.known.borrow_mut();
        let (known, may_have_lost) =
            (known.entry(id).or_default(), run.last_loss(id).is_some() || run.skips_syncs(id));
        // Only a compacted replica that has lost its end may drop its log, to copy it again.
        let may_start_over = |seen: &Seen| {
            let (own, log) = (seen.broker.session().broker, seen.log);
            log.end == log.start
                && (view.topic(id.topic).unwrap().configs.get("cleanup.policy"))
                    .is_some_and(|policy| policy.contains("compact"))
                && !partition.roles.isr.contains(&own)
                && self.may_meet_damage(own.0)
        };
        for seen in &replicas {
            let mut verdict = known.check_leader(seen, partition);
            if !may_have_lost {
                verdict = verdict.and_then(|()| known.check_commits(seen, may_start_over(seen)));
            }
            verdict.unwrap_or_else(|why| seen.fail(&view, why, known));
        }
        for seen in replicas.iter().filter(|_| !may_have_lost) {
            let (own, roles) = (seen.broker.session().broker, &partition.roles);
            // A last group that has rotted looks like one that a crash tore.
            let is_doubted = roles.damaged.contains(&own)
                || (roles.crashed.contains(&own) && self.has_rotted(own.0));
            if roles.is_member(own) && !is_doubted {
                known.check_member(seen).unwrap_or_else(|why| seen.fail(&view, why, known));
            }
        }
    }
}

type Verdict = Result<(), &'static str>;

fn require(holds: bool, otherwise: &'static str) -> Verdict {
    holds.then_some(()).ok_or(otherwise)
}

impl Known {
    fn check_leader(&mut self, seen: &Seen, partition: &Partition) -> Verdict {
        let (Seen { id, broker, .. }, session) = (seen, seen.broker.session());
        let Some(epoch) = broker.leader_epoch(*id).filter(|it| broker.leads(*id, *it)) else {
            return Ok(());
        };
        let first = *self.leaders.entry(epoch).or_insert(session);
        require(first == session, "leads in an epoch that another process has led")?;
        let mut others = partition.roles.members().filter(|other| *other != session.broker);
        let covers = epoch != partition.leader_epoch || others.all(|it| broker.waits_for(*id, it));
        require(covers, "commits without a replica that the controller could elect")
    }

    fn check_commits(&mut self, seen: &Seen, may_start_over: bool) -> Verdict {
        let own = seen.log.high_watermark;
        let before =
            self.high_watermarks.insert((seen.broker.session(), seen.broker.joined(seen.id)), own);
        require(before <= Some(own) || may_start_over, "has lowered its high watermark")?;
        if own > self.committed.0 {
            require(self.agrees_with(seen), "has committed another history")?;
            self.committed = (own, seen.epoch_before(own));
        }
        Ok(())
    }

    fn check_member(&self, seen: &Seen) -> Verdict {
        require(
            seen.log.durable_end >= self.committed.0,
            "is trusted, and has not synced all commits",
        )?;
        require(self.agrees_with(seen), "is trusted, and has other records than were committed")
    }

    /// An epoch has one writer, so logs that agree on a record's epoch agree up to there.
    fn agrees_with(&self, seen: &Seen) -> bool {
        let (end, epoch) = self.committed;
        epoch.zip(seen.epoch_before(end)).is_none_or(|(committed, own)| committed == own)
    }
}

impl Seen {
    fn epoch_before(&self, end: Offset) -> Option<LeaderEpoch> {
        self.broker.epoch_at(self.id, end + -1).filter(|_| end > self.log.start)
    }

    fn fail(&self, view: &View, why: &str, known: &Known) {
        let (topic, partition) =
            (&view.topic(self.id.topic).unwrap().name, view.partition(self.id));
        let (broker, index) = (self.broker.session().broker, self.id.index);
        let (log, committed) = (self.log, known.committed);
        panic!("{topic}-{index} on b{broker} {why}: {log:?} of {committed:?}, with {partition:?}");
    }
}

/// Names the step of each election that the controller gives no warning for.
fn log_roles(before: &View, record: &Record) {
    if let Record::StartMove { .. } | Record::FinishMoves { .. } = record {
        tracing::debug!("{record:?}");
    }
    let Record::ChangeRoles { topic, indexes, roles, step } = record else { return };
    let topic = before.topic(*topic).unwrap();
    for index in indexes {
        let old = &topic.partitions[*index as usize].roles;
        let how = match (roles.leader, step) {
            (Some(_), EpochStep::Same | EpochStep::Lossy) | (None, _) => "",
            (Some(new), _)
                if old.crashed.contains(&new) && topic.partitions[0].replicas.len() > 1 =>
            {
                "elected on reports: "
            }
            (Some(new), _)
                if old.isr.contains(&new)
                    && old.leader.is_some_and(|it| roles.isr.contains(&it)) =>
            {
                "handed over: "
            }
            (Some(new), _) if old.isr.contains(&new) => "elected from the ISR: ",
            (Some(_), _) => "elected as a former member: ",
        };
        tracing::debug!("{}-{index}: {how}{step:?} {roles:?}", topic.name);
    }
}
