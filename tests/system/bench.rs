//! Short runs of the load generator. They judge its counts, never its speed.

use std::io::{BufRead, BufReader};
use std::path::PathBuf;
use std::time::SystemTime;

use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};

use crate::commands::{fail, json_of, spawn, succeed};
use crate::harness::{Broker, Cluster, chiplog, succeeded, wait_until};

#[track_caller]
pub(crate) fn assert_all_arrived(report: &Value) {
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
    let mistakes = [
        ("--record-bytes 27", "from 28"),
        ("--rate find", "go together"),
        ("--p99 5ms", "go together"),
        ("--rate find --p99 5ms --consumers 0", "needs a consumer"),
        ("--rate find --p99 5ms --histogram lags", "nor --histogram"),
        ("--topics 10000 --partitions 1000", "at most 1000000"),
        ("--groups 2 --consumers 0", "--consumers is 0"),
        ("--backlog much", "such as 500MB"),
        ("--start-at 2001-01-01T00:00:00Z", "within the next 7 days"),
    ];
    for (flags, cause) in mistakes {
        fail(&broker.bootstrap(), &format!("bench {flags}"), b"", 2, cause);
    }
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

/// Flags for each protocol.
fn both_protocols(broker: &Broker) -> [String; 2] {
    [String::new(), format!(" --protocol kafka --bootstrap {}", broker.kafka.address())]
}

#[test]
fn each_group_reads_all_of_several_topics_and_commits_and_nothing_stays_behind() {
    let broker = Broker::started(2);
    let words = "bench --topics 3 --partitions 2 --groups 2 --consumers 2 --rate 1000 --warmup 0s";
    for protocol in both_protocols(&broker) {
        let report = json_of(&broker, &format!("{words} --duration 300ms{protocol}"));
        let counts = ["partitions", "sent", "acked", "consumed", "lost", "duplicated"];
        assert_eq!(counts.map(|name| &report[name]), [6, 300, 300, 600, 0, 0], "{report}");
        assert!(report["commits"].as_u64().unwrap() >= 4, "{report}");
        assert_eq!(json_of(&broker, "group list"), json!([]));
        assert!(!json_of(&broker, "topic list").to_string().contains("chiplog-bench"));
    }
}

#[test]
fn the_benchmark_of_transactions_commits_whole_ones_in_both_protocols() {
    let broker = Broker::started(2);
    let words = "bench transactions --producers 2 --records 3 --partitions 2 --warmup 0s";
    for (topic, protocol) in ["native", "kafka"].into_iter().zip(both_protocols(&broker)) {
        let report =
            json_of(&broker, &format!("{words} --duration 200ms --topic {topic}{protocol}"));
        assert!(report["transactions_per_s"].as_f64() > Some(0.0), "{report}");
        assert!(report["commit_us"]["p50"].as_u64() < report["transaction_us"]["max"].as_u64());
        let read = |flags: &[&str]| {
            let lines =
                broker.run(&[&["consume", topic, "--until-end", "--json"], flags].concat(), b"");
            lines.lines().count()
        };
        let written = read(&[]);
        assert!(written >= 6 && written % 3 == 0, "{written}");
        wait_until("all are committed", || read(&["--read-committed"]) == written);
    }
    fail(&broker.bootstrap(), "bench transactions --records 0", b"", 2, "1 to 500 --records");
}

#[test]
fn a_backlog_is_read_whole_beside_the_load() {
    let broker = Broker::started(2);
    let words =
        "bench --backlog 3MB --record-bytes 1000 --rate 500 --warmup 100ms --duration 300ms";
    for protocol in both_protocols(&broker) {
        let report = json_of(&broker, &format!("{words}{protocol}"));
        assert_all_arrived(&report);
        assert_eq!((&report["sent"], &report["backlog"]["mb"]), (&json!(200), &json!(3.0)));
    }
}

#[test]
fn an_interrupt_ends_a_run_whose_backlog_is_unread_with_a_report() {
    let broker = Broker::started(1);
    let words = "bench --backlog 1MB --rate 100 --warmup 1h --json";
    let mut bench = spawn(&broker.bootstrap(), words);
    let mut progress = BufReader::new(bench.stderr.take().unwrap()).lines().map(Result::unwrap);
    assert!(progress.any(|line| line.contains("warming up")));
    kill_process(Pid::from_child(&bench), Signal::INT).unwrap();
    let report: Value = serde_json::from_slice(&bench.wait_with_output().unwrap().stdout).unwrap();
    assert_all_arrived(&report);
    assert!(report["backlog"].is_null(), "{report}");
    assert!(progress.any(|line| line.contains("the backlog was not read")));
    assert_eq!(json_of(&broker, "topic list"), json!([]));
}

#[test]
fn a_search_that_no_rate_satisfies_says_so_and_lists_its_trials() {
    let broker = Broker::started(1);
    let words = "bench --rate find --p99 1us --warmup 0s --duration 50ms --partitions 1 --json";
    let output = spawn(&broker.bootstrap(), words).wait_with_output().unwrap();
    assert!(String::from_utf8(output.stderr).unwrap().contains("no rate held a p99 of 1µs"));
    let found: Value = serde_json::from_slice(&output.stdout).unwrap();
    let rates = found["trials"].as_array().unwrap().iter().map(|trial| &trial["rate"]);
    assert!(rates.eq(&[1000, 1000, 500, 500, 250, 250, 125, 125]), "{found}");
    assert!(found["found_rate"].is_null() && output.status.code() == Some(1));
    assert_all_arrived(&found);
}

#[test]
fn runs_that_share_a_topic_count_only_their_own_and_merge_into_one_report() {
    let broker = Broker::started(2);
    let runs = ["100", "300"].map(|rate| {
        let words = format!("bench --topic t --rate {rate} --warmup 0s --duration 500ms --json");
        spawn(&broker.bootstrap(), &words)
    });
    let files = ["a.json", "b.json"].map(|name| broker.dir.path().join(name));
    for (run, file) in runs.into_iter().zip(&files) {
        let report = succeeded(run.wait_with_output().unwrap());
        std::fs::write(file, [b"\xef\xbb\xbf", &report[..], b"\r\n"].concat()).unwrap();
    }
    let merge =
        |files: &[&PathBuf]| chiplog().args(["bench", "merge", "--json"]).args(files).output();
    let sum = serde_json::from_slice(&succeeded(merge(&[&files[0], &files[1]]).unwrap())).unwrap();
    assert_all_arrived(&sum);
    assert_eq!((&sum["sent"], &sum["partitions"]), (&json!(200), &json!(16)));
    assert_eq!(merge(&[&files[0], &files[0]]).unwrap().status.code(), Some(2));
    fail("", "bench merge Cargo.toml", b"", 2, "Cargo.toml: this is not one report");
}

#[test]
fn a_run_sets_up_and_then_sends_nothing_before_its_start() {
    let broker = Broker::started(1);
    let tomorrow = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_millis() + 86_400_000;
    let run = spawn(&broker.bootstrap(), &format!("bench --topic t --start-at {tomorrow}"));
    wait_until("the topic is made", || json_of(&broker, "topic list") != json!([]));
    assert_eq!(succeed(&broker, "consume t --until-end", b""), b"");
    kill_process(Pid::from_child(&run), Signal::INT).unwrap();
    assert_eq!(run.wait_with_output().unwrap().stderr, b"error: interrupted\n");
}
