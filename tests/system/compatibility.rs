//! What each release has stored and said, which every later one must open and serve.
//!
//! A fixture is an archive of a killed broker's `data`, the `commands.json` that were then run on it
//! with their output, and the bytes of the native `exchanges.json` that followed.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::mem::discriminant;
use std::net::TcpStream;
use std::path::Path;

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Buf;
use chiplog_client::{Client, Record};
use chiplog_core::PartitionId;
use chiplog_core::request::{GroupReply, MetadataRequest, Request, Response};
use chiplog_core::security::Secret;
use chiplog_net::SendQueue;
use chiplog_net::native::{ClientMessage, Encoder, Preamble, RecordFormat, ServerMessage, VERSION};
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;
use serde_json::Value;

use crate::commands::succeed;
use crate::harness::{Broker, Port, chiplog, succeeded, wait_until};
use crate::native_requests;

const FIXTURES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures");

/// The bytes that were sent and the frame that answered them, in base64.
type Exchange = (String, String);

/// With the port at which `ann` logs in.
fn new_broker() -> (Broker, Port) {
    let (mut broker, port) = (Broker::new(1), Port::lease());
    let listeners =
        format!("PLAINTEXT://{},SASL_PLAINTEXT://{}", broker.bootstrap(), port.address());
    broker
        .set("native.listeners", listeners)
        .set("sasl.enabled.mechanisms", "PLAIN")
        .set("authorizer.class.name", "org.apache.kafka.metadata.authorizer.StandardAuthorizer")
        .set("super.users", "User:ANONYMOUS;User:ann")
        .set("log.retention.ms", -1)
        .set("log.cleaner.backoff.ms", 50)
        .set("offsets.retention.minutes", i32::MAX)
        .set("offsets.topic.num.partitions", 1)
        .set("transaction.state.log.num.partitions", 1);
    (broker, port)
}

fn output_of(broker: &Broker, words: &str) -> Value {
    let output = succeed(broker, &format!("{words} --json"), b"");
    serde_json::Deserializer::from_slice(&output).into_iter::<Value>().map(Result::unwrap).collect()
}

/// A later release may add fields.
fn includes(now: &Value, then: &Value) -> bool {
    match (now, then) {
        (Value::Object(now), Value::Object(then)) => {
            then.iter().all(|(key, then)| now.get(key).is_some_and(|now| includes(now, then)))
        }
        (Value::Array(now), Value::Array(then)) => {
            now.len() == then.len() && now.iter().zip(then).all(|(now, then)| includes(now, then))
        }
        _ => now == then,
    }
}

fn exchange(socket: &mut TcpStream, sent: &[u8]) -> Vec<u8> {
    socket.write_all(sent).unwrap();
    let mut frame = vec![0; 4];
    socket.read_exact(&mut frame).unwrap();
    frame.resize(4 + (&frame[..]).get_u32_le() as usize, 0);
    socket.read_exact(&mut frame[4..]).unwrap();
    frame
}

fn decode(frame: Vec<u8>) -> ServerMessage {
    ServerMessage::decode(frame.into()).unwrap()
}

/// Ports, times, counters, wording and lists of settings are free to differ.
fn is_like(now: &ServerMessage, then: &ServerMessage) -> bool {
    use Response::*;
    let (ServerMessage::Reply { response: now, .. }, ServerMessage::Reply { response: then, .. }) =
        (now, then)
    else {
        return now == then
            || matches!((now, then), (ServerMessage::Hello(_), ServerMessage::Hello(_)));
    };
    match (now, then) {
        (Refused(now), Refused(then)) => now.code == then.code,
        (Produce(now), Produce(then)) => {
            let stored = |all: &[chiplog_core::request::Outcome<_>]| {
                all[0].result.clone().map_err(|refusal| refusal.code)
            };
            stored(now) == stored(then)
        }
        (Config(now), Config(then)) => {
            then.iter().all(|it| now.iter().any(|now| now.key == it.key))
        }
        (Metadata(now), Metadata(then)) => now.cluster_id == then.cluster_id,
        (Group(GroupReply::Beat(_)), Group(GroupReply::Beat(_))) => true,
        (
            _,
            Cluster(_) | Coordinator(_) | Load(_) | Settings(_) | Placement(_) | ProducerId(_)
            | Transaction(_),
        ) => discriminant(now) == discriminant(then),
        _ => now == then,
    }
}

fn read_json<T: serde::de::DeserializeOwned>(broker: &Broker, name: &str) -> T {
    serde_json::from_slice(&fs::read(broker.dir.path().join(name)).unwrap()).unwrap()
}

#[test]
fn every_releases_data_opens_whole_and_its_requests_are_answered_as_they_were() {
    let this_release = Path::new(FIXTURES).join(concat!(env!("CARGO_PKG_VERSION"), ".tar.gz"));
    assert!(this_release.exists(), "docs/formats.md says how to make {this_release:?}");
    for fixture in fs::read_dir(FIXTURES).unwrap().map(|entry| entry.unwrap().path()) {
        eprintln!("{}", fixture.display());
        let (mut broker, port) = new_broker();
        let mut archive = tar::Archive::new(GzDecoder::new(File::open(fixture).unwrap()));
        archive.unpack(broker.dir.path()).unwrap();
        succeeded(chiplog().args(["log", "verify"]).arg(broker.data_dir()).output().unwrap());
        broker.start();
        for (words, then) in read_json::<Vec<(String, Value)>>(&broker, "commands.json") {
            let now = output_of(&broker, &words);
            assert!(includes(&now, &then), "{words} gives\n{now}\nand gave\n{then}");
        }
        let mut socket = TcpStream::connect(port.address()).unwrap();
        for (sent, answer) in read_json::<Vec<Exchange>>(&broker, "exchanges.json") {
            let [sent, then] = [sent, answer].map(|text| BASE64_STANDARD.decode(text).unwrap());
            let (now, then) = (decode(exchange(&mut socket, &sent)), decode(then));
            assert!(is_like(&now, &then), "it answers\n{now:?}\nand answered\n{then:?}");
        }
        broker.stop();
    }
}

/// Leaves data in segments, indexes and manifests from one run, and in the journal from the next.
async fn fill(broker: &mut Broker) {
    let run = |broker: &Broker, words: &str, input: &str| succeed(broker, words, input.as_bytes());
    let lines =
        |round: &str| String::from_iter((0..20).map(|key| format!("{key}={round:.<400}\n")));
    broker.start();
    for words in [
        "topic create t",
        "topic create codecs --partitions 2 --config segment.ms=1",
        "topic create compacted --config cleanup.policy=compact --config max.compaction.lag.ms=100",
        "topic create transactions",
        "topic create deleted",
        "cluster config num.partitions=3",
        "cluster quota --user bo producer_byte_rate=1000000",
        "acl add --user bo --operation read --topic co --prefixed --host ::1",
        "acl add --user * --operation delete --group g --deny",
    ] {
        run(broker, words, "");
    }
    run(broker, "user set ann", "hers");
    for codec in ["none", "gzip", "snappy", "lz4", "zstd"] {
        for topic in ["codecs", "compacted", "deleted"] {
            let options = format!("--key-separator = --header h=1 --compression {codec}");
            run(broker, &format!("produce {topic} {options}"), &lines(codec));
        }
    }
    let compacted = || run(broker, "consume compacted --key-separator = --until-end", "");
    wait_until("it is compacted", || compacted() == lines("zstd").as_bytes());
    run(broker, "produce t", "first\nsecond\n");
    broker.stop();

    broker.start();
    run(broker, "produce codecs --key-separator =", &lines("journal"));
    run(broker, "topic trim codecs --partition 0 --before 3", "");
    run(broker, "topic delete deleted", "");
    run(broker, "group reset g --topic t --to end", "");
    let client = Client::builder(&broker.bootstrap()).connect().await.unwrap();
    let mut producer = client.producer().start_transactional("x").await.unwrap();
    for fate in ["aborted", "committed", "open"] {
        producer.send("transactions", Record::new(fate)).await.unwrap().await.unwrap();
        match fate {
            "aborted" => producer.abort().await.unwrap(),
            "committed" => producer.commit().await.unwrap(),
            _ => broker.kill(),
        }
    }
}

fn record_exchanges(port: &Port) -> Vec<Exchange> {
    let (mut socket, mut all) = (TcpStream::connect(port.address()).unwrap(), Vec::new());
    let mut record = |sent: &[u8]| {
        let answer = exchange(&mut socket, sent);
        all.push((BASE64_STANDARD.encode(sent), BASE64_STANDARD.encode(&answer)));
        decode(answer)
    };
    let encode = |messages: &[ClientMessage]| {
        let mut queue = SendQueue::default();
        messages.iter().for_each(|message| Encoder::default().client(message, &mut queue));
        queue.copy_to_bytes(queue.len())
    };
    record(&Preamble { version: VERSION, shard: Some(0) }.to_bytes());
    let token = Secret(b"\0ann\0hers".to_vec());
    record(&encode(&[ClientMessage::Login { mechanism: "PLAIN".into(), token }]));
    assert!(matches!(record(&[]), ServerMessage::Hello(_)));

    let request =
        Request::Metadata(MetadataRequest { topics: Some(vec!["t".into()]), auto_create: false });
    let opening = [
        ClientMessage::Introduce { client_id: "fixture".into() },
        ClientMessage::Credit { bytes: 1 << 20 },
        ClientMessage::Request { correlation: 0, request, format: RecordFormat::Batches },
    ];
    let ServerMessage::Reply { response: Response::Metadata(found), .. } =
        record(&encode(&opening))
    else {
        panic!()
    };
    let partition = PartitionId { topic: found.topics[0].result.as_ref().unwrap().id, index: 0 };
    for (name, _, message) in native_requests::all(partition) {
        // So that no push comes between a request and its reply.
        let before =
            (name == "FindCoordinator").then(|| ClientMessage::Unsubscribe(vec![partition]));
        record(&encode(&Vec::from_iter(before.into_iter().chain([message.clone()]))));
        if let ("Fetch", ClientMessage::Request { correlation, request, .. }) = (name, message) {
            record(&encode(&[ClientMessage::Request {
                correlation,
                request,
                format: RecordFormat::Plain,
            }]));
        }
    }
    all
}

#[tokio::test]
#[ignore = "it writes this version's fixture"]
async fn record_this_release() {
    let (mut broker, port) = new_broker();
    fill(&mut broker).await;
    let mut archive = tar::Builder::new(GzEncoder::new(Vec::new(), flate2::Compression::best()));
    archive.mode(tar::HeaderMode::Deterministic);
    archive.sparse(false);
    archive.append_dir_all("data", broker.data_dir()).unwrap();

    broker.start();
    let commands = [
        "topic list",
        "consume codecs --partition 0 --until-end",
        "consume codecs --partition 1 --until-end",
        "consume compacted --until-end",
        "consume transactions --read-committed --until-end",
        "consume transactions --until-end",
        "cluster quota",
        "user list",
        "acl list",
        "group list",
    ];
    let commands = serde_json::to_vec(&commands.map(|words| (words, output_of(&broker, words))));
    let exchanges = serde_json::to_vec(&record_exchanges(&port));
    for (name, json) in [("commands.json", commands), ("exchanges.json", exchanges)] {
        let path = broker.dir.path().join(name);
        fs::write(&path, json.unwrap()).unwrap();
        archive.append_path_with_name(path, name).unwrap();
    }
    let path = Path::new(FIXTURES).join(concat!(env!("CARGO_PKG_VERSION"), ".tar.gz"));
    let mut file = File::create_new(path).expect("a release's fixture is never replaced");
    file.write_all(&archive.into_inner().unwrap().finish().unwrap()).unwrap();
}
