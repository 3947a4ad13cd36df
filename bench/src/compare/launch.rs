//! The settings and command lines of both kinds of broker.

use std::path::{Path, PathBuf};
use std::process::Command;

use super::Result;
use super::rows::{Kind, Row};
use super::turn::Timing;
use crate::BenchError;

/// Those of Kafka's start script.
const JVM_FLAGS: &str = "-Xms1G -Xmx1G -server -XX:+UseG1GC -XX:MaxGCPauseMillis=20 \
    -XX:InitiatingHeapOccupancyPercent=35 -XX:+ExplicitGCInvokesConcurrent -XX:MaxInlineLevel=15 \
    -Djava.awt.headless=true";
/// At its usual level Kafka logs several lines for each partition.
const QUIET_LOG: &str = "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn";
const KAFKA_CLUSTER_ID: &str = "Y2hpcGxvZy1jb21wYXJlIQ";

/// One broker's listeners.
#[derive(Clone)]
pub(super) struct Addresses {
    pub(super) kafka: String,
    pub(super) native: String,
    pub(super) controller: String,
}

pub(super) struct Kafka {
    pub(super) jars: PathBuf,
    pub(super) version: String,
}

impl Kafka {
    pub(super) fn find(dir: &Path) -> Result<Self> {
        let look = |jars: PathBuf| {
            let version = jars.read_dir().ok()?.find_map(|entry| {
                let name = entry.ok()?.file_name().into_string().ok()?;
                let (_scala, version) = name.strip_prefix("kafka_")?.split_once('-')?;
                Some(version.strip_suffix(".jar")?.to_owned())
            })?;
            Some(Self { jars: jars.canonicalize().ok()?, version })
        };
        look(dir.join("libs")).or_else(|| look(dir.to_owned())).ok_or_else(|| {
            let message =
                format!("--kafka: there is no kafka_*.jar in {} or its libs/", dir.display());
            BenchError::InvalidWorkload(message)
        })
    }

    fn java(&self, flags: &str, class: &str) -> Command {
        let home = std::env::var_os("JAVA_HOME").filter(|home| !home.is_empty());
        let mut command =
            Command::new(home.map_or("java".into(), |it| Path::new(&it).join("bin/java")));
        command.args(flags.split(' ')).args([QUIET_LOG, "-cp"]).arg(self.jars.join("*")).arg(class);
        command
    }

    pub(super) fn format(&self, settings_file: &str) -> Command {
        let mut command = self.java("-XX:TieredStopAtLevel=1", "kafka.tools.StorageTool");
        command.args(["format", "-t", KAFKA_CLUSTER_ID, "-c", settings_file]);
        command
    }

    pub(super) fn serve(&self, settings_file: &str) -> Command {
        let mut command = self.java(JVM_FLAGS, "kafka.Kafka");
        command.arg(settings_file);
        command
    }
}

/// Relative to the cluster's directory, in which its brokers run.
pub(super) fn log_dir(id: usize) -> String {
    format!("data-{id}")
}

/// Node ids count from 1, and every broker votes.
fn shared_settings(id: usize, all: &[Addresses], row: &Row) -> Vec<String> {
    let Addresses { kafka, controller, .. } = &all[id - 1];
    let voters: Vec<_> = (1..).zip(all).map(|(id, it)| format!("{id}@{}", it.controller)).collect();
    let mut lines = vec![
        format!("node.id={id}"),
        format!("log.dirs={}", log_dir(id)),
        format!("listeners=PLAINTEXT://{kafka},CONTROLLER://{controller}"),
        format!("controller.quorum.voters={}", voters.join(",")),
        "controller.listener.names=CONTROLLER".to_owned(),
        "process.roles=broker,controller".to_owned(),
    ];
    if row.has_retention() {
        lines.push("log.retention.check.interval.ms=1000".to_owned());
    }
    lines
}

pub(super) fn chiplog_settings(id: usize, all: &[Addresses], row: &Row, timing: Timing) -> String {
    let mut lines = shared_settings(id, all, row);
    lines.push(format!("native.listeners=PLAINTEXT://{}", all[id - 1].native));
    lines.push(format!("admin.listener=\ncores={}\ncores.pin={}", row.shards, all.len() == 1));
    if let (Kind::Replication, Some(rate)) = (row.kind, row.load.rate) {
        let written_mib = u64::from(rate) * (timing.warmup + timing.duration).as_secs() / 1024;
        lines.push(format!("journal.bytes={}", (written_mib / 2 / 16 * 16).clamp(16, 256) << 20));
    }
    lines.join("\n")
}

pub(super) fn kafka_settings(id: usize, all: &[Addresses], row: &Row) -> String {
    let mut lines = shared_settings(id, all, row);
    // A deleted topic's files would otherwise stay for a minute, and go during a later turn.
    lines.push("log.segment.delete.delay.ms=500\nlog.initial.task.delay.ms=500".to_owned());
    lines.push(format!("offsets.topic.replication.factor={}", all.len()));
    lines.push(format!("transaction.state.log.replication.factor={}", all.len()));
    lines.push(format!("transaction.state.log.min.isr={}", all.len().min(2)));
    lines.join("\n")
}
