//! A run of the generator. It is a process of its own, so that one that overstays can be ended.

use std::path::Path;
use std::process::Command;
use std::time::Duration;

use chiplog_client::{Client, ClientBuilder};
use serde::de::DeserializeOwned;

use super::Result;
use super::process::{Process, wait_for};
use super::rows::Load;
use super::tls::Certificate;
use crate::{KafkaOptions, Report, Target};

/// For setting up, and for late acks and stragglers.
const OVERTIME: Duration = Duration::from_secs(120);

/// How a load reaches its brokers.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Route {
    pub(super) speaks_kafka: bool,
    pub(super) bootstrap: String,
    /// Only natively.
    pub(super) certificate: Option<Certificate>,
}

impl Route {
    pub(super) fn target(&self) -> Result<Target> {
        Ok(match self.speaks_kafka {
            true => Target::Kafka(KafkaOptions::new(&self.bootstrap)),
            false => Target::Native(self.client()?),
        })
    }

    pub(super) fn client(&self) -> Result<ClientBuilder> {
        let security = self.certificate.as_ref().map(Certificate::client_security).transpose()?;
        Ok(Client::builder(&self.bootstrap).security(security.unwrap_or_default().into()))
    }
}

pub(super) struct Generator {
    process: Process,
    patience: Duration,
}

impl Generator {
    /// `chiplog` is the binary, and `dir` takes its output.
    pub(super) fn start(
        (chiplog, dir): (&Path, &Path),
        route: &Route,
        topic: &str,
        load: Load,
        (warmup, duration): (Duration, Duration),
    ) -> Result<Self> {
        let protocol = if route.speaks_kafka { "kafka" } else { "native" };
        let mut command = Command::new(chiplog);
        match load.is_transactional {
            true => command.args(["bench", "transactions"]),
            false => command
                .args(["bench", "--record-bytes", &load.record_bytes.to_string()])
                .args(["--rate", &load.rate.map_or("max".to_owned(), |rate| rate.to_string())]),
        };
        command
            .args(["--json", "--protocol", protocol, "--topic", topic])
            .arg(format!("--bootstrap={}", route.bootstrap))
            .args(["--warmup", &format!("{}us", warmup.as_micros())])
            .args(["--duration", &format!("{}us", duration.as_micros())])
            .args(load.flags.split_whitespace());
        let properties = route.certificate.iter().flat_map(Certificate::client_properties);
        command.args(properties.map(|(key, value)| format!("-X{key}={value}")));
        let process = Process::spawn(&mut command, dir, "generator")?;
        Ok(Self { process, patience: warmup + duration + OVERTIME })
    }

    /// Returns about a second after the warm-up.
    pub(super) async fn until_it_measures(&mut self) -> Result<()> {
        wait_for("records arrive", self.patience, || {
            self.process.check_running()?;
            Ok(self.process.log()?.contains("commit lag").then_some(()))
        })
        .await
    }

    /// A run with faults has a report too.
    pub(super) async fn report(self) -> Result<Report> {
        self.output().await
    }

    pub(super) async fn output<T: DeserializeOwned>(mut self) -> Result<T> {
        let status = self.process.wait(self.patience).await?;
        serde_json::from_str(&self.process.output()?).map_err(|_| self.process.ended(status))
    }
}
