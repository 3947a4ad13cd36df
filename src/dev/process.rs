//! One broker of a local cluster, as a child process.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, ChildStderr, Command, ExitStatus, Stdio};

use rustix::process::{Pid, Signal, kill_process, set_parent_process_death_signal};
use tokio::sync::mpsc::Sender;

use super::layout::Layout;
use crate::failure::Failure;

/// A longer line of a log is shown as several.
const MAX_LINE_BYTES: u64 = 64 << 10;

/// Dropping it kills the broker.
pub(super) struct Process(Child);

impl Process {
    /// Sends `id` to `ended` when the broker has closed its log, which it does by ending.
    pub(super) fn start(layout: &Layout, id: u16, ended: Sender<u16>) -> io::Result<Self> {
        let mut command = Command::new(std::env::current_exe()?);
        command.args(["dev-broker", &std::process::id().to_string()]).arg(layout.settings_file(id));
        for (key, _) in layout.settings(id) {
            command.env_remove(format!("CHIPLOG_{}", key.replace('.', "_").to_uppercase()));
        }
        // In a group of its own, so that a terminal's Ctrl-C reaches it only through us.
        command.process_group(0).stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::piped());
        let mut process = Self(command.spawn()?);
        let log = process.0.stderr.take().expect("it is piped");
        std::thread::Builder::new().name(format!("log-{id}")).spawn(move || {
            relay(id, log);
            let _ = ended.blocking_send(id);
        })?;
        Ok(process)
    }

    pub(super) fn pid(&self) -> u32 {
        self.0.id()
    }

    /// Wakes it too, in case it was paused.
    pub(super) fn ask_to_stop(&self) {
        for signal in [Signal::TERM, Signal::CONT] {
            // It may have ended, but its id is not given out again until it is waited for.
            let _ = kill_process(Pid::from_child(&self.0), signal);
        }
    }

    pub(super) fn wait(mut self) -> io::Result<ExitStatus> {
        self.0.wait()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

fn relay(id: u16, log: ChildStderr) {
    let mut log = BufReader::new(log);
    loop {
        let mut line = format!("broker {id} | ").into_bytes();
        if !matches!(log.by_ref().take(MAX_LINE_BYTES).read_until(b'\n', &mut line), Ok(1..)) {
            return;
        }
        if !line.ends_with(b"\n") {
            line.push(b'\n');
        }
        let _ = io::stderr().write_all(&line);
    }
}

#[derive(clap::Args)]
pub(crate) struct BrokerArgs {
    parent: u32,
    file: PathBuf,
}

/// Becomes `chiplog serve`, bound to die with its parent. Only the child itself can ask for that.
pub(crate) fn become_broker(args: BrokerArgs) -> Result<(), Failure> {
    set_parent_process_death_signal(Some(Signal::KILL))?;
    if std::os::unix::process::parent_id() != args.parent {
        return Err(Failure::new("chiplog dev has ended"));
    }
    Err(Command::new(std::env::current_exe()?).arg("serve").arg(args.file).exec().into())
}
