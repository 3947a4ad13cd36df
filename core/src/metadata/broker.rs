use serde::{Deserialize, Serialize};

use super::Address;
use crate::{BrokerEpoch, BrokerId, DirectoryId, FeatureLevel};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Protocol {
    Native,
    Kafka,
    Peer,
}

/// Where a listener is advertised.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Endpoint {
    pub protocol: Protocol,
    pub listener: String,
    pub address: Address,
}

/// What a process says about itself.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Profile {
    pub id: BrokerId,
    /// Random for each process, so that a repeated registration is told from a restart.
    pub incarnation: u64,
    pub rack: Option<String>,
    pub shard_count: u16,
    pub endpoints: Vec<Endpoint>,
    pub directories: Vec<DirectoryId>,
    /// The highest that it can read and speak.
    pub feature_level: FeatureLevel,
}

impl Profile {
    /// Where followers connect.
    pub fn peer_address(&self) -> Option<&Address> {
        let peer = self.endpoints.iter().find(|endpoint| endpoint.protocol == Protocol::Peer);
        peer.map(|endpoint| &endpoint.address)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Standing {
    /// Only such a broker leads, or is in an ISR.
    Live,
    /// Silent. Its next heartbeat makes it live again.
    Fenced,
    /// It said that it was leaving. Only a new registration brings it back.
    Stopped,
}

/// What an operator wants of a broker. It outlasts the broker's restarts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Duty {
    #[default]
    Serving,
    /// It leads only what no other can, is avoided for new replicas, and is never replaced.
    Drained,
    /// Its replicas move away. Once it has none and has stopped, it is forgotten.
    Leaving,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Broker {
    pub profile: Profile,
    pub epoch: BrokerEpoch,
    pub standing: Standing,
}

/// One run of one broker.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Session {
    pub broker: BrokerId,
    pub epoch: BrokerEpoch,
}

impl Broker {
    pub fn session(&self) -> Session {
        Session { broker: self.profile.id, epoch: self.epoch }
    }

    pub fn is_live(&self) -> bool {
        self.standing == Standing::Live
    }
}
