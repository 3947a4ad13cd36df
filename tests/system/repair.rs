//! Damaged files and failed log directories, as an operator meets them.

use std::fs;
use std::path::PathBuf;

use serde_json::{Value, json};

use crate::harness::{Broker, Cluster, chiplog, run_with_input, wait_until};

fn line(number: usize) -> String {
    format!("{number:05000}\n")
}

/// A batch for each.
fn produce(broker: &Broker, count: usize) -> String {
    (0..count).map(line).inspect(|it| drop(broker.run(&["produce", "t"], it.as_bytes()))).collect()
}

/// Flips a bit in that record, while the broker is stopped.
fn rot(broker: &Broker, record: usize) -> PathBuf {
    let path = broker.data_dir().join("t-0/00000000000000000000.log");
    let mut bytes = fs::read(&path).unwrap();
    bytes[record * 5070 + 2500] ^= 1;
    fs::write(&path, bytes).unwrap();
    path
}

fn consume(broker: &Broker, topic: &str) -> Option<String> {
    let output = run_with_input(&mut broker.cli(&["consume", topic, "--until-end"]), b"");
    output.status.success().then(|| String::from_utf8(output.stdout).unwrap())
}

fn damaged(broker: &Broker) -> Value {
    let status = broker.run(&["cluster", "status", "--json"], b"");
    serde_json::from_slice::<Value>(&status).unwrap()["damaged"].take()
}

#[test]
fn s3_three_brokers_that_are_damaged_in_different_places_mend_each_other() {
    let mut cluster = Cluster::started(&[1, 2, 3], 3);
    cluster.brokers[0].run(&["topic", "create", "t", "--partitions", "1"], b"");
    let all = produce(&cluster.brokers[0], 5);
    cluster.stop_all();
    cluster.brokers.iter().enumerate().for_each(|(place, broker)| drop(rot(broker, place)));
    cluster.set("log.scrub.interval.ms", 100).start_all();
    let is_sound = |broker: &Broker| broker.log().contains("the replica is sound again");
    wait_until("all have mended", || cluster.brokers.iter().all(is_sound));
    wait_until("no mark is left", || damaged(&cluster.brokers[0]) == json!([]));
    assert!(consume(&cluster.brokers[0], "t") == Some(all));
    cluster.stop_all();
    for broker in &cluster.brokers {
        let verified = chiplog().args(["log", "verify"]).arg(broker.data_dir()).output().unwrap();
        assert!(verified.status.success(), "{verified:?}");
    }
}

#[test]
fn s3_with_no_peer_verify_names_what_is_lost_and_its_advice_works() {
    let mut broker = Broker::started(1);
    produce(&broker, 4);
    broker.stop();
    let path = rot(&broker, 1);
    let verified = chiplog().args(["log", "verify"]).arg(broker.data_dir()).output().unwrap();
    let report = String::from_utf8(verified.stderr).unwrap();
    assert!(report.contains(&format!("t-0: {path:?} is damaged at byte 50")), "{report}");
    assert!(report.contains("offsets 1 to 1 cannot be read"), "{report}");

    broker.set("log.scrub.interval.ms", 100).start();
    let marked = json!([{ "topic": "t", "partition": 0, "brokers": [1] }]);
    wait_until("the replica is marked", || damaged(&broker) == marked);
    assert_eq!(consume(&broker, "t"), None);
    let advice = report.lines().find_map(|line| line.split_once(": chiplog ")).unwrap().1;
    broker.run(&Vec::from_iter(advice.split(' ')), b"");
    wait_until("the mark has gone", || damaged(&broker) == json!([]));
    assert!(consume(&broker, "t") == Some([0, 2, 3].map(line).concat()));
}

#[test]
fn s2_a_log_directory_that_is_missing_or_unreadable_takes_only_its_partitions_offline() {
    let mut broker = Broker::new(1);
    let [first, second, away] = ["a", "b", "away"].map(|name| broker.dir.path().join(name));
    broker.set("log.dirs", format!("{},{}", first.display(), second.display())).start();
    for topic in ["on-a", "on-b"] {
        broker.run(&["produce", topic], topic.as_bytes());
    }
    broker.stop();
    fs::rename(&second, &away).unwrap();
    for is_missing in [true, false] {
        if !is_missing {
            fs::write(&second, "no directory").unwrap();
        }
        broker.start();
        assert_eq!(consume(&broker, "on-a").unwrap(), "on-a\n");
        let impatient = ["produce", "on-b", "-X", "delivery.timeout.ms=3000"];
        let refused = run_with_input(&mut broker.cli(&impatient), b"refused\n");
        assert_eq!(refused.status.code(), Some(1));
        assert!(broker.log().contains(&format!("cannot use the log directory {second:?}")));
        broker.stop();
    }
    fs::remove_file(&second).unwrap();
    fs::rename(&away, &second).unwrap();
    broker.start();
    assert_eq!(consume(&broker, "on-b").unwrap(), "on-b\n");
}
