use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::path::PathBuf;
use std::time::Duration;

use super::catalog::{self, MAX_SHARDS, Setting};
use super::group::GroupSettings;
use super::listeners::{Listener, Listeners};
use super::live::{LiveSettings, describe_at_start};
use super::quorum::{Quorum, Voter, controller_names};
use super::sources::{SettingsError, Sources, Values};
use super::transaction::TransactionSettings;
use super::value::items;
use super::{security, unknown};
use crate::metadata::Protocol;
use crate::request::SettingEntry;
use crate::security::{ANONYMOUS, Authorizer};
use crate::{BrokerId, quoted};

const MAX_LOG_DIRS: usize = 64;
/// Stands for never, and can still be added to a clock.
const CENTURY: Duration = Duration::from_secs(100 * 365 * 24 * 3600);

/// `catalog` says what each of these means.
#[derive(Clone, Debug, PartialEq)]
pub struct BrokerSettings {
    pub node_id: BrokerId,
    pub rack: Option<String>,
    pub log_dirs: Vec<PathBuf>,
    pub native_listeners: Vec<Listener>,
    /// Those of `listeners` that are not a controller's.
    pub kafka_listeners: Vec<Listener>,
    pub admin_listener: Option<Listener>,
    pub admin_hosts: Vec<String>,
    pub authorizer: Option<Authorizer>,
    /// Why a broker must not listen as these settings say.
    pub exposure: Option<String>,
    /// As listed. A broker with none is a cluster by itself.
    pub voters: Vec<Voter>,
    /// For Raft and replication. A broker that is by itself needs none.
    pub peer_listener: Option<Listener>,
    /// The peer listener as followers are to reach it, where that differs.
    pub replication_listener: Option<Listener>,
    pub cores: Option<usize>,
    /// In rising order.
    pub cores_list: Option<Vec<usize>>,
    pub cores_pin: bool,
    pub memory_bytes: Option<u64>,
    pub journal_bytes: u64,
    pub max_request_bytes: usize,
    pub max_fetch_bytes: usize,
    pub max_connections: usize,
    pub(super) max_connections_per_ip: Option<usize>,
    pub(super) connection_overrides: BTreeMap<IpAddr, usize>,
    pub connection_idle: Duration,
    pub retention_check_interval: Duration,
    pub cleaner_backoff: Duration,
    pub cleaner_memory_bytes: u64,
    /// For each log directory. `None` if there is no scrub.
    pub scrub_bytes_per_second: Option<u64>,
    pub scrub_interval: Duration,
    pub producer_expiration: Duration,
    pub session_timeout: Duration,
    pub heartbeat_interval: Duration,
    /// What a topic has unless it sets its own.
    pub replica_lag: Duration,
    /// How often leadership goes back to preferred replicas, if it does.
    pub rebalance_interval: Option<Duration>,
    pub groups: GroupSettings,
    pub transactions: TransactionSettings,
    pub disk_reserve_bytes: u64,
    pub accept_data_loss: bool,
    pub allow_ack_before_sync: bool,
    pub(crate) voter_count: usize,
    /// As they were at the start, unless these settings came from [`Self::under`].
    pub live: LiveSettings,
    /// In the catalog's order.
    pub(super) at_start: Vec<SettingEntry>,
}

impl BrokerSettings {
    /// The settings, and the notices to log once. `host_name` is advertised for a listener that is
    /// bound to every interface.
    pub fn resolve(
        sources: &Sources,
        host_name: &str,
    ) -> Result<(Self, Vec<String>), SettingsError> {
        let mut notices = sources.notices.clone();
        notices.extend(unknown::review(sources)?);
        let values = sources.values()?;
        let listeners = Listeners::read(&values, host_name)?;
        let quorum = Quorum::read(&values, &listeners.kafka)?;
        let all = listeners.native.iter().chain(&listeners.kafka).chain(&listeners.admin);
        security::check_all_are_used(&values, &Vec::from_iter(all.chain(&quorum.peer_listener)))?;
        if let Some(peer) = &quorum.peer_listener {
            security::check_peer(&values, peer, &listeners.kafka)?;
        }

        let settings = Self::read(&values, listeners, quorum)?;
        notices.extend(settings.surprises(&values));
        Ok((settings, notices))
    }

    pub fn client_listeners(&self) -> impl Iterator<Item = (Protocol, &Listener)> {
        let native = self.native_listeners.iter().map(|listener| (Protocol::Native, listener));
        native.chain(self.kafka_listeners.iter().map(|listener| (Protocol::Kafka, listener)))
    }

    pub fn max_connections_from(&self, host: &str) -> Option<usize> {
        let own = host.parse().ok().and_then(|ip| self.connection_overrides.get(&ip));
        own.copied().or(self.max_connections_per_ip)
    }

    /// For tests and the simulator: the pairs count as overrides.
    pub fn from_pairs(pairs: &[(&str, &str)]) -> Result<Self, SettingsError> {
        let mut sources = Sources::default();
        for (key, value) in pairs {
            sources.add_override(&format!("{key}={value}"))?;
        }
        Ok(Self::resolve(&sources, "localhost")?.0)
    }

    /// No cast here loses anything: each setting's declared limits fit its field.
    fn read(values: &Values, listeners: Listeners, quorum: Quorum) -> Result<Self, SettingsError> {
        let duration = |setting: &Setting| {
            let millis = u64::try_from(values.number(setting));
            millis.map_or(CENTURY, Duration::from_millis).min(CENTURY)
        };
        Ok(Self {
            node_id: BrokerId(values.number(catalog::NODE_ID) as i32),
            rack: Some(values.text(catalog::RACK)).filter(|rack| !rack.is_empty()),
            log_dirs: log_dirs(values)?,
            authorizer: security::read_authorizer(values)?,
            exposure: security::exposure(
                values,
                quorum.peer_listener.as_ref(),
                listeners.admin.as_ref(),
            ),
            native_listeners: listeners.native,
            kafka_listeners: listeners
                .kafka
                .into_iter()
                .filter(|l| !controller_names(values).contains(&l.name))
                .collect(),
            admin_listener: listeners.admin,
            admin_hosts: items(&values.text(catalog::ADMIN_HOSTS)).map(str::to_owned).collect(),
            voter_count: quorum.voters.len(),
            voters: quorum.voters,
            peer_listener: quorum.peer_listener,
            replication_listener: quorum.replication_listener,
            cores: values.optional_number(catalog::CORES).map(|cores| cores as usize),
            cores_list: cores_list(values)?,
            cores_pin: values.flag(catalog::CORES_PIN),
            memory_bytes: values.optional_number(catalog::MEMORY_BYTES).map(|bytes| bytes as u64),
            journal_bytes: values.number(catalog::JOURNAL_BYTES) as u64,
            max_request_bytes: values.number(catalog::MAX_REQUEST_BYTES) as usize,
            max_fetch_bytes: values.number(catalog::MAX_FETCH_BYTES) as usize,
            max_connections: values.number(catalog::MAX_CONNECTIONS) as usize,
            max_connections_per_ip: (values.optional_number(catalog::MAX_CONNECTIONS_PER_IP))
                .map(|count| count as usize),
            connection_overrides: connection_overrides(values)?,
            connection_idle: duration(catalog::CONNECTION_IDLE),
            retention_check_interval: duration(catalog::RETENTION_CHECK),
            cleaner_backoff: duration(catalog::CLEANER_BACKOFF),
            cleaner_memory_bytes: values.number(catalog::CLEANER_MEMORY) as u64,
            scrub_bytes_per_second: Some(values.number(catalog::SCRUB_RATE) as u64)
                .filter(|rate| *rate > 0),
            scrub_interval: duration(catalog::SCRUB_INTERVAL),
            producer_expiration: duration(catalog::PRODUCER_EXPIRATION),
            session_timeout: duration(catalog::SESSION_TIMEOUT),
            heartbeat_interval: duration(catalog::HEARTBEAT_INTERVAL)
                .min(duration(catalog::SESSION_TIMEOUT) / 4),
            replica_lag: duration(catalog::REPLICA_LAG),
            rebalance_interval: (values.flag(catalog::REBALANCE_LEADERS))
                .then(|| Duration::from_secs(values.number(catalog::REBALANCE_INTERVAL) as u64)),
            groups: GroupSettings::read(values)?,
            transactions: TransactionSettings::read(values),
            disk_reserve_bytes: values.number(catalog::DISK_RESERVE) as u64,
            accept_data_loss: values.flag(catalog::ACCEPT_DATA_LOSS),
            allow_ack_before_sync: values.flag(catalog::ACK_BEFORE_SYNC),
            live: LiveSettings::read(values),
            at_start: describe_at_start(values),
        })
    }

    /// Valid settings that do not do what someone who knows Kafka would expect.
    fn surprises(&self, values: &Values) -> Vec<String> {
        let mut notices = Vec::new();
        let mut note = |setting, text: &str| notices.push(values.error(setting, text).to_string());
        let has_ids = self.voters.iter().any(|voter| voter.id.is_some());
        if has_ids && !values.text(catalog::BOOTSTRAP_VOTERS).is_empty() {
            note(catalog::BOOTSTRAP_VOTERS, "controller.quorum.voters counts in its place");
        }
        if self.voter_count == 2 {
            note(
                if has_ids { catalog::VOTERS } else { catalog::BOOTSTRAP_VOTERS },
                "failover needs three voters: with two, no leader can change while either is down",
            );
        }
        if self.voters.iter().any(|voter| !voter.address.is_loopback()) && self.voters.len() > 1 {
            let unreachable = "is advertised on loopback, where other machines cannot reach it: name this machine";
            if self.native_listeners.iter().all(|listener| listener.advertised.is_loopback()) {
                note(catalog::NATIVE_LISTENERS, &format!("this broker of a cluster {unreachable}"));
            }
            if self.peer_listener.as_ref().is_some_and(|peer| peer.advertised.is_loopback()) {
                note(catalog::KAFKA_ADVERTISED, &format!("the controller listener {unreachable}"));
            }
        }
        let open = |listener: &Listener| !listener.security.authenticates();
        let lets_anyone =
            |it: &Authorizer| it.allows_unlisted || it.super_users.iter().any(|it| it == ANONYMOUS);
        if self.authorizer.as_ref().is_none_or(lets_anyone)
            && !self.client_listeners().all(|(_, it)| open(it))
        {
            let advice =
                "takes no login, and whoever reaches it may do all that ANONYMOUS is not denied";
            for listener in self.native_listeners.iter().filter(|it| open(it)) {
                note(catalog::NATIVE_LISTENERS, &format!("{} {advice}", listener.bind));
            }
            for listener in self.admin_listener.iter().filter(|it| open(it)) {
                note(catalog::ADMIN_LISTENER, &format!("{} {advice}", listener.bind));
            }
        }
        let sends_passwords =
            |it: &Listener| !open(it) && it.security.tls.is_none() && !it.bind.is_loopback();
        if self.admin_listener.as_ref().is_some_and(sends_passwords) {
            note(
                catalog::ADMIN_LISTENER,
                "without TLS, HTTP sends passwords in clear text: use SASL_SSL",
            );
        }
        if values.number(catalog::FLUSH_MESSAGES) > 1 && !self.allow_ack_before_sync {
            note(catalog::FLUSH_MESSAGES, "every record is synced before its ack all the same");
        }
        let stays_alone = self.peer_listener.is_none();
        if stays_alone && self.live.default_factor() > Some(1) {
            note(catalog::REPLICATION_FACTOR, "one broker cannot create such topics: set it to 1");
        }
        if stays_alone && self.transactions.topic.replication_factor > Some(1) {
            note(
                catalog::TRANSACTION_REPLICAS,
                "one broker cannot have transactions with that: remove it",
            );
        }
        if stays_alone && self.groups.topic.replication_factor > Some(1) {
            note(
                catalog::OFFSETS_REPLICAS,
                "one broker cannot have consumer groups with that: remove it",
            );
        }
        if stays_alone && values.optional_number(catalog::MIN_INSYNC) > Some(1) {
            note(
                catalog::MIN_INSYNC,
                "counts as 1 with one replica, so no write is refused for it",
            );
        }
        if self.cores_list.is_some() && !self.cores_pin {
            note(catalog::CORES_LIST, "with cores.pin=false it sets only the number of shards");
        }
        if self.accept_data_loss {
            note(catalog::ACCEPT_DATA_LOSS, "remove this once the broker has started");
        }
        notices
    }
}

fn log_dirs(values: &Values) -> Result<Vec<PathBuf>, SettingsError> {
    let error = |problem: String| Err(values.error(catalog::LOG_DIRS, problem));
    let text = values.text(catalog::LOG_DIRS);
    if let Some(path) = items(&text).find(|path| path.starts_with('~') || path.contains('$')) {
        return error(format!("~ and $ are not expanded in {}: write the path out", quoted(path)));
    }
    if !(1..=MAX_LOG_DIRS).contains(&items(&text).count()) {
        return error(format!("name 1 to {MAX_LOG_DIRS} directories"));
    }
    Ok(items(&text).map(PathBuf::from).collect())
}

fn connection_overrides(values: &Values) -> Result<BTreeMap<IpAddr, usize>, SettingsError> {
    let parse = |item: &str| {
        let (ip, count) = item.rsplit_once(':')?;
        let ip: IpAddr = ip.trim().trim_matches(['[', ']']).parse().ok()?;
        Some((ip.to_canonical(), count.trim().parse().ok()?))
    };
    let error = |item| {
        let problem = format!("{} is not like 10.0.0.7:100: names are not resolved", quoted(item));
        values.error(catalog::CONNECTION_OVERRIDES, problem)
    };
    let text = values.text(catalog::CONNECTION_OVERRIDES);
    items(&text).map(|item| parse(item).ok_or_else(|| error(item))).collect()
}

fn cores_list(values: &Values) -> Result<Option<Vec<usize>>, SettingsError> {
    let error = |problem: String| Err(values.error(catalog::CORES_LIST, problem));
    let mut cpus = BTreeSet::new();
    for item in items(&values.text(catalog::CORES_LIST)) {
        let (first, last) = item.split_once('-').unwrap_or((item, item));
        match (first.trim().parse::<usize>(), last.trim().parse()) {
            (Ok(first), Ok(last)) if first <= last && last < MAX_SHARDS => {
                cpus.extend(first..=last)
            }
            _ => {
                let item = quoted(item);
                return error(format!(
                    "{item} is not a CPU below {MAX_SHARDS} or a range like 2-31"
                ));
            }
        }
    }
    match values.optional_number(catalog::CORES) {
        _ if cpus.is_empty() => Ok(None),
        Some(cores) if cores as usize != cpus.len() => {
            error(format!("names {} CPUs, but cores is {cores}: remove one of the two", cpus.len()))
        }
        _ => Ok(Some(cpus.into_iter().collect())),
    }
}
