//! Changing the voters, and going on after most of them are lost.

use serde_json::{Value, json};

use crate::commands::{fail, json_of, succeed};
use crate::harness::{Broker, Cluster, wait_until};
use crate::load::{Load, PARTITIONS, await_isr_size, create, partitions};

fn voters(through: &Broker) -> Value {
    json_of(through, "cluster status")["voters"].clone()
}

/// `cluster recover`, with the broker's settings. The error is what it said.
fn recover(broker: &Broker, flags: &[&str]) -> Result<Value, String> {
    let mut command = broker.cli(&[&["cluster", "recover", "--json"], flags].concat());
    let output = command.args(broker.serve_command().get_args().skip(1)).output().unwrap();
    match output.status.success() {
        true => Ok(serde_json::from_slice(&output.stdout).unwrap()),
        false => Err(String::from_utf8(output.stderr).unwrap()),
    }
}

fn count_records(through: &Broker) -> u64 {
    succeed(through, "consume t --until-end", b"").split(|byte| *byte == b'\n').count() as u64 - 1
}

#[test]
fn c2_the_controllers_vote_passes_to_a_new_broker_under_load_and_failover_goes_on() {
    let mut cluster = Cluster::new(&[1, 2, 3, 1], 3);
    cluster.set("auto.move.max.disk.percent", 100).start_all();
    create(&cluster[4], &[]);
    let (load, old) = (Load::start(&cluster), cluster.controller());
    fail(&cluster[4].bootstrap(), &format!("cluster decommission {old}"), b"", 1, "voter remove");
    assert_eq!(json_of(&cluster[4], "cluster voter add 4")["voters"], json!([1, 2, 3, 4]));
    succeed(&cluster[4], &format!("cluster voter remove {old}"), b"");
    succeed(&cluster[4], &format!("cluster decommission {old}"), b"");
    cluster[old].stop();

    // With the old list of voters in its settings.
    let next = cluster.controller();
    await_isr_size(&cluster[4], 3);
    cluster[next].kill();
    load.await_progress();
    cluster[next].start();
    assert_eq!(voters(&cluster[next]), (1..=4).filter(|id| *id != old).collect::<Value>());
    load.finish();
}

#[test]
fn a_survivor_recovers_the_cluster_after_two_of_three_machines_are_wiped() {
    let mut cluster = Cluster::started(&[1, 2, 3], 3);
    create(&cluster[1], &[]);
    succeed(&cluster[1], "topic create elsewhere --replica-assignment 3", b"");
    let load = Load::start(&cluster);
    load.await_progress();
    let stored = load.finish() * PARTITIONS;
    await_isr_size(&cluster[2], 3);
    cluster[2].freeze();
    cluster[1].wipe();
    cluster[3].wipe();
    cluster[2].kill();
    assert!(recover(&cluster[1], &["--yes"]).unwrap_err().contains("no metadata"));

    let plan = recover(&cluster[2], &[]).unwrap();
    let states =
        Vec::from_iter(plan["partitions"].as_array().unwrap().iter().map(|it| &it["state"]));
    assert_eq!(states, [&["absent"][..], &["in_sync"; 6]].concat());
    assert_eq!(recover(&cluster[2], &["--yes"]).unwrap()["partitions"], plan["partitions"]);
    cluster[3].set("unsafe.accept.data.loss", true);
    cluster.start_all();
    assert_eq!(voters(&cluster[2]), json!([2]));
    for id in [1, 3] {
        succeed(&cluster[2], &format!("cluster voter add {id}"), b"");
    }
    await_isr_size(&cluster[2], 3);
    cluster[2].stop();
    succeed(&cluster[1], "produce t", b"after\n");
    assert_eq!(count_records(&cluster[3]), stored + 1);
}

#[test]
fn voters_that_a_recovery_left_out_are_fenced_and_can_rejoin_with_their_records() {
    let mut cluster = Cluster::started(&[1, 2, 1], 3);
    create(&cluster[1], &[]);
    succeed(&cluster[1], "topic create theirs --replica-assignment 2", b"");
    succeed(&cluster[1], "produce theirs", b"kept\n");
    await_isr_size(&cluster[1], 3);
    cluster[1].stop();
    assert!(recover(&cluster[1], &["--yes"]).unwrap_err().contains("is running"));
    assert!(recover(&cluster[1], &["--rejoin", "--yes"]).unwrap_err().contains("no node answers"));
    cluster.stop_all();
    recover(&cluster[1], &["--yes"]).unwrap();
    cluster[1].start();

    for id in [2, 3] {
        cluster[id].spawn();
    }
    for id in [2, 3] {
        assert_eq!(cluster[id].wait_for_exit().code(), Some(1));
        assert!(cluster[id].log().contains("has been recovered from node 1"));
    }
    for id in [2, 3] {
        recover(&cluster[id], &["--rejoin", "--yes"]).unwrap();
        cluster[id].start();
    }
    wait_until("all have a leader", || {
        partitions(&cluster[3]).iter().all(|it| it.leader.is_some())
    });
    assert_eq!(succeed(&cluster[3], "consume theirs --until-end", b""), b"kept\n");
    assert_eq!(voters(&cluster[3]), json!([1]));
}
