//! A shard: the partitions, stores and connections of one core. It shares no mutable data with the
//! others, and reaches them only through `router`.

mod budget;
mod metadata;
mod partitions;
mod replica;
mod retention;
mod router;

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;

use chiplog_core::request::Quorum;
use chiplog_core::settings::BrokerSettings;
use chiplog_storage::{Lane, Options, Priority, Signal, Store};
use futures::channel::mpsc;
use tokio::sync::watch;

pub(crate) use budget::{Budgets, Limits, MAX_REPLY_BYTES};
pub(crate) use metadata::{LocalTopic, Topics, follow_metadata};
pub(crate) use replica::{Replica, Watcher};
pub(crate) use router::{Mailbox, Router};

use self::partitions::Partitions;
use crate::admin::Readiness;
use crate::control::ControlCall;
use crate::frontend::Scratch;
use crate::runtime::Env;

/// What every shard of a node is given.
pub(crate) struct Node<E: Env> {
    pub(crate) settings: Arc<BrokerSettings>,
    pub(crate) limits: Limits,
    pub(crate) router: Router<E>,
    pub(crate) control: mpsc::UnboundedSender<ControlCall>,
    pub(crate) quorum: watch::Receiver<Quorum>,
    pub(crate) readiness: Readiness,
}

pub(crate) struct Shard<E: Env> {
    pub(crate) env: E,
    pub(crate) index: usize,
    pub(crate) node: Arc<Node<E>>,
    pub(crate) budgets: Budgets,
    pub(crate) topics: RefCell<Topics>,
    pub(crate) scratch: RefCell<Scratch>,
    /// One for each log directory, or why it is offline.
    stores: Vec<chiplog_storage::Result<Store<E>>>,
    partitions: RefCell<Partitions<E>>,
    /// Of the metadata that every shard of the node has acted on.
    applied_version: Cell<u64>,
    metadata_changed: Signal,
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
    ) -> chiplog_storage::Result<()> {
        let options = node.limits.store_options(&node.settings);
        let opening = lanes.into_iter().map(|lane| open_store(env.clone(), lane, options));
        let stores = futures::future::join_all(opening).await;
        if let Some(Err(error)) = stores.first().filter(|_| stores.iter().all(Result::is_err)) {
            return Err(error.clone());
        }
        for error in stores.iter().filter_map(|store| store.as_ref().err()) {
            tracing::error!("{error}; shard {index} goes on without that log directory");
        }
        let shard = Rc::new(Self {
            index,
            budgets: Budgets::new(&node.limits),
            topics: RefCell::default(),
            scratch: RefCell::default(),
            partitions: RefCell::new(Partitions::new(&stores)),
            applied_version: Cell::new(0),
            metadata_changed: Signal::default(),
            stores,
            node,
            env,
        });
        for place in 0..shard.stores.len() {
            shard.spawn(Priority::Live, async move |shard| shard.follow_store(place).await);
        }
        shard.spawn(Priority::Background, async |shard| shard.enforce_retention().await);
        mailbox.serve(&shard);
        Ok(())
    }

    pub(crate) fn spawn(
        self: &Rc<Self>,
        priority: Priority,
        task: impl AsyncFnOnce(Rc<Self>) + 'static,
    ) {
        self.env.spawn(priority, task(self.clone()));
    }

    /// Syncs and answers what has been appended, and writes the segments out.
    pub(crate) async fn stop(&self) -> chiplog_storage::Result<()> {
        let closing = self.stores.iter().flatten().map(Store::close);
        futures::future::join_all(closing).await.into_iter().collect()
    }
}

async fn open_store<E: Env>(
    env: E,
    lane: chiplog_storage::Result<Lane>,
    options: Options,
) -> chiplog_storage::Result<Store<E>> {
    Store::open(env, &lane?, options).await
}
