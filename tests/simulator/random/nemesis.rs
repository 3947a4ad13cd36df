//! Brings the faults, and is the operator who ends them.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::pin::pin;
use std::time::Duration;

use chiplog_broker::node::sim::{Fate, SimBroker};
use chiplog_broker::runtime::sim::Connection;
use chiplog_core::BrokerId;
use chiplog_core::metadata::Duty;
use chiplog_core::request::{ControlRequest, Request};
use chiplog_storage::Platform;
use futures::future::select;

use super::admin;
use super::disks::FaultyDisk;
use super::plan::Stakes;
use super::run::Run;
use crate::cluster::harness::host_name;

const DAY_MS: i64 = 24 * 3600 * 1000;

macro_rules! strikes {
    ($($(#[$doc:meta])* $name:ident,)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Strike { $($(#[$doc])* $name,)* }

        impl Strike {
            pub const ALL: [Self; [$(Self::$name),*].len()] = [$(Self::$name),*];
        }
    };
}

strikes! {
    /// SIGKILL or a power cut.
    Crash,
    /// The same, and a start within the session, perhaps with another number of cores.
    Restart,
    /// With a call to the disk in flight.
    CrashInCall,
    CrashInRecovery,
    CrashSeveral,
    /// All but one go down for long. That one may have fallen behind, or crashed too.
    LeaveAlone,
    /// SIGTERM, and perhaps a crash before it is done.
    Stop,
    Pause,
    Isolate,
    CutOneWay,
    Delay,
    Throttle,
    Reset,
    HoldConnection,
    FailOver,
    WithholdMetadata,
    /// Commands to the controller are lost, unanswered or late.
    MangleCommands,
    ElectPreferred,
    /// Or cancels their moves.
    MoveReplicas,
    /// Or resumes.
    Drain,
    StepClock,
    StallDisk,
    FillDisk,
    FailDisk,
    RotSegment,
    RotJournal,
    Wipe,
}

impl Strike {
    pub fn destroys_data(self) -> bool {
        matches!(self, Self::RotSegment | Self::RotJournal | Self::Wipe)
    }
}

pub struct Nemesis<'a> {
    run: &'a Run<'a>,
    disks: Vec<FaultyDisk>,
    down: RefCell<BTreeSet<i32>>,
    held: RefCell<Vec<Connection>>,
    /// The one broker that may have lost data which the others have not made good.
    loser: Cell<Option<i32>>,
}

impl<'a> Nemesis<'a> {
    pub fn new(run: &'a Run<'a>) -> Self {
        let disks = run.cluster.ids().map(|id| FaultyDisk::fit(run.cluster.machine(id))).collect();
        let (down, held, loser) = Default::default();
        Self { run, disks, down, held, loser }
    }

    /// Leaves no fault in force.
    pub async fn rage(&self) {
        let (run, cluster) = (self.run, self.run.cluster);
        for _ in 0..run.plan.strike_count {
            cluster.sleep_ms(run.below(run.any(&[10, 300, 2500]))).await;
            if run.one_in(2) {
                run.hurry();
                cluster.sim.sleep(Duration::from_micros(run.below(2000))).await;
            }
            self.strike(run.any(&run.plan.strikes), self.victim()).await;
            if run.one_in(3) {
                cluster.sleep_ms(run.below(3000)).await;
                self.heal(None);
            } else if run.one_in(4) {
                self.heal(Some(run.any_broker()));
                cluster.sleep_ms(run.below(3000)).await;
            }
        }
        self.heal(None);
    }

    fn victim(&self) -> i32 {
        let run = self.run;
        let subjects = run.live_subjects();
        let leader = || run.cluster.leader(run.any(&subjects).id);
        let leader = (!subjects.is_empty() && run.one_in(2)).then(leader).flatten();
        leader.unwrap_or_else(|| run.any_broker())
    }

    fn disk(&self, id: i32) -> &FaultyDisk {
        &self.disks[id as usize - 1]
    }

    async fn strike(&self, strike: Strike, id: i32) {
        let (run, cluster, network) = (self.run, self.run.cluster, &self.run.cluster.network);
        let id = match strike.destroys_data() {
            true => self.choose_loser(id),
            false => id,
        };
        let (host, disk, name) = (&cluster.machine(id).host, self.disk(id), host_name(id));
        let others = [host_name(run.any_broker()), host_name(run.any_broker())];
        let other = run.any(&[&others[0][..], &others[1], "controller", "clients"]);
        let (from, to) = if run.one_in(2) { (&name[..], other) } else { (other, &name[..]) };
        tracing::info!("strike: {strike:?} on {name}, or from {from} to {to}");
        match strike {
            Strike::Crash => self.crash(id),
            Strike::Restart => self.restart(id),
            Strike::CrashInCall => {
                cluster.within_ms(3000, disk.await_any_call()).await;
                self.restart(id);
            }
            Strike::CrashInRecovery => {
                self.restart(id);
                let call = disk.await_calls(run.below(run.any(&[30, 150])));
                if cluster.within_ms(100, call).await.is_some() && cluster.broker(id).is_none() {
                    tracing::info!("{name} is caught in recovery");
                }
                self.restart(id);
            }
            Strike::CrashSeveral => {
                let all = run.one_in(2);
                cluster.ids().filter(|_| all || run.one_in(2)).for_each(|id| self.crash(id));
            }
            Strike::LeaveAlone => self.leave_alone(id).await,
            Strike::Stop if cluster.broker(id).is_some() => {
                host.resume();
                cluster.within_ms(run.below(run.any(&[20, 20_000])), cluster.try_stop(id)).await;
                self.crash(id);
            }
            Strike::Stop => self.revive(id),
            Strike::Pause => host.pause(),
            Strike::Isolate => network.isolate(&name),
            Strike::CutOneWay => network.cut(from, to),
            Strike::Delay => network.set_delay(from, to, Duration::from_millis(run.below(1500))),
            Strike::Throttle => {
                network.set_bytes_per_second(from, to, Some(5000 + run.below(100_000)))
            }
            Strike::Reset => network.reset(from, to),
            Strike::HoldConnection => {
                for connection in
                    network.connections(from, to).into_iter().filter(|_| run.one_in(2))
                {
                    connection.hold_to_dialler(run.one_in(2));
                    connection.hold_to_listener(run.one_in(2));
                    self.held.borrow_mut().push(connection);
                }
            }
            Strike::FailOver => cluster.quorum.fail_over(Duration::from_millis(run.below(2000))),
            Strike::WithholdMetadata => cluster.quorum.withhold_metadata(BrokerId(id), true),
            Strike::MangleCommands => self.mangle_commands(),
            Strike::MoveReplicas => _ = run.call(id, Request::Control(admin::any_moves(run))).await,
            Strike::Drain => {
                let (broker, duty) =
                    (BrokerId(id), run.any(&[Duty::Drained, Duty::Drained, Duty::Serving]));
                run.call(
                    run.any_broker(),
                    Request::Control(ControlRequest::SetDuty { broker, duty }),
                )
                .await;
            }
            Strike::ElectPreferred => {
                let partitions = run.live_subjects().iter().map(|subject| subject.id).collect();
                let unclean = run.plan.stakes == Stakes::AnyCopies && run.one_in(2);
                run.call(
                    id,
                    Request::Control(ControlRequest::ElectLeaders { partitions, unclean }),
                )
                .await;
            }
            Strike::StepClock => {
                self.set_clock(id, run.any(&[-3 * DAY_MS, -2000, 2000, 3 * DAY_MS]))
            }
            Strike::StallDisk => disk.stall(),
            Strike::FillDisk => disk.fill(),
            Strike::FailDisk => {
                disk.fail();
                run.watch.note_failed_disk(id);
            }
            Strike::RotSegment | Strike::RotJournal => {
                if disk.rot(strike == Strike::RotJournal).await {
                    run.watch.note_rot(id);
                }
                // Only a start reads a journal, and it may soon be overwritten.
                if strike == Strike::RotJournal && !run.one_in(4) {
                    self.restart(id);
                }
            }
            Strike::Wipe => {
                self.crash(id);
                cluster.wipe(id);
                disk.note_replaced();
                self.revive(id);
            }
        }
    }

    async fn leave_alone(&self, id: i32) {
        let (run, cluster) = (self.run, self.run.cluster);
        if run.one_in(2) {
            cluster.network.isolate(&host_name(id));
            cluster.sleep_ms(run.below(4000)).await;
        }
        cluster.ids().filter(|other| *other != id).for_each(|other| self.crash(other));
        cluster.network.heal_all();
        if run.one_in(2) {
            self.restart(id);
        }
        // The longer outlasts an election's patience.
        cluster.sleep_ms(run.any(&[3000, 13_000])).await;
    }

    /// A second broker's loss before the first is mended could cost records by any rules.
    fn choose_loser(&self, wanted: i32) -> i32 {
        let (cluster, view) = (self.run.cluster, self.run.cluster.quorum.view());
        let is_mended = |id: i32| {
            let is_live = |session| view.live_brokers().any(|live| live.session() == session);
            cluster.broker(id).is_some_and(|broker| is_live(broker.session()))
                && view.partitions().all(|partition| partition.roles.damaged.is_empty())
                && !self.disk(id).has_rotted()
        };
        let is_bound = |id: &i32| self.run.plan.stakes == Stakes::OneCopy && !is_mended(*id);
        self.loser.set(self.loser.get().filter(is_bound).or(Some(wanted)));
        self.loser.get().unwrap()
    }

    fn mangle_commands(&self) {
        let sim = self.run.cluster.sim.clone();
        self.run.cluster.quorum.set_hook(move |_, _| match sim.below(6) {
            0 => Some(Fate::Lost),
            1 => Some(Fate::AnswerLost),
            2 => Some(Fate::Late(Duration::from_millis(sim.below(5000)))),
            _ => None,
        });
    }

    fn set_clock(&self, id: i32, ahead_ms: i64) {
        let (right, host) = (self.run.cluster.sim.wall_clock(), &self.run.cluster.machine(id).host);
        host.step_wall_clock(right.0 + ahead_ms - host.wall_clock().0);
    }

    fn crash(&self, id: i32) {
        let cluster = self.run.cluster;
        self.down.borrow_mut().insert(id);
        match !self.disk(id).needs_mounting() && self.run.one_in(2) {
            true => cluster.kill(id),
            false => cluster.cut_power(id),
        }
    }

    fn revive(&self, id: i32) {
        if self.down.borrow_mut().remove(&id) {
            let machine = self.run.cluster.machine(id);
            if self.run.one_in(3) {
                machine.shards.set(1 + self.run.below(3) as usize);
            }
            tracing::info!("b{id} starts with {} shard(s)", machine.shards.get());
            self.run.cluster.launch(id);
        }
    }

    fn restart(&self, id: i32) {
        self.crash(id);
        self.revive(id);
    }

    pub fn cut_all_power(&self) {
        for id in self.run.cluster.ids() {
            self.run.cluster.cut_power(id);
            self.down.borrow_mut().insert(id);
            self.revive(id);
        }
    }

    /// Ends every fault, except that `still_down` is not started.
    fn heal(&self, still_down: Option<i32>) {
        let (cluster, network) = (self.run.cluster, &self.run.cluster.network);
        tracing::info!("healing, but for {still_down:?}");
        network.heal_all();
        network.clear_delays();
        for connection in self.held.take() {
            connection.hold_to_dialler(false);
            connection.hold_to_listener(false);
        }
        cluster.quorum.set_hook(|_, _| None);
        for id in cluster.ids() {
            cluster.quorum.withhold_metadata(BrokerId(id), false);
            cluster.machine(id).host.resume();
            self.set_clock(id, 0);
            // A log directory that has failed comes back only with a restart.
            if self.disk(id).mend() || cluster.start_failure(id).is_some() {
                self.crash(id);
            }
            if Some(id) != still_down {
                self.revive(id);
            }
        }
    }

    /// Does what the manual tells an operator, for a broker that does not come up whole, until
    /// `work` is done.
    pub async fn supervise(&self, work: impl Future<Output = ()>) {
        let (cluster, mut attempts) = (self.run.cluster, vec![0; self.disks.len()]);
        let supervise = async {
            loop {
                cluster.sleep_ms(1000).await;
                for (id, attempts) in cluster.ids().zip(&mut attempts) {
                    if self.needs_operator(id) {
                        *attempts += 1;
                        self.attend_to(id, *attempts);
                    }
                }
            }
        };
        select(pin!(work), pin!(supervise)).await;
    }

    fn needs_operator(&self, id: i32) -> bool {
        let is_offline = |broker: SimBroker| broker.has_offline_directory();
        self.run.cluster.start_failure(id).is_some()
            || self.run.cluster.broker(id).is_some_and(is_offline)
    }

    fn attend_to(&self, id: i32, attempt: usize) {
        let (cluster, is_rotten) = (self.run.cluster, self.disk(id).has_rotted());
        let may_give_up = is_rotten || self.run.plan.stakes == Stakes::AnyCopies;
        assert!(attempt < 3 || may_give_up, "b{id} does not start, though it has lost nothing");
        tracing::info!("the operator attends to b{id}, in attempt {attempt}");
        self.crash(id);
        if attempt > 2 && is_rotten {
            cluster.wipe(id);
            self.disk(id).note_replaced();
        }
        let accept_loss = |it| cluster.machine(id).settings.borrow_mut().accept_data_loss = it;
        accept_loss(attempt > 1 && may_give_up);
        self.revive(id);
        accept_loss(false);
    }
}
