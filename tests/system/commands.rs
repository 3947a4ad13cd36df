//! `topic`, `produce`, `consume` and `log`, as a shell script would use them.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::process::{Child, Command, Stdio};
use std::{fs, thread};

use serde_json::{Value, json};

use crate::harness::{Broker, chiplog, run_with_input};

/// `words` is split at blanks.
fn command(bootstrap: &str, words: &str) -> Command {
    let mut command = chiplog();
    command.args(words.split(' ')).env("CHIPLOG_BOOTSTRAP", bootstrap);
    command
}

pub(crate) fn spawn(bootstrap: &str, words: &str) -> Child {
    let mut command = command(bootstrap, words);
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()
}

#[track_caller]
pub(crate) fn succeed(broker: &Broker, words: &str, input: &[u8]) -> Vec<u8> {
    broker.run(&words.split(' ').collect::<Vec<_>>(), input)
}

#[track_caller]
pub(crate) fn json_of(broker: &Broker, words: &str) -> Value {
    serde_json::from_slice(&succeed(broker, &format!("{words} --json"), b"")).unwrap()
}

#[track_caller]
pub(crate) fn fail(bootstrap: &str, words: &str, input: &[u8], status: i32, cause: &str) {
    let output = run_with_input(&mut command(bootstrap, words), input);
    let message = String::from_utf8(output.stderr).unwrap();
    assert_eq!(output.status.code(), Some(status), "{words}: {message}");
    assert!(message.contains(cause) && output.stdout.is_empty(), "{words}: {message}");
    assert!(status == 2 || message.lines().count() == 1, "{words}: {message}");
}

#[test]
fn produce_and_consume_keep_crs_empty_lines_and_bytes_that_are_not_utf8() {
    let broker = Broker::started(2);
    let input = b"\xef\xbb\xbfbom\r\n\n\r\n\xff\xfe\0raw\ngr\xc3\xbc\xc3\x9f\n\nno final newline";
    succeed(&broker, "produce made-on-use", input);
    assert_eq!(
        succeed(&broker, "consume made-on-use --until-end", b""),
        [&input[..], b"\n"].concat()
    );
    assert_eq!(
        succeed(&broker, "consume made-on-use --from 2 --count 2", b""),
        b"\r\n\xff\xfe\0raw\n"
    );
    assert_eq!(succeed(&broker, "consume made-on-use --from end --until-end", b""), b"");
}

#[test]
fn consume_json_has_the_whole_record_and_loses_no_byte() {
    let broker = Broker::started(2);
    succeed(&broker, "topic create t --partitions 3 --config retention.ms=-1", b"");
    let flags = r"--key-separator \t --partition 2 --header a=b=c --compression zstd";
    let time = "--timestamp 1970-01-01T00:00:05Z";
    succeed(&broker, &format!("produce t {flags} {time}"), b"k\"\t\xff\xfe\t\n");
    let expected = json!({
        "topic": "t", "partition": 2, "offset": 0, "timestamp": 5000,
        "key": "k\"", "value": { "base64": "//4J" }, "headers": [{ "key": "a", "value": "b=c" }],
    });
    assert_eq!(json_of(&broker, "consume t --until-end --from @5000"), expected);
    assert_eq!(succeed(&broker, "consume t --until-end --from @5001", b""), b"");
}

#[test]
fn a_line_arrives_while_the_input_is_still_open() {
    let broker = Broker::started(1);
    succeed(&broker, "topic create t", b"");
    let mut producer = spawn(&broker.bootstrap(), "produce t");
    let mut consumer = spawn(&broker.bootstrap(), "consume t --count 2");
    let mut lines = BufReader::new(consumer.stdout.take().unwrap()).lines();
    for (typed, line) in [("one\ntw", "one"), ("o\n", "two")] {
        producer.stdin.as_mut().unwrap().write_all(typed.as_bytes()).unwrap();
        assert_eq!(lines.next().unwrap().unwrap(), line);
    }
    assert!(producer.wait().unwrap().success() && consumer.wait().unwrap().success());
}

#[test]
fn a_closed_pipe_ends_consume_quietly() {
    let broker = Broker::started(1);
    succeed(&broker, "produce t", "more than a pipe holds\n".repeat(50_000).as_bytes());
    let mut consumer = spawn(&broker.bootstrap(), "consume t");
    consumer.stdout.take().unwrap().read_exact(&mut [0]).unwrap();
    let output = consumer.wait_with_output().unwrap();
    assert_eq!((output.status.code(), &*output.stderr), (Some(0), &b""[..]));
}

#[test]
fn a_line_that_is_too_long_is_named_and_those_before_it_are_stored() {
    let broker = Broker::started(1);
    succeed(&broker, "topic create t --config max.message.bytes=2000", b"");
    for size in [1990, 3_000_000] {
        let input = format!("a\nb\n{}\nc\n", "x".repeat(size));
        fail(&broker.bootstrap(), "produce t", input.as_bytes(), 1, "line 3: ");
    }
    assert_eq!(succeed(&broker, "consume t --until-end", b""), b"a\nb\na\nb\n");
}

#[test]
fn produce_keeps_to_a_brokers_small_requests_and_names_the_limit_that_a_line_is_over() {
    let mut broker = Broker::new(1);
    broker.set("socket.request.max.bytes", 65_536).start();
    succeed(&broker, "topic create t --partitions 8", b"");
    let input = format!("{}\n", "x".repeat(999)).repeat(4000);
    succeed(&broker, "produce t -X linger.ms=100", input.as_bytes());
    assert!(succeed(&broker, "consume t --until-end", b"") == input.as_bytes());
    fail(&broker.bootstrap(), "produce t", &[b'x'; 70_000], 1, "socket.request.max.bytes is 65536");
}

#[test]
fn a_closed_pipe_does_not_keep_log_verify_from_finding_damage() {
    let mut broker = Broker::started(1);
    // More lines come before the last partition's than the output buffers.
    succeed(&broker, "topic create t --partitions 200", b"");
    // Over a block, since a segment's last partial block is read from the manifest.
    succeed(&broker, "produce t --partition 199", &[b'x'; 100_000]);
    broker.stop();
    let verify = || {
        let (_, closed) = io::pipe().unwrap();
        chiplog().args(["log", "verify"]).arg(broker.data_dir()).stdout(closed).output().unwrap()
    };
    assert_eq!(verify().status.code(), Some(0));
    let segment = broker.data_dir().join("t-199/00000000000000000000.log");
    let mut bytes = fs::read(&segment).unwrap();
    bytes[62] ^= 1;
    fs::write(&segment, bytes).unwrap();
    let output = verify();
    assert_eq!(output.status.code(), Some(1));
    assert!(String::from_utf8(output.stderr).unwrap().contains("t-199"));
}

#[test]
fn a_topic_is_created_altered_trimmed_and_deleted() {
    let broker = Broker::started(2);
    succeed(
        &broker,
        "topic create t --config retention.ms=99000000 --config retention.bytes=9000",
        b"",
    );
    succeed(&broker, "topic create t --if-not-exists", b"");
    succeed(&broker, "produce t", b"a\nb\nc\n");
    succeed(&broker, "topic alter t --partitions 2 --delete-config retention.bytes", b"");
    succeed(&broker, "topic trim t --partition 0 --before 2", b"");
    let topic = json_of(&broker, "topic describe t");
    assert_eq!(
        (&topic["partition_count"], &topic["overridden"]),
        (&json!(2), &json!(["retention.ms"]))
    );
    let first = &topic["partitions"][0];
    assert_eq!((&first["start_offset"], &first["end_offset"]), (&json!(2), &json!(3)));
    assert_eq!(succeed(&broker, "consume t --until-end", b""), b"c\n");
    assert_eq!(json_of(&broker, "topic trim t --before end")["partitions"][0]["start_offset"], 3);
    assert_eq!(succeed(&broker, "topic list", b""), b"t\n");
    succeed(&broker, "topic delete t", b"");
    succeed(&broker, "topic delete t --if-exists", b"");
    assert_eq!(json_of(&broker, "topic list"), json!([]));
}

#[test]
fn a_failure_exits_1_and_wrong_usage_exits_2() {
    let broker = Broker::started(1);
    succeed(&broker, "topic create t --partitions 2", b"");
    let cases = [
        ("topic create t", 1, "exists"),
        ("topic create ../t", 1, "../t"),
        ("topic describe missing", 1, "missing"),
        ("consume missing", 1, "missing"),
        ("consume t --from 5 --until-end", 1, "offset"),
        ("produce t --partition 2", 1, "no partition 2"),
        ("produce t --timestamp 9999999999999", 1, "line 1: "),
        ("produce missing -X allow.auto.create.topics=false", 1, "missing"),
        ("produce t --acks 2", 2, "0, 1 or all"),
        ("produce t -X security.protocol=TLS", 2, "security.protocol"),
        ("produce t -X sasl.mechanism=PLAIN", 2, "sasl.mechanism"),
        ("consume t --from 2026-01-31T12:00:00", 2, "12:00:00Z"),
        ("topic trim t --before 1", 2, "--partition"),
        ("topic alter t", 2, "--config"),
        ("topic list --bootstrap no-port", 2, "HOST:PORT"),
    ];
    for (words, status, cause) in cases {
        fail(&broker.bootstrap(), words, b"line\n", status, cause);
    }
}

#[test]
fn a_port_that_hangs_up_without_a_hello_is_suspected_of_being_kafkas() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap().to_string();
    let kafka = thread::spawn(move || listener.accept().unwrap().0.read_exact(&mut [0; 4]));
    fail(&address, "topic list", b"", 1, "Kafka port");
    kafka.join().unwrap().unwrap();
}
