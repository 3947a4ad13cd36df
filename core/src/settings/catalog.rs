//! Every setting, declared once. The parser, `describe_topic` and `docs/settings.md` come from here.

use super::value::{Kind, Value};
use crate::security::{Mechanism, SecurityProtocol};

/// The most shards that one broker runs.
pub const MAX_SHARDS: usize = 1024;

const MIB: i64 = 1 << 20;
const MINUTE_MS: i64 = 60_000;
const HOUR_MS: i64 = 60 * MINUTE_MS;
const INT_MAX: i64 = i32::MAX as i64;
const LISTENER_LIST: Kind = Kind::Text("NAME://HOST:PORT,...");
const THROTTLED_REPLICAS: Kind = Kind::Text("PARTITION:BROKER,... or *");

#[derive(Debug)]
pub(super) struct Setting {
    pub name: &'static str,
    /// Other names, each with the size of its unit. Within one source, the earliest name counts.
    pub aliases: &'static [(&'static str, i64)],
    /// Its name on a topic, if a topic may override it.
    pub topic_name: Option<&'static str>,
    pub kind: Kind,
    /// `None` where `help` says how it is worked out.
    default: Option<&'static str>,
    #[cfg_attr(not(test), expect(dead_code, reason = "only the docs page shows it"))]
    pub help: &'static str,
}

impl Setting {
    pub(super) fn default_value(&self) -> Option<Value> {
        self.default.map(|text| self.kind.parse(text).expect("a default is valid"))
    }

    pub(super) fn names(&self) -> impl Iterator<Item = (&'static str, i64)> {
        [(self.name, 1)].into_iter().chain(self.aliases.iter().copied())
    }

    const fn or(self, default: &'static str) -> Self {
        Self { default: Some(default), ..self }
    }

    const fn also(self, aliases: &'static [(&'static str, i64)]) -> Self {
        Self { aliases, ..self }
    }

    const fn on_topic(self, name: &'static str) -> Self {
        Self { topic_name: Some(name), ..self }
    }
}

const fn named(name: &'static str, kind: Kind) -> Setting {
    Setting { name, aliases: &[], topic_name: None, kind, default: None, help: "" }
}

const fn between(min: i64, max: i64) -> Kind {
    Kind::Number { min, max }
}

const fn at_least(min: i64) -> Kind {
    between(min, i64::MAX)
}

/// Declares a constant for each setting, with its comment as its help, and a list of them all.
macro_rules! settings {
    ($list:ident: $($(#[doc = $help:literal])+ $name:ident = $setting:expr;)+) => {
        $(pub(super) const $name: &Setting = &Setting { help: concat!($($help),+), ..$setting };)+
        pub(super) const $list: &[&Setting] = &[$($name),+];
    };
}

pub(super) fn all() -> impl Iterator<Item = &'static Setting> {
    [NODE, NETWORK, TLS, SASL, ACCESS, QUORUM, FAILOVER, GROUPS, TRANSACTIONS]
        .into_iter()
        .flatten()
        .copied()
        .chain(live())
}

/// Those that can be changed while the cluster runs.
pub(super) fn live() -> impl Iterator<Item = &'static Setting> {
    [HEALING, THROTTLES, TOPIC_POLICY, TOPIC].into_iter().flatten().copied()
}

settings! { NODE:
    /// This broker's id. A log directory belongs to the id that first used it.
    NODE_ID = named("node.id", between(0, INT_MAX)).also(&[("broker.id", 1)]).or("1");
    /// The rack that clients are told this broker is in.
    RACK = named("broker.rack", Kind::Text("a name"));
    /// Accepted for Kafka's sake. A consumer with `client.rack` always reads from its rack if it can.
    REPLICA_SELECTOR = named("replica.selector.class", Kind::Choice(&["org.apache.kafka.common.replica.RackAwareReplicaSelector"]));
    /// Where the data lives, at most 64 directories. Missing ones are created.
    LOG_DIRS = named("log.dirs", Kind::Text("PATH,...")).also(&[("log.dir", 1)]).or("./chiplog-data");
    /// The number of shards. By default, one for each physical core within the process's CPU set and
    /// quota, less one above eight.
    CORES = named("cores", between(1, MAX_SHARDS as i64));
    /// The CPUs to run a shard on, in place of `cores`. With `cores.pin=false` only their number counts.
    CORES_LIST = named("cores.list", Kind::Text("CPU numbers and ranges, as in 2-31,34"));
    /// Pin each shard to its CPU. `false` lets several brokers share a machine.
    CORES_PIN = named("cores.pin", Kind::Flag).or("true");
    /// Memory for caches and queues, shared equally by the shards. By default 256 MiB a shard, within
    /// half of the machine or cgroup. A shard needs `socket.request.max.bytes` plus 64 MiB.
    MEMORY_BYTES = named("memory.bytes", at_least(1));
    /// The size of the journal, for each shard and log directory.
    JOURNAL_BYTES = named("journal.bytes", between(16 * MIB, 4096 * MIB)).or("268435456");
    /// Appends are refused while a log directory has less free space than this.
    DISK_RESERVE = named("log.dir.reserve.bytes", at_least(0)).or("268435456");
    /// How often old segments are looked for.
    RETENTION_CHECK = named("log.retention.check.interval.ms", at_least(1)).or("300000");
    /// How often partitions to compact are looked for.
    CLEANER_BACKOFF = named("log.cleaner.backoff.ms", at_least(0)).or("15000");
    /// Memory for keys while compactions run, shared equally by the shards. A shard takes at most a
    /// quarter of its own memory. With more keys than fit, a compaction takes several passes.
    CLEANER_MEMORY = named("log.cleaner.dedupe.buffer.size", at_least(1024)).or("134217728");
    /// How fast the scrub reads each log directory's segments to find damage. 0 turns it off.
    SCRUB_RATE = named("log.scrub.bytes.per.second", at_least(0)).or("4194304");
    /// The least time from the start of one round of the scrub to the next.
    SCRUB_INTERVAL = named("log.scrub.interval.ms", between(10, 1 << 40)).or("86400000");
    /// How long a partition remembers an idle idempotent producer.
    PRODUCER_EXPIRATION = named("producer.id.expiration.ms", at_least(1)).or("86400000");
    /// Let a topic whose `flush.messages` is above 1 acknowledge records before they are on disk. A
    /// crash then loses acknowledged records.
    ACK_BEFORE_SYNC = named("unsafe.ack.before.sync", Kind::Flag).or("false");
    /// Start although a journal is damaged or a log directory is lost. Set it for one start only.
    ACCEPT_DATA_LOSS = named("unsafe.accept.data.loss", Kind::Flag).or("false");
}

settings! { NETWORK:
    /// Where Chiplog's own clients connect, at most 16 listeners. An empty host is every interface.
    NATIVE_LISTENERS = named("native.listeners", LISTENER_LIST).or("PLAINTEXT://127.0.0.1:9192");
    /// The addresses that clients are given. By default the bound ones, with the machine's name in
    /// place of every interface.
    NATIVE_ADVERTISED = named("native.advertised.listeners", LISTENER_LIST);
    /// Where the console, metrics and health checks are served. An empty value turns them off.
    /// Without a name of its own, the listener is called `ADMIN`.
    ADMIN_LISTENER = named("admin.listener", Kind::Text("HOST:PORT or NAME://HOST:PORT")).or("127.0.0.1:9292");
    /// The names by which browsers may reach it, besides `localhost`, its own host and IP addresses.
    ADMIN_HOSTS = named("admin.allowed.hosts", Kind::Text("NAME,..."));
    /// The protocol of each listener name. It is `PLAINTEXT`, `SSL`, `SASL_PLAINTEXT` or `SASL_SSL`, and
    /// those four names need no entry.
    PROTOCOL_MAP = named("listener.security.protocol.map", Kind::Text("NAME:PROTOCOL,..."));
    /// The largest request.
    MAX_REQUEST_BYTES = named("socket.request.max.bytes", between(1024, 1024 * MIB)).or("104857600");
    /// The most record bytes in one reply to a fetch. A native reply holds at most 8 MiB, whatever this
    /// is. A larger batch is still returned, by itself. Pushes go by the consumer's credit.
    MAX_FETCH_BYTES = named("fetch.max.bytes", between(1024, INT_MAX)).or("57671680");
    /// The most client connections. It is lowered to 5/8 of the limit on open files, with a warning.
    MAX_CONNECTIONS = named("max.connections", between(1, INT_MAX)).or("10000");
    /// The most client connections from one IP address. By default there is only `max.connections`.
    MAX_CONNECTIONS_PER_IP = named("max.connections.per.ip", between(0, INT_MAX));
    /// Other limits for some addresses.
    CONNECTION_OVERRIDES = named("max.connections.per.ip.overrides", Kind::Text("IP:COUNT,..."));
    /// A connection that is idle this long is closed; -1 never.
    CONNECTION_IDLE = named("connections.max.idle.ms", at_least(-1)).or("600000");
}

const STORE_TYPE: Kind = Kind::Choice(&["PEM", "JKS", "PKCS12"]);
const PATH: Kind = Kind::Text("PATH");
const PEM: Kind = Kind::Secret("PEM text");
const PASSWORD: Kind = Kind::Secret("a password");

settings! { TLS:
    /// A PEM file with the private key, which is not encrypted, and the chain of certificates.
    KEYSTORE = named("ssl.keystore.location", PATH);
    /// The chain in a file of its own.
    CERTIFICATE_FILE = named("ssl.certificate.location", PATH);
    /// The key in a file of its own.
    KEY_FILE = named("ssl.key.location", PATH);
    /// The chain itself.
    CERTIFICATE_TEXT = named("ssl.keystore.certificate.chain", PEM);
    /// The key itself.
    KEY_TEXT = named("ssl.keystore.key", PEM);
    /// A PEM file with the authorities that sign the certificates of clients and of other brokers.
    TRUSTSTORE = named("ssl.truststore.location", PATH);
    /// The authorities themselves.
    TRUST_TEXT = named("ssl.truststore.certificates", PEM);
    /// Whether clients show a certificate. A `SASL_SSL` listener takes this only under its own name.
    CLIENT_AUTH = named("ssl.client.auth", Kind::Choice(&["none", "requested", "required"])).or("none");
    /// From a certificate's subject to a user's name.
    NAME_RULES = named("ssl.principal.mapping.rules", Kind::Text("RULE:PATTERN/NAME/[LU],... or DEFAULT"))
        .or("DEFAULT");
    /// Empty lets another broker's certificate name any host.
    HOST_CHECK = named("ssl.endpoint.identification.algorithm", Kind::Text("https, or empty")).or("https");
    /// The versions of TLS.
    TLS_VERSIONS = named("ssl.enabled.protocols", Kind::Text("TLSv1.2,TLSv1.3")).or("TLSv1.2,TLSv1.3");
    /// Has no effect.
    TLS_PROTOCOL = named("ssl.protocol", Kind::Choice(&["TLS", "TLSv1.2", "TLSv1.3"]));
    /// Has no effect. A file that is not PEM is refused, with the command that converts it.
    KEYSTORE_TYPE = named("ssl.keystore.type", STORE_TYPE);
    /// The same.
    TRUSTSTORE_TYPE = named("ssl.truststore.type", STORE_TYPE);
    /// Has no effect, as PEM files have no password.
    KEYSTORE_PASSWORD = named("ssl.keystore.password", PASSWORD);
    /// The same.
    TRUSTSTORE_PASSWORD = named("ssl.truststore.password", PASSWORD);
    /// The same.
    KEY_PASSWORD = named("ssl.key.password", PASSWORD);
}

settings! { SASL:
    /// How clients may log in.
    MECHANISMS = named("sasl.enabled.mechanisms", Kind::Choices(&Mechanism::NAMES))
        .or("SCRAM-SHA-256,SCRAM-SHA-512");
    /// Its `user_NAME="PASSWORD"` options are users, beside those of `chiplog user`. Its `username` and
    /// `password` are this broker's login to the others. A listener's may also name a mechanism, as in
    /// `listener.name.inside.plain.sasl.jaas.config`.
    JAAS = named("sasl.jaas.config", Kind::Secret("a JAAS entry"));
    /// Has no effect: brokers log in to each other with SCRAM-SHA-256.
    PEER_MECHANISM = named("sasl.mechanism.controller.protocol", Kind::Choice(&Mechanism::NAMES))
        .also(&[("sasl.mechanism.inter.broker.protocol", 1)]);
}

settings! { ACCESS:
    /// Turns ACLs on.
    AUTHORIZER = named("authorizer.class.name", Kind::Choices(&[
        "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        "kafka.security.authorizer.AclAuthorizer",
    ]));
    /// Those who may do anything.
    SUPER_USERS = named("super.users", Kind::Text("User:NAME;..."));
    /// A resource that no ACL is about is open to all.
    ALLOW_UNLISTED = named("allow.everyone.if.no.acl.found", Kind::Flag).or("false");
    /// The listeners that may be bound beyond loopback although they authenticate nobody.
    UNAUTHENTICATED = named("unsafe.unauthenticated.listeners", Kind::Choices(&["admin", "controller"]));
}

settings! { QUORUM:
    /// Every node is a broker, so `controller` alone is refused. The list of voters decides who votes.
    PROCESS_ROLES = named("process.roles", Kind::Text("broker or broker,controller"));
    /// The controller listeners of the nodes that vote, at most 9, and the same on every node. A node
    /// that is not listed follows them, until `cluster voter add`. With no list, a broker is a cluster by itself.
    VOTERS = named("controller.quorum.voters", Kind::Text("ID@HOST:PORT,..."));
    /// The same list without ids, which are learned by asking.
    BOOTSTRAP_VOTERS = named("controller.quorum.bootstrap.servers", Kind::Text("HOST:PORT,..."));
    /// Where Kafka's clients connect, and the controller listener. A voter that has no controller
    /// listener binds its entry in `controller.quorum.voters`.
    KAFKA_LISTENERS = named("listeners", LISTENER_LIST).or("PLAINTEXT://127.0.0.1:9092");
    /// The advertised addresses of `listeners`. For the controller listener, by default this node's
    /// entry in `controller.quorum.voters`, or else the bound address.
    KAFKA_ADVERTISED = named("advertised.listeners", LISTENER_LIST);
    /// The first of these that is in `listeners` is the controller listener, for Raft and replication.
    CONTROLLER_NAMES = named("controller.listener.names", Kind::Text("NAME,...")).or("CONTROLLER");
    /// One of `listeners`. Followers connect to its advertised host, on the controller listener's
    /// port, if that port is bound there.
    INTER_BROKER_NAME = named("inter.broker.listener.name", Kind::Text("NAME"));
    /// The least that the controller listener must have, since replication uses that.
    INTER_BROKER_PROTOCOL = named("security.inter.broker.protocol", Kind::Choice(&SecurityProtocol::NAMES));
}

settings! { FAILOVER:
    /// A broker that the controller has not heard from for this long is fenced.
    SESSION_TIMEOUT = named("broker.session.timeout.ms", between(100, INT_MAX)).or("2000");
    /// How often a broker tells the controller that it is alive. At most a quarter of the time-out
    /// is used.
    HEARTBEAT_INTERVAL = named("broker.heartbeat.interval.ms", between(10, INT_MAX)).or("250");
    /// Leaders hand their partitions back to the preferred replica, once that is in sync.
    REBALANCE_LEADERS = named("auto.leader.rebalance.enable", Kind::Flag).or("true");
    /// How often they check for that.
    REBALANCE_INTERVAL = named("leader.imbalance.check.interval.seconds", between(1, INT_MAX))
        .or("300");
}

settings! { GROUPS:
    /// The partitions of `__consumer_offsets`, which is made when the first group is used.
    OFFSETS_PARTITIONS = named("offsets.topic.num.partitions", between(1, 10_000)).or("50");
    /// Its replicas. By default as many as any new topic's.
    OFFSETS_REPLICAS = named("offsets.topic.replication.factor", between(1, i16::MAX as i64));
    /// The size of its segments. A new coordinator reads the newest one whole.
    OFFSETS_SEGMENT = named("offsets.topic.segment.bytes", between(MIB, INT_MAX)).or("16777216");
    /// An offset is dropped this long after its group last had members, or last committed it if
    /// they no longer read its topic.
    OFFSETS_RETENTION = named("offsets.retention.minutes", between(1, INT_MAX)).or("10080");
    /// How often such offsets, and unused transactional ids, are looked for.
    OFFSETS_CHECK = named("offsets.retention.check.interval.ms", between(1, INT_MAX)).or("600000");
    /// How long a change of a group or a transaction waits for the in-sync replicas.
    COMMIT_TIMEOUT = named("offsets.commit.timeout.ms", between(1, INT_MAX)).or("5000");
    /// The most text that may go with one offset.
    OFFSET_METADATA = named("offset.metadata.max.bytes", between(0, i16::MAX as i64)).or("4096");
    /// The most members in one group.
    GROUP_SIZE = named("group.max.size", between(1, INT_MAX))
        .also(&[("group.consumer.max.size", 1)]).or("10000");
    /// The shortest session that a member of a classic group may ask for.
    MIN_SESSION = named("group.min.session.timeout.ms", between(1, INT_MAX)).or("6000");
    /// The longest.
    MAX_SESSION = named("group.max.session.timeout.ms", between(1, INT_MAX)).or("1800000");
    /// A classic group that was empty waits this long after each new member for another.
    INITIAL_DELAY = named("group.initial.rebalance.delay.ms", between(0, INT_MAX)).or("3000");
    /// Where the coordinator assigns, a member that is silent this long loses its partitions.
    MEMBER_SESSION = named("group.consumer.session.timeout.ms", between(100, INT_MAX)).or("45000");
    /// How often such a member is to report. At most a third of the time-out is used.
    MEMBER_HEARTBEAT = named("group.consumer.heartbeat.interval.ms", between(10, INT_MAX))
        .or("5000");
}

settings! { TRANSACTIONS:
    /// The partitions of `__transaction_state`, which is made for the first transactional producer.
    TRANSACTION_PARTITIONS = named("transaction.state.log.num.partitions", between(1, 10_000))
        .or("50");
    /// Its replicas. By default as many as any new topic's.
    TRANSACTION_REPLICAS =
        named("transaction.state.log.replication.factor", between(1, i16::MAX as i64));
    /// Its `min.insync.replicas`. By default that of any new topic.
    TRANSACTION_MIN_ISR = named("transaction.state.log.min.isr", between(1, i16::MAX as i64));
    /// The size of its segments. A new coordinator reads the newest one whole.
    TRANSACTION_SEGMENT = named("transaction.state.log.segment.bytes", between(MIB, INT_MAX))
        .or("16777216");
    /// The longest time-out that a producer may ask for. An open transaction holds up readers.
    TRANSACTION_TIMEOUT = named("transaction.max.timeout.ms", between(1, INT_MAX)).or("900000");
    /// A transactional id is forgotten this long after its last transaction.
    TRANSACTIONAL_ID_EXPIRY = named("transactional.id.expiration.ms", between(1, INT_MAX))
        .or("604800000");
}

settings! { HEALING:
    /// The controller starts moves by itself. `false` pauses that, and lets running moves finish.
    AUTO_MOVE = named("auto.move.enable", Kind::Flag).or("true");
    /// The replicas of a broker or disk that has been dead this long are rebuilt elsewhere; -1 never.
    AUTO_REPLACE = named("auto.replace.dead.broker.ms", at_least(-1)).or("900000");
    /// Replicas and leaders are evened out, and internal topics gain replicas, once no broker has
    /// come or gone for this long; -1 never.
    AUTO_BALANCE = named("auto.balance.delay.ms", at_least(-1)).or("60000");
    /// The controller chooses no broker with a disk this full, and automatic moves copy nothing to one.
    MAX_DISK_PERCENT = named("auto.move.max.disk.percent", between(1, 100)).or("80");
}

settings! { THROTTLES:
    /// The bytes a second that a broker sends to replicas that moves are adding.
    SENDING_RATE = named("leader.replication.throttled.rate", at_least(1)).or("209715200");
    /// The bytes a second that a broker takes for such replicas.
    RECEIVING_RATE = named("follower.replication.throttled.rate", at_least(1)).or("209715200");
    /// The bytes a second that a broker copies between its own log directories.
    LOG_DIRS_RATE = named("replica.alter.log.dirs.io.max.bytes.per.second", at_least(1))
        .or("209715200");
}

settings! { TOPIC_POLICY:
    /// Create a missing topic when a producer asks for it.
    AUTO_CREATE_TOPICS = named("auto.create.topics.enable", Kind::Flag).or("true");
    /// Allow topics to be deleted.
    DELETE_TOPICS = named("delete.topic.enable", Kind::Flag).or("true");
    /// The partitions of a new topic that names no number.
    PARTITIONS = named("num.partitions", between(1, crate::controller::MAX_TOPIC_PARTITIONS as i64))
        .or("1");
    /// The replicas of a new topic that names no number. By default 3, or the number of brokers
    /// (registered, or listed as voters) if that is fewer.
    REPLICATION_FACTOR = named("default.replication.factor", between(1, i16::MAX as i64));
}

settings! { TOPIC:
    /// A segment is closed at this size.
    SEGMENT_BYTES = named("log.segment.bytes", between(MIB, INT_MAX))
        .on_topic("segment.bytes").or("1073741824");
    /// A segment is closed at this age.
    SEGMENT_MS = named("log.roll.ms", at_least(1)).also(&[("log.roll.hours", HOUR_MS)])
        .on_topic("segment.ms").or("604800000");
    /// A segment is deleted once its largest timestamp is this old; -1 never.
    RETENTION_MS = named("log.retention.ms", at_least(-1))
        .also(&[("log.retention.minutes", MINUTE_MS), ("log.retention.hours", HOUR_MS)])
        .on_topic("retention.ms").or("604800000");
    /// A partition's oldest segments are deleted while the rest hold this much; -1 never.
    RETENTION_BYTES = named("log.retention.bytes", at_least(-1))
        .on_topic("retention.bytes").or("-1");
    /// The largest record batch, as compressed.
    MAX_MESSAGE_BYTES = named("message.max.bytes", between(0, 64 * MIB))
        .on_topic("max.message.bytes").or("1048588");
    /// The largest record inside a compressed batch. By default only the batch is limited, to 64 MiB.
    MAX_INFLATED_RECORD_BYTES = named("max.decompressed.message.bytes", between(1, INT_MAX))
        .on_topic("max.decompressed.message.bytes");
    /// Whether records carry their producer's time or the broker's.
    TIMESTAMP_TYPE = named("log.message.timestamp.type", Kind::Choice(&["CreateTime", "LogAppendTime"]))
        .on_topic("message.timestamp.type").or("CreateTime");
    /// A record whose time is further behind the broker's clock is refused.
    TIMESTAMP_BEFORE = named("log.message.timestamp.before.max.ms", at_least(0))
        .on_topic("message.timestamp.before.max.ms").or("9223372036854775807");
    /// A record whose time is further ahead of the broker's clock is refused.
    TIMESTAMP_AFTER = named("log.message.timestamp.after.max.ms", at_least(0))
        .on_topic("message.timestamp.after.max.ms").or("3600000");
    /// With fewer in-sync replicas, `acks=all` is refused and nothing new is committed. It is capped
    /// at the partition's number of replicas. By default 2 with three or more replicas, else 1.
    MIN_INSYNC = named("min.insync.replicas", between(1, i16::MAX as i64))
        .on_topic("min.insync.replicas");
    /// A follower that lacks a record this old leaves the ISR.
    REPLICA_LAG = named("replica.lag.time.max.ms", between(100, INT_MAX))
        .on_topic("replica.lag.time.max.ms").or("10000");
    /// When no replica with every committed record can lead, elect another and lose the rest.
    UNCLEAN_ELECTIONS = named("unclean.leader.election.enable", Kind::Flag)
        .on_topic("unclean.leader.election.enable").or("false");
    /// Give up damaged records that no running replica has, and leave a gap at their offsets.
    SKIP_DAMAGE = named("unsafe.skip.damaged.records", Kind::Flag)
        .on_topic("unsafe.skip.damaged.records").or("false");
    /// Above 1, and only with `unsafe.ack.before.sync=true`, records are acknowledged from memory.
    FLUSH_MESSAGES = named("log.flush.interval.messages", at_least(1))
        .on_topic("flush.messages").or("1");
    /// `delete` drops old segments, by `retention.ms` and `retention.bytes`. `compact` keeps the last
    /// record of each key ([compaction.md](compaction.md)). With neither, everything is kept.
    CLEANUP_POLICY = named("log.cleanup.policy", Kind::Choices(&["compact", "delete"]))
        .on_topic("cleanup.policy").or("delete");
    /// A tombstone stays for at least this long after its first compaction.
    TOMBSTONE_RETENTION = named("log.cleaner.delete.retention.ms", at_least(0))
        .on_topic("delete.retention.ms").or("86400000");
    /// A segment is not compacted until its largest timestamp is this old.
    MIN_COMPACTION_LAG = named("log.cleaner.min.compaction.lag.ms", at_least(0))
        .on_topic("min.compaction.lag.ms").or("0");
    /// A segment is closed and compacted once it is this old, whatever the ratio.
    MAX_COMPACTION_LAG = named("log.cleaner.max.compaction.lag.ms", at_least(1))
        .on_topic("max.compaction.lag.ms").or("9223372036854775807");
    /// A partition is compacted once this share of its closed segments' bytes is new since the last time.
    MIN_DIRTY_RATIO = named("log.cleaner.min.cleanable.ratio", Kind::Ratio)
        .on_topic("min.cleanable.dirty.ratio").or("0.5");
    /// Has no effect: batches are stored as their producer compressed them, and every client reads those.
    COMPRESSION = named("compression.type", Kind::Choice(&["producer", "uncompressed", "gzip", "snappy", "lz4", "zstd"]))
        .on_topic("compression.type").or("producer");
}

/// Topic settings of Kafka's that are checked and kept, and that it is harmless not to act on.
pub(super) const INERT_TOPIC_SETTINGS: &[(&str, Kind)] = &[
    ("compression.gzip.level", between(-1, 9)),
    ("compression.lz4.level", between(1, 17)),
    ("compression.zstd.level", between(-131_072, 22)),
    ("file.delete.delay.ms", at_least(0)),
    ("flush.ms", at_least(0)),
    ("follower.replication.throttled.replicas", THROTTLED_REPLICAS),
    ("index.interval.bytes", between(0, INT_MAX)),
    ("leader.replication.throttled.replicas", THROTTLED_REPLICAS),
    ("local.retention.bytes", at_least(-2)),
    ("local.retention.ms", at_least(-2)),
    ("message.downconversion.enable", Kind::Flag),
    ("preallocate", Kind::Flag),
    ("remote.log.copy.disable", Kind::Flag),
    ("remote.log.delete.on.disable", Kind::Flag),
    ("remote.storage.enable", Kind::Choice(&["false"])),
    ("segment.index.bytes", between(4, INT_MAX)),
    ("segment.jitter.ms", at_least(0)),
];
