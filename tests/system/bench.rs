//! Short runs of the load generator. They judge its counts, never its speed.

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Command, Stdio};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};

use crate::commands::{fail, json_of, spawn, succeed};
use crate::harness::{Broker, Cluster, chiplog, run_with_input, succeeded, temp_dir, wait_until};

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
    fail(&broker.bootstrap(), "bench --record-bytes 27", b"", 2, "from 28");
    fail(&broker.bootstrap(), "bench --record-bytes 2000000", b"", 1, "max.message.bytes");
    fail(&broker.bootstrap(), "bench --record-bytes 2000000", b"", 1, "--record-bytes is 2000000");
    assert_eq!(json_of(&broker, "topic list"), json!([]));
}

fn through_kafka(broker: &Broker, flags: &str) -> Value {
    let bootstrap = broker.kafka.address();
    json_of(broker, &format!("bench --protocol kafka --bootstrap {bootstrap} --warmup 0s {flags}"))
}

#[test]
fn kafkas_protocol_sends_what_was_due_at_any_acks_and_deletes_its_topic() {
    let broker = Broker::started(2);
    for flags in ["--acks all --compression zstd", "--acks 1 --linger 20ms", "--acks 0"] {
        let report = through_kafka(&broker, &format!("--rate 1000 --duration 200ms {flags}"));
        assert_all_arrived(&report);
        assert_eq!(report["sent"], 200);
    }
    assert_eq!(json_of(&broker, "topic list"), json!([]));
}

#[test]
fn kafkas_protocol_at_full_speed_with_many_clients_keeps_a_named_topic() {
    let broker = Broker::started(2);
    let clients =
        "--producers 5 --consumers 3 --threads 2 -X buffer.memory=200000 -X fetch.max.bytes=100000";
    let topic = "--topic t --partitions 7 --config retention.ms=-1";
    for spread in ["key", "batch"] {
        let load = format!("--rate max --record-bytes 100 --spread {spread} --duration 200ms");
        assert_all_arrived(&through_kafka(&broker, &format!("{topic} {clients} {load}")));
    }
    assert_eq!(json_of(&broker, "topic describe t")["partition_count"], 7);
}

#[test]
fn kafkas_protocol_rides_through_a_leader_that_is_killed_or_hangs() {
    for end in [Broker::kill, Broker::freeze] {
        let mut cluster = Cluster::started(&[1, 2, 1], 3);
        let words = "bench --protocol kafka --topic t --replication-factor 3 --rate 500 --json";
        let bootstrap = cluster[2].kafka.address();
        let mut bench = spawn(&bootstrap, &format!("{words} --warmup 0s --duration 2s"));
        let mut progress = BufReader::new(bench.stderr.take().unwrap()).lines();
        assert!(progress.next().unwrap().unwrap().contains("acked/s"));
        // It leads a third of the partitions, and is the only broker that the run was told of.
        end(&mut cluster[2]);
        let output = bench.wait_with_output().unwrap();
        assert!(output.status.success(), "{:?}", progress.collect::<Vec<_>>());
        assert_all_arrived(&serde_json::from_slice(&output.stdout).unwrap());
    }
}

#[test]
fn the_wrong_kind_of_port_and_a_refused_topic_are_named() {
    let broker = Broker::started(1);
    let kafka = broker.kafka.address();
    fail(&broker.bootstrap(), "bench --protocol kafka", b"", 1, "use --protocol native");
    fail(&kafka, "bench", b"", 1, "may be a Kafka port");
    fail(&kafka, "bench --protocol kafka --config no.such=1", b"", 1, "no.such");
    fail(&kafka, "bench --protocol kafka --record-bytes 2000000", b"", 1, "max.message.bytes");
    assert_eq!(json_of(&broker, "topic list"), json!([]));
}

fn compare(dir: &Path, words: &str) -> Command {
    let mut command = chiplog();
    command.args(["bench", "compare", "--quick", "--warmup=0s", "--dir"]).arg(dir);
    command.args(words.split(' '));
    command
}

#[test]
fn a_comparison_runs_both_protocols_and_resumes_from_its_saved_turns() {
    let (_turn_at_the_machine, dir) = (Broker::new(1), temp_dir());
    let run = |words| succeeded(run_with_input(&mut compare(dir.path(), words), b""));
    let lines = run("W1-2k --duration 200ms --json");
    let turns = serde_json::Deserializer::from_slice(&lines).into_iter::<Value>();
    let turns: Vec<_> = turns.map(Result::unwrap).collect();
    assert!(turns.iter().map(|turn| &turn["broker"]).eq(["chiplog_native", "chiplog_kafka"]));
    for turn in &turns {
        assert_all_arrived(&turn["report"]);
        let figures = ["p99_ms", "cpu_s_per_gb", "steal_percent", "floor_p50_ms"];
        assert!(figures.iter().all(|name| turn["figures"][name].is_number()), "{turn}");
    }
    let saved = || std::fs::read(dir.path().join("turns.jsonl")).unwrap();
    let saved_before = saved();
    let table = String::from_utf8(run("W1-2k --duration 200ms")).unwrap();
    assert!(table.contains("A quick run") && table.contains("\n| W1-2k | 1 broker,"), "{table}");
    assert_eq!(saved(), saved_before);
    assert_eq!(dir.path().read_dir().unwrap().count(), 1);
}

#[test]
fn an_interrupted_comparison_leaves_no_process_and_no_data() {
    let (_turn_at_the_machine, dir) = (Broker::new(1), temp_dir());
    let child = compare(dir.path(), "W1-2k").stderr(Stdio::piped()).spawn().unwrap();
    let mut children = String::new();
    wait_until("a broker and a generator run", || {
        let list = format!("/proc/{0}/task/{0}/children", child.id());
        children = std::fs::read_to_string(list).unwrap();
        children.split_whitespace().count() == 2
    });
    kill_process(Pid::from_child(&child), Signal::INT).unwrap();
    assert_eq!(child.wait_with_output().unwrap().stderr, b"error: interrupted\n");
    assert!(children.split_whitespace().all(|id| !Path::new("/proc").join(id).exists()));
    assert_eq!(dir.path().read_dir().unwrap().count(), 1);
}

#[test]
fn a_comparison_that_cannot_run_is_refused() {
    fail("", "bench compare W9", b"", 2, "there is no workload \"W9\"");
    fail("", "bench compare --turns 0", b"", 2, "from 1 to 100");
    fail("", "bench compare --kafka src", b"", 2, "no kafka_*.jar");
}
