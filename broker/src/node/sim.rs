//! A broker on the simulated runtime: the real shards and the real controller, with an ideal log in
//! place of Raft.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use chiplog_core::controller::Controller;
use chiplog_core::metadata::{Broker, Endpoint, Protocol, Record, View};
use chiplog_core::request::Response;
use chiplog_core::settings::BrokerSettings;
use chiplog_core::{ClusterId, TopicId};
use chiplog_storage::disk::Disk;
use chiplog_storage::{Platform, Priority};
use futures::StreamExt;
use futures::channel::mpsc;

use crate::Error;
use crate::admin::Readiness;
use crate::control::{ControlCall, Published};
use crate::error::IoContext;
use crate::runtime::sim::{Port, Sim, listen};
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
    node: Arc<Node<Sim>>,
    pub port: Port,
}

impl SimBroker {
    pub async fn start(
        sim: &Sim,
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
        let registration = Record::RegisterBroker(describe(&settings, shard_count));
        let first = log.commit(vec![Record::FormCluster(ClusterId([1; 16])), registration]);

        let memory_bytes = settings.max_request_bytes / 8 * 9 + SPARE_MEMORY_BYTES;
        let limits = Limits::new(&settings, shard_count, memory_bytes, 1024);
        let ((router, mailboxes), (control, calls)) = (Router::new(shard_count), mpsc::unbounded());
        let (settings, readiness) = (Arc::new(settings), Readiness::default());
        let node =
            Arc::new(Node { settings: settings.clone(), limits, router, control, readiness });
        let lanes = node.prepare_lanes(sim, log_dirs, &first.view).await;
        for (index, (lanes, mailbox)) in lanes.into_iter().zip(mailboxes).enumerate() {
            Shard::start(sim.clone(), index, node.clone(), lanes, mailbox).await?;
        }

        let ((publish, later), (port, listener)) = (mpsc::unbounded(), listen());
        sim.spawn(
            Priority::Live,
            control_thread(sim.clone(), settings, log.clone(), calls, publish),
        );
        node.open_for_clients(first, later, |_| vec![listener]).await;
        Ok(Self { node, port })
    }

    pub async fn stop(&self) -> Result<(), Error> {
        self.node.stop().await
    }
}

fn describe(settings: &BrokerSettings, shard_count: usize) -> Broker {
    let listener = &settings.native_listeners[0];
    let (listener, address) = (listener.name.clone(), listener.advertised.clone());
    Broker {
        id: settings.node_id,
        rack: None,
        shard_count: shard_count as u16,
        endpoints: vec![Endpoint { protocol: Protocol::Native, listener, address }],
        directories: Vec::new(),
    }
}

async fn control_thread(
    sim: Sim,
    settings: Arc<BrokerSettings>,
    log: IdealLog,
    mut calls: mpsc::UnboundedReceiver<ControlCall>,
    publish: mpsc::UnboundedSender<Published>,
) {
    let mut controller = Controller::default();
    while let Some(call) = calls.next().await {
        sim.sleep(Duration::from_micros(sim.below(2000))).await;
        let topic_id = TopicId(u128::from(sim.random()).to_le_bytes());
        let view = log.0.borrow().view.clone();
        let now = sim.wall_clock();
        let response = match controller.decide(&view, &settings, &call.request, topic_id, now) {
            Ok(decision) => {
                let _ = publish.unbounded_send(log.commit(decision.records.clone()));
                controller.complete(decision)
            }
            Err(refusal) => Response::Refused(refusal),
        };
        let _ = call.reply.send((response, log.0.borrow().version));
    }
}
