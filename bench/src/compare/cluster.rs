//! Brokers of Chiplog or of Kafka, as child processes on loopback.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use chiplog_client::{BrokerState, Client};

use super::launch::{self, Addresses, Kafka};
use super::load::{Generator, Route};
use super::process::{Process, pause, wait_for};
use super::rows::{Load, Row};
use super::tls::{self, Certificate};
use super::turn::Timing;
use super::{Result, failure, machine};
use crate::topics::Topics;
use crate::workload::TopicSpec;
use crate::{KafkaOptions, kafka};

/// Kafka takes over a minute to recover 10,000 partitions, and as long to delete them.
const PATIENCE: Duration = Duration::from_secs(300);
const TOPIC_PREFIX: &str = "load";
const REPLY_TIME: Duration = Duration::from_secs(5);

struct Broker {
    addresses: Addresses,
    command: Command,
    process: Option<Process>,
}

/// Dropping it kills the brokers, and deletes their data.
pub(super) struct Cluster {
    pub(super) chiplog: PathBuf,
    pub(super) dir: PathBuf,
    pub(super) is_kafka: bool,
    /// Whether loads reach it through Kafka's protocol.
    pub(super) speaks_kafka: bool,
    certificate: Option<Certificate>,
    brokers: Vec<Broker>,
    topics: Vec<String>,
    topics_made: usize,
    replica_fetchers: usize,
}

impl Cluster {
    /// Not yet started.
    pub(super) fn of_chiplog(
        chiplog: &Path,
        dir: PathBuf,
        row: &Row,
        timing: Timing,
        with_tls: bool,
    ) -> Result<Self> {
        let serve = |file: &str| {
            let mut command = Command::new(chiplog);
            command.args(["serve", file]);
            command
        };
        let security = with_tls.then(tls::broker_settings).unwrap_or_default();
        let settings =
            |id, all: &[Addresses]| launch::chiplog_settings(id, all, row, timing) + &security;
        let mut cluster = Self::new(chiplog, dir, row.brokers, settings, serve)?;
        cluster.certificate = with_tls.then(|| Certificate::create(&cluster.dir)).transpose()?;
        Ok(cluster)
    }

    /// Formatted, and not yet started.
    pub(super) async fn of_kafka(
        chiplog: &Path,
        kafka: &Kafka,
        dir: PathBuf,
        row: &Row,
    ) -> Result<Self> {
        let settings = |id, all: &[Addresses]| launch::kafka_settings(id, all, row);
        let mut cluster = Self::new(chiplog, dir, row.brokers, settings, |file| kafka.serve(file))?;
        (cluster.is_kafka, cluster.speaks_kafka) = (true, true);
        let format = |id| {
            let mut command = kafka.format(&settings_file(id));
            Process::spawn(
                command.current_dir(&cluster.dir),
                &cluster.dir,
                &format!("kafka-storage-{id}"),
            )
        };
        for formatter in (1..=row.brokers).map(format).collect::<Result<Vec<_>>>()? {
            formatter.succeed(PATIENCE).await?;
        }
        Ok(cluster)
    }

    fn new(
        chiplog: &Path,
        dir: PathBuf,
        size: usize,
        settings: impl Fn(usize, &[Addresses]) -> String,
        serve: impl Fn(&str) -> Command,
    ) -> Result<Self> {
        fs::create_dir(&dir)?;
        let listeners = |it: &[String]| Addresses {
            kafka: it[0].clone(),
            native: it[1].clone(),
            controller: it[2].clone(),
        };
        let all: Vec<_> = machine::unused_addresses(3 * size)?.chunks(3).map(listeners).collect();
        let mut brokers = Vec::new();
        for (id, addresses) in (1..).zip(&all) {
            fs::write(dir.join(settings_file(id)), settings(id, &all))?;
            let mut command = serve(&settings_file(id));
            command.current_dir(&dir);
            brokers.push(Broker { addresses: addresses.clone(), command, process: None });
        }
        Ok(Self {
            chiplog: chiplog.to_owned(),
            dir,
            is_kafka: false,
            speaks_kafka: false,
            certificate: None,
            brokers,
            topics: Vec::new(),
            topics_made: 0,
            replica_fetchers: 1,
        })
    }

    pub(super) fn size(&self) -> usize {
        self.brokers.len()
    }

    /// Starts the brokers that are down, and waits until each sees all as live.
    pub(super) async fn start(&mut self) -> Result<()> {
        for (id, broker) in (1..).zip(&mut self.brokers).filter(|(_, it)| it.process.is_none()) {
            broker.process =
                Some(Process::spawn(&mut broker.command, &self.dir, &format!("broker-{id}"))?);
        }
        let began = Instant::now();
        for place in 0..self.size() {
            let mut admin = None;
            while self.live_brokers(place, &mut admin).await != Some(self.size()) {
                self.check_running()?;
                pause("all brokers are live", began, PATIENCE).await?;
            }
        }
        Ok(())
    }

    async fn live_brokers(&self, place: usize, admin: &mut Option<kafka::Admin>) -> Option<usize> {
        let Broker { addresses, process, .. } = &self.brokers[place];
        if self.is_kafka {
            if admin.is_none() {
                *admin = kafka::Admin::connect(&KafkaOptions::new(&addresses.kafka)).await.ok();
            }
            return Some(
                admin.as_mut()?.metadata(&Topics::default(), REPLY_TIME).await.ok()?.brokers.len(),
            );
        }
        // A client that came too early would back off, and so spoil the time of a start.
        process.as_ref()?.log().ok()?.find("serving on")?;
        let route = Route { bootstrap: addresses.native.clone(), ..self.route() };
        let client = route.client().ok()?.request_timeout(REPLY_TIME);
        let status = client.connect().await.ok()?.describe_cluster().await.ok()?;
        let live = status.brokers.iter().filter(|broker| broker.state == BrokerState::Live);
        status.controller.map(|_| live.count())
    }

    pub(super) fn check_running(&mut self) -> Result<()> {
        self.brokers.iter_mut().flat_map(|it| &mut it.process).try_for_each(Process::check_running)
    }

    pub(super) fn process(&mut self, id: usize) -> Result<&mut Process> {
        let broker = self.brokers.get_mut(id.wrapping_sub(1));
        let process = broker.and_then(|broker| broker.process.as_mut());
        process.ok_or_else(|| failure(format_args!("broker {id} is not running")))
    }

    pub(super) fn kill(&mut self, id: usize) {
        self.brokers[id - 1].process = None;
    }

    /// A figure of all running brokers together.
    pub(super) fn sum(&self, figure: fn(&Process) -> Result<f64>) -> Result<f64> {
        self.brokers.iter().flat_map(|broker| &broker.process).map(figure).sum()
    }

    fn addresses(&self, of_kafka: bool) -> String {
        let all = self.brokers.iter().map(|broker| &broker.addresses);
        all.map(|it| if of_kafka { &*it.kafka } else { &*it.native }).collect::<Vec<_>>().join(",")
    }

    pub(super) fn route(&self) -> Route {
        let (speaks_kafka, certificate) = (self.speaks_kafka, self.certificate.clone());
        Route { speaks_kafka, bootstrap: self.addresses(speaks_kafka), certificate }
    }

    /// `times` are the warm-up and the duration.
    pub(super) fn load(
        &self,
        topic: &str,
        load: Load,
        times: (Duration, Duration),
    ) -> Result<Generator> {
        Generator::start((&self.chiplog, &self.dir), &self.route(), topic, load, times)
    }

    pub(super) async fn kafka_admin(&self) -> Result<kafka::Admin> {
        Ok(kafka::Admin::connect(&KafkaOptions::new(&self.addresses(true))).await?)
    }

    async fn native_client(&self) -> Result<Client> {
        Ok(Route { bootstrap: self.addresses(false), ..self.route() }.client()?.connect().await?)
    }

    /// Makes a topic that every broker holds, and returns its name.
    pub(super) async fn new_topic(
        &mut self,
        partitions: u32,
        configs: &[(&str, u64)],
    ) -> Result<String> {
        self.topics_made += 1;
        let name = format!("{TOPIC_PREFIX}{}", self.topics_made);
        self.topics.push(name.clone());
        let configs = configs.iter().map(|(key, value)| (key.to_string(), value.to_string()));
        let spec = TopicSpec::new(partitions, Some(self.size() as u16), configs.collect());
        self.route().target()?.connect().await?.prepare_topic(&name, &spec).await?;
        if self.is_kafka {
            // Followers make their logs in their own time.
            let all = self.size() * partitions as usize;
            let are_made =
                || Ok((self.count_partition_dirs(&format!("{name}-"))? >= all).then_some(()));
            wait_for("every replica is made", PATIENCE, are_made).await?;
        }
        Ok(name)
    }

    fn count_partition_dirs(&self, prefix: &str) -> Result<usize> {
        let mut count = 0;
        for id in 1..=self.size() {
            for entry in fs::read_dir(self.dir.join(launch::log_dir(id)))? {
                count += usize::from(
                    entry?.file_name().as_encoded_bytes().starts_with(prefix.as_bytes()),
                );
            }
        }
        Ok(count)
    }

    /// Makes a Kafka cluster whole and empty for its next turn.
    pub(super) async fn tidy(&mut self) -> Result<()> {
        self.start().await?;
        let mut admin = self.kafka_admin().await?;
        for topic in std::mem::take(&mut self.topics) {
            admin.delete_topic(&topic).await?;
        }
        let are_gone = || Ok((self.count_partition_dirs(TOPIC_PREFIX)? == 0).then_some(()));
        wait_for("Kafka has deleted its topics", PATIENCE, are_gone).await
    }

    pub(super) async fn controller(&self) -> Result<usize> {
        let id = match self.is_kafka {
            true => Some(self.kafka_admin().await?.quorum_leader().await?),
            false => self.native_client().await?.describe_cluster().await?.controller,
        };
        id.and_then(|id| id.try_into().ok()).ok_or_else(|| failure("there is no controller"))
    }

    /// Running totals over a topic's partitions. Kafka does not tell its changes of ISR.
    pub(super) async fn changes(&self, topic: &str) -> Result<Vec<(&'static str, f64)>> {
        if self.is_kafka {
            let metadata =
                self.kafka_admin().await?.metadata(&Topics::one(topic, 0), PATIENCE).await?;
            let partitions = metadata.topics.iter().flat_map(|topic| &topic.partitions);
            return Ok(vec![(
                "leader_changes",
                partitions.map(|it| f64::from(it.leader_epoch)).sum(),
            )]);
        }
        let partitions = self.native_client().await?.describe_topic(topic).await?.partitions;
        let elections: f64 = partitions.iter().map(|it| f64::from(it.leader_epoch)).sum();
        let all: f64 = partitions.iter().map(|it| f64::from(it.version)).sum();
        Ok(vec![("leader_changes", elections), ("isr_changes", all - elections)])
    }

    /// Kafka lets `num.replica.fetchers` be doubled or halved while it runs, and no more at once.
    pub(super) async fn set_replica_fetchers(&mut self, wanted: usize) -> Result<()> {
        while self.replica_fetchers != wanted {
            let next = wanted.clamp(self.replica_fetchers / 2, self.replica_fetchers * 2);
            for (id, broker) in (1..).zip(&self.brokers) {
                let mut admin =
                    kafka::Admin::connect(&KafkaOptions::new(&broker.addresses.kafka)).await?;
                admin.set_on_broker(id, "num.replica.fetchers", next).await?;
            }
            self.replica_fetchers = next;
        }
        Ok(())
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        self.brokers.clear();
        let _ = fs::remove_dir_all(&self.dir);
    }
}

fn settings_file(id: usize) -> String {
    format!("broker-{id}.properties")
}
