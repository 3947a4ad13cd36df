//! The flags that all client commands share, and Kafka's client properties behind them.

use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::time::Duration;

use chiplog_bench::KafkaOptions;
use chiplog_client::{Acks, Client, ClientBuilder, Compression, Isolation, Position};
use chiplog_core::settings::properties;
use chiplog_net::security::ClientSecurity;

use crate::failure::Failure;
use crate::text_file::{in_file, read_text};
use crate::{output, values};

const DEFAULT_BOOTSTRAP: &str = "127.0.0.1:9192";
const DEFAULT_KAFKA_BOOTSTRAP: &str = "127.0.0.1:9092";

#[derive(clap::Args)]
#[command(next_help_heading = "Client options")]
pub(crate) struct ClientOptions {
    /// Native listeners of the cluster [default: 127.0.0.1:9192]
    #[arg(long, global = true, env = "CHIPLOG_BOOTSTRAP", value_name = "HOST:PORT[,...]")]
    #[arg(alias = "bootstrap-server")]
    bootstrap: Option<String>,
    /// Print JSON
    #[arg(long, global = true)]
    pub(crate) json: bool,
    /// A Kafka client.properties file
    #[arg(long, global = true, value_name = "FILE")]
    command_config: Option<PathBuf>,
    /// A Kafka client property, which wins over the file
    #[arg(short = 'X', global = true, value_name = "KEY=VALUE", value_parser = values::key_value)]
    properties: Vec<(String, String)>,
}

/// What the properties set. A command's own flag wins over each.
#[derive(Default)]
pub(crate) struct ClientSettings {
    bootstrap: Option<String>,
    request_timeout: Option<Duration>,
    metadata_max_age: Option<Duration>,
    rack: Option<String>,
    pub(crate) isolation: Isolation,
    pub(crate) acks: Option<Acks>,
    pub(crate) compression: Option<Compression>,
    pub(crate) linger: Option<Duration>,
    pub(crate) batch_bytes: Option<usize>,
    pub(crate) buffer_bytes: Option<usize>,
    pub(crate) delivery_timeout: Option<Duration>,
    pub(crate) auto_create_topics: Option<bool>,
    pub(crate) credit_bytes: Option<usize>,
    pub(crate) from: Option<Position>,
    pub(crate) group: Option<String>,
    pub(crate) instance_id: Option<String>,
    pub(crate) client_id: Option<String>,
    security: ClientSecurity,
    ignored: Vec<String>,
}

impl ClientOptions {
    pub(crate) fn settings(&self) -> Result<ClientSettings, Failure> {
        let mut entries = self.command_config.as_deref().map_or(Ok(Vec::new()), read_file)?;
        let given = self.properties.iter().cloned();
        entries.extend(given.map(|(key, value)| ("-X".to_owned(), key, value)));
        let mut settings = ClientSettings::default();
        let mut seen = std::collections::BTreeSet::new();
        // Only a key's last value counts, so that -X can mend a line of the file.
        for (place, key, value) in entries.iter().rev().filter(|(_, key, _)| seen.insert(key)) {
            let set = settings.set(key.trim(), value.trim());
            set.map_err(|problem| Failure::usage(format_args!("{place}: {key}: {problem}")))?;
        }
        let all = entries.iter().map(|(_, key, value)| (key.trim(), value.as_str()));
        settings.security = ClientSecurity::from_properties(all).map_err(Failure::usage)?;
        if !settings.ignored.is_empty() {
            settings.ignored.sort();
            let keys = settings.ignored.join(", ");
            output::note(format_args!("warning: these properties mean nothing here: {keys}"));
        }
        settings.bootstrap = self.bootstrap.clone().or(settings.bootstrap);
        Ok(settings)
    }
}

/// Each entry's place, key and value.
fn read_file(path: &Path) -> Result<Vec<(String, String, String)>, Failure> {
    let entries = properties::parse(&read_text(path)?).map_err(|error| in_file(path, error))?;
    let place = |line| format!("{}: line {line}", path.display());
    Ok(entries.into_iter().map(|entry| (place(entry.line), entry.key, entry.value)).collect())
}

impl ClientSettings {
    pub(crate) fn client(&self) -> ClientBuilder {
        let mut builder = Client::builder(self.bootstrap.as_deref().unwrap_or(DEFAULT_BOOTSTRAP));
        if let Some(timeout) = self.request_timeout {
            builder = builder.request_timeout(timeout);
        }
        if let Some(age) = self.metadata_max_age {
            builder = builder.metadata_max_age(age);
        }
        if let Some(id) = &self.client_id {
            builder = builder.client_id(id);
        }
        builder
            .rack(self.rack.clone().unwrap_or_default())
            .isolation(self.isolation)
            .security(self.security.clone().into())
    }

    pub(crate) fn kafka(&self) -> KafkaOptions {
        let defaults =
            KafkaOptions::new(self.bootstrap.as_deref().unwrap_or(DEFAULT_KAFKA_BOOTSTRAP));
        KafkaOptions {
            request_timeout: self.request_timeout.unwrap_or(defaults.request_timeout),
            metadata_max_age: self.metadata_max_age.unwrap_or(defaults.metadata_max_age),
            rack: self.rack.clone().unwrap_or_default(),
            security: self.security.clone(),
            ..defaults
        }
    }

    pub(crate) async fn connect(&self) -> Result<Client, Failure> {
        self.client().connect().await.map_err(|error| match error.kind() {
            chiplog_client::ErrorKind::InvalidInput => Failure::usage(error),
            _ => Failure::new(error),
        })
    }

    fn set(&mut self, key: &str, value: &str) -> Result<(), String> {
        let millis = || number(value).map(|millis| Some(Duration::from_millis(millis)));
        let lowercase = value.to_ascii_lowercase();
        match key {
            "bootstrap.servers" => self.bootstrap = Some(value.to_owned()),
            "request.timeout.ms" => self.request_timeout = millis()?,
            "metadata.max.age.ms" => self.metadata_max_age = millis()?,
            "client.rack" => self.rack = Some(value.to_owned()),
            "group.id" => self.group = Some(value.to_owned()),
            "group.instance.id" => self.instance_id = Some(value.to_owned()),
            "client.id" => self.client_id = Some(value.to_owned()),
            "acks" => self.acks = Some(values::acks(value)?),
            "compression.type" => self.compression = Some(value.parse()?),
            "linger.ms" => self.linger = millis()?,
            "batch.size" => self.batch_bytes = Some(number(value)?),
            "buffer.memory" => self.buffer_bytes = Some(number(value)?),
            "delivery.timeout.ms" => self.delivery_timeout = millis()?,
            "fetch.max.bytes" => self.credit_bytes = Some(number(value)?),
            "allow.auto.create.topics" => {
                self.auto_create_topics =
                    Some(lowercase.parse().map_err(|_| "give true or false")?);
            }
            "auto.offset.reset" if lowercase != "none" => {
                let position = values::position(value).ok();
                let position = position.filter(|it| matches!(it, Position::Start | Position::End));
                self.from = Some(position.ok_or("give earliest or latest")?);
            }
            "enable.idempotence" if lowercase == "true" => {}
            "isolation.level" if lowercase == "read_committed" => {
                self.isolation = Isolation::Committed
            }
            "isolation.level" if lowercase == "read_uncommitted" => {}
            "isolation.level" => return Err("give read_committed or read_uncommitted".to_owned()),
            "transactional.id" => {
                return Err("no command writes in a transaction; remove it".to_owned());
            }
            _ if key.starts_with(properties::PEM_MARKER) => {
                return Err(properties::UNJOINED_PEM.into());
            }
            _ if ClientSecurity::is_property(key) => {}
            _ => self.ignored.push(key.to_owned()),
        }
        Ok(())
    }
}

fn number<T: FromStr>(value: &str) -> Result<T, String> {
    value.parse().map_err(|_| format!("{value:?} is not a whole number of 0 or more"))
}

/// Like [`block_on`], with the client's own tasks on another thread, where output that blocks does
/// not hold them up.
pub(crate) fn block_beside_tasks(
    command: impl Future<Output = Result<(), Failure>>,
) -> Result<(), Failure> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let handle = runtime.handle().clone();
    std::thread::Builder::new().spawn(move || runtime.block_on(std::future::pending::<()>()))?;
    handle.block_on(command)
}

/// Runs a client command on this thread.
pub(crate) fn block_on(command: impl Future<Output = Result<(), Failure>>) -> Result<(), Failure> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let result = runtime.block_on(command);
    // A name look-up that hangs must not hold up the exit.
    runtime.shutdown_background();
    result
}
