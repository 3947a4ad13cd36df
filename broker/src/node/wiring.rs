//! The steps of a start and a stop that the simulator shares with a real broker.

use std::path::PathBuf;
use std::sync::Arc;

use chiplog_core::controller::LastStop;
use chiplog_core::metadata::View;
use chiplog_storage::{Lane, LayoutRequest, Priority};
use futures::Stream;

use crate::Error;
use crate::control::Published;
use crate::frontend::{Admissions, accept_for_ever};
use crate::replication::serve_follower;
use crate::runtime::Env;
use crate::security::Door;
use crate::shard::{Node, follow_metadata};

impl<E: Env> Node<E> {
    /// Takes each log directory with whether it has had journals, or why it is offline. Returns,
    /// for each shard, its lane in each directory.
    pub(super) async fn prepare_lanes(
        &self,
        env: &E,
        log_dirs: Vec<chiplog_storage::Result<(PathBuf, bool)>>,
        latest: impl Fn() -> Arc<View>,
    ) -> Vec<Vec<chiplog_storage::Result<Lane>>> {
        let (settings, shard_count) = (&self.settings, self.router.shard_count());
        let (options, deleted_topics) =
            (self.limits.store_options(settings), Vec::from_iter(latest().deleted_topics()));
        if options.replay_bytes < settings.journal_bytes {
            tracing::info!(
                "using {} bytes of each journal, since recovery must fit in memory: raise memory.bytes to use all",
                options.replay_bytes
            );
        }
        let prepare = log_dirs.into_iter().map(async |log_dir| {
            let (path, used_before) = &log_dir?;
            let request = LayoutRequest {
                shard_count,
                journal_bytes: settings.journal_bytes,
                used_before: *used_before && !settings.accept_data_loss,
                accept_data_loss: settings.accept_data_loss,
                deleted_topics: &deleted_topics,
            };
            match chiplog_storage::prepare(env, path, request, options).await {
                // Journals are read here only if they are to be replaced.
                Err(damage) if self.may_give_up(env, &damage, &latest).await => {
                    let request = LayoutRequest { accept_data_loss: true, ..request };
                    chiplog_storage::prepare(env, path, request, options).await
                }
                prepared => prepared,
            }
        });
        let by_directory = futures::future::join_all(prepare).await;
        let lanes_of = |shard: usize| {
            let lane =
                |lanes: &chiplog_storage::Result<Vec<Lane>>| Ok(lanes.clone()?.swap_remove(shard));
            by_directory.iter().map(lane).collect()
        };
        (0..shard_count).map(lanes_of).collect()
    }

    /// The first shard follows the metadata and accepts connections, for all.
    pub(super) async fn open_for_clients(
        &self,
        first: Published,
        later: impl Stream<Item = Published> + Send + 'static,
        listen: impl FnOnce(&E) -> Vec<E::Listener> + Send + 'static,
        doors: Vec<Arc<Door>>,
    ) {
        let view = first.view.clone();
        self.apply_first(first).await;
        let open = self.router.call(0, async move |shard| {
            shard.spawn(Priority::Live, async |shard| {
                follow_metadata(&shard.node, view, later).await
            });
            shard.clear_loss_marks().await;
            let admissions = Admissions::default();
            let protocols = shard.node.settings.client_listeners().map(|(protocol, _)| protocol);
            for (socket, entrance) in listen(&shard.env).into_iter().zip(protocols.zip(doors)) {
                let accept = accept_for_ever(shard.clone(), socket, entrance, admissions.clone());
                shard.env.spawn(Priority::Live, accept);
            }
        });
        open.await.expect("a shard runs for as long as the process");
    }

    /// For the registration, once the shards have recovered.
    pub(super) async fn last_stop(&self) -> LastStop {
        let by_shard = self.router.call_all(async |shard| shard.last_stop().await).await;
        by_shard.into_iter().fold(LastStop::Clean, LastStop::max)
    }

    /// Takes a follower's connection, after its preamble. Call only once open for clients.
    pub(super) fn accept_follower(&self, shard: u16, socket: E::Detached) {
        if usize::from(shard) < self.router.shard_count() {
            drop(self.router.call(shard.into(), async move |shard| {
                let socket = shard.env.attach(socket);
                serve_follower(shard, socket).await;
            }));
        }
    }

    /// The first step of a stop, before the controller is told.
    pub(super) async fn drain(&self) {
        self.router.call_all(async |shard| shard.drain().await).await;
    }

    pub(super) async fn stop(&self) -> Result<(), Error> {
        for stopped in self.router.call_all(async |shard| shard.stop().await).await {
            match stopped {
                Err(full @ chiplog_storage::Error::DiskFull { .. }) => {
                    tracing::warn!("{full}; until then the newest records stay in the journal");
                }
                stopped => stopped?,
            }
        }
        Ok(())
    }
}
