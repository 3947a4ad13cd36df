//! Starting and stopping a broker.
//!
//! Whatever can be refused is checked before anything is written. Then the control thread joins
//! the cluster, the shards recover side by side, the broker registers, the shards adopt the metadata,
//! and only then are clients accepted.

#[cfg(feature = "sim")]
pub mod sim;
mod wiring;

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use chiplog_core::settings::BrokerSettings;
use chiplog_storage::disk::UringDisk;
use futures::executor::block_on;
use futures::stream;

use crate::admin::{Admin, Gateway, Readiness};
use crate::control::{Control, Shutdown};
use crate::directories::Directories;
use crate::error::IoContext;
use crate::runtime::{Native, ShardThread};
use crate::security::Doors;
use crate::shard::{DRAIN_PATIENCE, Limits, Node, Router, Shard};
use crate::{Error, host};

const HAND_OVER_TIMEOUT: Duration = Duration::from_secs(5);

pub struct Broker {
    node: Arc<Node<Native>>,
    control: Control,
    admin: Option<Admin>,
    _directories: Directories,
}

impl Broker {
    /// Returns once it serves clients. A `shutdown` ends a wait for other nodes with
    /// [`Error::Interrupted`].
    pub fn start(
        settings: BrokerSettings,
        admin_routes: impl FnOnce(Gateway) -> axum::Router,
        shutdown: Shutdown,
    ) -> Result<Self, Error> {
        let settings = Arc::new(settings);
        let doors = Doors::new(&settings)?;
        let open_file_limit = host::raise_open_file_limit();
        host::check_io_uring()?;
        let plan = host::plan(&settings)?;
        let shard_count = plan.cpus.len();
        host::keep_heap_within(shard_count * plan.shard_memory_bytes)?;
        let directories = Directories::open(&settings)?;
        let listeners = settings.client_listeners().map(|(_, listener)| host::bind(&listener.bind));
        let listeners = listeners.collect::<Result<Vec<_>, _>>()?;
        let readiness = Readiness::default();
        let gateway = Gateway::default();
        let admin = settings.admin_listener.as_ref().zip(doors.admin).map(|(listener, door)| {
            Admin::start(
                &listener.bind,
                door,
                readiness.clone(),
                gateway.clone(),
                admin_routes(gateway.clone()),
            )
        });
        let admin = admin.transpose()?;

        let control = Control::start(
            settings.clone(),
            doors.peers.clone(),
            &directories,
            shard_count as u16,
            shutdown,
        )?;
        let mut views = control.views();
        let (router, mailboxes) = Router::new(shard_count);
        let limits = Limits::new(&settings, shard_count, plan.shard_memory_bytes, open_file_limit);
        let node =
            Node::new(settings, limits, router, control.calls(), control.quorum(), readiness);

        let threads = start_threads(&plan, &directories)?;
        for thread in &threads {
            let peers = doors.peers.clone();
            thread.run(async move |env| drop(env.peers.replace(peers)));
        }
        let log_dirs = directories.for_storage();
        let published = views.clone();
        let latest = move || published.borrow().view.clone();
        let (shared, view) = (node.clone(), latest.clone());
        let lanes =
            threads[0].run(async move |env| shared.prepare_lanes(&env, log_dirs, view).await);
        for (place, _) in lanes[0].iter().enumerate().filter(|(_, lane)| lane.is_ok()) {
            directories.note_journals(place)?;
        }
        let shards = threads.iter().zip(lanes).zip(mailboxes).enumerate();
        let recovering: Vec<_> = shards
            .map(|(index, ((thread, lanes), mailbox))| {
                let (node, latest) = (node.clone(), latest.clone());
                thread.begin(async move |env| {
                    Shard::start(env, index, node, lanes, mailbox, latest).await.map(drop)
                })
            })
            .collect();
        recovering.into_iter().try_for_each(|wait| wait())?;

        let (last_stop, shared) = (block_on(node.last_stop()), node.clone());
        node.note_registered(control.register(last_stop, move || shared.health())?);
        let first = views.borrow_and_update().clone();
        let later = stream::unfold(views, async |mut views| {
            views.changed().await.ok()?;
            let next = views.borrow_and_update().clone();
            Some((next, views))
        });
        let listen = |env: &Native| listeners.into_iter().map(|bound| env.listen(bound)).collect();
        block_on(node.open_for_clients(first, later, listen, doors.clients));
        gateway.open(node.clone(), control.views(), doors.peers);
        let shared = node.clone();
        control.on_follower(move |shard, socket| shared.accept_follower(shard, socket));
        node.readiness.set_ready();
        control.report_failure_to(node.readiness.clone());
        for listener in &node.settings.kafka_listeners {
            tracing::info!("Kafka's clients are served on {}", listener.bind);
        }
        for listener in &node.settings.native_listeners {
            tracing::info!("serving on {} with {shard_count} shard(s)", listener.bind);
        }
        Ok(Self { node, control, admin, _directories: directories })
    }

    /// Hands its partitions over, acknowledges what has been appended, and leaves every segment complete.
    pub fn stop(self) -> Result<(), Error> {
        self.node.readiness.set_unready("the broker is stopping".to_owned());
        block_on(self.node.drain());
        self.control.leave(HAND_OVER_TIMEOUT - DRAIN_PATIENCE);
        self.control.stop();
        let stopped = block_on(self.node.stop());
        self.admin.into_iter().for_each(Admin::stop);
        stopped
    }
}

fn start_threads(plan: &host::Plan, directories: &Directories) -> Result<Vec<ShardThread>, Error> {
    let start = |(index, cpu): (usize, &Option<usize>)| {
        let thread = ShardThread::start(format!("shard-{index}"), *cpu, plan.cpus.len())?;
        for file in directories.identity_files() {
            thread.run(async move |_| {
                UringDisk::turn_off_polling(&file).await.doing("open", &file)
            })?;
        }
        Ok(thread)
    };
    plan.cpus.iter().enumerate().map(start).collect()
}

/// Runs `job` with the disk of a stopped broker's log directory, which stays locked meanwhile.
pub fn with_stopped<T: Send + 'static>(
    log_dir: &Path,
    job: impl AsyncFnOnce(UringDisk) -> T + Send + 'static,
) -> Result<T, Error> {
    let _lock = Directories::lock_stopped(log_dir)?;
    Ok(ShardThread::start("reader".to_owned(), None, 1)?.run(async move |_| job(UringDisk).await))
}
