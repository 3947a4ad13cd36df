//! The fuzz target for settings. An input is a properties file, read for a broker and for a topic.

use std::collections::BTreeMap;

use chiplog_fuzz_harness::{Target, within_memory};

use super::properties::{self, Entry};
use super::{BrokerSettings, Sources, catalog, check_topic_value};

pub const SETTINGS: Target = Target { name: "settings", samples, check };

const CLUSTER: &str = "# A node of three\r\nnode.id : 2\nprocess.roles=broker,\\\n  controller
listeners=PLAINTEXT://:9092,INNER://[::1]:9094,CONTROLLER://0.0.0.0:9093
advertised.listeners=PLAINTEXT://two:9092
listener.security.protocol.map=INNER:PLAINTEXT,CONTROLLER:PLAINTEXT
inter.broker.listener.name=INNER
controller.quorum.voters=1@one:9093,2@two:9093,3@[::3]:9093
log.dirs=/a,/\\u00e9\ncores.list=0-2,5\nnum.io.threads=8\nssl.keystore.location=";

/// Every name of every setting is in one.
fn samples() -> Vec<Vec<u8>> {
    let mut samples = vec![CLUSTER.into()];
    for setting in catalog::all() {
        let names = setting.names().map(|(name, _)| name).chain(setting.topic_name);
        let default = setting.default_value().map(|value| value.to_string());
        for name in names {
            let values = default.as_deref().into_iter().chain(["1", "", "1073741824"]);
            let mut files = values.map(|value| format!("{name}={value}\n").into_bytes());
            samples.extend(files.find(|file| resolve(file).is_ok()));
        }
    }
    samples
}

fn resolve(file: &[u8]) -> Result<(BrokerSettings, Vec<String>), super::SettingsError> {
    let mut sources = Sources::default();
    sources.add_file("f", file)?;
    BrokerSettings::resolve(&sources, "host")
}

fn check(input: &[u8]) -> bool {
    let entries = properties::decode(input).and_then(properties::parse).unwrap_or_default();
    let pair = |entry: &Entry| (entry.key.clone(), entry.value.clone());
    let rewritten = properties::parse(&file_of(entries.iter().map(pair))).unwrap();
    assert!(rewritten.iter().map(pair).eq(entries.iter().map(pair)));

    let mut of_topic = BTreeMap::new();
    for Entry { key, value, .. } in entries {
        match check_topic_value(&key, &value) {
            Ok(stored) => {
                assert_eq!(check_topic_value(&key, &stored).as_ref(), Ok(&stored));
                of_topic.insert(key, stored);
            }
            Err(refusal) => assert_one_line(&refusal.message),
        }
    }
    match within_memory((256 << 10) + 200 * input.len(), || resolve(input)) {
        Ok((settings, notices)) => {
            notices.iter().for_each(|notice| assert_one_line(notice));
            // What a topic is said to have is what it has.
            let described = settings.describe_topic(&of_topic).into_iter();
            let described = described.map(|entry| (entry.key, entry.value)).collect();
            assert_eq!(settings.for_topic(&described), settings.for_topic(&of_topic));
            true
        }
        Err(error) => {
            assert_one_line(&error.to_string());
            false
        }
    }
}

fn assert_one_line(message: &str) {
    assert!(!message.is_empty() && !message.contains(char::is_control), "{message:?}");
}

fn file_of(pairs: impl Iterator<Item = (String, String)>) -> String {
    let escape = |unit: u16| match u8::try_from(unit) {
        Ok(byte) if byte.is_ascii_alphanumeric() => char::from(byte).to_string(),
        _ => format!("\\u{unit:04x}"),
    };
    let escaped = |text: String| String::from_iter(text.encode_utf16().map(escape));
    pairs.map(|(key, value)| format!("{}={}\n", escaped(key), escaped(value))).collect()
}

#[test]
fn damaged_files_are_taken_or_refused_in_one_line() {
    SETTINGS.run_seeded(2000);
}
