//! Settings of brokers and topics, under Kafka's names.
//!
//! `catalog` declares each setting once. `sources` picks the value that counts and remembers where it
//! was written, `value` checks it, and `broker` and `topic` turn the result into plain structs.
//! `live` has those that can be changed while the cluster runs.

mod broker;
mod catalog;
#[cfg(any(test, feature = "fuzz"))]
pub mod fuzz;
mod group;
mod listeners;
mod live;
#[cfg(test)]
mod page;
pub mod properties;
mod quorum;
mod security;
mod sources;
#[cfg(test)]
mod tests;
mod topic;
mod transaction;
mod unknown;
mod value;

pub use broker::BrokerSettings;
pub use catalog::MAX_SHARDS;
pub use group::GroupSettings;
pub use listeners::Listener;
pub use live::LiveSettings;
pub(crate) use live::change_settings;
pub use quorum::Voter;
pub use security::{ListenerSecurity, ListenerTls};
pub use sources::{SettingsError, Sources};
pub use topic::{Compaction, TopicSettings};
pub(crate) use topic::{check_topic_key, check_topic_value};
pub(crate) use transaction::InternalTopic;
pub use transaction::TransactionSettings;
