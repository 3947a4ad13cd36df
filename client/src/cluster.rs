//! The health of the cluster.

use chiplog_core::metadata::{self, Standing};
use chiplog_core::request::{BrokerStatus, ClusterDescription, Request, Response};

use crate::{Client, Duty, Error, Result};

/// The cluster, as the broker that answered knows it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ClusterInfo {
    /// Tells the cluster from any other.
    pub id: String,
    /// The node id of the metadata quorum's leader. Without one, nothing fails over.
    pub controller: Option<i32>,
    /// The node ids of the metadata quorum's voters.
    pub voters: Vec<i32>,
    /// The level of the formats that all brokers use.
    pub feature_level: u16,
    /// Every registered broker, in order of id.
    pub brokers: Vec<BrokerInfo>,
    /// The partitions of all topics.
    pub partitions: usize,
    /// Those with fewer replicas in sync than their replication factor.
    pub under_replicated: usize,
    /// Those with fewer than `min.insync.replicas` in sync, where nothing commits.
    pub below_minimum: usize,
    /// Those with no leader.
    pub offline: usize,
    /// Those whose replicas are moving.
    pub moving: usize,
}

impl ClusterInfo {
    /// Why stopping that broker now would stop writes or failover. It is safe to stop if there is
    /// no reason.
    pub fn reasons_not_to_stop(&self, broker: &BrokerInfo) -> Vec<String> {
        let is_up = |it: &&BrokerInfo| it.state == BrokerState::Live;
        let up = || self.brokers.iter().filter(is_up).map(|it| it.id);
        let mut reasons = Vec::new();
        if self.controller.is_none() {
            reasons.push("there is no controller, so nothing would fail over".to_owned());
        }
        let other_voters = up().filter(|id| *id != broker.id && self.voters.contains(id)).count();
        if is_up(&broker)
            && self.voters.contains(&broker.id)
            && other_voters <= self.voters.len() / 2
        {
            let all = self.voters.len();
            reasons.push(format!(
                "only {other_voters} of {all} voter(s) would be up, which is no majority"
            ));
        }
        if broker.dependents > 0 {
            reasons.push(format!(
                "{} partition(s) would have too few replicas in sync",
                broker.dependents
            ));
        }
        reasons
    }
}

/// A registered broker.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct BrokerInfo {
    /// Its `node.id`.
    pub id: i32,
    /// `HOST:PORT`, unless it has no listener of the name that this client came in on.
    pub address: Option<String>,
    /// Its `broker.rack`.
    pub rack: Option<String>,
    /// How many shards it runs.
    pub shards: u16,
    /// Whether it serves.
    pub state: BrokerState,
    /// How many partitions it leads.
    pub leaders: usize,
    /// How many partitions it holds, those that it leads among them.
    pub replicas: usize,
    /// What an operator wants of it.
    pub duty: Duty,
    /// How many partitions would take no writes without it.
    pub dependents: usize,
}

/// What the controller makes of a broker.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum BrokerState {
    /// It may lead, and be in sync.
    Live,
    /// It has fallen silent.
    Fenced,
    /// It said that it was leaving.
    Stopped,
}

impl std::fmt::Display for BrokerState {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.pad(match self {
            Self::Live => "live",
            Self::Fenced => "fenced",
            Self::Stopped => "stopped",
        })
    }
}

impl Client {
    /// The controller, the brokers, and how many partitions are in trouble.
    pub async fn describe_cluster(&self) -> Result<ClusterInfo> {
        let response = self.retry_read(|| self.call_any(Request::DescribeCluster)).await?;
        let Response::Cluster(cluster) = response else { return Err(Error::unexpected_reply()) };
        let ClusterDescription { id, feature_level, quorum, brokers, partitions } = cluster;
        Ok(ClusterInfo {
            id: id.to_string(),
            controller: quorum.controller.map(|id| id.0),
            voters: quorum.voters.iter().map(|id| id.0).collect(),
            feature_level: feature_level.0,
            brokers: brokers.into_iter().map(broker_info).collect(),
            partitions: partitions.total as usize,
            under_replicated: partitions.under_replicated as usize,
            below_minimum: partitions.below_minimum as usize,
            offline: partitions.offline as usize,
            moving: partitions.moving as usize,
        })
    }
}

fn broker_info(broker: BrokerStatus) -> BrokerInfo {
    BrokerInfo {
        id: broker.id.0,
        address: broker.address.map(|address| address.to_string()),
        rack: broker.rack,
        shards: broker.shard_count,
        state: match broker.standing {
            Standing::Live => BrokerState::Live,
            Standing::Fenced => BrokerState::Fenced,
            Standing::Stopped => BrokerState::Stopped,
        },
        leaders: broker.leader_count as usize,
        replicas: broker.replica_count as usize,
        duty: match broker.duty {
            metadata::Duty::Serving => Duty::Serving,
            metadata::Duty::Drained => Duty::Drained,
            metadata::Duty::Leaving => Duty::Leaving,
        },
        dependents: broker.dependent_count as usize,
    }
}
