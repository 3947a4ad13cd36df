//! Records on real brokers of one, two and three shards, while those are killed, frozen and wiped.

use serde_json::Value;

use crate::harness::{Broker, Cluster, chiplog, run_with_input, succeeded, wait_until};
use crate::load::{Load, PARTITIONS, TOPIC, await_isr_size, create, partitions};

/// Stops the cluster. Every broker must then hold the same batches, with `records` in each partition.
fn assert_replicas_are_equal(mut cluster: Cluster, records: u64) {
    await_isr_size(&cluster[1], cluster.brokers.len());
    cluster.stop_all();
    let dump = |broker: &Broker| {
        let output =
            chiplog().args(["log", "dump", "--records", "--json"]).arg(broker.data_dir()).output();
        let lines = String::from_utf8(succeeded(output.unwrap())).unwrap();
        let mut lines: Vec<_> = lines.lines().map(str::to_owned).collect();
        lines.sort();
        lines
    };
    let first = dump(&cluster[1]);
    let stored = first.iter().filter(|line| line.contains("\"value\":")).count();
    assert_eq!(stored as u64, records * PARTITIONS);
    assert!(cluster.brokers[1..].iter().all(|broker| dump(broker) == first));
}

/// Does `fault` to the leader of the first partition, to one of its followers and to the controller.
/// `mend` brings the broker back.
fn in_turn(fault: fn(&mut Broker), mend: fn(&mut Broker)) {
    let mut cluster = Cluster::new(&[1, 2, 3], 3);
    cluster.set("leader.imbalance.check.interval.seconds", 1).start_all();
    create(&cluster[1], &[]);
    let load = Load::start(&cluster);
    for role in ["leader", "follower", "controller"] {
        load.await_progress();
        let (controller, first) = (cluster.controller(), partitions(&cluster[1]).remove(0));
        let is_follower = |id: &usize| Some(*id as i32) != first.leader && *id != controller;
        let victim = match role {
            "leader" => first.leader.unwrap() as usize,
            "follower" => (1..=3).find(is_follower).unwrap(),
            _ => controller,
        };
        fault(&mut cluster[victim]);
        let survivor = victim % 3 + 1;
        await_isr_size(&cluster[survivor], 2);
        load.await_progress();
        mend(&mut cluster[victim]);
        await_isr_size(&cluster[survivor], 3);
        wait_until("it votes again", || {
            let status = cluster[survivor].run(&["cluster", "status", "--json"], b"");
            let status: Value = serde_json::from_slice(&status).unwrap();
            status["brokers"].as_array().unwrap().iter().all(|broker| broker["voter"] == true)
        });
    }
    assert_replicas_are_equal(cluster, load.finish());
}

#[test]
fn nothing_is_lost_or_doubled_when_each_role_is_killed() {
    in_turn(Broker::kill, Broker::start);
}

#[test]
fn nothing_is_lost_or_doubled_when_each_role_is_frozen() {
    in_turn(Broker::freeze, Broker::thaw);
}

#[test]
fn nothing_is_lost_or_doubled_when_each_role_is_restarted() {
    in_turn(Broker::stop, Broker::start);
}

#[test]
fn nothing_is_lost_or_doubled_when_each_role_is_wiped() {
    in_turn(Broker::wipe, Broker::start);
}

#[test]
fn with_two_of_three_replicas_down_acks_all_is_refused_and_committed_records_are_read() {
    let mut cluster = Cluster::started(&[2, 1, 3], 1);
    cluster[1].run(&["topic", "create", TOPIC, "--replica-assignment", "2:3:1"], b"");
    cluster[1].run(&["produce", TOPIC], b"a\nb\n");
    cluster[2].stop();
    cluster[3].kill();
    await_isr_size(&cluster[1], 1);

    let mut produce = cluster[1].cli(&["produce", TOPIC, "-X", "delivery.timeout.ms=500"]);
    let refused = run_with_input(&mut produce, b"refused\n");
    assert_eq!(refused.status.code(), Some(1));
    assert!(String::from_utf8_lossy(&refused.stderr).contains("min.insync.replicas is 2"));
    cluster[1].run(&["produce", TOPIC, "--acks", "1"], b"c\n");
    let consume = ["consume", TOPIC, "--from", "start", "--until-end"];
    assert_eq!(cluster[1].run(&consume, b""), b"a\nb\n");

    cluster[3].start();
    wait_until("the rest is committed", || cluster[1].run(&consume, b"") == b"a\nb\nc\n");
}

#[test]
fn all_three_are_killed_under_load_and_two_of_them_serve_every_ack() {
    let mut cluster = Cluster::started(&[1, 2, 3], 3);
    create(&cluster[1], &[]);
    let load = Load::start(&cluster);
    load.await_progress();
    cluster.brokers.iter_mut().for_each(Broker::kill);
    cluster.brokers[1..].iter_mut().for_each(Broker::spawn);
    cluster.brokers[1..].iter_mut().for_each(Broker::wait_until_ready);
    load.await_progress();
    assert!(load.finish() >= 60);
    assert!(!cluster.log().contains("may lack"));
}

#[test]
fn a_broker_of_64_unpinned_shards_replicates_over_ipv6() {
    let mut cluster = Cluster::new(&[64, 2], 1);
    let voter = format!("1@[::1]:{}", cluster.peer_ports[0].number);
    cluster.set("controller.quorum.voters", voter).set("socket.request.max.bytes", 2 << 20);
    for (broker, peer) in cluster.brokers.iter_mut().zip(&cluster.peer_ports) {
        broker.set("listeners", format!("CONTROLLER://[::1]:{}", peer.number));
    }
    cluster.start_all();
    create(&cluster[1], &[]);
    let load = Load::start(&cluster);
    load.await_progress();
    assert_replicas_are_equal(cluster, load.finish());
}
