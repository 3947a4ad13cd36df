//! `chiplog log`

use std::collections::BTreeSet;
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use bytes::Bytes;
use chiplog_core::batch::{BatchHeader, Marker, Records};
use chiplog_storage::disk::UringDisk;
use chiplog_storage::inspect::{Damage, StoredLog, inspect};
use serde_json::json;

use crate::failure::Failure;
use crate::output;

const JOURNAL_ADVICE: &str = "Start the broker: if every partition goes on without it, it copies that \
    again. If not, restore the log directory, or start once with unsafe.accept.data.loss=true";

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Print a line for each batch
    Dump {
        #[command(flatten)]
        target: Target,
        /// Also print each record
        #[arg(long)]
        records: bool,
    },
    /// Check the journals, the manifests and every batch
    Verify {
        #[command(flatten)]
        target: Target,
    },
}

#[derive(clap::Args)]
struct Target {
    /// A log directory, or one partition's directory in it
    dir: PathBuf,
    /// Print JSON objects, one a line
    #[arg(long)]
    json: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Detail {
    Partitions,
    Batches,
    Records,
}

pub(crate) fn run(args: Args) -> Result<(), Failure> {
    let (Target { dir, json }, detail) = match args.action {
        Action::Dump { target, records: true } => (target, Detail::Records),
        Action::Dump { target, records: false } => (target, Detail::Batches),
        Action::Verify { target } => (target, Detail::Partitions),
    };
    chiplog_broker::runtime::abort_on_panic();
    let (log_dir, partition) = split(&std::path::absolute(dir)?);
    chiplog_broker::node::with_stopped(&log_dir.clone(), async move |disk| {
        let out = BufWriter::new(io::stdout().lock());
        let printer = Printer { out, json, detail, failure: None };
        printer.directory(&disk, &log_dir, partition.as_deref()).await
    })?
}

/// The log directory, and the partition if `dir` names one. A small one has no directory yet.
fn split(dir: &Path) -> (PathBuf, Option<String>) {
    match dir.parent().zip(dir.file_name()) {
        Some((parent, name)) if chiplog_broker::directories::is_stamped(parent) => {
            (parent.to_owned(), Some(name.to_string_lossy().into_owned()))
        }
        _ => (dir.to_owned(), None),
    }
}

fn describe(log: &StoredLog, Damage { error, lost }: &Damage) -> String {
    match lost.is_empty() {
        true => format!("{}: {error}; no record is lost", log.name()),
        false => format!(
            "{}: {error}; offsets {} to {} cannot be read",
            log.name(),
            lost.start,
            lost.end + -1
        ),
    }
}

fn advice(topic: &str) -> String {
    format!(
        "to go on, start the broker: it serves the rest of {topic}, and copies those records from \
         any replica that has them. If none does, mend those bytes from a copy of this file, or give up only those offsets: \
         chiplog topic alter {topic} --config unsafe.skip.damaged.records=true"
    )
}

struct Printer<W> {
    out: W,
    json: bool,
    detail: Detail,
    /// The first failure to print. It is held back, so that a closed pipe cannot hide damage.
    failure: Option<Failure>,
}

impl<W: Write> Printer<W> {
    async fn directory(
        mut self,
        disk: &UringDisk,
        log_dir: &Path,
        partition: Option<&str>,
    ) -> Result<(), Failure> {
        let mut found = inspect(disk, log_dir).await?;
        found.logs.retain(|log| partition.is_none_or(|name| log.name().to_string() == name));
        let mut notes = Vec::from_iter(found.damage.iter().map(|damage| {
            format!("{damage}; what was written from there on is lost here. {JOURNAL_ADVICE}")
        }));
        let (mut count, mut topics) = (notes.len(), BTreeSet::new());
        for log in &found.logs {
            if !self.goes_on() {
                break;
            }
            for damage in self.partition(disk, log).await? {
                notes.push(describe(log, &damage));
                topics.extend((!damage.lost.is_empty()).then_some(&log.name().topic));
                count += 1;
            }
        }
        notes.extend(topics.into_iter().map(|topic| advice(topic)));
        let flushed = self.out.flush();
        notes.iter().for_each(output::note);
        match (count, partition) {
            (0, Some(name)) if found.logs.is_empty() => {
                Err(Failure::new(format_args!("{log_dir:?} has no partition {name}")))
            }
            (0, _) => self.failure.map_or_else(|| Ok(flushed?), Err),
            (count, _) => Err(Failure::new(format_args!("found damage in {count} place(s)"))),
        }
    }

    /// A dump is of no use without its reader, but a check still has its exit status.
    fn goes_on(&self) -> bool {
        self.failure.is_none() || self.detail == Detail::Partitions
    }

    async fn partition(
        &mut self,
        disk: &UringDisk,
        log: &StoredLog,
    ) -> Result<Vec<Damage>, Failure> {
        let (mut batches, mut bytes) = (0u64, 0);
        let visit = |header: &BatchHeader, batch: &Bytes| {
            (batches, bytes) = (batches + 1, bytes + batch.len());
            if self.detail != Detail::Partitions && self.failure.is_none() {
                self.failure = self.batch(log, header, batch).err();
            }
            self.goes_on()
        };
        let damage = log.walk(disk, visit).await?;
        if self.detail == Detail::Partitions && self.failure.is_none() {
            let (offsets, whole) = (log.offsets(), damage.is_empty());
            let mut fields = vec![
                ("start_offset", json!(offsets.start.0)),
                ("end_offset", json!(offsets.end.0)),
                ("batches", json!(batches)),
                ("bytes", json!(bytes)),
                ("whole", json!(whole)),
            ];
            let lost = damage.iter().map(|it| &it.lost).filter(|lost| !lost.is_empty());
            let lost = lost.map(|lost| json!([lost.start.0, lost.end.0 - 1]));
            fields.extend((!whole).then(|| ("lost_offsets", lost.collect())));
            self.failure = self.line(log, &fields).err().map(Failure::from);
        }
        Ok(damage)
    }

    fn batch(
        &mut self,
        log: &StoredLog,
        header: &BatchHeader,
        batch: &Bytes,
    ) -> Result<(), Failure> {
        let fields = [
            ("base_offset", json!(header.base_offset.0)),
            ("last_offset", json!(header.end_offset().0 - 1)),
            ("records", json!(header.record_count)),
            ("bytes", json!(header.size_bytes)),
            ("compression", json!(header.compression()?.to_string())),
            ("leader_epoch", json!(header.leader_epoch.0)),
            ("max_timestamp", json!(header.max_timestamp.0)),
            ("producer_id", json!(header.producer.map(|stamp| stamp.id.0))),
            ("base_sequence", json!(header.producer.map(|stamp| stamp.base_sequence))),
            ("transactional", json!(header.is_transactional())),
            (
                "marker",
                json!(Marker::read(batch).map(|it| format!("{:?}", it.verdict).to_lowercase())),
            ),
        ];
        self.line(log, &fields)?;
        if self.detail == Detail::Records {
            for record in Records::new(batch)? {
                let record = record?;
                let headers = record.headers.iter().map(|header| {
                    json!({ "key": header.key, "value": output::json_bytes(header.value.as_deref()) })
                });
                let fields = [
                    ("offset", json!(record.offset.0)),
                    ("timestamp", json!(record.timestamp.0)),
                    ("key", output::json_bytes(record.key.as_deref())),
                    ("value", output::json_bytes(record.value.as_deref())),
                    ("headers", headers.collect()),
                ];
                self.line(log, &fields)?;
            }
        }
        Ok(())
    }

    fn line(&mut self, log: &StoredLog, fields: &[(&str, serde_json::Value)]) -> io::Result<()> {
        let name = log.name();
        if self.json {
            let mut object = json!({ "topic": name.topic, "partition": name.partition.index });
            fields.iter().for_each(|(key, value)| object[key] = value.clone());
            return writeln!(self.out, "{object}");
        }
        let fields: Vec<_> = fields.iter().map(|(key, value)| format!("{key}={value}")).collect();
        writeln!(self.out, "{name} {}", output::printable(&fields.join(" ")))
    }
}
