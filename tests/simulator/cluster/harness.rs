//! Starts, stops and asks the brokers. They are numbered from 1, and their hosts are `b1` and so on.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::Duration;

use chiplog_broker::node::sim::{IdealQuorum, SimBroker};
use chiplog_broker::runtime::Env;
use chiplog_broker::runtime::sim::{Host, Network, Sim};

use chiplog_core::metadata::{Address, Partition};
use chiplog_core::replica::Bounds;
use chiplog_core::request::*;
use chiplog_core::settings::BrokerSettings;
use chiplog_core::{BrokerId, DirectoryId, PartitionId};
use chiplog_net::native::{Preamble, ServerMessage, VERSION};
use chiplog_storage::sim::Fault;
use chiplog_storage::{Platform, Priority};
use futures::future::{Either, join_all, select};

use crate::trace;
use crate::world::{Client, settings};

/// Of simulated time.
const PATIENCE: Duration = Duration::from_secs(120);

pub const SHORT_LAG: &[(&str, &str)] = &[("replica.lag.time.max.ms", "500")];

pub struct Machine {
    pub host: Host,
    pub shards: Cell<usize>,
    pub settings: RefCell<BrokerSettings>,
    directory: Cell<DirectoryId>,
    /// Once it serves, or has given up.
    running: Rc<RefCell<Option<Result<SimBroker, String>>>>,
}

pub struct Cluster {
    /// The clients' machine.
    pub sim: Host,
    pub network: Network,
    pub quorum: IdealQuorum,
    machines: Vec<Machine>,
}

impl Drop for Cluster {
    fn drop(&mut self) {
        self.sim.end_simulation();
        // A killed broker's parts can keep each other alive, and with them megabytes for each seed.
        self.machines.iter().for_each(|machine| machine.host.wipe_disk());
    }
}

pub fn host_name(id: i32) -> String {
    format!("b{id}")
}

pub fn topic_request(name: &str, replicas: &[&[i32]], configs: &[(&str, &str)]) -> CreateTopic {
    CreateTopic {
        name: name.into(),
        assignment: replicas
            .iter()
            .map(|ids| ids.iter().copied().map(BrokerId).collect())
            .collect(),
        configs: configs.iter().map(|(key, value)| (key.to_string(), value.to_string())).collect(),
        ..Default::default()
    }
}

/// Runs `test` on a started cluster with these numbers of shards.
pub fn on_cluster<T>(
    seed: u64,
    shards: &[usize],
    overrides: &[(&str, &str)],
    test: impl AsyncFnOnce(&Cluster) -> T,
) -> T {
    let network = Network::default();
    let sim = network.host("clients", Sim::new(seed));
    let controller = network.host("controller", sim.add_machine());
    let quorum = IdealQuorum::start(controller.clone(), network.clone(), settings(overrides));
    let machine = |(id, shards): (i32, &usize)| {
        let mut settings = settings(overrides);
        settings.node_id = BrokerId(id);
        Machine {
            host: network.host(&host_name(id), sim.add_machine()),
            shards: Cell::new(*shards),
            settings: RefCell::new(settings),
            directory: Cell::new(DirectoryId([id as u8; 16])),
            running: Rc::default(),
        }
    };
    let machines: Vec<_> = (1..).zip(shards).map(machine).collect();
    trace::follow(machines.iter().map(|it| it.host.clone()).chain([controller]).collect());
    let cluster = Cluster { sim, network, quorum, machines };
    cluster.sim.run(async {
        join_all(cluster.ids().map(|id| cluster.start(id))).await;
        test(&cluster).await
    })
}

/// Runs `test` for a few seeds, on three brokers with topic `t`, whose one partition broker 1 leads.
pub fn on_three(configs: &[(&str, &str)], test: impl AsyncFn(&Cluster, PartitionId)) {
    for seed in chiplog_storage::sim::seeds(3) {
        eprintln!("seed {seed}");
        on_cluster(seed, &[2, 3, 1], &[], async |cluster| {
            test(cluster, cluster.create("t", &[&[1, 2, 3]], configs).await[0]).await;
        });
    }
}

impl Cluster {
    pub fn ids(&self) -> std::ops::RangeInclusive<i32> {
        1..=self.machines.len() as i32
    }

    pub fn machine(&self, id: i32) -> &Machine {
        &self.machines[id as usize - 1]
    }

    pub fn broker(&self, id: i32) -> Option<SimBroker> {
        self.machine(id).running.borrow().as_ref()?.as_ref().ok().cloned()
    }

    pub fn start_failure(&self, id: i32) -> Option<String> {
        self.machine(id).running.borrow().as_ref()?.as_ref().err().cloned()
    }

    /// Returns at once. The start runs on the machine, and can be killed there.
    pub fn launch(&self, id: i32) {
        let Machine { host, shards, settings, directory, running } = self.machine(id);
        let (own, running, quorum) = (host.clone(), running.clone(), self.quorum.clone());
        let (settings, shards, directory) =
            (settings.borrow().clone(), shards.get(), directory.get());
        host.spawn(Priority::Live, async move {
            let broker = SimBroker::start(&own, settings, shards, directory, &quorum).await;
            let broker = broker.inspect_err(|error| tracing::error!("cannot start: {error}"));
            running.replace(Some(broker.map_err(|error| error.to_string())));
        });
    }

    pub async fn start(&self, id: i32) {
        self.launch(id);
        self.until("the broker serves", || self.machine(id).running.borrow().is_some()).await;
        assert_eq!(self.start_failure(id), None);
    }

    /// SIGKILL. The controller notices at once, if it can reach the machine.
    pub fn kill(&self, id: i32) {
        let Machine { host, running, .. } = self.machine(id);
        host.kill();
        if let Some(Ok(broker)) = running.take()
            && !self.network.is_cut(host.name(), "controller")
        {
            self.quorum.note_gone(broker.session());
        }
    }

    /// The controller notices only when the session runs out.
    pub fn cut_power(&self, id: i32) {
        self.machine(id).host.cut_power();
        self.machine(id).running.take();
    }

    /// SIGTERM.
    pub async fn stop(&self, id: i32) {
        self.try_stop(id).await.unwrap();
    }

    pub async fn try_stop(&self, id: i32) -> Result<(), chiplog_broker::Error> {
        let (broker, (done, stopped)) =
            (self.broker(id).unwrap(), futures::channel::oneshot::channel());
        self.machine(id)
            .host
            .spawn(Priority::Live, async move { drop(done.send(broker.stop().await)) });
        let outcome = stopped.await.unwrap();
        self.kill(id);
        outcome
    }

    /// Of a broker that is not running.
    pub fn wipe(&self, id: i32) {
        self.machine(id).host.wipe_disk();
        self.machine(id).directory.set(DirectoryId(u128::from(self.sim.random()).to_le_bytes()));
    }

    /// No call to its disk that begins in this time ends in it.
    pub fn stall_disk(&self, id: i32, millis: u64) {
        let (sim, until) = (self.sim.clone(), self.sim.now() + Duration::from_millis(millis));
        self.machine(id)
            .host
            .disk()
            .set_hook(move |_| until.checked_sub(sim.now()).map(Fault::Stall));
    }

    pub async fn sleep_ms(&self, millis: u64) {
        self.sim.sleep(Duration::from_millis(millis)).await;
    }

    /// `None` if `work` takes longer.
    pub async fn within_ms<T>(&self, millis: u64, work: impl Future<Output = T>) -> Option<T> {
        match select(Box::pin(work), Box::pin(self.sleep_ms(millis))).await {
            Either::Left((done, _)) => Some(done),
            Either::Right(_) => None,
        }
    }

    pub async fn until(&self, what: &str, mut holds: impl FnMut() -> bool) {
        let began = self.sim.now();
        while !holds() {
            let waited = self.sim.now() - began;
            assert!(waited < PATIENCE, "gave up waiting until {what}:\n{}", self.describe());
            self.sim.sleep(Duration::from_micros(200) + waited / 50).await;
        }
    }

    fn describe(&self) -> String {
        let view = self.quorum.view();
        let ids = view.topics().flat_map(|topic| {
            (0..topic.partitions.len() as u32).map(|index| PartitionId { topic: topic.id, index })
        });
        let line = |id| {
            let logs: Vec<_> = self.ids().map(|broker| self.bounds(broker, id)).collect();
            format!("{:?}\n  {logs:?}\n", self.partition(id))
        };
        ids.take(10).map(line).collect()
    }

    /// As the controller has it.
    pub fn partition(&self, id: PartitionId) -> Partition {
        self.quorum.view().partition(id).unwrap().clone()
    }

    pub fn leader(&self, id: PartitionId) -> Option<i32> {
        self.partition(id).roles.leader.map(|leader| leader.0)
    }

    /// In rising order.
    pub fn isr(&self, id: PartitionId) -> Vec<i32> {
        let mut isr: Vec<_> = self.partition(id).roles.isr.iter().map(|id| id.0).collect();
        isr.sort();
        isr
    }

    pub fn bounds(&self, broker: i32, id: PartitionId) -> Option<Bounds> {
        self.broker(broker)?.bounds(id)
    }

    /// `None` if the broker does not answer.
    pub async fn connect(&self, id: i32, shard: Option<u16>) -> Option<Client> {
        let port = self.machine(id).settings.borrow().native_listeners[0].advertised.port;
        let socket = self.sim.connect(&Address { host: host_name(id), port }).await;
        let mut client = Client::new(socket.ok()?);
        client.write(&Preamble { version: VERSION, shard }.to_bytes()).await;
        matches!(client.receive().await?, ServerMessage::Hello(_)).then_some(client)
    }

    /// To the shard that holds the partition.
    pub async fn connect_for(&self, id: i32, partition: PartitionId) -> Option<Client> {
        let shard =
            self.quorum.view().partition(partition)?.slot.shard(self.machine(id).shards.get());
        self.connect(id, Some(shard as u16)).await
    }

    pub async fn control(&self, through: i32, request: ControlRequest) {
        let mut client = self.connect(through, None).await.unwrap();
        assert_eq!(client.call(Request::Control(request)).await, Response::Done);
    }

    /// A partition for each list of replicas. Returns once all that are running have their replica.
    pub async fn create(
        &self,
        name: &str,
        replicas: &[&[i32]],
        configs: &[(&str, &str)],
    ) -> Vec<PartitionId> {
        let topic = topic_request(name, replicas, configs);
        let through = self.ids().find(|id| self.broker(*id).is_some()).unwrap();
        self.control(through, ControlRequest::CreateTopic(topic)).await;
        let topic = self.quorum.view().topic_named(name).unwrap().id;
        let ids: Vec<_> =
            (0..replicas.len() as u32).map(|index| PartitionId { topic, index }).collect();
        for (id, brokers) in ids.iter().zip(replicas) {
            let has_it =
                |broker: &i32| self.broker(*broker).is_none_or(|b| b.bounds(*id).is_some());
            self.until("the replicas exist", || brokers.iter().all(has_it)).await;
        }
        // A shard tells clients of a topic only once it has opened all of its partitions.
        self.sleep_ms(50).await;
        ids
    }
}
