//! Going on after most voters are gone for good.
//!
//! A stopped survivor rewrites its log as that of a new *lineage*, with itself as the only voter.
//! Nodes of two lineages refuse each other, and one of an older lineage stops when it meets a newer.
//! Only an operator has it rejoin, since it may hold what the new lineage would destroy.

use std::sync::Arc;

use chiplog_core::metadata::View;
use chiplog_core::settings::BrokerSettings;
use tokio::sync::watch;

use super::member::Member;
use super::peer::{Greeting, Peers, control_address, system_resolver};
use super::raft::MemberId;
use super::store::Recovered;
use super::{Published, Shutdown};
use crate::directories::{Directories, survey_all};
use crate::error::Error;
use crate::security::PeerSecurity;

pub(super) async fn stop_once_superseded(member: Arc<Member>, shutdown: Shutdown) {
    let survivor = member.peers.until_superseded().await.survivor;
    shutdown.force(format!(
        "the cluster has been recovered from node {survivor}, without this one: run `chiplog \
         cluster recover --rejoin` here, or start with empty log directories"
    ));
}

/// A stopped node, whose log directories stay locked.
pub struct Survivor {
    id: MemberId,
    log: Recovered,
    view: View,
    /// The nodes of its cluster that are running and have metadata.
    running: Vec<Greeting>,
    _directories: Directories,
}

impl Survivor {
    /// Changes nothing.
    pub fn open(settings: &BrokerSettings) -> Result<Self, Error> {
        let nothing = || {
            let problem =
                "have no metadata: name the settings file of a node that has kept its disks";
            Error::Quorum(format!("the log directories {:?} {problem}", settings.log_dirs))
        };
        if !survey_all(settings)?.iter().any(|found| found.has_metadata) {
            return Err(nothing());
        }
        // Opening would create one that is missing, which a start then takes for a wiped one.
        let mut present = settings.clone();
        present.log_dirs.retain(|path| path.exists());
        let directories = Directories::open(&present)?;
        let (path, directory) = directories.metadata();
        let log = Recovered::read(&path)?;
        let (id, view) = (MemberId { node: settings.node_id, directory }, log.expected_view());
        if !view.brokers.contains_key(&id.node) {
            return Err(nothing());
        }
        directories.check_cluster(view.cluster_id)?;
        let running = look_around(settings, id, &view)?;
        Ok(Self { id, log, view, running, _directories: directories })
    }

    pub fn view(&self) -> &View {
        &self.view
    }

    /// The term and number of its last change. The survivor with the greatest knows the most.
    pub fn position(&self) -> (u64, u64) {
        self.log.position()
    }

    pub fn check_is_alone(&self) -> Result<(), Error> {
        let Some(other) = self.running.first() else { return Ok(()) };
        let advice = match other.lineage == Some(self.view.lineage) {
            true => "stop every node that has kept its disks, or the cluster would split in two",
            false => "it is of another recovery; to join that, add --rejoin",
        };
        Err(Error::Quorum(format!("node {} is running: {advice}", other.member.node)))
    }

    pub fn become_only_voter(self) -> Result<(), Error> {
        self.check_is_alone()?;
        let view = self.view.recovered_by(self.id.node);
        self.log.start_over_alone(self.id, view).map_err(|error| Error::Control(error.to_string()))
    }

    /// A voter that forgot its log within one lineage could elect a leader that lacks commits.
    pub fn check_is_superseded(&self) -> Result<(), Error> {
        let own = self.view.lineage;
        let mut lineages = self.running.iter().filter_map(|other| other.lineage);
        match lineages.any(|other| other != own && other.recoveries >= own.recoveries) {
            true => Ok(()),
            false => Err(Error::Quorum(
                "no node answers that was recovered without this one: start that node first".into(),
            )),
        }
    }

    /// Drops its metadata, and keeps its records.
    pub fn rejoin(self) -> Result<(), Error> {
        self.check_is_superseded()?;
        self.log.forget().map_err(|error| Error::Control(error.to_string()))
    }
}

fn look_around(
    settings: &BrokerSettings,
    id: MemberId,
    view: &View,
) -> Result<Vec<Greeting>, Error> {
    let registered = view.brokers.values().filter_map(|broker| control_address(&broker.profile));
    let addresses = settings.voters.iter().map(|voter| &voter.address).chain(registered);
    // With no lineage, it is neither refused nor makes anyone stop.
    let own = Greeting { cluster: view.cluster_id, lineage: None, member: id, incarnation: 0 };
    let views = watch::channel(Published { version: 0, view: Arc::default() }).1;
    let peers =
        Peers::new(own, Vec::new(), views, system_resolver(), PeerSecurity::new(settings)?.into());
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let runtime = runtime.map_err(|cause| Error::Thread { name: "control", cause })?;
    let mut found = runtime.block_on(peers.greet_all(addresses.cloned().collect()));
    runtime.shutdown_background();
    found.retain(|other| other.cluster == view.cluster_id && other.lineage.is_some());
    Ok(found)
}
