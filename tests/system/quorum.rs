//! The metadata quorum of real processes, seen through topics and logs.

use std::net::{Shutdown, TcpListener, TcpStream};
use std::process::Command;
use std::{fs, io, thread};

use crate::harness::{Broker, Cluster, Port, wait_until};

fn create(broker: &Broker, topic: &str) {
    broker.run(&["topic", "create", topic], b"");
}

fn wait_for_topic(broker: &Broker, topic: &str) {
    let topics = || String::from_utf8(broker.run(&["topic", "list"], b"")).unwrap();
    wait_until("the topic is listed", || topics().contains(topic));
}

fn assert_topics_spread(cluster: &Cluster, topic: &str) {
    create(cluster.brokers.iter().rfind(|broker| broker.is_running()).unwrap(), topic);
    let running = cluster.brokers.iter().filter(|broker| broker.is_running());
    running.for_each(|broker| wait_for_topic(broker, topic));
}

/// With a minimum of three, an ack needs every pipeline.
fn assert_records_spread(cluster: &Cluster, topic: &str) {
    let broker = cluster.brokers.last().unwrap();
    broker.run(&["topic", "alter", topic, "--config", "min.insync.replicas=3"], b"");
    broker.run(&["produce", topic], b"a\n");
    assert_eq!(broker.run(&["consume", topic, "--from", "start", "--until-end"], b""), b"a\n");
}

fn wait_for_line(broker: &Broker, line: &str) {
    wait_until(line, || broker.log().contains(line));
}

fn count(cluster: &Cluster, line: &str) -> usize {
    cluster.log().matches(line).count()
}

fn is_ready(broker: &Broker) -> bool {
    broker.http_get("/readyz").is_some_and(|(status, _)| status == 200)
}

/// The last line of a process that must fail.
#[track_caller]
fn last_words(broker: &mut Broker) -> String {
    assert_eq!(broker.wait_for_exit().code(), Some(1));
    broker.log().lines().last().unwrap().to_owned()
}

/// Another process, with directories and ports of its own, under a node id of `cluster`.
fn twin(cluster: &Cluster, node_id: usize, port: &Port) -> Broker {
    let mut twin = Broker::new(1);
    twin.set("node.id", node_id).set("broker.session.timeout.ms", 200);
    twin.set("controller.quorum.bootstrap.servers", cluster.peer_ports[0].address());
    twin.set("listeners", format!("CONTROLLER://{}", port.address()));
    twin.set("advertised.listeners", format!("CONTROLLER://{}", port.address()));
    twin
}

#[test]
fn d2_a_cluster_forms_only_with_every_voter_and_stops_cleanly_at_once_or_one_by_one() {
    let mut cluster = Cluster::new(&[1, 2, 3, 1], 3);
    [1, 2, 4].into_iter().for_each(|id| cluster[id].spawn());
    for id in [1, 2, 4] {
        wait_for_line(&cluster[id], "waiting for every voter");
        assert!(cluster[id].log().contains(&cluster.peer_ports[2].address()));
        assert!(!is_ready(&cluster[id]));
    }
    cluster[2].stop();
    cluster.start_all();
    assert_topics_spread(&cluster, "first");

    cluster.stop_all();
    cluster.start_all();
    assert_topics_spread(&cluster, "second");
    let controller = cluster.controller();
    let fenced = count(&cluster, "is fenced");
    cluster[controller].stop();
    assert_ne!(cluster.controller(), controller);
    assert_eq!(count(&cluster, "is fenced"), fenced);
    cluster.brokers.iter_mut().filter(|broker| broker.is_running()).for_each(Broker::stop);
    assert_eq!(count(&cluster, "formed the new cluster"), 1);
}

#[test]
fn c1_a_killed_or_frozen_controller_is_replaced_and_fenced_and_no_topic_is_lost() {
    let mut cluster = Cluster::started(&[1, 2, 1, 1], 3);
    let first = cluster.controller();
    create(&cluster[first], "before");
    cluster[first].kill();
    // The learner finds the next controller while this call waits.
    assert_topics_spread(&cluster, "during");
    wait_for_line(&cluster[cluster.controller()], &format!("broker {first} is fenced"));
    cluster[first].start();

    let second = cluster.controller();
    cluster[second].freeze();
    let third = cluster.controller();
    wait_for_line(&cluster[third], &format!("broker {second} is fenced"));
    cluster[second].thaw();
    wait_for_line(&cluster[third], &format!("broker {second} is back"));
    wait_for_line(&cluster[second], "no longer the controller");
    assert_topics_spread(&cluster, "after");
    for topic in ["before", "during"] {
        cluster.brokers.iter().for_each(|broker| wait_for_topic(broker, topic));
    }
    assert_eq!((count(&cluster, "is fenced"), cluster.controller()), (2, third));
}

#[test]
fn c3_a_killed_broker_is_fenced_without_waiting_for_its_session_to_end() {
    let mut cluster = Cluster::new(&[1, 1], 1);
    cluster.set("broker.session.timeout.ms", 3_600_000).start_all();
    // By now a heartbeat has opened the connection whose end is the sign.
    assert_topics_spread(&cluster, "t");
    cluster[2].kill();
    wait_for_line(&cluster[1], "broker 2 is fenced");
}

#[test]
fn c2_a_wiped_voter_elects_nobody_until_it_has_caught_up() {
    let (a, b, c) = (1, 2, 3);
    let mut cluster = Cluster::started(&[1, 1, 1], 3);
    cluster[c].stop();
    create(&cluster[a], "on-a-and-b");
    cluster[b].wipe();
    cluster[a].kill();
    let elections = count(&cluster, "the new controller");
    let reported = [b, c].map(|id| cluster[id].log().matches("waiting for the controller").count());
    [b, c].into_iter().for_each(|id| cluster[id].spawn());
    // The second report comes several election time-outs after the first.
    for (id, before) in [b, c].into_iter().zip(reported) {
        let reports = || cluster[id].log().matches("waiting for the controller").count();
        wait_until("it has reported twice", || reports() >= before + 2);
    }
    assert_eq!(count(&cluster, "the new controller"), elections);
    assert!(!is_ready(&cluster[b]) && !is_ready(&cluster[c]));

    cluster.start_all();
    cluster.brokers.iter().for_each(|broker| wait_for_topic(broker, "on-a-and-b"));
    cluster[a].stop();
    assert_topics_spread(&cluster, "on-b-and-c");
    assert_eq!(count(&cluster, "node 2 has caught up, and is a voter"), 1);
    assert_eq!(count(&cluster, "formed the new cluster"), 1);
}

#[test]
fn c3_a_second_process_is_refused_a_live_nodes_id_and_ousts_only_a_fenced_one() {
    let mut cluster = Cluster::new(&[1, 1, 1], 3);
    cluster.set("broker.session.timeout.ms", 1000).start_all();
    let id = if cluster.controller() == 3 { 2 } else { 3 };
    let port = Port::lease();
    let mut blank = twin(&cluster, id, &port);
    blank.spawn();
    assert!(last_words(&mut blank).contains(&format!("is running as node {id}")));

    let mut copy = twin(&cluster, id, &port);
    let voters = cluster.peer_ports.iter().map(Port::address).collect::<Vec<_>>().join(",");
    copy.set("controller.quorum.bootstrap.servers", voters);
    let mut cp = Command::new("cp");
    assert!(
        cp.arg("-r").args([cluster[id].data_dir(), copy.data_dir()]).status().unwrap().success()
    );
    copy.spawn();
    assert!(last_words(&mut copy).contains("a copy of these log directories"));
    assert_topics_spread(&cluster, "undisturbed");
    assert_eq!(count(&cluster, "is fenced") + count(&cluster, "a voter again"), 0);

    cluster[id].freeze();
    wait_for_line(&cluster[cluster.controller()], &format!("broker {id} is fenced"));
    blank.start();
    cluster[id].thaw();
    assert!(last_words(&mut cluster[id]).contains(&format!("has registered as node {id}")));
}

#[test]
fn d2_a_node_without_its_metadata_or_of_another_cluster_changes_nothing() {
    let mut cluster = Cluster::started(&[1, 1, 1], 3);
    assert_topics_spread(&cluster, "kept");
    cluster[3].stop();
    let log = cluster[3].data_dir().join("metadata/log");
    fs::write(&log, b"damaged").unwrap();
    for _damaged_and_then_missing in 0..2 {
        cluster[3].spawn();
        assert!(last_words(&mut cluster[3]).contains("move all of log.dirs aside"));
        let _ = fs::remove_file(&log);
    }
    assert!(cluster[3].data_dir().join("journal").exists());

    let mut other = Cluster::started(&[1, 1, 1], 3);
    other.stop_all();
    cluster[3].set("log.dirs", other[3].data_dir().display()).spawn();
    wait_for_line(&cluster[3], "node 3 belongs to cluster");
    wait_for_line(&cluster[1], "node 3 belongs to cluster");
    cluster[3].stop();

    let mut lone = Broker::new(1);
    lone.set("node.id", 3).start();
    lone.stop();
    cluster[3].set("log.dirs", lone.data_dir().display()).spawn();
    assert!(last_words(&mut cluster[3]).contains("whose voters are [3]"));
    assert_eq!(count(&cluster, "broker 3 registered"), 1);
}

#[test]
fn a_cluster_of_two_forms_over_ipv6_from_addresses_alone() {
    let mut cluster = Cluster::new(&[1, 1, 1], 0);
    let addresses: Vec<_> =
        cluster.peer_ports.iter().map(|p| format!("[::1]:{}", p.number)).collect();
    cluster.set("controller.quorum.bootstrap.servers", addresses[..2].join(","));
    for (broker, address) in cluster.brokers.iter_mut().zip(&addresses) {
        broker.set("listeners", format!("CONTROLLER://{address}"));
    }
    cluster.start_all();
    cluster.stop_all();
    cluster.start_all();
    assert_topics_spread(&cluster, "t");
    assert_records_spread(&cluster, "t");
    assert!(cluster[1].log().contains("failover needs three voters"));

    // With such a list, it would form a second cluster if it came back blank.
    cluster[1].kill();
    cluster[1].set("controller.quorum.bootstrap.servers", &addresses[0]).spawn();
    assert!(last_words(&mut cluster[1]).contains("whose voters are [1, 2]"));
}

/// Passes connections on until the tests end.
fn forward(to: String) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap().to_string();
    let pump = |from: &TcpStream, to: &TcpStream| {
        let (mut from, mut to) = (from.try_clone().unwrap(), to.try_clone().unwrap());
        to.set_nodelay(true).unwrap();
        thread::spawn(move || (io::copy(&mut from, &mut to), to.shutdown(Shutdown::Both)));
    };
    thread::spawn(move || {
        for near in listener.incoming().flatten() {
            if let Ok(far) = TcpStream::connect(&to) {
                pump(&near, &far);
                pump(&far, &near);
            }
        }
    });
    address
}

#[test]
fn nodes_reach_each_other_at_advertised_addresses_that_differ_from_the_bound_ones() {
    let mut cluster = Cluster::new(&[1, 1, 1, 1], 3);
    let outside: Vec<_> = cluster.peer_ports.iter().map(|port| forward(port.address())).collect();
    let voters = format!("1@{},2@{},3@{}", outside[0], outside[1], outside[2]);
    cluster.set("controller.quorum.voters", voters);
    cluster[4].set("advertised.listeners", format!("CONTROLLER://{}", outside[3]));
    cluster.start_all();
    let controller = cluster.controller();
    cluster[controller].stop();
    assert_topics_spread(&cluster, "t");
    assert_records_spread(&cluster, "t");
}
