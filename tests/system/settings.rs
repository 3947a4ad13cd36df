//! Settings, log directories, health checks and `doctor`, as an operator meets them.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::SystemTime;

use rustix::process::{Resource, Rlimit, setrlimit};
use serde_json::Value;

use crate::harness::{Broker, chiplog, succeeded, temp_dir, wait_until};

fn text(broker: &Broker, args: &[&str]) -> String {
    String::from_utf8(broker.run(args, b"")).unwrap()
}

/// The one line with which a start must fail.
#[track_caller]
pub(crate) fn refusal(mut serve: Command) -> String {
    let mut child = serve.stderr(Stdio::piped()).spawn().unwrap();
    wait_until("the start is refused", || child.try_wait().unwrap().is_some());
    let output = child.wait_with_output().unwrap();
    let log = String::from_utf8(output.stderr).unwrap();
    assert_eq!(output.status.code(), Some(1), "{log}");
    let line = log.lines().last().unwrap();
    assert!(line.starts_with("error: "), "{log}");
    line.to_owned()
}

/// Each path from `root` down, with its time of change and a file's bytes.
fn contents(root: &Path) -> BTreeMap<PathBuf, (SystemTime, Vec<u8>)> {
    let bytes = if root.is_file() { fs::read(root).unwrap() } else { Vec::new() };
    let own = (root.to_owned(), (root.metadata().unwrap().modified().unwrap(), bytes));
    let children = fs::read_dir(root).into_iter().flatten();
    children.flat_map(|child| contents(&child.unwrap().path())).chain([own]).collect()
}

#[track_caller]
fn assert_refused_and_unchanged(broker: &Broker, watched: &Path, cause: &str) {
    let before = contents(watched);
    let message = refusal(broker.serve_command());
    assert!(message.contains(cause), "{message}");
    assert!(contents(watched) == before, "{watched:?} was changed");
}

/// A stopped broker with the record `kept` in topic `t`.
fn stopped_with_data(mut broker: Broker) -> Broker {
    broker.start();
    broker.run(&["topic", "create", "t"], b"");
    broker.run(&["produce", "t"], b"kept\n");
    broker.stop();
    broker
}

fn records(broker: &Broker) -> String {
    text(broker, &["consume", "t", "--from", "start", "--until-end"])
}

fn doctor(log_dirs: &Path) -> (Option<i32>, Vec<Value>) {
    let mut doctor = chiplog();
    doctor.args([
        "doctor",
        "--json",
        "--override",
        "cores=1",
        "--override",
        "journal.bytes=16777216",
    ]);
    let output = doctor.env("CHIPLOG_LOG_DIRS", log_dirs).output().unwrap();
    let lines = String::from_utf8(output.stdout).unwrap();
    (output.status.code(), lines.lines().map(|line| serde_json::from_str(line).unwrap()).collect())
}

fn finding<'a>(findings: &'a [Value], check: &str) -> &'a Value {
    let found = findings.iter().find(|finding| finding["check"] == check);
    found.unwrap_or_else(|| panic!("no {check} in {findings:?}"))
}

#[test]
fn a_messy_settings_file_starts_a_broker_like_a_tidy_one() {
    let tidy = "log.dirs=données\nnative.listeners=PLAINTEXT://NATIVE\nadmin.listener=ADMIN\n\
        cores=1\ncores.pin=false\njournal.bytes=16777216\nnum.partitions=3\n\
        log.retention.ms=7200000\nlog.message.timestamp.type=LogAppendTime\n";
    let messy = "\u{feff}log.dirs : donn\\u00e9es  \r\n  ! a comment\r\n\r\n\
        native.listeners = \\\r\n    plaintext://NATIVE\r\nadmin.listener: ADMIN\r\n\
        \tcores 1\r\ncores.pin=FALSE\r\njournal.bytes=16777216\r\nnum.partitions=1\r\n\
        num.partitions=3\r\nlog.retention.hours=2\r\nlog.message.timestamp.type=logappendtime";
    let described = [tidy, messy].map(|settings| {
        let mut broker = Broker::new(1);
        let settings = settings
            .replace("NATIVE", &broker.bootstrap())
            .replace("ADMIN", &broker.admin.address());
        fs::write(broker.dir.path().join("server.properties"), settings).unwrap();
        let mut serve = chiplog();
        serve
            .args(["serve", "server.properties", "--override=listeners="])
            .current_dir(broker.dir.path());
        broker.start_with(serve);
        assert!(broker.dir.path().join("données/chiplog.id").exists());
        broker.run(&["topic", "create", "t"], b"");
        let mut topic: Value =
            serde_json::from_str(&text(&broker, &["topic", "describe", "t", "--json"])).unwrap();
        topic["id"].take();
        topic
    });
    assert_eq!(described[0], described[1]);
    assert_eq!(described[0]["partitions"].as_array().unwrap().len(), 3);
    assert!(
        ["7200000", "LogAppendTime"].iter().all(|value| described[0].to_string().contains(value))
    );
}

#[test]
fn an_override_beats_a_variable_which_beats_the_file_and_unknown_keys_are_listed_once() {
    let mut broker = Broker::new(1);
    let file = broker.dir.path().join("server.properties");
    fs::write(&file, "log.retention.ms=1111\nlog.roll.ms=1111\nnum.io.threads=8\nlog.dris=x\n")
        .unwrap();
    let mut serve = broker.set("log.roll.ms", 3333).serve_command();
    serve.arg(&file).env("CHIPLOG_LOG_RETENTION_MS", "2222").env("CHIPLOG_LOG_ROLL_MS", "4444");
    broker.start_with(serve);
    broker.run(&["topic", "create", "t"], b"");
    let described = text(&broker, &["topic", "describe", "t", "--json"]);
    assert!(described.contains("\"2222\"") && described.contains("\"3333\""), "{described}");
    assert_eq!(broker.log().matches("num.io.threads").count(), 1);
    assert!(broker.log().contains("line 4: log.dris: ignored; did you mean log.dirs?"));
}

#[test]
fn a_bad_file_is_refused_by_name_line_and_key_before_anything_is_created() {
    let mut broker = Broker::new(1);
    // An override would take the place of the file's line.
    broker.unset("listeners");
    for (contents, expected) in [
        (&b"# one\r\n\r\nnum.partitions=many\r\n"[..], "bad.properties, line 3: num.partitions: "),
        (b"node.id=1\nlisteners=TLS://:9093", "bad.properties, line 2: listeners: "),
        (b"\xff\xfen\0o\0", "bad.properties, line 1: this is not UTF-8"),
        (&vec![b'#'; 2 << 20], "at most 1 MiB"),
    ] {
        fs::write(broker.dir.path().join("bad.properties"), contents).unwrap();
        let mut serve = broker.serve_command();
        serve.arg("bad.properties");
        let message = refusal(serve);
        assert!(message.contains(expected), "{message}");
    }
    assert!(!broker.data_dir().exists());
}

#[test]
fn a_directory_of_kafkas_data_is_refused_and_left_unchanged() {
    let broker = Broker::new(1);
    let data = broker.data_dir();
    fs::create_dir_all(data.join("orders-0")).unwrap();
    fs::write(data.join("orders-0/00000000000000000000.log"), "records").unwrap();
    assert_refused_and_unchanged(&broker, &data, "not Chiplog's");
    fs::write(data.join("meta.properties"), "version=1\nnode.id=1\n").unwrap();
    assert_refused_and_unchanged(&broker, &data, "Kafka's data");
}

#[test]
fn a_second_broker_on_the_same_directory_or_port_is_refused() {
    let first = Broker::started(1);
    let mut second = Broker::new(1);
    let message = refusal(second.set("log.dirs", first.data_dir().display()).serve_command());
    assert!(message.contains("in use by another Chiplog process"), "{message}");

    let mut third = Broker::new(1);
    third.set("native.listeners", format!("PLAINTEXT://{}", first.bootstrap()));
    let message = refusal(third.serve_command());
    assert!(message.contains(&format!("port {} is in use", first.native.number)), "{message}");
    first.run(&["topic", "create", "t"], b"");
}

#[test]
fn d2_missing_damaged_or_foreign_metadata_deletes_nothing() {
    let mut broker = stopped_with_data(Broker::new(1));
    let other = stopped_with_data(Broker::new(1));
    let (data, log) = (broker.data_dir(), broker.data_dir().join("metadata/log"));
    let good = fs::read(&log).unwrap();

    let mut damaged = good.clone();
    damaged[8200] ^= 1;
    fs::write(&log, damaged).unwrap();
    assert_refused_and_unchanged(&broker, &data, "metadata/log\" cannot be read at offset 8192");
    fs::copy(other.data_dir().join("metadata/log"), &log).unwrap();
    assert_refused_and_unchanged(&broker, &data, "is that of cluster");
    fs::remove_dir_all(data.join("metadata")).unwrap();
    assert_refused_and_unchanged(&broker, &data, "metadata/ is missing");

    fs::create_dir(data.join("metadata")).unwrap();
    fs::write(&log, good).unwrap();
    assert_refused_and_unchanged(broker.set("node.id", 2), &data, "belongs to node 1");
    broker.set("node.id", 1).start();
    assert_eq!(records(&broker), "kept\n");
}

#[test]
fn d2_an_empty_mount_stops_the_start_until_it_is_back_or_given_up() {
    let mut broker = Broker::new(1);
    let root = broker.dir.path().to_owned();
    let (mount, unmounted) = (root.join("second"), root.join("unmounted"));
    broker.set("log.dirs", "data,second");
    let mut broker = stopped_with_data(broker);

    fs::rename(&mount, &unmounted).unwrap();
    fs::create_dir(&mount).unwrap();
    assert_refused_and_unchanged(&broker, &root, "second\" is empty");
    fs::rename(&unmounted, &mount).unwrap();
    broker.start();
    assert_eq!(records(&broker), "kept\n");
    broker.stop();

    fs::remove_dir_all(&mount).unwrap();
    broker.set("unsafe.accept.data.loss", true).start();
    broker.stop();
    broker.set("unsafe.accept.data.loss", false).start();
    assert_eq!(text(&broker, &["topic", "list"]), "t\n");
}

#[test]
fn older_metadata_sets_newer_topics_aside_and_costs_no_new_producer_its_records() {
    let mut broker = Broker::started(1);
    broker.run(&["topic", "create", "t"], b"");
    broker.stop();
    let log = broker.data_dir().join("metadata/log");
    let backup = fs::read(&log).unwrap();
    broker.start();
    broker.run(&["produce", "t"], b"before\n");
    broker.run(&["produce", "newer"], b"set aside\n");
    broker.stop();

    fs::write(&log, backup).unwrap();
    broker.start();
    broker.run(&["produce", "t"], b"after\n");
    assert_eq!(records(&broker), "before\nafter\n");
    wait_until("the newer topic is set aside", || {
        let mut entries = fs::read_dir(broker.data_dir()).unwrap();
        entries.any(|entry| entry.unwrap().path().extension() == Some("stray".as_ref()))
    });
}

#[test]
fn a_normal_start_and_stop_logs_no_error_or_warning_and_only_the_first_forms_a_cluster() {
    let mut broker = Broker::new(2);
    // Within any machine's limit on open files.
    broker.set("max.connections", 100);
    let mut broker = stopped_with_data(broker);
    let mut serve = broker.serve_command();
    serve.env("CHIPLOG_LOG", "warn,chiplog=info");
    broker.start_with(serve);
    broker.stop();
    let log = broker.log();
    assert!(!log.contains("ERROR") && !log.contains("WARN"));
    assert_eq!(log.matches("serving on").count(), 2);
    let formed: Vec<_> = log.lines().filter(|it| it.contains("formed the new cluster")).collect();
    assert!(formed.len() == 1 && formed[0].contains(broker.data_dir().to_str().unwrap()));
}

#[test]
#[allow(unsafe_code)]
fn the_broker_and_doctor_give_the_same_warning_of_too_few_open_files() {
    let with_few_files = |mut command: Command| {
        let limit = Rlimit { current: Some(800), maximum: Some(800) };
        // SAFETY: the closure makes one system call, and neither allocates nor locks.
        unsafe { command.pre_exec(move || Ok(setrlimit(Resource::Nofile, limit)?)) };
        command
    };
    let warning = "allows 500 connections, not 10000: raise it to 16000";
    let mut broker = Broker::new(2);
    broker.start_with(with_few_files(broker.serve_command()));
    assert_eq!(broker.log().matches(warning).count(), 1);
    let mut doctor = with_few_files(chiplog());
    let output = doctor.arg("doctor").env("CHIPLOG_LOG_DIRS", broker.data_dir()).output().unwrap();
    assert!(String::from_utf8(output.stdout).unwrap().contains(warning));
}

#[test]
fn the_admin_listener_says_alive_and_ready() {
    let broker = Broker::started(1);
    assert_eq!(broker.http_get("/healthz"), Some((200, "alive\n".to_owned())));
    assert_eq!(broker.http_get("/readyz"), Some((200, "ready\n".to_owned())));
    assert_eq!(broker.http_get("/other").unwrap().0, 404);
}

#[test]
fn topics_and_their_settings_survive_sigkill() {
    let mut broker = Broker::started(2);
    broker.run(&["topic", "create", "t", "--partitions", "2"], b"");
    broker.run(&["topic", "create", "gone"], b"");
    broker.run(&["topic", "alter", "t", "--partitions", "5", "--config", "retention.ms=1234"], b"");
    broker.run(&["topic", "delete", "gone"], b"");
    broker.kill();
    broker.start();
    assert_eq!(text(&broker, &["topic", "list"]), "t\n");
    let described = text(&broker, &["topic", "describe", "t", "--json"]);
    let topic: Value = serde_json::from_str(&described).unwrap();
    assert_eq!(topic["partitions"].as_array().unwrap().len(), 5);
    assert!(described.contains("\"1234\""), "{described}");
}

#[test]
fn doctor_measures_the_disk_and_leaves_nothing_behind() {
    let broker = Broker::new(1);
    let (status, findings) = doctor(&broker.data_dir());
    assert_eq!(status, Some(0), "{findings:?}");
    let figure = |check, name: &str| finding(&findings, check)[name].as_f64().unwrap();
    assert!(["p50_ms", "p99_ms", "max_ms"].map(|name| figure("lag floor", name)).is_sorted());
    assert!(
        figure("lag floor", "p50_ms") > 0.0 && figure("disk limit", "megabytes_per_second") > 0.0
    );
    assert_eq!(fs::read_dir(broker.dir.path()).unwrap().count(), 0);
}

#[test]
fn doctor_does_not_load_the_disk_of_a_running_broker() {
    let broker = Broker::started(1);
    let mut doctor = chiplog();
    let output = doctor.arg("doctor").env("CHIPLOG_LOG_DIRS", broker.data_dir()).output().unwrap();
    assert!(String::from_utf8(succeeded(output)).unwrap().contains("while a broker is running"));
}

#[test]
fn doctor_names_the_fix_for_a_foreign_directory_and_does_not_touch_it() {
    let directory = temp_dir();
    fs::write(directory.path().join("meta.properties"), "version=1\n").unwrap();
    let before = contents(directory.path());
    let (status, findings) = doctor(directory.path());
    assert_eq!(
        (status, &finding(&findings, "log directory")["status"]),
        (Some(1), &"fault".into())
    );
    assert!(
        findings.last().unwrap()["detail"].as_str().unwrap().contains("name an empty directory")
    );
    assert_eq!(contents(directory.path()), before);
}
