//! Random histories of one partition, against a model of which replicas hold every commit.

use std::collections::BTreeSet;

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};

use super::*;

const SEEDS: u64 = 1000;
const STEPS: usize = 300;

struct Walk {
    cluster: Cluster,
    rng: StdRng,
    seed: u64,
    /// By broker: the epoch in which each record was written.
    logs: BTreeMap<i32, Vec<i32>>,
    committed: Vec<i32>,
    /// Commands that the network may deliver, again or for the first time.
    late: Vec<Command>,
    checked: Partition,
    /// By whether they were lossy.
    elections: [usize; 2],
}

impl Walk {
    fn new(seed: u64) -> Self {
        let mut rng = StdRng::seed_from_u64(seed);
        let brokers = rng.random_range(2..=5);
        let unclean = rng.random_bool(0.2).to_string();
        let cluster =
            Cluster::with_partition(brokers, &[("unclean.leader.election.enable", &unclean)]);
        let cluster = Cluster { syncs: rng.random_bool(0.7), ..cluster };
        let logs = (1..=brokers).map(|id| (id, Vec::new())).collect();
        let (checked, (committed, late, elections)) =
            (cluster.partition().clone(), Default::default());
        Self { cluster, rng, seed, logs, committed, late, checked, elections }
    }

    fn step(&mut self) {
        let id = self.rng.random_range(1..=self.logs.len() as i32);
        match self.rng.random_range(0..24) {
            0..=1 => self.cluster.silence(&[id]),
            2 => {
                let stuck_shards = vec![0; self.rng.random_range(0..2)];
                self.cluster.beating.insert(id, Health { stuck_shards, ..Health::default() });
            }
            3..=5 => self.wait(),
            6..=8 => self.restart(id),
            9 if self.rng.random_bool(0.5) => self.cluster.cut_power(),
            9 => self.cluster.controller = self.cluster.new_controller(),
            10 if self.rng.random_bool(0.5) => self.send(Command::Leave(self.cluster.session(id))),
            10 => self.send(Command::GiveUp(self.cluster.session(id), vec![self.cluster.id()])),
            11 => {
                let wanted = id.to_string();
                self.cluster.alter(&[("min.insync.replicas", Some(&wanted))]).unwrap();
            }
            12 => {
                let late = self.late.choose(&mut self.rng).cloned();
                late.into_iter().for_each(|command| self.deliver(command));
            }
            _ => match self.cluster.leader() {
                Some(leader) => self.lead(leader, id),
                None => {
                    let log = &self.logs[&id];
                    let last = (log.last().copied().unwrap_or(-1), log.len() as i64);
                    self.send(self.cluster.log_report(id, last));
                }
            },
        }
        self.check();
    }

    fn wait(&mut self) {
        let duration = *[TICK, TIMEOUT / 2, TIMEOUT, PATIENCE].choose(&mut self.rng).unwrap();
        let until = self.cluster.elapsed + duration;
        while self.cluster.elapsed < until {
            self.cluster.pass(TICK);
            self.check();
        }
    }

    /// A log changes only if the broker is let in: until then nobody sees it.
    fn restart(&mut self, id: i32) {
        let mut profile = self.cluster.view.brokers[&BrokerId(id)].profile.clone();
        let length = self.logs[&id].len();
        let (last_stop, kept) = match self.rng.random_range(0..10) {
            0 => (LastStop::LossAccepted, self.rng.random_range(0..=length)),
            1 => {
                profile.directories = vec![DirectoryId(self.rng.random())];
                (LastStop::Clean, 0)
            }
            2..=4 => (LastStop::Clean, length),
            _ if self.cluster.syncs => (LastStop::Unclean, length),
            _ => (LastStop::Unclean, self.rng.random_range(0..=length)),
        };
        self.cluster.silence(&[id]);
        if self.cluster.register(profile, last_stop).is_ok() {
            self.logs.get_mut(&id).unwrap().truncate(kept);
            let partition = self.cluster.partition();
            let is_new_epoch = partition.leader_epoch > self.checked.leader_epoch;
            assert!(is_new_epoch || self.cluster.leader() != Some(id), "seed {}", self.seed);
        }
    }

    fn lead(&mut self, leader: i32, other: i32) {
        let wish = match self.rng.random_range(0..8) {
            0 if self.rng.random() => Wish::StepDown,
            0 => Wish::HandOver(BrokerId(other)),
            1 => {
                let isr = self.cluster.roles().isr.iter().copied();
                let followers =
                    isr.filter(|id| id.0 != leader && self.rng.random_bool(0.6)).collect();
                Wish::Drop(followers)
            }
            2..=4 => {
                self.logs.insert(other, self.logs[&leader].clone());
                Wish::Admit(vec![self.cluster.session(other)])
            }
            _ => return self.write(leader),
        };
        self.send(self.cluster.proposal(wish));
    }

    /// A commit waits for the ISR, and for those whose admission may yet be granted.
    fn write(&mut self, leader: i32) {
        let partition = self.cluster.partition();
        self.logs.get_mut(&leader).unwrap().push(partition.leader_epoch.0);
        if partition.roles.is_below_minimum() || self.rng.random_bool(0.2) {
            return;
        }
        self.committed = self.logs[&leader].clone();
        let mut awaited = BTreeSet::from_iter(partition.roles.isr.iter().copied());
        for command in &self.late {
            if let Command::Propose(_, proposals) = command
                && let [Proposal { version, wish: Wish::Admit(sessions), .. }] = &proposals[..]
                && *version == partition.version
            {
                let is_running =
                    |session: &&Session| self.cluster.session(session.broker.0) == **session;
                awaited.extend(sessions.iter().filter(is_running).map(|session| session.broker));
            }
        }
        self.logs.extend(awaited.iter().map(|id| (id.0, self.committed.clone())));
    }

    fn send(&mut self, command: Command) {
        if self.late.len() == 6 {
            self.late.remove(0);
        }
        self.late.push(command.clone());
        match self.rng.random_range(0..10) {
            0 => {}
            1 => drop(self.cluster.decide(command)),
            _ => self.deliver(command),
        }
    }

    fn deliver(&mut self, command: Command) {
        if let Err(refusal) = self.cluster.command(command) {
            assert_eq!(refusal.code, ErrorCode::StaleBrokerEpoch, "seed {}", self.seed);
        }
    }

    fn check(&mut self) {
        let (now, before, seed) = (self.cluster.partition(), &self.checked, self.seed);
        let roles = &now.roles;
        let require =
            |holds: bool, rule| assert!(holds, "seed {seed}: {rule}\n{before:?}\n{now:?}");
        let is_live = |id: &BrokerId| self.cluster.standing(id.0) == Standing::Live;
        require(roles.isr.iter().all(is_live), "the ISR is live");
        if now == before {
            return;
        }
        let members = BTreeSet::from_iter(roles.members());
        require(roles.leader.is_none_or(|id| roles.isr.contains(&id)), "the leader is in the ISR");
        require(roles.leader.is_some() || roles.isr.is_empty(), "an ISR has a leader");
        require(!members.is_empty(), "there is a member");
        require(members.len() == roles.members().count(), "nobody is a member twice");
        require(
            roles.is_below_minimum() || roles.eligible.is_empty(),
            "eligible only below minimum",
        );
        require(now.version > before.version, "a change raises the version");
        let is_new_epoch = now.leader_epoch > before.leader_epoch;
        require(
            is_new_epoch || roles.leader == before.roles.leader,
            "a new leader has a new epoch",
        );

        if let Some(leader) = roles.leader.filter(|_| is_new_epoch) {
            let (log, is_lossy) = (&self.logs[&leader.0], self.cluster.is_lossy());
            require(is_lossy || log.starts_with(&self.committed), "the leader has every commit");
            let survivors = log.iter().zip(&self.committed).take_while(|(a, b)| a == b).count();
            self.committed.truncate(survivors);
            self.elections[usize::from(is_lossy)] += 1;
        }
        self.checked = now.clone();
    }
}

#[test]
fn r2_r5_r7_r8_p5_no_history_breaks_the_roles_or_loses_a_commit_unremarked() {
    let (mut lossless, mut lossy) = (0, 0);
    for seed in 0..SEEDS {
        let mut walk = Walk::new(seed);
        (0..STEPS).for_each(|_| walk.step());
        (lossless, lossy) = (lossless + walk.elections[0], lossy + walk.elections[1]);
    }
    assert!(lossless > 5 * SEEDS as usize && lossy > SEEDS as usize, "{lossless} and {lossy}");
}
