//! The ports and files of a local cluster.

use std::fs;
use std::net::{Ipv4Addr, TcpListener};
use std::path::{Path, PathBuf};
use std::time::Duration;

use crate::failure::Failure;

/// io_uring may release a dead process's ports late.
const PORT_TRIES: usize = 20;
const PORT_PAUSE: Duration = Duration::from_millis(50);
/// Small, since several share one disk. `CHIPLOG_JOURNAL_BYTES` wins over it.
const JOURNAL_BYTES: usize = 64 << 20;

/// The ports lie in one run: each broker's native one, then the peer, admin and Kafka ones.
#[derive(Clone, Copy)]
pub(super) enum Listener {
    Native,
    Peer,
    Admin,
    Kafka,
}

const LISTENERS: u16 = 4;

pub(super) struct Layout {
    /// Absolute, and fit to stand in `log.dirs`.
    dir: String,
    broker_count: u16,
    first_port: u16,
}

impl Layout {
    pub(super) fn new(dir: &Path, broker_count: u16, first_port: u16) -> Result<Self, Failure> {
        let port_count = LISTENERS * broker_count;
        if first_port.checked_add(port_count - 1).is_none() {
            let problem =
                format!("{port_count} ports from {first_port} run past 65535; lower --port");
            return Err(Failure::usage(problem));
        }
        let absolute = std::path::absolute(dir)?.into_os_string().into_string().ok();
        let is_fit = |dir: &String| !dir.contains(|it: char| it == ',' || it.is_control());
        let unfit = "--dir must be a path of UTF-8 with no comma or control character";
        let dir = absolute.filter(is_fit).ok_or_else(|| Failure::usage(unfit))?;
        Ok(Self { dir, broker_count, first_port })
    }

    pub(super) fn ids(&self) -> impl Iterator<Item = u16> + use<> {
        1..=self.broker_count
    }

    pub(super) fn address(&self, id: u16, listener: Listener) -> String {
        format!("127.0.0.1:{}", self.first_port + (listener as u16 * self.broker_count + id - 1))
    }

    pub(super) fn settings_file(&self, id: u16) -> PathBuf {
        Path::new(&self.dir).join(format!("broker-{id}.properties"))
    }

    /// What makes a broker a member of this cluster.
    pub(super) fn settings(&self, id: u16) -> [(&'static str, String); 10] {
        let voter = |id| format!("{id}@{}", self.address(id, Listener::Peer));
        [
            ("node.id", id.to_string()),
            ("log.dirs", format!("{}/broker-{id}", self.dir.replace('\\', r"\\"))),
            ("broker.rack", char::from(b'a' + id as u8 - 1).to_string()),
            (
                "listeners",
                format!(
                    "PLAINTEXT://{},CONTROLLER://{}",
                    self.address(id, Listener::Kafka),
                    self.address(id, Listener::Peer)
                ),
            ),
            ("controller.listener.names", "CONTROLLER".to_owned()),
            ("controller.quorum.voters", self.ids().map(voter).collect::<Vec<_>>().join(",")),
            ("native.listeners", format!("PLAINTEXT://{}", self.address(id, Listener::Native))),
            ("admin.listener", self.address(id, Listener::Admin)),
            ("cores", "1".to_owned()),
            ("cores.pin", "false".to_owned()),
        ]
    }

    pub(super) fn check_ports(&self) -> Result<(), Failure> {
        let ports = self.first_port..=self.first_port + (LISTENERS * self.broker_count - 1);
        for port in ports.clone() {
            let mut tries = 1;
            while let Err(error) = TcpListener::bind((Ipv4Addr::LOCALHOST, port)) {
                if tries == PORT_TRIES {
                    return Err(Failure::new(format_args!(
                        "cannot listen on 127.0.0.1:{port}: {error}; the cluster needs ports {} to \
                         {}, so stop what holds it or give another --port",
                        ports.start(),
                        ports.end()
                    )));
                }
                tries += 1;
                std::thread::sleep(PORT_PAUSE);
            }
        }
        Ok(())
    }

    /// Writes each broker's file, unless the directory holds a cluster of another size.
    pub(super) fn write_settings(&self) -> Result<(), Failure> {
        let dir = &self.dir;
        let known_ids = (1..=super::MAX_BROKERS).take_while(|id| self.settings_file(*id).exists());
        let known_count = known_ids.count();
        if known_count > 0 && known_count != self.ids().count() {
            return Err(Failure::new(format_args!(
                "{dir} holds a cluster of {known_count}; give --brokers {known_count}, or another --dir"
            )));
        }
        let cannot_write = |error| Failure::new(format_args!("cannot write in {dir}: {error}"));
        fs::create_dir_all(dir).map_err(cannot_write)?;
        for id in self.ids() {
            let lines = self.settings(id).map(|(key, value)| format!("{key}={value}\n")).concat();
            let text = format!(
                "# `chiplog dev` writes this file at each start.\n{lines}journal.bytes={JOURNAL_BYTES}\n"
            );
            fs::write(self.settings_file(id), text).map_err(cannot_write)?;
        }
        Ok(())
    }
}
