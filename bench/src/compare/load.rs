//! A run of the generator. It is a process of its own, so that one that overstays can be ended.

use std::process::Command;
use std::time::Duration;

use super::Result;
use super::cluster::Cluster;
use super::process::{Process, wait_for};
use super::rows::Load;
use crate::Report;

/// For setting up, and for late acks and stragglers.
const OVERTIME: Duration = Duration::from_secs(120);

pub(super) struct Generator {
    process: Process,
    patience: Duration,
}

impl Generator {
    pub(super) fn start(
        cluster: &Cluster,
        topic: &str,
        load: Load,
        warmup: Duration,
        duration: Duration,
    ) -> Result<Self> {
        let protocol = if cluster.speaks_kafka { "kafka" } else { "native" };
        let mut command = Command::new(&cluster.chiplog);
        command
            .args(["bench", "--json", "--protocol", protocol, "--topic", topic])
            .args(["--bootstrap", &cluster.bootstrap()])
            .args(["--rate", &load.rate.map_or("max".to_owned(), |rate| rate.to_string())])
            .args(["--warmup", &format!("{}us", warmup.as_micros())])
            .args(["--duration", &format!("{}us", duration.as_micros())])
            .args(load.flags.split_whitespace());
        let process = Process::spawn(&mut command, &cluster.dir, "generator")?;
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
    pub(super) async fn report(mut self) -> Result<Report> {
        let status = self.process.wait(self.patience).await?;
        serde_json::from_str(&self.process.output()?).map_err(|_| self.process.ended(status))
    }
}
