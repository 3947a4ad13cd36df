//! Short runs of the load generator. They judge its counts, never its speed.

use std::io::{BufRead, BufReader};

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::commands::{fail, json_of, spawn, succeed};
use crate::harness::Broker;

#[track_caller]
fn assert_all_arrived(report: &Value) {
    assert!(report["sent"].as_u64().unwrap() > 0, "{report}");
    assert!(report["sent"] == report["acked"] && report["sent"] == report["consumed"], "{report}");
    assert!(["lost", "duplicated", "reordered"].iter().all(|fault| report[fault] == 0), "{report}");
}

#[test]
fn a_paced_run_sends_what_was_due_and_deletes_its_topic() {
    let broker = Broker::started(2);
    let log = broker.dir.path().join("lags.hlog");
    let words = "bench --json --rate 1000 --warmup 100ms --duration 400ms --histogram".split(' ');
    let args: Vec<_> = words.chain(log.to_str()).collect();
    let report: Value = serde_json::from_slice(&broker.run(&args, b"")).unwrap();
    assert_all_arrived(&report);
    assert_eq!((&report["sent"], &report["unsent"]), (&json!(500), &json!(0)));
    for lags in [&report["ack_us"], &report["commit_lag_us"]] {
        let lags = ["p50", "p99", "p999", "max"].map(|name| lags[name].as_u64().unwrap());
        assert!(lags[0] > 0 && lags.is_sorted(), "{report}");
    }
    assert!(std::fs::read_to_string(log).unwrap().contains("\nTag=commit_lag,"));
    assert_eq!(json_of(&broker, "topic list"), json!([]));
}

#[test]
fn a_run_at_full_speed_with_many_clients_keeps_a_named_topic() {
    let broker = Broker::started(2);
    let clients =
        "--producers 5 --consumers 3 --threads 2 -X buffer.memory=200000 -X fetch.max.bytes=100000";
    let load = "--rate max --record-bytes 100 --spread key --warmup 0s --duration 200ms";
    assert_all_arrived(&json_of(&broker, &format!("bench --topic t {clients} {load}")));
    assert_eq!(json_of(&broker, "topic describe t")["partition_count"], 16);
}

#[test]
fn a_run_rides_through_a_sigkill_and_a_restart_with_other_cores() {
    let mut broker = Broker::started(3);
    let mut bench =
        spawn(&broker.bootstrap(), "bench --rate 2000 --warmup 0s --duration 2s --json");
    let mut progress = BufReader::new(bench.stderr.take().unwrap()).lines();
    assert!(progress.next().unwrap().unwrap().contains("acked/s"));
    broker.kill();
    broker.set("cores", 2).start();
    let output = bench.wait_with_output().unwrap();
    assert!(output.status.success(), "{:?}", progress.collect::<Vec<_>>());
    assert_all_arrived(&serde_json::from_slice(&output.stdout).unwrap());
}

#[test]
fn a_stall_that_outlasts_the_run_is_charged_to_the_records_that_were_never_sent() {
    let broker = Broker::started(1);
    let words = "bench --rate 1000 --warmup 0s --duration 2s --json -X buffer.memory=2000";
    let mut bench = spawn(&broker.bootstrap(), words);
    let progress = BufReader::new(bench.stderr.take().unwrap()).lines().map(Result::unwrap);
    let mut seconds = progress.map(|line| line.split_whitespace().next().unwrap().parse::<u64>());
    seconds.next().unwrap().unwrap();
    broker.signal(Signal::STOP);
    // Past the end, and past the time that a producer has for catching up.
    assert!(seconds.any(|second| second.unwrap() >= 8));
    broker.signal(Signal::CONT);
    let report: Value = serde_json::from_slice(&bench.wait_with_output().unwrap().stdout).unwrap();
    assert_all_arrived(&report);
    let count = |name: &str| report[name].as_u64().unwrap();
    assert!(count("unsent") > 20 && count("sent") + count("unsent") == 2000, "{report}");
    for lags in ["ack_us", "commit_lag_us"] {
        assert!(report[lags]["p99"].as_u64().unwrap() > 5_000_000, "{report}");
    }
}

#[test]
fn without_a_consumer_there_is_no_commit_lag() {
    let broker = Broker::started(1);
    let words = "bench --consumers 0 --rate 100 --warmup 0s --duration 100ms";
    let report = json_of(&broker, words);
    assert!(report["commit_lag_us"].is_null() && report["ack_us"].is_object(), "{report}");
    let table = String::from_utf8(succeed(&broker, words, b"")).unwrap();
    assert!(table.lines().last().unwrap().split_whitespace().eq(["commit", "-", "-", "-", "-"]));
}

#[test]
fn a_workload_that_cannot_run_is_refused() {
    let broker = Broker::started(1);
    fail(&broker.bootstrap(), "bench --protocol kafka", b"", 2, "--protocol native");
    fail(&broker.bootstrap(), "bench --record-bytes 27", b"", 2, "from 28");
    fail(&broker.bootstrap(), "bench --record-bytes 2000000", b"", 1, "max.message.bytes");
    fail(&broker.bootstrap(), "bench --record-bytes 2000000", b"", 1, "--record-bytes is 2000000");
    assert_eq!(json_of(&broker, "topic list"), json!([]));
}
