//! A shard: the partitions, stores and connections of one core. It shares no mutable data with the
//! others, and reaches them only through `router`.

mod budget;
mod compaction;
mod disk_moves;
mod eviction;
mod metadata;
mod meters;
mod partitions;
mod pulse;
mod repair;
mod replica;
mod retention;
mod router;
mod upkeep;

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::{Arc, OnceLock};

use chiplog_core::controller::LastStop;
use chiplog_core::metadata::{Session, View};
use chiplog_core::request::Quorum;
use chiplog_core::settings::BrokerSettings;
use chiplog_storage::{Lane, Priority, Signal, Slots, Store, clear_loss_mark, has_loss_mark};
use futures::channel::mpsc;
use tokio::sync::watch;

pub(crate) use budget::{Budgets, Limits, MAX_REPLY_BYTES};
pub(crate) use metadata::{LocalTopic, Topics, follow_metadata};
pub(crate) use partitions::LogSize;
pub(crate) use replica::{Replica, Sight, Watcher, Write};
pub(crate) use router::{Mailbox, Router};
pub(crate) use upkeep::DRAIN_PATIENCE;

use self::disk_moves::DiskMoves;
use self::meters::Meters;
use self::partitions::Partitions;
use self::pulse::Pulse;
use self::upkeep::Agenda;
use crate::admin::Readiness;
use crate::control::ControlCall;
use crate::coordinator::Coordinators;
use crate::frontend::{Allowances, Scratch};
use crate::replication::{Inflows, Lines};
use crate::runtime::Env;
use crate::throttle::Throttles;
use crate::transactions::Gate;

/// Answers to mending peers that are being read or sent, of about 1 MiB each.
const SUPPLIES_IN_FLIGHT: usize = 4;

/// What every shard of a node is given.
pub(crate) struct Node<E: Env> {
    /// As they were at the start. [`Shard::settings`] has the changes since.
    pub(crate) settings: Arc<BrokerSettings>,
    pub(crate) throttles: Throttles,
    pub(crate) allowances: Allowances,
    pub(crate) limits: Limits,
    pub(crate) router: Router<E>,
    pub(crate) control: mpsc::UnboundedSender<ControlCall>,
    pub(crate) quorum: watch::Receiver<Quorum>,
    pub(crate) readiness: Readiness,
    registered: OnceLock<Session>,
    /// One for each shard.
    pulses: Vec<Pulse>,
}

impl<E: Env> Node<E> {
    pub(crate) fn new(
        settings: Arc<BrokerSettings>,
        limits: Limits,
        router: Router<E>,
        control: mpsc::UnboundedSender<ControlCall>,
        quorum: watch::Receiver<Quorum>,
        readiness: Readiness,
    ) -> Arc<Self> {
        let pulses = (0..router.shard_count()).map(|_| Pulse::default()).collect();
        let (registered, throttles, allowances) = Default::default();
        Arc::new(Self {
            settings,
            throttles,
            allowances,
            limits,
            router,
            control,
            quorum,
            readiness,
            registered,
            pulses,
        })
    }

    /// Before the first metadata reaches a shard.
    pub(crate) fn note_registered(&self, session: Session) {
        self.registered.set(session).expect("a process registers once");
    }

    pub(crate) fn session(&self) -> Session {
        *self.registered.get().expect("shards act on metadata only once registered")
    }
}

pub(crate) struct Shard<E: Env> {
    pub(crate) env: E,
    pub(crate) index: usize,
    pub(crate) node: Arc<Node<E>>,
    pub(crate) budgets: Budgets,
    pub(crate) topics: RefCell<Topics>,
    pub(crate) scratch: RefCell<Scratch>,
    pub(crate) inflows: Inflows<E>,
    pub(crate) supplies: Slots,
    pub(crate) lines: Lines,
    pub(crate) gate: Gate,
    pub(crate) coordinators: Coordinators<E>,
    pub(crate) meters: Rc<Meters<E>>,
    settings: RefCell<Arc<BrokerSettings>>,
    agenda: Rc<Agenda>,
    leaving: Cell<bool>,
    /// One for each log directory, or why it is offline.
    stores: Vec<chiplog_storage::Result<Store<E>>>,
    partitions: RefCell<Partitions<E>>,
    disk_moves: DiskMoves,
    /// Of the metadata that every shard of the node has acted on.
    applied_version: Cell<u64>,
    /// Counts the times that replicas may have taken new roles.
    role_changes: Cell<u64>,
    metadata_changed: Signal,
    evicted: Signal,
}

impl<E: Env> Shard<E> {
    /// Recovers the shard's lane in each log directory, and starts to answer its mail. It needs
    /// one directory that works.
    pub(crate) async fn start(
        env: E,
        index: usize,
        node: Arc<Node<E>>,
        lanes: Vec<chiplog_storage::Result<Lane>>,
        mailbox: Mailbox<E>,
        latest: impl Fn() -> Arc<View>,
    ) -> chiplog_storage::Result<Rc<Self>> {
        let opening = lanes.into_iter().map(|lane| node.open_store(&env, lane, &latest));
        let stores = futures::future::join_all(opening).await;
        if let Some(Err(error)) = stores.first().filter(|_| stores.iter().all(Result::is_err)) {
            return Err(error.clone());
        }
        for error in stores.iter().filter_map(|store| store.as_ref().err()) {
            tracing::error!("{error}; shard {index} goes on without that log directory");
        }
        disk_moves::settle_interrupted(&stores).await;
        let shard = Rc::new(Self {
            index,
            budgets: Budgets::new(&node.limits),
            topics: RefCell::default(),
            scratch: RefCell::default(),
            partitions: RefCell::new(Partitions::new(&stores)),
            disk_moves: DiskMoves::default(),
            applied_version: Cell::new(0),
            role_changes: Cell::new(0),
            inflows: Inflows::new(),
            supplies: Slots::new(SUPPLIES_IN_FLIGHT),
            lines: Lines::default(),
            gate: Gate::default(),
            coordinators: Coordinators::default(),
            meters: Rc::new(Meters::new(env.clone())),
            settings: RefCell::new(node.settings.clone()),
            agenda: Rc::default(),
            leaving: Cell::new(false),
            metadata_changed: Signal::default(),
            evicted: Signal::default(),
            stores,
            node,
            env,
        });
        for place in 0..shard.stores.len() {
            shard.spawn(Priority::Live, async move |shard| shard.follow_store(place).await);
            shard.spawn(Priority::Live, async move |shard| shard.attend_to_damage(place).await);
            shard.spawn(Priority::Background, async move |shard| shard.keep_scrubbing(place).await);
        }
        shard.spawn(Priority::Background, async |shard| shard.enforce_retention().await);
        shard.spawn(Priority::Background, async |shard| shard.keep_compacting().await);
        shard.spawn(Priority::Live, async |shard| shard.review_replicas().await);
        shard.spawn(Priority::Live, async |shard| shard.petition_controller().await);
        shard.spawn(Priority::Live, async |shard| shard.keep_pulse().await);
        shard.spawn(Priority::Live, async |shard| shard.coordinate().await);
        if let Some(every) = shard.node.settings.rebalance_interval {
            shard.spawn(Priority::Live, async move |shard| shard.return_leadership(every).await);
        }
        mailbox.serve(&shard);
        Ok(shard)
    }

    pub(crate) fn spawn(
        self: &Rc<Self>,
        priority: Priority,
        task: impl AsyncFnOnce(Rc<Self>) + 'static,
    ) {
        self.env.spawn(priority, task(self.clone()));
    }

    /// As they are now.
    pub(crate) fn settings(&self) -> Arc<BrokerSettings> {
        self.settings.borrow().clone()
    }

    pub(crate) fn is_leaving(&self) -> bool {
        self.leaving.get()
    }

    /// The worst over the stores that work.
    pub(crate) async fn last_stop(&self) -> LastStop {
        let mut worst = LastStop::Clean;
        for store in self.stores.iter().flatten() {
            worst = worst.max(match has_loss_mark(self.env.disk(), store.log_dir()).await {
                Ok(true) => LastStop::LossAccepted,
                Ok(false) if store.was_clean() => LastStop::Clean,
                _ => LastStop::Unclean,
            });
        }
        worst
    }

    /// Once the controller knows. A mark that stays only has the next start repeat that.
    pub(crate) async fn clear_loss_marks(&self) {
        for store in self.stores.iter().flatten() {
            if let Err(error) = clear_loss_mark(self.env.disk(), store.log_dir()).await {
                tracing::warn!("{error}");
            }
        }
    }

    /// Syncs and answers what has been appended, and writes the segments out.
    pub(crate) async fn stop(&self) -> chiplog_storage::Result<()> {
        self.leaving.set(true);
        let closing = self.stores.iter().flatten().map(Store::close);
        futures::future::join_all(closing).await.into_iter().collect()
    }
}
