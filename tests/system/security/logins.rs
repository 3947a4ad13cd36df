//! Users and ACLs, from the command line.

use std::path::Path;

use super::*;
use crate::commands::json_of;

fn holds(path: &Path, secret: &str) -> bool {
    match fs::read_dir(path) {
        Ok(children) => children.flatten().any(|child| holds(&child.path(), secret)),
        Err(_) => String::from_utf8_lossy(&fs::read(path).unwrap()).contains(secret),
    }
}

#[test]
fn users_and_acls_hold_on_every_broker_through_a_restart_and_no_password_is_kept_or_shown() {
    let authority = Authority::new();
    let (mut cluster, root) = (secured(&[2, 1, 1], &authority), authority.root());
    cluster.start_all();
    run(&cluster[1], &format!("user set ann {root}"), "anns-secret\r\n");
    run(&cluster[1], &format!("topic create pay-1 --partitions 3 {root}"), "");
    let ann = authority.login("SCRAM-SHA-256", "ann", "anns-secret");
    fail(&cluster[1], &format!("produce pay-1 {ann}"), "lacks the permission");
    let rules = format!("--user ann --operation read,write --topic pay- --prefixed {root}");
    run(&cluster[1], &format!("acl add {rules}"), "");
    cluster.stop_all();
    cluster.start_all();

    // Many TLS records, in each direction and between the brokers.
    let lines: String = (0..40).map(|number| format!("{number:050000}\n")).collect();
    run(&cluster[2], &format!("produce pay-1 --partition 1 {ann}"), &lines);
    for (broker, mechanism) in [(1, "SCRAM-SHA-256"), (2, "SCRAM-SHA-512"), (3, "PLAIN")] {
        let ann = authority.login(mechanism, "ann", "anns-secret");
        assert!(run(&cluster[broker], &format!("consume pay-1 --until-end {ann}"), "") == lines);
        let guess = authority.login(mechanism, "ann", "a-wrong-secret");
        fail(&cluster[broker], &format!("topic list {guess}"), "name or password is wrong");
    }
    fail(&cluster[1], &format!("topic delete pay-1 {ann}"), "`delete` on topic");
    fail(&cluster[1], &format!("user set ann {ann}"), "`alter` on the cluster");
    fail(&cluster[1], "topic list", "security.protocol");
    assert_eq!(json_of(&cluster[1], &format!("acl list {root}"))[0]["operation"], "read");
    run(&cluster[1], &format!("acl remove {rules}"), "");
    assert_eq!(run(&cluster[1], &format!("topic list --json {ann}"), ""), "[]\n");
    run(&cluster[1], &format!("user delete ann {root}"), "");
    fail(&cluster[1], &format!("topic list {ann}"), "name or password is wrong");

    let settings = run(&cluster[1], &format!("cluster config --all {root}"), "");
    assert!(settings.contains("sasl.jaas.config") && !settings.contains("-secret"), "{settings}");
    cluster.stop_all();
    // Each broker's directory has its log too.
    assert!(!cluster.brokers.iter().any(|broker| holds(broker.dir.path(), "-secret")));
}

#[test]
fn the_load_generator_logs_in_with_both_protocols() {
    let authority = Authority::new();
    let mut cluster = secured(&[2], &authority);
    cluster.start_all();
    let (root, guess) = (authority.root(), authority.login("PLAIN", "root", "guess"));
    for (protocol, port) in [("native", &cluster[1].native), ("kafka", &cluster[1].kafka)] {
        let bench = format!("bench --protocol {protocol} --bootstrap {}", port.address());
        run(&cluster[1], &format!("{bench} --warmup 0s --duration 1s --rate 500 {root}"), "");
        fail(&cluster[1], &format!("{bench} {guess}"), "name or password is wrong");
    }
}
