//! `chiplog dev`, and the client commands against its cluster while brokers fail.

use std::fs::{self, File};
use std::net::{TcpListener, TcpStream};
use std::process::{Child, Command, ExitStatus};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};

use crate::harness::{Broker, Port, chiplog, run_with_input, succeeded, wait_until};

const PORT_COUNT: usize = 12;

struct Dev {
    child: Option<Child>,
    ports: Vec<Port>,
    /// Never started: it lends its directory, and its turn on the machine.
    host: Broker,
}

impl Dev {
    fn new() -> Self {
        let (host, mut ports) = (Broker::new(1), Vec::<Port>::new());
        let is_run = |run: &[Port]| run.windows(2).all(|pair| pair[0].number + 1 == pair[1].number);
        while !ports.last_chunk::<PORT_COUNT>().is_some_and(|run| is_run(run)) {
            ports.push(Port::lease());
        }
        Self { child: None, ports: ports.split_off(ports.len() - PORT_COUNT), host }
    }

    fn command(&self) -> Command {
        let mut command = chiplog();
        command.args(["dev", "--port", &self.ports[0].number.to_string()]);
        command.env("CHIPLOG_JOURNAL_BYTES", "16777216").current_dir(self.host.dir.path());
        command
    }

    fn start(&mut self, variables: &[(&str, &str)]) {
        let log = File::create(self.host.dir.path().join("log")).unwrap();
        let mut command = self.command();
        command.envs(variables.iter().copied()).stdout(log.try_clone().unwrap()).stderr(log);
        let child = self.child.insert(command.spawn().unwrap());
        wait_until("the cluster is ready", || {
            assert_eq!(child.try_wait().unwrap(), None, "chiplog dev exited");
            self.host.log().contains(&format!("ready: use --bootstrap {}", self.ports[0].address()))
        });
    }

    fn end_with(&mut self, signal: Signal) -> ExitStatus {
        let mut child = self.child.take().unwrap();
        kill_process(Pid::from_child(&child), signal).unwrap();
        child.wait().unwrap()
    }

    fn signal_broker(&self, id: usize, signal: Signal) {
        let (log, address) = (self.host.log(), self.ports[id - 1].address());
        let row =
            log.lines().find(|line| line.starts_with(&format!("{id} ")) && line.contains(&address));
        let pid = row.unwrap().split_whitespace().nth(1).unwrap().parse().unwrap();
        kill_process(Pid::from_raw(pid).unwrap(), signal).unwrap();
    }

    #[track_caller]
    fn run(&self, words: &str, input: &str) -> String {
        let bootstrap: Vec<_> = self.ports[..3].iter().map(Port::address).collect();
        let mut command = chiplog();
        command.args(words.split(' ')).args(["--bootstrap", &bootstrap.join(",")]);
        String::from_utf8(succeeded(run_with_input(&mut command, input.as_bytes()))).unwrap()
    }

    #[track_caller]
    fn json(&self, words: &str) -> Value {
        serde_json::from_str(&self.run(&format!("{words} --json"), "")).unwrap()
    }
}

impl Drop for Dev {
    fn drop(&mut self) {
        if self.child.is_some() {
            self.end_with(Signal::KILL);
        }
    }
}

#[test]
fn a_dev_cluster_outlives_a_broker_shows_the_damage_and_keeps_its_data() {
    let mut dev = Dev::new();
    dev.start(&[]);
    assert!(dev.host.log().contains("broker 3 | "));
    dev.run("topic create safe --replica-assignment 1:2:3", "");
    dev.run("topic create frail --replica-assignment 1,2", "");
    dev.run("produce safe", "before\n");

    dev.signal_broker(1, Signal::KILL);
    dev.run("produce safe", "after\n");
    wait_until("the death is reported", || dev.host.log().contains("broker 1 has ended"));
    let counts =
        json!({ "total": 3, "under_replicated": 2, "below_minimum": 1, "offline": 1, "moving": 0 });
    let mut status = json!(null);
    wait_until("the status shows it", || {
        status = dev.json("cluster status");
        status["partitions"] == counts && status["controller"].is_number()
    });
    let dead = json!({
        "id": 1, "address": dev.ports[0].address(), "rack": "a", "shards": 1,
        "state": "fenced", "voter": true, "leaders": 0, "replicas": 2,
        "duty": "serving", "safe_to_stop": true,
    });
    assert_eq!((&status["brokers"][0], &status["voters"]), (&dead, &json!([1, 2, 3])));
    assert!(dev.run("cluster status", "").contains("1 offline"));
    let frail = &dev.json("topic describe frail")["partitions"];
    assert!(frail[0]["leader"].is_null() && frail[0]["end_offset"].is_null(), "{frail}");
    assert_eq!((&frail[1]["leader"], &frail[1]["end_offset"]), (&json!(2), &json!(0)));
    assert!(dev.end_with(Signal::TERM).success());

    dev.start(&[]);
    assert_eq!(dev.run("consume safe --until-end", ""), "before\nafter\n");
    dev.end_with(Signal::KILL);
    let is_closed = |port: &Port| TcpStream::connect(port.address()).is_err();
    wait_until("the brokers have died with it", || dev.ports.iter().all(is_closed));
}

#[test]
fn v1_a_consumer_reads_in_its_rack_without_the_leader() {
    let mut dev = Dev::new();
    // So that the paused leader is never replaced.
    dev.start(&[("CHIPLOG_BROKER_SESSION_TIMEOUT_MS", "600000")]);
    dev.run("topic create near --replica-assignment 1:2:3", "");
    dev.run("produce near", "one\ntwo\n");
    let consume = "consume near --from 0 --count 2 -X client.rack=b";
    assert_eq!(dev.run(consume, ""), "one\ntwo\n");
    dev.signal_broker(1, Signal::STOP);
    assert_eq!(dev.run(consume, ""), "one\ntwo\n");
}

#[test]
fn dev_names_a_taken_port_and_a_directory_of_another_size() {
    let dev = Dev::new();
    let complaint = || {
        let output = run_with_input(&mut dev.command(), b"");
        assert_eq!(output.status.code(), Some(1));
        String::from_utf8(output.stderr).unwrap()
    };
    let taken = TcpListener::bind(dev.ports[4].address()).unwrap();
    assert!(complaint().contains(&format!("cannot listen on {}", dev.ports[4].address())));
    drop(taken);
    let dir = dev.host.dir.path().join("chiplog-dev");
    fs::create_dir(&dir).unwrap();
    fs::write(dir.join("broker-1.properties"), "").unwrap();
    assert!(complaint().contains("give --brokers 1"));
}
