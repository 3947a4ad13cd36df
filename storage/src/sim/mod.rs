//! A platform for tests: one thread, a clock that jumps from timer to timer, and machines whose disks
//! misbehave in every way that a real one may. All chance comes from one seed.

mod disk;
mod executor;
mod files;

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::Duration;

use chiplog_core::Timestamp;
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

pub use disk::{Call, CallKind, Fault, SimDisk};
use executor::{Executor, MachineId};

use crate::{Platform, Priority};

/// 2027-01-15, or thereabouts.
const WALL_CLOCK_START_MS: i64 = 1_800_000_000_000;

/// The first `count` seeds, or those that `CHIPLOG_SEEDS=FROM..TO` names.
pub fn seeds(count: u64) -> std::ops::Range<u64> {
    let Ok(range) = std::env::var("CHIPLOG_SEEDS") else { return 0..count };
    let bounds =
        range.split_once("..").and_then(|(from, to)| Some(from.parse().ok()?..to.parse().ok()?));
    bounds.expect("CHIPLOG_SEEDS is FROM..TO")
}

/// What all machines share.
#[derive(Clone)]
struct World {
    executor: Rc<Executor>,
    rng: Rc<RefCell<StdRng>>,
    halted_disks: Rc<Cell<usize>>,
}

impl World {
    fn below(&self, bound: u64) -> u64 {
        self.rng.borrow_mut().random_range(0..bound)
    }
}

/// One machine.
#[derive(Clone)]
pub struct Sim {
    world: World,
    machine: MachineId,
    disk: SimDisk,
    wall_clock_start_ms: Rc<Cell<i64>>,
}

impl Sim {
    pub fn new(seed: u64) -> Self {
        let rng = Rc::new(RefCell::new(StdRng::seed_from_u64(seed)));
        Self::in_world(World { executor: Rc::default(), rng, halted_disks: Rc::default() })
    }

    /// It shares the clock and the seed, and has its own disk, wall clock and tasks.
    pub fn add_machine(&self) -> Self {
        Self::in_world(self.world.clone())
    }

    fn in_world(world: World) -> Self {
        let machine = world.executor.new_id();
        let wall_clock_start_ms = Rc::new(Cell::new(WALL_CLOCK_START_MS));
        Self { disk: SimDisk::new(world.clone()), world, machine, wall_clock_start_ms }
    }

    /// Runs every machine's tasks until `main` ends, which belongs to none of them. `None` if a disk
    /// halted first.
    ///
    /// # Panics
    /// If `main` is still waiting after a simulated hour.
    pub fn try_run<T>(&self, main: impl Future<Output = T>) -> Option<T> {
        let pick = |runnable| self.world.below(runnable as u64) as usize;
        self.world.executor.run(main, pick, || self.world.halted_disks.get() > 0)
    }

    pub fn run<T>(&self, main: impl Future<Output = T>) -> T {
        self.try_run(main).expect("the disk halted")
    }

    /// Ends this machine's tasks, as SIGKILL does, paused or not. What they wrote stays visible,
    /// synced or not. None of them may be the caller.
    pub fn kill(&self) {
        self.world.executor.drop_tasks(|machine| machine == self.machine);
        self.disk.abandon_calls();
    }

    /// Ends this machine's tasks, and keeps any subset of the sectors and names that were not synced.
    pub fn cut_power(&self) {
        self.kill();
        self.disk.lose_unsynced();
    }

    /// As SIGSTOP does: time goes on, and this machine's tasks do not.
    pub fn pause(&self) {
        self.world.executor.pause(self.machine);
    }

    pub fn resume(&self) {
        self.world.executor.resume(self.machine);
    }

    /// Puts in an empty disk, after [`Self::kill`].
    pub fn wipe_disk(&self) {
        self.disk.wipe();
    }

    /// Ends the tasks of all machines. Tasks hold their machine, so it is not freed before this.
    pub fn end_simulation(&self) {
        self.world.executor.drop_tasks(|_| true);
    }

    /// Whether the caller is one of this machine's tasks.
    pub fn is_running_now(&self) -> bool {
        self.world.executor.running.get() == Some(self.machine)
    }

    pub fn step_wall_clock(&self, by_ms: i64) {
        self.wall_clock_start_ms.set(self.wall_clock_start_ms.get() + by_ms);
    }

    /// A number in `0..bound`.
    pub fn below(&self, bound: u64) -> u64 {
        self.world.below(bound)
    }
}

impl Platform for Sim {
    type Disk = SimDisk;

    fn disk(&self) -> &SimDisk {
        &self.disk
    }

    fn now(&self) -> Duration {
        self.world.executor.now()
    }

    fn wall_clock(&self) -> Timestamp {
        Timestamp(self.wall_clock_start_ms.get() + self.now().as_millis() as i64)
    }

    fn random(&self) -> u64 {
        self.world.rng.borrow_mut().random()
    }

    fn spawn(&self, _: Priority, task: impl Future<Output = ()> + 'static) {
        self.world.executor.spawn(self.machine, Box::pin(task));
    }

    async fn sleep(&self, duration: Duration) {
        self.world.executor.sleep(duration).await;
    }

    async fn yield_if_needed(&self) {
        if self.below(4) == 0 {
            self.sleep(Duration::from_nanos(1)).await;
        }
    }
}
