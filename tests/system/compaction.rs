//! A compacted topic on a real disk.

use crate::commands::{fail, succeed};
use crate::harness::{Broker, chiplog, succeeded, wait_until};

#[test]
fn a_compacted_topic_keeps_the_last_value_of_each_key_through_a_kill_and_verifies() {
    let mut broker = Broker::new(2);
    broker.set("log.cleaner.backoff.ms", 50).set("log.cleaner.dedupe.buffer.size", 16 << 10);
    broker.start();
    let configs = "--config cleanup.policy=compact --config max.compaction.lag.ms=100";
    succeed(&broker, &format!("topic create t {configs}"), b"");
    fail(&broker.bootstrap(), "produce t", b"no key\n", 1, "has no key");

    let lines = |keys: std::ops::Range<u32>, round: &str| -> String {
        keys.map(|key| format!("{key}={round}\n")).collect()
    };
    let rounds = [("none", 0), ("gzip", 0), ("snappy", 200), ("lz4", 400), ("zstd", 600)];
    for (codec, first) in rounds {
        let produce = format!("produce t --key-separator = --compression {codec}");
        succeed(&broker, &produce, lines(first..1000, codec).as_bytes());
    }
    let left = |(codec, first): &(&str, u32)| lines(*first..first + 200, codec);
    let expected: String = rounds[1..].iter().map(left).chain([lines(800..1000, "zstd")]).collect();
    let read = |broker: &Broker| succeed(broker, "consume t --key-separator = --until-end", b"");
    wait_until("it is compacted", || read(&broker) == expected.as_bytes());

    broker.kill();
    broker.start();
    assert_eq!(read(&broker), expected.as_bytes());
    broker.stop();
    let log = |action| {
        succeeded(chiplog().args(["log", action]).arg(broker.data_dir()).output().unwrap())
    };
    assert!(String::from_utf8(log("verify")).unwrap().contains("end_offset=3800"));
    assert!(String::from_utf8(log("dump")).unwrap().contains("records=0"));
}
