//! Several control threads in one process. Node N is at the name `nN`, which only they can resolve.

use std::collections::BTreeMap;
use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::sync::Mutex;

use chiplog_core::BrokerId;
use chiplog_core::metadata::{Address, Standing};
use chiplog_net::pipeline::preamble;
use futures::FutureExt;

use super::*;

const PATIENCE: Duration = Duration::from_secs(60);

#[derive(Default)]
struct Names {
    known: BTreeMap<String, SocketAddr>,
    misses: usize,
}

struct Cluster {
    root: TempDir,
    voters: usize,
    names: Arc<Mutex<Names>>,
}

fn wait_until(what: &str, holds: impl Fn() -> bool) {
    let began = tokio::time::Instant::now();
    while !holds() {
        assert!(began.elapsed() < PATIENCE, "gave up waiting until {what}");
        thread::sleep(Duration::from_millis(5));
    }
}

fn single(name: &str, partitions: u32) -> ControlRequest {
    let (name, partitions, replication_factor) = (name.to_owned(), Some(partitions), Some(1));
    ControlRequest::CreateTopic(CreateTopic {
        name,
        partitions,
        replication_factor,
        ..Default::default()
    })
}

impl Cluster {
    fn new(voters: usize) -> Self {
        Self { root: TempDir::new().unwrap(), voters, names: Arc::default() }
    }

    /// Listening, but not yet under its name.
    fn spawn(&self, id: usize) -> (Node, SocketAddr) {
        let voters: Vec<_> = (1..=self.voters).map(|id| format!("{id}@n{id}:1")).collect();
        let mut settings = BrokerSettings::from_pairs(&[
            ("node.id", &id.to_string()),
            ("controller.quorum.voters", &voters.join(",")),
            ("listeners", &format!("CONTROLLER://n{id}:1")),
            ("broker.session.timeout.ms", "1000"),
        ])
        .unwrap();
        settings.log_dirs = vec![self.root.path().join(id.to_string())];
        settings.peer_listener.as_mut().unwrap().bind = "127.0.0.1:0".parse().unwrap();
        let directories = Directories::open(&settings).unwrap();
        let mut prepared = Prepared::new(settings.into(), &directories, 1).unwrap();
        let names = self.names.clone();
        prepared.resolver = Arc::new(move |Address { host, .. }| {
            let mut names = names.lock().unwrap();
            let found = names.known.get(&host).map(|socket| vec![*socket]);
            names.misses += usize::from(found.is_none());
            std::future::ready(found.ok_or_else(|| io::Error::other("no such name"))).boxed()
        });
        let socket = prepared.listener.as_ref().unwrap().local_addr().unwrap();
        let store = prepared.store.clone();
        let control = Control::spawn(prepared, Shutdown::default()).unwrap();
        (Node { control, store, directories }, socket)
    }

    fn name(&self, id: usize, socket: SocketAddr) {
        self.names.lock().unwrap().known.insert(format!("n{id}"), socket);
    }

    fn start<const N: usize>(&self, ids: [usize; N]) -> [Node; N] {
        let nodes = ids.map(|id| {
            let (node, socket) = self.spawn(id);
            self.name(id, socket);
            node
        });
        thread::scope(|scope| nodes.iter().for_each(|node| drop(scope.spawn(|| node.enter()))));
        nodes
    }
}

impl Node {
    fn enter(&self) {
        self.control.join(&self.directories).unwrap();
        self.control.register(LastStop::Unclean, Default::default).unwrap();
    }

    fn standing_of(&self, id: i32) -> Standing {
        self.view().brokers[&BrokerId(id)].standing
    }

    fn controller(&self) -> Option<BrokerId> {
        self.control.quorum().borrow().controller
    }
}

#[test]
fn a_cluster_forms_once_a_late_name_resolves() {
    let cluster = Cluster::new(2);
    let [(one, first), (two, second)] = [1, 2].map(|id| cluster.spawn(id));
    cluster.name(1, first);
    thread::scope(|scope| {
        scope.spawn(|| one.enter());
        scope.spawn(|| two.enter());
        wait_until("the name has been missed", || cluster.names.lock().unwrap().misses > 3);
        assert_eq!(one.view().cluster_id, None);
        cluster.name(2, second);
    });
    let voters = vec![BrokerId(1), BrokerId(2)];
    assert_eq!(*two.control.quorum().borrow(), Quorum { controller: Some(BrokerId(1)), voters });
}

#[test]
fn a_lone_voter_sends_heartbeats_again_once_another_node_joins() {
    let cluster = Cluster::new(1);
    let [one] = cluster.start([1]);
    let [two] = cluster.start([2]);
    let member = &one.control.member;
    let last_sent =
        || member.metrics(|it| it.heartbeat.clone()?.get(&two.control.member.id).copied()?);
    // Nothing is being committed, so only the tick sends anything.
    for _ in 0..8 {
        let before = last_sent();
        wait_until("a heartbeat is answered", || last_sent() != before);
    }
    assert_eq!(one.standing_of(2), Standing::Live);
}

#[test]
fn c1_a_learner_catches_up_from_a_snapshot_of_200_000_partitions_and_keeps_it() {
    let cluster = Cluster::new(1);
    let [one] = cluster.start([1]);
    one.call(single("a", 100_000)).unwrap();
    one.call(single("b", 100_000)).unwrap();
    let raft = one.control.member.raft.clone();
    one.control.run(async move { raft.trigger().snapshot().await }).unwrap();
    wait_until("there is a snapshot", || one.store.snapshot().snapshot.topics().count() == 2);
    // A restart leaves none of the entries that the snapshot covers.
    one.stop();
    let [one] = cluster.start([1]);

    for _with_empty_directories_and_again in 0..2 {
        let [two] = cluster.start([2]);
        assert_eq!(two.store.snapshot().snapshot.partitions().count(), 200_000);
        wait_until("the views are equal", || two.view() == one.view());
    }
}

#[test]
fn s10_a_follower_with_a_full_disk_is_fenced_and_comes_back_when_there_is_room() {
    let cluster = Cluster::new(1);
    let [one, two] = cluster.start([1, 2]);
    wait(two.store.inject(true, false));
    // More than the reserve.
    for _ in 0..8 {
        one.call(single("large", 100_000)).unwrap();
        one.call(delete("large")).unwrap();
    }
    wait_until("it is fenced", || one.standing_of(2) == Standing::Fenced);
    wait(two.store.inject(false, false));
    wait_until("it is back", || two.view() == one.view() && one.standing_of(2) == Standing::Live);
    assert!(!two.has_failed());
}

#[test]
fn c3_a_controller_whose_disk_hangs_or_is_full_gives_way() {
    let cluster = Cluster::new(3);
    let nodes = cluster.start([1, 2, 3]);
    let create_through = |node: &Node, name| {
        wait_until("the topic is made", || {
            let _ = node.call(single(name, 100_000));
            node.view().topic_named(name).is_some()
        });
    };
    let hold = nodes[0].store.hang();
    create_through(&nodes[1], "past-a-hung-disk");
    drop(hold);

    wait_until("another leads", || nodes[1].controller().is_some_and(|id| id != BrokerId(1)));
    let full = nodes[1].controller().unwrap();
    wait(nodes[full.0 as usize - 1].store.inject(true, false));
    create_through(&nodes[0], "past-a-full-disk");
    wait_until("a third leads", || nodes[0].controller().is_some_and(|id| id != full));
}

#[test]
fn c3_a_leader_without_a_majority_stops_acting_and_repeats_no_clients_command() {
    let cluster = Cluster::new(3);
    let [one, two, three] = cluster.start([1, 2, 3]);
    assert_eq!(one.controller(), Some(BrokerId(1)));
    drop((two, three));
    // It is written while the lease holds, and commits when the others return.
    assert_eq!(one.call(single("in-doubt", 1)).unwrap_err().code, ErrorCode::RequestTimedOut);
    wait_until("there is no controller", || one.controller().is_none());
    assert!(one.view().topic_named("in-doubt").is_none());

    thread::scope(|scope| {
        let waiting = scope.spawn(|| one.call(single("patient", 1)));
        let _two = cluster.start([2]);
        waiting.join().unwrap().unwrap();
    });
}

#[test]
fn a_followers_connection_is_passed_on_unread_and_a_strangers_is_closed() {
    let cluster = Cluster::new(1);
    let (node, socket) = cluster.spawn(1);
    let send = |bytes: &[u8]| {
        let mut stream = TcpStream::connect(socket).unwrap();
        stream.write_all(bytes).unwrap();
        stream
    };
    let too_long = [&preamble(u16::MAX)[..], &u32::MAX.to_le_bytes()].concat();
    for refused in [&preamble(3)[..], b"GET / HT", b"CHPR\x02\0\0\0", &too_long] {
        assert_eq!(send(refused).read(&mut [0]).unwrap(), 0);
    }

    let (pass, passed) = std::sync::mpsc::channel();
    node.control.on_follower(move |shard, socket| pass.send((shard, socket)).unwrap());
    drop(send(b"CHPR\x01\0\x03\0rest"));
    let (shard, socket) = passed.recv().unwrap();
    let stream = TcpStream::from(std::os::fd::AsFd::as_fd(&socket).try_clone_to_owned().unwrap());
    stream.set_nonblocking(false).unwrap();
    assert!(stream.nodelay().unwrap());
    assert_eq!((shard, io::read_to_string(stream).unwrap().as_str()), (3, "rest"));
}
