//! The run's directory: the saved turns, by which it resumes, and the place for brokers' data.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use super::column::Column;
use super::launch::Kafka;
use super::rows::Row;
use super::turn::{Timing, Turn};
use super::{Options, Result, failure};

const FILE_NAME: &str = "turns.jsonl";
const TARGETS_FILE_NAME: &str = "target-turns.jsonl";
const DATA_NAME: &str = "brokers.tmp";
/// Thousands of turns.
const MAX_FILE_BYTES: u64 = 64 << 20;

#[derive(Serialize, Deserialize)]
struct Entry {
    /// All that a turn depends on. One that was taken otherwise is not used.
    setup: String,
    result: Turn,
}

/// Dropping it deletes the brokers' data.
pub(super) struct Ledger {
    _lock: File,
    file: File,
    data_dir: PathBuf,
    entries: Vec<Entry>,
    chiplog_setup: String,
    kafka_setup: String,
}

impl Ledger {
    pub(super) fn open(options: &Options, timing: Timing, kafka: Option<&Kafka>) -> Result<Self> {
        let binary = fs::metadata(&options.chiplog)?;
        let built = binary.modified()?.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
        let chiplog_setup = format!("binary of {} bytes from {built:?}, {timing:?}", binary.len());
        let (jars, warmup) = (kafka.map(|kafka| &kafka.jars), options.kafka_warmup);
        let version = kafka.map(|kafka| &kafka.version);
        let kafka_setup =
            format!("{chiplog_setup}, Kafka {version:?} in {jars:?} warmed for {warmup:?}");
        let name = if options.targets.is_empty() { FILE_NAME } else { TARGETS_FILE_NAME };
        let ([_lock, file], entries, data_dir) = claim(&options.dir, name, options.is_fresh)
            .map_err(|error| {
                failure(format_args!("cannot use {}: {error}", options.dir.display()))
            })?;
        Ok(Self { _lock, file, data_dir, entries, chiplog_setup, kafka_setup })
    }

    pub(super) fn data_dir(&self) -> &Path {
        &self.data_dir
    }

    fn setup_of(&self, column: Column) -> String {
        match column {
            Column::Running(cluster) => format!("{}, {:?}", self.chiplog_setup, cluster.route),
            _ if column.is_kafka() => self.kafka_setup.clone(),
            _ => self.chiplog_setup.clone(),
        }
    }

    pub(super) fn find(&self, row: &Row, turn: u32, column: Column) -> Option<&Turn> {
        let setup = self.setup_of(column);
        let mut turns = self.entries.iter().filter(|it| it.setup == setup).map(|it| &it.result);
        turns.rfind(|it| it.turn == turn && it.is_of(row, column))
    }

    pub(super) fn clear(&self) -> Result<()> {
        Ok(self.file.set_len(0)?)
    }

    pub(super) fn save(&mut self, result: Turn, column: Column) -> Result<()> {
        let entry = Entry { setup: self.setup_of(column), result };
        let line = serde_json::to_string(&entry).map_err(failure)? + "\n";
        self.file.write_all(line.as_bytes())?;
        self.entries.push(entry);
        Ok(())
    }
}

fn claim(dir: &Path, name: &str, is_fresh: bool) -> io::Result<([File; 2], Vec<Entry>, PathBuf)> {
    fs::create_dir_all(dir)?;
    let lock = File::open(dir)?;
    lock.try_lock().map_err(|_| io::Error::other("another comparison is running there"))?;
    let mut file = File::options().create(true).read(true).append(true).open(dir.join(name))?;
    if is_fresh {
        file.set_len(0)?;
    }
    if file.metadata()?.len() > MAX_FILE_BYTES {
        return Err(io::Error::other(format!("{name} has over 64 MiB; use --fresh")));
    }
    let mut saved = Vec::new();
    file.read_to_end(&mut saved)?;
    // A line that was cut short is a turn to take again.
    if saved.last().is_some_and(|last| *last != b'\n') {
        file.write_all(b"\n")?;
    }
    let lines = saved.split(|byte| *byte == b'\n');
    let entries = lines.filter_map(|line| serde_json::from_slice(line).ok()).collect();
    let data_dir = dir.canonicalize()?.join(DATA_NAME);
    if data_dir.exists() {
        fs::remove_dir_all(&data_dir)?;
    }
    fs::create_dir(&data_dir)?;
    Ok(([lock, file], entries, data_dir))
}

impl Drop for Ledger {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(&self.data_dir);
    }
}
