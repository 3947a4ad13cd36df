//! `chiplog bench compare`, with turns too short to measure anything.

use std::path::Path;
use std::process::{Command, Stdio};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};

use crate::bench::assert_all_arrived;
use crate::commands::{fail, json_of};
use crate::harness::{Broker, chiplog, run_with_input, succeeded, temp_dir, wait_until};

fn compare(dir: &Path, words: &str) -> Command {
    let mut command = chiplog();
    command.args(["bench", "compare", "--quick", "--warmup=0s", "--dir"]).arg(dir);
    command.args(words.split(' '));
    command
}

fn names_in(dir: &Path) -> Vec<String> {
    let names = dir.read_dir().unwrap().map(|it| it.unwrap().file_name().into_string().unwrap());
    let mut names: Vec<_> = names.collect();
    names.sort();
    names
}

#[test]
fn a_comparison_runs_both_protocols_and_resumes_from_its_saved_turns() {
    let (_turn_at_the_machine, dir) = (Broker::new(1), temp_dir());
    let run = |words| succeeded(run_with_input(&mut compare(dir.path(), words), b""));
    let lines = run("W1-2k --duration 200ms --tls --json");
    let turns = serde_json::Deserializer::from_slice(&lines).into_iter::<Value>();
    let turns: Vec<_> = turns.map(Result::unwrap).collect();
    assert!(turns.iter().map(|turn| &turn["broker"]).eq([
        "chiplog_native",
        "chiplog_kafka",
        "chiplog_tls"
    ]));
    for turn in &turns {
        assert_all_arrived(&turn["report"]);
        let figures = ["p99_ms", "cpu_s_per_gb", "steal_percent", "floor_p50_ms"];
        assert!(figures.iter().all(|name| turn["figures"][name].is_number()), "{turn}");
    }
    let read = |name| std::fs::read_to_string(dir.path().join(name)).unwrap();
    assert_eq!(serde_json::from_str::<Vec<Value>>(&read("results.json")).unwrap(), turns);
    let saved_before = read("turns.jsonl");
    let table = String::from_utf8(run("W1-2k --duration 200ms --tls")).unwrap();
    assert!(table.contains("A quick run") && table.contains("\n| W1-2k | 1 broker,"), "{table}");
    assert_eq!((read("turns.jsonl"), read("results.md")), (saved_before, table));
    assert_eq!(names_in(dir.path()), ["plots", "results.json", "results.md", "turns.jsonl"]);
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
    assert_eq!(names_in(dir.path()), ["turns.jsonl"]);
}

#[test]
fn clusters_that_already_run_are_compared_and_plotted_and_keep_no_topic() {
    let (broker, dir) = (Broker::started(1), temp_dir());
    let (native, kafka) = (broker.bootstrap(), broker.kafka.address());
    let words = format!("W1 --target new=native://{native} --target kafka=kafka://{kafka}");
    std::fs::create_dir(dir.path().join("plots")).unwrap();
    std::fs::write(dir.path().join("plots/W3-time.svg"), "of an earlier run").unwrap();
    let table = succeeded(compare(dir.path(), &words).arg("--duration=200ms").output().unwrap());
    let table = String::from_utf8(table).unwrap();
    assert!(table.contains("| new | kafka | Ratio: new |") && !table.contains("finish"), "{table}");
    let plots = ["W1-10k-percentiles", "W1-10k-time", "W1-2k-percentiles", "W1-2k-time", "load"];
    assert_eq!(names_in(&dir.path().join("plots")), plots.map(|name| format!("{name}.svg")));
    assert_eq!(json_of(&broker, "topic list"), json!([]));

    // The same again, which a finished run must not answer from its saved turns.
    let mut again = compare(dir.path(), &words);
    let again = again.arg("--duration=200ms").output().unwrap();
    assert!(String::from_utf8(again.stderr).unwrap().contains("[4/4]"));

    let child = compare(dir.path(), &words).stderr(Stdio::piped()).spawn().unwrap();
    wait_until("a turn has its topic", || json_of(&broker, "topic list") != json!([]));
    kill_process(Pid::from_child(&child), Signal::TERM).unwrap();
    assert_eq!(child.wait_with_output().unwrap().stderr, b"error: interrupted\n");
    assert_eq!(json_of(&broker, "topic list"), json!([]));
}

#[test]
fn a_comparison_that_cannot_run_is_refused() {
    let mistakes = [
        ("W9", "there is no workload \"W9\""),
        ("--turns 0", "from 1 to 100"),
        ("--kafka src", "no kafka_*.jar"),
        ("--target 127.0.0.1:1", "NAME=PROTOCOL://LIST"),
        ("--target <b>=kafka://127.0.0.1:1", "a name has"),
        ("--target a=http://127.0.0.1:1", "native or kafka"),
        ("--target a=kafka://127.0.0.1:1 --target a=native://127.0.0.1:1", "named a"),
        ("F4 --target a=kafka://127.0.0.1:1", "takes no --target"),
    ];
    for (words, cause) in mistakes {
        fail("", &format!("bench compare {words}"), b"", 2, cause);
    }
}
