//! A child process, with its output in files.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};

use super::{Result, failure};

/// Short enough to time a start, and long enough to leave the cores to what is measured.
const SHORT_PAUSE: Duration = Duration::from_millis(2);
const LONG_PAUSE: Duration = Duration::from_millis(100);
/// The unit of CPU times in `/proc`, on every architecture that Linux has today.
const TICKS_PER_S: f64 = 100.0;
const MAX_CAUSE_CHARS: usize = 300;

/// Dropping it kills the process.
pub(super) struct Process {
    child: Child,
    name: String,
    output: PathBuf,
    log: PathBuf,
}

impl Process {
    /// `name` is for messages, and for its files in `dir`.
    pub(super) fn spawn(command: &mut Command, dir: &Path, name: &str) -> Result<Self> {
        for (key, _) in std::env::vars_os() {
            if key.as_encoded_bytes().starts_with(b"CHIPLOG_") {
                command.env_remove(key);
            }
        }
        let (output, log) = (dir.join(format!("{name}.out")), dir.join(format!("{name}.log")));
        command.stdin(Stdio::null()).stdout(File::create(&output)?).stderr(File::create(&log)?);
        let child = command.spawn().map_err(|error| {
            failure(format_args!("cannot run {}: {error}", command.get_program().display()))
        })?;
        Ok(Self { child, name: name.to_owned(), output, log })
    }

    pub(super) fn output(&self) -> Result<String> {
        Ok(String::from_utf8_lossy(&fs::read(&self.output)?).into_owned())
    }

    pub(super) fn log(&self) -> Result<String> {
        Ok(String::from_utf8_lossy(&fs::read(&self.log)?).into_owned())
    }

    pub(super) fn signal(&mut self, signal: Signal) -> Result<()> {
        // Its id may be another's once it has been waited for.
        self.check_running()?;
        Ok(kill_process(Pid::from_child(&self.child), signal).map_err(std::io::Error::from)?)
    }

    pub(super) fn check_running(&mut self) -> Result<()> {
        self.child.try_wait()?.map_or(Ok(()), |status| Err(self.ended(status)))
    }

    /// An error with the most telling line of its log.
    pub(super) fn ended(&self, status: ExitStatus) -> crate::BenchError {
        let log = self.log().unwrap_or_default();
        let mut lines = log.lines().rev();
        let is_cause =
            |line: &&str| ["rror", "ERROR", "Exception"].iter().any(|it| line.contains(it));
        let cause = lines.clone().find(is_cause).or(lines.next()).unwrap_or_default();
        let cause: String = cause.trim().chars().take(MAX_CAUSE_CHARS).collect();
        failure(format_args!("{} ended ({status}): {cause}", self.name))
    }

    pub(super) async fn wait(&mut self, patience: Duration) -> Result<ExitStatus> {
        let what = format!("{} ends", self.name);
        wait_for(&what, patience, || Ok(self.child.try_wait()?)).await
    }

    pub(super) async fn succeed(mut self, patience: Duration) -> Result<()> {
        let status = self.wait(patience).await?;
        if status.success() { Ok(()) } else { Err(self.ended(status)) }
    }

    pub(super) fn cpu_s(&self) -> Result<f64> {
        let stat = fs::read_to_string(self.proc("stat"))?;
        let fields = stat.rsplit(')').next().unwrap_or_default().split_whitespace();
        let user_and_system = fields.skip(11).take(2).filter_map(|ticks| ticks.parse::<f64>().ok());
        Ok(user_and_system.sum::<f64>() / TICKS_PER_S)
    }

    /// Resident.
    pub(super) fn memory_mb(&self) -> Result<f64> {
        let status = fs::read_to_string(self.proc("status"))?;
        let line = status.lines().find_map(|line| line.strip_prefix("VmRSS:"));
        let kib = line.and_then(|it| it.split_whitespace().next()?.parse::<f64>().ok());
        Ok(kib.unwrap_or(0.0) * 1024.0 / 1e6)
    }

    pub(super) fn open_files(&self) -> Result<f64> {
        Ok(fs::read_dir(self.proc("fd"))?.count() as f64)
    }

    fn proc(&self, name: &str) -> String {
        format!("/proc/{}/{name}", self.child.id())
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// Looks again and again, less often as time goes by.
pub(super) async fn wait_for<T>(
    what: &str,
    patience: Duration,
    mut look: impl FnMut() -> Result<Option<T>>,
) -> Result<T> {
    let began = Instant::now();
    loop {
        if let Some(found) = look()? {
            return Ok(found);
        }
        pause(what, began, patience).await?;
    }
}

/// Between two looks. It adds at most 2% to a time that is being measured.
pub(super) async fn pause(what: &str, began: Instant, patience: Duration) -> Result<()> {
    if began.elapsed() > patience {
        return Err(failure(format_args!(
            "gave up after {} s waiting until {what}",
            patience.as_secs()
        )));
    }
    tokio::time::sleep((began.elapsed() / 50).clamp(SHORT_PAUSE, LONG_PAUSE)).await;
    Ok(())
}
