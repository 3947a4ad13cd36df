//! The control thread, the only writer of metadata. It runs Raft and the controller.
//!
//! A start reads the Raft log and compares it with the log directories before it writes anything.
//! Then it leads the group of one, forms the cluster if it is new, stamps the directories, and
//! registers the broker. From there on the thread answers calls in order and publishes each view.

mod machine;
mod member;
mod raft;
mod store;
#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::thread::{self, JoinHandle};

use chiplog_core::controller::{
    Answer, Command, LastStop, Registration, check_directories, form_cluster,
};
use chiplog_core::metadata::{Endpoint, Profile, Protocol, View};

use chiplog_core::settings::BrokerSettings;
use chiplog_core::{ClusterId, ErrorCode, FeatureLevel, Refusal};
use futures::StreamExt;
use futures::channel::{mpsc, oneshot};
use tokio::sync::watch;

use self::member::Member;
use self::store::{Recovered, Store};
use crate::admin::Readiness;
use crate::directories::Directories;
use crate::error::Error;
use crate::host;

/// Committed metadata.
#[derive(Clone, Debug)]
pub struct Published {
    /// The number of Raft entries that the view includes.
    pub version: u64,
    pub view: Arc<View>,
}

#[derive(Debug)]
pub struct ControlCall {
    pub command: Command,
    /// With a published version that includes the change.
    pub reply: oneshot::Sender<(Result<Answer, Refusal>, u64)>,
}

/// The thread ends when this is dropped; `stop` also waits for that.
#[derive(Debug)]
pub struct Control {
    views: watch::Receiver<Published>,
    calls: mpsc::UnboundedSender<ControlCall>,
    failure: watch::Receiver<Option<String>>,
    runtime: tokio::runtime::Handle,
    stop: oneshot::Sender<()>,
    thread: JoinHandle<()>,
}

impl Control {
    /// Blocks until this broker's registration is committed.
    pub fn start(
        settings: Arc<BrokerSettings>,
        directories: &Directories,
        shard_count: u16,
    ) -> Result<Self, Error> {
        let broker = describe_broker(&settings, directories, shard_count);
        let store = open_store(&settings, directories, &broker)?;
        Self::start_on(store, settings, directories, broker)
    }

    fn start_on(
        store: Store,
        settings: Arc<BrokerSettings>,
        directories: &Directories,
        broker: Profile,
    ) -> Result<Self, Error> {
        let name = "control";
        let no_thread = |cause| Error::Thread { name, cause };
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()
            .map_err(no_thread)?;
        let member = runtime.block_on(join(store, settings, directories, broker))?;

        let views = member.views.clone();
        let (calls, queue) = mpsc::unbounded();
        let (stop, stopped) = oneshot::channel();
        let (fail, failure) = watch::channel(None);
        let (serving, handle) = (serve(member, queue, stopped, fail), runtime.handle().clone());
        let thread = thread::Builder::new().name(name.to_owned());
        let thread = thread.spawn(move || runtime.block_on(serving)).map_err(no_thread)?;
        Ok(Self { views, calls, failure, runtime: handle, stop, thread })
    }

    pub fn views(&self) -> watch::Receiver<Published> {
        self.views.clone()
    }

    /// The queue has no bound of its own: each caller bounds the calls that it has open.
    pub fn calls(&self) -> mpsc::UnboundedSender<ControlCall> {
        self.calls.clone()
    }

    /// Has `/readyz` give the reason once metadata can no longer be changed.
    pub fn report_failure_to(&self, readiness: Readiness) {
        let mut failure = self.failure.clone();
        self.runtime.spawn(async move {
            if let Ok(Some(reason)) = failure.wait_for(Option::is_some).await.as_deref() {
                readiness.set_unready(reason.clone());
            }
        });
    }

    /// Calls that have not been started are dropped.
    pub fn stop(self) {
        drop(self.stop);
        self.thread.join().expect("the control thread does not panic");
    }
}

fn describe_broker(
    settings: &BrokerSettings,
    directories: &Directories,
    shard_count: u16,
) -> Profile {
    let endpoints = settings.native_listeners.iter().map(|listener| Endpoint {
        protocol: Protocol::Native,
        listener: listener.name.clone(),
        address: listener.advertised.clone(),
    });
    Profile {
        id: settings.node_id,
        incarnation: u64::from_le_bytes(host::random()),
        feature_level: FeatureLevel::LATEST,
        rack: settings.rack.clone(),
        shard_count,
        endpoints: endpoints.collect(),
        directories: directories.ids(),
    }
}

/// Writes nothing unless the metadata and the directories agree.
fn open_store(
    settings: &BrokerSettings,
    directories: &Directories,
    broker: &Profile,
) -> Result<Store, Error> {
    let (path, _) = directories.metadata();
    let recovered = Recovered::read(&path)?;
    let view = recovered.expected_view();
    directories.check_cluster(view.cluster_id)?;
    if let Err(lost) = check_directories(&view, broker) {
        if !settings.accept_data_loss {
            return Err(directories.report_lost(&lost));
        }
        tracing::error!("going on without the log directories {lost:?} and their records");
    }
    if view.cluster_id.is_none() {
        // A voter's directory id is durable before its log names it.
        directories.stamp(None)?;
    }
    recovered.into_store(&path)
}

async fn join(
    store: Store,
    settings: Arc<BrokerSettings>,
    directories: &Directories,
    broker: Profile,
) -> Result<Member, Error> {
    let refused = |refusal: Refusal| Error::Control(refusal.message);
    let accept_data_loss = settings.accept_data_loss;
    let mut member =
        Member::start(settings, store, directories.metadata().1).await.map_err(refused)?;
    let new_id = ClusterId(host::random());
    if let Some(forming) = form_cluster(&member.view(), new_id) {
        member.commit(vec![forming]).await.map_err(refused)?;
        // A disk that is not mounted looks like a first start, and this is the only sign of it.
        tracing::info!("formed the new cluster {new_id} in {:?}", directories.paths());
    }
    // Before the registration, which must name no directory that a crash could leave without its id.
    directories.stamp(member.view().cluster_id)?;
    let last_stop = if accept_data_loss { LastStop::LossAccepted } else { LastStop::Unclean };
    let registration = Command::Register(Registration { profile: broker, last_stop });
    member.handle(&registration).await.map_err(refused)?;
    Ok(member)
}

async fn serve(
    mut member: Member,
    mut calls: mpsc::UnboundedReceiver<ControlCall>,
    mut stop: oneshot::Receiver<()>,
    failure: watch::Sender<Option<String>>,
) {
    let fail = |cause: String| {
        let message = format!("{}; restart the broker once that is mended", Error::Control(cause));
        if failure.borrow().is_none() {
            tracing::error!("{message}");
            failure.send_replace(Some(message));
        }
    };
    loop {
        let raft = member.raft.wait(None);
        let call = tokio::select! {
            biased;
            _ = &mut stop => break,
            // Nothing meets the condition, so this resolves only once Raft has stopped.
            Err(error) = raft.metrics(|_| false, "run"), if failure.borrow().is_none() => {
                fail(error.to_string());
                continue;
            }
            () = member.store.snapshot_due() => {
                member.raft.trigger().snapshot().await.unwrap_or_else(|error| fail(error.to_string()));
                continue;
            }
            Some(call) = calls.next() => call,
        };
        let failed = failure.borrow().clone();
        let outcome = match failed {
            Some(message) => Err(member::failed(message)),
            None => member.handle(&call.command).await,
        };
        if let Err(Refusal { code: ErrorCode::StorageError, message }) = &outcome {
            fail(message.clone());
        }

        // The caller may have gone.
        let _ = call.reply.send((outcome, member.views.borrow().version));
    }
    if let Err(error) = member.raft.shutdown().await {
        tracing::error!("Raft did not stop cleanly: {error}");
    }
    member.store.idle().await;
}
