//! `chiplog dev`: a cluster of real broker processes on loopback.

mod layout;
mod process;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::process::ExitStatus;
use std::time::Duration;

use chiplog_client::{BrokerState, Client};
use layout::{Layout, Listener};
use process::Process;
pub(crate) use process::{BrokerArgs, become_broker};
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::sync::mpsc;

use crate::client_options::block_on;
use crate::failure::Failure;
use crate::output;

const MAX_BROKERS: u16 = 9;
const READY_POLL: Duration = Duration::from_millis(50);
/// Well beyond a broker's own limit on its hand-over.
const STOP_PATIENCE: Duration = Duration::from_secs(30);

#[derive(clap::Args)]
pub(crate) struct Args {
    /// How many brokers to run
    #[arg(long, value_name = "N", default_value_t = 3)]
    #[arg(value_parser = clap::value_parser!(u16).range(1..=i64::from(MAX_BROKERS)))]
    brokers: u16,
    /// Holds the brokers' settings and data, and is kept
    #[arg(long, default_value = "chiplog-dev")]
    dir: PathBuf,
    /// Broker 1's native port, and the first of four ports for each broker
    #[arg(long, default_value_t = 9192, value_parser = clap::value_parser!(u16).range(1..))]
    port: u16,
}

pub(crate) fn run(args: Args) -> Result<(), Failure> {
    let layout = Layout::new(&args.dir, args.brokers, args.port)?;
    layout.check_ports()?;
    layout.write_settings()?;
    block_on(async {
        let mut signals = StopSignals::listen()?;
        let mut cluster = Cluster::start(&layout)?;
        tokio::select! {
            // A broker that is waiting for its peers has nothing to hand over, so they are killed.
            () = signals.next() => return Ok(()),
            ended = cluster.next_end() => {
                let (id, status) = ended?;
                return Err(Failure::new(format_args!("broker {id} did not start ({status}); its log is above")));
            }
            () = until_ready(&layout) => cluster.announce(&layout)?,
        }
        tokio::select! {
            () = signals.next() => output::note("stopping; Ctrl-C again kills the brokers"),
            failure = cluster.report_ends(&layout) => return failure,
        }
        tokio::select! {
            stopped = tokio::time::timeout(STOP_PATIENCE, cluster.stop()) => stopped.unwrap_or_else(|_| {
                Err(Failure::new(format_args!("brokers that had not stopped in {STOP_PATIENCE:?} were killed")))
            }),
            () = signals.next() => Err(Failure::new("the brokers were killed")),
        }
    })
}

struct Cluster {
    running: BTreeMap<u16, Process>,
    ended: mpsc::Receiver<u16>,
}

impl Cluster {
    fn start(layout: &Layout) -> Result<Self, Failure> {
        let (sender, ended) = mpsc::channel(MAX_BROKERS.into());
        let start = |id| match Process::start(layout, id, sender.clone()) {
            Ok(process) => Ok((id, process)),
            Err(error) => Err(Failure::new(format_args!("cannot start broker {id}: {error}"))),
        };
        Ok(Self { running: layout.ids().map(start).collect::<Result<_, _>>()?, ended })
    }

    fn announce(&self, layout: &Layout) -> std::io::Result<()> {
        let rows = self.running.iter().map(|(&id, process)| {
            let [native, admin, kafka] = [Listener::Native, Listener::Admin, Listener::Kafka]
                .map(|it| layout.address(id, it));
            [id.to_string(), process.pid().to_string(), native, admin, kafka]
        });
        output::table(["BROKER", "PID", "NATIVE", "ADMIN", "KAFKA"], rows)?;
        let all: Vec<_> = layout.ids().map(|id| layout.address(id, Listener::Native)).collect();
        output::line(format_args!("ready: use --bootstrap {}", all.join(",")))
    }

    /// Cancel-safe. Some broker must be running.
    async fn next_end(&mut self) -> Result<(u16, ExitStatus), Failure> {
        let id = self.ended.recv().await.expect("each running broker's log holds a sender");
        Ok((id, self.running.remove(&id).expect("a broker ends once").wait()?))
    }

    /// Returns only when none is left.
    async fn report_ends(&mut self, layout: &Layout) -> Result<(), Failure> {
        while !self.running.is_empty() {
            let (id, status) = self.next_end().await?;
            output::note(format_args!(
                "broker {id} has ended ({status}); to bring it back, run: chiplog serve {:?}",
                layout.settings_file(id)
            ));
        }
        Err(Failure::new("every broker has ended"))
    }

    async fn stop(&mut self) -> Result<(), Failure> {
        self.running.values().for_each(Process::ask_to_stop);
        let mut outcome = Ok(());
        while !self.running.is_empty() {
            let (id, status) = self.next_end().await?;
            if !status.success() {
                outcome =
                    Err(Failure::new(format_args!("broker {id} did not stop cleanly ({status})")));
            }
        }
        outcome
    }
}

/// Until each broker serves, knows the controller, and sees all the others live.
async fn until_ready(layout: &Layout) {
    for id in layout.ids() {
        let address = layout.address(id, Listener::Native);
        let describe = async || Client::connect(&address).await?.describe_cluster().await;
        while !describe().await.is_ok_and(|cluster| {
            let live = cluster.brokers.iter().filter(|broker| broker.state == BrokerState::Live);
            cluster.controller.is_some() && live.count() >= layout.ids().count()
        }) {
            tokio::time::sleep(READY_POLL).await;
        }
    }
}

struct StopSignals([Signal; 2]);

impl StopSignals {
    fn listen() -> std::io::Result<Self> {
        Ok(Self([signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?]))
    }

    async fn next(&mut self) {
        let [interrupt, terminate] = &mut self.0;
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    }
}
