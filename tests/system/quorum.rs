//! The metadata quorum of real processes, seen through topics and logs.

use std::fs;
use std::time::Instant;

use crate::harness::{Broker, Cluster, wait_until};

fn create(broker: &Broker, topic: &str) {
    broker.run(&["topic", "create", topic], b"");
}

fn wait_for_topic(broker: &Broker, topic: &str) {
    let is_listed =
        || String::from_utf8(broker.run(&["topic", "list"], b"")).unwrap().contains(topic);
    wait_until("the topic is listed", is_listed);
}

fn wait_for_line(cluster: &Cluster, line: &str, times: usize) {
    wait_until(line, || cluster.log().matches(line).count() >= times);
}

#[test]
fn smoke() {
    let t = Instant::now();
    let lap = |what: &str| eprintln!("{what} {:?}", t.elapsed());
    let mut cluster = Cluster::started(&[1, 2, 3, 1], 3);
    lap("started");
    create(&cluster[4], "first");
    cluster.brokers.iter().for_each(|broker| wait_for_topic(broker, "first"));
    let c = cluster.controller();
    lap("kill controller");
    cluster[c].kill();
    wait_for_line(&cluster, &format!("broker {c} is fenced"), 1);
    lap("fenced");
    cluster[c].wipe();
    cluster[c].start();
    lap("wiped back");
    cluster[4].kill();
    wait_for_line(&cluster, "broker 4 is fenced", 1);
    lap("4 fenced");
    cluster[4].start();
    lap("4 back");
    let c = cluster.controller();
    cluster[c].stop();
    lap("controller stopped");
    cluster[c].start();
    lap("back");
    cluster.stop_all();
    lap("all stopped");
    cluster.start_all();
    lap("all started");
    for id in 1..=4 {
        cluster[id].stop();
        lap("one stopped");
    }
    eprintln!("{}", cluster.log());
    let _ = fs::metadata(".");
}
