use std::collections::BTreeMap;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::BrokerId;

/// The keys that Kafka 4 ships in `server.properties`, for a node that is broker and controller.
const KAFKA_STOCK: &str = "\
process.roles=broker,controller
node.id=1
controller.quorum.bootstrap.servers=localhost:9093
listeners=PLAINTEXT://:9092,CONTROLLER://:9093
inter.broker.listener.name=PLAINTEXT
advertised.listeners=PLAINTEXT://localhost:9092,CONTROLLER://localhost:9093
controller.listener.names=CONTROLLER
listener.security.protocol.map=CONTROLLER:PLAINTEXT,PLAINTEXT:PLAINTEXT,SSL:SSL,SASL_SSL:SASL_SSL
num.network.threads=3
num.io.threads=8
socket.send.buffer.bytes=102400
socket.request.max.bytes=104857600
log.dirs=/tmp/kraft-combined-logs
num.partitions=1
num.recovery.threads.per.data.dir=1
offsets.topic.replication.factor=1
transaction.state.log.min.isr=1
log.retention.hours=168
log.segment.bytes=1073741824
log.retention.check.interval.ms=300000
";

fn file(text: &str) -> Sources {
    let mut sources = Sources::default();
    sources.add_file("server.properties", text.as_bytes()).unwrap();
    sources
}

fn resolve(sources: &Sources) -> (BrokerSettings, Vec<String>) {
    BrokerSettings::resolve(sources, "machine").unwrap()
}

fn refusal(text: &str) -> String {
    BrokerSettings::resolve(&file(text), "machine").expect_err(text).to_string()
}

fn topic_defaults(sources: &Sources) -> TopicSettings {
    resolve(sources).0.for_topic(&BTreeMap::new())
}

#[test]
fn with_no_settings_a_broker_is_on_loopback_and_syncs() {
    let (settings, notices) = resolve(&Sources::default());
    assert_eq!(settings.native_listeners[0].advertised.to_string(), "127.0.0.1:9192");
    assert_eq!(settings.admin_listener.unwrap().bind.to_string(), "127.0.0.1:9292");
    assert!(!topic_defaults(&Sources::default()).ack_before_sync);
    assert!(notices.is_empty());
    assert_eq!(resolve(&file("")).1, ["server.properties has no settings in it"]);
}

#[test]
fn kafkas_stock_file_works_and_is_told_what_has_no_effect() {
    let (settings, notices) = resolve(&file(KAFKA_STOCK));
    assert_eq!(notices.len(), 1, "{notices:?}");
    assert!(notices[0].contains("num.io.threads, num.network.threads"));
    let [listener] = &settings.kafka_listeners[..] else { panic!() };
    assert_eq!(listener.advertised.to_string(), "localhost:9092");
}

#[test]
fn a_broker_among_other_machines_is_told_what_it_advertises_on_loopback() {
    let cluster =
        "controller.quorum.voters=1@a:9093,2@b:9093,3@c:9093\nlisteners=CONTROLLER://:9093\n";
    let notices = |more: &str| resolve(&file(&format!("{cluster}{more}"))).1.join("\n");
    assert!(
        notices("")
            .contains("native.listeners: this broker of a cluster is advertised on loopback")
    );
    assert_eq!(notices("native.listeners=PLAINTEXT://:9192"), "");
    assert!(
        notices("advertised.listeners=CONTROLLER://localhost:9093")
            .contains("line 3: advertised.listeners: the controller")
    );
}

#[test]
fn an_override_beats_a_variable_which_beats_the_file_under_any_alias() {
    let mut sources = file("node.id=1\nlog.retention.ms=5");
    sources.add_variable("CHIPLOG_BROKER_ID", "2");
    sources.add_variable("CHIPLOG_BOOTSTRAP", "elsewhere:1");
    assert_eq!(resolve(&sources).0.node_id, BrokerId(2));
    sources.add_override("node.id=0").unwrap();
    sources.add_override("log.retention.hours=1").unwrap();
    sources.add_variable("CHIPLOG_NODE_ID", "3");
    let (settings, notices) = resolve(&sources);
    assert_eq!((settings.node_id, notices), (BrokerId(0), vec![]));
    assert_eq!(topic_defaults(&sources).retention_ms, Some(3_600_000));
}

#[test]
fn within_a_file_the_finest_unit_counts_and_minus_one_is_never() {
    let retention = |text| topic_defaults(&file(text)).retention_ms;
    assert_eq!(retention("log.retention.minutes=2\nlog.retention.hours=1"), Some(120_000));
    assert_eq!(retention("log.retention.hours=-1"), None);
    assert_eq!(retention("log.retention.hours=9223372036854775807"), Some(i64::MAX));
}

#[test]
fn retention_and_compaction_apply_only_where_the_policy_names_them() {
    let applied = |policy: &str| {
        let text = format!("log.retention.bytes=5\nlog.cleanup.policy={policy}");
        let topic = topic_defaults(&file(&text));
        (topic.retention_ms.is_some(), topic.retention_bytes.is_some(), topic.compaction.is_some())
    };
    assert_eq!(applied("delete"), (true, true, false));
    assert_eq!(applied("compact"), (false, false, true));
    assert_eq!(applied("compact,delete"), (true, true, true));
    assert_eq!(applied("Delete, compact"), (true, true, true));
    assert_eq!(applied(""), (false, false, false));
}

#[test]
fn letter_case_in_values_does_not_matter() {
    let lower = "cores.pin=false\nlog.message.timestamp.type=logappendtime\n\
                 native.listeners=plaintext://:1\nprocess.roles=broker";
    let upper = "cores.pin=FALSE\nlog.message.timestamp.type=LOGAPPENDTIME\n\
                 native.listeners=PLAINTEXT://:1\nprocess.roles=Broker";
    // `at_start` repeats each text as it was typed.
    let meaning = |text| BrokerSettings { at_start: Vec::new(), ..resolve(&file(text)).0 };
    assert_eq!(meaning(lower), meaning(upper));
    assert!(topic_defaults(&file(lower)).use_append_time);
}

#[test]
fn near_misses_and_repeats_are_pointed_out() {
    let (settings, notices) =
        resolve(&file("cores=1\ncores=2\nlog.dris=/x\nretention.ms=1\n\\u001b=1"));
    assert_eq!(settings.cores, Some(2));
    assert_eq!(
        notices,
        [
            "server.properties, line 2: cores: replaces the value on line 1",
            "server.properties, line 3: log.dris: ignored; did you mean log.dirs?",
            "server.properties, line 4: retention.ms: ignored; did you mean log.retention.ms?",
            r#"these settings mean nothing here: "\u{1b}""#,
        ]
    );
}

#[test]
fn a_long_key_has_its_control_characters_escaped_at_any_length() {
    for length in 250..280 {
        let (_, notices) = resolve(&file(&format!("\\u007f{}=1", "k".repeat(length))));
        assert!(!notices[0].contains(char::is_control), "{length}");
    }
}

#[test]
fn a_refusal_names_file_line_key_and_cause() {
    for (line, cause) in [
        ("journal.bytes=1", "from 16777216 to 4294967296"),
        ("cores.pin=yes", "true or false"),
        ("num.partitions=1,000", "a whole number"),
        ("log.dirs=/data # fast disk", "comment"),
        ("log.dirs=\"/data\"", "quotes"),
        ("log.dirs=~/data", "not expanded"),
        ("log.dirs=,", "1 to 64"),
        ("cores.list=3-99999999999", "range"),
        ("broker.id=2", "differs from node.id"),
        ("log.cleanup.policy=compact,shred", "any of compact and delete"),
        ("native.listeners=127.0.0.1:1", "PLAINTEXT://HOST:PORT"),
        ("native.listeners=INSIDE://:1", "INSIDE:PLAINTEXT"),
        ("native.listeners=PLAINTEXT://:9292", "also in admin.listener"),
        ("native.advertised.listeners=PLAINTEXT://0.0.0.0:1", "no client can connect"),
        ("process.roles=controller", "use broker,controller"),
        ("zookeeper.connect=localhost:2181", "no ZooKeeper"),
    ] {
        let key = line.split('=').next().unwrap();
        let message = refusal(&format!("node.id=1\n{line}"));
        assert!(message.starts_with(&format!("server.properties, line 2: {key}: ")), "{message}");
        assert!(message.contains(cause), "{message}");
    }
}

#[test]
fn no_security_or_quorum_setting_is_ignored_and_no_password_is_shown() {
    for line in [
        "listeners=SSL://:9093",
        "advertised.listeners=SASL_SSL://a:9093",
        "native.listeners=sasl_ssl://:1",
        "listener.security.protocol.map=PLAINTEXT:SSL",
        "security.inter.broker.protocol=SSL\nlisteners=CONTROLLER://:9093",
        "super.users=User:secure",
        "ssl.cipher.suites=A",
        "sasl.enabled.mechanisms=GSSAPI",
        "sasl.jaas.config=PlainLoginModule required user_a=\"secret\nlisteners=SASL_PLAINTEXT://:1",
        "ssl.keystore.password=secret",
        "SASL.enabled.mechanisms=PLAIN",
        "listener.name.inside.plain.sasl.jaas.config=secret",
        "authoriser.class.name=Acl",
        "controller.quorum.voters=1@a:1,1@b:1",
        "controller.quorum.voters=1@a:1,2@0.0.0.0:1",
        "controller.quorum.election.timeout.ms=1",
        "controller.quorum.voters=2@b:1",
        "controler.quorum.voters=1@a:1,2@b:1",
        "controller.quorum.bootstrap.servers=localhost:9093",
        "controller.quorum.bootstrap.servers=1@other:9093\nlisteners=CONTROLLER://:9093",
    ] {
        let message = refusal(line);
        assert!(message.contains("line 1") && !message.contains("secret"), "{message}");
    }
    resolve(&file("authorizer.class.name=\ncontroller.quorum.voters=1@127.0.0.1:9093"));
}

#[test]
fn every_interface_is_advertised_as_the_machine_unless_told_otherwise() {
    let text = "native.listeners=A://:1, B://[::]:2, C://[::1]:3, D://:4\n\
                native.advertised.listeners=d://outside:40\n\
                listener.security.protocol.map=A:PLAINTEXT,B:PLAINTEXT,C:PLAINTEXT,D:PLAINTEXT";
    let listeners = resolve(&file(text)).0.native_listeners;
    let advertised: Vec<_> = listeners.iter().map(|l| l.advertised.to_string()).collect();
    assert_eq!(advertised, ["machine:1", "machine:2", "[::1]:3", "outside:40"]);
}

#[test]
fn the_peer_listener_falls_back_to_the_list_of_voters() {
    let peer = |text: &str| {
        let voters = "controller.quorum.voters=1@a:1,2@b:2,3@[::1]:3";
        let settings = resolve(&file(&format!("{voters}\n{text}"))).0;
        let peer = settings.peer_listener.unwrap();
        let for_followers = settings.replication_listener.unwrap_or(peer.clone());
        format!("{} {} {}", peer.bind, peer.advertised, for_followers.advertised)
    };
    assert_eq!(peer(""), "a:1 a:1 a:1");
    assert_eq!(peer("listeners=CONTROLLER://:9"), ":9 a:1 a:1");
    assert_eq!(peer("listeners=CONTROLLER://:9\nnode.id=4"), ":9 machine:9 machine:9");
    assert_eq!(
        peer("listeners=CONTROLLER://:9\nadvertised.listeners=controller://x:8"),
        ":9 x:8 x:8"
    );
    let inside = "inter.broker.listener.name=PLAINTEXT\nlisteners=PLAINTEXT://fast:7";
    assert_eq!(peer(&format!("{inside},CONTROLLER://:1")), ":1 a:1 fast:1");
    assert_eq!(peer(&format!("{inside},CONTROLLER://a:1")), "a:1 a:1 a:1");
    assert_eq!(resolve(&Sources::default()).0.peer_listener, None);
}

#[test]
fn two_voters_are_told_that_failover_needs_three() {
    let notices = |text| resolve(&file(text)).1.concat();
    assert!(notices("controller.quorum.voters=1@a:1,2@b:1").contains("failover needs three"));
    let three = "controller.quorum.voters=1@a:1,2@b:1,3@c:1\nmin.insync.replicas=2\nnative.listeners=PLAINTEXT://a:2";
    assert_eq!(notices(three), "");
}

#[test]
fn flush_messages_counts_only_where_the_operator_allows_it() {
    let configs = BTreeMap::from([("flush.messages".to_owned(), "1000".to_owned())]);
    let acks_early = |text| resolve(&file(text)).0.for_topic(&configs).ack_before_sync;
    assert!(!acks_early(""));
    assert!(acks_early("unsafe.ack.before.sync=true"));
    assert!(resolve(&file("log.flush.interval.messages=10000")).1[0].contains("synced"));
}

#[test]
fn a_setting_that_counts_for_less_than_it_says_gets_a_notice() {
    let notices = |text| resolve(&file(text)).1.concat();
    assert!(notices("min.insync.replicas=2").contains("counts as 1"));
    assert!(notices("cores.list=2-3\ncores.pin=false").contains("only the number of shards"));
    assert_eq!(notices("cores.list=2-3"), "");
}

#[test]
fn a_topics_description_tells_its_own_settings_from_inherited_ones() {
    let settings = BrokerSettings::from_pairs(&[("log.roll.hours", "1")]).unwrap();
    let entries = settings.describe_topic(&[("retention.ms".to_owned(), "5".to_owned())].into());
    let find =
        |key| entries.iter().filter(move |e| e.key == key).map(|e| (&*e.value, e.overridden));
    assert!(find("retention.ms").eq([("5", true)]));
    assert!(find("segment.ms").eq([("3600000", false)]));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn any_value_is_taken_or_refused_in_one_line_that_names_its_key(
        text in "(-?[0-9]{1,20}|[-,:@/\\[\\]aé1\n\u{1b} ]{0,12}|PLAINTEXT://.{0,6})",
    ) {
        for setting in catalog::all() {
            match BrokerSettings::from_pairs(&[(setting.name, &text)]) {
                Ok(settings) => prop_assert!(settings.for_topic(&BTreeMap::new()).segment_ms > 0),
                Err(error) => {
                    let message = error.to_string();
                    prop_assert!(message.contains(setting.name), "{message}");
                    prop_assert!(!message.contains(char::is_control), "{message}");
                }
            }
        }
    }
}

#[test]
fn a_listeners_own_security_settings_count_over_the_general_ones_and_no_secret_is_shown() {
    let settings = BrokerSettings::from_pairs(&[
        ("listeners", "IN_SIDE://:1,SASL_SSL://:2"),
        ("listener.security.protocol.map", "IN_SIDE:SSL"),
        ("ssl.keystore.key", "hunter2"),
        ("ssl.truststore.location", "all.pem"),
        ("ssl.client.auth", "required"),
        ("listener.name.in_side.ssl.truststore.location", "own.pem"),
        (
            "listener.name.sasl_ssl.scram-sha-512.sasl.jaas.config",
            "ScramLoginModule required user_a=hunter2;",
        ),
    ])
    .unwrap();
    let [inside, outside] = [0, 1].map(|place| settings.kafka_listeners[place].security.clone());
    let [inside_tls, outside_tls] = [&inside, &outside].map(|it| it.tls.clone().unwrap());
    assert_eq!(inside_tls.settings.trust, [crate::security::Pem::File("own.pem".into())]);
    assert_eq!(outside_tls.client_auth, crate::security::ClientAuth::None);
    assert!(inside.authenticates() && outside.jaas.users.contains_key("a"));
    assert!(!format!("{settings:?}").contains("hunter2"));
}

#[test]
fn a_peer_or_admin_listener_beyond_loopback_must_authenticate_or_be_meant() {
    let exposure = |pairs: &[(&str, &str)]| BrokerSettings::from_pairs(pairs).unwrap().exposure;
    let (peer, admin) = (("listeners", "CONTROLLER://:9093"), ("admin.listener", "0.0.0.0:1"));
    let meant = |which| ("unsafe.unauthenticated.listeners", which);
    assert!(exposure(&[peer]).unwrap().ends_with("unsafe.unauthenticated.listeners=controller"));
    assert!(exposure(&[peer, admin, meant("controller")]).unwrap().ends_with("=admin,controller"));
    assert_eq!(exposure(&[peer, admin, meant("admin,controller")]), None);
    assert_eq!(exposure(&[("admin.listener", "SASL_PLAINTEXT://:1")]), None);
    assert!(exposure(&[("admin.listener", "SSL://:1"), ("ssl.keystore.location", "a")]).is_some());
}
