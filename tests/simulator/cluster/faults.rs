//! Load through random faults, with every check on.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::time::Duration;

use chiplog_broker::node::sim::Fate;
use chiplog_core::PartitionId;
use chiplog_storage::Platform;
use chiplog_storage::sim::{Fault, seeds};
use futures::future::{join, join_all, select};

use super::harness::{Cluster, host_name, on_cluster};
use super::load::Load;

const FAULTS: usize = 14;
const RECORDS: usize = 120;

pub struct Nemesis<'a> {
    cluster: &'a Cluster,
    partitions: &'a [PartitionId],
    may_wipe: bool,
    down: RefCell<BTreeSet<i32>>,
}

impl<'a> Nemesis<'a> {
    pub fn new(cluster: &'a Cluster, partitions: &'a [PartitionId], may_wipe: bool) -> Self {
        Self { cluster, partitions, may_wipe, down: RefCell::default() }
    }

    fn below(&self, bound: u64) -> u64 {
        self.cluster.sim.below(bound)
    }

    fn any_broker(&self) -> i32 {
        1 + self.below(*self.cluster.ids().end() as u64) as i32
    }

    fn crash(&self, id: i32) {
        if self.below(2) == 0 {
            self.cluster.kill(id)
        } else {
            self.cluster.cut_power(id)
        }
        self.down.borrow_mut().insert(id);
    }

    fn revive(&self, id: i32) {
        if self.down.borrow_mut().remove(&id) {
            self.cluster.machine(id).shards.set(1 + self.below(3) as usize);
            self.cluster.launch(id);
        }
    }

    /// A second loss of data before the first is mended could lose records by any rules.
    fn is_whole(&self) -> bool {
        let view = self.cluster.quorum.view();
        let is_current = |id| {
            self.cluster
                .broker(id)
                .is_some_and(|b| view.live_brokers().any(|l| l.session() == b.session()))
        };
        self.cluster.ids().all(is_current)
            && self.partitions.iter().all(|id| self.cluster.partition(*id).roles.damaged.is_empty())
    }

    async fn strike(&self) {
        let (cluster, network) = (self.cluster, &self.cluster.network);
        let leader =
            cluster.leader(self.partitions[self.below(self.partitions.len() as u64) as usize]);
        let id = leader.filter(|_| self.below(2) == 0).unwrap_or_else(|| self.any_broker());
        let (host, name, other) =
            (&cluster.machine(id).host, host_name(id), host_name(self.any_broker()));
        let fault = self.below(16);
        eprintln!("{:?} fault {fault} on {name}", cluster.sim.now());
        match fault {
            0 | 1 => self.crash(id),
            2 | 3 => {
                self.crash(id);
                self.revive(id);
            }
            4 if self.may_wipe && self.is_whole() => {
                self.crash(id);
                cluster.wipe(id);
                self.revive(id);
            }
            5 if cluster.broker(id).is_some() => {
                host.resume();
                cluster.stop(id).await;
                self.down.borrow_mut().insert(id);
            }
            6 => host.pause(),
            7 => network.isolate(&name),
            8 => network.cut(&name, &other),
            9 if self.below(2) == 0 => network.cut(&name, "controller"),
            9 => network.cut("controller", &name),
            10 => network.reset(&name, &other),
            11 => cluster.quorum.fail_over(Duration::from_millis(self.below(2000))),
            12 => {
                let (sim, longest_ms) = (cluster.sim.clone(), 1 + self.below(3000));
                let stall = move || Fault::Stall(Duration::from_millis(sim.below(longest_ms)));
                let sim = cluster.sim.clone();
                host.disk().set_hook(move |_| (sim.below(8) == 0).then(&stall));
            }
            13 => cluster.ids().for_each(|id| self.crash(id)),
            _ => self.heal(),
        }
    }

    fn heal(&self) {
        self.cluster.network.heal_all();
        for id in self.cluster.ids() {
            self.cluster.machine(id).host.resume();
            self.cluster.machine(id).host.disk().clear_hook();
            self.revive(id);
        }
    }

    pub async fn run(&self) {
        let sim = self.cluster.sim.clone();
        self.cluster.quorum.set_hook(move |_, _| match sim.below(24) {
            0 => Some(Fate::Lost),
            1 => Some(Fate::AnswerLost),
            2 => Some(Fate::Late(Duration::from_millis(sim.below(5000)))),
            _ => None,
        });
        for _ in 0..FAULTS {
            let longest_ms = [10, 300, 3500][self.below(3) as usize];
            self.cluster.sleep_ms(self.below(longest_ms)).await;
            self.strike().await;
            if self.below(3) == 0 {
                self.cluster.sleep_ms(self.below(3000)).await;
                self.heal();
            }
        }
        self.heal();
    }
}

fn run_seed(seed: u64) -> Vec<String> {
    let lag_ms = ["200", "1000", "10000"][seed as usize % 3];
    let settings =
        [("replica.lag.time.max.ms", lag_ms), ("leader.imbalance.check.interval.seconds", "2")];
    on_cluster(seed, &[1, 2, 3], &settings, async |cluster| {
        // With two replicas the ISR may shrink to one, whose disk must then last.
        let may_wipe = seed.is_multiple_of(2);
        let mut partitions = cluster.create("t", &[&[1, 2, 3], &[2, 3, 1]], &[]).await;
        partitions
            .extend(cluster.create("u", &[&[3, 1, 2][..if may_wipe { 3 } else { 2 }]], &[]).await);
        let loads: Vec<_> =
            partitions.iter().map(|id| Load::new(cluster, *id, RECORDS, 400)).collect();
        let nemesis = Nemesis::new(cluster, &partitions, may_wipe);
        let work = async {
            let is_done = || loads.iter().all(|load| load.consumed.get() == RECORDS);
            let faults = async {
                nemesis.run().await;
                cluster.until("the cluster serves again", is_done).await;
            };
            join(join_all(loads.iter().map(|load| load.run(cluster))), faults).await;
            // Leaders that move meanwhile change no log.
            join_all(loads.iter().map(|load| load.assert_all_stored(cluster))).await;
        };
        select(Box::pin(work), Box::pin(cluster.watch_members_hold_all_commits(&partitions))).await;
        loads.iter().flat_map(|load| load.trace.take()).collect()
    })
}

#[test]
fn every_acked_record_is_read_once_and_in_order_through_random_faults() {
    // That one has a registration which arrives after its successor's.
    for seed in seeds(30).chain([107]) {
        std::panic::catch_unwind(|| run_seed(seed))
            .unwrap_or_else(|_| panic!("seed {seed} failed"));
    }
}

#[test]
fn one_seed_gives_the_same_trace_twice_and_another_a_different_one() {
    let trace = run_seed(6);
    assert!(trace.len() > 2 * RECORDS);
    assert!(trace == run_seed(6));
    assert!(trace != run_seed(12));
}
