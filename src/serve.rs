use std::path::PathBuf;
use std::thread;

use chiplog_broker::Error;
use chiplog_broker::admin::Gateway;
use chiplog_broker::control::Shutdown;
use chiplog_broker::node::Broker;
use chiplog_client::Client;
use chiplog_core::settings::BrokerSettings;
use tokio::signal::unix::{SignalKind, signal};

use crate::failure::Failure;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The settings file. Without one: a single node on loopback, with its data in ./chiplog-data
    file: Option<PathBuf>,
    /// Set a value over the file's and the environment's
    #[arg(long = "override", value_name = "KEY=VALUE")]
    overrides: Vec<String>,
}

pub(crate) fn run(args: Args) -> Result<(), Failure> {
    chiplog_broker::runtime::abort_on_panic();
    let settings = chiplog_broker::load_settings(args.file.as_deref(), &args.overrides)?;
    // Listening begins before the start, so that a signal during recovery is an orderly stop too.
    let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build()?;
    let listen = |kind| runtime.block_on(async { signal(kind) });
    let (mut terminate, mut interrupt) =
        (listen(SignalKind::terminate())?, listen(SignalKind::interrupt())?);

    let shutdown = Shutdown::default();
    let on_signal = shutdown.clone();
    let await_signal = async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
        tracing::info!("stopping");
        on_signal.request();
    };
    thread::Builder::new()
        .name("signals".to_owned())
        .spawn(move || runtime.block_on(await_signal))?;

    let console = |gateway| chiplog_console::routes(console_config(&settings, gateway));
    let broker = match Broker::start(settings.clone(), console, shutdown.clone()) {
        Err(Error::Interrupted) => return Ok(()),
        started => started?,
    };
    let verdict = shutdown.wait_blocking();
    Ok(verdict.and(broker.stop())?)
}

fn console_config(settings: &BrokerSettings, gateway: Gateway) -> chiplog_console::Config {
    let own_address = settings.native_listeners[0].advertised.to_string();
    let own_host = settings.admin_listener.iter().map(|listener| &listener.bind.host);
    chiplog_console::Config {
        node_id: settings.node_id.0,
        client: Box::new(move |who| {
            Client::builder(&own_address).connector(gateway.connector(who))
        }),
        allowed_hosts: own_host.chain(&settings.admin_hosts).cloned().collect(),
    }
}
