//! A broker on the simulated runtime: the real shards and the real controller, with an ideal log in
//! place of Raft.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use chiplog_core::controller::{Command, Controller, LastStop, Moment, Registration};
use chiplog_core::metadata::{Endpoint, Profile, Protocol, Record, View};
use chiplog_core::request::Quorum;
use chiplog_core::settings::BrokerSettings;
use chiplog_core::{ClusterId, DirectoryId, FeatureLevel, TopicId};
use chiplog_storage::disk::Disk;
use chiplog_storage::{Platform, Priority};
use futures::StreamExt;
use futures::channel::mpsc;
use tokio::sync::watch;

use crate::Error;
use crate::admin::Readiness;
use crate::control::{ControlCall, Published};
use crate::error::IoContext;
use crate::runtime::sim::{Host, Sim};
use crate::shard::{Limits, Node, Router, Shard};

/// So little beyond the largest request that budgets fill and caches turn over.
const SPARE_MEMORY_BYTES: usize = 1 << 20;

/// Metadata that never loses a commit. It outlives the broker's crashes.
#[derive(Clone)]
pub struct IdealLog(Rc<RefCell<Published>>);

impl Default for IdealLog {
    fn default() -> Self {
        Self(Rc::new(RefCell::new(Published { version: 0, view: Arc::new(View::default()) })))
    }
}

impl IdealLog {
    fn commit(&self, records: Vec<Record>) -> Published {
        let mut published = self.0.borrow_mut();
        for record in records {
            Arc::make_mut(&mut published.view).apply(record);
            published.version += 1;
        }
        published.clone()
    }
}

pub struct SimBroker {
    node: Arc<Node<Host>>,
}

impl SimBroker {
    pub async fn start(
        sim: &Host,
        settings: BrokerSettings,
        shard_count: usize,
        log: &IdealLog,
    ) -> Result<Self, Error> {
        for path in &settings.log_dirs {
            sim.disk().create_dir(path).await.doing("create", path)?;
            let parent = path.parent().expect("log.dirs are absolute");
            sim.disk().sync_dir(parent).await.doing("sync", parent)?;
        }
        let log_dirs = settings.log_dirs.iter().map(|path| (path.clone(), false)).collect();
        let view = log.commit(vec![Record::FormCluster(ClusterId([1; 16]))]).view;
        let profile = describe(&settings, shard_count, sim.random());
        let registration =
            Command::Register(Registration { profile, last_stop: LastStop::Unclean });
        let mut controller = Controller::new(Arc::new(settings.clone()), sim.now());
        let decision = controller.decide(&view, &registration, moment(sim));
        let first = log.commit(decision.expect("a lone broker is admitted").records);

        let memory_bytes = settings.max_request_bytes / 8 * 9 + SPARE_MEMORY_BYTES;
        let limits = Limits::new(&settings, shard_count, memory_bytes, 1024);
        let ((router, mailboxes), (control, calls)) = (Router::new(shard_count), mpsc::unbounded());
        let (settings, readiness) = (Arc::new(settings), Readiness::default());
        let voters = vec![settings.node_id];
        let (_, quorum) = watch::channel(Quorum { controller: Some(settings.node_id), voters });
        let node = Arc::new(Node {
            settings: settings.clone(),
            limits,
            router,
            control,
            quorum,
            readiness,
        });
        let lanes = node.prepare_lanes(sim, log_dirs, &first.view).await;
        for (index, (lanes, mailbox)) in lanes.into_iter().zip(mailboxes).enumerate() {
            Shard::start(sim.clone(), index, node.clone(), lanes, mailbox).await?;
        }

        let (publish, later) = mpsc::unbounded();
        let port = settings.native_listeners[0].advertised.port;
        sim.spawn(
            Priority::Live,
            control_thread(sim.clone(), settings, log.clone(), calls, publish),
        );
        node.open_for_clients(first, later, move |host| vec![host.listen(port)]).await;
        Ok(Self { node })
    }

    pub async fn stop(&self) -> Result<(), Error> {
        self.node.stop().await
    }
}

fn describe(settings: &BrokerSettings, shard_count: usize, incarnation: u64) -> Profile {
    let listener = &settings.native_listeners[0];
    let (listener, address) = (listener.name.clone(), listener.advertised.clone());
    Profile {
        id: settings.node_id,
        incarnation,
        feature_level: FeatureLevel::LATEST,
        rack: None,
        shard_count: shard_count as u16,
        endpoints: vec![Endpoint { protocol: Protocol::Native, listener, address }],
        directories: vec![DirectoryId::default()],
    }
}

fn moment(sim: &Sim) -> Moment {
    let new_topic_id = TopicId(u128::from(sim.random()).to_le_bytes());
    Moment { now: sim.now(), wall_clock: sim.wall_clock(), new_topic_id }
}

async fn control_thread(
    sim: Host,
    settings: Arc<BrokerSettings>,
    log: IdealLog,
    mut calls: mpsc::UnboundedReceiver<ControlCall>,
    publish: mpsc::UnboundedSender<Published>,
) {
    let mut controller = Controller::new(settings, sim.now());
    while let Some(call) = calls.next().await {
        sim.sleep(Duration::from_micros(sim.below(2000))).await;

        let view = log.0.borrow().view.clone();

        let response = match controller.decide(&view, &call.command, moment(&sim)) {
            Ok(decision) => {
                let _ = publish.unbounded_send(log.commit(decision.records.clone()));
                Ok(controller.complete(decision))
            }
            Err(refusal) => Err(refusal),
        };
        let _ = call.reply.send((response, log.0.borrow().version));
    }
}
